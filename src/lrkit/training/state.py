"""A scheduler's saved state: our own format, and what torch's schedulers saved.

`torch.distributed.checkpoint` refuses a checkpoint that lacks a key of the state that it loads
into. So the keys never change, and new data goes into the JSON text under "targets".
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from lrkit import legacy
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import from_dict
from lrkit.training.course import Change, Course, EpochMark
from lrkit.training.plateau import History
from lrkit.training.track import RATE, Values

__getattr__ = legacy.moved_from(__name__)

FORMAT_VERSION = 2
CUSTOM = "null"  # stands for a schedule that cannot be saved


class SavedTrack(NamedTuple):
    """One scheduled value.

    Attributes:
        reference: The base whose group gets the curve itself, or None if the state does not say.
        bases: Each group's value before it was scheduled.
        values: Each group's value at the saved position, by which a jump is noticed.
    """

    reference: float | None
    bases: Values
    values: Values


@dataclass(frozen=True, kw_only=True)
class State:
    """What `state_dict()` saves.

    Attributes:
        position: The position. It is -1 while the scheduler waits in a `SequentialLR`.
        updates: How many times the scheduler has stepped.
        axis: What the position counts.
        tracks: Each scheduled value by its name.
        history: What a plateau rule has seen.
        first_groups: How many groups there were before any was added.
        steps: The run's length.
        schedule: The learning rate's schedule as JSON, by which an edit of it is noticed. It is
            "null" for a custom schedule.
        default_lr: The optimizer's default rate, by which an edit of the code is noticed.
        course: What has happened to the run.
        elapsed: In a run with a duration, the time used so far, in microseconds, as the position.
        notes: Whatever an adapter keeps of its trainer.
        is_torchs_plateau: Whether it was read from `ReduceLROnPlateau`. Its bases then include the
            cuts, and its position may count observations. This is never saved.
    """

    position: int
    updates: int
    axis: str
    tracks: Mapping[str, SavedTrack]
    history: History
    first_groups: int
    steps: int | None = None
    schedule: str = CUSTOM
    default_lr: float | None = None
    course: Course = field(default_factory=Course)
    elapsed: int = 0
    notes: Mapping[str, Any] = field(default_factory=dict)
    is_torchs_plateau: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Flat, with fixed keys and builtin values."""
        details = {
            "tracks": {name: track._asdict() for name, track in self.tracks.items()},
            "course": _course_to_data(self.course),
            "elapsed": self.elapsed,
            "observed_at": self.history.observed_at,
            "notes": self.notes,
        }
        return {
            "format_version": FORMAT_VERSION,
            "position": self.position,
            "updates": self.updates,
            "axis": self.axis,
            "steps": self.steps,
            "schedule": self.schedule,
            "targets": json.dumps(details),
            "first_groups": self.first_groups,
            "default_lr": self.default_lr,
            "plateau_factor": self.history.factor,
            "plateau_best": self.history.best,
            "plateau_bad": self.history.bad,
            "plateau_cooldown": self.history.cooldown,
        }


def schedule_as_json(schedule: Schedule) -> str:
    """The text for `State.schedule`."""
    try:
        return json.dumps(schedule.to_dict())
    except ScheduleError:  # custom; the schedule comes from the code in any case
        return CUSTOM


