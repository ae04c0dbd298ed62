"""Turn a training log, a run's folder or data in memory into steps, rates and losses."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.logs.formats import memory
from lrkit.logs.formats.base import ReadRequest, RunChoiceError
from lrkit.logs.formats.pattern import compiled
from lrkit.logs.log import Log
from lrkit.logs.reading.assemble import assemble
from lrkit.logs.reading.files import each_run, read_each_run, read_files
from lrkit.logs.reading.opening import STANDARD_INPUT
from lrkit.logs.reading.runs import read_folder
from lrkit.logs.reading.table import Table

__all__ = ["Log", "LogSource", "SeveralRunsError", "UnreadableError", "read", "read_runs"]

LogSource = str | os.PathLike[str] | Log | Iterable[Any]


class UnreadableError(ScheduleError):
    """A log cannot be read. `reason` says why, without naming it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}"


class SeveralRunsError(UnreadableError):
    """A log holds several runs, and none was asked for. `runs` has their names."""

    runs: Sequence[str] = ()


def read(
    path: LogSource,
    *,
    run: str | None = None,
    step: str | None = None,
    lr: str | None = None,
    loss: str | None = None,
    pattern: str | re.Pattern[str] | None = None,
) -> Log:
    """Read the steps, learning rates and losses of one run.

    The columns are found by their names. The result's `notes` say what was used and what was left
    out. A log that is unreadable or ambiguous raises `ScheduleError`.

    Args:
        path: A log, which may be compressed; a run's folder; or "-" for standard input. Or the
            data itself: a list of records such as `trainer.state.log_history`, a DataFrame, a
            list for each column, or the rate of each step. A `Log` is returned as it is.
        run: The name of the run, where a database or a table holds several.
        step: The column that gives each row's position, or "row" to count the rows.
        lr: The column of learning rates.
        loss: The column of losses.
        pattern: For text that is not understood otherwise, a regular expression that is searched
            in each line. It has a group named lr, and may have groups named step, epoch and loss.
    """
    if isinstance(path, Log):
        return path
    request = ReadRequest(step, lr, loss, None if pattern is None else compiled(pattern, lr), run)
    try:
        if not isinstance(path, str | os.PathLike):
            return _reader_of(path, request)(request)
        place = Path(path).expanduser()
        return read_folder(place, request) if _is_folder(place) else read_files([place], request)
    except (ScheduleError, OSError) as error:
        raise _unreadable(path, error) from None


def read_runs(
    path: LogSource,
    *,
    run: str | None = None,
    step: str | None = None,
    lr: str | None = None,
    loss: str | None = None,
    pattern: str | re.Pattern[str] | None = None,
    need_rate: bool = True,
) -> Iterator[tuple[str, Log | UnreadableError]]:
    """Read every run of a database or a table: its name, and its log or why that is unreadable.

    It takes what `read` takes. If there is only one run, or `run` picks one, its name is "".
    Without `need_rate`, a run that logs only a loss is read too, and has no `steps` or `rates`.
    """
    request = ReadRequest(step, lr, loss, None if pattern is None else compiled(pattern, lr), run)
    try:
        for name, log in _each_run(path, replace(request, needs_rate=need_rate)):
            yield name, _without_stand_in(log) if isinstance(log, Log) else _unreadable(path, log)
    except (ScheduleError, OSError) as error:
        yield "", _unreadable(path, error)


def _each_run(source: LogSource, request: ReadRequest) -> Iterable[tuple[str, Log | ScheduleError]]:
    if isinstance(source, Log):
        return [("", source)]
    if not isinstance(source, str | os.PathLike):
        return each_run(_reader_of(source, request), request)
    place = Path(source).expanduser()
    if not _is_folder(place):
        return read_each_run([place], request)
    refusals = []
    # A file with rates is preferred to any that has none.
    for attempt in dict.fromkeys([replace(request, needs_rate=True), request]):
        try:
            return [("", read_folder(place, attempt))]
        except RunChoiceError as choice:
            return read_each_run(list(choice.files), request)
        except ScheduleError as error:
            refusals.append(error)
    raise refusals[0]


def _without_stand_in(log: Log) -> Log:
    """The log without its rates, if they are only its losses again."""
    if log.columns.get("lr", "") != log.columns.get("loss"):
        return log
    columns = {role: name for role, name in log.columns.items() if role != "lr"}
    return replace(log.since(math.inf), columns=columns)


def _is_folder(place: Path) -> bool:
    return place != STANDARD_INPUT and place.is_dir()


def _reader_of(data: object, request: ReadRequest) -> Callable[[ReadRequest], Log]:
    table = Table(request)
    table.begin_file(Path(), memory.IN_MEMORY)
    for block in memory.blocks(data):
        table.add(block)
    table.finish()
    return lambda request: assemble(table.of_run(request), lambda after, before: "")


def _unreadable(source: object, error: ScheduleError | OSError) -> UnreadableError:
    if not isinstance(source, str | os.PathLike):
        name = f"the {type(source).__name__}"
    else:
        name = "standard input" if Path(source) == STANDARD_INPUT else repr(str(source))
    if isinstance(error, OSError):
        name = repr(str(error.filename)) if error.filename else name
        return UnreadableError(name, f"{error.strerror or error}.")
    if isinstance(error, RunChoiceError):
        several = SeveralRunsError(name, str(error))
        several.runs = error.runs
        return several
    return UnreadableError(name, str(error))
