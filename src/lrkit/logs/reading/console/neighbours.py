"""Give lines that have no position that of the lines above or below them."""

import numpy as np

from lrkit.logs.log import Floats, Indices
from lrkit.logs.reading import choose
from lrkit.logs.reading.table import Column

FEWEST_APART = 3  # rates on lines of their own, before they count as a log
_ADVANCING_SHARE = 0.7  # of such rates must find the position further on than the last did
_MOST_COPIES = 12  # of a line, one from each rank


def advancing_share(steps: Floats) -> float:
    return float(np.mean(np.diff(steps[np.isfinite(steps)]) > 0))


def advances(steps: Floats) -> bool:
    """Whether most rows lie further on than the row before, or than its copies from other ranks."""
    steps = steps[np.isfinite(steps)]
    changes = np.diff(steps)
    if len(changes) < FEWEST_APART - 1:
        return False
    if advancing_share(steps) >= _ADVANCING_SHARE:
        return True
    copies = np.diff(np.flatnonzero(changes))
    is_even = len(copies) >= FEWEST_APART and np.mean(copies == np.median(copies)) > 0.5
    return bool(is_even and np.median(copies) <= _MOST_COPIES and choose.mostly_rises(steps))


def from_above(column: Column, rows: Indices) -> Floats:
    above = np.searchsorted(column.rows, rows, side="right") - 1
    return np.where(above >= 0, column.values[above.clip(0)], np.nan)


def from_neighbours(column: Column, rows: Indices, by_distance: bool = True) -> Floats:
    """For each row, the value on the last line above it, or else always on the next below it."""
    last = len(column.rows) - 1
    above = np.searchsorted(column.rows, rows, side="right") - 1
    below = np.searchsorted(column.rows, rows)
    lacking_above, lacking_below = np.count_nonzero(above < 0), np.count_nonzero(below > last)
    use_below = bool(lacking_below < lacking_above)
    if by_distance:
        distance_above = np.median(np.abs(rows - column.rows[above.clip(0)]))
        distance_below = np.median(np.abs(column.rows[below.clip(max=last)] - rows))
        # Lines that alternate evenly are equally far; then the side that leaves none out wins.
        one_side_is_complete = (lacking_above == 0) != (lacking_below == 0)
        is_clear = max(distance_above, distance_below) > 2 * min(distance_above, distance_below)
        if is_clear or not one_side_is_complete:
            use_below = bool(distance_below < distance_above)
    if not use_below:
        return from_above(column, rows)
    values = column.values[below.clip(max=last)]
    # The steps below the last summary of an epoch belong to the next.
    return np.where(below <= last, values, np.nan if by_distance else values + 1)
