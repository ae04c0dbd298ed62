"""ESPnet 2's `config.yaml`: the first optimizer's `optim_conf.lr`, `scheduler` and
`scheduler_conf`.

`warmup_steps` counts updates, but the log counts batches: `accum_grad` of them to an update. Under
`noamlr`, `lr` is a factor and not the peak. torch's step, exponential and plain cosine schedulers
count epochs.
"""

# Source: `espnet2/schedulers/`, and `espnet2/train/trainer.py` for when each is stepped.

from collections.abc import Callable

from lrkit.config.curves import torch_classes
from lrkit.config.curves.clocks import by_epoch, lasting, over_epochs, starting_at
from lrkit.config.result import FollowsMetric
from lrkit.config.settings import REQUIRED, Settings, percent
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import cyclic, endless
from lrkit.schedule.primitives import chain, hold, knots, ramp

SECTION = "scheduler_conf"
_IN = SECTION + "."
_BY_EPOCH = ("StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingLR")
_BY_UPDATE = ("CyclicLR", "OneCycleLR", "CosineAnnealingWarmRestarts")
_DEFAULT_STEPS = 25_000


def recognises(data: Data) -> Confidence:
    """`optim_conf` beside `max_epoch`. Other toolkits have taken over the first alone."""
    if has_all(data, "optim_conf", "max_epoch"):
        return Confidence.FAMILY
    return Confidence.WEAK if has_any(data, "optim_conf") else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The first optimizer's curve, or a constant rate if there is no scheduler."""
    settings.allow(
        SECTION, *(str(key) for key in settings.data if str(key).startswith("scheduler"))
    )
    if settings.raw("use_deepspeed"):
        raise ScheduleError("With use_deepspeed, the scheduler is in deepspeed_config. Load that.")
    default = torch_classes.default_rate(settings.raw("optim") or "adadelta")
    peak = settings.number("optim_conf.lr", default or REQUIRED)
    settings.batches_per_update = settings.count("accum_grad", None, least=1) or 1
    epochs, batches = (
        settings.count("max_epoch", 40, least=1),
        settings.limit("num_iters_per_epoch"),
    )
    steps = (batches and epochs * (batches // settings.batches_per_update)) or None
    settings.note_length(steps=steps, epochs=epochs)
    name = str(settings.raw("scheduler")).lower()
    if name.endswith("reducelronplateau"):
        raise FollowsMetric.of("scheduler", settings.raw("scheduler"))
    if name == "none":
        settings.note("the rate is constant, since the config has no scheduler")
        return lasting(endless.constant(peak=peak), steps)
    kind = settings.choice("scheduler", [*_TYPES, *_BY_EPOCH, *_BY_UPDATE])
    if kind in _BY_EPOCH:
        schedule = torch_classes.curve(settings, kind, SECTION, peak, epochs)
        if steps:
            return by_epoch(schedule.until(epochs), steps / epochs)
        return over_epochs(settings, schedule, epochs)
    if kind in _BY_UPDATE:
        return lasting(torch_classes.curve(settings, kind, SECTION, peak, steps), steps)
    schedule = _TYPES[kind](settings, peak)
    settings.refuse_unread_in(SECTION)
    return lasting(schedule, steps)


def warmup_lr(settings: Settings, peak: float) -> Schedule:
    """`WarmupLR`, which counts updates from 1."""
    warmup = max(settings.count(_IN + "warmup_steps", _DEFAULT_STEPS), 1)
    return endless.inverse_sqrt(peak=peak, warmup=warmup).shift(1)


def _noam(settings: Settings, scale: float) -> Schedule:
    width = settings.get(_IN + "model_size", units.positive, 320)
    warmup = settings.count(_IN + "warmup_steps", _DEFAULT_STEPS, least=1)
    return endless.noam(d_model=width, warmup=warmup, scale=scale)


def _warmup_step(settings: Settings, peak: float) -> Schedule:
    warmup = settings.count(_IN + "warmup_steps", _DEFAULT_STEPS, least=1)
    epoch = settings.count(_IN + "steps_per_epoch", 10_000, least=1)
    every = epoch * settings.count(_IN + "step_size", 1, least=1)
    stairs = endless.staircase(every=every, factor=settings.number(_IN + "gamma", 0.1))
    rise = ramp(warmup, start=0, end="100%")
    return chain(rise, stairs.shift(warmup % epoch), peak=peak).shift(1)


def _piecewise(settings: Settings, peak: float) -> Schedule:
    places = settings.counts(_IN + "warmup_steps_list", (0, _DEFAULT_STEPS))
    rates = settings.numbers(_IN + "warmup_lr_list", (0, 0.001))
    if len(places) != len(rates) or not places[-1]:
        raise ScheduleError(f"{SECTION} needs one rate for each entry of warmup_steps_list.")
    rise = knots(list(zip(places, rates, strict=True))).until(places[-1] + 1)
    fall = endless.inverse_sqrt(timescale=places[-1]).shift(1)
    return chain(rise, fall, peak=peak).shift(1)


def _tristage(settings: Settings, peak: float) -> Schedule:
    total = settings.count(_IN + "max_steps", _DEFAULT_STEPS, least=1)
    warmup = int(total * settings.share(_IN + "warmup_ratio", 0.1))
    held = int(total * settings.share(_IN + "hold_ratio", 0.4))
    settings.allow(_IN + "decay_ratio")  # it takes what is left
    start, end = (percent(settings.share(f"{_IN}{at}_lr_scale", 0.01)) for at in ("init", "final"))
    fall = ramp(max(total - warmup - held, 1), end=end, shape="exponential")
    return chain(ramp(warmup, start=start, end="100%"), hold(held), fall, peak=peak).shift(1)


def _cosine_restarts(settings: Settings, _: float) -> Schedule:
    settings.note_ignored("optim_conf.lr", "the scheduler has rates of its own")
    if settings.number(_IN + "cycle_mult", 1) != 1:
        raise ScheduleError(f"{_IN}cycle_mult is not modelled. Write it with lrkit.repeat.")
    end = settings.number(_IN + "min_lr", 0.001)
    cycles = cyclic.cosine_restarts(
        peak=settings.number(_IN + "max_lr", 0.1),
        cycle=settings.count(_IN + "first_cycle_steps", least=1),
        cycle_warmup=settings.count(_IN + "warmup_steps", 0),
        factor=settings.number(_IN + "gamma", 1),
        end=end,
    )
    return starting_at(end, cycles)


_TYPES: dict[str, Callable[[Settings, float], Schedule]] = {
    "warmuplr": warmup_lr,
    "noamlr": _noam,
    "warmupsteplr": _warmup_step,
    "piecewiselinearwarmuplr": _piecewise,
    "tristagelr": _tristage,
    "CosineAnnealingWarmupRestarts": _cosine_restarts,
}

TOOL = Tool("ESPnet", ("config.yaml",), recognises, read)
