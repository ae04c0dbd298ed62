"""Counts how many updates each optimizer makes per batch, which only manual optimization varies."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

# The first estimate is made after this many batches: several turns of the usual patterns, such as
# one update of a generator to five of its critic. Each later one is made after twice as many.
_FIRST_ESTIMATE = 20
# An optimizer that makes several updates per batch could run out of its curve before that. Its
# pace shows as soon as it can be measured at all.
_BATCHES_FOR_A_PACE = 2
# An optimizer that waits for this many of its usual intervals has started late.
_INTERVALS_TO_BE_LATE = 2


class _Mark(NamedTuple):
    """The counts just after a batch in which an optimizer made an update."""

    batches: int
    updates: int


class Tally:
    """The updates of each optimizer since the start of an epoch, or since a resume within one."""

    def __init__(self, optimizers: int, global_step: int) -> None:
        self.batches = 0
        self.updates = [0] * optimizers
        self._first_step = global_step
        self._first: dict[int, _Mark] = {}
        self._last: dict[int, _Mark] = {}
        self._next_estimate = _FIRST_ESTIMATE

    def add(self, updates: Sequence[int]) -> None:
        """Count one batch, with each optimizer's updates in it."""
        self.batches += 1
        for index, count in enumerate(updates):
            if count:
                self.updates[index] += count
                self._last[index] = _Mark(self.batches, self.updates[index])
                self._first.setdefault(index, self._last[index])

    def estimate(self) -> list[Fraction | None] | None:
        """Each optimizer's updates per batch, or None unless an estimate is due.

        It counts from an optimizer's first update to its last, which is exact for one that steps
        at fixed intervals. One that has stepped in fewer than two batches gets None.
        """
        if self.batches >= self._next_estimate:
            self._next_estimate *= 2
        elif self.batches != _BATCHES_FOR_A_PACE or max(self.updates) <= self.batches:
            return None
        return [self._between_marks(index) for index in range(len(self.updates))]

    def _between_marks(self, index: int) -> Fraction | None:
        first, last = self._first.get(index), self._last.get(index)
        if first is None or last is None or first == last:
            return None
        return Fraction(last.updates - first.updates, last.batches - first.batches)

    def is_overdue(self, pace: Fraction) -> bool:
        """Whether an optimizer that takes regular turns at this pace would have had one by now."""
        has_had_time = self.batches * pace >= _INTERVALS_TO_BE_LATE
        return has_had_time and max(self.updates) >= _FIRST_ESTIMATE

    def has_waited(self, index: int) -> bool:
        """Whether an optimizer's first update came later than its pace accounts for."""
        if index not in self._first:
            return False
        pace = self._between_marks(index) or Fraction(1)  # one update shows no pace
        missed = self._first[index].batches - 1
        return missed > 0 if pace >= 1 else missed * pace >= _INTERVALS_TO_BE_LATE

    def of_the_epoch(self) -> list[Fraction | None]:
        """Each optimizer's updates per batch over a whole epoch, or None if it made none."""
        return [Fraction(count, self.batches) or None for count in self.updates]

    def updates_per_step(self, global_step: int) -> Fraction:
        """The updates of all optimizers for each step that Lightning has counted."""
        steps = global_step - self._first_step
        return Fraction(sum(self.updates), steps) if steps else Fraction(1)
