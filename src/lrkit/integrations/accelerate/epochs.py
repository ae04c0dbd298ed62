"""`EpochCounter`: where a loop under Accelerate is, from its passes over prepared loaders."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

from accelerate import Accelerator

from lrkit.integrations.accelerate.passes import length_of, place_in, skipped_batches
from lrkit.integrations.length import TOLERANCE, LengthTracker, share

_NO_PASS = None, (0, None)


class EpochCounter:
    """Counts one optimizer's epochs. Each has one pass over the main loader.

    An epoch begins as the run did: with that pass, or with one over a loader that leads it.

    Args:
        accelerator: The run's.
        loader: The main loader, or None to count epochs by their updates alone.
        stated_size: The updates in an epoch, if the user has given them.

    Attributes:
        batches: The main loader's length, if it has one.
        lead: The updates of the pass that leads it in this epoch, if there is one.
        repeats: Whether the loop has started on a whole loader, after a resume within an epoch.
    """

    def __init__(self, accelerator: Accelerator, loader: Any, stated_size: Fraction | None) -> None:
        self._accelerator, self._main, self.batches = accelerator, loader, length_of(loader)
        self._stated_size = stated_size
        self._others: list[Any] | None = None  # the loaders that were prepared at the first update
        self._first: Any = None  # the one of them with which the run began
        self._alternates = False  # whether the main loader has come back after another
        for each in (loader, *accelerator._dataloaders) if self.batches else ():
            place_in(each)
        self.resume(None, 0, 0)

    def size(self) -> Fraction | None:
        """The updates that the loaders promise for this epoch."""
        if self._stated_size or not self.batches:
            return self._stated_size
        state = self._accelerator.gradient_state
        return _updates_in(
            self.batches,
            self._accelerator.gradient_accumulation_steps,
            state.sync_with_dataloader,
            self.lead,
        )

    def resume(self, saved: LengthTracker | None, attempts: int, lead: int) -> None:
        """Stand after so many `attempts`. With no tracker, all past epochs had today's size."""
        self.lead = lead
        size = self.size()
        self.epoch, self._in_epoch = divmod(attempts / size if size else Fraction(0), 1)
        if saved is not None:
            self.epoch = saved.last.epoch
            self._in_epoch = saved.epochs_done(attempts) - self.epoch
            if saved.epoch_size and (1 - self._in_epoch) * saved.epoch_size < 1:
                self._in_epoch = max(self._in_epoch, Fraction(1))
        self._attempts = attempts
        self._main_epoch = self.epoch  # that of the main loader's last pass
        self._has_had_main = attempts > 0
        self.running: Any = None
        self.repeats = self._is_extra = self._has_begun = False
        self._pass, self._offset = 0, Fraction(0)

    def skip(self, epochs: Fraction) -> None:
        """Count the `epochs` before this optimizer's first update as done."""
        whole, part = divmod(epochs, 1)
        self.epoch, self._main_epoch = self.epoch + whole, self._main_epoch + whole
        self._in_epoch, self._offset = self._in_epoch + part, self._offset + part

    def place(self, attempts: int, is_update_due: bool) -> tuple[int, Fraction, Fraction | None]:
        """The epoch, the share of it that is done, and its size. Only an update begins a pass."""
        made, self._attempts, size = attempts - self._attempts, attempts, self.size()
        if not size:
            return self.epoch, share(0, 1), size
        loader, (number, batches) = self._serving() if self.batches and is_update_due else _NO_PASS
        if loader is None:
            if self.running is None:
                self._in_epoch += share(made, size)
                whole = math.floor(self._in_epoch)
                return self.epoch + whole, self._in_epoch - whole if whole else self._in_epoch, size
        elif loader is not self.running or number != self._pass:
            self._pass = number
            self._begin_pass(loader, batches, attempts)
            size = self.size()
        elif not self._is_extra:
            done = self._served(batches, size) if batches else self._in_epoch + made / size
            self._in_epoch = done
        return self.epoch, self._in_epoch, size

    def _serving(self) -> tuple[Any, tuple[int, int | None]]:
        """The loader that feeds the coming update, and its place."""
        if self.running is self._main and (place := place_in(self._main)):
            return self._main, place
        # A pass that was left early may seem to go on, so the latest is not always the right one.
        latest, *earlier = self._accelerator.gradient_state.dataloader_references[::-1]
        for loader in (latest if latest is self._main else None), self.running, latest, *earlier:
            if loader is not None and (place := place_in(loader)):
                return loader, place
        return _NO_PASS

    def _served(self, batches: int, size: Fraction) -> Fraction:
        """The share of the epoch that is done, when the running pass has served so many."""
        done = share((batches - 1) // self._accelerator.gradient_accumulation_steps, size)
        return done + self._offset if self._offset else done

    def _begin_pass(self, loader: Any, batches: int | None, attempts: int) -> None:
        previous, self.running, skipped = self.running, loader, skipped_batches(loader)
        is_extra = self._adds_to_the_epoch(loader, previous)
        leads = self._leads(loader, previous, is_extra, attempts)
        self._is_extra = is_extra and not leads
        if self._is_extra:
            self._has_begun |= attempts > 0  # a resumed epoch may end with it
            return
        had_begun, self._has_begun = self._has_begun, True
        goes_on = not had_begun and self._in_epoch < 1  # the first epoch, or one that is resumed
        accumulation, done = self._accelerator.gradient_accumulation_steps, self._updates_done()
        leads |= bool(skipped) and done < self.lead
        follows = not leads and loader is not previous and 0 < self.lead >= done
        if leads and not skipped:
            self.lead = math.ceil((length_of(loader) or 0) / accumulation)
        elif not skipped:
            self.batches = length_of(loader) or self.batches
            self.lead = self.lead if follows or goes_on else 0
        size = self.size() or Fraction(1)
        start = 0 if leads else self.lead
        self._offset = (start + skipped // accumulation) / size
        served = self._served(batches, size) if batches else self._offset
        comes_back = self._has_had_main and self.epoch > self._main_epoch
        if goes_on and not follows:
            is_at_start = served == start / size
            self.repeats = is_at_start and self._in_epoch > served
            if not attempts or is_at_start:  # the loader may read ahead, or keep a place of its own
                self._offset += self._in_epoch - served
                served = self._in_epoch
        elif loader is self._main and comes_back and self._is_other(previous):
            self.epoch, self._alternates = self._main_epoch + 1, True  # all since was one epoch
        elif not follows:
            self.epoch += 1 if had_begun else int(self._in_epoch)
        if leads or not self._is_other(loader):
            self._main_epoch, self._has_had_main = self.epoch, True
        self._in_epoch = served

    def _updates_done(self) -> int:
        return round(self._in_epoch * (self.size() or 0))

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

    def _leads(self, loader: Any, previous: Any, is_extra: bool, attempts: int) -> bool:
        """Whether it is the other loader with which the run began, and so begins an epoch too."""
        if loader is previous or not (self._is_other(loader) and length_of(loader)):
            return False
        if not attempts or (self.lead and self._first is None):  # or the run was resumed
            self._first = loader
            return is_extra or bool(self.lead)
        if loader is self._first and not (self.lead or is_extra) and self.epoch == 1:
            self.epoch = 0  # it is as long as the main one, and the two were one epoch
            return True
        return loader is self._first and bool(self.lead)


@lru_cache(maxsize=16)
def _updates_in(batches: int, accumulation: int, ends_with_epoch: bool, lead: int) -> Fraction:
    """An epoch's last batches either make an update, or accumulation runs on."""
    size = Fraction(batches, accumulation)
    return lead + (Fraction(math.ceil(size)) if ends_with_epoch else size)
