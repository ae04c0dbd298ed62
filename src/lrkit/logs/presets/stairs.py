"""The hypotheses that a log falls in stairs: `multistep`, `staircase` and `dptnet`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from operator import mul
from typing import Any

import numpy as np

from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Hypothesis, Proposal, explain
from lrkit.logs.fitting.roundness import digits, roundest, roundings
from lrkit.logs.fitting.rows import Grade, Rows
from lrkit.logs.log import Floats, Indices
from lrkit.logs.presets import families, smooth
from lrkit.logs.presets.fit import Fit, RunLength, level_cost, proposed
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import from_dict

_MOST_MILESTONES = 100  # a longer list is no line to paste
_FACTOR_DIGITS = 8
_USUAL_D_MODEL = 64  # Asteroid's
_TORCH_FACTOR = 0.1
_LEGIBLE = 10  # a rate of this many rounding errors shows a factor to about a tenth
_LOWEST_SHARE = 1e-300  # of the peak; below it a float loses its digits, and then becomes 0
_DISTINCT = 6  # rounding errors: three times the height of a stair that rounding makes
_ONE_DROP = 1.4  # a ratio up to this power of the factor is nearer to one drop than to two


def hypotheses(rows: Rows, length: RunLength) -> Iterator[Hypothesis[Fit]]:
    """One for `multistep` and `staircase`, which differ only in their writing, and `dptnet`."""
    yield Hypothesis(partial(_stairs, rows, length))
    yield Hypothesis(partial(_dptnet, rows, length), tuning.UNUSUAL_PRESET)


def _drops(rows: Rows, first: int) -> Indices:
    """The indices of the rows after `first` that lie below the row before, if none lies above."""
    change = np.diff(rows.rates[first:])
    if (change > rows.slack[first + 1 :]).any():
        return np.empty(0, np.intp)
    # Noise of 32 bits is a share of each rate, so deep stairs may be finer than the slack.
    least = rows.rounding[first + 1 :] / 2 + tuning.FLOAT32_NOISE * rows.rates[first + 1 :]
    return first + 1 + np.flatnonzero(change < -least)


def _legible(rows: Rows, drops: Indices) -> Indices:
    """The drops to rates that have digits enough to show the factor, or else the first."""
    least = np.maximum(_LEGIBLE * rows.rounding[drops], _LOWEST_SHARE * rows.top)
    legible = drops[rows.rates[drops] > least]
    return legible if len(legible) else drops[:1]


def _factors(rows: Rows, drops: Indices) -> list[float]:
    """What the factor may be, the roundest first. A steeper drop is taken for several at once."""
    legible = _legible(rows, drops)
    ratios = rows.rates[legible] / rows.rates[legible - 1]
    typical = np.sort(ratios)[len(ratios) // 2]
    found = []
    for single in dict.fromkeys([ratios.max(), typical]):
        alike = ratios[(ratios > single**_ONE_DROP) & (ratios <= single ** (1 / _ONE_DROP))]
        if len(alike):
            found += roundings(float(np.exp(np.log(alike).mean())), _FACTOR_DIGITS)
    # A drop to a rate that prints as 0 shows no factor, and torch's default is as good as any.
    return [factor for factor in dict.fromkeys(found) if 0 < factor < 1] or [_TORCH_FACTOR]


def _counts(rows: Rows, drops: Indices, top: float, factor: float) -> Indices:
    """How often the factor has been applied at each drop."""
    levels = np.maximum(rows.rates[drops], rows.rounding[drops] / 2) / top
    counts = np.rint(np.log(np.maximum(levels, _LOWEST_SHARE)) / np.log(factor))
    return np.asarray(np.maximum(counts, 1), np.intp)


def _factor_cost(factor: float) -> float:
    return min(level_cost(factor), level_cost(1 - factor)) - tuning.LEVEL_DIGIT


def _stairs(rows: Rows, length: RunLength) -> Iterator[Proposal[Fit]]:
    drops = _drops(rows, rows.peak_rows[0])
    if not len(drops):
        return
    factors = [factor for factor in _factors(rows, drops) if _gives_levels(rows, drops, factor)]
    if not factors and not _are_distinct(rows, drops):
        return  # a smooth decay
    head = rows[: drops[0]]
    for opening in explain(head, smooth.hypotheses(head, length, [families.CONSTANT]))[:1]:
        fit = opening.value
        whole = [k for k in rows.offsets if k % 1 == 0]
        offsets = [k for k in whole if head.aligned(k).match(fit.curve, Grade.EXACT)]
        stairs = _Stairs(rows, drops, length, fit, offsets or whole)
        for factor in factors:
            yield from stairs.staircases(factor)
            yield from stairs.multisteps(factor)
        yield from stairs.with_several_factors()


def _gives_levels(rows: Rows, drops: Indices, factor: float) -> bool:
    """Whether each stair lies near a power of the factor, and there are about as many of both."""
    counts = _counts(rows, drops, rows.top, factor)
    errors = np.abs(rows.top * factor**counts - rows.rates[drops])
    is_near = errors <= 2 * rows.slack[drops] + rows.negligible[drops]
    legible = counts[: len(_legible(rows, drops))]
    return bool(
        is_near.all() and legible[-1] <= _ONE_DROP * len(legible) + 1 and np.diff(legible).all()
    )


def _are_distinct(rows: Rows, drops: Indices) -> bool:
    """Whether the drops are few, and too high to be those that rounding makes of any slope."""
    heights = rows.rates[drops - 1] - rows.rates[drops]
    is_slope = len(drops) > min(_MOST_MILESTONES, len(rows) / 2)
    return not is_slope and bool(
        (heights > _DISTINCT * rows.slack[drops]).all() and rows.rates[-1] > 0
    )


@dataclass(frozen=True)
class _Stairs:
    """Writes the drops that follow an `opening`, which is a warmup and the first stair."""

    rows: Rows
    drops: Indices
    length: RunLength
    opening: Fit
    offsets: list[float]

    @property
    def _peak(self) -> float:
        return self.opening.curve.peak or self.rows.top

    def _proposed(
        self, cost: float, *parts: dict[str, Any], as_factor: bool = False
    ) -> Iterator[Proposal[Fit]]:
        """The product of the opening and some presets. If it can, the first takes its place."""

        def write() -> Schedule:
            opening = self.opening.schedule.to_dict()
            if opening["type"] == "constant" and not as_factor:
                return reduce(mul, map(from_dict, [opening | parts[0], *parts[1:]]))
            return reduce(mul, map(from_dict, parts), self.opening.schedule)

        cost += (
            level_cost(self._peak) - tuning.LEVEL_DIGIT + self.length.cost_of(self.opening.warmup)
        )
        steps = max(self.length.steps, *(max(part.get("milestones", [0])) for part in parts))
        yield from proposed(parts[0]["type"], write, steps, cost, warmup=self.opening.warmup)

    def staircases(self, factor: float) -> Iterator[Proposal[Fit]]:
        rows = self.rows
        drops = _legible(rows, self.drops)
        if len(self.drops) <= tuning.FEW_DROPS:
            return
        counts = _counts(rows, drops, self._peak, factor)
        cost = _factor_cost(factor) + tuning.SURPRISE
        for offset, origin in product(self.offsets, {self.opening.warmup, 0}):
            before = rows.steps[drops - 1] + offset - origin
            after = rows.steps[drops] + offset - origin
            low, high = ((before + 1) / counts).max(), (after / counts).min()
            every = roundest(min(low, high), high)
            if every <= rows.interval and (_factor_cost(factor) > 2 * tuning.LEVEL_DIGIT):
                continue  # no row shows a stair, so this is an exponential decay
            written = {"type": "staircase", "every": every, "factor": factor}
            total = cost + self.length.cost_of(every)
            if origin == self.opening.warmup:
                yield from self._proposed(total, written)
            else:  # the stairs count from 0, under the warmup
                yield from self._proposed(total + tuning.SURPRISE, written, as_factor=True)

    def multisteps(self, factor: float) -> Iterator[Proposal[Fit]]:
        counts = _counts(self.rows, self.drops, self._peak, factor)
        if counts[-1] > min(_MOST_MILESTONES, len(self.drops) + 1) or self._is_a_slope():
            return
        milestones = self._milestones(np.repeat(self.drops, np.diff(counts, prepend=0).clip(0)))
        written = {"type": "multistep", "milestones": milestones, "factor": factor}
        yield from self._proposed(_factor_cost(factor) + self._cost_of(milestones), written)

    def with_several_factors(self) -> Iterator[Proposal[Fit]]:
        """A product of one `multistep` for each factor, as when the last drop stops at a floor."""
        rows, drops = self.rows, self.drops
        ratios = rows.rates[drops] / rows.rates[drops - 1]
        errors = 2 * rows.slack[drops] / rows.rates[drops - 1]
        if self._is_a_slope() or not _are_distinct(rows, drops):
            return
        places: dict[float, list[int]] = {}
        for drop, ratio, error in zip(drops.tolist(), ratios, errors, strict=True):
            close = [f for f in (*places, *roundings(ratio)) if abs(f - ratio) <= error and f > 0]
            places.setdefault(close[0] if close else float(ratio), []).append(drop)
        if not 1 < len(places) <= tuning.FEW_DROPS:
            return
        parts = [
            {"type": "multistep", "milestones": self._milestones(np.array(at)), "factor": factor}
            for factor, at in places.items()
        ]
        cost = sum(map(level_cost, places)) + self._cost_of(self._milestones(drops))
        yield from self._proposed(cost + tuning.UNUSUAL_PRESET, *parts)

    def _is_a_slope(self) -> bool:
        """Whether several drops follow each other with no flat stretch between or after them."""
        return len(self.drops) > 1 and self.drops[0] + len(self.drops) == len(self.rows)

    def _milestones(self, drops: Indices) -> list[int]:
        """The roundest update between each drop's row and the one before, under the best offset."""

        def under(offset: float) -> list[int]:
            before, after = self.rows.steps[drops - 1] + offset, self.rows.steps[drops] + offset
            return [self._roundest(low + 1, high) for low, high in zip(before, after, strict=True)]

        def cost(milestones: list[int]) -> float:
            """Multiples of the first, as StepLR makes them, take only one number to write."""
            is_regular = milestones == [milestones[0] * (i + 1) for i in range(len(milestones))]
            return sum(map(self.length.cost_of, milestones[: 1 if is_regular else None]))

        return min(map(under, self.offsets), key=cost)

    def _roundest(self, low: float, high: float) -> int:
        epoch = self.length.epoch
        if epoch and epoch > high - low + 1 and (boundary := round(high // epoch * epoch)) >= low:
            return boundary
        return roundest(low, min(high, max(self.length.steps, low)))

    def _cost_of(self, milestones: list[int]) -> float:
        """Many milestones come from a plateau rule, and nobody has had to type them."""
        cost = sum(map(self.length.cost_of, milestones[: tuning.FEW_DROPS]))
        if len(milestones) > tuning.FEW_DROPS:
            cost += tuning.UNUSUAL_PRESET
        return cost


def _dptnet(rows: Rows, length: RunLength) -> Iterator[Proposal[Fit]]:
    """A line through 0, then a jump to stairs that drop at every other epoch."""
    for offset in (k for k in rows.offsets if k % 1 == 0):
        counted = rows.steps + offset + 1  # Noam's formula counts from 1
        first_flat = _end_of_line(rows, counted)
        if first_flat is None or not len(drops := _drops(rows, first_flat)):
            continue
        rising = counted[:first_flat]
        slope = float((rows.rates[:first_flat] * rising).sum() / (rising**2).sum())
        warmup = roundest(counted[first_flat - 1], counted[first_flat] - 1)
        for factor in _factors(rows, drops)[:3]:
            for epoch in _epochs_at_odd_multiples(counted[drops - 1], counted[drops], length):
                exponent = (counted[first_flat] // epoch - 1) // 2
                level = _roundest_near(
                    rows.rates[first_flat] / factor**exponent,
                    rows.slack[first_flat] / rows.rates[first_flat],
                )
                written = {"type": "dptnet", **_noam_scale(rows[first_flat - 1 :], slope, warmup)}
                written |= {"warmup": warmup, "level": level, "factor": factor, "epoch": epoch}
                cost = _factor_cost(factor) + level_cost(level) + length.cost_of(warmup)
                write = partial(from_dict, written)
                yield from proposed("dptnet", write, length.steps, cost, warmup=warmup)


def _end_of_line(rows: Rows, counted: Floats) -> int | None:
    """The index of the first row that does not lie on one line through 0 with those before it."""
    if counted[0] <= 0:
        return None
    least = np.maximum.accumulate((rows.rates - rows.slack) / counted)
    most = np.minimum.accumulate((rows.rates + rows.slack) / counted)
    end = int((least > most).argmax())
    return end if end > 1 and rows.rates[end] > 0 else None


def _epochs_at_odd_multiples(before: Floats, after: Floats, length: RunLength) -> Iterator[int]:
    """Lengths of an epoch that put each drop, which lies in (before, after], at an odd multiple."""
    firsts = [1, 3]
    if len(after) > 1:
        first = after[0] / ((after[-1] - after[0]) / (len(after) - 1) / 2)
        firsts = [round((first - 1) / 2) * 2 + 1]
    for first in firsts:
        multiples = first + 2 * np.arange(len(after))
        low, high = ((before + 1) / multiples).max(), (after / multiples).min()
        if length.epoch and low <= length.epoch <= high:
            yield round(length.epoch)
        elif 0 < low <= high:
            yield roundest(low, high)


def _noam_scale(rows: Rows, slope: float, warmup: int) -> dict[str, float]:
    """The slope is `scale / sqrt(d_model * warmup**3)`. Only one of the two can be read off it."""
    error = rows.slack[0] / rows.rates[0]
    d_model = _roundest_near(1 / (slope**2 * warmup**3), 2 * error)
    scale = _roundest_near(slope * (_USUAL_D_MODEL * warmup**3) ** 0.5, error)
    power_of_two = 2.0 ** round(np.log2(d_model))
    if abs(power_of_two / d_model - 1) <= 4 * error and power_of_two >= 1:
        return {"d_model": int(power_of_two)}
    if d_model % 1 == 0 and digits(scale) > 2:
        return {"d_model": int(d_model)}
    return {"d_model": _USUAL_D_MODEL, "scale": scale}


def _roundest_near(value: float, share: float) -> float:
    close = [each for each in roundings(value) if abs(each - value) <= share * value]
    return close[0] if close else float(value)
