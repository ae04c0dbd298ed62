"""The scheduler raises an error before the run is over.

Most often the run is longer than the length that the scheduler was given. A dry run, `vet` and the
look-ahead of `lrkit run` find this before it happens, if they know the run's length.

Example: `OneCycleLR(total_steps=epochs * (len(data) // batch_size))` leaves out the last, short
batch of each epoch, and raises in the run's final minutes.

Fix: give the scheduler the true number of updates, such as `epochs * len(loader)`.
"""

import math

from lrkit.logs.findings import Finding, counted
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.schedulers import own_schedulers, run_to_measure

CODE = "crashes"


def from_facts(observation: Observation) -> Remarks:
    live, run = observation.live, run_to_measure(observation)
    if live is None:
        return
    for scheduler in own_schedulers(observation):
        if scheduler.error:
            yield _finding(scheduler.name, live.start + live.updates, scheduler.error)
    if not (run and run.planned and run.scheduler.future_error) or run.has_ended:
        return
    # The step after the last update is made too, although no update uses its rate.
    if run.shape.seen < math.floor(run.steps):
        at_step = live.start + math.ceil((run.shape.seen + 1) / run.pace)
        yield _finding(run.scheduler.name, at_step, run.scheduler.future_error)


def _finding(name: str, at_step: int, error: str) -> Finding:
    return Finding(
        CODE,
        {"at_step": at_step},
        f"{name} fails after {counted(at_step, 'update')}. {error}",
        "Most often the run is longer than the length that the scheduler was given.",
        "Give the scheduler the run's true length in updates.",
    )


RULE = Rule(CODE, __doc__, Role.FAILURE, from_facts=from_facts)
