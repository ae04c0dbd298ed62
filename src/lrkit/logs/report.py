"""The verdict on one run. `check`, `run`, `vet` and `watch` all end in a `Report`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from lrkit.logs import findings
from lrkit.logs.findings import Finding
from lrkit.logs.identify import Identified
from lrkit.logs.log import Floats, Log
from lrkit.logs.meant import Meant

Verdict = Literal["as meant", "no fault seen", "fault", "not checked"]

# The gravest first. Status 2 is that of a command that was given bad input.
EXIT_STATUS: dict[Verdict, int] = {"fault": 1, "not checked": 3, "no fault seen": 0, "as meant": 0}


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on a run, and what it rests on.

    Args:
        findings: The root cause first. A healthy run has none.
        notes: How the log was read, what was assumed, and what it cannot settle.
        intended: The intended rate for each of the log's rows. None if there was no schedule to
            compare with.
        identified: With no schedule to compare with, the preset that the log follows, if any.
        meant: The schedule that was found with the run, and where. None if none was found, or if
            one was given.
        unchecked: Why the run cannot be vouched for, if no update was seen or a stated schedule
            could not be confirmed.
        compared: The schedule that the log was compared with, whether it was found or given.
        log: The rates that were judged.
    """

    findings: list[Finding]
    notes: list[str]
    intended: Floats | None = field(default=None, compare=False)
    # Older pickles lack the fields below, and find these plain defaults on the class.
    identified: Identified | None = field(default=None, compare=False)
    meant: Meant | None = None
    unchecked: str | None = None
    compared: Meant | None = field(default=None, compare=False)
    log: Log | None = field(default=None, compare=False)

    @property
    def verdict(self) -> Verdict:
        """One of "as meant", "no fault seen", "fault" and "not checked"."""
        if self._faults:
            return "fault"
        if self.unchecked:
            return "not checked"
        return "no fault seen" if self.intended is None else "as meant"

    @property
    def reason(self) -> str:
        """Why that is the verdict, in a sentence or two."""
        if self._faults:
            return self._faults[0].evidence
        if self.unchecked:
            return self.unchecked
        if self.intended is None:
            return (
                "There is no schedule to compare with, so a wrong peak, warmup or shape cannot be "
                "ruled out."
            )
        return "The log follows the schedule."

    @property
    def exit_status(self) -> int:
        """1 for "fault", 3 for "not checked", and otherwise 0."""
        return EXIT_STATUS[self.verdict]

    @property
    def ok(self) -> bool:
        """Whether the run passes: its verdict is "as meant" or "no fault seen"."""
        return self.exit_status == 0

    def to_dict(self) -> dict[str, Any]:
        """What `lrkit check --json` prints."""
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "meant": self.meant and self.meant.to_dict(),
            "findings": [each.to_dict() for each in self.findings],
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        names = ("verdict", "reason", "findings", "notes", "meant")
        return f"Report({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def _faults(self) -> list[Finding]:
        return [each for each in self.findings if each.code not in findings.HARMLESS]


def gravest(reports: Iterable[Report]) -> Report:
    """The first of several reports whose verdict is that of them all."""
    return min(reports, key=lambda report: list(EXIT_STATUS).index(report.verdict))
