"""The law's parameters for some runs, by robust least squares, and how uncertain they are.

The loss is linear in `floor`, `scale` and `gain`, so those are solved for directly, inside a search
of the logarithms of the four exponents and speeds.
"""

from collections.abc import Iterable

import numpy as np

from lrkit.forecast.history import RateHistory
from lrkit.forecast.law import VARIANT_DISTANCE, Floats, Law
from lrkit.forecast.runs import Run
from lrkit.forecast.smoothing import SmoothedLoss

# Sizes of errors are given for a language model's loss of 3, and scale with the runs' own loss.
REFERENCE_LOSS = 3
HUBER_ERROR = 0.003  # an error beyond this counts in proportion to its size, not to its square
HUBER_NOISES = 1.35  # or beyond this many deviations of the noise, which is Huber's own choice
PULL = 0.02  # moving a searched parameter by a factor of e costs as much as one error of this size
PULL_NOISES = 1.5  # noisy losses say less, so the pull grows with their noise

# The usual alpha, C, beta and gamma, where C is the paper's `speed`, for absolute rates.
USUAL_LOGS = np.log([0.5, 2, 0.6, 0.6])
USUAL_SPREAD = 0.5  # the standard deviation of those logarithms between models
BOUNDS = (USUAL_LOGS - 5, USUAL_LOGS + 2.5)  # beyond these the terms overflow or vanish

STRETCHES = 5  # errors along a run are correlated: it counts as this many observations
REWEIGHTINGS = 8  # rounds in which the Huber weights settle
MOST_EVALUATIONS = 40  # of the search, which usually needs about ten
SEARCH_TOLERANCE = 1e-6
DERIVATIVE_STEP = 1e-4
LEAST_STRENGTH = 1e-9  # keeps a direction that the runs say nothing about finite


class LawFit:
    """The law that fits some runs best.

    Args:
        runs: The runs, which share their peak.
        losses: The part of each run's loss that is fitted.

    Attributes:
        law: The best parameters.
        unit: The runs' typical loss, as a multiple of `REFERENCE_LOSS`.
        misses: For each run, how far its stretches lie from the law.
    """

    def __init__(self, runs: list[Run], losses: list[SmoothedLoss]) -> None:
        self.losses = losses
        self.peak = max(float(run.lr.max()) for run in runs)
        self.histories = [
            RateHistory(run.lr / self.peak, loss.steps)
            for run, loss in zip(runs, losses, strict=True)
        ]
        self._targets = np.concatenate([each.loss for each in losses])
        self.unit = float(np.median(np.abs(self._targets))) / REFERENCE_LOSS or 1.0
        noise = float(np.median([each.noise for each in losses]))
        self._huber = max(HUBER_ERROR * self.unit, HUBER_NOISES * noise)
        self._pull = np.hypot(PULL * self.unit, PULL_NOISES * noise)
        from scipy.optimize import least_squares  # late: `compare` needs this package, but no fit

        self._logs = least_squares(
            self._residuals,
            USUAL_LOGS,
            bounds=BOUNDS,
            ftol=SEARCH_TOLERANCE,
            max_nfev=MOST_EVALUATIONS,
        ).x
        self.law, errors = self._solve(self._logs)
        run_ends = np.cumsum([len(each.steps) for each in losses])
        self.misses = [_miss(of_run) for of_run in np.split(errors, run_ends[:-1])]

    def variants(self, scatter: float) -> tuple[Law, ...]:
        """Laws that lie `VARIANT_DISTANCE` away from the best, along each axis of the uncertainty.

        Args:
            scatter: The standard deviation of a stretch of a run about the law.
        """
        searched = len(self._logs)
        linear, terms = np.array(self.law[searched:]), self._terms(self._logs)
        derivatives = [
            (self._terms(self._logs + nudge) - terms) @ linear / DERIVATIVE_STEP
            for nudge in np.eye(searched) * DERIVATIVE_STEP
        ]
        observations = min(len(self._targets), STRETCHES * len(self.losses))
        weight = np.sqrt(observations / len(self._targets)) / scatter
        from_runs = np.column_stack([*derivatives, terms]) * weight
        from_usual_values = np.eye(searched, len(self.law)) / USUAL_SPREAD
        jacobian = np.vstack([from_runs, from_usual_values])
        sizes = np.linalg.norm(jacobian, axis=0)
        _, strengths, axes = np.linalg.svd(jacobian / sizes, full_matrices=False)
        deviations = axes / sizes / np.maximum(strengths, LEAST_STRENGTH)[:, None]
        moved = np.append(self._logs, linear) + VARIANT_DISTANCE * deviations
        return tuple(self._law(row[:searched], row[searched:].tolist()) for row in moved)

    def _law(self, logs: Floats, linear: Iterable[float] = ()) -> Law:
        alpha, absolute_speed, beta, gamma = np.exp(logs).tolist()
        return Law(alpha, absolute_speed * self.peak ** (1 - gamma), beta, gamma, *linear)

    def _terms(self, logs: Floats) -> Floats:
        law = self._law(logs)
        return np.vstack([history.terms(law) for history in self.histories])

    def _solve(self, logs: Floats) -> tuple[Law, Floats]:
        """The best linear parameters under the Huber loss, by reweighting, and their errors."""
        terms, weights = self._terms(logs), np.ones(len(self._targets))
        sizes = np.abs(terms).max(axis=0) + np.finfo(float).tiny
        terms = terms / sizes
        for _ in range(REWEIGHTINGS):
            weighted = terms * weights[:, None]
            linear = np.linalg.lstsq(weighted, self._targets * weights, rcond=None)[0]
            errors = terms @ linear - self._targets
            weights = np.sqrt(self._huber / np.maximum(np.abs(errors), self._huber))
        return self._law(logs, (linear / sizes).tolist()), errors

    def _residuals(self, logs: Floats) -> Floats:
        """Their squares add up to the Huber loss, plus the pull towards the usual values."""
        _, errors = self._solve(logs)
        clipped = np.minimum(np.abs(errors), self._huber)
        robust = np.sign(errors) * np.sqrt(clipped * (2 * np.abs(errors) - clipped))
        return np.append(robust / self.unit, self._pull / self.unit * (logs - USUAL_LOGS))


def _miss(errors: Floats) -> float:
    """How far the stretches of a run lie from the law. Noise mostly cancels within each."""
    stretches = np.array_split(errors, min(STRETCHES, len(errors)))
    return float(np.sqrt(np.mean([np.median(stretch) ** 2 for stretch in stretches])))
