"""Pictures as text. Every word is set by Rich, as plain text.

The lines are drawn here, since importing a library for that takes twice as long as NumPy does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rich.text import Text

from lrkit.plot.content import Content, Coordinates, Panel
from lrkit.plot.labels import label, tick

_HEIGHT_ALONE, _HEIGHT_STACKED = 18, 12  # of a panel, in rows
_FRAME_COLUMNS, _FRAME_ROWS = 2, 3
_COLUMNS_PER_TICK, _ROWS_PER_TICK = 10, 2
_ROUNDING = 1e-9  # a relative difference that is no more than the error of floats
_COLORS = (12, 208, 10, 9, 13, 14, 11)  # of the terminal's 256
_UPRIGHT = "┊"


class _Pen(NamedTuple):
    """A cell is a grid of dots, each with a bit. Those that are set choose its character."""

    key: str  # in the legend
    characters: str
    bits: Sequence[Sequence[int]] = ((1,),)


def _plain(characters: str) -> list[_Pen]:
    return [_Pen(each * 2, f" {each}") for each in characters]


_QUARTERS = _Pen("▀▀", " ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█", ((1, 2), (4, 8)))
_BRAILLE = _Pen(
    "⠒⠒", "".join(map(chr, range(0x2800, 0x2900))), ((1, 8), (2, 16), (4, 32), (64, 128))
)
# A line has a pen of its own, so that overlays can be told apart in a pipe, without colour.
_PENS = {
    "solid": [_QUARTERS, *_plain("*+xo#")],
    "dashed": [_BRAILLE, *_plain("-=")],
    "dots": _plain("•◦×"),
}
_PENS["marked"] = _PENS["solid"]  # a terminal has no room for marks on a line


class _Axis:
    """The range and round ticks of some values. A log axis holds their logarithms."""

    def __init__(self, values: Sequence[NDArray[np.float64]], log: bool, ticks: int) -> None:
        every = np.concatenate([np.empty(0), *values])
        self.log = log and bool((every > 0).any())
        self.least = _lowest_on_a_log_scale(every) if self.log else 0
        placed = self.place(every) if len(every) else np.zeros(1)
        low, high = float(placed.min()), float(placed.max())
        if high - low <= _ROUNDING * abs(high):
            margin = 1 if self.log else abs(high) or 1
            low, high = low - margin, high + margin
        self.limits = low, high
        if not self.log:
            marks = _round_numbers(low, high, ticks)
        elif high - low < 1:
            marks = _round_numbers(10**low, 10**high, ticks)
        elif high - low < 2:
            decades = range(math.floor(low), math.ceil(high) + 1)
            marks = [digit * 10.0**power for power in decades for digit in (1, 2, 5)]
            marks = [mark for mark in marks if low <= math.log10(mark) <= high]
        else:
            powers = _round_numbers(low, high, min(ticks, int(high - low)))
            marks = [10**power for power in powers if power % 1 == 0]
        self.positions = self.place(np.array(marks)).tolist()
        self.names = [tick(mark) for mark in marks]

    def place(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.log10(np.maximum(values, self.least)) if self.log else values

    def cells(self, placed: ArrayLike, count: int) -> NDArray[np.intp]:
        """For values that have been placed, which of `count` equal cells each is nearest to."""
        low, high = self.limits
        shares = (np.asarray(placed) - low) / (high - low)
        return np.asarray(np.round(shares * (count - 1)).clip(0, count - 1), np.intp)


def _lowest_on_a_log_scale(values: NDArray[np.float64]) -> float:
    """Values of 0 or less are drawn a little below the lowest positive one."""
    lowest = float(values[values > 0].min())
    return lowest / 2 if values.min() <= 0 else lowest


def _round_numbers(low: float, high: float, most: int) -> list[float]:
    rough = (high - low) / most
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(m * unit for m in (1, 2, 5, 10) if m * unit >= rough * (1 - _ROUNDING))
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step + _ROUNDING) + 1)]


def render(picture: Content, width: int) -> Iterator[Text]:
    points = [_visible(panel, 2 * width, picture.log_x) for panel in picture.panels]
    marked = [mark.thinned(width) for mark in picture.marks]
    xs = [x for lines in points for x, _ in lines]
    across = _Axis([*xs, *marked], picture.log_x, width // _COLUMNS_PER_TICK)
    height = _HEIGHT_ALONE if len(points) == 1 else _HEIGHT_STACKED
    ups = [
        _Axis([y for _, y in lines], panel.log_y, height // _ROWS_PER_TICK)
        for panel, lines in zip(picture.panels, points, strict=True)
    ]
    margin = max((len(name) for up in ups for name in up.names), default=0)
    if picture.title:
        yield Text(label(picture.title), style="bold")
    for panel, lines, up in zip(picture.panels, points, ups, strict=True):
        if panel.ylabel:
            yield Text(label(panel.ylabel) + (" (log scale)" if up.log else ""), style="dim")
        grid = _Grid(max(width - margin - _FRAME_COLUMNS, 1), height - _FRAME_ROWS, across, up)
        grid.draw_upright(np.concatenate([[], *marked]))
        pens = list(_pens(panel))
        for line, each, (pen, color) in zip(panel.lines, lines, pens, strict=True):
            grid.draw(each, pen, color, is_joined=line.style != "dots")
        yield _frame(grid, across, up, margin)
        if panel is picture.panels[-1] and picture.xlabel:
            yield Text(label(picture.xlabel).center(width).rstrip(), style="dim")
        for line, (pen, color) in zip(panel.lines, pens, strict=True):
            if line.label:
                key = pen.key, f"color({color})"
                yield Text.assemble(" " * margin, key, " ", label(line.label))
    for mark in picture.marks:
        yield Text(f"{' ' * margin} {_UPRIGHT} {label(mark.label)}")


def _visible(panel: Panel, columns: int, log_x: bool) -> list[Coordinates]:
    every = (line.points(columns, log_x) for line in panel.lines)
    return [(x[y >= panel.lowest], y[y >= panel.lowest]) for x, y in every]


def _pens(panel: Panel) -> Iterator[tuple[_Pen, int]]:
    for i, line in enumerate(panel.lines):
        pens = _PENS[line.style]
        before = sum(other.style == line.style for other in panel.lines[:i])
        yield pens[before % len(pens)], _COLORS[i % len(_COLORS)]


def _frame(grid: _Grid, across: _Axis, up: _Axis, margin: int) -> Text:
    """The cells in a frame, with the axes' ticks and their names."""
    rows, columns = grid.characters.shape
    row_names = dict(zip(rows - 1 - up.cells(up.positions, rows), up.names, strict=True))
    text = Text(f"{'':{margin}}┌{'─' * columns}┐\n", no_wrap=True, overflow="crop")
    for row in range(rows):
        text.append(f"{row_names[row]:>{margin}}┤" if row in row_names else f"{'':{margin}}│")
        cells = zip(grid.colors[row].tolist(), grid.characters[row].tolist(), strict=True)
        for color, run in groupby(cells, key=lambda cell: cell[0]):
            text.append("".join(each for _, each in run), f"color({color})" if color else None)
        text.append("│\n")
    rule, names = ["─"] * columns, ""
    for column, name in zip(across.cells(across.positions, columns), across.names, strict=True):
        rule[column] = "┬"
        start = min(margin + 1 + column - (len(name) - 1) // 2, margin + columns + 2 - len(name))
        if start > len(names):
            names = names.ljust(start) + name
    return text.append(f"{'':{margin}}└{''.join(rule)}┘\n{names}")


class _Grid:
    """The characters inside a panel's frame, top row first, and their colours."""

    def __init__(self, columns: int, rows: int, across: _Axis, up: _Axis) -> None:
        self.characters = np.full((rows, columns), " ")
        self.colors = np.zeros((rows, columns), int)
        self._across, self._up = across, up

    def draw(self, points: Coordinates, pen: _Pen, color: int, is_joined: bool) -> None:
        """Draw over what is there."""
        rows, columns = self.characters.shape
        high, wide = np.shape(pen.bits)
        x = self._across.cells(self._across.place(points[0]), wide * columns)
        y = high * rows - 1 - self._up.cells(self._up.place(points[1]), high * rows)
        if is_joined and len(x) > 1:
            # Walk along the line, one dot at a time.
            walked = np.cumsum([0, *np.maximum(np.abs(np.diff(x)), np.abs(np.diff(y)))])
            x, y = (np.interp(range(walked[-1] + 1), walked, z).round().astype(int) for z in (x, y))
        cells = np.zeros((rows, columns), int)
        np.bitwise_or.at(cells, (y // high, x // wide), np.array(pen.bits)[y % high, x % wide])
        inked = cells > 0
        self.characters[inked] = np.array(list(pen.characters))[cells[inked]]
        self.colors[inked] = color

    def draw_upright(self, positions: NDArray[np.float64]) -> None:
        columns = self._across.cells(self._across.place(positions), self.characters.shape[1])
        self.characters[:, columns] = _UPRIGHT
