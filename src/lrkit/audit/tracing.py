"""`trace`: the rates that any scheduler is going to give."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from lrkit.audit.probe.kinds import follows_a_metric, is_scheduler, is_timms
from lrkit.audit.probe.objects import class_names, is_optimizer
from lrkit.audit.probe.sandbox import CannotIsolate, isolated
from lrkit.audit.probe.stepper import Foreseen, collect, foresee, seconds_for
from lrkit.audit.rates import as_log
from lrkit.errors import ScheduleError, shown
from lrkit.logs import Identified, Log, identify
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Amount, Timeline

_FEWEST_IDENTIFIED_ROWS = 3
_SAME_CURVE = 1e-6  # the largest error of an expression that is called the same, of the peak


def trace(scheduler: Any, steps: Amount | None = None) -> Log:
    """The coming rates of any scheduler, as a log for `identify` and `check`.

    It is stepped in a forked process that can write nothing, so the scheduler, its optimizer and
    all else that it reaches stay as they are. One that follows a metric is traced as if the metric
    kept improving. The limit is 10⁸ rates.

    Args:
        scheduler: One of torch, transformers, timm, ignite or lrkit, or any object with a `step()`.
            It may also be a function from the step to the rate, or a list of rates.
        steps: How many rates to give, starting with that of the next update. A list needs none.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> trace(torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0.5), 5).rates.tolist()
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    if is_optimizer(scheduler) and not hasattr(scheduler, "optimizer"):
        raise ScheduleError("trace() is given an optimizer. Give it the optimizer's scheduler.")
    try:
        return _traced(scheduler, steps)
    except CannotIsolate as reason:
        raise ScheduleError(
            f"{type(scheduler).__name__} cannot be traced, since {reason}. "
            "Use lrkit.audit.watch on the real loop."
        ) from None


def _traced(subject: Any, steps: Amount | None) -> Log:
    if isinstance(subject, Iterable) and not isinstance(subject, str | bytes | Mapping):
        length = count(len(subject) if steps is None and isinstance(subject, Sized) else steps)
        return _as_log(collect(iter(subject), length), length, "list")
    if isinstance(subject, type) or not (
        callable(subject) or isinstance(subject, Schedule) or is_scheduler(subject)
    ):
        raise ScheduleError(
            f"{shown(subject)} is no scheduler. Give an object with a step() method, a function "
            "of the step, or a list of rates."
        )
    length = count(steps)
    if isinstance(subject, Schedule | Curve):
        curve = subject if isinstance(subject, Curve) else subject.over(length)
        return _as_log(collect(map(curve, range(length)), length), length, "function")
    if is_scheduler(subject):
        return _of_scheduler(subject, length)
    # fvcore's, and so detectron2's, are functions of the share of the run.
    is_of_shares = "ParamScheduler" in class_names(subject)
    places = (t / length if is_of_shares else t for t in range(length))
    foreseen = isolated(lambda: collect(map(subject, places), length), seconds_for(length))
    return _as_log(foreseen, length, "function")


def count(steps: Amount | None) -> int:
    """A run's length, as the user wrote it."""
    updates = Timeline.of(steps=steps).updates
    if updates is None:
        raise ScheduleError("The run's length is needed. Pass steps=, in updates.")
    return updates


def _of_scheduler(scheduler: Any, steps: int) -> Log:
    name = type(scheduler).__name__
    notes = []
    if follows_a_metric(scheduler):
        notes.append(f"{name} follows a metric. These are its rates if that keeps improving.")
    if is_timms(scheduler) and scheduler.t_in_epochs:
        notes.append(f"{name} counts epochs, so each step here is an epoch.")
    log = _as_log(foresee(scheduler, steps), steps, name)
    return replace(log, notes=(*log.notes, *notes))


def _as_log(foreseen: Foreseen, steps: int, source: str) -> Log:
    table = np.array(foreseen.rates).reshape(-1, foreseen.groups)
    if foreseen.error is not None and len(table) < steps:
        raise ScheduleError(
            f"The {source} gives only {len(table):,} of {steps:,} rates. {foreseen.error}"
        )
    if not np.isfinite(table).all():
        step = foreseen.start + int(np.isfinite(table).all(axis=1).argmin())
        raise ScheduleError(f"The {source} gives a rate that is not finite at step {step:,}.")
    positions = np.arange(foreseen.start, foreseen.start + len(table), dtype=np.float64)
    return as_log(positions, table, source, notes=[f"Traced from a {source}."])


def in_lrkit(log: Log) -> tuple[Identified, str] | None:
    """The lrkit expression for a log's curve, and a sentence that says how near it comes."""
    if len(log.steps) < _FEWEST_IDENTIFIED_ROWS or log.rates.min() < 0:  # lrkit has no such curve
        return None
    found = identify(log)
    curve, top = found.schedule.over(found.steps), log.rates[1:].max() or 1
    errors = np.abs(log.rates - curve(log.steps)) / top
    if errors[1:].max() <= _SAME_CURVE:
        but = "" if errors[0] <= _SAME_CURVE else " from the second update on"
        return found, f"The same curve in lrkit{but}, with steps={found.steps}: {found.schedule!r}"
    return found, (
        f"The nearest curve in lrkit, with steps={found.steps}, is off by up to "
        f"{100 * errors[1:].max():.2g}% of the peak: {found.schedule!r}"
    )


def expression(log: Log) -> Iterator[str]:
    """The sentence of `in_lrkit`, if there is one."""
    if found := in_lrkit(log):
        yield found[1]
