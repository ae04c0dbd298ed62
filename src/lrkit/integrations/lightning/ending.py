"""The end of a run in Lightning: by its `max_time`, or where a schedule finishes."""

from __future__ import annotations

import math
import statistics
from collections import deque
from itertools import pairwise
from typing import Any

from lrkit.errors import warn
from lrkit.integrations.adapter import TrainerScheduler, have_finished
from lrkit.integrations.length import TOLERANCE
from lrkit.integrations.lightning.adapter import has_default_limit
from lrkit.schedule import units

# The run's speed is the median time of the latest updates, which leaves out a slow start and
# validations. It is judged after this many updates, and then after every doubling.
_FIRST_CHECK = 8
_TIMED_UPDATES = 64
# From this share of max_time on, a slow start matters little, and the mean time is used.
_SETTLED = 0.25


def _timer_of(trainer: Any) -> Any:
    """The callback that enforces `max_time`, or None."""
    timers = (callback for callback in trainer.callbacks if hasattr(callback, "time_remaining"))
    return next((timer for timer in timers if timer.time_remaining() is not None), None)


def max_time(trainer: Any) -> dict[str, Any]:
    """The keywords for `Scheduler` that make `max_time` the run's length, on Lightning's clock."""
    timer = _timer_of(trainer)
    if timer is None:
        return {}
    return {"duration": f"{timer._duration!r} s", "timer": timer.time_elapsed}


def lift_default_limit(trainer: Any) -> None:
    """Let a timed run go on beyond the epochs that Lightning makes by default."""
    if has_default_limit(trainer):
        trainer.fit_loop.max_epochs = -1


class Ending:
    """Saves a run that its schedules have ended, and warns if `max_time` will come first.

    Args:
        trainer: Lightning's trainer, as training starts.
        schedulers: Those that follow it.
    """

    def __init__(self, trainer: Any, schedulers: list[TrainerScheduler]) -> None:
        self.trainer, self.schedulers = trainer, schedulers
        self._timer = _timer_of(trainer)  # None too once the warning has been given
        self._times: deque[float] = deque(maxlen=_TIMED_UPDATES)  # as each update ended
        self._first_update = self._last_update = schedulers[0].updates
        self._next_check = _FIRST_CHECK
        self._checked_the_mean = False

    def start(self) -> None:
        for scheduler in self.schedulers:
            # Loading and the sanity check are not training. Lightning's own timer has also
            # counted the time from the last update to the checkpoint.
            is_timer = self._timer and scheduler.given.get("timer") == self._timer.time_elapsed
            scheduler.restart_timer(self._timer._offset if is_timer else 0.0)
        # Any other run's length is still a guess.
        is_known = any(
            each.has_changed_course or each.timeline.is_timed for each in self.schedulers
        )
        if is_known and self._has_finished():
            self.trainer.should_stop = True
            for scheduler in self.schedulers:
                scheduler.start()  # its warnings wait for an update, and there will be none

    def after_batch(self) -> None:
        scheduler = self.schedulers[0]
        if self._timer and scheduler.updates > self._last_update:
            self._last_update = scheduler.updates
            self._check_max_time(scheduler)

    def _has_finished(self) -> bool:
        return have_finished(self.schedulers)

    def _check_max_time(self, scheduler: TrainerScheduler) -> None:
        elapsed, remaining = self._timer.time_elapsed(), self._timer.time_remaining()
        self._times.append(elapsed)
        updates = scheduler.updates - self._first_update
        settled = elapsed >= _SETTLED * (elapsed + remaining) and updates >= _FIRST_CHECK
        if remaining <= 0 or (settled and not self._checked_the_mean):
            self._checked_the_mean = True
            seconds = elapsed / scheduler.updates
        elif updates >= self._next_check and len(self._times) > 1:
            self._next_check *= 2
            seconds = statistics.median(after - before for before, after in pairwise(self._times))
        else:
            return
        if seconds > 0:
            self._warn_if_cut_short(scheduler, scheduler.updates + max(remaining, 0) / seconds)

    def _warn_if_cut_short(self, scheduler: TrainerScheduler, updates_in_time: float) -> None:
        curve = scheduler.curve
        if curve.axis == units.SECONDS.name or not curve.steps or not curve.peak:
            return
        reached = math.floor(updates_in_time * scheduler.position / scheduler.updates)
        if reached >= (1 - TOLERANCE) * curve.steps:
            return
        if abs(curve(reached) - curve(curve.steps)) > TOLERANCE * curve.peak:
            self._timer = None
            warn(
                f"At this speed max_time ends the run after about {reached} of its {curve.steps} "
                f"{curve.axis}, when lr is {curve(reached):.3g} and not yet "
                f"{curve(curve.steps):.3g}. To fit the schedule to the time, leave out max_steps, "
                "max_epochs and steps=, so that max_time is the run's only length."
            )

    def save(self) -> None:
        """Save a run that a schedule has ended, unless a `ModelCheckpoint` has just done so."""
        trainer = self.trainer
        timed_out = trainer.should_stop and self._ended_by_max_time()
        has_trained = self.schedulers[0].updates > self._first_update
        if trainer.fast_dev_run or not has_trained or not (self._has_finished() or timed_out):
            return
        savers = [each for each in trainer.checkpoint_callbacks if hasattr(each, "save_last")]
        if any(saver._last_global_step_saved == trainer.global_step for saver in savers):
            return
        if keeps_last := [saver for saver in savers if saver.save_last is True]:
            for saver in keeps_last:
                saver._save_last_checkpoint(trainer, saver._monitor_candidates(trainer))
            return
        root = trainer.log_dir or trainer.default_root_dir  # a tracker has no folder
        folder = savers[0].dirpath if savers else f"{root}/checkpoints"
        trainer.save_checkpoint(f"{folder}/finished-step={trainer.global_step}.ckpt")

    def _ended_by_max_time(self) -> bool:
        """Lightning's timer may stop a timed run just before its schedule has finished."""
        timer = _timer_of(self.trainer)
        if timer is None or not any("duration" in each.given for each in self.schedulers):
            return False
        return bool(self.trainer.strategy.broadcast(timer.time_remaining() <= 0))
