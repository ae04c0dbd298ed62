"""The rate is below 0, so updates raise the loss.

A linear or polynomial decay goes on past its end, and has no floor. The run is longer than its
scheduler was told, if only by the last, short batch of each epoch.

Example: `LambdaLR(optimizer, lambda t: 1 - t / 1500)` in a run of 2,000 updates. The last quarter
of the run undoes what the others learned.

Fix: give the scheduler the whole run's length in updates, and clip its rate at 0.
"""

from lrkit.logs.findings import GIVE_LENGTH, Finding
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn

CODE = "negative"


def from_rates(column: RateColumn) -> Remarks:
    rows = column.observation.rows
    is_negative = rows.rates < -rows.slack
    if is_negative.any():
        at_step, lowest = int(rows.steps[is_negative.argmax()]), float(rows.rates.min())
        yield Finding(
            CODE,
            {"at_step": at_step, "value": float(f"{lowest:.7g}")},
            f"The rate is negative from step {at_step} on, down to {lowest:.4g}, so updates there "
            "raise the loss.",
            "Usually a linear or polynomial decay goes on past its end with no floor.",
            f"{GIVE_LENGTH} in the whole run, and clip the rate at 0.",
        )


RULE = Rule(CODE, __doc__, Role.FAILURE, from_rates=from_rates, is_certain_midway=True)
