"""The clocks: they alone hold a run's position, its count of updates and the time used."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.timeline import Timeline
from lrkit.stored.state import SavedState

if TYPE_CHECKING:
    from lrkit.training.arguments import Resolved

NEXT_STEP = -1


class Clock:
    """What all clocks do.

    Attributes:
        position: Where the run stands on its axis, or -1 while it waits in a `SequentialLR`.
        updates: How many updates are finished.
        distance: How far an update moves the position, if that is known.
        elapsed: The time used, in a run with a duration.
        next_look: The update at which `step()` next does more than move on.
        plain_until: Up to this position, `step()` only adds 1 to it.
    """

    updates: int

    def __init__(self, run: Timeline) -> None:
        self.position = self.elapsed = 0
        self.axis, self.distance = run.axis, _distance(run)
        self.next_look = self.plain_until = NEXT_STEP
        self._end: int | None = None

    @property
    def reached(self) -> int:
        """The position on the curves, which is 0 while the run waits."""
        return max(self.position, 0)

    def advance(self, count: int | None = None) -> int:
        """Move on by one update, or by a `count` of tokens or samples. Return the position."""
        raise NotImplementedError

    def seek(self, position: int) -> None:
        self.position = position

    def restore(self, state: SavedState) -> None:
        self.position = state.position

    def follow(self, resolved: Resolved) -> None:
        """Take note of what the run follows from now on."""
        self.distance, self._end = _distance(resolved.run), resolved.rates.curve.steps

    def look_at(self, update: float) -> None:
        """Set `next_look`. `NEXT_STEP` stands for the very next one."""
        self.next_look = int(min(update, units.MAX_LENGTH))

    def update_begins(self) -> None:
        """An update is about to be made."""

    def is_finished(self) -> bool:
        return self._end is not None and self.position >= self._end

    def usual_distance(self) -> int:
        """How far an update moves the position at present, or 0 if that is not known."""
        return self.distance or 0

    def counted(self, counts: Mapping[str, Any]) -> int:
        """The one count that suits this axis, among the keywords of `step`."""
        for unit, amount in counts.items():
            if amount is not None and unit != self.axis:
                raise ScheduleError(
                    f"step({unit}={shown(amount)}) does not fit a run that counts {self.axis}. "
                    f'To count {unit}, give its length as in Scheduler(..., {unit}="10B").'
                )
        return units.whole(self.axis, counts[self.axis], least=0)


class StepClock(Clock):
    """The position is the count of updates."""

    @property
    def updates(self) -> int:  # type: ignore[override]
        return self.position

    def advance(self, count: int | None = None) -> int:
        self.position += 1
        return self.position

    def look_at(self, update: float) -> None:
        super().look_at(update)
        self.plain_until = self.next_look - 1


class CountClock(Clock):
    """The position counts tokens or samples."""

    def __init__(self, run: Timeline) -> None:
        super().__init__(run)
        self.updates = self._last_count = 0

    def advance(self, count: int | None = None) -> int:
        if count is None and (count := self.distance) is None:
            axis = self.axis
            raise ScheduleError(f"The run counts {axis}. Call step({axis}=n), with n of all ranks.")
        self.updates += 1
        self.position += count
        self._last_count = count
        return self.position

    def seek(self, position: int) -> None:
        self.position = position
        if self.distance and position >= 0:
            self.updates = position // self.distance

    def restore(self, state: SavedState) -> None:
        self.position, self.updates = state.position, state.updates

    def usual_distance(self) -> int:
        return self.distance or self._last_count or self.position // max(self.updates, 1)


def _distance(run: Timeline) -> int | None:
    if run.is_timed or run.axis not in run.updates_per:
        return None
    return round(1 / run.updates_per[run.axis])
