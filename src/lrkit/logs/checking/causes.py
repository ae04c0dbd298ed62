"""The causes that are tried, and those of them that leave the clock's pace alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.checking import clocks, findings
from lrkit.logs.checking.intent import Intent
from lrkit.logs.checking.judge import Cause, Judge, factor_price, is_large, scale_of, times
from lrkit.logs.log import Floats
from lrkit.logs.roundness import digits, roundest, roundings
from lrkit.logs.rows import SMALL, Grade, Rate, Rows

MAX_RESTARTS = 50


def causes(judge: Judge) -> list[Cause]:
    """Every cause whose curve fits the log, the likeliest first."""
    kinds = [rebound, restarted, clocks.too_fast, clocks.too_slow, clocks.per_epoch]
    kinds += [] if judge.any_peak else [stuck, wrong_peak]
    found: list[Cause] = []
    for kind in (*kinds, clocks.relaid):
        if kind is clocks.relaid and any(cause.price < 3 for cause in found):
            break  # it is the slow one, and seldom needed
        with suppress(ScheduleError):  # a schedule need not make sense in a run that never was
            found += filter(None, kind(judge))
    return sorted(found, key=lambda cause: cause.price)


def stuck(judge: Judge) -> Iterator[Cause | None]:
    """The rate stands still: from the start, or after following the schedule for a while."""
    rows, rate = judge.rows, judge.intent.rate
    value = float(rows.rates[-1])
    moving = np.flatnonzero(rows.rates != value)
    if not len(moving):
        if len(rows) > 1 or not value:
            is_first = abs(rate(np.zeros(1))[0] - value) <= rows.slack[0]
            yield Cause(findings.stuck(value, None, is_first), lambda u: 0 * u + value, -1)
        return
    first = int(moving[-1]) + 1
    # A warmup and then the peak for ever is a schedule of its own.
    if first > len(rows) - 3 or abs(value - judge.intent.top) <= rows.slack[-1]:
        return
    before, after = rows.steps[first - 1 : first + 1]
    updates = np.maximum(np.linspace(before - 1, after + 1, 1000).round(), 0)
    stops = updates[np.abs(rate(updates) - value) <= rows.slack[-1]]
    at_step = int(stops[0]) if len(stops) else roundest(before, after)
    edge = stops[0] if len(stops) else (before + after) / 2 + rows.offsets[0]
    finding = findings.stuck(value, at_step, len(stops) > 0)
    is_plateau = len(stops) > 0 and stops[-1] == updates[-1] > stops[0] + 1
    if not is_plateau and not rows[first:].is_near(rate):
        yield judge.best([Cause(finding, lambda u: np.where(u < edge, rate(u), value), 5)])


def rebound(judge: Judge) -> Iterator[Cause | None]:
    intent = judge.intent
    if intent.turns and judge.rows.last > (end := intent.turns[-1]):
        beyond = np.array([end + 1, 1.1 * end])
        if (intent.unheld(beyond) > intent.rate(beyond)).all():
            yield judge.best([Cause(findings.rebound(round(end)), intent.unheld, 0)])


def wrong_peak(judge: Judge) -> Iterator[Cause | None]:
    intent, top = judge.intent, judge.intent.top
    for base, slope in peak_forms(intent) if top and judge.rows.top else ():
        estimates = peak_factors(judge.few, base, slope)
        peaks = roundings(estimates[0] * top, 4)
        factors = [*estimates, *roundings(estimates[0], 4), *(peak / top for peak in peaks), top]
        factors += [1 / f for f in roundings(1 / max(estimates[0], 1e-300), 2)]
        yield judge.best(
            Cause(findings.wrong_peak(f, top), _with_peak(base, slope, f), _peak_price(f, top))
            for f in dict.fromkeys(factors)
            if is_large(f)
        )


def _peak_price(factor: float, peak: float) -> float:
    return 0 if factor == peak else 0.6 + min(factor_price(factor), digits(factor * peak) + 0.5)


def peak_forms(intent: Intent) -> list[tuple[Rate, Rate]]:
    """The rate as `base + factor * slope`: all of it scaled, or the peak alone."""
    rate = intent.rate
    forms = [(times(rate, 0), rate)]
    if (twice := intent.higher(2)) is not None:
        other = twice.rate
        updates = np.linspace(0, intent.steps or 1000, 30)
        if not np.allclose(other(updates), 2 * rate(updates), rtol=1e-9, atol=0):
            forms.append((lambda u: 2 * rate(u) - other(u), lambda u: other(u) - rate(u)))
    return forms


def peak_factors(rows: Rows, base: Rate, slope: Rate) -> list[float]:
    """The best factor under each alignment, the best of them first."""
    found: list[tuple[float, int, float]] = []
    for offset in rows.offsets:
        weights = 1 / (rows.slack + SMALL**2 * rows.top)
        values = rows.predicted(slope, offset) * weights
        rest = (rows.rates - rows.predicted(base, offset)) * weights
        factor = float(scale_of(values, rest))
        found.append((round(float(np.abs(factor * values - rest).sum()), 6), len(found), factor))
    return [factor for *_, factor in sorted(found)]


def _with_peak(base: Rate, slope: Rate, factor: float) -> Rate:
    return lambda updates: base(updates) + factor * slope(updates)


def restarted(judge: Judge) -> Iterator[Cause | None]:
    """The clock goes back to 0, once or more. The new schedule may be fitted to what is left."""
    rows, intent = judge.rows, judge.intent
    scale = _early_scale(judge) if judge.any_peak else 1.0
    # With room for a few skipped steps.
    slopes = np.minimum(_slopes(rows), rows.top / max(intent.warmup, 30))
    rough = replace(rows, slack=rows.slack + SMALL * rows.top + 4 * slopes)
    for trial, refitted in (rows, False), (rough, False), (rough, True):
        places = _restarts(replace(trial, rates=rows.rates / scale), intent, refitted)
        if places and places[0] > 1:
            rate = _restarting(intent, places, refitted)
            price = 1.5 * len(places) + 0.5 + refitted + 3 * (places[0] < rows.steps[0] < 100)
            yield (cause := judge.best([Cause(findings.restarted(places), rate, price)]))
            if cause and cause.grade is not Grade.NEAR:
                return


def _early_scale(judge: Judge) -> float:
    forms = peak_forms(judge.intent)[0]
    return peak_factors(judge.rows[:5], *forms)[0] or 1.0


def _slopes(rows: Rows) -> Floats:
    """How much the rate changes in an update, on the steeper side of each row."""
    change = np.abs(np.diff(rows.rates)) / np.diff(rows.steps)
    return np.asarray(np.maximum(np.append(0, change), np.append(change, 0)))


def _restarts(rows: Rows, intent: Intent, refitted: bool) -> list[int]:
    """Follow the log, and wherever it leaves the curve find the restart that explains it."""
    misses = {offset: rows.first_miss(intent.rate, offset) for offset in rows.offsets}
    offset = max(misses, key=lambda offset: misses[offset] or 0)
    row, places = misses[offset], [0]
    while row is not None and len(places) <= (3 if refitted else MAX_RESTARTS):
        # The first rows after a restart may happen to lie on the old curve.
        low = rows.steps[row - 3] + offset if row > 2 else 0
        if row > 1 and 0 < rows.rates[row - 2] == rows.rates[row - 1] < rows.rates[row]:
            low = rows.steps[row - 1] + offset + 1  # but not on a stair that they jump up from
        place = _best_restart(rows[row:], intent, offset, max(low, places[-1] + 1), refitted)
        if place is None:
            return []
        places.append(place)
        row = rows.first_miss(_restarting(intent, places[1:], refitted), offset, row + 1)
    return places[1:] if row is None else []


def _best_restart(
    rest: Rows, intent: Intent, offset: float, low: float, refitted: bool
) -> int | None:
    ahead, high = rest[:6], rest.steps[0] + offset
    if high < low:
        return None
    rate = _remaining(intent, high) if refitted else intent.rate
    for _ in range(1 + int(np.log(high - low + 1) / np.log(100))):
        places = np.unique(np.linspace(low, high, 300).round())
        values = rate(np.maximum(ahead.steps + offset - places[:, None], 0))
        errors = (np.abs(values - ahead.rates) / ahead.slack).max(axis=1)
        best = int(errors.argmin())
        low, high = places[max(best - 1, 0)], places[min(best + 1, len(places) - 1)]
    fitting = places[errors <= 1]
    if not len(fitting):
        return None
    # Later rows may pin it down, unless another restart comes first.
    later = rest.sample
    values = rate(np.maximum(later.steps + offset - fitting[:, None], 0))
    misses = (np.abs(values - later.rates) > later.slack).sum(axis=1)
    is_close = errors[errors <= 1] <= 1.2 * errors[best] + 1e-6
    ranks = zip(misses.tolist(), (~is_close).tolist(), map(digits, fitting), fitting, strict=True)
    return int(min(ranks)[-1])


def _remaining(intent: Intent, place: float) -> Rate:
    return intent.longer(max(1 - place / intent.steps, 0)).rate if intent.steps else intent.rate


def _restarting(intent: Intent, places: list[int], refitted: bool) -> Rate:
    origins = np.array([0, *places])
    rates = [_remaining(intent, place) for place in origins.tolist()] if refitted else []

    def rate(updates: Floats) -> Floats:
        lives = origins.searchsorted(updates, "right") - 1
        values = intent.rate(updates - origins[lives])
        for life, each in enumerate(rates[1:], 1):
            values[lives == life] = each(updates[lives == life] - origins[life])
        return values

    return rate
