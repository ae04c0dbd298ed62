"""The schedules of TiTok: `utils/lr_schedulers.py` of bytedance/1d-tokenizer at 942a96f."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves
from lrkit.compat._curves import Formula, length, positive_length
from lrkit.compat._lambdas import LambdaRecipe, find_function, require_counts
from lrkit.schedule import units

__all__ = [
    "TYPE_TO_SCHEDULER_FUNCTION",
    "SchedulerType",
    "get_constant_schedule_with_warmup",
    "get_cosine_schedule_with_warmup",
    "get_scheduler",
]


class SchedulerType(Enum):
    """The names that `get_scheduler` takes. Here "constant" warms up; in open-muse it does not."""

    COSINE = "cosine"
    CONSTANT = "constant"


# Pickles name these two classes, so they stay where they are.


class CosineLambdaLR(LambdaRecipe):
    """What `get_cosine_schedule_with_warmup` returns. The arguments are described there."""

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
        self.num_training_steps = positive_length("num_training_steps", num_training_steps)
        self.num_cycles = units.number("num_cycles", num_cycles)
        self.base_lr = units.positive("base_lr", base_lr)
        self.end_lr = units.not_negative("end_lr", end_lr)
        super().__init__(optimizer, last_epoch)

    def _recipe_formula(self, peak: float) -> Formula:
        warmup, total = self.num_warmup_steps, self.num_training_steps
        return _curves.cosine, peak, warmup, total, self.num_cycles, self.end_lr / self.base_lr


class ConstantLambdaLR(LambdaRecipe):
    """What `get_constant_schedule_with_warmup` returns. The arguments are described there."""

    def __init__(
        self,
        optimizer: Optimizer,
        num_warmup_steps: float,
        num_training_steps: float,
        base_lr: float,
        end_lr: float,
    ) -> None:
        self.num_warmup_steps = length("num_warmup_steps", num_warmup_steps)
        # The original never reads these three, so any value serves.
        self.num_training_steps = num_training_steps
        self.base_lr = base_lr
        self.end_lr = end_lr
        super().__init__(optimizer, last_epoch=-1)

    def _recipe_formula(self, peak: float) -> Formula:
        return _curves.constant, peak, self.num_warmup_steps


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

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: The run's updates, with the warmup. From there on the rate holds.
        num_cycles: The periods of the cosine. 0.5 is one fall.
        last_epoch: The last position that was trained, or -1 for a new run.
        base_lr: What `end_lr` is compared with. It does not set the peak.
        end_lr: The final rate of a group whose peak is `base_lr`.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> get_cosine_schedule_with_warmup(optimizer, 2, 4).schedule.over().values()
    array([0. , 0.5, 1. , 0.5])
    """
    return CosineLambdaLR(
        optimizer, num_warmup_steps, num_training_steps, num_cycles, last_epoch, base_lr, end_lr
    )


def get_constant_schedule_with_warmup(
    optimizer: Optimizer,
    num_warmup_steps: float,
    num_training_steps: float,
    base_lr: float = 1e-4,
    end_lr: float = 0.0,
) -> ConstantLambdaLR:
    """A `LambdaLR`: a linear warmup, then the initial rates for ever.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: Ignored, as in the original.
        base_lr: Ignored, as in the original.
        end_lr: Ignored, as in the original.
    """
    return ConstantLambdaLR(optimizer, num_warmup_steps, num_training_steps, base_lr, end_lr)


TYPE_TO_SCHEDULER_FUNCTION: dict[Any, Callable[..., Any]] = {
    SchedulerType.COSINE: get_cosine_schedule_with_warmup,
    SchedulerType.CONSTANT: get_constant_schedule_with_warmup,
}


def get_scheduler(
    name: str | SchedulerType,
    optimizer: Optimizer,
    num_warmup_steps: float | None = None,
    num_training_steps: float | None = None,
    base_lr: float = 1e-4,
    end_lr: float = 0.0,
) -> Any:
    """The scheduler that `TYPE_TO_SCHEDULER_FUNCTION` has for `name`.

    Args:
        name: "cosine" or "constant". Both warm up.
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0. It must be given.
        num_training_steps: The run's updates, with the warmup. It must be given.
        base_lr: What `end_lr` is compared with. It does not set the peak.
        end_lr: The cosine's final rate in a group whose peak is `base_lr`.
    """
    name, function = find_function(name, TYPE_TO_SCHEDULER_FUNCTION)
    counts = {"num_warmup_steps": num_warmup_steps, "num_training_steps": num_training_steps}
    require_counts(name, counts)
    return function(optimizer, **counts, base_lr=base_lr, end_lr=end_lr)
