"""From a ranking to the peak to use: pick the runs that can be compared, and ask `choose_peak`."""

import math
from typing import NamedTuple

import numpy as np

from lrkit.comparing.ranking import RankedRun, Ranking, RunStatus, same
from lrkit.comparing.summary import RunSummary
from lrkit.errors import ScheduleError
from lrkit.forecast.peak import PeakChoice, SweepRun, choose_in
from lrkit.logs.diagnose import keeps_shape

# Two runs have the same shape if their rates, as shares of the peak, agree this closely. A linear
# and a cosine decay differ by 0.1.
SAME_SHAPE = 0.07
SAME_WARMUP, UNSEEN = 0.25, 0.005  # warmups may differ by this share of their length, or of the run


class Advice(NamedTuple):
    """The choice, if there is one, with the runs that it rests on."""

    choice: PeakChoice | None
    trials: list[SweepRun]
    unit: str
    notes: list[str]


def advise(ranking: Ranking, steps: int | None) -> Advice:
    """The peak for a run of `steps`, or by default for one as long as the sweep's longest."""
    usable = [row for row in ranking.rows if row.rank and _ran_as_meant(row)]
    diverged, notes = _too_high(ranking.rows)
    peaks = [row.summary.peak for row in ranking.rows if row.summary and row.summary.peak > 0]
    if not peaks or same(min(peaks), max(peaks)):
        notes = []
        if steps and peaks:
            notes.append(
                "The runs share their peak, so none is chosen. For the loss of a longer run at "
                "that peak, use `lrkit forecast`."
            )
        return Advice(None, [], "", notes)

    # The shape and the settings are those of the best run that has been tried at another peak too.
    for rows in _sweeps(usable):
        runs = [row.summary for row in rows if row.summary]
        trials = [
            SweepRun(run.peak, run.length, row.final_loss)
            for run, row in zip(runs, rows, strict=True)
        ]
        trials += [
            SweepRun(row.summary.peak, _meant_length(row.summary, runs), math.nan)
            for row in diverged
            if row.summary and _is_same_setup(row, rows[0])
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
                f"The peak is chosen from the runs with the shape and the settings of "
                f"{rows[0].name}: {len(rows)} of {len(usable)}. The others may need another."
            )
        return Advice(choice, trials, runs[0].unit, notes)
    reason = "No peak is chosen: no two finished runs differ in their peak alone."
    return Advice(None, [], "", [*notes, reason])


def _too_high(rows: list[RankedRun]) -> tuple[list[RankedRun], list[str]]:
    """The runs that diverged because of their peak, and a note on those that cannot have."""
    alive = [row for row in rows if row.loss and row.status is not RunStatus.DIVERGED]
    diverged, others = [], []
    for row in rows:
        if row.status is RunStatus.DIVERGED and row.summary and row.peak:
            if any(_outlives(other, row) for other in alive):
                others.append(row.name)
            elif row.summary.peak_is_known:
                diverged.append(row)
    if not others:
        return diverged, []
    return diverged, [
        "A run with as high a peak trained, so the peak is not blamed for the divergence of "
        f"{', '.join(others)}."
    ]


def _outlives(alive: RankedRun, diverged: RankedRun) -> bool:
    one, other = alive.summary, diverged.summary
    assert one and other
    is_as_high = one.peak > other.peak or same(one.peak, other.peak)
    return is_as_high and _is_same_setup(alive, diverged) and one.ends_near(other.reached)


def _ran_as_meant(row: RankedRun) -> bool:
    if row.summary is None or row.summary.peak <= 0 or not row.summary.peak_is_known:
        return False
    return all(map(keeps_shape, row.summary.findings))


def _sweeps(rows: list[RankedRun]) -> list[list[RankedRun]]:
    """The rows in groups that differ only in their peak, length and seed, in the rows' order."""
    groups: list[list[RankedRun]] = []
    for row in rows:
        for group in groups:
            if _is_same_setup(row, group[0]) and _is_same_shape(row, group[0]):
                group.append(row)
                break
        else:
            groups.append([row])
    return groups


def _is_same_setup(one: RankedRun, other: RankedRun) -> bool:
    assert one.summary and other.summary
    return one.summary.unit == other.summary.unit and one.settings == other.settings


def _is_same_shape(one: RankedRun, other: RankedRun) -> bool:
    """A warmup is the same if it has the same length, or the same share of its run."""
    a, b = one.summary, other.summary
    assert a and b
    has_same_warmup = any(
        math.isclose(a.warmup, warmup, rel_tol=SAME_WARMUP, abs_tol=a.interval + UNSEEN * a.length)
        for warmup in (b.warmup, b.warmup * a.length / b.length)
    )
    return has_same_warmup and bool(np.abs(a.shape - b.shape).max() <= SAME_SHAPE)


def _meant_length(diverged: RunSummary, finished: list[RunSummary]) -> float:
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
