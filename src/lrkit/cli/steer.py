"""`lrkit steer`: ask a running job to cool down, or to follow another schedule."""

from pathlib import Path
from typing import Annotated

import typer

from lrkit.cli.options import AsJson
from lrkit.cli.output import print_json
from lrkit.cli.words import one_schedule
from lrkit.config import control
from lrkit.errors import ScheduleError, shown
from lrkit.report import text
from lrkit.schedule import units

# A file with another ending, and no request in it, was more likely named by mistake.
_CONTROL_ENDINGS = ("", ".json")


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
    if not path.parent.is_dir():
        raise ScheduleError(
            f"There is no folder {shown(str(file.parent))}, so no job is watching this file. "
            "Give the path that the job was given as control=."
        )
    notes = []
    if _is_waiting(path):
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


def _is_waiting(path: Path) -> bool:
    """Whether the file holds a request with no receipt. It refuses a file of another kind."""
    content = control.read(path)
    if not content:
        return False
    try:
        control.parse(content)
    except ScheduleError:
        if path.suffix in _CONTROL_ENDINGS or control.FORMAT.encode() in content:
            return False
        raise ScheduleError(
            f"{shown(path.name)} holds something else than a request, so it is left as it is. "
            "The first argument is the file that the job was given as control=."
        ) from None
    return not control.has_receipt(path, content)
