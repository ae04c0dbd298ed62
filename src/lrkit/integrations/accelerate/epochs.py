"""`EpochCounter`: where a loop under Accelerate is, from its passes over prepared loaders."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from accelerate import Accelerator

from lrkit.integrations.accelerate.passes import length_of, place_in, skipped_batches
from lrkit.integrations.length import TOLERANCE, LengthTracker


class EpochCounter:
    """Counts one optimizer's epochs. Each pass over the main loader begins one.

    Args:
        accelerator: The run's.
        loader: The main loader, or None to count epochs by their updates alone.

    Attributes:
        batches: The main loader's length, if it has one.
        repeats: Whether the loop has started on a whole loader, after a resume within an epoch.
    """

    def __init__(self, accelerator: Accelerator, loader: Any) -> None:
        self._accelerator, self._main, self.batches = accelerator, loader, length_of(loader)
        self._others: list[Any] | None = None  # the loaders that were prepared at the first update
        self._alternates = False  # whether the main loader has come back after another
        place_in(loader)
        self.resume(None, 0, None)

    def resume(self, saved: LengthTracker | None, attempts: int, size: Fraction | None) -> None:
        """Stand after so many `attempts`. With no tracker, all past epochs had today's `size`."""
        done = Fraction(attempts) / size if size else Fraction(0)
        self.epoch, self._in_epoch = divmod(done, 1)
        if saved is not None:
            self.epoch = saved.last.epoch
            self._in_epoch = saved.epochs_done(attempts) - self.epoch
            if saved.epoch_size and (1 - self._in_epoch) * saved.epoch_size < 1:
                self._in_epoch = max(self._in_epoch, Fraction(1))
        self._attempts, self._main_epoch = attempts, self.epoch
        self.running: Any = None
        self.repeats = self._is_extra = self._has_begun = False
        self._pass, self._offset = 0, Fraction(0)

    def skip(self, epochs: Fraction) -> None:
        """Count the `epochs` before this optimizer's first update as done."""
        whole, share = divmod(epochs, 1)
        self.epoch, self._main_epoch = self.epoch + whole, self._main_epoch + whole
        self._in_epoch, self._offset = self._in_epoch + share, self._offset + share

    def place(self, attempts: int, size: Fraction | None) -> tuple[int, Fraction]:
        """The epoch and the share of it that is done, just before the next update."""
        made, self._attempts = attempts - self._attempts, attempts
        if not size:
            return self.epoch, Fraction(0)
        loader = self._active() if self.batches else None
        if loader is None and self.running is None:
            self._in_epoch += made / size
            return divmod(self.epoch + self._in_epoch, 1)
        if loader is not None and self._is_new_pass(loader):
            self._begin_pass(loader, attempts, size)
        elif loader is not None and not self._is_extra:
            served = self._served(size)
            self._in_epoch = self._in_epoch + made / size if served is None else served
        return self.epoch, self._in_epoch

    def _active(self) -> Any:
        # A pass that was left early stays in this list, so the last is not always the right one.
        active = self._accelerator.gradient_state.dataloader_references[1:]
        known = [each for each in (self._main, self.running) if any(each is it for it in active)]
        return next(iter(known or active[::-1]), None)

    def _is_new_pass(self, loader: Any) -> bool:
        return loader is not self.running or place_in(loader)[0] != self._pass

    def _served(self, size: Fraction) -> Fraction | None:
        """The share of the epoch that the running loader has served, before this update."""
        _, batches = place_in(self.running)
        if not batches:
            return None
        accumulation: int = self._accelerator.gradient_accumulation_steps
        return self._offset + (batches - 1) // accumulation / size

    def _begin_pass(self, loader: Any, attempts: int, size: Fraction) -> None:
        previous, skipped = self.running, skipped_batches(loader)
        self.running, self._pass = loader, place_in(loader)[0]
        self._is_extra = self._adds_to_the_epoch(loader, previous)
        if self._is_extra:
            self._has_begun |= attempts > 0  # a resumed epoch may end with it
            return
        self._offset = skipped // self._accelerator.gradient_accumulation_steps / size
        served = self._served(size) or self._offset
        if not skipped:
            self.batches = length_of(loader) or self.batches
        had_begun, self._has_begun = self._has_begun, True
        if not had_begun and self._in_epoch < 1:  # the first epoch, or one that is resumed
            self.repeats = not served and self._in_epoch > 0
            if not attempts or not served:  # the loader may read ahead, or keep a place of its own
                self._offset += self._in_epoch - served
                served = self._in_epoch
        elif loader is self._main and self.epoch > self._main_epoch and self._is_other(previous):
            self.epoch, self._alternates = self._main_epoch + 1, True  # all since was one epoch
        else:
            self.epoch += 1 if had_begun else int(self._in_epoch)
        if not self._is_other(loader):
            self._main_epoch = self.epoch
        self._in_epoch = served

    def _is_other(self, loader: Any) -> bool:
        """Whether it was prepared beside the main loader. One that came later takes its place."""
        if self._others is None:
            prepared = self._accelerator._dataloaders
            has_main = any(each is self._main for each in prepared)
            self._others = [each for each in prepared if has_main and each is not self._main]
        return any(loader is each for each in self._others)

    def _adds_to_the_epoch(self, loader: Any, previous: Any) -> bool:
        """Another loader does, unless it is as long as the main one or comes twice in a row."""
        if not self._is_other(loader):
            return False
        if loader is previous:
            self.epoch += self._is_extra  # so its last pass was an epoch too
            return False
        batches, main = length_of(loader) or 0, self.batches or 0
        return self._alternates or abs(batches - main) > TOLERANCE * main
