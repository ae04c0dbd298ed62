"""A log that is one JSON document: a list of records, or a list for each column."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from lrkit import names
from lrkit.errors import ScheduleError
from lrkit.logs.formats import header, numbers, records
from lrkit.logs.formats.base import (
    HEAD_BYTES,
    Block,
    FileName,
    Format,
    LogFile,
    NotALogError,
    Note,
    PlannedLength,
    Wants,
)

MAX_RECORD = 16 << 20  # characters that are parsed in one piece
_TITLE_LINES = 10  # that may stand above the document
_SHOWN_CHARACTERS = 80
_CHART_COLUMNS = ("Wall time", "Step", "Value")  # of TensorBoard's download, which names none
_HISTORY = re.compile(r'"log_history"\s*:\s*\[')
_DOCUMENT = re.compile(r'^[ \t]*(\[\s*(\{|\[|\])|\{\s*["}])', re.MULTILINE)
_LIST_OF_RECORDS = re.compile(r"\[(?=\s*\{)")
_GAP = re.compile(r"[\s,]*")
_TOTALS = ("max_steps", "total_steps")
_TOTAL = re.compile(rf'"(?:{"|".join(_TOTALS)})"\s*:\s*"?([\d.eE+]+)')


class _NotWholeError(NotALogError):
    """A document is too long or too broken to be parsed in one piece."""


def _is_document(source: LogFile) -> bool:
    """Whether the file is JSON, and not console text that starts by printing its settings."""
    text = source.head_text
    start = _DOCUMENT.search(text)
    if not start or text.count("\n", 0, start.start()) > _TITLE_LINES:
        return False
    try:
        end = records.DECODER.raw_decode(text, start.start(1))[1]
    except (ValueError, RecursionError):
        return True  # it goes on beyond the head, or is broken, which the reader will say
    rest = text[end:].strip()
    return rest.startswith("{") or rest.count("\n") < _TITLE_LINES


def _is_trainer_state(source: LogFile) -> bool:
    return bool(_HISTORY.search(source.head_text))


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    with source.open_text() as text:
        head = text.read(HEAD_BYTES)
        document = _DOCUMENT.search(head)
        start = document.start(1) if document else 0
        opening = _HISTORY.search(head) or _LIST_OF_RECORDS.match(head, start)
        if not opening:
            head += text.read(MAX_RECORD)
            try:
                yield from _whole_document(head[start:], source.request.columns)
                return
            except _NotWholeError:  # then a list of records can still be read, a part at a time
                if not (opening := _LIST_OF_RECORDS.search(head, start)):
                    raise
        buffer, next_row = head[opening.end() :], 1
        while True:
            more = text.read(max(records.BLOCK_CHARACTERS, len(buffer)))
            parsed, buffer, has_ended = _leading_records(buffer + more)
            yield records.as_cells(parsed, next_row)
            next_row += len(parsed)
            if has_ended or not more or len(buffer) > MAX_RECORD:
                break
        if not has_ended:
            if "}" in buffer or len(buffer) > MAX_RECORD:
                shown = buffer[:_SHOWN_CHARACTERS]
                raise ScheduleError(f"record {next_row} is not valid JSON: {shown!r}. Mend it.")
            yield Note(f"The file ends early, after record {next_row - 1}.")
        rest = buffer + text.read(HEAD_BYTES)
        other = None if opening.re is _HISTORY else _LIST_OF_RECORDS.search(rest)
        if other and names.may_mention_rate(rest[other.end() :].partition("}")[0]):
            raise ScheduleError(
                "it holds several lists of rates, and is too long or not valid as a whole. "
                "Save each list in its own file."
            )
        if total := _TOTAL.search(head[: opening.end()] + rest):
            yield PlannedLength(numbers.number_or_nan(total[1]))


def _leading_records(buffer: str) -> tuple[list[Any], str, bool]:
    """The whole records at the start of the buffer, the rest, and whether the list has ended."""
    end = _after_gap(buffer, 0)
    last_brace = buffer.rfind("}") + 1
    parsed = records.parse_many(buffer[end:last_brace])
    if parsed:
        end = _after_gap(buffer, last_brace)
    with suppress(ValueError):  # one by one, if that brace is inside a record or after the list
        while True:
            record, after = records.DECODER.raw_decode(buffer, end)
            parsed.append(record)
            end = _after_gap(buffer, after)
    return parsed, buffer[end:], buffer.startswith("]", end)


def _after_gap(buffer: str, start: int) -> int:
    gap = _GAP.match(buffer, start)
    assert gap is not None  # it matches the empty text too
    return gap.end()


def _whole_document(text: str, asked: Sequence[str]) -> Iterator[Block]:
    """An object with lists in it, TensorBoard's download, or indented records one after another."""
    if len(text) > MAX_RECORD:
        raise _NotWholeError(
            f"JSON that is no list of records may have {MAX_RECORD >> 20} MB at most. "
            "Save it as CSV or JSON Lines."
        )
    try:
        document, end = records.DECODER.raw_decode(text)
    except ValueError as error:
        raise _NotWholeError(f"it is not valid JSON: {error}.") from None
    later, rest, _ = _leading_records(text[end:])
    if later:
        yield records.as_cells([document, *later], 1)
        if "{" in rest:
            yield Note(f"What follows record {len(later) + 1} is not valid JSON.")
    elif isinstance(document, list):
        rows = [row for row in document if len(numbers.items(row)) == len(_CHART_COLUMNS)]
        yield records.as_cells([dict(zip(_CHART_COLUMNS, row, strict=False)) for row in rows], 1)
    else:
        yield from _in_object(document, asked)


