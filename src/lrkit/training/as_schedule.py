"""A run's curve as one schedule, for the run record that `lrkit check` reads."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve, uses_unit
from lrkit.schedule.inspect import same_curve
from lrkit.schedule.primitives import chain, hold
from lrkit.stored.record import Stage
from lrkit.stored.state import RATE
from lrkit.training.arguments import Resolved
from lrkit.training.history import before_changes

_FINEST_SHIFT = 10**6  # parts of an update


def stage_of(resolved: Resolved, sizes: Mapping[str, Any], since: int, factor: float) -> Stage:
    """What the rate follows from update `since` on, in a run that was given these `sizes`."""
    rates = resolved.rates
    own = {index: rates.spec.own_schedule(index) for index in range(len(rates.groups))}
    is_as_written = not (resolved.history.changes or resolved.history.spreads)
    return Stage(
        schedule=as_schedule(resolved),
        peak=rates.curve.peak,
        run=_sizes(sizes, resolved),
        since=since,
        factor=factor,
        group_peaks=[each or 0.0 for each in rates.peaks()],
        group_schedules={
            index: each if is_as_written else None for index, each in own.items() if each
        },
    )


def as_schedule(resolved: Resolved) -> Schedule | None:
    """A schedule that gives the rate's curve, from the last change of the run's size on.

    There is none where the clock moved the position.
    """
    rates, run, history = resolved.rates, resolved.run, resolved.history
    schedule = rates.spec.schedule
    is_uneven = history.boundaries and uses_unit(schedule, units.EPOCHS)
    if run.is_timed:
        return None
    if not (history.changes or history.spreads or is_uneven):
        return schedule
    starts = [each.position for each in history.spreads] + [b.position for b in history.boundaries]
    end = rates.curve.steps
    to_the_end = replace(run, total=None if end is None else Fraction(end))
    with suppress(ScheduleError):  # so many changes that it nests too deep
        for first in _first_schedules(before_changes(schedule, run, history), resolved):
            whole = _with_changes(first, resolved) if rates.changes else first
            curve, _ = resolve(whole, to_the_end, rates.curve.peak, RATE)
            if same_curve(curve, rates.curve, max(starts, default=0)):
                return whole
    return None


def _first_schedules(schedule: Schedule, resolved: Resolved) -> Iterator[Schedule]:
    """The schedule, and then what is left of it if it was spread evenly since some position."""
    yield schedule
    history = resolved.history
    until = history.changes[0].position if history.changes else math.inf
    spreads = [each for each in history.spreads if each.position <= until]
    left = Fraction(1)  # of what was left at a spread, the share that is left at the last one
    for index in reversed(range(len(spreads))):
        spread, last = spreads[index], spreads[-1]
        old, new, end = spread.before.total, spread.after.total, last.after.total
        if not (old and new and end) or min(old, new) <= spread.position or end <= last.position:
            return
        if spread is not last:
            left *= Fraction(new - spreads[index + 1].position, new - spread.position)
        rest = (old - spread.position) * left
        done = (old - rest).limit_denominator(_FINEST_SHIFT)
        tail = chain(schedule, length=old).stretch(done.denominator).shift(done.numerator)
        tail = tail.stretch(float((end - last.position) / (rest * done.denominator)))
        past = schedule.until(last.position) if schedule._plan.peak else hold(last.position)
        yield chain(past, tail.until(end - last.position))


def _with_changes(schedule: Schedule, resolved: Resolved) -> Schedule:
    run, changes = resolved.run, resolved.rates.changes
    # Inside a chain with a length, shares are of that length, whatever the run's is now.
    if (total := changes[0].change.total) is not None:
        schedule = chain(schedule, length=run.spelled(total))
    for placed in changes:
        change, whole, end = placed.change, placed.frame.whole, placed.end
        past, plan = schedule.until(run.spelled(change.position)), change.schedule._plan
        needs_length = plan.size is None or units.SHARE in plan.units
        if needs_length and whole is not None and whole >= (end or 0):
            schedule = chain(past, change.schedule, length=run.spelled(math.ceil(whole)))
        else:
            schedule = chain(past, change.schedule)
    if change.ends_run and needs_length and end is not None:
        return schedule.until(run.spelled(end))
    return schedule


def _sizes(sizes: Mapping[str, Any], resolved: Resolved) -> dict[str, Any]:
    """The keywords that give the run's length and units, with the end that it has now."""
    run, history, end = resolved.run, resolved.history, resolved.rates.curve.steps
    if run.is_timed:
        return {**sizes, units.SECONDS.length_keyword: run.spelled(int(run.total or 0))}
    if not (history.changes or history.boundaries):
        return dict(sizes)
    kept = {name: size for name, size in sizes.items() if name not in units.LENGTH_KEYWORDS}
    if units.EPOCHS.name in run.updates_per:
        kept.setdefault("steps_per_epoch", float(run.updates_per[units.EPOCHS.name]))
    if end is not None:
        kept[units.UNITS[run.axis].length_keyword] = end
    return kept
