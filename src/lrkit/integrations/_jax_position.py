"""A position on a curve, in a form that JAX can trace and that misplaces no boundary.

float32 counts exactly only up to 16.7 million, and JAX has no wider numbers unless the user turns
them on. So a position stays an integer count and a mapping from that count, whose fractions are
Python's. A boundary is turned into a count while tracing, and only a progress becomes a float.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def largest_count() -> int:
    """The largest integer of JAX: 2^31 - 1, or 2^63 - 1 with `jax_enable_x64`."""
    return int(np.iinfo(jnp.result_type(int)).max)


class LinearMap(NamedTuple):
    """The position `slope * count + offset`."""

    slope: Fraction
    offset: Fraction

    def first_count(self, position: float) -> int:
        """The first count, from 0 up, that lies at or beyond `position`."""
        return max(math.ceil((Fraction(position) - self.offset) / self.slope), 0)

    def at(self, count: int) -> Fraction:
        return self.slope * count + self.offset

    def moved(self, factor: Fraction | int, shift: Fraction | float) -> "LinearMap":
        """The line of `position * factor + shift`."""
        return LinearMap(self.slope * factor, self.offset * factor + Fraction(shift))


IDENTITY = LinearMap(Fraction(1), Fraction(0))


@dataclass(frozen=True)
class Position:
    """The position `lines[choice].at(count + between)`.

    Args:
        count: A traced integer. A negative one counts as 0.
        lines: One line, or several where cycles differ in length.
        choice: The traced index of the line that applies.
        between: For a count that was given as a float, what it had beyond a whole number.
    """

    count: Array
    lines: tuple[LinearMap, ...] = (IDENTITY,)
    choice: Array | None = None
    between: Array | None = None

    def moved(self, factor: Fraction | int = 1, shift: Fraction | float = 0) -> "Position":
        """The position `self * factor + shift`."""
        return replace(self, lines=tuple(line.moved(factor, shift) for line in self.lines))

    def can_reach(self, boundary: float) -> bool:
        """Whether any count of JAX's lies at or beyond `boundary`."""
        return any(line.first_count(boundary) <= largest_count() for line in self.lines)

    def has_reached(self, boundary: float) -> Array:
        """Whether the position is at or beyond `boundary`. This compares integers."""
        last_before = self._chosen(
            lambda line: min(line.first_count(boundary) - 1, largest_count())
        )
        return jnp.greater(self.count, last_before)

    def as_float(self, unit: float = 1) -> Array:
        """The position divided by `unit`. A negative one counts as about 0."""

        def origin(line: LinearMap) -> int:
            return min(line.first_count(0), largest_count())

        counts = jnp.maximum(self.count - self._chosen(origin), 0).astype(float)
        if self.between is not None:
            counts += self.between
        value: Array = counts * self._chosen(lambda line: float(line.slope / Fraction(unit)))
        if any(line.at(origin(line)) > 0 for line in self.lines):
            value += self._chosen(lambda line: max(float(line.at(origin(line))), 0.0) / unit)
        return value

    def for_each_line(self, evaluate: Callable[["Position"], Any]) -> Any:
        """What `evaluate` gives, for a function that takes only a position with a single line."""
        values = [evaluate(replace(self, lines=(line,), choice=None)) for line in self.lines]
        chosen = values[0]
        for index, value in enumerate(values[1:], 1):
            chosen = jnp.where(jnp.equal(jnp.asarray(self.choice), index), value, chosen)
        return chosen

    def split(self, period: int) -> tuple[Array, "Position"]:
        """The number of whole periods, and the position within the last. It needs a single line."""
        ((slope, offset),) = self.lines
        in_periods = LinearMap(slope / period, offset / period)
        if 1 / in_periods.slope >= _largest_divisor():
            # The period is too long to divide by, but then only a few can be reached.
            reached = max(math.floor(in_periods.at(largest_count())), 0)
            first = max(math.floor(in_periods.offset), 0)
            index, within = self.in_cycles([k * period for k in range(first, reached + 2)], period)
            return index + first, within
        multiplier, addend, divisor = _with_one_denominator(in_periods)
        quotient, remainder = divided(self.count, multiplier, addend, divisor)
        between = None if self.between is None else self.between * float(multiplier)
        line = LinearMap(Fraction(period, divisor), Fraction(0))
        return quotient, Position(remainder, (line,), between=between)

    def in_cycles(self, edges: Sequence[int], span: int) -> tuple[Array, "Position"]:
        """The cycle's number, and the position in it if each is scaled to the length `span`.

        It needs a single line. Cycle `k` lasts from `edges[k]` to `edges[k + 1]`.
        """
        (line,) = self.lines
        firsts = [line.first_count(edge) for edge in edges[1:-1]]
        firsts = [count for count in firsts if count <= largest_count()]
        cycle = jnp.sum(self.count[..., None] >= jnp.array(firsts, dtype=int), axis=-1)
        lines = []
        for k in range(len(firsts) + 1):
            factor = Fraction(span, max(edges[k + 1] - edges[k], 1))  # an empty one is never chosen
            lines.append(line.moved(factor, -edges[k] * factor))
        return cycle, replace(self, lines=tuple(lines), choice=cycle)

    def _chosen(self, number_of: Callable[[LinearMap], float]) -> Any:
        """A number that depends on the line: a constant if it can be, or else looked up."""
        numbers = [number_of(line) for line in self.lines]
        if len(set(numbers)) == 1:
            return numbers[0]
        return jnp.array(numbers)[self.choice]


def _largest_divisor() -> int:
    """Up to here, the sum of two remainders does not overflow."""
    return largest_count() // 2


def _with_one_denominator(line: LinearMap) -> tuple[int, int, int]:
    """The integers for which a line is `(multiplier * count + addend) / divisor`.

    A slope such as pi has none that fit, and is rounded in about the ninth digit.
    """
    slope, offset = line
    divisor = math.lcm(slope.denominator, offset.denominator)
    if divisor > _largest_divisor():
        slope = slope.limit_denominator(_largest_divisor())
        divisor = _largest_divisor() // slope.denominator * slope.denominator
    return int(slope * divisor), math.floor(offset * divisor), divisor


def divided(count: Array, multiplier: int, addend: int, divisor: int) -> tuple[Array, Array]:
    """`divmod(count * multiplier + addend, divisor)`, although the product would overflow.

    It multiplies by doubling and adding, and carries into the quotient after each addition.
    """
    if divisor > _largest_divisor():
        raise OverflowError(divisor)

    def added(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Array, Array]:
        quotient, remainder = a[0] + b[0], a[1] + b[1]
        carries = remainder >= divisor
        return jnp.where(carries, quotient + 1, quotient), jnp.where(
            carries, remainder - divisor, remainder
        )

    count = jnp.maximum(count, 0)
    whole = lax.div(count, jnp.asarray(divisor, count.dtype))  # unlike //, it tests no signs
    once = total = whole, count - whole * divisor
    for bit in f"{multiplier:b}"[1:]:
        total = added(total, total)
        if bit == "1":
            total = added(total, once)
    if addend:
        total = added(total, divmod(addend, divisor))
    return total
