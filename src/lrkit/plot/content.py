"""What a picture holds: panels of lines, one above the other, that share an x axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lrkit.plot.thinning import thin

Coordinates = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True, eq=False)
class Line:
    """Any number of points. Those that are not finite are left out."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    style: Literal["solid", "dashed", "dots", "marked"] = "solid"

    def points(self, columns: int, log_x: bool) -> Coordinates:
        """The points that it takes to draw the line `columns` wide."""
        x, y = np.asarray(self.x, np.float64), np.asarray(self.y, np.float64)
        if x.ndim != 1 or x.shape != y.shape:
            raise ValueError(f"A line needs one y for each x, but has {y.shape} for {x.shape}.")
        visible = np.isfinite(x) & np.isfinite(y) & (x > 0 if log_x else True)
        x, y = x[visible], y[visible]
        kept = thin(np.log(x) if log_x else x, y, columns)
        return x[kept], y[kept]


@dataclass(frozen=True)
class Mark:
    """The positions at which one kind of thing happened, drawn upright across all panels."""

    positions: Sequence[float]
    label: str
    is_fault: bool = False

    def thinned(self, columns: int) -> NDArray[np.float64]:
        """The positions that it takes to draw the marks `columns` wide."""
        x = np.sort(np.asarray(self.positions, np.float64))
        return x[thin(x, x, columns // 4)]


@dataclass(frozen=True)
class Panel:
    """Lines on one y axis. On a log axis, a value of 0 or less falls to the bottom."""

    lines: Sequence[Line]
    ylabel: str = ""
    log_y: bool = False
    first_color: int = 0  # so that its lines do not look like those of the panel above
    lowest: float = -np.inf  # the axis goes no lower, and lines leave it there


@dataclass(frozen=True)
class Content:
    """Panels, one above the other, with what they share: the x axis and the title."""

    panels: Sequence[Panel]
    xlabel: str = "updates"
    title: str = ""
    log_x: bool = False
    below: "Content | None" = None  # more panels beneath these, with an x axis of their own
    marks: Sequence[Mark] = ()

    @property
    def parts(self) -> list["Content"]:
        """This content and whatever lies below it, from the top."""
        return [self, *self.below.parts] if self.below else [self]
