"""The logged rates, and what it means for a curve to fit them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrkit.logs.log import Floats, Log
from lrkit.logs.reading.rounding import last_digit

Rate = Callable[[Floats], Floats]  # the rate of each update, counted from 0

# Trainers that compute in 32 bits are off by about this share of the peak.
NOISE = 3e-7
SMALL = 0.01
_BLOCK = 4096


class Grade(IntEnum):
    EXACT = 0  # to the last logged digit
    LAGGED = 1  # the same, but for a few skipped steps
    NEAR = 2


@dataclass(frozen=True)
class Match:
    grade: Grade
    offset: float  # row s holds the rate of update s + offset
    skipped: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Rows:
    """Labels and rates. `slack` is each rate's own error, and `offsets` the alignments to try."""

    steps: Floats
    rates: Floats
    slack: Floats
    offsets: tuple[float, ...]

    @staticmethod
    def of(log: Log) -> Rows:
        # Rates such as 2e-05 do not show how they were rounded. Three digits are the usual fewest.
        rounding = log.resolution if log.resolution.any() else last_digit(log.rates, 3) / 2
        slack = rounding + NOISE * (log.rates.max() or 1e-30)
        return Rows(log.steps, log.rates, slack, tuple(dict.fromkeys([*log.offsets, -1, 0, 1])))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Rows:
        return Rows(self.steps[index], self.rates[index], self.slack[index], self.offsets)

    def aligned(self, *offsets: float) -> Rows:
        return replace(self, offsets=offsets)

    @cached_property
    def top(self) -> float:
        return float(self.rates.max())

    @property
    def small(self) -> Floats:
        """A difference too small to matter: 1% of the peak, and less where the rate is low."""
        return SMALL * np.minimum(self.top, 10 * self.rates + self.top / 10)

    @cached_property
    def last(self) -> float:
        return float(self.steps[-1])

    @cached_property
    def interval(self) -> float:
        return float(np.median(np.diff(self.steps))) if len(self) > 1 else 1.0

    @cached_property
    def summit(self) -> tuple[int, int]:
        """The first and the last row at the highest rate."""
        high = np.flatnonzero(self.rates >= self.top * (1 - NOISE))
        return int(high[0]), int(high[-1])

    @cached_property
    def sample(self) -> Rows:
        """A few hundred rows: spread evenly, and dense where the curve starts, turns or jumps."""
        count = len(self)
        if count <= 300:
            return self
        first, last = self.summit
        ladder = np.geomspace(1, count, 20).astype(int) - 1
        near = np.concatenate([-ladder[:10], ladder[:10]])
        lowest = first + int(self.rates[first:].argmin())
        jumps = np.argpartition(-np.abs(np.diff(self.rates)), 12)[:12]
        picks = [np.linspace(0, count - 1, 120), np.linspace(0, first, 24), ladder]
        picks += [count - 1 - ladder, first + near, last + ladder, lowest + near, jumps, jumps + 1]
        return self[np.unique(np.concatenate(picks).astype(int).clip(0, count - 1))]

    def predicted(self, rate: Rate, offset: float) -> Floats:
        return rate(np.maximum(self.steps + offset, 0))

    def errors(self, rate: Rate, offset: float) -> Floats:
        return np.abs(self.predicted(rate, offset) - self.rates)

    def best_offset(self, rate: Rate) -> float:
        return min(self.offsets, key=lambda offset: self.sample.errors(rate, offset).sum())

    def spread(self, rate: Rate) -> float:
        """The root mean square of what rounding and alignment leave unexplained."""
        excess = self.sample.errors(rate, self.best_offset(rate)) - self.sample.slack
        return float(np.sqrt(np.mean(np.maximum(excess, 0) ** 2)))

    def far(self, rate: Rate, reach: float = 0) -> NDArray[np.bool_]:
        """Which rates lie well outside what any alignment, give or take `reach`, would show."""
        room = self.slack + self.small
        shifts = {*self.offsets, min(self.offsets) - reach, max(self.offsets) + reach}
        far = self.errors(rate, self.offsets[0]) > room if len(self) > _BLOCK else room > 0
        doubtful = np.flatnonzero(far)
        for start in range(0, len(doubtful), _BLOCK):
            at = doubtful[start : start + _BLOCK]
            updates = np.maximum(self.steps[at] + np.array([*shifts])[:, None], 0)
            errors = (rate(updates.ravel()).reshape(updates.shape) - self.rates[at]) / room[at]
            far[at] = (errors.min(axis=0) > 1) | (errors.max(axis=0) < -1)
        return far

    def is_near(self, rate: Rate, reach: float = 0) -> bool:
        return not any(rows.far(rate, reach).any() for rows in self._quickest_first)

    @property
    def _quickest_first(self) -> tuple[Rows, ...]:
        return (self,) if self.sample is self else (self.sample, self)

    def first_miss(self, rate: Rate, offset: float, start: int = 0) -> int | None:
        """The first row from `start` on that the curve misses."""
        size = _BLOCK // 8
        while start < len(self):
            block = self[start : start + size]
            missed = ~(block.errors(rate, offset) <= block.slack)
            if missed.any():
                return start + int(missed.argmax())
            start, size = start + size, min(2 * size, _BLOCK)
        return None

    def exact(self, rate: Rate) -> Match | None:
        for offset in self.offsets:
            if all(rows.first_miss(rate, offset) is None for rows in self._quickest_first):
                return Match(Grade.EXACT, offset)
        return None

    def lagged(self, rate: Rate) -> Match | None:
        """The match in which the schedule falls behind by whole steps, and by as few as will do."""
        if self.sample._skips(rate, max(self.offsets)) is None:
            return None
        for offset in self.offsets:
            if (skipped := self._skips(rate, offset)) is not None:
                return Match(Grade.LAGGED, offset, skipped)
        return None

    def _skips(self, rate: Rate, offset: float) -> tuple[int, ...] | None:
        skipped: list[int] = []
        row = self.first_miss(rate, offset)
        while row is not None:
            step = self.steps[row]
            lags = np.arange(len(skipped) + 1, most_skips(step) + 1)
            if not len(lags):
                return None
            values = rate(np.maximum(step + offset - lags, 0))
            fits = np.abs(values - self.rates[row]) <= self.slack[row]
            if not fits.any():
                return None
            before = self.steps[row - 1] if row else 0
            places = np.linspace(before, step, int(fits.argmax()) + 3)[1:-1] + offset
            skipped += np.maximum(places, 0).astype(int).tolist()
            row = self.first_miss(rate, offset - len(skipped), row + 1)
        return tuple(skipped)


def most_skips(step: float) -> int:
    """A loss scaler skips up to some twenty updates at the start, and later one in a thousand."""
    return int(min(20 + step / 200, max(step, 0) + 1, 2000))