def _in_object(document: records.Record, asked: Sequence[str]) -> Iterator[Block]:
    """Lists of records, of which each with rates is a run; or else a list for each column."""
    flat = dict(records.flattened(_without_row_labels(document)))
    lists = {name: items for name, items in flat.items() if _are_records(items)}
    roles = {
        name: header.count_roles([*records.as_cells(lists[name], 1).names], asked) for name in lists
    }
    most = max(roles.values(), default=0)
    columns = [name for name in flat if isinstance(flat[name], list) and name not in lists]
    if not lists or header.count_roles(columns, asked) > most:
        yield records.lists_as_columns({name: flat[name] for name in columns})
        return
    runs = [name for name in lists if roles[name] == most]
    runs = [name for name in runs if not names.is_validation(name)] or runs
    if len(runs) > 1 and most == 2:
        labelled = [
            {"run": run} | row for run in runs for row in lists[run] if isinstance(row, dict)
        ]
        yield records.as_cells(labelled, 1)
    else:
        yield records.as_cells(lists[runs[0]], 1)
    if total := next((flat[name] for name in flat if name.rpartition("/")[2] in _TOTALS), None):
        yield PlannedLength(numbers.number_or_nan(total))


def _are_records(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict)


def _without_row_labels(document: records.Record) -> records.Record:
    """pandas writes a column, or all the records, as an object with the keys "0", "1" and so on."""

    def listed(value: Any) -> Any:
        is_labelled = isinstance(value, dict) and value and all(map(str.isdecimal, value))
        return list(value.values()) if is_labelled else value

    if isinstance(rows := listed(document), list):
        return {"rows": rows}
    return {name: listed(value) for name, value in document.items()}


CHECKPOINT_STATE = FileName(r"checkpoint-\d+/trainer_state\.json", rank=30, is_proof=True)
_STATE_FILES = (
    FileName(r"trainer_state\.json", rank=10, is_proof=True),
    CHECKPOINT_STATE,  # older than a log beside it
)
_JSON_FILES = (
    FileName(r"[^/]*(log|history|metrics|scalars|trainer_state)[^/]*\.json", rank=80),
    FileName(r"\d[\d_]+\.json", rank=110, handicap=5),
    # A log that was renamed for its model. The names left out are those of a saved model's files.
    FileName(
        r"(?![^/]*(config|token|vocab|index|args|hparams|lrkit))[^/]*\.json", rank=120, handicap=10
    ),
)
TRAINER_STATE = Format("transformers", _is_trainer_state, _blocks, "record", b"}", _STATE_FILES)
JSON = Format("JSON", _is_document, _blocks, "record", b"}", _JSON_FILES)
