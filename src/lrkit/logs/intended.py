"""The schedule that was meant, and the curves that are one slip away from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from lrkit.errors import MissingArgument, ScheduleError
from lrkit.logs.fitting.rows import Rate
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule, resolve
from lrkit.schedule.curve import Curve, warmup_end
from lrkit.schedule.nodes import Chain, Hold, Node, Ramp, joined
from lrkit.schedule.shapes import SHAPES
from lrkit.schedule.timeline import Timeline

# The shapes whose formulas other libraries go on evaluating past the end of the decay.
_SHAPES_THAT_GO_ON = [SHAPES[name] for name in ("cosine", "exponential", "linear")]
# For a schedule with no peak. Any will do to begin with, if it lies above an absolute end.
_STAND_IN_PEAK = 1e3


@dataclass(frozen=True)
class IntendedCurve:
    """A schedule in its run. All positions here are updates, whatever the curve's axis.

    Attributes:
        schedule: What was meant.
        run: The run's length and units.
        given_peak: The peak, for a schedule that has none.
        has_peak: Whether the peak is known. If not, it is a stand-in and only the shape counts.
    """

    schedule: Schedule
    run: Timeline
    given_peak: float | None = None
    has_peak: bool = True

    @staticmethod
    def of(schedule: Schedule, run: Timeline, peak: float | None = None) -> IntendedCurve:
        """A schedule in a run. Raises if the run lacks something other than the peak."""
        intended = IntendedCurve(schedule, run, peak)
        try:
            intended.curve  # noqa: B018
        except MissingArgument as error:
            if error.argument != "peak":
                raise
            return IntendedCurve(schedule, run, _STAND_IN_PEAK, has_peak=False)
        return intended

    @cached_property
    def _resolved(self) -> tuple[Curve, list[str]]:
        return resolve(self.schedule, self.run, self.given_peak, "lr")

    @property
    def curve(self) -> Curve:
        return self._resolved[0]

    @property
    def warnings(self) -> list[str]:
        """The warnings that `Schedule.over` would give."""
        return self._resolved[1]

    @cached_property
    def rate(self) -> Rate:
        return self._in_updates(self.curve)

    @cached_property
    def rate_past_end(self) -> Rate:
        """The rate of a scheduler that goes on with its formula past the end, as torch's do."""
        rate = self._in_updates(replace(self.curve, _node=_without_last_hold(self.curve._node)))
        return lambda updates: np.maximum(rate(updates), 0)

    @cached_property
    def steps(self) -> float | None:
        return self.curve.steps and self.curve.steps * self._updates_per_position

    @cached_property
    def turns(self) -> list[float]:
        """Where each phase after the first starts, past the end of the run too."""
        segments = self.curve._node.segments()[1:]
        return [segment.start * self._updates_per_position for segment in segments]

    @cached_property
    def warmup(self) -> float:
        """Where the first rise ends, even if that is after the run."""
        return warmup_end(replace(self.curve, steps=None)) * self._updates_per_position

    @cached_property
    def peak(self) -> float:
        """The curve's peak or, if it is written without one, about its highest rate."""
        positions = np.append(np.linspace(0, self.steps or 1, 100), self.turns[:100])
        return self.curve.peak or float(self.rate(positions).max())

    def with_length(self, factor: float) -> IntendedCurve:
        """The same schedule, told that the run is `factor` times as long."""
        total = Fraction(max(round((self.curve.steps or 1) * factor), 1))
        return replace(self, run=replace(self.run, total=total))

    def with_epoch(self, updates: int) -> IntendedCurve:
        """The same schedule, told that an epoch has so many updates."""
        updates_per = self.run.updates_per | {units.EPOCHS.name: Fraction(updates)}
        return replace(self, run=replace(self.run, updates_per=updates_per))

    def with_peak(self, peak: float) -> IntendedCurve | None:
        """The same schedule with another peak, if it takes one. Absolute levels do not move."""
        arguments = dict(self.schedule._args)
        try:
            if "peak" in arguments:
                schedule = KINDS[self.schedule._kind].make(arguments | {"peak": peak})
                other = replace(self, schedule=schedule)
            else:
                other = replace(self, given_peak=peak)
            return other if math.isclose(other.peak, peak) else None
        except ScheduleError:
            return None

    @property
    def _updates_per_position(self) -> float:
        return float(self.run.updates_per[self.run.axis])

    def _in_updates(self, curve: Curve) -> Rate:
        if self.run.axis == units.UPDATES.name:
            return curve
        return lambda updates: curve(np.rint(updates / self._updates_per_position))


def _without_last_hold(node: Node) -> Node:
    """The node, with the decay that ends it going on where it would hold its last value."""
    if isinstance(node, Chain):
        *_, fall, last = node.parts
        if isinstance(fall, Ramp) and fall.end < fall.start and last == Hold(fall.end):
            if fall.shape in _SHAPES_THAT_GO_ON:
                return joined(zip(node.starts[:-1], node.parts, strict=False))
            return node
        return Chain(node.starts, (*node.parts[:-1], _without_last_hold(last)))
    inner = {
        name: _without_last_hold(part)
        for name, part in vars(node).items()
        if isinstance(part, Node)
    }
    outer: Any = node
    return replace(outer, **inner) if inner else node
