"""The curves that several recipes share, put together from the primitives.

lrkit rounds a boundary up to a whole update, and the originals do not. So a curve with a
fractional length is built in ticks, which are fractions of an update, and then stretched back.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, shown, warn
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.presets.endless import noam
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

# A function that makes a schedule, followed by its arguments: plain values, which hash quickly.
Formula = tuple[Any, ...]

# Up to this `n`, `Schedule.stretch` recognises the float `1 / n` as that exact fraction.
_MOST_TICKS = 10**9
# Over fewer half periods than this, a cosine is 1 to the last digit.
_FLAT_COSINE = 1e-9
# Far more than the recipes of one process use, even if some have an argument that keeps changing.
_CACHED_CURVES = 4096


def schedule_of(build: Callable[..., Schedule], *arguments: Any) -> Schedule:
    """The schedule of a `Formula`."""
    return build(*arguments)


@lru_cache(maxsize=_CACHED_CURVES)
def curve_of(build: Callable[..., Schedule], *arguments: Any) -> Curve:
    """The curve of a `Formula`.

    Recipes look it up at every step, because users may change an attribute at any time.
    """
    return build(*arguments).over()


def length(name: str, value: Any) -> float:
    """A count of updates. Unlike lrkit's own lengths it is never a share: 0.5 is half an update."""
    updates = units.not_negative(name, value)
    if updates > units.MAX_LENGTH:
        raise ScheduleError(
            f"{name}={shown(value)} is above the limit of {units.MAX_LENGTH:.0e}. Shorten it."
        )
    return updates


def positive_length(name: str, value: Any) -> float:
    """A `length` above 0."""
    return length(name, units.positive(name, value))


def final_share(name: str, value: Any, hint: str = "") -> float:
    """A final rate as a share of the peak. One above 1 is accepted, with a warning."""
    share = units.not_negative(name, value)
    if share > 1:
        warn(
            f"{name}={share} makes the rate rise to {share} times its peak where it should decay. "
            f"Give the final rate as a share of the peak, such as 0.1. {hint}".rstrip()
        )
    return share


class Ticks:
    """A unit so fine that each of the given lengths is a whole number of it."""

    def __init__(self, *lengths: float) -> None:
        most = units.MAX_LENGTH // math.ceil(max(*lengths, 1))
        self.per_update = math.lcm(*(units.exact(each).denominator for each in lengths))
        if self.per_update > min(most, _MOST_TICKS):
            self.per_update = 2 ** (most.bit_length() - 1)  # a power of two has an exact inverse

    def count(self, updates: float) -> int:
        """How many ticks make `updates`."""
        return math.ceil(units.exact(updates) * self.per_update)

    def to_updates(self, schedule: Schedule) -> Schedule:
        """A schedule that was built in ticks, as one that counts updates."""
        if self.per_update == 1:
            return schedule
        return schedule.stretch(1 / self.per_update)


class Warmup(NamedTuple):
    """A rise over `length` updates, from the level `start`."""

    length: float
    start: float = 0
    shape: str = "linear"


def warmup_then_hold(peak: float, warmup: Warmup) -> Schedule:
    """The warmup, and then the peak for ever."""
    if not warmup.length:
        return chain(hold(level=peak), peak=peak)
    ticks = Ticks(warmup.length)
    return chain(ticks.to_updates(_rise(peak, warmup, ticks)), hold(level=peak), peak=peak)


def warmup_then_decay(
    peak: float, warmup: Warmup, total: float, decay: Callable[[int, int], Schedule]
) -> Schedule:
    """The warmup, then `decay(its start, its length)`, both in ticks. It holds from `total`."""
    ticks = Ticks(warmup.length, total)
    top, end = ticks.count(warmup.length), ticks.count(total)
    parts = []
    if top:
        parts.append(_rise(peak, warmup, ticks))
    if end > top:
        parts.append(decay(top, end - top))
    schedule = chain(*parts, peak=peak)
    if end < top:
        schedule = schedule.until(end)
    return ticks.to_updates(schedule)


def _rise(peak: float, warmup: Warmup, ticks: Ticks) -> Schedule:
    shape = warmup.shape
    if shape == "exponential" and not warmup.start:
        shape = "step"  # from 0, a geometric rise stays at 0 until it is over
    return ramp(ticks.count(warmup.length), start=warmup.start, end=peak, shape=shape)


def constant(peak: float, warmup: float) -> Schedule:
    """A linear warmup from 0, and then the peak for ever."""
    return warmup_then_hold(peak, Warmup(warmup))


def cosine(peak: float, warmup: float, total: float, cycles: float, end_ratio: float) -> Schedule:
    """A linear warmup from 0, then `cycles` periods of a cosine down to `end_ratio * peak`."""
    decay = cosine_decay(peak, end_ratio * peak, cycles)
    return warmup_then_decay(peak, Warmup(warmup), total, decay)


def cosine_decay(peak: float, end: float, cycles: float = 0.5) -> Callable[[int, int], Schedule]:
    """For `warmup_then_decay`: `cycles` periods of a cosine between `peak` and `end`."""
    half_periods = 2 * abs(cycles)

    def decay(start: int, span: int) -> Schedule:
        if half_periods == 1:
            return ramp(span, start=peak, end=end, shape="cosine")
        if half_periods < _FLAT_COSINE:
            return hold(span, level=peak)
        return wave(peak, end, span / half_periods).until(span)

    return decay


def with_noam_warmup(
    preset: Callable[..., Schedule], d_model: float, warmup: float, scale: float
) -> Schedule:
    """`noam`, or a preset that starts as it does, with a warmup that may be fractional."""
    whole = math.floor(warmup)
    schedule = preset(d_model=d_model, warmup=whole, scale=scale)
    if whole in (warmup, 0):
        return schedule
    # The fraction changes nothing but the slope of the rise, which goes as warmup^-1.5.
    rising = noam(d_model=d_model, warmup=whole, scale=scale * (whole / warmup) ** 1.5)
    return chain(rising.until(whole), schedule.shift(whole))
