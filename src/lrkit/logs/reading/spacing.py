"""Undo the rounding of positions, such as epochs with two decimals or steps such as 33K.

Trainers log every so many steps, so the true positions are evenly spaced. Many rounded ones
together fix that spacing far better than any one of them.
"""

from dataclasses import dataclass

import numpy as np

from lrkit.logs.log import Floats
from lrkit.logs.reading.rounding import last_digit

_USUAL_DECIMALS = 2  # of an epoch, so that 0.1, 0.2, 0.3 are not taken for coarser than they are
_MOST_DIGITS = 8  # with more, a position is as good as exact
_FLOAT_ERROR = 1e-9


@dataclass(frozen=True)
class Spaced:
    """Strictly rising positions.

    Args:
        positions: One for each row.
        error: How far any of them may lie from the truth.
        intervals: If the spacing is even, how many intervals lie before each row; else None.
    """

    positions: Floats
    error: float
    intervals: Floats | None = None


def rounding_of_epochs(epochs: Floats) -> Floats:
    """Half of the last digit that was printed: a fixed decimal or a significant digit."""

    def is_whole_in(unit: Floats | float) -> bool:
        return bool(np.allclose(epochs / unit, np.round(epochs / unit), rtol=0, atol=1e-6))

    has_ties = bool((np.diff(epochs) == 0).any() and np.ptp(epochs) > 2 * 10.0**-_USUAL_DECIMALS)
    decimals = range(1 if has_ties else _USUAL_DECIMALS, _MOST_DIGITS)
    unit = next((10.0**-count for count in decimals if is_whole_in(10.0**-count)), 0.0)
    for digits in range(2 * _USUAL_DECIMALS, _MOST_DIGITS):  # transformers 5 prints four
        if is_whole_in(significant := last_digit(np.maximum(epochs, _FLOAT_ERROR), digits)):
            return np.maximum(significant, unit) / 2
    return np.full(len(epochs), unit / 2)


def spaced(rounded: Floats, rounding: Floats) -> Spaced:
    """Positions for rows whose rounded ones never fall, and may repeat."""
    count = len(rounded)
    reach = rounding + _FLOAT_ERROR * np.maximum(rounded, 1)
    # Row i lies i + first intervals from the start: usually first is 1. It is 0 if the very first
    # step is logged too, and more if the start of the log is missing.
    firsts = [1, 0]
    if np.ptp(rounded) > 0:
        slope, intercept = np.polyfit(np.arange(count), rounded, 1)
        firsts.append(max(round(intercept / slope), 1))
    for first in firsts:
        intervals: Floats = np.arange(first, first + count, dtype=np.float64)
        counted = intervals > 0
        if not counted.any():
            continue
        shortest = max(((rounded - reach)[counted] / intervals[counted]).max(), 0)
        longest = ((rounded + reach)[counted] / intervals[counted]).min()
        if shortest <= longest and (first or rounded[0] < longest):
            positions = intervals * (shortest + longest) / 2
            if not first:
                positions[0] = min(rounded[0], positions[1] / 2)
            if np.allclose(positions, rounded, rtol=_MOST_DIGITS * _FLOAT_ERROR, atol=0):
                positions = rounded
            return Spaced(positions, float((longest - shortest) / 2 * intervals[-1]), intervals)
    return Spaced(_spread(rounded, reach), float(rounding.max()))


def _spread(rounded: Floats, reach: Floats) -> Floats:
    """Rows that share a rounded position are spread evenly over what it may stand for."""
    _, first, group, sizes = np.unique(
        rounded, return_index=True, return_inverse=True, return_counts=True
    )
    share = (np.arange(len(rounded)) - first[group] + 0.5) / sizes[group]
    low, high = np.maximum(rounded - reach, 0), rounded + reach
    return np.where(sizes[group] > 1, low + share * (high - low), rounded)
