"""`Finding`: the report of one fault, and the words and numbers that several rules share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

STEP_ONCE = "Call scheduler.step() once after each optimizer.step()"
GIVE_LENGTH = "Give the scheduler the number of optimizer updates"
_NEARLY_WHOLE = 0.02  # a share of the ratio; skipped updates and a short last batch move it less
_MOST_LISTED = 6


@dataclass(frozen=True)
class Alternative:
    """Another cause that would have left the same log.

    Args:
        code: The code that it would have as a finding.
        detail: Its numbers, as far as the log settles them.
        description: What it is, in a few words.
    """

    code: str
    detail: Mapping[str, Any]
    description: str

    def to_dict(self) -> dict[str, Any]:
        """What `lrkit check --json` prints for it."""
        return {"code": self.code, **self.detail, "description": self.description}


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong.

    Args:
        code: Its kind, such as "too-fast".
        detail: Its numbers, such as `factor` or `at_step`.
        evidence: What the log shows.
        reason: What usually causes that.
        fix: What to change.
        alternatives: Other causes that fit the log equally well.
    """

    code: str
    detail: Mapping[str, Any]
    evidence: str
    reason: str
    fix: str
    alternatives: tuple[Alternative, ...] = ()  # older pickles find this default on the class

    @property
    def message(self) -> str:
        """The evidence, the reason and the fix as one text."""
        return f"{self.evidence} {self.reason} {self.fix}"

    def to_dict(self) -> dict[str, Any]:
        """What `lrkit check --json` prints for it."""
        data = {"code": self.code, **self.detail, "message": self.message}
        if self.alternatives:
            data["alternatives"] = [each.to_dict() for each in self.alternatives]
        return data

    def as_alternative(self, description: str) -> Alternative:
        """The same as an alternative of another finding.

        Args:
            description: What it is, with fields of `detail` in braces.
        """
        return Alternative(self.code, self.detail, description.format_map(self.detail))


def with_alternatives(finding: Finding, alternatives: Sequence[Alternative]) -> Finding:
    if not alternatives:
        return finding
    causes = "another cause" if len(alternatives) == 1 else "other causes"
    named = "; ".join(f"{each.description} ({each.code})" for each in alternatives)
    finding = with_evidence(finding, f"The log so far fits {causes} equally well: {named}.")
    return replace(finding, alternatives=tuple(alternatives))


def with_evidence(finding: Finding, sentence: str) -> Finding:
    return replace(finding, evidence=f"{finding.evidence} {sentence}")


def in_column(finding: Finding, column: str) -> Finding:
    """The finding, as one about another rate column than the log's main one."""
    detail = {**finding.detail, "column": column}
    return replace(finding, detail=detail, evidence=f"In {column!r}: {finding.evidence}")


def odd_rows_note(steps: Sequence[float]) -> str:
    if len(steps) == 1:
        return f"The row at step {steps[0]:.12g} lies off the curve. One odd row is ignored."
    return f"{len(steps)} lone rows lie off the curve and are ignored, at step {listed(steps)}."


def counted(count: float, noun: str) -> str:
    number = f"{count:,.0f}"
    return f"{number} {noun}{'' if number == '1' else 's'}"


def listed(numbers: Sequence[float]) -> str:
    text = ", ".join(f"{number:.12g}" for number in numbers[:_MOST_LISTED])
    return f"{text} and {more} more" if (more := len(numbers) - _MOST_LISTED) > 0 else text


def rounded(number: float) -> float:
    """A number for a finding's `detail`: four digits, and an int if it is whole."""
    short = float(f"{number:.4g}")
    return short if short % 1 else int(short)


def measured(ratio: float) -> float:
    """A ratio of counts, as a whole number if it is nearly one."""
    whole = round(ratio)
    return whole if abs(ratio - whole) <= _NEARLY_WHOLE * ratio else float(f"{ratio:.3g}")


def percent(share: float) -> str:
    """A share below 1 with two digits, and never rounded up to 100%."""
    return f"{min(100 * share, 99):.2g}%"
