"""Holds a scheduler's foreseen rates against the real ones, and lays them out by update."""

import math

import numpy as np

from lrkit.audit.probe.evidence import OptimizerEvidence, Row, SchedulerEvidence
from lrkit.audit.probe.sample import FIRST_ROWS, LATER_ROWS
from lrkit.audit.rates import table_of

_SAME_RATE = 1e-6  # as a share of the rate; this allows for float32
_ROUNDING = 1e-6  # of a step, since a pace such as 1/49 is not exact


def measured_pace(scheduler: SchedulerEvidence) -> float | None:
    """Its steps for each update. The median leaves out the updates that were skipped."""
    if len(scheduler.moves) < 2:
        return None
    updates, steps = np.diff(np.array(scheduler.moves, dtype=np.float64), axis=0).T
    return max(float(np.median(steps / updates)), 0) or None


def is_contradicted(optimizer: OptimizerEvidence, scheduler: SchedulerEvidence) -> bool:
    """Whether an update used rates that were not foreseen for the scheduler's position then."""
    if not (scheduler.future_rates and optimizer.rows):
        return False
    positions, used = table_of(optimizer.rows)
    steps, foreseen = table_of(scheduler.future_rates)
    made = positions - optimizer.start
    moved_at, moved_to = np.array([(0, scheduler.early_steps), *scheduler.moves], np.float64).T
    reached = moved_to[np.searchsorted(moved_at, made, side="right") - 1]
    # The position is known up to the last of the moves, and to within a pace at the last update.
    is_known = (made <= moved_at[-1]) | (moved_to[-1] == scheduler.steps)
    slack = np.ones(len(made))
    if not is_known[-1] and not optimizer.skipped:
        is_known[-1], reached[-1] = True, scheduler.steps
        slack[-1] += measured_pace(scheduler) or 0
    groups = min(used.shape[1], foreseen.shape[1])
    for row in np.flatnonzero(is_known & (steps[0] <= reached) & (reached + slack <= steps[-1])):
        first = max(np.searchsorted(steps, reached[row] - slack[row], side="right") - 1, 0)
        near = foreseen[first : np.searchsorted(steps, reached[row] + slack[row]) + 1, :groups]
        rates = used[row, :groups]
        margin = _SAME_RATE * np.abs(rates)
        if ((rates < near.min(axis=0) - margin) | (rates > near.max(axis=0) + margin)).any():
            return True
    return False


def lost_updates(optimizer: OptimizerEvidence) -> int:
    """The updates that were due and were not made, by a GradScaler's choice or by the script's."""
    ahead = [
        int(each.steps) - optimizer.updates
        for each in optimizer.schedulers
        if not each.is_elsewhere and measured_pace(each) == 1
    ]
    return max([optimizer.skipped, *ahead])


def foreseen_rows(
    optimizer: OptimizerEvidence, scheduler: SchedulerEvidence, pace: float, end: int
) -> list[Row] | None:
    """The real rows, and then a sample of the foreseen ones up to update `end`.

    None if the look-ahead ran out of time before that.
    """
    steps, table = table_of(scheduler.future_rates)
    first, last = optimizer.updates, end - optimizer.start - 1
    ahead = max(scheduler.early_steps, lost_updates(optimizer) * pace)
    if steps[-1] < math.floor(last * pace + ahead) and not scheduler.future_error:
        return None
    if pace < 1:
        made = np.unique(np.linspace(first, last, FIRST_ROWS + LATER_ROWS).round())
    else:
        made = np.unique(np.ceil((steps - ahead) / pace))
    made = made[(first <= made) & (made <= last)]
    due = np.floor(made * pace + ahead + _ROUNDING)
    is_known = np.isin(due, steps)
    rates = table[np.searchsorted(steps, due[is_known])]
    positions = (optimizer.start + made[is_known]).astype(int)
    real = optimizer.rows if optimizer.updates else []
    return [*real, *zip(positions.tolist(), rates.tolist(), strict=True)]
