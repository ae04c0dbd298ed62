"""A schedule that is put forward for a log."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.logs.rows import Grade, Match, Rows
from lrkit.schedule.base import Schedule, resolve
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Timeline
from lrkit.schedule.kinds import from_dict


@dataclass(frozen=True)
class Answer:
    schedule: Schedule
    steps: int
    curve: Curve
    match: Match | None = None

    @staticmethod
    def of(written: Mapping[str, Any], steps: float) -> Answer | None:
        """`None` if the core refuses these arguments, or has doubts about them."""
        try:
            schedule = from_dict(written)
            curve, doubts = resolve(schedule, Timeline.of(steps=int(steps)), None, "lr")
        except ScheduleError:
            return None
        return None if doubts else Answer(schedule, int(steps), curve)

    def graded(self, match: Match | None) -> Answer | None:
        return replace(self, match=match) if match else None

    def exact(self, rows: Rows) -> Answer | None:
        """This answer, if it gives all rows to their last digit, or to the digit next to that."""
        loose = Rows(rows.steps, rows.rates, 2.5 * rows.slack, (rows.best_offset(self.curve),))
        return self.graded(loose.exact(self.curve))

    def lagged(self, rows: Rows) -> Answer | None:
        return self.graded(rows.lagged(self.curve))

    def near(self, rows: Rows) -> Answer | None:
        """This answer, if all but a stray row in a hundred are near it."""
        shares = (rows.sample, 0.1), (rows, 0.01)
        is_near = all(each.far(self.curve, reach=1).mean() <= most for each, most in shares)
        return self.graded(Match(Grade.NEAR, rows.best_offset(self.curve)) if is_near else None)
