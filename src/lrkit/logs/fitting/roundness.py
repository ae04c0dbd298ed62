"""Round numbers: people choose 3e-4 and 2000, so those win wherever they fit as well."""

import math
from collections.abc import Iterator


def digits(value: float) -> float:
    """The significant digits of a number. A last digit of 5, as in 2.5e-4, counts half."""
    text = f"{abs(value):.11e}".partition("e")[0].replace(".", "").rstrip("0")
    if len(text) > 1 and text.endswith("5"):
        return len(text) - 0.5
    return len(text)


def roundings(value: float, most: int = 10) -> list[float]:
    """The value with 1, 2, ... up to `most` significant digits."""
    return list(dict.fromkeys(float(f"{value:.{places}e}") for places in range(most)))


def whole_roundings(value: float) -> list[int]:
    """Whole numbers near the value, the roundest first."""
    return list(dict.fromkeys(round(value / unit) * unit for unit in _units(value)))


def roundest(low: float, high: float) -> int:
    """The roundest whole number from `low` to `high`, or else the next above `low`."""
    for unit in _units(high):
        multiple = math.ceil(low / unit) * unit
        if multiple <= high:
            return multiple
    return math.ceil(low)


def _units(value: float) -> Iterator[int]:
    """For 4321 these are 1000, 500, 100, 50, 10, 5 and 1."""
    for power in range(int(math.log10(max(value, 1))), 0, -1):
        yield from (10**power, 5 * 10 ** (power - 1))
    yield 1
