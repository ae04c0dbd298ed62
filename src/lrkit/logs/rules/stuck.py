"""The rate stands still where a schedule should move it.

The scheduler is never stepped, belongs to an optimizer that was replaced, or is given a metric as
its position. Or other code sets the rate after it. With no schedule and no scheduler to go by, a
constant rate is taken as meant, unless it is 0.

Example: the optimizer is built again when layers are unfrozen, and the scheduler goes on driving
the old one.

Fix: build the scheduler after the optimizer that trains, step it after each `optimizer.step()`, and
remove whatever else writes `group["lr"]`.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from lrkit.logs.findings import STEP_ONCE, Finding, counted
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import roundest
from lrkit.logs.live import LiveRun, Stepping
from lrkit.logs.log import Floats
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import Cause, Deviation, Proposals
from lrkit.logs.views.schedulers import is_about, keeps_time, own_schedulers, stepped_schedulers

CODE = "stuck"


FEWEST_IDLE_UPDATES = 20  # a shorter run may simply have ended before its first epoch did
_FEWEST_STUCK_ROWS = 3
_PLACES_TRIED = 1000  # between two rows
_FINEST_USUAL_ROUNDING = 1e-6  # a 0 that is rounded more coarsely may be a real, small rate
# A position goes back only when a run starts over. A metric does so in many of the calls.
_FEWEST_BACKWARD_CALLS, _BACKWARD_SHARE = 3, 0.3


def _finding(value: float, at_step: int | None = None, is_on_schedule: bool = True) -> Finding:
    """`is_on_schedule` says whether the schedule has this rate where the log stops moving."""
    value = float(f"{value:.7g}")
    detail: dict[str, Any] = {"value": value}
    evidence = f"The rate is {value:g} in every row"
    if at_step is not None:
        detail["at_step"] = at_step
        evidence = f"The rate is {value:g} from update {at_step} on"
    evidence += "." if value else ", so nothing is learned."
    if is_on_schedule:
        reason = "Usually scheduler.step() is not called, or it drives another optimizer."
        return Finding(CODE, detail, evidence, reason, f"{STEP_ONCE}.")
    reason = (
        "Usually other code or a loaded checkpoint sets the rate, or the log shows a setting and "
        "not the live rate."
    )
    fix = 'Remove whatever writes group["lr"], and log optimizer.param_groups[0]["lr"].'
    return Finding(CODE, detail, evidence, reason, fix)


def from_facts(observation: Observation) -> Remarks:
    """The reason why the rate never moved, if a scheduler was meant to move it."""
    live, stepped = observation.live, stepped_schedulers(observation)
    if live is None or not observation.columns:
        return
    columns = observation.columns.values()
    rate = max(float(rows.rates[-1]) for rows in columns)
    finding = partial(Finding, CODE, {"value": rate})
    for each in stepped:
        fewest = _FEWEST_BACKWARD_CALLS if keeps_time(each.moves) else 1
        if each.backward_calls >= max(fewest, each.calls * _BACKWARD_SHARE) and each.calls > 2:
            yield finding(
                f"{each.name}.step() is given a number that does not count up, and takes it for "
                "its position.",
                "Only a plateau scheduler takes a metric, such as the validation loss.",
                "Call scheduler.step() with no argument.",
            )
    if any(np.ptp(rows.rates) for rows in columns):
        return
    # The last call came after the last update, and a trainer may hold back one more.
    if len(stepped) == 1 and live.updates and stepped[0].shape.first_move < stepped[0].steps - 2:
        yield finding(
            f"{stepped[0].name} was stepped {counted(stepped[0].calls, 'time')} and should "
            f"have moved the rate, but every update used {rate:g}.",
            "Something sets the rate again after the scheduler, or a wrapper's groups are no "
            "longer those of the optimizer inside it.",
            "Remove the assignment to group['lr'], or give the scheduler the inner optimizer.",
        )
    for each in () if stepped else filter(_would_move, live.schedulers):
        if each.is_elsewhere:
            yield finding(
                f"{each.name} belongs to an optimizer that is no longer used. The one that makes "
                f"the updates has no scheduler, and its rate stays at {rate:g}.",
                "The optimizer was built again after the scheduler, as when layers are unfrozen.",
                "Build the scheduler after the optimizer that trains, or add the new layers to "
                "the old one with optimizer.add_param_group.",
            )
        elif live.updates >= FEWEST_IDLE_UPDATES and not _may_be_due(each, observation, live):
            yield finding(
                f"{each.name}.{each.method}() was never called in {live.updates:,} updates, so "
                f"the rate stayed at {rate:g}.",
                "The script builds a scheduler and does not step it. Lightning steps it only if "
                "configure_optimizers returns it, and never under manual optimization.",
                f"Call scheduler.{each.method}() after each optimizer.step(), or after each epoch "
                "if its lengths count epochs.",
            )


def _would_move(scheduler: Stepping) -> bool:
    """Whether stepping it would change the rate. One that follows a metric is taken to."""
    return not scheduler.future_rates or math.isfinite(scheduler.shape.first_move)


def _may_be_due(scheduler: Stepping, observation: Observation, live: LiveRun) -> bool:
    """Whether its first step may rightly be still to come, at the end of the first epoch."""
    if live.has_ended:
        return False
    shape, length = scheduler.shape, observation.length
    if length and is_about(shape.decay_end, length - live.start):
        return False
    # A warmup over a few epochs may begin at 0.
    return observation.rows.top > 0 or shape.warmup_end < FEWEST_IDLE_UPDATES


def _never_moved(deviation: Deviation) -> Proposals:
    """The scheduler is never stepped, or other code overwrites its rate."""
    rows = deviation.rows
    value = float(rows.rates[0])
    if deviation.peak_is_open or np.ptp(rows.rates) or (len(rows) == 1 and value):
        return
    is_first_rate = abs(deviation.intended.rate(np.zeros(1))[0] - value) <= rows.slack[0]
    finding = _finding(value, None, is_first_rate)
    yield Proposal(Cause(finding), lambda updates: np.full(updates.shape, value))


def _stopped_moving(deviation: Deviation) -> Proposals:
    """The rate follows the schedule for a while, and then stands still."""
    rows, rate = deviation.rows, deviation.intended.rate
    moves = patterns.changes(rows)
    if deviation.peak_is_open or not len(moves) or moves[-1] > len(rows) - _FEWEST_STUCK_ROWS:
        return
    first, value, slack = int(moves[-1]), float(rows.rates[-1]), rows.slack[-1]
    if abs(value - deviation.intended.peak) <= slack or not rows[first:].far(rate).any():
        return  # a warmup and then the peak for ever is a schedule of its own
    before, after = rows.steps[first - 1 : first + 1]
    between = np.maximum(np.linspace(before - 1, after + 1, _PLACES_TRIED).round(), 0)
    with_value = between[np.abs(rate(between) - value) <= slack]
    if not len(with_value):
        at_step, edge = roundest(before, after), (before + after) / 2 + rows.offsets[0]
    elif with_value[-1] == between[-1] > with_value[0] + 1:
        return  # the schedule holds this rate too, so the log is only late to leave it
    else:
        at_step, edge = int(with_value[0]), with_value[0]

    def stopped(updates: Floats) -> Floats:
        return np.where(updates < edge, rate(updates), value)

    finding = _finding(value, at_step, len(with_value) > 0)
    yield Proposal(Cause(finding), stopped, tuning.RARE_FAULT)


def from_rates(column: RateColumn) -> Remarks:
    rows, observation = column.rows, column.observation
    foreseen = [each for each in own_schedulers(observation) if each.is_foreseen]
    if any(map(_would_move, foreseen)) and not observation.is_over:
        return  # the counts tell whether its turn is still to come
    if not rows.top and rows.last > 1 and rows.slack.max() < _FINEST_USUAL_ROUNDING:
        yield _finding(0.0)
    elif np.ptp(rows.rates) == 0 and len(rows) > 1:
        yield (
            "The rate never changes. Unless that is meant, or a plateau rule has yet to act, the "
            "scheduler is stuck."
        )


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    from_facts=from_facts,
    against_schedule=(_never_moved, _stopped_moving),
    from_rates=from_rates,
    alternative="a rate that is stuck",
    is_certain_midway=True,
    is_specific=False,
)
