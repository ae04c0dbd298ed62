"""The run begins at the optimizer's own rate, and only then joins its schedule.

The scheduler sets no rate until it is first stepped, or was moved to a resumed position without
setting one. An update or two at up to twice the peak get only a note.

Example: a Noam scheduler is called after `optimizer.step()`, and the optimizer was built with
`lr=1`. The first update runs at over a thousand times the peak.

Fix: set the rate before the first update. To resume, load the scheduler's state and the
optimizer's.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.schedulers import foreseen_scheduler

CODE = "first-rate"


FAR_ABOVE = 2  # times the peak; a first update at the peak itself does little harm
_DROP = 4  # the first rate is this many times the second, or its fall this many times the next
_FEWEST_RISES = 3
_HARMLESS_UPDATES = 2


def from_facts(observation: Observation) -> Remarks:
    """A scheduler that stands at a later position, while the optimizer has its base rate."""
    scheduler, base = foreseen_scheduler(observation), max(observation.base_rates, default=0)
    if not (scheduler and scheduler.start > 1 and base and len(scheduler.future_rates) > 2):
        return
    first, second, third = (max(rates) for _, rates in scheduler.future_rates[:3])
    fall = first - second
    if (
        first == base
        and fall > tuning.NEGLIGIBLE_OF_RATE * base
        and fall > _DROP * abs(second - third) > 0
    ):
        yield Finding(
            CODE,
            {"value": first},
            f"{scheduler.name} stands at step {scheduler.start}, but the rate is the optimizer's "
            f"own {first:g} until its next step, which gives {second:.4g}.",
            "Setting last_epoch, or loading only the scheduler's state, sets no rate.",
            "Load the optimizer's state too, or pass last_epoch= when the scheduler is built.",
        )


def from_rates(column: RateColumn) -> Remarks:
    """A first rate above the warmup that follows it."""
    observation = column.observation
    rows, live, intended = observation.rows, observation.live, observation.intended
    moves = patterns.changes(rows)
    if len(moves) <= _FEWEST_RISES or rows.steps[0] > 1:
        return
    first, updates, later = float(rows.rates[0]), int(moves[0]), rows.rates[moves[0] :]
    is_warmup = (np.diff(rows.rates[moves[: _FEWEST_RISES + 1]]) > 0).all()
    if not (is_warmup and first > _DROP * later[0] and first >= later.max() > 0):
        return
    if intended and not rows[:1].far(intended.rate)[0]:
        return
    # Only the first stair of a warmup, and no longer: a whole phase at one rate may be meant.
    if updates > moves[1] - moves[0] + 1:
        return
    who = (
        "The first update uses"
        if updates == 1
        else f"Up to step {rows.steps[updates - 1]:.12g}, updates use"
    )
    finding = Finding(
        CODE,
        {"value": first},
        f"{who} a rate of {first:g}, and only then does the warmup begin, at {later[0]:.4g}.",
        "The scheduler sets no rate until it is first stepped, so the optimizer's is used.",
        "Set the rate before optimizer.step(), or build the optimizer with its first rate.",
    )
    scheduler = foreseen_scheduler(observation)
    future = [max(rates) for _, rates in scheduler.future_rates[1:]] if scheduler else []
    peak = max([later.max(), *future])
    has_peak = bool(future) or later.argmax() < len(later) - 1
    # A log's lone first row may be a misprint, and a trial does not know the loop's order.
    is_sure = live is not None and has_peak and first > FAR_ABOVE * peak
    is_fault = (is_sure or updates > _HARMLESS_UPDATES) and not (live and live.is_trial)
    yield finding if is_fault else finding.message


RULE = Rule(
    CODE,
    __doc__,
    Role.SEPARATE,
    from_facts=from_facts,
    from_rates=from_rates,
    is_certain_midway=True,
)
