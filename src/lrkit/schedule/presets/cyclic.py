"""Presets that rise and fall, once or many times."""

import math
from collections.abc import Callable
from fractions import Fraction
from operator import add, mul, sub

from lrkit.errors import ScheduleError
from lrkit.schedule.arguments import (
    Count,
    Factor,
    Finite,
    Length,
    Level,
    Peak,
    Period,
    Positive,
    ShapeName,
    Unpack,
)
from lrkit.schedule.base import Plan, Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import preset
from lrkit.schedule.nodes import Combine, Hold, Node, joined
from lrkit.schedule.presets import parts
from lrkit.schedule.presets.parts import at_peak, floor, part, warmed_up
from lrkit.schedule.primitives import PEAK, chain, hold, ramp, ramp_node, sized


def _above(low: Level, height: Schedule, wave: Schedule) -> Schedule:
    """`peak * height + low * (1 - wave)`, for two schedules whose levels lie between 0 and 1."""

    def build(frame: Frame) -> Node:
        top = Combine(mul, Hold(frame.level(PEAK)), height._plan.build(frame))
        if not floor(frame, low):
            return top
        trough = Combine(sub, Hold(1.0), wave._plan.build(frame))
        return Combine(add, top, Combine(mul, Hold(floor(frame, low)), trough))

    return Schedule(Plan(build, height._plan.size, weight=2 * height._plan.weight))


def _one_cycle(
    warmup: Length, shapes: tuple[str, str], levels: Callable[[Frame], tuple[float, float, float]]
) -> Schedule:
    """As in torch, the peak and the end come one update early, and the peak may lie between two."""

    def build(frame: Frame) -> Node:
        first, middle, last = levels(frame)
        frame.check_fits(sized(warmup)(frame))
        turn = float(max(sized(warmup)(frame) - 1, Fraction(0)))
        back = ramp_node(max(frame.span(frame.rest()) - 1 - turn, 0), middle, last, shapes[1])
        return joined([(0, ramp_node(turn, first, middle, shapes[0])), (turn, back)])

    return part(build)


@preset
def one_cycle(
    *,
    warmup: Length = "30%",
    shape: ShapeName = "cosine",
    warmup_shape: ShapeName | None = None,
    start: Level = "4%",
    end: Level = "0.0004%",
    peak: Peak | None = None,
    length: Period | None = None,
) -> Schedule:
    """Rise, then fall far below the start, as in torch (Smith and Topin 2017, arXiv:1708.07120).

    a ramp from `start` to the peak at `warmup - 1`, and one to `end` at the last update

    Args:
        warmup: The length of the rise. torch calls it `pct_start`.
        shape: The shape of the rise and of the fall: "cosine" or "linear", as in torch, or any
            other.
        warmup_shape: The shape of the rise, if it differs from that of the fall.

    >>> one_cycle().over(100, peak=1.0)([0, 29, 99]).round(9).tolist()
    [0.04, 1.0, 4e-06]
    """

    def levels(frame: Frame) -> tuple[float, float, float]:
        return floor(frame, start), frame.level(PEAK), floor(frame, end)

    return chain(
        _one_cycle(warmup, (warmup_shape or shape, shape), levels), peak=peak, length=length
    )


@preset
def one_cycle_momentum(
    *,
    low: Factor = 0.85,
    high: Factor = 0.95,
    warmup: Length = "30%",
    shape: ShapeName = "cosine",
    length: Period | None = None,
) -> Schedule:
    """The momentum that goes with `one_cycle`: lowest where the rate peaks (arXiv:1708.07120).

    a ramp from `high` to `low` at `warmup - 1`, and one back at the last update

    Args:
        low: The momentum where the rate peaks.
        high: The momentum at the start and at the end.
        warmup: The length of the fall. Give the same as to `one_cycle`.
        shape: The shape of the fall and of the rise.

    >>> one_cycle_momentum().over(100)([0, 29, 99]).tolist()
    [0.95, 0.85, 0.95]
    """
    if low > high:
        raise ScheduleError(f"low={low} is above high={high}. Swap them.")
    levels = float(high), float(low), float(high)
    return chain(_one_cycle(warmup, (shape, shape), lambda frame: levels), peak=high, length=length)


