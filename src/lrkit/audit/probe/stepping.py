"""One way to step any scheduler, and to read the rates that it has set."""

from __future__ import annotations

import inspect
import io
import numbers
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import Enum
from typing import Any

from .copies import CannotCopy, Copy

_METRIC_NAMES = ("metric", "metrics", "loss", "val_loss", "valid_loss", "score")
# A made-up metric falls or rises by this much a step, which is enough for any usual threshold.
_IMPROVEMENT = 1e6
_LONGEST_SEARCH = 200_000  # positions that are tried for a scheduler that does not know its own


class Takes(Enum):
    """What a scheduler's step needs to be told."""

    NOTHING = "nothing"
    POSITION = "position"
    METRIC = "metric"


def is_timms(scheduler: Any) -> bool:
    return hasattr(type(scheduler), "step_update") and hasattr(scheduler, "t_in_epochs")


def step_method(scheduler: Any) -> str:
    """The name of the method that moves it. timm's have two, and one of them does nothing."""
    return "step_update" if is_timms(scheduler) and not scheduler.t_in_epochs else "step"


def _plateau_rule(scheduler: Any) -> Any:
    """timm's plateau scheduler wraps torch's."""
    return getattr(scheduler, "lr_scheduler", scheduler) if is_timms(scheduler) else scheduler


def takes(scheduler: Any) -> Takes:
    if hasattr(_plateau_rule(scheduler), "patience"):
        return Takes.METRIC
    step = getattr(scheduler, step_method(scheduler))
    for parameter in inspect.signature(step).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic:
            return Takes.METRIC if parameter.name in _METRIC_NAMES else Takes.POSITION
    return Takes.NOTHING


def position_of(scheduler: Any) -> int:
    """How far it has been stepped, or 0 if it does not tell."""
    if is_timms(scheduler) and takes(scheduler) is Takes.POSITION:
        return _position_by_rate(scheduler)
    position = getattr(scheduler, "last_epoch", 0)
    return max(int(position), 0) if isinstance(position, numbers.Real) else 0  # type: ignore[call-overload]


def _position_by_rate(scheduler: Any) -> int:
    """timm's schedulers keep no position, so it is the first one that gives the present rate."""
    group = scheduler.optimizer.param_groups[0]
    rate, scale = float(group["lr"]), group.get("lr_scale", 1)
    if rate == float(group.get("initial_lr", rate)) and not getattr(scheduler, "warmup_t", 0):
        return 0
    matches = (t for t in range(_LONGEST_SEARCH) if scheduler._get_lr(t)[0] * scale == rate)
    return next(matches, 0)


class Stepper:
    """Steps a scheduler as a training loop would, with a metric that keeps improving.

    Args:
        scheduler: Any object with a `step` method.
        position: How often it has been stepped.
    """

    def __init__(self, scheduler: Any, position: int) -> None:
        self.position = position
        self._step = getattr(scheduler, step_method(scheduler))
        self._takes = takes(scheduler)
        self._is_timms = is_timms(scheduler)
        self._direction = 1 if getattr(_plateau_rule(scheduler), "mode", "min") == "max" else -1

    def step(self) -> Any:
        self.position += 1
        if self._takes is Takes.NOTHING:
            return self._step()
        if self._takes is Takes.POSITION:
            return self._step(self.position)
        # Growing as a square, it also stays ahead of a threshold that is relative.
        metric = self._direction * _IMPROVEMENT * self.position**2
        return self._step(self.position, metric) if self._is_timms else self._step(metric)


def coming_rates(scheduler: Any) -> Iterator[list[float]]:
    """Every group's rate for the next update, the one after it, and so on. Use it `quietly`.

    The scheduler and its optimizer stay as they are. What a step raises is passed on.

    Raises:
        CannotCopy: If its rates cannot be had without changing it.
    """
    if hasattr(type(scheduler), "_coming_rates"):  # lrkit's own is a function of the position
        yield from scheduler._coming_rates()
        return
    copied = Copy(scheduler)
    stepper = Stepper(copied.scheduler, position_of(scheduler))
    if not copied.groups:
        yield from _returned_rates(scheduler, stepper)
    while True:
        before = as_floats(group["lr"] for group in copied.groups)
        try:
            stepper.step()
        except Exception:
            yield before
            raise
        used = [rate for stand_in in copied.stand_ins for rate in stand_in.used or ()]
        yield as_floats(used) or before


def _returned_rates(scheduler: Any, stepper: Stepper) -> Iterator[list[float]]:
    """The rates of a scheduler that has no optimizer, and leaves it to the loop to set them."""
    # Through a global name it could reach the real optimizer, which no copy would protect.
    step = inspect.unwrap(getattr(type(scheduler), step_method(scheduler)))
    if "param_groups" in getattr(getattr(step, "__code__", None), "co_names", ()):
        raise CannotCopy("it writes to an optimizer that it does not hold")
    while True:
        rate = stepper.step()
        if rate is None:
            raise CannotCopy("it holds no optimizer, and its step() returns no rate")
        yield as_floats(rate if isinstance(rate, (list, tuple)) else [rate])


def as_floats(rates: Any) -> list[float]:
    """Raises TypeError for a complex rate, as the optimizer's next step would."""
    return [float(rate) for rate in rates]


@contextmanager
def quietly() -> Iterator[None]:
    """Let a scheduler's copy print, warn and draw random numbers without any of it being felt."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(_Discard()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


class _Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)
