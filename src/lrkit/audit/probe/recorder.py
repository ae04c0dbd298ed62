"""Notes the rates that an optimizer's updates used, without ever waiting for a GPU."""

from __future__ import annotations

import json
import math
import sys
from collections import deque
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from .sample import Sample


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
        path: The file, in JSON Lines. Each update is one write, so a killed job leaves whole lines.
    """

    def __init__(self, start: int, path: str | None) -> None:
        self.start = start
        self.updates = 0
        self.sample = Sample()
        self._file = None if path is None else FileIO(Path(path), "a" if start else "w")
        self._written: list[float] = []  # the latest rates, which most often repeat
        self._cells = ""
        # Values on their way from a GPU: the event that says they have arrived, and their copies.
        self._in_flight: deque[tuple[Any, list[Any]]] = deque()

    def note(self, *optimizers: Any) -> None:
        """Call this after each update, with the optimizer that made it or with all that did."""
        rates = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]
        # A GradScaler calls a fused optimizer even to skip, and tells it so in `found_inf`.
        skipped = getattr(optimizers[0], "found_inf", None)
        if skipped is None and not self._in_flight and set(map(type, rates)) == {float}:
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
        position = self.start + self.updates
        self.updates += 1
        self.sample.add(position, rates)
        if self._file is not None:
            if rates != self._written:
                self._written, self._cells = rates, _cells(rates)
            self._file.write(f'{{"step": {position}, {self._cells}}}\n'.encode())

    def close(self) -> None:
        try:
            self._collect(wait=True)
        finally:
            if self._file is not None:
                with suppress(OSError):
                    self._file.close()


def column_name(group: int) -> str:
    """A group's key in the record. It stays the same when groups are added."""
    return f"lr/{group}" if group else "lr"


def _cells(rates: list[float]) -> str:
    spell = repr if math.isfinite(sum(rates)) else json.dumps
    return ", ".join([f'"{column_name(i)}": {spell(rate)}' for i, rate in enumerate(rates)])


def _copy(value: Any) -> Any:
    """The value as it is now, since a scheduler changes a tensor in place."""
    if not hasattr(value, "detach"):
        return value
    return value.detach().to("cpu", non_blocking=_is_on_gpu(value), copy=True)


def _real(rate: Any) -> float:
    """A power of a negative number is complex, which is no more a rate than NaN is."""
    return math.nan if isinstance(rate, complex) else float(rate)
