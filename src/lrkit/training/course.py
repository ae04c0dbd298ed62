"""What has happened to a run that its code does not say, and the curves that follow from it.

A run's course is data in the scheduler's state, so the unedited script resumes onto it. It holds
the changes made by `switch` and `cool_down`, and the places where an epoch's length changed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from lrkit.errors import MissingArgument, ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, lay_out, uses_unit
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Frame
from lrkit.schedule.nodes import Combine, Hold, Node, Warp, joined
from lrkit.schedule.primitives import chain
from lrkit.schedule.timeline import Timeline
from lrkit.schedule.units import EPOCHS, UPDATES, Quantity

# A loader that grows leaves a mark at every epoch. Only the past depends on the older ones.
MAX_MARKS = 100


class EpochMark(NamedTuple):
    """At `position`, this many `epochs` were finished."""

    position: int
    epochs: Fraction


@dataclass(frozen=True)
class Change:
    """From `position` on, the learning rate follows `schedule`.

    Attributes:
        position: Where the change was made.
        updates: How many updates were finished there.
        schedule: What follows. Its ramps start at the value there.
        ends_run: Whether the run ends with this schedule, however long it was going to be.
        total: The length that the run had been given at the time.
        update_size: In a run with a duration, the time that an update takes.
        elapsed: In such a run, the time that was used.
    """

    position: int
    updates: int
    schedule: Schedule
    ends_run: bool
    total: int | None
    update_size: Fraction | None = None
    elapsed: int = 0


@dataclass(frozen=True)
class Course:
    """The events of a run, in their order.

    Attributes:
        changes: The changes of schedule.
        marks: The places from which epochs had another length.
        requests: The identifiers of the requests in the control file that were carried out.
        update_size: As `Change.update_size`, for the schedules in the code.
    """

    changes: tuple[Change, ...] = ()
    marks: tuple[EpochMark, ...] = ()
    requests: tuple[str, ...] = ()
    update_size: Fraction | None = None


def marked(course: Course, mark: EpochMark, run: Timeline) -> Course:
    """The course in which `mark` holds, and later epochs have the length that `run` gives."""
    if run.axis != UPDATES.name or EPOCHS.name not in run.updates_per:
        return course
    marks = [
        each for each in course.marks if each.position < mark.position and each.epochs < mark.epochs
    ]
    per_epoch = run.updates_per[EPOCHS.name]
    is_expected = _in_even_epochs(marks, per_epoch, mark.position) == mark.epochs * per_epoch
    if mark.position and mark.epochs and not is_expected:
        marks.append(mark)
    return replace(course, marks=tuple(marks[-MAX_MARKS:]))


def resized(course: Course, size: Fraction) -> Course:
    """The course in which an update has this size, for the schedule that is now in force."""
    if not course.changes:
        return replace(course, update_size=size)
    *earlier, last = course.changes
    return replace(course, changes=(*earlier, replace(last, update_size=size)))


def with_update_size(run: Timeline, size: Fraction | None) -> Timeline:
    """The run in which one update moves the position by `size`, if that is given."""
    if size is None:
        return run
    return replace(run, updates_per=run.updates_per | {run.axis: 1 / size})


def first_curve(
    schedule: Schedule, peak: float, name: str, run: Timeline, course: Course
) -> tuple[Curve, list[str]]:
    """The curve of a schedule in the code, before any change, and the doubts about it."""
    run = with_update_size(run, course.update_size)
    if course.changes:  # a later change of the run's length leaves the past as it was
        as_then = replace(run, total=_fraction(course.changes[0].total))
        with suppress(MissingArgument):  # the run had no length, but an edited schedule needs one
            return _laid_out(schedule, peak, name, as_then, course)
    return _laid_out(schedule, peak, name, run, course)


def _laid_out(
    schedule: Schedule, peak: float, name: str, run: Timeline, course: Course
) -> tuple[Curve, list[str]]:
    if course.marks and uses_unit(schedule, EPOCHS) and EPOCHS.name in run.updates_per:
        return _over_uneven_epochs(schedule, peak, name, run, course.marks)
    return lay_out(schedule, run, peak, name)


def _fraction(length: int | None) -> Fraction | None:
    return None if length is None else Fraction(length)


# Epochs of several lengths. The schedule is laid out as if every epoch had today's length, and
# each stretch of the real run is then mapped onto the same epochs of that even run.


def _in_even_epochs(
    marks: Sequence[EpochMark], per_epoch: Fraction, position: Fraction | int
) -> Fraction:
    """The position in the even run that is as many epochs in as `position` is in the real one."""
    before = EpochMark(0, Fraction(0))
    for mark in marks:
        if position < mark.position:
            share = Fraction(position - before.position, mark.position - before.position)
            return (before.epochs + share * (mark.epochs - before.epochs)) * per_epoch
        before = mark
    return before.epochs * per_epoch + position - before.position


@dataclass(frozen=True)
class _EvenRun(Timeline):
    """The even run. A length in updates ends at the update of that number in the real one."""

    marks: Sequence[EpochMark]

    def convert(self, length: Quantity) -> Fraction:
        updates = super().convert(length)
        if length.unit == EPOCHS.name or updates < 0:
            return updates
        return _in_even_epochs(self.marks, self.updates_per[EPOCHS.name], updates)


def _over_uneven_epochs(
    schedule: Schedule, peak: float, name: str, run: Timeline, marks: Sequence[EpochMark]
) -> tuple[Curve, list[str]]:
    per_epoch = run.updates_per[EPOCHS.name]
    total = run.total
    if total is not None:
        total = Fraction(math.ceil(_in_even_epochs(marks, per_epoch, total)))
    even, doubts = lay_out(schedule, _EvenRun(run.axis, total, run.updates_per, marks), peak, name)

    starts = [(0, 0), *((mark.position, math.ceil(mark.epochs * per_epoch)) for mark in marks)]
    parts: list[tuple[float, Node]] = [
        (real, Warp(even._node, shift, (next_real - real, max(next_shift - shift, 1))))
        for (real, shift), (next_real, next_shift) in pairwise(starts)
    ]
    real, shift = starts[-1]
    parts.append((real, Warp(even._node, shift)))
    steps = None if even.steps is None else max(even.steps - shift + real, 0)
    return replace(even, _node=joined(parts), steps=steps), doubts


# Changes of schedule.


class Split(NamedTuple):
    """The two sides of `chain(past.until(position), *rest)`."""

    past: Schedule
    rest: Schedule


def split_at(schedule: Schedule, position: int, run: Timeline) -> Split | None:
    """The sides of a schedule that is written as a change at this very position, if it is."""
    if schedule._kind != "chain" or "length" in schedule._args:
        return None
    cut, *rest = schedule._args["parts"]
    if cut._kind != "until" or not rest:
        return None
    try:
        length = cut._plan.size(Frame(run, "lr", peak=None, whole=run.total, room=run.total))
    except ScheduleError:
        return None
    if math.ceil(length) != position:
        return None
    past = cut._args["schedule"]
    if "peak" in schedule._args:
        past = chain(past, peak=schedule._args["peak"])
    return Split(past, chain(*rest))


def before_changes(schedule: Schedule, run: Timeline, course: Course) -> Schedule:
    """The rate's schedule in the code, less the parts that have become changes of course."""
    for change in reversed(course.changes[1:]):
        split = split_at(schedule, change.position, run)
        if split is not None and split.rest == change.schedule:
            schedule = split.past
    return schedule


