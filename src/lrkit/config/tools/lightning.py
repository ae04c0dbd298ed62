"""LightningCLI's `config.yaml`, with one of torch's schedulers. It steps that once an epoch."""

from collections.abc import Callable, Mapping
from typing import Any

from lrkit.config.curves import one_cycle
from lrkit.config.curves.clocks import by_epoch
from lrkit.config.settings import Settings, percent, without_zeros
from lrkit.config.tool import Data, Evidence, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import cyclic, endless
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

_ARGUMENTS = "lr_scheduler.init_args"
_IN = _ARGUMENTS + "."
_DEFAULT_EPOCHS = 1000
# The default `lr` of torch's optimizers.
_DEFAULT_RATES = {
    **dict.fromkeys(("SGD", "Adam", "AdamW", "RAdam", "SparseAdam"), 1e-3),
    **dict.fromkeys(("Adagrad", "RMSprop", "ASGD", "Rprop", "Adafactor"), 1e-2),
    **dict.fromkeys(("Adamax", "NAdam"), 2e-3),
    **dict.fromkeys(("Adadelta", "LBFGS"), 1.0),
}


def recognises(data: Data) -> Evidence:
    """An optimizer or a scheduler with a `class_path`, at the top or under `fit`."""
    if has_any(_of_fit(data), "optimizer.class_path", "lr_scheduler.class_path"):
        return Evidence.OWN
    return Evidence.NONE


def _of_fit(data: Data) -> Data:
    section = data.get("fit")
    return section if isinstance(section, Mapping) else data


