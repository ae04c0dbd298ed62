"""Hold a log against the schedule that its run left behind, if there is one."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from lrkit.config import Config
from lrkit.errors import MissingArgument, ScheduleError, spelled
from lrkit.logs.align.alignment import Alignment, Sizes, StatedRun
from lrkit.logs.align.assumed import align_as_finished, align_start
from lrkit.logs.align.search import NO_FIT, align, grade
from lrkit.logs.diagnose import diagnose, is_specific
from lrkit.logs.fitting.rows import Grade
from lrkit.logs.judging import Judged, judge, of_whole_log
from lrkit.logs.log import Log
from lrkit.logs.meant import Meant, Statements, blame, statements, unknown
from lrkit.logs.meant.candidates import StatedSchedule
from lrkit.logs.observation import Observation
from lrkit.logs.reading.files import text_of
from lrkit.logs.report import Report
from lrkit.plot import printable
from lrkit.schedule.timeline import Timeline

_SAME_PEAK = 0.05  # a log's highest row may miss the peak, but is within this share of it
_MOST_NAMED = 8


def confirm(log: Log, stated: StatedRun) -> Report:
    """The report on a log, against the schedule in it or in the files around it."""
    found = statements(log)
    first = _Confirmation(log, stated, found).report()
    if first.ok or found.record or (first.meant and all(map(is_specific, first.findings))):
        return first
    return _since_relaunch(log, stated, first) or first


def _since_relaunch(log: Log, stated: StatedRun, first: Report) -> Report | None:
    """The report on the rows since the run was resumed with other settings, if it was."""
    for gap in reversed(log.text_gaps):
        tail = replace(log.since(gap.step), head=text_of(gap), files=(), settings=None)
        found = statements(tail)
        later = _Confirmation(tail, stated, found).report() if found.candidates else None
        if later is None or later.meant is None:
            continue
        if first.meant and later.meant.schedule == first.meant.schedule:
            return None
        note = (
            f"The run was started again at {log.unit} {gap.step:.12g} with other settings. Only "
            "the rows since then are judged."
        )
        later = replace(later, notes=[*later.notes, note])
        return of_whole_log(later, log, first_row=len(log.steps) - len(tail.steps))
    return None


class _Confirmation:
    """Takes the candidate that the rows follow best, or else the likeliest, and judges by it."""

    def __init__(self, log: Log, stated: StatedRun, found: Statements) -> None:
        self.log, self.stated, self.found = log, stated, found
        self.faults = found.record.faults if found.record else ()

    def report(self) -> Report:
        problems: list[str] = []
        ways: list[tuple[float, StatedSchedule, Alignment]] = []
        for candidate in self.found.candidates:
            try:
                way = self._aligned(self.log, *candidate.configs[0])
            except ScheduleError as error:
                problems.append(_cannot_check(candidate, str(error)))
            else:
                is_alone = len(self.found.candidates) == 1
                ways.append((Grade.EXACT if is_alone else _fit(way), candidate, way))
            if (ways and ways[-1][0] == Grade.EXACT) or (problems and candidate.record):
                break
        if ways:
            _, candidate, way = min(ways, key=lambda each: each[0])
            return self._against(candidate, way)
        problems += [_cannot_check(c, c.problem) for c in self.found.refused if c.problem]
        return self._unconfirmed(next(iter(problems), None))

    def _aligned(self, log: Log, config: Config, sizes: Sizes) -> Alignment:
        if self.found.total_steps and not (sizes or log.total_steps):
            sizes = {"steps": self.found.total_steps}
        stated = self.stated.beside(sizes)
        try:
            way = align(log, config, stated)
            way.intended  # noqa: B018 (raises if the run lacks a size)
        except MissingArgument as missing:
            # The rows that any length gives can be judged. The rest can only be found to fit.
            start = align_start(log, config, stated)
            if start and (len(start.log.steps) == len(log.steps) or _fit(start) == NO_FIT):
                return start
            if finished := align_as_finished(log, config, stated, missing):
                return finished
            raise
        return way

    def _against(self, candidate: StatedSchedule, way: Alignment) -> Report:
        has_several = len(candidate.configs) > 1
        judged = self._by_column(candidate) if has_several else judge(self.log, way, self.faults)
        if judged.report.compared is None:
            return judged.report
        meant = _meant(candidate, judged)
        notes = self._passed_over(candidate, bool(judged.diagnosis.follows))
        if not judged.diagnosis.follows:
            doubt = blame.doubt(candidate, self.found, _difference(judged))
            if judged.way.is_assumed and not judged.way.is_start:
                doubt = "The run does not state all of its sizes. Give its length."
            if doubt:
                return self._unconfirmed(f"The log does not follow {meant}. {doubt}")
            if not candidate.is_own:
                notes.append(
                    f"{meant.source} was taken for this run's config because it lies with the "
                    f"log. If it is not, pass {spelled(*blame.NO_CONFIG)}."
                )
        notes = [*judged.report.notes, *notes]
        return replace(judged.report, notes=notes, meant=meant, compared=meant)

    def _by_column(self, candidate: StatedSchedule) -> Judged:
        """Where groups or optimizers differ, each logged rate has to follow one of them."""
        results: list[Judged] = []
        for column in (self.log, *map(self.log.with_rate, self.log.other_rates)):
            log = replace(column, other_rates=())
            ways = []
            for config, sizes in candidate.configs:
                try:
                    ways.append(self._aligned(log, config, sizes))
                except ScheduleError:
                    continue
                if grade(ways[-1]) == Grade.EXACT:
                    ways = ways[-1:]
                    break
            if ways:
                way = ways[0] if len(ways) == 1 else min(ways, key=_distance)
                results.append(judge(log if results else self.log, way, self.faults))
                if not results[-1].diagnosis.follows:
                    return results[-1]
        return results[0]

    def _passed_over(self, taken: StatedSchedule, is_followed: bool) -> list[str]:
        names = dict.fromkeys(each.source.name for each in self.found.candidates)
        others = [name for name in names if name != taken.source.name][:_MOST_NAMED]
        if not others or taken.record:
            return []
        reason = "the log follows it" if is_followed else "the run saved it itself"
        listed = ", ".join(others)
        return [
            f"{taken.source.name} was taken because {reason}. Other schedules are in: {listed}."
        ]

    def _unconfirmed(self, why: str | None) -> Report:
        """The report with no schedule. `why` says what kept a stated one from being confirmed."""
        record, stated = self.found.record, self.stated
        if record and record.rows_are_unknown:
            seen = Observation({}, recorded_faults=self.faults)
            return Report.of(seen, diagnose(seen), self.log, notes=self.log.notes, unchecked=why)
        highest = record and record.highest_rate
        if highest and not stated.peak and self.log.rates.max() > (1 + _SAME_PEAK) * highest:
            stated = stated._replace(peak=highest)
        report = judge(self.log, align(self.log, None, stated), self.faults).report
        notes = [*report.notes, *unknown.notes_on(self.found)]
        if why and report.verdict == "fault":  # whose reason is then the fault
            notes.append(why)
        return replace(report, notes=notes, unchecked=why)


def _cannot_check(candidate: StatedSchedule, problem: str) -> str:
    return printable(f"The log cannot be checked against {candidate.source.name}: {problem}")


def _fit(way: Alignment) -> float:
    """The best grade of any of the log's columns, at any peak that its trainer may log."""
    log = way.log
    any_peak = log.habits.may_replace_peak or log.habits.logs_mean_rate
    best = NO_FIT
    for column in (log, *map(log.with_rate, log.other_rates)):
        best = min(best, grade(replace(way, log=column), any_peak))
        if best == Grade.EXACT:
            break
    return best


