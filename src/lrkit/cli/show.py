"""`lrkit show`: a schedule's picture, phases and key figures."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from lrkit.cli.options import AsJson, Plot, RunOptions, TimedRunOptions, spelled_out
from lrkit.cli.output import output, print_json, refuse_one_file_twice
from lrkit.cli.words import config_of, grouped
from lrkit.config import Config, NotAConfig, load
from lrkit.errors import ScheduleError
from lrkit.plot import PICTURE
from lrkit.report import curves as report
from lrkit.report import text
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.summary import horizon, relative, summarize
from lrkit.schedule.units import LENGTH_KEYWORDS

if TYPE_CHECKING:
    from lrkit.logs import Log

_NO_PEAK = "No peak is given, so values are multiples of the peak. Pass --peak for real ones."

Shown = Annotated[
    list[str],
    typer.Argument(
        metavar="SCHEDULE",
        show_default=False,
        help="A preset and its key=value words, a config file, or a run's folder or log.",
    ),
]


class _Subject(NamedTuple):
    """One schedule on the command line. That of a run comes with the run's own length."""

    label: str
    config: Config
    run: Mapping[str, Any] = MappingProxyType({})
    files: Sequence[Path] = ()
    note: str = ""

    def keywords(self, given: RunOptions) -> dict[str, Any]:
        """For `Schedule.over`. A length that is given replaces the run's, in any unit."""
        has_length = given.keywords().keys() & set(LENGTH_KEYWORDS)
        own = {k: v for k, v in self.run.items() if not (has_length and k in LENGTH_KEYWORDS)}
        return own | given.keywords()


@spelled_out("run", TimedRunOptions)
def show(
    words: Shown,
    run: TimedRunOptions,
    name: Annotated[
        str,
        typer.Option(
            "--name", metavar="NAME", help="What is scheduled, if it is no learning rate."
        ),
    ] = "lr",
    log: Annotated[
        bool, typer.Option("--log", help="Draw on a log scale, with 0 at the bottom.")
    ] = False,
    plot: Plot = None,
    csv_file: Annotated[
        Path | None,
        typer.Option(
            "--csv",
            metavar="FILE",
            help="Write a row for each update, and a column for each schedule.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw schedules, with their phases and key figures.

    \b
    lrkit show cosine peak=3e-4 warmup=2000 end=10% --steps 100k
    lrkit show cosine warmup=5% wsd warmup=5% config.yaml --steps 100k --peak 3e-4
    lrkit show runs/first

    Quote a value with a space in it: warmup="3 epochs". Write a list as milestones=3000,80%, and
    None as none. Compositions such as chain and repeat go in a file.

    A phase's first and last are the values of its own first and last update: a decay reaches its
    end one update later. sum adds the value at every position. --json prints name, relative, notes
    and schedules, each with schedule, expression, tool, steps, axis, exact, first, peak, peak_at,
    last, sum and phases.
    """
    refuse_one_file_twice(plot=plot, csv=csv_file)
    subjects = [_subject(group) for group in grouped(words)]
    inputs = [*words, *(str(file) for subject in subjects for file in subject.files)]
    picture_file, table_file = output(plot, PICTURE, inputs), output(csv_file, report.CSV, inputs)
    run = _with_stated_epochs(run, [subject.config for subject in subjects])
    run, assumed = run.with_speed([subject.config.schedule for subject in subjects])
    curves, is_relative = _curves(subjects, run, name)
    longest = max(map(horizon, curves))
    shown = []
    for subject, curve in zip(subjects, curves, strict=True):
        summary = summarize(curve, longest if curve.steps is None else None)
        plain = _plain_expression(subject.config.schedule, curve, subject.keywords(run), name)
        shown.append(report.ShownCurve(subject.label, plain, curve, summary, subject.config))
    notes = [subject.note for subject in subjects if subject.note]
    notes += [_NO_PEAK] * is_relative + assumed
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


def _subject(group: list[str]) -> _Subject:
    label = " ".join(group)
    try:
        return _Subject(label, config_of(group))
    except ScheduleError as error:
        if len(group) > 1 or not os.path.exists(label):  # noqa: PTH110  it may be too long for Path
            raise
        if label.endswith(".py"):
            cause = f"{label} is no config." if isinstance(error, NotAConfig) else error
            raise ScheduleError(
                f"{cause} To see the schedule that a training script sets up, run: "
                f"lrkit run --dry -- python {shlex.quote(label)}"
            ) from None
        from lrkit.logs.reading import UnreadableError, read

        try:
            log = read(label)
        except UnreadableError as unreadable:
            raise (unreadable if Path(label).is_dir() else error) from None
    return _of_run(label, log)


def _of_run(label: str, log: "Log") -> _Subject:
    """The schedule that a run was meant to follow or, if it does not say, the one that it did."""
    from lrkit.logs import check, identify

    checked = check(log)
    if meant := checked.meant:
        note = (
            f"{label} was meant to follow this, from {meant.source}. The verdict of `lrkit check` "
            f'on it is "{checked.verdict}".'
        )
        return _Subject(label, Config(meant.schedule), meant.run, log.files, note)
    found = checked.identified or identify(log)
    note = f"{label} states no schedule. This is the one that its logged rates follow."
    return _Subject(label, Config(found.schedule), {"steps": found.steps}, log.files, note)


def _with_stated_epochs(run: TimedRunOptions, found: Sequence[Config]) -> TimedRunOptions:
    """The run with the epochs that the configs agree on, if only an epoch's length is given."""
    stated = {config.epochs for config in found if config.epochs is not None}
    has_length = any(keyword in run.keywords() for keyword in LENGTH_KEYWORDS)
    if has_length or run.steps_per_epoch is None or len(stated) != 1:
        return run
    return replace(run, epochs=str(stated.pop()))


def _curves(subjects: Sequence[_Subject], run: RunOptions, name: str) -> tuple[list[Curve], bool]:
    """The curves, and whether they are all multiples of a peak that is not known."""
    runs = [(subject.config.schedule, subject.keywords(run)) for subject in subjects]
    try:
        return [each.over(name=name, **keywords) for each, keywords in runs], False
    except ScheduleError:
        if run.peak is not None:
            raise
        curves = [relative(each, name=name, **keywords) for each, keywords in runs]
        if None in curves:
            raise
        return list(filter(None, curves)), True


def _plain_expression(schedule: Schedule, curve: Curve, run: dict[str, Any], name: str) -> Schedule:
    """Another tool's config as a plain expression, if there is one for this very curve."""
    native = load(schedule, curve.steps)
    with suppress(ScheduleError):
        if native is schedule or native.over(name=name, **{"peak": curve.peak, **run}) == curve:
            return native
    return schedule
