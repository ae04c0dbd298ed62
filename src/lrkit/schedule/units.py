"""Numbers, lengths and levels as users write them."""

import math
import operator
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError, shown

# Positions are evaluated as float64, which counts exactly up to about 9e15.
MAX_LENGTH = 10**15

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_UNITS = {
    "%": "%",
    "step": "updates",
    "update": "updates",
    "epoch": "epochs",
    "token": "tokens",
    "sample": "samples",
}
_LENGTH = re.compile(r"([-+\d._e]+?)\s*([kmbt]?)\s*(?:(%)|(step|update|epoch|token|sample)s?)?")


@dataclass(frozen=True)
class Quantity:
    """A length or a level. It remembers how it was written, so that a later error can say."""

    amount: Fraction
    unit: str  # "%" makes `amount` a share; a level is otherwise "absolute"
    name: str
    written: int | float | str

    def __str__(self) -> str:
        return f"{self.name}={shown(self.written)}"


def number(name: str, value: Any) -> int | float:
    """A finite builtin number from a number of any library, or from its text."""
    if value is None or type(value).__name__ in ("bool", "bool_"):
        raise ScheduleError(f"{name}={value} is not a number. Write one such as 3 or 0.5.")
    try:
        result = _int_or_float(value)
        finite = math.isfinite(result)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise ScheduleError(
            f"{name}={shown(value)} is not a number. Write one such as 2000, 0.5 or 3e-4."
        ) from None
    if not finite:
        raise ScheduleError(f"{name}={shown(value)} is not finite. Give a finite number.")
    return result


def _int_or_float(value: Any) -> int | float:
    if isinstance(value, np.floating):
        return float(str(value))  # a float32 0.1 means 0.1
    if hasattr(value, "item"):
        value = value.item()
    try:
        return int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        return float(value)


def positive(name: str, value: Any) -> int | float:
    result = number(name, value)
    if result <= 0:
        raise ScheduleError(f"{name}={shown(value)} is not above 0. Give a positive number.")
    return result


def not_negative(name: str, value: Any) -> int | float:
    result = number(name, value)
    if result < 0:
        raise ScheduleError(f"{name}={shown(value)} is negative. Give a number from 0 up.")
    return result


def whole(name: str, value: Any, least: int = 1) -> int:
    result = number(name, value)
    if result < least or result != int(result):
        raise ScheduleError(f"{name}={shown(value)} must be a whole number from {least} up.")
    return int(result)


def exact(value: float) -> Fraction:
    """The fraction that a float stands for: 0.07 is 7/100, and so `0.07 * 100` is 7."""
    if value == int(value):
        return Fraction(int(value))
    precise = Fraction(value)
    for largest in (10**4, 10**9):
        simple = precise.limit_denominator(largest)
        if math.isclose(simple, value, rel_tol=1e-15):
            return simple
    return precise


def offset(name: str, value: Any) -> Quantity:
    """A length that may be negative."""
    if isinstance(value, Quantity):
        return value
    written = value.strip() if isinstance(value, str) else number(name, value)
    multiple, unit = "", None
    if isinstance(written, str):
        match = _LENGTH.fullmatch(written.lower()) if len(written) < 100 else None
        if match is None or not any(map(str.isdigit, match[1])):
            raise ScheduleError(
                f"{name}={shown(value)} is not a length. "
                'Write one such as 2000, "5%", "3 epochs", "2B tokens" or "1M samples".'
            )
        size, multiple, unit = number(name, match[1]), match[2], _UNITS.get(match[3] or match[4])
        if not multiple and unit is None:
            written = size
    else:
        size = written
    amount = exact(size) * _MULTIPLES[multiple]
    if unit == "%":
        amount /= 100
    elif unit is None and not multiple and 0 < abs(size) <= 1 and isinstance(size, float):
        if abs(size) == 1:
            raise ScheduleError(f'{name}={size} is ambiguous. Write 1 for one update, or "100%".')
        unit = "%"
    result = Quantity(amount, unit or "updates", name, written)
    if unit == "%" and abs(amount) > 1:
        raise ScheduleError(f'{result} is more than the whole. Give a share up to "100%".')
    if abs(amount) > MAX_LENGTH:
        raise ScheduleError(f"{result} is above the limit of {MAX_LENGTH:.0e}. Shorten it.")
    return result


def length(name: str, value: Any) -> Quantity:
    result = offset(name, value)
    if result.amount < 0:
        raise ScheduleError(f"{result} is negative. Give a length from 0 up.")
    return result


def period(name: str, value: Any) -> Quantity:
    """A length above 0."""
    result = offset(name, value)
    if result.amount <= 0:
        raise ScheduleError(f"{result} is not above 0. Give a positive length.")
    return result


def level(name: str, value: Any) -> Quantity:
    if isinstance(value, Quantity):
        return value
    if isinstance(value, str) and (text := value.strip()).endswith("%"):
        return Quantity(exact(not_negative(name, text[:-1])) / 100, "%", name, text)
    written = number(name, value)
    return Quantity(Fraction(written), "absolute", name, written)


def peak(name: str, value: Any) -> Quantity:
    """A level that is not negative."""
    result = level(name, value)
    if result.amount < 0:
        raise ScheduleError(f"{result} is negative. Give a peak from 0 up.")
    return result
