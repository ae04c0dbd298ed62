"""Logs whose positions are fractions of an epoch, as the Trainer prints them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lrkit.logs.align.epochs import stated_steps_per_epoch
from lrkit.logs.fitting.roundness import digits
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.log import Floats, Log, Series

# The values of `logging_steps` that people choose, the commonest first.
_USUAL_INTERVALS = (10, 1, 5, 50, 100, 20, 500, 25, 2, 200, 1000, 250)

_EPOCH_ROUNDING = 0.005  # the Trainer prints its epoch with two decimals
_LONGEST_INTERVAL = 2000
_MOST_EPOCHS_TRIED = 30
_WARMUP_ROWS = 30  # enough to show the warmup's slope


def _epochs_per_row(log: Log) -> float:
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
    rising = rows[: min(rows.peak_rows[0], _WARMUP_ROWS)]
    if len(rising) < 2:
        return None
    intervals = np.arange(1, _LONGEST_INTERVAL + 1)
    steps = np.maximum(np.rint(rising.steps / _epochs_per_row(log)) * intervals[:, None], 1)
    fitting: list[int] = []
    for offset in (-1, 0):
        updates = np.maximum(steps + offset, 1e-300)
        least = ((rising.rates - rising.slack) / updates).max(axis=1)
        most = ((rising.rates + rising.slack) / updates).min(axis=1)
        fitting += intervals[least <= most].tolist()
    if not fitting or max(fitting) > 1.5 * min(fitting):
        return None
    return min(fitting, key=digits)


def _in_updates(log: Log, steps_per_epoch: float) -> Log:
    """A log in fractional epochs, with the number of updates done as its position.

    Args:
        log: A log whose `fractional_epochs` is true.
        steps_per_epoch: The updates in an epoch, at least roughly.
    """
    spacing = _epochs_per_row(log)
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
        return _noted(_in_updates(log, stated), "as the log states"), True
    if interval := interval_from_warmup(log):
        converted = _in_updates(log, interval / _epochs_per_row(log))
        return _noted(_roughly_as_long(converted, log), "as the slope of the warmup shows"), True
    interval = _USUAL_INTERVALS[0]
    converted = _roughly_as_long(_in_updates(log, interval / _epochs_per_row(log)), log)
    note = (
        "The rows carry only an epoch, and nothing shows how many updates that is. "
        f"They are assumed to be {interval} updates apart, so only shares of the run are certain."
    )
    return replace(converted, position_error=interval / 2, notes=(*log.notes, note)), False


def _roughly_as_long(converted: Log, log: Log) -> Log:
    """Mark that a length in epochs, turned into updates by an estimate, is not exact."""
    if log.total_steps or not log.total_epochs:
        return converted
    doubt = _EPOCH_ROUNDING * (converted.steps_per_epoch or 1) * log.total_epochs / log.steps[-1]
    return replace(converted, position_error=max(converted.position_error, doubt / 2))


def _noted(converted: Log, source: str) -> Log:
    """The converted log, with a note on where the length of an epoch came from."""
    note = (
        f"The rows carry only an epoch. It is taken as {converted.steps_per_epoch:.0f} updates, "
        f"{source}."
    )
    return replace(converted, notes=(*converted.notes, note))


def conversions(
    log: Log, size: float | None, steps: int | None, epochs: float | None
) -> Iterator[Log]:
    """The log in updates, by each size that its epochs may have, the likeliest first.

    Args:
        log: A log whose `fractional_epochs` is true.
        size: The updates in an epoch, if they are given.
        steps: The run's length in updates, if it is known.
        epochs: The run's length in epochs, if it is known.
    """
    if size:
        yield _noted(_in_updates(log, size), "as given")
        return
    if stated_steps_per_epoch(log):
        yield with_best_guess(log)[0]
        return
    log = replace(log, total_epochs=epochs)
    if steps and epochs:
        source = f"since the run has {steps} updates in {epochs:g} epochs"
        yield _noted(_in_updates(log, steps / epochs), source)
    guessed, is_settled = with_best_guess(log)
    if is_settled or not steps:
        yield guessed
    spacing, last = _epochs_per_row(log), float(log.steps[-1])
    sizes = [interval / spacing for interval in _USUAL_INTERVALS]
    if steps:
        fewest = max(math.ceil(last - spacing / 2), 1)
        source = f"assuming that the run ends with epoch {fewest}"
        yield _noted(_in_updates(log, steps / fewest), source)
        sizes += [steps / count for count in range(fewest + 1, fewest + _MOST_EPOCHS_TRIED)]
        sizes = [
            size
            for size in [steps / max(last, spacing), *sizes]
            if size * last <= steps + size * spacing
        ]
    source = "since the rates then follow the schedule; a wrong speed would look the same"
    for size_tried in sizes:
        if size_tried * spacing > 1 / 2:
            converted = _in_updates(log, size_tried)
            if not steps:
                converted = _roughly_as_long(converted, log)
            yield _noted(converted, source)
