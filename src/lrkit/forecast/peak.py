"""Choose the peak of a long run from the final losses of a sweep of short ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np

from lrkit.errors import ScheduleError, shown
from lrkit.forecast.runs import as_length

MOST_RUNS = 100_000
SAME_VALUE = 1.02  # peaks or lengths within this ratio count as one; logs round both
ENOUGH_PEAKS = 3  # a best run with a neighbour on each side
DIVERGED_EXCESS = 0.25  # a loss this share above the best marks a peak as too high to train
NEXT_PEAK_FACTOR = 2  # how far beyond a sweep's edge the run to add lies

# The best peak goes as length^exponent. A sweep's own exponent is noisy, so it is pulled towards
# the usual one, as hard as if two more lengths, a factor of 5.7 apart, had shown that one.
USUAL_EXPONENT, USUAL_EXPONENT_WEIGHT = -0.15, 1.5
# How far the best peak may lie from the advice, in natural logarithms: at the sweep's own length,
# and for each factor of e by which the run is longer.
PEAK_DOUBT, EXPONENT_DOUBT = 0.5, 0.4
# After fewer updates than this, the best peak moves too erratically with the length to follow it.
SHORTEST_TO_FOLLOW = 10_000
FURTHEST_TRIED = 30  # times the sweep's length; advice for a longer run gets a note

# The best loss approaches its floor as length^-0.4. These were chosen on four public sweeps of
# language models.
LOSS_EXPONENT = 0.4
GAIN_DOUBT = 0.2  # the error of the forecast fall, as a share of it
RUN_DOUBT = 0.004  # the error of a length's best loss, as a share of it
MOST_GAIN = 0.15  # a fall of a larger share of the loss is not how one pass over data behaves


@dataclass(frozen=True)
class PeakChoice:
    """What `choose_peak` advises.

    Args:
        peak: The peak to train the long run with.
        loss: The final loss to expect of it, or None if the sweep cannot tell.
        error: How far that loss may be off, in either direction, or None if there is no loss.
        notes: Sentences on what the sweep leaves open, and on what to run next.
        steps: The length that the advice is for.
        peak_range: The lowest and highest that the best peak is likely to be. It is None if the
            best run is at the sweep's edge.
        run_to_add: In that case, the peak and the length of the run that would extend the sweep.
    """

    peak: float
    loss: float | None
    error: float | None
    notes: tuple[str, ...]
    steps: int
    peak_range: tuple[float, float] | None = None
    run_to_add: tuple[float, int] | None = None


class SweepRun(NamedTuple):
    """A run as `choose_peak` takes it."""

    peak: float
    steps: float
    loss: float  # not finite if the run diverged


class _Optimum(NamedTuple):
    """The best peak among the runs of one length."""

    steps: int
    peak: float
    loss: float
    tried: tuple[float, ...]  # the peaks, lowest first
    best_tried: float
    diverged_from: float  # the lowest peak that was too high, or infinity


def choose_peak(runs: Iterable[Sequence[Any]], steps: int | str) -> PeakChoice:
    """The peak for a run of `steps` updates, and the loss that it should reach.

    The runs must share their model, data, batch size and schedule shape. Three or more peaks at
    each of two lengths give a loss as well as a peak.

    The peak is that of the best run at the nearest length. It is moved along the sweep's trend only
    where that does better: if a loss can be forecast, and the sweep has runs of 10,000 updates.

    Args:
        runs: A `(peak, steps, final loss)` for each run. A run that diverged may have NaN or None
            for its loss. Runs with the same peak and length, such as seeds, are averaged.
        steps: The length of the run to plan, in the unit of the runs' own: 100000 or "100k".

    >>> from lrkit.forecast import choose_peak
    >>> short = [(1e-3, 5000, 3.56), (2e-3, 5000, 3.53), (4e-3, 5000, 3.55)]
    >>> longer = [(1e-3, 10_000, 3.43), (2e-3, 10_000, 3.41), (4e-3, 10_000, 3.44)]
    >>> choice = choose_peak(short + longer, "40k")
    >>> print(f"{choice.peak:.2g}, {choice.loss:.2f} ± {choice.error:.2f}")
    0.0015, 3.25 ± 0.04
    """
    return choose_in("step", runs, as_length(steps))


def choose_in(unit: str, runs: Iterable[Sequence[Any]], steps: int) -> PeakChoice:
    """As `choose_peak`, with notes that call the lengths by the name of `unit`."""
    optima, notes = _optima(_checked(runs), unit)
    # For a run longer than the sweep's, these are the longest runs.
    nearest = min(optima, key=lambda optimum: abs(math.log(steps / optimum.steps)))
    ratio = steps / nearest.steps
    highest_safe = _highest_safe_peak(optima, nearest)
    why_no_loss = _why_no_loss(optima, steps, unit)
    peak = nearest.best_tried
    if why_no_loss is None and nearest.steps * SAME_VALUE >= SHORTEST_TO_FOLLOW:
        peak = min(nearest.peak * ratio ** _exponent(optima), highest_safe)

    peak_range, run_to_add = None, None
    if nearest.best_tried in (nearest.tried[0], nearest.tried[-1]):
        run_to_add, note = _beyond_the_edge(nearest, unit)
        notes.append(note)
    else:
        factor = math.exp(math.hypot(PEAK_DOUBT, EXPONENT_DOUBT * math.log(ratio)))
        peak_range = peak / factor, min(peak * factor, max(nearest.diverged_from, peak))
    if nearest.best_tried == highest_safe and math.isfinite(nearest.diverged_from):
        notes.append(
            f"The next peak above the best, {nearest.diverged_from:.3g}, diverged or ended over "
            f"{DIVERGED_EXCESS:.0%} higher. A longer run can diverge at a peak that a short one "
            "survives, so watch its start."
        )
    if ratio > FURTHEST_TRIED:
        notes.append(
            f"The run is {ratio:,.0f} times as long as the sweep's, so this peak is only a guess."
        )

    loss, error = None, None
    if why_no_loss:
        notes.append(why_no_loss)
    else:
        loss, error = _loss_and_error(optima, steps)
    return PeakChoice(peak, loss, error, tuple(notes), steps, peak_range, run_to_add)


def _checked(runs: Iterable[Sequence[Any]]) -> list[SweepRun]:
    trials = []
    for index, run in enumerate(runs):
        if index == MOST_RUNS:
            raise ScheduleError(f"There are more than {MOST_RUNS:,} runs. Give one sweep's.")
        try:
            peak, steps, loss = run
            trial = SweepRun(float(peak), float(steps), math.inf if loss is None else float(loss))
        except (TypeError, ValueError):
            raise ScheduleError(
                f"runs[{index}] is {shown(run)}. Give three numbers: (peak, steps, final loss)."
            ) from None
        if not (0 < trial.peak < math.inf and 1 <= trial.steps < math.inf):
            raise ScheduleError(
                f"runs[{index}] has a peak of {trial.peak:g} and {trial.steps:g} steps. Give "
                "(peak, steps, final loss), with a peak above 0 and at least 1 step."
            )
        if not math.isfinite(trial.loss):
            trial = trial._replace(loss=math.inf)
        trials.append(trial)
    return trials


def _grouped(trials: list[SweepRun], by: str) -> Iterator[list[SweepRun]]:
    """The trials with the same value of the field `by`, lowest first."""
    group: list[SweepRun] = []
    for trial in sorted(trials, key=lambda trial: getattr(trial, by)):
        if group and getattr(trial, by) > SAME_VALUE * getattr(group[0], by):
            yield group
            group = []
        group.append(trial)
    if group:
        yield group


def _optima(trials: list[SweepRun], unit: str) -> tuple[list[_Optimum], list[str]]:
    """The optimum of each length that has enough peaks, shortest first, and notes on the rest."""
    if trials and all(math.isinf(trial.loss) for trial in trials):
        lowest = min(trial.peak for trial in trials)
        raise ScheduleError(f"No run has a finite loss. Try peaks well below {lowest:.3g}.")
    optima = [_optimum(same_length) for same_length in _grouped(trials, "steps")]
    trained = [optimum for optimum in optima if math.isfinite(optimum.loss)]
    most_peaks = max((len(optimum.tried) for optimum in trained), default=0)
    if most_peaks < 2:
        raise ScheduleError(
            "No two runs have the same length and different peaks, so no peaks can be compared. "
            "Train three or more peaks, a factor of 2 or 3 apart, for the same number of steps."
        )
    needed = min(most_peaks, ENOUGH_PEAKS)
    used, notes = [], []
    for optimum in optima:
        if math.isinf(optimum.loss):
            notes.append(
                f"Every run of {optimum.steps:,} {unit}s diverged, so none of them is used."
            )
        elif len(optimum.tried) < needed:
            notes.append(
                f"The runs of {optimum.steps:,} {unit}s are not used: they try fewer than "
                f"{needed} peaks."
            )
        else:
            used.append(optimum)
    return used, notes


def _optimum(same_length: list[SweepRun]) -> _Optimum:
    """The lowest point of a parabola in ln(peak) through the best run and its two neighbours."""
    by_peak = list(_grouped(same_length, "peak"))
    peaks = tuple(seeds[0].peak for seeds in by_peak)
    losses = [fmean(trial.loss for trial in seeds) for seeds in by_peak]
    tied = np.flatnonzero(np.equal(losses, min(losses)))
    best = int(tied[len(tied) // 2])
    # A poor loss at a lower peak than the best is slow training, and no divergence.
    limit = losses[best] + DIVERGED_EXCESS * abs(losses[best])
    too_high = (peaks[i] for i in range(best + 1, len(peaks)) if losses[i] > limit)
    diverged_from = min(too_high, default=math.inf)
    steps = round(geometric_mean(trial.steps for trial in same_length))
    best_run = _Optimum(steps, peaks[best], losses[best], peaks, peaks[best], diverged_from)
    if best in (0, len(peaks) - 1) or max(losses[best - 1], losses[best + 1]) > limit:
        return best_run
    around = slice(best - 1, best + 2)
    if max(losses[around]) == losses[best]:
        return best_run
    distances = np.log(peaks[around]) - math.log(peaks[best])
    curvature, slope, _ = np.polyfit(distances, np.array(losses[around]) - losses[best], 2)
    shift = float(-slope / (2 * curvature))
    # With uneven spacing a parabola can dip far below anything that was measured.
    most_dip = (max(losses[around]) - losses[best]) / 2
    dip = min(float(-slope * shift / 2), most_dip)
    return best_run._replace(peak=peaks[best] * math.exp(shift), loss=losses[best] - dip)


def _exponent(optima: list[_Optimum]) -> float:
    """The slope of ln(best peak) over ln(length), pulled towards the usual one."""
    lengths = np.log([optimum.steps for optimum in optima])
    lengths -= lengths.mean()
    peaks = np.log([optimum.peak for optimum in optima])
    return float(
        (lengths @ peaks + USUAL_EXPONENT_WEIGHT * USUAL_EXPONENT)
        / (lengths @ lengths + USUAL_EXPONENT_WEIGHT)
    )


def _highest_safe_peak(optima: list[_Optimum], nearest: _Optimum) -> float:
    """The highest peak that was tried below the one at which the nearest length diverged."""
    return max(peak for each in optima for peak in each.tried if peak < nearest.diverged_from)


def _beyond_the_edge(optimum: _Optimum, unit: str) -> tuple[tuple[float, int], str]:
    if optimum.best_tried == optimum.tried[0]:
        side, peak = "lowest", optimum.best_tried / NEXT_PEAK_FACTOR
    else:
        side, peak = "highest", optimum.best_tried * NEXT_PEAK_FACTOR
    return (peak, optimum.steps), (
        f"The best run is at the edge of the sweep: it has the {side} peak tried, "
        f"{optimum.best_tried:.3g}. Add a run of {optimum.steps:,} {unit}s at a peak of {peak:.3g}."
    )


def _gain_factor(optima: list[_Optimum], steps: int) -> float:
    """The fall still to come, as a multiple of the fall from the shortest runs to the longest."""
    shortest, longest = optima[0].steps, optima[-1].steps
    to_come = 1 - (steps / longest) ** -LOSS_EXPONENT
    seen = (longest / shortest) ** LOSS_EXPONENT - 1
    return float(to_come / seen)


def _why_no_loss(optima: list[_Optimum], steps: int, unit: str) -> str | None:
    shortest, longest = optima[0], optima[-1]
    if steps <= longest.steps:
        return (
            f"No loss is forecast, since the sweep already has runs of {longest.steps:,} {unit}s."
        )
    if len(optima) == 1:
        return (
            "No loss is forecast from runs of one length. Repeat the sweep at "
            f"{max(longest.steps // 2, 1):,} or {longest.steps * 2:,} {unit}s."
        )
    gain = _gain_factor(optima, steps) * (shortest.loss - longest.loss)
    if gain <= 0:
        return (
            f"No loss is forecast: the runs of {longest.steps:,} {unit}s end no lower than those "
            f"of {shortest.steps:,}. The model may be overfitting."
        )
    if gain > MOST_GAIN * longest.loss:
        return (
            f"No loss is forecast: the trend would take more than {MOST_GAIN:.0%} off the best "
            "loss, which is too far to follow it. Sweep at a length nearer to the long run's."
        )
    return None


def _loss_and_error(optima: list[_Optimum], steps: int) -> tuple[float, float]:
    factor = _gain_factor(optima, steps)
    gain = factor * (optima[0].loss - optima[-1].loss)
    loss = optima[-1].loss - gain
    return loss, math.hypot(GAIN_DOUBT * gain, RUN_DOUBT * (1 + factor) * loss)
