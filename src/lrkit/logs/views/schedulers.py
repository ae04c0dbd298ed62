"""`SchedulerRun`: how far a live scheduler gets in its run, from counts that no log holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from lrkit.logs.curve_shape import CurveShape
from lrkit.logs.findings import counted
from lrkit.logs.live import Stepping
from lrkit.logs.observation import Observation

_SAME_LENGTH = 0.05  # lengths that differ by less than this share were meant to be the same
# A loss scaler skips single updates, so one fast interval proves nothing.
_FEWEST_FAST_INTERVALS = 5


@dataclass(frozen=True)
class SchedulerRun:
    """One scheduler in one run. Updates and steps count from the start of the process.

    Attributes:
        scheduler: Its counts.
        pace: Its steps for each update.
        updates: How many updates were made.
        planned: How many were to be made, if that is known.
        has_ended: Whether no more will be made.
    """

    scheduler: Stepping
    pace: float
    updates: int
    planned: float | None
    has_ended: bool

    @property
    def shape(self) -> CurveShape:
        return self.scheduler.shape

    @property
    def steps(self) -> float:
        """How far the scheduler gets in the whole run or, with no plan, how far it has got."""
        updates_to_come = max((self.planned or 0) - self.updates, 0)
        # A dry run has seen no update, so the steps before the first are among those to come.
        steps = self.scheduler.steps * bool(self.updates) + updates_to_come * self.pace
        # The counts are taken at an update, so the step that follows it is still to come.
        is_due = self.pace < 1 or (self.updates and not self.has_ended)
        if is_due and self.planned:
            steps = max(steps, min(self.planned * self.pace, steps + max(self.pace, 1)))
        return max(steps, 1)

    @property
    def is_paced_by_trainer(self) -> bool:
        """Whether it steps several times an update because Accelerate does so for each process."""
        return self.scheduler.is_per_process and is_about(self.scheduler.stated_pace, self.pace)

    @property
    def is_fast(self) -> bool:
        """Whether it is stepped several times for each update."""
        if self.pace <= 1:
            return False
        paces = _paces(self.scheduler.moves)
        return not self.updates or sum(pace > 1 for pace in paces) >= _FEWEST_FAST_INTERVALS

    @property
    def is_sized_for_its_pace(self) -> bool:
        """Whether the lengths of a fast scheduler count its steps, and not updates."""
        end = self.shape.decay_end
        outlasts_the_run = end is None or end >= self.steps
        return is_about(end, self.steps) or (self.is_paced_by_trainer and outlasts_the_run)


def own_schedulers(observation: Observation) -> list[Stepping]:
    """The schedulers of the optimizer that makes the updates."""
    schedulers = observation.live.schedulers if observation.live else ()
    return [each for each in schedulers if not each.is_elsewhere]


def stepped_schedulers(observation: Observation) -> list[Stepping]:
    """Those that are stepped, or that a trainer will step when an epoch ends."""
    return [each for each in own_schedulers(observation) if each.calls or each.stated_pace]


def scheduler_runs(observation: Observation) -> list[SchedulerRun]:
    """The stepped schedulers whose pace is known."""
    live, length = observation.live, observation.length
    if live is None:
        return []
    planned = None if length is None else length - live.start
    return [
        SchedulerRun(each, pace, live.updates, planned, live.has_ended)
        for each in stepped_schedulers(observation)
        if (pace := _pace(each, live.has_ended))
    ]


def foreseen_scheduler(observation: Observation) -> Stepping | None:
    """The scheduler that alone sets the rate, if its coming rates are known."""
    stepped = stepped_schedulers(observation)
    return stepped[0] if len(stepped) == 1 and stepped[0].is_foreseen else None


def run_to_measure(observation: Observation) -> SchedulerRun | None:
    """That scheduler's run, if its pace is right, so that its length can be held to the run's.

    Of several schedulers, each has only a part of the run.
    """
    if foreseen_scheduler(observation) is None:
        return None
    runs = scheduler_runs(observation)
    return next((run for run in runs if not run.is_fast or run.is_sized_for_its_pace), None)


def is_about(length: float | None, other: float) -> bool:
    return length is not None and abs(length - other) <= max(_SAME_LENGTH * other, 1)


def after_steps(end: float, shape: CurveShape) -> str:
    """Words for a turn of a curve, which the look-ahead may not have reached."""
    if math.isfinite(end):
        return f"after {counted(end, 'step')}"
    return f"after more than {shape.seen:,.0f} steps"


def keeps_time(moves: Sequence[tuple[int, float]]) -> bool:
    """Whether a scheduler's positions count something. One that is told a metric's do not."""
    if all(position % 1 == 0 for _, position in moves):
        return True
    paces = _paces(moves)
    return len(paces) > 1 and all(math.isclose(e, paces[0], rel_tol=_SAME_LENGTH) for e in paces)


def _paces(moves: Sequence[tuple[int, float]]) -> list[float]:
    return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(moves) if b[0] > a[0]]


def _pace(scheduler: Stepping, has_ended: bool) -> float | None:
    if not (has_ended or keeps_time(scheduler.moves)):
        return None
    if paces := _paces(scheduler.moves):
        return max(median(paces), 0)
    if scheduler.stated_pace or not scheduler.moves or not has_ended:
        return scheduler.stated_pace  # a first step may come late, as after a warmup by hand
    updates, steps = scheduler.moves[0]
    return max(steps, 0) / updates if updates else None
