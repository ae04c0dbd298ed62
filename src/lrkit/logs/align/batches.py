"""Logs whose steps count batches, several of which make one update."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrkit.logs.fitting.rows import Rows
from lrkit.logs.log import Floats, Log

_MOST_BATCHES_TRIED = 32  # per update; this bounds the time that trying each remainder takes


class Accumulation(NamedTuple):
    """How a loop counts its batches.

    Args:
        batches: How many of the log's steps make one update.
        shift: What to add to a step for the number of batches before its own.
        spare: The batches of an epoch, less `batches` for each of its updates.
        first_epoch: The number that the log gives to the run's first epoch.
    """

    batches: int = 1
    shift: float = 0
    spare: int = 0
    first_epoch: int = 0

    def rows(self, log: Log) -> Rows:
        """The log's rows, at the updates that their batches belong to."""
        rows = Rows.of(log)
        counted: Floats = rows.steps + self.shift
        if self.spare and log.epochs is not None:
            counted = counted - (log.epochs - self.first_epoch) * self.spare
        updates = np.maximum.accumulate(counted // self.batches)
        error = rows.position_error / self.batches
        return replace(rows, steps=updates, offsets=(0, -1, 1), position_error=error)


def accumulations(log: Log, batches: int) -> Iterator[Accumulation]:
    """The ways in which a loop may count so many batches for an update, the likeliest first."""
    for spare, first_epoch in [(0, 0), *_remainders(log.epochs, batches)]:
        for shift in dict.fromkeys([*log.offsets, -1, 0, 1]):
            yield Accumulation(batches, shift, spare, first_epoch)


def _remainders(epochs: Floats | None, batches: int) -> Iterator[tuple[int, int]]:
    """The spare batches and the first epoch of a loop that accumulates anew in each epoch.

    Some loops make no update of an epoch's last batches, or of its first. Others make an update
    of too few. The log seldom gives the epoch's exact length, so every remainder is tried.
    """
    if epochs is None or batches > _MOST_BATCHES_TRIED:
        return
    if not np.isfinite(epochs).all() or (epochs % 1).any() or epochs[0] == epochs[-1]:
        return
    for first_epoch in range(min(int(epochs[0]), 1) + 1):
        for spare in [*range(1, batches + 1), *range(1 - batches, 0)]:
            yield spare, first_epoch
