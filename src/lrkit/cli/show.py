"""`lrkit show`: a schedule's picture, phases and key figures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lrkit.cli.options import AsJson, Plot, RunOptions, TimedRunOptions, Words, spelled_out
from lrkit.cli.output import output, print_json
from lrkit.cli.words import configs
from lrkit.config import Config, load
from lrkit.errors import ScheduleError
from lrkit.plot import PICTURE
from lrkit.report import curves as report
from lrkit.report import text
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.summary import horizon, relative, summarize
from lrkit.schedule.units import LENGTH_KEYWORDS

_NO_PEAK = "No peak is given, so values are multiples of the peak. Pass --peak for real ones."


@spelled_out("run", TimedRunOptions)
def show(
    words: Words,
    run: TimedRunOptions,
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
    picture_file, table_file = output(plot, PICTURE, words), output(csv_file, report.CSV, words)
    if plot and csv_file and plot.resolve() == csv_file.resolve():
        raise ScheduleError("--plot and --csv name the same file. Give each its own.")
    named = configs(words)
    run = _with_stated_epochs(run, [config for _, config in named])
    run, assumed = run.with_speed([config.schedule for _, config in named])
    curves, is_relative = _curves([config.schedule for _, config in named], run, name)
    longest = max(map(horizon, curves))
    shown = []
    for (label, config), curve in zip(named, curves, strict=True):
        summary = summarize(curve, longest if curve.steps is None else None)
        plain = _plain_expression(config.schedule, curve, run, name)
        shown.append(report.ShownCurve(label, plain, curve, summary, config))
    notes = [_NO_PEAK] if is_relative else []
    notes += assumed
    notes += dict.fromkeys(report.notes(shown, None if run.peak is None else float(run.peak)))
    quantity = f"{name} / peak" if is_relative else name
    picture = report.picture(shown, quantity, log)
    if picture_file:
        picture.save(picture_file)
    if table_file:
        report.write_csv(table_file, shown, quantity)
    if as_json:
        found = [report.to_dict(each) for each in shown]
        print_json({"schedules": found, "name": name, "relative": is_relative, "notes": notes})
    else:
        text.display(
            [picture, *report.blocks(shown), *text.notes(notes), *text.written(plot, csv_file)]
        )


def _with_stated_epochs(run: TimedRunOptions, found: Sequence[Config]) -> TimedRunOptions:
    """The run with the epochs that the configs agree on, if only an epoch's length is given."""
    stated = {config.epochs for config in found if config.epochs is not None}
    has_length = any(keyword in run.keywords() for keyword in LENGTH_KEYWORDS)
    if has_length or run.steps_per_epoch is None or len(stated) != 1:
        return run
    return replace(run, epochs=str(stated.pop()))


def _curves(schedules: Sequence[Schedule], run: RunOptions, name: str) -> tuple[list[Curve], bool]:
    """The curves, and whether they are all multiples of a peak that is not known."""
    try:
        return [run.curve(each, name=name) for each in schedules], False
    except ScheduleError:
        if run.peak is not None:
            raise
        curves = [relative(each, name=name, **run.keywords()) for each in schedules]
        if None in curves:
            raise
        return list(filter(None, curves)), True


def _plain_expression(schedule: Schedule, curve: Curve, run: RunOptions, name: str) -> Schedule:
    """Another tool's config as a plain expression, if there is one for this very curve."""
    native = load(schedule, curve.steps)
    with suppress(ScheduleError):
        if native is schedule or run.curve(native, name=name, peak=curve.peak) == curve:
            return native
    return schedule
