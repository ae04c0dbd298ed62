"""A run's rates, condensed so that the law is quick to evaluate with many sets of parameters.

The law sums over every earlier drop of the rate, at every step. For a smooth decay of a million
updates that is too slow, so neighbouring drops are merged into a few hundred blocks.
"""

import numpy as np
from numpy.typing import NDArray

from lrkit.forecast.law import PROGRESS_POWER, Floats, Law, Steps, warmup_of

# These keep the merged sum within 0.0003 of the exact one, on a language model's loss.
BLOCKS_PER_PEAK = 100  # a block holds drops that add up to 1% of the peak
FEWEST_BLOCKS, MOST_BLOCKS = 25, 250
BLOCKS_PER_RUN = 20  # a slow decay is cut by time as well
BLOCKS_PER_E_FOLD = 3  # and low rates are cut wherever they change by a third
MOST_EXACT_STEPS = 2000  # for more steps than these, the sum over the drops is interpolated
MOST_STEPS_AFTER_A_DROP = 200  # where it is, each sudden drop gets up to this many steps more

TINY = 1e-4  # stands in for a rate or a width of 0, which the law divides by
NEARLY_ZERO = 1e-9  # stands in for an exponent of 0, at which the integral is a logarithm

# The columns of `RateHistory.terms`.
CONSTANT, TRAINING, DECAY = range(3)


class RateHistory:
    """What the law needs to know of a schedule in order to give the loss at some steps.

    Args:
        shares: The rate of each update, as a share of the peak.
        steps: The steps at which the loss is wanted.
        stride: How many updates each of the `shares` stands for.
    """

    def __init__(self, shares: Floats, steps: Steps, stride: float = 1) -> None:
        self.steps = np.minimum(steps, len(shares) - 1)
        self.progress = np.maximum(np.cumsum(shares**PROGRESS_POWER)[self.steps] * stride, 1.0)
        sums = np.cumsum(shares) * stride
        drops = -np.diff(shares, prepend=0.0)
        drops[: warmup_of(shares) + 1] = 0
        falls, rises = (_blocks(drops, which, shares, sums) for which in (drops > 0, drops < 0))
        self._drop, self._rate, start, self._width = np.hstack([falls, rises])
        self._grid = _grid(self.steps, drops)
        # The summed rate since each block began: a row for each step, a column for each block.
        self._age = np.maximum(sums[self._grid, None] - start, 0)

    def terms(self, law: Law) -> Floats:
        """One row per step, which gives the loss when multiplied by (floor, scale, gain)."""
        speed = law.speed * self._rate**-law.gamma
        power = 1 - law.beta or NEARLY_ZERO

        # A block's drop is spread evenly over its width, so its effect is an integral.
        def integral(age: Floats) -> Floats:
            return np.asarray(age - np.expm1(power * np.log1p(speed * age)) / (speed * power))

        effects = integral(self._age) - integral(np.maximum(self._age - self._width, 0))
        decay = np.interp(self.steps, self._grid, effects @ (self._drop / self._width))
        return np.column_stack([np.ones(len(decay)), self.progress**-law.alpha, -decay])

    def loss(self, law: Law) -> Floats:
        """The loss at each of the steps."""
        return np.asarray(self.terms(law) @ [law.floor, law.scale, law.gain])


def _blocks(drops: Floats, which: NDArray[np.bool_], shares: Floats, sums: Floats) -> Floats:
    """Merge the drops of one sign.

    The result has a column for each block. Its rows are the block's drop, its mean rate, and its
    start and width, which are both measured in summed rates.
    """
    updates = np.flatnonzero(which)
    if not updates.size:
        return np.empty((4, 0))
    sizes, rates = np.abs(drops[updates]), np.maximum(shares[updates], TINY)
    firsts = _block_starts(sizes, rates, updates / len(drops))
    totals = np.add.reduceat(sizes, firsts)

    def block_mean(values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(sizes * values, firsts) / totals)

    # Each block becomes an even stretch with the same mean and variance as its drops' positions.
    positions = sums[updates - 1]
    starts = positions[firsts]
    within = positions - np.repeat(starts, np.diff(firsts, append=len(updates)))
    centre = block_mean(within)
    variance = np.maximum(block_mean(within**2) - centre**2, 0)
    half_width = np.minimum(np.sqrt(3 * variance), centre)
    return np.array(
        [
            np.sign(drops[updates[0]]) * totals,
            block_mean(rates),
            starts + centre - half_width,
            np.maximum(2 * half_width, TINY),
        ]
    )


def _block_starts(sizes: Floats, rates: Floats, times: Floats) -> NDArray[np.intp]:
    """The first drop of each block. `times` are shares of the run.

    Each drop fills part of a block: by its size, by the time since the one before, and by its
    size relative to the rate. A drop that fills a whole block starts a new one.
    """
    count = np.clip(sizes.sum() * BLOCKS_PER_PEAK, FEWEST_BLOCKS, MOST_BLOCKS)
    relative = sizes / (rates + sizes)
    fills = (
        sizes / sizes.sum() * count
        + np.diff(times, prepend=times[0]) * BLOCKS_PER_RUN
        + relative * min(BLOCKS_PER_E_FOLD, count / relative.sum())
    )
    block_numbers = np.floor(np.cumsum(fills) - fills)
    return np.flatnonzero((np.diff(block_numbers, prepend=-1) > 0) | (fills >= 1))


def _grid(steps: Steps, drops: Floats) -> Steps:
    """The steps themselves or, if they are many, an even grid made finer after sudden drops."""
    if len(steps) <= MOST_EXACT_STEPS:
        return np.unique(np.append(steps, 0))  # never empty
    low, high = steps.min(), steps.max()
    sudden = np.flatnonzero(np.abs(drops) > 1 / BLOCKS_PER_PEAK)[:MOST_EXACT_STEPS]
    count = min(MOST_STEPS_AFTER_A_DROP, MOST_EXACT_STEPS // max(len(sudden), 1))
    distances = np.geomspace(1, len(drops), count) - 2  # from the step before the drop on
    first_drop = np.argmax(drops != 0)
    after_drops = np.add.outer(np.append(sudden, first_drop), distances).ravel()
    grid = np.append(np.linspace(low, high, MOST_EXACT_STEPS), after_drops)
    return np.unique(np.clip(grid.round(), low, high).astype(np.int64))
