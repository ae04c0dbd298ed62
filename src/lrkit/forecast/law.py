"""The loss law: a variant of the Multi-Power Law (Luo et al. 2025, arXiv:2503.12811).

With x the rate of each update as a share of the peak, the loss after update t is

    floor + scale * P(t)^-alpha - gain * sum_k d_k * [1 - (1 + speed * x_k^-gamma * S_k(t))^-beta]

P(t), the progress, sums x^0.6 up to t. S_k(t) sums x from k to t. d_k = x_(k-1) - x_k is the drop
of the rate at update k, after the warmup. So the loss falls with training, and each drop of the
rate lowers it further, by an amount that builds up over the updates that follow.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Steps = NDArray[np.int64]

PROGRESS_POWER = 0.6  # an update at half the rate makes two thirds of the progress
SAME_RATE = 1 - 1e-6  # a rate above this share of another differs from it only by rounding
# A model keeps variants of its law, which show how uncertain the parameters are. They lie this many
# standard deviations away: near enough for the loss to change in proportion.
VARIANT_DISTANCE = 0.1


class Law(NamedTuple):
    """The law's parameters. The loss is linear in the last three.

    Args:
        alpha: How fast the loss falls with progress.
        speed: How soon a drop of the rate takes effect.
        beta: How slowly the last of that effect arrives; lower is slower.
        gamma: How much the effect is hastened, per summed rate, when the rate is low.
        floor: The loss after endless training at the peak.
        scale: The size of the part of the loss that training removes.
        gain: What a drop from the peak to 0 is worth in the end.
    """

    alpha: float
    speed: float
    beta: float
    gamma: float
    floor: float = 0.0
    scale: float = 0.0
    gain: float = 0.0


def warmup_of(rates: Floats) -> int:
    """The update at which the rates first stop rising, once they are past half their peak."""
    half_way = int(np.argmax(rates >= rates.max() / 2))
    falls = np.flatnonzero(rates[half_way + 1 :] < rates[half_way:-1] * SAME_RATE)
    if falls.size:
        rates = rates[: half_way + falls[0] + 1]
    return int(np.argmax(rates >= rates.max() * SAME_RATE))
