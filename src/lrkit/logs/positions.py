"""Turn a log's positions into updates, where they count fractions of an epoch or batches."""

from dataclasses import replace

import numpy as np

from lrkit.logs.fitting.roundness import digits, roundest
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.log import Floats, Log, Series

# The values of `logging_steps` that people choose, the commonest first.
USUAL_INTERVALS = (10, 1, 5, 50, 100, 20, 500, 25, 2, 200, 1000, 250)

_EPOCH_ROUNDING = 0.005  # the Trainer prints its epoch with two decimals
_LONGEST_INTERVAL = 2000
_WARMUP_ROWS = 30  # enough to show the warmup's slope


def epoch_length(log: Log) -> float | None:
    """The updates in an epoch, as the log states it or its column of epochs shows it."""
    if log.unit == "epoch":
        return None
    if log.steps_per_epoch:
        return log.steps_per_epoch
    epochs = log.epochs
    if epochs is None or not np.isfinite(epochs).all():
        return None
    if (epochs % 1).any():
        return float(log.steps[-1] / epochs[-1]) if epochs[-1] > 0 else None
    last_rows = np.flatnonzero(np.diff(epochs) > 0)
    done = epochs[last_rows + 1] - min(epochs[0], 1)
    if not len(last_rows) or not done.all():
        return None
    low = (log.steps[last_rows] / done).max()
    high = ((log.steps[last_rows + 1] + 1) / done).min()
    return float(roundest(low, high)) if 0 < low <= high else None


def planned_length(log: Log) -> float | None:
    """The run's length in the log's unit, if the log states it."""
    if log.unit == "epoch":
        return log.total_epochs
    epoch = epoch_length(log)
    if not log.total_steps and log.total_epochs and epoch:
        return log.total_epochs * epoch
    return log.total_steps


def stated_steps_per_epoch(log: Log) -> float | None:
    """The updates in an epoch, if the log states them or its length in both units."""
    if not log.steps_per_epoch and log.total_steps and log.total_epochs:
        return log.total_steps / log.total_epochs
    return log.steps_per_epoch


def epochs_per_row(log: Log) -> float:
    """The distance between two rows of a log in fractional epochs."""
    if len(log.steps) == 1:
        return float(log.steps[0]) or 1.0
    usual = float(np.median(np.diff(log.steps)))
    counts = np.rint(log.steps / usual)
    # Where the rows lie at multiples of it, the far ones give it more exactly.
    if counts.any() and np.median(np.abs(log.steps / usual - counts)) < 0.25:
        return float((log.steps * counts).sum() / (counts**2).sum())
    return usual


def interval_from_warmup(log: Log) -> int | None:
    """The updates between two rows in fractional epochs, if a linear warmup shows them.

    The row after update s holds s - 1 times the warmup's slope, so rows at 9, 19 and 29 slopes are
    10 updates apart. A row for the very first update shows the slope by itself.
    """
    rows = Rows.of(log)
    rising = rows[: min(rows.summit[0], _WARMUP_ROWS)]
    if len(rising) < 2:
        return None
    intervals = np.arange(1, _LONGEST_INTERVAL + 1)
    steps = np.maximum(np.rint(rising.steps / epochs_per_row(log)) * intervals[:, None], 1)
    fitting: list[int] = []
    for offset in (-1, 0):
        updates = np.maximum(steps + offset, 1e-300)
        least = ((rising.rates - rising.slack) / updates).max(axis=1)
        most = ((rising.rates + rising.slack) / updates).min(axis=1)
        fitting += intervals[least <= most].tolist()
    if not fitting or max(fitting) > 1.5 * min(fitting):
        return None
    return min(fitting, key=digits)


