"""A steered run's whole curve as one schedule, for the record that `lrkit check` reads."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve, uses_unit
from lrkit.schedule.curve import Curve
from lrkit.schedule.primitives import chain
from lrkit.schedule.timeline import Timeline
from lrkit.training.course import Course, before_changes
from lrkit.training.track import PRECISION, RATE, Track

_COMPARED_POSITIONS = 200


def as_schedule(rates: Track, run: Timeline, course: Course) -> Schedule | None:
    """The schedule that gives the rate's curve over the sizes of `as_sizes`, if there is one.

    There is none where the clock moved the position, or where lengths in epochs stood for
    different numbers of updates.
    """
    schedule = rates.declared.schedule
    if run.is_timed or (course.marks and uses_unit(schedule, units.EPOCHS)):
        return None
    if not rates.legs:
        return schedule
    end = rates.curve.steps
    try:
        whole = _with_changes(before_changes(schedule, run, course), rates, run)
        steered_run = replace(run, total=None if end is None else Fraction(end))
        curve, _ = resolve(whole, steered_run, rates.curve.peak, RATE)
    except ScheduleError:  # so many changes that it nests too deep
        return None
    return whole if _agree(curve, rates.curve) else None


def _with_changes(schedule: Schedule, rates: Track, run: Timeline) -> Schedule:
    # Inside a chain with a length, shares are of that length, whatever the run's is now.
    if (total := rates.legs[0].change.total) is not None:
        schedule = chain(schedule, length=run.spelled(total))
    for change, frame, _, end in rates.legs:
        past = schedule.until(run.spelled(change.position))
        plan = change.schedule._plan
        needs_length = plan.size is None or units.SHARE in plan.units
        if needs_length and frame.whole is not None and frame.whole >= (end or 0):
            schedule = chain(past, change.schedule, length=run.spelled(math.ceil(frame.whole)))
        else:
            schedule = chain(past, change.schedule)
    if change.ends_run and needs_length and end is not None:
        return schedule.until(run.spelled(end))
    return schedule


def _agree(one: Curve, other: Curve) -> bool:
    starts = [phase.start for phase in other.phases]
    end = other.steps or 2 * starts[-1] + _COMPARED_POSITIONS
    positions = [*starts, *np.linspace(0, end - 1, _COMPARED_POSITIONS).round()]
    return np.allclose(one(positions), other(positions), rtol=PRECISION, atol=0)


def as_sizes(sizes: Mapping[str, Any], rates: Track, run: Timeline) -> dict[str, Any]:
    """The keywords that give the run's length and units, with the end that it has now."""
    if run.is_timed:
        return {**sizes, units.SECONDS.length_keyword: run.spelled(int(run.total or 0))}
    if not rates.legs:
        return dict(sizes)
    kept = {name: size for name, size in sizes.items() if name not in units.LENGTH_KEYWORDS}
    if units.EPOCHS.name in run.updates_per:
        kept.setdefault("steps_per_epoch", float(run.updates_per[units.EPOCHS.name]))
    if rates.curve.steps is not None:
        kept[units.UNITS[run.axis].length_keyword] = rates.curve.steps
    return kept
