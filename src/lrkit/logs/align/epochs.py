"""What a log states of its epochs and its length, and rows that stand for whole epochs."""

from dataclasses import replace

import numpy as np

from lrkit.logs.fitting.roundness import roundest
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.log import Floats, Log

_DECIMALS = (2, 3, 4)  # to which trainers round their epoch
_RAGGED_UPDATES = 2  # an epoch may count batches, which do not make whole updates
_CLOSE_ENOUGH = 0.005  # of an epoch's size: a length that is off by this much is no finding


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
        return _from_fractions(log.steps, epochs)
    last_rows = np.flatnonzero(np.diff(epochs) > 0)
    done = epochs[last_rows + 1] - min(epochs[0], 1)
    if not len(last_rows) or not done.all():
        return None
    low = (log.steps[last_rows] / done).max()
    high = ((log.steps[last_rows + 1] + 1) / done).min()
    return float(roundest(low, high)) if 0 < low <= high else None


def _from_fractions(steps: Floats, epochs: Floats) -> float | None:
    """None unless the epochs keep pace with the steps, and have digits enough to settle it."""
    decimals = next((d for d in _DECIMALS if np.allclose(epochs, epochs.round(d), 1e-6, 0)), None)
    rounding = 0 if decimals is None else 10.0**-decimals / 2
    is_telling = epochs > 2 * rounding
    steps, epochs = steps[is_telling], epochs[is_telling]
    if not len(steps) or steps[-1] <= 0:
        return None
    low, high = (steps / (epochs + rounding)).max(), (steps / (epochs - rounding)).min()
    size = float(steps[-1] / epochs[-1])
    if low <= high:
        size = float(np.clip(size, low, high))
    room = 4 * rounding + _RAGGED_UPDATES / size + _CLOSE_ENOUGH * epochs
    keeps_pace = (np.abs(steps / size - epochs) <= room).all()
    return size if keeps_pace and high - low <= max(1, _CLOSE_ENOUGH * size) else None


def is_in_first_epoch(log: Log) -> bool:
    """Whether the log begins with the run, and says of every row that it is in the first epoch."""
    if log.epochs is None or log.steps[0] > 2 * Rows.of(log).interval:
        return False
    return log.epochs[0] in (0, 1) and bool((log.epochs == log.epochs[0]).all())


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


def rows_in_epochs(rows: Rows, steps_per_epoch: float) -> Rows:
    """Rows that stand for whole epochs, at the updates where those start."""
    # An epoch's row may hold its first rate, its last, their mean, or the next epoch's first.
    within = (0, steps_per_epoch - 1, steps_per_epoch, (steps_per_epoch - 1) / 2)
    # Epochs may be counted from 0 or from 1.
    offsets = [offset - early for early in (0, steps_per_epoch) for offset in within]
    return replace(rows, steps=rows.steps * steps_per_epoch, offsets=tuple(dict.fromkeys(offsets)))
