"""Faults that keep the schedule's speed: a stuck rate, a rebound, a wrong phase or peak."""

from collections.abc import Iterator

import numpy as np

from lrkit.logs.faults import words as findings
from lrkit.logs.faults.case import (
    Case,
    Cause,
    Proposals,
    are_alike,
    best_scale,
    factor_cost,
    fault,
    is_noticeable,
    scaled,
)
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Candidate
from lrkit.logs.fitting.roundness import digits, roundest, roundings
from lrkit.logs.fitting.rows import Rate, Rows
from lrkit.logs.intended import Intended
from lrkit.logs.log import Floats

_FEWEST_STUCK_ROWS = 3
_PEAK_DIGITS = 4
_DIVISOR_DIGITS = 2
_SMALLEST_FACTOR = 1e-300  # so that its inverse is finite
_ERROR_DECIMALS = 6  # errors that agree this far tie, and the likelier offset wins
_PLACES_TRIED = 1000  # between two rows


@fault
def never_moved(case: Case) -> Proposals:
    """The scheduler is never stepped, or other code overwrites its rate."""
    rows = case.rows
    value = float(rows.rates[0])
    if case.peak_is_open or np.ptp(rows.rates) or (len(rows) == 1 and value):
        return
    is_first_rate = abs(case.intended.rate(np.zeros(1))[0] - value) <= rows.slack[0]
    finding = findings.stuck(value, None, is_first_rate)
    yield Candidate(Cause(finding), lambda updates: np.full(updates.shape, value))


@fault
def stopped_moving(case: Case) -> Proposals:
    """The rate follows the schedule for a while, and then stands still."""
    rows, rate = case.rows, case.intended.rate
    moves = patterns.changes(rows)
    if case.peak_is_open or not len(moves) or moves[-1] > len(rows) - _FEWEST_STUCK_ROWS:
        return
    first, value, slack = int(moves[-1]), float(rows.rates[-1]), rows.slack[-1]
    if abs(value - case.intended.peak) <= slack or not rows[first:].far(rate).any():
        return  # a warmup and then the peak for ever is a schedule of its own
    before, after = rows.steps[first - 1 : first + 1]
    between = np.maximum(np.linspace(before - 1, after + 1, _PLACES_TRIED).round(), 0)
    with_value = between[np.abs(rate(between) - value) <= slack]
    if not len(with_value):
        at_step, edge = roundest(before, after), (before + after) / 2 + rows.offsets[0]
    elif with_value[-1] == between[-1] > with_value[0] + 1:
        return  # the schedule holds this rate too, so the log is only late to leave it
    else:
        at_step, edge = int(with_value[0]), with_value[0]

    def stopped(updates: Floats) -> Floats:
        return np.where(updates < edge, rate(updates), value)

    finding = findings.stuck(value, at_step, len(with_value) > 0)
    yield Candidate(Cause(finding), stopped, tuning.RARE_FAULT)


@fault
def rebound(case: Case) -> Proposals:
    """The run outlasts a cosine, whose formula then rises again."""
    intended = case.intended
    if intended.turns and case.rows.last > (end := intended.turns[-1]):
        beyond = np.array([end + 1, 1.5 * end - intended.warmup / 2])  # and halfway back up
        if (intended.rate_past_end(beyond) > intended.rate(beyond)).all():
            yield Candidate(Cause(findings.rebound(round(end))), intended.rate_past_end)


@fault
def wrong_phase(case: Case) -> Proposals:
    """The decay's clock counts from update 0, and not from the end of the warmup."""
    intended = case.intended
    rate, warmup = intended.rate, intended.warmup
    if not warmup or len(intended.turns) != 2 or case.rows.last <= warmup:
        return
    end = intended.turns[-1]

    def ahead(updates: Floats) -> Floats:
        return np.where(updates < warmup, rate(updates), intended.rate_past_end(updates + warmup))

    finding = findings.early_phase(round(warmup), round(end - warmup))
    yield Candidate(Cause(finding), ahead, tuning.OCCASIONAL_FAULT)

    def from_0(updates: Floats) -> Floats:
        return rate(warmup + updates * (end - warmup) / end)

    def under(rise: Rate) -> Rate:
        return lambda updates: np.where(updates < warmup, rise(updates), from_0(updates))

    # The warmup rises to the peak, or to meet the decay, or is a factor on it.
    meeting = float(from_0(np.array([warmup]))[0]) / intended.peak
    rises = [rate, scaled(rate, meeting), lambda u: rate(u) * from_0(u) / intended.peak]
    cause = Cause(findings.decay_under_warmup(round(warmup)))
    for rise in rises:
        yield Candidate(cause, under(rise), tuning.RARE_FAULT)


@fault
def wrong_peak(case: Case) -> Proposals:
    """The optimizer has another rate than the one that was meant."""
    peak = case.intended.peak
    if case.peak_is_open or not peak or not case.rows.top:
        return
    for fixed, growing in peak_parts(case.intended):
        estimates = peak_factors(case.search_rows, fixed, growing)
        best = max(estimates[0], _SMALLEST_FACTOR)
        factors = [
            *estimates,
            *roundings(best, _PEAK_DIGITS),
            *(other_peak / peak for other_peak in roundings(best * peak, _PEAK_DIGITS)),
            *(1 / inverse for inverse in roundings(1 / best, _DIVISOR_DIGITS)),
            peak,  # a LambdaLR function that returns rates squares the peak
        ]
        for factor in filter(is_noticeable, dict.fromkeys(factors)):
            cause = Cause(findings.wrong_peak(factor, peak))
            yield Candidate(cause, _sum(fixed, scaled(growing, factor)), _peak_cost(factor, peak))


def _peak_cost(factor: float, peak: float) -> float:
    if factor == peak:
        return 0
    as_another_peak = digits(factor * peak) + tuning.LESS_USUAL_FAULT
    return tuning.LESS_USUAL_FAULT + min(factor_cost(factor), as_another_peak)


def _sum(a: Rate, b: Rate) -> Rate:
    return lambda updates: a(updates) + b(updates)


def peak_parts(intended: Intended) -> Iterator[tuple[Rate, Rate]]:
    """Ways to split a curve into a part that is fixed and one that grows with the peak.

    Either all of it grows, or its absolute levels, such as `end=1e-5`, stay as they are.
    """
    rate = intended.rate
    yield scaled(rate, 0), rate
    if doubled := intended.with_peak(2 * intended.peak):
        growing = _sum(doubled.rate, scaled(rate, -1))
        if not are_alike(growing, rate, intended.steps or max([*intended.turns, 1])):
            yield _sum(rate, scaled(growing, -1)), growing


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
