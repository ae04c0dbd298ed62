"""A setting has no effect. The run is as its trainer defines it, so this is no fault.

The trainer ignores the setting, or overrides it, given the others. lrkit knows this of the tools
whose configs it reads.

Example: `lr_scheduler_type="constant"` with `warmup_steps=100`. transformers warms up only with
`constant_with_warmup`, so the first update runs at the peak.

Fix: remove the setting, or change the one that disables it. `lrkit show CONFIG` draws the curve
that a config gives.
"""

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "no-effect"


def from_facts(observation: Observation) -> Remarks:
    if observation.ignored_settings:
        yield Finding(
            CODE,
            {},
            " ".join(observation.ignored_settings),
            "The trainer ignores or overrides such a setting.",
            "Remove it, or change the setting that disables it.",
        )


RULE = Rule(CODE, __doc__, Role.HARMLESS, from_facts=from_facts, keeps_shape=True)