def read(settings: Settings) -> Schedule:
    """The scheduler's curve over the epochs, or a constant rate if there is no scheduler."""
    settings.data = dict(_of_fit(settings.data))
    if "StochasticWeightAveraging" in str(settings.raw("trainer.callbacks")):
        raise ScheduleError(
            "The callback StochasticWeightAveraging replaces the scheduler during the run, which "
            "is not modelled. Write the schedule with lrkit."
        )
    steps, epochs = (_limit(settings, f"trainer.max_{unit}") for unit in ("steps", "epochs"))
    if steps is None and settings.raw("trainer.max_epochs") is None:
        epochs = settings.count("trainer.max_epochs", _DEFAULT_EPOCHS)
    settings.note_length(steps=None if epochs else steps, epochs=epochs)
    peak = _peak(settings)
    if not settings.section("lr_scheduler"):
        settings.defaults["lr_scheduler"] = "none, so the rate is constant"
        return (
            chain(endless.constant(peak=peak), length=steps)
            if steps
            else endless.constant(peak=peak)
        )
    kind = settings.get("lr_scheduler.class_path", _scheduler_class)
    schedule = _CLASSES[kind](settings, peak)
    if (last := settings.get(_IN + "last_epoch", units.number, -1)) != -1:
        raise ScheduleError(f"last_epoch={last} resumes a run. Remove it, and use Scheduler.seek.")
    settings.drop_defaults(_IN + "last_epoch")
    settings.allow(_IN + "verbose", _ARGUMENTS)
    settings.refuse_unread_in(_ARGUMENTS)
    settings.refuse_unread_in("lr_scheduler")
    if epochs and not steps:
        total = settings.run_steps(epochs)
        return by_epoch(schedule.until(epochs), total / epochs)
    epoch_length = settings.epoch_length()
    schedule = by_epoch(schedule.until(units.MAX_LENGTH // round(epoch_length + 1)), epoch_length)
    if steps and epochs:  # the run ends at whichever comes first
        steps = min(steps, round(epochs * epoch_length))
    return schedule.until(steps or settings.run_steps())


def _limit(settings: Settings, key: str) -> int | None:
    """`max_steps` or `max_epochs`, for which -1 means that there is no limit."""
    limit = settings.get(key, units.number, None)
    return units.whole(key, limit) if limit is not None and limit > 0 else None


def _peak(settings: Settings) -> float | None:
    if settings.raw("optimizer.class_path") is None and settings.raw("optimizer.init_args") is None:
        return None
    module, _, name = str(settings.raw("optimizer.class_path")).rpartition(".")
    is_torchs = not module or module.startswith("torch.optim")
    default = _DEFAULT_RATES.get(name) if is_torchs else None
    peak: float | None = settings.number("optimizer.init_args.lr", default)
    return peak


def _scheduler_class(name: str, value: Any) -> str:
    module, _, kind = str(value).rpartition(".")
    if kind == "ReduceLROnPlateau":
        raise ScheduleError(
            f"{name}={shown(value)} follows a metric, so it has no curve. See lrkit.Plateau."
        )
    if module not in ("", "torch.optim.lr_scheduler") or kind not in _CLASSES:
        raise ScheduleError(
            f"{name}={shown(value)} is not modelled by lrkit. "
            f"It reads these classes of torch: {', '.join(_CLASSES)}."
        )
    return kind


def _step(settings: Settings, peak: float | None) -> Schedule:
    every = settings.count(_IN + "step_size", least=1)
    return endless.staircase(peak=peak, every=every, factor=settings.number(_IN + "gamma", 0.1))


def _multi_step(settings: Settings, peak: float | None) -> Schedule:
    milestones = settings.counts(_IN + "milestones")
    drops = endless.multistep(milestones=milestones, factor=settings.number(_IN + "gamma", 0.1))
    return chain(drops, peak=peak, length=max(milestones, default=0) + 1)


def _exponential(settings: Settings, peak: float | None) -> Schedule:
    return endless.staircase(peak=peak, every=1, factor=settings.number(_IN + "gamma"))


def _constant(settings: Settings, peak: float | None) -> Schedule:
    level = percent(settings.share(_IN + "factor", 1 / 3))
    length = settings.count(_IN + "total_iters", 5)
    return chain(hold(length, level=level), hold(1, level="100%"), peak=peak)


def _linear(settings: Settings, peak: float | None) -> Schedule:
    start = percent(settings.share(_IN + "start_factor", 1 / 3))
    end = percent(settings.share(_IN + "end_factor", 1))
    return chain(ramp(settings.count(_IN + "total_iters", 5), start=start, end=end), peak=peak)


def _polynomial(settings: Settings, peak: float | None) -> Schedule:
    length = settings.count(_IN + "total_iters", 5, least=1)
    power = settings.get(_IN + "power", units.positive, 1)
    return chain(ramp(length, end=0, shape="polynomial", power=power), peak=peak)


def _cosine(settings: Settings, peak: float | None) -> Schedule:
    """After `T_max` epochs it rises again."""
    length, end = settings.count(_IN + "T_max", least=1), settings.number(_IN + "eta_min", 0)
    if settings.stated_epochs and settings.stated_epochs <= length:
        return chain(ramp(length, end=end, shape="cosine"), peak=peak)
    return chain(wave("100%", end, length).until(_LONGEST_RUN), peak=peak)


def _cosine_restarts(settings: Settings, peak: float | None) -> Schedule:
    cycle = settings.count(_IN + "T_0", least=1)
    stretch = settings.count(_IN + "T_mult", 1, least=1)
    end = without_zeros(end=settings.number(_IN + "eta_min", 0))
    return cyclic.cosine_restarts(peak=peak, cycle=cycle, stretch=stretch, **end)


def _one_cycle(settings: Settings, peak: float | None) -> Schedule:
    settings.note_ignored("optimizer.init_args.lr", "max_lr takes its place")
    total = settings.count(_IN + "total_steps", None, least=1)
    if total is None:
        total = settings.count(_IN + "epochs", least=1) * settings.count(_IN + "steps_per_epoch")
        settings.note_caveat(_IN + "steps_per_epoch", _STEPPED_BY_EPOCH)
    else:
        settings.allow(_IN + "epochs", _IN + "steps_per_epoch")
        settings.note_caveat(_IN + "total_steps", _STEPPED_BY_EPOCH)
    return one_cycle.curve(settings, _ARGUMENTS, settings.number(_IN + "max_lr"), total)


def _cyclic(settings: Settings, peak: float | None) -> Schedule:
    settings.note_ignored("optimizer.init_args.lr", "base_lr and max_lr take its place")
    settings.allow(*(_IN + key for key in (*one_cycle.MOMENTUM_KEYS, "scale_mode")))
    mode = settings.choice(_IN + "mode", ("triangular", "triangular2", "exp_range"), "triangular")
    return cyclic.triangular(
        peak=settings.number(_IN + "max_lr"),
        low=settings.number(_IN + "base_lr"),
        up=settings.count(_IN + "step_size_up", 2000, least=1),
        down=settings.count(_IN + "step_size_down", None, least=1),
        factor=0.5 if mode == "triangular2" else 1,
        gamma=settings.option_of("exp_range", mode, _IN + "gamma", units.positive, 1) or 1,
    )


_STEPPED_BY_EPOCH = "the cycle lasts that many epochs, since LightningCLI steps it once an epoch"
_LONGEST_RUN = 10**8  # in epochs: a length for the curves that go on for ever
_CLASSES: dict[str, Callable[[Settings, float | None], Schedule]] = {
    "StepLR": _step,
    "MultiStepLR": _multi_step,
    "ExponentialLR": _exponential,
    "ConstantLR": _constant,
    "LinearLR": _linear,
    "PolynomialLR": _polynomial,
    "CosineAnnealingLR": _cosine,
    "CosineAnnealingWarmRestarts": _cosine_restarts,
    "OneCycleLR": _one_cycle,
    "CyclicLR": _cyclic,
}

TOOL = Tool("LightningCLI", ("config.yaml", "version_*/config.yaml"), recognises, read)
