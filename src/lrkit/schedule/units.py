"""Numbers, lengths and levels as users write them, and the table of units.

Each parser takes the name of the argument, for its errors, and the value that was given.
"""

import math
import operator
import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from lrkit.errors import ScheduleError, typed

# Positions are evaluated as float64, which counts exactly up to about 9e15.
MAX_LENGTH = 10**15

SHARE = "%"  # the unit of a share: of the run for a length, and of the peak for a level
ABSOLUTE = "absolute"  # the unit of any other level

# Positions are whole numbers, and an update may take less than a millisecond. So inside lrkit a
# time is a count of microseconds, in a `Quantity` too. Users see seconds.
TICKS_PER_SECOND = 10**6
_SECONDS_IN = {
    "ms": Fraction(1, 1000),
    **dict.fromkeys(("s", "sec", "second"), Fraction(1)),
    **dict.fromkeys(("min", "minute"), Fraction(60)),
    **dict.fromkeys(("h", "hr", "hour"), Fraction(3600)),
    **dict.fromkeys(("d", "day"), Fraction(86400)),
}


class Unit(NamedTuple):
    """Something that lengths are counted in.

    Attributes:
        name: As `Quantity.unit` and `Curve.axis` spell it.
        words: What users write after a number, with or without a final "s".
        length_keyword: The keyword that gives a run's length in this unit.
        size_keyword: The keyword that relates this unit to updates.
        is_axis: Whether a run that is measured in this unit counts it, in place of updates.
    """

    name: str
    words: tuple[str, ...]
    length_keyword: str
    size_keyword: str | None = None
    is_axis: bool = False


UPDATES = Unit("updates", ("step", "update"), "steps")
EPOCHS = Unit("epochs", ("epoch",), "epochs", "steps_per_epoch")
TOKENS = Unit("tokens", ("token",), "tokens", "tokens_per_step", is_axis=True)
SAMPLES = Unit("samples", ("sample",), "samples", "samples_per_step", is_axis=True)
SECONDS = Unit("seconds", tuple(_SECONDS_IN), "duration", "seconds_per_step", is_axis=True)

# The one table of units. Whatever lists units or a run's keywords takes them from here.
UNITS = {unit.name: unit for unit in (UPDATES, EPOCHS, TOKENS, SAMPLES, SECONDS)}
AXES = tuple(unit.name for unit in UNITS.values() if unit.is_axis)
LENGTH_KEYWORDS = tuple(unit.length_keyword for unit in UNITS.values())
SIZE_KEYWORDS = tuple(unit.size_keyword for unit in UNITS.values() if unit.size_keyword)
RUN_KEYWORDS = (*LENGTH_KEYWORDS, *SIZE_KEYWORDS)
UNIT_OF_WORD = {word: unit.name for unit in UNITS.values() for word in unit.words}

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_COUNT_WORDS = [word for word in UNIT_OF_WORD if word not in _SECONDS_IN]
_LENGTH = re.compile(
    r"(?P<number>[-+\d._e]+?)\s*(?P<multiple>[kmbt]?)\s*"
    rf"(?:(?P<share>%)|(?P<word>{'|'.join(_COUNT_WORDS)})s?)?"
)
_TIME_PART = re.compile(r"(\d+\.?\d*(?:e[-+]?\d\d?)?|\.\d+)\s*([a-z]+)\s*")
# As Slurm and Lightning write a time limit: hours, minutes and seconds, perhaps after days.
_CLOCK = re.compile(r"(?:(\d+)[-:])?(\d+):(\d\d):(\d\d)")
_LONGEST_TEXT = 100  # characters; no length that a person writes comes near it
# `exact` tries the fractions that people write first, and then any that a float can pin down.
_DENOMINATORS = (10**4, 10**9)
_FLOAT_PRECISION = 1e-15


@dataclass(frozen=True)
class Quantity:
    """A length or a level.

    Attributes:
        amount: Its exact size. For a share, 1 is the whole.
        unit: The name of one of `UNITS`, or `SHARE`, or `ABSOLUTE`.
        name: The argument that it was given as, for a later error.
        written: What the user wrote.
    """

    amount: Fraction
    unit: str
    name: str
    written: int | float | str

    def __str__(self) -> str:
        return typed(self.name, self.written)


def number(name: str, value: Any) -> int | float:
    """A finite builtin number from a number of any library, or from its text."""
    if value is None or type(value).__name__ in ("bool", "bool_"):
        raise ScheduleError(f"{name}={value} is not a number. Write one such as 3 or 0.5.")
    try:
        result = _int_or_float(value)
        finite = math.isfinite(result)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise ScheduleError(
            f"{typed(name, value)} is not a number. Write one such as 2000, 0.5 or 3e-4."
        ) from None
    if not finite:
        raise ScheduleError(f"{typed(name, value)} is not finite. Give a finite number.")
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
        raise ScheduleError(f"{typed(name, value)} is not above 0. Give a positive number.")
    return result


def not_negative(name: str, value: Any) -> int | float:
    result = number(name, value)
    if result < 0:
        raise ScheduleError(f"{typed(name, value)} is negative. Give a number from 0 up.")
    return result


def whole(name: str, value: Any, least: int = 1) -> int:
    result = number(name, value)
    if result < least or result != int(result):
        raise ScheduleError(f"{typed(name, value)} must be a whole number from {least} up.")
    return int(result)