class Leg(NamedTuple):
    """A change in its place: its frame, and where the run ended before and after it."""

    change: Change
    frame: Frame
    old_end: int | None
    end: int | None


def legs_of(course: Course, run: Timeline, first_end: int | None) -> list[Leg]:
    """Place each change, in a run that was going to end at `first_end`."""
    legs: list[Leg] = []
    planned = end = first_end  # a cool-down moves the end, but not the plan that a switch fills
    totals = [*(_fraction(change.total) for change in course.changes[1:]), run.total]
    for change, total in zip(course.changes, totals, strict=False):
        if total is not None and total != change.total:
            planned = int(total)
        frame = Frame(
            with_update_size(run, change.update_size),
            "lr",
            peak=None,
            whole=_fraction(planned),
            room=None if planned is None else Fraction(max(planned - change.position, 0)),
            origin=Fraction(change.position),
        )
        old_end, end = end, planned
        if (size := change.schedule._plan.size) is not None:
            frame = frame.but(room=size(frame))
            own_end = change.position + math.ceil(frame.rest())
            if change.ends_run:
                end = own_end
            elif planned is not None:
                end = planned = max(planned, own_end)
        legs.append(Leg(change, frame, old_end, end))
    return legs


def steered(
    curve: Curve, legs: Sequence[Leg], peak: float, is_own: bool
) -> tuple[Curve, list[str]]:
    """A learning rate's curve with every change made, and the doubts about the last.

    Args:
        curve: The curve before any change.
        legs: The changes.
        peak: The peak that the changes' levels refer to.
        is_own: Whether it is the curve of a group with its own schedule. That follows the changes
            in proportion to its peak, but is neither unfrozen nor warmed by a cool-down.
    """
    doubts: list[str] = []
    if is_own and legs and _is_frozen(curve):
        return replace(curve, steps=legs[-1].end), doubts
    scale = 1.0
    if curve.peak and peak:
        scale = curve.peak / peak
    for change, frame, _, end in legs:
        doubts.clear()  # only the last change is in force
        entry = curve(change.position) / scale
        frame = frame.but(peak=peak, entry=entry, doubts=doubts)
        plan = change.schedule._plan
        node = plan.build(plan.enter(frame))
        if is_own and change.ends_run and end and node.at(end - change.position, math) > entry:
            node = Hold(entry)
        if scale != 1:
            node = Combine(mul, node, Hold(scale))
        curve = replace(
            curve,
            _node=joined([(0, curve._node), (change.position, node)]),
            steps=end,
            _label=f"{curve._label}, then {change.schedule!r}",
        )
    return curve, doubts[:1]


def _is_frozen(curve: Curve) -> bool:
    """Whether the curve is 0 throughout."""
    return not any(motions or curve(math.ceil(start)) for start, motions in curve._node.segments())


def following(curve: Curve, legs: Sequence[Leg]) -> Curve:
    """The curve of a value other than the rate, with what is left of it fitted to each new end."""
    for change, _, old_end, end in legs:
        node, start = curve._node, change.position
        if end is not None and end > start:
            stop = last_boundary(curve)
            fills_the_run = old_end is not None and stop >= old_end
            if old_end is not None:
                stop = min(stop, old_end)
            if stop > start and stop != end and (fills_the_run or stop > end):
                rest = Warp(node, shift=start, stretch=(end - start, stop - start))
                node = joined([(0, node), (start, rest)])
        curve = replace(curve, _node=node, steps=end)
    return curve


def last_boundary(curve: Curve) -> int:
    """Where the curve's last phase begins. A curve that has an end holds its value from there."""
    return math.ceil(curve._node.segments()[-1].start)


def mark_at(position: int, epochs: float | Fraction) -> EpochMark:
    """A mark from a count of epochs that may be a float."""
    return EpochMark(position, units.exact(float(epochs)))
