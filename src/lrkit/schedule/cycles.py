"""`repeat`: one part, again and again."""

import math
from fractions import Fraction
from itertools import pairwise
from operator import mul

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.arguments import Count, Factor, Part, Positive
from lrkit.schedule.base import Plan
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import MAX_PARTS, primitive
from lrkit.schedule.nodes import LARGEST_EXPONENT, Combine, Hold, Node, Repeat, joined

# A sum of floats may lie just above the whole number that it should be. Before it is rounded up,
# this share of it is taken off, but never more than a small part of one position.
_SUM_ERROR = 1e-13
_MOST_ALLOWANCE = 0.01
_LOGARITHM_ERROR = 1e-9  # so that a logarithm that should be whole is not rounded down


@primitive
def repeat(
    part: Part, times: Count | None = None, stretch: Positive = 1, factor: Factor = 1
) -> Plan:
    """Run a schedule in cycles.

    A part with a length is stretched as a whole, and with no `times` it repeats for ever. A part
    with no length is fitted to each of `times` cycles, which share the run: a percentage in it is
    a share of the cycle, and an absolute warmup stays as it is.

    Args:
        part: The schedule of one cycle.
        times: The number of cycles.
        stretch: How many times as long as the one before it each cycle is.
        factor: How many times as high as the one before it each cycle is.

    >>> repeat(lrkit.linear(), times=2, factor=0.5).over(4, peak=1.0).values().tolist()
    [1.0, 0.5, 0.5, 0.25]
    """
    plan = part._plan
    if times is not None and times * math.log(max(stretch, factor, 1)) > LARGEST_EXPONENT:
        raise ScheduleError(f"times={times} makes the last cycle too large. Use fewer cycles.")
    if plan.size is not None:
        return _stretched(plan, times, stretch, factor)
    if times is None:
        raise ScheduleError("repeat cannot tell how long a cycle is. Pass times=, or a length.")
    return _fitted(plan, times, stretch, factor)


def _edges(first: float, stretch: float, cycles: int) -> list[int]:
    """Where each of the cycles starts, and where the last one ends."""
    ends = np.minimum(first * np.cumsum(float(stretch) ** np.arange(cycles)), 2 * units.MAX_LENGTH)
    allowance = np.minimum(ends * _SUM_ERROR, _MOST_ALLOWANCE)
    return [0, *np.ceil(ends - allowance).astype(np.int64).tolist()]


def _total(stretch: float, cycles: int) -> Fraction:
    """The length of all cycles, in units of the first."""
    ratio = units.exact(stretch)
    return Fraction(cycles) if ratio == 1 else (ratio**cycles - 1) / (ratio - 1)


def _fitted(plan: Plan, times: int, stretch: float, factor: float) -> Plan:
    """Cycles that share the run, with the part built anew for each."""

    def build(frame: Frame) -> Node:
        edges = _edges(float(frame.span(frame.rest()) / _total(stretch, times)), stretch, times)
        placed: list[tuple[float, Node]] = []
        for k, (start, stop) in enumerate(pairwise(edges)):
            cycle = Fraction(stop - start)
            if cycle or not edges[-1]:
                node = plan.build(frame.but(origin=Fraction(0), whole=cycle, room=cycle))
                placed.append((start, node if factor**k == 1 else _scaled(node, factor**k)))
        return joined(placed)

    return Plan(build, None, plan.peak, plan.weight * times)


def _scaled(node: Node, factor: float) -> Node:
    return Combine(mul, node, Hold(float(factor)))


def _stretched(plan: Plan, times: int | None, stretch: float, factor: float) -> Plan:
    """Cycles of a part that has its own length, which is built once and stretched."""
    assert plan.size is not None
    cycle_size = plan.size
    if stretch != 1 and (times or 0) > MAX_PARTS:
        raise ScheduleError(f"times={times} is above the limit of {MAX_PARTS} stretched cycles.")

    def build(frame: Frame) -> Node:
        first = cycle_size(frame)
        if first < 1:
            raise ScheduleError(
                f"A cycle lasts {float(first):g} {frame.run.axis}. Make it at least 1 long."
            )
        span = math.ceil(first)
        node = plan.build(frame.but(origin=Fraction(0), room=first))
        cycles = times if times is not None or stretch == 1 else _cycles_needed(first, stretch)
        edges = () if cycles is None or stretch == 1 else _edges(float(first), stretch, cycles)
        endless = Repeat(node, span, float(factor), first.as_integer_ratio(), tuple(edges))
        if cycles is None:
            return endless
        last = node.at(span, math) * factor ** (cycles - 1)
        return joined(
            [(0, endless), (edges[-1] if edges else math.ceil(first * cycles), Hold(last))]
        )

    if times is None:
        return Plan(build, None, plan.peak, plan.weight)
    total = _total(stretch, times)
    return Plan(build, lambda frame: cycle_size(frame) * total, plan.peak, plan.weight)


def _cycles_needed(first: Fraction, stretch: float) -> int:
    """Endless cycles do end: when they outgrow any run, or shrink below one position."""
    last = 1 if stretch < 1 else max(units.MAX_LENGTH * (stretch - 1), float(first))
    cycles = math.floor(math.log(last / first, stretch) + _LOGARITHM_ERROR) + 1
    if cycles > MAX_PARTS:
        raise ScheduleError(
            f"stretch={stretch} is too near 1 to go on for ever. Give the number of cycles."
        )
    return cycles
