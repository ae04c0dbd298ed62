"""The two ways to give a module a schedule: from `configure_optimizers`, or as a callback."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from torch.optim import Optimizer

from lrkit.config import as_schedule
from lrkit.errors import MissingArgument, ScheduleError, shown
from lrkit.integrations import versions
from lrkit.integrations.lightning import callback, ending
from lrkit.integrations.lightning.adapter import ADVICE, new_scheduler, schedulers_of
from lrkit.integrations.options import chosen_monitor, explaining, has_length, stated
from lrkit.training.callback import PACKAGES, Callback
from lrkit.training.plateau import Plateau
from lrkit.training.scheduler import Written


def configure(
    trainer: Any,
    optimizer: Optimizer,
    schedule: Written | Sequence[Written],
    *,
    monitor: str | None = None,
    **options: Any,
) -> Any:
    """What `configure_optimizers` returns for `optimizer` to follow `schedule`.

    For several optimizers, return a list with one call for each. While it trains, the scheduler
    is the module's `lr_schedulers()`.

    Args:
        trainer: The module's `self.trainer`.
        optimizer: The optimizer to schedule. Its rate is the peak, unless the schedule has one.
        schedule: A schedule, its mapping or its words; or a list with one for each group.
        monitor: The logged metric that a `plateau=` observes. By default it is "val_loss".
        **options: Keywords for `Scheduler`. A length among them wins over the trainer's. With
            `duration=` or `control=`, the trainer stops and saves when the schedule has finished.
    """
    versions.require(_package_of(trainer))
    given = stated(options)
    monitor = chosen_monitor(monitor, given, default="val_loss")
    if "duration" in given:
        ending.lift_default_limit(trainer)
    with explaining(ADVICE):
        try:
            scheduler = new_scheduler(trainer, optimizer, schedule, monitor, given)
        except MissingArgument as error:
            deadline = ending.max_time(trainer)
            if not deadline or has_length(given) or error.argument not in ("steps", "duration"):
                raise
            scheduler = new_scheduler(trainer, optimizer, schedule, monitor, deadline | given)
    callback.install(trainer)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _package_of(trainer: Any) -> str:
    """Which of the two packages the trainer, or the class that it extends, comes from."""
    for kind in type(trainer).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in PACKAGES and kind.__name__ == "Trainer":
            return package
    raise ScheduleError(f"trainer={shown(type(trainer).__name__)} is wrong. Pass self.trainer.")


class ScheduleCallback(Callback):
    """Schedules a module whose `configure_optimizers` returns only an optimizer.

    It does what `configure` does, without a change to the module. Of several optimizers, each
    follows the schedule.

    Args:
        schedule: A schedule, its mapping or its words; or a list with one for each group.
        monitor: The logged metric that `plateau` observes. By default it is "val_loss".
        plateau: A `Plateau`, or the mapping of its arguments.
        steps: The run's length in updates, in place of the trainer's.
        epochs: The run's length in epochs, in place of the trainer's.
        steps_per_epoch: The updates in an epoch, where the loader has no length.
        tokens: The run's length in tokens, which makes them the curve's axis.
        tokens_per_step: The tokens in each update, on all processes.
        samples: The run's length in samples, which makes them the curve's axis.
        samples_per_step: The samples in each update, on all processes.
        duration: The run's length in time, such as "4 h".
        control: The file through which `lrkit steer` reaches the run.
        groups: By a parameter group's "name", a schedule of its own.
        weight_decay: A schedule for the weight decay.
        momentum: A schedule for the momentum.
        beta1: A schedule for the first of Adam's betas.
        beta2: A schedule for the second.
        guards: False turns off the checks for faults in the run, as in `Scheduler`.
        **options: Any other keyword for `Scheduler`.
    """

    # LightningCLI accepts only the keywords that are spelled out here, and checks their types.
    def __init__(
        self,
        schedule: Any,
        *,
        monitor: str | None = None,
        plateau: Any = None,
        steps: Any = None,
        epochs: Any = None,
        steps_per_epoch: Any = None,
        tokens: Any = None,
        tokens_per_step: Any = None,
        samples: Any = None,
        samples_per_step: Any = None,
        duration: Any = None,
        control: Any = None,
        groups: Any = None,
        weight_decay: Any = None,
        momentum: Any = None,
        beta1: Any = None,
        beta2: Any = None,
        guards: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(schedule, list | tuple):
            schedule = as_schedule("schedule", schedule)  # a slip shows now, and not in fit()
        self.schedule = schedule
        self.options = stated(
            {
                "plateau": _as_plateau(plateau),
                "steps": steps,
                "epochs": epochs,
                "steps_per_epoch": steps_per_epoch,
                "tokens": tokens,
                "tokens_per_step": tokens_per_step,
                "samples": samples,
                "samples_per_step": samples_per_step,
                "duration": duration,
                "control": control,
                "groups": groups,
                "weight_decay": weight_decay,
                "momentum": momentum,
                "beta1": beta1,
                "beta2": beta2,
                "guards": guards,
            }
            | options
        )
        self.monitor = chosen_monitor(monitor, self.options, default="val_loss")

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Add the schedulers, before Lightning restores those of a checkpoint.

        Args:
            trainer: Lightning's trainer, which has its optimizers by now.
            pl_module: The module that it trains.
        """
        if trainer.lr_scheduler_configs:
            other = type(trainer.lr_scheduler_configs[0].scheduler).__name__
            if schedulers_of(trainer):
                other = "schedule of lrkit"
            raise ScheduleError(
                f"ScheduleCallback finds a {other} in place already. Let configure_optimizers "
                "return only the optimizer, leave lr_scheduler out of LightningCLI's config, and "
                "use one ScheduleCallback."
            )
        self._schedule(trainer)

    def on_train_batch_start(self, trainer: Any, *args: Any) -> None:
        """Schedule optimizers that were built again in the middle of the run.

        Args:
            trainer: Lightning's trainer.
            *args: The module, the batch and its number.
        """
        if not trainer.lr_scheduler_configs:
            self._schedule(trainer)
            callback.install(trainer).on_train_batch_start(trainer, *args)  # its turn is over

    def _schedule(self, trainer: Any) -> None:
        types = import_module(f"{PACKAGES[_package_of(trainer)]}.utilities.types")
        for optimizer in trainer.optimizers:
            made = configure(
                trainer, optimizer, self.schedule, monitor=self.monitor, **self.options
            )
            trainer.lr_scheduler_configs.append(types.LRSchedulerConfig(**made["lr_scheduler"]))


def _as_plateau(plateau: Any) -> Any:
    if not isinstance(plateau, Mapping):
        return plateau
    try:
        return Plateau(**plateau)
    except TypeError:
        raise ScheduleError(
            f"plateau={shown(dict(plateau))} has a key that Plateau does not take. "
            "Write one such as {patience: 3, factor: 0.5}."
        ) from None
