"""What turns a part's relative lengths and levels into numbers: its place in a run."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from lrkit import legacy
from lrkit.errors import MissingArgument, ScheduleError, option, spelled
from lrkit.schedule.timeline import Amount as Amount
from lrkit.schedule.timeline import Timeline as Timeline
from lrkit.schedule.units import SHARE, Quantity

__getattr__ = legacy.moved_from(__name__)


class Slip(str):
    """A warning about something that is so surely a mistake that a scheduler refuses it."""


@dataclass(frozen=True)
class Frame:
    """A part's place in a run. Lengths stay exact fractions until `span` rounds a boundary.

    Attributes:
        run: The run's axis and units.
        name: The value that is scheduled, such as "lr" or "weight_decay".
        peak: What a level in percent is a share of.
        whole: What a length in percent is a share of.
        room: The length that the part fills.
        origin: The position at which the part starts.
        entry: The level at which the part before it ended.
        is_factor: Whether the part multiplies another, as `b` does in `a * b`.
        warnings: The warnings that are due. All frames of one curve share this list.
    """

    run: Timeline
    name: str
    peak: float | None
    whole: Fraction | None
    room: Fraction | None
    origin: Fraction = Fraction(0)
    entry: float | None = None
    is_factor: bool = False
    warnings: list[str] = field(default_factory=list)

    def but(self, **changes: Any) -> Frame:
        """This frame with some attributes changed."""
        return replace(self, **changes)

    def length(self, length: Quantity) -> Fraction:
        """A length as it was written, on the run's axis."""
        if length.unit != SHARE or not length.amount:
            return self.run.convert(length)
        if self.whole is None:
            raise MissingArgument(
                "steps",
                f"{length} is a share of the run, whose length is not known. {_length_fix()}",
            )
        return length.amount * self.whole

    def rest(self) -> Fraction:
        """The part's room, for a part that cannot do without one."""
        if self.room is None:
            raise MissingArgument(
                "steps",
                f"The schedule lasts as long as the run, which is not known. {_length_fix()}",
            )
        return self.room

    def span(self, length: Fraction) -> int:
        """How many whole positions lie within `length` of the part's start."""
        return math.ceil(self.origin + length) - math.ceil(self.origin)

    def level(self, level: Quantity) -> float:
        """A level as it was written, as a number."""
        if level.unit != SHARE:
            if level.amount < 0 and self.name == "lr":
                raise ScheduleError(
                    f"{level} makes the learning rate negative. {other_value_hint()}"
                )
            return float(level.amount)
        if self.peak is None:
            fix = spelled(
                "as in cosine(peak=3e-4), or pass peak= to over()",
                "as in `cosine peak=3e-4`, or pass --peak",
            )
            raise MissingArgument("peak", f"The schedule has no peak. Give it one, {fix}.")
        # Through the decimal text, so that 10% of 3e-4 is the float written 3e-5.
        return float(level.amount * Fraction(repr(self.peak)))

    def check_below_peak(self, level: Quantity) -> None:
        """A rate's `start` or `low` above its peak is most likely a share that lacks its sign."""
        if self.name == "lr" and self.peak and not self.is_factor and self.level(level) > self.peak:
            message = (
                f"{level} is above the peak ({self.peak:g}). "
                'For a share of the peak, write a percentage such as "10%".'
            )
            self.warnings.append(message if level.unit == SHARE else Slip(message))

    def check_fits(self, length: Fraction) -> None:
        """Note a warning if phases of this length do not fit in the room."""
        if self.room is not None and self.span(length) > self.span(self.room):
            self.warnings.append(
                f"The schedule's phases take {self.run.described(self.span(length))}, but have "
                f"only {self.run.spelled(self.span(self.room))}, so they are cut short. "
                "Unless this is a smoke test, lengthen the run, or write the lengths as shares "
                'such as "5%".'
            )


def _length_fix() -> str:
    return f"Pass {option('steps')}, or give the schedule an absolute length=."


def other_value_hint() -> str:
    """For an error that holds only for a learning rate: how to say that this is none."""
    how = spelled('over(..., name="weight_decay")', "lrkit show --name weight_decay")
    return f"To see a value that is no learning rate, name it: {how}."
