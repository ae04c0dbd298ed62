"""A curve as a schedule of optax. This module needs JAX, and no torch."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, singledispatch
from typing import Any

try:
    import jax
    import jax.numpy as jnp
except ModuleNotFoundError as error:
    if error.name != "jax":
        raise
    raise ModuleNotFoundError(
        'lrkit.integrations.optax needs JAX. Run `pip install optax`, or install "lrkit[optax]".',
        name="jax",
    ) from None

import numpy as np

from lrkit.errors import ScheduleError, shown
from lrkit.integrations._jax_position import LinearMap, Position, divided, largest_count
from lrkit.schedule import nodes, shapes, units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve

__all__ = ["as_optax"]

# Growth stops at this share of the largest exponent, which leaves room for a product or a sum.
_GROWTH_LIMIT = 0.85
_WIDER = 'turn on JAX\'s 64-bit numbers with jax.config.update("jax_enable_x64", True)'


def as_optax(curve: Curve, *, counts: str = "updates") -> Callable[[Any], jax.Array]:
    """An optax schedule that gives the curve's values. It works under `jit`, `vmap` and `scan`.

    Args:
        curve: A schedule fixed to a run, as in `lrkit.cosine(peak=3e-4).over(10_000)`. Any
            schedule serves that has no `lrkit.custom` in it.
        counts: What the result will be called with, which must be what the curve counts. optax
            passes updates. Say "tokens" or "samples" if you call it with those yourself.

    Returns:
        A function from the count of finished updates, or an array of counts, to the value.

    >>> schedule = as_optax(lrkit.linear(peak=1.0, warmup=2).over(4))
    >>> [float(schedule(count)) for count in range(5)]
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    _check(curve, counts)

    @jax.jit
    def schedule(count: Any) -> jax.Array:
        position = _position(jnp.asarray(count))
        value = jnp.asarray(_value(curve._node, position), dtype=float)
        return jnp.broadcast_to(value, position.count.shape)

    try:
        jax.eval_shape(schedule, 0)  # so that an error comes now, and not in the training step
    except OverflowError:
        raise ScheduleError(
            f"The cycles of {curve!r} need integers above {largest_count()}. Give them whole "
            f"lengths, or {_WIDER}."
        ) from None
    return schedule


def _check(curve: Any, counts: str) -> None:
    if isinstance(curve, Schedule):
        raise ScheduleError(
            f"curve={curve!r} is a schedule, which knows no run. "
            "Fix it to one first, as in as_optax(schedule.over(10_000, peak=3e-4))."
        )
    if not isinstance(curve, Curve):
        raise ScheduleError(
            f"curve={shown(curve)} is not a curve. "
            "Pass one such as lrkit.cosine(peak=3e-4).over(10_000)."
        )
    in_updates = "give over() the run's steps, so that the curve counts updates"
    if curve.axis != units.UPDATES.name and (curve.steps or 0) > largest_count():
        raise ScheduleError(
            f"The run is {curve.steps} {curve.axis} long, but JAX counts only to "
            f"{largest_count()}. Either {in_updates}, or {_WIDER}."
        )
    if curve.axis != counts:
        raise ScheduleError(
            f"The curve counts {curve.axis}, but would be called with {shown(counts)}. optax "
            f"passes the count of updates, so {in_updates}. To call it with the {curve.axis} "
            f'yourself, pass counts="{curve.axis}".'
        )


def _position(count: jax.Array) -> Position:
    if jnp.issubdtype(count.dtype, jnp.floating):
        count = jnp.maximum(count, 0)
        return Position(count.astype(int), between=(count % 1).astype(float))
    if np.iinfo(count.dtype).max > largest_count():  # unsigned
        count = jnp.minimum(count, largest_count())
    return Position(count.astype(int))


@singledispatch
def _value(node: nodes.Node, position: Position) -> Any:
    """`node.at`, traced. Every part is evaluated, so each must stay finite outside its range."""
    raise TypeError(f"{type(node).__name__} has no form for JAX.")


@_value.register
def _custom(node: nodes.Custom, position: Position) -> Any:
    raise ScheduleError(
        f"custom({shown(node.function)}) is a Python function, which JAX cannot trace. Write it "
        "with lrkit.knots or the primitives, or write it with jax.numpy and give it to optax."
    )


@_value.register
def _hold(node: nodes.Hold, position: Position) -> Any:
    return float(node.level)


@_value.register
def _ramp(node: nodes.Ramp, position: Position) -> Any:
    progress = jnp.minimum(position.as_float(node.length), 1.0)
    if node.k != 1:
        progress **= node.k
    return node.shape(node, progress, jnp)


@_value.register
def _power_law(node: nodes.PowerLaw, position: Position) -> Any:
    return node.at(position.as_float(), jnp)


