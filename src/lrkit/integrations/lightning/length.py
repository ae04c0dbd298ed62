"""A run's length and progress, from the settings of Lightning's trainer.

Lightning's own `estimated_stepping_batches` is wrong for several optimizers, for an accumulation
that changes, and after a resume with another loader.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from lrkit.integrations.plan import Plan, own_epoch

ADVICE = (
    "Lightning knows the run's length from max_steps, or from max_epochs and a loader with a "
    "len(), which an iterable dataset lacks. An epoch has a fixed length only with such a loader "
    "and one accumulation throughout."
)


@dataclass(frozen=True)
class Measured:
    """What training has shown, where the settings could not tell it.

    Attributes:
        batches: The batches that an epoch really had, if its loader promised another number.
        promised: That other number, or None for a loader with no length.
        paces: In manual optimization, how many updates each optimizer makes per batch.
        updates_per_step: The updates of all optimizers for each step of `global_step`. It is above
            1 where a GAN keeps its critic out of that count.
        global_step: The trainer's step when the paces were measured.
        updates: How many updates each optimizer had made by then.
    """

    batches: int | None = None
    promised: int | None = None
    paces: tuple[Fraction, ...] = ()
    updates_per_step: Fraction = Fraction(1)
    global_step: int = 0
    updates: tuple[int, ...] = ()

    def to_list(self) -> list[Any]:
        """As plain data, for a checkpoint."""
        paces = [list(map(str, self.paces)), str(self.updates_per_step)]
        return [self.batches, self.promised, *paces, self.global_step, list(self.updates)]

    @staticmethod
    def from_list(saved: list[Any]) -> Measured:
        batches, promised, paces, updates_per_step, global_step, updates = saved
        fractions = tuple(map(Fraction, paces)), Fraction(updates_per_step)
        return Measured(batches, promised, *fractions, global_step, tuple(updates))


def plans(trainer: Any, givens: Sequence[Mapping[str, Any]], measured: Measured) -> list[Plan]:
    """The trainer's plan for each optimizer, from the keywords that the user gave each."""
    if 0 in (trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches):
        return [Plan(Fraction(1), None, 1)] * len(givens)  # nothing is trained, which is no error
    epochs = Fraction(_training_epochs(trainer)) if has_max_epochs(trainer) else None
    paces = paces_of(trainer, givens, measured)
    if len(measured.updates) != len(givens):
        measured = replace(measured, global_step=0, updates=(0,) * len(givens))
    result = []
    for given, pace, updates in zip(givens, paces, measured.updates, strict=True):
        limits = []
        if trainer.max_steps > 0 and pace:  # it counts the steps of all optimizers together
            share = measured.updates_per_step * pace / sum(paces)
            limits.append(updates + math.ceil((trainer.max_steps - measured.global_step) * share))
        steps_per_epoch = own_epoch(given)
        if steps_per_epoch is None and (batches := batches_per_epoch(trainer, measured)):
            if accumulations := _accumulations(trainer):
                limits.append(sum(math.ceil(batches / size) for size in accumulations))
            elif not _accumulation_schedulers(trainer):
                steps_per_epoch = math.ceil(batches / trainer.accumulate_grad_batches) * pace
        result.append(Plan(steps_per_epoch or None, epochs, min(limits, default=None)))
    return result


def paces_of(
    trainer: Any, givens: Sequence[Mapping[str, Any]], measured: Measured
) -> list[Fraction]:
    """Each optimizer's updates per batch: as measured, or as `steps_per_epoch=` implies, or 1."""
    if len(measured.paces) == len(givens):
        return list(measured.paces)
    epochs = [own_epoch(given) for given in givens]
    if len(givens) == 1 or not any(epochs):
        return [Fraction(1)] * len(givens)
    batches = batches_per_epoch(trainer, measured) or max(filter(None, epochs))
    return [Fraction(updates or batches, batches) for updates in epochs]


def batches_per_epoch(trainer: Any, measured: Measured) -> int | None:
    promised = promised_batches(trainer)
    if measured.batches is not None and measured.promised == promised:
        return measured.batches
    return promised


def promised_batches(trainer: Any) -> int | None:
    """The batches in an epoch by the loader's own account, or None if it has no length."""
    if trainer.train_dataloader is None:
        _set_up_data(trainer)
    batches = trainer.num_training_batches
    if batches == math.inf and isinstance(trainer.limit_train_batches, int):
        batches = trainer.limit_train_batches
    return None if batches == math.inf else int(batches)


def _set_up_data(trainer: Any) -> None:
    loop = trainer.fit_loop
    loop.setup_data()
    if trainer.ckpt_path:
        # The checkpoint is not read yet. The loader may depend on its epoch, or have a state in
        # it, so Lightning must set it up again.
        loop._combined_loader = None


def _accumulation_schedulers(trainer: Any) -> list[Any]:
    return [each for each in trainer.callbacks if hasattr(each, "get_accumulate_grad_batches")]


def _accumulations(trainer: Any) -> list[int]:
    """Each epoch's accumulation under a `GradientAccumulationScheduler` and `max_epochs`."""
    schedulers = _accumulation_schedulers(trainer)
    if not schedulers or not has_max_epochs(trainer):
        return []
    epochs = range(_training_epochs(trainer))
    return [schedulers[0].get_accumulate_grad_batches(epoch) for epoch in epochs]


def _training_epochs(trainer: Any) -> int:
    """`max_epochs`, less the one that `StochasticWeightAveraging` adds to update BatchNorm."""
    for callback in trainer.callbacks:
        adds_an_epoch = getattr(callback, "_model_contains_batch_norm", False)
        if adds_an_epoch and callback._max_epochs == trainer.max_epochs - 1:
            return int(callback._max_epochs)
    return int(trainer.max_epochs)


def has_max_epochs(trainer: Any) -> bool:
    return trainer.max_epochs not in (None, -1)


def settings(trainer: Any) -> tuple[Any, ...]:
    """What the plans depend on, in a form that is cheap to compare before every batch."""
    return (
        trainer.current_epoch,
        trainer.num_training_batches,
        trainer.accumulate_grad_batches,
        trainer.max_epochs,
        trainer.max_steps,
    )


def epochs_done(trainer: Any, batch: int, plan: Plan, measured: Measured) -> Fraction:
    """How far the run is, just before the current epoch's batch number `batch`."""
    if not plan.steps_per_epoch:
        return Fraction(trainer.current_epoch)
    updates = Fraction(batch // trainer.accumulate_grad_batches)
    if batches := batches_per_epoch(trainer, measured):
        usual = math.ceil(batches / trainer.accumulate_grad_batches)
        updates = Fraction(math.floor(updates * plan.steps_per_epoch / usual))
    return Fraction(trainer.current_epoch) + min(updates / plan.steps_per_epoch, Fraction(1))


def updates_so_far(trainer: Any) -> int:
    """The updates of one optimizer, if all have made as many. Skipped ones count."""
    return int(trainer.global_step) // len(trainer.optimizers)
