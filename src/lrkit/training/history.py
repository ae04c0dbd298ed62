"""The curves that follow from a run's `History`: its changes of course and its epochs' sizes.

The history is data in the scheduler's state, so the unedited script resumes onto it.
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
from lrkit.schedule.base import Schedule, lay_out, uses_unit
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Frame
from lrkit.schedule.inspect import last_boundary
from lrkit.schedule.nodes import Combine, Hold, Node, Warp, joined
from lrkit.schedule.primitives import chain
from lrkit.schedule.timeline import Timeline
from lrkit.schedule.units import EPOCHS, UPDATES, Quantity
from lrkit.stored.state import Change, EpochBoundary, History, Spread
from lrkit.training.spreading import spread_curve

# A loader that grows leaves a boundary at every epoch. Only the past depends on the older ones.
MAX_BOUNDARIES = 100
_START = EpochBoundary(0, Fraction(0))


def with_boundary(history: History, boundary: EpochBoundary, run: Timeline) -> History:
    """The history in which `boundary` holds, and later epochs have the length that `run` gives."""
    if run.axis != UPDATES.name or EPOCHS.name not in run.updates_per:
        return history
    position, epochs = boundary.position, boundary.epochs
    kept = [
        each for each in history.boundaries if each.position < position and each.epochs < epochs
    ]
    if position and epochs and epochs_at(kept, run.updates_per[EPOCHS.name], position) != epochs:
        kept.append(boundary)
    return history.but(boundaries=tuple(kept[-MAX_BOUNDARIES:]))


def with_speed(history: History, update_size: Fraction) -> History:
    """The history in which an update takes this time, for the schedule that is now in force."""
    if not history.changes:
        return history.but(update_size=update_size)
    *earlier, last = history.changes
    return history.but(changes=(*earlier, last.but(update_size=update_size)))


def with_change(history: History, change: Change) -> History:
    """The history with one more change, and without what lay after its position."""
    position = change.position
    earlier = (each for each in history.changes if each.position <= position)
    spreads = tuple(each for each in history.spreads if each.position <= position)
    return history.but(changes=(*earlier, change), spreads=spreads)


def with_update_size(run: Timeline, size: Fraction | None) -> Timeline:
    """The run in which one update moves the position by `size`, if that is given."""
    if size is None:
        return run
    return replace(run, updates_per=run.updates_per | {run.axis: 1 / size})


def first_curve(
    schedule: Schedule, peak: float, name: str, run: Timeline, history: History
) -> tuple[Curve, list[str]]:
    """The curve of a schedule in the code, before any change, and the warnings about it."""
    warnings: list[str] = []
    by_epochs = uses_unit(schedule, EPOCHS) and EPOCHS.name in run.updates_per

    def layout(run: Timeline, known_at: float) -> Curve:
        boundaries = [each for each in history.boundaries if each.position <= known_at]
        if boundaries and by_epochs:
            curve, warnings[:] = _over_uneven_epochs(schedule, peak, name, run, boundaries)
        else:
            curve, warnings[:] = lay_out(schedule, run, peak, name)
        return curve

    run, spreads = with_update_size(run, history.update_size), _spreads_after(history, -1)
    if history.changes:  # a later change of the run's length leaves the past as it was
        as_then = replace(run, total=_fraction(history.changes[0].total))
        with suppress(MissingArgument):  # the run had no length, but an edited schedule needs one
            return spread_curve(layout, as_then, spreads, by_epochs), warnings
    return spread_curve(layout, run, spreads, by_epochs), warnings


def _spreads_after(history: History, index: int) -> list[Spread]:
    """The spreads between the change at `index` and the next. -1 stands for the run's start."""
    edges = [-1, *(change.position for change in history.changes), math.inf]
    return [
        each for each in history.spreads if edges[index + 1] < each.position <= edges[index + 2]
    ]


def _fraction(length: int | None) -> Fraction | None:
    return None if length is None else Fraction(length)


# Epochs of several lengths. The schedule is laid out as if every epoch had today's length, and
# each stretch of the real run is then mapped onto the same epochs of that even run.


def epochs_at(
    boundaries: Sequence[EpochBoundary], per_epoch: Fraction, position: Fraction | int
) -> Fraction:
    """How many epochs are done at `position`, if those after the last boundary have this size."""
    before = _START
    for boundary in boundaries:
        if position < boundary.position:
            share = Fraction(position - before.position, boundary.position - before.position)
            return before.epochs + share * (boundary.epochs - before.epochs)
        before = boundary
    return before.epochs + (position - before.position) / per_epoch


@dataclass(frozen=True)
class _EvenRun(Timeline):
    """The even run. A length in updates ends at the update of that number in the real one."""

    boundaries: Sequence[EpochBoundary]

    def convert(self, length: Quantity) -> Fraction:
        updates, per_epoch = super().convert(length), self.updates_per[EPOCHS.name]
        if length.unit == EPOCHS.name or updates < 0:
            return updates
        return epochs_at(self.boundaries, per_epoch, updates) * per_epoch


