"""The formulas that a curve is made of. They hold plain numbers and nothing else.

`node.at(t, math)` is the value at one position, and `node.at(t, numpy)` the values at a
one-dimensional array of them. Positions count from the node's own start and are never negative.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import shapes
from lrkit.schedule.segments import Motion, Segment, Trend, distinct
from lrkit.schedule.shapes import SHAPES, Shape

# e to this power is near the largest float, with room left for a product or a sum.
LARGEST_EXPONENT = 600


class Node:
    """Never changed once built. Not a frozen dataclass, since those slow `import lrkit` down."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def at(self, t: Any, xp: Any) -> Any:
        """The value at `t`: one position if `xp` is `math`, and an array if it is `numpy`."""
        raise NotImplementedError

    def part_at(self, t: float) -> tuple[float, float, "Node"]:
        """The start, the stop and the node of the part that `t` lies in."""
        return 0, math.inf, self

    def segments(self) -> list[Segment]:
        """What the node does, from each of its boundaries to the next. The first starts at 0."""
        raise NotImplementedError


def _divided_up(dividend: Any, divisor: int) -> Any:
    """A quotient, rounded up. Unlike `ceil(a / b)` it is exact for whole numbers of any size."""
    return -(-dividend // divisor)


def _one_segment(trend: Trend, shape: str = "") -> list[Segment]:
    return [Segment(0, (Motion(trend, shape),))]


@dataclass(eq=False, repr=False)
class Hold(Node):
    """The same value for ever."""

    level: float

    def at(self, t: Any, xp: Any) -> Any:
        return self.level if xp is math else np.full(len(t), self.level)

    def segments(self) -> list[Segment]:
        return [Segment(0)]


@dataclass(eq=False, repr=False)
class Ramp(Node):
    """A shape from `start` to `end`. It is valid up to `length`: see `held`.

    `k` bends the progress to `p ** k`. `power` is the polynomial's, and `bounds` are those of tanh.
    """

    length: float
    start: float
    end: float
    shape: Shape
    power: float = 2
    k: float = 1
    bounds: tuple[float, float] = (-7, 3)

    def at(self, t: Any, xp: Any) -> Any:
        p = t / self.length
        return self.shape(self, p if self.k == 1 else p**self.k, xp)

    def held(self) -> Node:
        """This ramp, and its end for ever after."""
        if self.length <= 0 or self.start == self.end:
            return Hold(self.start)
        return Chain((0, self.length), (self, Hold(self.end)))

    def segments(self) -> list[Segment]:
        if self.shape is shapes.step:  # it stays at its start, and jumps at the end
            return [Segment(0)]
        name = next(name for name, shape in SHAPES.items() if shape is self.shape)
        return _one_segment(Trend.RISE if self.end > self.start else Trend.DECAY, name)


@dataclass(eq=False, repr=False)
class PowerLaw(Node):
    """A decay from `level` that never ends."""

    level: float
    timescale: float
    power: float
    sharpness: float = 1

    def at(self, t: Any, xp: Any) -> Any:
        return self.level * (1.0 + (t / self.timescale) ** self.sharpness) ** -self.power

    def segments(self) -> list[Segment]:
        return _one_segment(Trend.DECAY, "power-law")


@dataclass(eq=False, repr=False)
class Custom(Node):
    """A user's function of one position, whose values must not be below `least`."""

    function: Callable[[Any], float]
    least: float

    def at(self, t: Any, xp: Any) -> Any:
        if xp is not math:
            return np.array([self.at(one, math) for one in t.tolist()])
        position = int(t) if t == int(t) else t
        given: Any = self.function(position)
        value = float(given) if hasattr(given, "__float__") else math.nan
        if not math.isfinite(value) or value < self.least:
            raise ScheduleError(
                f"custom({shown(self.function)}) gives {shown(given)} at position {position}. "
                "It must give a finite number, and a learning rate must not be negative."
            )
        return value

    def segments(self) -> list[Segment]:
        return _one_segment(Trend.CUSTOM)


@dataclass(eq=False, repr=False)
class Chain(Node):
    """One part after another. The last goes on for ever."""

    starts: tuple[float, ...]
    parts: tuple[Node, ...]

    def at(self, t: Any, xp: Any) -> Any:
        if xp is math:
            i = bisect_right(self.starts, t) - 1
            return self.parts[i].at(t - self.starts[i], xp)
        first, last = (bisect_right(self.starts, edge) - 1 for edge in (t.min(), t.max()))
        if first == last:
            return self.parts[first].at(t - self.starts[first], xp)
        order = np.argsort(t, kind="stable")
        cuts = np.searchsorted(t[order], self.starts[first + 1 : last + 1])
        values = np.empty(len(t))
        for i, inside in enumerate(np.split(order, cuts), first):
            if len(inside):
                values[inside] = self.parts[i].at(t[inside] - self.starts[i], xp)
        return values

    def part_at(self, t: float) -> tuple[float, float, Node]:
        i = bisect_right(self.starts, t) - 1
        stop = self.starts[i + 1] if i + 1 < len(self.starts) else math.inf
        return self.starts[i], stop, self.parts[i]

    def segments(self) -> list[Segment]:
        stops = (*self.starts[1:], math.inf)
        return [
            Segment(start + offset, motions)
            for start, stop, part in zip(self.starts, stops, self.parts, strict=True)
            for offset, motions in part.segments()
            if start + offset < stop
        ]


def joined(parts: Iterable[tuple[float, Node]]) -> Node:
    """Nodes and their starts as one flat chain, less whatever the next start cuts off."""
    flat: list[tuple[float, Node]] = []
    for (start, node), (stop, _) in pairwise([*parts, (math.inf, Node())]):
        inner = node if isinstance(node, Chain) else Chain((0,), (node,))
        for offset, part in zip(inner.starts, inner.parts, strict=True):
            if start + offset < stop:
                flat.append((start + offset, part))
    starts, nodes = zip(*flat, strict=True)
    return Chain(starts, nodes) if len(nodes) > 1 else flat[0][1]


@dataclass(eq=False, repr=False)
class Repeat(Node):
    """Endless cycles of `part`, which spans `span`.

    Cycle `k` starts at `edges[k]` or, with no edges, at `k * length` rounded up. `length` is a
    ratio of integers, so that a boundary is exact however far away it lies.
    """

    part: Node
    span: int
    factor: float
    length: tuple[int, int]
    edges: tuple[int, ...] = ()

    def at(self, t: Any, xp: Any) -> Any:
        if self.edges:
            edges: Any = self.edges if xp is math else np.array(self.edges)
            k = (bisect_right(edges, t) if xp is math else edges.searchsorted(t, "right")) - 1
            start, stop = edges[k], edges[k + 1]
        else:
            top, bottom = self.length
            k = xp.floor(t) * bottom // top
            start, stop = _divided_up(k * top, bottom), _divided_up((k + 1) * top, bottom)
        if self.factor > 1:  # growth stops short of overflowing, so that a clip can still cap it
            most = LARGEST_EXPONENT // math.log(self.factor)
            k = min(k, most) if xp is math else np.minimum(k, most)
        return self.part.at((t - start) * self.span / (stop - start), xp) * self.factor**k

    def segments(self) -> list[Segment]:
        return _one_segment(Trend.STAIRCASE if isinstance(self.part, Hold) else Trend.CYCLES)


@dataclass(eq=False, repr=False)
class Warp(Node):
    """`part` on another clock: shifted by `shift`, and stretched by a ratio."""

    part: Node
    shift: float = 0
    stretch: tuple[float, int] = (1, 1)

    def at(self, t: Any, xp: Any) -> Any:
        t = t * self.stretch[1] / self.stretch[0] + self.shift
        return self.part.at(max(t, 0) if xp is math else np.maximum(t, 0), xp)

    def segments(self) -> list[Segment]:
        top, bottom = self.stretch
        first, *rest = self.part.segments()
        moved = [
            Segment(max((start - self.shift) * top / bottom, 0), motions) for start, motions in rest
        ]
        return distinct([first, *moved])


@dataclass(eq=False, repr=False)
class Stepwise(Node):
    """`part`, read once every `period` (a ratio of integers) and held in between."""

    part: Node
    period: tuple[int, int]

    def at(self, t: Any, xp: Any) -> Any:
        top, bottom = self.period
        periods = xp.floor(t) * bottom // top
        return self.part.at(_divided_up(periods * top, bottom), xp)

    def segments(self) -> list[Segment]:
        return distinct(
            [Segment(self._next_reading(start), motions) for start, motions in self.part.segments()]
        )

    def _next_reading(self, position: float) -> int:
        """The first position from `position` on at which `part` is read."""
        top, bottom = self.period
        periods = (math.ceil(position) - 1) * bottom // top + 1
        return int(_divided_up(periods * top, bottom))


@dataclass(eq=False, repr=False)
class Clip(Node):
    """`part`, kept between two levels."""

    part: Node
    low: float
    high: float

    def at(self, t: Any, xp: Any) -> Any:
        value = self.part.at(t, xp)
        if xp is math:
            return min(max(value, self.low), self.high)
        return np.clip(value, self.low, self.high)

    def segments(self) -> list[Segment]:
        return self.part.segments()


@dataclass(eq=False, repr=False)
class Combine(Node):
    """Two nodes under an operator, such as their product."""

    operator: Callable[[Any, Any], Any]
    a: Node
    b: Node

    def at(self, t: Any, xp: Any) -> Any:
        return self.operator(self.a.at(t, xp), self.b.at(t, xp))

    def segments(self) -> list[Segment]:
        changes_of_a, changes_of_b = dict(self.a.segments()), dict(self.b.segments())
        of_a, of_b = changes_of_a[0], changes_of_b[0]
        segments = []
        for start in sorted(changes_of_a.keys() | changes_of_b.keys()):
            of_a, of_b = changes_of_a.get(start, of_a), changes_of_b.get(start, of_b)
            segments.append(Segment(start, tuple(dict.fromkeys(of_a + of_b))))
        return segments
