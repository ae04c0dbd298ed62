"""A scheduler's saved state.

`torch.distributed.checkpoint` refuses a checkpoint that lacks a key of the state that it loads
into. So the keys never change, and new data goes into the JSON text under "targets".

Importing this module imports msgspec, so only the training code does.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from typing_extensions import Self

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import from_dict
from lrkit.stored.record import LateFault

FORMAT_VERSION = 3
RATE = "lr"
CUSTOM = "null"  # stands for a schedule that cannot be saved

Count = Annotated[int, Meta(ge=0)]
Values = tuple[float | None, ...]  # one for each group; None where there is none, or none is known


class Value(Struct, frozen=True):
    """An immutable piece of the state."""

    def but(self, **changes: Any) -> Self:
        """This value with some attributes changed."""
        return msgspec.structs.replace(self, **changes)


class SavedValue(Value, frozen=True):
    """One scheduled value.

    Attributes:
        reference_base: The base whose group gets the curve itself, if the state says.
        bases: Each group's value before it was scheduled.
        values: Each group's value at the saved position, by which a jump is noticed.
        in_code: What the code gave each group, by which an edit is noticed. A finder changes the
            base, but not this. Versions 1 and 2 lack it.
        default: The optimizer's default for this value.
    """

    reference_base: float | None = field(name="reference")
    bases: Values
    values: Values
    in_code: Values | None = None
    default: float | None = None

    def __post_init__(self) -> None:
        numbers = (
            self.reference_base,
            self.default,
            *self.bases,
            *self.values,
            *(self.in_code or ()),
        )
        if not all(math.isfinite(each or 0) for each in numbers):
            raise ValueError("A number is not finite")


class Change(Value, frozen=True):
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

    position: Count
    updates: Count
    schedule: Schedule
    ends_run: bool
    total: Count | None
    update_size: Fraction | None = None
    elapsed: Count = 0


class EpochBoundary(Value, frozen=True, array_like=True):
    """At `position`, this many `epochs` were finished."""

    position: Annotated[int, Meta(ge=1)]
    epochs: Fraction


class RunSize(Value, frozen=True, array_like=True):
    """A run's length on its axis, and the updates in an epoch, as far as they are known."""

    total: Count | None
    steps_per_epoch: Fraction | None


class Spread(Value, frozen=True, array_like=True):
    """At `position` the run turned out to have another size, and went on with no jump."""

    position: Count
    before: RunSize
    after: RunSize


class History(Value, frozen=True):
    """What has happened to a run that its code does not say.

    Attributes:
        changes: The cool-downs and switches.
        boundaries: The places from which epochs had another length.
        spreads: The places from which the rest of the curves was spread over another length.
        requests: The identifiers of the requests in the control file that were handled.
        update_size: As `Change.update_size`, for the schedules in the code.
    """

    changes: tuple[Change, ...] = ()
    boundaries: tuple[EpochBoundary, ...] = field(default=(), name="marks")
    spreads: tuple[Spread, ...] = ()
    requests: tuple[str, ...] = ()
    update_size: Fraction | None = None


class PlateauState(Value, frozen=True, rename=lambda name: f"plateau_{name}"):
    """What a plateau rule has seen.

    Attributes:
        factor: What the cuts so far multiply the curve by.
        best: The best metric.
        bad: Observations in a row with no improvement.
        cooldown: Observations still to ignore.
    """

    factor: Annotated[float, Meta(ge=0, le=1)]
    best: float | None
    bad: Count
    cooldown: Count


NO_CUTS = PlateauState(1.0, None, 0, 0)


