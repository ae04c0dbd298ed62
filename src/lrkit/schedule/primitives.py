"""The parts that every schedule is made of: ramps, holds, knots, and chains of them."""

import math
from fractions import Fraction
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.arguments import (
    Function,
    Length,
    Level,
    Part,
    Peak,
    Period,
    Points,
    Positive,
    ShapeName,
)
from lrkit.schedule.base import Plan
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import primitive
from lrkit.schedule.nodes import Custom, Hold, Node, Ramp, Warp, joined
from lrkit.schedule.shapes import SHAPES
from lrkit.schedule.units import Quantity

PEAK = units.level("peak", "100%")


def sized(length: Any) -> Any:
    """The `Plan.size` of a part whose `length` argument is a parsed length or `None`."""
    return None if length is None else lambda frame: frame.length(length)


def _first_level(frame: Frame, level: Any) -> float:
    if level is None and frame.entry is not None:
        return frame.entry
    return frame.level(level or PEAK)


def ramp_node(span: float, start: float, end: float, shape: str, **options: Any) -> Node:
    if shape in ("exponential", "reciprocal") and span and start != end and start * end <= 0:
        raise ScheduleError(
            f"The {shape} shape cannot go from start={start:g} to end={end:g}: it never reaches "
            'or leaves 0. Write a small level such as "0.1%" in place of 0, or use another shape.'
        )
    return Ramp(span, start, end, SHAPES[shape], **options).held()


@primitive
def ramp(
    length: Length | None = None,
    *,
    end: Level,
    start: Level | None = None,
    shape: ShapeName = "linear",
    power: Positive | None = None,
    k: Positive = 1,
) -> Plan:
    """Go from one level to another.

    Args:
        length: How long it lasts. By default it takes the rest of the run.
        start: The first value. By default it is where the part before ended, or else the peak.
        shape: The way from `start` to `end`, such as "linear", "cosine" or "1-sqrt".
        power: The exponent of the shape "polynomial", which is 2 by default.
        k: Bends the progress `p` of any shape to `p ** k`.

    >>> ramp(4, start=0, end=1).over().values().tolist()
    [0.0, 0.25, 0.5, 0.75]
    """
    if power is not None and shape != "polynomial":
        raise ScheduleError(
            f'power={power} does nothing to a {shape} ramp. Add shape="polynomial".'
        )

    def build(frame: Frame) -> Node:
        levels = _first_level(frame, start), frame.level(units.level("end", end))
        return ramp_node(frame.span(frame.rest()), *levels, shape, power=power or 2, k=k)

    return Plan(build, sized(length))


@primitive
def hold(length: Length | None = None, *, level: Level | None = None) -> Plan:
    """Stay at one level.

    Args:
        length: How long it lasts. By default it takes the rest of the run.
        level: The value. By default it is where the part before ended, or else the peak.

    >>> hold(2, level="50%").over(peak=1.0).values().tolist()
    [0.5, 0.5]
    """
    return Plan(lambda frame: Hold(_first_level(frame, level)), sized(length))


