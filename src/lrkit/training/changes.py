"""From a request to cool down or to switch, to a change in the run's history."""

from __future__ import annotations

import math
from fractions import Fraction

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import hold, ramp
from lrkit.stored.control import Request
from lrkit.stored.state import Change, History
from lrkit.training.arguments import Resolved
from lrkit.training.clock import Clock
from lrkit.training.history import with_change
from lrkit.training.values import same, scheduled


def changed_history(
    request: Request, resolved: Resolved, clock: Clock, share: Fraction = Fraction(1)
) -> History:
    """The history in which the run follows `request` from the clock's position on.

    Args:
        request: What to follow.
        resolved: What the run follows so far.
        clock: Where it stands.
        share: The share of a cool-down's updates that this optimizer makes.
    """
    request.schedule.to_dict()  # it has to go into the state, so this refuses a custom one
    run, schedule = resolved.run, request.schedule
    if run.is_timed and clock.elapsed >= (run.total or 0):
        raise ScheduleError("The run's duration is used up, so there is no time left.")
    change = Change(
        position=clock.reached,
        updates=max(clock.updates, 0),
        schedule=_cool_down(schedule, resolved, clock, share) if request.cools_down else schedule,
        ends_run=request.cools_down,
        total=None if run.total is None else int(run.total),
        update_size=Fraction(clock.usual_distance()) if run.is_timed else None,
        elapsed=clock.elapsed,
    )
    return with_change(resolved.history, _with_its_end(change, resolved))


def _cool_down(asked: Schedule, resolved: Resolved, clock: Clock, share: Fraction) -> Schedule:
    """The ramp with its length in units that stay right, whatever happens to the run later."""
    run, length = resolved.run, units.period("length", asked._args["length"])
    written: int | float | str = length.written
    if length.unit == units.SHARE and (end := resolved.rates.curve.steps):
        written = run.spelled(math.ceil(length.amount * end))
    elif length.unit == units.UPDATES.name:
        updates = length.amount
        if share != 1:  # rounded down, so that the fastest optimizer does not wait at a rate of 0
            written = max(math.floor(updates * share), 1)
            updates = Fraction(written)
        if not run.is_timed and clock.distance is None and clock.usual_distance() > 0:
            written = run.spelled(math.ceil(updates * clock.usual_distance()))
    return ramp(written, end=asked._args["end"], shape=asked._args["shape"])


def _with_its_end(change: Change, resolved: Resolved) -> Change:
    """Try the change out, and settle whether the run ends with it."""
    rates = scheduled(resolved.rates.spec, resolved.run, with_change(resolved.history, change))
    curve, room = rates.curve, rates.changes[-1].frame.room
    if room == 0:
        raise ScheduleError(
            "The run has no length left for this schedule. Give it a length of its own."
        )
    if room is None or change.schedule._plan.size is None:
        return change
    now, last = curve(change.position), curve(change.position + math.ceil(room))
    if change.ends_run and last > now and not same(last, now):  # cooling never warms
        return change.but(schedule=hold(change.schedule._args["length"]))
    return change if last else change.but(ends_run=True)  # nothing is learned at a rate of 0
