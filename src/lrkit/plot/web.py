"""A picture for a web page: an SVG in the page's own ink, and a legend for the page to set."""

import re
import warnings
from dataclasses import replace
from io import StringIO
from typing import Any

import matplotlib

from lrkit.plot.content import Content
from lrkit.plot.images import LegendEntry, figure_of, legend_of

_INK = "#010203"  # stands in for the colour of the page's text, which dark mode changes
_MARGINS, _PANEL_HEIGHT, _HEIGHT_PER_WIDTH = 0.6, 1.2, 0.08  # in inches
_DPI = 50  # lines are thinned to two strips for each dot, which is one for each pixel of a screen
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_PATH_DATA = re.compile(r' d="[^"]*"')
_UNSEEN_DIGITS = re.compile(r"(?<=\.\d)\d+|\s+(?=[A-Z])")


def svg(part: Content, width: float) -> str:
    """An `<svg>` element of these panels, `width` inches wide, with no title and no legend."""
    height = _MARGINS + (_PANEL_HEIGHT + _HEIGHT_PER_WIDTH * width) * len(part.panels)
    inked = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
    settings: dict[Any, Any] = {
        **dict.fromkeys([*inked, "grid.color"], _INK),
        "svg.fonttype": "none",  # text stays text, which the browser sets in any script
        "svg.hashsalt": str(width),  # the same ids at every run, and others at another width
        "font.size": 9,
        "grid.linewidth": 0.4,
    }
    file = StringIO()
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = figure_of(replace(part, title="", below=None), (width, height), _DPI, False)
        figure.savefig(file, format="svg", transparent=True, metadata=_NO_METADATA)
    element = re.sub(r"(?s)^.*?(?=<svg)|<style.*?</style>", "", file.getvalue())
    element = _PATH_DATA.sub(lambda data: _UNSEEN_DIGITS.sub("", data[0]), element)
    return element.replace(_INK, "currentColor")


def legend(part: Content) -> list[LegendEntry]:
    """The named lines and marks of all panels."""
    return [entry for panel in part.panels for entry in legend_of(part, panel)]
