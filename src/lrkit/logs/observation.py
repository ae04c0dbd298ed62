"""`Observation`: all that is known of one run, and all that a rule may look at."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from lrkit.logs.fitting.rows import Rows
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.live import LiveRun
from lrkit.logs.log import Conventions, Log, Series


@dataclass(frozen=True, eq=False)
class Observation:
    """One run, as `check`, `run`, `vet` or `watch` saw it. Every position counts `unit`s.

    Attributes:
        columns: The finite rates of each column by its name, the main one first. A live run whose
            rates were never finite has none.
        intended: The curve that was meant, if one is stated.
        peak: With no such curve, the peak that was meant, if that much is stated.
        steps: The run's planned length, if it is known.
        epoch: The updates in an epoch, if they are known.
        unit: "epoch" where the updates in an epoch are not known, and "scheduler step" for a
            look-ahead whose pace is not known.
        is_complete: Whether the run is known to have made all the updates that it was going to,
            so that it was no early stop. A run that has reached `steps` need not say so.
        conventions: How the trainer is known to log its rate.
        loss: The training loss.
        validation: The validation loss.
        resumes: The positions at which the run is known to have been resumed.
        skipped: How many updates a loss scaler has skipped.
        first_not_finite: The first position at which a rate was NaN or infinite.
        ranks: The highest rate in each other process of the job, named as in "rank 1".
        recorded_faults: Sentences on the faults that the run's own scheduler noted.
        ignored_settings: Sentences on the settings that the trainer does not use.
        live: What only the process itself can tell. None for a log.
    """

    columns: Mapping[str, Rows]
    intended: IntendedCurve | None = None
    peak: float | None = None
    steps: float | None = None
    epoch: float | None = None
    unit: Literal["step", "epoch", "scheduler step"] = "step"
    is_complete: bool = False
    conventions: Conventions = field(default_factory=Conventions)
    loss: Series | None = None
    validation: Series | None = None
    resumes: Sequence[float] = ()
    skipped: int = 0
    first_not_finite: int | None = None
    ranks: Sequence[Series] = ()
    recorded_faults: Sequence[str] = ()
    ignored_settings: Sequence[str] = ()
    live: LiveRun | None = None

    @staticmethod
    def of(log: Log, in_updates: Callable[[Log], Rows] = Rows.of, **facts: Any) -> Observation:
        """What a log shows.

        Args:
            log: The log.
            in_updates: Gives one row for each of a log's, at its update. Of several rows that
                share an update, the last counts.
            facts: The attributes that the log does not hold, or that override what it holds.
        """
        others = [log.with_rate(each) for each in log.other_rates if len(each.values)]
        columns = {each.columns["lr"]: in_updates(each) for each in (log, *others)}
        updates = columns[log.columns["lr"]].steps

        def moved(series: Series) -> Series:
            # A loss may go on after the last rate, as when both have become NaN.
            beyond = series.steps - series.steps.clip(log.steps[0], log.steps[-1])
            scale = np.ptp(updates) / np.ptp(log.steps) if len(updates) > 1 else 1
            within = np.interp(series.steps, log.steps, updates)
            return replace(series, steps=within + scale * beyond)

        has_loss = len(log.losses) > 0
        from_log: dict[str, Any] = {
            "conventions": log.habits,
            "loss": moved(Series("loss", log.loss_steps, log.losses)) if has_loss else None,
            "validation": log.validation and moved(log.validation),
            "ranks": [moved(each) for each in log.other_ranks],
            "resumes": np.interp(log.resumes, log.steps, updates).tolist(),
            "skipped": 0 if log.skipped is None else int(np.nan_to_num(log.skipped).max()),
        }
        if log.first_not_finite is not None:
            ruined = moved(Series("", np.array([log.first_not_finite]), np.empty(0)))
            from_log["first_not_finite"] = round(ruined.steps[0])
        columns = {name: _one_row_an_update(rows) for name, rows in columns.items()}
        return Observation(columns, **(from_log | facts))

    @property
    def rows(self) -> Rows:
        """The main column."""
        return next(iter(self.columns.values()))

    @property
    def length(self) -> float | None:
        """The run's length: as it was planned or else, if it is complete, as it turned out."""
        if self.steps or not (self.is_complete and self.columns):
            return self.steps
        return self.rows.last + 1

    @property
    def is_over(self) -> bool:
        """Whether the rows reach the end of the run."""
        if self.is_complete or not (self.steps and self.columns):
            return self.is_complete
        return self.rows.last + 2 * self.rows.interval >= self.steps

    @property
    def base_rates(self) -> list[float]:
        """The groups' rates that the schedulers multiply, if that is what they all do."""
        schedulers = self.live.schedulers if self.live else ()
        if not (self.live and schedulers and all(each.scales_base_rate for each in schedulers)):
            return []
        return self.live.peak_rates


def _one_row_an_update(rows: Rows) -> Rows:
    is_last = np.append(np.diff(rows.steps) > 0, True)
    return rows if is_last.all() else rows[is_last]
