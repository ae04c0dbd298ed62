"""The pieces that several recipes share, put together from the primitives.

The core rounds a boundary up to a whole update, and the originals do not. So a recipe with a
fractional length is built on a finer clock, and then stretched back.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.presets.endless import noam
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

_FINEST = 10**9  # up to here, `stretch` knows 1 / n for the exact fraction


@lru_cache(maxsize=4096)
def curve(build: Callable[..., Schedule], *arguments: Any) -> Curve:
    """Recipes ask at every step, because users may change their attributes at any time."""
    return build(*arguments).over()


def length(name: str, value: Any, *, zero: bool = True) -> float:
    """A count of updates. Unlike the core's lengths it is never a share: 0.5 is half an update."""
    result = (units.not_negative if zero else units.positive)(name, value)
    if result > units.MAX_LENGTH:
        raise ScheduleError(
            f"{name}={shown(value)} is above the limit of {units.MAX_LENGTH:.0e}. Shorten it."
        )
    return result


class Clock:
    """Counts in ticks so fine that each of the given lengths is a whole number of them."""

    def __init__(self, *lengths: float) -> None:
        most = units.MAX_LENGTH // math.ceil(max(*lengths, 1))
        self.ticks = math.lcm(*(units.exact(each).denominator for each in lengths))
        if self.ticks > min(most, _FINEST):
            self.ticks = 2 ** (most.bit_length() - 1)

    def __call__(self, updates: float) -> int:
        return math.ceil(units.exact(updates) * self.ticks)

    def in_updates(self, schedule: Schedule) -> Schedule:
        return schedule if self.ticks == 1 else schedule.stretch(1 / self.ticks)


class Rise(NamedTuple):
    """A warmup, from the level `start`."""

    length: float
    start: float = 0
    shape: str = "linear"

    def to(self, peak: float, clock: Clock) -> Schedule:
        # From 0, a geometric rise stays at 0 until it is over.
        shape = "step" if self.shape == "exponential" and not self.start else self.shape
        return ramp(clock(self.length), start=self.start, end=peak, shape=shape)


def warmup(peak: float, rise: Rise) -> Schedule:
    """The rise, and then the peak for ever."""
    clock = Clock(rise.length)
    rising = [clock.in_updates(rise.to(peak, clock))] if rise.length else []
    return chain(*rising, hold(level=peak), peak=peak)


def rise_and_fall(
    peak: float, rise: Rise, total: float, fall: Callable[[int, int], Schedule]
) -> Schedule:
    """The rise, then `fall(its start, its length)`, given in ticks. It holds from `total`."""
    clock = Clock(rise.length, total)
    top, end = clock(rise.length), clock(total)
    parts = [rise.to(peak, clock)] if top else []
    if end > top:
        parts.append(fall(top, end - top))
    schedule = chain(*parts, peak=peak)
    return clock.in_updates(schedule.until(end) if end < top else schedule)


def cosine(peak: float, end: float, rise: Rise, total: float, cycles: float = 0.5) -> Schedule:
    """The rise, then `cycles` periods of a cosine between `peak` and `end`."""

    def fall(start: int, span: int) -> Schedule:
        halves = 2 * abs(cycles)
        if halves == 1:
            return ramp(span, start=peak, end=end, shape="cosine")
        if halves < 1e-9:  # the cosine of so small an angle is 1
            return hold(span, level=peak)
        return wave(peak, end, span / halves).until(span)

    return rise_and_fall(peak, rise, total, fall)


def noam_family(
    preset: Callable[..., Schedule], d_model: float, steps: float, scale: float
) -> Schedule:
    """`noam`, or a preset that starts as it does, with a warmup that may be fractional."""
    whole = math.floor(steps)
    schedule = preset(d_model=d_model, warmup=whole, scale=scale)
    if whole in (steps, 0):
        return schedule
    # The fraction changes nothing but the slope of the rise.
    rising = noam(d_model=d_model, warmup=whole, scale=scale * (whole / steps) ** 1.5)
    return chain(rising.until(whole), schedule.shift(whole))
