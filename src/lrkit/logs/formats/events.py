"""TensorBoard's event files."""

import re
import struct
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError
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

# A record is its length, a checksum of that, an `Event`, and a checksum of the event. The
# package's own loop computes the checksums in Python, which takes a minute per million records,
# so only the events themselves are left to it.
_LENGTH = struct.Struct("<Q")
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_BLOCK_BYTES = 4 << 20
_TENSOR_TYPES = {1: ("float_val", "<f"), 2: ("double_val", "<d")}  # DT_FLOAT and DT_DOUBLE
_TEXT_SUFFIX = "/text_summary"  # which `add_text` gives its tag
_SESSION_START = 1  # SessionLog.START, which a writer with `purge_step` begins with


def _recognises(source: LogFile) -> bool:
    return bool(re.match(rb"(?s).{1,2}\0{6}.{4}\x09", source.head))  # a length, then the wall time


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    """Each scalar is a row, with its step."""
    steps = array("q")
    series: dict[str, tuple[array[int], array[float]] | None] = {}
    events = _Events(source.content)
    for event in events:
        values = event.summary.value[:]  # a slice is much quicker than an iterator
        if not values and event.session_log.status == _SESSION_START:
            yield Rollback(len(steps), event.step)
        for value in values:
            if (tag := value.tag) not in series:
                is_wanted = wants(_column_name(tag, source.subfolder))
                series[tag] = (array("q"), array("d")) if is_wanted else None
            if tag.endswith(_TEXT_SUFFIX) and value.tensor.string_val:
                yield StoredText(tag, value.tensor.string_val[0].decode(errors="replace"))
                continue
            if not (found := series[tag]):
                continue
            if (number := value.simple_value or _scalar(value)) is not None:
                found[0].append(len(steps))
                found[1].append(number)
                steps.append(event.step)
    yield Numbers("step", np.arange(len(steps)), np.array(steps, float))
    for tag, found in series.items():
        if found and tag != "step":
            rows, numbers = np.array(found[0], np.intp), np.array(found[1])
            yield Numbers(_column_name(tag, source.subfolder), rows, numbers)
    if events.unread_bytes > 0:
        yield Note(
            f"The last {events.unread_bytes:,} bytes of {source.path.name!r} are half written or "
            "damaged, and left out."
        )


def _column_name(tag: str, subfolder: str) -> str:
    """`add_scalars("lr", {"head": ...})` writes the tag "lr" into a folder "lr_head"."""
    prefix = tag.replace("/", "_") + "_"
    return f"{tag}/{subfolder.removeprefix(prefix)}" if subfolder.startswith(prefix) else tag


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return 0.0
    tensor = value.tensor
    if tensor.dtype not in _TENSOR_TYPES:
        return None
    field, layout = _TENSOR_TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    listed = getattr(tensor, field)
    return float(listed[0]) if len(listed) == 1 else None


class _Events:
    """The events of a file, up to the first that is damaged or half written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unread_bytes = path.stat().st_size

    def __iter__(self) -> Iterator[Any]:
        try:
            from google.protobuf.message import DecodeError
            from tensorboard.compat.proto.event_pb2 import Event
        except ImportError:
            raise ScheduleError(
                'event files need the tensorboard package: pip install "lrkit[tensorboard]"'
            ) from None
        parse, length_at = Event.FromString, _LENGTH.unpack_from
        data, start = b"", 0
        with self.path.open("rb") as file, suppress(DecodeError):
            while more := file.read(max(_BLOCK_BYTES, len(data) - start)):
                self.unread_bytes -= start
                data, start = data[start:] + more, 0
                last = len(data) - _FOOTER_BYTES
                while (body := start + _HEADER_BYTES) <= last:
                    if (end := body + length_at(data, start)[0]) > last:
                        break
                    yield parse(data[body:end])
                    start = end + _FOOTER_BYTES
        self.unread_bytes -= start


EVENT_FILE = FileName(r"[^/]*tfevents[^/]*", rank=50, is_joined=True, is_proof=True)
EVENTS = Format("TensorBoard", _recognises, _blocks, "event", row_end=None, files=(EVENT_FILE,))
