"""`lrkit run`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lrkit.cli.options import Plot
from lrkit.cli.output import writable
from lrkit.config import as_schedule
from lrkit.errors import MissingArgument, ScheduleError
from lrkit.report import audit as printed
from lrkit.report.text import Text, display, written
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Timeline

if TYPE_CHECKING:
    from lrkit.audit.command import Outcome
    from lrkit.audit.verdict import Verdict

FAULT = 1
# Whatever follows the command's name belongs to the command, with or without "--".
SETTINGS = {"allow_interspersed_args": False}


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", show_default=False, help="Such as: python train.py"),
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write every update's rates, as a log for lrkit check."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the verdict as JSON.")
    ] = None,
    expect: Annotated[
        str | None,
        typer.Option(metavar="SCHEDULE", help='What is meant: a config, or "cosine warmup=5%".'),
    ] = None,
    steps: Annotated[
        str | None,
        typer.Option(metavar="N", help="The run's length in updates, if no trainer knows it."),
    ] = None,
    dry: Annotated[
        bool, typer.Option("--dry", help="Stop at the first update, and show the curve to come.")
    ] = False,
    plot: Plot = None,
) -> None:
    """Run a training script as it is, and say whether its learning rate was right.

    \b
    lrkit run -- python train.py --epochs 3
    lrkit run --dry --steps 10k -- torchrun --nproc-per-node 8 train.py
    """
    from lrkit.audit import command as launcher
    from lrkit.audit.watching import expected_curve, writable_record

    launcher.check_command(command or [])
    timeline = Timeline.of(steps=steps)
    meant = None if expect is None else as_schedule("expect", expect)
    if meant is not None:
        try:
            expected_curve(meant, timeline, None)
        except MissingArgument as missing:
            if missing.argument != "steps":  # that one, the trainer or the run itself can supply
                raise ScheduleError(
                    "--expect must have its lengths in updates or shares."
                ) from None
    if record and dry:
        raise ScheduleError("--record has nothing to write in a --dry run. Leave one of them out.")
    outputs = [writable_record(path) for path in (record, report, plot) if path]
    if len(set(outputs)) < len(outputs):
        raise ScheduleError("--record, --report and --plot name the same file. Give each its own.")

    outcome = launcher.run(command or [], outputs[0] if record else None, timeline.updates, dry)
    status = outcome.status
    try:
        verdicts = _verdicts(outcome, meant, timeline.updates, dry)
        if dry and status == 0 and not all(verdict.report.ok for verdict in verdicts):
            status = FAULT
        _tell(verdicts, report, plot)
    except Exception as error:  # whatever happens here, the command's own status must come through
        display([Text(f"lrkit: the run could not be judged. {error}")], stderr=True)
    raise typer.Exit(launcher.end_like(status))


def _verdicts(
    outcome: "Outcome", meant: Schedule | None, steps: int | None, dry: bool
) -> list["Verdict"]:
    """The main optimizer's first. Only that one is held to --expect and --steps."""
    from lrkit.audit import verdict

    optimizers = sorted(outcome.optimizers, key=lambda each: (-each.updates, -each.parameters))
    verdicts = []
    for optimizer in optimizers:
        if dry:
            verdicts.append(verdict.of_dry_run(optimizer, meant, steps))
        else:
            verdicts.append(verdict.of_run(optimizer, meant, steps, outcome.status == 0))
        meant = steps = None
    return verdicts


def _tell(verdicts: list["Verdict"], report: Path | None, plot: Path | None) -> None:
    if report:
        data = json.dumps(printed.to_dict(verdicts), default=lambda value: value.tolist())
        report.write_text(data + "\n", encoding="utf-8")
    picture = printed.picture(verdicts[0]) if verdicts else None
    if plot and picture:
        picture.save(writable(plot))
    sys.stdout.flush()
    # Standard output stays the command's own, so that it can be piped as before.
    display([*printed.blocks(verdicts), *written(report, plot if picture else None)], stderr=True)
