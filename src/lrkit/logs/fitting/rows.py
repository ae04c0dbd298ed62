"""The logged rates, and the one definition of a curve that fits them: `Rows.match`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrkit.logs.fitting import tuning
from lrkit.logs.log import Floats, Log
from lrkit.logs.reading.rounding import last_digit

Rate = Callable[[Floats], Floats]  # from updates, counted from 0, to their rates
Mask = NDArray[np.bool_]

_BLOCK = 4096  # rows compared at a time, so that a wrong curve is given up early
_SAMPLE_ROWS = 300  # a longer log is searched on about this many rows, and verified on all
_MOST_SKIPS = 2000  # bounds the time that following a lag takes
_HOPELESS_SHARE = 1 / 3  # of the rows: far more than may be odd, so this only saves time
_SHORT_LOG = 10  # times the updates by which a curve may be early or late


class Grade(IntEnum):
    """How well a curve fits, the best first."""

    EXACT = 0  # it gives every rate to its last logged digit
    LAGGED = 1  # the same, once a few updates are taken as skipped
    NEAR = 2  # it is off by too little to matter, lone odd rows aside


@dataclass(frozen=True)
class Match:
    """How a curve fits the rows.

    Attributes:
        grade: How well.
        offset: The row at step s holds the rate of update s + offset.
        warmup_is_ahead: Whether the rows of the warmup hold the rate of one update later still,
            as in loops that count the warmup from 1 and the decay from 0.
        skipped: For a lagged match, the updates near which the schedule stood still.
        odd_steps: For a near match, the steps of the lone rows that lie off the curve.
    """

    grade: Grade
    offset: float
    warmup_is_ahead: bool = False
    skipped: tuple[int, ...] = ()
    odd_steps: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Rows:
    """Positions and rates, with what is uncertain about each.

    Attributes:
        steps: The position of each row, increasing.
        rates: Its rate.
        slack: How far each rate may lie from the true one.
        rounding: The part of `slack` that is due to the number of digits.
        offsets: The plausible k, likeliest first, if row s holds the rate of update s + k.
        position_error: How far a position may lie from the true one.
        may_lag: Whether skipped updates could show in these rows.
        by_epoch: Whether the log counts epochs, each of which may hold many updates.
    """

    steps: Floats
    rates: Floats
    slack: Floats
    rounding: Floats
    offsets: tuple[float, ...]
    position_error: float = 0
    may_lag: bool = True
    by_epoch: bool = False

    @staticmethod
    def of(log: Log) -> Rows:
        """The rows of a log, in the log's own unit."""
        rounding = log.resolution
        if not rounding.any() and _have_digits(log.rates, tuning.USUAL_DIGITS):
            rounding = _usual_rounding(log.rates)
        noise = tuning.FLOAT32_NOISE * (np.abs(log.rates).max() or 1e-30)
        reports_no_skips = log.skipped is not None and not log.skipped.any()
        return Rows(
            log.steps,
            log.rates,
            rounding + noise,
            rounding,
            _plausible_offsets(log),
            log.position_error,
            may_lag=log.unit == "step" and not log.position_error and not reports_no_skips,
            by_epoch=log.unit == "epoch",
        )

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Rows:
        return Rows(
            self.steps[index],
            self.rates[index],
            self.slack[index],
            self.rounding[index],
            self.offsets,
            self.position_error,
            self.may_lag,
            self.by_epoch,
        )

    def aligned(self, *offsets: float) -> Rows:
        """The same rows, with only these offsets to try."""
        return replace(self, offsets=offsets)

    @cached_property
    def top(self) -> float:
        """The highest rate."""
        return float(self.rates.max())

    @cached_property
    def last(self) -> float:
        """The position of the last row."""
        return float(self.steps[-1])

    @cached_property
    def interval(self) -> float:
        """The usual distance between two rows."""
        return float(np.median(np.diff(self.steps))) if len(self) > 1 else 1.0

    @cached_property
    def peak_rows(self) -> tuple[int, int]:
        """The indices of the first and the last row at the highest rate."""
        high = np.flatnonzero(self.rates >= self.top - abs(self.top) * tuning.FLOAT32_NOISE)
        return int(high[0]), int(high[-1])

    @cached_property
    def negligible(self) -> Floats:
        """For each row, a difference that is too small to matter."""
        of_peak = tuning.NEGLIGIBLE * abs(self.top)
        return np.minimum(of_peak, tuning.NEGLIGIBLE_OF_RATE * (np.abs(self.rates) + of_peak))

    @cached_property
    def drift(self) -> float:
        """How many updates a curve that comes near may be early or late."""
        usual = min(1 + self.last / tuning.UPDATES_PER_DRIFT, tuning.MOST_DRIFT)
        return usual + self.position_error

    @cached_property
    def sample(self) -> Rows:
        """A few hundred rows: spread evenly, and dense where the curve starts, turns or jumps."""
        count = len(self)
        if count <= _SAMPLE_ROWS:
            return self
        first_top, last_top = self.peak_rows
        lowest = first_top + int(self.rates[first_top:].argmin())
        widening = np.geomspace(1, count, 20).astype(int) - 1
        around = np.concatenate([-widening[:10], widening[:10]])
        steepest = np.argpartition(-np.abs(np.diff(self.rates)), 12)[:12]
        picks = [
            np.linspace(0, count - 1, 120),
            np.linspace(0, first_top, 24),
            widening,
            count - 1 - widening,
            first_top + around,
            last_top + widening,
            lowest + around,
            steepest,
            steepest + 1,
        ]
        return self[np.unique(np.concatenate(picks).astype(int).clip(0, count - 1))]

    def thinned(self, most: int) -> Rows:
        """At most so many rows of the sample."""
        sample = self.sample
        return sample[np.unique(np.linspace(0, len(sample) - 1, most).astype(int))]

    @cached_property
    def readings(self) -> tuple[Rows, ...]:
        """The ways to read the logged digits: as rounded, as cut off, or as fewer than assumed."""
        readings = [self]
        if self.rounding.max() > tuning.FLOAT32_NOISE * self.top:
            readings.append(replace(self, rates=self.rates + self.rounding))
        fewer = tuning.USUAL_DIGITS - 1
        if _have_digits(self.rates, fewer):
            # Below a power of ten the digits are finer: 1.0e-4 stands for 0.995e-4 to 1.05e-4.
            above = last_digit(self.rates, fewer) / 2
            below = last_digit(self.rates * (1 - 1e-9), fewer) / 2
            centres, slack = self.rates + (above - below) / 2, (above + below) / 2
            readings.append(replace(self, rates=centres, slack=np.maximum(slack, self.slack)))
        return tuple(readings)

    def most_skips(self, step: float) -> int:
        """How many updates may have been skipped up to a step."""
        if not self.may_lag:
            return 0
        plausible = tuning.EARLY_SKIPS + step / tuning.UPDATES_PER_SKIP
        return int(min(plausible, max(step, 0) + 1, _MOST_SKIPS))

    def predicted(self, rate: Rate, offset: float) -> Floats:
        """What a curve gives for each row."""
        return rate(np.maximum(self.steps + offset, 0))

    def errors(self, rate: Rate, offset: float) -> Floats:
        """How far each row lies from a curve."""
        return np.abs(self.predicted(rate, offset) - self.rates)

    def best_offset(self, rate: Rate) -> float:
        """The offset under which a curve comes closest."""
        return min(self.offsets, key=lambda offset: self.sample.errors(rate, offset).sum())

    def misfit(self, rate: Rate) -> float:
        """The root mean square of what rounding and alignment leave unexplained."""
        excess = self.sample.errors(rate, self.best_offset(rate)) - self.sample.slack
        return float(np.sqrt(np.mean(np.maximum(excess, 0) ** 2)))

    def misses(self, rate: Rate, offset: float) -> Mask:
        """The rows that a curve does not give to their last digit."""
        return ~(self.errors(rate, offset) <= self.slack)  # a NaN is a miss

    def first_miss(self, rate: Rate, offset: float, start: int = 0) -> int | None:
        """The first of the `misses` from the index `start` on."""
        size = _BLOCK // 8
        while start < len(self):
            missed = self[start : start + size].misses(rate, offset)
            if missed.any():
                return start + int(missed.argmax())
            start, size = start + size, min(2 * size, _BLOCK)
        return None

    def far(self, rate: Rate, drift: float | None = None) -> Mask:
        """The rows that lie noticeably off a curve, however it is aligned and may drift."""
        drift = self.drift if drift is None else drift
        shifts = np.array([*self.offsets, min(self.offsets) - drift, max(self.offsets) + drift])
        if self.last < _SHORT_LOG * drift:  # many rows may have a peak between those shifts
            shifts = np.union1d(shifts, np.arange(shifts.min(), shifts.max()))
        room = self.slack + self.negligible
        far = np.ones(len(self), bool)
        if len(self) > _BLOCK:  # most rows of a long log are cleared by one evaluation
            far = ~(self.errors(rate, self.offsets[0]) <= room)
        doubtful = np.flatnonzero(far)
        for start in range(0, len(doubtful), _BLOCK):
            at = doubtful[start : start + _BLOCK]
            updates = np.maximum(self.steps[at] + shifts[:, None], 0)
            errors = rate(updates.ravel()).reshape(updates.shape) - self.rates[at]
            far[at] = ~((errors.min(axis=0) <= room[at]) & (errors.max(axis=0) >= -room[at]))
        return far

    def match(self, rate: Rate, worst: Grade = Grade.NEAR) -> Match | None:
        """The best way in which a curve fits these rows, or None if it does not fit.

        Args:
            rate: The curve.
            worst: The worst grade that is of interest.
        """
        if self.is_hopeless(rate):
            return None
        for reading in self.readings:
            if match := reading._exact(rate):
                return match
        if worst >= Grade.LAGGED and self.may_lag:
            for reading in self.readings:
                if match := reading._lagged(rate):
                    return match
        return self._near(rate) if worst >= Grade.NEAR else None

    def is_hopeless(self, rate: Rate) -> bool:
        """A quick look that spares most wrong curves the three proper ones."""
        far = self.sample.far(rate, self.drift + self.most_skips(self.last))
        return bool(far.mean() > _HOPELESS_SHARE)

    def _sample_first(self) -> Iterator[Rows]:
        if self.sample is not self:
            yield self.sample
        yield self

    def _exact(self, rate: Rate) -> Match | None:
        for offset in self.offsets:
            if all(rows.first_miss(rate, offset) is None for rows in self._sample_first()):
                return Match(Grade.EXACT, offset)
        for offset in self.offsets:
            if offset + 1 in self.offsets and all(
                rows._is_exact_with_warmup_ahead(rate, offset) for rows in self._sample_first()
            ):
                return Match(Grade.EXACT, offset, warmup_is_ahead=True)
        return None

    def _is_exact_with_warmup_ahead(self, rate: Rate, offset: float) -> bool:
        top = self.peak_rows[0]
        if self[: top + 1].first_miss(rate, offset + 1) is None:
            return self.first_miss(rate, offset, top + 1) is None
        # The highest row may already belong to the decay.
        is_ahead = self[:top].first_miss(rate, offset + 1) is None
        return is_ahead and self.first_miss(rate, offset, top) is None

    def _lagged(self, rate: Rate) -> Match | None:
        if self.sample._skips(rate, max(self.offsets)) is None:
            return None
        for offset in self.offsets:
            if (skipped := self._skips(rate, offset)) is not None:
                return Match(Grade.LAGGED, offset, skipped=skipped)
        return None

    def _skips(self, rate: Rate, offset: float) -> tuple[int, ...] | None:
        """Follow the curve, and at each miss fall behind by as few updates as will do."""
        skipped: list[int] = []
        row = self.first_miss(rate, offset)
        while row is not None:
            step, before = self.steps[row], self.steps[row - 1] if row else 0
            most = self.most_skips(step)
            if row:  # skips hold the schedule still; going back by more than one is a restart
                most = min(most, len(skipped) + math.ceil(step - before + 1))
            lags = np.arange(len(skipped) + 1, most + 1)
            if not len(lags):
                return None
            lagging = rate(np.maximum(step + offset - lags, 0))
            fits = np.abs(lagging - self.rates[row]) <= self.slack[row]
            if not fits.any():
                return None
            # The log does not show where between two rows they fell, so they are spread evenly.
            count = int(fits.argmax()) + 1
            places = np.linspace(before, step, count + 2)[1:-1] + offset
            skipped += np.maximum(places, 0).astype(int).tolist()
            row = self.first_miss(rate, offset - len(skipped), row + 1)
        return tuple(skipped)

    def _near(self, rate: Rate) -> Match | None:
        allowed = 0
        if len(self) >= tuning.FEWEST_ROWS_WITH_ODD_ONE:
            allowed = math.ceil(tuning.ODD_ROW_SHARE * len(self))
        odd = np.flatnonzero(self.far(rate))
        if len(odd) > allowed or (np.diff(odd) == 1).any():
            return None
        return Match(Grade.NEAR, self.best_offset(rate), odd_steps=tuple(self.steps[odd].tolist()))


