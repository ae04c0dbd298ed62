"""The `Scheduler` that the adapters build: it follows the run that a trainer really makes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from lrkit import legacy
from lrkit.config import control
from lrkit.config.record import Stage
from lrkit.errors import ScheduleError, warn
from lrkit.integrations.plan import TOLERANCE, Plan, far_apart, has_length, plain
from lrkit.integrations.replaced import undo_unused_scheduler
from lrkit.legacy import adapters as old_pickles
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve, uses_unit
from lrkit.schedule.primitives import ramp
from lrkit.schedule.timeline import Timeline
from lrkit.training.course import last_boundary
from lrkit.training.guards import MOST_OVERRUN
from lrkit.training.hooks import hooks_of
from lrkit.training.scheduler import Scheduler

__getattr__ = legacy.moved_from(__name__)

# Two plans give the same curve if they agree at this many evenly spaced updates.
_PROBES = 64
# The mean time of an update is believed after this many of them.
_UPDATES_TO_JUDGE_SPEED = 20
# However short a run is, it may make this many updates after its end, as by repeating a batch.
_HARMLESS_OVERRUN = 2


class Follower(Scheduler):
    """A `Scheduler` inside a trainer. Subclasses say how theirs accumulates, skips and saves.

    It moves only when an update was really made, and takes its length from the trainer's `Plan`.
    Its warnings wait for the first call of `_follow_plan`, since until then that length is a guess.

    Args:
        optimizer: The optimizer to schedule.
        schedule: As `Scheduler` takes it.
        given: The user's keywords for `Scheduler`.
        plan: The trainer's plan, as far as it is known before a checkpoint is loaded.
    """

    _how_to_count = "Call step({axis}=n), with n of all processes."
    # The private attributes that a pickle holds. It is a stored form: never rename one.
    _pickled: tuple[str, ...] = ("_given", "_counted")

    # The defaults of a scheduler that has just been built, or unpickled.
    _updates_seen = 0  # the count of the optimizer's hooks at the last step()
    _placed = False  # whether a state has given it its position
    _starting = False  # whether it has yet to hear from the trainer, since it was built or loaded
    _behind = False  # whether an epoch has passed without its updates
    _said_length_changed = False
    _revisions = 0  # how often its curve has changed
    _changed_at: int | None = None  # its updates at the last change that is not yet recorded
    _trainer_steps: int | None = None  # where the trainer's own limit ends the run
    _overrun = 0  # the updates that were made at a rate of 0, after the end
    _share_of_request = Fraction(1)  # its updates for each one that a control file asks for

    def __init__(self, optimizer: Any, schedule: Any, given: Mapping[str, Any], plan: Plan) -> None:
        self._given = dict(given)
        self._hold_warnings()
        undo_unused_scheduler(optimizer)
        super().__init__(optimizer, schedule, **plan.keywords(given))
        self._starting = True
        self._counted: Counter[str] = Counter()
        self._updates_seen = hooks_of(optimizer).updates

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on if an update was made.

        Args:
            metric: A validation metric for the plateau rule, which is observed first.
            tokens: The tokens since the last call, on all processes. They add up until the update.
            samples: The samples since the last call, likewise.
        """
        if metric is not None and "plateau" in self._given:
            self.observe(metric)
            metric = None
        for unit, amount in (("tokens", tokens), ("samples", samples)):
            if amount is not None:
                self._counted[unit] += units.whole(unit, amount, least=0)
        if self._is_accumulating():
            return
        counted, self._counted = self._counted, Counter()
        if not self._was_update(self._take_step()):
            return
        axis = self._counted_axis
        if axis and not counted and f"{axis}_per_step" not in self._given:
            raise ScheduleError(
                f"The run counts {axis}, but none were counted for this update. "
                f"{self._how_to_count.format(axis=axis)} "
                f"If every update has as many, pass {axis}_per_step= instead."
            )
        if self._guarded and self._rate_outlet.is_at_zero() and self.finished:
            self._check_overrun()
        super().step(metric, **counted)
        if self._trainer_steps and self._ends_the_run:
            self._check_room(self._trainer_steps)

    def _check_overrun(self) -> None:
        """Warn of updates at a rate of 0 after the end.

        The scheduler's own guard allows for loops that overrun on purpose, and so misses up to
        `MOST_OVERRUN` updates. Here the schedule is meant to end with the run.
        """
        allowed = max(math.floor(TOLERANCE * (self._updates - self._overrun)), _HARMLESS_OVERRUN)
        curve = self._rates.curve
        if any(self.get_last_lr()) or allowed >= MOST_OVERRUN:
            return
        if last_boundary(curve) < (curve.steps or 0):
            return  # the rate was 0 before the end, which that guard has been counting
        self._guard.reset()  # or it would say the same later
        self._overrun += 1
        if self._overrun != allowed + 1:
            return
        fix = "Pass the run's real length as steps=, or stop when scheduler.finished is true."
        limit = self._trainer_steps or 0
        if "steps" in self._given and limit > self._updates and not self._steered:
            fix = f"The trainer is set to make {limit} updates: pass steps={limit}."
        warn(
            f"The schedule ended after {self._updates + 1 - self._overrun} updates, and the last "
            f"{self._overrun} updates were made at a learning rate of 0, so they learned nothing. "
            f"{fix} If this is meant, pass guards=False."
        )

    def _check_room(self, limit: int) -> None:
        """Warn if the trainer's own `limit` will end a timed or steered run before its schedule."""
        curve, updates = self.curve, self._updates
        if not curve.steps or not ("duration" in self._given or self._steered):
            return
        reached = limit * self.position / updates  # at the speed so far
        if curve.axis != units.UPDATES.name:
            is_sure = updates >= min(_UPDATES_TO_JUDGE_SPEED, limit)
            if not is_sure or not far_apart(curve.steps, reached):
                return
        if reached < curve.steps:
            self._trainer_steps = None
            warn(
                f"The trainer will stop after {limit} updates, when the schedule is at about "
                f"{reached:.0f} of its {curve.steps} {curve.axis}. Lift the trainer's limit, as "
                "with max_steps=10**9: the run then ends when the schedule has finished."
            )

    @property
    def _counted_axis(self) -> str | None:
        """The axis, if the position is a count of tokens or of samples."""
        return next((axis for axis in ("tokens", "samples") if axis in self._given), None)

    @property
    def _optimizer_stepped(self) -> bool:
        return hooks_of(self.optimizer).updates != self._updates_seen

    def _take_step(self) -> bool | None:
        """Whether the optimizer's step since the last call was an update; None if it made none."""
        if not self._optimizer_stepped:
            return None
        hooks = hooks_of(self.optimizer)
        self._updates_seen = hooks.updates
        return not hooks.skipped()

    def _is_accumulating(self) -> bool:
        return False

    def _was_update(self, seen: bool | None) -> bool:
        """Some optimizers update without a step that hooks see, so the trainer's word counts."""
        return seen is not False

    def _position_in(self, torch_state: Mapping[str, Any]) -> int | None:
        """The updates behind a state of one of torch's schedulers, or None if it does not tell."""
        return None

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a state of lrkit, or of the scheduler that the run had before lrkit.

        Args:
            state_dict: What that scheduler's `state_dict()` returned.
        """
        placed = True
        if isinstance(state_dict, Mapping) and "last_epoch" in state_dict:
            position = self._position_in(state_dict)
            placed = position is not None
            state_dict = {**state_dict, "last_epoch": position or 0}
        self._hold_warnings()
        self._starting = True
        super().load_state_dict(state_dict)
        self._counted.clear()
        self._overrun = 0
        self._placed = placed

    def _join(self, updates: int, counts: Mapping[str, int]) -> None:
        """Go to where the trainer is, if it goes on with a run that left no position for us."""
        if self._placed or self._updates or not updates:
            return
        self._placed = True
        axis = self.curve.axis
        position = updates if axis == units.UPDATES.name else counts.get(axis)
        if position:
            self.seek(position)
        else:
            warn(
                f"The run goes on after {updates} updates, but the schedule starts anew, because "
                f"no state says how many {axis} they had. Call scheduler.seek({axis})."
            )

    def _follow_plan(self, plan: Plan, epoch: Fraction, attempts: int | None = None) -> None:
        """Take the length that the trainer's plan gives, if the plan is not the one last seen.

        An unchanged plan leaves the curve alone, also after skipped updates and after a resume.

        Args:
            plan: The trainer's plan, before the user's keywords overrule it.
            epoch: How many epochs are done.
            attempts: The updates so far with the skipped ones, if the trainer counts them.
        """
        self._trainer_steps = plan.steps(self._updates, epoch)
        plan, earlier = plan.overruled(self._given), self._last_plan
        if plan == earlier and not self._behind:
            if self._starting:
                self._take_length(plan, self._notes["steps"], None)
        elif earlier is None:
            updates = max(attempts or 0, self._updates)
            skipped = self._skipped_epochs(plan, attempts)
            self._take_length(plan, plan.steps(updates, epoch), epoch - skipped)
        else:
            self._change_length(earlier, plan, epoch)
        self._behind = False
        if self._starting:
            self._starting = False
            self._release_warnings()

    def _skipped_epochs(self, plan: Plan, attempts: int | None) -> Fraction:
        """The skipped updates among the trainer's `attempts`, in epochs."""
        return Fraction(max((attempts or 0) - self._updates, 0)) / (plan.steps_per_epoch or 1)

    @property
    def _last_plan(self) -> Plan | None:
        """The plan that it has followed so far, in this process or before a checkpoint."""
        return Plan.from_list(self._notes["plan"]) if "plan" in self._notes else None

    @property
    def _has_own_length(self) -> bool:
        return has_length(self._given)

    def _change_length(self, earlier: Plan, plan: Plan, epoch: Fraction) -> None:
        steps_before, before = self._notes["steps"], self.current()
        steps = plan.steps(self._updates, epoch)
        # On a resume the scheduler reports a jump itself, with the way around it.
        self._take_length(plan, steps, epoch, quiet=not self._starting)
        if self._starting or self._said_length_changed or not (steps and steps_before):
            return
        now = self.current()
        if name := next((name for name in before if far_apart(before[name], now[name])), None):
            self._said_length_changed = True
            cause = "its limit was changed"
            if plan.steps_per_epoch and plan.steps_per_epoch != earlier.steps_per_epoch:
                cause = f"an epoch now has {plain(plan.steps_per_epoch)} updates"
            warn(
                f"The run will make {steps} updates and not {steps_before}, because {cause}. The "
                f"schedule follows the new length, so {name} jumps from {before[name]:g} to "
                f"{now[name]:g} at update {self._updates}. For a curve with no jump, give the "
                f"run's final length from the start: steps={steps}, if it changes no more."
            )

    def _follow_slip(self, epoch: Fraction, cause: str, doubt: str | None = None) -> None:
        """Take the length that is left, where the loop repeats or leaves out part of the run.

        Args:
            epoch: How many epochs the loop takes to be done.
            cause: The sentence with which a warning begins.
            doubt: If the loop may also be one epoch further on, how to avoid that doubt.
        """
        plan, steps_before = self._last_plan, self._notes.get("steps")
        steps = plan.steps(self._updates, epoch) if plan else None
        if not (plan and steps and steps_before) or steps == steps_before:
            return
        before, curve = self.current(), self.curve
        self._hold_warnings()
        self._take_length(plan, steps, epoch)
        jumps = [each for each in self._outcome.warnings if each not in self._warned]
        self._warned.update(jumps)
        self._release_warnings()
        now = self.current()
        has_jumped = any(far_apart(before[name], now[name]) for name in before)
        probes = np.linspace(0, steps, _PROBES).astype(int)
        is_other_curve = not np.allclose(curve(probes), self.curve(probes), atol=0)
        rivals = [steps_before]
        if doubt and plan.epochs and math.floor(epoch) + 1 < plan.epochs:
            rivals.append(plan.steps(self._updates, epoch + 1) or steps)
            doubt += f" If the loop has gone on with the next epoch, pass steps={rivals[-1]}."
        matters = is_other_curve and any(far_apart(rival, steps) for rival in rivals)
        if doubt and (has_jumped or matters):
            warn(f"{cause} The schedule now expects {steps} updates, not {steps_before}. {doubt}")
        elif has_jumped and jumps:
            warn(f"{cause} So {jumps[0]}")

    def _take_what_is_left(self, epoch: Fraction) -> None:
        """Fit the curve to the rest of the run, for an optimizer that has started late."""
        if plan := self._last_plan:
            self._take_length(plan, plan.steps(self._updates, epoch), None, quiet=True)

    def _take_length(
        self, plan: Plan, steps: int | None, epoch: Fraction | None, *, quiet: bool = False
    ) -> None:
        self._notes.update(plan=plan.to_list(), steps=steps)
        sizes = self._sizes_for(plan, steps)
        if steps is None and "steps" in self._sizes:
            sizes.setdefault("steps", self._sizes["steps"])  # a curve cannot lose its length
        if not self._updates or "steps_per_epoch" not in sizes:
            epoch = None
        quiet = quiet or (self._starting and self._said_length_changed)
        self._resize(epochs_done=epoch, quiet=quiet, **sizes)

    def _sizes_for(self, plan: Plan, steps: int | None) -> dict[str, Any]:
        """The size keywords of `Scheduler` for a plan that the user's have overruled already."""
        sizes = {name: size for name, size in self._given.items() if name in units.RUN_KEYWORDS}
        if plan.steps_per_epoch:
            sizes["steps_per_epoch"] = plain(plan.steps_per_epoch)
        if plan.epochs is not None and steps is not None:
            sizes.pop("epochs", None)
            sizes.pop("steps", None)
        if steps and not has_length(sizes):
            sizes["steps"] = steps
        return sizes

    def _fell_behind(self) -> None:
        """Have the next `_follow_plan` work out the length anew, though the plan is the same."""
        self._behind = True

    def _was_misled(self, assumed: Plan, real: Plan) -> bool:
        """Whether the rate's curve would have been clearly another, had `real` been known.

        If so the caller warns, and the change of length that follows is not reported again.
        """
        if self._deadline is not None:
            return False  # it follows the clock
        assumed, real = assumed.overruled(self._given), real.overruled(self._given)
        schedule = self._schedule
        pairs: list[tuple[Any, Any]] = [(assumed.steps(), real.steps())]
        if uses_unit(schedule, units.EPOCHS):
            pairs.append((assumed.steps_per_epoch, real.steps_per_epoch))
        if not any(one and other and far_apart(one, other) for one, other in pairs):
            return False
        curves = [
            resolve(schedule, Timeline.of(**self._sizes_for(plan, plan.steps())), 1.0, "lr")[0]
            for plan in (assumed, real)
        ]
        length = curves[1].steps or self.position
        probes = np.linspace(0, length, _PROBES).astype(int)
        misled = not np.allclose(curves[0](probes), curves[1](probes), atol=0)
        self._said_length_changed |= misled
        return misled

    @property
    def _ends_the_run(self) -> bool:
        """Whether the trainer is to stop where the schedule does, and not only at its own limit."""
        return "duration" in self._given or "control" in self._given or self._steered

    def _speeds(self) -> Sequence[tuple[Follower, Fraction]]:
        """All the run's schedulers, each with the updates that it makes in one stretch of time."""
        return []

    def _carry_out(self, content: bytes) -> None:
        """Have all schedulers of one control file change course now, and end together."""
        path = self._inbox and self._inbox.path
        speeds = {
            each: speed
            for each, speed in self._speeds()
            if each._inbox and each._inbox.path == path
        }
        fastest = max(speeds.values(), default=0)
        shares = {each: speed / fastest for each, speed in speeds.items() if speed}
        for other, share in shares.items():
            if other is self or control.identifier(content) in other._course.requests:
                continue
            if share == 1 or other._optimizer_stepped:
                other._meet_next_update()  # its turn comes at once
            else:
                other._carry_out_share(content, share)
        self._carry_out_share(content, shares.get(self, Fraction(1)))

    def _carry_out_share(self, content: bytes, share: Fraction) -> None:
        self._share_of_request = share
        try:
            super()._carry_out(content)
        finally:
            self._share_of_request = Fraction(1)

    def _cool_down_ramp(self, asked: Schedule) -> Schedule:
        length = units.period("length", asked._args["length"])
        if self._share_of_request != 1 and length.unit == units.UPDATES.name:
            # Rounded down, so that the fastest optimizer does not wait for it at a rate of 0.
            updates = max(math.floor(length.amount * self._share_of_request), 1)
            asked = ramp(updates, end=asked._args["end"], shape=asked._args["shape"])
        return super()._cool_down_ramp(asked)

    def _use_up_time(self, seconds: float) -> None:
        """Have a timed run count at least this much of its duration as used."""
        if self._deadline is not None:
            ticks = round(seconds * units.TICKS_PER_SECOND)
            self._deadline.restart(max(ticks, self._deadline.elapsed))

    @property
    def _states_its_peak(self) -> bool:
        """Whether the schedule has a `peak=`, which the optimizer's rate does not move."""
        return self._schedule._plan.peak is not None

    def _revision(self) -> tuple[Any, ...]:
        """A value that differs from the last one whenever the run's record may have to."""
        return self._revisions, self._factor, len(self.optimizer.param_groups)

    def _curve_changed(self) -> None:
        self._revisions += 1
        self._changed_at = self._updates

    def _take_stage(self) -> Stage:
        """What the rate follows, from the update at which it last changed since the last call."""
        stage, since = self._stage(), self._changed_at
        self._changed_at = None
        return stage if since is None else replace(stage, since=min(since, stage.since))

    def __getstate__(self) -> dict[str, Any]:
        # The trainer stays behind, and with it all that was known of its loop.
        pickled = super().__getstate__()
        return {
            name: value
            for name, value in pickled.items()
            if name in self._pickled or not name.startswith("_")
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(old_pickles.converted(pickled))


def have_finished(schedulers: Sequence[Follower]) -> bool:
    """Whether the schedules end the run here. One whose optimizer has yet to start has no say."""
    deciding = [each for each in schedulers if each._ends_the_run and each._updates]
    return bool(deciding) and all(each.finished for each in deciding)
