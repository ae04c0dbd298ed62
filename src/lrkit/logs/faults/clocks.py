"""Faults in which the right curve runs at the wrong speed."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lrkit.logs.faults import words as findings
from lrkit.logs.faults.case import (
    Case,
    Cause,
    OpenCurve,
    Proposals,
    are_alike,
    factor_cost,
    fault,
    filled_in,
    is_noticeable,
)
from lrkit.logs.findings import Finding
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Candidate
from lrkit.logs.fitting.roundness import digits, roundings
from lrkit.logs.fitting.rows import Rate
from lrkit.logs.intended import Intended
from lrkit.logs.log import Floats
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit

_FACTORS = np.union1d(np.geomspace(1, 10_000, 120), [*np.arange(1.25, 4, 0.25), *range(4, 33)])
# Where each trial resolves the schedule anew, the grid has to be coarser.
_FEW_FACTORS = np.union1d(np.geomspace(1, 64, 13), [1.2, 3, 5, 6, 10])
_EARLY_ROWS = 8
_FACTOR_DIGITS = 4
_NOTICEABLY_LARGER = 1.2
_FLAT = 1e-3  # a rate that has moved by less than this share of the peak is still at it
_TIE = 0.1  # a cost that only decides between candidates that are otherwise equal
_EPOCH_ROOM = 0.03


def at_speed(rate: Rate) -> OpenCurve:
    """The whole curve on a clock that runs at another speed."""
    # Rounded, so that 3 * (500 / 3) is on the right side of a jump.
    return lambda speed, updates: rate(np.round(updates * speed, 7))


def with_decay_for_length(rate: Rate, intended: Intended) -> OpenCurve:
    """The right warmup, and the rest fitted into a run that is some factor as long."""
    warmup, steps = intended.warmup, intended.steps or 1

    def curve(factor: Floats, updates: Floats) -> Floats:
        speed = max(steps - warmup, 0) / np.maximum(steps * factor - warmup, 1e-3)
        return rate(np.where(updates < warmup, updates, warmup + (updates - warmup) * speed))

    return curve


def with_turns_for_length(rate: Rate, intended: Intended) -> OpenCurve:
    """The right warmup, and every later turn at its share of a run that is some factor as long."""

    def curve(factor: Floats, updates: Floats) -> Floats:
        later = np.maximum(np.round(updates / factor, 7), intended.warmup)
        return rate(np.where(updates < intended.warmup, updates, later))

    return curve


def _inverted(curve: OpenCurve) -> OpenCurve:
    return lambda factor, updates: curve(1 / factor, updates)


def _ways_to_end(intended: Intended) -> list[Rate]:
    """A scheduler that has run out holds its last rate, or goes on with its formula."""
    if intended.steps and not are_alike(intended.rate, intended.rate_past_end, 3 * intended.steps):
        return [intended.rate, intended.rate_past_end]
    return [intended.rate]


@fault
def stepped_too_often(case: Case) -> Proposals:
    """The scheduler steps several times per update, as when it steps after every micro-batch."""
    for rate in _ways_to_end(case.intended):
        curve = at_speed(rate)
        for candidate in _fast(case, curve, findings.too_fast, prior=0):
            # A row may be written between the scheduler's steps of one update.
            part = 1 / candidate.claim.finding.detail["factor"]
            yield replace(candidate, offsets=(*case.rows.offsets, -part, part, part - 1))


@fault
def decay_too_short(case: Case) -> Proposals:
    """The warmup is right, but the scheduler was told of a shorter run."""
    intended = case.intended
    if intended.warmup and intended.steps:
        for rate in _ways_to_end(intended):
            curve = _inverted(with_decay_for_length(rate, intended))
            yield from _fast(case, curve, findings.too_short, tuning.LESS_USUAL_FAULT)


@fault
def all_too_long(case: Case) -> Proposals:
    """Every length counts batches, or the log's steps do."""
    stretched = True if case.intended.warmup else None
    curve = _inverted(at_speed(case.intended.rate))
    finding = partial(findings.too_slow, warmup_stretched=stretched)
    yield from _factors(case, partial(filled_in, curve), case.best_number(curve, _FACTORS), finding)


