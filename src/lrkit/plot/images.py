"""Pictures as files, through matplotlib's objects: no pyplot, no backend, no global settings."""

from __future__ import annotations

from functools import partial
from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from lrkit.plot.content import Content, Panel
from lrkit.plot.labels import label, tick

_STYLES: dict[str, dict[str, Any]] = {
    "solid": {"linewidth": 1.6},
    "dashed": {"linewidth": 1.6, "linestyle": "--"},
    "dots": {"linestyle": "none", "marker": "o", "markersize": 3},
    "marked": {"linewidth": 1.6, "marker": "o", "markersize": 4},
}
_ROUNDING = 1e-12  # as a share of an axis
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def render(picture: Content, kind: str, size: tuple[float, float], dpi: int) -> bytes:
    figure = Figure(figsize=size, dpi=dpi, layout="constrained")
    heights = [len(part.panels) for part in picture.parts]
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    for row, part in enumerate(picture.parts):
        cells = grid[row].subgridspec(len(part.panels), 1)
        column = cells.subplots(sharex=True, squeeze=False)[:, 0]
        for axes, panel in zip(column, part.panels, strict=True):
            _draw(axes, panel, 2 * int(size[0] * dpi), part.log_x)
        column[0].set_title(label(part.title), fontsize="medium", **_AS_TEXT)
        column[-1].set_xlabel(label(part.xlabel), **_AS_TEXT)
    file = BytesIO()
    maker = "Software" if kind == "png" else "Creator"
    figure.savefig(file, format=kind, dpi=dpi, metadata={maker: "lrkit"})
    return file.getvalue()


def _draw(axes: Axes, panel: Panel, columns: int, log_x: bool) -> None:
    lines = [(line, *line.points(columns, log_x)) for line in panel.lines]
    drawn = [
        (axes.plot(x, y, **_STYLES[line.style if len(x) > 1 else "dots"])[0], line.label)
        for line, x, y in lines
    ]
    if log_x and any(len(x) for _, x, _ in lines):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(LogFormatter())
    if panel.log_y and any((y > 0).any() for _, _, y in lines):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(LogFormatter())
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(partial(_tick, axis))
    axes.set_ylabel(label(panel.ylabel), **_AS_TEXT)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if named := [(artist, label(text)) for artist, text in drawn if text]:
        # The names go in afterwards: some versions leave out one that starts with "_".
        legend = axes.legend([artist for artist, _ in named], ["-"] * len(named), fontsize="small")
        for entry, (_, text) in zip(legend.get_texts(), named, strict=True):
            entry.set(text=text, **_AS_TEXT)


def _tick(axis: Axis, value: float, index: int | None) -> str:
    low, high = axis.get_view_interval()
    # The tick at 0 can be off by a rounding error.
    is_zero = low < 0 and abs(value) < _ROUNDING * (high - low)
    return tick(0 if is_zero else value)
