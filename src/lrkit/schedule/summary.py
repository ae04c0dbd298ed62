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
_SAMPLES = 200_000
_BLOCK = 2**17
_COLUMNS = 2000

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

    Unless it is `exact`, `peak` and `sum` come from a sample that holds both ends of each phase.
    `positions` and `values` are few enough to draw, and keep every spike and drop that was seen.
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
    """A summary of the curve's first `steps` positions: by default, up to its `horizon`.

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
    early = np.geomspace(1, steps, _SAMPLES // 10)
    t = np.unique(np.concatenate([spread, early, edges.ravel()]).clip(0, steps - 1).round())
    yield t, np.diff((t[1:] + t[:-1]) / 2, prepend=-0.5, append=steps - 0.5)


def _finite(curve: Curve, t: Floats) -> Floats:
    with np.errstate(all="ignore"):
        values = curve(t)
    if not (sound := np.abs(values) < 1e280).all():  # with room for the sum
        raise ScheduleError(
            f"The value overflows at position {t[sound.argmin()]:.0f}. Is a factor above 1?"
        )
    return values


def horizon(curve: Curve) -> int:
    """The curve's length or, if it has no end, a round length that shows its shape."""
    if curve.steps is not None:
        return curve.steps
    # Cycles that grow do end in a hold, but only where no run reaches.
    start = max(phase.start for phase in curve.phases if phase.start < 10**12)
    level = curve(start)
    marked = 0.4 * (abs(level) or curve.peak or 1)
    later = (start + math.ceil(1.2**i) for i in range(115))  # up to a billion positions on
    turn = next((t for t in later if abs(curve(t) - level) > marked), start or 100)
    return int(float(f"{10 * turn:.0e}"))


def relative(schedule: Schedule, *, name: str = "lr", **run: Any) -> Curve | None:
    """The curve as a multiple of a peak that is not known, if its shape is the same at any peak.

    >>> relative(lrkit.linear(end="50%"), steps=2).values().tolist()
    [1.0, 0.75]
    >>> relative(lrkit.linear(end=1e-5), steps=2) is None
    True
    """
    sizes = Timeline.of(**run)
    try:
        unit, doubts = resolve(schedule, sizes, 1.0, name)
    except ScheduleError:
        resolve(schedule, sizes, 1e12, name)  # raises, unless the made-up peak was too low
        return None
    t = [*np.linspace(0, horizon(unit), 1000), *(phase.start for phase in unit.phases)]
    expected = _finite(unit, np.array(t))
    for peak in 1e-12, 1e12:
        try:
            scaled = resolve(schedule, sizes, peak, name)[0](t) / peak
        except ScheduleError:
            return None
        if not np.allclose(scaled, expected, rtol=1e-9, atol=1e-12):
            return None
    for doubt in doubts:  # only now are they known not to be about a made-up peak
        warn(doubt)
    return unit
