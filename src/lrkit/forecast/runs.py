"""A training run as plain, checked arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.forecast.law import Floats, Steps
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Timeline

MOST_UPDATES = 10_000_000  # each takes a few floats of memory


@dataclass(frozen=True, eq=False, init=False)
class Run:
    """One training run: the rate of every update, and the loss at some of them.

    Args:
        lr: The rate of every update, as an array or a `Curve`.
        steps: The steps at which the loss was logged, in any order. The loss at step `s` is the
            one that followed the rates `lr[0..s]`.
        loss: The loss at each of those steps. NaNs and spikes may stay in.
        name: A name for messages and pictures.
    """

    lr: Floats
    steps: Steps
    loss: Floats
    name: str

    def __init__(self, lr: Any, steps: Any, loss: Any, name: str = "") -> None:
        rates = as_rates(lr, "lr")
        steps, loss = as_steps(steps, len(rates)), _numbers(loss, "loss")
        if steps.ndim != 1 or steps.shape != loss.shape:
            raise ScheduleError(
                f"steps has the shape {steps.shape} and loss {loss.shape}. "
                "Give two flat lists, with one loss for each step."
            )
        order = np.argsort(steps, kind="stable")
        vars(self).update(lr=rates, steps=steps[order], loss=loss[order], name=name)


def last_finite_step(run: Run) -> int:
    """The last step that has a finite loss, or 0."""
    return int(run.steps[np.isfinite(run.loss)].max(initial=0))


def as_rates(source: Any, name: str) -> Floats:
    """The rate of every update, from an array or a curve."""
    if isinstance(source, Schedule):
        raise ScheduleError(
            f"{name}={source!r} has no length yet. Pass its curve: .over(steps, peak=...)."
        )
    if isinstance(source, Curve):
        check_length(source.steps or 0)
        source = source.values()
    rates = _numbers(source, name)
    if rates.ndim != 1 or not rates.size:
        raise ScheduleError(f"{name} has the shape {rates.shape}. Give one rate for each update.")
    check_length(len(rates))
    bad = np.flatnonzero(~np.isfinite(rates) | (rates < 0))
    if bad.size:
        raise ScheduleError(f"{name}[{bad[0]}] is {rates[bad[0]]}. Rates are finite and 0 or more.")
    if not rates.any():
        raise ScheduleError(f"{name} is 0 at every update. Give the rates of a run that trains.")
    return rates


def as_length(steps: int | str) -> int:
    """A number of updates, which may be written as "100k"."""
    return units.whole("steps", Timeline.of(steps=steps).updates)


def check_length(updates: float) -> None:
    """Refuse a run that is too long to hold in memory."""
    if updates > MOST_UPDATES:
        raise ScheduleError(
            f"The run is {updates:,.0f} steps long, and a forecast takes up to {MOST_UPDATES:,}. "
            "Count updates, not tokens or samples."
        )


def as_steps(source: Any, updates: int) -> Steps:
    """Whole steps within a run. Trainers label the last update with the run's length."""
    steps = _numbers(source, "steps")
    bad = steps[(steps != np.round(steps)) | (steps < 0) | (steps > updates)]
    if bad.size:
        raise ScheduleError(
            f"steps holds {bad[0]:.10g}, but the rates cover the whole steps from 0 to {updates}. "
            "Give the rate of every update, not only of the logged ones."
        )
    return steps.astype(np.int64)


def _numbers(source: Any, name: str) -> Floats:
    if hasattr(source, "detach"):  # a tensor, perhaps on a GPU
        source = source.tolist()
    try:
        return np.array(source, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ScheduleError(f"{name} must be an array of numbers: {error}.") from None
