"""A plateau rule may be cutting the rate while its metric improves.

The rule looks for a metric that falls, and is given one that rises, or the reverse. This is a note
and fails no run: a model that overfits from its first evaluation shows the same numbers, and a log
does not show which rule made its cuts. It takes two cuts, and a metric that has moved steadily
against the rule's mode.

Example: `ReduceLROnPlateau(optimizer)` is given the validation accuracy. Its default is
`mode="min"`, so the first epoch stays the best.

Fix: pass `mode="max"` for an accuracy or a score, and `mode="min"` for a loss.
"""

import numpy as np

from lrkit.logs.fitting import patterns
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.schedulers import own_schedulers

CODE = "plateau-mode"


_FEWEST_CUTS = 2
_FEWEST_METRICS = 6
_LEAST_CUT = 0.05  # of the rate
_STEADY = 0.8  # the share of its moves that a noisy metric makes in its true direction


def from_facts(observation: Observation) -> Remarks:
    for scheduler in own_schedulers(observation):
        if not (scheduler.metric_mode and observation.columns):
            continue
        metrics = np.array([metric for _, metric in scheduler.metrics])
        if len(metrics) < _FEWEST_METRICS or len(_cuts(observation.rows)) < _FEWEST_CUTS:
            continue
        is_min = scheduler.metric_mode == "min"
        badness = metrics if is_min else -metrics
        if (badness[1:] > badness[0]).all() and (np.diff(badness) > 0).mean() >= _STEADY:
            better, other = ("higher", "max") if is_min else ("lower", "min")
            yield (
                f'{scheduler.name} has mode="{scheduler.metric_mode}" and keeps cutting the rate, '
                f"while its metric goes steadily from {metrics[0]:.4g} to {metrics[-1]:.4g}. "
                f'If {better} is better, pass mode="{other}". Otherwise the rule is right, and '
                "the model has only got worse since its first evaluation."
            )


def from_rates(column: RateColumn) -> Remarks:
    validation, cuts = column.observation.validation, _cuts(column.rows)
    if column.observation.intended or validation is None or len(cuts) < _FEWEST_CUTS:
        return
    if len(validation.values) >= _FEWEST_METRICS and (np.diff(validation.values) < 0).all():
        yield (
            f"The rate is cut {len(cuts)} times, while the validation loss improves at every "
            "evaluation. If a plateau rule makes those cuts, check its mode and its metric."
        )


def _cuts(rows: Rows) -> list[int]:
    """The rows at which the rate falls, if it always does so by the same factor."""
    moves = patterns.changes(rows)
    falls = moves[rows.rates[moves] < rows.rates[moves - 1]]
    factors = rows.rates[falls] / rows.rates[falls - 1]
    is_cut = factors < 1 - _LEAST_CUT
    # The last cut may stop short at a floor.
    is_even = len(falls) > 1 and np.ptp(factors[:-1]) < _LEAST_CUT and is_cut[:-1].all()
    return falls.tolist() if is_even else []


RULE = Rule(CODE, __doc__, Role.SEPARATE, from_facts=from_facts, from_rates=from_rates)
