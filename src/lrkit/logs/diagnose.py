"""`diagnose`: the one judge of whether a run has a fault."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lrkit.logs.causes import Account, account_for, cause_of_rise
from lrkit.logs.findings import (
    Finding,
    counted,
    in_column,
    odd_rows_note,
    percent,
    with_alternatives,
)
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.rows import Grade, Rows, without_negative
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.observation import Observation
from lrkit.logs.presets.search import Found
from lrkit.logs.presets.unsettled import unsettled
from lrkit.logs.rule import Remarks, Role
from lrkit.logs.rules import all_rules, wrong_peak
from lrkit.logs.rules.lagging import lagging
from lrkit.logs.rules.mismatch import mismatch
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.groups import distinct_columns, with_column_at_peak
from lrkit.logs.views.peaks import with_logged_peak

FEWEST_LIVE_ROWS = 3
# Columns that are no multiple of an earlier one take a search each. The rest get only a note.
_MOST_SEARCHED = 4


@dataclass(frozen=True)
class Diagnosis:
    """What the rules make of an observation.

    Attributes:
        findings: The root cause first, and the harmless ones last.
        certain: The faults among them that no later update can take back.
        notes: What is odd and may be meant, and how much of the schedule was put to the test.
        not_ruled_out: Faults that the observation could not have shown, each as a noun phrase.
        follows: Whether the rows follow the intended curve, a lag, a near match and a peak that
            the trainer's conventions excuse included. None if no curve is intended, or none could
            be compared. A run that follows its curve may still have a fault, such as a NaN loss.
        column: The name of the column that was compared.
        intended: The intended curve, with the rows' peak if it had none.
        preset: With no intended curve, the preset that the rows follow, if any.
    """

    findings: list[Finding] = field(default_factory=list)
    certain: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_ruled_out: list[str] = field(default_factory=list)
    follows: bool | None = None
    column: str | None = None
    intended: IntendedCurve | None = None
    preset: Found | None = None


def is_harmless(finding: Finding) -> bool:
    """Whether a finding is no fault."""
    return _role(finding) is Role.HARMLESS


def is_specific(finding: Finding) -> bool:
    """Whether it names a cause that fits this schedule. Any log may be a mismatch, or stuck."""
    return all_rules()[finding.code].is_specific


def keeps_shape(finding: Finding) -> bool:
    """Whether a run with this finding still has the intended curve's shape, at its own peak."""
    return all_rules()[finding.code].keeps_shape


def grade_of(observation: Observation, any_peak: bool = False) -> Grade | None:
    """How well the main column fits the intended curve, if at all. It searches for no cause."""
    rows, intended = observation.rows.sample, observation.intended
    if intended and (any_peak or not intended.has_peak):
        intended = with_logged_peak(rows, intended)
    match = intended and rows.match(intended.rate)
    return match.grade if match else None


@np.errstate(all="ignore")  # trial curves may overflow
def diagnose(observation: Observation, *, only_certain: bool = False) -> Diagnosis:
    """Run every rule over every column.

    The best supported cause is reported: one from counts, else one that explains how the rows
    leave the intended curve, else one from the rates alone.

    Args:
        observation: The run.
        only_certain: Whether only `certain` is wanted. In a run that goes on, this spares the
            slow searches for what cannot be certain yet.
    """
    rules = all_rules().values()
    is_final = observation.is_over or bool(observation.live and observation.live.has_ended)
    is_quick = only_certain and not is_final
    observation, column_notes = with_column_at_peak(observation)
    facts = [remark for rule in rules for remark in rule.from_facts(observation)]
    curve = _judge_column(observation, any(map(_is_cause, facts)), is_quick)
    if curve.follows and observation.is_over:
        # The curve came out as it was meant, however the scheduler was stepped.
        facts = [remark for remark in facts if not _is_cause(remark)]
    main = _ranked([*_findings(facts), *curve.findings])
    others = (
        [] if is_quick or any(map(_is_cause, facts)) else list(_other_columns(observation, main))
    )
    findings = sorted([*main, *_findings(others)], key=is_harmless)

    certain = findings if is_final else [*_findings(facts), *curve.certain]
    notes = [*column_notes, *_notes(facts), *curve.notes, *_notes(others)]
    if findings and observation.unit == "epoch":
        notes.append("In the findings, a step or an update means an epoch of this log.")
    if curve.follows and curve.intended and all(map(is_harmless, findings)):
        notes += _on_coverage(observation.rows, curve.intended)
    return replace(
        curve,
        findings=findings,
        certain=[each for each in findings if each in certain and not is_harmless(each)],
        notes=notes,
        not_ruled_out=[spot for rule in rules if (spot := rule.blind_spot(observation))],
        column=next(iter(observation.columns), None),
    )


