"""`Scheduler`: what users call."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.legacy import schedulers as old_pickles
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, _rebuild, as_users_see
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Amount, Timeline
from lrkit.stored.control import COOL_DOWN_SHAPE, Request, as_path, cool_down
from lrkit.stored.record import Stage
from lrkit.training import resume, written
from lrkit.training.driver import Turn, declare
from lrkit.training.guards import Fault, misspelt_groups, uncapturable
from lrkit.training.hooks import hooks_of
from lrkit.training.outlets import AttributeOutlet, Outlet, RateOutlet
from lrkit.training.plateau import Plateau, after, as_metric, warming_up
from lrkit.training.protocol import TorchProtocol
from lrkit.training.resume import Setup
from lrkit.training.state import read
from lrkit.training.track import RATE, Declared, assigned
from lrkit.training.wrappers import check_optimizer

Written = Schedule | Mapping[str, Any] | str | os.PathLike[str]

_OF_THE_SCHEDULE = ("peak", "warmup", "end")
# The key of our own data in a pickle. What stands beside it are a subclass's attributes.
_PICKLED = "lrkit"

# A schedule among Lightning's hyperparameters is pickled into the checkpoint. This function makes
# one from plain data, and runs none of it, so `torch.load(weights_only=True)` may call it.
if hasattr(torch.serialization, "add_safe_globals"):  # since torch 2.4
    torch.serialization.add_safe_globals([_rebuild, Plateau])


class Scheduler(TorchProtocol):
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
        guards: Whether to warn about a wrong pace, another writer or training at a rate of 0.
        **hyperparameters: Schedules for other keys of the groups, such as `weight_decay`,
            `momentum`, `beta1` or `beta2`.
    """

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
        **hyperparameters: Written | Sequence[Written],
    ) -> None:
        # torch's constructor is not called: it wraps optimizer.step and takes a hidden first step.
        check_optimizer(optimizer)
        if self.waits_for_trainer:
            self._hold_warnings()
        if not isinstance(plateau, Plateau | None):
            raise ScheduleError(f"plateau={shown(plateau)} is no rule. Pass lrkit.Plateau(...).")
        given: dict[str, Any] = {
            "steps": steps,
            "epochs": epochs,
            "tokens": tokens,
            "samples": samples,
            "steps_per_epoch": steps_per_epoch,
            "tokens_per_step": tokens_per_step,
            "samples_per_step": samples_per_step,
            "duration": duration,
        }
        sizes = {name: size for name, size in given.items() if size is not None}
        timer = _checked_timer(timer, sizes)
        path = None if control is None else as_path(control)
        run, size = Timeline.of(**sizes), len(optimizer.param_groups)
        outlets: list[Outlet] = [RateOutlet(optimizer)]
        values = [declare(outlets[0], *assigned(RATE, lr, size, groups))]
        for name, schedule in hyperparameters.items():
            _check_keyword(name, schedule, optimizer)
            outlets.append(Outlet(optimizer, name))
            values.append(declare(outlets[-1], *assigned(name, schedule, size)))

        self._start(outlets, Setup(run=run, values=tuple(values), plateau=plateau), sizes, guards)
        self._start_steering(timer, path)
        if self._inbox:
            self._inbox.announce()
        self._follow(evidence=self._first_evidence())
        self._pace()
        self._write()
        if guards:
            self._warn(*misspelt_groups(values[0]), *uncapturable(optimizer.param_groups))

    @property
    def position(self) -> Any:
        """How many updates are finished; on another axis, how many tokens, samples or seconds."""
        if self._deadline is not None:
            return self._deadline.elapsed / units.TICKS_PER_SECOND
        return self._position

    @property
    def curve(self) -> Curve:
        """The learning rate's curve, as the largest group follows it; of a list, the first."""
        return as_users_see(self._rates.curve)

    @property
    def finished(self) -> bool:
        """Whether the run has reached its end. A run with no length never does."""
        is_finished = self._is_finished
        if is_finished and self._held is not None and self._steered:
            self._release_warnings()  # they wait for an update, and the trainer will make none
        return is_finished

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
        if metric is not None or tokens is not None or samples is not None:
            position = self._move_on(metric, tokens, samples)
        elif self._is_plain:
            position = self._position = self._position + 1
        elif self._update_size is not None:
            position = self._pass_update(self._update_size)
        else:
            position = self._move_on(metric, tokens, samples)
        advance = self._advance  # Python looks for a method first, if it is called in one go
        if not advance(position):
            self._write_after_surprise()

    def _move_on(self, metric: Any, tokens: int | None, samples: int | None) -> int:
        """What `step` does to the position if it has arguments, or needs them."""
        distance = self._update_size
        if distance is None or tokens is not None or samples is not None:
            distance = self._counted_distance({"tokens": tokens, "samples": samples})
        if metric is not None:
            self._observe_in_step(metric)
        return self._pass_update(distance)

    def _counted_distance(self, counts: Mapping[str, Any]) -> int:
        axis = self._setup.run.axis
        for unit, amount in counts.items():
            if amount is not None and unit != axis:
                raise ScheduleError(
                    f"step({unit}={shown(amount)}) does not fit a run that counts {axis}. "
                    f'To count {unit}, give its length as in Scheduler(..., {unit}="10B").'
                )
        if counts[axis] is None:
            raise ScheduleError(f"The run counts {axis}. Call step({axis}=n), with n of all ranks.")
        distance = units.whole(axis, counts[axis], least=0)
        self._guard.one_step_per_update = False
        return distance

    def _observe_in_step(self, metric: Any) -> None:
        if self._setup.plateau:
            self.observe(metric)
        elif self._turn is not Turn.SEQUENCE:
            self._warn(
                "step() ignores its argument and moves on by one update. To go to a position, "
                "call seek(position); to react to a metric, pass plateau=lrkit.Plateau(...)."
            )

    def seek(self, position: Any) -> None:
        """Go to any position, and write its values.

        Args:
            position: How many updates are finished; on another axis, how many tokens, samples or
                seconds.
        """
        if self._deadline is not None:
            position = round(units.not_negative("position", position) * units.TICKS_PER_SECOND)
        self._move_to(units.whole("position", position, least=0))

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
            metric: A number of any library. It must be the same on all ranks.
        """
        plateau, curve = self._setup.plateau, self._rates.curve
        if plateau is None:
            raise ScheduleError("observe() needs a rule. Pass plateau=lrkit.Plateau(...).")
        value = as_metric(metric)
        self._settle()
        history = replace(self._history, observed_at=max(self._updates, 0))
        if self._position < 0 or warming_up(curve, self._position):
            self._history = history
            return
        self._history = after(plateau, history, value, curve(self._position))
        self._write()
        if self._history.factor != history.factor:
            self.curve_changed()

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
        driven = (each for each in self._outlets if isinstance(each, AttributeOutlet))
        if any(each.owner is owner and each.attribute == attribute for each in driven):
            raise ScheduleError(f"{shown(attribute)} is driven already. Call drive() once for it.")
        taken = [outlet.name for outlet in self._outlets]
        if name in taken:
            raise ScheduleError(f"name={shown(name)} is taken. Choose another.")
        if not name:
            name, numbers = attribute, count(2)
            while name in taken:
                name = f"{attribute}_{next(numbers)}"
        outlet = AttributeOutlet(self.optimizer, name, owner, attribute)
        declared = declare(outlet, as_schedule("schedule", schedule), {})
        self._follow(replace(self._setup, values=(*self._setup.values, declared)))
        self._outlets = [*self._outlets, outlet]
        self._is_settled = False
        self._pace()
        outlet.write(self._outcome.tracks[-1], max(self._position, 0))
        self._write_if_our_turn()

    def current(self) -> dict[str, float]:
        """Every scheduled value by name, as the next update will use it.

        A group with a name or a schedule of its own adds a key such as "lr/backbone".
        """
        current = {}
        for outlet, track in zip(self._outlets, self._outcome.tracks, strict=True):
            shared, labelled = [], {}
            pairs = zip(outlet.written(), outlet.names(), strict=False)
            for index, (value, name) in enumerate(pairs):
                if value is None:
                    continue
                has_own = track.declared.own_schedule(index) is not None
                if not has_own:
                    shared.append(value)
                if has_own or name is not None:
                    labelled[f"{track.name}/{index if name is None else name}"] = value
            current[track.name] = max(shared or labelled.values())
            current.update(labelled)
        return current

    def state_dict(self) -> dict[str, Any]:
        """The position, the bases and the run's history, as a flat dict of builtin values."""
        return self._state().to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a saved state. If that fails, nothing changes.

        Args:
            state_dict: What `state_dict()` returned, or that of a scheduler of torch or
                transformers.
        """
        if self.waits_for_trainer:
            self._hold_warnings()
        groups = self.optimizer.param_groups
        state = read(state_dict, groups)
        resume.check(state, self._setup, len(groups), self._turn is Turn.SEQUENCE)
        self._restore(state, self._regrouped())
        self._write_if_our_turn()
        self._curve_changed()

    # For adapters.

    waits_for_trainer = False
    faults: tuple[Fault, ...] = ()

    @property
    def updates(self) -> int:
        """How many updates are finished, whatever the position counts."""
        return max(self._updates, 0)

    @property
    def adapter_state(self) -> dict[str, Any]:
        """Plain data of an adapter's, which is saved and loaded with the state."""
        return self._notes

    @property
    def schedule(self) -> Schedule:
        """The learning rate's schedule, as the code gives it."""
        return self._schedule

    @property
    def timeline(self) -> Timeline:
        """The run's axis, length and units."""
        return self._setup.run

    @property
    def has_changed_course(self) -> bool:
        """Whether a cool-down or a switch is in force."""
        return self._steered

    @property
    def control_path(self) -> Path | None:
        """The control file, if there is one."""
        return self._inbox.path if self._inbox else None

    def bases(self, name: str = RATE) -> list[float | None]:
        """What each group's value of this name was before it was scheduled."""
        return next([*each.declared.bases] for each in self._tracks_now() if each.name == name)

    def start(self) -> None:
        """The trainer has stated its facts: give the warnings that waited for them."""
        self._release_warnings()

    def set_length(
        self, sizes: Mapping[str, Any], *, epochs_done: Fraction | None = None, spread: bool = False
    ) -> None:
        """Give the run another length, as all the size keywords of `Scheduler`."""
        self._resize(epochs_done=epochs_done, quiet=spread, **sizes)

    def set_bases(self, bases: Sequence[float]) -> None:
        """Make these the groups' bases, as when a finder has chosen them."""
        self._set_bases(bases)

    def restart_timer(self, used: float = 0.0) -> None:
        """Leave out the time since the last update, but count at least `used` seconds in all."""
        self._restart_timer()
        if self._deadline is not None:
            ticks = round(used * units.TICKS_PER_SECOND)
            self._deadline.restart(max(ticks, self._deadline.elapsed))

    def poll_soon(self) -> None:
        """Look at the control file in the next `step()`."""
        self._meet_next_update()

    def stage(self) -> Stage:
        """What the rate follows from this update on, for the run record."""
        return self._stage()

    def warn_once(self, topic: str, message: str) -> None:
        """Warn, unless there has been a warning on this topic."""
        if topic not in self._warned:
            self._warn(message)
            self._warned.add(topic)

    def report_fault(self, code: str, message: str) -> None:
        """Stop a run in its first 100 updates. Later, warn once and note it in `faults`."""
        if not self._guarded or any(each.code == code for each in self.faults):
            return
        if hooks_of(self.optimizer).updates < 100:
            raise ScheduleError(message)
        self.faults = (*self.faults, Fault(code, self.updates, message))
        self._warn(message)
        self._curve_changed()

    def curve_changed(self) -> None:
        """Called whenever `stage()` or `faults` may have changed. Adapters override it."""

    def _curve_changed(self) -> None:
        self.curve_changed()

    def _as_written(self) -> tuple[Schedule | None, float | None, dict[str, Any]]:
        """One schedule that gives the whole curve, if there is one; its peak; the run's sizes."""
        rates, run = self._rates, self._setup.run
        schedule = written.as_schedule(rates, run, self._course)
        return schedule, rates.curve.peak, written.as_sizes(self._sizes, rates, run)

    def _stage(self) -> Stage:
        """What the rate follows from this update on, for the run's `lrkit.json`."""
        schedule, peak, sizes = self._as_written()
        rates = self._tracks_now()[0]
        own = {index: rates.declared.own_schedule(index) for index in range(len(rates.shares))}
        return Stage(
            schedule=schedule,
            peak=peak,
            run=sizes,
            since=max(self._updates, 0),
            factor=self._factor,
            group_peaks=[each or 0.0 for each in rates.peaks()],
            group_schedules={
                index: None if self._steered else each for index, each in own.items() if each
            },
        )

    def __getstate__(self) -> dict[str, Any]:
        values = []
        for outlet, declared in zip(self._outlets, self._regrouped().values, strict=True):
            value = {"name": declared.name, "schedule": declared.schedule}
            more: dict[str, Any] = {"own": dict(declared.own), "names": declared.names}
            if isinstance(outlet, AttributeOutlet):
                more.update(owner=outlet.owner, attribute=outlet.attribute)
            values.append(value | more)
        ours = {
            "optimizer": self.optimizer,
            "values": values,
            "sizes": self._sizes,
            "plateau": self._setup.plateau,
            "guards": self._guarded,
            "timer": self._deadline and self._deadline.timer,
            "control": self._inbox and str(self._inbox.path),
            "turn": self._turn.value,
            "state": self.state_dict(),
        }
        theirs = {name: each for name, each in vars(self).items() if name not in _ATTRIBUTES}
        return {_PICKLED: ours, **theirs}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        theirs = dict(pickled)
        if _PICKLED in theirs:
            ours = theirs.pop(_PICKLED)
        else:
            ours, theirs = old_pickles.converted(theirs)
        optimizer, state = ours["optimizer"], read(ours["state"], ())
        outlets: list[Outlet] = [RateOutlet(optimizer, in_place=True)]
        for value in ours["values"][1:]:
            if "owner" in value:
                place = value["owner"], value["attribute"]
                outlets.append(AttributeOutlet(optimizer, value["name"], *place))
            else:
                outlets.append(Outlet(optimizer, value["name"], in_place=True))
        values = tuple(
            Declared(
                name=value["name"],
                schedule=value["schedule"],
                own=value["own"],
                names=value["names"],
                bases=state.tracks[value["name"]].bases,
                first_groups=state.first_groups,
                default=state.default_lr if value["name"] == RATE else None,
            )
            for value in ours["values"]
        )
        setup = Setup(run=Timeline.of(**ours["sizes"]), values=values, plateau=ours["plateau"])
        self._start(outlets, setup, ours["sizes"], ours["guards"])
        self._start_steering(ours["timer"], ours["control"] and as_path(ours["control"]))
        self._turn = Turn(ours["turn"])
        self._hold_warnings()  # the original has given them
        self._restore(state, setup)
        self._settle()
        self._warned, self._held = set(self._held or ()), None
        vars(self).update(theirs)
        # In a reference cycle the optimizer is still empty here. The first write then subscribes.
        if vars(optimizer) and hasattr(optimizer, "param_groups"):
            self._subscribe()

    def __repr__(self) -> str:
        return f"<Scheduler of {self._schedule!r} at position {self.position}>"


