"""The adapter for Hugging Face Accelerate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils import gather_object
from torch.optim import Optimizer

from lrkit.errors import ScheduleError, shown
from lrkit.integrations.follower import Follower
from lrkit.integrations.length import explaining, updates_in, with_length
from lrkit.schedule import units
from lrkit.training.plateau import as_metric
from lrkit.training.scheduler import Scheduler, Written

__all__ = ["prepare"]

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
    """A scheduler for the prepared `optimizer`, over `epochs` of the prepared `dataloader`.

    Call its `step()` after every `optimizer.step()`: it moves once per real update, whatever the
    accumulation and the number of processes. `save_state` and `load_state` include it. Further
    keywords go to `Scheduler`, and a length among them wins.
    """
    if not isinstance(optimizer, AcceleratedOptimizer):
        raise ScheduleError(
            f"optimizer={shown(type(optimizer).__name__)} is not prepared. "
            "Pass the one that accelerator.prepare() returned."
        )
    per_epoch = options.get("steps_per_epoch") or _steps_per_epoch(accelerator, dataloader)
    steps = None
    if epochs is not None and per_epoch:
        exact = updates_in(epochs, per_epoch)
        # Where accumulation runs on across epochs, the batches left at the end make no update.
        ragged_end = accelerator.gradient_state.sync_with_dataloader
        steps = math.ceil(exact) if ragged_end else math.floor(exact)
    elif options.get("steps") and not per_epoch:  # together they give an epoch's length
        options["epochs"] = epochs
    with explaining(_ADVICE):
        scheduler = _Prepared(optimizer, schedule, with_length(options, steps, per_epoch))
    if accelerator.step_scheduler_with_optimizer and not accelerator.split_batches:
        scheduler._torch_steps_per_update = accelerator.num_processes
    accelerator.prepare_scheduler(scheduler)
    return scheduler


def _steps_per_epoch(accelerator: Accelerator, dataloader: Any) -> float | None:
    try:
        batches = len(dataloader)
    except (TypeError, NotImplementedError):
        return None
    accumulation: int = accelerator.gradient_accumulation_steps
    prepared = getattr(dataloader, "_is_accelerate_prepared", False)
    if not prepared and accumulation * accelerator.num_processes > 1:
        raise ScheduleError(
            "dataloader= is not prepared, so its length is not that of an epoch. Pass the one "
            "that accelerator.prepare() returned, or steps_per_epoch= if you shard it yourself."
        )
    if accelerator.gradient_state.sync_with_dataloader:
        return math.ceil(batches / accumulation)
    return batches / accumulation


class _Prepared(Follower):
    optimizer: Any

    # With this mark Accelerate saves it like any scheduler, but leaves off the wrapper that
    # would step it once per process.
    _is_accelerate_prepared = True
    _torch_steps_per_update = 1

    def observe(self, metric: Any) -> None:
        """Give the plateau rule the mean of `metric` over the processes. Call it on all of them."""
        values = gather_object([as_metric(metric)])
        super().observe(sum(values) / len(values))

    def _accumulating(self) -> bool:
        return not self.optimizer.gradient_state.sync_gradients

    def _updated(self, witnessed: bool | None) -> bool:
        return witnessed is not False and not self.optimizer.step_was_skipped

    def _updates_in(self, state: Mapping[str, Any]) -> int:
        steps = units.whole("last_epoch", state["last_epoch"], least=0)
        return steps // self._torch_steps_per_update
