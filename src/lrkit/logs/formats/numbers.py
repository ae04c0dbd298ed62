"""Cells to numbers, however they are spelled."""

import math
import re
import unicodedata
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from lrkit.logs.log import Floats, Indices

_MISSING = {"", "_", "-", "--", "–", "—", "n/a", "#n/a", "na", "<na>", "none", "null", "no log"}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,'’_\s]\d{3})+|\d{1,3}")
_DECIMAL_COMMA = re.compile(r"\s*(0,\d|\d,\d+[eE])")
_WRAPPED = re.compile(r"(?:tensor|(?:np\.|numpy\.)?float\d*)\(([^,()]*)(?:, \w+=[^()]*)?\)")
_SAMPLE = 50  # cells that show how a column is spelled
_SPELLING = str.maketrans({"−": "-", "'": None, "’": None, " ": None})


def parse(cells: Sequence[Any]) -> tuple[Indices, Floats, list[int]]:
    """The places of the cells that hold a number, the numbers, and the places that hold junk."""
    places = np.arange(len(cells))
    if (values := _plain(cells)) is not None:
        return places, values, []
    places = np.flatnonzero([cell is not None and cell != "" for cell in cells])
    cells = [cells[place] for place in places.tolist()]
    if cells and (values := _plain(cells)) is not None:
        return places, values, []
    kept, found, junk = [], [], []
    for place, cell in zip(places.tolist(), cells, strict=True):
        try:
            value = number(cell)
        except (ValueError, TypeError, OverflowError):
            junk.append(place)
            continue
        if value is not None:
            kept.append(place)
            found.append(value)
    return np.array(kept, np.intp), np.array(found, float), junk


def _plain(cells: Sequence[Any]) -> Floats | None:
    """The quick way, for cells that are all numbers, or all numbers as JSON spells them."""
    with suppress(ValueError, TypeError, OverflowError):
        parsed = orjson.loads(f"[{','.join(cells)}]") if isinstance(cells[0], str) else cells
        if len(parsed) == len(cells):
            return np.frombuffer(array("d", parsed))
    return None


def number(cell: Any) -> float | None:
    """The number in a cell, or None if it is empty. Of a list, one rate a group, the largest."""
    if isinstance(cell, list):
        return max((value for value in map(number, cell) if value is not None), default=None)
    if not isinstance(cell, str):
        return None if cell is None else float(cell)
    try:
        return float(cell)
    except ValueError:
        text = _WRAPPED.sub(r"\1", unicodedata.normalize("NFKC", cell).strip())
    if text.lower() in _MISSING:
        return None
    if text[0] + text[-1] in ("[]", "()"):
        return number(text[1:-1].split(","))
    text = text.translate(_SPELLING)
    if text.rfind(",") > text.rfind("."):  # the later mark is the decimal one
        return float(text.replace(".", "").replace(",", "."))
    return float(text.replace(",", ""))


def items(cell: Any) -> list[Any]:
    """The items of a cell that holds a list, such as a rate for each group; else none."""
    if isinstance(cell, list):
        return cell
    if isinstance(cell, str) and cell.strip().startswith(("[", "(")):
        return _WRAPPED.sub(r"\1", cell.strip())[1:-1].split(",")
    return []


def number_or_nan(cell: Any) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        value = number(cell)
        return math.nan if value is None else value
    return math.nan


def has_decimal_comma(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, str) and _DECIMAL_COMMA.match(cell) for cell in cells[:_SAMPLE])


def has_thousands(counts: Sequence[Any]) -> bool | None:
    """Whether marks in whole numbers group thousands. None for "1.000", "2.000", which may."""
    if not isinstance(counts[-1], str):
        return False
    with suppress(TypeError):
        if "".join(counts).isdecimal():
            return False
    texts = [text for cell in counts if (text := str(cell).strip())[:1].isdecimal()]
    if all(map(str.isdecimal, texts)) or not all(map(_GROUPED.fullmatch, texts)):
        return False
    if all(re.fullmatch(r"\d+\.000", text) for text in texts):
        return None
    return True


def without_thousands(counts: Sequence[Any]) -> list[Any]:
    texts = (str(cell).strip() for cell in counts)
    return [
        re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else cell
        for cell, text in zip(counts, texts, strict=True)
    ]
