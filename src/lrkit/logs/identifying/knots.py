"""Straight lines through a log that no preset explains."""

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.identifying.answer import Answer
from lrkit.logs.rows import SMALL, Rows

MAX_KNOTS = 60
_MAX_ROWS = 20_000


def knots(rows: Rows, steps: int) -> Answer:
    """Add the row that the lines miss most, until they miss none by much."""
    every = -(-len(rows) // _MAX_ROWS)
    telling = np.searchsorted(rows.steps, rows.sample.steps)
    rows = rows[np.union1d(np.arange(0, len(rows), every), telling)]
    at, rates = np.maximum(np.rint(rows.steps + rows.offsets[0]), 0), rows.rates
    chosen = sorted({0, len(rows) - 1})
    while len(chosen) < MAX_KNOTS:
        errors = np.abs(np.interp(at, at[chosen], rates[chosen]) - rates) - rows.slack
        errors[chosen] = 0
        if errors.max() <= SMALL / 2 * rows.top:
            break
        chosen = sorted([*chosen, int(errors.argmax())])
    points = [[int(at[i]), float(f"{rates[i]:.4g}")] for i in chosen]
    answer = Answer.of({"type": "knots", "points": points}, max(steps, at[-1]))
    if answer is None:
        raise ScheduleError(f"The log's steps go up to {rows.last:g}. Is that a count of updates?")
    return answer
