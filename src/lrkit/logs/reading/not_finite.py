"""NaN in a log: where it stands for a ruined number, and where 0 stands for it."""

from dataclasses import replace

import numpy as np

from lrkit.logs.log import Indices, Series
from lrkit.logs.reading.step_index import OrderedRows, StepIndex
from lrkit.logs.reading.table import Column

_NEAR_ZERO = 0.02  # a real loss is below this, or this share of its start, before it is 0
_ROWS_BEFORE = 3
_JUMP = 2  # times the usual move from row to row, which for a rounded loss is its last digit


def rate_rows(rate: Column, index: StepIndex, placed: OrderedRows) -> Indices:
    """The rows of the run whose rate is NaN or infinite, less those that a resume has replaced."""
    is_ruined, is_nan = np.isinf(rate.values), np.isnan(rate.values)
    if not (is_ruined.any() or is_nan.any()):
        return rate.rows[:0]
    positions = index.at(rate.rows)
    if index.is_free_text:
        is_ruined |= is_nan
    else:
        # A table may fill empty cells with NaN. Those come in gaps, and a ruined rate stays so.
        numbers = np.flatnonzero(~is_nan)
        end = numbers[-1] + 1
        beyond = np.unique(positions[end:][positions[end:] > positions[end - 1]])
        is_ruined[end:] = len(beyond) > np.diff(numbers, prepend=-1).max()
    rows, positions = rate.rows[is_ruined], positions[is_ruined]
    by_row = np.argsort(placed.rows)
    following = np.append(placed.steps[by_row], np.inf)[np.searchsorted(placed.rows[by_row], rows)]
    return rows[(rows >= placed.launch_rows[0]) & (following > positions)]


def with_nans_restored(loss: Series) -> Series:
    """The loss with NaN for the zeros that it ends in, if it jumped to them.

    transformers logs 0 in place of NaN, and its rows may come in any format.
    """
    if not len(loss.values) or loss.values[-1] != 0 or not loss.values.any():
        return loss
    before = loss.values[: np.flatnonzero(loss.values)[-1] + 1]
    known = before[np.isfinite(before)]
    if not len(known) or (known < 0).any():  # a policy's loss wanders around 0
        return loss
    moves = np.abs(np.diff(known))
    usual = np.median(moves[moves > 0]) if moves.any() else 0
    if np.median(known[-_ROWS_BEFORE:]) < max(_NEAR_ZERO * max(known[0], 1), _JUMP * usual):
        return loss
    return replace(loss, values=np.append(before, loss.values[len(before) :] * np.nan))
