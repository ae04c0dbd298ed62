"""The schedules of open-muse and maskbit.

They match `muse/lr_schedulers.py` of huggingface/open-muse at 64e1afe, and
`utils/lr_schedulers.py` of markweberdev/maskbit at 5ea3d73, which adds "cosine_with_minimum".
"""

import math
from collections.abc import Callable
from enum import Enum
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves
from lrkit.compat._curves import Formula, Warmup, length, positive_length, warmup_then_decay
from lrkit.compat._lambdas import LambdaRecipe, find_function, require_counts
from lrkit.errors import ScheduleError, warn
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.primitives import chain, ramp
from lrkit.training.wrappers import check_optimizer

__all__ = [
    "TYPE_TO_SCHEDULER_FUNCTION",
    "SchedulerType",
    "get_constant_schedule",
    "get_constant_schedule_with_warmup",
    "get_cosine_schedule_with_minimum_with_warmup",
    "get_cosine_schedule_with_warmup",
    "get_cosine_with_hard_restarts_schedule_with_warmup",
    "get_linear_schedule_with_warmup",
    "get_polynomial_decay_schedule_with_warmup",
    "get_scheduler",
]

# On resuming, more periods of a cosine than this are likelier to be a position in the wrong place.
_USUAL_CYCLES = 10
_FOURTH_ARGUMENT = (
    "The fourth argument is num_cycles, as in open-muse. For maskbit's, write last_epoch=."
)


class SchedulerType(Enum):
    """The names that `get_scheduler` takes. Here "constant" has no warmup; in TiTok it has."""

    LINEAR = "linear"
    COSINE = "cosine"
    COSINE_WITH_MINIMUM = "cosine_with_minimum"
    COSINE_WITH_RESTARTS = "cosine_with_restarts"
    POLYNOMIAL = "polynomial"
    CONSTANT = "constant"
    CONSTANT_WITH_WARMUP = "constant_with_warmup"


class MuseLambdaLR(LambdaRecipe):
    """What each function of this module returns. Pickles name it, so it stays where it is.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        last_epoch: The last position that was trained, or -1 for a new run.
        scheduler_type: Which of the curves it follows.
        **arguments: The arguments of that curve. Each becomes an attribute.
    """

    def __init__(
        self, optimizer: Optimizer, last_epoch: int, scheduler_type: SchedulerType, **arguments: Any
    ) -> None:
        self.scheduler_type = scheduler_type.value  # as text, which any checkpoint can hold
        for name, value in arguments.items():
            setattr(self, name, _checked(name, value))
        super().__init__(optimizer, last_epoch)

    def _recipe_formula(self, peak: float) -> Formula:
        return _FORMULAS[self.scheduler_type](self, peak)


def _checked(name: str, value: Any) -> float:
    if name == "num_warmup_steps":
        return length(name, value)
    if name == "num_training_steps":
        return positive_length(name, value)
    return units.not_negative(name, value)


def get_constant_schedule(optimizer: Optimizer, last_epoch: int = -1) -> MuseLambdaLR:
    """A `LambdaLR` that keeps the initial rates.

    Args:
        optimizer: The optimizer, with the rates to keep.
        last_epoch: The last position that was trained, or -1 for a new run.
    """
    return MuseLambdaLR(optimizer, last_epoch, SchedulerType.CONSTANT)


def get_constant_schedule_with_warmup(
    optimizer: Optimizer, num_warmup_steps: float, last_epoch: int = -1
) -> MuseLambdaLR:
    """A `LambdaLR`: a linear warmup, then the initial rates for ever.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        last_epoch: The last position that was trained, or -1 for a new run.
    """
    return MuseLambdaLR(
        optimizer, last_epoch, SchedulerType.CONSTANT_WITH_WARMUP, num_warmup_steps=num_warmup_steps
    )


def get_linear_schedule_with_warmup(
    optimizer: Optimizer, num_warmup_steps: float, num_training_steps: float, last_epoch: int = -1
) -> MuseLambdaLR:
    """A `LambdaLR`: a linear warmup, then a straight line down to 0.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: The run's updates, with the warmup.
        last_epoch: The last position that was trained, or -1 for a new run.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> get_linear_schedule_with_warmup(optimizer, 2, 4).schedule.over().values()
    array([0. , 0.5, 1. , 0.5])
    """
    return MuseLambdaLR(
        optimizer,
        last_epoch,
        SchedulerType.LINEAR,
        num_warmup_steps=num_warmup_steps,
        num_training_steps=num_training_steps,
    )


