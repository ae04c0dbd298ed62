"""One way to step any scheduler, and to read the rates that it has set."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from .kinds import (
    Takes,
    is_lrkits,
    is_timms,
    is_torchs_scheduler,
    plateau_rule,
    position_of,
    step_method,
    takes,
)
from .objects import attributes, class_names, describe, members, optimizer_of, optimizers_within
from .sandbox import CannotIsolate, isolated

MOST_RATES = 10**8  # steps times groups, which makes 800 MB

# A made-up metric falls or rises by this much a step, which is enough for any usual threshold.
_IMPROVEMENT = 1e6
_LONGEST_SEARCH = 200_000  # positions that are tried for a scheduler that does not know its own
# A formula that is taken past its end raises these. Other errors may come of the sandbox.
_OWN_ERRORS = (ArithmeticError, AssertionError, LookupError, StopIteration, TypeError, ValueError)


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

    It changes the scheduler and its optimizer for good, so use it only within `isolated`.

    Args:
        scheduler: Anything of which `is_scheduler` is true.
        optimizer: The one whose rates are wanted, by default the scheduler's own.
        position: How often it has been stepped, by default as far as it tells.

    Attributes:
        has_failed: Whether a step has raised.
    """

    def __init__(self, scheduler: Any, optimizer: Any = None, position: int | None = None) -> None:
        self._scheduler, self._takes = scheduler, takes(scheduler)
        self._step = getattr(scheduler, step_method(scheduler))
        self._optimizer = optimizer_of(scheduler) if optimizer is None else optimizer
        self._direction = 1 if plateau_rule(scheduler).get("mode") == "max" else -1
        self._used: list[float] | None = None
        self._groups = [
            each for each in members(scheduler) if isinstance(each, dict) and "params" in each
        ]
        if self._takes is Takes.OPTIMIZER and self._optimizer is None:
            raise CannotIsolate("it is called with an optimizer, and none is known")
        for each in [] if self._optimizer is None else optimizers_within(self._optimizer):
            vars(each).update(step=self._pretend_update, zero_grad=lambda *_, **__: None)
        if position is None:
            is_told = is_timms(scheduler) and self._takes is Takes.POSITION
            position = _position_by_rate(scheduler) if is_told else position_of(scheduler)
        self.position, self.has_failed = position, False

    def _pretend_update(self, *args: Any, **keywords: Any) -> None:
        """Some schedulers, such as the Annotated Transformer's, make the update themselves."""
        self._used = self.held()

    def held(self) -> list[float]:
        """Each group's rate. A complex one raises TypeError, as the next update would."""
        groups = self._groups if self._optimizer is None else self._optimizer.param_groups
        return [float(group["lr"]) for group in groups]

    def step(self) -> Any:
        self.position += 1
        told: list[Any] = []
        if self._takes is Takes.POSITION:
            told = [self.position]
        elif self._takes is Takes.METRIC:
            # Growing as a square, it also stays ahead of a threshold that is relative.
            metric = self._direction * _IMPROVEMENT * self.position**2
            told = [self.position, metric] if is_timms(self._scheduler) else [metric]
        elif self._takes is not Takes.NOTHING:
            told = [self._optimizer if self._takes is Takes.OPTIMIZER else None]
        try:
            return self._step(*told)
        except _OWN_ERRORS as error:
            if self._takes in (Takes.METRIC, Takes.ENGINE):  # what it was told is made up
                raise CannotIsolate(f"it needs a real {self._takes.value} ({error})") from None
            self.has_failed = True
            raise
        except CannotIsolate:
            raise
        except Exception as error:
            raise CannotIsolate(describe(error)) from None

    def rates(self) -> Iterator[list[float]]:
        """Each update's rates. When one is given, the scheduler has been stepped past it.

        Raises:
            CannotIsolate: If it cannot be stepped here. Any other error is the scheduler's own.
        """
        while True:
            held = self.held()
            try:
                returned = self.step()
            except _OWN_ERRORS:
                yield held
                raise
            if self._takes is Takes.ENGINE:
                held = self.held()
            yield self._used or held or _returned_rates(returned)


def _returned_rates(rates: Any) -> list[float]:
    """A scheduler with no optimizer leaves it to the loop to set the rate."""
    if rates is None:
        raise CannotIsolate("it holds no optimizer, and its step() returns no rate")
    return [float(each) for each in (rates if isinstance(rates, (list, tuple)) else [rates])]


def apart(scheduler: Any, optimizer: Any, work: Callable[[], Any], seconds: float) -> Any:
    """`isolated(work)`, with the rates that are kept on a GPU brought within the child's reach."""
    holders: list[Any] = [] if optimizer is None else list(optimizer.param_groups)
    for each in (scheduler, *filter(is_torchs_scheduler, members(scheduler))):
        holders += [part for part in attributes(each).values() if type(part) is list]
    on_gpu = [
        (holder, key, value, value.detach().cpu())
        for holder in holders
        for key, value in (holder.items() if isinstance(holder, dict) else enumerate(holder))
        if "Tensor" in class_names(value) and value.is_cuda and value.numel() == 1
    ]

    def work_on_cpu() -> Any:
        for holder, key, _, copy in on_gpu:
            holder[key] = copy
        return work()

    return isolated(work_on_cpu, seconds)


class Foreseen(NamedTuple):
    """The rates of the coming updates.

    Attributes:
        rates: Those of the first update's groups, then the second's, and so on.
        groups: How many there are to an update.
        start: The position of the first.
        error: What ended them early, if anything did.
    """

    rates: array[float]
    groups: int
    start: int = 0
    error: str | None = None


def collect(rates: Iterator[Any], steps: int, start: int = 0) -> Foreseen:
    """The first `steps` rates, or lists of rates."""
    flat, groups = array("d"), 1
    try:
        for row in islice(rates, steps):
            values = [float(each) for each in (row if isinstance(row, (list, tuple)) else [row])]
            groups = groups if flat else len(values)
            if steps * groups > MOST_RATES:
                raise CannotIsolate(f"{steps * groups:,} rates exceed the limit of {MOST_RATES:,}")
            flat.extend((values + [math.nan] * groups)[:groups])
    except _OWN_ERRORS as error:
        return Foreseen(flat, groups, start, describe(error))
    return Foreseen(flat, groups, start)


def foresee(scheduler: Any, steps: int, optimizer: Any = None) -> Foreseen:
    """A scheduler's rates for the next `steps` updates. It and all that it reaches stay the same.

    Raises:
        CannotIsolate: If they cannot be had in that way.
    """
    if is_lrkits(scheduler):
        return collect(scheduler._coming_rates(), steps, position_of(scheduler))

    def work() -> Foreseen:
        stepper = Stepper(scheduler, optimizer)
        return collect(stepper.rates(), steps, stepper.position)

    owner = optimizer_of(scheduler) if optimizer is None else optimizer
    foreseen: Foreseen = apart(scheduler, owner, work, seconds_for(steps))
    return foreseen


def seconds_for(steps: int) -> float:
    """A deadline that only code which hangs would meet."""
    return 30 + min(steps, MOST_RATES) / 1000
