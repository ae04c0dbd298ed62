"""The peak with which a curve comes closest to some rows."""

import math
from collections.abc import Iterator

import numpy as np

from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import match_cost
from lrkit.logs.fitting.roundness import roundings
from lrkit.logs.fitting.rows import Rate, Rows
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.views.deviation import are_alike, best_scale, scaled

_PEAK_DIGITS = 7
_ERROR_DECIMALS = 6  # errors that agree this far tie, and the likelier offset wins


def added(a: Rate, b: Rate) -> Rate:
    return lambda updates: a(updates) + b(updates)


def peak_parts(intended: IntendedCurve) -> Iterator[tuple[Rate, Rate]]:
    """Ways to split a curve into a part that is fixed and one that grows with the peak.

    Either all of it grows, or its absolute levels, such as `end=1e-5`, stay as they are.
    """
    rate = intended.rate
    yield scaled(rate, 0), rate
    if doubled := intended.with_peak(2 * intended.peak):
        growing = added(doubled.rate, scaled(rate, -1))
        if not are_alike(growing, rate, intended.steps or max([*intended.turns, 1])):
            yield added(rate, scaled(growing, -1)), growing


def peak_factors(rows: Rows, fixed: Rate, growing: Rate) -> list[float]:
    """The best factor on the growing part under each offset, the best of them first."""
    weights = 1 / (rows.slack + tuning.NEGLIGIBLE**2 * rows.top)
    errors = {}
    for offset in rows.offsets:
        predicted = rows.predicted(growing, offset) * weights
        logged = (rows.rates - rows.predicted(fixed, offset)) * weights
        factor = float(best_scale(predicted, logged))
        errors[factor] = round(float(np.abs(factor * predicted - logged).sum()), _ERROR_DECIMALS)
    return sorted(errors, key=errors.__getitem__)


def with_logged_peak(rows: Rows, intended: IntendedCurve) -> IntendedCurve | None:
    """The schedule with the roundest peak that makes it fit the rows, if there is one."""
    *_, (fixed, growing) = peak_parts(intended)
    spikes = patterns.spikes(rows)
    sample = rows[~spikes].sample if spikes.any() else rows.sample
    estimates = [factor * intended.peak for factor in peak_factors(sample, fixed, growing)]
    best, least_cost = None, math.inf
    for peak in dict.fromkeys([*roundings(estimates[0], _PEAK_DIGITS), *estimates]):
        trial = intended.with_peak(peak) if peak > 0 else None
        if trial and (match := sample.match(trial.rate)):
            cost = match_cost(sample, trial.rate, match)
            if cost < least_cost - tuning.SURPRISE:
                best, least_cost = trial, cost
            if not cost:
                break
    return best
