"""Ways from the value at which a run stands onto a curve, as the parts of a chain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve, warmup_end
from lrkit.schedule.nodes import Hold, Node, Ramp
from lrkit.schedule.primitives import hold, ramp
from lrkit.schedule.shapes import SHAPES
from lrkit.schedule.timeline import Timeline
from lrkit.training.track import same

# A run with less than this share of the curve's decay left below it would learn next to nothing.
_LEAST_DECAY_LEFT = 0.1
# After the curve's warmup, a ramp onto it is as long as that warmup, or else takes the first of
# these shares of what is left of the run. It never takes more than the second.
_USUAL_RAMP, _LONGEST_RAMP = 0.05, 0.25
_MOST_PARTS = 6  # more are shorter to write as the schedule itself, shifted
_PERCENT_DIGITS, _LEVEL_DIGITS = 4, 6


class Way(NamedTuple):
    """The `parts` of a chain. From `exact_from` on, if that is given, they are the curve itself."""

    parts: list[Schedule]
    exact_from: int | None = None


class _Piece(NamedTuple):
    start: int
    stop: float
    node: Node


@dataclass(frozen=True, kw_only=True)
class Onward:
    """A run that is to get onto a curve.

    Attributes:
        curve: The curve.
        schedule: What gives the curve, with a length of its own, if that can be written.
        run: The run's axis and length.
        position: Where the run stands.
        value: Its value there.
        may_decay: Whether it may just decay from there. Otherwise it first goes to the curve.
        peak: What a level in percent will be a share of.
    """

    curve: Curve
    schedule: Schedule | None
    run: Timeline
    position: int
    value: float
    may_decay: bool
    peak: float | None

    def ways(self) -> Iterator[Way]:
        """The ways onto the curve, the best first. The later phases stay as the curve has them."""
        end = self.curve.steps
        if end is not None and self.position >= end:
            yield Way([hold()])
            return
        if self._can_finish_phase() and (parts := self._phases_from(self.position)):
            yield Way(parts)
        meeting = self.position + self._ramp_length()
        onto = ramp(self.run.spelled(meeting - self.position), end=self._level(self.curve(meeting)))
        if parts := self._phases_from(meeting):
            yield Way([onto, *parts])
        if self.schedule is not None:
            yield Way([onto, self.schedule.shift(self.run.spelled(meeting))], meeting)
        # A curve that cannot be written down is replaced by a straight line to its end.
        if end is None or meeting >= end:
            yield Way([onto, hold()])
        else:
            yield Way([onto, ramp(self._length(meeting, end), end=self._level(self.curve(end)))])

    def _can_finish_phase(self) -> bool:
        """Whether the curve's current phase still does its job if it starts at the run's value."""
        _, _, node = self.curve._node.part_at(self.position)
        planned = self.curve(self.position)
        if not isinstance(node, Ramp):
            return same(self.value, planned)
        if node.end > node.start or same(self.value, planned):
            return True
        return self.may_decay and self.value - node.end >= _LEAST_DECAY_LEFT * (planned - node.end)

    def _ramp_length(self) -> int:
        end, warmup = self.curve.steps, warmup_end(self.curve)
        if self.position < warmup:
            return warmup - self.position
        if end is None:
            return max(warmup or round(_USUAL_RAMP * self.position), 1)
        left = end - self.position
        return max(round(min(warmup or _USUAL_RAMP * left, _LONGEST_RAMP * left)), 1)

    def _phases_from(self, position: int) -> list[Schedule]:
        """The curve's phases as ramps and holds. There are none if it cannot be written so."""
        pieces = list(islice(self._pieces_from(position), _MOST_PARTS + 1))
        if len(pieces) > _MOST_PARTS or not all(map(_is_plain, pieces)):
            return []
        parts = []
        entry: float | None = None  # the first part starts wherever the run stands
        for start, stop, node in pieces:
            length = self._length(max(start, position), stop)
            first = node.at(0, math)
            level = None if entry is None or same(entry, first) else self._level(first)
            if isinstance(node, Ramp):
                parts.append(ramp(length, start=level, end=self._level(node.end), **_shape(node)))
                entry = node.end
            else:
                parts.append(hold(length, level=level))
                entry = first
        return parts

    def _pieces_from(self, position: float) -> Iterator[_Piece]:
        while position < (self.curve.steps or math.inf):
            start, position, node = self.curve._node.part_at(position)
            yield _Piece(math.ceil(start), position, node)

    def _length(self, start: int, stop: float) -> int | str | None:
        """A part's length. The last part has none, unless it has to give the run its length."""
        end = self.curve.steps
        if stop in (end, math.inf):
            if end is None or end == self.run.total:
                return None
            stop = end
        return self.run.spelled(math.ceil(stop) - start)

    def _level(self, level: float) -> float | str:
        """A level as a person would type it: a round share of the peak, or else a number."""
        if not level:
            return 0
        if self.peak:
            percent = float(f"{100 * level / self.peak:.{_PERCENT_DIGITS}g}")
            if 0 < percent <= 100 and math.isclose(percent / 100 * self.peak, level):
                return f"{percent:g}%"
        return float(f"{level:.{_LEVEL_DIGITS}g}")


def _is_plain(piece: _Piece) -> bool:
    """Whether `hold` or `ramp` can make it."""
    start, stop, node = piece
    if isinstance(node, Ramp):
        return stop - start == node.length and node.bounds == Ramp.bounds
    return isinstance(node, Hold)


def _shape(node: Ramp) -> dict[str, Any]:
    """The arguments of `ramp` that give this shape, without those that are its defaults."""
    name = next(name for name, shape in SHAPES.items() if shape is node.shape)
    options: dict[str, Any] = {}
    if name != "linear":
        options["shape"] = name
    if node.power != Ramp.power:
        options["power"] = node.power
    if node.k != Ramp.k:
        options["k"] = node.k
    return options
