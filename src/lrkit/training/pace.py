"""Whether the scheduler steps once for each update, going by the two counts."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

# A GradScaler skips updates: up to about 20 in a row at first, and single ones later. An alarm
# costs a job, so a fault must show in all but one of this many intervals.
_INTERVALS = 12
# So many slow intervals from the start are enough: where no update is skipped, and where some are.
_SLOW_INTERVALS, _SLOW_INTERVALS_WITH_SKIPS = 3, 6
# Updates with no step, after which the scheduler is taken to be stuck. One step with a count of
# tokens or samples, or one seek, may stand for a whole rollout.
IDLE_UPDATES, UPDATES_IN_ROLLOUT = 30, 1000
# How many times as long to wait where a call of `optimizer.step()` may be less than an update.
_IDLE_ALLOWANCE = 3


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

    Attributes:
        idle: The updates since the last step.
    """

    def __init__(self, idle_limit: int = IDLE_UPDATES) -> None:
        self._idle_limit = idle_limit
        self.reset()

    def reset(self) -> None:
        """Forget what was seen, because the scheduler was moved on purpose."""
        self._steps: int | None = None  # at the last update
        self.idle = 0
        self._intervals: deque[_Interval] = deque(maxlen=_INTERVALS)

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
            return self._too_slow(_SLOW_INTERVALS_WITH_SKIPS if may_skip else _SLOW_INTERVALS)
        return None

    def _stuck(self, patient: bool) -> PaceFault | None:
        limit = self._idle_limit
        if patient:
            limit *= _IDLE_ALLOWANCE
        if self.idle < limit:
            return None
        return PaceFault(PaceKind.STUCK, 0, self.idle)

    def _too_fast(self) -> PaceFault | None:
        fast = [each for each in self._intervals if each.steps > each.updates]
        if len(fast) < _INTERVALS - 1:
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


def described(fault: PaceFault) -> str:
    """What was seen, its usual causes and the fix."""
    seen = f"scheduler.step() was called {fault.steps} times in {fault.updates} optimizer updates"
    if fault.kind is PaceKind.TOO_FAST:
        return (
            f"{seen}, so the schedule runs {fault.steps / fault.updates:.3g} times too fast. The "
            "usual causes are a step after every micro-batch, and accelerator.prepare(), which "
            "steps once per process. Call it once after each optimizer.step(), or use "
            "lrkit.integrations.accelerate.prepare."
        )
    if fault.kind is PaceKind.STUCK or fault.steps <= 0:
        effect = "does not move. It is probably stepped never, or once per epoch"
    else:
        slowness = fault.updates / fault.steps
        effect = f"moves {slowness:.3g} times too slowly. It is probably stepped once per epoch"
    return (
        f"{seen}, so the schedule {effect}. Call it after each optimizer.step(), and write "
        'lengths such as "3 epochs". Lightning steps once per epoch by default: set '
        'interval="step", or use lrkit.integrations.lightning.configure. For one step per rollout, '
        "give the run's length as samples=, and call step(samples=n)."
    )
