"""Query a tracker's SQLite file without changing it, and without holding up a job that writes."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.logs.formats.base import SQLITE_SIGNATURE, FileName, LogFile, NotALogError, Note

_WAL_MARK = slice(18, 19)  # the byte that is 2 in a file with a write-ahead log
_PAGE_ROWS = 10_000  # a writer must wait while they are fetched
_WAIT_SECONDS = 10  # for a writer's lock
_LARGEST_VERIFIED = 20_000_000  # bytes; a writer must wait for that too
_SHORT_ID = 8  # characters

ANY_DATABASE = FileName(r"[^/]*\.(db|sqlite3?)", rank=112, handicap=5)

Row = tuple[Any, ...]


class DamagedError(ScheduleError):
    """A database is cut or damaged."""


def has_columns(source: LogFile, table: str, *columns: str) -> bool:
    """Whether the file is a database with such a table. A view does not count: it is a program."""
    if not source.head.startswith(SQLITE_SIGNATURE):
        return False
    found = "pragma_table_info(?1) WHERE EXISTS"
    found += " (SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?1)"
    return set(columns) <= {name for (name,) in query(source, f"SELECT name FROM {found}", table)}


def query(source: LogFile, sql: str, *values: object) -> list[Row]:
    try:
        return _fetch(source, sql, values)
    except (sqlite3.Error, UnicodeError) as error:
        if "locked" in str(error):
            raise ScheduleError("another program keeps it locked. Read a copy of it.") from None
        raise DamagedError(f"SQLite cannot read it: {str(error)[:100]!r}.") from None


def pages(source: LogFile, columns: str, table: str, run_column: str) -> Iterator[list[Row] | Note]:
    """The rows of one run in the order of their writing, each after its rowid, up to any damage.

    Rows that are added meanwhile are left out, so it ends however fast a job writes.
    """
    bounds = f"SELECT min(rowid), max(rowid) FROM {table} WHERE {run_column} = ?"
    # The plus keeps SQLite from using an index, after which it would sort for each page.
    page = f"""SELECT rowid, {columns} FROM {table} WHERE rowid BETWEEN ? AND ?
        AND +{run_column} = ? ORDER BY rowid LIMIT {_PAGE_ROWS}"""
    [(first, last)] = query(source, bounds, source.run_id)
    count = 0
    while first is not None and first <= last:
        try:
            rows = query(source, page, first, last, source.run_id)
        except DamagedError:
            if not count:
                raise
            yield Note(f"The database is damaged, so only its first {count:,} rows are read.")
            return
        if not rows or rows[-1][0] < first:
            return
        yield rows
        first, count = rows[-1][0] + 1, count + len(rows)


def runs_by_name(source: LogFile, names_and_ids: str) -> dict[str, str]:
    """The runs that a query lists. A name that is not one run's alone gains its id."""
    is_small = source.content.stat().st_size <= _LARGEST_VERIFIED
    if is_small and query(source, "PRAGMA integrity_check(1)") != [("ok",)]:
        raise DamagedError("SQLite finds it damaged. `sqlite3 FILE .recover` may save its rows.")
    if not (runs := query(source, names_and_ids)):
        raise NotALogError("it holds no runs yet.")
    uses = Counter(name for name, _ in runs)
    named: dict[str, str] = {}
    for name, run_id in runs:
        label = str(name or run_id)
        if name and uses[name] > 1:
            label = f"{name} ({str(run_id)[:_SHORT_ID]})"
        named[str(run_id) if label in named else label] = str(run_id)
    return named


def _fetch(source: LogFile, sql: str, values: tuple[object, ...]) -> list[Row]:
    path = source.content.resolve()
    # Even a reader makes two files beside a database with a write-ahead log, and leaves them. If
    # they are not there, nobody has it open, and it can be read as a file that never changes.
    if source.head[_WAL_MARK] == b"\2" and (before := _state_at_rest(path)):
        try:
            rows = _execute(path, "immutable=1", sql, values)
            if _state_at_rest(path) == before:
                return rows
        except sqlite3.Error:
            if _state_at_rest(path) == before:
                raise
    return _execute(path, "mode=ro", sql, values)


def _state_at_rest(path: Path) -> tuple[int, int] | None:
    status = path.stat()
    return None if Path(f"{path}-wal").exists() else (status.st_size, status.st_mtime_ns)


def _execute(path: Path, mode: str, sql: str, values: tuple[object, ...]) -> list[Row]:
    address = f"{path.as_uri()}?{mode}"
    with closing(sqlite3.connect(address, _WAIT_SECONDS, uri=True)) as connection:
        return connection.execute(sql, values).fetchall()
