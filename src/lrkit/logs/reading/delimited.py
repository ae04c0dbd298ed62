"""Tables in text: CSV, TSV and their relatives."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import TextIO

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.reading import names, numbers
from lrkit.logs.reading.table import NotALogError, Table
from lrkit.logs.reading.tail import is_cut

_SEPARATORS = {"\t": "TSV", ";": "CSV", ",": "CSV", "|": "table", " ": "table"}
_HEADER_WITHIN = 200  # lines
_FREE_TEXT = re.compile(r"(?i)(\blr|learning.rate)[\s:=]+\d+(\.\d|e-)")
_BLOCK_CELLS = 8000

Row = list[str]


def load(text: TextIO, table: Table) -> None:
    number, separator = _find_header(list(islice(text, _HEADER_WITHIN)), table)
    text.seek(0)
    table.source = _SEPARATORS[separator]
    reader = _split(islice(text, number, None), separator)
    try:
        header = _header(next(reader), separator)
        if _FREE_TEXT.search(" ".join(map(names.metric_of, header))):
            raise NotALogError(
                f"line {number + 1} is free text, with names and numbers mixed. Give a table "
                "with a header such as 'step,lr', or JSON Lines."
            )
        number += 2
        if not _roles(header, table):  # the names are enough to say what is missing
            reader = iter(())
        block: list[Row] = []
        # The last rows are held back, so that the file's last one is seen beside its neighbours.
        while more := list(islice(reader, _BLOCK_CELLS // len(header) + 100)):
            header = _add(block[:-8], number, header, separator, table)
            number, block = number + len(block[:-8]), block[-8:] + more
    except csv.Error as error:
        raise ScheduleError(f"it is no table: {error}. Is a quote left open?") from None
    last = number + len(block) - 1
    if block and block[-1] and re.search(r"\n.+\n\Z", block[-1][-1]):
        raise ScheduleError(f"line {last} opens a quote that never closes.")
    if block and not _ends_a_line(text) and is_cut(block[-50:], header):
        table.notes.append(f"Line {last} looks half written and is left out.")
        block.pop()
    _add(block, number, header, separator, table)


def _ends_a_line(text: TextIO) -> bool:
    """Whether what has been read ends in a line end. A live log may have grown since."""
    text.buffer.seek(max(0, text.buffer.tell() - 4))
    return text.buffer.read(4).rstrip(b"\0").endswith((b"\n", b"\r"))


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _header(row: Row, separator: str) -> Row:
    """Names that are trimmed, not empty and distinct."""
    if separator == " " and row[:1] == ["#"]:  # as numpy.savetxt writes it
        row = row[1:]
    header, count = [], Counter[str]()
    for place, cell in enumerate(row, 1):
        name = cell.strip() or f"column {place}"
        count[name] += 1
        header.append(name if count[name] == 1 else f"{name} ({count[name]})")
    return header


def _find_header(lines: list[str], table: Table) -> tuple[int, str]:
    """The line that most looks like the header of a log, and its separator."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    best, found = (-1, False, 0), (0, ",")
    for number, line in enumerate(lines):
        if number and not re.search(r"[^\W\d_]{2}", line):
            continue
        try:
            # The header alone decides: the commas in the rows below may be decimal ones.
            separator = sniffer.sniff(line.strip()[:1000], "".join(_SEPARATORS)).delimiter
            row, *below = _split([line, *lines[number + 1 : number + 6]], separator)
        except csv.Error:
            continue
        fits = any(len(other) == len(row) and _count_numbers(other[:50]) > 1 for other in below)
        score = _roles(_header(row, separator), table), separator != " " or fits, len(row)
        if score > best:
            best, found = score, (number, separator)
        if score[0] == 2 and fits:
            return number, separator
    return found


def _count_numbers(row: Row) -> int:
    return sum(not math.isnan(numbers.number_or_nan(cell)) for cell in row)


def _roles(header: Row, table: Table) -> int:
    """How many of a step and a rate the names offer."""
    asked = sum(any(names.same(name, ask) for name in header) for ask in table.asked)
    step = any(names.step_rank(name) is not None for name in header)
    rate = any(names.rate_rank(name) is not None for name in header)
    return min(2, asked + step + rate)


def _add(block: list[Row], first: int, header: Row, separator: str, table: Table) -> Row:
    """Add rows that start at line `first`; return the header in force after them."""
    start = 0
    for place in _headers_in(block, header, table):
        _add_rows(block[start:place], first + start, header, table)
        header, start = _header(block[place], separator), place + 1
    _add_rows(block[start:], first + start, header, table)
    return header


def _headers_in(block: list[Row], header: Row, table: Table) -> list[int]:
    """A run that resumes may write its header again, and not always the same one."""
    if max(block, default=[]) < [":"]:  # no row starts with a letter
        return []
    clocks = {name for name in header if names.step_rank(name) is not None} | {*table.asked}
    return [
        place
        for place, row in enumerate(block)
        if not clocks.isdisjoint(row) and _roles(row, table) == 2 and not _count_numbers(row)
    ]


def _add_rows(block: list[Row], first: int, header: Row, table: Table) -> None:
    if not block:
        for name in header:
            table.wants(name)
        return
    if set(map(len, block)) != {len(header)}:
        block = _fitted(block, first, len(header), table)
    places = {name: itemgetter(place) for place, name in enumerate(header)}
    rows = np.arange(first, first + len(block))
    table.add(rows, header, lambda name: list(map(places[name], block)))


def _fitted(block: list[Row], first: int, width: int, table: Table) -> list[Row]:
    """Pad short rows, and blank comments and the odd line that a crash ran into the next."""
    block = [[] if row and row[0].startswith(("#", "//")) else row for row in block]
    wide = [place for place, row in enumerate(block) if "".join(row[width:]).strip()]
    for place in wide:
        fault = f"{first + place} has {len(block[place])} cells, but the header has {width}"
        if len(wide) > min(3, len(block) / 10):
            raise ScheduleError(
                f"line {fault}. Name every column; with decimal commas, separate cells by ';'."
            )
        table.notes.append(f"Line {fault}, so it is left out.")
        block[place] = []
    return [row + [""] * (width - len(row)) for row in block]
