"""What the search reports of the config that it took."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Amount

_LONGEST_SHOWN = 300  # characters of a schedule; a run with many changes has a long one


@dataclass(frozen=True)
class Meant:
    """The schedule that a run was meant to follow. `meant["steps"]` reads as the JSON does.

    Args:
        schedule: The schedule, with its peak if the config settles that.
        steps: The run's planned length, if it is known.
        source: Where it was found: a file, relative to the run's folder, or a part of the log.
        tool: The program whose config that is, or "lrkit".
        run: The keywords for `schedule.over`, such as `steps` and `steps_per_epoch`.
        unit: What `steps` and the schedule's lengths count. It is "epoch" for a log with a row
            for each epoch, if the updates in an epoch are not known.
    """

    schedule: Schedule
    steps: int | None
    source: str
    tool: str
    run: Mapping[str, Amount] = field(default_factory=dict, hash=False)
    unit: Literal["step", "epoch"] = "step"

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data. `lrkit.load` takes the schedule as it is given here."""
        return {
            "schedule": self.schedule.to_dict(),
            "steps": self.steps,
            "source": self.source,
            "tool": self.tool,
            "run": dict(self.run),
            "unit": self.unit,
        }

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def __str__(self) -> str:
        schedule = repr(self.schedule).replace("lrkit.", "")
        if len(schedule) > _LONGEST_SHOWN:
            schedule = f"{schedule[:_LONGEST_SHOWN]}..."
        length = "" if self.steps is None else f" over {self.steps} {self.unit}s"
        return f"{schedule}{length}, from {self.source} ({self.tool})"
