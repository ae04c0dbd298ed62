"""`Drive`: a callback that schedules any attribute of the module."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import torch

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.integrations.adapter import Adapter, TrainerScheduler
from lrkit.integrations.length import Progress
from lrkit.integrations.lightning.adapter import ADVICE, LightningAdapter, updates_so_far
from lrkit.integrations.options import explaining
from lrkit.schedule import units
from lrkit.schedule.presets.endless import constant
from lrkit.training.callback import Callback
from lrkit.training.cell import set_number
from lrkit.training.scheduler import Scheduler, Written
from lrkit.training.updates import Seen

# An attribute of the nearest module, which its copies have too. For each driven name it holds the
# value before a fit, and the one that the fit left. A later fit must not take that for its peak.
_DRIVEN = "_lrkit_driven"


class _StepAdapter(Adapter):
    """Follows the trainer's own step, for a `Drive` with no scheduler to follow."""

    name = LightningAdapter.name

    def __init__(self, trainer: Any) -> None:
        self.loop = LightningAdapter(trainer)

    def planned(self) -> Progress:
        return self.progress()

    def progress(self) -> Progress:
        optimizers = len(self.loop.trainer.optimizers)
        return replace(self.loop.of_the_loop(), step_size=Fraction(1, optimizers))

    def judge(self, seen: Seen) -> Seen:
        return Seen.UPDATE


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
        self._clock: TrainerScheduler | None = None  # our own, where the trainer has none
        self._saved: dict[str, Any] | None = None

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
        found, left = driven.get(key, (None, None))
        if found is not None and left in (None, getattr(owner, name, None)):  # and not edited since
            set_number(owner, name, found)
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        leader = next((each for each in schedulers if isinstance(each, Scheduler)), None)
        self._clock = None
        with explaining(ADVICE):
            if leader is None:
                leader = self._clock = self._own_clock(trainer)
            leader.drive(owner, name, self.schedule, name=self.attribute)
        (base,) = leader.bases(self.attribute)  # on a resume, the checkpoint's
        driven[key] = base or 0.0, None

    def _find(self, pl_module: Any) -> tuple[Any, str, dict[str, Any], str]:
        """The attribute's owner and name, and the mapping and the key that remember it."""
        *path, name = self.attribute.split(".")
        owner = _reach(pl_module, path, self.attribute)
        if isinstance(owner, torch.nn.Module):
            return owner, name, vars(owner).setdefault(_DRIVEN, {}), name
        return owner, name, vars(pl_module).setdefault(_DRIVEN, {}), self.attribute

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Remember the attribute's last value, by which a later fit tells whether it was edited.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that has the attribute.
        """
        owner, name, driven, key = self._find(pl_module)
        if key in driven and driven[key][1] is None:
            driven[key] = driven[key][0], units.number(name, getattr(owner, name))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Do as at the end of training.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that has the attribute.
            exception: What has ended the fit.
        """
        with suppress(ScheduleError):  # the error may be that there is no such attribute
            self.on_train_end(trainer, pl_module)

    def _own_clock(self, trainer: Any) -> TrainerScheduler:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)  # never stepped
        clock = TrainerScheduler(optimizer, constant(), {"guards": False}, _StepAdapter(trainer))
        if saved := self._saved:
            self._saved = None
            clock.load_state_dict(saved)
        clock.join(updates_so_far(trainer))
        return clock

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, index: int) -> None:
        """Follow a change in the run's length.

        Args:
            trainer: Lightning's trainer.
            pl_module: The module that it trains.
            batch: The batch that comes next.
            index: That batch's number in its epoch.
        """
        if self._clock and isinstance(self._clock.adapter, _StepAdapter):
            self._clock.adapter.loop.stand_at(index)
            self._clock.sync()

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        """Move to the trainer's step, unless a scheduler of the trainer does the moving.

        Args:
            trainer: Lightning's trainer.
            *args: The rest of what Lightning passes.
            **kwargs: Likewise.
        """
        while self._clock and self._clock.updates < updates_so_far(trainer):
            self._clock.step()

    def state_dict(self) -> dict[str, Any]:
        """The attribute's peak and position, unless a scheduler of the trainer saves them."""
        return self._clock.state_dict() if self._clock else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep a checkpoint's state until training starts.

        Args:
            state_dict: What `state_dict()` returned.
        """
        self._saved = state_dict


def _reach(owner: Any, path: list[str], attribute: str) -> Any:
    for name in path:
        if not hasattr(owner, name):
            raise ScheduleError(
                f"Drive({shown(attribute)}) finds no {shown(name)} in the {type(owner).__name__}. "
                'Give the path from the module, as in "loss.beta".'
            )
        owner = getattr(owner, name)
    return owner
