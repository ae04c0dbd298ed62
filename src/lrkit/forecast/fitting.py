"""`fit`: check that runs can be fitted, fit the law to them, and say what is doubtful."""

from collections.abc import Iterable, Iterator

import numpy as np

from lrkit.errors import ScheduleError, warn
from lrkit.forecast.law import warmup_of
from lrkit.forecast.model import SAME_PEAK, Model, advice_on_peaks, loss_falls
from lrkit.forecast.runs import Run, last_finite_step
from lrkit.forecast.smoothing import SmoothedLoss, smoothed
from lrkit.forecast.solver import STRETCHES, LawFit

MOST_RUNS = 100
FEWEST_LOSSES = 10  # the law has seven parameters
LEAST_DECAY = 0.1  # of the rate; the effect of a smaller one is lost in the noise

# The start of a run is outside the law, so the fit leaves out a share of the shortest run. A small
# model's irregular start can last longer than the usual share; then the first that fits is taken.
USUAL_START, LATER_STARTS = 0.1, (0.2, 0.3, 0.4)

# These two are for a loss of 3, and scale with the runs' own loss.
RUN_NOISE = 0.0024  # the standard deviation between reruns of a language model
MISFIT = 0.01  # a run that lies farther than this from the law does not follow it
MISFIT_NOISES = 2.5  # unless it is within this many deviations of its own noise

# A run has stopped giving finite losses if it ends in more NaNs than both of these.
STRAY_NANS, STRAY_NAN_SHARE = 3, 0.05


def fit(runs: Iterable[Run]) -> Model:
    """Fit the loss law to short runs.

    Reasons to doubt the fit are warned of, and kept in `model.notes`.

    Args:
        runs: Runs that share their model, data and peak, and differ only in their schedule.
            At least one must decay. A run at another peak than most is left out.
    """
    runs, notes = _at_one_peak(_checked(runs))
    shortest = min(last_finite_step(run) for run in runs)
    first_step = int(USUAL_START * shortest)
    usual = best = _fit_from(runs, first_step)
    if _misfits(runs, usual) and (later := _fit_from_later(runs, shortest)):
        first_step, best = later
    # Leaving more out hides the misfit but does not remove it, so the error still counts it.
    typical_miss = np.sqrt(np.mean(np.square(usual.misses)))
    scatter = float(np.hypot(typical_miss, RUN_NOISE * best.unit))
    notes += _doubts_about_runs(runs)
    if best is not usual:
        notes.append(
            f"The loss formula does not fit the start of these runs, so it is fitted from step "
            f"{first_step} on. Longer runs would give a surer forecast."
        )
    notes += _doubts_about_fit(runs, best)
    for note in notes:
        warn(note)
    return Model(
        law=best.law,
        peak=best.peak,
        warmup=int(np.median([warmup_of(run.lr) for run in runs])),
        first_step=first_step,
        longest=max(last_finite_step(run) for run in runs),
        progress=max(float(history.progress[-1]) for history in best.histories),
        scatter=scatter,
        variants=best.variants(scatter),
        notes=tuple(notes),
    )


def _fit_from(runs: list[Run], first_step: int) -> LawFit:
    losses = [smoothed(run, max(first_step, warmup_of(run.lr))) for run in runs]
    _check_losses(runs, losses)
    return LawFit(runs, losses)


def _fit_from_later(runs: list[Run], shortest: int) -> tuple[int, LawFit] | None:
    """The first of `LATER_STARTS` from which the law fits, as a step, and that fit."""
    for share in LATER_STARTS:
        first_step = int(share * shortest)
        try:
            later = _fit_from(runs, first_step)
        except ScheduleError:  # too little is left of the runs
            break
        if not _misfits(runs, later):
            return first_step, later
    return None


def _misfits(runs: list[Run], found: LawFit) -> list[str]:
    """The names of the runs that lie farther from the law than their noise explains."""
    names = []
    for run, loss, miss in zip(runs, found.losses, found.misses, strict=True):
        noise_of_a_stretch = loss.noise * np.sqrt(min(1, STRETCHES / len(loss.steps)))
        if miss > np.hypot(MISFIT * found.unit, MISFIT_NOISES * noise_of_a_stretch):
            names.append(f"{run.name} (off by {miss:.2g})")
    return names


