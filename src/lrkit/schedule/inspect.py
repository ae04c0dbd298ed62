"""Questions about schedules and curves that several packages ask."""

import math

import numpy as np

from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve

# Two values are the same if they agree this well, since a tensor usually holds a float32.
PRECISION = 1e-6
_COMPARED_POSITIONS = 200


def states_peak(schedule: Schedule) -> bool:
    """Whether the schedule has a peak of its own, which the optimizer's rate does not move."""
    return schedule._plan.peak is not None


def same_curve(one: Curve, other: Curve, start: int = 0) -> bool:
    """Whether two curves give the same values from `start` to the end of `other`.

    They are compared at evenly spaced positions, and on both sides of each boundary of a phase.
    """
    edges = [phase.start for curve in (one, other) for phase in curve.phases]
    end = other.steps or 2 * max(start, *edges) + _COMPARED_POSITIONS
    last = max(end - 1, start)
    even = np.linspace(start, last, _COMPARED_POSITIONS).round()
    positions = np.clip([*even, *edges, *(edge - 1 for edge in edges)], start, last)
    return np.allclose(one(positions), other(positions), rtol=PRECISION, atol=0)


def last_boundary(curve: Curve) -> int:
    """Where the curve's last phase begins. A curve that has an end holds its value from there."""
    return math.ceil(curve._node.segments()[-1].start)
