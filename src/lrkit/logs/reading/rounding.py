"""How far logged rates may lie from the true ones."""

import re
from decimal import Decimal

import numpy as np

from lrkit.logs.log import Floats

_SAMPLE = 2000  # distinct rates whose digits are counted
_FULL_DIGITS = 12  # rates with more were written in full, by a 32-bit or a 64-bit float
_FULL_ERROR = 1e-14  # as a share of the rate: what some arithmetic in 64 bits leaves
_FLOAT32_DIGITS = range(7, 10)  # a 32-bit float that is printed briefly has so many
_FEWEST_DIGITS = 3  # rates with fewer may be round values that were chosen, such as 0.1 and 0.01
_FEWEST_STAIRS = 2
_FEWEST_BENDS = 6
_TINY = 1e-300


def resolution(rates: Floats, zero: str, decimals: int | None = None) -> Floats:
    """The absolute rounding error that each rate may carry, judged from the digits in use.

    Args:
        rates: The rates, in the order of the run.
        zero: How the log spells a rate of 0, if that is known.
        decimals: To how many decimals the trainer usually rounds, if that is known.
    """
    rates = np.abs(rates)
    if fixed := re.fullmatch(r"\s*0[.,](00+)\s*", zero):
        return np.full_like(rates, 10.0 ** -len(fixed[1]) / 2)
    if decimals is not None and np.allclose(rates.round(decimals), rates, rtol=1e-9, atol=0):
        return np.full_like(rates, 10.0**-decimals / 2)
    if decimals is not None and (is_large := rates >= 10.0**-decimals).any():
        large = rates[is_large]  # ESPnet writes smaller ones with an exponent
        if np.allclose(large.round(decimals), large, rtol=1e-9, atol=0):
            return np.where(is_large, 10.0**-decimals / 2, resolution(rates * ~is_large, zero))
    distinct = np.unique(rates[rates > 0])
    if not len(distinct):
        return np.zeros_like(rates)
    sample = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _SAMPLE)).astype(int)]
    spelled = [Decimal(repr(rate)).normalize().as_tuple() for rate in sample.tolist()]
    digits = max(len(number.digits) for number in spelled)
    last_place = min(int(number.exponent) for number in spelled)
    float32_error = rates * float(np.finfo(np.float32).eps)
    if digits > _FULL_DIGITS:
        with np.errstate(over="ignore"):
            is_float32 = (distinct.astype(np.float32) == distinct).all()
        return float32_error if is_float32 else rates * _FULL_ERROR
    # Either a fixed number of decimals was written, or of significant digits.
    unit = np.full_like(rates, 10.0**last_place)
    leading = [int(n.exponent) + len(n.digits) for n in spelled if n.digits != (1,)]
    if max(leading, default=last_place + digits) - digits > last_place:
        unit = last_digit(np.maximum(rates, distinct[0]), digits)
    if digits < _FEWEST_DIGITS and not _looks_rounded(rates, unit):
        return np.zeros_like(rates)
    if digits in _FLOAT32_DIGITS:
        return unit / 2 + float32_error
    return unit / 2


def last_digit(values: Floats, digits: int) -> Floats:
    """What the last of so many significant digits is worth."""
    # The nudge keeps a power of ten from falling just short of its own magnitude.
    magnitudes = np.floor(np.log10(np.maximum(values, _TINY)) + 1e-12)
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
    return bool(stairs.sum() >= _FEWEST_STAIRS or bends.sum() >= _FEWEST_BENDS)
