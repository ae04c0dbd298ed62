"""What turns relative lengths and levels into numbers: the run, and a part's place in it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from lrkit import legacy
from lrkit.errors import MissingArgument, ScheduleError
from lrkit.schedule import units
from lrkit.schedule.units import Quantity

__getattr__ = legacy.moved_from(__name__)

Amount = int | float | str

_RATES = {"epochs": "steps_per_epoch", "tokens": "tokens_per_step", "samples": "samples_per_step"}


@dataclass(frozen=True)
class Timeline:
    """A run's axis, its exact length on that axis, and how many updates each other unit makes."""

    axis: str
    total: Fraction | None
    updates_per: dict[str, Fraction]

    @staticmethod
    def of(**given: Amount | None) -> Timeline:
        """From the keywords that `Schedule.over` and `Scheduler` share."""
        sizes = {
            name: _size(name, value, name if name in _RATES else "updates")
            for name, value in given.items()
            if value is not None
        }
        updates_per = {"updates": Fraction(1)}
        for unit, name in _RATES.items():
            if name in sizes:
                if sizes[name].unit not in ("updates", unit):
                    raise ScheduleError(f"{sizes[name]} has the wrong unit. Give a plain number.")
                rate = sizes.pop(name).amount
                updates_per[unit] = rate if unit == "epochs" else 1 / rate
        axes = [axis for axis in ("tokens", "samples") if axis in sizes]
        if len(axes) > 1:
            raise ScheduleError("tokens= and samples= are both given. A curve has one axis.")
        if "epochs" not in updates_per and sizes.keys() == {"steps", "epochs"}:
            steps = Timeline("updates", None, updates_per).convert(sizes["steps"])
            updates_per["epochs"] = steps / sizes["epochs"].amount
        run = Timeline(axes[0] if axes else "updates", None, updates_per)
        totals = {str(size): run.convert(size) for size in sizes.values()}
        if len({math.ceil(total) for total in totals.values()}) > 1:
            raise ScheduleError(
                f"{' and '.join(totals)} give the run different lengths. Pass only one of them."
            )
        # Shares are of the run as it will be: a whole number of updates.
        return replace(run, total=Fraction(math.ceil(max(totals.values()))) if totals else None)

    def convert(self, length: Quantity) -> Fraction:
        if length.unit == self.axis or not length.amount:
            return length.amount
        for unit in (length.unit, self.axis):
            if unit not in self.updates_per:
                other = "" if self.axis == "updates" else f", or write it in {self.axis}"
                raise MissingArgument(
                    _RATES[unit],
                    f"{length} is in {length.unit}, but the run counts {self.axis}. "
                    f"Pass {_RATES[unit]}={other}.",
                )
        return length.amount * self.updates_per[length.unit] / self.updates_per[self.axis]


def _size(name: str, value: Amount, unit: str) -> Quantity:
    """A size of the run. Unlike a length it is never a share: `epochs=0.5` is half an epoch."""
    if name == "epochs" or not isinstance(value, str):
        written = units.positive(name, value)
        size = units.period(name, f"{written!r} {unit}")
        size = replace(size, written=written)
    else:
        size = units.period(name, value)
    if size.unit == "%" or (name == "steps" and size.unit == "updates" and size.amount < 1):
        raise ScheduleError(f"{size} is not a count. Give one such as 10000.")
    is_bare = size.unit == "updates" and not re.search("step|update", str(value).lower())
    return replace(size, unit=unit) if is_bare else size


@dataclass(frozen=True)
class Frame:
    """A part's place in a run. Lengths stay exact fractions until `span` rounds a boundary."""

    run: Timeline
    name: str  # of the value that is scheduled: "lr", "weight_decay", ...
    peak: float | None
    whole: Fraction | None  # what a percentage is a share of
    room: Fraction | None  # what `length=None` takes
    origin: Fraction = Fraction(0)  # where the part starts
    entry: float | None = None  # where the part before ended
    is_factor: bool = False
    doubts: list[str] = field(default_factory=list)  # shared by all frames of one curve

    def but(self, **changes: Any) -> Frame:
        return replace(self, **changes)

    def length(self, length: Quantity) -> Fraction:
        if length.unit != "%" or not length.amount:
            return self.run.convert(length)
        if self.whole is None:
            raise MissingArgument(
                "steps", f"{length} is a share of the run, whose length is not known. {_FIX}"
            )
        return length.amount * self.whole

    def rest(self) -> Fraction:
        if self.room is None:
            raise MissingArgument(
                "steps", f"The schedule lasts as long as the run, which is not known. {_FIX}"
            )
        return self.room

    def span(self, length: Fraction) -> int:
        """How many whole positions lie within `length` of the part's start."""
        return math.ceil(self.origin + length) - math.ceil(self.origin)

    def level(self, level: Quantity) -> float:
        if level.unit != "%":
            if level.amount < 0 and self.name == "lr":
                raise ScheduleError(f"{level} makes the learning rate negative. {OTHER_VALUE}")
            return float(level.amount)
        if self.peak is None:
            raise MissingArgument(
                "peak",
                "The schedule has no peak. Give it one, as in cosine(peak=3e-4), "
                "or pass peak= to over().",
            )
        # Through the decimal text, so that 10% of 3e-4 is the float written 3e-5.
        return float(level.amount * Fraction(repr(self.peak)))

    def doubt_above_peak(self, level: Quantity) -> None:
        """A rate's `start` or `low` above its peak is most likely a share that lacks its sign."""
        if self.name == "lr" and self.peak and not self.is_factor and self.level(level) > self.peak:
            self.doubts.append(
                f"{level} is above the peak ({self.peak:g}). "
                'For a share of the peak, write a percentage such as "10%".'
            )

    def check_fits(self, length: Fraction) -> None:
        if self.room is not None and self.span(length) > self.span(self.room):
            self.doubts.append(
                f"The schedule's phases take {self.span(length)} {self.run.axis}, but have only "
                f"{self.span(self.room)}, so they are cut short. Unless this is a smoke test, "
                'lengthen the run, or write the lengths as shares such as "5%".'
            )


_FIX = "Pass steps=, or give the schedule an absolute length=."
OTHER_VALUE = 'To see a value that is no learning rate, name it: over(..., name="weight_decay").'
