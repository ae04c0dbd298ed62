"""What reading a config gives: the schedule, and how it was arrived at."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, shown
from lrkit.schedule.base import Schedule

OWN_TOOL = "lrkit"  # the tool of a schedule that is written in lrkit's own terms


class NotAConfig(ScheduleError):
    """The data was read, but it holds no schedule of lrkit's and is no known tool's config."""


class Remark(NamedTuple):
    """Something to know about one setting.

    Args:
        key: The setting's name, with dots between sections. It is empty for the tool as a whole.
        value: What the config sets it to.
        reason: A clause that says what happens, such as "the constant schedule has no warmup".
    """

    key: str
    value: Any
    reason: str


class Config(NamedTuple):
    """A schedule, with what else its config says.

    Args:
        schedule: The curve that the tool runs. It has no peak if the config does not settle it.
        tool: The name of the tool, or `OWN_TOOL`.
        steps: The run's length in updates, if the config states it.
        epochs: The run's length in epochs, if the config states it and does not state `steps`.
        defaults: The settings that the config leaves out, and the values that the tool gives them.
        ignored: The settings that the tool ignores or overrides.
        caveats: The settings whose effect the config alone does not settle.
        batches_per_update: How far the step in the tool's log moves with each update.
        weak: Whether the tool was only assumed, from keys that many tools use.
    """

    schedule: Schedule
    tool: str = OWN_TOOL
    steps: int | None = None
    epochs: float | None = None
    defaults: Mapping[str, Any] = MappingProxyType({})
    ignored: tuple[Remark, ...] = ()
    caveats: tuple[Remark, ...] = ()
    batches_per_update: int = 1
    weak: bool = False

    def notes(self) -> list[str]:
        """Sentences that name the tool, its defaults, and the settings that it ignores."""
        notes = []
        if self.weak:
            notes.append(self.assumption())
        elif self.tool != OWN_TOOL:
            notes.append(f"Read as a config of {self.tool}{self._with_defaults()}.")
        for key, value, reason in self.ignored:
            notes.append(f"{self.tool} does not use {key}={shown(value)}: {reason}.")
        for key, value, reason in self.caveats:
            setting = f"With {key}={shown(value)}" if key else f"In {self.tool}"
            notes.append(f"{setting}, {reason}.")
        return notes

    def assumption(self) -> str:
        """The sentences that say what was assumed, for a config whose tool is not certain."""
        if self.tool == OWN_TOOL:
            return (
                f"A section of this config was assumed to mean {self.schedule!r}, but other tools "
                "use the same keys for other curves. If it is meant for lrkit, name it `schedule`."
            )
        return (
            f"This config has only keys that many tools use. It was assumed to be for {self.tool}"
            f"{self._with_defaults()}. If another program reads it, the curve may differ: "
            "write that schedule in lrkit's terms."
        )

    def _with_defaults(self) -> str:
        if not self.defaults:
            return ""
        settings = ", ".join(f"{key}={shown(value)}" for key, value in self.defaults.items())
        return f", with its defaults {settings}"
