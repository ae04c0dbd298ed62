"""timm's `args.yaml`. A missing key has the default of its `scheduler_kwargs`.

The rate changes once an epoch, unless `sched_on_updates`. Without `warmup_prefix` it jumps where
warmup ends. `multistep` drops one epoch early. With `lr: null` the peak needs `world_size` or
`samples_per_step`. `lr_noise` is refused.
"""

# Source: timm 1.0, `timm/scheduler/scheduler_factory.py`, stepped as `train.py` does. The schedule
# is first written in ticks of timm's clock, and then stretched to the run.

import math
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

from lrkit.config.curves.clocks import by_epoch
from lrkit.config.result import FollowsMetric, Remark
from lrkit.config.settings import Settings, is_list
from lrkit.config.tool import Confidence, Data, Tool, has_any, has_only
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import inverse_sqrt, multistep, staircase
from lrkit.schedule.primitives import chain, hold, ramp

_SHAPES = {"cosine": "cosine", "tanh": "tanh", "poly": "polynomial"}
_KINDS = (*_SHAPES, "step", "multistep", "constant", "none", "wsd", "rsqrt")
_DECAYS = {"linear": "linear", "1-sqrt": "1-sqrt", "power": "1-sqrt", "cosine": "cosine"}
_MAX_CYCLES = 1000
# The positions of a finer grid stay below this, and so are exact as floats.
_LARGEST_POSITION = 1e14
_JUST_ABOVE_ONE = 1 + 1e-13

_OWN_KEYS = (
    *("lr_cycle_mul", "lr_cycle_decay", "lr_cycle_limit", "lr_k_decay", "lr_noise", "lr_base"),
    *("cooldown_epochs", "patience_epochs", "warmup_prefix", "sched_on_updates", "warmup_lr"),
    *("decay_milestones", "lr_decay_fn", "lr_stable_timescale"),
)
_COMMON_KEYS = (
    *("sched", "lr", "epochs", "warmup_epochs", "min_lr"),
    *("decay_epochs", "decay_rate", "layer_decay"),
)
# DeiT and its many copies have timm's arguments, but scale the rate and step an epoch late.
_DEIT_KEYS = ("repeated_aug", "distillation_type", "unscale_lr")


def recognises(data: Data) -> Confidence:
    """`sched`, beside one of timm's own keys or with no other tool's."""
    if "sched" not in data:
        return Confidence.NONE
    is_timms = has_any(data, *_OWN_KEYS) or has_only(data, *_COMMON_KEYS)
    return Confidence.OWN if is_timms and not has_any(data, *_DEIT_KEYS) else Confidence.WEAK


def read(settings: Settings) -> Schedule:
    """The rate of each update, for the whole run with its cooldown."""
    _refuse_unmodelled(settings)
    kind, warmup_epochs = settings.choice("sched", _KINDS), settings.count("warmup_epochs", 5)
    prefix, on_updates = settings.flag("warmup_prefix"), settings.flag("sched_on_updates")
    epochs = _epochs(settings, kind)
    if prefix:
        epochs += warmup_epochs
    settings.note_length(epochs=epochs)
    steps = settings.run_steps(epochs)
    ticks = math.ceil(steps / epochs) if on_updates else 1  # in an epoch
    warmup, total = warmup_epochs * ticks, epochs * ticks
    if kind == "none":
        warmup = 0
        settings.note_ignored("warmup_epochs", 'with sched="none" there is no scheduler')
    if kind in ("wsd", "rsqrt"):
        length = settings.count("epochs", 100) * ticks
        if not prefix:
            length -= warmup
        body, prefix = _stable_then_decay(settings, kind, ticks, length), True
    elif kind in _SHAPES:
        body = _cycles(settings, kind, ticks)
    else:
        body = _drops(settings, kind, ticks, total)
    schedule = _warmed_up(settings, body, warmup, total, prefix)
    if on_updates and steps != total:  # the run is no whole number of updates an epoch
        return schedule.stretch(steps / total).until(steps)
    return by_epoch(schedule, steps / total)