def get_cosine_schedule_with_warmup(
    optimizer: Optimizer,
    num_warmup_steps: float,
    num_training_steps: float,
    num_cycles: float = 0.5,
    last_epoch: int = -1,
) -> MuseLambdaLR:
    """A `LambdaLR`: a linear warmup, then a cosine down to 0.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: The run's updates, with the warmup. From there on the rate holds.
        num_cycles: The periods of the cosine. 0.5 is one fall.
        last_epoch: The last position that was trained, or -1 for a new run. maskbit has no
            `num_cycles` before it, so pass it by name.
    """
    cycles = units.number("num_cycles", num_cycles)
    resumed = any("initial_lr" in group for group in getattr(optimizer, "param_groups", ()))
    if cycles < 0:
        raise ScheduleError(f"num_cycles={cycles} is negative. {_FOURTH_ARGUMENT}")
    if resumed and last_epoch == -1 and cycles > _USUAL_CYCLES:
        warn(f"num_cycles={cycles} makes the rate fall and rise that often. {_FOURTH_ARGUMENT}")
    return MuseLambdaLR(
        optimizer,
        last_epoch,
        SchedulerType.COSINE,
        num_warmup_steps=num_warmup_steps,
        num_training_steps=num_training_steps,
        num_cycles=cycles,
    )


def get_cosine_schedule_with_minimum_with_warmup(
    optimizer: Optimizer,
    num_warmup_steps: float,
    num_training_steps: float,
    minimum_rate: float,
    last_epoch: int = -1,
) -> MuseLambdaLR:
    """A `LambdaLR`: a linear warmup, then half a cosine down to a share of the initial rates.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: The run's updates, with the warmup. From there on the rate holds.
        minimum_rate: The final rate as a share of the peak, such as 0.1.
        last_epoch: The last position that was trained, or -1 for a new run.
    """
    return MuseLambdaLR(
        optimizer,
        last_epoch,
        SchedulerType.COSINE_WITH_MINIMUM,
        num_warmup_steps=num_warmup_steps,
        num_training_steps=num_training_steps,
        minimum_rate=_curves.final_share("minimum_rate", minimum_rate),
    )


def get_cosine_with_hard_restarts_schedule_with_warmup(
    optimizer: Optimizer,
    num_warmup_steps: float,
    num_training_steps: float,
    num_cycles: float = 1,
    last_epoch: int = -1,
) -> MuseLambdaLR:
    """A `LambdaLR`: a linear warmup, then half cosines down to 0 that each start at the peak.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: The run's updates, with the warmup. From there on the rate is 0.
        num_cycles: How many times the rate falls.
        last_epoch: The last position that was trained, or -1 for a new run.
    """
    return MuseLambdaLR(
        optimizer,
        last_epoch,
        SchedulerType.COSINE_WITH_RESTARTS,
        num_warmup_steps=num_warmup_steps,
        num_training_steps=num_training_steps,
        num_cycles=num_cycles,
    )


def get_polynomial_decay_schedule_with_warmup(
    optimizer: Optimizer,
    num_warmup_steps: float,
    num_training_steps: float,
    lr_end: float = 1e-7,
    power: float = 1.0,
    last_epoch: int = -1,
) -> MuseLambdaLR:
    """A `LambdaLR`: a linear warmup, then `(1 - progress)^power` of the way down to `lr_end`.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0.
        num_training_steps: The run's updates, with the warmup. From there on the rate holds.
        lr_end: The final rate of a group that has the optimizer's default rate. It must be lower.
        power: 1 is a straight line, and more falls faster at first.
        last_epoch: The last position that was trained, or -1 for a new run.
    """
    check_optimizer(optimizer)
    lr_init = units.number("The optimizer's default lr", optimizer.defaults.get("lr"))
    if units.not_negative("lr_end", lr_end) >= lr_init:
        raise ScheduleError(
            f"lr_end={lr_end} is not below the optimizer's default lr of {lr_init:g}. Lower it."
        )
    return MuseLambdaLR(
        optimizer,
        last_epoch,
        SchedulerType.POLYNOMIAL,
        num_warmup_steps=num_warmup_steps,
        num_training_steps=num_training_steps,
        lr_end=lr_end,
        lr_init=lr_init,
        power=power,
    )


TYPE_TO_SCHEDULER_FUNCTION: dict[Any, Callable[..., Any]] = {
    SchedulerType.LINEAR: get_linear_schedule_with_warmup,
    SchedulerType.COSINE: get_cosine_schedule_with_warmup,
    SchedulerType.COSINE_WITH_MINIMUM: get_cosine_schedule_with_minimum_with_warmup,
    SchedulerType.COSINE_WITH_RESTARTS: get_cosine_with_hard_restarts_schedule_with_warmup,
    SchedulerType.POLYNOMIAL: get_polynomial_decay_schedule_with_warmup,
    SchedulerType.CONSTANT: get_constant_schedule,
    SchedulerType.CONSTANT_WITH_WARMUP: get_constant_schedule_with_warmup,
}


