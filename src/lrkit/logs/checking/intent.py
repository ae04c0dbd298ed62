"""The schedule that was meant, and the curves that are a slip away from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.rows import Rate
from lrkit.schedule.base import KINDS, Schedule, resolve
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Timeline
from lrkit.schedule.nodes import Chain, Hold, Node, Ramp, joined
from lrkit.schedule.shapes import SHAPES

_GO_ON = [SHAPES[name] for name in ("cosine", "exponential", "linear")]


@dataclass(frozen=True)
class Intent:
    """A schedule in its run. All positions here are updates, whatever the curve's axis."""

    schedule: Schedule
    run: Timeline
    peak: float | None = None  # for a schedule that has none

    @cached_property
    def curve(self) -> Curve:
        return resolve(self.schedule, self.run, self.peak, "lr")[0]

    @cached_property
    def rate(self) -> Rate:
        return self._in_updates(self.curve)

    @cached_property
    def unheld(self) -> Rate:
        """The rate of a scheduler that goes on with its formula past the end, as torch's do."""
        rate = self._in_updates(replace(self.curve, _node=_unheld(self.curve._node)))
        return lambda updates: np.maximum(rate(updates), 0)

    @cached_property
    def steps(self) -> float | None:
        return self.curve.steps and self.curve.steps * self._per_position

    @cached_property
    def turns(self) -> list[float]:
        """Where each phase after the first starts, past the end of the run too."""
        return [start * self._per_position for start, _ in self.curve._node.outline()[1:]]

    @cached_property
    def warmup(self) -> float:
        rises = self.turns and np.diff(self.rate(np.array([0.0, self.turns[0]])))[0] > 0
        return self.turns[0] if rises else 0

    @cached_property
    def top(self) -> float:
        positions = np.append(np.linspace(0, self.steps or 1, 100), self.turns[:100])
        return self.curve.peak or float(self.rate(positions).max())

    def longer(self, factor: float) -> Intent:
        """The same schedule, told that the run is `factor` times as long."""
        total = Fraction(max(round((self.curve.steps or 1) * factor), 1))
        return replace(self, run=replace(self.run, total=total))

    def higher(self, factor: float) -> Intent | None:
        """The same schedule with another peak, where its other levels may stay as they are."""
        args = dict(self.schedule._args)
        try:
            if "peak" in args:
                schedule = KINDS[self.schedule._kind].make(args | {"peak": self.top * factor})
                other = replace(self, schedule=schedule)
            else:
                other = replace(self, peak=self.top * factor)
            return other if math.isclose(other.top, self.top * factor) else None
        except ScheduleError:
            return None

    @property
    def _per_position(self) -> float:
        return float(self.run.updates_per[self.run.axis])

    def _in_updates(self, curve: Curve) -> Rate:
        if self.run.axis == "updates":
            return curve
        return lambda updates: curve(np.rint(updates / self._per_position))


def _unheld(node: Node) -> Node:
    if isinstance(node, Chain):
        *_, fall, last = node.parts
        is_decay = isinstance(fall, Ramp) and fall.end < fall.start and fall.shape in _GO_ON
        if is_decay and last == Hold(getattr(fall, "end", 0)):
            return joined(zip(node.starts[:-1], node.parts, strict=False))
        return Chain(node.starts, (*node.parts[:-1], _unheld(last)))
    fields: Any = node
    inner = {name: _unheld(part) for name, part in vars(node).items() if isinstance(part, Node)}
    return replace(fields, **inner) if inner else node
