"""Turn a training log, or a run's folder, into arrays of steps, rates and losses."""

import os
import re
from pathlib import Path

from lrkit.errors import ScheduleError
from lrkit.logs.formats.base import Request
from lrkit.logs.formats.pattern import compiled
from lrkit.logs.log import Log
from lrkit.logs.reading.files import read_files
from lrkit.logs.reading.opening import STANDARD_INPUT
from lrkit.logs.reading.runs import read_folder

__all__ = ["Log", "UnreadableError", "read"]


class UnreadableError(ScheduleError):
    """A log cannot be read. `reason` says why, without naming it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}"


def read(
    path: str | os.PathLike[str],
    *,
    step: str | None = None,
    lr: str | None = None,
    loss: str | None = None,
    pattern: str | re.Pattern[str] | None = None,
) -> Log:
    """Read the steps, learning rates and losses of a log file or a run's folder.

    The columns are found by their names. The result's `notes` say what was used and what was left
    out. A file that is unreadable or ambiguous raises `ScheduleError`.

    Args:
        path: A log, which may be compressed; a run's folder; or "-" for standard input.
        step: The column that gives each row's position, or "row" to count the rows.
        lr: The column of learning rates.
        loss: The column of losses.
        pattern: For text that is not understood otherwise, a regular expression that is searched
            in each line. It has a group named lr, and may have groups named step, epoch and loss.
    """
    if not isinstance(path, str | os.PathLike):
        raise ScheduleError(
            f"A log is a file or a folder, not a {type(path).__name__}. For the rates that a "
            "scheduler gives, pass lrkit.audit.trace(scheduler, steps)."
        )
    place = Path(path).expanduser()
    request = Request(step, lr, loss, None if pattern is None else compiled(pattern, lr))
    name = "standard input" if place == STANDARD_INPUT else repr(str(path))
    try:
        if place != STANDARD_INPUT and place.is_dir():
            return read_folder(place, request)
        return read_files([place], request)
    except ScheduleError as error:
        raise UnreadableError(name, str(error)) from None
    except OSError as error:
        name = repr(str(error.filename)) if error.filename else name
        raise UnreadableError(name, f"{error.strerror or error}.") from None