@fault
def decay_too_long(case: Case) -> Proposals:
    """The warmup is right, but the scheduler was told of a longer run."""
    intended = case.intended
    if intended.warmup and intended.steps:
        finding = partial(findings.too_slow, warmup_stretched=False)
        for lay_out in (with_decay_for_length, with_turns_for_length):
            curve = lay_out(intended.rate, intended)
            estimate = case.best_number(curve, _FACTORS)
            yield from _factors(case, partial(filled_in, curve), estimate, finding)


@fault
def laid_out_for_another_length(case: Case) -> Proposals:
    """The scheduler was told another length, and some of its phases are shares of that."""
    intended = case.intended
    if not intended.steps:
        return
    doubled = intended.with_length(2).rate
    simpler = [with_decay_for_length(intended.rate, intended), _inverted(at_speed(intended.rate))]
    covered = [intended.rate, *(filled_in(curve, 2) for curve in simpler)]
    if any(are_alike(doubled, rate, 2 * intended.steps) for rate in covered):
        return  # this search is slow, and the faults above give the same curves

    def too_slow(factor: float) -> Finding:
        is_stretched = intended.with_length(factor).warmup > intended.warmup
        return findings.too_slow(factor, is_stretched if intended.warmup else None)

    def longer(factor: float) -> Rate:
        return intended.with_length(factor).rate

    def shorter(factor: float) -> Rate:
        return intended.with_length(1 / factor).rate

    estimate = case.best_number(_one_by_one(longer), _FEW_FACTORS, rounds=3)
    yield from _factors(case, longer, estimate, too_slow, tuning.LESS_USUAL_FAULT / 2)
    estimate = case.best_number(_one_by_one(shorter), _FEW_FACTORS, rounds=2)
    yield from _factors(case, shorter, estimate, findings.too_short, tuning.OCCASIONAL_FAULT)


