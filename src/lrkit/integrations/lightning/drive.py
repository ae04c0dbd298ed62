"""`Drive`: a callback that schedules any attribute of the module."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.integrations.follower import Follower
from lrkit.integrations.lightning import length, place
from lrkit.integrations.plan import Plan, explaining
from lrkit.schedule import units
from lrkit.schedule.presets.endless import constant
from lrkit.training.callback import Callback
from lrkit.training.cell import set_number
from lrkit.training.scheduler import Scheduler, Written


class _Driven(NamedTuple):
    """An attribute's value before a fit, and the one that the fit left, once it has ended."""

    found: float
    left: float | None = None


# By the nearest module, and then by the attribute. A second trainer has a new `Drive`, and must not
# take the end of the first one's curve for its peak.
_DRIVEN: weakref.WeakKeyDictionary[Any, dict[str, _Driven]] = weakref.WeakKeyDictionary()


class Drive(Callback):
    """A callback that schedules any attribute of the module.

    It follows the clock and the length of the first lrkit scheduler, or with none, the trainer's.

    Args:
        attribute: The path to it from the module, such as "loss.beta".
        schedule: A schedule, its mapping or its words. Unless it has a peak, the attribute's own
            value is the peak.
    """

    def __init__(self, attribute: str, schedule: Written) -> None:
        self.attribute, self.schedule = attribute, as_schedule("schedule", schedule)
        self._clock: Follower | None = None  # our own, where the trainer has none
        self._saved: dict[str, Any] | None = None
        self._settings: tuple[Any, ...] | None = None  # the trainer's, as the clock last saw them

    @property
    def state_key(self) -> str:
        """The name of this callback's state in a checkpoint."""
        return f"Drive[{self.attribute}]"

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Find the attribute, and give it its first value.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that has the attribute.
        """
        owner, name, driven, key = self._find(pl_module)
        earlier = driven.get(key)
        if earlier and earlier.left in (None, getattr(owner, name, None)):  # or it was edited since
            set_number(owner, name, earlier.found)
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        leader = next((each for each in schedulers if isinstance(each, Scheduler)), None)
        self._clock = self._settings = None
        with explaining(length.ADVICE):
            if leader is None:
                leader = self._clock = self._own_clock(trainer)
            leader.drive(owner, name, self.schedule, name=self.attribute)
        (base,) = leader._outcome.tracks[-1].declared.bases  # on a resume, the checkpoint's
        driven[key] = _Driven(base or 0.0)
        self._move_on(trainer)

    def _find(self, pl_module: Any) -> tuple[Any, str, dict[str, _Driven], str]:
        """The attribute's owner and name, and the mapping and the key that remember it."""
        *path, name = self.attribute.split(".")
        owner = _reach(pl_module, path, self.attribute)
        if isinstance(owner, torch.nn.Module):
            return owner, name, _DRIVEN.setdefault(owner, {}), name
        return owner, name, _DRIVEN.setdefault(pl_module, {}), self.attribute

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Remember the attribute's last value, by which a later fit tells whether it was edited.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that has the attribute.
        """
        owner, name, driven, key = self._find(pl_module)
        if key in driven and driven[key].left is None:
            driven[key] = driven[key]._replace(left=units.number(name, getattr(owner, name)))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Do as at the end of training.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that has the attribute.
            exception: What has ended the fit.
        """
        with suppress(ScheduleError):  # the error may be that there is no such attribute
            self.on_train_end(trainer, pl_module)

    def _own_clock(self, trainer: Any) -> Follower:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)  # never stepped
        clock = Follower(optimizer, constant(), {"guards": False}, _plan(trainer))
        if saved := self._saved:
            self._saved = None
            clock.load_state_dict(saved)
        return clock

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, index: int) -> None:
        """Follow a change in the run's length.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that it trains.
            batch: The batch that comes next.
            index: That batch's number in its epoch.
        """
        if self._clock and length.settings(trainer) != self._settings:
            self._settings, plan = length.settings(trainer), _plan(trainer)
            measured, is_resumed = length.Measured(), self._clock._starting
            self._clock._follow_plan(plan, length.epochs_done(trainer, index, plan, measured))
            if is_resumed:
                place.follow(self._clock, trainer, index, measured)

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        """Move to the trainer's step, unless a scheduler of the trainer does the moving.

        Args:
            trainer: Lightning's trainer.
            *args: The rest of what Lightning passes.
            **kwargs: Likewise.
        """
        self._move_on(trainer)
        if self._clock:
            place.note_batch(self._clock, trainer, trainer.fit_loop.batch_idx + 1)

    def _move_on(self, trainer: Any) -> None:
        if self._clock:
            self._clock.seek(length.updates_so_far(trainer))

    def state_dict(self) -> dict[str, Any]:
        """The attribute's peak and position, unless a scheduler of the trainer saves them."""
        return self._clock.state_dict() if self._clock else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep a checkpoint's state until training starts.

        Args:
            state_dict: What `state_dict()` returned.
        """
        self._saved = state_dict


def _plan(trainer: Any) -> Plan:
    return length.plans(trainer, [{}] * len(trainer.optimizers), length.Measured())[0]


def _reach(owner: Any, path: list[str], attribute: str) -> Any:
    for name in path:
        if not hasattr(owner, name):
            raise ScheduleError(
                f"Drive({shown(attribute)}) finds no {shown(name)} in the {type(owner).__name__}. "
                'Give the path from the module, as in "loss.beta".'
            )
        owner = getattr(owner, name)
    return owner
