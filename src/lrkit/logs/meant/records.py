"""What lrkit's own run record says, whether it lies in `lrkit.json` or in a tracker's config."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from lrkit.config import Config, recorded
from lrkit.errors import ScheduleError
from lrkit.logs.folder import RECORD
from lrkit.logs.meant.sources import FoundSettings, Origin
from lrkit.plot import printable
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.timeline import Amount
from lrkit.stored import record
from lrkit.stored.record import Record, Stage


@dataclass(frozen=True)
class RunRecord:
    """What `check` needs of a run record.

    Args:
        trainer: The trainer that ran. None if the record cannot be read.
        configs: The different curves of all groups and optimizers, each with its run's sizes.
        problem: Why there is no curve.
        rows_are_unknown: Whether the log may look faulty by itself, though the run was healthy.
        highest_rate: The rate that no group exceeds, if that is certain.
        faults: Sentences on the faults that the job went on with.
        changes: Where in the log the first optimizer changed course, and how.
        first: The schedule that it started with, and the length that was planned then.
    """

    trainer: str | None = None
    configs: Sequence[tuple[Config, dict[str, Amount]]] = ()
    problem: str | None = None
    rows_are_unknown: bool = False
    highest_rate: float | None = None
    faults: tuple[str, ...] = ()
    changes: tuple[tuple[float, str], ...] = ()
    first: tuple[Schedule, int | None] | None = None


def run_record(source: FoundSettings) -> RunRecord | None:
    """The record in some settings, even one that cannot be read. None if they hold none."""
    try:
        if source.is_named(RECORD):
            if source.problem:
                return RunRecord(problem=source.problem)
            return _understood(record.from_dict(source.settings))
        stored = record.from_tracker(source.settings) if source.origin is Origin.TRACKER else None
    except ScheduleError as error:
        return RunRecord(problem=str(error))
    return None if stored is None else _understood(stored)


def _understood(stored: Record) -> RunRecord:
    stages = stored.optimizers[0]
    schedule, peak = stages[0].schedule, stages[0].peak
    found = RunRecord(
        stored.trainer,
        highest_rate=_highest_rate([stage for each in stored.optimizers for stage in each]),
        faults=tuple(printable(f"At update {f.update}: {f.message}") for f in stored.faults),
        changes=tuple(_changes(stages, stored.steps_per_update or 1)),
        first=(recorded.with_peak(schedule, peak), _steps(stages[0])) if schedule else None,
    )
    try:
        main = recorded.as_config(stored)
        courses = recorded.courses(stored)
    except ScheduleError as error:
        is_unknown = isinstance(error, recorded.UnknownRows)
        return replace(found, problem=str(error), rows_are_unknown=is_unknown)
    configs = [
        (main._replace(schedule=each.schedule, steps=each.steps), dict(each.run))
        for each in courses
    ]
    return replace(found, configs=configs)


def _highest_rate(stages: Sequence[Stage]) -> float | None:
    """A preset stays below its peak, however the clock ran."""
    for stage in stages:
        is_preset = stage.schedule and KINDS[stage.schedule._kind].role == "preset"
        if not is_preset or stage.group_schedules or not stage.group_peaks:
            return None
    return max(max(stage.group_peaks) * stage.factor for stage in stages)


def _changes(stages: Sequence[Stage], steps_per_update: int) -> Iterator[tuple[float, str]]:
    for before, after in pairwise(stages):
        position, old, new = after.since * steps_per_update, _steps(before), _steps(after)
        if after.schedule != before.schedule:
            ends_sooner = new is not None and (old is None or new < old)
            yield position, "cooled down" if ends_sooner else "changed course"
        elif after.factor < before.factor:
            yield position, "cut on a plateau"
        elif new != old and new is not None:
            yield position, f"planned anew for {new:,} updates"


def _steps(stage: Stage) -> int | None:
    steps = stage.run.get("steps")
    return steps if isinstance(steps, int) else None
