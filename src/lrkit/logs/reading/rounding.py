"""How far logged rates may lie from the true ones."""

import re
from decimal import Decimal

import numpy as np

from lrkit.logs.log import Floats

_SAMPLE = 2000


def resolution(rates: Floats, zero: str) -> Floats:
    """The absolute rounding error that each rate may carry, judged from the digits in use.

    `zero` is how the log spells a rate of 0, if that is known.
    """
    if decimals := re.fullmatch(r"\s*0[.,](00+)\s*", zero):
        return np.full_like(rates, 10.0 ** -len(decimals[1]) / 2)
    distinct = np.unique(rates[rates > 0])
    if not len(distinct):
        return np.zeros_like(rates)
    sample = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _SAMPLE)).astype(int)]
    spelled = [Decimal(repr(rate)).normalize().as_tuple() for rate in sample.tolist()]
    digits = max(len(number.digits) for number in spelled)
    last_place = min(int(number.exponent) for number in spelled)
    single = rates * float(np.finfo(np.float32).eps)
    if digits > 12:
        with np.errstate(over="ignore"):
            return single if (distinct.astype(np.float32) == distinct).all() else rates * 1e-14
    # Either a fixed number of decimals was written, or of significant digits.
    unit = np.full_like(rates, 10.0**last_place)
    leading = [int(n.exponent) + len(n.digits) for n in spelled if n.digits != (1,)]
    if max(leading, default=last_place + digits) - digits > last_place:
        unit = last_digit(np.maximum(rates, distinct[0]), digits)
    if digits < 3 and not _looks_rounded(rates, unit):
        return np.zeros_like(rates)
    return unit / 2 + single * (7 <= digits <= 9)


def last_digit(values: Floats, digits: int) -> Floats:
    """What the last of so many significant digits is worth."""
    magnitudes = np.floor(np.log10(np.maximum(values, 1e-300)) + 1e-12)
    return np.asarray(10.0 ** (magnitudes - digits + 1))


def _looks_rounded(rates: Floats, unit: Floats) -> bool:
    """Tells a curve cut to a digit or two from one made of round values, such as 0.1, 0.01."""
    starts = np.flatnonzero(np.diff(rates, prepend=np.nan))
    lengths = np.diff(starts, append=len(rates))
    moves = np.abs(np.diff(rates[starts]))
    smallest = np.isclose(moves, np.minimum(unit[starts][1:], unit[starts][:-1]), atol=0)
    # Rounding turns a slope into stairs of one unit each.
    stairs = smallest & (lengths[1:] > 1) & (lengths[:-1] > 1)
    # A line through round values bends at a few rows; a rounded curve bends all along.
    bends = ~np.isclose(np.diff(rates[starts], 2), 0, atol=1e-9 * rates.max())
    return bool(stairs.sum() >= 2 or bends.sum() >= 6)
