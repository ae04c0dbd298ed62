"""The ways from one level to another.

A shape maps the progress `p`, from 0 to 1, to a value. `xp` is `math` for one position and `numpy`
for an array of them, so each formula is written once.
"""

from collections.abc import Callable
from math import log1p, pi
from typing import Any, Protocol

from lrkit.errors import ScheduleError, shown, suggestion


class RampNumbers(Protocol):
    """The numbers that a shape reads. `nodes.Ramp` holds them."""

    length: float
    start: float
    end: float
    power: float
    bounds: tuple[float, float]


Shape = Callable[[RampNumbers, Any, Any], Any]


def _mix(ramp: RampNumbers, left: Any) -> Any:
    """The value with the share `left` of the way still to go. It is exact at both ends."""
    return ramp.start * left + ramp.end * (1.0 - left)


def linear(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return ramp.start + (ramp.end - ramp.start) * p


def cosine(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    # The commonest shape works in place, for speed.
    drop = ramp.start - ramp.end
    value = xp.cos(pi * p)
    value += 1.0
    value *= 0.5 * drop
    value += ramp.start - drop  # the end, rounded so that the first value is exactly the start
    return value


def exponential(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return ramp.start * (ramp.end / ramp.start) ** p


def reciprocal(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return ramp.start / (1.0 + (ramp.start / ramp.end - 1.0) * p)


def polynomial(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return _mix(ramp, (1.0 - p) ** ramp.power)


def logarithmic(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return linear(ramp, xp.log1p(p * ramp.length) / log1p(ramp.length), xp)


def one_minus_sqrt(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return linear(ramp, xp.sqrt(p), xp)


def sqrt_remaining(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return _mix(ramp, xp.sqrt(1.0 - p))


def rex(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return _mix(ramp, (1.0 - p) / (1.0 - 0.5 * p))


def halving(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return _mix(ramp, 2.0 * 0.5**p - 1.0)


def step(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    return ramp.start + 0.0 * p


def tanh(ramp: RampNumbers, p: Any, xp: Any) -> Any:
    lower, upper = ramp.bounds
    return _mix(ramp, 0.5 - 0.5 * xp.tanh(lower + (upper - lower) * p))


SHAPES: dict[str, Shape] = {
    "linear": linear,
    "cosine": cosine,
    "exponential": exponential,
    "reciprocal": reciprocal,
    "polynomial": polynomial,
    "logarithmic": logarithmic,
    "1-sqrt": one_minus_sqrt,
    "sqrt-remaining": sqrt_remaining,
    "rex": rex,
    "halving": halving,
    "tanh": tanh,
    "step": step,
}


def shape_name(name: str, value: Any) -> str:
    """The key in `SHAPES` that the argument `name` was given as `value`."""
    word = value.strip().lower() if isinstance(value, str) else None
    if word == "sqrt":
        raise ScheduleError(
            f'{name}="sqrt" means two things in the field. '
            'Write "1-sqrt" for 1 - √p, or "sqrt-remaining" for √(1 - p).'
        )
    if word is None or word not in SHAPES:
        raise ScheduleError(f"{name}={shown(value)} is not a shape. {suggestion(value, SHAPES)}")
    return word
