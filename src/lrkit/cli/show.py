"""`lrkit show`: a schedule's picture, phases and key figures."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from lrkit.cli.options import AsJson, Plot, RunOptions, Words, takes_run
from lrkit.cli.output import console, print_json, say, table, writable
from lrkit.cli.words import Named, schedules
from lrkit.config import load
from lrkit.errors import ScheduleError
from lrkit.plot import Line, Panel, Picture, printable
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.summary import MAX_EXACT, Summary, horizon, relative, summarize

_PHASES_SHOWN = 12
_CSV_BLOCK = 2**16


class Shown(NamedTuple):
    label: str
    schedule: Schedule
    curve: Curve
    summary: Summary


@takes_run
def show(
    words: Words,
    run: RunOptions,
    name: Annotated[
        str,
        typer.Option(
            "--name", metavar="NAME", help="What is scheduled, if it is no learning rate."
        ),
    ] = "lr",
    log: Annotated[bool, typer.Option("--log", help="Draw the values on a log scale.")] = False,
    plot: Plot = None,
    csv_file: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Write the value of every update.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw schedules, with their phases and key figures.

    \b
    lrkit show cosine peak=3e-4 warmup=2000 end=10% --steps 100k
    lrkit show cosine warmup=5% wsd warmup=5% config.yaml --steps 100k --peak 3e-4
    """
    named = schedules(words)
    curves, is_relative = _curves(named, run, name)
    longest = max(map(horizon, curves))
    shown = []
    for (label, schedule), curve in zip(named, curves, strict=True):
        summary = summarize(curve, longest if curve.steps is None else None)
        shown.append(Shown(label, _native(schedule, curve, run, name), curve, summary))
    notes = list(dict.fromkeys(_notes(shown, run, is_relative)))
    quantity = f"{name} / peak" if is_relative else name
    picture = _picture(shown, quantity, log)
    if plot:
        picture.save(writable(plot))
    if csv_file:
        _write_csv(writable(csv_file), shown, quantity)
    if as_json:
        found = [_data(each) for each in shown]
        print_json({"schedules": found, "name": name, "relative": is_relative, "notes": notes})
        return
    console().print(picture)
    for each in shown:
        _print_phases(each)
    _print_figures(shown)
    for note in notes:
        say(f"Note: {note}")
    for path in filter(None, [plot, csv_file]):
        say(f"Wrote {path}")


def _curves(named: Sequence[Named], run: RunOptions, name: str) -> tuple[list[Curve], bool]:
    """The curves, and whether they are all multiples of a peak that is not known."""
    try:
        return [run.curve(each.schedule, name=name) for each in named], False
    except ScheduleError:
        if run.peak is not None:
            raise
        curves = [relative(each.schedule, name=name, **run.keywords()) for each in named]
        if None in curves:
            raise
        return list(filter(None, curves)), True


def _native(schedule: Schedule, curve: Curve, run: RunOptions, name: str) -> Schedule:
    """Another tool's config as a plain expression, if there is one for this very curve."""
    native = load(schedule, curve.steps)
    with suppress(ScheduleError):
        if native is schedule or run.curve(native, name=name, peak=curve.peak) == curve:
            return native
    return schedule


def _notes(shown: Sequence[Shown], run: RunOptions, is_relative: bool) -> Iterator[str]:
    if is_relative:
        yield "No peak is given, so values are multiples of the peak. Pass --peak for real ones."
    for label, _, curve, summary in shown:
        if run.peak is not None and curve.peak != float(run.peak):
            yield f"{label} has a peak of its own, which wins over --peak."
        if curve.steps is None:
            yield f"With no end given, this is the first {summary.steps:,} updates. Pass --steps."
        if not summary.exact:
            yield (
                f"Above {MAX_EXACT:,} {summary.axis} a curve is sampled. Phases are exact; "
                "figures marked ≈ are estimates, and a brief spike inside a cycle may not show."
            )


def _picture(shown: Sequence[Shown], ylabel: str, log: bool) -> Picture:
    alone = len(shown) == 1
    lines = [Line(s.summary.positions, s.summary.values, "" if alone else s.label) for s in shown]
    return Picture(
        [Panel(lines, ylabel, log)], shown[0].curve.axis, shown[0].label if alone else ""
    )


def _data(shown: Shown) -> dict[str, Any]:
    figures = {k: v for k, v in vars(shown.summary).items() if not isinstance(v, np.ndarray)}
    return {
        "schedule": shown.schedule.to_dict(),
        "expression": repr(shown.schedule),
        **figures,
        "phases": [phase._asdict() for phase in shown.summary.phases],
    }


def _print_phases(shown: Shown) -> None:
    rows = [
        [name, f"{start:,}", f"{stop - start:,}", f"{first:.6g}", f"{last:.6g}"]
        for name, start, stop, first, last in shown.summary.phases
    ]
    if len(rows) > _PHASES_SHOWN:
        rows[_PHASES_SHOWN - 3 : -2] = [[f"… {len(rows) - _PHASES_SHOWN + 1:,} more"]]
    say()
    say(repr(shown.schedule), style="bold")
    console().print(table(["phase", "from", shown.summary.axis, "first", "last"], rows))


def _print_figures(shown: Sequence[Shown]) -> None:
    rows = []
    for label, _, _, s in shown:
        about = "" if s.exact else "≈"
        peak = f"{about}{s.peak:.6g} at {s.peak_at:,}"
        rows.append([label, f"{s.first:.6g}", peak, f"{s.last:.6g}", f"{about}{s.sum:.6g}"])
    headers = ["schedule", "first", "peak", "last", "sum"]
    skip = int(len(shown) == 1)
    say()
    console().print(table(headers[skip:], [row[skip:] for row in rows], left=1 - skip))


def _write_csv(path: Path, shown: Sequence[Shown], name: str) -> None:
    """A row for each position or, where the curves were sampled, for each point drawn."""
    steps, axis = max(each.summary.steps for each in shown), shown[0].curve.axis
    if steps <= MAX_EXACT:
        positions = np.arange(steps)
    else:
        positions = np.unique(np.concatenate([s.summary.positions for s in shown])).astype(np.int64)
    names = [name] if len(shown) == 1 else [each.label for each in shown]
    # A spreadsheet would run a name such as =A1 as a formula.
    names = [f"'{text}" if text.lstrip()[:1] in "=+-@" else text for text in names]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["step" if axis == "updates" else axis, *map(printable, names)])
        for start in range(0, len(positions), _CSV_BLOCK):
            t = positions[start : start + _CSV_BLOCK]
            columns = [each.curve(t[t < each.summary.steps]).tolist() for each in shown]
            writer.writerows(zip_longest(t.tolist(), *columns))