def _judge_column(observation: Observation, has_cause: bool, is_quick: bool) -> Diagnosis:
    """What the main column shows, unranked. With `has_cause`, none is guessed from the rates."""
    if not observation.columns:
        return Diagnosis(intended=observation.intended)
    rows, intended = observation.rows, observation.intended
    is_too_short = observation.live is not None and len(rows) < FEWEST_LIVE_ROWS
    if is_too_short or observation.unit == "scheduler step":
        failures = _findings(_from_rates(RateColumn(observation), Role.FAILURE))
        too_few = f"A curve cannot be judged by {counted(len(rows), 'update')}."
        notes = [too_few] if is_too_short else []
        return Diagnosis(failures, failures, notes, intended=intended)

    remarks: list[Finding | str] = []
    follows, certain = None, []
    if intended:
        account = account_for(without_negative(rows), intended, observation)
        intended = account.deviation.intended
        remarks += _against_schedule(account)
        follows = all(map(is_harmless, _findings(remarks)))
        if len(rows) >= tuning.FEWEST_ROWS_WITH_ODD_ONE:
            certain += _findings(remarks)
    column = RateColumn(replace(observation, intended=intended), may_fit=not is_quick)
    may_guess = intended is None and not has_cause
    roles = [role for role in Role if may_guess or role is not Role.CAUSE]
    from_rates = list(_from_rates(column, *roles))
    certain += [each for each in _findings(from_rates) if all_rules()[each.code].is_certain_midway]
    remarks += from_rates
    if may_guess and not is_quick:
        remarks += _without_schedule(column, any(map(_is_cause, from_rates)))
    preset = column.preset if may_guess else None
    return Diagnosis(
        _findings(remarks), certain, _notes(remarks), [], follows, None, intended, preset
    )


def _from_rates(column: RateColumn, *roles: Role) -> Remarks:
    for rule in all_rules().values():
        if rule.role in roles:
            yield from rule.from_rates(column)


def _against_schedule(account: Account) -> Remarks:
    deviation = account.deviation
    if not account.is_explained:
        yield mismatch(deviation)
    if account.cause:
        yield account.cause
    if account.peak_factor != 1:
        remark = wrong_peak.judged(
            account.peak_factor, deviation.intended.peak, deviation.observation
        )
        yield (
            remark
            if isinstance(remark, str)
            else with_alternatives(remark, account.peak_alternatives)
        )
    if account.skipped:
        yield lagging(account.skipped)
    yield from account.notes


def _without_schedule(column: RateColumn, has_cause: bool) -> Remarks:
    """The cause of a rise, and which curve the rows follow."""
    rows, found, unit = column.rows, column.preset, column.observation.unit
    if not has_cause and (cause := cause_of_rise(column)):
        yield cause
    if found:
        yield f"The rates follow {found.fit.schedule!r} over {found.fit.steps} {unit}s."
        if found.match.skipped:  # this is no finding, since other numbers may fit as well
            yield "It lags a little behind that, as when fp16 training skips updates."
        if found.odd_steps:
            yield odd_rows_note(found.odd_steps)
        yield from unsettled(found.fit, rows, column.length)
    elif (valley := patterns.first_valley(rows)) is not None:
        yield f"The rate falls, and rises again after {unit} {rows.steps[valley]:.12g}."
    else:
        yield "No preset fits the rates. `lrkit identify` shows what comes closest."


