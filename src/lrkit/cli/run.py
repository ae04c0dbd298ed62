"""`lrkit run`."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lrkit.cli.options import Html, Plot, Verbose
from lrkit.cli.output import output, refuse_one_file_twice
from lrkit.config import as_schedule
from lrkit.errors import MissingArgument, ScheduleError
from lrkit.report.text import Block, Text, display, written
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Timeline

if TYPE_CHECKING:
    from lrkit.audit.probe.evidence import OptimizerEvidence

# Whatever follows the command's name belongs to the command, with or without "--".
SETTINGS = {"allow_interspersed_args": False}


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", show_default=False, help="Such as: python train.py"),
    ] = None,
    fail_fast: Annotated[
        bool,
        typer.Option(
            "--fail-fast",
            help="End the job as soon as a fault is certain: SIGTERM, and after 30 s SIGKILL.",
        ),
    ] = False,
    dry: Annotated[
        bool,
        typer.Option("--dry", help="End the job at its first update, and judge the curve to come."),
    ] = False,
    expect: Annotated[
        str | None,
        typer.Option(metavar="SCHEDULE", help='What is meant: a config, or "cosine warmup=5%".'),
    ] = None,
    steps: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="The run's length in updates, if neither a trainer nor the script's loops tell.",
        ),
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write every update's rates, as a log for lrkit check. A resumed run adds to it, "
            "and a new run first moves its lines to FILE.1.old.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the verdict as JSON.")
    ] = None,
    html: Html = None,
    plot: Plot = None,
    verbose: Verbose = False,
) -> None:
    """Run a training script as it is, and say whether its learning rate is right.

    Exits with 1 on a fault, and with 3 if the run could not be checked. A command that fails keeps
    its own status.

    \b
    lrkit run --fail-fast -- python train.py --epochs 3
    lrkit run --dry --steps 10k -- torchrun --nproc-per-node 8 train.py
    """
    from lrkit.audit import command as launcher
    from lrkit.audit.judging import RunJudge
    from lrkit.audit.watching import open_rate_log
    from lrkit.cli.presenter import Presenter
    from lrkit.logs.report import EXIT_STATUS, gravest
    from lrkit.report import audit as printed

    words = command or []
    launcher.check_command(words, dry)
    length = Timeline.of(steps=steps).updates
    meant = None if expect is None else _expected(expect, length)
    if record and dry:
        raise ScheduleError("--record has nothing to write in a --dry run. Leave one of them out.")
    refuse_one_file_twice(record=record, report=report, html=html, plot=plot)
    _refuse_the_commands_files([record, report, html, plot], [*words, expect or ""])
    presenter = Presenter([], html=html, plot=plot, verbose=verbose, stderr=True)
    report_file = output(report, printed.REPORT)
    if record:
        open_rate_log(record).close()  # the process that trains takes it over

    judge = RunJudge(meant, length, lambda found, faults: _say(printed.early(found, faults)))

    def is_doomed(optimizers: list["OptimizerEvidence"]) -> bool:
        with _kept_from_the_command("the run could not be judged so far"):
            if judge.is_doomed(optimizers):
                _say([Text("lrkit: ending the job.", "bold")] if fail_fast else [])
                return True
        return False

    outcome = launcher.run(
        words, record=record, steps=length, dry=dry, fail_fast=fail_fast, is_doomed=is_doomed
    )
    status = EXIT_STATUS["not checked"]
    with _kept_from_the_command("the run could not be judged"):
        reports = judge.reports(outcome, dry)
        status = gravest(each.report for each in reports).exit_status
        if report_file:
            data = json.dumps(printed.to_dict(reports), default=lambda value: value.tolist())
            report_file.write(data + "\n")
        with _unless_nobody_reads():
            presenter.present(list(printed.pages(reports)))
        _say(written(report))
    raise typer.Exit(launcher.end_like(outcome.status or status))


def _expected(expect: str, steps: int | None) -> Schedule:
    from lrkit.logs.intended import IntendedCurve

    meant = as_schedule("expect", expect)
    try:
        IntendedCurve.of(meant, Timeline.of(steps=steps))
    except MissingArgument as missing:
        if missing.argument != "steps":  # that one, the trainer or the run itself can supply
            raise ScheduleError("--expect must have its lengths in updates or shares.") from None
    return meant


def _refuse_the_commands_files(outputs: Sequence[Path | None], words: Sequence[str]) -> None:
    """Also one that does not exist yet, since the command may be about to write it."""
    parts = (part for word in words for part in (word, *re.split(r"[\s=<>;&|'\"]+", word)))
    named = set(map(os.path.realpath, filter(None, parts)))
    for path in filter(None, outputs):
        if os.path.realpath(path) in named:
            raise ScheduleError(f"{path} is a file that the command names. Write to another file.")


@contextmanager
def _kept_from_the_command(what: str) -> Iterator[None]:
    """Whatever goes wrong on our side, the command goes on and its own status comes through."""
    try:
        yield
    except Exception as error:
        _say([Text(f"lrkit: {what}. {type(error).__name__}: {error}")])


@contextmanager
def _unless_nobody_reads() -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, SystemExit):  # Rich exits at a closed pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _say(blocks: Iterable[Block]) -> None:
    """Standard output stays the command's own, so that it can be piped as before."""
    with suppress(OSError), _unless_nobody_reads():
        display(blocks, stderr=True)