def get_scheduler(
    name: str | SchedulerType,
    optimizer: Optimizer,
    num_warmup_steps: float | None = None,
    num_training_steps: float | None = None,
    num_cycles: float = 1,
    power: float = 1.0,
    minimum_rate: float = 0.1,
) -> Any:
    """The scheduler that `TYPE_TO_SCHEDULER_FUNCTION` has for `name`.

    Args:
        name: A `SchedulerType`, or its value such as "constant_with_warmup".
        optimizer: The optimizer. Each group's rate is its peak.
        num_warmup_steps: The updates over which the rate rises from 0. All but "constant" need it.
        num_training_steps: The run's updates, with the warmup. All that decay need it.
        num_cycles: For "cosine_with_restarts" only: how many times the rate falls.
        power: For "polynomial" only: its power.
        minimum_rate: For "cosine_with_minimum" only: the final rate as a share of the peak.
    """
    name, function = find_function(name, TYPE_TO_SCHEDULER_FUNCTION)
    counts = {"num_warmup_steps": num_warmup_steps, "num_training_steps": num_training_steps}
    arguments_by_name: dict[str, dict[str, Any]] = {
        "constant": {},
        "constant_with_warmup": {"num_warmup_steps": num_warmup_steps},
        "cosine_with_restarts": counts | {"num_cycles": num_cycles},
        "cosine_with_minimum": counts | {"minimum_rate": minimum_rate},
        "polynomial": counts | {"power": power},
    }
    arguments = arguments_by_name.get(name, counts)
    require_counts(name, arguments)
    return function(optimizer, **arguments)


def _polynomial(
    peak: float, warmup: float, total: float, power: float, end_ratio: float
) -> Schedule:
    """A warmup that is longer than the run is completed, and then the rate drops to its end."""
    end = end_ratio * peak
    if warmup >= total:
        return _then(end, _curves.constant(peak, warmup), warmup)
    if power == 0:  # 0^0 is 1, so the rate is still at its peak at `total`
        return _then(end, _curves.constant(peak, warmup), math.floor(total) + 1)

    def decay(start: int, span: int) -> Schedule:
        if power == 1:
            return ramp(span, start=peak, end=end)
        return ramp(span, start=peak, end=end, shape="polynomial", power=power)

    return warmup_then_decay(peak, Warmup(warmup), total, decay)


def _restarts(peak: float, warmup: float, total: float, cycles: float) -> Schedule:
    total = max(total, warmup + 1)  # as in the original, the decay lasts at least one update
    if cycles == 0:
        return _then(0, _curves.constant(peak, warmup), total)

    def decay(start: int, span: int) -> Schedule:
        fall = ramp(1, start=peak, end=0, shape="cosine")
        return repeat(fall).stretch(span / cycles).until(span)

    return _then(0, warmup_then_decay(peak, Warmup(warmup), total, decay), total)


def _then(level: float, schedule: Schedule, position: float) -> Schedule:
    """`schedule` below `position`, and `level` from there on."""
    last_update = ramp(1, end=level, shape="step")  # keeps the level that it starts at, then drops
    return chain(schedule.until(math.ceil(position) - 1), last_update)


def _lengths(scheduler: Any) -> tuple[float, float]:
    return scheduler.num_warmup_steps, scheduler.num_training_steps


# The `Formula` of each type, from a scheduler `s` and a group's peak.
_FORMULAS: dict[str, Callable[[Any, float], Formula]] = {
    "constant": lambda s, peak: (_curves.constant, peak, 0),
    "constant_with_warmup": lambda s, peak: (_curves.constant, peak, s.num_warmup_steps),
    "linear": lambda s, peak: (_polynomial, peak, *_lengths(s), 1, 0),
    "polynomial": lambda s, peak: (_polynomial, peak, *_lengths(s), s.power, s.lr_end / s.lr_init),
    "cosine": lambda s, peak: (_curves.cosine, peak, *_lengths(s), s.num_cycles, 0),
    "cosine_with_minimum": lambda s, peak: (
        _curves.cosine,
        peak,
        *_lengths(s),
        0.5,
        s.minimum_rate,
    ),
    "cosine_with_restarts": lambda s, peak: (_restarts, peak, *_lengths(s), s.num_cycles),
}
