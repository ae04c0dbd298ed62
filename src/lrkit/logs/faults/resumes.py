"""Faults of resuming: the schedule starts again, or goes on with another length."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lrkit.logs.faults import clocks, levels
from lrkit.logs.faults import words as findings
from lrkit.logs.faults.case import Case, Cause, OpenCurve, Proposals, fault, filled_in
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Candidate
from lrkit.logs.fitting.roundness import digits, roundest, whole_roundings
from lrkit.logs.fitting.rows import Grade, Rate, Rows
from lrkit.logs.intended import Intended
from lrkit.logs.log import Floats

# These bound the time that a search takes.
_MOST_RESTARTS = 50
_MOST_NEW_LENGTHS = 3
_PLACES_PER_ROUND = 300

_FEWEST_ROWS = 3  # fewer fit a curve of almost any length
_ROWS_AFTER_RESTART = 6
_EARLIEST_RESUME = 100  # runs are seldom saved and resumed before this update
_LENGTH_FACTORS = np.union1d(np.geomspace(1 / 30, 30, 120), [1])
_SHORTEST_RISE = 30  # a rate that rises to its peak in fewer updates has jumped
_ABOUT_AS_WELL = 1.2  # times the error of the best place: among such places the roundest wins
_LENGTH_ROOM = 0.1  # the share by which a round length may differ from the fitted one


@fault
def restarted(case: Case) -> Proposals:
    """The clock goes back to 0, once or more. The new schedule may be fitted to what is left."""
    rows, intended = case.rows, case.intended
    if case.peak_is_open:
        scale = (
            levels.peak_factors(rows[:_ROWS_AFTER_RESTART], *next(levels.peak_parts(intended)))[0]
            or 1.0
        )
        size = abs(scale)
        rows = replace(
            rows, rates=rows.rates / scale, slack=rows.slack / size, rounding=rows.rounding / size
        )
    # A later try leaves room for a few skipped updates, but not for the jump of a restart.
    slopes = np.minimum(patterns.slopes(rows), rows.top / max(intended.warmup, _SHORTEST_RISE))
    room = tuning.NEGLIGIBLE * rows.top + tuning.MOST_DRIFT * slopes
    loose = replace(rows, slack=rows.slack + room)
    strict = [(reading, False) for reading in rows.readings]
    for trial, is_refitted in [*strict, (loose, False), (loose, True)]:
        places = _restarts(trial, intended, is_refitted)
        if not places or places[0] <= 1:
            continue
        cost = tuning.LESS_USUAL_FAULT + tuning.OCCASIONAL_FAULT * len(places)
        if is_refitted:
            cost += tuning.SURPRISE
        if places[0] < rows.steps[0] < _EARLIEST_RESUME or places[0] <= tuning.EARLY_SKIPS:
            cost += tuning.ALTERNATIVE_MARGIN  # skipped updates are the likelier reason
        rate = _restarting(intended, places, is_refitted)
        yield Candidate(Cause(findings.restarted(places)), rate, cost)
        if trial is not loose:
            return


def _restarts(rows: Rows, intended: Intended, is_refitted: bool) -> list[int]:
    """Follow the log, and wherever it leaves the curve find the restart that explains it."""
    misses = {offset: rows.first_miss(intended.rate, offset) for offset in rows.offsets}
    offset = max(misses, key=lambda offset: misses[offset] or 0)
    row, places = misses[offset], [0]
    while row is not None and len(places) <= (_MOST_NEW_LENGTHS if is_refitted else _MOST_RESTARTS):
        earliest = max(_earliest_restart(rows, row, offset), places[-1] + 1)
        latest = rows.steps[row] + offset
        rate = _for_the_rest(intended, latest) if is_refitted else intended.rate
        place = _best_restart(rows[row:], rate, offset, earliest)
        if place is None:
            return []
        places.append(place)
        row = rows.first_miss(_restarting(intended, places[1:], is_refitted), offset, row + 1)
    return places[1:] if row is None else []


def _earliest_restart(rows: Rows, miss: int, offset: float) -> float:
    """The first rows after a restart may lie on the old curve by chance, so it can precede them."""
    rates = rows.rates
    if miss > 1 and 0 < rates[miss - 2] == rates[miss - 1] < rates[miss]:
        # If the rate was flat and then jumped up, the restart lies after the last flat row.
        return float(rows.steps[miss - 1] + offset + 1)
    return float(rows.steps[miss - 3] + offset) if miss > 2 else 0


def _best_restart(rest: Rows, rate: Rate, offset: float, low: float) -> int | None:
    """The update from `low` on at which `rate` must start, to give the first of these rows."""
    ahead, high = rest[:_ROWS_AFTER_RESTART], rest.steps[0] + offset
    if high < low:
        return None
    while True:
        places = np.unique(np.linspace(low, high, _PLACES_PER_ROUND).round())
        predicted = rate(np.maximum(ahead.steps + offset - places[:, None], 0))
        errors = (np.abs(predicted - ahead.rates) / ahead.slack).max(axis=1)
        best = int(errors.argmin())
        if high - low < _PLACES_PER_ROUND:
            break
        low, high = places[max(best - 1, 0)], places[min(best + 1, len(places) - 1)]
    fitting, errors = places[errors <= 1], errors[errors <= 1]
    if not len(fitting):
        return None
    # Later rows may pin it down, unless another restart comes first.
    later = rest.sample
    predicted = rate(np.maximum(later.steps + offset - fitting[:, None], 0))
    misses = (np.abs(predicted - later.rates) > later.slack).sum(axis=1)
    is_worse = errors > _ABOUT_AS_WELL * errors.min() + 1e-6
    ranks = zip(misses.tolist(), is_worse.tolist(), map(digits, fitting), fitting, strict=True)
    return int(min(ranks)[-1])


def _for_the_rest(intended: Intended, place: float) -> Rate:
    """The schedule, laid out for what is left of the run after `place`."""
    if not intended.steps:
        return intended.rate
    return intended.with_length(max(1 - place / intended.steps, 0)).rate


def _restarting(intended: Intended, places: list[int], is_refitted: bool) -> Rate:
    def from_place(place: int) -> Rate:
        rate = _for_the_rest(intended, place) if is_refitted else intended.rate
        return lambda updates: rate(updates - place)

    return _one_after_another([intended.rate, *map(from_place, places)], places)


def _one_after_another(rates: list[Rate], places: list[int]) -> Rate:
    """The first curve up to the first place, the second from there to the next, and so on."""

    def rate(updates: Floats) -> Floats:
        stretches = np.searchsorted(places, updates, "right")
        values = np.empty(updates.shape)
        for stretch in np.unique(stretches).tolist():
            inside = stretches == stretch
            values[inside] = rates[stretch](updates[inside])
        return values

    return rate


@fault
def length_changed(case: Case) -> Proposals:
    """The run was resumed with another length, so the rate jumps to that length's curve."""
    rows, intended = case.rows, case.intended
    if not intended.steps or case.peak_is_open:
        return
    jumps = patterns.jumps(rows, _MOST_NEW_LENGTHS + 1)
    jumps = jumps[rows.steps[jumps] > intended.warmup + 2 * rows.interval][:_MOST_NEW_LENGTHS]
    for count in range(1, len(jumps) + 1):
        for lay_out in (clocks.with_decay_for_length, clocks.with_turns_for_length):
            curve = lay_out(intended.rate, intended)
            yield from _with_lengths(case, curve, sorted(jumps[:count].tolist()), intended.steps)


