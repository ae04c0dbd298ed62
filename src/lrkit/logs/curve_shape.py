"""Where a scheduler's warmup and decay end, from the rates that a copy of it gave."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lrkit.logs.log import Floats

_FEWEST_FALLING_ROWS = 3  # a fall in fewer is a stair, which tells nothing of the run's length
# A decay with an end takes at least this share of its time for the first half of its fall. An
# exponential that only ends when floats run out takes a thousandth.
_SLOWEST_HALF = 0.1
_STRAIGHT = 1e-6  # a sag below this share of the fall is the rounding of a straight line


class CurveShape(NamedTuple):
    """What is to come, in steps from now.

    Attributes:
        warmup_end: Where the first rise is over. Infinite if the copy never got there.
        decay_end: Where the first decay is over. Infinite if the copy never got there, and None
            if there is none with an end, as with stairs, an exponential or 1/√t.
        first_move: Where the rate first changes. Infinite if it never does.
        rises_again: Whether the rate rises after the decay.
        seen: How far the copy was stepped.
    """

    warmup_end: float = 0
    decay_end: float | None = None
    first_move: float = math.inf
    rises_again: bool = False
    seen: float = 0

    @property
    def least_decay_end(self) -> float:
        """A step at which the decay is surely not yet over, or 0."""
        return 0 if self.decay_end is None else min(self.decay_end, self.seen)

    @staticmethod
    def of(future_rates: Sequence[tuple[int, list[float]]]) -> CurveShape:
        steps = np.array([step for step, _ in future_rates], dtype=np.float64)
        rates = np.array(
            [max(0.0, *each) for _, each in future_rates]
        )  # a decay is over when it is at 0
        changes = np.diff(rates)
        if not changes.any():
            return CurveShape(seen=steps.max(initial=0))
        first_move, seen = steps[np.flatnonzero(changes)[0] + 1], steps[-1]
        falls = np.flatnonzero(changes < 0)
        if not len(falls):
            warmup_end = math.inf if changes[-1] > 0 else steps[rates.argmax()]
            return CurveShape(warmup_end, None, first_move, False, seen)
        top = falls[0]
        warmup_end = steps[rates[: top + 1].argmax()]
        stops = np.flatnonzero(changes[top:] >= 0)
        if not len(stops):
            decay_end = None if _sags(steps[top:], rates[top:]) else math.inf
            return CurveShape(warmup_end, decay_end, first_move, False, seen)
        bottom = top + stops[0]
        has_end = _has_end(steps[top : bottom + 1], rates[top : bottom + 1])
        rises_again = bool((changes[bottom:] > 0).any())
        return CurveShape(
            warmup_end, steps[bottom] if has_end else None, first_move, rises_again, seen
        )


def _sags(steps: Floats, rates: Floats) -> bool:
    """Whether a fall slows down from its start on, as those with no end do."""
    middle = np.interp((steps[0] + steps[-1]) / 2, steps, rates)
    return bool((rates[0] + rates[-1]) / 2 - middle > _STRAIGHT * (rates[0] - rates[-1]))


def _has_end(steps: Floats, rates: Floats) -> bool:
    halfway = steps[np.argmax(rates <= (rates[0] + rates[-1]) / 2)]
    is_steep = halfway - steps[0] < _SLOWEST_HALF * (steps[-1] - steps[0])
    return len(steps) > _FEWEST_FALLING_ROWS and not is_steep
