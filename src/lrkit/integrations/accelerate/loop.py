"""What can be seen of a training loop under Accelerate, which the user writes."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from accelerate import Accelerator

from lrkit.errors import ScheduleError
from lrkit.integrations.plan import Plan, exact_epochs, far_apart
from lrkit.schedule import units
from lrkit.stored.record import Batches


def length_of(dataloader: Any) -> int | None:
    try:
        return len(dataloader)
    except (TypeError, NotImplementedError):
        return None


class Loop:
    """What can be seen of the user's training loop: its loader, its accumulation and its epochs."""

    def __init__(
        self,
        accelerator: Accelerator,
        dataloader: Any,
        epochs: float | None,
        steps_per_epoch: Fraction | None,
    ) -> None:
        self.accelerator, self.dataloader = accelerator, dataloader
        self.epochs = None if epochs is None else exact_epochs(epochs)
        self.steps_per_epoch = steps_per_epoch  # the user's own
        self.batches = length_of(dataloader)  # in an epoch, by the loader's account
        self.running: Any = None  # the loader of the current epoch
        self._passes: int | None = None  # its own count of the epochs that it has served
        self.is_on_extra = False  # whether the running loader adds to an epoch, and is none itself
        self._others: list[Any] | None = None  # the loaders that were prepared at the first update
        is_prepared = getattr(dataloader, "_is_accelerate_prepared", False)
        batches_per_update = accelerator.gradient_accumulation_steps * accelerator.num_processes
        if self.batches is not None and not is_prepared and batches_per_update > 1:
            raise ScheduleError(
                "dataloader= is not prepared, so its length is not that of an epoch. Pass the one "
                "that accelerator.prepare() returned, or steps_per_epoch= if you shard it yourself."
            )

    def settings(self) -> list[int | None]:
        """What the length of an epoch depends on."""
        return [self.batches, self.accelerator.gradient_accumulation_steps]

    def plan(self, measured: float | None = None) -> Plan:
        """The plan, with the `measured` updates of an epoch in place of the loader's account."""
        ends_with_epoch = self.accelerator.gradient_state.sync_with_dataloader
        steps_per_epoch, epochs = self.steps_per_epoch, self.epochs
        if measured:
            steps_per_epoch = units.exact(measured)
        elif self.batches:
            steps_per_epoch = Fraction(self.batches, self.accelerator.gradient_accumulation_steps)
            if ends_with_epoch:
                steps_per_epoch = Fraction(math.ceil(steps_per_epoch))
        if epochs and steps_per_epoch and not ends_with_epoch:
            # Accumulation runs on across epochs, and the batches left at the end make no update.
            epochs = math.floor(epochs * steps_per_epoch) / steps_per_epoch
        return Plan(steps_per_epoch, epochs)

    def updates_in(self, loader: Any) -> int:
        """The updates of one pass over a loader, by its own account."""
        size: int = self.accelerator.gradient_accumulation_steps
        return math.ceil((length_of(loader) or 0) / size)

    def accumulation(self) -> Batches | None:
        """How batches make updates, if they are not the same thing."""
        size = self.accelerator.gradient_accumulation_steps
        ends_with_epoch = self.accelerator.gradient_state.sync_with_dataloader
        return Batches(size, self.batches if ends_with_epoch else None) if size > 1 else None

    def _is_extra(self, loader: Any) -> bool:
        """Whether a pass over this loader is part of an epoch, and does not start the next.

        A loader that was prepared later, or is as long as the main one, takes that one's place.
        So does one that is gone through twice in a row.
        """
        if self._others is None:
            prepared = self.accelerator._dataloaders
            self._others = [each for each in prepared if each is not self.dataloader]
            if not any(each is self.dataloader for each in prepared):
                self._others = []  # the loop may use any of them in its place
        batches = length_of(loader)
        if not (batches and self.batches and any(loader is each for each in self._others)):
            return False
        return loader is not self.running and far_apart(self.batches, batches)

    def has_begun_a_pass(self) -> bool:
        """Whether the loop has started on any loader since the last call."""
        if self.batches is None:
            return False
        # A loop that was left early stays in this list, so the last is not always the right one.
        active = self.accelerator.gradient_state.dataloader_references  # the first is None
        likely = [each for each in (self.dataloader, self.running) if each in active[1:]]
        loader = likely[0] if likely else active[-1]
        passes = getattr(loader, "iteration", None)
        if loader is None or (loader is self.running and passes == self._passes):
            return False
        self.is_on_extra = self._is_extra(loader)
        self.running, self._passes = loader, passes
        return True
