"""The guards of a run in progress. They stop it early, and never late.

A fault in a process's first 100 updates is an error. After that a long job is not killed: the
fault is one warning, and is noted for the run record.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule.timeline import Timeline
from lrkit.stored.record import LateFault
from lrkit.training.arguments import Resolved
from lrkit.training.clock import Clock
from lrkit.training.hooks import counts_of_all, hooks_of
from lrkit.training.pace import (
    IDLE_UPDATES,
    UPDATES_IN_ROLLOUT,
    Pace,
    PaceFault,
    PaceKind,
    described,
)
from lrkit.training.setup_checks import OFF, unmatched_names
from lrkit.training.updates import Seen, UpdateDetector
from lrkit.training.values import settled_from
from lrkit.training.warnings import Warnings

EARLY_UPDATES = 100
# Once a run has shown its pace, steps and updates are compared this often, or in a long run so many
# times while it doubles. If they have drifted apart by more than a few skips, every update is
# watched again.
QUIET_UPDATES, _LOOKS_PER_DOUBLING, _FEW_SKIPS = 200, 20, 10
# Loops often overrun by a few updates, or finish their epoch. Past the end, we wait for as many
# updates as the run was long, within these limits. A trainer ends with its schedule, or nearly so.
_LEAST_OVERRUN, _MOST_OVERRUN = 20, 100
_LEAST_OVERRUN_IN_TRAINER, _OVERRUN_SHARE_IN_TRAINER = 2, 0.05
# `step()` looks now and then whether updates are made, and this often once it has found none.
# So many looks in a row with none are a fault.
_LOOK_STEPS, _STALLED_LOOKS = 50, 3
_PACE_CODES = [kind.value for kind in PaceKind]


class Alarm(NamedTuple):
    """A fault that a guard has seen. One that a healthy run could also show never stops it."""

    code: str
    message: str
    is_certain: bool = True


class Guards:
    """Watches a run's updates and steps, and decides what becomes of an alarm.

    Args:
        optimizer: The optimizer. It is not read until it is watched.
        warnings: Where late faults are warned of.
        run: The run's axis.
        in_trainer: Whether an adapter calls `step()`, which so has the right pace.

    Attributes:
        faults: The faults that came too late to stop the run.
        due: The step after which `check_steps` is next to be called.
        expects_update_per_step: False under an adapter, and once `step()` is given counts, which
            may come in any rhythm.
    """

    def __init__(self, optimizer: Any, warnings: Warnings, run: Timeline, in_trainer: bool) -> None:
        self._optimizer, self._warnings = optimizer, warnings
        self.faults: tuple[LateFault, ...] = ()
        self.expects_update_per_step = not in_trainer
        self._age, self._pace = _Age(optimizer), _PaceGuard(optimizer, run)
        self._end, self._skips = _EndGuard(in_trainer), _SkipGuard(optimizer)
        self._defends_from = math.inf  # the next step at which another writer is overruled
        self.reset(0, 0)

    def reset(self, steps_before: int, steps: int) -> None:
        """Forget what was seen, because the position was moved on purpose."""
        self.due = steps + _LOOK_STEPS
        self._age.moved(steps_before, steps)
        for guard in self._pace, self._end, self._skips:
            guard.reset()

    def follow(self, resolved: Resolved) -> None:
        """Take note of what the run follows from now on."""
        self._pace.settled_from = settled = settled_from(resolved.values)
        rates_settled = settled_from([resolved.rates]) if len(resolved.values) > 1 else settled
        self._end.follow(resolved, rates_settled)

    def report(self, alarm: Alarm, steps: int) -> bool:
        """Stop a run that is young, or else warn and note the fault. Return whether that is new."""
        is_about_pace = alarm.code in _PACE_CODES
        if alarm.is_certain and self._age.at(None if is_about_pace else steps) <= EARLY_UPDATES:
            raise ScheduleError(alarm.message)
        # A scheduler that is stepped once per epoch first looks stuck, and then slow.
        alike = _PACE_CODES if is_about_pace else [alarm.code]
        is_new = all(each.code not in alike for each in self.faults)
        if is_new:
            self.faults = (*self.faults, LateFault(max(steps, 0), alarm.message, alarm.code))
        self._warnings.once(alike[0], alarm.message)
        return is_new

    def note_seek(self, steps: int) -> None:
        """The loop has called `seek`, and may move on in that way alone."""
        self._pace.sought_at = steps

    def note_foreign_update(self) -> None:
        """An update is made at a rate that is not ours, as under a finder or weight averaging."""
        self._age.foreign_updates += 1
        self._pace.forget_intervals()

    def overwritten(self, ours: float, theirs: float, steps: int) -> Alarm:
        """`step()` has found a rate that it did not write."""
        self._defends_from = steps
        return Alarm(
            "overwritten",
            f"Something else overwrote the learning rate: the scheduler wrote {ours:g} and finds "
            f"{theirs:g}. Look for an assignment to group['lr'], a second scheduler or a "
            "ChainedScheduler. Remove it, and combine schedules with lrkit.chain or a * b, or "
            "scale a group by its 'lr_scale'. To take a rate finder's choice as the peak, build "
            f"the scheduler after it. {OFF}",
        )

    def defends(self, steps: int) -> bool:
        """Whether to overrule another writer: one was seen, and the scheduler is still stepped."""
        if steps < self._defends_from:
            return False
        self._defends_from = steps + 1
        return True

    def check_update(self, clock: Clock) -> Alarm | None:
        """An update is about to be made at our rate."""
        self._end.refuse_finished_run(clock)
        alarm = self._pace.check(clock, self.expects_update_per_step)
        return alarm or self._end.check_zero_rate(clock) or self._end.check_names(clock)

    def quiet_updates(self, clock: Clock) -> int:
        """How many of the next updates need no look."""
        if self._pace.is_watching or self._defends_from < math.inf:
            return 0
        return int(min(self._end.updates_left(clock) / 2, self._quiet_span()))

    def check_steps(self, steps: int) -> Alarm | None:
        """More steps were made. Have there been updates too?"""
        alarm = self._skips.check() if self.expects_update_per_step else None
        self.due = steps + (_LOOK_STEPS if self._skips.is_suspicious else self._quiet_span())
        return alarm

    def _quiet_span(self) -> int:
        return max(QUIET_UPDATES, hooks_of(self._optimizer).updates // _LOOKS_PER_DOUBLING)


class _Age:
    """The updates that this process has made since the build, with any of its optimizers.

    Attributes:
        foreign_updates: Those of our optimizer at another's rate, which do not count.
    """

    def __init__(self, optimizer: Any) -> None:
        self._optimizer, self._counts_at_build = optimizer, counts_of_all()
        self.foreign_updates = self._earlier_steps = self._steps_at_move = 0

    def moved(self, steps_before: int, steps: int) -> None:
        self._earlier_steps += max(steps_before - self._steps_at_move, 0)
        self._steps_at_move = steps

    def at(self, steps: int | None) -> int:
        """Hooks may be silent, and then the `steps` tell, if they are to be trusted."""
        own, before = hooks_of(self._optimizer), self._counts_at_build
        counts = {hooks: count - before.get(hooks, 0) for hooks, count in counts_of_all().items()}
        counts[own] = own.updates - before.get(own, 0) - self.foreign_updates
        stepped = 0 if steps is None else self._earlier_steps + steps - self._steps_at_move
        return max(*counts.values(), stepped)


class _PaceGuard:
    """Looks at every update at first, and again if steps and updates have drifted apart.

    Attributes:
        settled_from: The position from which the pace changes no value.
        sought_at: The steps at the last `seek`.
    """

    def __init__(self, optimizer: Any, run: Timeline) -> None:
        takes_counts = run.axis != "updates" and not run.is_timed
        self._optimizer = optimizer
        self._pace = Pace(UPDATES_IN_ROLLOUT if takes_counts else IDLE_UPDATES)
        self.settled_from = math.inf
        self.sought_at: int | None = None
        self._watch_for = EARLY_UPDATES
        self._last_counts: tuple[int, int] | None = None  # the steps and updates at a comparison

    @property
    def is_watching(self) -> bool:
        return self._watch_for > 0

    def forget_intervals(self) -> None:
        self._pace.reset()

    def reset(self) -> None:
        self._pace.reset()
        self._last_counts = None

    def check(self, clock: Clock, expects_update_per_step: bool) -> Alarm | None:
        hooks, steps = hooks_of(self._optimizer), clock.updates
        if not self.is_watching:
            steps_before, updates_before = self._last_counts or (steps, hooks.updates)
            updates = hooks.updates - updates_before
            if self._last_counts is None or updates >= QUIET_UPDATES:
                self._last_counts = steps, hooks.updates
            if abs(steps - steps_before - updates) <= _FEW_SKIPS:
                return None
            self._watch_for = EARLY_UPDATES
            self.reset()
        fault = None
        if expects_update_per_step:
            fault = self._pace.update(steps, may_skip=hooks.may_skip, in_parts=hooks.in_parts)
        if not (expects_update_per_step and self._pace.idle):  # a wait is watched to its end
            self._watch_for -= 1
        if fault is None or self._is_harmless(fault, clock):
            return None
        return Alarm(fault.kind.value, f"{described(fault)} {OFF}")

    def _is_harmless(self, fault: PaceFault, clock: Clock) -> bool:
        if fault.kind is PaceKind.TOO_FAST:
            return not self.settled_from
        if clock.updates == self.sought_at and fault.updates < UPDATES_IN_ROLLOUT:
            return True
        # torch's SWALR takes over without writing a rate until its first epoch is done.
        is_averaging = "swa_lr" in self._optimizer.param_groups[0]
        return is_averaging or clock.position >= self.settled_from


class _EndGuard:
    """What shows at the run's end: updates after it, and a named group that never came."""

    def __init__(self, in_trainer: bool) -> None:
        self._in_trainer, self._has_updated = in_trainer, False
        self._wasted = 0  # updates at a rate of 0

    def reset(self) -> None:
        self._wasted = 0

    def follow(self, resolved: Resolved, settled: float) -> None:
        """`settled` is the position from which the rates change no more."""
        rates = resolved.rates
        has_moved = settled > 0 or bool(rates.changes)
        ends_at_0 = has_moved and settled < math.inf and not any(rates.at(math.ceil(settled)))
        self._resolved, self._zero_from = resolved, settled if ends_at_0 else math.inf

    def updates_left(self, clock: Clock) -> float:
        """About how many updates there are until this guard has something to look at."""
        if clock.position >= self._zero_from and self._wasted <= _MOST_OVERRUN:
            return 0
        ends = self._zero_from, (self._resolved.rates.curve.steps or 0) - 1
        ahead = [end - clock.position for end in ends if end >= clock.position]
        return min(ahead, default=math.inf) / max(clock.usual_distance(), 1)

    def refuse_finished_run(self, clock: Clock) -> None:
        """A run may go on at its floor. But a deadline or a cool-down has ended it on purpose."""
        if not self._has_updated and clock.position and clock.is_finished():
            run, changes = self._resolved.run, self._resolved.history.changes
            is_at_0 = clock.position >= self._zero_from and not self._in_trainer
            if run.is_timed or is_at_0 or (changes and changes[-1].ends_run):
                raise ScheduleError(_HAS_FINISHED)
        self._has_updated = True

    def check_zero_rate(self, clock: Clock) -> Alarm | None:
        if clock.position < self._zero_from:
            return None
        self._wasted += 1
        rates = self._resolved.rates
        end = math.ceil(min(self._zero_from, rates.curve.steps or math.inf))
        allowed = min(max(end, _LEAST_OVERRUN), _MOST_OVERRUN)
        if self._in_trainer and self._zero_from >= (rates.curve.steps or math.inf):
            share = _OVERRUN_SHARE_IN_TRAINER * (clock.updates - self._wasted + 1)
            allowed = min(max(math.floor(share), _LEAST_OVERRUN_IN_TRAINER), _MOST_OVERRUN)
        if self._wasted <= allowed:
            return None
        return Alarm(
            "zero-rate",
            f"The schedule ended after {self._resolved.run.described(end)}, and the last "
            f"{self._wasted - 1} updates were made at a learning rate of 0, so they learned "
            "nothing. Give the scheduler the run's real length, or stop when scheduler.finished "
            f"is true. {OFF}",
        )

    def check_names(self, clock: Clock) -> Alarm | None:
        rates = self._resolved.rates
        if clock.position + 1 != rates.curve.steps or not (keys := unmatched_names(rates.spec)):
            return None
        names = [name for name in rates.spec.names if name is not None]
        hint = suggestion(keys[0], names) if names else 'Give a parameter group that "name".'
        message = f"groups has {shown(keys[0])}, which was no group's name in the whole run."
        return Alarm("unknown-group", f"{message} {hint}", is_certain=False)


