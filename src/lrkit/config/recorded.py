"""The stages in a run's record, joined into one schedule for the whole run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrkit.config import ported
from lrkit.config.result import Config
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule, resolve
from lrkit.schedule.primitives import chain
from lrkit.schedule.timeline import Amount, Timeline
from lrkit.stored.record import Batches, Record, Stage

_COMPARED_UPDATES = 1000  # two stages that agree at so many points of a stretch agree on all of it
_MOST_EPOCHS_BY_BATCH = 300  # with a ragged last update, each is a part of a chain


class UnknownRows(ScheduleError):
    """The record is sound, and shows that the log's rows are not those of its curves.

    Such a log may look faulty by itself too, though the run was healthy.
    """


class Course(NamedTuple):
    """What the rate of a parameter group was meant to do, from the run's first update.

    Args:
        schedule: The schedule, with its peak.
        run: The keywords of `Schedule.over` that it needs.
    """

    schedule: Schedule
    run: Mapping[str, Amount]

    @property
    def steps(self) -> int | None:
        """The run's length, if it is one in steps."""
        steps = self.run.get(units.UPDATES.length_keyword)
        return steps if isinstance(steps, int) else None


def as_config(record: Record) -> Config:
    """The course of the first optimizer's main group, for a record that is given as a schedule.

    Raises:
        ScheduleError: If the record does not settle the rate of each update.
    """
    course = _joined(record.optimizers[0])
    batches_per_update = record.steps_per_update or 1
    return Config(course.schedule, steps=course.steps, batches_per_update=batches_per_update)


def courses(record: Record) -> list[Course]:
    """The different courses of all optimizers and groups, with the main one first.

    Raises:
        ScheduleError: If the record does not settle the rate of each row of the run's log.
    """
    _check_that_it_covers_the_log(record)
    found: list[Course] = []
    for stages in record.optimizers:
        of_groups = [
            [_of_group(stage, index) for stage in _since_added(stages, index)]
            for index in range(len(stages[-1].group_peaks))
        ]
        for course in map(_joined, [stages, *of_groups]):
            if course not in found:
                found.append(course)
    if record.batches:
        found += filter(None, [_by_batch(course, record.batches) for course in found])
    return found


def _check_that_it_covers_the_log(record: Record) -> None:
    if record.until is not None:
        raise UnknownRows(
            f"Another scheduler took the rate over at update {record.until}, as that of weight "
            "averaging does, and the record does not know its curve."
        )
    if record.steps_per_update is None:
        raise UnknownRows(
            "Not every optimizer made an update at each step, or at one fixed interval from the "
            "start, so the record does not say which update a row belongs to."
        )
    if since := max(stages[0].since for stages in record.optimizers):
        raise UnknownRows(
            f"The record begins at update {since}, where the run was resumed from a checkpoint "
            "that does not say what the rate had followed until then."
        )


def _by_batch(course: Course, batches: Batches) -> Course | None:
    """The same course as it shows in a log whose steps count batches, if that can be written."""
    if course.run.keys() - {units.UPDATES.length_keyword}:
        return None
    steps, size = Timeline.of(**course.run).updates, batches.per_update
    whole = chain(course.schedule, length=steps) if steps else course.schedule
    if batches.per_epoch is None or batches.per_epoch % size == 0 or not steps:
        return Course(whole.stretch(size).stepwise(size), {"steps": steps * size} if steps else {})
    starts = range(0, steps, math.ceil(batches.per_epoch / size))
    if len(starts) > _MOST_EPOCHS_BY_BATCH:
        return None
    epochs = [
        (whole.shift(start) if start else whole).stretch(size).stepwise(size) for start in starts
    ]
    parts = [epoch.until(batches.per_epoch) for epoch in epochs]
    last = starts[-1]
    end = (len(parts) - 1) * batches.per_epoch + min((steps - last) * size, batches.per_epoch)
    return Course(chain(*parts, whole.shift(steps)).until(end), {"steps": end})


def _since_added(stages: Sequence[Stage], index: int) -> list[Stage]:
    return [stage for stage in stages if index < len(stage.group_peaks)]


def _of_group(stage: Stage, index: int) -> Stage:
    """A stage as one group follows it: its own schedule, or the main curve scaled to its peak."""
    peak = stage.group_peaks[index]
    if index in stage.group_schedules:
        return replace(stage, schedule=stage.group_schedules[index], peak=peak)
    largest = max(stage.group_peaks)
    return replace(stage, factor=stage.factor * (peak / largest)) if largest else stage