def _distance(way: Alignment) -> tuple[float, float, float]:
    """Sorts alignments: one that fits, then one whose shape does, then the nearest curve."""
    rows, intended = way.rows(way.log).sample, way.intended
    assert intended is not None
    return grade(way), grade(way, any_peak=True), float(rows.errors(intended.rate, 0).mean())


def _difference(judged: Judged) -> blame.Difference:
    rates, intended = judged.way.log.rates, judged.report.intended
    assert intended is not None
    has_same_peak = math.isclose(rates.max(), np.nanmax(intended), rel_tol=_SAME_PEAK)
    # A rate that stays at the peak, or at 0, is one that this schedule gives if it is not stepped.
    is_never_stepped = np.ptp(rates) == 0 and (has_same_peak or not rates.any())
    is_explained = bool(is_never_stepped) or all(map(is_specific, judged.diagnosis.findings))
    return blame.Difference(is_explained, grade(judged.way, any_peak=True) != NO_FIT, has_same_peak)


def _meant(candidate: StatedSchedule, judged: Judged) -> Meant:
    meant, way, record = judged.report.compared, judged.way, candidate.record
    assert meant is not None
    assert way.config is not None
    if way.is_start:  # its length is only a stand-in
        meant = Meant.of(way.config.schedule, Timeline.of(), way.peak, meant.unit)
    meant = replace(meant, source=candidate.source.name, tool=candidate.config.tool)
    if record is None:
        return meant
    changes = record.changes
    if judged.report.log and judged.report.log.fractional_epochs:
        changes = tuple((round(judged.report.position_of(at), 3), how) for at, how in changes)
    return replace(meant, changes=changes, first=record.first)
