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
from lrkit.schedule.shapes import SHAPES, Shape

Outline = list[tuple[float, str]]


class Node:
    """Never changed once built. Not a frozen dataclass, since those slow `import lrkit` down."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def at(self, t: Any, xp: Any) -> Any:
        raise NotImplementedError

    def part_at(self, t: float) -> tuple[float, float, "Node"]:
        """The start, the stop and the node of the part that `t` lies in."""
        return 0, math.inf, self

    def outline(self) -> Outline:
        """Where each phase starts, and its name."""
        return [(0, type(self).__name__.lower())]


@dataclass(eq=False, repr=False)
class Hold(Node):
    level: float

    def at(self, t: Any, xp: Any) -> Any:
        return self.level if xp is math else np.full(len(t), self.level)


@dataclass(eq=False, repr=False)
class Ramp(Node):
    """A shape from `start` to `end`. It is valid up to `length`: see `held`."""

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

    def outline(self) -> Outline:
        name = next(name for name, shape in SHAPES.items() if shape is self.shape)
        way = "rise" if self.end > self.start else "decay"
        return [(0, "hold" if name == "step" else f"{name} {way}")]


@dataclass(eq=False, repr=False)
class PowerLaw(Node):
    level: float
    timescale: float
    power: float
    sharpness: float = 1

    def at(self, t: Any, xp: Any) -> Any:
        return self.level * (1.0 + (t / self.timescale) ** self.sharpness) ** -self.power

    def outline(self) -> Outline:
        return [(0, "power-law decay")]


@dataclass(eq=False, repr=False)
class Custom(Node):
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

    def outline(self) -> Outline:
        stops = (*self.starts[1:], math.inf)
        return [
            (start + offset, name)
            for start, stop, part in zip(self.starts, stops, self.parts, strict=True)
            for offset, name in part.outline()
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
            start, stop = -(-k * top // bottom), -(-(k + 1) * top // bottom)
        if self.factor > 1:  # growth stops short of overflowing, so that a clip can still cap it
            most = 600 // math.log(self.factor)
            k = min(k, most) if xp is math else np.minimum(k, most)
        return self.part.at((t - start) * self.span / (stop - start), xp) * self.factor**k

    def outline(self) -> Outline:
        return [(0, "staircase" if isinstance(self.part, Hold) else "cycles")]


@dataclass(eq=False, repr=False)
class Warp(Node):
    """`part` on another clock: shifted by `shift`, and stretched by a ratio of integers."""

    part: Node
    shift: float = 0
    stretch: tuple[int, int] = (1, 1)

    def at(self, t: Any, xp: Any) -> Any:
        t = t * self.stretch[1] / self.stretch[0] + self.shift
        return self.part.at(max(t, 0) if xp is math else np.maximum(t, 0), xp)

    def outline(self) -> Outline:
        top, bottom = self.stretch
        (_, first), *rest = self.part.outline()
        moved = {max((start - self.shift) * top / bottom, 0): name for start, name in rest}
        return list(({0: first} | moved).items())


@dataclass(eq=False, repr=False)
class Stepwise(Node):
    """`part`, read once every `period` (a ratio of integers) and held in between."""

    part: Node
    period: tuple[int, int]

    def at(self, t: Any, xp: Any) -> Any:
        top, bottom = self.period
        return self.part.at(-(-(xp.floor(t) * bottom // top) * top // bottom), xp)

    def outline(self) -> Outline:
        return self.part.outline()


@dataclass(eq=False, repr=False)
class Clip(Node):
    part: Node
    low: float
    high: float

    def at(self, t: Any, xp: Any) -> Any:
        value = self.part.at(t, xp)
        if xp is math:
            return min(max(value, self.low), self.high)
        return np.clip(value, self.low, self.high)

    def outline(self) -> Outline:
        return self.part.outline()


@dataclass(eq=False, repr=False)
class Combine(Node):
    """Two nodes under an operator, such as their product."""

    operator: Callable[[Any, Any], Any]
    a: Node
    b: Node

    def at(self, t: Any, xp: Any) -> Any:
        return self.operator(self.a.at(t, xp), self.b.at(t, xp))

    def outline(self) -> Outline:
        sides = dict(self.a.outline()), dict(self.b.outline())
        names, phases = ["hold", "hold"], []
        for start in sorted(sides[0].keys() | sides[1].keys()):
            names = [side.get(start, name) for side, name in zip(sides, names, strict=True)]
            moving = dict.fromkeys(name for name in names if name != "hold")
            phases.append((start, " and ".join(moving) or "hold"))
        return phases
