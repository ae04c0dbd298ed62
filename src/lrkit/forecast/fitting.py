"""Fit the law to runs, and measure how well it fits."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy.optimize import least_squares

from lrkit.errors import ScheduleError, warn
from lrkit.forecast.law import Course, Floats, Law, warmup_of
from lrkit.forecast.model import SAME_PEAK, Model
from lrkit.forecast.points import Points, points_of
from lrkit.forecast.runs import Run

MOST_RUNS = 100
FEWEST_POINTS = 10
# The share of the shortest run that the fit leaves out: the first of these at which the law fits.
EARLY = (0.1, 0.2, 0.3, 0.4)
STRETCHES = 5  # errors along a run are correlated: it counts as this many observations

# In thirds of the typical loss, so that they are the figures for a language model at a loss of 3.
HUBER, PULL, RUN_NOISE, MISFIT = 0.003, 0.02, 0.0024, 0.01

# The logarithms of alpha, C, beta and gamma are searched, with a weak pull towards usual values.
PRIOR, PRIOR_SPREAD = np.log([0.5, 2, 0.6, 0.6]), 0.5


def fit(runs: Iterable[Run]) -> Model:
    """Fit the loss law to runs that differ only in their schedule, and share their peak.

    At least one must decay. Reasons to doubt the fit are warned of, and kept in `model.notes`.
    """
    usual = _Problem(_checked(runs), EARLY[0])
    problem = _from_later(usual) if usual.unfit() else usual
    # Leaving more out hides the misfit but does not remove it, so the error still counts it.
    scatter = float(np.hypot(np.sqrt(np.mean(np.square(usual.misses))), RUN_NOISE * problem.unit))
    model = Model(
        law=problem.best,
        peak=problem.peak,
        warmup=int(np.median([warmup_of(run.lr) for run in problem.runs])),
        first_step=problem.first,
        longest=max(_last(run) for run in problem.runs),
        progress=max(float(course.progress[-1]) for course in problem.courses),
        scatter=scatter,
        variants=problem.variants(scatter),
        notes=tuple(_doubts(problem)),
    )
    for note in model.notes:
        warn(note)
    return model


def _from_later(usual: "_Problem") -> "_Problem":
    """A small model's first, irregular phase can take up much of a short run."""
    with suppress(ScheduleError):  # too little is left of the runs
        later = (_Problem(usual.runs, early) for early in EARLY[1:])
        return next((problem for problem in later if not problem.unfit()), usual)
    return usual


class _Problem:
    """The cleaned runs, the residuals to minimise, and the law that does so."""

    def __init__(self, runs: list[Run], early: float) -> None:
        self.runs, self.early = runs, early
        self.peak = max(float(run.lr.max()) for run in runs)
        self.first = int(early * min(_last(run) for run in runs))
        self.points = [points_of(run, max(self.first, warmup_of(run.lr))) for run in runs]
        _check_points(runs, self.points)
        self.courses = [
            Course(run.lr / self.peak, points.steps)
            for run, points in zip(runs, self.points, strict=True)
        ]
        self.loss = np.concatenate([points.loss for points in self.points])
        self.unit = float(np.median(np.abs(self.loss))) / 3 or 1.0
        noise = float(np.median([points.noise for points in self.points]))
        self.huber = max(HUBER * self.unit, 1.35 * noise)
        self.pull = np.hypot(PULL * self.unit, 1.5 * noise)
        bounds = (PRIOR - 5, PRIOR + 2.5)
        self.logs = least_squares(self.residuals, PRIOR, bounds=bounds, ftol=1e-6, max_nfev=40).x
        self.best, errors = self.solve(self.logs)
        by_run = np.split(errors, np.cumsum([len(points.steps) for points in self.points])[:-1])
        self.misses = [_miss(part) for part in by_run]

    def unfit(self) -> list[str]:
        """The runs that lie farther from the law than their noise explains."""
        labels = []
        for index, (points, miss) in enumerate(zip(self.points, self.misses, strict=True)):
            by_chance = 2.5 * points.noise * np.sqrt(min(1, STRETCHES / len(points.steps)))
            if miss > np.hypot(MISFIT * self.unit, by_chance):
                labels.append(f"{_label(self.runs, index)} (off by {miss:.2g})")
        return labels

    def law(self, logs: Floats, linear: Iterable[float] = ()) -> Law:
        """The paper's C is for absolute rates, and `speed` for shares of the peak."""
        alpha, c, beta, gamma = np.exp(logs).tolist()
        return Law(alpha, c * self.peak ** (1 - gamma), beta, gamma, *linear)

    def terms(self, logs: Floats) -> Floats:
        law = self.law(logs)
        return np.vstack([course.terms(law) for course in self.courses])

    def solve(self, logs: Floats) -> tuple[Law, Floats]:
        """The best linear parameters under the Huber loss, by reweighting, and their errors."""
        terms, weights = self.terms(logs), np.ones(len(self.loss))
        sizes = np.abs(terms).max(axis=0) + 1e-300
        terms = terms / sizes
        for _ in range(8):
            linear = np.linalg.lstsq(terms * weights[:, None], self.loss * weights, rcond=None)[0]
            errors = terms @ linear - self.loss
            weights = np.sqrt(self.huber / np.maximum(np.abs(errors), self.huber))
        return self.law(logs, (linear / sizes).tolist()), errors

    def residuals(self, logs: Floats) -> Floats:
        """Their squares add up to the Huber loss, plus the pull towards the usual values."""
        errors = self.solve(logs)[1]
        near = np.minimum(np.abs(errors), self.huber)
        robust = np.sign(errors) * np.sqrt(near * (2 * np.abs(errors) - near))
        return np.append(robust / self.unit, self.pull / self.unit * (logs - PRIOR))

    def variants(self, scatter: float) -> tuple[Law, ...]:
        """Laws a tenth of a standard deviation off, along each axis of the uncertainty."""
        logs = self.logs
        linear, terms = np.array(self.best[len(logs) :]), self.terms(logs)
        slopes = [(self.terms(logs + h) - terms) @ linear / 1e-4 for h in np.eye(len(logs)) * 1e-4]
        observations = min(len(self.loss), STRETCHES * len(self.runs))
        data = np.column_stack([*slopes, terms]) * np.sqrt(observations / len(self.loss)) / scatter
        prior = np.eye(len(logs), data.shape[1]) / PRIOR_SPREAD
        sizes = np.linalg.norm(np.vstack([data, prior]), axis=0)
        _, strengths, axes = np.linalg.svd(np.vstack([data, prior]) / sizes, full_matrices=False)
        moved = np.append(logs, linear) + 0.1 * axes / sizes / np.maximum(strengths, 1e-9)[:, None]
        return tuple(self.law(row[: len(logs)], row[len(logs) :].tolist()) for row in moved)