def in_updates(log: Log, steps_per_epoch: float) -> Log:
    """A log in fractional epochs, with the number of updates done as its position.

    Args:
        log: A log whose `fractional_epochs` is true.
        steps_per_epoch: The updates in an epoch, at least roughly.
    """
    spacing = epochs_per_row(log)
    interval = max(round(spacing * steps_per_epoch), 1)
    roughly = log.steps * steps_per_epoch
    doubt = (log.position_error + _EPOCH_ROUNDING) * steps_per_epoch + 1
    # Rows come at multiples of the logging interval, but for the run's first and last update.
    on_grid = np.maximum(np.rint(log.steps / spacing) * interval, 1)
    is_on_grid = np.abs(on_grid - roughly) <= doubt
    steps = np.where(is_on_grid, on_grid, np.rint(roughly))
    is_settled = is_on_grid[:-1].all() and (np.diff(steps) > 0).all()
    if not is_settled:
        steps = roughly

    def moved(epochs: Floats) -> Floats:
        return epochs * steps_per_epoch + np.interp(epochs, log.steps, steps - roughly)

    def moved_series(series: Series) -> Series:
        return replace(series, steps=moved(series.steps).round(6))

    total = log.total_steps
    if not total and log.total_epochs:
        total = round(log.total_epochs * steps_per_epoch)
    return replace(
        log,
        steps=steps,
        unit="step",
        offsets=(-1, 0),
        epochs=log.steps,
        loss_steps=moved(log.loss_steps).round(6),
        other_rates=tuple(map(moved_series, log.other_rates)),
        validation=log.validation and moved_series(log.validation),
        fractional_epochs=False,
        position_error=0 if is_settled else doubt,
        steps_per_epoch=steps_per_epoch,
        total_steps=total,
    )


def with_best_guess(log: Log) -> tuple[Log, bool]:
    """A log in updates, from what it says itself, and whether that settles them.

    A log that is not in fractional epochs comes back as it is.
    """
    if not log.fractional_epochs:
        return log, True
    if stated := stated_steps_per_epoch(log):
        return noted(in_updates(log, stated), "as the log states"), True
    if interval := interval_from_warmup(log):
        converted = in_updates(log, interval / epochs_per_row(log))
        return noted(roughly_as_long(converted, log), "as the slope of the warmup shows"), True
    interval = USUAL_INTERVALS[0]
    converted = roughly_as_long(in_updates(log, interval / epochs_per_row(log)), log)
    note = (
        "The rows carry only an epoch, and nothing shows how many updates that is. "
        f"They are assumed to be {interval} updates apart, so only shares of the run are certain."
    )
    return replace(converted, position_error=interval / 2, notes=(*log.notes, note)), False


def roughly_as_long(converted: Log, log: Log) -> Log:
    """Mark that a length in epochs, turned into updates by an estimate, is not exact."""
    if log.total_steps or not log.total_epochs:
        return converted
    doubt = _EPOCH_ROUNDING * (converted.steps_per_epoch or 1) * log.total_epochs / log.steps[-1]
    return replace(converted, position_error=max(converted.position_error, doubt / 2))


def noted(converted: Log, source: str) -> Log:
    """The converted log, with a note on where the length of an epoch came from."""
    note = (
        f"The rows carry only an epoch. It is taken as {converted.steps_per_epoch:.0f} updates, "
        f"{source}."
    )
    return replace(converted, notes=(*converted.notes, note))


def rows_in_batches(rows: Rows, batches: int, shift: float | Floats) -> Rows:
    """Rows whose steps count batches, at the updates that those belong to.

    Args:
        rows: The rows.
        batches: The batches in an update.
        shift: What to add to a step for the number of batches that came before its own, and
            that count towards an update: one number, or one for each row.
    """
    updates = np.maximum.accumulate((rows.steps + shift) // batches)
    error = rows.position_error / batches
    return replace(rows, steps=updates, offsets=(0, -1, 1), position_error=error)


def rows_in_epochs(rows: Rows, steps_per_epoch: float) -> Rows:
    """Rows that stand for whole epochs, at the updates where those start."""
    # An epoch's row may hold its first rate, its last, their mean, or the next epoch's first.
    within = (0, steps_per_epoch - 1, steps_per_epoch, (steps_per_epoch - 1) / 2)
    # Epochs may be counted from 0 or from 1.
    offsets = [offset - early for early in (0, steps_per_epoch) for offset in within]
    return replace(rows, steps=rows.steps * steps_per_epoch, offsets=tuple(dict.fromkeys(offsets)))
