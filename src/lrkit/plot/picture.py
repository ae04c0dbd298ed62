"""A picture, which draws itself in a terminal, a file or a notebook."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from lrkit.plot.content import Content

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult

FORMATS = ("png", "svg", "pdf")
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

    def save(self, path: str | PathLike[str]) -> None:
        """Write the picture to a file.

        Args:
            path: Its name, which ends in .png, .svg or .pdf.
        """
        Path(path).write_bytes(self.image(Path(path).suffix[1:].lower()))

    def _repr_png_(self) -> bytes:
        return self.image(dpi=_NOTEBOOK_DPI)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        from lrkit.plot.terminal import render

        for part in self.parts:
            yield from render(part, min(max(options.max_width, _FEWEST_COLUMNS), _MOST_COLUMNS))
