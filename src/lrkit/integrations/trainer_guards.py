"""The faults that show only beside a trainer's limits, or in the updates that it skips."""

from __future__ import annotations

from collections import deque

from lrkit.integrations.length import TOLERANCE
from lrkit.schedule import units
from lrkit.schedule.inspect import last_boundary
from lrkit.training.scheduler import Scheduler

# A new GradScaler skips some 20 updates while it finds its scale, and then hardly any.
_LATEST_ATTEMPTS, _MOST_SKIPS = 100, 90
# The mean time of an update is believed after this many of them.
_UPDATES_TO_JUDGE_SPEED = 20
# A limit of so many times the schedule's length is not meant to be reached.
_OUT_OF_REACH = 1000
# However short a run is, it may make this many updates after its end, as by repeating a batch.
_HARMLESS_OVERRUN = 2


class TrainerGuards:
    """Holds one scheduler against its trainer."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._skips: deque[bool] = deque(maxlen=_LATEST_ATTEMPTS)

    def check_overrun(self, limit: int | None) -> None:
        """Report a trainer that is sure to make `limit` updates, of which the last are at 0.

        Before the schedule's end, that takes most of them: a callback may be meant to stop it.
        """
        scheduler = self._scheduler
        curve, steps = scheduler.curve, scheduler.timeline.updates
        if not (limit and steps and curve.steps) or last_boundary(curve) > curve.steps:
            return
        if scheduler.finished:
            is_idle = not any(scheduler.get_last_lr())
            is_fault = is_idle and limit - steps > max(TOLERANCE * steps, _HARMLESS_OVERRUN)
        else:
            is_fault = not curve(curve.steps) and 2 * steps < limit < _OUT_OF_REACH * steps
        if is_fault:
            scheduler.report_fault(
                "zero-rate",
                f"The schedule ends at a rate of 0 after {steps} updates, but the trainer is set "
                f"to make {limit}, and the rest would learn nothing. Give both the same length, or "
                "leave the schedule's to the trainer. If this is meant, pass guards=False.",
            )

    def check_room(self, limit: int | None) -> None:
        """Warn if the trainer's own `limit` will end a timed or steered run before its schedule."""
        scheduler = self._scheduler
        curve, updates = scheduler.curve, scheduler.updates
        is_open = scheduler.timeline.is_timed or scheduler.has_changed_course
        if not (limit and is_open and curve.steps and updates):
            return
        reached, needed = limit * scheduler.position / updates, float(curve.steps)
        if curve.axis != units.UPDATES.name:  # it goes by the speed so far
            if updates < min(_UPDATES_TO_JUDGE_SPEED, limit - 1):
                return
            needed *= 1 - TOLERANCE
        if reached < needed:
            scheduler.warn_once(
                "limit",
                f"The trainer will stop after {limit} updates, when the schedule is at about "
                f"{reached:.0f} of its {curve.steps} {curve.axis}. Lift the trainer's limit, as "
                "with max_steps=10**9: the run then ends when the schedule has finished.",
            )

    def after_attempt(self, is_skipped: bool) -> None:
        self._skips.append(is_skipped)
        if is_skipped and (skips := sum(self._skips)) > _MOST_SKIPS:
            self._scheduler.report_fault(
                "skipped-updates",
                f"The GradScaler has skipped {skips} of the last {len(self._skips)} updates, so "
                "the run hardly trains and the schedule stands still. The gradients are not "
                "finite: lower the rate, or train in bf16.",
            )
