"""Pictures as text. plotext draws the lines; every word is set by Rich, as plain text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import plotext
from numpy.typing import NDArray
from rich.text import Text

from lrkit.plot.content import Content, Coordinates, Panel
from lrkit.plot.labels import label, tick

_HEIGHT_ALONE, _HEIGHT_STACKED = 18, 12  # of a panel, in rows
_COLUMNS_PER_TICK, _ROWS_PER_TICK = 10, 2
_ROUNDING = 1e-9  # a relative difference that is no more than the error of floats
_COLORS = (12, 208, 10, 9, 13, 14, 11)  # of the terminal's 256
# A line has a mark of its own, so that overlays can be told apart in a pipe, without colour.
_MARKS: dict[str, tuple[str, ...]] = {
    "solid": ("hd", "*", "+", "x", "o", "#"),
    "dashed": ("braille", "-", "="),
    "dots": ("•", "◦", "×"),
}
_MARKS["marked"] = _MARKS["solid"]  # a terminal has no room for marks on a line
_UPRIGHT = "┊"
_KEYS = {"hd": "▀▀", "braille": "⠒⠒"}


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
    points = [[line.points(2 * width, picture.log_x) for line in p.lines] for p in picture.panels]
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
        up.names = [name.rjust(margin) for name in up.names]  # so that the panels line up
        if panel.ylabel:
            yield Text(label(panel.ylabel) + (" (log scale)" if up.log else ""), style="dim")
        yield _canvas(panel, lines, marked, across, up, (width, height))
        if panel is picture.panels[-1] and picture.xlabel:
            yield Text(label(picture.xlabel).center(width).rstrip(), style="dim")
        for line, (mark, color) in zip(panel.lines, _marks(panel), strict=True):
            if line.label:
                key = _KEYS.get(mark, mark * 2), f"color({color})"
                yield Text.assemble(" " * margin, key, " ", label(line.label))
    for each in picture.marks:
        yield Text(f"{' ' * margin} {_UPRIGHT} {label(each.label)}")


def _marks(panel: Panel) -> Iterator[tuple[str, int]]:
    for i, line in enumerate(panel.lines):
        marks = _MARKS[line.style]
        before = sum(other.style == line.style for other in panel.lines[:i])
        yield marks[before % len(marks)], _COLORS[i % len(_COLORS)]


def _canvas(
    panel: Panel,
    lines: Sequence[Coordinates],
    marked: Sequence[NDArray[np.float64]],
    across: _Axis,
    up: _Axis,
    size: tuple[int, int],
) -> Text:
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(*size).theme("colorless")
    for name, axis in ("x", across), ("y", up):
        figure.ruler(name).lim(*axis.limits).ticks(axis.positions, axis.names)
    for position in across.place(np.concatenate([[], *marked])).tolist():
        figure.draw(figure.signal([position] * 2, list(up.limits), marker=_UPRIGHT).lines(True))
    for line, (x, y), (mark, color) in zip(panel.lines, lines, _marks(panel), strict=True):
        if len(x):
            marker = plotext.marker(mark, plotext.pixel(foreground=color))
            signal = figure.signal(across.place(x).tolist(), up.place(y).tolist(), marker=marker)
            figure.draw(signal.lines(line.style != "dots"))
    text = Text.from_ansi(figure.build().string().rstrip("\n"), no_wrap=True, overflow="crop")
    figure.clear()
    return text
