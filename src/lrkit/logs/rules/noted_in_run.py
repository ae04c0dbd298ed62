"""lrkit's scheduler saw a fault while the run went on, and noted it in the run record.

A fault in a process's first 100 updates stops the job. After that, a long job is not killed: the
scheduler warns, and writes the warning to `lrkit.json`, so that it is not lost in the job's output.

Example: a plateau rule is given an accuracy with `mode="min"`, and first cuts the rate at update
4,000.

Fix: follow the noted message, which names the fix, and resume from a checkpoint before that update.
"""

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "noted-in-run"


def from_facts(observation: Observation) -> Remarks:
    if observation.recorded_faults:
        yield Finding(
            CODE,
            {},
            " ".join(observation.recorded_faults),
            "The run's scheduler noted this, too late to stop the job.",
            "Mend it, and resume from a checkpoint before it.",
        )


RULE = Rule(CODE, __doc__, Role.SEPARATE, from_facts=from_facts)
