"""Whether a column follows its intended curve and, if not, which fault explains it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.findings import Alternative, Finding, odd_rows_note, with_alternatives
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Explanation, Hypothesis, Proposal, explain, match_cost
from lrkit.logs.fitting.roundness import roundings
from lrkit.logs.fitting.rows import Grade, Match, Rows
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.observation import Observation
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import preset_of
from lrkit.logs.rule import Rule
from lrkit.logs.rules import all_rules, per_epoch, too_slow
from lrkit.logs.rules.wrong_peak import wrong_peak
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import (
    Cause,
    Deviation,
    Fault,
    Proposals,
    best_scale,
    is_noticeable,
    scaled,
)
from lrkit.logs.views.peaks import with_logged_peak
from lrkit.schedule.timeline import Timeline

_PEAK_DIGITS = 3
_PEAK_ROOM = 0.05  # a round peak further than this share from the fitted one is not worth a try
_EXTRA_DIGIT = 0.25  # enough to let the roundest peak win, and too little to change the cause


@dataclass(frozen=True)
class Account:
    """How a column's rows came from the intended curve.

    Attributes:
        deviation: The rows and the curve, with the rows' peak if it had none.
        cost: How unlikely this account is. Infinite if nothing explains the rows.
        cause: The fault that changed the curve's shape, if any.
        peak_factor: The factor on the intended peak.
        peak_alternatives: If only the peak differs, the other causes that fit as well.
        skipped: The updates near which the schedule stood still.
        notes: What differs too little to matter.
    """

    deviation: Deviation
    cost: float = 0
    cause: Finding | None = None
    peak_factor: float = 1
    peak_alternatives: tuple[Alternative, ...] = ()
    skipped: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_explained(self) -> bool:
        return math.isfinite(self.cost)


def account_for(rows: Rows, intended: IntendedCurve, observation: Observation) -> Account:
    """Compare rows with a curve. If that has no peak, the rows supply it."""
    if intended.has_peak:
        return _with_odd_rows(Deviation(rows, intended, observation))
    fitted = with_logged_peak(rows, intended) or _with_peak_of_fault(rows, intended, observation)
    account = replace(_with_odd_rows(Deviation(rows, fitted, observation)), peak_factor=1)
    if account.cause and rows.top < (1 - tuning.NEGLIGIBLE_OF_RATE) * fitted.peak:
        note = "The log does not reach its peak, and another peak may give another factor."
        return replace(account, notes=(note, *account.notes))
    return account


def cause_of_rise(column: RateColumn) -> Finding | None:
    """Take the curve from the rows before the rate rises again, and explain the rest."""
    rows = column.rows
    if column.preset or (valley := patterns.first_valley(rows)) is None:
        return None
    head = rows[: max(valley, 1)]
    if (found := preset_of(head, RunLength.of(head))) is None:
        return None
    intended = IntendedCurve(found.fit.schedule, Timeline.of(steps=found.fit.steps))
    rules = [rule for rule in all_rules().values() if rule.explains_a_rise]
    explanations = _causes(Deviation(rows, intended, column.observation), rules=rules)
    return explanations[0].value.finding if explanations else None


def _with_odd_rows(deviation: Deviation) -> Account:
    rows, rate = deviation.rows, deviation.intended.rate
    match = rows.match(rate)
    if match and match.grade is Grade.EXACT:
        return Account(deviation)
    spikes = patterns.spikes(rows)
    if match and match.odd_steps:
        spikes = np.isin(rows.steps, match.odd_steps)
    elif spikes.any():
        spikes[spikes] = rows[spikes].far(rate)
    if not spikes.any():
        return _account(deviation, match)

    # One odd row changes no verdict, unless a fault gives that row too, to its last digit.
    others = rows[~spikes]
    match_of_others = others.match(rate)
    account = _account(replace(deviation, rows=others), match_of_others)
    if match_of_others is None:
        whole = _account(deviation, match)
        ceiling = min(account.cost + tuning.ALTERNATIVE_MARGIN, tuning.NEAR_COST)
        if whole.cost < ceiling or not account.is_explained:
            return whole
    return replace(account, notes=(*account.notes, odd_rows_note(rows.steps[spikes].tolist())))


def _account(deviation: Deviation, match: Match | None) -> Account:
    """The account of rows that fit the curve as `match` says."""
    rows, intended = deviation.rows, deviation.intended
    if match is None:
        found = _one_or_two_faults(deviation)
        return _likeliest(found, deviation) if found else Account(deviation, math.inf)
    if match.grade is Grade.EXACT:
        return Account(deviation)
    # The difference is harmless, unless a simple fault gives it and will make it grow.
    cost = match_cost(rows, intended.rate, match)
    is_one_odd_row = (
        len(rows) >= tuning.FEWEST_ROWS_WITH_ODD_ONE
        and rows.misses(intended.rate, match.offset).sum() <= 1
    )
    if not is_one_odd_row and (found := _causes(deviation, min(cost, tuning.SIMPLE_CAUSE))):
        return _likeliest(found, deviation)
    if match.grade is Grade.NEAR:
        return Account(deviation, cost, notes=(_small_difference(rows, intended, match),))
    # A loop that steps before it updates takes its last rate from just past the curve's end.
    is_past_end = is_one_odd_row and match.skipped[0] >= (intended.steps or math.inf) - 1
    return Account(deviation, cost, skipped=() if is_past_end else match.skipped)


def _one_or_two_faults(deviation: Deviation) -> list[Explanation[Cause]]:
    """The causes that fit alone and, if none is plain, those that fit along with a wrong peak."""
    found = _causes(deviation)
    ceiling = found[0].cost - tuning.SECOND_FAULT if found else math.inf
    if ceiling > tuning.OCCASIONAL_FAULT:
        found += [
            replace(each, cost=each.cost + tuning.SECOND_FAULT)
            for each in _causes(replace(deviation, peak_is_open=True), ceiling)
            if abs(math.log(each.value.peak_factor)) > tuning.NEGLIGIBLE_OF_RATE
        ]
    return sorted(found, key=lambda each: each.cost)


def _with_peak_of_fault(
    rows: Rows, intended: IntendedCurve, observation: Observation
) -> IntendedCurve:
    highest = (rows.top > 0 and intended.with_peak(rows.top)) or intended
    found = _causes(Deviation(rows, highest, observation, peak_is_open=True))
    if found and (fitted := highest.with_peak(found[0].value.peak_factor * highest.peak)):
        return fitted
    return highest


def _likeliest(found: list[Explanation[Cause]], deviation: Deviation) -> Account:
    best = found[0]
    is_exact = best.match.grade is Grade.EXACT
    alternatives = tuple(_alternatives(found, deviation)) if is_exact else ()
    factor = best.value.peak_factor if is_noticeable(best.value.peak_factor) else 1
    if best.value.finding is None:
        return Account(deviation, best.cost, None, factor, alternatives)
    return Account(
        deviation, best.cost, with_alternatives(best.value.finding, alternatives), factor
    )


def _alternatives(found: list[Explanation[Cause]], deviation: Deviation) -> Iterator[Alternative]:
    """What the rows cannot tell from the likeliest cause."""
    best, rows, intended = found[0], deviation.rows, deviation.intended

    def finding_of(cause: Cause) -> Finding:
        return cause.finding or wrong_peak(cause.peak_factor, intended.peak)

    codes = {finding_of(best.value).code}
    for alternative, rate in best.value.relatives:
        if rows.match(scaled(rate, best.value.peak_factor), Grade.EXACT):
            codes.add(alternative.code)
            yield alternative
    for other in found:
        finding, is_close = (
            finding_of(other.value),
            other.cost < best.cost + tuning.ALTERNATIVE_MARGIN,
        )
        if is_close and other.match.grade is Grade.EXACT and finding.code not in codes:
            codes.add(finding.code)
            yield finding.as_alternative(all_rules()[finding.code].alternative)
    yield from best.value.look_alikes

    if (np.abs(rows.rates - intended.rate(np.zeros(1))) <= rows.slack).all():
        if rows.top and too_slow.CODE not in codes:
            yield Alternative(
                too_slow.CODE, {}, "a rate that has moved by less than its last digit"
            )
        epoch = deviation.observation.epoch
        if per_epoch.CODE not in codes and (rows.top or epoch is None or epoch >= rows.last):
            yield Alternative(per_epoch.CODE, {}, "a step per epoch that has not shown yet")


def _small_difference(rows: Rows, intended: IntendedCurve, match: Match) -> str:
    share = rows.errors(intended.rate, match.offset).max() / intended.peak
    if share > 2 * tuning.NEGLIGIBLE:
        return (
            f"The log is off by up to {100 * share:.2g}% of the peak, but only as a shift of a few "
            "steps would make it. Trainers differ in how they count and round."
        )
    return (
        f"The log is off by up to {100 * share:.2g}% of the peak. That is too little to matter so "
        "far; trainers differ in how they count and round."
    )


def _causes(
    deviation: Deviation, ceiling: float = math.inf, rules: Iterable[Rule] | None = None
) -> list[Explanation[Cause]]:
    """The likeliest cause, and after it those that are nearly as likely.

    Args:
        deviation: The rows and their curve.
        ceiling: Only causes that cost less than this are of interest.
        rules: Those to try, by default all. Of two causes that cost the same, the earlier wins.
    """
    most_misfit = tuning.MOST_UNEXPLAINED * _to_explain(deviation)
    hypotheses = [
        Hypothesis(partial(_proposals, fault, deviation), most_misfit=most_misfit)
        for rule in rules or all_rules().values()
        for fault in rule.against_schedule
    ]
    return explain(deviation.rows, hypotheses, tuning.ALTERNATIVE_MARGIN, ceiling)


def _to_explain(deviation: Deviation) -> float:
    """How far the log is from the intended curve or, if that is less, how much it moves."""
    sample = deviation.rows.sample
    after_warmup = sample.rates[sample.steps > deviation.intended.warmup + 1]
    movement = float(np.std(after_warmup)) if len(after_warmup) else 0
    return min(sample.misfit(deviation.intended.rate), movement or math.inf)


def _proposals(fault: Fault, deviation: Deviation) -> Proposals:
    with suppress(ScheduleError):  # a schedule need not make sense in a run that never was
        for candidate in fault(deviation):
            if deviation.peak_is_open:
                yield from _with_fitted_peaks(candidate, deviation)
            else:
                yield candidate


def _with_fitted_peaks(candidate: Proposal[Cause], deviation: Deviation) -> Proposals:
    """The candidate, scaled to the round peaks with which it comes closest."""
    rows, peak = deviation.search_rows, deviation.intended.peak
    offsets = candidate.offsets or rows.offsets
    predicted = np.array([rows.predicted(candidate.rate, offset) for offset in offsets])
    scales = best_scale(predicted, rows.rates)
    best = float(scales[((predicted * scales[:, None] - rows.rates) ** 2).sum(axis=1).argmin()])
    if not 0 < best < math.inf or rows.is_hopeless(scaled(candidate.rate, best)):
        return
    factors = [*(other / peak for other in roundings(best * peak, _PEAK_DIGITS)), best]
    for extra_digits, factor in enumerate(dict.fromkeys(factors)):
        if math.isclose(factor, best, rel_tol=_PEAK_ROOM):
            yield replace(
                candidate,
                value=replace(candidate.value, peak_factor=factor),
                rate=scaled(candidate.rate, factor),
                cost=candidate.cost + extra_digits * _EXTRA_DIGIT,
            )
