"""Where a logged loss ends, how noisy that value is, and whether the loss blew up."""

import math
from typing import NamedTuple

import numpy as np

from lrkit.forecast.smoothing import FEWEST_ROWS, MEDIAN_TO_DEVIATION, binned, not_spikes
from lrkit.logs.log import Floats

RERUN_NOISE = 0.0008  # of the loss; reruns of a language model differ by this, however smooth

# A training loss ends where a line through its last rows does. A mean would lag behind a decay.
FITTED_SHARE = 0.1
FITTED_BINS = 20  # neighbouring rows are not independent, so the noise is judged between bins
FEWEST_TO_FIT = 20  # rows; the end of a shorter log is too curved for a line
FEWEST_FOR_NOISE = 2 * FEWEST_ROWS - 1  # rows, so that the later half has enough
NOISE_ROWS = 20  # a single value's noise is judged on at most this many of the last rows

CURVE_POINTS = 50  # of the smoothed curve
# A loss has blown up if it ends above its lowest by more than all of these:
RISE_OF_LOSS = 0.25  # a share of that lowest loss,
RISE_OF_FALL = 0.1  # a share of the fall to it, which matters for a loss near 0,
RISE_NOISES = 6  # and this many standard deviations of the smoothed curve.
RISE_OF_FEW = 2  # a few rows may be single batches, so they must end this many times the first


class LossSummary(NamedTuple):
    """One logged loss of a run, summed up."""

    name: str  # of its column
    final: float  # NaN if the log ends without a finite loss
    noise: float  # the standard deviation of `final`
    noise_is_known: bool  # with few rows, `noise` is only the least that it can be
    last_step: float  # where it was last finite
    first: float  # the first finite value
    steps: Floats  # of the smoothed curve
    smoothed: Floats
    blew_up: bool  # whether it ends far above its own lowest


def summed_up(
    steps: Floats, values: Floats, smooth_the_end: bool, name: str = ""
) -> LossSummary | None:
    """The summary of a logged loss, or None if it has no rows.

    Args:
        steps: Where it was logged.
        values: The losses, with their NaNs and spikes.
        smooth_the_end: Whether each value comes from other data, as a training loss does.
            If not, the final loss is the last value.
        name: The name of its column.
    """
    if not len(values):
        return None
    finite = np.isfinite(values)
    if not finite.any():
        return LossSummary(
            name, math.nan, math.nan, False, 0, math.nan, steps[:0], values[:0], blew_up=False
        )
    steps, values = steps[finite], values[finite]
    calm = not_spikes(values)
    curve_steps, curve = binned(steps[calm], values[calm], CURVE_POINTS)
    is_known = len(values) >= FEWEST_FOR_NOISE
    if _ends_in_nans(finite):
        final, noise = math.nan, math.nan
    elif smooth_the_end and len(calm) >= FEWEST_TO_FIT:
        final, noise = _end_of_a_line(steps[calm], values[calm])
    else:
        final, noise = float(values[-1]), _noise_of_the_last(values)
    noise = math.hypot(noise, RERUN_NOISE * final)
    first = float(values[0])
    # A loss that starts at 0 or below, as in policy-gradient training, may rise by design.
    blew_up = first > 0 and _blew_up(curve, final)
    return LossSummary(
        name, final, noise, is_known, float(steps[-1]), first, curve_steps, curve, blew_up
    )


def far_above(loss: float, lowest: float, start: float) -> bool:
    """Whether `loss` gives up much of the training that led from `start` down to `lowest`."""
    return loss - lowest > max(RISE_OF_LOSS * abs(lowest), RISE_OF_FALL * (start - lowest))


def _ends_in_nans(finite: np.ndarray) -> bool:
    """Whether the log ends in more NaNs in a row than the run ever recovered from."""
    rows = np.flatnonzero(finite)
    longest_earlier_gap = np.diff(rows).max(initial=1) - 1
    return bool(len(finite) - 1 - rows[-1] > longest_earlier_gap)


def _end_of_a_line(steps: Floats, values: Floats) -> tuple[float, float]:
    """The value at the last step of a line through the last rows, and its standard error."""
    count = max(round(FITTED_SHARE * len(values)), FEWEST_ROWS)
    before_the_end, means = binned(steps[-count:] - steps[-1], values[-count:], FITTED_BINS)
    (_, end), covariance = np.polyfit(before_the_end, means, 1, cov=True)
    # A line through the end of a blow-up can point beyond anything that was logged.
    end = np.clip(end, values[-count:].min(), values[-count:].max())
    return float(end), math.sqrt(covariance[1, 1])


def _noise_of_the_last(values: Floats) -> float:
    """The standard deviation of a late value about the trend.

    Of a few values, all that shows is that a loss which should fall has risen.
    """
    if len(values) < FEWEST_FOR_NOISE:
        return float(np.diff(values).max(initial=0) / math.sqrt(2))
    late = values[len(values) // 2 :][-NOISE_ROWS:]
    # Third differences cancel a curved trend. Their variance is 1 + 9 + 9 + 1 times a value's.
    return float(MEDIAN_TO_DEVIATION * np.median(np.abs(np.diff(late, 3))) / math.sqrt(20))


def _blew_up(curve: Floats, final: float) -> bool:
    if len(curve) < FEWEST_FOR_NOISE:
        return bool(final > RISE_OF_FEW * curve[0])
    lowest = int(curve.argmin())
    # The noise is judged before the blow-up, which is itself wild.
    noise = _noise_of_the_last(curve[: lowest + 1]) if lowest >= FEWEST_FOR_NOISE else 0
    is_clear = final - curve[lowest] > RISE_NOISES * noise
    return bool(is_clear and far_above(final, curve[lowest], curve[0]))
