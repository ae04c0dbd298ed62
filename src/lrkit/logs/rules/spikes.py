"""Single updates run far above the curve, again and again.

Something sets the rate at regular times, and the scheduler corrects it at its next step. It takes
three such updates at twice the rate around them, and in a log they must be evenly spaced. Other
lone rows are taken for slips of the logging.

Example: the script calls `adjust_learning_rate` at the start of each epoch, beside a scheduler that
is stepped for each update.

Fix: remove whatever else writes `group["lr"]`.
"""

import numpy as np

from lrkit.logs.findings import Finding, listed
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn

CODE = "spikes"


_FEWEST_SPIKES = 3
_HEIGHT = 2  # times the rows beside it
_FEWEST_ROWS_BETWEEN = 8  # short cycles look like spikes in a sparse log
_SAME_LEVEL = 1.25  # the rows on both sides of a spike differ by less than this factor


def from_rates(column: RateColumn) -> Remarks:
    observation = column.observation
    rows = observation.rows
    before, own, after = rows.rates[:-2], rows.rates[1:-1], rows.rates[2:]
    low, high = np.minimum(before, after), np.maximum(before, after)
    is_spike = (own > _HEIGHT * high + 4 * rows.slack[1:-1]) & (high < _SAME_LEVEL * low)
    at = np.flatnonzero(is_spike) + 1
    if observation.intended and len(at):
        at = at[rows[at].far(observation.intended.rate)]
    if len(at) < _FEWEST_SPIKES or np.diff(at).min() < _FEWEST_ROWS_BETWEEN:
        return
    gaps = np.diff(rows.steps[at])
    if observation.live or np.ptp(gaps) <= 2 * rows.interval:
        yield Finding(
            CODE,
            {"at_step": int(rows.steps[at[0]]), "value": float(f"{rows.rates[at].max():.7g}")},
            f"The rate spikes {len(at)} times, up to {rows.rates[at].max():.4g}, at step "
            f"{listed(rows.steps[at].tolist())}.",
            "Usually other code sets the rate at the start of each epoch, or after each "
            "evaluation, and the scheduler then sets it back.",
            'Remove whatever else writes group["lr"].',
        )


RULE = Rule(CODE, __doc__, Role.SYMPTOM, from_rates=from_rates, is_certain_midway=True)
