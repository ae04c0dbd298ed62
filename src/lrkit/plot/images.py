"""Pictures as files, through matplotlib's objects: no pyplot, no backend, no global settings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lrkit.plot.content import Content, Panel
from lrkit.plot.labels import label, tick

_STYLES: dict[str, dict[str, Any]] = {
    "solid": {"linewidth": 1.6},
    "dashed": {"linewidth": 1.6, "linestyle": "--"},
    "dots": {"linestyle": "none", "marker": "o", "markersize": 3},
    "marked": {"linewidth": 1.6, "marker": "o", "markersize": 4},
    "mark": {"linewidth": 1.2, "linestyle": (0, (3, 2))},
}
# Each can be seen on white and on black.
_COLORS = (
    *("#2f81d6", "#f08519", "#2ca02c", "#9467bd", "#d6453d"),
    *("#a66a52", "#e377c2", "#8a8f98", "#aaab1e", "#17b2c2"),
)
_FAULT_COLOR, _MARK_COLORS = "#e5484d", ("#17b2c2", "#8a8f98", "#e377c2", "#a66a52")
_ROUNDING = 1e-12  # as a share of an axis
_FEW_DECADES = 100  # a log axis that spans less than this factor also labels ticks between decades
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class LegendEntry(NamedTuple):
    """A named line or mark, and how it is drawn."""

    label: str
    color: str
    style: str


def render(picture: Content, kind: str, size: tuple[float, float], dpi: int) -> bytes:
    file = BytesIO()
    maker = "Software" if kind == "png" else "Creator"
    figure_of(picture, size, dpi).savefig(file, format=kind, dpi=dpi, metadata={maker: "lrkit"})
    return file.getvalue()


def figure_of(
    picture: Content, size: tuple[float, float], dpi: int, with_legends: bool = True
) -> Figure:
    figure = Figure(figsize=size, dpi=dpi, layout="constrained")
    heights = [len(part.panels) for part in picture.parts]
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    for row, part in enumerate(picture.parts):
        cells = grid[row].subgridspec(len(part.panels), 1)
        column = cells.subplots(sharex=True, squeeze=False)[:, 0]
        for axes, panel in zip(column, part.panels, strict=True):
            _draw(axes, part, panel, 2 * int(size[0] * dpi))
            if with_legends and (entries := legend_of(part, panel)):
                _add_legend(axes, entries)
        column[0].set_title(label(part.title), fontsize="medium", **_AS_TEXT)
        column[-1].set_xlabel(label(part.xlabel), **_AS_TEXT)
    return figure


def legend_of(part: Content, panel: Panel) -> list[LegendEntry]:
    """The panel's named lines. The top panel also names the marks."""
    entries = [
        LegendEntry(line.label, color, line.style)
        for line, color in zip(panel.lines, _line_colors(panel), strict=False)
    ]
    if panel is part.panels[0]:
        colored = zip(part.marks, _mark_colors(part), strict=True)
        entries += [LegendEntry(mark.label, color, "mark") for mark, color in colored]
    return [entry for entry in entries if entry.label]


def _line_colors(panel: Panel) -> Iterator[str]:
    return islice(cycle(_COLORS), panel.first_color, None)


def _mark_colors(part: Content) -> list[str]:
    others = cycle(_MARK_COLORS)
    return [_FAULT_COLOR if mark.is_fault else next(others) for mark in part.marks]


def _draw(axes: Axes, part: Content, panel: Panel, columns: int) -> None:
    lines = [(line, *line.points(columns, part.log_x)) for line in panel.lines]
    for (line, x, y), color in zip(lines, _line_colors(panel), strict=False):
        axes.plot(x, y, color=color, **_STYLES[line.style if len(x) > 1 else "dots"])
    for mark, color in zip(part.marks, _mark_colors(part), strict=True):
        x = mark.thinned(columns)
        y = np.resize([0, 1, np.nan], 3 * len(x))  # one line, broken between the positions
        axes.plot(
            x.repeat(3), y, color=color, transform=axes.get_xaxis_transform(), **_STYLES["mark"]
        )
    if part.log_x and any(len(x) for _, x, _ in lines):
        axes.set_xscale("log")
    if panel.log_y and any((y > 0).any() for _, _, y in lines):
        axes.set_yscale("log")
    if any((y < panel.lowest).any() for _, _, y in lines):
        highest = max(y.max(initial=panel.lowest) for _, _, y in lines)
        axes.dataLim.intervaly = panel.lowest, highest
        axes.autoscale_view()
        axes.set_ylim(bottom=panel.lowest)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(partial(_tick, axis))
        axis.set_minor_formatter(partial(_minor_tick, axis))
    axes.set_ylabel(label(panel.ylabel), **_AS_TEXT)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(axes: Axes, entries: list[LegendEntry]) -> None:
    keys = [Line2D([], [], color=entry.color, **_STYLES[entry.style]) for entry in entries]
    # The names go in afterwards: some versions leave out one that starts with "_".
    legend = axes.legend(keys, ["-"] * len(keys), fontsize="small")
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label(entry.label), **_AS_TEXT)


def _tick(axis: Axis, value: float, index: int | None) -> str:
    low, high = axis.get_view_interval()
    # The tick at 0 can be off by a rounding error.
    is_zero = low < 0 and abs(value) < _ROUNDING * (high - low)
    return tick(0 if is_zero else value)


def _minor_tick(axis: Axis, value: float, index: int | None) -> str:
    """Between the decades of a short log axis, 2 and 5 are named; of a very short one, all."""
    low, high = axis.get_view_interval()
    is_named = high < 3 * low or (high < _FEW_DECADES * low and f"{value:e}"[0] in "25")
    return tick(value) if is_named else ""
