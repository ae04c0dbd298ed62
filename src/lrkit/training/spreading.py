"""How a curve goes on with no jump when its run turns out to have another size.

The phase that is under way is spread over what is left of it. The later phases lie where a run of
the new size has them, so a length in updates stays exact, and one in epochs keeps its meaning.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from lrkit.schedule.curve import Curve
from lrkit.schedule.inspect import PRECISION
from lrkit.schedule.nodes import Node, Warp, joined
from lrkit.schedule.segments import Trend
from lrkit.schedule.timeline import Timeline
from lrkit.schedule.units import EPOCHS
from lrkit.stored.state import History, RunSize, Spread

# A sampler that groups rows by size changes the length at every epoch.
MAX_SPREADS = 100

# Lays a curve out for a run, as that was known at a position.
Layout = Callable[[Timeline, float], Curve]


def size_of(run: Timeline) -> RunSize:
    return RunSize(None if run.total is None else int(run.total), run.updates_per.get(EPOCHS.name))


def with_size(run: Timeline, size: RunSize) -> Timeline:
    """The run with another length, and another size of an epoch if that is given."""
    per_epoch = {EPOCHS.name: size.steps_per_epoch} if size.steps_per_epoch else {}
    total = None if size.total is None else Fraction(size.total)
    return replace(run, total=total, updates_per=run.updates_per | per_epoch)


def with_spread(history: History, spread: Spread) -> History:
    """The history with one more spread."""
    since = history.changes[-1].position if history.changes else -1
    closed = [each for each in history.spreads if each.position <= since]
    spreads = [each for each in history.spreads if since < each.position <= spread.position]
    if spreads and spreads[-1].after.total != spread.before.total:
        spreads = []  # the run was given another length since, and follows that one's curve
    if spreads and spreads[-1].position == spread.position:
        spread = spread.but(before=spreads.pop().before)
    if len(spreads) >= MAX_SPREADS:
        index = min(range(len(spreads) - 1), key=lambda each: _importance(spreads[each]))
        spreads[index : index + 2] = [spreads[index + 1].but(before=spreads[index].before)]
    if spread.position and spread.before != spread.after:
        spreads.append(spread)
    return history.but(spreads=(*closed, *spreads))


def _importance(spread: Spread) -> int:
    return abs((spread.after.total or 0) - (spread.before.total or 0))


def spread_curve(
    layout: Layout, run: Timeline, spreads: Sequence[Spread], by_epochs: bool = False
) -> Curve:
    """The curve that came through these spreads to `run`.

    A run that was given another length after them follows that length's own curve.

    Args:
        layout: Makes the curve of a run that has one size.
        run: The run as it is now.
        spreads: The changes of its size.
        by_epochs: Whether the schedule has lengths in epochs, whose stairs and cycles then follow
            the real epochs, even with a jump.
    """
    if not spreads or spreads[-1].after.total != size_of(run).total:
        return layout(run, math.inf)
    curve = layout(with_size(run, spreads[0].before), spreads[0].position - 1)
    for spread in spreads:
        if spread is spreads[-1]:
            new = layout(run, math.inf)
        else:
            new = layout(with_size(run, spread.after), spread.position)
        rest = _rest(curve, new, spread.position, by_epochs)
        curve = replace(new, _node=joined([(0, curve._node), *rest]))
    return curve


def _rest(old: Curve, new: Curve, position: int, by_epochs: bool) -> list[tuple[float, Node]]:
    """The parts that lead from `old` at `position` onto `new`, each with its start."""
    old_ends, new_ends = _phase_ends(old, position), _phase_ends(new, position)
    is_level = _agree(old, new, position) and len(old_ends) == len(new_ends)
    is_on_new = is_level or _agree(old, new, 0, position // 2, position - 1)
    if not (old_ends and new_ends):
        old_ends, new_ends = _with_end(old_ends, old, position), _with_end(new_ends, new, position)
    shared = min(len(old_ends), len(new_ends))
    if is_on_new or not shared or (by_epochs and not _is_ramp(new, position)):
        return list(_parts(new._node, position, math.inf))
    old_end, new_end = old_ends[-shared], new_ends[-shared]
    factor = (new_end - position) / (old_end - position)
    return [*_parts(old._node, position, old_end, factor), *_parts(new._node, new_end, math.inf)]


def _agree(one: Curve, other: Curve, *positions: int) -> bool:
    return all(math.isclose(one(each), other(each), rel_tol=PRECISION) for each in positions)


def _phase_ends(curve: Curve, position: int) -> list[float]:
    return [segment.start for segment in curve._node.segments() if segment.start > position]


def _with_end(ends: list[float], curve: Curve, position: int) -> list[float]:
    return sorted({*ends, curve.steps}) if curve.steps and curve.steps > position else ends


def _is_ramp(curve: Curve, position: int) -> bool:
    segment = [each for each in curve._node.segments() if each.start <= position][-1]
    return Trend.CYCLES not in segment.trends and curve(position) != curve(position + 1)


def _parts(node: Node, first: float, end: float, factor: float = 1) -> Iterator[tuple[float, Node]]:
    """The parts from `first` to `end`, made `factor` times as long, each with its new start."""
    position = first
    while position < end:
        start, stop, part = node.part_at(position)
        if position != start or factor != 1:
            part = _warped(part, position - start, factor)
        yield first + (position - first) * factor, part
        position = stop


def _warped(part: Node, shift: float, factor: float) -> Warp:
    """One `Warp`, however often a part is spread."""
    if isinstance(part, Warp):
        earlier = part.stretch[0] / part.stretch[1]
        return Warp(part.part, part.shift + shift / earlier, (factor * earlier, 1))
    return Warp(part, shift, (factor, 1))
