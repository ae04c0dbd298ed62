"""`diagnose`: the one judge of whether a run has a fault."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lrkit.logs import columns, findings
from lrkit.logs.compare import with_logged_peak
from lrkit.logs.findings import Finding
from lrkit.logs.fitting.rows import Grade
from lrkit.logs.identify import without_negative
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.observation import Observation
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import Found, preset_of
from lrkit.logs.unaided import unaided


@dataclass(frozen=True)
class Diagnosis:
    """What the rules make of an observation.

    Attributes:
        findings: The root cause first, and the harmless ones last.
        certain: The faults among them that no later update can take back.
        notes: What is odd and may be meant, and how much of the schedule was put to the test.
        not_ruled_out: Faults that the observation could not have shown, each as a noun phrase.
        follows: Whether the rows follow the intended curve, a lag, a near match and a peak that
            the trainer's conventions excuse included. None if no curve is intended. A run that
            follows its curve may still have a fault, such as a loss that is NaN.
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
    return finding.code in findings.HARMLESS


def is_specific(finding: Finding) -> bool:
    """Whether it names a cause that fits this schedule. Any log may be a mismatch, or stuck."""
    return finding.code not in ("mismatch", "stuck")


def grade_of(observation: Observation, any_peak: bool = False) -> Grade | None:
    """How well the main column fits the intended curve, if at all. It searches for no cause."""
    rows, intended = observation.rows.sample, observation.intended
    if intended and (any_peak or not intended.has_peak):
        intended = with_logged_peak(rows, intended)
    match = intended and rows.match(intended.rate)
    return match.grade if match else None


@np.errstate(all="ignore")  # trial curves may overflow
def diagnose(observation: Observation) -> Diagnosis:
    """Run every rule over every column."""
    if not observation.columns:
        return Diagnosis()
    rows, intended, column = observation.rows, observation.intended, next(iter(observation.columns))
    preset = None
    if intended:
        verdict = columns.against(rows, intended, intended.has_peak, observation.epoch)
        found = verdict.findings
    else:
        kept = without_negative(rows)
        length = RunLength.of(kept, observation.steps, observation.epoch)
        preset = preset_of(kept, length)
        verdict = unaided(kept, length, preset, observation.peak, observation.unit)
        found = [*columns.negative(rows), *verdict.findings]
    faults = [each for each in found if not is_harmless(each)]
    follows = None if intended is None else not faults
    certain = faults if intended else []
    return Diagnosis(found, certain, verdict.notes, [], follows, column, verdict.intended, preset)
