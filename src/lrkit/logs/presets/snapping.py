"""From fitted numbers to the round ones that a person would have written."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.roundness import roundest
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.fitting.solve import Values
from lrkit.logs.presets import unknowns
from lrkit.logs.presets.family import POSITIONS
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.fitter import Fitter

# Numbers can stand in for each other where rows are few, so several get to be rounded first.
_ORDERS = (
    ("steps", "warmup", "peak", "turn", "end"),
    ("end", "peak", "warmup", "steps", "turn"),
    ("peak", "warmup", "steps", "end", "turn"),
)
# A warmup that ends within an epoch has no round length, so all else is rounded before it.
_ORDER_FOR_A_FRACTION = ("peak", "end", "steps", "start", "warmup")
# These bound the time that a search takes.
_FITS_PER_ORDER = 24
_CHOICES_PER_NUMBER = 3
_MOST_FAILED_ORDERS = 4
_LAG_TRIALS = 100
_LAG_POSITIONS = 7

# These steer the search. None of them decides whether a result fits: `Rows.match` does.
_ABOUT_THE_LAST_DIGIT = 2  # tolerances; the solver may stop this far from values that fit
_ABOUT_AS_WELL = 1.2  # times the error of the best values
_ROOM = 3  # a generous margin, as a factor on an error, in tolerances or in updates
_BAD_MISS = 10  # tolerances; from here on the error grows in proportion to the distance
_LEAST_NEAR_LIMIT = 0.1  # tolerances; rounding may always cost this much
_FAR_BETTER = 0.01  # of the tolerance
_RATES_PER_NUMBER = 3  # with fewer distinct rates, a perfect fit proves nothing
_LAG_DISTORTION = 0.03  # the share by which skipped updates may move a fitted level


class Snapped(NamedTuple):
    """Round values, the offset under which they fit, and how unlikely they are."""

    values: Values
    offset: float
    cost: float


def closest(fitter: Fitter, rough: Values) -> tuple[Fitter, Values] | None:
    """Values, round or not, that come within about the last digit of each row, and their fitter."""
    rows = fitter.rows
    # With no warmup to lengthen or shorten, a curve cannot make up for another offset.
    is_movable = fitter.family.fits_any_offset and rows.peak_rows[0] > 0
    for offset in rows.offsets[: 1 if is_movable else None]:
        strict = replace(fitter, tolerance=rows.slack, offset=offset)
        values = strict.fit(moved(rough, offset - fitter.offset), rounds=25)
        values = strict.within_tolerance(values)
        if strict.worst(values) <= _ABOUT_THE_LAST_DIGIT:
            return strict, values
        if strict.typical(values) > tuning.MOST_DRIFT * _error_of_one_step(strict):
            break  # no other offset can make up for that
    return None


def all_but_fits(strict: Fitter, values: Values) -> bool:
    """Whether values from `closest` miss by so little that the solver may be to blame."""
    is_flat = values["start"] > (1 - tuning.NEGLIGIBLE) * values["peak"]
    if is_flat and values["warmup"] > strict.rows.steps[0]:
        return False  # that warmup is the plateau of another family
    return strict.worst(values) <= _ABOUT_AS_WELL


def exact(strict: Fitter, values: Values, length: RunLength) -> Snapped | None:
    """The roundest values near those from `closest` that give each row to its last digit."""
    # Rates such as 1.5e-5, 3e-5, 4.5e-5 are short because they are round, not because they were
    # rounded. If they fit far better than rounding would let them, so must the round numbers.
    has_many_rates = len(set(strict.rows.rates.tolist())) > _RATES_PER_NUMBER * len(values)
    is_unrounded = has_many_rates and strict.worst(values) < _FAR_BETTER
    return _roundest(_Snapper(strict, length, 1 / 2 if is_unrounded else 1), values)


def moved(values: Values, by: float, names: Collection[str] = POSITIONS) -> Values:
    """The values with these positions so many updates later."""
    return values | {name: values[name] + by for name in names if name in values}


def _error_of_one_step(fitter: Fitter) -> float:
    return 1 + float(np.sqrt(np.mean((patterns.slopes(fitter.rows) / fitter.tolerance) ** 2)))


def near(fitter: Fitter, rough: Values, length: RunLength) -> Iterator[Snapped]:
    """The roundest values that fit about as well as the best ones, by ever looser standards."""
    least = max(fitter.typical(rough), _LEAST_NEAR_LIMIT)
    for limit in (_ABOUT_AS_WELL * least, _ROOM * least, least + _ROOM):
        if snapped := _roundest(_Snapper(fitter, length, limit, is_exact=False), rough):
            yield snapped


@dataclass
class _Snapper:
    """Fixes one number after another at its roundest, and lets the others make up for it."""

    fitter: Fitter
    length: RunLength
    limit: float  # of the worst error or, if not `is_exact`, of the typical one
    is_exact: bool = True
    fits_left: int = _FITS_PER_ORDER

    def refitted(self, values: Values, fixed: Collection[str]) -> tuple[Values, float]:
        """The values after those that are free have moved, and the error in units of the limit."""
        error_of = self.fitter.worst if self.is_exact else self.fitter.typical
        error, has_free = error_of(values), len(fixed) < len(values)
        if error > self.limit and has_free:
            self.fits_left -= 1
            values = self.fitter.fit(values, fixed, rounds=8)
            if self.is_exact:
                values = self.fitter.within_tolerance(values, fixed)
            error = error_of(values)
        if self.is_exact and has_free:
            error /= _ABOUT_AS_WELL  # the solver may just have missed the narrow range that holds
        return values, error / self.limit

    def snap(self, values: Values, fixed: list[str], order: tuple[str, ...]) -> Values | None:
        """Round values for all numbers that are not fixed yet, taken in this order."""
        free = [name for name in (*order, *values) if name in values and name not in fixed]
        if not free:
            if unknowns.are_allowed(values, self.fitter):
                return values
            self.fits_left -= 1  # or loose rows would have every combination tried
            return None
        fixed = [*fixed, free[0]]
        for trial in islice(self._fitting_choices(free[0], values, fixed), _CHOICES_PER_NUMBER):
            if snapped := self.snap(trial, fixed, order):
                return snapped
        return None

    def _fitting_choices(self, name: str, values: Values, fixed: list[str]) -> Iterator[Values]:
        growths: list[float] = []  # the error per distance from the fitted value, at each bad miss
        for choice in unknowns.choices(name, values, self.fitter, self.length):
            distance = abs(choice - values[name])
            # Once two misses agree on how fast the error grows, hopeless choices need no fit.
            agree = len(growths) > 1 and max(growths[-2:]) < _ROOM * min(growths[-2:])
            if self.fits_left <= 0 or (agree and growths[-1] * distance > _BAD_MISS):
                continue
            trial, error = self.refitted(values | {name: choice}, fixed)
            if error <= 1:
                yield trial
            elif distance and error > _BAD_MISS:
                growths.append(error / distance)


def _roundest(snapper: _Snapper, values: Values) -> Snapped | None:
    """Try the plainest kinds of warmup first: none, then one from 0, then one from any level."""
    found: list[Snapped] = []
    if snapper.fitter.rows.peak_rows[0] == 0:
        found += _with_pinned(snapper, values, {"start": 0.0, "warmup": 0.0})
    has_no_warmup = bool(found)
    # An unseen warmup costs this much by itself.
    if not any(each.cost <= tuning.SURPRISE + tuning.LENGTH_DIGIT for each in found):
        found += _with_pinned(snapper, values, {"start": 0.0})
    if has_no_warmup:
        found = [each for each in found if not _only_shifts(each.values, snapper.fitter.rows)]
    if not found:
        found += _with_pinned(snapper, values, {})
    return min(found, key=lambda each: each.cost, default=None)


def _only_shifts(values: Values, rows: Rows) -> bool:
    """Whether a warmup that no row shows is so short that it is only another alignment."""
    return rows.peak_rows[0] == 0 and 0 < values["warmup"] <= max(rows.offsets) - min(rows.offsets)


def _with_pinned(snapper: _Snapper, values: Values, pinned: Values) -> list[Snapped]:
    found: list[Snapped] = []
    failures = 0
    orders = _ORDERS + (_ORDER_FOR_A_FRACTION,) * snapper.fitter.warmup_may_be_fractional
    for (aligned, start), order in product(_alignments(snapper, values, pinned), orders):
        if snapped := replace(aligned, fits_left=_FITS_PER_ORDER).snap(start, [*pinned], order):
            cost = unknowns.cost(snapped, aligned.fitter, snapper.length)
            found.append(Snapped(snapped, aligned.fitter.offset, cost))
            if cost < 2 * tuning.LENGTH_DIGIT:  # one round length: nothing is much plainer
                break
        else:
            failures += 1
            if failures > _MOST_FAILED_ORDERS + 2 * len(found):
                break
    return found


def _alignments(
    snapper: _Snapper, values: Values, pinned: Values
) -> Iterator[tuple[_Snapper, Values]]:
    """The values under each offset with which they can fit, the likeliest first."""
    for offset in snapper.fitter.rows.offsets:
        shifted = moved(values, offset - snapper.fitter.offset)
        aligned = replace(snapper, fitter=replace(snapper.fitter, offset=offset))
        start, error = aligned.refitted(shifted | pinned, pinned)
        if error <= 1:
            yield aligned, start


def lagged(fitter: Fitter, rough: Values, length: RunLength) -> list[Snapped]:
    """Round values that might fit if updates were skipped, the likeliest first."""
    warmups: list[Values] = [{"start": 0.0}]
    if fitter.rows.peak_rows[0] == 0:
        warmups.append({"start": 0.0, "warmup": 0})
    ends: list[Values] = [{"steps": length.steps}, {}]
    ends += [{"end": share * rough["peak"]} for share in unknowns.USUAL_FLOORS]
    numbers: dict[tuple[float, ...], None] = {}
    for pinned in [*(warmup | end for warmup, end in product(warmups, ends)), {}]:
        if pinned.keys() <= rough.keys():
            values = fitter.fit(rough | pinned, pinned)
            if fitter.typical(values) <= 2 * fitter.typical(rough) + _ROOM:
                choices = [_choices_with_lag(name, values, fitter, length) for name in rough]
                numbers |= dict.fromkeys(product(*choices))
    trials = [dict(zip(rough, each, strict=True)) for each in numbers]
    found = [
        Snapped(values, fitter.offset, unknowns.cost(values, fitter, length))
        for values in trials
        if unknowns.are_allowed(values, fitter) and not _only_shifts(values, fitter.rows)
    ]
    return sorted(found, key=lambda each: each.cost)[:_LAG_TRIALS]


def _choices_with_lag(name: str, values: Values, fitter: Fitter, length: RunLength) -> list[float]:
    """The few round numbers that a fitted one may stand for, if skips have distorted the fit."""
    value, rows = values[name], fitter.rows
    choices = unknowns.choices(name, values, fitter, length)
    if not choices:
        return []
    if name in POSITIONS:
        if name == "turn":
            choices.insert(0, length.steps - round(values["steps"] - value))
        return _positions_before(value, choices, rows)
    if name == "start":
        return choices[: 1 if value < tuning.NEGLIGIBLE / 2 * rows.top else 2]
    room, count = _LAG_DISTORTION * abs(value), 2
    if name == "end":
        room, count = room + tuning.NEGLIGIBLE / 2 * rows.top, 3
    close = [choice for choice in choices if abs(choice - value) <= room][:count]
    if name == "peak" and "steps" not in values:
        close.append(float(f"{rows.top:.8g}"))
    return close


def _positions_before(value: float, choices: list[float], rows: Rows) -> list[float]:
    """Skips make every turn of the curve seem later than it is."""
    high = value + _ROOM
    low = max(value - rows.most_skips(value) - _ROOM, 0)
    few_back = max(value - 2 * _ROOM, 0)
    choices = [*choices, roundest(low, high), roundest(few_back, high)]
    choices += [round(value) - back for back in range(_ROOM + 1)]
    return [choice for choice in dict.fromkeys(choices) if low <= choice <= high][:_LAG_POSITIONS]