def _other_columns(observation: Observation, main: list[Finding]) -> Remarks:
    """A group may have a peak and a schedule of its own, so only a known fault counts."""
    if len(observation.columns) < 2 or len(observation.rows) < FEWEST_LIVE_ROWS:
        return
    name, reported = next(iter(observation.columns)), {each.code for each in main}
    intended = observation.intended and replace(observation.intended, has_peak=False)
    for count, (other, rows) in enumerate(distinct_columns(observation)):
        if np.ptp(rows.rates) == 0:
            yield (
                f"{other!r} never moves from {rows.top:.4g}, while {name!r} does. If that group "
                "should follow the schedule too, no scheduler drives it."
            )
            continue
        alone = replace(observation, columns={other: rows}, intended=intended, peak=None)
        column = RateColumn(alone)
        found = _findings(_from_rates(column, Role.FAILURE))
        if intended and not found and with_logged_peak(rows, intended):
            continue
        if count < _MOST_SEARCHED and observation.unit != "scheduler step":
            found += _known_faults(column)
        yield from (in_column(each, other) for each in _ranked(found) if each.code not in reported)
        if not found:
            yield f"{other!r} follows another curve than {name!r}, with no known fault."


def _known_faults(column: RateColumn) -> list[Finding]:
    observation = column.observation
    if observation.intended:
        rows = without_negative(observation.rows)
        cause = account_for(rows, observation.intended, observation).cause
        return [cause] if cause else []
    found = _findings(_from_rates(column, Role.CAUSE))
    if not found and (cause := cause_of_rise(column)):
        return [cause]
    return found or _findings(_from_rates(column, Role.SYMPTOM))


def _on_coverage(rows: Rows, intended: IntendedCurve) -> Iterator[str]:
    """Notes on how much of the schedule the rows have put to the test."""
    if not (steps := intended.steps):
        return
    if np.ptp(rows.rates) == 0 and np.ptp(rows.sample.predicted(intended.rate, 0)) > 0:
        yield "The logged rate has not moved yet, but it has too few digits to show if it should."
    if rows.last < intended.warmup:
        yield "The log ends inside the warmup, so it says nothing yet about the decay."
    elif rows.last + 2 * rows.interval < (1 - tuning.NEGLIGIBLE) * steps:
        yield f"The log covers the first {percent(rows.last / steps)} of the run."
    elif rows.last > (1 + tuning.NEGLIGIBLE) * steps + 1:
        yield f"The log goes on to {rows.last:.12g}, past the {steps:.12g} steps planned."


def _ranked(findings: list[Finding]) -> list[Finding]:
    """The first finding of each kind, with only one cause or symptom, in the order of the roles."""
    ranked: dict[object, Finding] = {}
    for finding in sorted(findings, key=_role):
        is_root = _role(finding) in (Role.CAUSE, Role.SYMPTOM)
        ranked.setdefault(Role.CAUSE if is_root else finding.code, finding)
    return list(ranked.values())


def _role(finding: Finding) -> Role:
    rule = all_rules().get(finding.code)
    return rule.role if rule else Role.SEPARATE  # a user may put findings of their own in a report


def _is_cause(remark: Finding | str) -> bool:
    return isinstance(remark, Finding) and _role(remark) is Role.CAUSE


def _findings(remarks: Iterable[Finding | str]) -> list[Finding]:
    return [each for each in remarks if isinstance(each, Finding)]


def _notes(remarks: Iterable[Finding | str]) -> list[str]:
    return [each for each in remarks if isinstance(each, str)]
