"""Notes the rates that an optimizer's updates used, without ever waiting for a GPU."""

from __future__ import annotations

import json
import math
import sys
from collections import deque
from contextlib import suppress
from functools import cache
from io import FileIO
from itertools import starmap
from pathlib import Path
from time import monotonic
from typing import Any

from .evidence import Row
from .sample import FIRST_ROWS, Sample

# A write takes half as long as the shortest update. So in a long run, updates that follow each
# other faster than this share one.
_SECONDS_BETWEEN_WRITES = 0.001


def updates_made(optimizer: Any) -> int | None:
    """The count that Adam and its kin keep in their state; None if there is none to be had.

    A count on a GPU is left alone, since reading it would wait for the device.
    """
    counts = [state.get("step") for state in optimizer.state.values() if isinstance(state, dict)]
    known = [int(count) for count in counts if count is not None and not _is_on_gpu(count)]
    return max(known, default=None)


def _is_on_gpu(value: Any) -> bool:
    return bool(getattr(value, "is_cuda", False))


class Recorder:
    """Keeps a sample of the rates in memory, and writes all of them to a file.

    Args:
        start: The position of the first update. Above 0 the run was resumed, and the file is
            added to.
        path: The file, in JSON Lines. Whole lines are written, so a killed job leaves it readable.
    """

    def __init__(self, start: int, path: str | None) -> None:
        self.start = start
        self.updates = 0
        self._sample = Sample()
        self._unwritten: list[list[float]] = []
        self._next_write = 0.0
        self._file = None if path is None else FileIO(Path(path), "a" if start else "w")
        # Values on their way from a GPU: the event that says they have arrived, and their copies.
        self._in_flight: deque[tuple[Any, list[Any]]] = deque()

    def note(self, optimizer: Any, *others: Any) -> None:
        """Call this after each update, with the optimizer that made it or with all that did."""
        groups = optimizer.param_groups
        for other in others:
            groups = groups + other.param_groups
        # A GradScaler calls a fused optimizer even to skip, and tells it so in `found_inf`.
        skipped = getattr(optimizer, "found_inf", None)
        rates, is_plain = [], skipped is None and not self._in_flight
        for group in groups:
            rates.append(rate := group["lr"])
            if type(rate) is not float:
                is_plain = False
        if is_plain:
            self._add(rates)
        else:
            self._note_tensors([skipped, *rates])

    def _note_tensors(self, values: list[Any]) -> None:
        on_gpu = [value for value in values if _is_on_gpu(value)]
        arrival = None
        if on_gpu:
            cuda = sys.modules["torch"].cuda
            if cuda.is_current_stream_capturing():
                return  # a capture makes no update
            arrival = cuda.Event()
        copies = [_copy(value) for value in values]
        if arrival is not None:
            arrival.record(cuda.current_stream(on_gpu[0].device))
        self._in_flight.append((arrival, copies))
        self._collect(wait=False)

    def _collect(self, wait: bool) -> None:
        while self._in_flight:
            arrival, (skipped, *rates) = self._in_flight[0]
            if arrival is not None and not arrival.query():
                if not wait:
                    return
                arrival.synchronize()
            self._in_flight.popleft()
            # Adafactor can work out its own rates, and then its groups hold None.
            rates = [_real(rate) for rate in rates if rate is not None]
            if rates and not skipped:
                self._add(rates)

    def _add(self, rates: list[float]) -> None:
        self._unwritten.append(rates)
        self.updates += 1
        if self.updates <= FIRST_ROWS or monotonic() > self._next_write:
            self._write()

    def _write(self) -> None:
        rows = list(enumerate(self._unwritten, self.start + self.updates - len(self._unwritten)))
        self._unwritten = []
        for position, rates in rows:
            self._sample.add(position, rates)
        if self._file is not None:
            self._file.write(b"".join(starmap(_line, rows)))
        self._next_write = monotonic() + _SECONDS_BETWEEN_WRITES

    @property
    def latest(self) -> Row | None:
        """The position and the rates of the last update."""
        if self._unwritten:
            return self.start + self.updates - 1, self._unwritten[-1]
        return self._sample.last

    def rows(self) -> list[Row]:
        """A sample of the updates so far."""
        if self._unwritten:
            self._write()
        return self._sample.rows()

    def close(self) -> None:
        try:
            self._collect(wait=True)
            if self._unwritten:
                self._write()
        finally:
            if self._file is not None:
                with suppress(OSError):
                    self._file.close()


def column_name(group: int) -> str:
    """A group's key in the record. It stays the same when groups are added."""
    return f"lr/{group}" if group else "lr"


def _line(position: int, rates: list[float]) -> bytes:
    """One row of the record. A template is several times as fast as `json.dumps`."""
    if math.isfinite(sum(rates)):
        return _template(len(rates)) % (position, *rates)
    row = {"step": position} | {column_name(group): rate for group, rate in enumerate(rates)}
    return f"{json.dumps(row)}\n".encode()


@cache
def _template(groups: int) -> bytes:
    cells = "".join(f', "{column_name(group)}": %a' for group in range(groups))
    return f'{{"step": %d{cells}}}\n'.encode()


def _copy(value: Any) -> Any:
    """The value as it is now, since a scheduler changes a tensor in place."""
    if not hasattr(value, "detach"):
        return value
    return value.detach().to("cpu", non_blocking=_is_on_gpu(value), copy=True)


def _real(rate: Any) -> float:
    """A power of a negative number is complex, which is no more a rate than NaN is."""
    return math.nan if isinstance(rate, complex) else float(rate)
