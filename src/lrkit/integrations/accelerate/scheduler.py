"""The scheduler that `prepare` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from lrkit.integrations.accelerate import company
from lrkit.integrations.accelerate.loop import Loop
from lrkit.integrations.accelerate.passes import PassFollower
from lrkit.integrations.follower import Follower, have_finished
from lrkit.integrations.plan import to_text
from lrkit.integrations.recorder import Logging, Recorder
from lrkit.schedule import units
from lrkit.training.hooks import hooks_of
from lrkit.training.plateau import as_metric


class AccelerateScheduler(PassFollower):
    """The scheduler that `prepare` returns.

    Args:
        optimizer: The prepared optimizer.
        schedule: As `Scheduler` takes it.
        given: The user's keywords for `Scheduler`.
        loop: The user's loop.
    """

    optimizer: Any

    # With this mark Accelerate saves it like any scheduler, but leaves off the wrapper that
    # would step it once per process.
    _is_accelerate_prepared = True
    _loop: Loop | None = None  # None in a copy, which has left its accelerator behind

    def __init__(self, optimizer: Any, schedule: Any, given: Mapping[str, Any], loop: Loop) -> None:
        self._plan = loop.plan()
        super().__init__(optimizer, schedule, given, self._plan)
        accelerator, self._loop = loop.accelerator, loop
        folder = accelerator.logging_dir or accelerator.project_dir
        folders = [folder] if folder and accelerator.is_main_process else []
        self._recorder = Recorder("Accelerate", folders)
        self._count_epochs_from_position()
        hooks_of(optimizer).subscribe(before_step=self._watch_loop, first=True)

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on if an update was made. Call it after every `optimizer.step()`.

        Args:
            metric: A validation metric for the plateau rule, which is observed first.
            tokens: This batch's tokens, on all processes. They add up until the update.
            samples: This batch's samples, likewise.
        """
        if self._loop and not self._is_accumulating() and not self._sits_out():
            self._watch_loop()  # DeepSpeed updates without the hook that has otherwise done so
            self._count_update(self._loop)
        super().step(metric, tokens=tokens, samples=samples)
        accelerator = self._loop and self._loop.accelerator
        if (
            accelerator
            and self._ends_the_run
            and have_finished([self, *schedulers_of(accelerator)])
        ):
            accelerator.set_trigger()

    def observe(self, metric: Any) -> None:
        """Give the plateau rule a metric. Call it on all processes.

        Args:
            metric: This process's value. The rule sees the mean over the processes.
        """
        values = gather_object([as_metric(metric)])
        super().observe(sum(values) / len(values))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume, with the length that is left at today's batch size and number of processes.

        Args:
            state_dict: A state of lrkit, or of the scheduler that the run had before lrkit.
        """
        super().load_state_dict(state_dict)
        if self._loop is None:
            self._release_warnings()
            return
        self._loop.running, self._loop.is_on_extra = None, False
        self._follow_settings(self._loop)

    def seek(self, position: int) -> None:
        """Go to any position, and write its values.

        Args:
            position: The updates that are done; on another axis, the tokens or samples.
        """
        super().seek(position)
        if self._loop:
            self._loop.running = None
            self._count_epochs_from_position()

    def _watch_loop(self) -> None:
        """Just before an update: notice a new epoch, a new length, and a change to record."""
        loop = self._loop
        if loop is None or self not in loop.accelerator._schedulers:
            return
        schedulers = schedulers_of(loop.accelerator)
        self._watch_passes(loop)
        if len(schedulers) > 1 and self._updates <= company.LONGEST_TURN:
            self._watch_for_a_late_start(loop, schedulers)
        steps_per_update = 1 if company.keep_step(schedulers) else None
        self._recorder.update(schedulers, Logging(steps_per_update, loop.accumulation()))

    def _watch_for_a_late_start(self, loop: Loop, schedulers: list[AccelerateScheduler]) -> None:
        """The epochs that another optimizer made alone are gone, if the two then train together."""
        if not self._updates:
            company.note_start(self, schedulers)
            self._notes["waited"] = [to_text(each._epochs_before(loop)) for each in schedulers]
            return
        waits = zip(
            schedulers,
            company.updates_at_start(self, schedulers),
            self._notes.get("waited", ()),
            strict=False,
        )
        is_first_epoch = self._updates < (self._plan.steps_per_epoch or 0)
        waited = [
            Fraction(wait)
            for each, began, wait in waits
            if wait and company.has_been_joined(each, began, Fraction(wait))
        ]
        if waited and is_first_epoch and self._plan.steps_per_epoch:
            epochs, rest = divmod(max(waited), 1)
            missed = math.floor(rest * self._plan.steps_per_epoch)
            self._notes["epoch"] += epochs
            self._notes["updates_in_epoch"] += missed
            self._notes.update(waited=[], recount=bool(missed))
            self._saw_epoch_begin &= not missed
            self._take_what_is_left(self._epochs_done())

    def _epochs_before(self, other: Loop) -> Fraction | None:
        """The epochs that it has made alone, if a scheduler of the `other` loop starts now."""
        steps_per_epoch = self._plan.steps_per_epoch
        if not (self._loop and steps_per_epoch and other.epochs == self._loop.epochs):
            return None
        epochs, rest = divmod(self._epochs_done(), 1)
        return epochs + max(rest - 1 / steps_per_epoch, Fraction(0))  # it has had this batch's turn

    @property
    def _knows_its_epoch(self) -> bool:
        """Whether its updates in an epoch were given or have been seen, and are not assumed."""
        if not (self._loop and self._plan.steps_per_epoch):
            return False
        return bool(self._loop.steps_per_epoch) or self._notes["last_extra"] is not None

    def _speeds(self) -> Sequence[tuple[Follower, Fraction]]:
        schedulers = schedulers_of(self._loop.accelerator) if self._loop else []
        return list(zip(schedulers, company.speeds(schedulers), strict=True)) if schedulers else []

    def _is_accumulating(self) -> bool:
        return not self.optimizer.gradient_state.sync_gradients

    def _sits_out(self) -> bool:
        """Whether the loop has not called `optimizer.step()` since the last call of `step`."""
        if self._optimizer_stepped or self.optimizer.step_was_skipped or not self._loop:
            return False
        # Silent hooks prove that only once they have been heard: DeepSpeed updates without them.
        schedulers = schedulers_of(self._loop.accelerator)
        return any(hooks_of(each.optimizer).updates for each in schedulers)

    def _was_update(self, seen: bool | None) -> bool:
        if seen is None and self._sits_out():
            return False
        return seen is not False and not self.optimizer.step_was_skipped

    def _position_in(self, torch_state: Mapping[str, Any]) -> int:
        steps = units.whole("last_epoch", torch_state["last_epoch"], least=0)
        accelerator = self._loop.accelerator if self._loop else None
        if (
            accelerator
            and accelerator.step_scheduler_with_optimizer
            and not accelerator.split_batches
        ):
            return int(steps // accelerator.num_processes)  # its wrapper stepped once per process
        return steps


def schedulers_of(accelerator: Accelerator) -> list[AccelerateScheduler]:
    return [each for each in accelerator._schedulers if isinstance(each, AccelerateScheduler)]
