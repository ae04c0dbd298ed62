"""Other code sets the rate beside the scheduler. This may be meant, so it is no fault.

Most of torch's schedulers compute the next rate from the present one. A rate that is set by hand
therefore erases the changes that they made before, and stays in all their later rates.

Example: a warmup by hand lasts 3 epochs, and `MultiStepLR` has a milestone at epoch 2. The warmup
erases that drop, and the rest of the run is 10 times too high.

Fix: leave the rate to one scheduler, with `SequentialLR` or `lrkit.chain` for a warmup.
"""

from lrkit.logs.findings import Finding, counted
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.schedulers import stepped_schedulers

CODE = "overwritten"


def from_facts(observation: Observation) -> Remarks:
    live, stepped = observation.live, stepped_schedulers(observation)
    if not (live and live.overwrites and stepped):
        return
    first, last, count = live.overwrites
    where = f"{counted(count, 'update')}, from {first:,} to {last:,}"
    if count == 1:
        where = f"update {first:,}"
    yield Finding(
        CODE,
        {"at_step": first},
        f"Other code overwrites the rate of {stepped[0].name} in {where}.",
        "A warmup by hand does so. It also erases any change that the scheduler makes meanwhile.",
        "Unless that is meant, leave the rate to one scheduler.",
    )


RULE = Rule(CODE, __doc__, Role.HARMLESS, from_facts=from_facts)
