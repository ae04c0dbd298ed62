"""Schedules made from other schedules. Users reach these as methods of `Schedule`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from operator import add, mul
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.arguments import Length, Level, Offset, Operand, Part, Period, Positive
from lrkit.schedule.base import Plan, Schedule
from lrkit.schedule.frame import Frame, Slip
from lrkit.schedule.kinds import operator
from lrkit.schedule.nodes import Clip, Combine, Hold, Node, Stepwise, Warp, joined
from lrkit.schedule.primitives import sized
from lrkit.schedule.segments import Trend

# A factor whose own peak is below this looks like a learning rate, and not like a factor.
_RATE_LIKE = 0.01


def _alone(plan: Plan, frame: Frame, room: Fraction | None) -> Node:
    """An operand at its own length, or in `room` if it has none."""
    return plan.build(frame.but(room=plan.size(frame) if plan.size else room))


def _combined(combine: Callable[[Any, Any], Any], a: Plan, b: Schedule | float) -> Plan:
    other = b._plan if isinstance(b, Schedule) else Plan(lambda frame: Hold(float(b)))

    def build(frame: Frame) -> Node:
        beside = a.enter(frame).but(entry=None, whole=frame.room if a.size else frame.whole)
        first = a.build(frame)
        if combine is mul:
            beside = beside.but(peak=1.0, is_factor=True)
            if isinstance(b, Schedule):
                frame.warnings.extend(map(Slip, _product_warnings(a, first, b, frame)))
        return Combine(combine, first, _alone(other, beside, frame.room))

    return replace(a, build=build, weight=a.weight + other.weight)


def _product_warnings(a: Plan, built: Node, b: Schedule, frame: Frame) -> Iterator[str]:
    """Two ways to misread `a * b` that would leave the rate at next to nothing."""
    only_rises = [segment.trends for segment in built.segments()] == [{Trend.RISE}, set()]
    if only_rises and a.size and not b._plan.size and frame.rest() < (frame.whole or 0):
        yield (
            f"In a * b, a gives the length, so b has to fit into the {frame.span(frame.rest())} "
            f"{frame.run.axis} of a's rise. To apply a warmup as a factor, write b * a."
        )
    own = b._plan.peak(frame) if b._plan.peak else 1
    if frame.name == "lr" and own < _RATE_LIKE and (a.enter(frame).peak or 1) < 1:
        yield f"In a * b, b is a factor, but it has its own peak of {own:g}. Leave that out."


@operator
def product(a: Part, b: Operand) -> Plan:
    """`a * b`: `a` gives the peak and the length, and `b` is a factor whose peak is 1."""
    return _combined(mul, a._plan, b)


@operator
def sum_(a: Part, b: Operand) -> Plan:
    """`a + b`: `a` gives the peak and the length of both."""
    return _combined(add, a._plan, b)


@operator
def clip(schedule: Part, low: Level | None = None, high: Level | None = None) -> Plan:
    """See `Schedule.clip`."""
    plan = schedule._plan

    def build(frame: Frame) -> Node:
        level = plan.enter(frame).level
        floor = -math.inf if low is None else level(units.level("low", low))
        ceiling = math.inf if high is None else level(units.level("high", high))
        if floor > ceiling:
            raise ScheduleError(f"{low} is above {high}. Swap them.")
        if low is not None:
            plan.enter(frame).check_below_peak(units.level("low", low))
        return Clip(plan.build(frame), floor, ceiling)

    return replace(plan, build=build)


@operator
def shift(schedule: Part, by: Offset) -> Plan:
    """See `Schedule.shift`."""
    plan, distance = schedule._plan, sized(by)

    def build(frame: Frame) -> Node:
        return Warp(_alone(plan, frame, frame.room), shift=math.ceil(distance(frame)))

    def size(frame: Frame) -> Fraction:
        assert plan.size is not None
        return max(plan.size(frame) - Fraction(distance(frame)), Fraction(0))

    return replace(plan, build=build, size=size if plan.size else None)


@operator
def stretch(schedule: Part, factor: Positive) -> Plan:
    """See `Schedule.stretch`."""
    plan, ratio = schedule._plan, units.exact(factor)

    def build(frame: Frame) -> Node:
        node = _alone(plan, frame.but(origin=Fraction(0)), frame.room)
        return Warp(node, stretch=ratio.as_integer_ratio())

    def size(frame: Frame) -> Fraction:
        assert plan.size is not None
        return plan.size(frame) * ratio

    return replace(plan, build=build, size=size if plan.size else None)


@operator
def until(schedule: Part, position: Length) -> Plan:
    """See `Schedule.until`."""
    plan = schedule._plan

    def build(frame: Frame) -> Node:
        node, end = _alone(plan, frame, frame.whole), frame.span(frame.rest())
        return joined([(0, node), (end, Hold(node.at(end, math)))])

    return replace(plan, build=build, size=sized(position), is_cut=True)


@operator
def stepwise(schedule: Part, every: Period) -> Plan:
    """See `Schedule.stepwise`."""
    plan, period = schedule._plan, sized(every)

    def build(frame: Frame) -> Node:
        return Stepwise(plan.build(frame), max(period(frame), 1).as_integer_ratio())

    return replace(plan, build=build)
