"""The verdict on one run. `check`, `run`, `vet` and `watch` all end in a `Report`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lrkit.logs.diagnose import Diagnosis, is_harmless
from lrkit.logs.findings import Finding
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.identify import Identified
from lrkit.logs.log import Floats, Log
from lrkit.logs.meant import Meant
from lrkit.logs.observation import Observation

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
        not_ruled_out: The faults that these rates could not have shown.
        certain: The faults that no later update can take back.
        progress: The share of the planned run that will have passed by the log's next row. None
            if no length is stated.
        row_updates: The update of each of the log's rows, if its positions count something else.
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
    not_ruled_out: tuple[str, ...] = ()
    certain: tuple[Finding, ...] = field(default=(), compare=False)
    progress: float | None = field(default=None, compare=False)
    row_updates: Floats | None = field(default=None, compare=False)

    @staticmethod
    @np.errstate(all="ignore")
    def of(
        observation: Observation,
        diagnosis: Diagnosis,
        log: Log | None,
        *,
        notes: Iterable[str] = (),
        unchecked: str | None = None,
        rows: Rows | None = None,
    ) -> Report:
        """The report on what was observed and diagnosed.

        Args:
            observation: The run.
            diagnosis: What `diagnose` made of it.
            log: The rates that the observation was made from.
            notes: How they were read, and what was assumed.
            unchecked: Why the run cannot be vouched for, if it cannot. A fault still counts.
            rows: The log's rows at their updates, if several of them may share an update.
        """
        rates = compared = progress = None
        if observation.columns and observation.steps:
            progress = (observation.rows.last + observation.rows.interval) / observation.steps
        if not observation.columns:
            unchecked = unchecked or "No update was seen."
        elif intended := diagnosis.intended or observation.intended:
            judged = observation.columns.get(diagnosis.column or "", observation.rows)
            offset = judged.best_offset(intended.rate)
            rates = (observation.rows if rows is None else rows).predicted(intended.rate, offset)
            is_factor = log is not None and log.is_multiplier
            peak = None if is_factor else intended.given_peak
            unit: Literal["step", "epoch"] = "epoch" if observation.unit == "epoch" else "step"
            compared = Meant.of(intended.schedule, intended.run, peak, unit)
        return Report(
            diagnosis.findings,
            [*notes, *diagnosis.notes],
            rates,
            unchecked=unchecked,
            compared=compared,
            log=log,
            not_ruled_out=tuple(diagnosis.not_ruled_out),
            certain=tuple(diagnosis.certain),
            progress=progress,
        )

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
        if self.intended is not None:
            return f"The log follows the schedule.{_limits(self.not_ruled_out)}"
        limits = _limits(self.not_ruled_out or ("a wrong peak, warmup or shape",))
        return f"There is no schedule to compare with.{limits}"

    @property
    def exit_status(self) -> int:
        """1 for "fault", 3 for "not checked", and otherwise 0."""
        return EXIT_STATUS[self.verdict]

    @property
    def ok(self) -> bool:
        """Whether the run passes: its verdict is "as meant" or "no fault seen"."""
        return self.exit_status == 0

    def position_of(self, update: float) -> float:
        """Where in the log an update lies, such as the `at_step` of a finding.

        Args:
            update: The update.
        """
        if self.row_updates is None or self.log is None:
            return update
        judged = np.isfinite(self.row_updates)
        return float(np.interp(update, self.row_updates[judged], self.log.steps[judged]))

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

    def _repr_html_(self) -> str:
        from lrkit.report.results import notebook_html

        return notebook_html(self)

    @property
    def _faults(self) -> list[Finding]:
        return [each for each in self.findings if not is_harmless(each)]


def gravest(reports: Iterable[Report]) -> Report:
    """The first of several reports whose verdict is that of them all."""
    return min(reports, key=lambda report: list(EXIT_STATUS).index(report.verdict))


def _limits(not_ruled_out: Sequence[str]) -> str:
    return f" Not ruled out: {'; '.join(not_ruled_out)}." if not_ruled_out else ""
