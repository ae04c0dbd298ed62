"""A schedule fixed to one run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from lrkit.errors import ScheduleError, shown
from lrkit.schedule.nodes import Node

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_VALUES = 10**9
# Arrays are evaluated in blocks that stay in the cache, so temporaries cost no time or memory.
_BLOCK = 15_000


class Phase(NamedTuple):
    """The positions `start <= t < stop`. An open-ended curve's last phase has no `stop`."""

    name: str
    start: int
    stop: int | None


@dataclass(frozen=True, repr=False)
class Curve:
    """A pure function from a position to a value, made by `Schedule.over`.

    `steps` is the run's length on `axis` ("updates", "tokens" or "samples"), and `peak` is what
    percentages were taken of. Either is `None` if it was neither given nor needed.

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
        """The value that update `t` uses, or an array of values for an array of positions."""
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
            raise ScheduleError(
                "The curve has no end, so values() has none. Pass steps= to over()."
            )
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
        names = {math.ceil(start): name for start, name in self._node.outline()}
        starts = [start for start in names if self.steps is None or start < self.steps]
        stops = [*starts[1:], self.steps]
        return [
            Phase(names[start], start, stop) for start, stop in zip(starts, stops, strict=False)
        ]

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