@preset
def slanted_triangle(
    *,
    warmup: Length = "10%",
    ratio: Positive = 32,
    peak: Peak | None = None,
    length: Period | None = None,
) -> Schedule:
    """A short linear rise and a long linear fall (Howard and Ruder 2018, arXiv:1801.06146).

    from `peak / ratio` to the peak over `warmup`, and back

    Args:
        ratio: The peak divided by the first rate, which is also the last.

    >>> slanted_triangle().over(100, peak=32.0)([0, 10, 55, 100]).tolist()
    [1.0, 32.0, 16.5, 1.0]
    """
    if ratio < 1:
        raise ScheduleError(f"ratio={ratio} is below 1. Give the peak over the lowest rate, as 32.")
    low = f"{100 / ratio!r}%"
    rise = ramp(warmup, start=low, end=PEAK)
    return chain(rise, parts.decay(low, "linear"), peak=peak, length=length)


@preset
def triangular(
    *,
    up: Period,
    down: Length | None = None,
    low: Level = 0,
    factor: Factor = 1,
    gamma: Factor = 1,
    peak: Peak | None = None,
) -> Schedule:
    """Climb from `low` to the peak and back, for ever (Smith 2015, arXiv:1506.01186).

    `low + (peak - low) * triangle(t) * factor^cycle * gamma^t`: `factor=0.5` is "triangular2", and
    a `gamma` below 1 is "exp_range"

    Args:
        up: The length of each rise.
        down: The length of each fall. By default it is that of the rise.
        low: The value between cycles: a number, or a share of the peak such as "10%".
        factor: Multiplies the height above `low` after each cycle.
        gamma: Multiplies the height above `low` after each update.

    >>> triangular(up=10, factor=0.5).over(peak=1.0)([5, 10, 20, 30]).tolist()
    [0.5, 1.0, 0.0, 0.5]
    """
    wave = repeat(chain(ramp(up, start=0, end=1), ramp(down or up, end=0)), factor=factor)
    if gamma != 1:
        wave *= repeat(hold(1), factor=gamma)
    return chain(_above(low, wave, wave), peak=peak)


@preset
def cosine_restarts(
    *,
    cycle: Period | None = None,
    cycles: Count | None = None,
    stretch: Positive = 1,
    factor: Factor = 1,
    cycle_warmup: Length = 0,
    end: Level = 0,
    **common: Unpack[Finite],
) -> Schedule:
    """Warm up, then decay along a cosine again and again (SGDR, arXiv:1608.03983).

    `end + (peak * factor^k - end) * (1 + cos(π p)) / 2` in cycle `k`, after its `cycle_warmup`.
    Each is `stretch` times the last. The first is `cycle` long, and then its warmup stretches too;
    or `cycles` of them share the run

    Args:
        cycle: The length of the first cycle.
        cycles: The number of cycles. Without `cycle`, they share the run.
        stretch: How many times as long as the one before it each cycle is.
        factor: Multiplies the peak after each cycle.
        cycle_warmup: The length of a warmup at the start of every cycle.
        end: The value at the end of each cycle: a number, or a share of the peak such as "10%".

    >>> cosine_restarts(cycle=10, stretch=2).over(peak=1.0)([5, 10, 20, 30]).tolist()
    [0.5, 1.0, 0.5, 1.0]
    """
    if cycle is None and cycles is None:
        raise ScheduleError("cosine_restarts needs cycle= (a length) or cycles= (a count).")
    fall = ramp(start=1, end=0, shape="cosine")
    once = chain(ramp(cycle_warmup, start=0, end=1), fall, length=cycle)
    wave, height = repeat(once, cycles, stretch), repeat(once, cycles, stretch, factor)
    waves = _above(end, height, wave)

    def cut_off(frame: Frame) -> Node:
        node, stop = waves._plan.build(frame), frame.span(frame.rest())
        return joined([(0, node), (stop, Hold(node.at(max(stop - 1, 0), math)))])

    return warmed_up(common, part(cut_off) if common["length"] and not cycles else waves)


@preset
def repeated_wsd(
    *,
    cycles: Count,
    decay: Length = "10%",
    decay_shape: ShapeName = "linear",
    end: Level = 0,
    **common: Unpack[Finite],
) -> Schedule:
    """Warm up, then hold and decay `cycles` times: WSD-S (Wen et al. 2024, arXiv:2410.05192).

    in each cycle the peak, then a ramp to `end` over `decay`, whose share is of the cycle.
    The paper's `decay_shape` is "reciprocal"

    Args:
        cycles: The number of cycles, which share the run.
        decay: The length of each decay: updates, or a share of the cycle such as "10%".
        end: The value at the end of each cycle: a number, or a share of the peak such as "10%".

    >>> repeated_wsd(cycles=2, decay=10).over(100, peak=1.0)([40, 45, 50, 95]).tolist()
    [1.0, 0.5, 1.0, 0.5]
    """
    once = chain(at_peak(), parts.decay(end, decay_shape, decay))
    return warmed_up(common, repeat(once, cycles))
