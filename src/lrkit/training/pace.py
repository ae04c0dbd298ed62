"""Whether a scheduler steps once for each update. It takes counts, so it suits any scheduler."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

# A GradScaler skips updates: up to about 20 in a row at first, and single ones later. So one odd
# interval proves nothing, and a fault must show in all but one of this many.
INTERVALS = 6
# Where no update is ever skipped, two slow intervals in a row are enough.
SLOW_INTERVALS = 2
# Updates with no step, after which the scheduler is taken to be stuck.
IDLE_UPDATES = 20
# How many times as long to wait where a call of `optimizer.step()` may be less than an update.
IDLE_ALLOWANCE = 3


class PaceKind(Enum):
    TOO_FAST = "too-fast"
    TOO_SLOW = "too-slow"
    STUCK = "stuck"


@dataclass(frozen=True)
class PaceFault:
    """The scheduler made `steps` steps during `updates` updates."""

    kind: PaceKind
    steps: int
    updates: int


class _Interval(NamedTuple):
    """From one update before which the scheduler had stepped, to the next such update."""

    steps: int
    updates: int


_IN_STEP = _Interval(1, 1)


class Pace:
    """Compares a scheduler's count of steps with the updates.

    Args:
        idle_limit: How many updates may pass with no step.
        intervals: A fault must show in all but one of this many intervals.
        slow_intervals: Where no update is skipped, this many slow ones from the start are enough.
    """

    def __init__(
        self,
        idle_limit: int = IDLE_UPDATES,
        intervals: int = INTERVALS,
        slow_intervals: int = SLOW_INTERVALS,
    ) -> None:
        self._idle_limit, self._needed, self._slow_needed = idle_limit, intervals, slow_intervals
        self.reset()

    def reset(self) -> None:
        """Forget what was seen, because the scheduler was moved on purpose."""
        self._steps: int | None = None  # at the last update
        self.idle = 0  # updates since that count last changed
        self._intervals: deque[_Interval] = deque(maxlen=self._needed)

    def update(
        self, steps: int, *, may_skip: bool = False, in_parts: bool = False
    ) -> PaceFault | None:
        """Note one call of `optimizer.step()`, and return the fault that is now plain, if any.

        Args:
            steps: How many times the scheduler has stepped so far.
            may_skip: Whether the call may have been one that a `GradScaler` skipped.
            in_parts: Whether one update takes several calls, as under DeepSpeed's ZeRO.
        """
        self.idle += 1
        if steps == self._steps:
            return self._stuck(patient=may_skip or in_parts)
        earlier, updates = self._steps, self.idle
        self._steps, self.idle = steps, 0
        if earlier is None:
            return None
        if steps - earlier == updates:
            self._intervals.append(_IN_STEP)
            return None
        self._intervals.append(_Interval(steps - earlier, updates))
        if steps - earlier > updates:
            return self._too_fast()
        if not in_parts:
            return self._too_slow(INTERVALS if may_skip else self._slow_needed)
        return None

    def _stuck(self, patient: bool) -> PaceFault | None:
        limit = self._idle_limit
        if patient:
            limit *= IDLE_ALLOWANCE
        if self.idle < limit:
            return None
        return PaceFault(PaceKind.STUCK, 0, self.idle)

    def _too_fast(self) -> PaceFault | None:
        fast = [each for each in self._intervals if each.steps > each.updates]
        if len(fast) < self._needed - 1:
            return None
        return _fault(PaceKind.TOO_FAST, fast)

    def _too_slow(self, needed: int) -> PaceFault | None:
        intervals = self._intervals
        if len(intervals) < needed or any(each.steps >= each.updates for each in intervals):
            return None
        return _fault(PaceKind.TOO_SLOW, intervals)


def _fault(kind: PaceKind, intervals: Sequence[_Interval]) -> PaceFault:
    steps = sum(each.steps for each in intervals)
    return PaceFault(kind, steps, sum(each.updates for each in intervals))
