"""The scheduler that runs inside Lightning's loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from torch.optim import Optimizer

from lrkit.integrations.follower import Follower
from lrkit.integrations.lightning import length
from lrkit.training.hooks import hooks_of


class LightningScheduler(Follower):
    """Moves once per update, in automatic and in manual optimization.

    Args:
        trainer: Lightning's trainer.
        optimizer: The optimizer to schedule.
        schedule: As `Scheduler` takes it.
        monitor: The logged metric that the plateau rule observes, or None with no such rule.
        given: The user's keywords for `Scheduler`.
    """

    _how_to_count = (
        "Call scheduler.step({axis}=n), with n of all processes, in the module's "
        "lr_scheduler_step or, in manual optimization, after optimizer.step()."
    )
    _pickled = (*Follower._pickled, "_skips")
    _trainer: Any = None
    _updates_per_batch = Fraction(1)  # in manual optimization, as far as it is known

    def __init__(
        self,
        trainer: Any,
        optimizer: Optimizer,
        schedule: Any,
        monitor: str | None,
        given: Mapping[str, Any],
    ) -> None:
        (plan,) = length.plans(trainer, [given], length.Measured())
        super().__init__(optimizer, schedule, given, plan)
        self.monitor = monitor
        self.manual = not getattr(trainer.lightning_module, "automatic_optimization", True)
        self._trainer = trainer
        # DeepSpeed scales the loss itself, and makes one update in several steps of the optimizer.
        deepspeed = trainer.strategy.handles_gradient_accumulation
        self._skips = deepspeed or getattr(trainer.precision_plugin, "scaler", None) is not None
        if self.manual and not deepspeed:
            hooks_of(optimizer).subscribe(before_step=self._count_last_update, first=True)

    def _count_last_update(self) -> None:
        """Move on before the next update, where one batch makes several."""
        self.step()

    def _is_accumulating(self) -> bool:
        return self.manual and not self._optimizer_stepped

    def _was_update(self, seen: bool | None) -> bool:
        # Lightning steps a scheduler after a skipped update too.
        if seen is None:
            return not self._skips
        self._skips = True  # the hooks work, so from now on their silence means a skip
        return seen

    def _speeds(self) -> Sequence[tuple[Follower, Fraction]]:
        schedulers = schedulers_of(self._trainer) if self._trainer else []
        return [(each, each._updates_per_batch) for each in schedulers]

    def _position_in(self, torch_state: Mapping[str, Any]) -> int | None:
        # The trainer's count, since the old scheduler may have counted epochs.
        return length.updates_so_far(self._trainer) if self._trainer else None


def schedulers_of(trainer: Any) -> list[LightningScheduler]:
    """Those of the trainer's schedulers that `configure` or `ScheduleCallback` built."""
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return [scheduler for scheduler in schedulers if isinstance(scheduler, LightningScheduler)]
