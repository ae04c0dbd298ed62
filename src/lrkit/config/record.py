"""`lrkit.json`: the record of what a run's learning rate was meant to be.

An adapter writes it into the run's folder, and `lrkit check` compares the log with it. It is a
stored format: a change to its fields needs a new `VERSION`, and a migration in `from_dict`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from lrkit.config import files, limits, native
from lrkit.errors import ScheduleError, shown, warn
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

FILE_NAME = "lrkit.json"
FORMAT = "lrkit run record"
VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Stage:
    """What one optimizer's rate follows, from one update until the next stage begins.

    Most runs have one stage. A new length, a change of course or a plateau's cut starts another.

    Args:
        schedule: The schedule, whose positions count from the start of the run. It is None, or is
            stored as None, where it holds a Python function.
        peak: The peak of the curve, for a schedule that has none of its own.
        run: The run's length and units, as keywords of `Scheduler`: `steps`, `steps_per_epoch`,
            `tokens`, `tokens_per_step`, `duration` and so on. Each is a number or a text.
        since: The first update that follows this stage.
        factor: What a plateau rule has multiplied the curve by.
        group_peaks: The peak of each parameter group, in the optimizer's order.
        group_schedules: By the group's index, the schedules of groups that have their own.
    """

    schedule: Schedule | None
    peak: float | None
    run: Mapping[str, int | float | str]
    since: int = 0
    factor: float = 1.0
    group_peaks: Sequence[float] = ()
    group_schedules: Mapping[int, Schedule | None] = field(default_factory=dict)


class Batches(NamedTuple):
    """How batches make updates, where the user's own loop may log by either.

    Args:
        per_update: The batches in an update.
        per_epoch: The batches in an epoch, if its last update takes those that are left.
    """

    per_update: int
    per_epoch: int | None = None


class Logging(NamedTuple):
    """How the rows of the run's log relate to its updates. See `Record` for the fields."""

    steps_per_update: int | None = 1
    batches: Batches | None = None
    until: int | None = None


@dataclass(frozen=True, kw_only=True)
class Record:
    """The contents of one `lrkit.json`.

    Args:
        trainer: What ran the training: "transformers", "Lightning" or "Accelerate".
        optimizers: For each optimizer, in the trainer's order, its stages in the run's order.
        steps_per_update: How far the step in the trainer's log moves with each update. It is
            None where the optimizers differ in that, or one of them started late.
        batches: The accumulation, if the step in the log may count batches instead.
        until: The update from which another scheduler had the rate, if one took it over.
    """

    trainer: str
    optimizers: Sequence[Sequence[Stage]]
    steps_per_update: int | None = 1
    batches: Batches | None = None
    until: int | None = None


def write(folder: str | os.PathLike[str], stages: Sequence[Stage], *, trainer: str) -> None:
    """Record what each optimizer follows from now on: `write_histories` with one stage each."""
    write_histories(folder, [[stage] for stage in stages], trainer=trainer, logging=Logging())


def write_histories(
    folder: str | os.PathLike[str],
    histories: Sequence[Sequence[Stage]],
    *,
    trainer: str,
    logging: Logging,
) -> None:
    """Record what each optimizer has followed, and follows now. Call it on rank 0 only.

    Stages in the folder's record that began before these are kept, so a run that starts at 0
    replaces an older run's record. A reader sees the old file or the new one, never half of one.
    A folder that cannot be written gives a warning, and training goes on.

    Args:
        folder: The run's folder. It is created if it is missing.
        histories: The latest stages of each optimizer.
        trainer: What runs the training.
        logging: How the rows of the run's log relate to its updates.
    """
    path = Path(folder) / FILE_NAME
    earlier: Sequence[Sequence[Stage]] = [[] for _ in histories]
    with suppress(ScheduleError):  # no record yet, or a damaged one
        stored = read(path).optimizers
        if len(stored) == len(histories):
            earlier = stored
    optimizers = [
        [*continued(past, first), *rest]
        for past, (first, *rest) in zip(earlier, histories, strict=True)
    ]
    record = Record(trainer=trainer, optimizers=optimizers, **logging._asdict())
    try:
        files.replace(path, json.dumps(to_dict(record), indent=2) + "\n")
    except OSError as error:
        warn(
            f"{path} cannot be written ({error.strerror}). Training goes on, but to check this "
            "run you will have to give `lrkit check` the schedule."
        )


def continued(past: Sequence[Stage], current: Stage) -> list[Stage]:
    """The stages that lead up to `current`, and `current` itself unless it changes nothing."""
    kept = [stage for stage in past if stage.since < current.since]
    if kept and _stage_to_dict(replace(kept[-1], since=current.since)) == _stage_to_dict(current):
        return kept
    return [*kept, current]


