"""What a format is given, and what it gives back."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from lrkit.errors import ScheduleError
from lrkit.logs.log import Floats, Indices

HEAD_BYTES = 1 << 20  # the start of a file, by which its format is recognised
_BINARY_WITHIN = 1000  # characters; binary files show NULs and invalid bytes this early


class NotALogError(ScheduleError):
    """The file holds no learning rates in this format. Another format or file may."""


@dataclass(frozen=True)
class Request:
    """What the user said about a log: the keywords of `read`."""

    step: str | None = None
    lr: str | None = None
    loss: str | None = None
    pattern: re.Pattern[str] | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns that were asked for."""
        return [name for name in (self.step, self.lr, self.loss) if name is not None]


@dataclass(frozen=True, eq=False)
class Source:
    """A file to read.

    Args:
        path: Where the user has it.
        content: An ordinary file with its unpacked bytes; often the same as `path`.
        head: The first of those bytes.
        request: What the user said about it.
    """

    path: Path
    content: Path
    head: bytes
    request: Request

    @cached_property
    def head_text(self) -> str:
        """The head as text, with every kind of line end as a newline."""
        text = self.head.decode(json.detect_encoding(self.head), errors="replace")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    @property
    def is_text(self) -> bool:
        start = self.head_text[:_BINARY_WITHIN]
        return not ("\0" in start and "\ufffd" in start)

    def open_text(self) -> TextIO:
        return self.content.open(encoding=json.detect_encoding(self.head), errors="replace")


@dataclass(frozen=True)
class Cells:
    """Rows of a table: their numbers, the columns' names, and a way to get a column's cells."""

    rows: Indices
    names: Sequence[str]
    column: Callable[[str], Sequence[Any]]


@dataclass(frozen=True)
class Numbers:
    """Values of one column that are numbers already.

    Args:
        name: The column.
        rows: The rows that hold a value, rising.
        values: The values.
        zero: How a 0 among them was spelled, if there is one.
        has_point: Whether the first was written with a decimal point, as 1.0 is.
    """

    name: str
    rows: Indices
    values: Floats
    zero: str = ""
    has_point: bool = False


@dataclass(frozen=True, eq=False)
class LineKind:
    """Lines of free text that differ only in their numbers.

    Args:
        names: The names of those numbers, from left to right.
        example: One of the lines.
        is_validation: Whether the words say that it reports on validation, not on training.
    """

    names: tuple[str, ...]
    example: str
    is_validation: bool = False


@dataclass(frozen=True)
class Lines:
    """The kind of each line of free text: line `rows[i]` is of the kind `kinds[places[i]]`."""

    rows: Indices
    places: Indices
    kinds: Sequence[LineKind]


@dataclass(frozen=True)
class Note:
    """A sentence for the user, such as what had to be left out."""

    text: str


@dataclass(frozen=True)
class PlannedLength:
    """The run's length in steps, where the file states it outside its rows."""

    steps: float


@dataclass(frozen=True)
class Rollback:
    """The run went back to `step` just before `row`, so earlier rows from that step on are void."""

    row: int
    step: float


@dataclass(frozen=True)
class Text:
    """Text that a binary log stores under a name, such as the run's settings."""

    name: str
    text: str


Block = Cells | Numbers | Lines | Note | PlannedLength | Rollback | Text
Wants = Callable[[str], bool]


@dataclass(frozen=True)
class Format:
    """One way in which logs are written.

    Args:
        name: What messages call it.
        recognises: Whether a file seems to be in this format, judged by its head.
        blocks: Reads the file, a part at a time. Its second argument tells whether a column of
            some name is of any use, so that the rest need not be parsed.
        row_name: What messages call a row.
        row_end: The byte that ends a row, by which rows are counted and measured against the
            limits before parsing starts. None for a binary format.
    """

    name: str
    recognises: Callable[[Source], bool]
    blocks: Callable[[Source, Wants], Iterator[Block]]
    row_name: str = "line"
    row_end: bytes | None = b"\n"