def read(state: Any, groups: Sequence[Mapping[str, Any]]) -> State:
    """Check a state from lrkit, torch or transformers. `groups` are the optimizer's."""
    if not isinstance(state, Mapping):
        raise ScheduleError(f"The state is {shown(state)}. Pass what state_dict() returned.")
    try:
        if "format_version" in state:
            return _read_ours(state)
        return _read_torchs(state, groups)
    except KeyError as error:
        raise ScheduleError(
            f"The state has no {error}; its keys are {shown(list(state))}. "
            "Pass what a scheduler's state_dict() returned, not the whole checkpoint."
        ) from None
    except ScheduleError as error:
        raise ScheduleError(f"The state cannot be loaded: {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, RecursionError) as error:
        raise ScheduleError(f"The state is damaged ({error}). Load another checkpoint.") from None


def _read_ours(state: Mapping[str, Any]) -> State:
    version = units.whole("format_version", state["format_version"])
    if version > FORMAT_VERSION:
        raise ScheduleError(f"format_version={version} is from a newer lrkit. Upgrade lrkit.")
    details = json.loads(state["targets"])
    if version == 1:
        details = _from_version_1(details)
    tracks = {
        name: SavedTrack(
            _number("reference", saved["reference"]),
            tuple(_number("bases", base) for base in saved["bases"]),
            tuple(_number("values", value) for value in saved["values"]),
        )
        for name, saved in details["tracks"].items()
    }
    _rates("bases", tracks[RATE].bases)
    json.loads(state["schedule"])
    return State(
        position=units.whole("position", state["position"], least=-1),
        updates=units.whole("updates", state["updates"], least=-1),
        axis=str(state["axis"]),
        tracks=tracks,
        history=History(
            units.not_negative("plateau_factor", state["plateau_factor"]),
            _number("plateau_best", state["plateau_best"]),
            units.whole("plateau_bad", state["plateau_bad"], least=0),
            units.whole("plateau_cooldown", state["plateau_cooldown"], least=0),
            _count("observed_at", details["observed_at"]),
        ),
        first_groups=units.whole("first_groups", state["first_groups"]),
        steps=_count("steps", state["steps"]),
        schedule=state["schedule"],
        default_lr=_number("default_lr", state["default_lr"]),
        course=_course_from_data(details["course"]),
        elapsed=units.whole("elapsed", details["elapsed"], least=0),
        notes=dict(details["notes"]),
    )


def _from_version_1(tracks: Any) -> dict[str, Any]:
    """Version 1 kept the tracks alone under "targets"."""
    course = _course_to_data(Course())
    return {"tracks": tracks, "course": course, "elapsed": 0, "observed_at": None, "notes": {}}


def _course_to_data(course: Course) -> dict[str, Any]:
    changes = [
        {
            "position": change.position,
            "updates": change.updates,
            "schedule": change.schedule.to_dict(),
            "ends_run": change.ends_run,
            "total": change.total,
            "update_size": _ratio_to_data(change.update_size),
            "elapsed": change.elapsed,
        }
        for change in course.changes
    ]
    return {
        "changes": changes,
        "marks": [[mark.position, _ratio_to_data(mark.epochs)] for mark in course.marks],
        "requests": course.requests,
        "update_size": _ratio_to_data(course.update_size),
    }


def _course_from_data(data: Mapping[str, Any]) -> Course:
    changes = (
        Change(
            units.whole("position", change["position"], least=0),
            units.whole("updates", change["updates"], least=0),
            from_dict(change["schedule"]),
            bool(change["ends_run"]),
            _count("total", change["total"]),
            _optional_ratio("update_size", change["update_size"]),
            units.whole("elapsed", change["elapsed"], least=0),
        )
        for change in data["changes"]
    )
    marks = (
        EpochMark(units.whole("marks", position), _ratio("marks", epochs))
        for position, epochs in data["marks"]
    )
    return Course(
        tuple(changes),
        tuple(marks),
        tuple(map(str, data["requests"])),
        _optional_ratio("update_size", data["update_size"]),
    )


def _ratio_to_data(ratio: Fraction | None) -> tuple[int, int] | None:
    return None if ratio is None else ratio.as_integer_ratio()


def _ratio(name: str, data: Any) -> Fraction:
    top, bottom = data
    return Fraction(units.whole(name, top), units.whole(name, bottom))


def _optional_ratio(name: str, data: Any) -> Fraction | None:
    return None if data is None else _ratio(name, data)


def _number(name: str, value: Any) -> float | None:
    return None if value is None else float(units.number(name, value))


def _count(name: str, value: Any) -> int | None:
    return None if value is None else units.whole(name, value, least=0)


def _rates(name: str, values: Any) -> Values:
    return tuple(float(units.not_negative(name, value)) for value in values)


def _read_torchs(state: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]) -> State:
    """The position and the base rates of any of torch's schedulers; transformers uses LambdaLR."""
    first = state
    while "_schedulers" in first:  # SequentialLR or ChainedScheduler
        first = first["_schedulers"][0]
    counter = state if "last_epoch" in state else first
    position = units.whole("last_epoch", counter["last_epoch"], least=0)
    last = _rates("_last_lr", state.get("_last_lr", ()))
    history = History()
    is_plateau = "num_bad_epochs" in state
    if is_plateau:  # ReduceLROnPlateau has no bases, only the rates that it left
        bases = last or _rates("lr", [group["lr"] for group in groups])
        best = state["best"] if math.isfinite(state["best"]) else None
        history = History(1.0, best, int(state["num_bad_epochs"]), int(state["cooldown_counter"]))
    elif "_schedule_phases" in first:  # OneCycleLR's bases are its start; the groups hold its peak
        bases = _rates("max_lr", [group.get("max_lr", group["initial_lr"]) for group in groups])
    elif "max_lrs" in first:  # likewise CyclicLR's bases are its trough
        bases = _rates("max_lrs", first["max_lrs"])
    else:
        bases = _rates("base_lrs", first["base_lrs"])
    return State(
        position=position,
        updates=position,
        axis=units.UPDATES.name,
        tracks={RATE: SavedTrack(None, bases, last)},
        history=history,
        first_groups=len(bases),
        is_torchs_plateau=is_plateau,
    )
