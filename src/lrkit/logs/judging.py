"""From a log that has been aligned to its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrkit.config import Config, in_run
from lrkit.errors import spelled
from lrkit.logs.align.alignment import Alignment
from lrkit.logs.align.search import NO_FIT, grade
from lrkit.logs.diagnose import Diagnosis, diagnose
from lrkit.logs.fitting.rows import without_negative
from lrkit.logs.identify import Identified, described
from lrkit.logs.log import Floats, Log, RoutineNote
from lrkit.logs.observation import Observation
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.report import Report
from lrkit.schedule.timeline import Timeline


class Judged(NamedTuple):
    """A report, with the alignment and the diagnosis that it was made from."""

    way: Alignment
    diagnosis: Diagnosis
    report: Report


@np.errstate(all="ignore")  # trial curves may overflow
def judge(log: Log, way: Alignment, recorded_faults: Sequence[str] = ()) -> Judged:
    """Diagnose a log, or the first rows of it that `way` holds."""
    config_notes, slips = _on_config(way)
    observation = way.observation(recorded_faults=recorded_faults, ignored_settings=slips)
    diagnosis = diagnose(observation)
    if diagnosis.follows is False and _may_be_the_logging(way):
        alone = judge(log, Alignment(log, Timeline.of()), recorded_faults)
        name = log.columns["step"]
        why = (
            f"The log does not follow the schedule if {name!r} counts updates, but it may count "
            "the calls that log. Log the trainer's own step too, or if each row is one update, "
            f"pass {spelled(f'a log that is read with step={name!r}', f'--step-column {name}')}."
        )
        return alone._replace(report=replace(alone.report, unchecked=why))

    notes = [*way.log.notes, *config_notes, *way.notes, *_on_curve(way, diagnosis)]
    why_not = (
        "A single row cannot confirm a schedule." if way.config and len(log.steps) < 2 else None
    )
    rows = way.rows(way.log)
    report = Report.of(observation, diagnosis, way.log, notes=notes, unchecked=why_not, rows=rows)
    if way.moves_rows or log.fractional_epochs:
        report = replace(report, row_updates=rows.steps)
    if diagnosis.preset and not way.moves_rows:
        report = replace(report, identified=_identified(way.log, observation, diagnosis))
    return Judged(way, diagnosis, of_whole_log(report, log))


def of_whole_log(report: Report, log: Log, first_row: int = 0) -> Report:
    """The report on some of a log's rows, with NaN for each row that was not judged."""

    def padded(values: Floats | None) -> Floats | None:
        if values is None:
            return None
        widths = first_row, len(log.steps) - first_row - len(values)
        return np.pad(values, widths, constant_values=np.nan)

    return replace(
        report, log=log, intended=padded(report.intended), row_updates=padded(report.row_updates)
    )


def _on_config(way: Alignment) -> tuple[list[str], list[str]]:
    """The notes on how the config was read, and the sentences on settings that had no effect."""
    if (config := way.config) is None:
        return [], []
    if way.run.updates and not way.counts_epochs and not way.is_assumed:
        config = in_run(config, way.run.updates)
    routine = Config(config.schedule, config.tool).notes()  # which only name the tool
    notes = [RoutineNote(n) if n in routine else n for n in config.notes(with_slips=False)]
    return notes, [each.sentence(config.tool) for each in config.ignored if each.is_slip]


def _on_curve(way: Alignment, diagnosis: Diagnosis) -> Iterator[str]:
    if (intended := way.intended) is None:
        return
    yield from intended.warnings
    if way.log.is_multiplier:
        yield "The log holds a factor on the rate, so the peak is not checked."
    elif not intended.has_peak:
        peak = (diagnosis.intended or intended).peak
        yield f"No peak was given, so it is taken from the log ({peak:.4g}) and not checked."


def _may_be_the_logging(way: Alignment) -> bool:
    """Whether the rows may differ from the schedule only because they are not an update apart."""
    log = way.log
    if not (log.may_count_log_calls and way.intended and np.ptp(log.rates)):
        return False
    # Inside a warmup, rows that lie further apart look like a higher peak.
    return log.steps[-1] <= way.intended.warmup or grade(way, any_peak=True) == NO_FIT


def _identified(log: Log, observation: Observation, diagnosis: Diagnosis) -> Identified:
    name = diagnosis.column or log.columns["lr"]
    log = next((log.with_rate(each) for each in log.other_rates if each.name == name), log)
    rows = observation.columns[name]
    length = RunLength.of(without_negative(rows), observation.steps, observation.epoch)
    return described(log, rows, length, diagnosis.preset)
