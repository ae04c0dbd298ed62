"""A schedule that is put forward for a log, and what is known of the run's length."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lrkit.errors import ScheduleError
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import digits, roundest
from lrkit.logs.fitting.rows import Rows
from lrkit.schedule.base import Schedule, resolve
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Timeline


@dataclass(frozen=True)
class RunLength:
    """How long a run seems to be.

    Attributes:
        steps: Its length: as the log states it, or else just past the last row.
        is_stated: Whether the log states it.
        epoch: The updates in an epoch, if the log shows it.
    """

    steps: int
    is_stated: bool = False
    epoch: float | None = None

    @staticmethod
    def of(rows: Rows, total: float | None = None, epoch: float | None = None) -> RunLength:
        """The length of the run that left these rows. `total` is the stated one, if any."""
        if total and total >= rows.last - rows.interval:
            return RunLength(round(total), True, epoch)
        return RunLength(
            max(roundest(rows.last, rows.last + max(rows.interval - 1, 1)), 1), False, epoch
        )

    def cost_of(self, length: float) -> float:
        """How unlikely it is that someone wrote a length, in updates or in epochs."""
        written = digits(length)
        if self.epoch and length % self.epoch == 0:
            written = min(written, digits(length / self.epoch))
        return tuning.LENGTH_DIGIT * written


@dataclass(frozen=True)
class Fit:
    """A schedule for a log, with the facts about it that notes and findings are made from.

    Attributes:
        preset: The name of the preset that it is built on. None for knots.
        schedule: The expression, with its peak.
        steps: The length of the run over which it gives the log.
        curve: The schedule over `steps`.
        warmup: The length of its warmup.
        decay_end: Where its decay ends, if it has an end.
        rises_again: Whether it is a cosine that rises again after `decay_end`.
        step_every: If it is read only once in so many updates, that number.
    """

    preset: str | None
    schedule: Schedule
    steps: int
    curve: Curve
    warmup: float = 0
    decay_end: int | None = None
    rises_again: bool = False
    step_every: int | None = None

    @property
    def drops_after_warmup(self) -> bool:
        """Whether the decay has already begun where the warmup ends."""
        at_end = self.curve(int(self.warmup))
        return self.warmup > 0 and not math.isclose(at_end, self.curve.peak or 1)


def proposed(
    preset: str,
    write: Callable[[], Schedule],
    steps: float,
    cost: float,
    *,
    warmup: float = 0,
    decay_end: int | None = None,
    rises_again: bool = False,
    step_every: int | None = None,
) -> Iterator[Proposal[Fit]]:
    """The candidate for the schedule that `write` makes, unless lrkit refuses or doubts it."""
    try:
        schedule = write()
        curve, doubts = resolve(schedule, Timeline.of(steps=int(steps)), None, "lr")
    except ScheduleError:
        return
    if not doubts:
        fit = Fit(preset, schedule, int(steps), curve, warmup, decay_end, rises_again, step_every)
        yield Proposal(fit, curve, cost)


def level_cost(value: float) -> float:
    """How unlikely it is that someone wrote a level or a factor."""
    return tuning.LEVEL_DIGIT * digits(value)


def written_level(value: float, peak: float) -> float | str:
    """A level as a number, or as a share of the peak if that is rounder."""
    if digits(value / peak) < digits(value):
        return f"{100 * value / peak:.10g}%"
    return value or 0
