"""Least squares for the numbers of one family, and the guesses that it starts from."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.rows import Rate, Rows
from lrkit.logs.fitting.solve import Values, least_squares
from lrkit.logs.log import Floats
from lrkit.logs.presets.family import LENGTHS, LEVELS, Family, WarmupJoint

_LARGEST_ERROR = 1e12  # in place of an overflow or a NaN
_JUST_INSIDE = 0.995  # of the tolerance: aiming at its very edge would land just outside
_FEW_ROWS = 40  # with no more than these, the side on which the peak lies can decide a fit
_SLIGHTLY_OUTSIDE = 4  # tolerances; a least-squares fit that is further off cannot be mended
_PERFECT = 1e-4  # a typical error, in tolerances, that no other guess will improve on
_JUST_ABOVE_0 = 0.01
_LATE_START = 0.2  # a log that begins after this share of its length is the tail of a run
_FAR_FROM_END = 0.2  # a last rate above this share of the peak may have a long way to fall


@dataclass(frozen=True)
class Fitter:
    """Fits a family to rows under one offset, with each error in units of its `tolerance`."""

    family: Family
    rows: Rows
    tolerance: Floats
    offset: float

    @staticmethod
    def forgiving(family: Family, rows: Rows) -> Fitter:
        """One that forgives a step or two, so that it finds its way from a poor guess."""
        slope = np.abs(np.gradient(rows.rates, rows.steps)) if len(rows) > 1 else 0
        misplaced = np.minimum(slope * (1 + rows.position_error), tuning.NEGLIGIBLE * rows.top)
        return Fitter(family, rows, rows.slack + misplaced + rows.negligible / 10, rows.offsets[0])

    @cached_property
    def _updates(self) -> Floats:
        return np.maximum(self.rows.steps + self.offset, 0)

    @property
    def warmup_may_be_fractional(self) -> bool:
        """Whether the warmup may be one of batches that multiplies a decay by the epoch."""
        is_factor = self.family.joint is WarmupJoint.FACTOR and self.family.preset != "eden"
        return self.rows.by_epoch and is_factor

    def rate(self, values: Values) -> Rate:
        return partial(self.family.rates, values)

    def errors(self, values: Values) -> Floats:
        errors = (self.family.rates(values, self._updates) - self.rows.rates) / self.tolerance
        return np.fmin(errors, _LARGEST_ERROR)

    def worst(self, values: Values) -> float:
        return float(np.abs(self.errors(values)).max())

    def typical(self, values: Values) -> float:
        return float(np.sqrt(np.mean(self.errors(values) ** 2)))

    def fit(self, values: Values, fixed: Collection[str] = (), rounds: int = 12) -> Values:
        """The best values near these, with those in `fixed` left alone."""
        if "warmup" not in fixed and self.rows.peak_rows[0] == 0 and self._updates[0] == 0:
            # The very first update has the highest rate, so there is no warmup to fit.
            values, fixed = values | {"warmup": 0.0, "start": 0.0}, {*fixed, "warmup", "start"}
        elif "warmup" not in fixed and values["warmup"] <= 0:
            values = values | {"warmup": _JUST_ABOVE_0}  # below 0 it has no slope to follow
        return least_squares(self.errors, values, self._scales(values, fixed), rounds)

    def within_tolerance(self, values: Values, fixed: Collection[str] = ()) -> Values:
        """Least squares may just overstep the tolerance where other values do not. Find those."""
        if not 1 < self.worst(values) < _SLIGHTLY_OUTSIDE:
            return values

        def excess(trial: Values) -> Floats:
            errors = self.errors(trial)
            # Enlarged, so that a tiny excess still outweighs the solver's weak pull.
            return np.asarray(100 * (errors - errors.clip(-_JUST_INSIDE, _JUST_INSIDE)))

        other = least_squares(excess, values, self._scales(values, fixed), rounds=8)
        return min(values, other, key=self.worst)

    def _scales(self, values: Values, fixed: Collection[str]) -> Values:
        scales = {}
        for name in values:
            if name in fixed:
                continue
            if name in LEVELS:
                is_geometric = self.family.fall == "exponential"  # its levels may be tiny
                scales[name] = self.rows.top * (1e-4 if is_geometric else 0.1)
            else:
                scales[name] = self.rows.interval if name in LENGTHS else 1
        return scales

    def first_fit(self) -> Values:
        """The best fit from a few first guesses."""
        fits = []
        for warmup in self._warmup_guesses():
            for guess in self._guesses(warmup):
                values = self.fit(guess)
                falls = values["start"] > values["peak"] and values["warmup"] > self.rows.steps[0]
                fits.append(guess if falls else values)  # a warmup that falls is no warmup
                if self.typical(fits[-1]) < _PERFECT:
                    return fits[-1]
            if len(self.rows) > _FEW_ROWS and min(map(self.typical, fits)) > tuning.HOPELESS:
                break
        # Where the rows do not tell fits apart, the earliest has the shortest warmup.
        least = min(map(self.typical, fits))
        return next(each for each in fits if self.typical(each) <= 2 * least)

    def _warmup_guesses(self) -> list[float]:
        """The peak lies on one side or the other of the highest row."""
        steps, top = self.rows.steps + self.offset, self.rows.peak_rows[0]
        after = steps[top + 1] if top + 1 < len(steps) else steps[top] + self.rows.interval
        if top == 0:
            return [0.0, float(steps[0] / 2), float(steps[0] + after) / 2]
        guesses = [float(steps[top - 1] + steps[top]) / 2, float(steps[top] + after) / 2]
        if self.family.joint is WarmupJoint.FACTOR:
            # A decay can outweigh the warmup that multiplies it, which then ends past the peak.
            guesses.append(float(steps[-1]) - self.rows.interval / 2)
        return guesses

    def _guesses(self, warmup: float) -> Iterator[Values]:
        """Numbers read off the rows. They only have to lead the solver to the right valley."""
        family, rows = self.family, self.rows
        steps, rates = rows.steps + self.offset, rows.rates
        first_top, last_top = rows.peak_rows
        lowest = first_top + int(rates[first_top:].argmin())
        if family.rises_again:
            lowest = patterns.first_valley(rows) or lowest
        halfway = first_top + int((rates[first_top:] <= (rows.top + rates[lowest]) / 2).argmax())
        left_at_halfway = min(max(rates[halfway] / rows.top, 1e-3), 0.999)
        until_halfway = max(steps[halfway] - warmup, 1)
        guess = {
            # Only a floor that the log holds shows where the decay ends.
            "steps": steps[lowest] + rows.interval * (1 if lowest == len(rows) - 1 else -0.3),
            "end": max(rates[lowest], 1e-6 * rows.top),
            "turn": (steps[last_top] + steps[min(last_top + 1, len(rows) - 1)]) / 2,
            "hold": max(steps[last_top], 1),
            "timescale": until_halfway / (left_at_halfway**-2 - 1),
            "epoch_timescale": 6 * family.given.get("epoch", 1),
            "power": 0.5,
            "k": 1.5,
        }
        if family.fall and halfway > first_top:
            time_left = 1 - until_halfway / max(guess["steps"] - warmup, until_halfway + 1)
            guess["power"] = np.log(1 / 2) / np.log(time_left)
        start = 0.0
        if family.rise.shape in ("exponential", "step"):
            start = max(rates[0], 1e-4 * rows.top)
        if family.preset == "eden":
            start = rows.top / 2
            guess["timescale"] = until_halfway / (left_at_halfway**-4 - 1) ** 0.5
        values = {"peak": rows.top, "warmup": warmup, "start": float(start)}
        values |= {name: float(guess[name]) for name in family.numbers}
        if family.fall in ("", "exponential") or family.rises_again:
            yield values
            return
        if first_top == 0 and steps[0] > _LATE_START * steps[-1]:
            # The log is the tail of a run, whose peak lies above every row.
            values["peak"] = rows.top * values["steps"] / max(values["steps"] - steps[0], 1)
        yield values
        if rates[-1] <= _FAR_FROM_END * rows.top:
            yield values | {"end": 0.0}
        else:
            begin = values.get("turn", warmup)
            left = abs(steps[-1] - begin) / max(1 - rates[-1] / rows.top, 1e-9) ** 0.5
            yield values | {"end": 0.0, "steps": float(begin + 1.2 * left)}
