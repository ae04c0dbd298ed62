"""What moves a run besides the count of updates: the clock, and changes of course.

Clocks and files differ between ranks. So the ranks *meet* at updates that they have agreed on:
rank 0 reads its clock and the control file, says when the next meeting is, and sends all that to
the others. Everything else is worked out from those numbers, in the same way on every rank.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.primitives import hold, ramp
from lrkit.schedule.timeline import Timeline
from lrkit.stored import control
from lrkit.stored.control import POLL_UPDATES, Request
from lrkit.training import ranks
from lrkit.training.control_file import ControlFile
from lrkit.training.course import Change, Course, last_boundary, resized
from lrkit.training.deadline import Deadline, Pacing, counted_phases
from lrkit.training.driver import Driver
from lrkit.training.resume import Evidence, Setup, reconcile
from lrkit.training.state import State
from lrkit.training.track import Track, same

# Laying the curves out anew takes some 100 µs. So the size of an update is renewed only when it is
# off by this share: during the counted phases, and after them.
_DRIFT_WHILE_COUNTING, _DRIFT_LATER = 0.01, 0.1
# The first updates are often slow. The speed is judged only after this share of the duration.
_TIME_TO_JUDGE = 0.05


class Steering(Driver):
    """Adds a deadline, a control file and changes of course to the driver."""

    def _start_steering(self, timer: Callable[[], Any] | None, path: Path | None) -> None:
        """`timer` is given for a run with a duration, and `path` for one with a control file."""
        run = self._setup.run
        self._deadline = None if timer is None else Deadline(timer, int(run.total or 0))
        self._inbox = None if path is None else ControlFile(path)
        self._meets = timer is not None or path is not None
        self._is_plain = self._counts_updates and not self._meets
        self._interval = self._until_meeting = 1
        self._update_size = _update_size(run)
        self._last_distance = 0
        self._tried_size = 1
        self._fits_if_fast = True
        if timer is not None:
            self._course = Course(update_size=Fraction(1))

    def _pass_update(self, distance: int) -> int:
        """Count an update that moves the position by `distance`, unless the clock does that."""
        self._calls += 1
        left = self._until_meeting = self._until_meeting - 1
        if self._deadline is None:
            self._position += distance
            self._last_distance = distance
        elif left:
            self._position = self._deadline.tick(self._calls, self._position)
        if not left and self._meets:
            self._meet()
        return self._position

    def _meet(self) -> None:
        deadline, several = self._deadline, ranks.are_several()
        self._until_meeting = POLL_UPDATES  # in case that a warning is raised as an error
        numbers, content = [0, 0, POLL_UPDATES], b""
        if not several or ranks.is_first():
            if deadline is not None:
                numbers = self._read_clock(deadline, several)
            if self._inbox is not None:
                content = self._inbox.take(self._course.requests)
        if several:
            numbers, content = ranks.from_first(numbers, content, self.optimizer)
        elapsed, stride, interval = numbers

        if deadline is not None:
            deadline.stride, deadline.is_alone = stride, not several
            self._position = deadline.agree(elapsed, self._calls, self._position)
            deadline.note_meeting(self._calls)
            self._renew_update_size(deadline)
            to_count = deadline.pacing.origin_updates + deadline.pacing.counted - self._calls
            if to_count > 0:  # the time at the end of the counted phases must be the true one
                interval = min(interval, to_count)
                self._check_room_to_count(deadline, to_count)
        self._interval = self._until_meeting = interval
        if content:
            self._carry_out(content)

    def _read_clock(self, deadline: Deadline, several: bool) -> list[int]:
        """On rank 0: the time used, the time of an update, and the updates to the next meeting."""
        since = self._interval
        elapsed = deadline.measure(1 if deadline.is_alone else since)
        deadline.is_alone = not several
        curve = None if deadline.pacing.is_counting(self._calls) else self._rates.curve
        interval = deadline.updates_to_next_meeting(elapsed, since, curve, POLL_UPDATES)
        return [elapsed, deadline.stride, interval]

    def _meet_next_update(self) -> None:
        self._interval += 1 - self._until_meeting
        self._until_meeting = 1

    # The clock.

    def _pace(self) -> None:
        """Work out how the position moves along the schedule that is now in force."""
        if self._deadline is None:
            return
        changes, limit = self._course.changes, self._deadline.limit
        origin, origin_updates = 0, 0
        if changes:
            origin, origin_updates = changes[-1].position, changes[-1].updates
        single, double = (self._tracks_with_size(Fraction(size)) for size in (1, 2))
        pairs = list(zip(_curves(single), _curves(double), strict=True))
        pacing = counted_phases(pairs[:1] if changes else pairs, origin, limit)
        self._fits_if_fast = last_boundary(single[0].curve) <= limit
        self._follow_pacing(self._deadline, replace(pacing, origin_updates=origin_updates))

    def _follow_pacing(self, deadline: Deadline, pacing: Pacing) -> None:
        """Complete `pacing` with what depends on the size of an update."""
        course, curve = self._course, self._rates.curve
        size = (course.changes[-1] if course.changes else course).update_size or Fraction(1)
        pacing = replace(pacing, size=size, anchor=(0, 0), goal=deadline.limit)
        if course.changes:
            change = course.changes[-1]
            anchor, goal = (change.position, change.elapsed), curve.steps or deadline.limit
            pacing = replace(pacing, ends_run=change.ends_run, anchor=anchor, goal=goal)
        elif self._fits_if_fast and not pacing.is_counting(self._calls):
            # The counted phases may have taken so long that the others no longer fit behind them.
            start = math.ceil(pacing.counted * size)
            if start < deadline.limit < last_boundary(curve):
                pacing = replace(pacing, anchor=(start, start), goal=last_boundary(curve))
        deadline.follow(pacing)

    def _tracks_with_size(self, size: Fraction) -> tuple[Track, ...]:
        values = tuple(track.declared for track in self._outcome.tracks)
        setup = replace(self._setup, values=values)
        return reconcile(setup, resized(self._course, size), Evidence()).tracks

    def _renew_update_size(self, deadline: Deadline, at_once: bool = False) -> None:
        """Lay the curves out for the speed so far, if that changes nothing that is under way."""
        pacing = deadline.pacing
        done = self._calls - pacing.origin_updates
        is_counting = pacing.is_counting(self._calls)
        ends_counting = not is_counting and done == pacing.counted
        if done <= 0 or not (pacing.uses_size or is_counting):
            return
        is_fitted = pacing.ends_run or pacing.goal != deadline.limit
        if is_fitted and not ends_counting:
            return  # its position is a share of its length, which must stay as it is
        now = deadline.by_time(deadline.elapsed)
        mean = max((now - pacing.origin) // done, 1)  # a whole number keeps counted values exact
        # A slow start, such as a compilation, says nothing of a decay's updates at the end.
        usual = min(deadline.usual_stride(self._calls) or mean, mean)
        if is_counting:
            if not self._has_drifted(mean, _DRIFT_WHILE_COUNTING) and not at_once:
                return
            size = Fraction(mean)
        elif ends_counting:
            size = max(Fraction(now - pacing.origin, done), Fraction(1))
            if usual < (1 - _DRIFT_LATER) * mean and self._keeps_values(now, usual, size):
                size = Fraction(usual)
        elif self._has_drifted(usual, _DRIFT_LATER) and self._keeps_values(now, usual):
            size = Fraction(usual)
        else:
            return
        self._settle()
        self._follow(course=resized(self._course, size))
        self._follow_pacing(deadline, pacing)
        self._position = deadline.position(self._calls, pacing.origin)
        self._write_if_our_turn()

    def _has_drifted(self, size: int, share: float) -> bool:
        """Whether `size` is worth a try. If so, it is noted as the last that was tried."""
        if abs(size - self._tried_size) <= share * size + 1:
            return False
        self._tried_size = size
        return True

    def _keeps_values(self, at: int, size: int, right_size: Fraction | None = None) -> bool:
        """Whether the curves give the same values there with `size` as with the right one."""
        right = self._outcome.tracks if right_size is None else self._tracks_with_size(right_size)
        pairs = zip(_curves(right), _curves(self._tracks_with_size(Fraction(size))), strict=True)
        return all(old(at) == new(at) for old, new in pairs)

    def _check_room_to_count(self, deadline: Deadline, to_count: int) -> None:
        is_too_long = deadline.elapsed + to_count * deadline.stride > deadline.limit
        is_sure = deadline.elapsed >= _TIME_TO_JUDGE * deadline.limit
        if is_too_long and is_sure and not self._course.changes:
            self._warn(
                f"The schedule's first {deadline.pacing.counted} updates are counted, and at this "
                "speed they will not be over by the deadline. Shorten them, or write them as a "
                'share of the duration, such as "5%", or as a time, such as "10 min".'
            )

    def _restart_timer(self) -> None:
        """For adapters: leave out the time since the last update, the construction or the load."""
        if self._deadline is not None:
            self._deadline.restart(self._deadline.elapsed)
            self._interval = self._until_meeting = 1

    @property
    def _is_finished(self) -> bool:
        end, changes = self._rates.curve.steps, self._course.changes
        has_arrived = end is not None and self._position >= end
        if self._deadline is None:
            return has_arrived
        if self._deadline.elapsed >= self._deadline.limit:
            return True
        return has_arrived and bool(changes) and changes[-1].ends_run

    # Changes of course.

    def _carry_out(self, content: bytes) -> None:
        self.request_arrived(control.parse(content))

    def request_arrived(self, request: Request) -> None:
        """Called on every rank with a new request from the control file. Adapters may override."""
        self.carry_out(request)

    def carry_out(self, request: Request, share: Fraction = Fraction(1)) -> None:
        """Follow a request once. A cool-down in updates takes this `share` of them."""
        assert self._inbox is not None
        path, name = self._inbox.path, request.identifier
        if name in self._course.requests:
            return
        self._course = replace(self._course, requests=(*self._course.requests, name))
        if request.cools_down and share != 1:
            asked = request.schedule._args
            length = units.period("length", asked["length"])
            if length.unit == units.UPDATES.name:
                updates = max(math.floor(length.amount * share), 1)
                request = control.cool_down(updates, asked["shape"], asked["end"])
        refusal = None
        try:
            self._change(request)
            outcome = f"At update {self._updates} the job turned to {request.schedule!r}."
        except ScheduleError as error:
            outcome = refusal = f"The request in {path} is refused, and the job goes on. {error}"
        if ranks.is_first():
            self._inbox.answer(name, outcome, is_refusal=refusal is not None)

    def _change(self, request: Request) -> None:
        """Follow the request from this position on. If it cannot be followed, nothing changes."""
        request.schedule.to_dict()  # it has to go into the state, so this refuses a custom one
        self._settle()
        deadline, size, elapsed = self._deadline, None, 0
        if deadline is not None:
            if deadline.elapsed >= deadline.limit:
                raise ScheduleError("The run's duration is used up, so there is no time left.")
            if deadline.pacing.is_counting(self._calls):
                self._renew_update_size(deadline, at_once=True)
            usual = deadline.elapsed // max(self._calls, 1)
            size, elapsed = Fraction(deadline.stride or usual or 1), deadline.elapsed

        position, total = max(self._position, 0), self._setup.run.total
        schedule = request.schedule
        if request.cools_down:
            schedule = self._cool_down_ramp(schedule)
        change = Change(
            position=position,
            updates=max(self._updates, 0),
            schedule=schedule,
            ends_run=request.cools_down,
            total=None if total is None else int(total),
            update_size=size,
            elapsed=elapsed,
        )
        earlier = tuple(each for each in self._course.changes if each.position <= position)
        course = replace(self._course, changes=(*earlier, change))
        self._follow(course=self._with_its_end(course))
        self._pace()
        self._guard.reset()
        self._meet_next_update()
        self._write_if_our_turn()
        self._curve_changed()

    def _cool_down_ramp(self, asked: Schedule) -> Schedule:
        """The ramp with its length in units that stay right, whatever happens to the run later."""
        run, length = self._setup.run, units.period("length", asked._args["length"])
        written: int | float | str = length.written
        if length.unit == units.SHARE and (end := self._rates.curve.steps):
            written = run.spelled(math.ceil(length.amount * end))
        elif length.unit == units.UPDATES.name and self._update_size is None:
            per_update = self._last_distance or self._position // max(self._calls, 1)
            if per_update > 0:
                written = run.spelled(math.ceil(length.amount * per_update))
        return ramp(written, end=asked._args["end"], shape=asked._args["shape"])

    def _with_its_end(self, course: Course) -> Course:
        """Try the last change out, and settle whether the run ends with it."""
        *earlier, change = course.changes
        rates = reconcile(self._setup, course, Evidence()).tracks[0]
        curve, room = rates.curve, rates.legs[-1].frame.room
        has_length = change.schedule._plan.size is not None
        if room == 0:
            raise ScheduleError(
                "The run has no length left for this schedule. Give it a length of its own."
            )
        if room is not None and has_length:
            now, last = curve(change.position), curve(change.position + math.ceil(room))
            if change.ends_run and last > now and not same(last, now):  # cooling never warms
                change = replace(change, schedule=hold(change.schedule._args["length"]))
            elif not last:  # nothing is learned at a rate of 0
                change = replace(change, ends_run=True)
        return replace(course, changes=(*earlier, change))

    @property
    def _steered(self) -> bool:
        """For adapters: whether the course was changed."""
        return bool(self._course.changes)

    # Moving, saving and loading.

    def _resize(self, **arguments: Any) -> None:
        before = self._setup.run
        super()._resize(**arguments)
        run = self._setup.run
        self._update_size = _update_size(run)
        if self._deadline is not None and run != before:
            self._deadline.limit = int(run.total or 0)
            self._pace()

    def _move_to(self, position: int) -> None:
        if self._inbox is not None and position:
            self._inbox.resumed()
        self._interval = self._until_meeting = 1
        if self._deadline is not None:
            self._deadline.restart(min(position, self._deadline.limit))
            kept = tuple(each for each in self._course.changes if each.position < position)
            self._follow(course=replace(self._course, changes=kept))
            self._pace()
            # A time does not say how many updates were made, so the counted phases are over.
            pacing = self._deadline.pacing
            least = pacing.origin_updates + pacing.counted
            self._calls = max(self._calls, least) if position else 0
            position = self._deadline.position(self._calls, 0)
        super()._move_to(position)

    def _state(self) -> State:
        if self._deadline is None:
            return super()._state()
        return replace(super()._state(), elapsed=self._deadline.elapsed)

    def _restore(self, state: State, setup: Setup) -> None:
        super()._restore(state, setup)
        self._interval = self._until_meeting = 1
        self._tried_size = 1
        if self._inbox is not None and state.position > 0:
            self._inbox.resumed()
        if self._deadline is not None:
            self._deadline.restart(state.elapsed)
            self._pace()


def _curves(tracks: tuple[Track, ...]) -> Iterator[Curve]:
    """Every curve of these tracks, in a fixed order. The rate's shared one is the first."""
    for track in tracks:
        shares = (share.curve for share in track.shares if share)
        yield from {id(curve): curve for curve in (track.curve, *shares)}.values()


def _update_size(run: Timeline) -> int | None:
    """How far `step()` moves the position if it is given no count. The clock makes it 0."""
    if run.is_timed:
        return 0
    if run.axis not in run.updates_per:
        return None
    return round(1 / run.updates_per[run.axis])
