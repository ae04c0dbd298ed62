"""The loss became NaN or infinite, and stayed so.

The run has diverged, or a value has overflowed. It counts once the last three rows of the loss,
over at least 50 updates or to the run's end, are not finite. A loss that comes back is no fault.

Example: with a warmup of 10 updates the loss is NaN from step 30 on, and the job goes on for a day.

Fix: lower the peak, warm up for longer or clip the gradients. Under fp16, try bf16.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "nan-loss"


_FEWEST_ROWS = 3
_FEWEST_UPDATES = 50  # a loss scaler gets over an overflow sooner


def from_facts(observation: Observation) -> Remarks:
    loss = observation.loss
    if loss is None:
        return
    finite = np.flatnonzero(np.isfinite(loss.values))
    bad = loss.steps[finite[-1] + 1 :] if len(finite) else loss.steps
    # A live run reports weights that are NaN, and those never come back.
    if len(bad) < (1 if observation.live else _FEWEST_ROWS):
        return
    is_final = observation.live or observation.is_over or observation.unit == "epoch"
    if is_final or bad[-1] - bad[0] >= _FEWEST_UPDATES:
        yield Finding(
            CODE,
            {"at_step": int(bad[0])},
            f"The loss is NaN or infinite from step {bad[0]:.12g} on, to {bad[-1]:.12g}.",
            "The run has diverged, or a value has overflowed.",
            "Lower the peak, warm up for longer or clip the gradients. Under fp16, try bf16.",
        )


RULE = Rule(
    CODE, __doc__, Role.SEPARATE, from_facts=from_facts, keeps_shape=True, is_specific=False
)
