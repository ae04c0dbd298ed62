"""`lrkit steer`: ask a running job to cool down, or to follow another schedule."""

from pathlib import Path
from typing import Annotated

import typer

from lrkit.cli.options import AsJson
from lrkit.cli.output import print_json
from lrkit.cli.words import one_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.report import text
from lrkit.schedule import units
from lrkit.stored import control


def steer(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The file that the job was given as control=.", show_default=False
        ),
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SCHEDULE]",
            show_default=False,
            help="What to follow from now on. A ramp starts at the current rate: ramp end=10%",
        ),
    ] = None,
    cool_down: Annotated[
        str | None,
        typer.Option(
            metavar="LENGTH",
            show_default=False,
            help='Cool down over this length, and then end the run: 2000, 10% or "10 min".',
        ),
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(
            "--shape",
            metavar="SHAPE",
            show_default=False,
            help=f"The cool-down's shape. [default: {control.COOL_DOWN_SHAPE}]",
        ),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option(
            metavar="RATE",
            show_default=False,
            help="The cool-down's last rate, or a share of the peak such as 10%. [default: 0]",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask a running job to cool down, or to follow another schedule.

    \b
    lrkit steer run/control --cool-down 2000
    lrkit steer run/control ramp length=500 end=50%
    """
    request = _request(words, cool_down, shape, end)
    path = control.as_path(file)
    control.check_writable(path)
    earlier = control.read(path)
    if not earlier and control.read_receipt(path) is None:
        raise ScheduleError(_no_job(file))
    notes = []
    if earlier and control.outcome_of(path, earlier) is None:
        notes.append("This replaces an earlier request that no job had taken up.")
    control.write(path, request)

    receipt = control.receipt_path(file)
    if as_json:
        asked = {"schedule": request.schedule.to_dict(), "cools_down": request.cools_down}
        print_json({"file": str(file), **asked, "receipt": str(receipt), "notes": notes})
        return
    action = "cool down along" if request.cools_down else "switch to"
    lines = [
        f"Asked the job to {action} {request.schedule!r}.",
        f"It looks within {control.POLL_UPDATES} updates, and answers in {receipt}.",
        "If the job is down, the request waits for its resume. A new run ignores it.",
    ]
    text.display([*map(text.Text, lines), *text.notes(notes)])


def _request(
    words: list[str] | None, length: str | None, shape: str | None, end: str | None
) -> control.Request:
    if words and length is not None:
        raise ScheduleError(
            f"Both --cool-down and {shown(words[0])} are given. Give a schedule or --cool-down, "
            'and quote a length with a space in it: --cool-down "10 min".'
        )
    if length is not None:
        units.period("cool_down", length)
        return control.cool_down(length, shape or control.COOL_DOWN_SHAPE, end or 0)
    if not words:
        raise ScheduleError("Say what the job should do: --cool-down 2000, or a schedule.")
    if shape is not None or end is not None:
        raise ScheduleError("--shape and --end go with --cool-down. In a schedule, write end=10%.")
    return control.Request(one_schedule(words))


def _no_job(file: Path) -> str:
    receipts = file.parent.glob("*.receipt")
    watched = sorted(str(each.with_suffix("")) for each in receipts)
    hint = f"Did you mean {shown(watched[0])}?" if len(watched) == 1 else ""
    return (
        f"No job has watched {shown(str(file))}, so nothing was asked. Give the path that the job "
        f"was given as control=, once that job has built its scheduler. {hint}"
    ).strip()
