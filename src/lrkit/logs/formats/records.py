"""What the JSON formats share: from parsed records to columns."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
import orjson

from lrkit import names
from lrkit.logs.formats.base import Cells, NotALogError
from lrkit.names import RateRank, StepRank

BLOCK_CHARACTERS = 1 << 18  # parsed a block at a time, a long log takes little memory
DECODER = json.JSONDecoder()
_DEEPEST_KEY = 8  # objects nested further hold settings, not metrics

Record = dict[str, Any]


def parse_many(text: str) -> list[Any]:
    """Records separated by commas; none if anything else is there."""
    # orjson is several times as fast, but knows no NaN.
    for loads in (orjson.loads, json.loads):
        with suppress(ValueError):
            return list(loads(f"[{text}]"))
    return []


def as_cells(items: list[Any], first_row: int) -> Cells:
    """The records as rows, with a column for each key. Items that are no record are empty rows."""
    records: list[Record] = items
    if set(map(type, items)) != {dict}:
        records = [item if isinstance(item, dict) else {} for item in items]
    sample = _sample(records)
    if any(isinstance(value, dict) for value in sample.values()):
        records = [dict(flattened(record)) for record in records]
        sample = _sample(records)
    rows = np.arange(first_row, first_row + len(records))
    return Cells(rows, list(sample), lambda name: list(map(dict.get, records, repeat(name))))


def _sample(records: list[Record]) -> Record:
    """Every key, with a value that it takes; one that is not null, if there is any."""
    sample: Record = {}
    deque(map(sample.update, records), maxlen=0)  # a loop at the speed of C
    for key in [key for key in sample if sample[key] is None]:
        sample[key] = next(filter(None, map(dict.get, records, repeat(key))), None)
    return sample


def flattened(record: Record, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The values of nested objects, under names such as "train/lr"."""
    for key, value in record.items():
        if not isinstance(value, dict):
            yield prefix + key, value
        elif depth < _DEEPEST_KEY:
            yield from flattened(value, f"{prefix}{key}/", depth + 1)


def lists_as_columns(document: Record) -> Cells:
    """A list for each column as rows."""
    document = dict(flattened(document))
    lists = {name: cells for name, cells in document.items() if isinstance(cells, list) and cells}
    if not lists:
        raise NotALogError("it holds settings, not a log: no list of steps or records.")
    sizes = {name: len(cells) for name, cells in lists.items() if _has_every_row(name)}
    if len(set(sizes.values())) > 1:
        raise NotALogError(f"its lists {names.listing(sizes)} differ in length.")
    size = max(sizes.values() or map(len, lists.values()))
    # A shorter list, such as a validation loss, belongs to steps that the file does not give.
    header = [name for name in lists if len(lists[name]) == size]
    return Cells(np.arange(1, size + 1), header, lists.__getitem__)


def _has_every_row(name: str) -> bool:
    counts_steps = names.step_rank(name) in (StepRank.UPDATES, StepRank.STEPS)
    return counts_steps or names.rate_rank(name) is RateRank.RATE