def _over_uneven_epochs(
    schedule: Schedule, peak: float, name: str, run: Timeline, boundaries: Sequence[EpochBoundary]
) -> tuple[Curve, list[str]]:
    per_epoch, total = run.updates_per[EPOCHS.name], run.total
    if total is not None:
        total = Fraction(math.ceil(epochs_at(boundaries, per_epoch, total) * per_epoch))
    even_run = _EvenRun(run.axis, total, run.updates_per, boundaries)
    even, warnings = lay_out(schedule, even_run, peak, name)

    starts = [(each.position, math.ceil(each.epochs * per_epoch)) for each in (_START, *boundaries)]
    parts: list[tuple[float, Node]] = [
        (real, Warp(even._node, shift, (next_real - real, max(next_shift - shift, 1))))
        for (real, shift), (next_real, next_shift) in pairwise(starts)
    ]
    real, shift = starts[-1]
    parts.append((real, Warp(even._node, shift)))
    steps = None if even.steps is None else max(even.steps - shift + real, 0)
    return replace(even, _node=joined(parts), steps=steps), warnings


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


def before_changes(schedule: Schedule, run: Timeline, history: History) -> Schedule:
    """The rate's schedule in the code, less the parts that have become changes of course."""
    for change in reversed(history.changes[1:]):
        split = split_at(schedule, change.position, run)
        if split is not None and split.rest == change.schedule:
            schedule = split.past
    return schedule


class PlacedChange(NamedTuple):
    """A change of course in its run.

    Attributes:
        change: The change.
        run: The run, with the length that it had at the next change, or has now.
        spreads: The spreads up to then.
        planned: Where the run was planned to end. A cool-down moves the end, but not this.
        old_end: Where it ended before the change.
    """

    change: Change
    run: Timeline
    spreads: Sequence[Spread]
    planned: int | None
    old_end: int | None

    def within(self, run: Timeline) -> tuple[Frame, int | None]:
        """The frame of the change's schedule in a run of this length, and where that run ends."""
        change, planned = self.change, self.planned
        if run.total is not None and run.total != change.total:
            planned = int(run.total)
        frame = Frame(
            with_update_size(run, change.update_size),
            "lr",
            peak=None,
            whole=_fraction(planned),
            room=None if planned is None else Fraction(max(planned - change.position, 0)),
            origin=Fraction(change.position),
        )
        if (size := change.schedule._plan.size) is None:
            return frame, planned
        frame = frame.but(room=size(frame))
        own_end = change.position + math.ceil(frame.rest())
        if change.ends_run:
            return frame, own_end
        return frame, None if planned is None else max(planned, own_end)

    @property
    def frame(self) -> Frame:
        return self.within(self.run)[0]

    @property
    def end(self) -> int | None:
        return self.within(self.run)[1]


def placed_changes(history: History, run: Timeline, first_end: int | None) -> list[PlacedChange]:
    """Place each change, in a run that was going to end at `first_end`."""
    placed: list[PlacedChange] = []
    planned = end = first_end
    totals = [*(_fraction(change.total) for change in history.changes[1:]), run.total]
    for index, (change, total) in enumerate(zip(history.changes, totals, strict=False)):
        as_then, spreads = replace(run, total=total), _spreads_after(history, index)
        placed.append(PlacedChange(change, as_then, spreads, planned, end))
        frame, end = placed[-1].within(as_then)
        planned = end if not change.ends_run else None if frame.whole is None else int(frame.whole)
    return placed


def with_changes(
    curve: Curve, changes: Sequence[PlacedChange], peak: float, is_own: bool
) -> tuple[Curve, list[str]]:
    """A learning rate's curve with every change made, and the warnings about the last.

    Args:
        curve: The curve before any change.
        changes: The changes.
        peak: The peak that the changes' levels refer to.
        is_own: Whether it is the curve of a group with its own schedule. That follows the changes
            in proportion to its peak, but is neither unfrozen nor warmed by a cool-down.
    """
    warnings: list[str] = []
    if is_own and changes and _is_frozen(curve):
        return replace(curve, steps=changes[-1].end), warnings
    scale = curve.peak / peak if curve.peak and peak else 1.0

    def layout(run: Timeline, known_at: float) -> Curve:
        warnings.clear()  # only the last change is in force
        change, (frame, end) = placed.change, placed.within(run)
        entry, plan = curve(change.position) / scale, change.schedule._plan
        node = plan.build(plan.enter(frame.but(peak=peak, entry=entry, warnings=warnings)))
        if is_own and change.ends_run and end and node.at(end - change.position, math) > entry:
            node = Hold(entry)
        if scale != 1:
            node = Combine(mul, node, Hold(scale))
        node = joined([(0, curve._node), (change.position, node)])
        return replace(
            curve, _node=node, steps=end, _label=f"{curve._label}, then {change.schedule!r}"
        )

    for placed in changes:
        curve = spread_curve(layout, placed.run, placed.spreads)
    return curve, warnings[:1]


def _is_frozen(curve: Curve) -> bool:
    """Whether the curve is 0 throughout."""
    return not any(motions or curve(math.ceil(start)) for start, motions in curve._node.segments())


def following(curve: Curve, changes: Sequence[PlacedChange]) -> Curve:
    """The curve of a value other than the rate, with what is left of it fitted to each new end."""

    def layout(run: Timeline, known_at: float) -> Curve:
        node, start = curve._node, placed.change.position
        old_end, end = placed.old_end, placed.within(run)[1]
        if end is not None and end > start:
            stop = last_boundary(curve)
            fills_the_run = old_end is not None and stop >= old_end
            if old_end is not None:
                stop = min(stop, old_end)
            if stop > start and stop != end and (fills_the_run or stop > end):
                rest = Warp(node, shift=start, stretch=(end - start, stop - start))
                node = joined([(0, node), (start, rest)])
        return replace(curve, _node=node, steps=end)

    for placed in changes:
        curve = spread_curve(layout, placed.run, placed.spreads)
    return curve
