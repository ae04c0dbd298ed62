"""How code that was edited between a save and a resume meets the saved changes of course.

Such a change overrides the schedule in the code. But a schedule that was edited into
`chain(old.until(position), ...)`, with the checkpoint's position, says what is to follow from
there. The rest of that chain becomes one more change, so it starts at the run's real value.
"""

import json
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.timeline import Timeline
from lrkit.training.course import Change, Course, legs_of, split_at
from lrkit.training.state import State, schedule_as_json


def saved_schedule(saved: State) -> Schedule | None:
    """The learning rate's schedule in the saved run, unless it was custom or not from lrkit."""
    try:
        return from_dict(json.loads(saved.schedule))
    except (ScheduleError, AttributeError):
        return None


def is_edited(schedule: Schedule, saved: State) -> bool:
    """Whether the saved run had another schedule. Two custom ones cannot be told apart."""
    return schedule_as_json(schedule) != saved.schedule and schedule != saved_schedule(saved)


def resumed_course(course: Course, schedule: Schedule, run: Timeline, saved: State) -> Course:
    """The course with the saved changes, and with the one that an edited `schedule` makes."""
    changes = course.changes[: len(saved.course.changes)]
    course = replace(course, changes=changes)
    if not changes or not is_edited(schedule, saved):
        return course
    split = split_at(schedule, saved.position, run)
    if split is None:
        return course
    change = Change(
        position=saved.position,
        updates=saved.updates,
        schedule=split.rest,
        ends_run=run.total is None and split.rest._plan.size is not None,
        total=_saved_total(saved, run),
        update_size=changes[-1].update_size,
        elapsed=saved.elapsed,
    )
    earlier = (each for each in changes if each.position <= saved.position)
    return replace(course, changes=(*earlier, change))


def _saved_total(saved: State, run: Timeline) -> int | None:
    """The length that the saved run had been given, which may be newer than its last change."""
    first, last = saved.course.changes[0], saved.course.changes[-1]
    if last.ends_run:
        return last.total
    if last.total is not None:
        with suppress(ScheduleError):
            as_then = replace(run, total=Fraction(last.total))
            if legs_of(saved.course, as_then, first.total)[-1].end == saved.steps:
                return last.total
    return saved.steps


def is_length_overridden(last: Change, end: int | None, run: Timeline) -> bool:
    """Whether the code has a new length, but the `last` change ends the run before it, at `end`."""
    if not last.ends_run or run.total is None or end is None:
        return False
    return run.total != last.total and run.total > end