def exact(value: float) -> Fraction:
    """The fraction that a float stands for: 0.07 is 7/100, and so `0.07 * 100` is 7."""
    if value == int(value):
        return Fraction(int(value))
    precise = Fraction(value)
    for largest in _DENOMINATORS:
        simple = precise.limit_denominator(largest)
        if math.isclose(simple, value, rel_tol=_FLOAT_PRECISION):
            return simple
    return precise


def offset(name: str, value: Any, default: Unit = UPDATES) -> Quantity:
    """A length that may be negative. A number with no unit counts `default`."""
    if isinstance(value, Quantity):
        return value
    if isinstance(value, str):
        result = _length_in_text(name, value.strip(), default)
    else:
        result = _bare_length(name, number(name, value), default)
    if result.unit == SHARE and abs(result.amount) > 1:
        raise ScheduleError(f'{result} is more than the whole. Give a share up to "100%".')
    if abs(result.amount) > MAX_LENGTH:
        raise ScheduleError(f"{result} is above the limit of {MAX_LENGTH:.0e}. Shorten it.")
    return result


def check_not_minutes(written: Any) -> None:
    """Refuse "10m" where a time may be meant. Elsewhere it is 10 million."""
    if isinstance(written, str) and (match := re.fullmatch(r"([\d.]+)\s*m", written.strip())):
        raise ScheduleError(
            f'"{match[0]}" may be minutes or millions. Write "{match[1]} min", or '
            f'"{match[1]}M" for millions of updates.'
        )


def _length_in_text(name: str, text: str, default: Unit) -> Quantity:
    if (time := _time_in_text(name, text)) is not None:
        return time
    match = _LENGTH.fullmatch(text.lower()) if len(text) < _LONGEST_TEXT else None
    if match is None or not any(map(str.isdigit, match["number"])):
        raise ScheduleError(
            f"{typed(name, text)} is not a length. "
            'Write one such as 2000, "5%", "3 epochs", "2B tokens" or "10 min".'
        )
    size = number(name, match["number"])
    amount = exact(size) * _MULTIPLES[match["multiple"]]
    if match["share"]:
        return Quantity(amount / 100, SHARE, name, text)
    if match["word"]:
        return Quantity(amount, UNIT_OF_WORD[match["word"]], name, text)
    if match["multiple"]:
        return Quantity(amount, default.name, name, text)
    return _bare_length(name, size, default)


def _time_in_text(name: str, text: str, must_be_time: bool = False) -> Quantity | None:
    """A time such as "90 s" or "1h 30min". Alone, "30m" is 30 million unless `must_be_time`."""
    digits = text.lower().lstrip("+-")
    if len(text) >= _LONGEST_TEXT or _TIME_PART.sub("", digits):
        return None
    parts = _TIME_PART.findall(digits)
    seconds = Fraction(0)
    for size, word in parts:
        if word == "m" and (must_be_time or len(parts) > 1):
            word = "min"
        per_unit = _SECONDS_IN.get(word) or _SECONDS_IN.get(word.removesuffix("s"))
        if per_unit is None:
            return None
        seconds += Fraction(size) * per_unit
    if text.startswith("-"):
        seconds = -seconds
    return Quantity(seconds * TICKS_PER_SECOND, SECONDS.name, name, text) if parts else None


def duration(name: str, value: Any) -> Quantity:
    """A time above 0: a text with a unit, a clock's "04:00:00", or a `timedelta`."""
    text = f"{value.total_seconds()!r} s" if isinstance(value, timedelta) else value
    time = None
    if isinstance(text, str) and len(text) < _LONGEST_TEXT:
        text = text.strip()
        if clock := _CLOCK.fullmatch(text):
            text = "{} d {} h {} min {} s".format(*clock.groups("0"))
        time = _time_in_text(name, text, must_be_time=True)
    if time is None:
        raise ScheduleError(
            f'{typed(name, value)} is no time with a unit. Write one such as "90 s", "10 min" '
            'or "4 h".'
        )
    if time.amount <= 0:
        raise ScheduleError(f'{time} is not above 0. Give a positive time, such as "4 h".')
    if time.amount > MAX_LENGTH:
        raise ScheduleError(f"{time} is above the limit of 31 years. Shorten it.")
    return time


def _bare_length(name: str, size: int | float, default: Unit) -> Quantity:
    """A float below 1 is a share, as in other tools' `warmup_ratio`."""
    if isinstance(size, float) and abs(size) == 1:
        raise ScheduleError(f'{typed(name, size)} is ambiguous. Write 1 for one update, or "100%".')
    unit = SHARE if 0 < abs(size) < 1 else default.name
    return Quantity(exact(size), unit, name, size)


def length(name: str, value: Any) -> Quantity:
    """A length from 0 up."""
    result = offset(name, value)
    if result.amount < 0:
        raise ScheduleError(f"{result} is negative. Give a length from 0 up.")
    return result


def period(name: str, value: Any, default: Unit = UPDATES) -> Quantity:
    """A length above 0."""
    result = offset(name, value, default)
    if result.amount <= 0:
        raise ScheduleError(f"{result} is not above 0. Give a positive length.")
    return result


def level(name: str, value: Any) -> Quantity:
    """A number, or a share of the peak such as "10%"."""
    if isinstance(value, Quantity):
        return value
    if isinstance(value, str) and (text := value.strip()).endswith("%"):
        return Quantity(exact(not_negative(name, text[:-1])) / 100, SHARE, name, text)
    written = number(name, value)
    return Quantity(Fraction(written), ABSOLUTE, name, written)


def peak(name: str, value: Any) -> Quantity:
    """A level that is not negative."""
    result = level(name, value)
    if result.amount < 0:
        raise ScheduleError(f"{result} is negative. Give a peak from 0 up.")
    return result
