"""Tell the half-written last row of a live table from a whole one that lacks a line end."""

import math
import re

from lrkit import names
from lrkit.logs.formats import numbers

_LONG_ENOUGH = 12  # characters; a number that is cut after these is as good as whole
_NEIGHBOURS = 3  # earlier rows that the last one is compared with
_DROPPED_ZEROS = 2  # a whole loss may be shorter than its neighbours by this many digits
_SMALL_RATE = 0.01  # a rate of 1 or more after one below this has lost its exponent


def is_cut(rows: list[list[str]], header: list[str]) -> bool:
    """Whether the last of the rows may be cut. In doubt it is: one row less does no harm."""
    *before, row = rows
    if len(row) != len(header):
        others_are_longer = any(len(other) > len(row) for other in before[-_NEIGHBOURS:])
        return len(row) < len(header) and others_are_longer
    before = [other for other in before if len(other) == len(row)]
    for place, name in enumerate(header):
        if names.is_key(name) and names.is_value(header[-1]):
            before = [other for other in before if other[place] == row[place]]
    cell, earlier = row[-1].strip(), [other[-1].strip() for other in before]
    if not any(earlier) or not names.is_known(header[-1]):
        return False
    if not cell:
        return all(earlier)
    return _is_cut_number(header[-1], cell, [text for text in earlier if text][-_NEIGHBOURS:])


def _is_cut_number(name: str, cell: str, earlier: list[str]) -> bool:
    value = numbers.number_or_nan(cell)
    past = [numbers.number_or_nan(text) for text in earlier]
    if re.search(r"\d[eE][-+]\d\d$", cell):
        return False
    if math.isnan(value):
        return cell.lower() != "nan"
    if names.step_rank(name) is not None:
        steps_were_rising = past[-1] >= past[0]
        return value < past[-1] / 2 and steps_were_rising and not names.is_epoch(name)
    if names.loss_rank(name) is not None:
        return len(cell) < min(_LONG_ENOUGH, *map(len, earlier)) - _DROPPED_ZEROS
    if value >= 1 and past[-1] < _SMALL_RATE:
        return True
    # A short rate is whole if it repeats the last one, or continues the line of the last two.
    on_the_line = 2 * past[-1] - past[-2:][0]
    is_expected = value == past[-1] or math.isclose(value, max(on_the_line, 0))
    return len(cell) < min(_LONG_ENOUGH, max(map(len, earlier))) and not is_expected
