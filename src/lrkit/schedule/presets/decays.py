"""Presets that move once, and end with the run.

In the formulas `p` is the progress of the decay, from 0 at its start to 1 at its end.
"""

from lrkit.errors import ScheduleError
from lrkit.schedule import primitives
from lrkit.schedule.arguments import (
    Finite,
    Length,
    Level,
    Number,
    Period,
    Positive,
    ShapeName,
    Unpack,
)
from lrkit.schedule.base import Schedule
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import preset
from lrkit.schedule.nodes import Node
from lrkit.schedule.presets import parts
from lrkit.schedule.presets.parts import at_peak, floor, part, warmed_up
from lrkit.schedule.primitives import PEAK, chain, ramp, ramp_node


@preset
def linear(*, end: Level = 0, **common: Unpack[Finite]) -> Schedule:
    """Warm up, then decay in a straight line (Devlin et al. 2018, arXiv:1810.04805).

    `end + (peak - end) * (1 - p)`

    >>> linear(warmup=10).over(100, peak=1.0)([5, 10, 55]).tolist()
    [0.5, 1.0, 0.5]
    """
    return warmed_up(common, parts.decay(end, "linear"))


@preset
def cosine(*, end: Level = 0, **common: Unpack[Finite]) -> Schedule:
    """Warm up, then decay along half a cosine (Loshchilov and Hutter 2016, arXiv:1608.03983).

    `end + (peak - end) * (1 + cos(π p)) / 2`

    >>> cosine(warmup=10, end="10%").over(100, peak=1.0)([5, 55, 100]).tolist()
    [0.5, 0.55, 0.1]
    """
    return warmed_up(common, parts.decay(end, "cosine"))


@preset
def polynomial(*, power: Positive = 2, end: Level = 0, **common: Unpack[Finite]) -> Schedule:
    """Warm up, then decay as a power of the time left (Liu et al. 2015, arXiv:1506.04579).

    `end + (peak - end) * (1 - p)^power`

    Args:
        power: The exponent. 1 is a straight line, and a higher one falls faster at first.

    >>> polynomial(warmup=10).over(100, peak=1.0)(55)
    0.25
    """
    return warmed_up(common, parts.decay(end, "polynomial", power=power))


@preset
def exponential(*, end: Level = "1%", **common: Unpack[Finite]) -> Schedule:
    """Warm up, then decay by the same factor at every update (Caffe's "exp" policy).

    `peak * (end / peak)^p`

    >>> exponential(warmup=10).over(100, peak=1.0)([55, 100]).round(9).tolist()
    [0.1, 0.01]
    """
    return warmed_up(common, parts.decay(end, "exponential"))


@preset
def wsd(
    *,
    decay: Length = "20%",
    decay_shape: ShapeName = "linear",
    end: Level = 0,
    **common: Unpack[Finite],
) -> Schedule:
    """Warm up, hold the peak, then decay over the last `decay` (Hu et al. 2024, arXiv:2404.06395).

    `peak`, then a ramp of `decay_shape` to `end`

    Args:
        decay: The length of the decay, at the end of the run: updates, or a share such as "20%".

    >>> wsd(warmup=10, decay=20).over(100, peak=1.0)([5, 50, 90]).tolist()
    [0.5, 1.0, 0.5]
    """
    return warmed_up(common, at_peak(), parts.decay(end, decay_shape, decay))


@preset
def tri_stage(
    *,
    hold: Length = "40%",
    decay_shape: ShapeName = "exponential",
    end: Level = "1%",
    **common: Unpack[Finite],
) -> Schedule:
    """Warm up, hold the peak for `hold`, then decay (Park et al. 2019, arXiv:1904.08779).

    `peak` for `hold`, then `peak * (end / peak)^p`

    Args:
        hold: How long the peak is held after the warmup: updates, or a share such as "40%".

    >>> tri_stage(warmup=10).over(100, peak=1.0)([50, 75]).round(9).tolist()
    [1.0, 0.1]
    """
    return warmed_up(common, at_peak(hold), parts.decay(end, decay_shape))


@preset
def rex(*, end: Level = 0, **common: Unpack[Finite]) -> Schedule:
    """Warm up, then decay slowly at first and fast at last (Chen et al. 2021, arXiv:2107.04197).

    `end + (peak - end) * (1 - p) / (1 - p / 2)`

    >>> rex(warmup=10).over(100, peak=3.0)(55)
    2.0
    """
    return warmed_up(common, parts.decay(end, "rex"))


@preset
def tanh(
    *, lower: Number = -7, upper: Number = 3, end: Level = 0, **common: Unpack[Finite]
) -> Schedule:
    """Warm up, then decay along a hyperbolic tangent (arXiv:1806.01593, with timm's bounds).

    `end + (peak - end) * (1 - tanh(lower + (upper - lower) * p)) / 2`

    Args:
        lower: The tangent's argument where the decay starts.
        upper: The tangent's argument where the decay ends.

    >>> tanh(warmup=10).over(110, peak=1.0)(80)
    0.5
    """
    if lower >= upper:
        raise ScheduleError(f"lower={lower} is not below upper={upper}. Try lower=-7, upper=3.")

    def build(frame: Frame) -> Node:
        levels = frame.level(PEAK), floor(frame, end)
        return ramp_node(frame.span(frame.rest()), *levels, "tanh", bounds=(lower, upper))

    return warmed_up(common, part(build))


@preset
def k_decay(
    *,
    k: Positive = 1.5,
    shape: ShapeName = "cosine",
    power: Positive | None = None,
    end: Level = 0,
    **common: Unpack[Finite],
) -> Schedule:
    """Warm up, then decay later the larger `k` is (k-decay, arXiv:2004.05909).

    a ramp of `shape` to `end`, with `p^k` in place of `p`

    Args:
        k: The exponent of the progress. 1 gives the plain shape.
        shape: The shape that is bent, such as "cosine" or "linear".
        power: The exponent of the shape "polynomial", which is 2 by default.

    >>> k_decay(k=2, shape="linear", warmup=10).over(100, peak=1.0)(55)
    0.75
    """
    return warmed_up(common, parts.decay(end, shape, power=power, k=k))


@preset
def cubic(
    *, end: Level, start: Level = 0, delay: Length = 0, length: Period | None = None
) -> Schedule:
    """Raise a sparsity fast, then slowly, after a `delay` (Zhu and Gupta 2017, arXiv:1710.01878).

    `end + (start - end) * (1 - p)^3`

    Args:
        end: The final sparsity.
        start: The sparsity until the delay is over.
        delay: How long it waits before it rises.
        length: How long it lasts, with the delay. By default it lasts as long as the run.

    >>> cubic(end=0.8, delay=20).over(100)([20, 60, 100]).round(6).tolist()
    [0.0, 0.7, 0.8]
    """
    rise = ramp(start=start, end=end, shape="polynomial", power=3)
    return chain(primitives.hold(delay, level=start), rise, length=length)
