"""Time as the axis: how the clock and the count of updates together give a position.

Positions are microseconds. Lengths in updates become time through the measured size of an update,
which is part of the run's course. A schedule's leading phases in updates, such as a warmup, are
*counted*: there the position is the count times that size, so the values are exact whatever the
clock does. When they are over, the size is set so that this position is the time really used, and
from then on the position follows the clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError, shown
from lrkit.schedule.curve import Curve
from lrkit.schedule.units import TICKS_PER_SECOND
from lrkit.training.track import PRECISION

# Between two meetings of the ranks, the speed may change by this factor either way, and the rate
# must then still be within this share of the peak of the curve at the true time.
SPEED_CHANGE = 3
TOLERANCE = 0.025
# In a run of only some hundred updates that would take a meeting at nearly every one. So except
# before the deadline, there is on average at most one in this many updates, after the first few.
UPDATES_PER_MEETING = 8
FREE_MEETINGS = 8

_SLOW_MEETINGS = 2  # the updates up to this meeting, which are the first three, are often slow
_COMPARED_POSITIONS = 24
_TICKS = float(TICKS_PER_SECOND)


@dataclass(frozen=True, kw_only=True)
class Pacing:
    """How the position moves along the schedule that is in force.

    Attributes:
        origin: The position at which that schedule began.
        origin_updates: The updates that were finished there.
        counted: For how many updates from there its phases are counted.
        always_counts: Whether nothing in it depends on time, so that it is counted throughout.
        uses_size: Whether anything in it depends on the size of an update.
        size: The size of an update.
        ends_run: Whether the run ends with it.
        anchor: A position and a time. From there the position goes evenly to `goal`, which it
            reaches at the deadline. Mostly that makes the position the time itself.
        goal: The position to reach by the deadline.
    """

    origin: int = 0
    origin_updates: int = 0
    counted: int = 0
    always_counts: bool = False
    uses_size: bool = False
    size: Fraction = Fraction(1)
    ends_run: bool = False
    anchor: tuple[int, int] = (0, 0)
    goal: int = 0

    def is_counting(self, updates: int) -> bool:
        return self.always_counts or updates - self.origin_updates < self.counted


def counted_phases(pairs: Iterable[tuple[Curve, Curve]], origin: int, end: int) -> Pacing:
    """Find what is counted, from curves that are laid out with an update's size as 1 and as 2."""
    counted, always_counts, uses_size = 0, True, False
    reach = np.geomspace(1, max((end - origin) // 2, 1), _COMPARED_POSITIONS).round()
    for single, double in pairs:
        uses_size = uses_size or single._node != double._node
        for one, two in zip(_boundaries(single, origin), _boundaries(double, origin), strict=False):
            if abs(two - 2 * one) > 1:  # both were rounded up
                always_counts = False
                break
            counted = max(counted, one)
        with np.errstate(all="ignore"):
            values = single(origin + reach), double(origin + 2 * reach)
        always_counts = always_counts and np.allclose(*values, rtol=PRECISION, atol=0)
    return Pacing(origin=origin, counted=counted, always_counts=always_counts, uses_size=uses_size)


def _boundaries(curve: Curve, origin: int) -> list[int]:
    starts = (math.ceil(segment.start) - origin for segment in curve._node.segments())
    return [start for start in starts if start > 0]


class Deadline:
    """The time that a run has used, and the position that follows from it.

    One process reads its timer at every update. Several go by rank 0's reading at their last
    meeting, and add the expected time of each update since.

    Args:
        timer: A function that returns seconds. Only the differences of its results count.
        limit: The run's duration.

    Attributes:
        elapsed: The time used, which is the same on all ranks.
        stride: The expected time of the next update.
    """

    def __init__(self, timer: Callable[[], Any], limit: int) -> None:
        self.timer, self.limit = timer, limit
        self.is_alone = True
        self.follow(Pacing(goal=limit))
        self.restart(0)

    def restart(self, elapsed: int) -> None:
        """Go on from `elapsed`. The time since the timer was last read does not count."""
        self.elapsed = self._measured = self._expected = elapsed
        self.stride = self._last_stride = 0
        self._last_reading = self._read()
        self._meetings = self._updates = 0
        self._first_meetings: list[tuple[int, int]] = []  # the time and the updates at each

    def follow(self, pacing: Pacing) -> None:
        self.pacing = pacing
        # Plain numbers, for `position`.
        self._counts_until = math.inf
        if not pacing.always_counts:
            self._counts_until = pacing.origin_updates + pacing.counted
        self._size = pacing.size.as_integer_ratio()
        self._is_the_time = pacing.anchor == (0, 0) and pacing.goal == self.limit

    def _read(self) -> int:
        seconds = self.timer()
        try:
            return int(seconds * _TICKS + 0.5)
        except (TypeError, ValueError, OverflowError):
            raise ScheduleError(
                f"timer() returned {shown(seconds)}. It must return seconds, like time.monotonic."
            ) from None

    def measure(self, updates: int) -> int:
        """Read the timer, so many `updates` after the last reading, and return the time used.

        If the next update would end after the deadline, the time is up.
        """
        reading = self._read()
        passed = reading - self._last_reading
        if passed < 0:  # a wall clock was set back
            passed = 0
        measured = self._measured + passed
        # The shorter of the last two, since one of them may have held a validation or a checkpoint.
        latest, earlier = passed // updates, self._last_stride
        stride = latest if latest < earlier else earlier
        self._last_reading, self._measured = reading, measured
        self.stride, self._last_stride = stride, latest
        return measured if measured + stride <= self.limit else self.limit

    def tick(self, updates: int, position: int) -> int:
        """The position after one more update, between meetings."""
        if not self.is_alone:
            return self.agree(min(self._expected + self.stride, self.limit - 1), updates, position)
        elapsed = self.measure(1)
        if self._is_the_time and updates >= self._counts_until and elapsed >= position:
            self.elapsed = elapsed  # the usual case, in which `agree` comes to the same
            return elapsed
        return self.agree(elapsed, updates, position)

    def agree(self, elapsed: int, updates: int, position: int) -> int:
        """Take `elapsed` for the time used, and return the position that follows `position`."""
        self._expected = elapsed
        if elapsed > self.elapsed:  # time that was expected too early is waited for, not taken back
            self.elapsed = elapsed
        return self.position(updates, position)

    def note_meeting(self, updates: int) -> None:
        if len(self._first_meetings) < _SLOW_MEETINGS:
            self._first_meetings.append((self.elapsed, updates))

    def usual_stride(self, updates: int) -> int:
        """The mean time of an update without the first few, or 0 if that is not known yet."""
        if not self._first_meetings:
            return 0
        time, count = self._first_meetings[-1]
        return (self.elapsed - time) // max(updates - count, 1)

    def position(self, updates: int, least: int) -> int:
        """The position after so many updates in all. It is never below `least`."""
        pacing = self.pacing
        if updates >= self._counts_until:
            position = self.by_time(self.elapsed)
        else:
            top, bottom = self._size
            position = pacing.origin + (updates - pacing.origin_updates) * top // bottom
            if pacing.ends_run:  # a cool-down hurries if its count would take it past the deadline
                position = max(position, self._towards_goal(self.elapsed))
        return position if position > least else least

    def by_time(self, elapsed: int) -> int:
        """The position at this time, outside the counted phases."""
        if self._is_the_time:
            return elapsed
        position = self._towards_goal(elapsed)
        if self.pacing.ends_run:
            start, start_time = self.pacing.anchor
            position = max(position, start + elapsed - start_time)
        return position

    def _towards_goal(self, elapsed: int) -> int:
        (start, start_time), goal = self.pacing.anchor, self.pacing.goal
        return start + (goal - start) * (elapsed - start_time) // max(self.limit - start_time, 1)

    def updates_to_next_meeting(
        self, elapsed: int, since: int, curve: Curve | None, most: int
    ) -> int:
        """For rank 0: how long the ranks can go without the true time.

        Args:
            elapsed: The time used.
            since: The updates since the last meeting.
            curve: The learning rate's curve, or None while the rate does not go by the time.
            most: The longest interval that is allowed.
        """
        self._meetings += 1
        self._updates += since
        interval = min(most, 2 * since)  # a speed is trusted for twice as long as it was measured
        if self.is_alone or not self.stride or elapsed >= self.limit:
            return interval
        least = (self._meetings - FREE_MEETINGS) * UPDATES_PER_MEETING - self._updates
        while curve and interval > max(least, 1) and not self._is_safe(curve, elapsed, interval):
            interval -= 1
        before_deadline = (self.limit - elapsed) // (SPEED_CHANGE * self.stride)
        return max(min(interval, before_deadline), 1)

    def _is_safe(self, curve: Curve, elapsed: int, updates: int) -> bool:
        expected = updates * self.stride
        times = (elapsed, elapsed + expected, elapsed + SPEED_CHANGE * expected)
        now, then, late = (curve(max(self.by_time(time), 0)) for time in times)
        return max(abs(now - then), abs(late - then)) <= TOLERANCE * (curve.peak or now)