def _checked(given: Iterable[Run]) -> list[Run]:
    """The runs, each with a name for messages."""
    runs: list[Run] = [given] if isinstance(given, Run) else list(given)
    if not 0 < len(runs) <= MOST_RUNS or not all(isinstance(run, Run) for run in runs):
        raise ScheduleError(
            f"runs must be a list of 1 to {MOST_RUNS} of Run(lr=..., steps=..., loss=...), "
            f"not {len(runs)} of {sorted({type(run).__name__ for run in runs})}."
        )
    return [Run(r.lr, r.steps, r.loss, r.name or f"runs[{i}]") for i, r in enumerate(runs)]


def _at_one_peak(runs: list[Run]) -> tuple[list[Run], list[str]]:
    """The runs at the peak that most of them share, and a note on each of the others."""
    peaks = np.array([run.lr.max() for run in runs])
    shares_peak = (peaks <= peaks[:, None]) & (peaks * SAME_PEAK >= peaks[:, None])
    counts = np.count_nonzero(shares_peak, axis=1)
    common = int(counts.argmax())
    kept = shares_peak[common]
    if kept.all():
        return runs, []
    if counts[~kept].max() == counts[common]:
        raise ScheduleError(
            f"The runs' peaks go from {peaks.min():.3g} to {peaks.max():.3g}, and a forecast holds "
            f"for one peak. Give the runs of one peak. {advice_on_peaks()}"
        )
    notes = [
        f"{runs[index].name} peaks at {peaks[index]:.3g} and another run at {peaks[common]:.3g}. "
        f"A forecast holds for one peak, so it is left out. {advice_on_peaks()}"
        for index in np.flatnonzero(~kept)
    ]
    return [runs[index] for index in np.flatnonzero(kept)], notes


def _check_losses(runs: list[Run], losses: list[SmoothedLoss]) -> None:
    counts = [len(loss.steps) for loss in losses]
    if 0 in counts:
        raise ScheduleError(
            f"{runs[counts.index(0)].name} has no finite loss after its warmup and first steps, "
            "which a forecast cannot use. Leave it out, or train it for longer."
        )
    if sum(counts) < FEWEST_LOSSES:
        raise ScheduleError(
            f"The runs have {sum(counts)} usable losses after their warmup, and a forecast needs "
            f"{FEWEST_LOSSES}. Log more often, use the training loss, or add a run."
        )
    if not any(_decays(run, loss) for run, loss in zip(runs, losses, strict=True)):
        raise ScheduleError(
            "No run lowers its rate while its loss is logged, so the effect of a decay cannot be "
            f"learnt. Add a run that does: lrkit.multistep(peak={runs[0].lr.max():.3g}, "
            f'warmup={warmup_of(runs[0].lr)}, milestones=["60%"], factor=0.3) '
            f"over {len(runs[0].lr)} steps."
        )


def _decays(run: Run, loss: SmoothedLoss) -> bool:
    rates = run.lr[warmup_of(run.lr) : loss.steps[-1] + 1]
    return bool(rates.min(initial=np.inf) <= (1 - LEAST_DECAY) * rates.max(initial=0))


def _doubts_about_runs(runs: list[Run]) -> Iterator[str]:
    if len(runs) == 1:
        yield (
            "One run can hardly tell the effect of a decay from that of more training, so the "
            "error estimate may be too small. Add a run with another schedule, such as constant."
        )
    for run in runs:
        last = last_finite_step(run)
        if np.count_nonzero(run.steps > last) > max(STRAY_NANS, STRAY_NAN_SHARE * len(run.steps)):
            yield (
                f"{run.name} has no finite loss after step {last}. "
                "If it diverged, the peak is too high, which a forecast cannot foresee."
            )


def _doubts_about_fit(runs: list[Run], found: LawFit) -> Iterator[str]:
    if names := _misfits(runs, found):
        yield (
            f"The loss formula does not fit {', '.join(names)}, so its forecasts are uncertain. "
            "Check that the runs differ only in their schedule, and that none diverged or "
            "overfitted. Very short runs need to be longer."
        )
    if not loss_falls(found.law):
        yield "The loss formula does not fit these runs: their loss does not fall with training."
    elif found.law.gain <= 0:
        yield "The loss formula does not fit these runs: a lower rate does not lower their loss."
