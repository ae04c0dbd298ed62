"""The cosine schedule of TiTok and open-muse."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lrkit.compat import _curves
from lrkit.compat._curves import Rise, curve, length
from lrkit.compat._stepped import Stepped
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

__all__ = [
    "TYPE_TO_SCHEDULER_FUNCTION",
    "SchedulerType",
    "get_cosine_schedule_with_warmup",
    "get_scheduler",
]


class SchedulerType(Enum):
    COSINE = "cosine"


class CosineLambdaLR(Stepped, LambdaLR):
    """What `get_cosine_schedule_with_warmup` returns. Pickles name it, so it stays where it is."""

    _recipe_methods = ("get_lr", "step")

    def __init__(
        self,
        optimizer: Optimizer,
        num_warmup_steps: float,
        num_training_steps: float,
        num_cycles: float,
        last_epoch: int,
        base_lr: float,
        end_lr: float,
    ) -> None:
        self.num_warmup_steps = length("num_warmup_steps", num_warmup_steps)
        self.num_training_steps = length("num_training_steps", num_training_steps, zero=False)
        self.num_cycles = units.number("num_cycles", num_cycles)
        self.base_lr = units.positive("base_lr", base_lr)
        self.end_lr = units.not_negative("end_lr", end_lr)
        self.lr_lambdas = []
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:  # type: ignore[override]
        self.lr_lambdas += [self._recipe_factor] * (len(self.base_lrs) - len(self.lr_lambdas))
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=False)
        return [base * factor(max(self.last_epoch, 0)) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": [None] * len(self.base_lrs)}

    def _recipe_arguments(self, peak: float) -> tuple[float, float, Rise, float, float]:
        end = peak * self.end_lr / self.base_lr
        return peak, end, Rise(self.num_warmup_steps), self.num_training_steps, self.num_cycles

    def _recipe_factor(self, current_step: int) -> float:
        return curve(_curves.cosine, *self._recipe_arguments(1.0))(current_step)

    def _recipe_schedule(self) -> Schedule | None:
        if self.lr_lambdas[0] != self._recipe_factor:  # the user has put in another
            return None
        return _curves.cosine(*self._recipe_arguments(self.base_lrs[0]))


def get_cosine_schedule_with_warmup(
    optimizer: Optimizer,
    num_warmup_steps: float,
    num_training_steps: float,
    num_cycles: float = 0.5,
    last_epoch: int = -1,
    base_lr: float = 1e-4,
    end_lr: float = 0.0,
) -> CosineLambdaLR:
    """A `LambdaLR`: a linear warmup, then a cosine down to `end_lr / base_lr` of the initial rates.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> get_cosine_schedule_with_warmup(optimizer, 2, 4).schedule.over().values()
    array([0. , 0.5, 1. , 0.5])
    """
    return CosineLambdaLR(
        optimizer, num_warmup_steps, num_training_steps, num_cycles, last_epoch, base_lr, end_lr
    )


TYPE_TO_SCHEDULER_FUNCTION: dict[Any, Callable[..., Any]] = {
    SchedulerType.COSINE: get_cosine_schedule_with_warmup
}


def get_scheduler(
    name: str | SchedulerType,
    optimizer: Optimizer,
    num_warmup_steps: float | None = None,
    num_training_steps: float | None = None,
    base_lr: float = 1e-4,
    end_lr: float = 0.0,
) -> Any:
    """The scheduler that `TYPE_TO_SCHEDULER_FUNCTION` has for `name`."""
    known = {getattr(key, "value", key): make for key, make in TYPE_TO_SCHEDULER_FUNCTION.items()}
    key = getattr(name, "value", name)
    if key not in list(known):
        hint = suggestion(key, map(str, known))
        raise ScheduleError(f"name={shown(name)} is not a scheduler. {hint}")
    counts = {"num_warmup_steps": num_warmup_steps, "num_training_steps": num_training_steps}
    if missing := [count for count, value in counts.items() if value is None]:
        raise ScheduleError(
            f"The {key} scheduler needs {' and '.join(missing)}. Pass a count of updates."
        )
    return known[key](optimizer, **counts, base_lr=base_lr, end_lr=end_lr)
