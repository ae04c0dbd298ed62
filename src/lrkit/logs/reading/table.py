"""The columns of a log that may matter, gathered a block of rows at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.log import Floats, Indices
from lrkit.logs.reading import names, numbers

MAX_COLUMNS = 100_000
_MAX_JUNK = 1000
_MAX_LOSSES = 20

Label = TypeVar("Label")
Part = tuple[int, str]


class NotALogError(ScheduleError):
    """The file is no log of learning rates. In a folder, the next one may be."""


@dataclass
class Column:
    """The numbers of one column and their rows. Most columns of a log are mostly empty."""

    row_blocks: list[Indices] = field(default_factory=list)
    value_blocks: list[Floats] = field(default_factory=list)
    junk: dict[int, str] = field(default_factory=dict)  # the first cells that are no number
    first_zero: str = ""  # as it is spelled: "0.0000" gives away fixed decimals

    @cached_property
    def rows(self) -> Indices:
        return np.concatenate(self.row_blocks)

    @cached_property
    def values(self) -> Floats:
        return np.concatenate(self.value_blocks)

    def at(self, rows: Indices) -> Floats:
        """The values on those rows; NaN where there is none."""
        if not len(self.rows):
            return np.full(len(rows), np.nan)
        if np.array_equal(rows, self.rows):
            return self.values
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.values[places], np.nan)


class Table:
    """What a reader found in a file. Rows are numbered as the user would look them up."""

    def __init__(self, asked: Iterable[str | None]) -> None:
        self.asked = [name for name in asked if name is not None]
        self.source = ""
        self.row_name = "line"
        self.total_steps: int | None = None
        self.notes: list[str] = []
        self.seen: dict[str, bool] = {}  # every name in the file, and whether it may matter
        self._columns: dict[tuple[int, str], Column] = defaultdict(Column)
        self._runs: dict[str, int] = {}
        self._run = 0
        self._losses = Counter[tuple[str, tuple[int, ...]]]()
        self._keys: dict[str, str] = {}  # the first spelling of each
        self._marks_thousands = False

    def wants(self, name: str) -> bool:
        if name not in self.seen:
            if len(self.seen) >= MAX_COLUMNS:
                raise ScheduleError(
                    f"it has more than {MAX_COLUMNS:,} columns, which is the limit."
                )
            asked = [*self.asked, *map(names.metric_of, self.asked)]
            self.seen[name] = any(names.same(name, ask) for ask in asked) or self._may_matter(name)
        return self.seen[name]

    def add(self, rows: Indices, header: list[str], cells: Callable[[str], Sequence[Any]]) -> None:
        """Add a block of rows, given the names of its columns and a way to get their cells."""
        key, value = (next(filter(test, header), None) for test in (names.is_key, names.is_value))
        if key is None or value is None:
            key = value = None
        parts = self._parts(header, cells, len(rows))
        if not self._columns:
            rates = (name for name in header if names.rate_rank(name) is not None)
            self._marks_thousands = any(numbers.has_decimal_comma(cells(name)) for name in rates)
        for name in header:
            if key and name == value:
                self.source = "MLflow" if {"key", "timestamp"} <= {*header} else self.source
                self._add_long(rows, header, parts, cells(key), cells(name))
            elif name != key and self.wants(name):
                column = cells(name)
                if parts is None or names.step_rank(name) is not None:
                    self._add(0, name, rows, column, None)
                    continue
                for (run, prefix), places in _groups(parts).items():
                    self._add(run, prefix + name, rows, column, places)

    def add_numbers(self, name: str, rows: Indices, values: Floats, run: int = 0) -> Column:
        column = self._columns[run, name]
        column.row_blocks.append(rows)
        column.value_blocks.append(values)
        return column

    def set_total(self, steps: float) -> None:
        if 0 < steps < np.inf:
            self.total_steps = round(steps)

    def columns(self) -> dict[str, Column]:
        """The columns that hold anything. Among several runs, a name starts with its run."""
        runs, named = list(self._runs), {}
        for (run, name), column in self._columns.items():
            if len(runs) > 1 and names.step_rank(name) is None:
                name = runs[run] + names.RUN_SEPARATOR + name
            if len(column.rows) or column.junk:
                named[name] = column
        return named

    def _may_matter(self, name: str) -> bool:
        """Of many losses that are equally likely the first is used, so the rest go unread."""
        if rank := names.loss_rank(name):
            self._losses[names.run_of(name), rank] += 1
            return self._losses[names.run_of(name), rank] <= _MAX_LOSSES
        return names.is_known(name)

    def _parts(
        self, header: list[str], cells: Callable[[str], Sequence[Any]], size: int
    ) -> list[Part] | None:
        """The run of each row and a prefix for its names, where columns tell rows apart."""
        tests = names.is_run, names.is_phase, names.is_group
        run, phase, group = (next(filter(test, header), None) for test in tests)
        if not (run or phase or group or self._run):
            return None
        runs = []
        for cell in cells(run) if run else [None] * size:
            if cell is not None and cell != "":  # a row that names no run goes on with the last
                self._run = self._runs.setdefault(str(cell), len(self._runs))
            runs.append(self._run)
        prefixes = [""] * size
        if phase:
            prefixes = ["val/" * names.is_validation(str(cell)) for cell in cells(phase)]
        elif group:
            prefixes = [f"group {cell}/" for cell in cells(group)]
        return list(zip(runs, prefixes, strict=True))

    def _add_long(
        self,
        rows: Indices,
        header: list[str],
        parts: list[Part] | None,
        keys: Sequence[Any],
        values: Sequence[Any],
    ) -> None:
        """One value a row, as MLflow exports: each key becomes a column."""
        texts = list(map(str, keys))
        spelling = {
            key: self._keys.setdefault(names.folded(key).rstrip("."), key.strip())
            for key in dict.fromkeys(texts)
        }
        labels = zip(parts or repeat((0, "")), map(spelling.__getitem__, texts), strict=False)
        for ((run, prefix), name), places in _groups(labels).items():
            # Epochs and steps of several runs, or beside the table's own, would run together.
            clashes = name in header or (run and names.step_rank(name) is not None)
            if name not in ("", "None") and not clashes and self.wants(name):
                self._add(run, prefix + name, rows, values, places)

    def _add(
        self, run: int, name: str, rows: Indices, cells: Sequence[Any], places: list[int] | None
    ) -> None:
        if places and len(places) < len(cells):
            rows, cells = rows[places], [cells[place] for place in places]
        kept, values, junk = numbers.parse(
            self._whole(name, cells) if names.is_count(name) else cells
        )
        column = self.add_numbers(name, rows[kept], values, run)
        junk = junk[: _MAX_JUNK - len(column.junk)]
        column.junk.update((int(rows[place]), str(cells[place])[:40]) for place in junk)
        if len(kept) and not values[0]:
            column.first_zero = column.first_zero or str(cells[kept[0]])

    def _whole(self, name: str, counts: Sequence[Any]) -> Sequence[Any]:
        """Among steps "1,500" and "1.500" are 1500, though as a rate or a loss both are 1.5."""
        grouped = numbers.has_thousands(counts)
        if grouped or (grouped is None and self._marks_thousands):
            self._marks_thousands = True
            return numbers.without_thousands(counts)
        note = f"In {name!r} a point is read as a decimal point: 2.000 is two, not two thousand."
        if grouped is None and note not in self.notes:
            self.notes.append(note)
        return counts


def _groups(labels: Iterable[Label]) -> dict[Label, list[int]]:
    """The places of each label."""
    groups: dict[Label, list[int]] = defaultdict(list)
    for place, label in enumerate(labels):
        groups[label].append(place)
    return groups
