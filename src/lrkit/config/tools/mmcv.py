"""`lr_config` in a Python config of mmcv 1, as in MMDetection 2.

A step is a batch, even if gradients are accumulated. With `auto_scale_lr.enable` the config gives
no peak.
"""

# Source: `runner/hooks/lr_updater.py`.

from collections.abc import Callable

from lrkit.config.curves.clocks import by_epoch
from lrkit.config.settings import Settings, is_list, percent
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.config.tools import mmengine
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import endless
from lrkit.schedule.primitives import chain, hold, ramp

_IN = "lr_config."
_WARMUP_KEYS = ("warmup_iters", "warmup_ratio", "warmup_by_epoch")


def recognises(data: Data) -> Confidence:
    """`lr_config` with a `policy`."""
    return Confidence.FAMILY if has_any(data, _IN + "policy") else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The policy's curve, by epoch or by iteration, times a warmup that counts iterations."""
    settings.has_variables = True
    peak = mmengine.base_rate(settings, "optimizer.lr")
    iterations = _first_count(settings, "runner.max_iters", "total_iters")
    epochs = None if iterations else _first_count(settings, "runner.max_epochs", "total_epochs")
    if not iterations and not epochs:
        raise ScheduleError("runner has no max_epochs or max_iters. Add the run's length.")
    settings.note_length(steps=iterations, epochs=epochs)
    is_by_epoch = settings.flag(_IN + "by_epoch", default=not iterations)
    warms_by_epoch = settings.flag(_IN + "warmup_by_epoch")
    if iterations and (is_by_epoch or warms_by_epoch):
        raise ScheduleError(
            "lr_config counts epochs, but the runner counts iterations. Set by_epoch=False."
        )
    total = iterations or settings.run_steps(epochs)
    epoch_length = total / (epochs or 1)
    ticks = epochs if epochs and is_by_epoch else total
    policy = _POLICIES[settings.choice(_IN + "policy", _POLICIES)]
    schedule = chain(policy(settings, ticks), peak=peak)
    if is_by_epoch:
        schedule = by_epoch(schedule, epoch_length)
    warmup = _warmup(settings, epoch_length if warms_by_epoch else 1)
    settings.refuse_unread_in("lr_config")
    return schedule if warmup is None else schedule * warmup


def _first_count(settings: Settings, *keys: str) -> int | None:
    counts = (settings.count(key, None, least=1) for key in keys)
    return next(filter(None, counts), None)


def _warmup(settings: Settings, unit: float) -> Schedule | None:
    """The warmup as a factor. `unit` is the iterations for each one of `warmup_iters`."""
    kind = settings.choice(_IN + "warmup", ("constant", "linear", "exp"), None)
    if kind is None:
        for key in _WARMUP_KEYS:
            settings.note_ignored(_IN + key, "lr_config.warmup is not set")
        return None
    length = round(settings.number(_IN + "warmup_iters") * unit)
    ratio = settings.get(_IN + "warmup_ratio", units.positive, 0.1)
    if kind == "constant":
        return chain(hold(length, level=ratio), hold(1, level=1))
    return ramp(length, start=ratio, end=1, shape="exponential" if kind == "exp" else "linear")


def _step(settings: Settings, ticks: int) -> Schedule:
    factor = settings.number(_IN + "gamma", 0.1)
    if is_list(settings.raw(_IN + "step")):
        steps = settings.counts(_IN + "step")
        if list(steps) != sorted(steps):
            raise ScheduleError(f"lr_config.step={list(steps)} is out of order. Sort it.")
        drops = endless.multistep(milestones=[at for at in steps if at < ticks], factor=factor)
    else:
        drops = endless.staircase(every=settings.count(_IN + "step", least=1), factor=factor)
    floor = settings.number(_IN + "min_lr", None)
    return (drops.clip(low=floor) if floor else drops).until(ticks)


def _end(settings: Settings) -> float | str:
    level, share = (
        settings.number(_IN + "min_lr", None),
        settings.number(_IN + "min_lr_ratio", None),
    )
    if (level is None) == (share is None):
        raise ScheduleError("lr_config must have one of min_lr and min_lr_ratio. Give just one.")
    return percent(share) if level is None else float(level)


def _polynomial(settings: Settings, ticks: int) -> Schedule:
    power = settings.get(_IN + "power", units.positive, 1)
    return ramp(ticks, end=settings.number(_IN + "min_lr", 0), shape="polynomial", power=power)


def _inverse(settings: Settings, ticks: int) -> Schedule:
    power = settings.get(_IN + "power", units.positive, 1)
    speed = settings.get(_IN + "gamma", units.positive)
    return endless.power_law(power=power, timescale=1).stretch(1 / speed).until(ticks)


def _flat_cosine(settings: Settings, ticks: int) -> Schedule:
    flat = round(ticks * settings.share(_IN + "start_percent", 0.75))
    return chain(hold(flat), ramp(ticks - flat, end=_end(settings), shape="cosine"))


_POLICIES: dict[str, Callable[[Settings, int], Schedule]] = {
    "fixed": lambda settings, ticks: hold(ticks),
    "step": _step,
    "exp": lambda settings, ticks: endless.staircase(
        every=1, factor=settings.number(_IN + "gamma")
    ).until(ticks),
    "poly": _polynomial,
    "inv": _inverse,
    "CosineAnnealing": lambda settings, ticks: ramp(ticks, end=_end(settings), shape="cosine"),
    "LinearAnnealing": lambda settings, ticks: ramp(ticks, end=_end(settings)),
    "FlatCosineAnnealing": _flat_cosine,
}

TOOL = Tool("mmcv", ("*.py",), recognises, read)
