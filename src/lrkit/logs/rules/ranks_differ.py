"""The processes of one job use different rates, so their copies of the model drift apart.

Each process steps a plateau rule with its own loss, or only one of them steps the scheduler. Rates
that keep a fixed ratio are no fault, since each process may hold other layers.

Example: `scheduler.step(loss)` runs on every rank, with a loss that was not reduced. Rank 1 cuts
its rate three epochs before rank 0.

Fix: average the metric over the ranks with `all_reduce`, and step the scheduler on every rank.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "ranks-differ"


_FEWEST_ROWS = 2  # one may be a misprint


def from_facts(observation: Observation) -> Remarks:
    if not observation.columns:
        return
    rows = observation.rows
    for rank in observation.ranks:
        _, own, theirs = np.intersect1d(rows.steps, rank.steps, return_indices=True)
        mine, other = rows[own], rank.values[theirs]
        both = np.flatnonzero((mine.rates > 0) & (other > 0))
        if not len(both):
            continue
        other = other * (mine.rates[both[0]] / other[both[0]])
        differs = (
            np.abs(other - mine.rates) > 4 * mine.slack + tuning.NEGLIGIBLE_OF_RATE * mine.rates
        )
        if (differs[1:] & differs[:-1]).sum() >= _FEWEST_ROWS - 1:
            row = int(differs.argmax())
            yield Finding(
                CODE,
                {"at_step": int(mine.steps[row])},
                f"At step {mine.steps[row]:.12g} the rate is {mine.rates[row]:.4g} in the first "
                f"process, and {rank.values[theirs][row]:.4g} in {rank.name}.",
                "Usually each rank gives a plateau rule its own metric, or only one rank steps "
                "the scheduler.",
                "Average the metric over the ranks, and step the scheduler on all of them.",
            )


RULE = Rule(CODE, __doc__, Role.SEPARATE, from_facts=from_facts)
