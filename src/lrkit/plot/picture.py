"""A picture, which draws itself in a terminal, a file or a notebook."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lrkit.files import FileKind, Output, PathLike
from lrkit.plot.content import Content

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult

FORMATS = ("png", "svg", "pdf")
# The program that made a picture, as PNG, SVG and PDF note it in their metadata.
_MADE_BY_LRKIT = re.compile(rb"tEXtSoftware\0lrkit|<dc:title>lrkit</dc:title>|/Creator \(lrkit\)")
PICTURE = FileKind("a picture", lambda head: bool(_MADE_BY_LRKIT.search(head)))
_WIDTH, _MARGINS, _PANEL_HEIGHT = 8, 1.5, 2.5  # of a file, in inches
_NOTEBOOK_DPI = 90
_FEWEST_COLUMNS, _MOST_COLUMNS = 30, 120  # in a terminal


class Picture(Content):
    """Print it on a Rich console, `save` it, or end a notebook's cell with it."""

    def image(
        self, kind: str = "png", size: tuple[float, float] | None = None, dpi: int = 120
    ) -> bytes:
        """The bytes of a picture file.

        Args:
            kind: "png", "svg" or "pdf".
            size: The width and the height, in inches.
            dpi: The pixels in an inch.
        """
        from lrkit.plot.images import render

        if kind not in FORMATS:
            raise ValueError(f"{kind!r} is no picture format. Choose from: {', '.join(FORMATS)}.")
        panels = sum(len(part.panels) for part in self.parts)
        return render(self, kind, size or (_WIDTH, _MARGINS + _PANEL_HEIGHT * panels), dpi)

    def save(self, path: PathLike | Output) -> None:
        """Write the picture to a file. Only an earlier picture of lrkit's is replaced.

        Args:
            path: Its name, which ends in .png, .svg or .pdf.
        """
        file = path if isinstance(path, Output) else Output(path, PICTURE)
        file.write(self.image(file.path.suffix[1:].lower()))

    def _repr_png_(self) -> bytes:
        return self.image(dpi=_NOTEBOOK_DPI)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        from lrkit.plot.terminal import render

        for part in self.parts:
            yield from render(part, min(max(options.max_width, _FEWEST_COLUMNS), _MOST_COLUMNS))
