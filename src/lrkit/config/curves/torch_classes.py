"""The curves of the classes in `torch.optim.lr_scheduler`. A position is one call of `step`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lrkit.config.curves import one_cycle
from lrkit.config.result import FollowsMetric
from lrkit.config.settings import REQUIRED, Settings, percent, without_zeros
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import cyclic, endless
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

WITH_OWN_PEAK = ("OneCycleLR", "CyclicLR")  # they overwrite the optimizer's rate
_DEFAULT_GAMMA, _DEFAULT_FACTOR, _DEFAULT_ITERS = 0.1, 1 / 3, 5
_DEFAULT_RATES = {
    **dict.fromkeys(("sgd", "adam", "adamw", "radam", "sparseadam"), 1e-3),
    **dict.fromkeys(("adagrad", "rmsprop", "asgd", "rprop", "adafactor"), 1e-2),
    **dict.fromkeys(("adamax", "nadam"), 2e-3),
    **dict.fromkeys(("adadelta", "lbfgs"), 1.0),
}


class _Call(NamedTuple):
    """A call of a class: where its arguments are, the optimizer's rate, and the run's steps."""

    settings: Settings
    section: str
    peak: float | None
    steps: int | None

    def key(self, argument: str) -> str:
        """Where an argument is in the config."""
        return f"{self.section}.{argument}"

    def count(self, argument: str, default: Any = REQUIRED, least: int = 1) -> Any:
        """An argument that is a whole number."""
        return self.settings.count(self.key(argument), default, least=least)

    def number(self, argument: str, default: Any = REQUIRED) -> Any:
        """An argument that is a number from 0 up."""
        return self.settings.number(self.key(argument), default)


def default_rate(optimizer: Any) -> float | None:
    """The default `lr` of one of torch's optimizers, named with or without its path."""
    module, _, name = str(optimizer).rpartition(".")
    is_torchs = not module or module.startswith("torch.optim")
    return _DEFAULT_RATES.get(name.lower()) if is_torchs else None


def class_name(key: str, value: Any) -> str:
    """The name of a class that has a curve, from a setting that gives it with or without a path."""
    module, _, name = str(value).rpartition(".")
    if name == "ReduceLROnPlateau":
        raise FollowsMetric.of(key, value)
    if module not in ("", "torch.optim.lr_scheduler") or name not in _CLASSES:
        raise ScheduleError(
            f"{key}={shown(value)} is not modelled by lrkit. "
            f"It reads these classes of torch: {', '.join(_CLASSES)}."
        )
    return name


def curve(
    settings: Settings, name: str, section: str, peak: float | None, steps: int | None
) -> Schedule:
    """The curve of a class. It may be shorter or longer than the run, or have no end.

    Args:
        settings: The config.
        name: What `class_name` gave.
        section: The key of the class's arguments.
        peak: The optimizer's rate, if it is known.
        steps: How often the scheduler is stepped, if that is known.
    """
    schedule = _CLASSES[name](_Call(settings, section, peak, steps))
    last_epoch = settings.get(f"{section}.last_epoch", units.number, None)
    if last_epoch not in (None, -1):
        raise ScheduleError(
            f"last_epoch={last_epoch} resumes a run. Remove it, and use Scheduler.seek."
        )
    settings.allow(f"{section}.verbose")
    settings.refuse_unread_in(section)
    return schedule


def _step(call: _Call) -> Schedule:
    factor = call.number("gamma", _DEFAULT_GAMMA)
    return endless.staircase(peak=call.peak, every=call.count("step_size"), factor=factor)


def _multi_step(call: _Call) -> Schedule:
    milestones = call.settings.counts(call.key("milestones"))
    drops = endless.multistep(milestones=milestones, factor=call.number("gamma", _DEFAULT_GAMMA))
    return chain(drops, peak=call.peak, length=max(milestones, default=0) + 1)


def _exponential(call: _Call) -> Schedule:
    return endless.staircase(peak=call.peak, every=1, factor=call.number("gamma"))


def _constant(call: _Call) -> Schedule:
    level = percent(call.number("factor", _DEFAULT_FACTOR))
    length = call.count("total_iters", _DEFAULT_ITERS, least=0)
    return chain(hold(length, level=level), hold(1, level="100%"), peak=call.peak)


def _linear(call: _Call) -> Schedule:
    start, end = call.number("start_factor", _DEFAULT_FACTOR), call.number("end_factor", 1)
    line = ramp(call.count("total_iters", _DEFAULT_ITERS), start=percent(start), end=percent(end))
    return chain(line, peak=call.peak)


def _polynomial(call: _Call) -> Schedule:
    length, power = call.count("total_iters", _DEFAULT_ITERS), call.number("power", 1)
    return chain(ramp(length, end=0, shape="polynomial", power=power), peak=call.peak)


def _cosine(call: _Call) -> Schedule:
    """After `T_max` steps it rises again."""
    length, end = call.count("T_max"), call.number("eta_min", 0)
    if call.steps and call.steps <= length:
        return chain(ramp(length, end=end, shape="cosine"), peak=call.peak)
    return chain(wave("100%", end, length), peak=call.peak)


def _cosine_restarts(call: _Call) -> Schedule:
    cycle, stretch = call.count("T_0"), call.count("T_mult", 1)
    end = without_zeros(end=call.number("eta_min", 0))
    return cyclic.cosine_restarts(peak=call.peak, cycle=cycle, stretch=stretch, **end)


def _one_cycle(call: _Call) -> Schedule:
    call.settings.allow(call.key("epochs"), call.key("steps_per_epoch"))
    total = call.count("total_steps", None) or call.count("epochs") * call.count("steps_per_epoch")
    return one_cycle.curve(call.settings, call.section, call.number("max_lr"), total)


def _cyclic(call: _Call) -> Schedule:
    settings = call.settings
    settings.allow(*map(call.key, (*one_cycle.MOMENTUM_KEYS, "scale_mode")))
    modes = "triangular", "triangular2", "exp_range"
    mode = settings.choice(call.key("mode"), modes, "triangular")
    return cyclic.triangular(
        peak=call.number("max_lr"),
        low=call.number("base_lr"),
        up=call.count("step_size_up", 2000),
        down=call.count("step_size_down", None),
        factor=0.5 if mode == "triangular2" else 1,
        gamma=settings.option_of("exp_range", mode, call.key("gamma"), units.positive, 1) or 1,
    )


_CLASSES: dict[str, Callable[[_Call], Schedule]] = {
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
