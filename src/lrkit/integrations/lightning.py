"""The adapter for `lightning` and `pytorch_lightning`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.integrations.follower import Follower
from lrkit.integrations.length import explaining, updates_in, with_length
from lrkit.integrations.monitor import chosen, missing
from lrkit.schedule import units
from lrkit.schedule.presets.endless import constant
from lrkit.training.callback import Callback
from lrkit.training.cell import set_number
from lrkit.training.scheduler import Scheduler, Written

__all__ = ["Drive", "configure"]

_SIZES = ("steps", "steps_per_epoch", "tokens_per_step", "samples_per_step")
_ADVICE = (
    "Lightning knows the run's length from max_steps, or from max_epochs and a loader with a "
    "len(), which an iterable dataset lacks. An epoch has a fixed length only with such a loader "
    "and one accumulation throughout."
)


def configure(
    trainer: Any,
    optimizer: Optimizer,
    schedule: Written | Sequence[Written],
    *,
    monitor: str | None = None,
    **options: Any,
) -> Any:
    """What `configure_optimizers` returns for `optimizer` to follow `schedule`.

    For several optimizers, return a list with one call for each. Further keywords go to
    `Scheduler`, and a length among them wins. A `plateau=` observes the logged metric `monitor`,
    by default "val_loss". While it trains, the scheduler is the module's `lr_schedulers()`.
    """
    if not hasattr(trainer, "fit_loop"):
        raise ScheduleError(f"trainer={shown(type(trainer).__name__)} is wrong. Pass self.trainer.")
    monitor = chosen(monitor, options, default="val_loss")
    with explaining(_ADVICE):
        scheduler = _Configured(trainer, optimizer, schedule, monitor, options)
    if not any(isinstance(callback, _Keeper) for callback in trainer.callbacks):
        trainer.callbacks.insert(0, _Keeper())  # before those that read the rate or save it
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _with_length(trainer: Any, options: Mapping[str, Any], optimizers: int) -> dict[str, Any]:
    """As `estimated_stepping_batches`, which is wrong for several optimizers or accumulations."""
    if 0 in (trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches):
        return with_length(options, 1, 1)  # nothing will be trained, which is no error
    epochs = None if trainer.max_epochs in (None, -1) else trainer.max_epochs
    per_epoch, steps = options.get("steps_per_epoch"), None
    if per_epoch is None and (batches := _batches(trainer)) < math.inf:
        plans = [each for each in trainer.callbacks if hasattr(each, "get_accumulate_grad_batches")]
        if not plans:
            per_epoch = math.ceil(batches / trainer.accumulate_grad_batches)
        elif epochs:
            sizes = map(plans[0].get_accumulate_grad_batches, range(epochs))
            steps = sum(math.ceil(batches / size) for size in sizes)
    if epochs and per_epoch:
        steps = math.ceil(updates_in(epochs, per_epoch))
    if trainer.max_steps > 0:  # it counts the steps of all optimizers together
        most = math.ceil(trainer.max_steps / optimizers)
        steps = min(steps or most, most)
    return with_length(options, steps, per_epoch)


def _batches(trainer: Any) -> float:
    if trainer.train_dataloader is None:
        loop = trainer.fit_loop
        loop.setup_data()
        # Lightning restores a stateful loader while it sets it up, and has not read its state yet.
        loaders = getattr(loop._combined_loader, "flattened", ())
        if trainer.ckpt_path and any(hasattr(each, "load_state_dict") for each in loaders):
            loop._combined_loader = None
    batches: float = trainer.num_training_batches
    limit = trainer.limit_train_batches
    return min(batches, limit) if isinstance(limit, int) else batches


def _updates_so_far(trainer: Any) -> int:
    return int(trainer.global_step) // len(trainer.optimizers)


class _Configured(Follower):
    _how_to_count = (
        "Call scheduler.step({axis}=n), with n of all processes, in the module's "
        "lr_scheduler_step or, in manual optimization, after optimizer.step()."
    )

    def __init__(
        self,
        trainer: Any,
        optimizer: Optimizer,
        schedule: Any,
        monitor: str | None,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(optimizer, schedule, _with_length(trainer, options, optimizers=1))
        self.monitor, self.given = monitor, options
        self.manual = not getattr(trainer.lightning_module, "automatic_optimization", True)
        self._trainer = trainer
        # DeepSpeed scales the loss itself, and makes one update in several steps of the optimizer.
        deepspeed = trainer.strategy.handles_gradient_accumulation
        self._skips = deepspeed or getattr(trainer.precision_plugin, "scaler", None) is not None
        if self.manual and not deepspeed and hasattr(optimizer, "_optimizer_step_pre_hooks"):
            hook = optimizer.register_step_pre_hook(partial(_catch_up, weakref.ref(self)))
            hooks: Any = optimizer._optimizer_step_pre_hooks
            hooks.move_to_end(hook.id, last=False)  # before any that reads the rate

    def _accumulating(self) -> bool:
        return self.manual and not self._witness.stepped

    def _updated(self, witnessed: bool | None) -> bool:
        # Lightning steps a scheduler after a skipped update too.
        if witnessed is None:
            return not self._skips
        self._skips = True  # the hooks work, so from now on their silence means a skip
        return witnessed

    def _updates_in(self, state: Mapping[str, Any]) -> int:
        return _updates_so_far(self._trainer)  # the old scheduler may have counted epochs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_trainer"}


def _catch_up(reference: weakref.ref[_Configured], *hook_arguments: Any) -> None:
    """Count the last update before the next, where one batch makes several."""
    if scheduler := reference():
        scheduler.step()


def _ours(trainer: Any) -> list[_Configured]:
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return [scheduler for scheduler in schedulers if isinstance(scheduler, _Configured)]


class _Keeper(Callback):
    """Does for the schedulers of `configure` what Lightning's loop leaves undone."""

    def __init__(self) -> None:
        self._earlier: dict[str, Any] = {}  # the metrics as the validation began
        self._validated: set[str] | None = None  # the names that validations have logged

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._validated = None
        # Only now is it known how many optimizers share max_steps.
        for scheduler in _ours(trainer) if len(trainer.optimizers) > 1 else ():
            options = _with_length(trainer, scheduler.given, len(trainer.optimizers))
            if options.get("steps") != scheduler._options.get("steps"):
                scheduler._resize(**{k: v for k, v in options.items() if k in _SIZES})

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        for scheduler in _ours(trainer):
            scheduler._join(_updates_so_far(trainer), {})

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        for scheduler in _ours(trainer):
            if scheduler.manual:
                scheduler.step()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._earlier = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        metrics = trainer.callback_metrics
        fresh = {name for name, value in metrics.items() if value is not self._earlier.get(name)}
        self._validated = fresh | (self._validated or set())
        for scheduler in _ours(trainer):
            if scheduler.monitor in fresh:
                _observe(trainer, scheduler)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        for scheduler in _ours(trainer):
            if scheduler.monitor is None or scheduler.monitor in (self._validated or ()):
                continue
            if scheduler.monitor in trainer.callback_metrics:  # a metric of training
                _observe(trainer, scheduler)
            elif self._validated is not None or not trainer.enable_validation:
                raise missing(scheduler.monitor, trainer.callback_metrics)


