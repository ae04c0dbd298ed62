"""Read the numbers of a million lines, by parsing only one line of each layout.

Lines that are equal without their digits and padding, and have equally many runs of digits, have
one layout: the rate is, say, the 9th to the 11th run in each. NumPy finds all runs at once.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from lrkit import names
from lrkit.logs.formats import numbers
from lrkit.logs.formats.base import Block, LineKind, Lines, LogFile, Note, Numbers, Wants
from lrkit.logs.formats.console import fields
from lrkit.logs.formats.console.text import chunks
from lrkit.logs.log import Floats, Indices

LONGEST_ROW = 20_000  # bytes; longer lines are dumps of settings or data, and are passed over
_WIDEST_NUMBER = 40  # characters; more digits than these change no float
_CACHE_BYTES = 32 << 20  # of remembered layouts; text that never repeats would fill any cache
_CACHE_ENTRY_BYTES = 200
_ALWAYS_PARSED = 300  # layouts. Later ones need a word of `_MAY_MATTER`, which saves time on prose.
_MAY_MATTER = re.compile(
    r"lr|learn|rate|loss|step|it|ep|batch|upd|trl|tel|nll|\d\s*/\s*\d|学习率|损失|轮", re.IGNORECASE
)
# What differs between lines of one layout: digits, signs, padding and the blocks of a bar.
_VARYING = b"0123456789+- #" + "█▉▊▋▌▍▎▏".encode()
# An id on each row would make each a layout of its own. A sample shows whether the rows have one.
_HEX_ID = re.compile(
    rb"(?<![\w.,])(?:0x)?(?=[\d-]*[a-fA-F])[\da-fA-F]{7,}(?:-[\da-fA-F]{4,})*(?![\w.]|[-+]\d)"
)
_SAMPLE_BYTES = 4000
_IRRELEVANT = 0  # the layout of lines that hold nothing of use
_UNKNOWN = -1

Bytes = NDArray[np.uint8]


class _Slot(NamedTuple):
    """Where a number stands: its first and last run of digits, counted along the line."""

    first_run: int
    last_run: int
    lead: int = 0  # characters before the first run, as in .5
    scale: float = 1.0
    constant: str = ""  # the value, if it is not written in digits


@dataclass
class _Chunk:
    """Lines, and their runs of digits. Line i has the runs from `first_runs[i]` on."""

    text: bytes
    data: Bytes
    line_starts: Indices
    run_starts: Indices
    run_ends: Indices
    first_runs: Indices

    @staticmethod
    def of(lines: bytes) -> "_Chunk":
        text = b"\n" + lines + b" " * _WIDEST_NUMBER
        data = np.frombuffer(text, np.uint8)
        is_digit = data - ord("0") < 10
        edges = np.flatnonzero(is_digit[1:] != is_digit[:-1])
        edges += 1
        line_starts = np.flatnonzero(data == ord("\n")) + 1
        run_starts = edges[::2]
        first_runs = np.searchsorted(edges, line_starts) // 2
        return _Chunk(text, data, line_starts, run_starts, edges[1::2], first_runs)

    def line(self, index: int) -> bytes:
        return self.text[self.line_starts[index] : self.line_starts[index + 1] - 1]


class _Layouts:
    """The layouts that have been met, numbered from 1, each with the slots of its numbers."""

    def __init__(self, source: LogFile) -> None:
        self.asked = source.request.columns
        self.kinds = [LineKind((), "")]
        self.slots: list[dict[str, _Slot]] = [{}]
        self._by_outline: dict[tuple[bytes, int], int] = {}
        self._by_content: dict[object, int] = {}
        self._cached_bytes = self._parsed = 0

    def of_lines(self, lines: bytes, chunk: _Chunk) -> Indices:
        outlines = lines.translate(None, _VARYING).split(b"\n")
        run_counts = np.diff(chunk.first_runs).tolist()
        if self._cached_bytes > _CACHE_BYTES:
            self._by_outline, self._cached_bytes = {}, 0
        keys = zip(outlines, run_counts, strict=False)
        found = np.fromiter(map(self._by_outline.get, keys, repeat(_UNKNOWN)), np.intp)
        for index in np.flatnonzero(found == _UNKNOWN).tolist():
            key = outlines[index], run_counts[index]
            if key not in self._by_outline:
                self._by_outline[key] = self._learn(chunk.line(index), run_counts[index])
                self._cached_bytes += len(key[0]) + _CACHE_ENTRY_BYTES
            found[index] = self._by_outline[key]
        return found

    def _learn(self, raw: bytes, run_count: int) -> int:
        if len(raw) > LONGEST_ROW or not (run_count or b"nan" in raw.lower()):
            return _IRRELEVANT
        line = raw.decode()
        self._parsed += 1
        if self._parsed > _ALWAYS_PARSED and not self.asked and not _MAY_MATTER.search(line):
            return _IRRELEVANT
        parsed = fields.parse(line)
        every_name = tuple(field.name for field in parsed.fields)
        slots = _slots(line, self._useful(parsed.fields))
        if not slots and self._parsed > _ALWAYS_PARSED:
            return _IRRELEVANT
        content = every_name, tuple(slots.items()), parsed.is_validation
        if content not in self._by_content:
            self._by_content[content] = len(self.kinds)
            self.kinds.append(LineKind(every_name, line, parsed.is_validation))
            self.slots.append(slots)
        return self._by_content[content]

    def _useful(self, found: tuple[fields.Field, ...]) -> list[fields.Field]:
        """Of the losses on a line, only the likeliest for training and for validation are read."""
        ranks = {field.name: rank for field in found if (rank := names.loss_rank(field.name))}
        likeliest: dict[bool, str] = {}
        for name in sorted(ranks, key=ranks.__getitem__):
            likeliest.setdefault(names.is_validation(name), name)
        useful = []
        for field in found:
            if any(names.same(names.described_by(field.name), ask) for ask in self.asked):
                useful.append(field)
            elif field.name in ranks:
                if field.name in likeliest.values():
                    useful.append(field)
            elif field.name in (names.GROUP, names.RANK) or _is_of_use(
                names.described_by(field.name)
            ):
                useful.append(field)
        return useful


def _is_of_use(name: str) -> bool:
    return names.is_known(name) and not names.is_value(name)


def _slots(line: str, useful: list[fields.Field]) -> dict[str, _Slot]:
    runs = [run.span() for run in re.finditer(r"[0-9]+", line)]
    first_at = {start: index for index, (start, _) in enumerate(runs)}
    last_at = {end: index for index, (_, end) in enumerate(runs)}
    slots = {}
    for field in useful:
        lead = 1 if line.startswith(".", field.start) else 0
        if field.constant is not None:
            slots[field.name] = _Slot(0, 0, constant=repr(field.constant))
        elif field.start + lead in first_at and field.end in last_at:
            first, last = first_at[field.start + lead], last_at[field.end]
            slots[field.name] = _Slot(first, last, lead, field.scale)
    return slots


def blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    layouts = _Layouts(source)
    next_line = 1
    for lines in chunks(source):
        if not lines.endswith(b"\n"):
            whole, _, last = lines.rpartition(b"\n")
            lines += b"\n"
            if _looks_cut(last, whole):
                lines = whole + b"\n"
                yield Note("The last line looks half written and is left out.")
        if _HEX_ID.search(lines, len(lines) // 2, len(lines) // 2 + _SAMPLE_BYTES):
            lines = _HEX_ID.sub(b"...", lines)
        chunk = _Chunk.of(lines)
        found = layouts.of_lines(lines, chunk)
        relevant = np.flatnonzero(found != _IRRELEVANT)
        yield Lines(relevant + next_line, found[relevant], layouts.kinds)
        yield from _columns(chunk, found, layouts.slots, next_line)
        next_line += len(found)


def _looks_cut(last: bytes, earlier: bytes) -> bool:
    """Whether a last line with no line end may stop inside a number."""
    ending = re.search(rb"[0-9][0-9.,]*([eE][-+]?[0-9]*)?\Z", last[-_WIDEST_NUMBER:])
    if not ending or not earlier:
        return False
    outline = last.translate(None, _VARYING)
    for line in reversed(earlier.split(b"\n")):
        if line.translate(None, _VARYING) == outline:
            # It is whole if it ends in as many digits as the last line like it.
            return _final_digits(last) < _final_digits(line)
    return True


def _final_digits(line: bytes) -> int:
    return len(line) - len(line.rstrip(b"0123456789"))


def _columns(
    chunk: _Chunk, found: Indices, slots: list[dict[str, _Slot]], first_line: int
) -> Iterator[Numbers]:
    present, places = np.unique(found, return_inverse=True)
    layouts_with: dict[str, dict[_Slot, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, layout in enumerate(present.tolist()):
        for name, slot in slots[layout].items():
            layouts_with[name][slot].append(place)
    for name, by_slot in layouts_with.items():
        values, is_filled = np.empty(len(found)), np.zeros(len(found), bool)
        zero, has_point = "", False
        for slot, its_places in by_slot.items():
            has_slot = np.zeros(len(present), bool)
            has_slot[its_places] = True
            lines = np.flatnonzero(has_slot[places])
            is_filled[lines] = True
            if slot.constant:
                values[lines] = float(slot.constant)
                continue
            runs = chunk.first_runs[lines]
            starts = chunk.run_starts[runs + slot.first_run] - slot.lead
            ends = chunk.run_ends[runs + slot.last_run]
            parsed = _numbers_at(chunk, starts, ends, name)
            values[lines] = parsed * slot.scale
            has_point = has_point or b"." in chunk.text[starts[0] : ends[0]]
            if not zero and not parsed.all():
                index = int(np.argmin(parsed != 0))
                zero = chunk.text[starts[index] : ends[index]].decode(errors="replace")
        lines = np.flatnonzero(is_filled)
        yield Numbers(name, lines + first_line, values[lines], zero, has_point)


def _numbers_at(chunk: _Chunk, starts: Indices, ends: Indices, name: str) -> Floats:
    data = chunk.data
    lengths = np.minimum(ends - starts, _WIDEST_NUMBER - 1)
    width = int(lengths.max()) + 1
    # A view in which item i is the text from character i on, so that one lookup copies a cell.
    windows = np.ndarray(len(data) - width + 1, f"V{width}", chunk.text, strides=(1,))
    cells = windows[starts].view(np.uint8).reshape(-1, width)
    for place in range(int(lengths.min()), width - 1):
        np.putmask(cells[:, place], lengths <= place, ord(" "))
    cells[:, -1] = ord(" ")
    values = _parsed(cells, name)
    # A hyphen is a sign unless it joins the number to a word, as in "Epoch-7".
    if len(signed := np.flatnonzero(data[starts - 1] == ord("-"))):
        is_sign = np.isin(data[starts[signed] - 2], np.frombuffer(b" \t:=[('\",|", np.uint8))
        values[signed[is_sign]] *= -1
    return values


def _parsed(cells: Bytes, name: str) -> Floats:
    """The number in each row of characters. The last character of each is a space."""
    if not (cells == ord(",")).any():
        cells[:, -1] = ord(",")
        with suppress(ValueError):  # orjson is quickest, but takes no leading zeros
            return np.frombuffer(array("d", orjson.loads(b"[" + cells.tobytes()[:-1] + b"]")))
        cells[:, -1] = ord(" ")
        with suppress(ValueError):
            return np.array(list(map(float, cells.view(f"S{cells.shape[1]}").ravel().tolist())))
    texts = [text.decode(errors="replace") for text in cells.view(f"S{cells.shape[1]}").ravel()]
    if names.rate_rank(name) is None and names.loss_rank(name) is None:
        texts = [text.replace(",", "") for text in texts]
    return np.array([numbers.number_or_nan(text) for text in texts])
