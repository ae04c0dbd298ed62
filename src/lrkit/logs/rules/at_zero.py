"""Training goes on at a rate of 0, and learns nothing.

The run is longer than its scheduler was told. It counts once over 5% of the run has passed that
way. In a live run, a millionth of the optimizer's rate counts as 0.

Example: a finished run is resumed for more epochs, and the scheduler's state brings back the old
length.

Fix: give the scheduler the whole run's length, or stop where the decay ends. After a resume, load
only the position of a scheduler whose length has changed.
"""

import numpy as np

from lrkit.logs.findings import GIVE_LENGTH, Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.roundness import roundest
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.schedulers import foreseen_scheduler

CODE = "at-zero"


_FEWEST_ROWS = 3  # one or two rows at 0 prove nothing


def from_rates(column: RateColumn) -> Remarks:
    rows, observation = column.rows, column.observation
    base = min(observation.base_rates, default=0)
    if len(rows) >= _FEWEST_ROWS and 0 < rows.top <= tuning.DEAD_RATE * base:
        scheduler = foreseen_scheduler(observation)
        if scheduler and not scheduler.shape.warmup_end:
            yield _finding(round(rows.steps[0]), rows.last, f"at most {rows.top:.2g}")
        return
    live = np.flatnonzero(rows.rates)
    if not len(live) or len(rows) - 1 - live[-1] < _FEWEST_ROWS:
        return
    idle = rows[live[-1] + 1 :]
    if observation.intended is not None:
        idle = idle[idle.predicted(observation.intended.rate, 0) == 0]
    elif idle.rounding.max() > tuning.IDLE_FLOOR * rows.top:
        return  # a low rate may only print as 0
    elif rows.rates[live[-1]] <= 2 * idle.rounding.max():
        return  # it has faded below the last digit
    if len(idle) >= _FEWEST_ROWS and idle.last - idle.steps[0] > tuning.IDLE_SHARE * rows.last:
        before = rows.steps[rows.steps.searchsorted(idle.steps[0]) - 1]
        yield _finding(roundest(before, idle.steps[0]), rows.last, "0")


def _finding(at_step: int, last: float, rate: str) -> Finding:
    return Finding(
        CODE,
        {"at_step": at_step},
        f"The rate is {rate} from step {at_step} on, but training goes on to {last:.12g} and "
        "learns nothing.",
        "Usually the run is longer than the scheduler was told, as after a resume that brought "
        "back the old length.",
        f"{GIVE_LENGTH} in the whole run, or stop where the decay ends.",
    )


RULE = Rule(CODE, __doc__, Role.SYMPTOM, from_rates=from_rates, is_certain_midway=True)
