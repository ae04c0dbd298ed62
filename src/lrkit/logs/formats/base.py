"""What a format is given, and what it gives back."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from lrkit import decoding, names
from lrkit.errors import ScheduleError, option
from lrkit.logs.log import Floats, Indices

HEAD_BYTES = 1 << 20  # the start of a file, by which its format is recognised
LIKELY_STEM = r"[^/]*(log|history|metrics|results|summary|progress)[^/]*"  # of a log's name
MAX_ROWS = 10_000_000
SQLITE_SIGNATURE = b"SQLite format 3\0"
_RUNS_SHOWN = 30
_BINARY_WITHIN = 1000  # characters; binary files show NULs and invalid bytes this early


class NotALogError(ScheduleError):
    """The file holds no learning rates in this format. Another format or file may."""


class RunChoiceError(ScheduleError):
    """A log holds several runs, and none was asked for. `runs` has their names."""

    files: tuple[Path, ...] = ()  # that hold them

    def __init__(self, runs: Sequence[str]) -> None:
        super().__init__(runs)
        self.runs = tuple(runs)

    def __str__(self) -> str:
        listed = names.listing(self.runs, _RUNS_SHOWN)
        return f"it holds {len(self.runs)} runs. Pick one with {option('run')}: {listed}."


@dataclass(frozen=True)
class ReadRequest:
    """What the user said about a log: the keywords of `read`."""

    step: str | None = None
    lr: str | None = None
    loss: str | None = None
    pattern: re.Pattern[str] | None = None
    run: str | None = None
    needs_rate: bool = True
    is_by_loss: bool = False  # whether a loss stands in for the rate, in a log that has none

    @property
    def columns(self) -> list[str]:
        """The names of the columns that were asked for."""
        return [name for name in (self.step, self.lr, self.loss) if name is not None]

    def run_among(self, runs: Sequence[str], ids: Sequence[str] = ()) -> str:
        """The name of the run that was asked for by its name or its id, or else of the only one."""
        if self.run not in runs and self.run in ids:
            return runs[ids.index(self.run)]
        if self.run is None and len(runs) > 1:
            raise RunChoiceError(runs)
        if self.run is None:
            return runs[0]
        if self.run not in runs:
            listed = names.listing(runs, _RUNS_SHOWN)
            others = f"only {listed}" if any(runs) else "but one run with no name"
            raise NotALogError(f"it holds no run named {self.run!r}, {others}.")
        return self.run


@dataclass(frozen=True, eq=False)
class LogFile:
    """A file to read.

    Args:
        path: Where the user has it.
        content: An ordinary file with its unpacked bytes; often the same as `path`.
        head: The first of those bytes.
        request: What the user said about it.
        subfolder: The name of its folder, if the log has files in the folder above too.
        run_id: In a database, the run to read.
    """

    path: Path
    content: Path
    head: bytes
    request: ReadRequest
    subfolder: str = ""
    run_id: str = ""

    @cached_property
    def head_text(self) -> str:
        """The head as text, with every kind of line end as a newline."""
        return decoding.decoded(self.head).replace("\r\n", "\n").replace("\r", "\n")

    @property
    def is_text(self) -> bool:
        start = self.head_text[:_BINARY_WITHIN]
        return not (("\0" in start and "\ufffd" in start) or self.head.startswith(SQLITE_SIGNATURE))

    def open_text(self) -> TextIO:
        return decoding.open_text(self.content)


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

    @staticmethod
    def of_damage(source: LogFile, unread_bytes: int) -> "Note":
        return Note(
            f"The last {unread_bytes:,} bytes of {source.path.name!r} are half written or "
            "damaged, and left out."
        )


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
class StoredText:
    """Text that a binary log stores under a name, such as the run's settings."""

    name: str
    text: str


@dataclass(frozen=True)
class TrackedRun:
    """The config that a tracker stored with the rows, and its name and id for the run."""

    settings: dict[str, Any] | None
    name: str = ""
    run_id: str = ""


Block = Cells | Numbers | Lines | Note | PlannedLength | Rollback | StoredText | TrackedRun
Wants = Callable[[str], bool]


@dataclass(frozen=True)
class FileName:
    """A name by which a log is found in a folder.

    Args:
        pattern: A regular expression for the end of the path, from the start of one of its parts,
            in lower case and without .gz or the like.
        rank: Of files in one folder, those of the lowest rank are tried first. A file has the
            name of the lowest rank that matches it.
        is_joined: Whether all such files of a run together make one log.
        is_proof: Whether such a file shows that its folder is one run's, and not a sweep's.
        handicap: How many folders deeper another log may lie, and still be preferred.
    """

    pattern: str
    rank: int
    is_joined: bool = False
    is_proof: bool = False
    handicap: int = 0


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
        files: The names that such files have. Their content alone decides the format.
        runs: For a database, lists its runs: the `run_id` of each, under a name of its own.
    """

    name: str
    recognises: Callable[[LogFile], bool]
    blocks: Callable[[LogFile, Wants], Iterator[Block]]
    row_name: str = "line"
    row_end: bytes | None = b"\n"
    files: tuple[FileName, ...] = ()
    runs: Callable[[LogFile], Mapping[str, str]] | None = None