def to_dict(record: Record) -> dict[str, Any]:
    """A record as plain data, in the current version of the format."""
    seldom = {"batches": record.batches and record.batches._asdict(), "until": record.until}
    return {
        "format": FORMAT,
        "version": VERSION,
        "trainer": record.trainer,
        "steps_per_update": record.steps_per_update,
        **{name: value for name, value in seldom.items() if value is not None},
        "optimizers": [{"stages": stages_to_list(stages)} for stages in record.optimizers],
    }


def stages_to_list(stages: Sequence[Stage]) -> list[dict[str, Any]]:
    """One optimizer's stages as plain data."""
    return [_stage_to_dict(stage) for stage in stages]


def stages_from_list(data: Any) -> list[Stage]:
    """The stages in plain data. Raises `ScheduleError` if they are damaged."""
    with _reading():
        return [_stage_from_dict(stage) for stage in data]


def _stage_to_dict(stage: Stage) -> dict[str, Any]:
    return {
        "since": int(stage.since),
        "schedule": _schedule_to_dict(stage.schedule),
        "peak": None if stage.peak is None else float(stage.peak),
        "run": {name: _size(name, size) for name, size in stage.run.items() if size is not None},
        "factor": float(stage.factor),
        "group_peaks": [float(peak) for peak in stage.group_peaks],
        "group_schedules": {
            str(index): _schedule_to_dict(schedule)
            for index, schedule in stage.group_schedules.items()
        },
    }


def _schedule_to_dict(schedule: Schedule | None) -> dict[str, Any] | None:
    if schedule is None:
        return None
    try:
        return schedule.to_dict()
    except ScheduleError:  # it holds a Python function
        return None


def _size(name: str, size: Any) -> int | float | str:
    """A text such as "10B" as it is, and a number of any library as a builtin one."""
    return size if isinstance(size, str) else units.number(name, size)


def is_record(data: Any) -> bool:
    """Whether parsed JSON says that it is a record, of any version."""
    return isinstance(data, Mapping) and data.get("format") == FORMAT


def read(path: str | os.PathLike[str]) -> Record:
    """The record in a file. Raises `ScheduleError` if it is missing, damaged or too new."""
    return from_dict(files.read(path))


def from_dict(data: Any) -> Record:
    """The record in parsed JSON. Raises `ScheduleError` if it is damaged or too new."""
    if not is_record(data):
        raise ScheduleError(f'It is not a record of a run, which has "format": "{FORMAT}".')
    if data.get("version") != VERSION:
        raise ScheduleError(
            f"The record has version {shown(data.get('version'))}, and this lrkit reads version "
            f"{VERSION}. Upgrade lrkit."
        )
    limits.check(data, limits.contents)
    with _reading():
        optimizers = [stages_from_list(optimizer["stages"]) for optimizer in data["optimizers"]]
        record = Record(
            trainer=str(data["trainer"]),
            optimizers=optimizers,
            steps_per_update=_count("steps_per_update", data["steps_per_update"]),
            batches=_batches_from_dict(data.get("batches")),
            until=_count("until", data.get("until"), least=0),
        )
    if not optimizers or not all(optimizers):
        raise _damaged("it holds no schedule")
    return record


def _count(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else units.whole(name, value, least=least)


def _batches_from_dict(data: Mapping[str, Any] | None) -> Batches | None:
    if data is None:
        return None
    per_update = units.whole("per_update", data["per_update"])
    return Batches(per_update, _count("per_epoch", data["per_epoch"]))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise _damaged(f"it has no {error}") from None
    except ScheduleError:
        raise
    except (TypeError, ValueError, AttributeError):
        raise _damaged("a field holds the wrong kind of value") from None


def _damaged(cause: str) -> ScheduleError:
    return ScheduleError(f"The record is damaged: {cause}. Give the schedule itself instead.")


def _stage_from_dict(data: Mapping[str, Any]) -> Stage:
    return Stage(
        schedule=_schedule_from_dict(data["schedule"]),
        peak=None if data["peak"] is None else units.not_negative("peak", data["peak"]),
        run={name: _size(name, size) for name, size in data["run"].items()},
        since=units.whole("since", data["since"], least=0),
        factor=units.not_negative("factor", data["factor"]),
        group_peaks=tuple(units.not_negative("group_peaks", peak) for peak in data["group_peaks"]),
        group_schedules={
            int(index): _schedule_from_dict(schedule)
            for index, schedule in data["group_schedules"].items()
        },
    )


def _schedule_from_dict(data: Mapping[str, Any] | None) -> Schedule | None:
    return None if data is None else native.read(data)
