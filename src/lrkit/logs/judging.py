"""From a log that has been aligned to its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrkit.config import Config, in_run
from lrkit.logs.align.alignment import Alignment
from lrkit.logs.diagnose import Diagnosis, diagnose
from lrkit.logs.identify import described, without_negative
from lrkit.logs.log import Floats, Log, RoutineNote
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.report import Report


class Judged(NamedTuple):
    """A report, with the alignment and the diagnosis that it was made from."""

    way: Alignment
    diagnosis: Diagnosis
    report: Report


@np.errstate(all="ignore")  # trial curves may overflow
def judge(log: Log, way: Alignment, recorded_faults: Sequence[str] = ()) -> Judged:
    """Diagnose a log, or the first rows of it that `way` holds."""
    notes, slips = list(way.log.notes), []
    if config := way.config:
        if way.run.updates and not way.counts_epochs and not way.is_assumed:
            config = in_run(config, way.run.updates)
        routine = Config(config.schedule, config.tool).notes()  # which only name the tool
        notes += [RoutineNote(n) if n in routine else n for n in config.notes(with_slips=False)]
        slips = [each.sentence(config.tool) for each in config.ignored if each.is_slip]
    observation = way.observation(recorded_faults=recorded_faults, ignored_settings=slips)
    diagnosis = diagnose(observation)
    notes += way.notes
    if intended := observation.intended:
        notes += intended.warnings
        if log.is_multiplier:
            notes.append("The log holds a factor on the rate, so the peak is not checked.")
        elif not intended.has_peak:
            peak = (diagnosis.intended or intended).peak
            notes.append(
                f"No peak was given, so it is taken from the log ({peak:.4g}) and not checked."
            )
    every_row = way.rows(way.log)
    report = Report.of(observation, diagnosis, way.log, notes=notes, rows=every_row)
    if way.moves_rows or log.fractional_epochs:
        report = replace(report, row_updates=every_row.steps)
    report = of_whole_log(report, log)
    if diagnosis.preset and not way.moves_rows and not intended:
        column = diagnosis.column or way.log.columns["lr"]
        rows = observation.columns[column]
        length = RunLength.of(without_negative(rows), observation.steps, observation.epoch)
        identified = described(_with_column(way.log, column), rows, length, diagnosis.preset)
        report = replace(report, identified=identified)
    return Judged(way, diagnosis, report)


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


def _with_column(log: Log, name: str) -> Log:
    return next((log.with_rate(each) for each in log.other_rates if each.name == name), log)
