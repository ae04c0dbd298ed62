"""The pieces that several presets share."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.arguments import Common, Length, Level
from lrkit.schedule.base import Plan, Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.frame import Frame, other_value_hint
from lrkit.schedule.nodes import Node, PowerLaw
from lrkit.schedule.primitives import PEAK, chain, hold, ramp, sized


def part(
    build: Callable[[Frame], Node], peak: Callable[[Frame], float] | None = None, weight: int = 1
) -> Schedule:
    """A nameless schedule, for a piece whose numbers can only be worked out within a run."""
    return Schedule(Plan(build, peak=peak, weight=weight))


def _checked(schedule: Schedule, check: Callable[[Frame], object]) -> Schedule:
    """The same schedule, which first calls `check` with the frame that it is built in."""

    def build(frame: Frame) -> Node:
        check(frame)
        return schedule._plan.build(frame)

    return Schedule(replace(schedule._plan, build=build))


def warmed_up(common: Common, *parts: Schedule) -> Schedule:
    """A preset's warmup and then its `parts`, at its peak and within its length."""
    warmup, start = units.length("warmup", common["warmup"]), units.level("start", common["start"])
    if start.amount and not warmup.amount:
        raise ScheduleError(f"{start} does nothing without a warmup. Add warmup=, or drop start.")
    if warmup.amount and common["warmup_shape"] == "exponential" and not start.amount:
        raise ScheduleError(
            'warmup_shape="exponential" never leaves start=0. Add a start such as start="0.1%".'
        )
    rise = ramp(warmup, start=start, end=PEAK, shape=common["warmup_shape"])
    rise = _checked(rise, lambda frame: frame.check_below_peak(start))
    length: Any = common.get("length")
    return chain(rise, *parts, peak=common["peak"], length=length)


def at_peak(length: Length | None = None) -> Schedule:
    """A hold at the peak."""
    return hold(length, level=PEAK)


def floor(frame: Frame, level: Level) -> float:
    """The level that a preset decays to. For a learning rate it must not be above the peak."""
    level = units.level("end", level)
    value, peak = frame.level(level), frame.level(PEAK)
    if value > peak and frame.name == "lr" and not frame.is_factor:
        share = f'For {value:g} times the peak, write {level.name}="{value * 100:g}%".'
        fix = share if value <= 1 and level.unit != units.SHARE else "Lower it."
        raise ScheduleError(f"{level} is above the peak ({peak:g}). {fix} {other_value_hint()}")
    return value


def decay(end: Level, shape: str, length: Length | None = None, **options: Any) -> Schedule:
    """A ramp from the peak down to `end`."""
    if shape == "exponential" and not units.level("end", end).amount:
        raise ScheduleError('An exponential decay never reaches end=0. Write one such as end="1%".')
    fall = ramp(length, start=PEAK, end=end, shape=shape, **options)
    return _checked(fall, lambda frame: floor(frame, end))


def wave(high: Level, low: Level, half_period: float) -> Schedule:
    """An endless cosine that starts at `high`."""
    down = ramp(1, start=high, end=low, shape="cosine")
    return repeat(chain(down, ramp(1, end=high, shape="cosine"))).stretch(half_period)


def power_decay(timescale: Length, power: float, sharpness: float = 1) -> Schedule:
    """`peak * (1 + (t / timescale) ** sharpness) ** -power`, for ever."""
    scale = sized(units.length("timescale", timescale))

    def build(frame: Frame) -> Node:
        return PowerLaw(frame.level(PEAK), math.ceil(scale(frame)), power, sharpness)

    return part(build)
