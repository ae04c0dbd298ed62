"""Presets that need not know how long the run is.

In the formulas `s` counts from the end of warmup, and `t` from its start.
"""

import math
from fractions import Fraction

from lrkit.errors import MissingArgument, ScheduleError, option
from lrkit.schedule import units
from lrkit.schedule.arguments import Common, Factor, Length, Lengths, Peak, Period, Positive, Unpack
from lrkit.schedule.base import Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import preset
from lrkit.schedule.nodes import Hold, Node, PowerLaw, Repeat, Warp, joined
from lrkit.schedule.presets.parts import at_peak, part, power_decay, warmed_up
from lrkit.schedule.primitives import chain, ramp, ramp_node, sized


@preset
def constant(**common: Unpack[Common]) -> Schedule:
    """Warm up, then stay at the peak (transformers' "constant_with_warmup").

    `peak`

    >>> constant(warmup=10).over(peak=1.0)([5, 1000]).tolist()
    [0.5, 1.0]
    """
    return warmed_up(common, at_peak())


@preset
def staircase(*, every: Period, factor: Factor = 0.1, **common: Unpack[Common]) -> Schedule:
    """Warm up, then multiply by `factor` after each period of `every` (Caffe's "step" policy).

    `peak * factor^floor(s / every)`

    Args:
        every: The length of a stair: updates, or a length such as "30 epochs".
        factor: Multiplies the value after each stair.

    >>> staircase(every=30, factor=0.5, warmup=10).over(peak=1.0)([39, 40, 70]).tolist()
    [1.0, 0.5, 0.25]
    """
    return warmed_up(common, repeat(at_peak(every), factor=factor))


@preset
def multistep(*, milestones: Lengths, factor: Factor = 0.1, **common: Unpack[Common]) -> Schedule:
    """Warm up, and multiply by `factor` at each milestone (torch's MultiStepLR).

    `peak * factor^(the number of milestones up to t)`

    Args:
        milestones: The positions of the drops, from the start of the run: [3000, "80%"].
        factor: Multiplies the value at each milestone.

    >>> multistep(milestones=[50, "80%"], factor=0.5).over(100, peak=1.0)([49, 50, 80]).tolist()
    [1.0, 0.5, 0.25]
    """

    def drops(frame: Frame) -> Node:
        lengths = [Fraction(0), *sorted(sized(milestone)(frame) for milestone in milestones)]
        frame.check_fits(lengths[-1])
        return joined((frame.span(at), Hold(float(factor) ** i)) for i, at in enumerate(lengths))

    return warmed_up(common, at_peak()) * part(drops, weight=len(milestones))


@preset
def power_law(
    *, power: Positive = 0.5, timescale: Period | None = None, **common: Unpack[Common]
) -> Schedule:
    """Warm up, then decay as a power of time (Caffe's "inv" policy).

    `peak * (1 + s / timescale)^-power`, where `timescale` defaults to the warmup

    Args:
        power: The exponent of the decay.
        timescale: The time in which the value falls to `2^-power` of the peak. By default it is the
            length of the warmup.

    >>> power_law(power=2, warmup=10).over(peak=1.0)(20)
    0.25
    """
    scale = units.length("timescale", timescale or common["warmup"])
    if not scale.amount:
        raise ScheduleError("timescale defaults to the warmup, which is 0. Give one of the two.")
    return warmed_up(common, power_decay(scale, power))


@preset
def inverse_sqrt(*, timescale: Period | None = None, **common: Unpack[Common]) -> Schedule:
    """Warm up, then decay as 1/√t (Vaswani et al. 2017, arXiv:1706.03762).

    `peak * sqrt(timescale / (timescale + s))`, where `timescale` defaults to the warmup

    Args:
        timescale: The time in which the value falls to 71% of the peak. By default it is the length
            of the warmup.

    >>> inverse_sqrt(warmup=10).over(peak=1.0)(40)
    0.5
    """
    return power_law(power=0.5, timescale=timescale, **common)


@preset
def inverse_time(*, timescale: Period | None = None, **common: Unpack[Common]) -> Schedule:
    """Warm up, then decay as 1/t (Caffe's "inv" policy with a power of 1).

    `peak / (1 + s / timescale)`, where `timescale` defaults to the warmup

    Args:
        timescale: The time in which the value falls to half of the peak. By default it is the
            length of the warmup.

    >>> inverse_time(warmup=10).over(peak=1.0)(40)
    0.25
    """
    return power_law(power=1, timescale=timescale, **common)


@preset
def t5(*, hold: Period = 10_000, peak: Peak | None = None) -> Schedule:
    """Hold the peak, then decay as 1/√t (Raffel et al. 2019, arXiv:1910.10683, with peak 0.01).

    `peak * sqrt(hold / max(t, hold))`

    Args:
        hold: How long the peak is held before the decay starts.

    >>> t5(hold=10).over(peak=1.0)([0, 10, 40]).tolist()
    [1.0, 1.0, 0.5]
    """
    return chain(at_peak(hold), power_decay(hold, 0.5), peak=peak)


def _one_update(frame: Frame) -> Fraction:
    if frame.run.axis not in frame.run.updates_per:
        keyword = units.UNITS[frame.run.axis].size_keyword or ""
        raise MissingArgument(keyword, f"Noam's formula counts updates. Pass {option(keyword)}.")
    return 1 / frame.run.updates_per[frame.run.axis]


