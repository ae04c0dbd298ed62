"""`trace`: the rates that any scheduler is going to give."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from lrkit.audit.probe.copies import CannotCopy, is_optimizer
from lrkit.audit.probe.schedulers import describe
from lrkit.audit.probe.stepping import Takes, coming_rates, is_timms, position_of, quietly, takes
from lrkit.audit.rates import FEWEST_JUDGED_ROWS, as_log
from lrkit.errors import ScheduleError, shown
from lrkit.logs import Log, identify
from lrkit.logs.log import Floats
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Amount, Timeline

MOST_RATES = 10**8  # steps times groups, which makes 800 MB
_SAME_CURVE = 1e-6  # the largest error of an expression that is called the same, of the peak


def trace(scheduler: Any, steps: Amount | None = None) -> Log:
    """The coming rates of any scheduler, as a log for `identify` and `check`.

    A copy is stepped, so the scheduler and its optimizer stay as they are. No weights are copied.

    Args:
        scheduler: One of torch, transformers, timm or lrkit, or any object with a `step()`. It may
            also be a function from the step to the rate, or a list of rates.
        steps: How many rates to give, starting with that of the next update. A list needs none.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> trace(torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0.5), 5).rates.tolist()
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    if is_optimizer(scheduler) and not hasattr(scheduler, "optimizer"):
        raise ScheduleError("trace() is given an optimizer. Give it the optimizer's scheduler.")
    if hasattr(scheduler, "step") and not isinstance(scheduler, range | type):
        return _of_scheduler(scheduler, count(steps))
    if isinstance(scheduler, Schedule):
        scheduler = scheduler.over(count(steps))
    if callable(scheduler) and not isinstance(scheduler, type):
        return _of_rates(map(scheduler, range(count(steps))), count(steps), "function")
    if isinstance(scheduler, Iterable) and not isinstance(scheduler, str | bytes | Mapping):
        if steps is None and isinstance(scheduler, Sized):
            steps = len(scheduler)
        return _of_rates(iter(scheduler), count(steps), "list")
    raise ScheduleError(
        f"{shown(scheduler)} is no scheduler. Give an object with a step() method, a function of "
        "the step, or a list of rates."
    )


def count(steps: Amount | None) -> int:
    """A run's length, as the user wrote it."""
    updates = Timeline.of(steps=steps).updates
    if updates is None:
        raise ScheduleError("The run's length is needed. Pass steps=, in updates.")
    return updates


def _of_scheduler(scheduler: Any, steps: int) -> Log:
    name = type(scheduler).__name__
    notes = []
    if takes(scheduler) is Takes.METRIC:
        notes.append(f"{name} follows a metric. These are its rates if that keeps improving.")
    if is_timms(scheduler) and scheduler.t_in_epochs:
        notes.append(f"{name} counts epochs, so each step here is an epoch.")
    with quietly():
        log = _of_rates(coming_rates(scheduler), steps, name, position_of(scheduler))
    return replace(log, notes=(*log.notes, *notes))


def _of_rates(rates: Iterator[Any], steps: int, source: str, start: int = 0) -> Log:
    table, error = collected(rates, steps)
    if isinstance(error, CannotCopy):
        raise ScheduleError(f"{source} cannot be traced: {error}. Use lrkit.audit.vet or watch.")
    if isinstance(error, ScheduleError):
        raise error
    if error is not None:
        raise ScheduleError(
            f"The {source} gives only {len(table):,} of {steps:,} rates. {describe(error)}"
        ) from error
    if not np.isfinite(table).all():
        step = start + int(np.isfinite(table).all(axis=1).argmin())
        raise ScheduleError(f"The {source} gives a rate that is not finite at step {step:,}.")
    positions = np.arange(start, start + len(table), dtype=np.float64)
    return as_log(positions, table, source, notes=[f"Traced from a {source}."])


def collected(rates: Iterator[Any], steps: int) -> tuple[Floats, Exception | None]:
    """A row for each of the first `steps` rates or lists of rates, and what ended them early."""
    table, filled = np.empty((0, 1)), 0
    try:
        for row in islice(rates, steps):
            values = (
                [float(each) for each in row] if isinstance(row, list | tuple) else [float(row)]
            )
            if not filled:
                if steps * len(values) > MOST_RATES:
                    raise ScheduleError(
                        f"{steps:,} steps of {len(values)} groups are above the limit of "
                        f"{MOST_RATES:,} rates. Pass fewer steps."
                    )
                table = np.empty((steps, len(values)))
            table[filled] = values
            filled += 1
    except Exception as error:
        return table[:filled], error
    return table[:filled], None


def expression(log: Log) -> Iterator[str]:
    """A sentence with the lrkit expression for a log's curve."""
    if len(log.steps) < FEWEST_JUDGED_ROWS or log.rates.min() < 0:  # lrkit has no such curve
        return
    found = identify(log)
    assert found.fitted is not None
    errors = np.abs(log.rates - found.fitted) / (log.rates[1:].max() or 1)
    if errors[1:].max() <= _SAME_CURVE:
        but = "" if errors[0] <= _SAME_CURVE else " from the second update on"
        yield f"The same curve in lrkit{but}, with steps={found.steps}: {found.schedule!r}"
    else:
        yield (
            f"The nearest curve in lrkit, with steps={found.steps}, is off by up to "
            f"{100 * errors[1:].max():.2g}% of the peak: {found.schedule!r}"
        )
