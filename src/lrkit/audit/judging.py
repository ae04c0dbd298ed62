"""Judges a command's run while it goes on, and once it has ended."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lrkit.audit.command import Outcome
from lrkit.audit.observing import OptimizerReport, watched_runs
from lrkit.audit.probe.evidence import OptimizerEvidence
from lrkit.logs import Finding, Report
from lrkit.schedule.base import Schedule


class RunJudge:
    """The verdicts of one `lrkit run`.

    Args:
        expect: The schedule that is meant.
        steps: The run's length in updates.
        announce: Called with each fault as soon as it is certain.
    """

    def __init__(
        self,
        expect: Schedule | None,
        steps: int | None,
        announce: Callable[[OptimizerReport, Sequence[Finding]], None],
    ) -> None:
        self._expect, self._steps, self._announce = expect, steps, announce
        self._judged_at: dict[tuple[str, int], object] = {}  # by optimizer, how far it had got
        self._doomed: dict[tuple[str, int], OptimizerReport] = {}
        self._announced: set[str] = set()

    def is_doomed(self, optimizers: Sequence[OptimizerEvidence]) -> bool:
        """Whether the evidence so far makes a fault certain."""
        for run in watched_runs(optimizers, self._expect, self._steps):
            key = run.optimizer.name, run.optimizer.number
            progress = [(each.updates, each.skipped) for each in (run.optimizer, *run.others[-1:])]
            if key in self._doomed or self._judged_at.get(key) == progress:
                continue
            self._judged_at[key] = progress
            if found := run.early():
                self._doomed[key] = found
                if faults := [each for each in found.certain if each.code not in self._announced]:
                    self._announced.update(each.code for each in faults)
                    self._announce(found, faults)
        return bool(self._doomed)

    def reports(self, outcome: Outcome, dry: bool) -> list[OptimizerReport]:
        """One for each optimizer, the main one first. With none, one that says why."""
        reports = []
        for run in watched_runs(outcome.optimizers, self._expect, self._steps):
            early = self._doomed.get((run.optimizer.name, run.optimizer.number))
            if dry:
                found = run.dry()
            elif early and outcome.status != 0:  # the run has not got to what was foreseen
                found = early
            else:
                found = run.final(has_ended=outcome.status == 0)
            if early and found.report.ok:
                note = f"The rest of the run did not bear out the early {early.certain[0].code}."
                found = found._replace(
                    report=replace(found.report, notes=[note, *found.report.notes])
                )
            if outcome.has_given_up:
                found = found._replace(report=replace(found.report, unchecked=outcome.why_unseen))
            reports.append(found)
        unseen = Report([], [], unchecked=outcome.why_unseen)
        return reports or [OptimizerReport("no update was seen", unseen)]
