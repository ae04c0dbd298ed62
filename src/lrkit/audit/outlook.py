"""Where a scheduler's warmup and decay end, from the rates that a copy of it gave."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lrkit.audit.probe.evidence import Row
from lrkit.logs.log import Floats

_FEWEST_FALLING_ROWS = 3  # a fall in fewer is a stair, which tells nothing of the run's length
# A decay with an end takes at least this share of its time for the first half of its fall. An
# exponential that only ends when floats run out takes a thousandth.
_SLOWEST_HALF = 0.1
_STRAIGHT = 1e-6  # a sag below this share of the fall is the rounding of a straight line


class Outlook(NamedTuple):
    """What is to come, in ticks from now.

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
        """A tick at which the decay is surely not yet over, or 0."""
        return 0 if self.decay_end is None else min(self.decay_end, self.seen)


def outlook(coming: Sequence[Row]) -> Outlook:
    ticks = np.array([tick for tick, _ in coming], dtype=np.float64)
    rates = np.array([max(0.0, *each) for _, each in coming])  # a decay is over when it is at 0
    changes = np.diff(rates)
    if not changes.any():
        return Outlook(seen=ticks.max(initial=0))
    first_move, seen = ticks[np.flatnonzero(changes)[0] + 1], ticks[-1]
    falls = np.flatnonzero(changes < 0)
    if not len(falls):
        warmup_end = math.inf if changes[-1] > 0 else ticks[rates.argmax()]
        return Outlook(warmup_end, None, first_move, False, seen)
    top = falls[0]
    warmup_end = ticks[rates[: top + 1].argmax()]
    stops = np.flatnonzero(changes[top:] >= 0)
    if not len(stops):
        decay_end = None if _sags(ticks[top:], rates[top:]) else math.inf
        return Outlook(warmup_end, decay_end, first_move, False, seen)
    bottom = top + stops[0]
    has_end = _has_end(ticks[top : bottom + 1], rates[top : bottom + 1])
    rises_again = bool((changes[bottom:] > 0).any())
    return Outlook(warmup_end, ticks[bottom] if has_end else None, first_move, rises_again, seen)


def _sags(ticks: Floats, rates: Floats) -> bool:
    """Whether a fall slows down from its start on, as those with no end do."""
    middle = np.interp((ticks[0] + ticks[-1]) / 2, ticks, rates)
    return bool((rates[0] + rates[-1]) / 2 - middle > _STRAIGHT * (rates[0] - rates[-1]))


def _has_end(ticks: Floats, rates: Floats) -> bool:
    halfway = ticks[np.argmax(rates <= (rates[0] + rates[-1]) / 2)]
    is_steep = halfway - ticks[0] < _SLOWEST_HALF * (ticks[-1] - ticks[0])
    return len(ticks) > _FEWEST_FALLING_ROWS and not is_steep
