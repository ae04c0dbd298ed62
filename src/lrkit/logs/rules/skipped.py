"""Most updates are skipped, so the model hardly trains.

A loss scaler skips each update whose gradients are NaN or infinite. A few at the start are normal.
Once over 50 are skipped, and they are most of the run, the gradients overflow at any scale, while
the schedule may run on to its end.

Example: under fp16 an activation overflows from update 30 on, and `GradScaler` skips the other 170.

Fix: find the first value that is not finite. Train in bf16, or lower the peak, or warm up for
longer.
"""

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "skipped"


MOST_SKIPS = 50  # a loss scale of 2**32 is down to a usual one after some twenty


def from_facts(observation: Observation) -> Remarks:
    skipped, live = observation.skipped, observation.live
    if skipped <= MOST_SKIPS or not (live or observation.columns):
        return
    tried = live.updates + skipped if live else observation.rows.last
    if observation.unit == "step" and 2 * skipped > tried:
        yield Finding(
            CODE,
            {"skipped": skipped},
            f"{skipped:,} of {max(tried, skipped):,.0f} updates were skipped.",
            "The gradients are NaN or infinite at any loss scale, usually from an fp16 overflow.",
            "Find the first value that is not finite. Train in bf16, or lower the peak.",
        )


RULE = Rule(CODE, __doc__, Role.FAILURE, from_facts=from_facts)
