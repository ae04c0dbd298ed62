"""Time as the axis: how the clock and the count of updates together give a position.

Positions are microseconds. Lengths in updates become time through the measured size of an update,
which is part of the run's history. A schedule's leading phases in updates, such as a warmup, are
*counted*: there the position is the count times that size, so the values are exact whatever the
clock does. When they are over, the size is set so that this position is the time really used, and
from then on the position follows the clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from lrkit.errors import ScheduleError, shown
from lrkit.schedule.curve import Curve, warmup_end
from lrkit.schedule.inspect import PRECISION, last_boundary
from lrkit.schedule.timeline import Timeline
from lrkit.schedule.units import TICKS_PER_SECOND
from lrkit.stored.state import SavedState
from lrkit.training.arguments import Resolved
from lrkit.training.clock import Clock
from lrkit.training.history import with_speed
from lrkit.training.values import ScheduledValue, scheduled_values

# Between two syncs of the ranks, the speed may change by this factor either way, and the rate
# must then still be within this share of the peak of the curve at the true time.
SPEED_CHANGE = 3
TOLERANCE = 0.025
# In a run of only some hundred updates that would take a sync at nearly every one. So except
# before the deadline, there is on average at most one in this many updates, after the first few.
UPDATES_PER_SYNC = 8
FREE_SYNCS = 8

# Laying the curves out anew takes some 100 µs. So the size of an update is renewed only when it is
# off by this share: during the counted phases, and after them.
_DRIFT_WHILE_COUNTING, _DRIFT_LATER = 0.01, 0.1
# The first updates are often slow. The speed is judged only after this share of the duration.
_TIME_TO_JUDGE = 0.05
# A process's first update may hold a compilation. It takes at most this share of a timed warmup.
_FIRST_UPDATE_OF_WARMUP = 0.1
_SLOW_SYNCS = 2  # the updates up to this sync, which are the first three, are often slow
_COMPARED_POSITIONS = 24
_TICKS = float(TICKS_PER_SECOND)


@dataclass(frozen=True, kw_only=True)
class TimeMapping:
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


def counted_phases(pairs: Iterable[tuple[Curve, Curve]], origin: int, end: int) -> TimeMapping:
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
    return TimeMapping(
        origin=origin, counted=counted, always_counts=always_counts, uses_size=uses_size
    )


def _boundaries(curve: Curve, origin: int) -> list[int]:
    starts = (math.ceil(segment.start) - origin for segment in curve._node.segments())
    return [start for start in starts if start > 0]


class Reading(NamedTuple):
    """What rank 0 tells the others at a sync.

    Attributes:
        elapsed: The time used.
        update_time: The expected time of the next update.
        lead_in: The time used when this process began its first update.
        interval: The updates to the next sync.
    """

    elapsed: int
    update_time: int
    lead_in: int
    interval: int


class WallClock(Clock):
    """The time that a run has used, and the position that follows from it.

    One process reads its timer at every update. Several go by rank 0's reading at their last
    sync, and add the expected time of each update since.

    Args:
        run: The run, whose length is its duration.
        timer: A function that returns seconds. Only the differences of its results count.

    Attributes:
        update_time: The expected time of the next update.
        next_sync: The update after which the clock is set by `agree`, and not by `advance`.
    """

    def __init__(self, run: Timeline, timer: Callable[[], Any]) -> None:
        super().__init__(run)
        self.timer, self.limit = timer, int(run.total or 0)
        self.updates = 0
        self._is_alone = True
        self._start = (0, 0)  # a position that lags behind its time, after a slow start
        self._map(TimeMapping(goal=self.limit))
        self.restart(0)

    def restart(self, elapsed: int) -> None:
        """Go on from `elapsed`. The time since the timer was last read does not count."""
        self.elapsed = self._measured = self._expected = elapsed
        self.update_time = self._last_update_time = 0
        self._last_reading = self._read()
        self._lead_in: int | None = None
        self._syncs = self._synced_updates = 0
        self._first_syncs: list[tuple[int, int]] = []  # the time and the updates at each
        self._last_sync, self.next_sync = self.updates, self.updates + 1
        self._tried_size = 1

    def seek(self, position: int) -> None:
        if position < 0:
            self.position = position
            return
        # A time does not say how many updates were made, so the counted phases are over.
        least = self._mapping.origin_updates + self._mapping.counted
        self.updates, self._start = max(self.updates, least) if position else 0, (0, 0)
        self.restart(min(position, self.limit))
        self._complete(self._mapping)
        self.position = self._position(0)

    def restore(self, state: SavedState) -> None:
        self.position, self.updates = state.position, state.updates
        lags = 0 <= state.position < state.elapsed
        self._start = (state.position, state.elapsed) if lags else (0, 0)
        self.restart(state.elapsed)
        self._complete(self._mapping)

    def is_finished(self) -> bool:
        return self.elapsed >= self.limit or (self._mapping.ends_run and super().is_finished())

    # How the position moves along the schedule.

    def follow(self, resolved: Resolved) -> None:
        super().follow(resolved)
        self._resolved, self.limit = resolved, int(resolved.run.total or 0)
        changes = resolved.history.changes
        origin, origin_updates = (changes[-1].position, changes[-1].updates) if changes else (0, 0)
        single, double = (self._with_size(Fraction(size)) for size in (1, 2))
        pairs = list(zip(_curves(single), _curves(double), strict=True))
        mapping = counted_phases(pairs[:1] if changes else pairs, origin, self.limit)
        self._fits_if_fast = last_boundary(single[0].curve) <= self.limit
        self._complete(replace(mapping, origin_updates=origin_updates))

    def _complete(self, mapping: TimeMapping) -> None:
        """Add to `mapping` what depends on the size of an update, and follow it."""
        history, curve = self._resolved.history, self._resolved.rates.curve
        size = (history.changes[-1] if history.changes else history).update_size or Fraction(1)
        mapping = replace(mapping, size=size, anchor=(0, 0), goal=self.limit)
        if history.changes:
            change = history.changes[-1]
            anchor, goal = (change.position, change.elapsed), curve.steps or self.limit
            mapping = replace(mapping, ends_run=change.ends_run, anchor=anchor, goal=goal)
        elif not (mapping.counted or mapping.always_counts):
            mapping = replace(mapping, anchor=self._start)
        elif self._fits_if_fast and not mapping.is_counting(self.updates):
            # The counted phases may have taken so long that the others no longer fit behind them.
            start = math.ceil(mapping.counted * size)
            if start < self.limit < last_boundary(curve):
                mapping = replace(mapping, anchor=(start, start), goal=last_boundary(curve))
        self._map(mapping)

    def _map(self, mapping: TimeMapping) -> None:
        self._mapping = mapping
        # Plain numbers, for `advance`.
        self._counts_until = math.inf
        if not mapping.always_counts:
            self._counts_until = mapping.origin_updates + mapping.counted
        self._size = mapping.size.as_integer_ratio()
        self._is_the_time = mapping.anchor == (0, 0) and mapping.goal == self.limit

    def _with_size(self, size: Fraction) -> tuple[ScheduledValue, ...]:
        resolved = self._resolved
        specs = [value.spec for value in resolved.values]
        return scheduled_values(specs, resolved.run, with_speed(resolved.history, size))

    def _position(self, least: int) -> int:
        """The position now. It is never below `least`."""
        mapping = self._mapping
        if self.updates >= self._counts_until:
            position = self._by_time(self.elapsed)
        else:
            top, bottom = self._size
            position = mapping.origin + (self.updates - mapping.origin_updates) * top // bottom
            if mapping.ends_run:  # a cool-down hurries if its count would take it past the deadline
                position = max(position, self._towards_goal(self.elapsed))
        return position if position > least else least

    def _by_time(self, elapsed: int) -> int:
        """The position at this time, outside the counted phases."""
        if self._is_the_time:
            return elapsed
        position = self._towards_goal(elapsed)
        if self._mapping.ends_run:
            start, start_time = self._mapping.anchor
            position = max(position, start + elapsed - start_time)
        return position

    def _towards_goal(self, elapsed: int) -> int:
        (start, start_time), goal = self._mapping.anchor, self._mapping.goal
        return start + (goal - start) * (elapsed - start_time) // max(self.limit - start_time, 1)

    # The time.

    def _read(self) -> int:
        seconds = self.timer()
        try:
            return int(seconds * _TICKS + 0.5)
        except (TypeError, ValueError, OverflowError):
            raise ScheduleError(
                f"timer() returned {shown(seconds)}. It must return seconds, like time.monotonic."
            ) from None

    def _measure(self, updates: int) -> int:
        """Read the timer, so many `updates` after the last reading, and return the time used.

        If the next update would end after the deadline, the time is up.
        """
        reading = self._read()
        passed = reading - self._last_reading
        if passed < 0:  # a wall clock was set back
            passed = 0
        measured = self._measured + passed
        # The shorter of the last two, since one of them may have held a validation or a checkpoint.
        latest, earlier = passed // updates, self._last_update_time
        expected = latest if latest < earlier else earlier
        self._last_reading, self._measured = reading, measured
        self.update_time, self._last_update_time = expected, latest
        return measured if measured + expected <= self.limit else self.limit

    def update_begins(self) -> None:
        """Note the time, if this is the first update since the build, a load or a seek."""
        if self._lead_in is None:
            self._lead_in = self._measured + max(self._read() - self._last_reading, 0)

    def advance(self, count: int | None = None) -> int:
        updates = self.updates = self.updates + 1
        if updates >= self.next_sync:
            return self.position
        if not self._is_alone:
            return self._take(min(self._expected + self.update_time, self.limit - 1))
        elapsed = self._measure(1)
        if self._is_the_time and updates >= self._counts_until and elapsed >= self.position:
            self.elapsed = self.position = elapsed  # the usual case, in which `_take` is the same
            return elapsed
        return self._take(elapsed)

    def _take(self, elapsed: int) -> int:
        self._expected = elapsed
        if elapsed > self.elapsed:  # time that was expected too early is waited for, not taken back
            self.elapsed = elapsed
        self.position = self._position(self.position)
        return self.position

    # The ranks agree.

    def reading(self, is_alone: bool, most: int) -> Reading:
        """For rank 0: read the timer. The next sync is at `most` so many updates away."""
        since = max(self.updates - self._last_sync, 1)
        elapsed = self._measure(1 if self._is_alone else since)
        self._syncs += 1
        self._synced_updates += since
        interval = min(most, 2 * since)  # a speed is trusted for twice as long as it was measured
        if not is_alone and self.update_time and elapsed < self.limit:
            interval = self._safe_interval(elapsed, interval)
        return Reading(elapsed, self.update_time, self._lead_in or 0, interval)

    def _safe_interval(self, elapsed: int, interval: int) -> int:
        """For how many updates, up to `interval`, the ranks can go without the true time."""
        least = (self._syncs - FREE_SYNCS) * UPDATES_PER_SYNC - self._synced_updates
        if not self._mapping.is_counting(self.updates):
            while interval > max(least, 1) and not self._is_safe(elapsed, interval):
                interval -= 1
        before_deadline = (self.limit - elapsed) // (SPEED_CHANGE * self.update_time)
        return max(min(interval, before_deadline), 1)

    def _is_safe(self, elapsed: int, updates: int) -> bool:
        curve, expected = self._resolved.rates.curve, updates * self.update_time
        times = (elapsed, elapsed + expected, elapsed + SPEED_CHANGE * expected)
        now, then, late = (curve(max(self._by_time(time), 0)) for time in times)
        return max(abs(now - then), abs(late - then)) <= TOLERANCE * (curve.peak or now)

    def agree(self, reading: Reading, is_alone: bool) -> None:
        """On every rank: go by rank 0's reading."""
        self.update_time, self._is_alone = reading.update_time, is_alone
        if not self._first_syncs:
            self._spare_warmup(reading)
        self._take(reading.elapsed)
        if len(self._first_syncs) < _SLOW_SYNCS:
            self._first_syncs.append((self.elapsed, self.updates))
        interval = reading.interval
        if (to_count := self._left_to_count()) > 0:  # the time at their end must be the true one
            interval = min(interval, to_count)
        self._last_sync, self.next_sync = self.updates, self.updates + interval

    def _spare_warmup(self, reading: Reading) -> None:
        """Let a timed warmup go on from where it stood, however long this process took to start."""
        warmup = warmup_end(self._resolved.rates.curve)
        began = max(reading.lead_in, reading.elapsed - round(_FIRST_UPDATE_OF_WARMUP * warmup))
        if self.position < warmup and self.elapsed < began and reading.elapsed < self.limit:
            self._start = (max(self.position, 0), began)
            self._complete(self._mapping)

    def _left_to_count(self) -> int:
        return self._mapping.origin_updates + self._mapping.counted - self.updates

    def lacks_time_for(self) -> int:
        """The length of the counted phases if they will not end by the deadline, or else 0."""
        if self.elapsed < _TIME_TO_JUDGE * self.limit or self._resolved.history.changes:
            return 0
        is_too_long = self.elapsed + self._left_to_count() * self.update_time > self.limit
        return self._mapping.counted if is_too_long and self._left_to_count() > 0 else 0

    # The speed.

    def usual_distance(self) -> int:
        return self.update_time or self.elapsed // max(self.updates, 1) or 1

    def new_speed(self, before_change: bool = False) -> Fraction | None:
        """The size of an update to lay the curves out for, if that changes nothing under way.

        Args:
            before_change: Whether the counted phases end here, since the course is to be changed.
        """
        mapping = self._mapping
        done, is_counting = self.updates - mapping.origin_updates, mapping.is_counting(self.updates)
        ends_counting = not is_counting and done == mapping.counted
        if done <= 0 or not (is_counting or (mapping.uses_size and not before_change)):
            return None
        if (mapping.ends_run or mapping.goal != self.limit) and not ends_counting:
            return None  # its position is a share of its length, which must stay as it is
        now = self._by_time(self.elapsed)
        mean = max((now - mapping.origin) // done, 1)  # a whole number keeps counted values exact
        if is_counting:
            is_due = self._has_drifted(mean, _DRIFT_WHILE_COUNTING) or before_change
            return Fraction(mean) if is_due else None
        # A slow start, such as a compilation, says nothing of a decay's updates at the end.
        usual = min(self._usual_update_time() or mean, mean)
        if ends_counting:
            size = max(Fraction(now - mapping.origin, done), Fraction(1))
            is_faster = usual < (1 - _DRIFT_LATER) * mean
            return Fraction(usual) if is_faster and self._keeps_values(now, usual, size) else size
        if self._has_drifted(usual, _DRIFT_LATER) and self._keeps_values(now, usual):
            return Fraction(usual)
        return None

    def take_new_speed(self) -> None:
        """The curves were laid out for `new_speed`: find the position on them."""
        self.position = self._position(self._mapping.origin)

    def _usual_update_time(self) -> int:
        """The mean time of an update without the first few, or 0 if that is not known yet."""
        if not self._first_syncs:
            return 0
        time, count = self._first_syncs[-1]
        return (self.elapsed - time) // max(self.updates - count, 1)

    def _has_drifted(self, size: int, share: float) -> bool:
        """Whether `size` is worth a try. If so, it is noted as the last that was tried."""
        if abs(size - self._tried_size) <= share * size + 1:
            return False
        self._tried_size = size
        return True

    def _keeps_values(self, at: int, size: int, right_size: Fraction | None = None) -> bool:
        """Whether the curves give the same values there with `size` as with the right one."""
        right = self._resolved.values if right_size is None else self._with_size(right_size)
        pairs = zip(_curves(right), _curves(self._with_size(Fraction(size))), strict=True)
        return all(old(at) == new(at) for old, new in pairs)


def _curves(values: Sequence[ScheduledValue]) -> list[Curve]:
    """Every curve of these values, in a fixed order. The rate's shared one is the first."""
    return [curve for value in values for curve in (value.curve, *value.curves())]
