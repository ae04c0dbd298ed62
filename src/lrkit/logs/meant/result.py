"""What the search reports of the config that it took."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lrkit.config import OWN_TOOL, ported, recorded
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve, uses_unit
from lrkit.schedule.summary import summarize
from lrkit.schedule.timeline import Amount, Timeline

_LONGEST_SHOWN = 110  # characters of a schedule. A longer one is drawn, and is whole in the JSON.


@dataclass(frozen=True)
class Meant:
    """The schedule that a run was meant to follow.

    Args:
        schedule: The schedule, with its peak. Where the tool chooses that itself, it is the log's.
        steps: The run's planned length, if it is known.
        source: Where it was found: a file, relative to the run's folder, or a part of the log.
            It is empty for a schedule that was given.
        tool: The program whose config that is, or "lrkit".
        run: The keywords for `schedule.over`, such as `steps` and `steps_per_epoch`.
        unit: What `steps` and the schedule's lengths count. It is "epoch" for a log with a row
            for each epoch, if the updates in an epoch are not known.
        changes: From a run record, each position at which the run changed course, and how.
        first: From a run record, the schedule that the run started with and its length then.
    """

    schedule: Schedule
    steps: int | None
    source: str
    tool: str
    run: Mapping[str, Amount] = field(default_factory=dict, hash=False)
    unit: Literal["step", "epoch"] = "step"
    # Older pickles lack the fields below, and find these plain defaults on the class.
    changes: tuple[tuple[float, str], ...] = field(default=(), repr=False)
    first: tuple[Schedule, int | None] | None = field(default=None, repr=False)

    @staticmethod
    def of(
        schedule: Schedule, timeline: Timeline, peak: float | None, unit: Literal["step", "epoch"]
    ) -> Meant:
        """A schedule that was given, written plainly for its run and with its peak.

        Args:
            schedule: The schedule.
            timeline: The run's length and units.
            peak: The peak, if the schedule has none.
            unit: What the lengths count.
        """
        steps = timeline.updates
        schedule = ported.for_run(schedule, steps) if steps else schedule
        run: dict[str, Amount] = {}
        if timeline.total is not None:
            run[units.UNITS[timeline.axis].length_keyword] = int(timeline.total)
        for name, updates in timeline.updates_per.items():
            each = units.UNITS[name]
            if each.size_keyword and (name == timeline.axis or uses_unit(schedule, each)):
                size = updates if each is units.EPOCHS else 1 / updates
                run[each.size_keyword] = int(size) if size.denominator == 1 else float(size)
        return Meant(recorded.with_peak(schedule, peak), steps, "", OWN_TOOL, run, unit)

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

    def __str__(self) -> str:
        schedule = repr(self.schedule).replace("lrkit.", "")
        if len(schedule) > _LONGEST_SHOWN:
            schedule = self._in_words()
        length = "" if self.steps is None else f" over {self.steps} {self.unit}s"
        origin = f", from {self.source} ({self.tool})" if self.source else ""
        return f"{schedule}{length}{origin}"

    def _in_words(self) -> str:
        """For a schedule whose expression is too long to read."""
        try:
            summary = summarize(resolve(self.schedule, Timeline.of(**self.run), None, "lr")[0])
        except ScheduleError:  # it has no peak, or no end
            return "a schedule of several parts"
        return f"a schedule that peaks at {summary.peak:.3g} and ends at {summary.last:.3g}"
