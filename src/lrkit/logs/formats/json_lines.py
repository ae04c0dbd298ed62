"""JSON with one record a line. Records after a logger's prefix are read as console text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lrkit import names
from lrkit.logs.formats import records
from lrkit.logs.formats.base import (
    LIKELY_STEM,
    Block,
    FileName,
    Format,
    LogFile,
    NotALogError,
    Note,
    Wants,
)

_RECORD = re.compile(r'[ \t]*\{ *".*\}[ ,\t]*')
_LIST_OF_RECORDS = re.compile(r":\s*\[\s*\{|^\s*\[\s*\{")
_LIST = re.compile(r":\s*\[")
_JUDGED_LINES = 2000


def _recognises(source: LogFile) -> bool:
    text = source.head_text
    lines = [line for line in text.split("\n", _JUDGED_LINES)[:_JUDGED_LINES] if line.strip()]
    whole = [line for line in lines if _RECORD.fullmatch(line)]
    if not whole:
        return False
    if len(lines) == 1:
        return not _LIST.search(lines[0])  # with lists in it, it is a document on one line
    if _LIST_OF_RECORDS.search(text[: text.index(whole[0]) + len(whole[0])]) and (
        whole[0] != lines[0]
    ):
        return False  # the lines are the items of a list
    # Other output may stand between the records, as long as the rates are in the records.
    with_rates = list(filter(names.may_mention_rate, lines))
    if len(whole) == 1 or not with_rates:
        return len(whole) >= len(lines) / 2
    return len(list(filter(names.may_mention_rate, whole))) >= len(with_rates) / 2


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    next_line, record_count, broken = 1, 0, []
    with source.open_text() as text:
        while lines := text.readlines(records.BLOCK_CHARACTERS):
            parsed = records.parse_many(",".join(lines))
            if len(parsed) != len(lines):
                parsed = list(map(_record_on, lines))
                for number, (line, record) in enumerate(zip(lines, parsed, strict=True), next_line):
                    if record is None and "{" in line:
                        broken.append(number)
            yield records.as_cells(parsed, next_line)
            next_line += len(lines)
            record_count += len(parsed) - parsed.count(None)
    if record_count == 1:
        raise NotALogError(
            "it holds only one record: a summary or settings, or a run that has only just begun."
        )
    if broken == [next_line - 1]:
        yield Note(f"Line {broken[0]} looks half written and is left out.")
    elif broken:
        yield Note(
            f"Lines that are not valid JSON are left out: {len(broken)}, first line {broken[0]}."
        )


def _record_on(line: str) -> Any:
    """The record on a line, after any prefix; None if there is none."""
    start = line.find("{")
    if start < 0:
        return None
    with suppress(ValueError):
        return records.DECODER.raw_decode(line, start)[0]
    with suppress(ValueError):  # as people and format strings write it
        mended = re.sub(r",\s*\}", "}", line[start:]).replace(": nan", ": NaN")
        return records.DECODER.raw_decode(mended.replace(": inf", ": Infinity"))[0]
    return None


_FILES = (
    FileName(r"trainer_log\.jsonl", rank=20, is_proof=True),
    FileName(rf"{LIKELY_STEM}\.(jsonl|ndjson)", rank=70),
    FileName(r"[^/]*\.(jsonl|ndjson)", rank=90),
)
JSON_LINES = Format("JSON Lines", _recognises, _blocks, files=_FILES)
