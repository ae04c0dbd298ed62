"""A project of trackio: a SQLite file with a JSON record for each call of `log`."""

from collections.abc import Iterator
from typing import Any

from lrkit.logs.formats import records, sqlite
from lrkit.logs.formats.base import Block, Format, LogFile, Note, TrackedRun, Wants


def _recognises(source: LogFile) -> bool:
    return sqlite.has_columns(source, "metrics", "run_name", "step", "metrics")


def _run_column(source: LogFile, table: str) -> str:
    """Early versions know a run only by its name."""
    return "run_id" if sqlite.has_columns(source, table, "run_id") else "run_name"


def _runs(source: LogFile) -> dict[str, str]:
    run = _run_column(source, "metrics")
    firsts = f"SELECT min(rowid) FROM metrics GROUP BY {run}"
    named = f"SELECT run_name, {run} FROM metrics WHERE rowid IN ({firsts}) ORDER BY rowid"
    return sqlite.runs_by_name(source, named)


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    next_row, broken = 1, 0
    run = _run_column(source, "metrics")
    for page in sqlite.pages(source, "step, CAST(metrics AS TEXT)", "metrics", run):
        if isinstance(page, Note):
            yield page
            continue
        rows = records.parse_many(",".join([str(text) for _, _, text in page]))
        if len(rows) != len(page):
            rows = [_parsed(text) for _, _, text in page]
        for (_, step, _), row in zip(page, rows, strict=True):
            if isinstance(row, dict):
                row["_step"] = step  # as in W&B, it counts calls of `log` unless they pass a step
            else:
                broken += 1
        yield records.as_cells(rows, next_row)
        next_row += len(rows)
    if broken:
        yield Note(f"Rows that are not valid JSON are left out: {broken}.")
    yield TrackedRun(_settings(source))


def _settings(source: LogFile) -> dict[str, Any]:
    if not sqlite.has_columns(source, "configs", "run_name", "config"):
        return {}
    stored = f"SELECT CAST(config AS TEXT) FROM configs WHERE {_run_column(source, 'configs')} = ?"
    configs = [_parsed(text) for (text,) in sqlite.query(source, stored, source.run_id)]
    config = configs[-1] if configs and isinstance(configs[-1], dict) else {}
    return {key: value for key, value in config.items() if not key.startswith("_")}


def _parsed(text: str | None) -> Any:
    return next(iter(records.parse_many(str(text))), None)


_FILES = (sqlite.ANY_DATABASE,)
TRACKIO = Format("trackio", _recognises, _blocks, "row", row_end=None, files=_FILES, runs=_runs)
