"""`check`: did the run follow its schedule?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from os import PathLike
from typing import Any

import numpy as np

from lrkit.config import load
from lrkit.errors import MissingArgument, ScheduleError
from lrkit.logs.checking.compare import Verdict, compare, compare_shape
from lrkit.logs.checking.findings import Finding
from lrkit.logs.checking.intent import Intent
from lrkit.logs.checking.unaided import unaided
from lrkit.logs.identifying.snapping import Length
from lrkit.logs.log import Floats
from lrkit.logs.reading import Log, read
from lrkit.logs.roundness import roundest
from lrkit.logs.rows import Rows
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve
from lrkit.schedule.frame import Amount, Timeline


@dataclass(frozen=True)
class Report:
    """What `check` found.

    Attributes:
        findings: The root cause first. A healthy run has none.
        notes: How the log was read, what was assumed, and what it cannot settle.
        intended: The intended rate for each of the log's rows, if a schedule was given.
    """

    findings: list[Finding]
    notes: list[str]
    intended: Floats | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether there is no fault. `lagging` is harmless."""
        return all(finding.code == "lagging" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """What `lrkit check --json` prints."""
        return {"findings": [each.to_dict() for each in self.findings], "notes": self.notes}


def check(
    log: Log | str | PathLike[str],
    schedule: Schedule | Mapping[str, Any] | str | PathLike[str] | None = None,
    steps: Amount | None = None,
    *,
    peak: Amount | None = None,
    steps_per_epoch: Amount | None = None,
    epochs: Amount | None = None,
    tokens_per_step: Amount | None = None,
    samples_per_step: Amount | None = None,
    tokens: Amount | None = None,
    samples: Amount | None = None,
) -> Report:
    """Compare a log with the schedule that was meant, and name the cause of any difference.

    `schedule` is anything that `lrkit.load` takes, and the other arguments are those of
    `Schedule.over`. The log supplies the length if it states one, and the peak if none is given.
    With no schedule, this reports what looks wrong by itself.
    """
    log = log if isinstance(log, Log) else read(log)
    sizes = {"steps": steps, "epochs": epochs, "tokens": tokens, "samples": samples}
    rates = {"tokens_per_step": tokens_per_step, "samples_per_step": samples_per_step}
    epoch = _epoch_length(log)
    meant = None if schedule is None else load(schedule)
    run, notes = _run(log, meant, epoch, sizes, rates | {"steps_per_epoch": steps_per_epoch})
    rows = _in_updates(log, run)
    with np.errstate(all="ignore"):  # trial curves may overflow
        if meant is None:
            total = run.total and round(run.total * run.updates_per[run.axis])
            verdict = unaided(rows, Length.of(rows, total or None), epoch)
            notes.append("No schedule was given, so only faults that show by themselves are found.")
        else:
            verdict = _against(rows, meant, run, peak, epoch)
    intent = verdict.intent
    intended = rows.predicted(intent.rate, rows.best_offset(intent.rate)) if intent else None
    notes = [*log.notes, *notes, *verdict.notes, *_remarks(log, rows, verdict)]
    return Report(verdict.findings, notes, intended)


def _against(
    rows: Rows, schedule: Schedule, run: Timeline, peak: Amount | None, epoch: float | None
) -> Verdict:
    given = None if peak is None else float(units.positive("peak", peak))
    try:
        doubts = resolve(schedule, run, given, "lr")[1]
        verdict = compare(rows, Intent(schedule, run, given), epoch)
    except MissingArgument as error:
        if error.argument != "peak":
            raise
        # Any peak will do to begin with, as long as it lies above an absolute end.
        doubts = resolve(schedule, run, 1e3, "lr")[1]
        verdict = compare_shape(rows, Intent(schedule, run, 1e3 if rows.top else 1.0), epoch)
    return replace(verdict, notes=[*doubts, *verdict.notes])


def _epoch_length(log: Log) -> float | None:
    """The updates in an epoch, from the log's column of epochs."""
    if log.unit == "epoch" or log.epochs is None or not np.isfinite(log.epochs).all():
        return None
    if (log.epochs % 1).any():
        return float(log.steps[-1] / log.epochs[-1]) if log.epochs[-1] > 0 else None
    turns = np.flatnonzero(np.diff(log.epochs) > 0)
    if not len(turns):
        return None
    done = log.epochs[turns + 1] - min(log.epochs[0], 1)
    low, high = (log.steps[turns] / done).max(), ((log.steps[turns + 1] + 1) / done).min()
    return float(roundest(low, high)) if 0 < low <= high else None


def _run(
    log: Log,
    meant: Schedule | None,
    epoch: float | None,
    sizes: dict[str, Any],
    rates: dict[str, Any],
) -> tuple[Timeline, list[str]]:
    """The run as it was given, with gaps filled from the log."""
    notes = []
    has_epoch = rates["steps_per_epoch"] is not None
    given = {name for name, size in sizes.items() if size is not None}
    if log.total_steps and given <= (set() if has_epoch or log.unit == "epoch" else {"epochs"}):
        sizes = sizes | {"steps": log.total_steps}
        notes.append(f"The run's length is taken from the log: {log.total_steps} steps.")
    if not has_epoch and None in (sizes["steps"], sizes["epochs"]):
        if log.unit == "epoch":
            rates = rates | {"steps_per_epoch": 1}
        elif epoch and ("epochs" in given or "epoch" in repr(meant)):
            rates = rates | {"steps_per_epoch": max(round(epoch), 1)}
            notes.append(f"An epoch is taken from the log: {rates['steps_per_epoch']} updates.")
    run = Timeline.of(**sizes, **{name: rate for name, rate in rates.items() if rate is not None})
    if run.axis not in run.updates_per:
        raise ScheduleError(
            f"A log counts updates, and the run {run.axis}. Pass {run.axis}_per_step=."
        )
    return run, notes


def _in_updates(log: Log, run: Timeline) -> Rows:
    rows = Rows.of(log)
    each = float(run.updates_per.get("epochs", Fraction(1))) if log.unit == "epoch" else 1
    if each == 1:
        return rows
    # An epoch's row may hold its first rate, its last, their mean, or the next epoch's first.
    within = (0, each - 1, each, (each - 1) / 2)
    offsets = [offset - early for early in (0, each) for offset in within]
    return replace(rows, steps=rows.steps * each, offsets=tuple(dict.fromkeys(offsets)))


def _remarks(log: Log, rows: Rows, verdict: Verdict) -> Iterator[str]:
    intent = verdict.intent
    if intent is None:
        return
    if log.unit == "epoch" and rows.last == log.steps[-1]:
        yield (
            "The log has a row for each epoch, so the schedule's lengths are taken as epochs. "
            "If they count updates, pass --steps-per-epoch."
        )
    if verdict.findings or not intent.steps:
        return
    if np.ptp(rows.rates) == 0 and np.ptp(rows.sample.predicted(intent.rate, 0)) > 0:
        yield "The logged rate has not moved yet, but it has too few digits to show if it should."
    if rows.last < intent.warmup:
        yield "The log ends inside the warmup, so it says nothing yet about the decay."
    elif rows.last + 2 * rows.interval < 0.99 * intent.steps:
        yield f"The log covers the first {100 * rows.last / intent.steps:.2g}% of the run."
    elif rows.last > 1.01 * intent.steps + 1:
        yield f"The log goes on to {rows.last:.12g}, past the {intent.steps:.12g} steps planned."
