"""Put rows in the order of the run, one for each position."""

import math
from dataclasses import dataclass

import numpy as np

from lrkit.logs.log import Floats, Indices

_SHUFFLED_SHARE = 0.2  # of the rows of a table go back: then it is unsorted, not resumed
_MOST_SORTED_BACKS = 2  # so few are always taken for resumes
_WIDEST_SEAM = 3  # logging intervals between two blocks of one run
_RESUMES_SHOWN = 8
_FEWEST_FOR_STRAYS = 10  # rows, before one can be called out of line
_AGREEING_SHARE = 0.8  # of the new epochs must come with a counter that starts again
_FEWEST_COPIED = 3  # positions, before repeats are taken for the copies of several ranks
_ROUND = 5  # a logging interval that a person chose is a multiple of this, or a power of 2
_FEWEST_TURNS = 3  # from one epoch to the next, before the rates can show an epoch's length
_SCATTERS_APART = 3  # a length from the rates must be so far from the usual one, to be believed
_CLASHING_SHARE = 0.1


@dataclass(frozen=True)
class RowOrder:
    """The rows that count, and what was done to get there.

    Args:
        keep: Their places, by rising position.
        resumes: The positions to which the log went back.
        starts: The place of the first row of each launch.
        notes: Sentences for the user.
    """

    keep: Indices
    resumes: tuple[float, ...] = ()
    starts: tuple[int, ...] = (0,)
    notes: tuple[str, ...] = ()


def arrange(
    positions: Floats, rates: Floats | None = None, in_time_order: bool = False
) -> RowOrder:
    """Where a position comes twice the later row counts, and a resume voids what it overtakes.

    Args:
        positions: The position of each row, in the file's order.
        rates: The rate of each row, by which the copies that several ranks print are recognised.
        in_time_order: Whether the rows are known to stand as they were written, as in console text.
    """
    rows = np.flatnonzero(np.diff(positions, append=np.nan))  # the last of each run of repeats
    if not (np.diff(positions) < 0).any():
        return RowOrder(rows)
    notes = []
    if in_time_order and (strays := _strays(positions[rows])).any():
        notes.append(f"Rows whose position is out of line are left out: {strays.sum()}.")
        rows = rows[~strays]
    if not in_time_order and _is_unsorted(positions[rows]):
        return RowOrder(
            _sorted(positions, rows), notes=("The rows are out of order and were sorted.",)
        )
    restarts = _restarts(positions[rows])
    first = int(restarts[-1]) if len(restarts) else 0
    last_launch = rows[first:]
    since = 0 if not first else int(rows[first - 1]) + 1
    starts = (0, *(rows[restarts - 1] + 1).tolist())
    if rates is not None and _are_copies(positions[since:], rates[since:]):
        if len(np.unique(positions[:since])) <= _FEWEST_COPIED:
            return RowOrder(_sorted(positions, rows))  # the ranks were merely slow to begin
        keep, backs = _sorted(positions, last_launch), np.empty(0)
    else:
        later = positions[last_launch]
        lowest_after = np.minimum.accumulate(np.append(later[1:], np.inf)[::-1])[::-1]
        keep, backs = last_launch[later < lowest_after], later[1:][np.diff(later) < 0]
    resumes = backs.tolist()
    if len(restarts):
        again, reached = positions[rows[first]], positions[rows[first - 1]]
        resumes.insert(0, float(again))
        notes.append(
            f"The step counter starts again at {again:.12g} after reaching {reached:.12g}, so "
            f"only the last of {len(starts)} launches is used. If that was meant as a resume, "
            "the counter was not restored, and perhaps the schedule neither."
        )
    if len(backs):
        places = ", ".join(f"{position:.12g}" for position in backs[:_RESUMES_SHOWN])
        if len(backs) > _RESUMES_SHOWN:
            places += ", ..."
        notes.append(f"The log goes back to {places}, as after a resume; the later rows count.")
    return RowOrder(keep, tuple(resumes), starts, tuple(notes))


def _sorted(positions: Floats, rows: Indices) -> Indices:
    """The last of those rows for each position, by rising position."""
    return rows[::-1][np.unique(positions[rows][::-1], return_index=True)[1]]


def _strays(positions: Floats) -> np.ndarray:
    """Single rows whose neighbours follow each other as if the row were not there."""
    strays = np.zeros(len(positions), bool)
    if len(positions) >= _FEWEST_FOR_STRAYS:
        before, own, after = positions[:-2], positions[1:-1], positions[2:]
        interval = abs(np.median(np.diff(positions)))
        follow = (after > before) & (after - before <= 2 * interval)
        strays[1:-1] = follow & ((own < before - interval) | (own > after + interval))
    return strays


def _is_unsorted(positions: Floats) -> bool:
    backs = np.flatnonzero(np.diff(positions) < 0) + 1
    if len(backs) > max(_MOST_SORTED_BACKS, _SHUFFLED_SHARE * len(positions)):
        return True
    distinct = np.unique(positions)
    if len(distinct) == len(positions):
        return not _overtakes(positions, backs)
    # Blocks out of order, as trackers export them: they fit together, and overlap only a little.
    starts_midway = positions[0] > distinct[0]
    overlap = len(positions) - len(distinct)
    gaps = np.diff(distinct)
    fit_together = gaps.max() <= _WIDEST_SEAM * np.median(gaps)
    return bool(starts_midway and fit_together and overlap <= _CLASHING_SHARE * len(positions))


