"""Alignments for a run that lacks a size. No finding rests on the one that stands in for it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lrkit.config import Config
from lrkit.errors import MissingArgument, ScheduleError, typed
from lrkit.logs.align.alignment import Alignment, Sizes, StatedRun
from lrkit.logs.align.epochs import is_in_first_epoch
from lrkit.logs.align.search import NO_FIT, align, best_of
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.log import Log
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit
from lrkit.schedule.timeline import Timeline

_FAR = 1000  # times the log's own length: a run so long shows what does not depend on the length
_FEWEST_ROWS = 3
_ROW_FIELDS = ("steps", "rates", "resolution", "epochs", "skipped")


def align_as_finished(
    log: Log, config: Config, stated: StatedRun, missing: MissingArgument
) -> Alignment | None:
    """For a run that lacks a size: the alignment of a finished run, if the rows follow it."""
    if len(log.steps) < _FEWEST_ROWS:
        return None
    ways = []
    for sizes in _sizes_if_finished(log, missing.argument, stated.sizes):
        ((keyword, value),) = sizes.items()
        with suppress(ScheduleError):
            way = align(log, config, stated.beside(sizes)).noted(
                f"The run does not state its {keyword}. The log follows the schedule with "
                f"{typed(keyword, value)}, so that is assumed."
            )
            if way.intended and not way.intended.warnings:  # such as that a phase is cut short
                ways.append(replace(way, is_assumed=True))
    if not ways:
        return None
    best, best_grade = best_of(ways)
    return None if best_grade == NO_FIT else best


def align_start(log: Log, config: Config, stated: StatedRun) -> Alignment | None:
    """For a run that lacks a size: the first rows, if that size has no bearing on them.

    Those are the rows of a warmup, whatever the run's length, or those of the first epoch,
    whatever its size.
    """
    if log.unit != "step":
        return None
    is_first_epoch = is_in_first_epoch(log) and "steps_per_epoch" not in stated.sizes
    keyword = "steps_per_epoch" if is_first_epoch and _needs_epoch(config) else "steps"

    def with_size(size: float) -> tuple[Alignment, IntendedCurve]:
        way = align(log, config, stated.beside({keyword: math.ceil(size) + 2}))
        assert way.intended is not None
        return way, way.intended

    last = float(log.steps[-1])
    try:
        way, long = with_size(_FAR * (last + 1))
        _, short = with_size(max(last, long.warmup))
    except ScheduleError:
        return None
    updates = way.rows(log).steps + 1  # a row may hold the next update's rate
    agree = np.isclose(long.rate(updates), short.rate(updates), rtol=1e-13, atol=0)
    if keyword == "steps":
        agree &= updates <= long.warmup
    count = int(np.append(agree, False).argmin())
    if count < min(_FEWEST_ROWS, len(log.steps)):
        return None
    note = (
        f"The run does not state its {keyword}, so only the rows that do not depend on that are "
        f"compared: those up to step {log.steps[count - 1]:.12g}."
    )
    start = replace(way, log=_first_rows(way.log, count), is_assumed=True, is_start=True)
    return start.noted(note)


def _needs_epoch(config: Config) -> bool:
    return bool(config.epochs) or uses_unit(config.schedule, units.EPOCHS)


def _first_rows(log: Log, count: int) -> Log:
    if count == len(log.steps):
        return log
    arrays = {name: getattr(log, name) for name in _ROW_FIELDS}
    cut: dict[str, Any] = {key: rows[:count] for key, rows in arrays.items() if rows is not None}
    return replace(log, other_rates=(), **cut)


def _sizes_if_finished(log: Log, keyword: str, run: Sizes) -> Iterator[Sizes]:
    """Keywords to add to a run that lacks one.

    Args:
        log: The run's log.
        keyword: What the schedule needs, such as "steps_per_epoch".
        run: What is known of the run.
    """
    if log.unit != "step":
        return
    # If the run finished, its last row lies at its end, in a log that counts from 1 or from 0.
    last = int(log.steps[-1])
    lengths = [log.total_steps] if log.total_steps else [max(last, 1), last + 1]
    if keyword in (unit.size_keyword for unit in units.UNITS.values() if unit.is_axis):
        total = Timeline.of(**run).total
        yield from ({keyword: float(total / length)} for length in lengths if total)
        return
    yield from ({units.UPDATES.length_keyword: length} for length in lengths)
    if keyword == units.EPOCHS.size_keyword:
        yield from ({keyword: size} for size in _stair_widths(log))


def _stair_widths(log: Log) -> list[int]:
    """How far apart the rate's changes lie, which is an epoch if it is stepped once in each."""
    changes = log.steps[np.flatnonzero(np.diff(log.rates)) + 1]
    if len(changes) < 2:
        return []
    return [max(round((changes[-1] - changes[0]) / (len(changes) - 1)), 1)]
