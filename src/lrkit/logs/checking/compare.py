"""A log against the schedule that was meant."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lrkit.logs.checking import findings
from lrkit.logs.checking.causes import causes, peak_factors, peak_forms
from lrkit.logs.checking.findings import Finding
from lrkit.logs.checking.intent import Intent
from lrkit.logs.checking.judge import NEAR_PRICE, Cause, Judge, is_large
from lrkit.logs.identifying.identify import preset_of
from lrkit.logs.identifying.jumps import first_climb
from lrkit.logs.identifying.snapping import Length
from lrkit.logs.log import Floats
from lrkit.logs.reading.rounding import last_digit
from lrkit.logs.roundness import roundings
from lrkit.logs.rows import Grade, Rate, Rows

# What a second fault on top of the first adds to its price.
_SECOND_FAULT = 4


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    intent: Intent | None = None


def compare(rows: Rows, intent: Intent, epoch: float | None) -> Verdict:
    if _follows(rows, intent):
        return Verdict(intent=intent)
    judge = Judge(rows, intent, epoch=epoch)
    found = causes(judge)
    if match := rows.lagged(intent.rate):
        price = 1 + len(match.skipped) / 3
        found.append(Cause(findings.lagging(match.skipped), intent.rate, price))
    found.sort(key=lambda cause: cause.price)
    is_near = rows.is_near(intent.rate, reach=1)
    if is_near:
        # A small difference is a fault only if a simple cause gives it exactly.
        found = [cause for cause in found if cause.price < (4 if not match else NEAR_PRICE)]
    elif not found or found[0].price > _SECOND_FAULT + 2:
        both = (c for c in causes(replace(judge, any_peak=True)) if abs(np.log(c.scale)) > 0.1)
        found += [replace(cause, price=cause.price + _SECOND_FAULT) for cause in both]
        found.sort(key=lambda cause: cause.price)
    if found:
        return Verdict(_findings(found, judge), intent=intent)
    if is_near:
        return Verdict([], [_small_difference(rows, intent)], intent)
    return Verdict([_mismatch(rows, intent)], intent=intent)


def compare_shape(rows: Rows, intent: Intent, epoch: float | None) -> Verdict:
    """For a schedule that was given no peak: the log supplies it."""
    base, slope = peak_forms(intent)[-1]
    factors = peak_factors(rows.sample, base, slope)
    peaks = [*roundings(factors[0] * intent.top, 7), *(f * intent.top for f in factors)]
    trials = [each for peak in peaks if peak > 0 and (each := intent.higher(peak / intent.top))]
    chosen = next((each for each in trials if _follows(rows, each)), None)
    chosen = chosen or next((each for each in trials if rows.lagged(each.rate)), None)
    if chosen is None:
        highest = (rows.top and intent.higher(rows.top / intent.top)) or intent
        scaled = causes(Judge(rows, highest, True, epoch))
        fitted = trials[-1] if trials and rows.is_near(trials[-1].rate, 1) else highest
        chosen = (scaled and highest.higher(scaled[0].scale)) or fitted
    verdict = compare(rows, chosen, epoch)
    kept = [finding for finding in verdict.findings if finding.code != "wrong-peak"]
    note = f"No peak was given, so it is taken from the log ({chosen.top:.4g}) and not checked."
    if kept and rows.top < 0.9 * chosen.top:
        note += " The log does not reach it, and another peak may give another factor."
    return Verdict(kept, [note, *verdict.notes], chosen)


def _follows(rows: Rows, intent: Intent) -> bool:
    """Whether the log is the intended curve under some alignment."""
    if rows.exact(intent.rate):
        return True
    # Many loops count the warmup from 1 and the decay from 0.
    cut = int(rows.steps.searchsorted(intent.warmup + 0.5))
    if 0 < cut < len(rows) and all(part.exact(intent.rate) for part in (rows[:cut], rows[cut:])):
        return True
    return _is_rounded(rows, intent.rate)


def _is_rounded(rows: Rows, rate: Rate) -> bool:
    """Whether the log is the curve cut to two digits. A short log does not show that by itself."""

    def rounded(values: Floats) -> Floats:
        unit = last_digit(values, 2)
        return np.rint(values / unit) * unit

    is_short = np.allclose(rounded(rows.sample.rates), rows.sample.rates, rtol=1e-12, atol=0)
    return is_short and rows.exact(lambda updates: rounded(rate(updates))) is not None


def _findings(found: list[Cause], judge: Judge) -> list[Finding]:
    """The likeliest cause, and a wrong peak if it takes one to fit."""
    first, rows, intent = found[0], judge.rows, judge.intent
    finding = first.finding
    if first.grade is Grade.EXACT and (twins := list(_twins(found, judge))):
        finding = findings.adding(finding, f"So far these give the same log: {'; '.join(twins)}.")
    if finding.code == "too-fast" and first_climb(rows) and not first_climb(_meant(rows, intent)):
        finding = findings.adding(finding, "Past its end the rate rises again.")
    return [finding] + [findings.wrong_peak(first.scale, intent.top)] * is_large(first.scale)


def _twins(found: list[Cause], judge: Judge) -> Iterator[str]:
    """What the log cannot tell from the likeliest cause."""
    first, rows, intent = found[0], judge.rows, judge.intent
    codes = [code := first.finding.code]
    for cause in found:
        is_plausible = cause.grade is Grade.EXACT and cause.price < first.price + 3
        if is_plausible and cause.finding.code not in codes:
            codes.append(cause.finding.code)
            yield _named(cause.finding)
    is_rising = rows.summit[0] == len(rows) - 1 and rows.last < intent.warmup
    if is_rising and code in ("too-fast", "too-slow", "wrong-peak"):
        yield "a warmup of another length"
    elif code == "too-slow" and rows.summit[0] < rows.summit[1] == len(rows) - 1:
        yield "a schedule that holds its peak"
    is_unmoved = (np.abs(rows.rates - intent.rate(np.zeros(1))) <= rows.slack).all()
    if is_unmoved and "per-epoch" not in codes:
        if rows.top:
            yield "too-slow or per-epoch, if the rate has moved by less than its last digit"
        elif judge.epoch is None or judge.epoch >= rows.last:
            yield "per-epoch, if the first epoch is not over"


def _meant(rows: Rows, intent: Intent) -> Rows:
    return replace(rows, rates=rows.predicted(intent.rate, 0))


def _named(finding: Finding) -> str:
    factor = finding.detail.get("factor")
    return f"{finding.code} by a factor of {factor:g}" if factor else finding.code


def _small_difference(rows: Rows, intent: Intent) -> str:
    share = rows.errors(intent.rate, rows.best_offset(intent.rate)).max() / intent.top
    return (
        f"The log is off by up to {100 * share:.2g}% of the peak. That is too little to matter so "
        "far; trainers differ in how they count and round."
    )


def _mismatch(rows: Rows, intent: Intent) -> Finding:
    first = int(rows.far(intent.rate, reach=1).argmax())
    meant = rows.predicted(intent.rate, rows.best_offset(intent.rate))
    worst = int(np.abs(meant - rows.rates).argmax())
    evidence = (
        f"The log leaves the schedule at step {rows.steps[first]:.12g}. It is furthest off at "
        f"{rows.steps[worst]:.12g}, with {rows.rates[worst]:.4g} in place of {meant[worst]:.4g}."
    )
    if answer := preset_of(rows, Length.of(rows, round(intent.steps or 0))):
        evidence += f" It follows {answer.schedule!r} over {answer.steps} steps."
    return findings.mismatch(int(rows.steps[first]), evidence)