def _joined(stages: Sequence[Stage]) -> Course:
    stages = _without_retold(stages)
    last = stages[-1]
    if len(stages) == 1 and _timeline(last).axis != units.UPDATES.name:
        return Course(_scaled(_plain(last), last.factor), last.run)
    schedules = [_in_updates(stage) for stage in stages]
    steps = _timeline(last).updates
    run = {"steps": steps} if steps else {}
    if len(stages) == 1:
        return Course(schedules[0], run)
    # What came before the first stage is not recorded, as after a switch to lrkit.
    starts = [0, *(stage.since for stage in stages[1:])]
    parts = []
    for stage, schedule, start, stop in zip(
        stages, schedules, starts, [*starts[1:], None], strict=True
    ):
        length = _timeline(stage).updates
        part = chain(schedule, length=length) if length else schedule  # shares are of its own run
        part = part.shift(start) if start else part
        parts.append(part if stop is None else part.until(stop - start))
    return Course(chain(*parts), run)


def _without_retold(stages: Sequence[Stage]) -> list[Stage]:
    """The stages, less those whose rates the next one gives too, as it does after steering."""
    kept = [stages[-1]]
    for stage in reversed(stages[:-1]):
        later = kept[-1]
        updates = np.linspace(stage.since, max(later.since - 1, 0), _COMPARED_UPDATES).round()
        if np.allclose(_rates(stage, updates), _rates(later, updates), rtol=1e-12, atol=0):
            kept[-1] = replace(later, since=stage.since)
        else:
            kept.append(stage)
    return kept[::-1]


def _rates(stage: Stage, updates: NDArray[np.float64]) -> NDArray[np.float64]:
    run = Timeline.of(steps=_timeline(stage).updates)
    return resolve(_in_updates(stage), run, None, "lr")[0](updates)


def _timeline(stage: Stage) -> Timeline:
    if "duration" in stage.run:
        raise ScheduleError("The schedule followed the clock, and a log does not say how that ran.")
    for keyword in stage.run.keys() - units.RUN_KEYWORDS:
        raise ScheduleError(f"The run has the unknown keyword {shown(keyword)}. Upgrade lrkit.")
    return Timeline.of(**stage.run)


def _plain(stage: Stage) -> Schedule:
    """A stage's schedule with its peak, as an expression of lrkit's own."""
    schedule, steps = stage.schedule, _timeline(stage).updates
    if schedule is None:
        raise ScheduleError(
            "A record cannot hold its schedule, which is a Python function, or counts epochs "
            "whose size changed during the run."
        )
    if steps:
        schedule = ported.for_run(schedule, steps)
    return with_peak(schedule, stage.peak)


def with_peak(schedule: Schedule, peak: float | None) -> Schedule:
    """A schedule with this peak, unless it has one of its own."""
    if peak is None or schedule._plan.peak is not None:
        return schedule
    kind = KINDS[schedule._kind]
    if "peak" in kind.parameters and "peak" not in schedule._args:
        completed: Schedule = kind.make({"peak": peak, **schedule._args})
        return completed
    return chain(schedule, peak=peak)


def _scaled(schedule: Schedule, factor: float) -> Schedule:
    return schedule if factor == 1 else schedule * factor


def _in_updates(stage: Stage) -> Schedule:
    """A stage's schedule with all its lengths in updates, since an epoch's size can change."""
    timeline = _timeline(stage)
    if timeline.axis not in timeline.updates_per:
        raise ScheduleError(
            f"The schedule counts {timeline.axis}, and the record does not say how many went "
            "into each update."
        )
    schedule = _rewritten(_plain(stage), timeline.updates_per)
    return _scaled(schedule, stage.factor)


def _rewritten(value: Any, updates_per: Mapping[str, Fraction]) -> Any:
    if isinstance(value, Schedule):
        arguments = {name: _rewritten(item, updates_per) for name, item in value._args.items()}
        return KINDS[value._kind].make(arguments)
    if isinstance(value, tuple):
        return tuple(_rewritten(item, updates_per) for item in value)
    if not isinstance(value, str):
        return value
    try:
        length = units.offset("length", value)
    except ScheduleError:  # a shape or a level
        return value
    if length.unit == units.UPDATES.name or length.unit not in updates_per:
        return value
    updates = length.amount * updates_per[length.unit]
    return int(updates) if updates.denominator == 1 else f"{float(updates)!r} updates"
