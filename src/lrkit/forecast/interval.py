"""How far a forecast may be off, and how far apart two must be to differ.

The constants were set so that 90% of outcomes fall inside the interval, on the calibration runs of
benchmarks/forecast_study.py. docs/evidence.md gives the coverage there and on other runs.
"""

from typing import NamedTuple

import numpy as np

from lrkit.forecast.law import Floats

NINETY_PERCENT = 1.645  # standard deviations

# The law's own error, as a share of the forecast effect of the decay, and of the forecast effect
# of the training beyond the longest fitted run.
DECAY_DOUBT, LENGTH_DOUBT = 0.03, 0.1

# The best guide to the law's error on a new run is its scatter on the fitted ones. These multiples
# of that scatter hold at the fitted length, and for each factor of e beyond it.
NEW_RUN_SCATTER, SCATTER_GROWTH = 1.5, 7.0
# Short runs may not yet show how the loss goes on, however well they fit. For each factor of e,
# that adds a share of the loss: 1.5% for runs of 1,000 steps, and less in proportion if longer.
SHORT_RUN_DOUBT = 0.015 * 1000
SHORTEST = 400  # steps; no shorter runs were tried, and a log's steps may be epochs
# Much of this growth is shared by all schedules. This much is left in the difference of two.
DIFFERENCE_GROWTH = 3.0

# The interval is tested up to 10 times the fitted length. At 25 times it is too wide to be of use.
# The limit leaves room for a log whose last row lies some way before the run's end.
FARTHEST = 12


def growth_of(scatter: float, loss: float, longest: int) -> float:
    """`Uncertainty.growth`, for runs of `longest` steps that reached about `loss`."""
    short_runs = SHORT_RUN_DOUBT * loss / max(longest, SHORTEST)
    return float(np.hypot(SCATTER_GROWTH * scatter, short_runs))


class Uncertainty(NamedTuple):
    """What is uncertain about the forecasts at some steps of one run.

    Args:
        deviations: A row for each source of error that forecasts share, such as a parameter, with
            its standard deviation at each step. Signs are kept, so that shared errors cancel.
        scatter: How far the fitted runs lie from the law, as a standard deviation.
        growth: The standard deviation that each factor of e in length adds.
        reach: For each step, the natural logarithm of its ratio to the last fitted one, or 0.
    """

    deviations: Floats
    scatter: float
    growth: float
    reach: Floats

    def half_width(self) -> Floats:
        """Half the width of the 90% interval at each step."""
        misfit = np.hypot(NEW_RUN_SCATTER * self.scatter, self.growth * self.reach)
        return np.asarray(NINETY_PERCENT * np.sqrt((self.deviations**2).sum(axis=0) + misfit**2))

    def of_difference(self, other: "Uncertainty") -> Floats:
        """The same for the difference from another run's forecast."""
        shared = ((self.deviations - other.deviations) ** 2).sum(axis=0)
        growth = DIFFERENCE_GROWTH * np.maximum(self.reach, other.reach)
        return np.asarray(NINETY_PERCENT * np.sqrt(shared + self.scatter**2 * (2 + growth**2)))
