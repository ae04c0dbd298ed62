"""One column of rates against the schedule that was meant."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lrkit.logs.faults import levels
from lrkit.logs.faults import words as findings
from lrkit.logs.faults.case import Case, Cause, is_noticeable
from lrkit.logs.faults.search import causes
from lrkit.logs.findings import Alternative, Finding
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Explanation, match_cost
from lrkit.logs.fitting.roundness import roundings
from lrkit.logs.fitting.rows import Grade, Match, Rows
from lrkit.logs.intended import Intended
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import preset_of

_PEAK_DIGITS = 7


@dataclass(frozen=True)
class Verdict:
    """What one column of rates shows.

    Attributes:
        findings: The root cause first.
        notes: What was assumed, and what the rows cannot settle.
        intended: What they were compared with, if anything.
    """

    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    intended: Intended | None = None


def compare(rows: Rows, intended: Intended, epoch: float | None) -> Verdict:
    """Whether the rows follow a schedule, and if not, why.

    Args:
        rows: What was logged, in updates.
        intended: What was meant.
        epoch: The updates in an epoch, if the log shows it.
    """
    match = rows.match(intended.rate)
    if match and match.grade is Grade.EXACT:
        return Verdict(intended=intended)
    spikes = patterns.spikes(rows)
    if match and match.odd_steps:
        spikes = np.isin(rows.steps, match.odd_steps)
    elif spikes.any():
        spikes[spikes] = rows[spikes].far(intended.rate)
    if not spikes.any():
        return _judged(Case(rows, intended, epoch), match)[0]

    # One odd row changes no verdict, unless a fault gives that row too, to its last digit.
    others = rows[~spikes]
    match_of_others = others.match(intended.rate)
    verdict, cost = _judged(Case(others, intended, epoch), match_of_others)
    if match_of_others is None:
        whole, whole_cost = _judged(Case(rows, intended, epoch), match)
        if whole_cost < min(cost + tuning.ALTERNATIVE_MARGIN, tuning.NEAR_COST):
            return whole
        if math.isinf(cost):
            return whole
    note = findings.odd_rows_note(rows.steps[spikes].tolist())
    return replace(verdict, notes=[*verdict.notes, note])


def _judged(case: Case, match: Match | None) -> tuple[Verdict, float]:
    """The verdict on rows that fit the schedule as `match` says, and the cost of its cause."""
    rows, intended = case.rows, case.intended
    if match is None:
        found = _one_or_two_faults(case)
        if not found:
            return Verdict([_mismatch(case)], intended=intended), math.inf
        return Verdict(_findings(found, case), intended=intended), found[0].cost
    if match.grade is Grade.EXACT:
        return Verdict(intended=intended), 0
    # The difference is harmless, unless a simple fault gives it and will make it grow.
    cost = match_cost(rows, intended.rate, match)
    is_one_odd_row = (
        len(rows) >= tuning.FEWEST_ROWS_WITH_ODD_ONE
        and rows.misses(intended.rate, match.offset).sum() <= 1
    )
    if not is_one_odd_row and (found := causes(case, min(cost, tuning.SIMPLE_CAUSE))):
        return Verdict(_findings(found, case), intended=intended), found[0].cost
    if match.grade is Grade.LAGGED:
        return Verdict([findings.lagging(match.skipped)], intended=intended), cost
    return Verdict([], [_small_difference(rows, intended, match)], intended), cost


def _one_or_two_faults(case: Case) -> list[Explanation[Cause]]:
    """The causes that fit alone and, if none is plain, those that fit along with a wrong peak."""
    found = causes(case)
    ceiling = found[0].cost - tuning.SECOND_FAULT if found else math.inf
    if ceiling > tuning.OCCASIONAL_FAULT:
        found += [
            replace(each, cost=each.cost + tuning.SECOND_FAULT)
            for each in causes(replace(case, peak_is_open=True), ceiling)
            if abs(math.log(each.claim.peak_factor)) > tuning.NEGLIGIBLE_OF_RATE
        ]
    return sorted(found, key=lambda each: each.cost)


def compare_shape(rows: Rows, intended: Intended, epoch: float | None) -> Verdict:
    """As `compare`, for a schedule whose peak is not known. The rows supply it."""
    intended = with_logged_peak(rows, intended) or _with_peak_of_fault(rows, intended, epoch)
    verdict = compare(rows, intended, epoch)
    kept = [finding for finding in verdict.findings if finding.code != "wrong-peak"]
    notes = verdict.notes
    if kept and rows.top < (1 - tuning.NEGLIGIBLE_OF_RATE) * intended.peak:
        notes = [
            "The log does not reach its peak, and another peak may give another factor.",
            *notes,
        ]
    return Verdict(kept, notes, intended)


def with_logged_peak(rows: Rows, intended: Intended) -> Intended | None:
    """The schedule with the roundest peak that makes it fit the rows, if there is one."""
    *_, (fixed, growing) = levels.peak_parts(intended)
    spikes = patterns.spikes(rows)
    sample = rows[~spikes].sample if spikes.any() else rows.sample
    estimates = [factor * intended.peak for factor in levels.peak_factors(sample, fixed, growing)]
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


def _with_peak_of_fault(rows: Rows, intended: Intended, epoch: float | None) -> Intended:
    highest = (rows.top > 0 and intended.with_peak(rows.top)) or intended
    found = causes(Case(rows, highest, epoch, peak_is_open=True))
    if found and (fitted := highest.with_peak(found[0].claim.peak_factor * highest.peak)):
        return fitted
    return highest


def _findings(found: list[Explanation[Cause]], case: Case) -> list[Finding]:
    """The likeliest cause, and a wrong peak if it takes one to fit."""
    best, rows, intended = found[0], case.rows, case.intended
    finding = best.claim.finding
    if finding.code == "too-fast" and patterns.first_valley(rows):
        as_meant = replace(rows.sample, rates=rows.sample.predicted(intended.rate, 0))
        if not patterns.first_valley(as_meant):
            finding = findings.with_evidence(finding, "Past its end the rate rises again.")
    if best.match.grade is Grade.EXACT:
        finding = findings.with_alternatives(finding, list(_alternatives(found, case)))
    if is_noticeable(best.claim.peak_factor):
        return [finding, findings.wrong_peak(best.claim.peak_factor, intended.peak)]
    return [finding]


def _alternatives(found: list[Explanation[Cause]], case: Case) -> Iterator[Alternative]:
    """What the log cannot tell from the likeliest cause."""
    best, rows, intended = found[0], case.rows, case.intended
    code = best.claim.finding.code
    codes = {code}
    for alternative, rate in best.claim.rivals:
        if rows.match(lambda u, r=rate: best.claim.peak_factor * r(u), Grade.EXACT):  # type: ignore[misc]
            codes.add(alternative.code)
            yield alternative
    for other in found:
        is_close = other.cost < best.cost + tuning.ALTERNATIVE_MARGIN
        if is_close and other.match.grade is Grade.EXACT and other.claim.finding.code not in codes:
            codes.add(other.claim.finding.code)
            yield findings.as_alternative(other.claim.finding)

    first_top, last_top = rows.summit
    is_in_warmup = first_top == len(rows) - 1 and rows.last < intended.warmup
    if is_in_warmup and code in ("too-fast", "too-slow", "wrong-peak"):
        yield findings.ANOTHER_WARMUP
    elif code == "too-slow" and first_top < last_top == len(rows) - 1:
        yield findings.HELD_PEAK
    if (np.abs(rows.rates - intended.rate(np.zeros(1))) <= rows.slack).all():
        if rows.top and "too-slow" not in codes:
            yield findings.TOO_SLOW_TO_SHOW
        may_be_first_epoch = case.epoch is None or case.epoch >= rows.last
        if "per-epoch" not in codes and (rows.top or may_be_first_epoch):
            yield findings.EPOCH_NOT_OVER


def _small_difference(rows: Rows, intended: Intended, match: Match) -> str:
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


def _mismatch(case: Case) -> Finding:
    rows, intended = case.rows, case.intended
    first = int(rows.far(intended.rate).argmax())
    meant = rows.predicted(intended.rate, rows.best_offset(intended.rate))
    worst = int(np.abs(meant - rows.rates).argmax())
    evidence = (
        f"The log leaves the schedule at step {rows.steps[first]:.12g}. It is furthest off at "
        f"{rows.steps[worst]:.12g}, with {rows.rates[worst]:.4g} in place of {meant[worst]:.4g}."
    )
    if found := preset_of(rows, RunLength.of(rows, intended.steps, case.epoch)):
        evidence += f" It follows {found.fit.schedule!r} over {found.fit.steps} steps."
    return findings.mismatch(int(rows.steps[first]), evidence)
