"""The schedule is a few steps behind. This is harmless.

Under fp16, a loss scaler skips an update whenever its gradients overflow: up to some twenty at the
start of a run, and later about one in a thousand. Most trainers then skip the scheduler's step too,
while the log's step goes on.

Example: the rate at step 500 is the one that was planned for update 497.

Fix: none is needed. A run in which most updates are skipped is reported as `skipped`.
"""

from collections.abc import Sequence

from lrkit.logs.findings import Finding, listed
from lrkit.logs.rule import Role, Rule

CODE = "lagging"


def lagging(skipped: Sequence[int]) -> Finding:
    count = "1 step" if len(skipped) == 1 else f"{len(skipped)} steps"
    return Finding(
        CODE,
        {"skipped": list(skipped)},
        f"The schedule falls {count} behind, near update {listed(sorted(set(skipped)))}.",
        "Usually fp16 training skips an update when its gradients overflow.",
        "This is harmless.",
    )


RULE = Rule(CODE, __doc__, Role.HARMLESS, keeps_shape=True)
