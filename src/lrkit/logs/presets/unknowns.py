"""What people write for each open number of a family, and how unlikely each choice is."""

import math

from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.roundness import digits, roundings, whole_roundings
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.fitting.solve import Values
from lrkit.logs.presets.family import LENGTHS, POSITIONS, WarmupJoint
from lrkit.logs.presets.fit import RunLength, level_cost
from lrkit.logs.presets.fitter import Fitter
from lrkit.schedule.units import MAX_LENGTH

USUAL_FLOORS = (0, 0.1, 0.01)  # as shares of the peak
_TORCH_WARMUP_SHARE = 0.3  # the default of OneCycleLR


def cost(values: Values, fitter: Fitter, length: RunLength) -> float:
    """How unlikely it is that someone wrote these numbers."""
    total = 0.0
    for name, value in values.items():
        if name == "peak":
            total += level_cost(value) - tuning.LEVEL_DIGIT  # every schedule has one
        elif name in ("start", "end"):
            total += _low_level_cost(name, value, values["peak"])
        elif name == "steps":
            total += _end_cost(value, length, fitter.rows)
        elif name == "turn":
            total += min(length.cost_of(value), length.cost_of(values["steps"] - value))
        elif name == "warmup":
            total += length.cost_of(value)
            if 0 < value <= fitter.rows.steps[0] + fitter.offset:
                total += tuning.SURPRISE  # no row shows it
                if value > values.get("steps", math.inf) / 2:
                    total += (
                        tuning.UNUSUAL_PRESET
                    )  # it only stands in for the rows that are missing
        elif name in LENGTHS:
            total += length.cost_of(value)
        else:
            total += level_cost(value)
    return total


def _low_level_cost(name: str, value: float, peak: float) -> float:
    if not value:
        return 0
    total = min(level_cost(value), level_cost(value / peak))
    if name == "start":
        total += tuning.SURPRISE  # most warmups start at 0
    if value / peak > tuning.HIGH_FLOOR:
        total += tuning.SURPRISE  # most floors are low
    return total


def _end_cost(steps: float, length: RunLength, rows: Rows) -> float:
    if steps == length.steps:
        return 0
    if length.is_stated:
        return length.cost_of(steps) + 2 * tuning.OTHER_LENGTH
    if rows.last <= steps <= rows.last + rows.interval:
        # A run may end anywhere before its next row, so only the place in that gap has to be told.
        return min(length.cost_of(steps), tuning.LENGTH_DIGIT * math.log10(1 + rows.interval))
    return length.cost_of(steps) + tuning.OTHER_LENGTH / 2


def choices(name: str, values: Values, fitter: Fitter, length: RunLength) -> list[float]:
    """What a fitted number may stand for, the roundest first."""
    value, family = values[name], fitter.family
    if not abs(value) < MAX_LENGTH / 10 or not values["peak"] > 0 or not values.get("steps", 1) > 0:
        return []
    found: list[float]
    if name == "start" and family.preset == "eden":
        found = [values["peak"] / 2 if values["warmup"] else 0.0]
    elif name in ("start", "end"):
        found = _low_levels(value, values["peak"])
        shape = family.rise.shape if name == "start" else family.fall
        if shape != "exponential":  # which never reaches or leaves 0
            found.insert(0, 0.0)
    elif name == "turn":
        end = values["steps"]
        found = [end - decay for decay in _lengths(end - value, length)] + _lengths(value, length)
        found.sort(key=lambda turn: min(length.cost_of(turn), length.cost_of(end - turn)))
    elif name == "warmup" and family.preset == "one_cycle":
        shares = [_TORCH_WARMUP_SHARE, *roundings(value / values["steps"], 3)]
        found = [*(share * values["steps"] for share in shares), round(value)]
    elif name in LENGTHS:
        usual: list[float] = {"steps": [float(length.steps)], "warmup": [0.0]}.get(name, [])
        found = [*usual, *_lengths(value, length), math.floor(value), math.ceil(value)]
        if name == "warmup" and fitter.warmup_may_be_fractional:
            found += roundings(value)
    else:
        in_halves = roundings(2 * abs(value), 1)[0] / 2  # such as 2.5e-4
        found = sorted([*roundings(abs(value)), in_halves], key=digits)
    return [choice for choice in dict.fromkeys(found) if choice >= 0]


def _low_levels(value: float, peak: float) -> list[float]:
    """Round levels, and round shares of the peak."""
    # A line fits as well with another floor and length, so the fitted floor may be well off.
    powers_of_ten = [10.0 ** round(math.log10(value / peak))] if value > 0 else []
    shares = [*powers_of_ten, *roundings(value / peak)]
    levels = [*roundings(value), *(float(f"{share * peak:.14g}") for share in shares)]
    levels = [level for level in levels if level]
    return sorted(levels, key=lambda level: min(digits(level), digits(level / peak)))


def _lengths(value: float, length: RunLength) -> list[float]:
    """Round numbers of updates, and of epochs."""
    found: list[float] = [*whole_roundings(value)]
    if length.epoch and length.epoch % 1 == 0:
        found += [count * length.epoch for count in whole_roundings(value / length.epoch)]
        found.sort(key=length.cost_of)
    return found


def are_allowed(values: Values, fitter: Fitter) -> bool:
    """Whether the family's preset takes these numbers, and no plainer one draws the same."""
    family = fitter.family
    if family.preset == "t5" and values["warmup"]:
        return False
    if family.joint is not WarmupJoint.BEFORE and family.preset != "eden" and not values["warmup"]:
        return False
    if any(abs(values[name] - 1) < tuning.NEARLY_ONE for name in ("power", "k") if name in values):
        return False
    if family.preset != "eden" and values.get("timescale") == values["warmup"]:
        return False  # that is the default
    if values["warmup"] and len(fitter.rows) <= len(values) and fitter.rows.peak_rows[0] == 0:
        return False  # so few rows fit anything, and none of them rises
    positions = [values[name] for name in POSITIONS if name in values]
    is_below_peak = max(values["start"], values.get("end", 0)) < values["peak"]
    return is_below_peak and positions == sorted(set(positions))
