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
from lrkit.logs.reading.table import Table

# A record is its length, a checksum of that, an `Event`, and a checksum of the event. The
# package's own loop computes the checksums in Python, which takes a minute per million records,
# so only the events themselves are left to it.
_LENGTH = struct.Struct("<Q")
_HEADER, _FOOTER = 12, 4
_BLOCK = 4 << 20
_TENSOR_TYPES = {1: ("float_val", "<f"), 2: ("double_val", "<d")}  # DT_FLOAT and DT_DOUBLE


def is_events(head: bytes) -> bool:
    return bool(re.match(rb"(?s).{1,2}\0{6}.{4}\x09", head))  # a length, then the wall time


def load(paths: list[Path], table: Table) -> None:
    """Read the files of one run, in the order given."""
    table.source, table.row_name = "TensorBoard", "event"
    steps = array("q")
    series: dict[str, tuple[array[int], array[float]] | None] = {}
    for path in paths:
        for event in _events(path, table):
            for value in event.summary.value[:]:  # a slice is much quicker than an iterator
                if (tag := value.tag) not in series:
                    series[tag] = (array("q"), array("d")) if table.wants(tag) else None
                if not (found := series[tag]):
                    continue
                if (number := value.simple_value or _scalar(value)) is not None:
                    found[0].append(len(steps))
                    found[1].append(number)
                    steps.append(event.step)
    table.seen["step"] = True
    table.add_numbers("step", np.arange(len(steps)), np.array(steps, float))
    for tag, found in series.items():
        if found and tag != "step":
            table.add_numbers(tag, np.array(found[0], np.intp), np.array(found[1]))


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


def _events(path: Path, table: Table) -> Iterator[Any]:
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
    except ImportError:
        raise ScheduleError(
            'event files need the tensorboard package: pip install "lrkit[tensorboard]"'
        ) from None
    parse, length_at = Event.FromString, _LENGTH.unpack_from
    left, data = path.stat().st_size, b""
    with path.open("rb") as file, suppress(DecodeError):
        while more := file.read(max(_BLOCK, len(data))):
            data, start = data + more, 0
            last = len(data) - _FOOTER
            while (body := start + _HEADER) <= last:
                if (end := body + length_at(data, start)[0]) > last:
                    break
                yield parse(data[body:end])
                left, start = left - (end + _FOOTER - start), end + _FOOTER
            data = data[start:]
    if left > 0:
        table.notes.append(
            f"The last {left:,} bytes of {path.name!r} are half written or damaged, and left out."
        )
