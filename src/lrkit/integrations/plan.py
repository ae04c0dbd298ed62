"""A run's length: what the trainer's settings say of it, and what the user says."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from lrkit.errors import MissingArgument, ScheduleError
from lrkit.schedule import units
from lrkit.schedule.timeline import Timeline

# Samplers that group rows by size only estimate their length, to within a few percent. An epoch
# that misses its plan by less than this share is followed, but is not worth a warning.
TOLERANCE = 0.05


@dataclass(frozen=True)
class Plan:
    """How long one optimizer will be trained. It stays the same all through a healthy run.

    Attributes:
        steps_per_epoch: The updates in an epoch, if they are known.
        epochs: The epochs after which the run ends, if that is a limit.
        max_steps: The updates after which the run ends, if that is a limit.
    """

    steps_per_epoch: Fraction | None = None
    epochs: Fraction | None = None
    max_steps: int | None = None

    def steps(self, updates: int = 0, epoch: Fraction = Fraction(0)) -> int | None:
        """The run's length, now that `updates` updates and `epoch` epochs are done."""
        limits = []
        if self.max_steps is not None:
            limits.append(self.max_steps)
        if self.epochs is not None and self.steps_per_epoch is not None:
            limits.append(updates + math.ceil((self.epochs - epoch) * self.steps_per_epoch))
        return min(limits, default=None)

    def overruled(self, given: Mapping[str, Any]) -> Plan:
        """The plan with the user's own keywords for `Scheduler` in place of the trainer's."""
        plan = replace(self, steps_per_epoch=own_epoch(given) or self.steps_per_epoch)
        if not has_length(given):
            return plan
        plan = replace(plan, epochs=None, max_steps=None)
        if "steps" in given:
            length = units.period("steps", given["steps"])
            if length.unit == units.EPOCHS.name:
                return replace(plan, epochs=length.amount)
            if "epochs" in given and "steps_per_epoch" not in given:
                return replace(plan, steps_per_epoch=length.amount / exact_epochs(given["epochs"]))
        elif "epochs" in given:
            return replace(plan, epochs=exact_epochs(given["epochs"]))
        return plan

    def keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The user's keywords for `Scheduler`, and the plan's figures for what they leave open."""
        worked_out: dict[str, Any] = {}
        if not has_length(given) and self.steps():
            worked_out["steps"] = self.steps()
        if self.steps_per_epoch and not given.keys() >= {"steps", "epochs"}:
            worked_out["steps_per_epoch"] = plain(self.steps_per_epoch)
        return worked_out | dict(given)

    def to_list(self) -> list[Any]:
        """As plain data, for a checkpoint."""
        return [to_text(self.steps_per_epoch), to_text(self.epochs), self.max_steps]

    @staticmethod
    def from_list(saved: list[Any]) -> Plan:
        steps_per_epoch, epochs, max_steps = saved
        return Plan(from_text(steps_per_epoch), from_text(epochs), max_steps)


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that have a value. A config's `steps: null` leaves the length to the trainer."""
    return {name: value for name, value in options.items() if value is not None}


def has_length(given: Mapping[str, Any]) -> bool:
    """Whether the user has given the run a length, in any unit."""
    return any(keyword in given for keyword in units.LENGTH_KEYWORDS)


def own_epoch(given: Mapping[str, Any]) -> Fraction | None:
    """The user's `steps_per_epoch=`, exactly, or None."""
    timeline = Timeline.of(steps_per_epoch=given.get("steps_per_epoch"))
    return timeline.updates_per.get(units.EPOCHS.name)


def exact_epochs(epochs: Any) -> Fraction:
    """Exactly, since a float's error would be rounded up to one more update."""
    return units.exact(units.positive("epochs", epochs))


def far_apart(planned: Fraction | float, real: Fraction | float) -> bool:
    return abs(float(real - planned)) > TOLERANCE * abs(float(planned))


def plain(count: Fraction) -> int | float:
    """A count as the builtin number that a user would type."""
    return int(count) if count.denominator == 1 else float(count)


def to_text(number: Fraction | None) -> str | None:
    return None if number is None else str(number)


def from_text(text: str | None) -> Fraction | None:
    return None if text is None else Fraction(text)


def uneven_epoch(planned: Fraction, real: Fraction, fix: str) -> str:
    """The warning about an epoch that was not as long as its loader said."""
    return (
        f"An epoch had {plain(real)} updates, where the loader's length promised "
        f"{plain(planned)}, so the schedule moved at the wrong speed. It now expects "
        f"{plain(real)} in each epoch that is left. To be right from the start, pass {fix}."
    )


@contextmanager
def explaining(advice: str) -> Iterator[None]:
    """Add the trainer's own `advice` to an error that asks for the run's or an epoch's length."""
    try:
        yield
    except MissingArgument as error:
        if error.argument in ("steps", "steps_per_epoch"):
            raise ScheduleError(f"{error} {advice}") from None
        raise
