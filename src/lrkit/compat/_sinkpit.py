"""Asteroid's callback. It lives apart, because importing Lightning takes seconds."""

from collections.abc import Callable
from typing import Any

from lrkit.compat._beta import sinkpit_default_beta_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.training.callback import Callback
from lrkit.training.cell import set_number


class SinkPITBetaScheduler(Callback):
    """Sets `pl_module.loss_func.beta` to `cooling_schedule(epoch)` as a training epoch starts.

    Args:
        cooling_schedule: A function from the number of finished epochs to beta.
    """

    __module__ = "lrkit.compat.asteroid"  # where pickles look for it
    _beta_is_due = False

    def __init__(
        self, cooling_schedule: Callable[[int], float] = sinkpit_default_beta_schedule
    ) -> None:
        if not callable(cooling_schedule):
            raise ScheduleError(
                f"cooling_schedule={shown(cooling_schedule)} is not callable. "
                "Give a function from the epoch to beta."
            )
        self.cooling_schedule = cooling_schedule

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._beta_is_due = True

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *args: Any, **kwargs: Any) -> None:
        if self._beta_is_due:  # resumed within an epoch, whose start is not announced again
            self._beta_is_due = False
            self.on_train_epoch_start(trainer, pl_module)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._beta_is_due = False
        loss: Any = getattr(pl_module, "loss_func", None)
        if not hasattr(loss, "beta"):
            found = "is missing"
            if loss is not None:
                found = f"is a {type(loss).__name__}, with no beta"
            raise ScheduleError(
                f"SinkPITBetaScheduler sets loss_func.beta, but {type(pl_module).__name__}."
                f"loss_func {found}. Use a loss that has a beta, or remove the callback."
            )
        set_number(loss, "beta", self.cooling_schedule(trainer.current_epoch))
