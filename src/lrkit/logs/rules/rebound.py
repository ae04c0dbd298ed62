"""The run outlasts its cosine, and the rate rises again.

The cosines of torch and transformers go on with their formula past their end. In a log with no
schedule, three or more even half-waves with no warmup are taken as cycles that are meant.

Example: `CosineAnnealingLR(T_max=epochs)` is stepped for each update, so the rate swings up and
down throughout the run.

Fix: give the scheduler the number of times that the run steps it. If cycles are meant, use
`CosineAnnealingWarmRestarts`.
"""

import numpy as np

from lrkit.logs.findings import GIVE_LENGTH, Finding
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import Cause, Deviation, Proposals
from lrkit.logs.views.schedulers import own_schedulers, run_to_measure

CODE = "rebound"


_PAST_END = 1.1  # a cosine that is stepped this many times its length has risen by 2% of its peak
_HALF_WAVES = 3  # down, up and down again: from here on, waves look like cycles


def _finding(at_step: int, observation: Observation) -> Finding:
    unit = "epoch" if observation.unit == "epoch" else "update"
    return Finding(
        CODE,
        {"at_step": at_step},
        f"The cosine ends at {unit} {at_step}, but training goes on and the rate rises again.",
        "The cosines of torch and transformers swing back up when a run outlasts them.",
        f"{GIVE_LENGTH} in the whole run, or use one that holds its last value, as lrkit's do.",
    )


def from_facts(observation: Observation) -> Remarks:
    run = run_to_measure(observation)
    if not (run and run.scheduler.rises_past_end and (end := run.shape.decay_end)):
        return
    if run.steps >= _PAST_END * end + 1:
        fix = f"Pass T_max={run.steps:.0f}"
        if not (run.planned or run.has_ended):
            fix = "Pass as T_max the number of times that the run steps it"
        yield Finding(
            CODE,
            {"at_step": round(end / run.pace)},
            f"{run.scheduler.name} reaches its floor after {end:,.0f} steps, and then rises again. "
            f"The run steps it {run.steps:,.0f} times.",
            "Its T_max is too short, as when it counts epochs and is stepped for each update.",
            f"{fix}, or step it once an epoch. If cycles are meant, use "
            "CosineAnnealingWarmRestarts.",
        )


def _past_its_end(deviation: Deviation) -> Proposals:
    intended = deviation.intended
    if _is_meant_to_cycle(deviation.observation):
        return
    if intended.turns and deviation.rows.last > (end := intended.turns[-1]):
        beyond = np.array([end + 1, 1.5 * end - intended.warmup / 2])  # and halfway back up
        if (intended.rate_past_end(beyond) > intended.rate(beyond)).all():
            yield Proposal(
                Cause(_finding(round(end), deviation.observation)), intended.rate_past_end
            )


def from_rates(column: RateColumn) -> Remarks:
    rows, fit = column.rows, column.preset and column.preset.fit
    if not (fit and fit.rises_again and fit.decay_end) or fit.drops_after_warmup:
        return
    may_be_cycles = not fit.warmup and rows.last + rows.interval >= _HALF_WAVES * fit.decay_end
    if not (may_be_cycles or _is_meant_to_cycle(column.observation)):
        yield _finding(fit.decay_end, column.observation)


def _is_meant_to_cycle(observation: Observation) -> bool:
    is_cyclic = any(each.is_cyclic for each in own_schedulers(observation))
    return is_cyclic and observation.intended is None


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    from_facts=from_facts,
    against_schedule=(_past_its_end,),
    from_rates=from_rates,
    alternative="a run that outlasts its cosine",
    explains_a_rise=True,
)
