"""`Scheduler`: what users call. It joins the parts, and changes only through `_rebuild`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from enum import Enum
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, _rebuild, as_users_see
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Amount, Timeline
from lrkit.stored import state as stored
from lrkit.stored.control import COOL_DOWN_SHAPE, Request, cool_down
from lrkit.stored.record import LateFault, Stage
from lrkit.stored.state import NO_CUTS, RATE, History, PlateauState, SavedState
from lrkit.training import saving, torch_interop
from lrkit.training.adapter_edits import with_bases, with_length
from lrkit.training.arguments import Arguments, Resolved, first_spec, parsed
from lrkit.training.as_schedule import stage_of
from lrkit.training.changes import changed_history
from lrkit.training.clock import NEXT_STEP, Clock, CountClock, StepClock
from lrkit.training.guards import DROPPED_ARGUMENT, QUIET_UPDATES, Alarm, Guards
from lrkit.training.history import with_speed
from lrkit.training.hooks import Hooks, hooks_of
from lrkit.training.loads import LoadTracker, found_at_build
from lrkit.training.peaks import regrouped, with_first_questions
from lrkit.training.pending import PendingResume, check_state, read_state
from lrkit.training.plateau import MetricTrend, Plateau, after_metric, as_metric, warming_up
from lrkit.training.resume import Inputs, resolve, resumed_spec
from lrkit.training.setup_checks import check_setup, uncapturable
from lrkit.training.sync import Sync
from lrkit.training.wall_clock import WallClock
from lrkit.training.warnings import Warnings
from lrkit.training.wrappers import Group, check_optimizer
from lrkit.training.writers import Writer

Written = Schedule | Mapping[str, Any] | str | os.PathLike[str]

# A schedule among Lightning's hyperparameters is pickled into the checkpoint. This function makes
# one from plain data, and runs none of it, so `torch.load(weights_only=True)` may call it.
if hasattr(torch.serialization, "add_safe_globals"):  # since torch 2.4
    torch.serialization.add_safe_globals([_rebuild, Plateau])


class RateOwner(Enum):
    """Who decides when the scheduler writes. Pickles hold the values."""

    SELF = "own"
    SEQUENCE = "sequence"  # a SequentialLR, where it is often another scheduler's turn
    WRAPPER = "wrapper"  # a wrapper such as ignite's, which sets the position and asks for rates


class Scheduler(LRScheduler):
    """Drives an optimizer's learning rate, and any other value, along a schedule.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    >>> scheduler = Scheduler(optimizer, lrkit.linear(warmup=10), steps=100)
    >>> scheduler.seek(55)
    >>> scheduler.get_last_lr()
    [0.05]

    Args:
        optimizer: The optimizer. Its largest rate is the peak, unless the schedule has its own.
        lr: The learning rate's schedule, or anything that `lrkit.load` reads, or a list with one
            for each parameter group.
        steps: The run's length in updates.
        steps_per_epoch: The updates in an epoch, for lengths such as "3 epochs".
        epochs: The run's length in epochs.
        tokens: The run's length in tokens. The position then counts tokens.
        samples: The run's length in samples. The position then counts samples.
        tokens_per_step: The tokens in an update, if that is always the same.
        samples_per_step: The samples in an update, if that is always the same.
        duration: The run's length as a time, such as "4 h". The position then counts seconds, and
            percentages are shares of that time. A warmup in updates stays exact.
        timer: With a duration, a function that returns seconds. It is `time.monotonic` by default.
        control: A file in which `lrkit steer` may ask the running job to change course.
        groups: Other schedules for the groups with a given "name", which may be added later.
        plateau: A rule that cuts the rate when the metric given to `observe` stops improving.
        guards: Whether to look for a wrong pace, another writer, a rate of 0 and the like. In the
            first 100 updates these are errors, and later they are warnings.
        independent: Whether this rank trains a model of its own. It then keeps its own clock,
            control file, counts and metrics, and communicates with no other rank.
        **hyperparameters: Schedules for other keys of the groups, such as `weight_decay`,
            `momentum`, `beta1` or `beta2`.
    """

    # An adapter's subclass sets this. Warnings, and errors that depend on the run's length, then
    # wait for `start`, from the build and from each load.
    waits_for_trainer = False

    # Only `_rebuild` sets these, and the fourth follows from the other three.
    _arguments: Arguments
    _history: History
    _pending: PendingResume | None
    _resolved: Resolved

    _clock: Clock
    _writer: Writer
    _loads: LoadTracker
    _sync: Sync
    _warnings: Warnings
    _guards: Guards | None = None
    _hooks: Hooks | None = None
    _cuts: PlateauState = NO_CUTS
    _trend: MetricTrend
    _owner: RateOwner = RateOwner.SELF
    _adapter_state: dict[str, Any]

    optimizer: Optimizer
    # torch's schedulers set this while they ask for the rates to write, and so do their wrappers.
    _get_lr_called_within_step: bool = False

    def __init__(
        self,
        optimizer: Optimizer,
        lr: Written | Sequence[Written],
        *,
        steps: Amount | None = None,
        steps_per_epoch: Amount | None = None,
        epochs: Amount | None = None,
        tokens: Amount | None = None,
        samples: Amount | None = None,
        tokens_per_step: Amount | None = None,
        samples_per_step: Amount | None = None,
        duration: str | timedelta | None = None,
        timer: Callable[[], float] | None = None,
        control: str | os.PathLike[str] | None = None,
        groups: Mapping[str, Written] | None = None,
        plateau: Plateau | None = None,
        guards: bool = True,
        independent: bool = False,
        **hyperparameters: Written | Sequence[Written],
    ) -> None:
        # torch's constructor is not called: it wraps optimizer.step and takes a hidden first step.
        check_optimizer(optimizer)
        sizes = {
            "steps": steps,
            "epochs": epochs,
            "tokens": tokens,
            "samples": samples,
            "steps_per_epoch": steps_per_epoch,
            "tokens_per_step": tokens_per_step,
            "samples_per_step": samples_per_step,
            "duration": duration,
        }
        arguments, writer = parsed(
            optimizer,
            {RATE: lr, **hyperparameters},
            sizes,
            groups=groups,
            timer=timer,
            control=control,
            plateau=plateau,
            guards=guards,
            independent=independent,
            in_trainer=self.waits_for_trainer,
        )
        arguments = with_first_questions(arguments, writer.rate)
        self._assemble(arguments, writer)
        history = History(update_size=Fraction(1) if arguments.run.is_timed else None)
        self._rebuild(arguments, history, found_at_build(writer))
        if not self.waits_for_trainer:
            self._check_setup()
        if self._sync.control:
            self._sync.control.announce()
        writer.take_from_cycle()
        self._write()

    def _assemble(self, arguments: Arguments, writer: Writer) -> None:
        """Make the parts. The optimizer is not read, since it may be half unpickled."""
        optimizer, run = writer.rate.optimizer, arguments.run
        self.optimizer, self._writer = optimizer, writer
        if arguments.timer is not None:
            self._clock = WallClock(run, arguments.timer)
        else:
            self._clock = StepClock(run) if run.axis == units.UPDATES.name else CountClock(run)
        self._warnings = Warnings()
        if self.waits_for_trainer:
            self._warnings.defer()
        self._sync = Sync(optimizer, arguments, self._clock, self._warnings)
        if arguments.guards:
            self._guards = Guards(optimizer, self._warnings, run, self.waits_for_trainer)
        self._loads, self._trend, self._adapter_state = LoadTracker(writer), MetricTrend(), {}

    def _rebuild(
        self, arguments: Arguments, history: History, pending: PendingResume | None
    ) -> None:
        """Follow these inputs from now on. If that raises, nothing has changed."""
        resolved = resolve(arguments, history, pending, vars(self).get("_resolved"))
        if not self._warnings.are_deferred:
            self._speak(resolved)
        self._arguments, self._history, self._pending = arguments, history, pending
        self._resolved = resolved
        self._clock.follow(resolved)
        if self._guards:
            self._guards.follow(resolved)

    def _speak(self, resolved: Resolved) -> None:
        for error in resolved.errors:
            raise ScheduleError(error)
        for warning in resolved.warnings:
            self._warnings.once(warning)

    def _check_setup(self) -> None:
        if self._guards:
            check_setup(self._resolved)
            for warning in uncapturable(self.optimizer.param_groups):
                self._warnings.once(warning)

    @property
    def position(self) -> Any:
        """How many updates are finished; on another axis, how many tokens, samples or seconds."""
        if isinstance(self._clock, WallClock):
            return self._clock.elapsed / units.TICKS_PER_SECOND
        return self._clock.position

    @property
    def curve(self) -> Curve:
        """The learning rate's curve, as the largest group follows it; of a list, the first."""
        return as_users_see(self._resolved.rates.curve)

    @property
    def finished(self) -> bool:
        """Whether the run has reached its end. A run with no length never does."""
        return self._clock.is_finished()

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on by one update. Call it after `optimizer.step()`.

        Args:
            metric: A validation metric, which is given to `observe` first. It is never taken for
                a position: see `seek`.
            tokens: In a run that counts tokens, how many all ranks have used since the last call.
            samples: The same, in a run that counts samples.
        """
        clock = self._clock
        if metric is not None or tokens is not None or samples is not None:
            position = self._step_with(metric, tokens, samples)
        elif clock.position < clock.plain_until:
            position = clock.position = clock.position + 1
        elif clock.updates + 1 < clock.next_look:
            position = clock.advance()
        else:
            position = self._step_and_look(None)
        advance = self._writer.advance  # Python looks for a method first, if it is called in one go
        if not advance(position):
            self._write_all()

    def seek(self, position: Any) -> None:
        """Go to any position, and write its values.

        Args:
            position: How many updates are finished; on another axis, how many tokens, samples or
                seconds.
        """
        if isinstance(self._clock, WallClock):
            position = round(units.not_negative("position", position) * units.TICKS_PER_SECOND)
        self._move_to(units.whole("position", position, least=0))
        if self._guards:
            self._guards.note_seek(self._clock.updates)

    def cool_down(self, length: Amount, *, shape: str = COOL_DOWN_SHAPE, end: Amount = 0) -> None:
        """Lower the rate from its current value, and end the run there. Call it on every rank.

        Args:
            length: Updates (2000), a share of the run ("10%"), or a length such as "10 min".
            shape: The shape of the ramp, as in `lrkit.ramp`.
            end: The last rate: a number, or a share of the peak such as "10%".
        """
        self._change(cool_down(length, shape, end))

    def switch(self, schedule: Written) -> None:
        """Follow another schedule from now on. Call it on every rank.

        The run keeps its length, unless the schedule is longer, or ends at a rate of 0.

        Args:
            schedule: What the learning rate follows. A ramp starts at the current value, and a
                schedule with no length takes the rest of the run.
        """
        self._change(Request(as_schedule("schedule", schedule)))

    def observe(self, metric: Any) -> None:
        """Give the plateau rule a validation metric. It is ignored while the rate warms up.

        Args:
            metric: A number of any library. Every rank must give one. If they train one model and
                their numbers differ, the rule sees the mean.
        """
        rule, clock = self._arguments.plateau, self._clock
        if rule is None:
            raise ScheduleError("observe() needs a rule. Pass plateau=lrkit.Plateau(...).")
        value, alarm = self._sync.agreed_metric(as_metric(metric))
        self._report(alarm)
        self._finish_resume()
        curve, before = self._resolved.rates.curve, self._cuts
        if clock.position < 0 or warming_up(curve, clock.position):
            return
        self._cuts = after_metric(rule, before, value, curve(clock.position))
        if self._cuts.factor != before.factor:
            self._write()
            self.curve_changed()
        if self._guards and (warning := self._trend.warning(rule, before, self._cuts, value)):
            self._warnings.once("plateau-mode", warning)

    def drive(
        self, owner: Any, attribute: str, schedule: Written, *, name: str | None = None
    ) -> None:
        """Schedule an attribute of any object too.

        Args:
            owner: The object.
            attribute: The name of its attribute, which holds a number or a tensor of one.
            schedule: What it follows. Unless that has a peak, the attribute's value now is that.
            name: Its label in `current()` and in the state. It defaults to `attribute`, with a
                number added if that is taken.
        """
        writer = self._writer.for_attribute(owner, attribute, name)
        name = writer.name
        spec = first_spec(writer, as_schedule("schedule", schedule), {})
        if (state := self._loads.last_state) and name in state.values:
            spec = resumed_spec(spec, state.values[name], state, self.timeline, self._history)
        arguments = replace(self._arguments, specs=(*self._arguments.specs, spec))
        self._rebuild(arguments, self._history, self._pending)
        self._writer.each.append(writer)
        writer.write(self._resolved.values[-1], self._clock.reached)
        self._write_if_our_turn()

    def current(self) -> dict[str, float]:
        """Every scheduled value by name, as the next update will use it.

        A group with a name or a schedule of its own adds a key such as "lr/backbone".
        """
        return self._writer.current(self._resolved.values)

    def state_dict(self) -> dict[str, Any]:
        """The position, the bases and the run's history, as a flat dict of builtin values."""
        return stored.to_dict(self._state(self._resolved_now()))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a saved state. If that fails, nothing changes.

        Args:
            state_dict: What `state_dict()` returned, or that of a scheduler of torch or
                transformers.
        """
        state, source = read_state(state_dict, self.optimizer.param_groups)
        is_waiting = self._clock.position < 0 and state.in_sequence is not False
        in_sequence = is_waiting or self._owner is RateOwner.SEQUENCE
        arguments, earlier = self._regrouped(), self._pending or PendingResume()
        check_state(state, arguments, in_sequence)
        if self.waits_for_trainer:
            self._warnings.defer()
        pending = PendingResume(state=state, source=source, optimizer=earlier.optimizer)
        self._rebuild(arguments, state.history, pending)
        self._restore(state)
        if in_sequence:
            self._owner = RateOwner.SEQUENCE
        self._follow_new_curve()

    def __repr__(self) -> str:
        return f"<Scheduler of {self.schedule!r} at position {self.position}>"

    # For adapters. These are not in the manual.

    @property
    def updates(self) -> int:
        """How many updates are finished, whatever the position counts."""
        return max(self._clock.updates, 0)

    @property
    def adapter_state(self) -> dict[str, Any]:
        """Plain data of an adapter's, which is saved and loaded with the state."""
        return self._adapter_state

    @property
    def schedule(self) -> Schedule:
        """The learning rate's schedule, as the code gives it."""
        return self._arguments.specs[0].schedule

    @property
    def timeline(self) -> Timeline:
        """The run's axis, length and units."""
        return self._resolved.run

    @property
    def has_changed_course(self) -> bool:
        """Whether a cool-down or a switch is in force."""
        return bool(self._resolved.history.changes)

    @property
    def control_path(self) -> Path | None:
        """The control file, if there is one."""
        return self._arguments.control

    @property
    def faults(self) -> tuple[LateFault, ...]:
        """The faults that showed too late to stop the run."""
        return self._guards.faults if self._guards else ()

    def bases(self, name: str = RATE) -> list[float | None]:
        """What each group's value of this name was before it was scheduled."""
        specs = (value.spec for value in self._resolved_now().values)
        return next([*spec.bases[: len(spec.names)]] for spec in specs if spec.name == name)

    def stage(self) -> Stage:
        """What the rate follows from this update on, for the run record."""
        return stage_of(self._resolved_now(), self._arguments.sizes, self.updates, self._factor)

    def start(self) -> None:
        """The trainer has stated its facts: raise or warn of whatever waited for them."""
        if self._warnings.are_deferred:
            self._check_setup()
            self._warnings.flush()
            self._speak(self._resolved)
        self._finish_resume()

    def set_length(
        self,
        sizes: Mapping[str, Any],
        *,
        epochs_done: Fraction | None = None,
        spread: bool = False,
        is_correction: bool = False,
    ) -> None:
        """Give the run another length.

        Args:
            sizes: All the keywords of `Scheduler` that give the run's length and units.
            epochs_done: How many epochs are finished at this position. Lengths in epochs then
                keep their meaning, though the earlier epochs had another number of updates.
            spread: Whether to spread the rest of the curves over what is left, with no jump.
                Otherwise they become those of a run of this length, and a jump is a warning.
            is_correction: Whether the old length was a wrong guess, so that a jump is no warning.
        """
        inputs = Inputs(self._arguments, self._history, self._pending)
        arguments, now = self._arguments.with_sizes(sizes), self._state(self._resolved)
        changed = with_length(inputs, arguments, now, epochs_done, spread, is_correction)
        if changed is not inputs:
            self._rebuild(*changed)
            self._follow_new_curve()

    def set_bases(self, bases: Sequence[float]) -> None:
        """Make these the groups' bases, as a finder chose them. That is no edit of the code."""
        inputs = Inputs(self._regrouped(), self._history, self._pending)
        cuts = self._cuts.but(factor=self._factor)
        self._rebuild(*with_bases(inputs, self._resolved_now(), bases))
        self._cuts = cuts
        self._write()
        self.curve_changed()

    def restart_timer(self, used: float = 0.0) -> None:
        """Leave out the time since the last update, but count at least `used` seconds in all."""
        if isinstance(self._clock, WallClock):
            self._clock.restart(max(round(used * units.TICKS_PER_SECOND), self._clock.elapsed))
            self._look_soon()
            hooks_of(self.optimizer).wake()  # the clock notes when the next update begins

    def poll_soon(self) -> None:
        """Look at the control file in the next `step()`."""
        self._look_soon()

    def request_arrived(self, request: Request) -> None:
        """Called on every rank with a new request from the control file. Adapters may override."""
        self.carry_out(request)

    def carry_out(self, request: Request, share: Fraction = Fraction(1)) -> None:
        """Follow a request once. Of a cool-down's updates, make only this share."""
        control = self._sync.control
        if control is None or request.identifier in self._history.requests:
            return
        history = self._history.but(requests=(*self._history.requests, request.identifier))
        self._rebuild(self._arguments, history, self._pending)
        try:
            self._change(request, share)
        except ScheduleError as error:
            refusal = f"The request in {control.path} is refused, and the job goes on. {error}"
            control.answer(request.identifier, refusal, is_refusal=True)
        else:
            outcome = f"At update {self.updates} the job turned to {request.schedule!r}."
            control.answer(request.identifier, outcome)

    def warn_once(self, topic: str, message: str) -> None:
        """Warn, unless there has been a warning on this topic."""
        self._warnings.once(topic, message)

    def report_fault(self, code: str, message: str) -> None:
        """Stop a run in its first 100 updates. Later, warn once and note it in `faults`."""
        self._report(Alarm(code, message))

    def curve_changed(self) -> None:
        """Called whenever `stage()` or `faults` may have changed. Adapters override it."""

    # What torch's `SequentialLR`, ignite and the trainers expect of any scheduler.

    def get_last_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate for the next update. They are floats, so no device is waited for."""
        if self._has_other_groups():
            return self._rates_at(self._resolved_now(), self._clock.reached)
        return [rate or 0.0 for rate in self._writer.rate.written()]

    def get_lr(self) -> list[float | Tensor]:
        """The same rates, for a wrapper that writes them itself."""
        if not self._get_lr_called_within_step:
            return [*self.get_last_lr()]
        self._owner = RateOwner.WRAPPER
        self.start()
        self._write()
        return [group["lr"] for group in self.optimizer.param_groups]

    @property
    def _last_lr(self) -> list[float]:  # type: ignore[override]
        return self.get_last_lr()

    @property
    def base_lrs(self) -> list[float]:  # type: ignore[override]
        """Each group's rate before it was scheduled."""
        return [base or 0.0 for base in self.bases()]

    @property
    def last_epoch(self) -> int:
        """torch's name for the position. In a run with a duration, the count of updates."""
        clock = self._clock
        return (
            clock.updates
            if isinstance(clock, WallClock) and clock.position >= 0
            else clock.position
        )

    @last_epoch.setter
    def last_epoch(self, position: int) -> None:
        position, clock = units.whole("last_epoch", position, least=-1), self._clock
        if position == -1:  # as a SequentialLR sets it, until our turn. The next step() goes to 0.
            self._set_clock(-1)
            self._writer.wait_in_sequence()
        elif position == self.last_epoch + 1:
            # As in torch, this writes nothing: a wrapper moves on ahead of the update.
            self._step_and_look(1 if isinstance(clock, CountClock) and not clock.distance else None)
        elif isinstance(clock, WallClock) and position:
            clock.updates = position
        else:
            self._move_to(position)

    @property
    def _step_count(self) -> int:
        return self._clock.updates + 1

    @_step_count.setter
    def _step_count(self, count: int) -> None:
        """Accelerate adds its micro-batches to this. They are no updates."""

    def _initial_step(self) -> None:
        self._update_lr(0)

    def _update_lr(self, epoch: int | None = None) -> None:
        self._owner = RateOwner.SEQUENCE  # nothing else calls this
        self._move_to(self._clock.position + 1 if epoch is None else epoch)

    def _coming_rates(self) -> Iterator[list[float]]:
        """For `lrkit run`: each group's rate for the next update, the one after, and so on."""
        resolved, distance, axis = self._resolved_now(), self._clock.distance, self._clock.axis
        if distance is None:
            raise ScheduleError(
                f"The scheduler counts {axis}, so its coming rates depend on how many "
                f"{axis} each update takes. Read scheduler.curve instead."
            )
        for position in count(self._clock.reached, distance):
            yield self._rates_at(resolved, position)

    def _rates_at(self, resolved: Resolved, position: int) -> list[float]:
        rates = resolved.rates.at(position, self._factor)
        pairs = zip(rates, self.optimizer.param_groups, strict=False)
        return [(rate or 0.0) * float(group.get("lr_scale", 1)) for rate, group in pairs]

    # Writing.

    @property
    def _factor(self) -> float:
        return self._resolved.factor or self._cuts.factor

    def _write(self) -> None:
        """Write the position's values, also to any group that was added."""
        hooks = self._hooks or self._subscribe()
        is_regrouped = self._take_on_groups()
        self._writer.write(self._resolved.values, self._clock.reached, self._factor)
        self._loads.leave_for_next(None if self.finished else self._pending)
        hooks.note_groups()
        hooks.wake()
        if is_regrouped:
            self.curve_changed()

    def _write_if_our_turn(self) -> None:
        if self._owner is RateOwner.SEQUENCE or self._clock.position < 0:
            self._writer.stand_back()
        else:
            self._write()

    def _follow_new_curve(self) -> None:
        self._write_if_our_turn()
        self.curve_changed()

    def _write_all(self) -> None:
        """Write every group again, since one was added or overwritten."""
        is_same = not self._writer.has_moved_groups(self._arguments.groups)
        foreign = self._writer.rate.foreign() if is_same and self._guards else None
        self._write()
        if foreign and self._guards:
            self._report(self._guards.overwritten(*foreign, self._clock.updates))
        elif not self._pending:
            self._finish_resume()  # for an added group: a compiled step runs no hook that would

    def _has_other_groups(self) -> bool:
        return len(self.optimizer.param_groups) != self._arguments.groups

    def _regrouped(self) -> Arguments:
        return regrouped(self._arguments, self._resolved, self._writer)

    def _resolved_now(self) -> Resolved:
        """What the run follows, with any group that was just added. Nothing is changed."""
        if not self._has_other_groups():
            return self._resolved
        return resolve(self._regrouped(), self._history, self._pending)

    def _take_on_groups(self) -> bool:
        arguments = self._regrouped()
        if arguments is self._arguments:
            return False
        self._rebuild(arguments, self._history, self._pending)
        self._writer.note_groups()
        return True

    # The optimizer's hooks.

    def _subscribe(self) -> Hooks:
        hooks = self._hooks = hooks_of(self.optimizer)
        hooks.take_over(
            self,
            before_step=self._before_update,
            before_load=self._take_on_groups,
            after_load=self._optimizer_loaded,
        )
        return hooks

    def _before_update(self) -> None:
        clock, guards, rate = self._clock, self._guards, self._writer.rate
        if self._owner is not RateOwner.SELF or clock.position < 0:
            return
        if guards and guards.defends(clock.updates) and rate.foreign():
            self._write()
        if rate.is_taken_over():
            if guards:
                guards.note_foreign_update()
            return  # the next step() reports that, if there is one
        if self._has_other_groups():
            self._write()
        self.start()
        self._loads.is_running = True
        clock.update_begins()
        if guards:
            self._report(guards.check_update(clock))
        if self._hooks and (quiet := guards.quiet_updates(clock) if guards else QUIET_UPDATES):
            self._hooks.stay_quiet(quiet, len(self.optimizer.param_groups))

    def _optimizer_loaded(self, groups: list[Group]) -> None:
        """A load never moves the position. In a running job it goes back to better weights."""
        self._take_on_groups()
        if self._owner is RateOwner.SELF:
            position = self._clock.reached
            ours = self._resolved.rates.at(position, self._factor)
            if pending := self._loads.after_load(groups, self._pending, position, ours):
                self._rebuild(self._arguments, self._history, pending)
                self._clock.look_at(NEXT_STEP)
        if self._guards:
            self._guards.reset(self._clock.updates, self._clock.updates)
        torch_interop.clear_cycle(self.optimizer)
        self._write_if_our_turn()

    def _report(self, alarm: Alarm | None) -> None:
        if alarm and self._guards and self._guards.report(alarm, self._clock.updates):
            self.curve_changed()

    # Moving on.

    def _step_with(self, metric: Any, tokens: int | None, samples: int | None) -> int:
        """What `step` does to the position if it has arguments."""
        clock, amount = self._clock, None
        if tokens is not None or samples is not None:
            amount = clock.counted({"tokens": tokens, "samples": samples})
            if self._guards:
                self._guards.expects_update_per_step = False
        if metric is not None and clock.position < 0 and isinstance(metric, int) and not metric:
            self._update_lr(0)  # how a SequentialLR of older torch hands over
            return clock.position
        if metric is not None and self._arguments.plateau:
            self.observe(metric)
        elif metric is not None:
            self._report(DROPPED_ARGUMENT)
        if clock.updates + 1 < clock.next_look:
            clock.advance(amount)
        else:
            self._step_and_look(amount)
        if amount is not None:
            self._report(self._sync.compare_counts())
        return clock.position

    def _look_soon(self) -> None:
        """Have the next `step()` do more than move on. It syncs, so all ranks must call this."""
        self._clock.look_at(NEXT_STEP)
        self._sync.soon()

    def _step_and_look(self, amount: int | None) -> int:
        """Move on, and do what is due only now and then."""
        clock, guards, sync = self._clock, self._guards, self._sync
        # While a resume is pending, steps alone only move its position.
        if self._pending and self._owner is not RateOwner.SELF:
            self._finish_resume(is_checked=False)
        elif self._pending and self._loads.has_updated():
            self.start()
        elif not (self._pending or self._loads.is_running):
            self._finish_resume()
            self._loads.is_running = True
        clock.advance(amount)
        if guards and clock.updates >= guards.due:
            self._report(guards.check_steps(clock.updates))
        if clock.updates >= sync.due:
            request = sync.run(self._history.requests)
            if isinstance(clock, WallClock):
                self._take_speed(clock, clock.new_speed())
            if request:
                self.request_arrived(request)
        due = min(guards.due, sync.due) if guards else sync.due
        clock.look_at(NEXT_STEP if self._pending else due)
        return clock.position

    def _take_speed(self, clock: WallClock, update_size: Fraction | None) -> None:
        if update_size is not None:
            self._finish_resume()
            self._rebuild(self._arguments, with_speed(self._history, update_size), None)
            clock.take_new_speed()
            self._write_if_our_turn()

    def _set_clock(self, position: int) -> None:
        before = self._clock.updates
        self._clock.seek(position)
        self._note_move(before)

    def _note_move(self, before: int) -> None:
        """The run was moved on purpose, after `before` updates, or has changed its course."""
        if self._guards:
            self._guards.reset(before, self._clock.updates)
        self._loads.watch_anew()
        self._look_soon()

    def _move_to(self, position: int) -> None:
        pending, history = self._pending, self._history
        is_placed = pending and pending.position and pending.optimizer and not pending.state
        if is_placed and not (self._resolved.open_questions or self._warnings.are_deferred):
            self._finish_resume()  # the optimizer was loaded at the position that it belongs to
            pending, history = self._pending, self._history
        if isinstance(self._clock, WallClock):
            earlier = tuple(change for change in history.changes if change.position < position)
            history = history.but(changes=earlier)
        if pending or history != self._history:
            pending = pending and replace(pending, position=position)
            self._rebuild(self._arguments, history, pending)
        self._loads.was_sought = True
        if position:
            self._sync.resumed()
        self._set_clock(position)
        self._write()

    def _change(self, request: Request, share: Fraction = Fraction(1)) -> None:
        """Follow the request from this position on. If it cannot be followed, nothing changes."""
        clock = self._clock
        self._finish_resume()
        if isinstance(clock, WallClock):
            self._take_speed(clock, clock.new_speed(before_change=True))
        self._rebuild(self._arguments, changed_history(request, self._resolved, clock, share), None)
        self._note_move(clock.updates)
        self._follow_new_curve()

    # Saving and resuming.

    def _finish_resume(self, is_checked: bool = True) -> None:
        """Training goes on: refuse what is unclear, and make what was loaded the run's own."""
        pending, position = self._pending, self._clock.reached
        if pending is None and not self._resolved.open_questions:
            return
        if pending and not pending.state and position != (pending.position or 0):
            # The loop has caught up with the optimizer by calling step().
            self._rebuild(self._arguments, self._history, replace(pending, position=position))
        resolved, factor = self._resolved, self._factor
        for question in (*resolved.errors, *resolved.open_questions) if is_checked else ():
            if self._guards:
                raise ScheduleError(question)
            self._warnings.once(question)
        specs = tuple(replace(value.spec, questions={}) for value in resolved.values)
        self._rebuild(replace(self._arguments, specs=specs), resolved.history, None)
        self._cuts = self._cuts.but(factor=factor)
        if pending:
            self._loads.finish(pending)
            if self._owner is RateOwner.SELF and not self._writer.rate.is_taken_over():
                self._write_if_our_turn()

    def _state(self, resolved: Resolved) -> SavedState:
        return saving.state_of(resolved, self._clock, self._cuts.but(factor=self._factor)).but(
            in_sequence=self._owner is RateOwner.SEQUENCE or self._clock.position < 0,
            faults=self.faults,
            adapter_state=self._adapter_state,
        )

    def _restore(self, state: SavedState) -> None:
        """Take on the position and the rest of a state, without touching the optimizer."""
        before = self._clock.updates
        self._clock.restore(state)
        self._note_move(before)
        self._cuts, self._adapter_state = state.plateau, copy.deepcopy(state.adapter_state)
        self._loads.last_state = None
        if self._guards:
            self._guards.faults = state.faults
        if state.position > 0:
            self._sync.resumed()

    def __getstate__(self) -> dict[str, Any]:
        ours = saving.to_pickle(self._regrouped(), self._writer)
        ours |= {"turn": self._owner.value, "state": self.state_dict()}
        theirs = {name: each for name, each in vars(self).items() if name not in _ATTRIBUTES}
        return {saving.KEY: ours, **theirs}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        ours, theirs = saving.split(pickled)
        state, _ = read_state(ours["state"], ())
        arguments, writer = saving.from_pickle(ours, state, self.waits_for_trainer)
        self._assemble(arguments, writer)
        self._owner = RateOwner(ours["turn"])
        self._warnings.defer()
        self._rebuild(arguments, state.history, None)
        for warning in self._resolved.warnings:
            self._warnings.skip(warning)  # the original has given it
        self._warnings.flush()
        self._restore(state)
        self._loads.is_running = state.position > 0
        vars(self).update(theirs)
        # In a reference cycle the optimizer is still empty here. The first write then subscribes.
        if vars(self.optimizer) and hasattr(self.optimizer, "param_groups"):
            self._subscribe()


# The attributes that a pickle holds in another form, or not at all. Any other is a subclass's.
_ATTRIBUTES = frozenset(Scheduler.__annotations__)
