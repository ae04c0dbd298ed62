"""What reading a config gives: the schedule, and how it was arrived at."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, shown
from lrkit.schedule.base import Schedule

OWN_TOOL = "lrkit"  # the tool of a schedule that is written in lrkit's own terms


class NotAConfig(ScheduleError):
    """The data was read, but it holds no schedule of lrkit's and is no known tool's config."""


class FollowsMetric(ScheduleError):
    """The tool is known, but its rate follows a metric. So the config states no curve."""

    @classmethod
    def of(cls, key: str, value: Any) -> "FollowsMetric":
        """The error for the setting that chooses such a scheduler."""
        return cls(f"{key}={shown(value)} follows a metric, so it has no curve. See lrkit.Plateau.")


class Remark(NamedTuple):
    """Something to know about one setting.

    Args:
        key: The setting's name, with dots between sections. It is empty for the tool as a whole.
        value: What the config sets it to.
        reason: A clause that says what happens, such as "the constant schedule has no warmup".
        is_slip: Whether the user asked for something that the run surely does not get.
    """

    key: str
    value: Any
    reason: str
    is_slip: bool = False

    def sentence(self, tool: str) -> str:
        """The words for a setting that a tool ignores."""
        return f"{tool} does not use {self.key}={shown(self.value)}: {self.reason}."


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
        file_names: Where the tool saves its config, as glob patterns within a run's folder.
    """

    schedule: Schedule
    tool: str = OWN_TOOL
    steps: int | None = None
    epochs: float | None = None
    defaults: Mapping[str, Any] = MappingProxyType({})
    ignored: tuple[Remark, ...] = ()
    caveats: tuple[Remark, ...] = ()
    batches_per_update: int = 1
    file_names: tuple[str, ...] = ()

    def notes(self, *, with_slips: bool = True) -> list[str]:
        """Sentences that name the tool, its defaults, and the settings that it ignores."""
        notes = []
        if self.tool != OWN_TOOL:
            notes.append(f"Read as a config of {self.tool}{self._with_defaults()}.")
        ignored = (each for each in self.ignored if with_slips or not each.is_slip)
        notes += [each.sentence(self.tool) for each in ignored]
        for key, value, reason, _ in self.caveats:
            setting = f"With {key}={shown(value)}" if key else f"In {self.tool}"
            notes.append(f"{setting}, {reason}.")
        return notes

    def is_saved_as(self, path: Path) -> bool:
        """Whether the tool itself saves its config under this name."""
        # A pattern such as "*.toml" also matches files that people write.
        return any(path.match(name) for name in self.file_names if "*" not in Path(name).name)

    def _with_defaults(self) -> str:
        if not self.defaults:
            return ""
        settings = ", ".join(f"{key}={shown(value)}" for key, value in self.defaults.items())
        return f", with its defaults {settings}"
