"""The two ways to find open numbers: least squares for smooth curves, and a grid for any."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from lrkit.logs.log import Floats

Values = dict[str, float]

# Beside errors of about 1, this keeps numbers that the log does not settle where they started.
_WEAK_PULL = 0.03
_NUDGE = 1.5e-8  # for a slope: about the square root of a float's precision
_FIRST_RADIUS, _SMALLEST_RADIUS = 200.0, 1e-11
_SMALL_GAIN = 1e-4  # a share of the cost
_DAMPING_ROUNDS = 10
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

    return moved(_levenberg_marquardt(residuals, np.ones(len(names)), rounds * (len(names) + 1)))


def _levenberg_marquardt(residuals: Callable[[Floats], Floats], x: Floats, calls: int) -> Floats:
    """Least squares in a trust region, after Moré (1978), in about so many calls of `residuals`.

    SciPy has this, but takes longer to import than all the fits of a log take to run.
    """
    errors, radius = residuals(x), _FIRST_RADIUS
    while calls > 0:
        nudges = _NUDGE * np.where(x == 0, 1, np.abs(x))
        slopes = np.array([residuals(x + each) - errors for each in np.diag(nudges)]).T / nudges
        calls -= len(x)
        cost = float(errors @ errors)
        if not (0 < cost < math.inf and np.isfinite(slopes).all()):
            break
        left, sizes, right = np.linalg.svd(slopes, full_matrices=False)
        pulls = sizes * (errors @ left)
        while True:
            step = _damped_step(pulls, sizes, radius) @ right
            length = float(np.linalg.norm(step))
            trial = residuals(x + step)
            calls -= 1
            predicted = errors + slopes @ step
            hoped, gain = cost - float(predicted @ predicted), cost - float(trial @ trial)
            agreement = gain / hoped if hoped > 0 and math.isfinite(gain) else -math.inf
            if agreement < 1 / 4:
                radius = length * min(max(1 / (2 - agreement), 0.1), 0.5)
            elif agreement > 3 / 4:
                radius = 2 * length
            if agreement > _SMALL_GAIN:
                x, errors = x + step, trial
            is_settled = max(abs(gain), hoped) <= _SMALL_GAIN * cost
            if is_settled or not radius > _SMALLEST_RADIUS or calls <= 0:
                return x
            if agreement > _SMALL_GAIN:
                break
    return x


def _damped_step(pulls: Floats, sizes: Floats, radius: float) -> Floats:
    """The best step no longer than about `radius`, along the Jacobian's singular vectors."""
    damping = 0.0
    for _ in range(_DAMPING_ROUNDS):
        stiffness = sizes**2 + damping
        step = -pulls / stiffness
        length = math.sqrt(step @ step)
        if length <= 1.1 * radius:
            break
        damping += (length / radius - 1) * length**2 / float(step**2 @ (1 / stiffness))  # Newton
    return step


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