class SavedState(Value, frozen=True, kw_only=True):
    """What `state_dict()` saves.

    Attributes:
        position: The position. It is -1 while the scheduler waits in a `SequentialLR`.
        updates: How many times the scheduler has stepped.
        axis: What the position counts.
        values: Each scheduled value by its name.
        first_groups: How many groups there were before any was added.
        steps: Where the curve ends.
        schedule: The learning rate's schedule as JSON, by which an edit of it is noticed.
        plateau: What a plateau rule has seen.
        history: What has happened to the run.
        size: The size that the run had been given. Versions 1 and 2 lack it.
        elapsed: In a run with a duration, the time used so far, in microseconds.
        in_sequence: Whether the scheduler was inside a `SequentialLR`, if the state says.
        faults: The faults that showed too late to stop the run.
        adapter_state: Whatever an adapter keeps of its trainer.
    """

    position: Annotated[int, Meta(ge=-1)]
    updates: Annotated[int, Meta(ge=-1)]
    axis: str
    values: dict[str, SavedValue] = field(name="tracks")
    first_groups: Count
    steps: Count | None
    schedule: str
    plateau: PlateauState
    history: History = field(default_factory=History, name="course")
    size: RunSize | None = None
    elapsed: Count = 0
    in_sequence: bool | None = None
    faults: tuple[LateFault, ...] = ()
    adapter_state: dict[str, Any] = field(default_factory=dict, name="notes")

    def saved_schedule(self) -> Schedule | None:
        """The learning rate's schedule, unless it was custom or not from lrkit."""
        try:
            return from_dict(json.loads(self.schedule))
        except (ScheduleError, AttributeError):
            return None


# The fields that are keys of the dict. The plateau's are too, and the others lie under "targets".
_BEFORE_TARGETS = ("position", "updates", "axis", "steps", "schedule")


def to_dict(state: SavedState) -> dict[str, Any]:
    """Flat, with fixed keys and builtin values."""
    data = msgspec.to_builtins(state, enc_hook=_encoded)
    first = {key: data.pop(key) for key in _BEFORE_TARGETS}
    first_groups, plateau = data.pop("first_groups"), data.pop("plateau")
    return {
        "format_version": FORMAT_VERSION,
        **first,
        "targets": json.dumps(data),
        "first_groups": first_groups,
        "default_lr": state.values[RATE].default,
        **plateau,
    }


def from_saved(saved: Mapping[str, Any]) -> SavedState:
    """The state in what `to_dict` gave, in this version or an earlier one.

    Raises:
        KeyError: A key is missing.
        ValueError: It is damaged. `TypeError` and `RecursionError` say so too.
    """
    version = units.whole("format_version", saved["format_version"])
    if version > FORMAT_VERSION:
        raise ScheduleError(f"format_version={version} is from a newer lrkit. Upgrade lrkit.")
    data = json.loads(saved["targets"])
    if version == 1:  # it kept the scheduled values alone
        data = {"tracks": data}
    elif "course" not in data:
        raise KeyError("course")
    data["tracks"][RATE]["default"] = saved["default_lr"]
    data |= {key: saved[key] for key in (*_BEFORE_TARGETS, "first_groups")}
    data["plateau"] = {key: saved[key] for key in PlateauState.__struct_encode_fields__}
    try:
        state = msgspec.convert(data, SavedState, strict=False, dec_hook=_decoded)
    except msgspec.ValidationError as error:  # in older versions of msgspec, it is no ValueError
        raise ValueError(str(error)) from None
    json.loads(state.schedule)
    for base in state.values[RATE].bases:
        units.not_negative("bases", base)
    return state


def schedule_as_json(schedule: Schedule) -> str:
    """The text for `SavedState.schedule`."""
    try:
        return json.dumps(schedule.to_dict())
    except ScheduleError:  # custom; the schedule comes from the code in any case
        return CUSTOM


def _encoded(value: Any) -> Any:
    if isinstance(value, Fraction):
        return value.as_integer_ratio()
    if isinstance(value, Schedule):
        return value.to_dict()
    return value.item()  # a number of NumPy's or torch's


def _decoded(kind: type, data: Any) -> Any:
    if kind is Schedule:
        return from_dict(data)
    top, bottom = data
    return Fraction(units.whole("ratio", top), units.whole("ratio", bottom))
