"""What `lrkit show` gives for some curves: a picture, tables, JSON and a CSV file."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from lrkit.config import Config
from lrkit.files import FileKind, Output
from lrkit.plot import Line, Panel, Picture
from lrkit.report.text import Block, Text, TextTable, spreadsheet_text
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.summary import MAX_EXACT, Summary
from lrkit.schedule.units import UPDATES

# Of a long table of phases, this many rows are shown from its start and from its end.
_FIRST_PHASES, _LAST_PHASES = 9, 2
_CSV_BLOCK = 2**16  # rows that are worked out at once
# A user's log may have the same header. So the first value is written with an exponent of four
# digits, 3.0e-0004, which every reader takes for the same number and no logger writes.
_MARKED_CSV = re.compile(rb".*\n0,-?\d\.\d+e[+-]\d{4}[,\n]")
CSV = FileKind("a table of a schedule", lambda head: bool(_MARKED_CSV.match(head)))


class ShownCurve(NamedTuple):
    """One curve of the report. `label` is what the user typed, and `config` what was read."""

    label: str
    schedule: Schedule
    curve: Curve
    summary: Summary
    config: Config


def blocks(curves: Sequence[ShownCurve]) -> Iterator[Block]:
    """Each curve's expression and phases, and then the key figures of all of them."""
    for shown in curves:
        yield Text()
        yield Text(repr(shown.schedule), "bold")
        yield phases(shown.summary)
    yield Text()
    yield _figures(curves)


def picture(curves: Sequence[ShownCurve], quantity: str, log: bool) -> Picture:
    """The curves in one panel. One curve is named in the title, and several in a legend."""
    alone = len(curves) == 1
    lines = [
        Line(shown.summary.positions, shown.summary.values, "" if alone else shown.label)
        for shown in curves
    ]
    title = curves[0].label if alone else ""
    return Picture([Panel(lines, quantity, log)], curves[0].curve.axis, title)


def notes(curves: Sequence[ShownCurve], given_peak: float | None) -> Iterator[str]:
    """Where the picture or the figures are not quite what the user may think."""
    for label, _, curve, summary, config in curves:
        for note in config.notes():
            yield note if len(curves) == 1 else f"{label}: {note}"
        if given_peak is not None and curve.peak != given_peak:
            yield f"{label} has a peak of its own, which wins over --peak."
        if curve.steps is None:
            yield f"With no end given, this is the first {summary.steps:,} updates. Pass --steps."
        if not summary.exact:
            yield (
                f"Above {MAX_EXACT:,} {summary.axis} a curve is sampled. Phases are exact; "
                "figures marked ≈ are estimates, and a brief spike inside a cycle may not show."
            )


def to_dict(shown: ShownCurve) -> dict[str, Any]:
    """One entry of `schedules` in the JSON."""
    figures = {
        name: value
        for name, value in vars(shown.summary).items()
        if not isinstance(value, np.ndarray)
    }
    return {
        "schedule": shown.schedule.to_dict(),
        "expression": repr(shown.schedule),
        "tool": shown.config.tool,
        **figures,
        "phases": [phase._asdict() for phase in shown.summary.phases],
    }


def phases(summary: Summary) -> TextTable:
    """Where each phase starts, how long it is, and its first and last value."""
    rows = [
        [name, f"{start:,}", f"{stop - start:,}", f"{first:.6g}", f"{last:.6g}"]
        for name, start, stop, first, last in summary.phases
    ]
    left_out = len(rows) - _FIRST_PHASES - _LAST_PHASES
    if left_out > 1:
        rows[_FIRST_PHASES:-_LAST_PHASES] = [[f"… {left_out:,} more", "", "", "", ""]]
    return TextTable(["phase", "from", summary.axis, "first", "last"], rows)


def _figures(curves: Sequence[ShownCurve]) -> Block:
    headers = ["first", "peak", "last", "sum"]
    if len(curves) == 1:
        return TextTable(headers, [_key_figures(curves[0].summary)], left=0)
    rows = [[shown.label, *_key_figures(shown.summary)] for shown in curves]
    return TextTable(["schedule", *headers], rows)


def _key_figures(summary: Summary) -> list[str]:
    about = "" if summary.exact else "≈"
    peak = f"{about}{summary.peak:.6g} at {summary.peak_at:,}"
    return [f"{summary.first:.6g}", peak, f"{summary.last:.6g}", f"{about}{summary.sum:.6g}"]


def write_csv(output: Output, curves: Sequence[ShownCurve], quantity: str) -> None:
    """A row for each position or, where the curves were sampled, for each point that is drawn."""
    steps = max(shown.summary.steps for shown in curves)
    if steps <= MAX_EXACT:
        positions = np.arange(steps)
    else:
        drawn = np.concatenate([shown.summary.positions for shown in curves])
        positions = np.unique(drawn).astype(np.int64)
    axis = curves[0].curve.axis
    names = [quantity] if len(curves) == 1 else [shown.label for shown in curves]
    with output.open() as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
        writer.writerow(["step" if axis == UPDATES.name else axis, *map(spreadsheet_text, names)])
        for start in range(0, len(positions), _CSV_BLOCK):
            t = positions[start : start + _CSV_BLOCK]
            columns = [shown.curve(t[t < shown.summary.steps]).tolist() for shown in curves]
            if start == 0:
                columns[0][0] = np.format_float_scientific(columns[0][0], trim="0", exp_digits=4)
            writer.writerows(zip_longest(t.tolist(), *columns))
