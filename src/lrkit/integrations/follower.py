"""The `Scheduler` that the adapters build: it follows the run that a trainer really makes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from lrkit import legacy
from lrkit.config.record import Stage
from lrkit.errors import ScheduleError, warn
from lrkit.integrations.plan import Plan, far_apart, has_length, plain
from lrkit.legacy import adapters as old_pickles
from lrkit.schedule import units
from lrkit.schedule.base import resolve, uses_unit
from lrkit.schedule.timeline import Timeline
from lrkit.training.hooks import hooks_of
from lrkit.training.scheduler import Scheduler

__getattr__ = legacy.moved_from(__name__)

# Two plans give the same curve if they agree at this many evenly spaced updates.
_PROBES = 64
# The mean time of an update is believed after this many of them.
_UPDATES_TO_JUDGE_SPEED = 20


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

    def __init__(self, optimizer: Any, schedule: Any, given: Mapping[str, Any], plan: Plan) -> None:
        self._given = dict(given)
        self._hold_warnings()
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
        super().step(metric, **counted)
        if self._trainer_steps and self._ends_the_run:
            self._check_room(self._trainer_steps)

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
            skipped = Fraction(updates - self._updates) / (plan.steps_per_epoch or 1)
            self._take_length(plan, plan.steps(updates, epoch), epoch - skipped)
        else:
            self._change_length(earlier, plan, epoch)
        self._behind = False
        if self._starting:
            self._starting = False
            self._release_warnings()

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