def without_negative(rows: Rows) -> Rows:
    """No schedule gives a negative rate, so it is fitted to the other rows."""
    is_negative = rows.rates < -rows.slack
    if is_negative.all():
        return replace(rows, rates=np.zeros(len(rows)))
    if rows.rates.min() >= 0:
        return rows
    return replace(rows, rates=np.maximum(rows.rates, 0))[~is_negative]


def _plausible_offsets(log: Log) -> tuple[float, ...]:
    offsets: list[float] = [*log.offsets, -1, 0, 1]
    if log.unit == "epoch":
        # An epoch's row holds its own rate, the next epoch's or a mean, and never a later one.
        if log.steps[0] == 1 and not (log.steps % 1).any():
            return -1, 0, -0.5
        offsets += [0.5, -0.5]  # the count may begin at 0 or at 1
    return tuple(dict.fromkeys(offsets))


def _usual_rounding(rates: Floats) -> Floats:
    """The rounding of rates that are too round to show it."""
    sizes = np.abs(rates)
    rounding = last_digit(sizes, tuning.USUAL_DIGITS) / 2
    if sizes.any():
        # A later 0 may be a rate that has fallen below the last decimal that the others use.
        lowest = sizes[sizes > 0].min(keepdims=True)
        used = min(d for d in range(1, 18) if _have_digits(lowest, d))
        is_later_zero = (sizes == 0) & np.maximum.accumulate(sizes > 0)
        rounding[is_later_zero] = last_digit(lowest, used)[0] / 2
    return rounding


def _have_digits(rates: Floats, digits: int) -> bool:
    """Whether no rate has more than so many significant digits."""
    some = np.abs(rates[:: len(rates) // _SAMPLE_ROWS + 1])
    in_last_digits = some / last_digit(some, digits)
    return bool(np.allclose(in_last_digits, np.rint(in_last_digits), rtol=1e-12, atol=0))
