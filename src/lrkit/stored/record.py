"""The run record: what a run's learning rate was meant to be.

An adapter writes it into the run's folder as `lrkit.json`, and into its trackers' configs.
`lrkit check` compares the log with it. It is a stored format: a change to its fields needs a new
`VERSION`. Version 2 added `faults`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

from lrkit.errors import ScheduleError, shown
from lrkit.files import FileKind, Output, PathLike
from lrkit.schedule import kinds, units
from lrkit.schedule.base import Schedule

FILE_NAME = "lrkit.json"
FORMAT = "lrkit run record"
VERSION = 2
TRACKER_KEY = "lrkit"

_START = re.compile(rb'\s*\{\s*"format":\s*"%s"' % FORMAT.encode())
_KIND = FileKind("a run record", lambda head: bool(_START.match(head)))

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Stage:
    """What one optimizer's rate follows, from one update until the next stage begins.

    Most runs have one stage. A new length, a change of course or a plateau's cut starts another.

    Args:
        since: The first update that follows this stage.
        schedule: The schedule, whose positions count from the start of the run. It is None, or is
            stored as None, where it holds a Python function.
        peak: The peak of the curve, for a schedule that has none of its own.
        run: The run's length and units, as keywords of `Scheduler`: `steps`, `steps_per_epoch`,
            `tokens`, `tokens_per_step`, `duration` and so on. Each is a number or a text.
        factor: What a plateau rule has multiplied the curve by.
        group_peaks: The peak of each parameter group, in the optimizer's order.
        group_schedules: By the group's index, the schedules of groups that have their own.
    """

    since: int = 0
    schedule: Schedule | None
    peak: float | None
    run: Mapping[str, int | float | str]
    factor: float = 1.0
    group_peaks: Sequence[float] = ()
    group_schedules: Mapping[int, Schedule | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        units.whole("since", self.since, least=0)
        units.not_negative("factor", self.factor)
        for peak in (self.peak or 0, *self.group_peaks):
            units.not_negative("peak", peak)
        object.__setattr__(self, "group_peaks", tuple(self.group_peaks))


@dataclass(frozen=True)
class Batches:
    """How batches make updates, where the user's own loop may log by either.

    Args:
        per_update: The batches in an update.
        per_epoch: The batches in an epoch, if its last update takes those that are left.
    """

    per_update: int
    per_epoch: int | None = None

    def __post_init__(self) -> None:
        _check_counts(per_update=self.per_update, per_epoch=self.per_epoch)


@dataclass(frozen=True)
class LateFault:
    """A fault that showed too late to stop the job. `lrkit check` fails a run that has one.

    Args:
        update: How many updates were finished when it showed.
        message: What the job was warned of.
        code: The kind of fault, such as "zero-rate".
    """

    update: int
    message: str
    code: str = ""


@dataclass(frozen=True, kw_only=True)
class Record:
    """The contents of one `lrkit.json`.

    Args:
        trainer: What ran the training: "transformers", "Lightning" or "Accelerate".
        steps_per_update: How far the step in the trainer's log moves with each update. It is
            None where the optimizers differ in that, or one of them started late.
        batches: The accumulation, if the step in the log may count batches instead.
        until: The update from which another scheduler had the rate, if one took it over.
        faults: The faults that the job went on with.
        optimizers: For each optimizer, in the trainer's order, its stages in the run's order.
    """

    trainer: str
    steps_per_update: int | None = 1
    batches: Batches | None = None
    until: int | None = None
    faults: Sequence[LateFault] = ()
    optimizers: Sequence[Sequence[Stage]]

    def __post_init__(self) -> None:
        _check_counts(steps_per_update=self.steps_per_update)
        units.whole("until", self.until or 0, least=0)
        if not self.optimizers or not all(self.optimizers):
            raise ValueError("it holds no schedule")


def _check_counts(**counts: int | None) -> None:
    for name, value in counts.items():
        if value is not None:
            units.whole(name, value)


def continued(past: Sequence[Stage], current: Stage) -> list[Stage]:
    """The stages that lead up to `current`, and `current` itself unless it changes nothing."""
    kept = [stage for stage in past if stage.since < current.since]
    if kept and to_data(replace(kept[-1], since=current.since)) == to_data(current):
        return kept
    return [*kept, current]


# As plain data.


def to_data(value: Any) -> Any:
    """Dataclasses, with any schedules and fractions in them, as builtin values."""
    import msgspec

    return msgspec.to_builtins(value, str_keys=True, enc_hook=_encoded)


def _encoded(value: Any) -> Any:
    if isinstance(value, Fraction):
        return value.as_integer_ratio()
    if not isinstance(value, Schedule):
        return units.number("size", value)  # of NumPy or torch
    try:
        return value.to_dict()
    except ScheduleError:  # it holds a Python function
        return None


def from_data(data: Any, kind: type[T]) -> T:
    """The inverse of `to_data`. Raises `ValueError`, which names the field, for damaged data."""
    import msgspec

    try:
        return msgspec.convert(data, kind, str_keys=True, dec_hook=_decoded)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _decoded(kind: type, data: Any) -> Schedule | Fraction:
    if kind is Fraction:
        top, bottom = data
        return Fraction(top, units.whole("A ratio's denominator", bottom))
    if not isinstance(data, Mapping):
        raise ValueError("Expected a schedule")
    return kinds.from_dict(data)


def to_dict(record: Record) -> dict[str, Any]:
    """A record as plain data, in the current version of the format."""
    fields = to_data(record)
    fields["optimizers"] = [{"stages": stages} for stages in fields["optimizers"]]
    return {"format": FORMAT, "version": VERSION, **fields}


def is_record(data: Any) -> bool:
    """Whether parsed JSON says that it is a record, of any version."""
    return isinstance(data, Mapping) and data.get("format") == FORMAT


def from_dict(data: Any) -> Record:
    """The record in parsed JSON. Raises `ScheduleError` if it is damaged or too new."""
    if not is_record(data):
        raise ScheduleError(f'It is not a record of a run, which has "format": "{FORMAT}".')
    if data.get("version") not in range(1, VERSION + 1):
        raise ScheduleError(
            f"The record has version {shown(data.get('version'))}, and this lrkit reads up to "
            f"version {VERSION}. Upgrade lrkit."
        )
    try:
        optimizers = from_data(data.get("optimizers"), list[dict[str, Any]])
        stages = [each.get("stages") for each in optimizers]
        return from_data({**data, "optimizers": stages}, Record)
    except ValueError as error:
        raise _damaged(error) from None


def _damaged(cause: Exception) -> ScheduleError:
    return ScheduleError(
        f"The record is damaged: {str(cause).rstrip('.')}. Give the schedule itself instead."
    )


def _from_json(text: str) -> Record:
    try:
        data, _ = json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError) as error:
        raise _damaged(error) from None
    return from_dict(data)


# In a file.


def read(path: PathLike) -> Record:
    """The record in a file. Raises `ScheduleError` if it is damaged or too new."""
    return _from_json(Path(path).read_text(encoding="utf-8", errors="replace"))


def save(path: PathLike, record: Record) -> None:
    """Write a record. Raises `ScheduleError` if any other file is in its place."""
    Output(path, _KIND).write(json.dumps(to_dict(record), indent=2) + "\n")


# In a tracker. It is one text there, which no logger flattens or converts.


def for_tracker(record: Record, longest: int | None = None) -> dict[str, str]:
    """The entries for a tracker's config, whose values may have `longest` characters at most."""
    text = json.dumps(to_dict(record), separators=(",", ":"))
    size = longest or len(text)
    starts = range(0, len(text), size)
    return {_tracker_key(part): text[start : start + size] for part, start in enumerate(starts)}


def from_tracker(config: Mapping[str, Any]) -> Record | None:
    """The record in a tracker's config, if it has one. Raises `ScheduleError` if it is damaged."""
    first = config.get(TRACKER_KEY)
    if is_record(first):  # the tracker's reader has parsed it
        return from_dict(first)
    if not (isinstance(first, str) and _START.match(first.encode(errors="replace"))):
        return None
    keys = takewhile(config.__contains__, map(_tracker_key, count()))
    return _from_json("".join(str(config[key]) for key in keys))  # a longer one's parts may follow


def _tracker_key(part: int) -> str:
    return f"{TRACKER_KEY}.{part}" if part else TRACKER_KEY