@primitive
def chain(*parts: Part, peak: Peak | None = None, length: Period | None = None) -> Plan:
    """Run schedules one after another.

    Args:
        parts: The schedules. One of them may have no length, and takes what the others leave.
        peak: The peak of all parts. By default it is that of the first, or else the run's.
        length: How long the chain lasts. Percentages in its parts are then shares of this length,
            and not of the run.

    >>> chain(hold(2), ramp(end=0)).over(4, peak=1.0).values().tolist()
    [1.0, 1.0, 1.0, 0.5]
    """
    plans = [part._plan for part in parts]
    if not plans:
        raise ScheduleError("chain has no parts. Give it at least one schedule.")
    flexible = [i for i, plan in enumerate(plans) if plan.size is None]
    if len(flexible) > 1:
        raise ScheduleError(
            f"parts[{flexible[0]}] and parts[{flexible[1]}] of the chain both take the rest of the "
            "run. Give all but one of them a length, or end it with .until(position)."
        )
    top = None if peak is None else units.peak("peak", peak)
    own_size = sized(length)

    def inside(frame: Frame) -> Frame:
        return frame.but(whole=own_size(frame)) if own_size else frame

    def fixed(frame: Frame) -> Fraction:
        return sum((plan.size(frame) for plan in plans if plan.size), Fraction(0))

    def own_peak(frame: Frame) -> float:
        return frame.level(top or PEAK) if top else plans[0].enter(inside(frame)).peak or 0.0

    def build(frame: Frame) -> Node:
        frame = inside(frame)
        frame = frame.but(peak=frame.level(top)) if top else plans[0].enter(frame)
        taken = fixed(frame)
        frame.check_fits(taken)
        is_open = frame.room is None and flexible in ([], [len(plans) - 1])
        spare = None if is_open else max(frame.rest() - taken, Fraction(0))
        return in_sequence(frame, [(p, p.size(frame) if p.size else spare) for p in plans])

    has_peak = top.unit != units.SHARE if top else plans[0].peak is not None
    size = own_size or (None if flexible else fixed)
    weight = sum(plan.weight for plan in plans)
    return Plan(build, size, own_peak if has_peak else None, weight, is_cut=plans[-1].is_cut)


def in_sequence(frame: Frame, parts: list[tuple[Plan, Fraction | None]]) -> Node:
    """Build each part in its room, handing on the level at which the one before ended."""
    placed: list[tuple[float, Node]] = []
    offset, entry = Fraction(0), frame.entry
    for plan, room in parts:
        place = frame.but(origin=frame.origin + offset, room=room, entry=entry)
        node = plan.build(place)
        if room is None or place.span(room):
            placed.append((frame.span(offset), node))
        if room is not None:
            if place.span(room) or plan.is_cut:
                entry = node.at(place.span(room), math)
            offset += room
    return joined(placed or [(0, node)])


@primitive
def knots(points: Points, *, shape: ShapeName = "linear") -> Plan:
    """Pass through points, in order.

    Args:
        points: `{position: level}`, or a list of such pairs. Two pairs at one position make a jump.
        shape: The way from each point to the next, such as "linear", "cosine" or "step".

    >>> knots({0: 0, 2: 1.0, "100%": 0}).over(4).values().tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    pairs: list[tuple[Quantity, Quantity]] = list(points)  # type: ignore[arg-type]
    latest: dict[str, Quantity] = {}
    for position, _ in pairs:
        before = latest.get(position.unit, position)
        if position.amount < before.amount:
            raise ScheduleError(f"The knot at {position} follows that at {before}. Sort them.")
        latest[position.unit] = position

    def size(frame: Frame) -> Fraction:
        return max(map(frame.length, latest.values()))

    def build(frame: Frame) -> Node:
        at, value = 0, frame.level(pairs[0][1])
        placed: list[tuple[float, Node]] = []
        for position, level in pairs:
            stop, end = frame.span(frame.length(position)), frame.level(level)
            if stop < at:
                frame.warnings.append(
                    f"In this run the knot at {position} lies before the one that it follows, "
                    f"so it moves to {at}. Unless this is a smoke test, lengthen the run."
                )
            placed.append((at, ramp_node(max(stop - at, 0), value, end, shape)))
            at, value = max(at, stop), end
        return joined([*placed, (at, Hold(value))])

    return Plan(build, size, weight=len(pairs))


@primitive
def custom(function: Function) -> Plan:
    """Take the value from any Python function. Such a schedule cannot be saved in a file.

    For a factor on the peak, as `LambdaLR` takes, write `constant() * custom(function)`.

    Args:
        function: Takes a position, and returns the value itself.

    >>> custom(lambda t: 1 / (t + 1)).over(2).values().tolist()
    [1.0, 0.5]
    """

    def build(frame: Frame) -> Node:
        node = Custom(function, 0 if frame.name == "lr" else -math.inf)
        if frame.run.is_timed:  # the function takes seconds
            return Warp(node, stretch=(units.TICKS_PER_SECOND, 1))
        return node

    return Plan(build)
