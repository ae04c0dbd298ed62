"""`Scheduler`: a position, and the places that it writes to."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

from torch.optim import Optimizer

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown, warn
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Amount, Timeline
from lrkit.training import resume
from lrkit.training.attribute import Attribute
from lrkit.training.guards import Watch
from lrkit.training.plateau import History, Plateau, after, as_metric, warming_up
from lrkit.training.protocol import TorchProtocol
from lrkit.training.rates import Rates, check_optimizer
from lrkit.training.state import SavedTarget, State, read
from lrkit.training.targets import Target, assigned

Written = Schedule | Mapping[str, Any]


class Scheduler(TorchProtocol):
    """Drives an optimizer's learning rate, and any other value, along a schedule.

    `lr` is a schedule, its mapping, or a list with one for each group; `groups` has others for the
    groups with a given "name". Further keywords schedule other keys of the groups, such as
    `weight_decay`, `momentum`, `beta1` or `beta2`. The run's length and units are those of
    `Schedule.over`. `guards=False` turns off the warnings about the clock and other writers.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    >>> scheduler = Scheduler(optimizer, lrkit.linear(warmup=10), steps=100)
    >>> scheduler.seek(55)
    >>> scheduler.get_last_lr()
    [0.05]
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
        groups: Mapping[str, Written] | None = None,
        plateau: Plateau | None = None,
        guards: bool = True,
        **hyperparameters: Written | Sequence[Written],
    ) -> None:
        # torch's constructor is not called: it wraps optimizer.step and takes a hidden first step.
        check_optimizer(optimizer)
        if not isinstance(plateau, Plateau | None):
            raise ScheduleError(f"plateau={shown(plateau)} is no rule. Pass lrkit.Plateau(...).")
        self.optimizer = optimizer
        self._run = Timeline.of(
            steps=steps,
            epochs=epochs,
            tokens=tokens,
            samples=samples,
            steps_per_epoch=steps_per_epoch,
            tokens_per_step=tokens_per_step,
            samples_per_step=samples_per_step,
        )
        self._rates = Rates("lr", optimizer, self._run, *assigned("lr", optimizer, lr, groups))
        self._others = [
            Target(name, optimizer, self._run, *assigned(name, optimizer, written))
            for name, written in hyperparameters.items()
        ]
        self._plateau, self._history = plateau, History()
        self._position = self._calls = 0
        self._counts_updates = self._run.axis == "updates"
        self._first_groups = len(optimizer.param_groups)
        self._in_code = None if "initial_lr" in optimizer.param_groups[0] else self._rates
        self._loaded: State | None = None
        self._guards = self._rates.guarded = guards
        self._warned: set[str] = set()
        self._warn(*(doubt for target in self._targets for doubt in target.doubts))
        self._watch = Watch(self, clock=guards)
        self._write()

    @property
    def position(self) -> int:
        """How many updates are finished; on another axis, how many tokens or samples."""
        return self._position

    @property
    def curve(self) -> Curve:
        """The learning rate's curve, as the largest group follows it; of a list, the first."""
        return self._rates.curve

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on by one update, or by its `tokens` or `samples`. Call it after `optimizer.step()`.

        A `metric` is observed first. A position is never taken here: see `seek`.
        """
        if metric is None and tokens is None and samples is None and self._counts_updates:
            position = self._position = self._position + 1
        else:
            position = self._advanced(metric, {"tokens": tokens, "samples": samples})
        self._rates.advance(position)
        if self._others:
            for target in self._others:
                target.write(position)

    def _advanced(self, metric: Any, given: dict[str, Any]) -> int:
        axis, per_update = self._run.axis, self._run.updates_per.get(self._run.axis)
        for unit, amount in given.items():
            if amount is not None and unit != axis:
                raise ScheduleError(
                    f"step({unit}={shown(amount)}) does not fit a run that counts {axis}. "
                    f'To count {unit}, give its length as in Scheduler(..., {unit}="10B").'
                )
        if given.get(axis) is not None:
            distance = units.whole(axis, given[axis], least=0)
            self._watch.once_per_update = False
        elif per_update is not None:
            distance = round(1 / per_update)
        else:
            raise ScheduleError(f"The run counts {axis}. Call step({axis}=n), with n of all ranks.")
        if metric is not None and self._plateau:
            self.observe(metric)
        elif metric is not None and not self._nested:
            self._warn(
                "step() ignores its argument and moves on by one update. To go to a position, "
                "call seek(position); to react to a metric, pass plateau=lrkit.Plateau(...)."
            )
        self._position += distance
        self._calls += 1
        return self._position

    def seek(self, position: int) -> None:
        """Go to any position, and write its values."""
        position = units.whole("position", position, least=0)
        self._notice_edit()
        self._position = position
        self._watch.reset()
        self._write()

    def observe(self, metric: Any) -> None:
        """Give the plateau rule a validation metric, the same on all ranks. Warmup ignores it."""
        if self._plateau is None:
            raise ScheduleError("observe() needs a rule. Pass plateau=lrkit.Plateau(...).")
        value = as_metric(metric)
        if self._position >= 0 and not warming_up(self.curve, self._position):
            self._history = after(self._plateau, self._history, value, self.curve(self._position))
            self._rates.factor = self._history.factor
            self._write()

    def drive(
        self, owner: Any, attribute: str, schedule: Written, *, name: str | None = None
    ) -> None:
        """Schedule `owner.attribute` too. Unless the schedule has a peak, its value now is that.

        `name` labels it in `current()` and in the state. It defaults to the attribute, with a
        number added if that is taken.
        """
        driven = [(id(t.owner), t.attribute) for t in self._others if isinstance(t, Attribute)]
        if (id(owner), attribute) in driven:
            raise ScheduleError(f"{shown(attribute)} is driven already. Call drive() once for it.")
        taken = [target.name for target in self._targets]
        labels = [attribute, *(f"{attribute}_{i + 2}" for i in range(len(taken)))]
        if name in taken:
            raise ScheduleError(f"name={shown(name)} is taken. Choose another.")
        name = name or next(label for label in labels if label not in taken)
        target: Target = Attribute(
            name, self.optimizer, owner, attribute, self._run, as_schedule("schedule", schedule)
        )
        if self._loaded is not None:
            code, target = target, resume.restored(target, self._loaded)
            self._warn(
                resume.overruled(code, target, self._loaded), resume.jump(target, self._loaded)
            )
        self._warn(*target.doubts)
        target.start(max(self._position, 0))
        self._others.append(target)

    def current(self) -> dict[str, float]:
        """Every driven value by name, as the next update will use it."""
        return {name: value for each in self._targets for name, value in each.current().items()}

    def state_dict(self) -> dict[str, Any]:
        """The position, the bases and the plateau's history, as flat builtin values."""
        targets = {}
        for target in self._targets:
            values = target.planned(max(self._position, 0))
            targets[target.name] = SavedTarget(target.reference, target.bases, values)
        try:
            schedule = json.dumps(self._rates.schedule.to_dict())
        except ScheduleError:  # custom; the schedule comes from the code in any case
            schedule = "null"
        return State(
            position=self._position,
            updates=self._updates,
            axis=self._run.axis,
            targets=targets,
            history=self._history,
            first_groups=self._first_groups,
            steps=self.curve.steps,
            schedule=schedule,
            default_lr=self._default_lr,
        ).to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a state of lrkit, torch or transformers. If that fails, nothing changes."""
        state = read(state_dict, self.optimizer.param_groups)
        resume.check(state, self._rates, self._first_groups, self._nested)
        rates = resume.restored(self._rates, state)
        others = [resume.restored(target, state) for target in self._others]
        self._warn(self._edit(rates, state), *(resume.jump(t, state) for t in (rates, *others)))
        if self._loaded is None:
            self._warn(*map(resume.overruled, self._others, others, repeat(state)))
        self._rates, self._others, self._loaded = rates, others, state
        self._position, self._calls, self._history = state.position, state.updates, state.history
        self._first_groups = state.first_groups
        self._after_load()

    def _edit(self, rates: Target, state: State | None) -> str | None:
        """The warning that is due if `rates`, from a checkpoint, overrule the code's."""
        if self._in_code is not None:
            return resume.edit(self._in_code, rates)
        return resume.edited_default(self._default_lr, rates, state) if state else None

    def _notice_edit(self) -> None:
        """Called when training goes on: until then, a scheduler's state may still be loaded."""
        if self._loaded is None and self._rates is not self._in_code:
            self._warn(self._edit(self._rates, None))

    def _optimizer_loaded(self) -> None:
        groups = self.optimizer.param_groups
        # Where OneCycleLR left its `max_lr`, `initial_lr` is its start and no base.
        if self._loaded is None and all("initial_lr" in g and "max_lr" not in g for g in groups):
            bases = [self._rates.base_of(group) for group in groups]
            reference = self._rates.largest(bases[: self._first_groups])
            self._rates = self._rates.rebased(reference, bases)
        self._after_load()

    def _resize(self, run: Timeline) -> None:
        """For an adapter that learns the run's true length only after construction."""
        rates = self._rates.rebased(self._rates.reference, self._rates.bases, run)
        self._others = [each.rebased(each.reference, each.bases, run) for each in self._others]
        self._rates, self._run = rates, run
        self._warn(*(doubt for target in self._targets for doubt in target.doubts))
        self._write()

    def _after_load(self) -> None:
        self._watch.reset()
        self._rates.factor = self._history.factor
        if not self._nested:  # or else it may be another scheduler's turn
            self._write()

    def _write(self) -> None:
        for target in self._targets:
            target.start(max(self._position, 0))

    def _warn(self, *messages: str | None) -> None:
        for message in messages:
            if message is not None and message not in self._warned:
                warn(message)
                self._warned.add(message)

    @property
    def _targets(self) -> list[Target]:
        return [self._rates, *self._others]

    @property
    def _default_lr(self) -> float | None:
        default = getattr(self.optimizer, "defaults", {}).get("lr")
        return None if default is None else float(default)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_watch"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._watch = Watch(self, clock=self._guards and not self._nested)

    def __repr__(self) -> str:
        return f"<Scheduler of {self._rates.schedule!r} at position {self._position}>"
