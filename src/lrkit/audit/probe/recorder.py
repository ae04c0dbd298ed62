"""Notes the rates that an optimizer's updates used, without ever waiting for a GPU."""

from __future__ import annotations

import math
import sys
from collections import deque
from time import monotonic
from typing import Any

from .evidence import Row
from .rate_log import RateLog
from .sample import FIRST_ROWS, Sample

# A write takes half as long as the shortest update. So in a long run, updates that follow each
# other faster than this share one.
_SECONDS_BETWEEN_WRITES = 0.001


def updates_made(optimizer: Any) -> int | None:
    """The count that Adam and its kin keep in their state; None if there is none to be had.

    A fused optimizer keeps its counts on the GPU. Reading one of those waits for the device.
    """
    counts = [state.get("step") for state in optimizer.state.values() if isinstance(state, dict)]
    known = [count for count in counts if count is not None]
    if any(map(_is_on_gpu, known)):
        known = [] if is_capturing() else known[:1]
    return max(map(int, known), default=None)


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured. That makes no update, and nothing may be read."""
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def _is_on_gpu(value: Any) -> bool:
    return bool(getattr(value, "is_cuda", False))


class Recorder:
    """Keeps a sample of the rates in memory, and writes all of them to a rate log.

    Args:
        start: The position of the first update. Above 0 the run was resumed.
        log: The rate log, if there is one. It is closed with the recorder.

    Attributes:
        updates: How many were made.
        skipped: The calls of a fused optimizer in which it made none.
    """

    def __init__(self, start: int, log: RateLog | None) -> None:
        self.start = start
        self.updates = self.skipped = 0
        self._sample = Sample()
        self._unwritten: list[list[float]] = []
        self._next_write = 0.0
        self._log = log
        if log is not None:
            log.begin(start)
        # Values on their way from a GPU: the event that says they have arrived, and their copies.
        self._in_flight: deque[tuple[Any, list[Any]]] = deque()

    def note(self, groups: list[dict[str, Any]], skipped: Any = None) -> None:
        """Call this after each update.

        Args:
            groups: All the parameter groups.
            skipped: The optimizer's `found_inf`. A GradScaler calls a fused one even to skip.
        """
        rates, is_plain = [], skipped is None and not self._in_flight
        for group in groups:
            rates.append(rate := group["lr"])
            if type(rate) is not float:
                is_plain = False
        if not is_plain:
            self._note_tensors([skipped, *rates])
            return
        self._unwritten.append(rates)
        self.updates += 1
        if self.updates <= FIRST_ROWS or monotonic() > self._next_write:
            self._write()

    def _note_tensors(self, values: list[Any]) -> None:
        on_gpu = [value for value in values if _is_on_gpu(value)]
        arrival = None
        if on_gpu:
            if is_capturing():
                return
            cuda = sys.modules["torch"].cuda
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
            if skipped:
                self.skipped += 1
            elif rates:
                self._unwritten.append(rates)
                self.updates += 1
                self._write()

    def _write(self) -> None:
        rows = list(enumerate(self._unwritten, self.start + self.updates - len(self._unwritten)))
        self._unwritten = []
        self._sample.extend(rows)
        if self._log is not None:
            self._log.write(rows)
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
            if self._log is not None:
                self._log.close()


def _copy(value: Any) -> Any:
    """The value as it is now, since a scheduler changes a tensor in place."""
    if not hasattr(value, "detach"):
        return value
    return value.detach().to("cpu", non_blocking=_is_on_gpu(value), copy=True)


def _real(rate: Any) -> float:
    """A power of a negative number is complex, which is no more a rate than NaN is."""
    return math.nan if isinstance(rate, complex) else float(rate)