def _observe(trainer: Any, scheduler: _Configured) -> None:
    # Without sync_dist=True each rank has logged a value of its own.
    metric = trainer.callback_metrics[scheduler.monitor]
    scheduler.observe(trainer.strategy.reduce(metric.clone(), reduce_op="mean"))


class Drive(Callback):
    """A callback that schedules any attribute of the module, such as "loss.beta".

    The attribute's own value is the peak, unless `schedule` has one. It follows the clock and the
    length of the first lrkit scheduler, or with none, the trainer's own.
    """

    def __init__(self, attribute: str, schedule: Written) -> None:
        self.attribute, self.schedule = attribute, as_schedule("schedule", schedule)
        self._found: tuple[Any, float] | None = None  # the owner, and the value that it had
        self._clock: Scheduler | None = None  # our own, where the trainer has none
        self._saved: dict[str, Any] | None = None

    @property
    def state_key(self) -> str:
        return f"Drive[{self.attribute}]"

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        *path, name = self.attribute.split(".")
        owner = _reach(pl_module, path, self.attribute)
        if self._found and self._found[0] is owner:  # an earlier fit has moved it
            set_number(owner, name, self._found[1])
        found = getattr(owner, name, None)
        found = found.detach().clone() if isinstance(found, torch.Tensor) else found
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        leader = next((each for each in schedulers if isinstance(each, Scheduler)), None)
        with explaining(_ADVICE):
            scheduler = leader or self._own_clock(trainer)
            scheduler.drive(owner, name, self.schedule, name=self.attribute)
        self._found = owner, units.number(name, found)
        self._clock = None if leader else scheduler
        self.on_train_batch_end(trainer)

    def _own_clock(self, trainer: Any) -> Scheduler:
        options = _with_length(trainer, {"guards": False}, len(trainer.optimizers))
        clock = Scheduler(torch.optim.SGD([torch.zeros(1)], lr=1), constant(), **options)
        if saved := self._saved:
            self._saved = None
            clock.load_state_dict(saved)
        return clock

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self._clock:
            self._clock.seek(_updates_so_far(trainer))

    def state_dict(self) -> dict[str, Any]:
        return self._clock.state_dict() if self._clock else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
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
