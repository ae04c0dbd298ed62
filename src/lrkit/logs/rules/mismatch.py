"""The rates leave the schedule, and no known fault explains how.

The trainer had other settings than those that it was compared with, or its scheduler does something
of its own. A shift by a few updates, a difference below 1% of the peak and a lone odd row are no
mismatch.

Example: the config says `cosine`, but the script passes a linear scheduler of its own.

Fix: compare the two curves. The finding names the preset that the rates follow, if one fits, and
`lrkit identify` shows what comes closest.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import preset_of
from lrkit.logs.rule import Role, Rule
from lrkit.logs.views.deviation import Deviation

CODE = "mismatch"


def mismatch(deviation: Deviation) -> Finding:
    rows, intended = deviation.rows, deviation.intended
    first = int(rows.far(intended.rate).argmax())
    meant = rows.predicted(intended.rate, rows.best_offset(intended.rate))
    worst = int(np.abs(meant - rows.rates).argmax())
    evidence = (
        f"The log leaves the schedule at step {rows.steps[first]:.12g}. It is furthest off at "
        f"{rows.steps[worst]:.12g}, with {rows.rates[worst]:.4g} in place of {meant[worst]:.4g}."
    )
    if found := preset_of(rows, RunLength.of(rows, intended.steps, deviation.observation.epoch)):
        evidence += f" It follows {found.fit.schedule!r} over {found.fit.steps} steps."
    return Finding(
        CODE,
        {"at_step": int(rows.steps[first])},
        evidence,
        "None of the usual faults gives this curve. The run had other settings, or other code "
        "sets its rate.",
        "Compare the run's settings with the schedule and the length given here.",
    )


def blind_spot(observation: Observation) -> str | None:
    return None if observation.intended else "another shape or warmup than was meant"


RULE = Rule(CODE, __doc__, Role.SYMPTOM, blind_spot=blind_spot, is_specific=False)
