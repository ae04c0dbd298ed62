"""Another tool's config as a log with one row for each epoch sees it.

A tool may decay by the epoch and warm up by the batch, as YOLO does. The rate at the end of an
epoch then depends on the number of batches in it, which neither the config nor the log may state.
"""

from __future__ import annotations

import math

import numpy as np

from lrkit.config import Config, ported
from lrkit.errors import ScheduleError, option
from lrkit.logs import positions
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.log import Log
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve, uses_unit
from lrkit.schedule.timeline import Timeline

_LARGEST_EPOCH = 20_000  # updates; larger epochs give the same rates to four digits
_SIZES_PER_ROUND = 14


def seen_by_epoch(log: Log, config: Config) -> tuple[Config, list[str]]:
    """The config with a schedule whose positions are the log's epochs, and a note that says so.

    It comes back unchanged if the log counts steps, or if the size of an epoch does not matter.
    """
    is_by_epoch = log.unit == "epoch" and not log.fractional_epochs
    is_tools = config.schedule._kind == "ported" and uses_unit(config.schedule, units.EPOCHS)
    if not (is_by_epoch and is_tools and config.epochs):
        return config, []
    search = _Search(Rows.of(log).sample, config.schedule, config.epochs)
    if stated := positions.stated_steps_per_epoch(log):
        size = max(round(stated), 1)
        note = f"An epoch is taken from the log: {size} updates."
    else:
        size = search.best_size()
        note = (
            "The curve depends on the updates in an epoch, so their number is fitted to the log. "
            f"To have it checked, pass {option('steps_per_epoch')}."
        )
    if size == 1 or search.error(size) >= search.error(1):
        return config, []
    return config._replace(schedule=search.schedule(size)), [note]


class _Search:
    """Finds the size of an epoch with which a schedule comes closest to the rows."""

    def __init__(self, rows: Rows, schedule: Schedule, epochs: float) -> None:
        self._rows, self._schedule, self._epochs = rows, schedule, epochs
        self._errors: dict[int, float] = {}

    def schedule(self, size: int) -> Schedule:
        """The rate of each epoch's last update."""
        if size == 1:
            return self._schedule
        in_updates = ported.for_run(self._schedule, math.ceil(self._epochs * size))
        return in_updates.shift(size - 1).stretch(1 / size)

    def best_size(self) -> int:
        """Narrow a geometric grid down to whole numbers."""
        if self.error(1) == 0:
            return 1
        low, high = 1, _LARGEST_EPOCH
        while True:
            sizes = (
                np.unique(np.geomspace(low, high, _SIZES_PER_ROUND).round()).astype(int).tolist()
            )
            best = min(range(len(sizes)), key=lambda index: self.error(sizes[index]))
            if len(sizes) < _SIZES_PER_ROUND or self.error(sizes[best]) == 0:
                return int(sizes[best])
            low, high = sizes[max(best - 1, 0)], sizes[min(best + 1, len(sizes) - 1)]

    def error(self, size: int) -> float:
        """How far the rows lie from the curve beyond their rounding, at the best peak."""
        if size not in self._errors:
            try:
                self._errors[size] = self._error(self.schedule(size))
            except ScheduleError:  # the tool cannot run with epochs of this size
                self._errors[size] = math.inf
        return self._errors[size]

    def _error(self, schedule: Schedule) -> float:
        rows, run = self._rows, Timeline.of(epochs=self._epochs, steps_per_epoch=1)
        curve, _ = resolve(schedule, run, rows.top or 1.0, "lr")
        errors = []
        for offset in rows.offsets:
            rates = rows.predicted(curve, offset)
            scale = rates @ rows.rates / (rates @ rates or 1.0)
            errors.append(np.maximum(np.abs(scale * rates - rows.rates) - rows.slack, 0).sum())
        return float(min(errors))