def _with_lengths(case: Case, curve: OpenCurve, jumps: list[int], steps: float) -> Proposals:
    rows = case.rows
    stretches = [rows[start:stop] for start, stop in pairwise([0, *jumps, len(rows)])]
    if min(map(len, stretches)) < _FEWEST_ROWS:
        return
    lengths = [next(_lengths(case, curve, stretch, steps)) for stretch in stretches]
    if steps not in (lengths[0], lengths[-1]) or len(set(lengths)) < len(lengths):
        return  # the length that was meant is the first or the last
    offset = stretches[0].best_offset(filled_in(curve, lengths[0] / steps))
    places = [
        roundest(rows.steps[jump - 1] + offset + 1, rows.steps[jump] + offset) for jump in jumps
    ]
    rate = _one_after_another([filled_in(curve, length / steps) for length in lengths], places)
    finding = findings.length_changed(places, list(map(round, lengths)))
    yield Candidate(Cause(finding), rate, tuning.OCCASIONAL_FAULT * (1 + len(places)))


def _lengths(case: Case, curve: OpenCurve, stretch: Rows, steps: float) -> Iterator[float]:
    """The lengths of the run that a stretch of rows may follow, the likeliest first."""
    estimate = steps * case.best_number(curve, _LENGTH_FACTORS, stretch.thinned(32))
    close = [n for n in (steps, *whole_roundings(estimate)) if abs(n / estimate - 1) < _LENGTH_ROOM]
    for grade in (Grade.LAGGED, Grade.NEAR):
        yield from (n for n in close if stretch.sample.match(filled_in(curve, n / steps), grade))
    yield round(estimate)