def _peak(settings: Settings) -> float:
    """`lr`, or else `lr_base` scaled to the batch size of all processes together."""
    if settings.raw("lr"):
        peak: float = settings.number("lr")
        return peak
    base, base_size = settings.number("lr_base", 0.1), settings.count("lr_base_size", 256, least=1)
    is_adaptive = any(part in str(settings.raw("opt")).lower() for part in ("ada", "lamb"))
    if not settings.raw("lr_base_scale"):
        settings.data["lr_base_scale"] = "sqrt" if is_adaptive else "linear"
    power = {"linear": 1, "sqrt": 0.5}[settings.choice("lr_base_scale", ("linear", "sqrt"))]

    def for_batch(batch: float) -> float:
        return float(base * (batch / base_size) ** power)

    batch = settings.count("batch_size", least=1) * settings.count("grad_accum_steps", 1, least=1)
    if processes := settings.count("world_size", None, least=1):
        return for_batch(batch * processes)
    settings.caveats["lr"] = Remark(
        "lr",
        None,
        "the peak depends on the number of processes, which the config lacks; "
        f"with one it is {for_batch(batch):g}",
    )
    return settings.peak_for_batch(for_batch)


def _warmed_up(
    settings: Settings, body: Schedule, warmup: int, total: int, prefix: bool
) -> Schedule:
    """Without a prefix, warmup covers the start of `body`, and the rate jumps where it ends."""
    peak, start = _peak(settings), settings.number("warmup_lr", 1e-5)
    curve, whole = body.over(peak=peak), body.until(total)
    if not warmup:  # timm then leaves the first tick at the optimizer's rate
        parts = [whole] if curve(0) == peak else [hold(1), whole.shift(1)]
        return chain(*parts, peak=peak)
    no_jump = settings.choice("sched", _KINDS) == "tanh" and not prefix
    rise = ramp(warmup, start=start, end=curve(warmup) if no_jump else "100%")
    if warmup >= total:
        return chain(rise.until(total), peak=peak)
    return chain(rise, body.until(total - warmup) if prefix else whole.shift(warmup), peak=peak)


def _refuse_unmodelled(settings: Settings) -> None:
    if settings.raw("sched") == "plateau":
        raise FollowsMetric.of("sched", "plateau")
    if (noise := settings.raw("lr_noise")) is not None:
        raise ScheduleError(f"lr_noise={shown(noise)} is random, and is not modelled. Remove it.")
    if not settings.raw("lr") and not settings.raw("batch_size"):
        raise ScheduleError(
            "lr is not set, so timm works it out from lr_base and the batch size, "
            "which the config lacks. Add batch_size, or set lr to the rate that timm logged."
        )
    settings.allow("lr_noise_pct", "lr_noise_std", "min_lr")


def _epochs(settings: Settings, kind: str) -> int:
    """The run's length, less a warmup prefix. Schedules that only drop have no cooldown."""
    epochs: int = settings.count("epochs", 100, least=1)
    if kind in _SHAPES:
        cycles, stretch = _cycling(settings)
        in_all = epochs * cycles if stretch == 1 else epochs * (stretch**cycles - 1) / (stretch - 1)
        epochs = max(math.floor(in_all), 1)
    if kind in (*_SHAPES, "wsd", "rsqrt"):
        epochs += settings.count("cooldown_epochs", 0)
    return epochs


def _cycling(settings: Settings) -> tuple[int, float]:
    cycles = settings.count("lr_cycle_limit", 1, least=1)
    if cycles > _MAX_CYCLES:
        raise ScheduleError(f"lr_cycle_limit={cycles} is above the limit of {_MAX_CYCLES}.")
    return cycles, settings.get("lr_cycle_mul", units.positive, 1)


