"""The rate leaves its own curve, at a resume or for a short stretch.

A resume brought another schedule or position, a resumed epoch ran at the optimizer's rate, or one
scheduler handed over to another an epoch late. A drop from one stair to the next is no jump.

Example: a run is resumed by setting `scheduler.last_epoch = 12`. Epoch 12 runs at the peak, and the
curve goes on from epoch 13.

Fix: load the states of the optimizer and the scheduler, and keep their settings. Join a warmup and
a decay in one scheduler.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn

CODE = "jump"


_MOST_JUMPS = 4  # more are a part of the curve
_LONGEST_STRETCH = 0.1  # of the rows
_FAR_OFF = 1.5  # times the rates around it
_RETURNS_WITHIN = 1 / 3  # of the jump
_LEAST_JUMP = 0.1  # of the rate


def from_rates(column: RateColumn) -> Remarks:
    if column.observation.intended is None and len(column.rows) >= tuning.FEWEST_ROWS_WITH_ODD_ONE:
        yield from _at_resume(column)
        yield from _for_a_stretch(column)


def _at_resume(column: RateColumn) -> Remarks:
    rows, resumes = column.rows, column.observation.resumes
    if not len(resumes) or column.preset:
        return
    jumps = patterns.jumps(rows, _MOST_JUMPS, _LEAST_JUMP * rows.rates + rows.negligible)
    # The resumed rows replace those after the checkpoint, so the jump is at the first of them.
    at_resumes = np.isin(jumps, rows.steps.searchsorted([*resumes, *np.add(resumes, 1)]))
    for row in jumps.tolist() if at_resumes.all() else []:
        earlier, before, after, later = rows.rates[row - 2 : row + 2]
        if (
            not (earlier == before and after == later)
            and rows.steps[row] > rows.steps[rows.peak_rows[0]]
        ):
            yield Finding(
                CODE,
                {"at_step": int(rows.steps[row])},
                f"The rate jumps from {before:.4g} to {after:.4g} where the run was resumed, at "
                f"step {rows.steps[row]:.12g}.",
                "The resumed run has another schedule, peak or length, or another position in it.",
                "Resume with the same settings and the scheduler's state. To change course, go on "
                "from the current rate: lrkit.chain(old.until(step), lrkit.ramp(end=0)).",
            )


def _for_a_stretch(column: RateColumn) -> Remarks:
    """Several rows at one level, far off the curve, which then goes on where it was."""
    rows = column.rows
    moves = patterns.changes(rows)
    starts, stops = moves[:-1], moves[1:]
    before, level, after = rows.rates[starts - 1], rows.rates[starts], rows.rates[stops]
    low, high = np.minimum(before, after), np.maximum(before, after)
    room = 4 * rows.slack[starts] + tuning.NEGLIGIBLE * rows.top
    is_far_off = (level > _FAR_OFF * high + room) | (_FAR_OFF * level + room < low)
    returns = high - low < _RETURNS_WITHIN * np.abs(level - before)
    is_short = stops - starts <= _LONGEST_STRETCH * len(rows)
    found = np.flatnonzero(is_far_off & returns & is_short)
    if len(found) != 1 or stops[found[0]] - starts[found[0]] == 1:
        return
    start, stop = int(starts[found[0]]), int(stops[found[0]])
    if rows.rates[start] < rows.rates[stop]:
        reason = "Usually one scheduler hands over to another, and neither sets this rate right."
        fix = "Join the phases in one scheduler, such as SequentialLR or lrkit.chain."
    elif column.observation.live:
        reason = "The script sets the rate there, or builds a scheduler again."
        fix = "Leave the rate to one scheduler."
    else:
        reason = (
            "Usually the run was resumed there, and used the optimizer's own rate until the "
            "scheduler's next step."
        )
        fix = "Load the states of both the optimizer and the scheduler when you resume."
    evidence = (
        f"From step {rows.steps[start]:.12g} to {rows.steps[stop - 1]:.12g} the rate is "
        f"{rows.rates[start]:.4g}, between {rows.rates[start - 1]:.4g} before and "
        f"{rows.rates[stop]:.4g} after."
    )
    yield Finding(CODE, {"at_step": int(rows.steps[start])}, evidence, reason, fix)


RULE = Rule(CODE, __doc__, Role.SYMPTOM, from_rates=from_rates, is_specific=False)
