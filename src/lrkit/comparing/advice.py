"""From a ranking to the peak to use: pick the runs that can be compared, and ask `choose_peak`."""

import math
from typing import NamedTuple

import numpy as np

from lrkit.comparing.ranking import Ranking, Row, Status, same
from lrkit.comparing.summary import Summary
from lrkit.errors import ScheduleError
from lrkit.forecast.peak import PeakChoice, choose_in
from lrkit.logs.log import Floats

# Two runs have the same shape if their rates, as shares of the peak, agree this closely at these
# shares of the time after the warmup. A linear and a cosine decay differ by 0.1.
SHAPE_TIMES, SAME_SHAPE = np.array([0.25, 0.5, 0.75, 0.9, 1]), 0.07
AT_PEAK = 0.99  # the warmup is over at the first rate above this share of the highest
# A run with one of these findings still shows what its logged peak is worth.
HARMLESS_FINDINGS = ("lagging", "wrong-peak")


class Trial(NamedTuple):
    """A run of the sweep, as `choose_peak` takes it. The loss is NaN if it diverged."""

    peak: float
    steps: float
    loss: float


class Advice(NamedTuple):
    """The choice, if there is one, with the runs that it rests on."""

    choice: PeakChoice | None
    trials: list[Trial]
    unit: str
    notes: list[str]


def advise(ranking: Ranking, steps: int | None) -> Advice:
    """The peak for a run of `steps`, or by default for one as long as the sweep's longest."""
    usable = [row for row in ranking.rows if row.rank and _ran_as_meant(row)]
    diverged, notes = _too_high(ranking.rows)
    peaks = [row.run.peak for row in ranking.rows if row.run and row.run.peak > 0]
    if not peaks or same(min(peaks), max(peaks)):
        notes = []
        if steps:
            notes.append(
                "The runs share their peak, so none is chosen. For the loss of a longer run at "
                "that peak, use `lrkit forecast`."
            )
        return Advice(None, [], "", notes)

    # The shape is that of the best run that has been tried at another peak too.
    for rows in _by_shape(usable):
        runs = [row.run for row in rows if row.run]
        trials = [
            Trial(run.peak, run.length, row.final_loss) for run, row in zip(runs, rows, strict=True)
        ]
        trials += [
            Trial(run.peak, _meant_length(run, runs), math.nan)
            for run in diverged
            if run.unit == runs[0].unit
        ]
        try:
            choice = choose_in(
                runs[0].unit, trials, steps or round(max(run.length for run in runs))
            )
        except ScheduleError:  # no two of these runs differ in their peak alone
            continue
        if steps and runs[0].unit == "epoch":
            notes.append("These logs count epochs, and so --steps does too.")
        if len(rows) < len(usable):
            notes.append(
                f"The peak is chosen from the runs with the shape of {rows[0].name}: "
                f"{len(rows)} of {len(usable)}. Another shape has another best peak."
            )
        return Advice(choice, trials, runs[0].unit, notes)
    reason = "No peak is chosen: no two finished runs differ in their peak alone."
    return Advice(None, [], "", [*notes, reason])


def _too_high(rows: list[Row]) -> tuple[list[Summary], list[str]]:
    """The runs that diverged because of their peak, and a note on those that cannot have."""
    alive = [row.run for row in rows if row.run and row.loss and row.status is not Status.DIVERGED]
    diverged, others = [], []
    for row in rows:
        if row.status is Status.DIVERGED and (run := row.run):
            if any(_outlives(other, run) for other in alive):
                others.append(row.name)
            elif run.peak_is_known:
                diverged.append(run)
    if not others:
        return diverged, []
    return diverged, [
        "A run with as high a peak trained, so the peak is not blamed for the divergence of "
        f"{', '.join(others)}."
    ]


def _outlives(alive: Summary, diverged: Summary) -> bool:
    is_as_high = alive.peak > diverged.peak or same(alive.peak, diverged.peak)
    return is_as_high and alive.unit == diverged.unit and alive.ends_near(diverged.reached)


def _ran_as_meant(row: Row) -> bool:
    if row.run is None or row.run.peak <= 0 or not row.run.peak_is_known:
        return False
    findings = row.run.report.findings if row.run.report else []
    return all(finding.code in HARMLESS_FINDINGS for finding in findings)


def _by_shape(rows: list[Row]) -> list[list[Row]]:
    """The rows in groups of one shape and one unit. Both keep the order of the rows."""
    groups: list[tuple[str, Floats, list[Row]]] = []
    for row, run in ((row, row.run) for row in rows if row.run):
        shape = _shape(run)
        for unit, first_shape, members in groups:
            if unit == run.unit and np.abs(shape - first_shape).max() <= SAME_SHAPE:
                members.append(row)
                break
        else:
            groups.append((run.unit, shape, [row]))
    return [members for _, _, members in groups]


def _shape(run: Summary) -> Floats:
    """The identified rate at `SHAPE_TIMES`, as a share of the peak."""
    curve = run.identified.schedule.over(run.identified.steps)
    positions = np.linspace(0, run.length - 1, len(run.rates)).clip(0)
    rates = curve(positions)
    warmup = positions[np.argmax(rates >= AT_PEAK * rates.max())]
    return np.asarray(curve(warmup + SHAPE_TIMES * (positions[-1] - warmup)) / run.peak)


def _meant_length(diverged: Summary, finished: list[Summary]) -> float:
    """The sweep's length that a diverged run belongs to. Such a run is often stopped early."""
    lengths = sorted(run.length for run in finished)
    at_least = diverged.planned if diverged.plan_is_stated else diverged.reached
    for wanted in (diverged.planned, at_least):
        if matches := [length for length in lengths if same(length, wanted)]:
            return matches[0]
    peaks = [run.peak for run in finished]
    if same(min(peaks), max(peaks)):  # nothing else says that these runs are a sweep
        return at_least
    return next((length for length in lengths if length > at_least), at_least)
