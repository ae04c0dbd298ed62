"""Open a file, a compressed file or a pipe as a `LogFile`, within the limits of size."""

import bz2
import gzip
import lzma
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.formats import FORMATS, notebook
from lrkit.logs.formats.base import HEAD_BYTES, MAX_ROWS, Format, LogFile, NotALogError, ReadRequest
from lrkit.logs.log import RoutineNote

STANDARD_INPUT = Path("-")
MAX_BYTES = 2_000_000_000  # unpacked
MAX_LINE = 16 << 20  # bytes; a config that is printed on one line has far fewer
_BLOCK_BYTES = 1 << 20
_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {  # by the first bytes of the file
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}


@contextmanager
def opened(
    path: Path, request: ReadRequest, notes: list[str]
) -> Iterator[tuple[LogFile, list[Format]]]:
    """The file as a source, and the formats that recognise it. `notes` is added to."""
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer
        if path != STANDARD_INPUT:
            raw = stack.enter_context(path.open("rb"))
        elif sys.stdin.isatty():
            raise ScheduleError("standard input is a terminal. Pipe a log into it, or name a file.")
        is_file = path != STANDARD_INPUT and path.is_file()
        if is_file and path.stat().st_size > MAX_BYTES:
            raise _too_large(f"it has {path.stat().st_size / 1e9:.1f} GB")
        stream = _unpacked(raw, stack)
        blocks = _blocks(stream, notes)
        head = b""
        while len(head) < HEAD_BYTES and (block := next(blocks, b"")):
            head += block
        source = LogFile(path, path, head[:HEAD_BYTES], request)
        if not head and stream is not raw:
            raise NotALogError("it is compressed, and nothing can be unpacked from it.")
        is_notebook = notebook.recognises(source)
        # Text is measured as it passes. Other files are recognised once they are whole.
        formats = _formats_of(source) if source.is_text and not is_notebook else []
        limits = _Limits(formats[0].row_end if formats else None)
        if is_file and stream is raw:
            for block in chain([head], blocks if limits.row_end else ()):
                limits.add(block)
        else:  # the formats go back and forth in a file, so they need an ordinary one
            source = _copied(source, chain([head], blocks), limits, stack)
        if is_notebook:
            printed = (text.encode(errors="replace") for text in notebook.printed(source))
            source = _copied(source, printed, _Limits(b"\n"), stack)
            notes.append(RoutineNote("It is a notebook, and is read as what its cells printed."))
        yield source, formats or _formats_of(source)


def _copied(
    source: LogFile, blocks: Iterable[bytes], limits: "_Limits", stack: ExitStack
) -> LogFile:
    """The source with those bytes as its content, in a temporary file."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
    with copy.open("w+b") as file:
        for block in blocks:
            limits.add(block)
            file.write(block)
        file.seek(0)
        return replace(source, content=copy, head=file.read(HEAD_BYTES))


def _unpacked(raw: Any, stack: ExitStack) -> Any:
    start = raw.peek(max(map(len, _UNPACKERS))) if hasattr(raw, "peek") else b""
    for signature, unpack in _UNPACKERS.items():
        if start.startswith(signature):
            return stack.enter_context(unpack(raw))
    return raw


def _blocks(stream: Any, notes: list[str]) -> Iterator[bytes]:
    try:
        while block := stream.read1(_BLOCK_BYTES):
            yield block
    except EOFError:
        notes.append("The compressed file ends early. What could be unpacked is used.")
    except (gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise NotALogError(f"it cannot be unpacked: {error}.") from None


def _formats_of(source: LogFile) -> list[Format]:
    if not source.head_text.strip():
        raise NotALogError("it is empty.")
    formats = [each for each in FORMATS if each.recognises(source)]
    if not formats:
        raise NotALogError(
            "it is neither text nor a file of TensorBoard, W&B, MLflow or trackio. "
            "Export it as CSV."
        )
    return formats


def _too_large(size: str) -> ScheduleError:
    return ScheduleError(
        f"{size}, and the limit is {MAX_BYTES / 1e9:g} GB. "
        "Keep the step, rate and loss alone, or every tenth row."
    )


class _Limits:
    """Counts bytes and rows as they pass, so that a refusal does not wait for a parser."""

    def __init__(self, row_end: bytes | None) -> None:
        self.row_end = row_end
        self.size = self.rows = self.open_row = 0

    def add(self, block: bytes) -> None:
        self.size += len(block)
        if self.size > MAX_BYTES:
            raise _too_large(f"it unpacks to more than {MAX_BYTES / 1e9:g} GB")
        if self.row_end is None:
            return
        ends = [self.row_end]
        if self.row_end == b"\n" and b"\r" in block:
            ends.append(b"\r")
        data = np.frombuffer(block, np.uint8)
        self.rows += max(int(np.count_nonzero(data == end[0])) for end in ends)
        if self.rows > MAX_ROWS:
            raise ScheduleError(
                f"it has more than {MAX_ROWS:,} rows, which is the limit. Keep every tenth."
            )
        last_end = max(map(block.rfind, ends))
        self.open_row = len(block) - last_end if last_end >= 0 else self.open_row + len(block)
        if self.open_row > MAX_LINE:
            what = "line" if self.row_end == b"\n" else "JSON record"
            raise ScheduleError(
                f"it has a {what} of more than {MAX_LINE >> 20} MB, which is the limit. "
                f"Remove that {what}, or save the log as CSV."
            )