def _noam_peak(frame: Frame, d_model: float, warmup: Length, scale: float) -> float:
    updates = max(frame.span(sized(warmup)(frame)) / _one_update(frame), Fraction(1))
    return scale / math.sqrt(d_model * updates)


@preset
def noam(
    *, d_model: Positive, warmup: Length = 4000, scale: Factor = 1.0, hold: Length = 0
) -> Schedule:
    """The Transformer's schedule, with its own peak (Vaswani et al. 2017, arXiv:1706.03762).

    `scale * d_model^-0.5 * min(i^-0.5, i * warmup^-1.5)` with `i = t + 1`.
    `hold` is a pause at the peak, as in NeMo

    Args:
        d_model: The width of the model. A wider model gets a lower peak.
        scale: Multiplies the whole curve.
        hold: How long the peak is held after the warmup.

    >>> noam(d_model=4, warmup=16).over()([7, 15, 63]).tolist()
    [0.0625, 0.125, 0.0625]
    """

    def peak(frame: Frame) -> float:
        return _noam_peak(frame, d_model, warmup, scale)

    def build(frame: Frame) -> Node:
        one, top = math.ceil(_one_update(frame)), peak(frame)
        frame.check_fits(sized(warmup)(frame))
        rise = max(frame.span(sized(warmup)(frame)), one)
        fall = rise + frame.span(sized(hold)(frame))
        phases = [(0, ramp_node(rise, 0.0, top, "linear")), (fall, PowerLaw(top, rise, 0.5))]
        return Warp(joined(phases), shift=one)

    return part(build, peak)


@preset
def dptnet(
    *,
    d_model: Positive,
    warmup: Length = 4000,
    scale: Factor = 1.0,
    level: Factor = 4e-4,
    factor: Positive = 0.98,
    epoch: Period = "1 epoch",
) -> Schedule:
    """Noam's warmup, then a drop every two epochs (arXiv:2007.13975, as Asteroid has it).

    `noam` up to `i = warmup`, then `level * factor^floor((floor(i / epoch) - 1) / 2)`; `i = t + 1`

    Args:
        d_model: The width of the model. A wider model gets a lower warmup.
        scale: Multiplies the rates of the warmup.
        level: The rate in the second and the third epoch, if the warmup is over by then.
        factor: Multiplies the rate every two epochs.
        epoch: The length of an epoch.

    >>> dptnet(d_model=4, warmup=16, level=0.1, factor=0.5, epoch=10).over()([15, 16, 29]).tolist()
    [0.125, 0.1, 0.05]
    """
    rising = noam(d_model=d_model, warmup=warmup, scale=scale)._plan

    def build(frame: Frame) -> Node:
        one, each = math.ceil(_one_update(frame)), max(sized(epoch)(frame), Fraction(1))
        rise = frame.span(sized(warmup)(frame))
        # On a finer clock an epoch is a whole number of ticks, so no drop is rounded twice.
        ticks, per_update = each.as_integer_ratio()
        stairs = Repeat(Hold(level / factor), 1, float(factor), (2 * ticks, 1))
        later = Warp(stairs, (rise + one) * per_update + ticks, (1, per_update))
        return joined([(0, rising.build(frame)), (rise, later)])

    return part(build, rising.peak)


@preset
def eden(
    *,
    timescale: Period = 5000,
    epoch_timescale: Period = "6 epochs",
    epoch: Period = "1 epoch",
    warmup: Length = 500,
    peak: Peak | None = None,
) -> Schedule:
    """Decay with both updates and epochs, from half the peak (Yao et al. 2023, arXiv:2310.11230).

    `peak * ((1 + (t / timescale)^2) * (1 + (e / epoch_timescale)^2))^-0.25`, where `e` is `t`
    rounded down to an `epoch`; times a warmup from 0.5 to 1

    Args:
        timescale: The updates after which the rate falls markedly. icefall calls it `lr_batches`.
        epoch_timescale: The same for the decay by epochs. icefall calls it `lr_epochs`.
        epoch: The length of an epoch.

    >>> curve = eden(timescale=30, epoch_timescale=30, epoch=10, warmup=10).over(peak=1.0)
    >>> curve([0, 40]).round(6).tolist()
    [0.5, 0.6]
    """
    by_epoch = power_decay(epoch_timescale, 0.25, 2).stepwise(epoch)  # type: ignore[arg-type]
    rise = chain(ramp(warmup, start=0.5, end=1), at_peak())
    return chain(power_decay(timescale, 0.25, 2) * by_epoch * rise, peak=peak)


def adam_warmup(beta2: float = 0.999) -> int:
    """A warmup length for Adam: `2 / (1 - beta2)` updates (Ma and Yarats 2019, arXiv:1910.04209).

    Args:
        beta2: Adam's second beta, which sets how slowly its estimate of the variance forms.

    >>> adam_warmup(0.999), adam_warmup(0.95)
    (2000, 40)
    """
    value = units.not_negative("beta2", beta2)
    if value >= 1:
        raise ScheduleError(
            f"beta2={beta2} is not below 1. Give Adam's second beta, such as 0.999."
        )
    return math.ceil(2 / (1 - units.exact(value)))
