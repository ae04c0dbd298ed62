"""The scheduler that `prepare` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from lrkit.errors import warn
from lrkit.integrations.accelerate.loop import Loop, length_of
from lrkit.integrations.follower import Follower
from lrkit.integrations.plan import uneven_epoch
from lrkit.integrations.recorder import Recorder
from lrkit.schedule import units
from lrkit.training.hooks import hooks_of
from lrkit.training.plateau import as_metric

# A loader that reads ahead, or accumulation that runs on across epochs, moves this many updates
# from one epoch into the next.
_UNCOUNTED_UPDATES = 1


class AccelerateScheduler(Follower):
    """The scheduler that `prepare` returns. No trainer tells it of epochs, so it counts them.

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
        self._saw_epoch_begin = False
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
        if self._loop and not self._is_accumulating():
            self._watch_loop()  # DeepSpeed updates without the hook that has otherwise done so
            self._notes["updates_in_epoch"] += 1
        super().step(metric, tokens=tokens, samples=samples)
        if self._loop and self._ends_the_run and self.finished:
            self._loop.accelerator.set_trigger()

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
        self._loop.running = None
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

    def _count_epochs_from_position(self) -> None:
        """Work out where the run is, in the belief that all its epochs had today's length."""
        epoch, rest = divmod(self._updates, self._plan.steps_per_epoch or math.inf)
        self._notes.update(epoch=int(epoch), updates_in_epoch=round(rest))

    def _watch_loop(self) -> None:
        """Just before an update: notice a new epoch, a new length, and a change to record."""
        loop = self._loop
        if loop is None or self not in loop.accelerator._schedulers:
            return
        if self._starting:  # until now a state could have been loaded
            self._follow_settings(loop)
        is_first_pass = loop.running is None
        if loop.has_begun_a_pass():
            self._begin_pass(loop, is_first_pass)
            self._follow_settings(loop)
        elif loop.settings() != self._notes["settings"]:
            self._follow_settings(loop)
        self._recorder.update(schedulers_of(loop.accelerator))

    def _begin_pass(self, loop: Loop, is_first: bool) -> None:
        made, planned = self._notes["updates_in_epoch"], self._plan.steps_per_epoch or Fraction(1)
        if is_first and 0 < made < planned:
            self._saw_epoch_begin = False  # it finishes an epoch that a checkpoint fell into
            return
        batches = length_of(loop.running) or loop.batches
        was_whole = self._saw_epoch_begin and not is_first
        if was_whole and batches == loop.batches and abs(made - planned) > _UNCOUNTED_UPDATES:
            self._notes["measured"] = made
            if self._was_misled(self._plan, loop.plan(made)):
                warn(uneven_epoch(planned, Fraction(made), f"steps_per_epoch={made} to prepare()"))
        if made:
            self._notes["epoch"] += 1 if was_whole else max(round(made / planned), 1)
        self._notes["updates_in_epoch"] = 0
        self._saw_epoch_begin, loop.batches = True, batches

    def _follow_settings(self, loop: Loop) -> None:
        if "epoch" not in self._notes:
            self._count_epochs_from_position()
        if self._notes.get("settings") != loop.settings():
            self._notes.update(settings=loop.settings(), measured=None)
            self._saw_epoch_begin &= not self._notes["updates_in_epoch"]
        self._plan = loop.plan(self._notes["measured"])
        epoch = Fraction(self._notes["epoch"])
        if now := self._plan.steps_per_epoch:
            before = self._last_plan and self._last_plan.steps_per_epoch
            # The share of the epoch that is done stays, whatever its new length.
            done = round(self._notes["updates_in_epoch"] * now / (before or now))
            self._notes["updates_in_epoch"] = done
            epoch += done / now
        self._follow_plan(self._plan, epoch)

    def _is_accumulating(self) -> bool:
        return not self.optimizer.gradient_state.sync_gradients

    def _was_update(self, seen: bool | None) -> bool:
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
