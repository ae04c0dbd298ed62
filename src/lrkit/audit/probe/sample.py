"""A run's rates in a fixed amount of memory."""

from __future__ import annotations

from .evidence import Row

FIRST_ROWS = 1024  # are all kept, since a warmup may be short
LATER_ROWS = 4096  # at most, spread evenly over the rest


class Sample:
    """Keeps the first rows, the last one, and fewer and fewer of those in between.

    It keeps each row whose number is a multiple of a power of 2, so that a pace such as 4 meets it.
    """

    def __init__(self) -> None:
        self._first: list[Row] = []
        self._later: list[Row] = []
        self._last: Row | None = None
        self._stride = 1
        self._count = 0

    def add(self, position: int, rates: list[float]) -> None:
        self.extend([(position, rates)])

    def extend(self, rows: list[Row]) -> None:
        self._last = rows[-1]
        room = max(FIRST_ROWS - self._count, 0)
        self._first += rows[:room]
        passed = max(self._count - FIRST_ROWS, 0)
        self._later += rows[room + -passed % self._stride :: self._stride]
        self._count += len(rows)
        while len(self._later) >= LATER_ROWS:
            del self._later[1::2]
            self._stride *= 2

    @property
    def last(self) -> Row | None:
        return self._last

    def rows(self) -> list[Row]:
        rows = self._first + self._later
        if self._last is not None and rows[-1] is not self._last:
            rows.append(self._last)
        return rows
