"""The adapter for Hugging Face Accelerate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from torch.optim import Optimizer

from lrkit import legacy
from lrkit.errors import ScheduleError, shown
from lrkit.integrations import versions
from lrkit.integrations.accelerate.adapter import AccelerateAdapter
from lrkit.integrations.accelerate.passes import length_of
from lrkit.integrations.adapter import TrainerScheduler
from lrkit.integrations.options import exact_epochs, explaining, stated
from lrkit.training.scheduler import Scheduler, Written
from lrkit.training.updates import on_updates

__all__ = ["prepare"]

__getattr__ = legacy.moved_from(__name__)

_ADVICE = (
    "prepare() works out the length from dataloader= and epochs=, "
    "unless the loader has no len(), as with an iterable dataset."
)


def prepare(
    accelerator: Accelerator,
    optimizer: Optimizer,
    schedule: Written | Sequence[Written],
    *,
    dataloader: Any = None,
    epochs: float | None = None,
    **options: Any,
) -> Scheduler:
    """A scheduler that moves once per real update, whatever the accumulation and the processes.

    Call its `step()` after every `optimizer.step()`. `save_state` and `load_state` include it.

    Args:
        accelerator: The run's `Accelerator`.
        optimizer: The optimizer that `accelerator.prepare()` returned. Its rate is the peak,
            unless the schedule has one.
        schedule: A schedule, its mapping or its words; or a list with one for each group.
        dataloader: The prepared training loader, which gives the length of an epoch.
        epochs: How many epochs the run has.
        **options: Keywords for `Scheduler`. A length among them wins over `epochs`. With
            `duration=` or `control=`, leave the loop when `scheduler.finished` is true.
    """
    versions.require("accelerate")
    if not isinstance(optimizer, AcceleratedOptimizer):
        raise ScheduleError(
            f"optimizer={shown(type(optimizer).__name__)} is not prepared. "
            "Pass the one that accelerator.prepare() returned."
        )
    given = stated(options)
    if "steps_per_epoch" in given:
        dataloader = None
    if length_of(dataloader) is not None:
        _refuse_unprepared(accelerator, dataloader)
    elif epochs is not None and "steps" in given and "steps_per_epoch" not in given:
        given["epochs"] = epochs  # together they give an epoch's length
    limit = None if epochs is None else exact_epochs(epochs)
    adapter = AccelerateAdapter(accelerator, dataloader, limit, given)
    with explaining(_ADVICE):
        scheduler = TrainerScheduler(optimizer, schedule, given, adapter)
    on_updates(optimizer, before=adapter.before_update, first=True)
    # An earlier scheduler of this optimizer would otherwise take its place in a checkpoint.
    replaced = [each for each in adapter.schedulers() if each.optimizer is optimizer]
    accelerator._schedulers[:] = [each for each in accelerator._schedulers if each not in replaced]
    accelerator.prepare_scheduler(scheduler)
    return scheduler


def _refuse_unprepared(accelerator: Accelerator, dataloader: Any) -> None:
    batches_per_update = accelerator.gradient_accumulation_steps * accelerator.num_processes
    if batches_per_update > 1 and not getattr(dataloader, "_is_accelerate_prepared", False):
        raise ScheduleError(
            "dataloader= is not prepared, so its length is not that of an epoch. Pass the one "
            "that accelerator.prepare() returned, or steps_per_epoch= if you shard it yourself."
        )