def _checked_timer(timer: Any, sizes: Mapping[str, Any]) -> Callable[[], float] | None:
    """The timer of a run with a duration, or else None."""
    if units.SECONDS.length_keyword not in sizes:
        if timer is not None:
            raise ScheduleError('timer= does nothing without a duration. Add duration="4 h".')
        return None
    for keyword in sizes.keys() & set(units.LENGTH_KEYWORDS) - {units.SECONDS.length_keyword}:
        raise ScheduleError(f"duration= and {keyword}= both give the run's length. Pass only one.")
    if timer is None:
        return time.monotonic
    if not callable(timer):
        raise ScheduleError(f"timer={shown(timer)} is no function. Pass one such as time.time.")
    return timer  # type: ignore[no-any-return]


def _check_keyword(name: str, value: Any, optimizer: Any) -> None:
    """Refuse a further keyword that is a slip, and no key of the groups."""
    if name in _OF_THE_SCHEDULE:
        raise ScheduleError(f"{name}= belongs to the schedule, as in lrkit.cosine({name}=...).")
    if isinstance(value, int | float) and name not in optimizer.param_groups[0]:
        known = (*(each for each in units.RUN_KEYWORDS if each != name), "guards")
        raise ScheduleError(
            f"{name}={value} is no argument of Scheduler. {suggestion(name, known)}"
        )


def _own_attributes() -> frozenset[str]:
    """The names of the attributes that a pickle holds in another form, or not at all."""
    blank = Scheduler.__new__(Scheduler)
    blank._start([RateOutlet(None)], Setup(run=Timeline.of(), values=()), {}, guarded=False)
    blank._start_steering(None, None)
    return frozenset({*vars(blank), "_held", "_get_lr_called_within_step"})


_ATTRIBUTES = _own_attributes()