def _overtakes(positions: Floats, backs: Indices) -> bool:
    """Whether each pass goes back by several rows and then beyond the one before it."""
    ends = positions[np.append(backs - 1, -1)]
    seconds = positions.take(backs + 1, mode="clip")
    return bool((np.diff(ends) > 0).all() and (seconds < ends[:-1]).all())


def _restarts(positions: Floats) -> Indices:
    """Where the log goes back to its first position, or to within one interval of 0."""
    backs = np.flatnonzero(np.diff(positions) < 0) + 1
    interval = positions.take(backs + 1, mode="clip") - positions[backs]
    goes_on = positions.take(backs + 1, mode="clip") <= positions[backs - 1]
    near_zero = goes_on & (positions[backs] <= interval)
    return np.asarray(backs[(positions[backs] <= positions[0]) | near_zero])


def _are_copies(positions: Floats, rates: Floats) -> bool:
    """Whether most positions come several times with one rate, as when each rank prints a row."""
    by_position = np.argsort(positions, kind="stable")
    repeats = np.diff(positions[by_position]) == 0
    copied = len(np.unique(positions[by_position][1:][repeats]))
    if copied < max(_FEWEST_COPIED, _AGREEING_SHARE * np.count_nonzero(~repeats)):
        return False
    return not np.diff(rates[by_position])[repeats].any()


def starts_again_each_epoch(steps: Floats, epochs: Floats) -> bool:
    """Whether the steps count within the epoch."""
    rises = np.diff(np.floor(epochs)) == 1
    if not rises.any():
        return False
    changes = np.diff(steps)[rises]
    if (changes == 0).all():  # with one row to an epoch, it stands still
        return bool(np.ptp(steps) == 0)
    return bool(np.mean(changes <= 0) >= _AGREEING_SHARE and (changes < 0).any())


def epoch_length(steps: Floats, rates: Floats) -> tuple[float, float]:
    """The steps in an epoch, judged by a counter that starts again with each; and the doubt."""
    gaps = np.diff(steps)
    interval = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
    # Labels 10, 20, ... count finished steps; 0, 10, ... and 9, 19, ... count from 0.
    usual = steps.max() + interval - min(steps.min(), interval)
    shortest = max(steps.max(), steps.max() - steps.min() + 1)
    if (
        steps.min() == 0
        and interval > 10 * _ROUND
        and interval % _ROUND
        and math.log2(interval) % 1
    ):
        usual = shortest  # an odd interval is a share of the epoch, which its last row then ends
    # A rate that moves at every step shows by its move how many lie between two epochs' rows.
    turns = np.flatnonzero((gaps[1:-1] < 0) & (gaps[:-2] == interval) & (gaps[2:] == interval)) + 1
    moves = np.diff(rates)
    slopes = (moves[turns - 1] + moves[turns + 1]) / (2 * interval)
    if np.count_nonzero(slopes) >= _FEWEST_TURNS:
        spans = steps[turns] - steps[turns + 1]
        lengths = spans[slopes != 0] + moves[turns][slopes != 0] / slopes[slopes != 0]
        length = float(np.median(lengths))
        scatter = float(np.median(np.abs(lengths - length)))
        is_possible = shortest <= round(length) <= steps.max() + interval
        if is_possible and abs(length - usual) > _SCATTERS_APART * scatter:
            return float(round(length)), interval - 1
    return float(usual), interval - 1


def repeats_differ(positions: Floats, values: Floats) -> bool:
    """Whether neighbouring rows often share a position but not a value."""
    clashes = (np.diff(positions) == 0) & (np.diff(values) != 0)
    return bool(np.count_nonzero(clashes) > _CLASHING_SHARE * len(positions))


def hides_most_rates(positions: Floats, rates: Floats) -> bool:
    """Whether the rate goes on to new values within one position more often than between two."""
    stays = np.diff(positions) == 0
    if np.count_nonzero(stays) <= max(len(positions) / 2, _FEWEST_COPIED):
        return False
    # Groups or ranks that print in turn repeat their rates, or each jump back to the first's.
    moves = np.sign(np.diff(rates))
    goes_on = stays[1:] & (moves[1:] == moves[:-1]) & (moves[1:] != 0)
    turns_back = ~stays[1:] & (moves[1:] == -moves[:-1]) & (moves[1:] != 0)
    count = np.count_nonzero(~stays) + 1
    return bool(np.count_nonzero(goes_on) > count and np.count_nonzero(turns_back) < count / 2)


def pass_starts(steps: Floats) -> Indices:
    """Where each pass begins, if the steps run over one range again and again; else nowhere."""
    starts = np.flatnonzero(np.diff(steps) < 0) + 1
    if not len(starts):
        return starts
    ends = steps[starts - 1]
    reach = ends.max() - steps.min()
    spread = max(np.ptp(ends), np.ptp(steps[[0, *starts]]), steps[-1] - ends.max())
    return starts if spread <= _CLASHING_SHARE * reach else starts[:0]


def passes_continue(starts: Indices, rates: Floats) -> bool:
    """Whether the passes are epochs: most go on where the last one ended, not where it began."""
    first_rates, last_rates = rates[[0, *starts[:-1]]], rates[starts - 1]
    moved = first_rates != last_rates
    goes_on = np.abs(rates[starts] - last_rates) < np.abs(rates[starts] - first_rates)
    repeats_first_pass = (rates[starts] == rates[0]).all()
    return bool(moved.any() and np.mean(goes_on[moved]) > 0.5 and not repeats_first_pass)
