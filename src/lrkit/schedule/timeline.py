"""A run's axis and its length, from the keywords that describe a run."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

from lrkit.errors import MissingArgument, ScheduleError, option
from lrkit.schedule import units
from lrkit.schedule.units import (
    EPOCHS,
    SECONDS,
    SHARE,
    TICKS_PER_SECOND,
    UNITS,
    UPDATES,
    Quantity,
    Unit,
)

Amount = int | float | str


@dataclass(frozen=True)
class Timeline:
    """What a run counts, and how far.

    Attributes:
        axis: The name of the unit that positions count.
        total: The run's length on that axis, if it is known.
        updates_per: How many updates one of each unit makes, for the units whose size is known.

    Both count time in microseconds: see `units.TICKS_PER_SECOND`.
    """

    axis: str
    total: Fraction | None
    updates_per: dict[str, Fraction]

    @staticmethod
    def of(**given: Amount | timedelta | None) -> Timeline:
        """The timeline of the keywords in `units.RUN_KEYWORDS`. None stands for "not given"."""
        for keyword in given.keys() - units.RUN_KEYWORDS:
            raise TypeError(f"A run has no keyword {keyword!r}.")
        lengths: dict[str, Quantity] = {}
        updates_per = {UPDATES.name: Fraction(1)}
        for unit in UNITS.values():
            if (length := given.get(unit.length_keyword)) is not None:
                lengths[unit.name] = _count(unit.length_keyword, length, unit)
            if unit.size_keyword and (size := given.get(unit.size_keyword)) is not None:
                updates_per[unit.name] = _updates_in_one(unit, unit.size_keyword, size)

        for unit in (EPOCHS, SECONDS):  # the length in updates too says how large this unit is
            if unit.name not in updates_per and lengths.keys() == {UPDATES.name, unit.name}:
                steps = Timeline(UPDATES.name, None, updates_per).convert(lengths[UPDATES.name])
                updates_per[unit.name] = steps / lengths[unit.name].amount

        endless = Timeline(_axis(lengths), None, updates_per)
        # Shares are of the run as it will be, which is a whole number of positions.
        totals = {math.ceil(endless.convert(length)) for length in lengths.values()}
        if len(totals) > 1:
            raise ScheduleError(
                f"{' and '.join(map(str, lengths.values()))} give the run different lengths. "
                "Pass only one of them."
            )
        return replace(endless, total=Fraction(totals.pop())) if totals else endless

    @property
    def updates(self) -> int | None:
        """The run's length in updates, if that is known."""
        if self.total is None or self.axis not in self.updates_per:
            return None
        return math.ceil(self.total * self.updates_per[self.axis])

    @property
    def is_timed(self) -> bool:
        return self.axis == SECONDS.name

    def spelled(self, length: int) -> int | str:
        """A length on the axis, as a user would write it."""
        if self.is_timed:
            return f"{Decimal(length) / TICKS_PER_SECOND:f} s"
        return length if self.axis == UPDATES.name else f"{length} {self.axis}"

    def described(self, length: int) -> str:
        """A length on the axis, with its unit, for a message."""
        return str(self.spelled(length)) if self.is_timed else f"{length} {self.axis}"

    def convert(self, length: Quantity) -> Fraction:
        """A length in any unit, as a length on the axis."""
        if length.unit == self.axis or not length.amount:
            return length.amount
        if self.is_timed:
            units.check_not_minutes(length.written)
        if length.unit == SECONDS.name and SECONDS.name not in self.updates_per:
            raise MissingArgument(
                SECONDS.length_keyword,
                f"{length} is a time, but the run counts {self.axis}. Give the run its length as "
                f"a time too, with {option(SECONDS.length_keyword)}, or write this in {self.axis}.",
            )
        for unit in (length.unit, self.axis):
            if unit not in self.updates_per:
                keyword = UNITS[unit].size_keyword or ""
                other_fix = "" if self.axis == UPDATES.name else f", or write it in {self.axis}"
                raise MissingArgument(
                    keyword,
                    f"{length} is in {length.unit}, but the run counts {self.axis}. "
                    f"Pass {option(keyword)}{other_fix}.",
                )
        return length.amount * self.updates_per[length.unit] / self.updates_per[self.axis]


def _axis(lengths: dict[str, Quantity]) -> str:
    axes = [UNITS[name] for name in lengths if UNITS[name].is_axis]
    if len(axes) > 1:
        keywords = " and ".join(option(unit.length_keyword) for unit in axes)
        raise ScheduleError(f"{keywords} are both given. A curve has one axis.")
    return axes[0].name if axes else UPDATES.name


def _updates_in_one(unit: Unit, keyword: str, value: Amount | timedelta) -> Fraction:
    if unit is SECONDS:
        return 1 / (units.exact(units.positive(keyword, value)) * TICKS_PER_SECOND)
    size = _count(keyword, value, UPDATES)
    if size.unit not in (UPDATES.name, unit.name):
        raise ScheduleError(f"{size} has the wrong unit. Give a plain number.")
    # An epoch holds many updates, while an update holds many tokens or samples.
    return size.amount if unit is EPOCHS else 1 / size.amount


def _count(keyword: str, value: Amount | timedelta, unit: Unit) -> Quantity:
    """A number of `unit`, unless it names another. It is no share: 0.5 epochs is half of one."""
    if unit is SECONDS:
        return units.duration(keyword, value)
    if unit is EPOCHS or not isinstance(value, str):
        written = units.positive(keyword, value)
        count = replace(units.period(keyword, f"{written!r} {unit.name}"), written=written)
    else:
        count = units.period(keyword, value, unit)
    is_part_of_an_update = (
        keyword == UPDATES.length_keyword and count.unit == UPDATES.name and count.amount < 1
    )
    if count.unit == SHARE or is_part_of_an_update:
        raise ScheduleError(f"{count} is not a count. Give one such as 10000.")
    return count
