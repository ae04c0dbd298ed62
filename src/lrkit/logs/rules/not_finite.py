"""A rate is NaN or infinite, which ruins every weight that it updates.

The schedule's formula divides by 0, as at step 0 or with a warmup of length 0, or takes a root of a
negative number past its end.

Example: `torch.tensor(1 - step / total) ** 0.9`, in a run that is one update longer than `total`.

Fix: count steps from 1 where the formula divides by them, and hold the schedule at its last value
once it has ended.
"""

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "not-finite"


def from_facts(observation: Observation) -> Remarks:
    if (at_step := observation.first_not_finite) is not None:
        yield Finding(
            CODE,
            {"at_step": at_step},
            f"The rate of update {at_step:,} is not a finite number.",
            "The schedule divides by 0, or takes a root of a negative number past its end.",
            "Mend the formula for that step, and hold its last value once it has ended.",
        )


RULE = Rule(CODE, __doc__, Role.FAILURE, from_facts=from_facts)