def _cycles(settings: Settings, kind: str, ticks: int) -> Schedule:
    (cycles, stretch), factor = _cycling(settings), settings.number("lr_cycle_decay", 0.1)
    options = {"end": settings.number("min_lr", 0), "shape": _SHAPES[kind]}
    if kind == "poly":
        options["power"] = settings.get("decay_rate", units.positive, 0.1)
    if kind != "tanh" and (k := settings.get("lr_k_decay", units.positive, 1)) != 1:
        options["k"] = k
    first, peak = settings.count("epochs", 100) * ticks, _peak(settings)
    edges = [0, *accumulate(first * float(stretch) ** i for i in range(cycles))]
    # A cycle may end between two ticks. The cycles are then laid out on a much finer grid.
    fine = 1
    if any(edge != int(edge) for edge in edges):
        fine = 2 ** int(math.log2(_LARGEST_POSITION / edges[-1]))
    parts = [
        ramp(round(stop * fine) - round(start * fine), start=peak * float(factor) ** i, **options)
        for i, (start, stop) in enumerate(pairwise(edges))
    ]
    body = chain(*parts) if cycles > 1 else parts[0]
    return body if fine == 1 else body.stretch(1 / fine)


def _milestones(name: str, value: Any) -> tuple[int, ...]:
    if not is_list(value):
        raise ScheduleError(f"{name}={shown(value)} is not a list. Write one such as [30, 60].")
    epochs = [units.whole(name, epoch, least=0) for epoch in value]
    if epochs != sorted(epochs):
        raise ScheduleError(
            f"{name}={shown(epochs)} is out of order, which timm misreads. Sort it."
        )
    return tuple(epochs)


def _decay_epochs(settings: Settings, if_null: float) -> float:
    default = if_null if "decay_epochs" in settings.data else 30
    return float(settings.get("decay_epochs", units.positive, default))


def _drops(settings: Settings, kind: str, ticks: int, total: int) -> Schedule:
    if kind in ("constant", "none"):
        return hold(level="100%")
    factor = settings.number("decay_rate", 0.1)
    if kind == "multistep":  # each drop comes one tick early
        early = [
            max(at * ticks - 1, 0) for at in settings.get("decay_milestones", _milestones, (30, 60))
        ]
        return multistep(milestones=[at for at in early if at < total], factor=factor)
    every = _decay_epochs(settings, 90) * ticks
    if every == int(every):
        return staircase(every=int(every), factor=factor)
    # timm divides by the float. Where that lies above its decimal, `11 // 1.1` is 9.
    late = Fraction(every) > units.exact(every)
    return staircase(every=1, factor=factor).stretch(every * _JUST_ABOVE_ONE if late else every)


def _stable_then_decay(settings: Settings, kind: str, ticks: int, length: int) -> Schedule:
    epochs, low = _decay_epochs(settings, 0.2), settings.number("min_lr", 0)
    decay = round(epochs * (length if epochs < 1 else ticks))
    if not 0 < decay <= length:
        raise ScheduleError(f"decay_epochs={epochs:g} does not fit between warmup and the end.")
    default = "linear" if kind == "rsqrt" else "1-sqrt"
    shape = _DECAYS[settings.choice("lr_decay_fn", _DECAYS, default)]

    def fall(start: float, end: float) -> Schedule:
        return chain(hold(length - decay, level=start), ramp(decay, end=end, shape=shape))

    if kind == "wsd":
        return fall(max(_peak(settings), low), low)
    timescale = settings.number("lr_stable_timescale", settings.count("warmup_epochs", 5)) * ticks
    if not timescale:
        raise ScheduleError("rsqrt needs lr_stable_timescale or warmup_epochs. Set one above 0.")
    stable = inverse_sqrt(timescale=1).stretch(timescale)
    return stable.clip(low=low) * fall(1, 0) + fall(0, low) if low else stable * fall(1, 0)


TOOL = Tool("timm", ("args.yaml",), recognises, read)