class _SkipGuard:
    """Finds a `GradScaler` that skips every update, by a look now and then."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        self._detector: UpdateDetector | None = None
        self.reset()

    def reset(self) -> None:
        self._stalled_looks = self._updates_at_look = 0

    @property
    def is_suspicious(self) -> bool:
        return 0 < self._stalled_looks < _STALLED_LOOKS

    def check(self) -> Alarm | None:
        self._stalled_looks = self._stalled_looks + 1 if self._is_stalled() else 0
        return _SKIPPED_UPDATES if self._stalled_looks >= _STALLED_LOOKS else None

    def _is_stalled(self) -> bool:
        hooks = hooks_of(self._optimizer)
        updates, self._updates_at_look = hooks.updates - self._updates_at_look, hooks.updates
        if updates and not hooks.may_skip:
            return False
        detector = self._detector = self._detector or UpdateDetector(self._optimizer)
        seen = Seen.SKIP if updates and hooks.skipped() else detector.take()
        return seen is Seen.SKIP or (seen is not Seen.UPDATE and detector.has_bad_gradient())


DROPPED_ARGUMENT = Alarm(
    "dropped-argument",
    "step() was given an argument that it has no use for: it always moves on by one update. To go "
    "to a position, call seek(position). To react to a metric, pass plateau=lrkit.Plateau(...).",
)
_SKIPPED_UPDATES = Alarm(
    "skipped-updates",
    f"Nearly all of the last {(_STALLED_LOOKS - 1) * _LOOK_STEPS} updates were skipped, since the "
    "gradients are not finite. The schedule moves on, and nothing is learned. Look for a NaN in "
    "the loss, and resume from before it at a lower peak or in bfloat16.",
    is_certain=False,
)
_HAS_FINISHED = (
    "The run has finished, so it makes no further update. Stop when scheduler.finished is true. To "
    "train on, make the run longer, and write the schedule as "
    f"lrkit.chain(old.until(position), lrkit.ramp(...), ...). {OFF}"
)
