"""Holds the schedulers' plans against the run that Lightning really makes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lrkit.errors import warn
from lrkit.integrations.lightning import length, place
from lrkit.integrations.lightning.length import Measured
from lrkit.integrations.lightning.scheduler import LightningScheduler
from lrkit.integrations.lightning.tally import Tally
from lrkit.integrations.plan import Plan, far_apart, plain, uneven_epoch

_WAITED = "waited"  # a note: an optimizer has sat out the start of the run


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
        self._settings: tuple[Any, ...] | None = None
        # The optimizers that have yet to make an update. Until they have, no length is certain.
        self._idle = {self._index(each) for each in schedulers if not each._updates}
        if not trainer.global_step:
            self._idle = set(range(len(trainer.optimizers)))
        self._new = set(self._idle)  # those that were idle as the epoch began
        self._warned = saved is not None and not self._idle
        self._assumed = self._measured if self._warned else Measured()
        self._batches_per_update: int | None = 1

        self._epoch: int | None = None  # the one that is being counted
        self._saw_whole_epoch = False
        self._batches = 0  # finished in this epoch
        self._tally: Tally | None = None  # in manual optimization
        self._attempts: Counter[int] = Counter()  # in this batch, by the optimizer's id
        self._updates_before: list[int] = []  # of each scheduler, as this batch began
        self._step_before = 0  # the trainer's, likewise

    @property
    def steps_per_update(self) -> int | None:
        """How far the step in Lightning's log moves with an update, if that is one number.

        In manual optimization that step counts batches.
        """
        return None if self._has_waited else self._batches_per_update

    @property
    def _has_waited(self) -> bool:
        return _WAITED in self.schedulers[0]._notes

    def _note_a_wait(self) -> None:
        self.schedulers[0]._notes[_WAITED] = True

    def before_batch(self, batch: int) -> None:
        """Follow the trainer's settings, which any callback or a resume may have changed."""
        trainer = self.trainer
        if trainer.current_epoch != self._epoch:
            self._epoch, self._saw_whole_epoch = trainer.current_epoch, batch == 0
            self._new = set(self._idle)
            if self.schedulers[0].manual and not trainer.strategy.handles_gradient_accumulation:
                self._tally = Tally(len(trainer.optimizers), trainer.global_step)
        self._batches = batch
        if batch == self._measured.batches and self._measured.promised is not None:
            self._keep(replace(self._measured, batches=None, promised=None))  # it goes on this time
        # A rate finder loads a state in the middle of the run.
        if length.settings(trainer) != self._settings or self.schedulers[0]._starting:
            self.follow(batch)
        self._attempts.clear()
        self._step_before = trainer.global_step
        self._updates_before = [scheduler._updates for scheduler in self.schedulers]

    def follow(self, batch: int) -> None:
        """Give each scheduler its plan, just before the current epoch's batch number `batch`."""
        self._settings = length.settings(self.trainer)
        paces = self._paces(self._measured)
        for scheduler in self.schedulers:
            scheduler._updates_per_batch = paces[self._index(scheduler)]
        self._batches_per_update = _common_interval(
            [scheduler._updates_per_batch for scheduler in self.schedulers]
        )
        for scheduler, plan in zip(self.schedulers, self._plans(self._measured), strict=True):
            epoch = length.epochs_done(self.trainer, batch, plan, self._measured)
            attempts = None if scheduler.manual else self.trainer.global_step
            is_resumed = scheduler._starting
            scheduler._follow_plan(plan, epoch, attempts)
            if is_resumed:
                place.follow(scheduler, self.trainer, batch, self._measured, attempts)

    def count_attempt(self, optimizer: Any) -> None:
        """Count a step of an optimizer, even if a GradScaler will skip it."""
        self._attempts[id(optimizer)] += 1

    def after_batch(self) -> None:
        """In manual optimization, correct the plans early if updates and batches differ."""
        self._batches += 1
        for scheduler in self.schedulers:
            place.note_batch(scheduler, self.trainer, self._batches)
        if self._tally is None:
            self._idle.clear()
            return
        updates = [self._attempts[id(optimizer)] for optimizer in self.trainer.optimizers]
        for scheduler, before in zip(self.schedulers, self._updates_before, strict=True):
            # Lightning does not see the steps of an optimizer that is used without its wrapper.
            index = self._index(scheduler)
            updates[index] = max(updates[index], scheduler._updates - before)
        started = {index for index in self._idle if updates[index]}
        self._idle -= started
        if started and self._has_waited:
            self._start_late(started, updates)
            return
        self._tally.add(updates)
        if self._idle and not self._has_waited:
            assumed = self._paces(self._measured)
            if any(self._tally.is_overdue(assumed[index]) for index in self._idle):
                self._note_a_wait()
        if paces := self._tally.estimate():
            self._follow_estimate(self._tally, paces)

    def _follow_estimate(self, tally: Tally, paces: list[Fraction | None]) -> None:
        measured = self._with_paces(self._measured, tally, paces)
        pairs = zip(self._paces(self._measured), measured.paces, strict=True)
        counts = (self._measured.updates_per_step, measured.updates_per_step)
        has_changed = far_apart(*counts) or any(far_apart(*pair) for pair in pairs)
        # The steps that an idle optimizer has left unused go to the others.
        if has_changed or (self._idle and self._has_waited and self.trainer.max_steps > 0):
            self._keep(measured)
        if self._measured != self._assumed:
            warning = self._warning(self._measured)
            # Otherwise the end of the epoch will give the fix its exact number.
            if self.trainer.max_steps > 0 or not length.promised_batches(self.trainer):
                self._say(warning)

    def _start_late(self, started: set[int], updates: list[int]) -> None:
        """Count anew from the last batch, which had these optimizers' first updates."""
        trainer = self.trainer
        self._new -= started
        self._saw_whole_epoch &= self._batches == 1
        self._tally = Tally(len(updates), self._step_before)
        self._tally.add(updates)
        if trainer.max_steps > 0:
            self._keep(self._from_here(self._measured))
            self._warning(self._measured)  # it is given once the new pace is known
        for scheduler, plan in zip(self.schedulers, self._plans(self._measured), strict=True):
            if self._index(scheduler) in started:
                epoch = length.epochs_done(trainer, self._batches - 1, plan, self._measured)
                epoch += scheduler._updates / (plan.steps_per_epoch or Fraction(1))
                scheduler._take_what_is_left(epoch)

    def after_epoch(self) -> None:
        """Expect the epochs that are left to be like the one that has just ended."""
        trainer = self.trainer
        stopped = trainer.should_stop or 0 < trainer.max_steps <= trainer.global_step
        is_whole = self._saw_whole_epoch and self._epoch == trainer.current_epoch
        if not stopped:
            for scheduler in self.schedulers:
                place.note_epoch(scheduler, trainer)
        if self._tally and self._batches:
            is_whole &= not self._note_waits(self._tally)
        if self._has_waited and 0 < trainer.max_steps <= trainer.global_step:
            self._idle.clear()  # it is too late for them, and all counts are known
            self._say(self._warning(self._from_here(self._measured)))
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

    def _note_waits(self, tally: Tally) -> bool:
        """Note who sat out the start of this epoch. Returns whether one began in its middle."""
        late = {index for index in self._new if tally.has_waited(index)}
        if late or self._idle:
            self._note_a_wait()
        if late and self.trainer.max_steps > 0:
            self._keep(self._from_here(self._measured))
            self._warning(self._measured)
        for scheduler in self.schedulers:
            if self._index(scheduler) in late:
                scheduler._take_what_is_left(Fraction(self.trainer.current_epoch + 1))
        return bool(late)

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
        assumed = self._paces(measured)
        return replace(
            self._from_here(measured),
            paces=tuple(new or old for new, old in zip(paces, assumed, strict=True)),
            updates_per_step=tally.updates_per_step(self.trainer.global_step),
        )

    def _from_here(self, measured: Measured) -> Measured:
        """The same paces, for what is left of `max_steps` now."""
        updates = [0] * len(self.trainer.optimizers)
        for scheduler in self.schedulers:
            updates[self._index(scheduler)] = scheduler._updates
        return replace(measured, global_step=self.trainer.global_step, updates=tuple(updates))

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
        # The shares of max_steps, and so the fix, depend on when an idle optimizer starts.
        is_certain = not self._idle or self.trainer.max_steps <= 0
        if warning and is_certain and not self._warned:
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


def _common_interval(paces: list[Fraction]) -> int | None:
    """The batches from one update to the next, if that is one whole number for all optimizers."""
    interval = max(round(1 / paces[0]), 1)
    return None if any(far_apart(1 / pace, interval) for pace in paces) else interval
