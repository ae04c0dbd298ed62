"""Judge every column of rates in a log: each parameter group may have a fault of its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lrkit.logs.compare import Verdict, compare, compare_shape, with_logged_peak
from lrkit.logs.faults import words as findings
from lrkit.logs.findings import Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.identify import without_negative
from lrkit.logs.intended import Intended
from lrkit.logs.log import Log
from lrkit.logs.placing import Placed
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import preset_of
from lrkit.logs.unaided import at_zero, unaided

# Columns that are no multiple of an earlier one take a search each. The rest get only a note.
_MOST_SEARCHED = 4


def columns_of(log: Log) -> Iterator[Log]:
    """The log with each of its other rate columns, less those that its trainer treats apart."""
    for series in log.other_rates:
        if len(series.values) and series.name not in log.habits.bias_columns:
            yield log.with_rate(series)


def with_column_at_peak(placed: Placed, intended: Intended | float) -> Placed:
    """The log with the column that has the intended peak, since that may be any group's.

    Args:
        placed: The log.
        intended: The schedule, or only its peak.
    """

    def has_peak(log: Log) -> bool:
        rows = placed.rows(log).sample
        if isinstance(intended, Intended) and rows.match(intended.rate):
            return True
        peak = intended.peak if isinstance(intended, Intended) else intended
        return abs(rows.top - peak) <= tuning.NEGLIGIBLE * peak + float(rows.slack.max())

    if not placed.log.other_rates or has_peak(placed.log):
        return placed
    for log in columns_of(placed.log):
        if has_peak(log):
            note = f"The peak is that of {log.columns['lr']!r}, so that column is the one compared."
            return replace(placed, log=log, notes=(*placed.notes, note))
    return placed


def negative(rows: Rows) -> list[Finding]:
    """The finding for a rate below 0, if there is one."""
    is_negative = rows.rates < -rows.slack
    if not is_negative.any():
        return []
    return [findings.negative(int(rows.steps[is_negative.argmax()]), float(rows.rates.min()))]


def against(rows: Rows, intended: Intended, has_peak: bool, epoch: float | None) -> Verdict:
    """One column against a schedule, and what is wrong with it even if it follows that."""
    below_zero = negative(rows)
    rows = without_negative(rows)
    verdict = (compare if has_peak else compare_shape)(rows, intended, epoch)
    found = [*below_zero, *verdict.findings]
    is_healthy = all(finding.code in findings.HARMLESS for finding in found)
    if is_healthy and (idle := at_zero(rows, verdict.intended)):
        found.insert(0, idle)
    return replace(verdict, findings=found)


def others(placed: Placed, main: Verdict) -> Verdict:
    """What the log's other columns add to the verdict on its main one."""
    found: list[Finding] = []
    notes: list[str] = []
    judged = [placed.rows()]
    name = placed.log.columns["lr"]
    for log in columns_of(placed.log):
        column, rows = log.columns["lr"], placed.rows(log)
        if any(_is_multiple(rows, earlier) for earlier in judged):
            continue
        judged.append(rows)
        if np.ptp(rows.rates) == 0:
            notes.append(
                f"{column!r} never moves from {rows.top:.4g}, while {name!r} does. If that group "
                "should follow the schedule too, no scheduler drives it."
            )
            continue
        faults: list[Finding] | None = negative(rows)
        if len(judged) <= 1 + _MOST_SEARCHED:
            faults = _faults(placed, rows, main.intended)
        if faults is None:
            continue
        # A group may have a schedule of its own, so only a known fault is held against it.
        known = [each for each in faults if each.code not in ("mismatch", *findings.HARMLESS)]
        codes = {each.code for each in main.findings}
        found += [findings.in_column(each, column) for each in known if each.code not in codes]
        if not known:
            notes.append(f"{column!r} follows another curve than {name!r}, with no known fault.")
    return Verdict(found, notes)


def _faults(placed: Placed, rows: Rows, intended: Intended | None) -> list[Finding] | None:
    """The findings for another column, or None if it follows the schedule at its own peak."""
    if intended is None:
        kept = without_negative(rows)
        length = RunLength.of(kept, placed.run.updates, placed.epoch)
        return [*negative(rows), *unaided(kept, length, preset_of(kept, length), None).findings]
    if not negative(rows) and with_logged_peak(rows, intended):
        return None
    return against(rows, intended, False, placed.epoch).findings


def _is_multiple(rows: Rows, other: Rows) -> bool:
    """Whether one column is the other times a factor, as with layer-wise rates."""
    sample = rows.sample
    beside = np.interp(sample.steps, other.steps, other.rates)
    if not beside.any() or not sample.rates.any():
        return not beside.any() and not sample.rates.any()
    factor = (sample.rates * beside).sum() / (beside**2).sum()
    room = sample.slack + sample.negligible + abs(factor) * other.slack.max()
    return bool(factor > 0 and (np.abs(sample.rates - factor * beside) <= room).all())
