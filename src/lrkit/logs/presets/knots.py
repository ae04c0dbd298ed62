"""Straight lines through a log that no preset explains."""

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.presets.fit import Fit
from lrkit.schedule.base import resolve
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.timeline import Timeline

MAX_KNOTS = 60
_MOST_ROWS = 20_000  # a longer log is thinned


def traced(rows: Rows, steps: int) -> Fit:
    """Add a knot at the row that the lines miss most, until they miss none noticeably."""
    evenly = np.arange(0, len(rows), len(rows) // _MOST_ROWS + 1)
    rows = rows[np.union1d(evenly, np.searchsorted(rows.steps, rows.sample.steps))]
    at, rates = np.maximum(np.rint(rows.steps + rows.offsets[0]), 0), rows.rates
    chosen = sorted({0, len(rows) - 1})
    while len(chosen) < MAX_KNOTS:
        errors = np.abs(np.interp(at, at[chosen], rates[chosen]) - rates) - rows.slack
        errors[chosen] = 0
        if errors.max() <= tuning.NEGLIGIBLE / 2 * rows.top:
            break
        chosen = sorted([*chosen, int(errors.argmax())])
    points = [[int(at[i]), float(f"{rates[i]:.4g}")] for i in chosen]
    steps = int(max(steps, at[-1]))
    try:
        schedule = from_dict({"type": "knots", "points": points})
        curve = resolve(schedule, Timeline.of(steps=steps), None, "lr")[0]
    except ScheduleError:
        raise ScheduleError(
            f"The log's steps go up to {rows.last:g}. Is that a count of updates?"
        ) from None
    return Fit(None, schedule, steps, curve)
