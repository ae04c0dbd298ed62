"""DeepSpeed 0.20: `deepspeed/runtime/lr_schedules.py`.

Its counter starts at -1, so the three warmup schedulers run one update behind their formulas.
"""

from collections.abc import Sequence
from typing import Any

from lrkit.config.settings import Settings, percent, without_zeros
from lrkit.config.tool import Data, Evidence, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import constant, inverse_time
from lrkit.schedule.primitives import chain, hold, ramp

_IN = "scheduler.params."
_OPTIMIZER_RATE = "optimizer.params.lr"
_FOR_EVER = 10**12


def read(settings: Settings) -> Schedule:
    if not settings.section("scheduler"):
        raise ScheduleError(
            'This DeepSpeed config has no "scheduler", so the training script sets the schedule. '
            "Load the trainer's config."
        )
    kind = settings.choice("scheduler.type", _TYPES)
    keys = [_IN + name for name in settings.section(_IN[:-1]) if str(name).isidentifier()]
    settings.refuse_auto(*keys, *([_OPTIMIZER_RATE] if kind == "WarmupCosineLR" else []))
    if (counter := settings.get(_IN + "last_batch_iteration", units.number, -1)) != -1:
        raise ScheduleError(
            f"last_batch_iteration={counter} resumes a run. Remove it, and use Scheduler.seek."
        )
    schedule = _TYPES[kind](settings)
    settings.refuse_unread_in(_IN[:-1])
    settings.allow(_IN[:-1])
    settings.refuse_unread_in("scheduler")
    return schedule


def _rate(name: str, value: Any) -> float:
    """DeepSpeed also takes a list with one rate for each group."""
    several = isinstance(value, Sequence) and not isinstance(value, str)
    rates = {units.not_negative(name, each) for each in (value if several else [value])}
    if len(rates) != 1:
        raise ScheduleError(f"{name}={shown(value)} differs by group. Load each rate on its own.")
    return rates.pop()


def _warmup(settings: Settings) -> tuple[int, bool]:
    steps = max(settings.count(_IN + "warmup_num_steps", 1000), 2)
    return steps, settings.choice(_IN + "warmup_type", ("log", "linear"), "log") == "log"


def _warmup_lr(settings: Settings) -> Schedule:
    low = settings.get(_IN + "warmup_min_lr", _rate, 0)
    peak = settings.get(_IN + "warmup_max_lr", _rate, None)
    if peak is None:
        peak = settings.number(_OPTIMIZER_RATE, None)
    steps, log = _warmup(settings)
    rise = without_zeros(warmup=steps - log, warmup_shape="logarithmic" if log else None, start=low)
    return constant(peak=peak, **rise).shift(-1)


def _warmup_decay_lr(settings: Settings) -> Schedule:
    low = settings.get(_IN + "warmup_min_lr", _rate, 0)
    peak = settings.get(_IN + "warmup_max_lr", _rate, 0.001)
    total = settings.count(_IN + "total_num_steps", least=1)
    steps, log = _warmup(settings)
    rise = [ramp(steps, start=low, end="100%")]
    if log:
        rise = [ramp(steps - 1, start=low, end="100%", shape="logarithmic"), hold(1)]
    fall = ramp(max(total - steps, 0), end=low)
    return chain(chain(*rise, fall, hold(level=low)).shift(-1), peak=peak, length=total)


def _warmup_cosine_lr(settings: Settings) -> Schedule:
    start = percent(settings.number(_IN + "warmup_min_ratio", 0))
    end = percent(settings.number(_IN + "cos_min_ratio", 0.0001))
    total = settings.count(_IN + "total_num_steps", least=1)
    steps, log = _warmup(settings)
    rise = ramp(steps - log, start=start, end="100%", shape="logarithmic" if log else "linear")
    fall = ramp(max(total - steps, 1), end=end, shape="cosine")
    parts = hold(1, level=0), rise, fall if log else fall.shift(1)
    return chain(*parts, peak=settings.number(_OPTIMIZER_RATE, None), length=total)


def _range_test(settings: Settings) -> Schedule:
    low = settings.get(_IN + "lr_range_test_min_lr", _rate, 0.001)
    size = settings.count(_IN + "lr_range_test_step_size", 2000, least=1)
    rate = settings.number(_IN + "lr_range_test_step_rate", 1)
    growth = ramp(_FOR_EVER, start=1, end=1 + rate * _FOR_EVER / size)
    if settings.flag(_IN + "lr_range_test_staircase"):
        growth = growth.stepwise(size)
    return constant(peak=low) * growth


def _one_cycle(settings: Settings) -> Schedule:
    low, peak = (settings.get(_IN + name, _rate) for name in ("cycle_min_lr", "cycle_max_lr"))
    up = settings.count(_IN + "cycle_first_step_size", 2000, least=1)
    down = settings.count(_IN + "cycle_second_step_size", up)
    stairs_up = settings.count(_IN + "cycle_first_stair_count", 0)
    stairs_down = settings.count(_IN + "cycle_second_stair_count", stairs_up)
    rate = settings.number(_IN + "decay_lr_rate", 0)
    size = settings.count(_IN + "decay_step_size", 0)
    momentum = "cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate"
    settings.allow(*(_IN + name for name in momentum))

    rise = ramp(stairs_up or up, start=low, end="100%")
    fall = ramp(stairs_down or down if down else 0, start="100%", end=low)
    if stairs_up:
        rise = rise.stepwise(1).stretch(up / stairs_up)
    if stairs_down and down:
        # On the way down a stair is taken as soon as it is begun.
        fall = fall.stepwise(1).stretch(down).shift(down - 1).stretch(1 / stairs_down).until(down)
    after = hold(level=low)
    if rate and size:
        after = inverse_time(peak=low, timescale=size).stretch(1 / rate)
    return chain(rise, fall, after, peak=peak)


_TYPES = {
    "WarmupLR": _warmup_lr,
    "WarmupDecayLR": _warmup_decay_lr,
    "WarmupCosineLR": _warmup_cosine_lr,
    "OneCycle": _one_cycle,
    "LRRangeTest": _range_test,
}


def recognises(data: Data) -> Evidence:
    if has_any(data, "scheduler.params", "zero_optimization"):
        return Evidence.FAMILY
    if has_any(data, "scheduler.type") and has_any(data, "train_batch_size", "optimizer"):
        return Evidence.FAMILY
    return Evidence.NONE


TOOL = Tool("DeepSpeed", ("ds_config*.json",), recognises, read)
