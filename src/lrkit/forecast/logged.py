"""From a log, which samples the rate, to a run, which has the rate of every update."""

import os
import warnings

import numpy as np

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, ScheduleWarning, spelled, warn
from lrkit.forecast.law import Floats, warmup_of
from lrkit.forecast.runs import Run, check_length
from lrkit.logs import Log, identify, read
from lrkit.logs.fitting.rows import Grade, Rows
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve

# A log "starts late" if it misses more rows than this. If it then starts at its peak, early in the
# run, what it left out was the warmup.
MISSING_ROWS, AT_PEAK, LONGEST_WARMUP = 3, 0.99, 0.25


def read_run(
    log: Log | str | os.PathLike[str], schedule: Schedule | None = None, *, name: str = ""
) -> Run:
    """The run in a log, with the rate of every update, ready for `fit`.

    Args:
        log: A log, or the file or folder of one.
        schedule: What the run followed, which must agree with the logged rates. By default it is
            the schedule that `lrkit.logs.identify` finds.
        name: The run's name in messages and pictures. By default it is the path.
    """
    if not isinstance(log, Log):
        log, name = read(log), name or str(log)
    label = name or "The log"
    if not np.isfinite(log.losses).any():
        column = spelled("lrkit.logs.read(..., loss=)", "--loss-column")
        raise ScheduleError(f"{label} has no loss. Log one, or name its column with {column}.")
    check_length(log.loss_steps.max())
    if log.unit == "epoch":
        warn(f"{label} has a row for each epoch, so every length in the forecast counts epochs.")
    # Some trainers label a row with the number of updates done, which is one too many.
    steps = np.maximum(np.round(log.loss_steps) + min(log.offsets[0], 0), 0)
    updates = np.arange(steps.max() + 1)
    if schedule is not None:
        rates = _checked_curve(as_schedule("schedule", schedule), log, label)(updates)
    else:
        found = identify(log)
        rates = _with_warmup(found.schedule.over(found.steps)(updates), log, label)
    return Run(rates, steps, log.losses, name)


def _checked_curve(schedule: Schedule, log: Log, label: str) -> Curve:
    """The schedule's curve, with the length and the peak that it lacks taken from the log."""
    rows = Rows.of(log)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScheduleWarning)  # the run need not be over
        curve = schedule.over(log.total_steps or int(rows.last) + 1, peak=rows.top)
        if not rows.match(curve, Grade.EXACT):  # the log may miss the peak, or the end
            found = identify(log)
            other = schedule.over(
                found.steps, peak=found.schedule.over(found.steps).peak or rows.top
            )
            curve = min(curve, other, key=rows.misfit)
    if rows.match(curve):
        return curve
    row = int(rows.far(curve).argmax())
    raise ScheduleError(
        f"{label} does not follow {schedule!r}: at step {log.steps[row]:.0f} it logs a rate of "
        f"{log.rates[row]:.4g}, not {curve(log.steps[row]):.4g}. Check its warmup, peak and "
        "length, or leave it out to have it identified."
    )


def _with_warmup(rates: Floats, log: Log, label: str) -> Floats:
    """The rates, with a warmup put in if the log seems to have left it out."""
    first = int(log.steps[0])
    if warmup_of(rates) or first <= MISSING_ROWS * Rows.of(log).interval:
        return rates
    assumed = "had the identified schedule, with no warmup"
    if first < LONGEST_WARMUP * len(rates) and rates[first] >= AT_PEAK * rates.max():
        rates = rates * np.minimum(np.arange(len(rates)) / first, 1)
        assumed = "were a linear warmup"
    warn(
        f"{label} starts at step {first}. Assuming that the steps before {assumed}; "
        "give the run's schedule to be exact."
    )
    return rates
