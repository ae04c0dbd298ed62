"""Holds the curve that a cause predicts against the log."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lrkit.logs.checking.findings import Finding
from lrkit.logs.checking.intent import Intent
from lrkit.logs.log import Floats
from lrkit.logs.roundness import digits, roundings
from lrkit.logs.rows import SMALL, Grade, Rate, Rows

# A cause with one open number: from a column of those and a row of updates to the rates.
Model = Callable[[Floats, Floats], Floats]

NEAR_PRICE = 20


@dataclass(frozen=True)
class Cause:
    """An explanation. Of those that fit, the one with the lowest price is the likeliest."""

    finding: Finding
    rate: Rate
    price: float
    offsets: tuple[float, ...] = ()  # alignments besides the log's own
    scale: float = 1  # the factor on the peak, where that is open too
    grade: Grade = Grade.EXACT


@dataclass(frozen=True)
class Judge:
    """With `any_peak`, a prediction may be scaled to fit."""

    rows: Rows
    intent: Intent
    any_peak: bool = False
    epoch: float | None = None  # updates in an epoch, where the log shows it

    @cached_property
    def few(self) -> Rows:
        sample = self.rows.sample
        return sample[np.unique(np.linspace(0, len(sample) - 1, 64).astype(int))]

    def search(
        self, model: Model, grid: Floats, rows: Rows | None = None, rounds: int = 7
    ) -> float:
        """The number that fits best. Curves may jump, so this narrows a grid down."""
        for _ in range(rounds):
            costs = self.costs(model, grid, rows or self.few)
            best = int(costs.argmin())
            value = float(grid[best])
            if np.ptp(costs) <= 1e-3 * costs[best] or costs[best] < 1e-6:
                break
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
            grid = np.union1d(np.linspace(low, value, 8), np.linspace(value, high, 8))
        return value

    def costs(self, model: Model, grid: Floats, rows: Rows) -> Floats:
        updates = np.maximum(rows.steps + np.array(rows.offsets)[:, None], 0)
        values = model(grid[:, None], updates.ravel()).reshape(len(grid), *updates.shape)
        if self.any_peak:
            values = values * scale_of(values, rows.rates)[..., None]
        errors = (values - rows.rates) / (rows.slack + SMALL**2 * rows.top)
        costs: Floats = np.nan_to_num((errors**2).sum(axis=2).min(axis=1), nan=np.inf)
        return costs

    def best(self, causes: Iterable[Cause]) -> Cause | None:
        """The likeliest of several forms of one cause, if any fits."""
        found = None
        for cause in sorted(causes, key=lambda cause: cause.price):
            if found and found.price <= cause.price:
                break
            for scaled in self._scaled(cause):
                graded = self._graded(scaled, self.rows.sample)
                if graded and (found is None or graded.price < found.price):
                    found = self._graded(scaled, self.rows) or found
        return found

    def fits(self, cause: Cause) -> bool:
        rows = self._aligned(self.rows.sample, cause)
        return any(rows.exact(scaled.rate) for scaled in self._scaled(cause))

    def _scaled(self, cause: Cause) -> list[Cause]:
        if not self.any_peak:
            return [cause]
        rows = self._aligned(self.few, cause)
        values = np.array([rows.predicted(cause.rate, offset) for offset in rows.offsets])
        scales = scale_of(values, rows.rates)
        best = float(scales[((values * scales[:, None] - rows.rates) ** 2).sum(axis=1).argmin()])
        if not best > 0:
            return []
        peaks = roundings(best * self.intent.top, 3)
        choices = dict.fromkeys([*(peak / self.intent.top for peak in peaks), best])
        return [
            replace(cause, rate=times(cause.rate, scale), scale=scale, price=cause.price + i / 4)
            for i, scale in enumerate(choices)
            if abs(scale / best - 1) < 0.05
        ]

    def _graded(self, cause: Cause, rows: Rows) -> Cause | None:
        rows = self._aligned(rows, cause)
        if not self._aligned(self.few, cause).is_near(cause.rate, reach=self._reach * 6):
            return None
        if rows.exact(cause.rate):
            return cause
        if match := rows.lagged(cause.rate):
            price = cause.price + 3 + len(match.skipped) / 4
            return replace(cause, price=price, grade=Grade.LAGGED)
        # Coming near is not enough: it must leave little of the difference unexplained.
        left = rows.spread(cause.rate) / self._to_explain
        if left > 0.08 or not rows.is_near(cause.rate, self._reach):
            return None
        price = NEAR_PRICE + cause.price + 2 * math.log2(max(left * 1000, 1))
        return replace(cause, price=price, grade=Grade.NEAR)

    @cached_property
    def _to_explain(self) -> float:
        """How far the log is from the intended curve, or how much it moves if that is less."""
        sample = self.rows.sample
        moves = np.std(sample.rates[sample.steps > self.intent.warmup + 1].tolist() or [0])
        return max(min(sample.spread(self.intent.rate), float(moves) or np.inf), 1e-300)

    @cached_property
    def _reach(self) -> float:
        return min(1 + self.rows.last / 200, 4)

    @staticmethod
    def _aligned(rows: Rows, cause: Cause) -> Rows:
        return rows.aligned(*rows.offsets, *cause.offsets) if cause.offsets else rows


def scale_of(values: Floats, rates: Floats) -> Floats:
    """The least-squares factor from each row of `values` to `rates`."""
    scales: Floats = (values * rates).sum(axis=-1) / np.maximum((values**2).sum(axis=-1), 1e-300)
    return scales


def times(rate: Rate, scale: float) -> Rate:
    return lambda updates: scale * rate(updates)


def fixed(model: Model, number: float) -> Rate:
    return lambda updates: model(np.array([[number]], float), updates).ravel()


def factor_price(factor: float) -> float:
    """Faults come in round factors, and most often in powers of two."""
    if math.log2(factor) % 1 == 0:
        return 0.8
    return min(digits(factor), digits(1 / factor) + 0.2, 5) + 0.3 * (factor % 1 != 0)


def is_large(factor: float) -> bool:
    return factor > 0 and abs(math.log(factor)) > SMALL
