"""From a logged loss, with its noise, spikes and NaNs, to a few clean values."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lrkit.forecast.law import Floats, Steps
from lrkit.forecast.runs import Run

MOST_BINS = 200  # more would slow the fit and tell it nothing new
FEWEST_ROWS = 5  # fewer show neither their noise nor their spikes
SPIKE_WINDOW = 15  # rows; a spike is judged against the median of these
SPIKE_HEIGHT = 6  # times the usual move from row to row, which is 5.7 standard deviations
SORTED_AT_ONCE = 2**14  # windows
MEDIAN_TO_DEVIATION = 1.4826  # for normal noise, the standard deviation over the median size


class SmoothedLoss(NamedTuple):
    """A run's loss without NaNs and spikes. `noise` is the standard deviation of one value."""

    steps: Steps
    loss: Floats
    noise: float


def smoothed(run: Run, first: int) -> SmoothedLoss:
    """The losses from step `first` on, without NaNs and spikes, averaged in bins if many."""
    usable = (run.steps >= first) & np.isfinite(run.loss)
    steps, loss = run.steps[usable], run.loss[usable]
    kept = not_spikes(loss)
    steps, loss = steps[kept], loss[kept]
    if len(steps) > MOST_BINS:
        middles, loss = binned(steps.astype(float), loss, MOST_BINS)
        steps = middles.astype(np.int64)
        # A spike that lasted many rows is only a few bins wide now.
        kept = not_spikes(loss)
        steps, loss = steps[kept], loss[kept]
    return SmoothedLoss(steps, loss, noise_of(loss))


def binned(steps: Floats, loss: Floats, most: int) -> tuple[Floats, Floats]:
    """The mean step and the mean loss in each of at most `most` bins of neighbouring rows."""
    starts = np.linspace(0, len(steps), min(most, len(steps)), endpoint=False).astype(int)
    sizes = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts) / sizes, np.add.reduceat(loss, starts) / sizes


def noise_of(loss: Floats) -> float:
    """The standard deviation of a value about the trend. It is 0 if there are too few to tell."""
    if len(loss) < FEWEST_ROWS:
        return 0.0
    # Second differences cancel the trend. Their variance is 1 + 4 + 1 times that of a value.
    return float(MEDIAN_TO_DEVIATION * np.median(np.abs(np.diff(loss, 2))) / np.sqrt(6))


def not_spikes(loss: Floats) -> Steps:
    """The indices of the values that are in line with their neighbours."""
    if len(loss) < FEWEST_ROWS:
        return np.arange(len(loss))
    longest_odd_window = (len(loss) - 1) | 1
    window = min(SPIKE_WINDOW, longest_odd_window)
    usual = _running_median(loss, window)
    moves = np.abs(np.diff(loss))
    usual_move = _running_median(np.append(moves, np.median(moves)), window)
    most_above = SPIKE_HEIGHT * usual_move
    # A sharp fall is what a drop of the rate causes. Only a gross one, such as a 0, is an error.
    most_below = most_above + np.abs(usual) / 2
    return np.flatnonzero((loss - usual <= most_above) & (usual - loss <= most_below))


def _running_median(values: Floats, window: int) -> Floats:
    """SciPy's `median_filter`, whose import takes longer than a whole `lrkit compare`."""
    windows = sliding_window_view(np.pad(values, window // 2, "reflect"), window)
    medians = np.empty(len(values))
    for start in range(0, len(values), SORTED_AT_ONCE):
        block = slice(start, start + SORTED_AT_ONCE)
        medians[block] = np.sort(windows[block])[:, window // 2]
    return medians