def _last(run: Run) -> int:
    return int(run.steps[np.isfinite(run.loss)].max(initial=0))


def _label(runs: list[Run], index: int) -> str:
    return runs[index].name or f"runs[{index}]"


def _miss(errors: Floats) -> float:
    """How far the stretches of a run lie from the law. Noise mostly cancels within each."""
    stretches = np.array_split(errors, min(STRETCHES, len(errors)))
    return float(np.sqrt(np.mean([np.median(stretch) ** 2 for stretch in stretches])))


def _checked(given: Iterable[Run]) -> list[Run]:
    runs: list[Run] = [given] if isinstance(given, Run) else list(given)
    if not 0 < len(runs) <= MOST_RUNS or not all(isinstance(run, Run) for run in runs):
        raise ScheduleError(
            f"runs must be a list of 1 to {MOST_RUNS} of Run(lr=..., steps=..., loss=...), "
            f"not {len(runs)} of {sorted({type(run).__name__ for run in runs})}."
        )
    return runs


def _check_points(runs: list[Run], points: list[Points]) -> None:
    counts = [len(part.steps) for part in points]
    if 0 in counts:
        raise ScheduleError(
            f"{_label(runs, counts.index(0))} has no finite loss after its warmup and first steps, "
            "which are outside the law. Leave it out, or train it for longer."
        )
    if sum(counts) < FEWEST_POINTS:
        raise ScheduleError(
            f"The runs have {sum(counts)} usable losses after their warmup, and the law needs "
            f"{FEWEST_POINTS}. Log more often, use the training loss, or add a run."
        )
    seen = (
        run.lr[warmup_of(run.lr) : p.steps[-1] + 1] for run, p in zip(runs, points, strict=True)
    )
    if not any(rates.min(initial=np.inf) <= 0.9 * rates.max(initial=0) for rates in seen):
        raise ScheduleError(
            "No run lowers its rate while its loss is logged, so the effect of a decay cannot be "
            f"learnt. Add a run that does: lrkit.multistep(peak={runs[0].lr.max():.3g}, "
            f'warmup={warmup_of(runs[0].lr)}, milestones=["60%"], factor=0.3) '
            f"over {len(runs[0].lr)} steps."
        )


def _doubts(problem: _Problem) -> Iterable[str]:
    runs, law = problem.runs, problem.best
    if len(runs) == 1:
        yield (
            "One run can hardly tell the effect of a decay from that of more training, so the "
            "error estimate may be too small. Add a run with another schedule, such as constant."
        )
    for index, run in enumerate(runs):
        if run.lr.max() * SAME_PEAK < problem.peak:
            yield (
                f"{_label(runs, index)} peaks at {run.lr.max():.3g} and another run at "
                f"{problem.peak:.3g}. The law holds for one peak only: fit each peak's runs apart."
            )
        if (run.steps > _last(run)).sum() > max(3, len(run.steps) / 20):
            yield (
                f"{_label(runs, index)} has no finite loss after step {_last(run)}. "
                "If it diverged, the peak is too high, which the law cannot foresee."
            )
    if problem.early > EARLY[0]:
        yield (
            f"The law does not fit the start of these runs, so it is fitted from step "
            f"{problem.first} on. Longer runs would give a surer forecast."
        )
    if unfit := problem.unfit():
        yield (
            f"The law does not fit {', '.join(unfit)}, so its error estimates may be far too "
            "small. Check that the runs differ only in their schedule, and that none diverged or "
            "overfitted. Very short runs need to be longer."
        )
    if law.scale <= 1e-9 * abs(law.floor):  # a flat loss leaves rounding noise of either sign
        yield "The law does not fit these runs: their loss does not fall with training."
    elif law.gain <= 0:
        yield "The law does not fit these runs: lowering the rate does not lower their loss."
