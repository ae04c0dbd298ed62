"""A run's length: what the trainer knows of it, and what the user says."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from lrkit.errors import MissingArgument, ScheduleError
from lrkit.schedule import units
from lrkit.schedule.frame import Timeline

_TOTALS = {"steps", "epochs", "tokens", "samples"}


def with_length(
    options: Mapping[str, Any], steps: int | None, steps_per_epoch: float | None
) -> dict[str, Any]:
    """The user's keywords for `Scheduler`, and the trainer's figures for what they leave open."""
    given = {name: value for name, value in options.items() if value is not None}
    worked_out: dict[str, Any] = {}
    if steps and not given.keys() & _TOTALS:
        worked_out["steps"] = steps
    if steps_per_epoch and not given.keys() >= {"steps", "epochs"}:
        worked_out["steps_per_epoch"] = steps_per_epoch
    return worked_out | given


def updates_in(epochs: Any, steps_per_epoch: Any) -> Fraction:
    """Exactly, since a float's error would be rounded up to one more update."""
    run = Timeline.of(steps_per_epoch=steps_per_epoch)
    return units.exact(units.positive("epochs", epochs)) * run.updates_per["epochs"]


@contextmanager
def explaining(advice: str) -> Iterator[None]:
    """Add the trainer's own `advice` to an error that asks for the run's or an epoch's length."""
    try:
        yield
    except ScheduleError as error:
        if isinstance(error, MissingArgument) and error.argument in ("steps", "steps_per_epoch"):
            raise ScheduleError(f"{error} {advice}") from None
        raise
