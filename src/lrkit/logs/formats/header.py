"""Find the header of a table in text, and the mark that separates its cells."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lrkit import names
from lrkit.logs.formats import numbers

_MARKS = "\t;,|"  # that may separate cells, preferred first
HEADER_WITHIN = 200  # lines
_ROWS_BELOW = 5  # lines under a possible header, among which one must look like its row
_TITLE_LINES = 10  # a header that names no position or rate is looked for only this far down
_JUDGED_LINES = 30  # spread over those under a doubtful header
_COUNTED_CELLS = 50
_LONGEST_HEADER = 1 << 20
# A name with its value, as in "lr 1e-3" or "step: 10". A header holds no such pair.
_FREE_TEXT = re.compile(
    r"(?i)(\blr|learning.rate|loss)['\"]?[\s:=]+\[?\d+(\.\d|e-)"
    r"|\b(step|epoch|iter|lr)['\"]?\s*[:=]\s*\[?\d|\bepoch \d+:"
)
_MAY_BE_NUMBER = re.compile(r"\W*(\d|tensor|np\.|float)")

Row = list[str]


@dataclass(frozen=True)
class Header:
    """The line that names a table's columns: its index from 0, and its separator."""

    line: int
    separator: str
    has_index: bool = False  # whether the rows start with a cell that has no name


def find(lines: list[str], asked: Sequence[str]) -> Header | None:
    """The line that most looks like the header of a log; None if the lines are no table."""
    best, found = (-1, False, 0), None
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        if len(line) > _LONGEST_HEADER or (index and not re.search(r"[^\W\d_]{2}", line)):
            continue
        separator = _separator(line)  # the commas in the rows below may be decimal ones
        try:
            row, *below = split([line, *lines[index + 1 : index + 1 + _ROWS_BELOW]], separator)
        except csv.Error:
            continue
        columns = column_names(row, separator)
        if _FREE_TEXT.search(" ".join(map(names.metric_of, columns))):
            continue
        roles = count_roles(columns, asked)
        # pandas prints no name above its index, and aligns the other names on the right.
        has_index = separator == " " and line[:1] == " " and bool(below)
        has_index = (
            has_index and len(below[0]) == len(row) + 1 and len(lines[index + 1]) == len(line)
        )
        has_rows = any(_is_row(other, len(columns) + has_index, separator) for other in below)
        if roles == 2 and has_rows and not count_numbers(row):
            return Header(index, separator, has_index)
        score = roles, separator != " " or has_rows, len(row)
        # A name beside a number, as in "| learning rate | 3e-4 |", is a row of settings.
        may_be_header = not count_numbers(row) if roles else _may_follow_titles(lines, index)
        if may_be_header and score > best and _heads_most_lines(lines[index:], columns, separator):
            best, found = score, Header(index, separator)
    return found


def _may_follow_titles(lines: list[str], index: int) -> bool:
    """Whether a line that names no position or rate may still be a header, and not any line."""
    has_rows = not index or any(map(str.strip, lines[index + 1 : index + 1 + _ROWS_BELOW]))
    return index < _TITLE_LINES and has_rows and not lines[index].startswith(("[", "{"))


def _is_row(cells: Row, width: int, separator: str) -> bool:
    """Any sentence splits at spaces, so there the cells must not be names with their values."""
    is_sentence = separator == " " and _FREE_TEXT.search(" ".join(cells))
    return len(cells) == width and count_numbers(cells) > 1 and not is_sentence


def _separator(line: str) -> str:
    """The commonest mark outside quotes; spaces only if there is no other."""
    unquoted = re.sub(r'"[^"]*"', "", line.strip())
    mark = max(_MARKS, key=unquoted.count)
    return mark if mark in unquoted else " "


def _heads_most_lines(lines: list[str], header: Row, separator: str) -> bool:
    """Whether the lines under the first are rows of a table, and not sentences."""
    below = [line for line in lines[1:HEADER_WITHIN] if line.strip()]
    below = below[:: max(len(below) // _JUDGED_LINES, 1)]
    if not below:
        return len(lines) <= _ROWS_BELOW and (separator != " " or count_roles(header, ()) == 2)
    numeric = 0
    for line in below:
        cells = [cell.strip('" ') for cell in line.split(separator.strip(" ") or None)]
        is_row = count_numbers(cells) > 0
        if separator == " ":  # any sentence splits at spaces, so more must fit
            is_row = len(cells) == len(header) and count_numbers(cells) > len(cells) / 2
        if is_row and not _FREE_TEXT.search(line):
            numeric += 1
    return numeric > len(below) / 2


def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def column_names(row: Row, separator: str) -> Row:
    """Names that are trimmed, not empty and distinct."""
    if separator == " " and row[:1] == ["#"]:  # as numpy.savetxt writes it
        row = row[1:]
    header, count = [], Counter[str]()
    for place, cell in enumerate(row, 1):
        name = cell.strip() or f"column {place}"
        count[name] += 1
        header.append(name if count[name] == 1 else f"{name} ({count[name]})")
    return header


def count_numbers(row: Row) -> int:
    filled = [cell for cell in row if cell][:_COUNTED_CELLS]
    filled = [cell for cell in filled if _MAY_BE_NUMBER.match(cell)]  # parsing prose is slow
    return len([cell for cell in filled if not math.isnan(numbers.number_or_nan(cell))])


def count_roles(header: Row, asked: Sequence[str]) -> int:
    """How many of the two columns that a log needs, a position and a rate, the names offer."""
    offered = [ask for ask in asked if any(names.same(name, ask) for name in header)]
    if any(names.step_rank(name) is not None for name in header):
        offered.append("position")
    if any(names.rate_rank(name) is not None for name in header):
        offered.append("rate")
    return min(2, len(offered))
