"""Another tool's config as a log with one row for each epoch sees it.

A tool may decay by the epoch and warm up by the batch, as YOLO does. The rate at the end of an
epoch then depends on the number of batches in it, which neither the config nor the log may state.
"""

from __future__ import annotations

import math

import numpy as np

from lrkit.config import Config, in_run, ported
from lrkit.errors import ScheduleError, option
from lrkit.logs.align.epochs import stated_steps_per_epoch
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.log import Log
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve, uses_unit
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Timeline

_LARGEST_EPOCH = 20_000  # updates; larger epochs give the same rates to four digits
_SIZES_PER_ROUND = 14
# Each size up to this is tried. Neighbouring ones give such different curves that a grid misleads.
_SMALL_EPOCH = 12


def seen_by_epoch(log: Log, config: Config) -> tuple[Config, list[str]]:
    """The config with a schedule whose positions are the log's epochs, and a note that says so.

    It comes back unchanged if the size of an epoch does not matter.
    """
    is_tools = config.schedule._kind == "ported" and uses_unit(config.schedule, units.EPOCHS)
    if not (is_tools and config.epochs):
        return config, []
    rows = Rows.of(log).sample
    # Inside a warmup, a larger epoch looks like a higher peak. So the stated peak is tried first.
    search = _EpochSizes(rows, config.schedule, config.epochs, fits_peak=False)
    if config.schedule._plan.peak is None or not search.is_followed():
        search = _EpochSizes(rows, config.schedule, config.epochs, fits_peak=True)
    if stated := stated_steps_per_epoch(log):
        size = max(round(stated), 1)
        note = f"An epoch is taken from the log: {size} updates."
    else:
        size = search.best_size()
        note = (
            "The curve depends on the updates in an epoch, so their number is fitted to the log. "
            f"To have it checked, pass {option('steps_per_epoch')}."
        )
    if search.error(size) >= search.error(2 if size == 1 else 1):
        return config, []
    ignored = in_run(config, math.ceil(config.epochs * size)).ignored
    return config._replace(schedule=search.schedule(size), ignored=ignored), [note]


class _EpochSizes:
    """Finds the size of an epoch with which a schedule comes closest to the rows."""

    def __init__(self, rows: Rows, schedule: Schedule, epochs: float, fits_peak: bool) -> None:
        self._rows, self._schedule, self._epochs = rows, schedule, epochs
        self._fits_peak = fits_peak
        self._errors: dict[int, float] = {}

    def schedule(self, size: int) -> Schedule:
        """The rate of each epoch's last update."""
        if size == 1:
            return self._schedule
        in_updates = ported.for_run(self._schedule, math.ceil(self._epochs * size))
        return in_updates.shift(size - 1).stretch(1 / size)

    def best_size(self) -> int:
        small = range(1, _SMALL_EPOCH + 1)
        if exact := next((size for size in small if self.error(size) == 0), None):
            return exact
        return min(*small, self._best_on_grid(), key=self.error)

    def _best_on_grid(self) -> int:
        """Narrow a geometric grid down to whole numbers."""
        low, high = 1, _LARGEST_EPOCH
        while True:
            sizes = (
                np.unique(np.geomspace(low, high, _SIZES_PER_ROUND).round()).astype(int).tolist()
            )
            best = min(range(len(sizes)), key=lambda index: self.error(sizes[index]))
            if len(sizes) < _SIZES_PER_ROUND or self.error(sizes[best]) == 0:
                return int(sizes[best])
            low, high = sizes[max(best - 1, 0)], sizes[min(best + 1, len(sizes) - 1)]

    def is_followed(self) -> bool:
        """Whether the rows follow the curve of the best size."""
        size = self.best_size()
        return math.isfinite(self.error(size)) and self._rows.match(self._curve(size)) is not None

    def error(self, size: int) -> float:
        """How far the rows lie from the curve beyond their rounding."""
        if size not in self._errors:
            try:
                self._errors[size] = self._error(self._curve(size))
            except ScheduleError:  # the tool cannot run with epochs of this size
                self._errors[size] = math.inf
        return self._errors[size]

    def _curve(self, size: int) -> Curve:
        run = Timeline.of(epochs=self._epochs, steps_per_epoch=1)
        return resolve(self.schedule(size), run, self._rows.top or 1.0, "lr")[0]

    def _error(self, curve: Curve) -> float:
        rows, errors = self._rows, []
        for offset in rows.offsets:
            rates = rows.predicted(curve, offset)
            if self._fits_peak and rates.any():
                rates = rates * (rates @ rows.rates) / (rates @ rates)
            errors.append(np.maximum(np.abs(rates - rows.rates) - rows.slack, 0).sum())
        return float(min(errors))
