"""A curve at a glance: its phases, its key figures, and enough points to draw it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrkit.errors import ScheduleError, option, warn
from lrkit.schedule.base import Schedule, resolve
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Timeline

MAX_EXACT = 20_000_000  # a longer curve is sampled
_SAMPLES = 200_000  # spread over a curve that is too long to evaluate everywhere
_EARLY_SAMPLES = 20_000  # more of them near its start, where the warmup is
_BLOCK = 2**17  # positions evaluated at once
_COLUMNS = 2000  # of the widest picture that is drawn from a summary
_LARGEST_VALUE = 1e280  # leaves room below the largest float for the sum

# A curve with no end is shown to ten times the position at which it has clearly moved.
_CLEAR_MOVE = 0.4  # as a share of its level
_SHOWN_TURNS = 10
_FLAT_TURN = 100  # the position that stands in for it, if the curve never moves
_PROBES = [math.ceil(1.2**i) for i in range(115)]  # distances of up to a billion
_BEYOND_ANY_RUN = 10**12

# A shape that is the same at these two peaks, at this many positions, is the same at any peak.
_TINY_PEAK, _HUGE_PEAK = 1e-12, 1e12
_COMPARED_POSITIONS = 1000

Floats = NDArray[np.float64]


class PhaseSummary(NamedTuple):
    """The positions `start <= t < stop`, and the values at the first and the last of them."""

    name: str
    start: int
    stop: int
    first: float
    last: float


@dataclass(frozen=True)
class Summary:
    """The positions `0 <= t < steps` of a curve.

    Attributes:
        steps: How many positions it covers.
        axis: What they count.
        exact: Whether every position was evaluated. If not, `peak` and `sum` come from a sample
            that holds both ends of each phase.
        first: The value at the first position.
        peak: The highest value.
        peak_at: The first position that has it.
        last: The value at the last position.
        sum: The sum of the values at all positions.
        phases: The phases that it covers.
        positions: Few enough positions to draw, which keep every spike and drop that was seen.
        values: The value at each of them.
    """

    steps: int
    axis: str
    exact: bool
    first: float
    peak: float
    peak_at: int
    last: float
    sum: float
    phases: list[PhaseSummary]
    positions: Floats = field(repr=False, compare=False)
    values: Floats = field(repr=False, compare=False)


def summarize(curve: Curve, steps: int | None = None) -> Summary:
    """A curve's phases and key figures.

    Args:
        curve: The result of `Schedule.over`.
        steps: How many positions to cover. By default it is the curve's length or, if it has no
            end, a round number that shows its shape.

    >>> summary = summarize(lrkit.linear(warmup=2).over(4, peak=1.0))
    >>> summary.peak_at, summary.last, summary.sum, [phase.name for phase in summary.phases]
    (2, 0.5, 2.0, ['linear rise', 'linear decay'])
    """
    from lrkit.plot import thin

    steps = horizon(curve) if steps is None else steps
    if steps < 1:
        raise ScheduleError(f"The schedule is 0 {curve.axis} long. Pass {option('steps')}.")
    spans = [
        (p.name, p.start, min(p.stop or steps, steps)) for p in curve.phases if p.start < steps
    ]
    edges = np.array([(start, stop - 1) for _, start, stop in spans], dtype=np.float64)
    kept, total = [], 0.0
    for t, weights in _blocks(steps, edges):
        y = _finite(curve, t)
        total += float((y * weights).sum())
        index = thin(t, y, math.ceil(_COLUMNS * (t[-1] - t[0] + 1) / steps))
        kept.append((t[index], y[index]))
    positions, values = map(np.concatenate, zip(*kept, strict=True))
    ends = curve(edges).tolist()
    return Summary(
        steps=steps,
        axis=curve.axis,
        exact=steps <= MAX_EXACT,
        first=float(values[0]),
        peak=float(values.max()),
        peak_at=int(positions[values.argmax()]),
        last=float(values[-1]),
        sum=total,
        phases=[PhaseSummary(*span, *end) for span, end in zip(spans, ends, strict=True)],
        positions=positions,
        values=values,
    )


def _blocks(steps: int, edges: Floats) -> Iterator[tuple[Floats, Floats | float]]:
    """Positions to evaluate, and how many positions each stands for."""
    if steps <= MAX_EXACT:
        for start in range(0, steps, _BLOCK):
            yield np.arange(start, min(start + _BLOCK, steps), dtype=np.float64), 1.0
        return
    # Even spacing could fall into step with a cycle, and meet it at the same height each time.
    spread = (np.arange(_SAMPLES) + np.random.default_rng(0).random(_SAMPLES)) * (steps / _SAMPLES)
    early = np.geomspace(1, steps, _EARLY_SAMPLES)
    t = np.unique(np.concatenate([spread, early, edges.ravel()]).clip(0, steps - 1).round())
    yield t, np.diff((t[1:] + t[:-1]) / 2, prepend=-0.5, append=steps - 0.5)


def _finite(curve: Curve, t: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values = curve(t)
    finite = np.abs(values) < _LARGEST_VALUE
    if not finite.all():
        raise ScheduleError(
            f"The value overflows at position {t[finite.argmin()]:.0f}. Is a factor above 1?"
        )
    return values


def horizon(curve: Curve) -> int:
    """The curve's length or, if it has no end, a round length that shows its shape."""
    if curve.steps is not None:
        return curve.steps
    # Cycles that grow do end in a hold, but only where no run reaches.
    start = max(phase.start for phase in curve.phases if phase.start < _BEYOND_ANY_RUN)
    level = curve(start)
    clear_move = _CLEAR_MOVE * (abs(level) or curve.peak or 1)
    later = (start + distance for distance in _PROBES)
    turn = next((t for t in later if abs(curve(t) - level) > clear_move), start or _FLAT_TURN)
    return int(float(f"{_SHOWN_TURNS * turn:.0e}"))  # rounded to one digit


def relative(schedule: Schedule, *, name: str = "lr", **run: Any) -> Curve | None:
    """The curve as a multiple of a peak that is not known, if its shape is the same at any peak.

    >>> relative(lrkit.linear(end="50%"), steps=2).values().tolist()
    [1.0, 0.75]
    >>> relative(lrkit.linear(end=1e-5), steps=2) is None
    True
    """
    sizes = Timeline.of(**run)
    try:
        unit, warnings = resolve(schedule, sizes, 1.0, name)
    except ScheduleError:
        resolve(schedule, sizes, _HUGE_PEAK, name)  # raises, unless the made-up peak was too low
        return None
    t = [
        *np.linspace(0, horizon(unit), _COMPARED_POSITIONS),
        *(phase.start for phase in unit.phases),
    ]
    expected = _finite(unit, np.array(t))
    for peak in _TINY_PEAK, _HUGE_PEAK:
        try:
            scaled = resolve(schedule, sizes, peak, name)[0](t) / peak
        except ScheduleError:
            return None
        if not np.allclose(scaled, expected, rtol=1e-9, atol=1e-12):
            return None
    for message in warnings:  # only now are they known not to be about a made-up peak
        warn(message)
    return unit
