"""Holds the schedulers' plans against the run that Lightning really makes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lrkit.errors import warn
from lrkit.integrations.lightning import length
from lrkit.integrations.lightning.length import Measured
from lrkit.integrations.lightning.scheduler import LightningScheduler
from lrkit.integrations.lightning.tally import Tally
from lrkit.integrations.plan import Plan, far_apart, plain, uneven_epoch


class Planner:
    """Gives the schedulers a new length when the settings change, or prove to be wrong.

    Args:
        trainer: Lightning's trainer, with its checkpoint restored.
        schedulers: Those that follow it. Each keeps what was measured in its state.
    """

    def __init__(self, trainer: Any, schedulers: list[LightningScheduler]) -> None:
        self.trainer, self.schedulers = trainer, schedulers
        saved = schedulers[0]._notes.get("measured")
        self._measured = Measured.from_list(saved) if saved else Measured()
        self._assumed = self._measured  # before this fit measured anything
        self._settings: tuple[Any, ...] | None = None
        self._warned = saved is not None
        # In manual optimization, the step in Lightning's log counts batches.
        self.steps_per_update = 1

        self._epoch: int | None = None  # the one that is being counted
        self._saw_whole_epoch = False
        self._batches = 0  # finished in this epoch
        self._tally: Tally | None = None  # in manual optimization
        self._attempts: Counter[int] = Counter()  # in this batch, by the optimizer's id
        self._updates_before: list[int] = []  # of each scheduler, as this batch began

    def before_batch(self, batch: int) -> None:
        """Follow the trainer's settings, which any callback or a resume may have changed."""
        trainer = self.trainer
        if trainer.current_epoch != self._epoch:
            self._epoch, self._saw_whole_epoch = trainer.current_epoch, batch == 0
            if self.schedulers[0].manual and not trainer.strategy.handles_gradient_accumulation:
                self._tally = Tally(len(trainer.optimizers), trainer.global_step)
        self._batches = batch
        if batch == self._measured.batches and self._measured.promised is not None:
            self._keep(replace(self._measured, batches=None, promised=None))  # it goes on this time
        # A rate finder loads a state in the middle of the run.
        if length.settings(trainer) != self._settings or self.schedulers[0]._starting:
            self.follow(batch)
        self._attempts.clear()
        self._updates_before = [scheduler._updates for scheduler in self.schedulers]

    def follow(self, batch: int) -> None:
        """Give each scheduler its plan, just before the current epoch's batch number `batch`."""
        self._settings = length.settings(self.trainer)
        pace = self._paces(self._measured)[self._index(self.schedulers[0])]
        self.steps_per_update = max(round(1 / pace), 1)
        for scheduler, plan in zip(self.schedulers, self._plans(self._measured), strict=True):
            epoch = length.epochs_done(self.trainer, batch, plan, self._measured)
            attempts = None if scheduler.manual else self.trainer.global_step
            scheduler._follow_plan(plan, epoch, attempts)

    def count_attempt(self, optimizer: Any) -> None:
        """Count a step of an optimizer, even if a GradScaler will skip it."""
        self._attempts[id(optimizer)] += 1

    def after_batch(self) -> None:
        """In manual optimization, correct the plans early if updates and batches differ."""
        self._batches += 1
        if self._tally is None:
            return
        updates = [self._attempts[id(optimizer)] for optimizer in self.trainer.optimizers]
        for scheduler, before in zip(self.schedulers, self._updates_before, strict=True):
            # Lightning does not see the steps of an optimizer that is used without its wrapper.
            index = self._index(scheduler)
            updates[index] = max(updates[index], scheduler._updates - before)
        self._tally.add(updates)
        if paces := self._tally.estimate():
            measured = self._with_paces(self._measured, self._tally, paces)
            pairs = zip(self._paces(self._measured), measured.paces, strict=True)
            counts = (self._measured.updates_per_step, measured.updates_per_step)
            if far_apart(*counts) or any(far_apart(*pair) for pair in pairs):
                warning = self._warning(measured)
                self._keep(measured)
                # Otherwise the end of the epoch will give the fix its exact number.
                if self.trainer.max_steps > 0 or not length.promised_batches(self.trainer):
                    self._say(warning)

    def after_epoch(self) -> None:
        """Expect the epochs that are left to be like the one that has just ended."""
        trainer = self.trainer
        stopped = trainer.should_stop or 0 < trainer.max_steps <= trainer.global_step
        is_whole = self._saw_whole_epoch and self._epoch == trainer.current_epoch
        if stopped or not is_whole or not self._batches:
            return
        measured, promised = self._measured, length.promised_batches(trainer)
        if promised == self._batches:
            measured = replace(measured, batches=None, promised=None)
        elif promised or (length.has_max_epochs(trainer) and trainer.max_steps > 0):
            measured = replace(measured, batches=self._batches, promised=promised)
        if self._tally:
            measured = self._with_the_epochs_paces(measured, self._tally)
        if measured != self._measured:
            self._keep(measured)
        if self._measured != self._assumed:
            self._say(self._warning(self._measured))

    def _with_the_epochs_paces(self, measured: Measured, tally: Tally) -> Measured:
        paces = tally.of_the_epoch()
        for scheduler in self.schedulers:
            if paces[self._index(scheduler)] is None:  # it may only start in a later epoch
                scheduler._fell_behind()
        counts_as_assumed = (
            tally.updates_per_step(self.trainer.global_step) == measured.updates_per_step
        )
        if paces == self._paces(measured) and counts_as_assumed:
            return measured
        return self._with_paces(measured, tally, paces)

    def _with_paces(
        self, measured: Measured, tally: Tally, paces: list[Fraction | None]
    ) -> Measured:
        assumed, updates = self._paces(measured), [0] * len(paces)
        for scheduler in self.schedulers:
            updates[self._index(scheduler)] = scheduler._updates
        return replace(
            measured,
            paces=tuple(new or old for new, old in zip(paces, assumed, strict=True)),
            updates_per_step=tally.updates_per_step(self.trainer.global_step),
            global_step=self.trainer.global_step,
            updates=tuple(updates),
        )

    def _warning(self, measured: Measured) -> str | None:
        """What to say if the measurement shows that the rates so far have missed the curve."""
        plans = zip(self.schedulers, self._plans(self._assumed), self._plans(measured), strict=True)
        misled = [(each, old, new) for each, old, new in plans if each._was_misled(old, new)]
        if not misled:
            return None
        _, old, new = misled[0]
        if self._tally is None and old.steps_per_epoch and new.steps_per_epoch:
            fix = f"steps_per_epoch={plain(new.steps_per_epoch)} to configure()"
            return uneven_epoch(old.steps_per_epoch, new.steps_per_epoch, fix)
        return self._uneven_pace([(each, new) for each, _, new in misled])

    def _say(self, warning: str | None) -> None:
        if warning and not self._warned:
            self._warned = True
            warn(warning)

    def _uneven_pace(self, misled: list[tuple[LightningScheduler, Plan]]) -> str:
        fixes = []
        for scheduler, plan in misled:
            fix = f"steps={plan.steps()}"
            if plan.steps_per_epoch and plan.max_steps is None:
                fix = f"steps_per_epoch={plain(plan.steps_per_epoch)}"
            fixes.append(f"{fix} for optimizer {self._index(scheduler)}")
        cause = "The optimizers do not each make one update per batch"
        if self._tally is None:
            cause = "The epochs will end before max_steps is reached"
        return (
            f"{cause}, so the schedule moved at the wrong speed. It now follows the measured "
            f"pace. To be right from the start, give configure() {' and '.join(fixes)}."
        )

    def _keep(self, measured: Measured) -> None:
        self._measured, self._settings = measured, None  # the next batch brings the new plans
        for scheduler in self.schedulers:
            scheduler._notes["measured"] = measured.to_list()

    def _plans(self, measured: Measured) -> list[Plan]:
        plans = length.plans(self.trainer, self._givens(), measured)
        return [plans[self._index(scheduler)] for scheduler in self.schedulers]

    def _paces(self, measured: Measured) -> list[Fraction]:
        return length.paces_of(self.trainer, self._givens(), measured)

    def _givens(self) -> list[Any]:
        """The user's keywords for each of the trainer's optimizers, scheduled by lrkit or not."""
        givens: list[Any] = [{} for _ in self.trainer.optimizers]
        for scheduler in self.schedulers:
            givens[self._index(scheduler)] = scheduler._given
        return givens

    def _index(self, scheduler: LightningScheduler) -> int:
        """Which of the trainer's optimizers it schedules. DeepSpeed wraps its only one."""
        optimizers = enumerate(self.trainer.optimizers)
        return next((index for index, each in optimizers if each is scheduler.optimizer), 0)
