"""The two ways to find open numbers: least squares for smooth curves, and a grid for any."""

from collections.abc import Callable, Mapping

import numpy as np

from lrkit.logs.log import Floats

Values = dict[str, float]

# Beside errors of about 1, this keeps numbers that the log does not settle where they started.
_WEAK_PULL = 0.03
_FINER_POINTS = 8  # on each side of the best point of a grid


def least_squares(
    errors: Callable[[Values], Floats], values: Values, scales: Mapping[str, float], rounds: int
) -> Values:
    """The values near these that make the errors smallest.

    Args:
        errors: From values to the error at each row, in units of what is tolerated there.
        values: Where to start.
        scales: For each number that may move, the size of a large move if it starts near 0.
        rounds: About how many steps to take at most.
    """
    from scipy.optimize import leastsq

    if not scales:
        return values
    names = list(scales)
    first = np.array([values[name] for name in names])
    units = np.maximum(np.abs(first), list(scales.values()))

    # The solver works on numbers that start at 1, since it takes its steps relative to them.
    def moved(x: Floats) -> Values:
        return values | dict(zip(names, (first + (x - 1) * units).tolist(), strict=True))

    def residuals(x: Floats) -> Floats:
        return np.concatenate([errors(moved(x)), _WEAK_PULL * (x - 1)])

    ones, calls = np.ones(len(names)), rounds * (len(names) + 1)
    best = leastsq(
        residuals, ones, full_output=True, ftol=1e-4, xtol=1e-11, maxfev=calls, diag=ones
    )
    return moved(best[0])


def grid_search(costs_of: Callable[[Floats], Floats], grid: Floats, rounds: int) -> float:
    """The number with the lowest cost, from ever finer grids around the best point so far.

    Args:
        costs_of: From an array of numbers to the cost of each.
        grid: The first points to try, in increasing order.
        rounds: How many grids to try at most.
    """
    value = float(grid[0])
    for _ in range(rounds):
        costs = costs_of(grid)
        best = int(costs.argmin())
        value = float(grid[best])
        is_flat = np.ptp(costs) <= 1e-3 * costs[best]
        if is_flat or costs[best] < 1e-6:
            break
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        grid = np.union1d(
            np.linspace(low, value, _FINER_POINTS), np.linspace(value, high, _FINER_POINTS)
        )
    return value