@fault
def epochs_too_short(case: Case) -> Proposals:
    """The scheduler was told too few updates per epoch, as when they are divided by the batch."""
    intended = case.intended
    if not uses_unit(intended.schedule, units.EPOCHS):
        return
    epoch = float(intended.run.updates_per.get(units.EPOCHS.name, 0))
    if epoch < 2:
        return

    def with_epoch(updates: float) -> Rate:
        return intended.with_epoch(max(round(updates), 1)).rate

    grid = np.unique(np.maximum(epoch // np.union1d(_FEW_FACTORS, np.arange(2, 33)), 1))
    best = round(case.best_number(_one_by_one(with_epoch), grid, rounds=3))
    divided = int(epoch // round(epoch / best))
    for taken in dict.fromkeys([divided, best, best - 1, best + 1]):
        if 0 < taken < epoch and is_noticeable(epoch / taken):
            factor = round(epoch / taken) if taken == divided else epoch / taken
            cost = tuning.LESS_USUAL_FAULT + factor_cost(factor)
            yield Candidate(Cause(findings.short_epochs(taken, epoch)), with_epoch(taken), cost)


def _one_by_one(rate_for: Callable[[float], Rate]) -> OpenCurve:
    return lambda numbers, updates: np.array(
        [rate_for(n)(updates) for n in numbers.ravel().tolist()]
    )


def _fast(
    case: Case, curve: OpenCurve, finding: Callable[[float], Finding], prior: float
) -> Proposals:
    estimates = [case.best_number(curve, _FACTORS)]
    if len(case.rows) > _EARLY_ROWS:
        # A curve that swings many times can only be caught at its start.
        early = case.best_number(curve, np.geomspace(1, 10_000, 600), case.rows[:_EARLY_ROWS], 5)
        if not math.isclose(early, estimates[0], rel_tol=1e-3):
            estimates.append(early)
    for estimate in estimates:
        yield from _factors(case, partial(filled_in, curve), estimate, finding, prior)


def _factors(
    case: Case,
    rate_for: Callable[[float], Rate],
    estimate: float,
    finding_for: Callable[[float], Finding],
    prior: float = 0,
) -> Proposals:
    """A candidate for each round factor that an estimate may stand for."""
    rows = case.rows.sample
    after_warmup = rows.rates[rows.steps > case.intended.warmup + 1]
    holds_peak = len(after_warmup) > 1 and np.ptp(after_warmup) < _FLAT * rows.top
    holds_peak = holds_peak and after_warmup.max() == rows.top
    for factor in {2, 4, 8, round(estimate), *roundings(estimate, _FACTOR_DIGITS), estimate}:
        if factor < 1 or not is_noticeable(factor):
            continue
        if holds_peak and factor > tuning.LONGEST_PLATEAU:
            continue
        # Of equally round factors, the one nearest to the estimate wins.
        cost = prior + factor_cost(factor) + _TIE * abs(math.log(factor / estimate))
        if factor > tuning.LARGEST_USUAL_FACTOR:
            cost += tuning.OCCASIONAL_FAULT
        finding = finding_for(factor)
        larger = findings.larger_factor(finding), rate_for(_NOTICEABLY_LARGER * factor)
        yield Candidate(Cause(finding, rivals=(larger,)), rate_for(factor), cost)


@fault
def stepped_per_epoch(case: Case) -> Proposals:
    """A schedule that counts updates is stepped once an epoch."""
    rate = case.intended.rate
    yield from _epochs(case, lambda epoch, updates: rate(updates // epoch))
    # Noam's formula, for one, counts its steps from 1.
    yield from _epochs(case, lambda epoch, updates: rate(updates // epoch + 1))


@fault
def read_per_epoch(case: Case) -> Proposals:
    """The curve keeps its speed, but the optimizer is given its rate only once an epoch."""
    rows, rate = case.rows, case.intended.rate
    if rows.sample.far(rate).any() and (np.diff(rows.rates) == 0).any():
        yield from _epochs(case, lambda epoch, updates: rate(updates // epoch * epoch), True)


def _epochs(case: Case, curve: OpenCurve, keeps_pace: bool = False) -> Proposals:
    rows, logged = case.rows, round(case.epoch or 0)
    moves = patterns.changes(rows)
    if not len(moves):
        return
    guesses = [
        case.best_number(curve, np.geomspace(2, max(rows.last, 3), 200), rounds=3),
        rows.steps[moves[-1] - 1] / len(moves),
        rows.steps[moves[0] - 1],
        logged,
    ]
    around = [_lengths_around(guess, rows.interval) for guess in guesses]
    grid = np.unique(np.rint([*np.concatenate(around), *guesses]).clip(2))
    best = round(case.best_number(curve, grid, rows.sample, rounds=3))
    for epoch in {*range(best - 2, best + 3), *map(round, roundings(best, 3)), logged}:
        if epoch < 2:
            continue
        rate, finding = filled_in(curve, epoch), findings.per_epoch(epoch, keeps_pace)
        if epoch == logged:
            yield Candidate(Cause(finding), rate, tuning.LESS_USUAL_FAULT)
            continue
        cause = Cause(finding)
        if epoch <= min(8, rows.interval) and not keeps_pace:
            slow = findings.too_slow(epoch, True if case.intended.warmup else None)
            cause = Cause(slow, rivals=((findings.as_alternative(finding), rate),))
        # Of lengths that fit equally well, the roundest wins, and then the nearest.
        cost = tuning.OCCASIONAL_FAULT + _TIE * digits(epoch) + abs(epoch - best) / best
        if keeps_pace:
            cost += tuning.SURPRISE  # with a free length of the epoch, this can move any drop
        yield Candidate(cause, rate, cost)


def _lengths_around(guess: float, interval: float) -> Floats:
    """A guess from the rows may be short by their distance, and a little off either way."""
    room = _EPOCH_ROOM * guess + 2
    return np.linspace(guess - room, guess + room + min(interval, guess), 80)
