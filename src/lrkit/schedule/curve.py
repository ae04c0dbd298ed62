"""A schedule fixed to one run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from lrkit.errors import ScheduleError, shown, spelled
from lrkit.schedule.nodes import Node
from lrkit.schedule.segments import Segment, Trend, distinct

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_VALUES = 10**9
# Arrays are evaluated in blocks that stay in the cache, so temporaries cost no time or memory.
_BLOCK = 15_000


class Phase(NamedTuple):
    """A stretch of a curve that follows one formula.

    Attributes:
        name: Such as "linear rise", "hold" or "cosine decay".
        start: Its first position.
        stop: The position after its last. The last phase of a curve with no end has none.
    """

    name: str
    start: int
    stop: int | None


@dataclass(frozen=True, repr=False)
class Curve:
    """A pure function from a position to a value, made by `Schedule.over`.

    Attributes:
        steps: The run's length on `axis`, or None if it was neither given nor needed.
        peak: What percentages were taken of, or None if it was neither given nor needed.
        axis: What positions count: "updates", "tokens" or "samples".

    >>> curve = lrkit.linear(warmup=2).over(4, peak=1.0)
    >>> curve(1), curve([2, 99]).tolist(), curve.values().tolist()
    (0.5, [1.0, 0.0], [0.0, 0.5, 1.0, 0.5])
    """

    _node: Node
    steps: int | None
    peak: float | None
    axis: str
    _label: str = field(compare=False)

    @overload
    def __call__(self, t: float) -> float: ...
    @overload
    def __call__(self, t: Sequence[float] | NDArray[Any]) -> NDArray[np.float64]: ...
    def __call__(self, t: Any) -> Any:
        """The value that update `t` uses.

        Args:
            t: A position from 0 up, or an array of them, which gives an array of values.
        """
        if type(t) is int and t >= 0:
            return self._node.at(t, math)
        positions = np.asarray(t)
        if positions.dtype.kind not in "iuf" or not np.all((positions >= 0) & (positions < np.inf)):
            raise ScheduleError(f"t={shown(t)} is not a position. Positions are numbers from 0 up.")
        if positions.ndim == 0:
            return self._node.at(positions.item(), math)
        return self._in_place(positions.astype(np.float64).ravel()).reshape(positions.shape)

    def values(self) -> NDArray[np.float64]:
        """One value for each update of the run."""
        if self.steps is None:
            fix = spelled("Pass steps= to over().", "Pass --steps.")
            raise ScheduleError(f"The curve has no end, so values() has none. {fix}")
        if self.axis != "updates" or self.steps > MAX_VALUES:
            raise ScheduleError(
                f"values() gives one value per update, up to {MAX_VALUES:.0e}, but the run is "
                f"{self.steps} {self.axis} long. Call curve(positions) for those that you need."
            )
        return self._in_place(np.arange(self.steps, dtype=np.float64))

    def _in_place(self, t: NDArray[np.float64]) -> NDArray[np.float64]:
        for i in range(0, len(t), _BLOCK):
            t[i : i + _BLOCK] = self._node.at(t[i : i + _BLOCK], np)
        return t

    @property
    def phases(self) -> list[Phase]:
        """The phases that the run reaches, in order and without gaps."""
        return [Phase(segment.name, start, stop) for segment, start, stop in spans(self)]

    def __repr__(self) -> str:
        length = "with no end" if self.steps is None else f"over {self.steps} {self.axis}"
        peak = "" if self.peak is None else f", peak {self.peak:g}"
        return f"<Curve of {self._label} {length}{peak}>"

    def _repr_png_(self) -> bytes:
        """The picture that a notebook shows."""
        from lrkit.plot import Line, Panel, Picture
        from lrkit.schedule.summary import summarize

        summary = summarize(self)
        panel = Panel([Line(summary.positions, summary.values)])
        return Picture([panel], self.axis, self._label).image(size=(7, 3), dpi=90)


def spans(curve: Curve) -> list[tuple[Segment, int, int | None]]:
    """Each segment that the run reaches, with its first position and the one after its last."""
    rounded = [Segment(math.ceil(start), motions) for start, motions in curve._node.segments()]
    reached = [
        each for each in distinct(rounded) if curve.steps is None or each.start < curve.steps
    ]
    starts = [int(segment.start) for segment in reached]
    return list(zip(reached, starts, [*starts[1:], curve.steps], strict=False))


def warmup_end(curve: Curve) -> int:
    """The position at which the curve's first rise is over, or 0 if it falls before it rises."""
    end = 0
    for segment, start, stop in spans(curve):
        if not segment.motions:
            continue  # a pause before the rise, or within it
        if stop is None or Trend.RISE not in segment.trends:
            break
        # Where one factor rises and another falls, only the values tell which of them wins.
        if len(segment.trends) > 1 and curve(stop - 1) < curve(start):
            break
        end = stop
    return end
