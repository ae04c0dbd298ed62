"""The fast ways to write, for `step()`. Each is made by a full write, and holds until the next.

It does only what has to be done for each update, and gives up as soon as it finds anything that it
does not expect. Between two full writes, the position never goes back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lrkit.schedule.curve import Curve
from lrkit.schedule.nodes import Node, Ramp
from lrkit.training.cell import Cell, is_beta, put_key, set_number
from lrkit.training.values import ScheduledValue
from lrkit.training.wrappers import Group

# Writes the values of a position. It returns False, and may have left some out, if it gave up.
Advance = Callable[[int], bool]


@dataclass(slots=True)
class GroupValue(Cell):
    """The cell of the group at `index`, with that group's base and its ratio to its curve."""

    index: int
    base: float
    ratio: float


class GroupsOnCurve:
    """The cells that follow one curve, and the part of that curve where the run last stood."""

    __slots__ = ("cells", "node", "part", "start", "stop")

    def __init__(self, curve: Curve) -> None:
        self.node = curve._node
        self.cells: list[GroupValue] = []
        self.start, self.stop, self.part = self.node.part_at(0)

    def at(self, position: int) -> float:
        if not self.start <= position < self.stop:
            self.start, self.stop, self.part = self.node.part_at(position)
        return self.part.at(position - self.start, math)  # type: ignore[no-any-return]


def by_curve(scheduled: ScheduledValue, cells: Sequence[GroupValue | None]) -> list[GroupsOnCurve]:
    curves: dict[int, GroupsOnCurve] = {}
    for follows, cell in zip(scheduled.groups, cells, strict=True):
        if follows and cell:
            if id(follows.curve) not in curves:
                curves[id(follows.curve)] = GroupsOnCurve(follows.curve)
            curves[id(follows.curve)].cells.append(cell)
    return list(curves.values())


def needs_full_write(position: int) -> bool:
    """The `advance` of a writer that has to write everything first."""
    return False


def advance_key(optimizer: Any, key: str, curves: list[GroupsOnCurve], count: int) -> Advance:
    """For any key but the rate, in `count` groups."""
    is_plain = all(cell.tensor is None for each in curves for cell in each.cells)
    is_plain = is_plain and not any(is_beta(group, key) for group in optimizer.param_groups)

    def advance(position: int) -> bool:
        groups = optimizer.param_groups
        if len(groups) != count:
            return False
        for on_curve in curves:
            value = on_curve.at(position)
            if is_plain:
                for cell in on_curve.cells:
                    groups[cell.index][key] = cell.value = value * cell.ratio
            else:
                for cell in on_curve.cells:
                    put_key(groups[cell.index], key, cell.fill(None, value * cell.ratio))
        return True

    return advance


def advance_attribute(owner: Any, attribute: str, on_curve: GroupsOnCurve) -> Advance:
    (cell,) = on_curve.cells

    def advance(position: int) -> bool:
        cell.value = on_curve.at(position)
        set_number(owner, attribute, cell.value)
        return True

    return advance


def advance_each_rate(
    optimizer: Any, curves: list[GroupsOnCurve], count: int, factor: float
) -> Advance:
    def advance(position: int) -> bool:
        groups = optimizer.param_groups
        if len(groups) != count:
            return False
        for on_curve in curves:
            value = on_curve.at(position) * factor
            for cell in on_curve.cells:
                group = groups[cell.index]
                held, rate = group["lr"], value * cell.ratio
                if "lr_scale" in group:
                    rate *= group["lr_scale"]
                if held is cell.value:
                    group["lr"] = cell.value = rate
                elif held is cell.tensor and held is not None and held._version == cell.version:
                    cell.value, cell.version = rate, held.fill_(rate)._version
                else:
                    return False
        return True

    return advance


def advance_one_rate(optimizer: Any, node: Node, cell: GroupValue, factor: float) -> Advance:
    """The commonest case: every group holds one and the same float, so one cell serves them all."""
    start, stop, part = node.part_at(0)
    shape, length = _shape_of(part)

    def advance(position: int) -> bool:
        nonlocal start, stop, part, shape, length
        if position >= stop:
            start, stop, part = node.part_at(position)
            shape, length = _shape_of(part)
        if shape is None:
            rate = part.at(position - start, math) * factor
        else:  # what `Ramp.at` does, less one call, which is a tenth of a step
            rate = shape(part, (position - start) / length, math) * factor
        last = cell.value
        for group in optimizer.param_groups:
            # A new group fails this test too.
            if group["lr"] is not last or "lr_scale" in group:
                _take_back(optimizer.param_groups, rate, last)
                return False
            group["lr"] = rate
        cell.value = rate
        return True

    return advance


def _shape_of(part: Node) -> tuple[Callable[..., Any] | None, float]:
    """The shape and the length of a ramp whose progress is not bent, or else no shape."""
    if isinstance(part, Ramp) and part.k == 1:
        return part.shape, part.length
    return None, 0


def _take_back(groups: Sequence[Group], rate: float, last: float) -> None:
    for group in groups:
        if group["lr"] is rate:
            group["lr"] = last


def advance_all(each: Sequence[Advance]) -> Advance:
    if len(each) == 1:
        return each[0]

    def advance(position: int) -> bool:
        for one in each:  # noqa: SIM110  # all() with a generator would double the time
            if not one(position):
                return False
        return True

    return advance