@_value.register
def _chain(node: nodes.Chain, position: Position) -> Any:
    parts = list(zip(node.starts, node.parts, strict=True))
    if _ends_by_itself(node):
        del parts[-1]
    value = _value(node.parts[0], position)
    for start, part in parts[1:]:
        if position.can_reach(start):
            later = _value(part, position.moved(shift=-start))
            value = jnp.where(position.has_reached(start), later, value)
    return value


def _ends_by_itself(node: nodes.Chain) -> bool:
    """Whether the last part only holds the end of a cosine, so that it need not be selected.

    A ramp's progress stops at 1, and a cosine is so flat there that rounding does not show.
    """
    if len(node.parts) < 2:
        return False
    ramp, last = node.parts[-2:]
    return (
        isinstance(ramp, nodes.Ramp)
        and ramp.shape is shapes.cosine
        and ramp.length == node.starts[-1] - node.starts[-2]
        and last == nodes.Hold(ramp.end)
    )


@_value.register
def _warp(node: nodes.Warp, position: Position) -> Any:
    top, bottom = node.stretch
    inner = position.moved(bottom / Fraction(top), node.shift)
    value = _value(node.part, inner)
    if node.shift >= 0:
        return value
    # A delayed part holds its first value until it starts.
    return jnp.where(inner.has_reached(0), value, node.part.at(0, math))


@_value.register
def _clip(node: nodes.Clip, position: Position) -> Any:
    return jnp.clip(_value(node.part, position), node.low, node.high)


@_value.register
def _combine(node: nodes.Combine, position: Position) -> Any:
    return node.operator(_value(node.a, position), _value(node.b, position))


@_value.register
def _stepwise(node: nodes.Stepwise, position: Position) -> Any:
    def evaluate(position: Position) -> Any:
        top, bottom = node.period
        if bottom == 1:
            periods, _ = position.split(top)
            return _value(node.part, Position(periods).moved(top))
        whole, _ = position.split(1)
        _, since_reading, _ = _fractional_cycles(whole, Fraction(top, bottom))
        return _value(node.part, Position(whole - since_reading))

    return position.for_each_line(evaluate)


@_value.register
def _repeat(node: nodes.Repeat, position: Position) -> Any:
    return position.for_each_line(partial(_repeated, node))


def _repeated(node: nodes.Repeat, position: Position) -> Any:
    length = Fraction(*node.length)
    if node.edges:
        cycle, within = position.in_cycles(node.edges, node.span)
    elif length.denominator == 1:
        cycle, within = position.split(length.numerator)
        within = within.moved(node.span / length)
    else:
        cycle, within = _in_uneven_cycles(position, length, node.span)
    value = _value(node.part, within)
    if node.factor == 1:
        return value
    return value * _power(node.factor, jnp.maximum(cycle, 0))


def _in_uneven_cycles(
    position: Position, length: Fraction, span: int
) -> tuple[jax.Array, Position]:
    """As `Position.in_cycles`, for endless cycles of a length that is no whole number."""
    whole, fraction = position.split(1)
    cycle, done, is_long = _fractional_cycles(whole, length)
    # The fraction counts in steps of `1 / parts`, and so does the position within the cycle.
    parts = fraction.lines[0].slope.denominator
    between: jax.Array | None
    if parts * math.ceil(length) > largest_count() or len(fraction.lines) > 1:
        parts, count, between = 1, done, fraction.as_float()
    else:
        count, between = done * parts + fraction.count, fraction.between
    lengths = math.floor(length), math.ceil(length)
    lines = tuple(LinearMap(Fraction(span, each * parts), Fraction(0)) for each in lengths)
    return cycle, Position(count, lines, is_long.astype(int), between)


def _fractional_cycles(
    whole: jax.Array, length: Fraction
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Where a whole position lies among cycles that start at multiples of `length`, rounded up.

    Returns the cycle's number, the distance from its start, and whether it is one of the longer.
    """
    top, bottom = _fitted(length).as_integer_ratio()
    cycle, remainder = divided(whole, bottom, 0, top)
    done, rounded_up_by = jnp.divmod(remainder, bottom)
    return cycle, done, rounded_up_by < top % bottom


def _fitted(length: Fraction) -> Fraction:
    """The length, or the nearest one whose numerator is small enough for `divided`."""
    return length.limit_denominator(max(largest_count() // 2 // math.ceil(length), 1))


def _power(factor: float, exponent: jax.Array) -> jax.Array:
    """`factor ** exponent`. The logarithm is Python's, since float32 would round 0.99999 badly."""
    if factor == 0:
        return jnp.where(exponent == 0, 1.0, 0.0)
    logarithm = exponent * math.log(factor)
    if factor > 1:
        most = _GROWTH_LIMIT * math.log(np.finfo(jnp.result_type(float)).max)
        logarithm = jnp.minimum(logarithm, most)
    return jnp.exp(logarithm)
