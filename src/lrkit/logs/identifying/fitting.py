"""Least squares for the numbers of one family."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from lrkit.logs.identifying.families import LENGTHS, LEVELS, Family, Values
from lrkit.logs.log import Floats
from lrkit.logs.rows import Rate, Rows

# A rough fit whose typical error is this many tolerances is of the wrong family.
HOPELESS = 30


@dataclass(frozen=True)
class Fitter:
    """Fits a family to rows, with errors in units of `tolerance`."""

    family: Family
    rows: Rows
    tolerance: Floats
    offset: float

    @staticmethod
    def rough(family: Family, rows: Rows) -> Fitter:
        """One that forgives a step or two, so that it finds its way from a poor guess."""
        slope = np.abs(np.gradient(rows.rates, rows.steps)) if len(rows) > 1 else 0
        tolerance = rows.slack + np.minimum(slope, rows.top / 100) + rows.small / 10
        return Fitter(family, rows, tolerance, rows.offsets[0])

    def rate(self, values: Values) -> Rate:
        return partial(self.family.node(values).at, xp=np)

    def errors(self, values: Values) -> Floats:
        predicted = self.rows.predicted(self.rate(values), self.offset)
        return np.fmin((predicted - self.rows.rates) / self.tolerance, 1e12)

    def worst(self, values: Values) -> float:
        return float(np.abs(self.errors(values)).max())

    def typical(self, values: Values) -> float:
        return float(np.sqrt(np.mean(self.errors(values) ** 2)))

    def squeezed(self, values: Values, fixed: Collection[str] = ()) -> Values:
        """Least squares may overstep the tolerance where other values would not. Find those."""
        if not 1 < self.worst(values) < 4:
            return values
        return min(values, self.fit(values, fixed, rounds=8, power=6), key=self.worst)

    def fit(
        self, values: Values, fixed: Collection[str] = (), rounds: int = 12, power: int = 1
    ) -> Values:
        """The best values near these, with those in `fixed` left alone."""
        from scipy.optimize import leastsq

        names = [name for name in values if name not in fixed]
        if not names:
            return values
        if "warmup" in names and values["warmup"] <= 0 and power == 1:
            values = values | {"warmup": 0.01}  # below 0 it has no slope to follow
        first = np.array([values[name] for name in names])
        units = np.maximum(np.abs(first), [self._unit(name) for name in names])

        def moved(x: Floats) -> Values:
            return values | dict(zip(names, (first + (x - 1) * units).tolist(), strict=True))

        def residuals(x: Floats) -> Floats:
            # The weak pull keeps numbers that the log does not settle where they are.
            errors = self.errors(moved(x))
            return np.concatenate([errors if power == 1 else errors**power, 0.03 * (x - 1)])

        start, calls = np.ones(len(names)), rounds * (len(names) + 1)
        best = leastsq(
            residuals, start, full_output=True, ftol=1e-4, xtol=1e-11, maxfev=calls, diag=start
        )
        return moved(best[0])

    def _unit(self, name: str) -> float:
        if name in LEVELS:
            return self.rows.top * (1e-4 if self.family.fall == "exponential" else 0.1)
        return self.rows.interval if name in LENGTHS else 1


def rough_fit(fitter: Fitter) -> Values:
    """The best fit from a few first guesses."""
    rows, fits = fitter.rows, []
    # The peak lies on one side or the other of the highest row.
    for side in (-1, 1):
        for guess in _guesses(fitter.family, rows, side):
            values = fitter.fit(guess)
            # A warmup that falls is no warmup.
            falls = values["start"] > values["peak"] and values["warmup"] > rows.steps[0]
            fits.append(guess if falls else values)
            if fitter.typical(fits[-1]) < 1e-4:
                return fits[-1]
        if len(rows) > 40 and min(map(fitter.typical, fits)) > HOPELESS:
            break
    return min(fits, key=fitter.typical)


def _guesses(family: Family, rows: Rows, side: int) -> Iterator[Values]:
    steps, rates = rows.steps + rows.offsets[0], rows.rates
    first, last = rows.summit
    lowest = first + int(rates[first:].argmin())
    halfway = first + int((rates[first:] <= (rows.top + rates[lowest]) / 2).argmax())
    fallen = max(1 - rates[halfway] / rows.top, 1e-3)
    gaps = np.diff(steps, prepend=min(steps[0], 0), append=steps[-1] + rows.interval)
    warmup = steps[first] + side * gaps[first + (side > 0)] / 2
    guess = {
        # Only a floor that the log holds shows where the decay ends.
        "steps": steps[lowest] + rows.interval * (1 if lowest == len(rows) - 1 else -0.3),
        "end": max(rates[lowest], 1e-6 * rows.top),
        "turn": steps[last] + gaps[last + 1] / 2,
        "hold": max(steps[last], 1),
        "timescale": max(steps[halfway] - warmup, 1) / ((1 - fallen * 0.999) ** -2 - 1),
        "power": 1.5 if family.name == "polynomial" else 0.5,
        "k": 1.5,
    }
    start = max(rates[0] / 10, 1e-4 * rows.top) if family.rise == "exponential" else 0.0
    common = {"peak": rows.top, "warmup": float(warmup), "start": float(start)}
    values = common | {name: float(guess[name]) for name in family.numbers}
    yield values
    if "end" in values and family.fall != "exponential" and rates[-1] > rows.top / 5:
        # The run may be far from its end.
        begin = values.get("turn", warmup)
        left = abs(steps[-1] - begin) / max(1 - rates[-1] / rows.top, 1e-9) ** 0.5
        yield values | {"end": 0.0, "steps": float(begin + 1.2 * left)}
