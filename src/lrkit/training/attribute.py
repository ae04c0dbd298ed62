"""The target behind `Scheduler.drive`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.frame import Timeline
from lrkit.training.targets import Slot, Target


def set_number(owner: Any, attribute: str, value: float) -> None:
    """Set an attribute. A tensor is filled in place."""
    held = getattr(owner, attribute, None)
    if isinstance(held, Tensor):
        held.detach().fill_(value)
    else:
        setattr(owner, attribute, value)


class Attribute(Target):
    """An attribute of any object, as a target with that object as its only group."""

    def __init__(
        self,
        name: str,
        optimizer: Any,
        owner: Any,
        attribute: str,
        run: Timeline,
        schedule: Schedule,
    ) -> None:
        self.owner, self.attribute = owner, attribute
        super().__init__(name, optimizer, run, schedule, {})

    @property
    def groups(self) -> Sequence[Any]:
        return [self.owner]

    def read(self, group: Any) -> Any:
        return getattr(self.owner, self.attribute, None)

    def base_of(self, group: Any) -> float | None:
        value = self.read(group)
        declared = getattr(type(self.owner), self.attribute, None)
        if (
            isinstance(declared, property)
            and declared.fset is None
            and not isinstance(value, Tensor)
        ):
            raise ScheduleError(f"{shown(self.attribute)} is read-only. Drive what lies behind it.")
        if isinstance(value, Tensor) and not value.is_floating_point():
            raise ScheduleError(f"{shown(self.attribute)} is a {value.dtype}. Make it a float.")
        return None if value is None else float(units.number(self.attribute, value))

    def missing(self) -> ScheduleError:
        return ScheduleError(
            f"The {type(self.owner).__name__} has no number in the attribute "
            f"{shown(self.attribute)}. Check the spelling, or set it before calling drive()."
        )

    def put(self, group: Any, slot: Slot, value: float) -> None:
        slot.value = value
        set_number(self.owner, self.attribute, value)

    def label(self, index: int) -> None:
        return None
