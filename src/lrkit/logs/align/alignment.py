"""`Alignment`: a log whose rows have their updates, in a run whose sizes are settled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from lrkit.config import Config
from lrkit.errors import MissingArgument, option
from lrkit.logs.align.batches import Accumulation
from lrkit.logs.align.epochs import epoch_length, rows_in_epochs
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.log import Log, RoutineNote
from lrkit.logs.observation import Observation
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit
from lrkit.schedule.timeline import Amount, Timeline

Sizes = Mapping[str, Amount]  # the keywords of `Schedule.over` that describe a run


class StatedRun(NamedTuple):
    """What is stated of a run, beyond its log and its config.

    Args:
        sizes: Its length and units.
        peak: The peak, for a schedule that has none.
        batches_per_update: How many of the log's steps make one update.
    """

    sizes: Sizes
    peak: float | None = None
    batches_per_update: int = 1

    def beside(self, sizes: Sizes) -> StatedRun:
        """The same, with other sizes where it states none. A length in any unit wins."""
        if self.sizes.keys() & set(units.LENGTH_KEYWORDS):
            sizes = {key: sizes[key] for key in sizes if key not in units.LENGTH_KEYWORDS}
        return self._replace(sizes={**sizes, **self.sizes})


@dataclass(frozen=True)
class Alignment:
    """One way to read a log's positions as updates.

    Attributes:
        log: The log. If it was in fractional epochs, it now counts steps.
        run: The run's length and units.
        config: What was meant, with its schedule as the rows see it.
        peak: The peak, for a schedule that has none.
        notes: What was taken from where.
        accumulation: How the log's steps count batches.
        is_assumed: Whether the run lacks a size, so that one stands in for it.
        is_start: Whether `log` holds only the first rows, on which that size has no bearing.
    """

    log: Log
    run: Timeline
    config: Config | None = None
    peak: float | None = None
    notes: tuple[str, ...] = ()
    accumulation: Accumulation = Accumulation()  # noqa: RUF009
    is_assumed: bool = False
    is_start: bool = False

    @staticmethod
    def of(log: Log, config: Config | None, stated: StatedRun) -> Alignment:
        """The log in the stated run, whose gaps are filled from the log and then the config."""
        batches = stated.batches_per_update
        sizes, notes = _completed(log, config, stated.sizes, batches)
        run = Timeline.of(**sizes)
        if run.axis not in run.updates_per:
            keyword = units.UNITS[run.axis].size_keyword or ""
            raise MissingArgument(
                keyword, f"A log counts updates, and the run {run.axis}. Pass {option(keyword)}."
            )
        routine = tuple(map(RoutineNote, notes))
        return Alignment(log, run, config, stated.peak, routine, Accumulation(batches))

    @cached_property
    def intended(self) -> IntendedCurve | None:
        """The config's schedule in this run. Raises if the run lacks a size that it needs."""
        if self.config is None:
            return None
        intended = IntendedCurve.of(self.config.schedule, self.run, self.peak)
        return replace(intended, has_peak=False) if self.log.is_multiplier else intended

    @property
    def counts_epochs(self) -> bool:
        """Whether an epoch stands for an update, because the updates in one are not known."""
        return self.log.unit == "epoch" and self._updates_per_epoch == 1

    @property
    def moves_rows(self) -> bool:
        """Whether the rows' updates are other numbers than their positions in the log."""
        if self.log.unit == "epoch":
            return not self.counts_epochs
        return self.accumulation.batches > 1

    def rows(self, log: Log) -> Rows:
        """The rows at their updates, of this log or of the same one with another column."""
        if not self.moves_rows:
            return Rows.of(log)
        if log.unit == "epoch":
            return rows_in_epochs(Rows.of(log), self._updates_per_epoch)
        return self.accumulation.rows(log)

    def observation(self, **facts: Any) -> Observation:
        """All that the log and the run show, with the facts that are known from elsewhere."""
        epoch = epoch_length(self.log)
        # Only a schedule that the rows follow shows that calls of `log` are updates.
        has_length = not self.is_assumed and (self.config or not self.log.may_count_log_calls)
        return Observation.of(
            self.log,
            self.rows,
            intended=self.intended,
            peak=None if self.log.is_multiplier else self.peak,
            steps=self.run.updates if has_length else None,
            epoch=epoch and epoch / self.accumulation.batches,
            unit="epoch" if self.counts_epochs else "step",
            **facts,
        )

    def noted(self, *notes: str) -> Alignment:
        """The same, with more notes."""
        return replace(self, notes=(*self.notes, *notes))

    @property
    def _updates_per_epoch(self) -> float:
        return float(self.run.updates_per.get(units.EPOCHS.name, 1))


def _completed(
    log: Log, config: Config | None, stated: Sizes, batches: int
) -> tuple[Sizes, list[str]]:
    """The run's sizes, and a note for each that comes from the log."""
    run, notes = dict(stated), []
    has_epoch = "steps_per_epoch" in run
    lengths = run.keys() & set(units.LENGTH_KEYWORDS)
    logged_epoch = epoch_length(log)

    # The log's length in steps also settles the epoch, if the user gave the run in epochs.
    may_add_steps = not lengths or (lengths == {"epochs"} and not has_epoch and log.unit == "step")
    if may_add_steps and log.total_steps:
        run["steps"] = math.ceil(log.total_steps / batches)
        notes.append(f"The run's length is taken from the log: {run['steps']} steps.")
    elif not lengths and config and config.steps:
        run["steps"] = config.steps
    elif not lengths and (has_epoch or logged_epoch or log.unit == "epoch"):
        if config and config.epochs:
            run["epochs"] = config.epochs
        elif log.total_epochs:
            run["epochs"] = log.total_epochs
            notes.append(f"The run's length is taken from the log: {log.total_epochs:g} epochs.")

    if has_epoch or run.keys() >= {"steps", "epochs"}:
        return run, notes
    needs_epoch = "epochs" in run or (config and uses_unit(config.schedule, units.EPOCHS))
    epochs = (config and config.epochs) or log.total_epochs
    if log.unit == "epoch":
        run["steps_per_epoch"] = 1
    elif needs_epoch and logged_epoch:
        run["steps_per_epoch"] = max(round(logged_epoch / batches), 1)
        notes.append(f"An epoch is taken from the log: {run['steps_per_epoch']} updates.")
    elif needs_epoch and epochs and "steps" in run:
        run["epochs"] = epochs
    return run, notes
