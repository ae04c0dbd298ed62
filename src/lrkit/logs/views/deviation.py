"""`Deviation`: rows that leave their curve, for the rules that propose what else they follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lrkit.logs.findings import Alternative, Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import digits
from lrkit.logs.fitting.rows import Rate, Rows
from lrkit.logs.fitting.solve import grid_search
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.log import Floats
from lrkit.logs.observation import Observation

# A curve with one open number: from a column of such numbers and a row of updates to the rates.
OpenCurve = Callable[[Floats, Floats], Floats]

_SEARCH_ROWS = 64


@dataclass(frozen=True)
class Cause:
    """What a candidate of a fault stands for.

    Attributes:
        finding: What is reported if it wins. None if nothing but the peak differs.
        peak_factor: The factor by which its curve was scaled as well, as by a second fault.
        relatives: Causes much like it, with their curves. Each that fits too is an alternative.
        look_alikes: The alternatives that hold wherever it fits.
    """

    finding: Finding | None
    peak_factor: float = 1
    relatives: tuple[tuple[Alternative, Rate], ...] = ()
    look_alikes: tuple[Alternative, ...] = ()


@dataclass(frozen=True)
class Deviation:
    """A column of rates that does not follow a curve.

    Attributes:
        rows: The column, without the rows that are set aside as odd.
        intended: The curve.
        observation: All that is known of the run. If it has no intended curve, this one was
            taken from the first rows.
        peak_is_open: Whether each candidate will be scaled to fit, so that only its shape counts.
    """

    rows: Rows
    intended: IntendedCurve
    observation: Observation
    peak_is_open: bool = False

    @cached_property
    def other_warmups(self) -> tuple[Alternative, ...]:
        """Rows that are still in the warmup show only its slope."""
        rows = self.rows
        if rows.peak_rows[0] == len(rows) - 1 and rows.last < self.intended.warmup:
            return (Alternative("mismatch", {}, "a warmup of another length"),)
        return ()

    @cached_property
    def search_rows(self) -> Rows:
        """So few rows that hundreds of curves can be tried on them at once."""
        return self.rows.thinned(_SEARCH_ROWS)

    def best_number(
        self, curve: OpenCurve, grid: Floats, rows: Rows | None = None, rounds: int = 7
    ) -> float:
        """The open number with which a curve comes closest to some rows, by default to all."""
        chosen = rows or self.search_rows
        updates = np.maximum(chosen.steps + np.array(chosen.offsets)[:, None], 0)
        tolerance = chosen.slack + tuning.NEGLIGIBLE**2 * chosen.top

        def costs_of(numbers: Floats) -> Floats:
            # The axes are the number, the offset and the row.
            rates = curve(numbers[:, None], updates.ravel()).reshape(len(numbers), *updates.shape)
            if self.peak_is_open:
                rates = rates * best_scale(rates, chosen.rates)[..., None]
            costs = (((rates - chosen.rates) / tolerance) ** 2).sum(axis=2).min(axis=1)
            return np.asarray(np.nan_to_num(costs, nan=np.inf))

        return grid_search(costs_of, grid, rounds)


Proposals = Iterator[Proposal[Cause]]
# Yields the curves that a fault would have left in the rows. Each candidate's cost is the fault's
# prior from `tuning`, plus that of its numbers.
Fault = Callable[[Deviation], Proposals]


def best_scale(predicted: Floats, logged: Floats) -> Floats:
    """The least-squares factor from each row of `predicted` to `logged`."""
    size = np.maximum((predicted**2).sum(axis=-1), 1e-300)
    return np.asarray((predicted * logged).sum(axis=-1) / size)


def scaled(rate: Rate, factor: float) -> Rate:
    return lambda updates: factor * rate(updates)


def filled_in(curve: OpenCurve, number: float) -> Rate:
    return lambda updates: curve(np.array([[number]], float), updates).ravel()


def factor_cost(factor: float) -> float:
    """Faults come in round factors or their inverses, and most often in powers of two."""
    if math.log2(factor) % 1 == 0:
        return tuning.POWER_OF_TWO
    if factor % 1 == 0:
        return digits(factor)
    return min(digits(factor), digits(1 / factor), tuning.RARE_FAULT) + tuning.LESS_USUAL_FAULT / 2


def is_noticeable(factor: float) -> bool:
    """Whether a factor differs enough from 1 to be a fault."""
    return factor > 0 and abs(math.log(factor)) > tuning.NEGLIGIBLE


def are_alike(a: Rate, b: Rate, until: float) -> bool:
    """Whether two curves are the same up to an update."""
    updates = np.linspace(0, until, 50)
    return bool(np.allclose(a(updates), b(updates), rtol=1e-9, atol=0))
