"""MLflow's SQLite store, which has a row for each value of each metric."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from lrkit.config.parsers import printed
from lrkit.logs.formats import sqlite
from lrkit.logs.formats.base import (
    Block,
    Cells,
    FileName,
    Format,
    LogFile,
    Note,
    TrackedRun,
    Wants,
)

_VALUE = "CASE WHEN is_nan THEN 'nan' ELSE value END"  # SQLite has no NaN


def _recognises(source: LogFile) -> bool:
    return sqlite.has_columns(
        source, "metrics", "run_uuid", "key", "value", "step", "is_nan"
    ) and sqlite.has_columns(source, "runs", "run_uuid", "name", "lifecycle_stage")


def _runs(source: LogFile) -> dict[str, str]:
    kept = "SELECT name, run_uuid FROM runs WHERE lifecycle_stage IS NOT 'deleted' ORDER BY rowid"
    return sqlite.runs_by_name(source, kept)


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    next_row = 1
    for page in sqlite.pages(source, f"key, step, {_VALUE}", "metrics", "run_uuid"):
        if isinstance(page, Note):
            yield page
            continue
        _, keys, steps, values = zip(*page, strict=True)
        rows = np.arange(next_row, next_row + len(page))
        yield Cells(rows, ["step"], {"step": steps}.__getitem__)
        places: dict[str, list[int]] = defaultdict(list)
        for place, key in enumerate(keys):
            places[str(key)].append(place)
        for key, its_places in places.items():
            if key != "step" and wants(key):
                cells = {key: [values[place] for place in its_places]}
                yield Cells(rows[its_places], [key], cells.__getitem__)
        next_row += len(page)
    settings = {key: printed.value(text) for key, text in _pairs(source, "params").items()}
    # lrkit's run record is among the tags, since a parameter cannot change.
    tags = {key: text for key, text in _pairs(source, "tags").items() if key.startswith("lrkit")}
    yield TrackedRun(settings | tags)


def _pairs(source: LogFile, table: str) -> dict[str, Any]:
    if not sqlite.has_columns(source, table, "run_uuid", "key", "value"):
        return {}
    rows = sqlite.query(source, f"SELECT key, value FROM {table} WHERE run_uuid = ?", source.run_id)
    return {str(key): str(value) for key, value in rows}


# It often lies above the folders of single runs, so it does not show that its own is one run's.
_FILES = (FileName(r"mlflow\.db", rank=65), sqlite.ANY_DATABASE)
DATABASE = Format("MLflow", _recognises, _blocks, "row", row_end=None, files=_FILES, runs=_runs)
