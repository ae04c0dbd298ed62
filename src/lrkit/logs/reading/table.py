"""The columns of a log that may matter, gathered from a format's blocks."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError
from lrkit.logs.formats import numbers
from lrkit.logs.formats.base import (
    Block,
    Cells,
    Format,
    LineKind,
    Lines,
    Note,
    Numbers,
    PlannedLength,
    ReadRequest,
    Rollback,
    StoredText,
    TrackedRun,
)
from lrkit.logs.log import Floats, Indices

MAX_COLUMNS = 100_000
_MOST_JUNK = 1000  # cells of a column that are no number, and whose rows are kept for messages
_MOST_LOSSES = 20  # of equally likely ones; the first is used, so the rest need not be read
_MOST_GROUPS = 64  # rates that are read from a cell with a list
_COUNT_WITH_TOTAL = re.compile(r"\s*\d+\s*/\s*\d+\s*")

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Column:
    """The numbers of one column. Most columns of a log are mostly empty.

    Args:
        rows: The rows that hold a number, rising.
        values: The numbers.
        junk: The first rows whose cell is no number.
        zero: How a 0 is spelled: "0.0000" shows that the decimals are fixed.
        has_point: Whether whole numbers are written with a decimal point, as 1.0 is.
    """

    rows: Indices
    values: Floats
    junk: tuple[int, ...] = ()
    zero: str = ""
    has_point: bool = False

    def at(self, rows: Indices) -> Floats:
        """The values on those rows; NaN where there is none."""
        if not len(self.rows):
            return np.full(len(rows), np.nan)
        if np.array_equal(rows, self.rows):
            return self.values
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.values[places], np.nan)

    def on(self, rows: Indices) -> "Column":
        """The column with just its entries on those rows."""
        places = np.searchsorted(self.rows, rows)
        places = places[places < len(self.rows)]
        return self.only(places[self.rows[places] == rows[: len(places)]])

    def only(self, which: Any) -> "Column":
        """The column with just the entries that a mask or a list of places picks."""
        return Column(self.rows[which], self.values[which], self.junk, self.zero, self.has_point)


class _Owner(NamedTuple):
    """Whose metrics a row holds: the number of its run, and a prefix for its phase and group."""

    run: int
    prefix: str


class Table:
    """What was found in the files of one log. Their rows are numbered through."""

    def __init__(self, request: ReadRequest) -> None:
        self.request = request
        self.formats: list[Format] = []
        self.files: list[Path] = []
        self.file_starts: list[int] = []  # what is added to the row numbers of each file
        self.total_steps: int | None = None
        self.notes: list[str] = []
        self.texts: dict[str, str] = {}
        self.rollbacks: list[Rollback] = []
        self.seen: dict[str, bool] = {}  # every name in the files, and whether it may matter
        self.line_kinds: list[LineKind] = []
        self.run_name = self.run_id = ""
        self.settings: dict[str, Any] | None = None
        self.columns: dict[str, Column] = {}  # once `finish` has joined them
        self.lines: Column | None = None  # in free text, each line's place in `line_kinds`
        self._pieces: dict[tuple[int, str], list[Column]] = defaultdict(list)
        self._junk_counts = Counter[str]()
        self._lines: list[Column] = []
        self._earlier_kinds = self._last_row = self._run = 0
        self._runs: dict[str, int] = {}
        self._losses = Counter[object]()
        self._keys: dict[str, str] = {}  # the first spelling of each
        self._marks_thousands = False

    def begin_file(self, path: Path, file_format: Format) -> None:
        self.file_starts.append(self._last_row + 1 if self.files else 0)
        self.files.append(path)
        self.formats.append(file_format)
        self._earlier_kinds = len(self.line_kinds)

    def locate(self, row: int) -> tuple[int, int]:
        """The index of the file that a row is in, and the row's number there."""
        index = bisect_right(self.file_starts, row) - 1
        return index, row - self.file_starts[index]

    def where(self, row: int) -> str:
        """A row as the user would look it up, such as "line 3"."""
        index, number = self.locate(row)
        place = f"{self.formats[index].row_name} {number}"
        return f"{place} of {self.files[index].name!r}" if len(self.files) > 1 else place

    def first_of(self, kind: LineKind) -> str:
        """Where a kind of line first stands. No message quotes a line, which may hold a secret."""
        assert self.lines is not None
        return self.where(int(self.lines.rows[self.lines.values == self.line_kinds.index(kind)][0]))

    def wants(self, name: str) -> bool:
        if name not in self.seen:
            if len(self.seen) >= MAX_COLUMNS:
                raise ScheduleError(
                    f"it has more than {MAX_COLUMNS:,} columns, which is the limit."
                )
            asked = [*self.request.columns, *map(names.metric_of, self.request.columns)]
            self.seen[name] = any(names.same(name, ask) for ask in asked) or self._may_matter(name)
        return self.seen[name]

    def add(self, block: Block) -> None:
        match block:
            case Cells():
                self._add_cells(block)
            case Numbers(name, rows, values, zero, has_point):
                self.seen[name] = True
                column = Column(self._numbered(rows), values, (), zero, has_point)
                self._pieces[0, name].append(column)
            case Lines(rows, places, kinds):
                self.line_kinds += kinds[len(self.line_kinds) - self._earlier_kinds :]
                places = places + self._earlier_kinds
                self._lines.append(Column(self._numbered(rows), places.astype(float)))
            case Note(text):
                self.notes.append(text)
            case PlannedLength(steps):
                if 0 < steps < np.inf:
                    self.total_steps = round(steps)
            case Rollback(row, step):
                self.rollbacks.append(Rollback(row + self.file_starts[-1], step))
            case StoredText(name, text):
                self.texts[name] = text
            case TrackedRun(settings, name, run_id):
                self.settings, self.run_name, self.run_id = settings, name, run_id

    def finish(self) -> None:
        """Join the columns that hold anything. Among several runs, a name starts with its run."""
        runs = list(self._runs)
        for run, name in list(self._pieces):
            column = _joined(self._pieces.pop((run, name)))
            if len(runs) > 1 and names.step_rank(name) is None:
                name = runs[run] + names.RUN_SEPARATOR + name
            if len(column.rows) or column.junk:
                self.columns[name] = column
        if len(runs) == 1:
            self.run_name = self.run_name or runs[0]
        if self._lines:
            self.lines, self._lines = _joined(self._lines), []

    def of_run(self, request: ReadRequest) -> "Table":
        """A copy with the columns of the run that is asked for, or else of the only one."""
        table = copy(self)
        table.request, table.notes, table.columns = request, [*self.notes], {**self.columns}
        runs = self._run_names()
        if not any(runs):
            table.run_name = request.run_among([self.run_name], [self.run_id])
            return table
        run = table.run_name = request.run_among(runs)
        own = {name: each for name, each in self.columns.items() if names.run_of(name) == run}
        rows = np.unique(np.concatenate([column.rows for column in own.values()]))
        table.columns = {
            name: own.get(name) or column.on(rows)
            for name, column in self.columns.items()
            if name in own or not (names.run_of(name) or names.is_rate(name))
        }
        return table

    def _run_names(self) -> list[str]:
        filled = [name for name, column in self.columns.items() if len(column.rows)]
        if not self.request.needs_rate and self.request.lr is None:
            rates = [name for name in filled if names.is_rate(name) or names.loss_rank(name)]
        elif (asked := self.request.lr) is not None:
            rates = [name for name in filled if names.same(name, asked)]
            rates = rates or [name for name in filled if names.same(names.metric_of(name), asked)]
        else:
            ranks = {name: rank for name in filled if (rank := names.rate_rank(name)) is not None}
            best = min(ranks.values(), default=None)
            rates = [name for name in ranks if ranks[name] == best]
        return list(dict.fromkeys(map(names.run_of, rates)))

    def _numbered(self, rows: Indices) -> Indices:
        if self.file_starts[-1]:
            rows = rows + self.file_starts[-1]
        if len(rows):
            self._last_row = max(self._last_row, int(rows[-1]))
        return rows

    def _may_matter(self, name: str) -> bool:
        if rank := names.loss_rank(name):
            self._losses[names.run_of(name), rank] += 1
            return self._losses[names.run_of(name), rank] <= _MOST_LOSSES
        return names.is_known(name)

    def _add_cells(self, block: Cells) -> None:
        if not len(block.rows):
            for name in block.names:
                self.wants(name)
            return
        rows = self._numbered(block.rows)
        key = next(filter(names.is_key, block.names), None)
        value = next(filter(names.is_value, block.names), None)
        if key is None or value is None:
            key = value = None
        owners = self._owners(block)
        if not self._pieces:
            rates = (name for name in block.names if names.rate_rank(name) is not None)
            self._marks_thousands = any(numbers.has_decimal_comma(block.column(n)) for n in rates)
        for name in block.names:
            if key and name == value:
                self._add_by_key(rows, block, owners, key, name)
            elif name == key:
                self.seen[name] = False
            elif self.wants(name):
                cells = block.column(name)
                if owners is None or names.step_rank(name) is not None:
                    self._add_column(0, name, rows, cells)
                    continue
                for (run, prefix), places in _places_of(owners).items():
                    self._add_column(run, prefix + name, rows, cells, places)

    def _owners(self, block: Cells) -> list[_Owner] | None:
        """The owner of each row, where columns tell runs, phases or groups apart."""
        tests = names.is_run, names.is_phase, names.is_group
        run, phase, group = (next(filter(test, block.names), None) for test in tests)
        if self._lines or not (run or phase or group or self._run):
            return None
        size = len(block.rows)
        runs = []
        for cell in block.column(run) if run else [None] * size:
            if cell is not None and cell != "":  # a row that names no run goes on with the last
                self._run = self._runs.setdefault(str(cell), len(self._runs))
            runs.append(self._run)
        prefixes = [""] * size
        if group:
            prefixes = [_group_prefix(cell) for cell in block.column(group)]
        for place, cell in enumerate(block.column(phase) if phase else ()):
            if names.is_validation(str(cell)):
                prefixes[place] = f"val/{prefixes[place]}"
        return list(map(_Owner, runs, prefixes))

    def _add_by_key(
        self, rows: Indices, block: Cells, owners: list[_Owner] | None, key: str, value: str
    ) -> None:
        """One value a row, as MLflow exports: each key becomes a column."""
        if "timestamp" in block.names:
            self.seen.setdefault("timestamp", False)
        keys = list(map(str, block.column(key)))
        spelling = {
            text: self._keys.setdefault(names.folded(text).rstrip("."), text.strip())
            for text in dict.fromkeys(keys)
        }
        labels = zip(owners or repeat(_Owner(0, "")), map(spelling.__getitem__, keys), strict=False)
        values = block.column(value)
        for ((run, prefix), name), places in _places_of(labels).items():
            # Epochs and steps of several runs, or beside the table's own, would run together.
            clashes = name in block.names or (run and names.step_rank(name) is not None)
            if name not in ("", "None") and not clashes and self.wants(name):
                self._add_column(run, prefix + name, rows, values, places)

    def _add_column(
        self,
        run: int,
        name: str,
        rows: Indices,
        cells: Sequence[Any],
        places: list[int] | None = None,
    ) -> None:
        if places and len(places) < len(cells):
            rows, cells = rows[places], [cells[place] for place in places]
        example = next(filter(None, cells), None)
        if names.step_rank(name) is not None and _COUNT_WITH_TOTAL.fullmatch(str(example)):
            parts = [str(cell).partition("/") for cell in cells]
            self._add_parsed(run, names.total_of(name), rows, [part[2] for part in parts])
            cells = [part[0] for part in parts]
        if names.is_count(name):
            cells = self._without_thousands(name, cells)
        self._add_parsed(run, name, rows, cells)
        if names.rate_rank(name) is not None and len(numbers.items(example)) > 1:
            lists = list(map(numbers.items, cells))
            for index in range(min(len(numbers.items(example)), _MOST_GROUPS)):
                items = [each[index] if index < len(each) else None for each in lists]
                self._add_parsed(run, f"{name}[{index}]", rows, items)

    def _add_parsed(self, run: int, name: str, rows: Indices, cells: Sequence[Any]) -> None:
        filled, values, bad = numbers.parse(cells)
        bad = bad[: _MOST_JUNK - self._junk_counts[name]]
        self._junk_counts[name] += len(bad)
        junk = tuple(int(rows[place]) for place in bad)
        zero = "" if values.all() else str(cells[filled[np.argmin(values != 0)]])
        if len(filled) < len(rows):
            rows = rows[filled]
        self._pieces[run, name].append(Column(rows, values, junk, zero))

    def _without_thousands(self, name: str, counts: Sequence[Any]) -> Sequence[Any]:
        """Among steps "1,500" and "1.500" are 1500, though as a rate or a loss both are 1.5."""
        grouped = numbers.has_thousands(counts)
        if grouped or (grouped is None and self._marks_thousands):
            self._marks_thousands = True
            return numbers.without_thousands(counts)
        note = f"In {name!r} a point is read as a decimal point: 2.000 is two, not two thousand."
        if grouped is None and note not in self.notes:
            self.notes.append(note)
        return counts


def _group_prefix(cell: Any) -> str:
    return "" if cell is None or cell == "" else f"group {cell}/"


def _joined(pieces: list[Column]) -> Column:
    return Column(
        np.concatenate([piece.rows for piece in pieces]),
        np.concatenate([piece.values for piece in pieces]),
        tuple(row for piece in pieces for row in piece.junk),
        next((piece.zero for piece in pieces if piece.zero), ""),
        pieces[0].has_point,
    )


def _places_of(keys: Iterable[Key]) -> dict[Key, list[int]]:
    places: dict[Key, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places
