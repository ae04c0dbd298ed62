"""Causes in which the right curve runs on the wrong clock."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lrkit.logs.checking import findings
from lrkit.logs.checking.findings import Finding
from lrkit.logs.checking.intent import Intent
from lrkit.logs.checking.judge import Cause, Judge, Model, factor_price, fixed, is_large
from lrkit.logs.log import Floats
from lrkit.logs.roundness import digits, roundings
from lrkit.logs.rows import Grade, Rate

_FACTORS = np.union1d(np.geomspace(1, 10_000, 120), np.arange(2, 33))
# A longer plateau than this is another schedule, and not a slow one.
_LONGEST_PLATEAU = 16
# Stairs this short that the log does not show are more likely accumulation steps than epochs.
_SHORTEST_EPOCH = 8


def too_fast(judge: Judge) -> Iterator[Cause | None]:
    intent = judge.intent
    can_overrun = intent.steps and not _same(intent.rate, intent.unheld, 3 * intent.steps)
    for rate in (intent.rate, intent.unheld) if can_overrun else (intent.rate,):
        yield _speed(judge, _whole(rate, 1), findings.too_fast, 0, in_parts=True)
        if intent.warmup and intent.steps:
            yield _speed(judge, _after_warmup(rate, intent, -1), findings.too_short, 1)


def too_slow(judge: Judge) -> Iterator[Cause | None]:
    intent = judge.intent
    stretched = True if intent.warmup else None
    yield _speed(judge, _whole(intent.rate, -1), lambda f: findings.too_slow(f, stretched), 0.1)
    if intent.warmup and intent.steps:
        for model in (_after_warmup(intent.rate, intent, 1), _later_turns(intent)):
            yield _speed(judge, model, lambda f: findings.too_slow(f, False), 0.2)


def relaid(judge: Judge) -> Iterator[Cause | None]:
    """The scheduler was told another length, and laid its phases out for that."""
    intent = judge.intent
    if not intent.steps or _same(intent.rate, intent.longer(2).rate, 2 * intent.steps):
        return

    def finding(factor: float) -> Finding:
        longer = intent.longer(factor).warmup > intent.warmup
        return findings.too_slow(factor, longer if intent.warmup else None)

    yield _relaid(judge, 1, finding)
    if len(intent.turns) > 2:
        yield _relaid(judge, -1, findings.too_short)


def _same(a: Rate, b: Rate, until: float) -> bool:
    updates = np.linspace(0, until, 50)
    return bool(np.allclose(a(updates), b(updates), rtol=1e-9, atol=0))


def _whole(rate: Rate, sign: int) -> Model:
    # Rounded, so that 3 * (500 / 3) is on the right side of a jump.
    return lambda factor, updates: rate(np.round(updates * factor**sign, 7))


def _after_warmup(rate: Rate, intent: Intent, sign: int) -> Model:
    """The warmup is right, and the rest is fitted to a run of another length."""
    warmup, steps = intent.warmup, intent.steps or 1

    def model(factor: Floats, updates: Floats) -> Floats:
        pace = max(steps - warmup, 0) / np.maximum(steps * factor**sign - warmup, 1e-3)
        return rate(np.where(updates < warmup, updates, warmup + (updates - warmup) * pace))

    return model


def _later_turns(intent: Intent) -> Model:
    """The warmup is right, and milestones are shares of a longer run."""

    def model(factor: Floats, updates: Floats) -> Floats:
        slow = np.maximum(np.round(updates / factor, 7), intent.warmup)
        return intent.rate(np.where(updates < intent.warmup, updates, slow))

    return model


def _relaid(judge: Judge, sign: int, finding: Callable[[float], Finding]) -> Cause | None:
    intent = judge.intent

    def model(factors: Floats, updates: Floats) -> Floats:
        return np.array([intent.longer(f**sign).rate(updates) for f in factors.ravel().tolist()])

    grid = np.union1d(np.geomspace(1, 64, 13), [1.2, 3, 5, 6, 10])
    estimate = judge.search(model, grid, rounds=3 if sign > 0 else 2)
    return _settle(
        judge, lambda f: intent.longer(f**sign).rate, estimate, finding, 0.3 + (sign < 0)
    )


def _speed(
    judge: Judge,
    model: Model,
    finding: Callable[[float], Finding],
    price: float,
    in_parts: bool = False,
) -> Cause | None:
    estimates = [judge.search(model, _FACTORS)]
    if len(judge.rows) > 12 and finding(2).code == "too-fast":
        # A curve that swings many times can only be caught at its start.
        early = judge.search(model, np.geomspace(1, 10_000, 600), judge.rows[:8], rounds=5)
        estimates += [early] * (abs(early / estimates[0] - 1) > 1e-3)
    found = (
        _settle(judge, lambda f: fixed(model, f), e, finding, price, in_parts) for e in estimates
    )
    return min(filter(None, found), key=lambda cause: cause.price, default=None)


def _settle(
    judge: Judge,
    rate: Callable[[float], Rate],
    estimate: float,
    finding: Callable[[float], Finding],
    price: float,
    in_parts: bool = False,
) -> Cause | None:
    """The cause with the roundest factor that fits."""

    def cause(factor: float) -> Cause:
        # A row may be written between the scheduler's steps of one update.
        between = (-1 / factor, 1 / factor, 1 / factor - 1) if in_parts else ()
        unlikely = 2 * (factor > 64) + min(abs(np.log(factor / estimate)), 5) / 10
        return Cause(
            finding(factor), rate(factor), price + factor_price(factor) + unlikely, between
        )

    factors = {2, 4, 8, round(estimate), *roundings(estimate, 4), estimate}
    found = judge.best(cause(factor) for factor in factors if factor > 1 and is_large(factor))
    if found is None:
        return None
    factor = found.finding.detail["factor"]
    after = judge.rows.rates[judge.rows.steps > judge.intent.warmup + 1]
    if factor > _LONGEST_PLATEAU and len(after) > 1 and after.min() > 0.999 * judge.rows.top:
        return None
    if found.grade is Grade.EXACT and judge.fits(cause(1.2 * factor)):
        unsure = "The log does not settle that factor yet: a larger one fits as well."
        return replace(found, finding=findings.adding(found.finding, unsure))
    return found


def per_epoch(judge: Judge) -> Iterator[Cause | None]:
    rate, rows = judge.intent.rate, judge.rows
    from_0 = _stairs(judge, lambda length, updates: rate(updates // length), keeps_pace=False)
    # Noam's formula, for one, counts its steps from 1.
    yield from_0 or _stairs(judge, lambda length, updates: rate(updates // length + 1), False)
    if not rows.sample.is_near(rate) and (np.diff(rows.rates) == 0).any():
        yield _stairs(judge, lambda length, updates: rate(updates // length * length), True)


def _stairs(judge: Judge, model: Model, keeps_pace: bool) -> Cause | None:
    rows = judge.rows
    moves = np.flatnonzero(np.diff(rows.rates))
    if not len(moves):
        return None
    guesses = [judge.search(model, np.geomspace(2, max(rows.last, 3), 200), rounds=3)]
    guesses += [rows.steps[moves[-1]] / len(moves), rows.steps[moves[0]], judge.epoch or 2]
    spans = [np.linspace(0.97 * g - 2, 1.03 * g + min(rows.interval, g) + 2, 80) for g in guesses]
    grid = np.unique(np.rint([*np.concatenate(spans), *guesses]).clip(2))
    best = round(judge.search(model, grid, rows.sample, rounds=3))
    lengths = {*range(best - 2, best + 3), *map(round, roundings(best, 3)), round(judge.epoch or 2)}

    def cause(length: int) -> Cause:
        is_logged = abs(length - (judge.epoch or 0)) <= 0.5
        price = 0.5 if is_logged else 1.5 + digits(length) / 10 + abs(length - best) / best
        finding = findings.per_epoch(length, keeps_pace)
        if length <= min(_SHORTEST_EPOCH, rows.interval) and not (is_logged or keeps_pace):
            slow = findings.too_slow(length, True if judge.intent.warmup else None)
            twin = f"So far these give the same log: per-epoch, in epochs of {length} updates."
            finding = findings.adding(slow, twin)
        return Cause(finding, fixed(model, length), price)

    return judge.best(cause(length) for length in lengths if length >= 2)
