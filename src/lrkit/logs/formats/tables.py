"""Tables in text: CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import TextIO

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError
from lrkit.logs.formats import header
from lrkit.logs.formats.base import (
    LIKELY_STEM,
    Block,
    Cells,
    FileName,
    Format,
    LogFile,
    Note,
    Wants,
)
from lrkit.logs.formats.header import Header, Row
from lrkit.logs.formats.last_row import is_cut

_BLOCK_CELLS = 8000  # small blocks stay in the processor's cache
_FEWEST_BLOCK_ROWS = 100
_HELD_BACK = 8  # rows of each block, so that the file's last row is seen beside its neighbours
_LAST_ROWS = 50  # among these, a table with one value a row has the last row's metric again
_MOST_MERGED_LINES = 3  # in a block; more lines with too many cells are a fault of the header
_MOST_MERGED_SHARE = 0.1
_WIDEST_CHARACTER = 4  # bytes, in UTF-32


@lru_cache(maxsize=1)  # the three formats below ask in turn
def _header(source: LogFile) -> Header | None:
    if not source.is_text:
        return None
    lines = source.head_text.split("\n", 2 * header.HEADER_WITHIN)[: 2 * header.HEADER_WITHIN]
    return header.find(lines, source.request.columns)


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    found = _header(source)
    assert found is not None
    with source.open_text() as text:
        try:
            yield from _Reader(text, found, source.request.columns).blocks()
        except csv.Error as error:
            raise ScheduleError(f"it is no table: {error}. Is a quote left open?") from None


class _Reader:
    """Reads the rows under a header, and follows the header if it changes."""

    def __init__(self, text: TextIO, found: Header, asked: Sequence[str]) -> None:
        self.text, self.separator, self.asked = text, found.separator, asked
        self.rows = header.split(islice(text, found.line, None), self.separator)
        self.names = header.column_names([""] * found.has_index + next(self.rows), self.separator)
        self.next_line = found.line + 2  # counted from 1, below the header

    def blocks(self) -> Iterator[Block]:
        yield Cells(np.empty(0, np.intp), self.names, lambda name: [])
        if not header.count_roles(self.names, self.asked):
            return  # the names are enough to say what is missing
        block: list[Row] = []
        while more := list(islice(self.rows, _BLOCK_CELLS // len(self.names) + _FEWEST_BLOCK_ROWS)):
            yield from self._parts(block[:-_HELD_BACK])
            block = block[-_HELD_BACK:] + more
        last_line = self.next_line + len(block) - 1
        if block and block[-1] and re.search(r"\n.+\n\Z", block[-1][-1]):
            raise ScheduleError(f"line {last_line} opens a quote that never closes.")
        if block and not self._ends_a_line() and is_cut(block[-_LAST_ROWS:], self.names):
            yield Note(f"Line {last_line} looks half written and is left out.")
            block.pop()
        yield from self._parts(block)

    def _ends_a_line(self) -> bool:
        """Whether what has been read ends in a line end. A live log may have grown since."""
        raw = self.text.buffer
        raw.seek(max(0, raw.tell() - _WIDEST_CHARACTER))
        return raw.read(_WIDEST_CHARACTER).rstrip(b"\0").endswith((b"\n", b"\r"))

    def _parts(self, block: list[Row]) -> Iterator[Block]:
        """A run that resumes may write its header again, and not always the same one."""
        start = 0
        for place in self._headers_in(block):
            yield from self._cells(block[start:place])
            self.names = header.column_names(block[place], self.separator)
            self.next_line += 1
            start = place + 1
        yield from self._cells(block[start:])

    def _headers_in(self, block: list[Row]) -> list[int]:
        if max(block, default=[]) < [":"]:  # no row starts with a letter
            return []
        positions = {name for name in self.names if names.step_rank(name) is not None}
        positions.update(self.asked)
        return [
            place
            for place, row in enumerate(block)
            if not positions.isdisjoint(row)
            and header.count_roles(row, self.asked) == 2
            and not header.count_numbers(row)
        ]

    def _cells(self, block: list[Row]) -> Iterator[Block]:
        if not block:
            return
        width = len(self.names)
        if set(map(len, block)) != {width}:
            block = [[] if row and row[0].startswith(("#", "//")) else row for row in block]
            block = [_without_doubled_marks(row, width) for row in block]
            for place, note in self._merged_lines(block):
                block[place] = []
                yield note
            block = [row + [""] * (width - len(row)) for row in block]
        getters = {name: itemgetter(place) for place, name in enumerate(self.names)}
        rows = np.arange(self.next_line, self.next_line + len(block))
        yield Cells(rows, self.names, lambda name: list(map(getters[name], block)))
        self.next_line += len(block)

    def _merged_lines(self, block: list[Row]) -> Iterator[tuple[int, Note]]:
        """Lines with too many cells: a crash leaves half a line, and the restart appends to it."""
        width = len(self.names)
        wide = [place for place, row in enumerate(block) if "".join(row[width:]).strip()]
        for place in wide:
            line = self.next_line + place
            fault = f"{line} has {len(block[place])} cells, but the header has {width}"
            if len(wide) > min(_MOST_MERGED_LINES, _MOST_MERGED_SHARE * len(block)):
                raise ScheduleError(
                    f"line {fault}. Name every column; with decimal commas, separate cells by ';'."
                )
            yield place, Note(f"Line {fault}, so it is left out.")


def _without_doubled_marks(row: Row, width: int) -> Row:
    """A row that is too wide by just its empty cells has separators that were written twice."""
    if len(row) > width and row[-1] and len(row) - row.count("") == width:
        return [cell for cell in row if cell]
    return row


def _format(name: str, separators: str, *files: FileName) -> Format:
    def recognises(source: LogFile) -> bool:
        found = _header(source)
        return found is not None and found.separator in separators

    return Format(name, recognises, _blocks, files=files)


CSV = _format(
    "CSV",
    ",;",
    FileName(r"metrics\.csv", rank=40, is_proof=True),
    FileName(rf"{LIKELY_STEM}\.(csv|tsv)", rank=70),
    FileName(r"[^/]*\.(csv|tsv)", rank=90),
)
TSV = _format("TSV", "\t")
ALIGNED = _format("table", "| ")
