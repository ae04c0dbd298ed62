"""TensorBoard's event files."""

import os
import re
import struct
from array import array
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from lrkit.logs.formats import checksums, protos
from lrkit.logs.formats.base import (
    Block,
    FileName,
    Format,
    LogFile,
    Note,
    Numbers,
    Rollback,
    StoredText,
    Wants,
)

_SCHEMA = {
    "Event": ["int64 step = 2", "Summary summary = 5", "SessionLog session_log = 7"],
    "SessionLog": ["int32 status = 1"],
    "Summary": ["repeated Value value = 1"],
    # A list of at most one, which tells a 0 from no value.
    "Value": ["string tag = 1", "repeated float simple_value = 2", "Tensor tensor = 8"],
    "Tensor": [
        "int32 dtype = 1",
        "bytes tensor_content = 4",
        "repeated float float_val = 5",
        "repeated double double_val = 6",
        "repeated bytes string_val = 8",
        "repeated int32 half_val = 13",
    ],
}
# A record is its length, a checksum of that, an `Event`, and a checksum of the event.
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _LENGTH.size + _CHECKSUM_BYTES
_LONGEST_VERIFIED = 1000  # bytes; longer events hold pictures or histograms
_BLOCK_BYTES = 4 << 20
_LAYOUTS = {1: "<f", 2: "<d", 19: "<e"}  # DT_FLOAT, DT_DOUBLE and DT_HALF
_TEXT_SUFFIX = "/text_summary"  # which `add_text` gives its tag
_SESSION_START = 1  # SessionLog.START, which a writer with `purge_step` begins with


def _recognises(source: LogFile) -> bool:
    return bool(re.match(rb"(?s).{1,2}\0{6}.{4}\x09", source.head))  # a length, then the wall time


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    """Each scalar is a row, with its step."""
    steps = array("q")
    series: dict[str, tuple[array[int], array[float]] | None] = {}
    parse, unread_bytes = protos.parser(_SCHEMA), source.content.stat().st_size
    with source.content.open("rb") as file:
        for record in _records(file):
            if (event := parse(record)) is None:
                break
            unread_bytes -= _HEADER_BYTES + len(record) + _CHECKSUM_BYTES
            values = event.summary.value[:]  # a slice is much quicker than an iterator
            if not values and event.session_log.status == _SESSION_START:
                yield Rollback(len(steps), event.step)
            for value in values:
                if (tag := value.tag) not in series:
                    is_wanted = wants(_column_name(tag, source.subfolder))
                    series[tag] = (array("q"), array("d")) if is_wanted else None
                if tag.endswith(_TEXT_SUFFIX) and value.tensor.string_val:
                    yield StoredText(tag, value.tensor.string_val[0].decode(errors="replace"))
                elif (found := series[tag]) and (number := _scalar(value)) is not None:
                    found[0].append(len(steps))
                    found[1].append(number)
                    steps.append(event.step)
    yield Numbers("step", np.arange(len(steps)), np.array(steps, float))
    for tag, found in series.items():
        if found and tag != "step":
            rows, numbers = np.array(found[0], np.intp), np.array(found[1])
            yield Numbers(_column_name(tag, source.subfolder), rows, numbers)
    if unread_bytes > 0:
        yield Note.of_damage(source, unread_bytes)


def _column_name(tag: str, subfolder: str) -> str:
    """`add_scalars("lr", {"head": ...})` writes the tag "lr" into a folder "lr_head"."""
    prefix = tag.replace("/", "_") + "_"
    return f"{tag}/{subfolder.removeprefix(prefix)}" if subfolder.startswith(prefix) else tag


def _scalar(value: Any) -> float | None:
    if simple := value.simple_value:
        return float(simple[0])
    tensor = value.tensor
    if (layout := _LAYOUTS.get(tensor.dtype)) is None:
        return None
    if len(listed := tensor.float_val or tensor.double_val) == 1:
        return float(listed[0])
    # A float16 is listed by its bits.
    packed = tensor.tensor_content or np.array(tensor.half_val[:2]).astype("<u2").tobytes()
    return struct.unpack(layout, packed)[0] if len(packed) == struct.calcsize(layout) else None


def _records(file: BinaryIO) -> Iterator[bytes]:
    """The events of a file, up to the first that is damaged or half written."""
    data, start = b"", 0
    while more := file.read(max(_BLOCK_BYTES, len(data) - start)):
        data, start = data[start:] + more, 0
        last, edges = len(data) - _CHECKSUM_BYTES, []
        while (body := start + _HEADER_BYTES) <= last:
            if (end := body + _LENGTH.unpack_from(data, start)[0]) > last:
                if not checksums.are_intact(
                    data, np.array([start]), np.array([start + _LENGTH.size])
                )[0]:
                    file.seek(0, os.SEEK_END)  # a damaged length, whose end is not worth seeking
                break
            edges.append((body, end))
            start = end + _CHECKSUM_BYTES
        bodies, ends = np.array(edges, np.intp).reshape(-1, 2).T
        is_short = ends - bodies <= _LONGEST_VERIFIED
        is_intact = checksums.are_intact(data, bodies - _HEADER_BYTES, bodies - _CHECKSUM_BYTES)
        is_intact[is_short] &= checksums.are_intact(data, bodies[is_short], ends[is_short])
        count = len(edges) if is_intact.all() else int(is_intact.argmin())
        yield from (data[body:end] for body, end in edges[:count])
        if count < len(edges):
            return


EVENT_FILE = FileName(r"[^/]*tfevents[^/]*", rank=50, is_joined=True, is_proof=True)
EVENTS = Format("TensorBoard", _recognises, _blocks, "event", row_end=None, files=(EVENT_FILE,))
