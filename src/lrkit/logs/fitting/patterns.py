"""What the rows show before any curve is fitted: spikes, valleys, jumps and stairs."""

import numpy as np

from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.roundness import roundest
from lrkit.logs.fitting.rows import Mask, Rows
from lrkit.logs.log import Floats, Indices

_ONE_ROW = 1.5  # intervals: more than one row apart and less than two, if rows are not quite even


def spikes(rows: Rows) -> Mask:
    """The lone rows that stand far out from those around them, if there are only a few."""
    found = np.zeros(len(rows), bool)
    if len(rows) < tuning.FEWEST_ROWS_WITH_ODD_ONE:
        return found
    rates = rows.rates
    # Mirroring gives the first and the last rows neighbours on both sides.
    padded = np.concatenate([rates[[2, 1]], rates, rates[[-2, -3]]])
    before, after = padded[1:-3], padded[3:-1]
    stands_out = np.maximum(rates - np.maximum(before, after), np.minimum(before, after) - rates)
    at = np.flatnonzero(stands_out > 2 * rows.slack + rows.negligible)
    around = padded[at[:, None] + np.array([0, 1, 3, 4])]
    around[at == 1, 0], around[at == len(rows) - 2, 3] = rates[0], rates[-1]
    found[at] = stands_out[at] > tuning.SPIKE * np.abs(np.diff(around)).max(axis=1)
    if found[1:-1].sum() > np.ceil(tuning.ODD_ROW_SHARE * len(rows)):
        found[:] = False  # so many are part of the curve
    return found


def first_valley(rows: Rows) -> int | None:
    """The index of the last row before the rate, having fallen, rises again."""
    rates = rows.rates
    has_fallen = np.maximum.accumulate(rates) - rates > 2 * rows.slack
    if not has_fallen.any():
        return None
    start = int(has_fallen.argmax())
    rise = rates[start:] - np.minimum.accumulate(rates[start:])
    has_risen = rise > 2 * rows.slack[start:] + rows.negligible[start:]
    if not has_risen.any():
        return None
    stop = start + int(has_risen.argmax())
    return stop - 1 - int(rates[start:stop][::-1].argmin())


def is_one_hill(rows: Rows) -> bool:
    """Whether the rate never rises again once it has fallen from its highest."""
    return first_valley(rows[rows.peak_rows[0] :]) is None


def changes(rows: Rows) -> Indices:
    """The index of each row whose rate differs from the one before."""
    return np.flatnonzero(np.diff(rows.rates)) + 1


def slopes(rows: Rows) -> Floats:
    """How much the rate changes in one update, on the steeper side of each row."""
    change = np.abs(np.diff(rows.rates)) / np.diff(rows.steps)
    return np.asarray(np.maximum(np.append(0, change), np.append(change, 0)))


def jumps(rows: Rows, most: int, least: Floats | None = None) -> Indices:
    """The indices of rows to which the rate moves out of line with its slope, the largest first.

    Args:
        rows: The rows.
        most: How many to give at most.
        least: For each row, how far out of line it must be beyond rounding. By default, noticeably.
    """
    gaps = np.diff(rows.steps)
    slope = np.diff(rows.rates) / gaps
    before, own, after = slope[:-2], slope[1:-1], slope[2:]
    out_of_line = np.maximum(own - np.maximum(before, after), np.minimum(before, after) - own)
    sizes = out_of_line * gaps[1:-1]
    least = rows.negligible if least is None else least
    # Each of the two slopes that are compared carries the rounding of two rows.
    at = np.flatnonzero(sizes > (4 * rows.slack + least)[2:-1])
    return at[np.argsort(-sizes[at], kind="stable")[:most]] + 2


def period(rows: Rows, moves: Indices, epoch: float | None) -> int | None:
    """The longest period whose multiples lie just before each of these rows, if there is one.

    Args:
        rows: The rows.
        moves: The indices of the rows at which the rate has moved, in order.
        epoch: The updates in an epoch, which is the likeliest period, if the log shows it.
    """
    if len(moves) < 2:
        return None
    # Update u first shows in the row after `low` and up to `high`, under any usual offset.
    room = 1 + rows.position_error
    low, high = rows.steps[moves - 1] - room, rows.steps[moves] + room
    gaps = np.diff(high)
    shortest = gaps[gaps <= gaps.min() + _ONE_ROW * rows.interval].mean()
    if shortest < _ONE_ROW * rows.interval:
        return None  # the rate moves at every row
    if epoch and epoch > rows.interval and _divides(round(epoch), low, high):
        return round(epoch)
    # Each stair narrows the period down, and so settles how many lie before the next.
    least, most = shortest - rows.interval - room, shortest + rows.interval + room
    estimate = shortest
    for after, up_to in zip(low.tolist(), high.tolist(), strict=True):
        count = max(round((after + up_to) / 2 / estimate), 1)
        least, most = max(least, after / count), min(most, up_to / count)
        if least > most:
            return None
        estimate = (least + most) / 2
    # The alignment has left room for a step either way, which only a short log cannot tell apart.
    fitting = [n for n in (roundest(least, most), round(estimate)) if _divides(n, low, high)]
    return fitting[0] if fitting and fitting[0] > rows.interval else None


def _divides(length: int, low: Floats, high: Floats) -> bool:
    return length > 1 and bool((high // length * length > low).all())
