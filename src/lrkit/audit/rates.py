"""Rates that were seen or foreseen, as a `Log`, and as an `Observation`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from lrkit.audit.probe.evidence import Row
from lrkit.audit.probe.rate_log import column_name
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.live import LiveRun
from lrkit.logs.log import Conventions, Floats, Log, Series
from lrkit.logs.observation import Observation
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Timeline

# Each group costs the rules a fit, and layer-wise decay makes hundreds that differ only in scale.
MOST_JUDGED_GROUPS = 8
# A scheduler that multiplies the rate before gathers rounding errors, up to this share of it.
_FLOAT64_ERROR = 1e-10
_FLOAT32_ERROR = float(np.finfo(np.float32).eps)
_SAME_SHAPE = 1e-6  # groups are alike if they differ by no more than this, as shares of their peaks


def table_of(rows: Sequence[Row]) -> tuple[Floats, Floats]:
    """The positions, and a column of rates for each group. One that was added later has NaN."""
    table = np.full((len(rows), max((len(rates) for _, rates in rows), default=1)), np.nan)
    for i, (_, rates) in enumerate(rows):
        table[i, : len(rates)] = rates
    return np.array([position for position, _ in rows], dtype=np.float64), table


def as_log(
    steps: Floats,
    table: Floats,
    source: str,
    unit: Literal["step", "epoch"] = "step",
    notes: Sequence[str] = (),
) -> Log:
    """The log of a table of rates. As in a file, the largest group that moves is its `rates`."""
    columns = [_series(column_name(i), steps, table[:, i]) for i in range(table.shape[1])]
    main = max(columns, key=lambda each: (_moves(each), len(each.steps), _peak(each)))
    assert main.resolution is not None
    return Log(
        steps=main.steps,
        rates=main.values,
        loss_steps=np.empty(0),
        losses=np.empty(0),
        columns={"step": "step", "lr": main.name},
        source=source,
        unit=unit,
        offsets=(0, 1, -1),  # a loop may step its scheduler first, or count from 1
        resolution=main.resolution,
        notes=tuple(notes),
        other_rates=tuple(each for each in columns if each is not main and len(each.steps)),
        habits=Conventions(offsets=(0, 1, -1)),
    )


def _series(name: str, steps: Floats, rates: Floats) -> Series:
    known = np.isfinite(rates)
    values = rates[known]
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(values, values.astype(np.float32))
    error = _FLOAT32_ERROR if is_float32 else _FLOAT64_ERROR
    return Series(name, steps[known], values, error * np.abs(values))


def _moves(series: Series) -> bool:
    return len(series.values) > 0 and bool(np.ptp(series.values) > 0)


def _peak(series: Series) -> float:
    return float(np.abs(series.values).max(initial=0))


def _fewer_groups(log: Log) -> Log:
    """The log with its first groups, and of the later ones those that have a shape of their own."""
    kept = list(log.other_rates[:MOST_JUDGED_GROUPS])
    for series in log.other_rates[MOST_JUDGED_GROUPS:]:
        if len(kept) < 2 * MOST_JUDGED_GROUPS and not any(_alike(series, each) for each in kept):
            kept.append(series)
    return replace(log, other_rates=tuple(kept))


def _alike(a: Series, b: Series) -> bool:
    one, other = (each.values / (_peak(each) or 1) for each in (a, b))
    return len(one) == len(other) and np.allclose(one, other, rtol=0, atol=_SAME_SHAPE)


def observed(
    rows: Sequence[Row],
    expect: Schedule | None = None,
    steps: int | None = None,
    peak: float | None = None,
    steps_per_epoch: float | None = None,
    **facts: Any,
) -> tuple[Log, Observation]:
    """The log of a live run's rows, and the observation of it.

    Args:
        rows: The rates of its updates.
        expect: The schedule that is meant.
        steps: The run's planned length. `MissingArgument` is raised if `expect` needs it.
        peak: The peak, for a schedule that has none.
        steps_per_epoch: The updates in an epoch.
        facts: The other attributes of the `Observation`, such as `live`.
    """
    positions, table = table_of(rows)
    log = as_log(positions, table, source="optimizer")
    run = Timeline.of(steps=steps, steps_per_epoch=steps_per_epoch)
    not_finite = (position for position, rates in rows if not all(map(math.isfinite, rates)))
    facts = {
        "intended": None if expect is None else IntendedCurve.of(expect, run, peak),
        "peak": peak if expect is None else None,
        "steps": steps,
        "epoch": steps_per_epoch,
        "first_not_finite": next(not_finite, None),
        "live": LiveRun(),
    } | facts
    if not len(log.steps):
        return log, Observation({}, **facts)
    return log, Observation.of(_fewer_groups(log), **facts)
