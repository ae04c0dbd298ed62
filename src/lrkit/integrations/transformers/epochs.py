"""The epochs of one `train()`: how long the Trainer takes them to be, and how long they are."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from transformers.trainer_utils import has_length

from lrkit.integrations import versions
from lrkit.integrations.plan import Plan, exact_epochs


class Epochs:
    """Counts epochs by the Trainer's `global_step`.

    Args:
        args: The Trainer's arguments.
        dataloader: Its training loader.
        promised: The updates in an epoch by its count, or None if the loader has no length.

    Attributes:
        steps_per_epoch: The updates that an epoch really has, as far as is known.
    """

    def __init__(self, args: Any, dataloader: Any, promised: int | None) -> None:
        self._args, self._dataloader = args, dataloader
        self.promised = self.steps_per_epoch = promised
        self._batches = self._loader_length()
        self._index = 0  # of the current epoch, by the Trainer's count
        self._first_step = 0  # its global_step as that epoch began
        self._saw_its_start = True  # and did not resume in its middle
        self._uncounted = Fraction(0)  # the epochs really done, less the Trainer's count

    def _loader_length(self) -> int | None:
        return len(self._dataloader) if has_length(self._dataloader) else None

    def start(self, global_step: int, saved: list[Any] | None) -> bool:
        """Go to where training starts, given a checkpoint's `to_list()`.

        Returns whether the Trainer miscounts the epochs that are done. It divides `global_step` by
        today's length of an epoch, whatever length the past ones had.
        """
        if self.promised is None:
            return False
        self._index = global_step // self.promised
        self._first_step = self._index * self.promised
        self._saw_its_start = global_step == self._first_step
        if not saved or saved[0] is None:
            return False
        promised, steps_per_epoch, index, first_step, uncounted = saved
        if promised == steps_per_epoch == self.promised:
            self._uncounted = Fraction(uncounted)
            return False
        if promised == self.promised:
            self.steps_per_epoch = steps_per_epoch
        done = index + Fraction(global_step - first_step, steps_per_epoch) + Fraction(uncounted)
        self._uncounted = done - self.done(global_step)
        return bool(self._uncounted)

    def to_list(self) -> list[Any]:
        """As plain data, for a checkpoint."""
        counts = [self.promised, self.steps_per_epoch, self._index, self._first_step]
        return [*counts, str(self._uncounted)]

    def done(self, global_step: int) -> Fraction:
        """How many epochs of data the run has seen."""
        within = Fraction(global_step - self._first_step, self.steps_per_epoch or 1)
        return self._index + within + self._uncounted

    def begin(self) -> None:
        """Read the loader's length again, since a callback may have changed the dataset."""
        batches = self._loader_length()
        if batches and self.promised and batches != self._batches:
            self._batches = batches
            self.steps_per_epoch = math.ceil(batches / self._args.gradient_accumulation_steps)
            if versions.installed("transformers") >= (5,):  # which cuts a longer epoch off
                self.steps_per_epoch = min(self.steps_per_epoch, self.promised)

    def end(self, global_step: int) -> int | None:
        """Go on to the next epoch. Returns the updates of the last, if all of it was seen."""
        made = global_step - self._first_step if self._saw_its_start else None
        self._index, self._first_step, self._saw_its_start = self._index + 1, global_step, True
        return made

    def plan(self, state: Any) -> Plan:
        """The Trainer stops at `max_steps`, or after the epochs that it expects those to take."""
        if self.steps_per_epoch is None:
            return Plan(max_steps=state.max_steps)
        epochs = None
        if self.steps_per_epoch != self.promised:
            epochs = state.num_train_epochs + self._uncounted
        return Plan(Fraction(self.steps_per_epoch), epochs, state.max_steps)

    def miscount(self, state: Any) -> str:
        """The warning about a resume in which the Trainer has lost count of the epochs."""
        done = self.done(state.global_step)
        epochs_left = exact_epochs(self._args.num_train_epochs) - done
        steps = state.global_step + math.ceil(epochs_left * (self.steps_per_epoch or 0))
        return (
            f"The checkpoint was saved after {float(done):.3g} epochs, but an epoch now has "
            f"{self.promised} updates, so the Trainer takes it for "
            f"{float(done - self._uncounted):.3g} and will stop at update {state.max_steps}. The "
            "schedule now ends there too, which can make lr jump. To train just the epochs that "
            f"are left, set max_steps={steps}."
        )
