"""Open a file or a folder, and hand it to the reader of its format."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from lrkit.errors import ScheduleError
from lrkit.logs.log import Log
from lrkit.logs.reading import delimited, events, folders, names, records
from lrkit.logs.reading.assemble import assemble
from lrkit.logs.reading.table import NotALogError, Table

MAX_BYTES = 2_000_000_000
MAX_ROWS = 10_000_000
_HEAD = 1 << 20

Asked = tuple[str | None, str | None, str | None]


def read(
    path: str | os.PathLike[str],
    *,
    step: str | None = None,
    lr: str | None = None,
    loss: str | None = None,
) -> Log:
    """Read the steps, learning rates and losses of a log file or a run's folder.

    The columns are found by their names; `step`, `lr` and `loss` name others. The result's
    `notes` say what was used and what was left out. A file that is unreadable or ambiguous
    raises `ScheduleError`.
    """
    place = Path(path).expanduser()
    try:
        if place.is_dir():
            return _read_folder(place, (step, lr, loss))
        return _read_files([place], (step, lr, loss))
    except ScheduleError as error:
        raise ScheduleError(f"Cannot read {str(path)!r}: {error}") from None
    except OSError as error:
        raise ScheduleError(
            f"Cannot read {str(error.filename or path)!r}: {error.strerror}."
        ) from None


def _read_folder(folder: Path, asked: Asked) -> Log:
    failures = []
    for rivals in folders.candidates(folder):
        logs: dict[str, Log] = {}
        shown = [str(paths[-1].relative_to(folder)) for paths in rivals]
        for name, paths in zip(shown, rivals, strict=True):
            try:
                logs[name] = log = _read_files(paths, asked)
            except NotALogError as error:
                failures.append(f"In {name!r}, {error}")
                continue
            except ScheduleError as error:
                raise ScheduleError(f"in {name!r}, {error}") from None
            if len(logs) > 1:
                offered = [*logs, *shown[shown.index(name) + 1 :]]
                raise ScheduleError(f"it holds several logs. Name one: {names.listing(offered)}.")
            used = names.listing(path.relative_to(folder) for path in paths)
            last = ", the last of its series" * bool(re.search(r"(checkpoint-|version_)\d", name))
            logs[name] = replace(log, notes=(f"The log is {used}{last}.", *log.notes))
        if logs:
            return logs.popitem()[1]
    hint = "Name a trainer_state.json, an event file, or a log in CSV, TSV or JSON Lines."
    raise ScheduleError(f"it holds no log of learning rates. {failures[0] if failures else hint}")


def _read_files(paths: list[Path], asked: Asked) -> Log:
    if not all(path.is_file() for path in paths) and paths[0].exists():
        raise ScheduleError("it is no ordinary file. Save the log to a file first.")
    size = sum(path.stat().st_size for path in paths)
    if size > MAX_BYTES:
        raise ScheduleError(
            f"it has {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. "
            "Export the step, rate and loss alone, or every tenth row."
        )
    if not size:
        raise NotALogError("it is empty.")
    table = Table(asked)
    with paths[0].open("rb") as file:
        head = file.read(_HEAD)
    if len(paths) > 1 or events.is_events(head):
        events.load(paths, table)
    else:
        _load_text(paths[0], head, table)
    log = assemble(table, *asked)
    if names.is_value(log.columns["lr"]) and not asked[1] and "loss" in names.words(paths[0].stem):
        raise NotALogError(
            "by its name it holds a loss. Download the learning rate, or insist with "
            f"--lr-column {log.columns['lr']!r}."
        )
    return log


def _load_text(path: Path, head: bytes, table: Table) -> None:
    with path.open(encoding=json.detect_encoding(head), errors="replace") as text:
        start = text.read(_HEAD)
        if "\0" in start[:1000] and "\ufffd" in start[:1000]:
            raise NotALogError(
                "it is neither text nor an event file. Unpack it, or export it as CSV."
            )
        if not start.strip():
            raise NotALogError("it is empty.")
        is_json = records.is_json(start)
        _check_rows(path, b"}" if is_json else b"\n")
        text.seek(0)
        try:
            (records if is_json else delimited).load(text, table)
        except RecursionError:
            raise ScheduleError("its JSON is nested too deeply to be a log.") from None


def _check_rows(path: Path, row_end: bytes) -> None:
    """Counting bytes is quick, so that a refusal does not wait for the parser."""
    rows = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            rows += block.count(row_end)
            if rows > MAX_ROWS:
                raise ScheduleError(
                    f"it has more than {MAX_ROWS:,} rows, which is the limit. Keep every tenth."
                )
