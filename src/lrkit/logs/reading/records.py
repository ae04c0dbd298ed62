"""Logs in JSON: one record a line, or a list of records as in `trainer_state.json`."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any, TextIO

import numpy as np
import orjson

from lrkit.errors import ScheduleError
from lrkit.logs.reading import names, numbers
from lrkit.logs.reading.table import NotALogError, Table

_HEAD = 1 << 20
_BLOCK = 1 << 18  # characters; parsed a block at a time, a long log takes little memory
_MAX_RECORD = 16 << 20
_MAX_DEPTH = 8
_DOWNLOAD = ("Wall time", "Step", "Value")
_DECODER = json.JSONDecoder()
_HISTORY = re.compile(r'"log_history"\s*:\s*\[')
_DOCUMENT = re.compile(r'^(\[\s*[\[{\]]|\{\s*["}])', re.MULTILINE)
_LINE = re.compile(r"""^[^\n{"]*\{ *["'].*\}[ ,\t]*$""", re.MULTILINE)
_LIST = re.compile(r"\[(?=\s*\{)")
_GAP = re.compile(r"[\s,]*")
_TOTAL = re.compile(r'"(?:max_steps|total_steps)"\s*:\s*"?([\d.eE+]+)')

Record = dict[str, Any]


def is_json(head: str) -> bool:
    # One record among plain lines is a comment above a table.
    return bool(_HISTORY.search(head) or _DOCUMENT.search(head) or len(_LINE.findall(head)) > 1)


def load(text: TextIO, table: Table) -> None:
    head = text.read(_HEAD)
    document, line = _DOCUMENT.search(head), _LINE.search(head)
    history = _HISTORY.search(head)
    if history:
        table.source = "transformers"
        _load_list(head, history.end(), text, table)
    elif (
        document
        and head[document.start()] == "["
        and (start := _LIST.match(head, document.start()))
    ):
        _load_list(head, start.end(), text, table)
    elif line and (not document or _LINE.search(head, line.end()) or not _has_lists(line[0])):
        text.seek(0)
        _load_lines(text, table)
    elif document and (start := _LIST.search(head, document.start())):
        _load_list(head, start.end(), text, table)
    else:
        _load_document(head[document.start() if document else 0 :] + text.read(_MAX_RECORD), table)


def _has_lists(line: str) -> bool:
    return bool(re.search(r":\s*\[", line))


def _load_lines(text: TextIO, table: Table) -> None:
    table.source, first, skipped = "JSON Lines", 1, []
    while lines := text.readlines(_BLOCK):
        records = _many(",".join(lines))
        if len(records) != len(lines):
            records = list(map(_line, lines))
            pairs = enumerate(zip(lines, records, strict=True), first)
            skipped += [number for number, (line, got) in pairs if got is None and "{" in line]
        _add(records, first, table)
        first += len(lines)
    if skipped == [first - 1]:
        table.notes.append(f"Line {skipped[0]} looks half written and is left out.")
    elif skipped:
        table.notes.append(
            f"Lines that are not valid JSON are left out: {len(skipped)}, first line {skipped[0]}."
        )


def _line(line: str) -> Any:
    """The record on a line, after any prefix that a logger gave it; None if there is none."""
    start = line.find("{")
    if start < 0:
        return None
    with suppress(ValueError):
        return _DECODER.raw_decode(line, start)[0]
    # transformers prints its records as Python does.
    spelling = {"'": '"', "nan": "NaN", "inf": "Infinity", "None": "null"}
    spelling |= {"True": "true", "False": "false"}
    line = re.sub(r"'|\b(nan|inf|None|True|False)\b", lambda word: spelling[word[0]], line[start:])
    with suppress(ValueError):
        return _DECODER.raw_decode(re.sub(r",\s*\}", "}", line))[0]
    return None


def _load_list(head: str, start: int, text: TextIO, table: Table) -> None:
    """Read the list whose first record begins at `start`, and the run's length around it."""
    table.source, table.row_name = table.source or "JSON", "record"
    buffer, first = head[start:], 1
    while True:
        more = text.read(max(_BLOCK, len(buffer)))
        records, buffer, closed = _take(buffer + more)
        _add(records, first, table)
        first += len(records)
        if closed or not more or len(buffer) > _MAX_RECORD:
            break
    if not closed:
        if "}" in buffer or len(buffer) > _MAX_RECORD:
            raise ScheduleError(f"record {first} is not valid JSON: {buffer[:80]!r}. Mend it.")
        table.notes.append(f"The file ends early, after record {first - 1}.")
    if total := _TOTAL.search(head[:start] + buffer + text.read(_HEAD)):
        table.set_total(numbers.number_or_nan(total[1]))


def _take(buffer: str) -> tuple[list[Any], str, bool]:
    """The whole records at the start of the buffer, the rest, and whether the list has ended."""
    start = _after_gap(buffer, 0)
    cut = buffer.rfind("}") + 1
    records = _many(buffer[start:cut])
    end = _after_gap(buffer, cut) if records else start
    with suppress(ValueError):  # one by one, if the cut fell inside a record or after the list
        while True:
            record, after = _DECODER.raw_decode(buffer, end)
            records.append(record)
            end = _after_gap(buffer, after)
    return records, buffer[end:], buffer.startswith("]", end)


def _after_gap(buffer: str, start: int) -> int:
    gap = _GAP.match(buffer, start)
    return gap.end() if gap else start


def _many(text: str) -> list[Any]:
    """Records separated by commas; none if anything else is there."""
    # orjson is several times as fast, but knows no NaN.
    for loads in (orjson.loads, json.loads):
        with suppress(ValueError):
            return list(loads(f"[{text}]"))
    return []


def _load_document(text: str, table: Table) -> None:
    """A list for each column, TensorBoard's download, or indented records one after another."""
    table.source, table.row_name = "JSON", "record"
    if len(text) > _MAX_RECORD:
        raise ScheduleError(
            f"JSON that is no list of records may have {_MAX_RECORD >> 20} MB at most. "
            "Save it as CSV or JSON Lines."
        )
    try:
        document = _DECODER.raw_decode(text)[0]
    except json.JSONDecodeError as error:
        raise ScheduleError(f"it is not valid JSON: {error}.") from None
    documents, rest, _ = _take(text)
    if len(documents) > 1:
        _add(documents, 1, table)
        if "{" in rest:
            table.notes.append(f"What follows record {len(documents)} is not valid JSON.")
    elif isinstance(document, list):
        rows = [row for row in document if isinstance(row, list) and len(row) == len(_DOWNLOAD)]
        _add([dict(zip(_DOWNLOAD, row, strict=True)) for row in rows], 1, table)
    else:
        _add_lists(dict(_flat(document)), table)


def _add_lists(document: Record, table: Table) -> None:
    lists = {name: cells for name, cells in document.items() if isinstance(cells, list) and cells}
    if not lists:
        raise NotALogError("it holds settings, not a log: no list of steps or records.")
    sizes = {name: len(cells) for name, cells in lists.items() if _is_axis(name)}
    if len(set(sizes.values())) > 1:
        raise ScheduleError(f"its lists {names.listing(sizes)} differ in length.")
    size = max(sizes.values() or map(len, lists.values()), default=0)
    # A shorter list, such as a validation loss, belongs to steps that the file does not give.
    header = [name for name in lists if len(lists[name]) == size]
    table.add(np.arange(1, size + 1), header, lists.__getitem__)


def _is_axis(name: str) -> bool:
    return names.rate_rank(name) == 0 or names.step_rank(name) in (0, 1)


def _add(items: list[Any], first: int, table: Table) -> None:
    if not items:
        return
    records: list[Record] = items
    if set(map(type, items)) != {dict}:
        records = [item if isinstance(item, dict) else {} for item in items]
    sample = _sample(records)
    if any(isinstance(value, dict) for value in sample.values()):
        records = [dict(_flat(record)) for record in records]
        sample = _sample(records)
    rows = np.arange(first, first + len(records))
    table.add(rows, list(sample), lambda name: list(map(dict.get, records, repeat(name))))


def _sample(records: list[Record]) -> Record:
    """Every key, with a value that it takes; one that is not null, if there is any."""
    sample: Record = {}
    deque(map(sample.update, records), maxlen=0)  # a loop at the speed of C
    for key in [key for key in sample if sample[key] is None]:
        sample[key] = next(filter(None, map(dict.get, records, repeat(key))), None)
    return sample


def _flat(record: Record, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield prefix + key, value
        elif depth < _MAX_DEPTH:
            yield from _flat(value, f"{prefix}{key}/", depth + 1)
