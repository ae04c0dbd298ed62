"""The lines of console text, without what only a terminal needs."""

import re
from collections.abc import Iterator

from lrkit.decoding import without_escape_codes
from lrkit.logs.formats.base import LogFile

_CHUNK_CHARACTERS = 1 << 19  # small enough to stay in the processor's cache
_BACKSPACES = re.compile(rb"\x08+")
# A progress bar ends without a line end, so whatever is printed next runs into it.
_AFTER_BAR = re.compile(rb"\](?:(?<=it/s\])|(?<=s/it\])) *(?=[^\s])")


def chunks(source: LogFile) -> Iterator[bytes]:
    """Whole lines in UTF-8, many at a time. Only the file's last may lack its line end."""
    with source.open_text() as text:
        while characters := text.read(_CHUNK_CHARACTERS):
            chunk = without_escape_codes(characters + text.readline()).encode()
            if b"\x08" in chunk:
                chunk = _BACKSPACES.sub(b"\n", chunk)
            if b"\0" in chunk:  # a hole, where a file was emptied under its writer
                chunk = chunk.replace(b"\0", b"")
            if b"<" in chunk:  # every bar has one, and this test is quick
                chunk = _AFTER_BAR.sub(b"]\n", chunk)
            if chunk:
                yield chunk


def between(source: LogFile, after: int, before: int, most_bytes: int) -> str:
    """The text between two lines, which are counted from 1. Of a long one, its end."""
    kept, next_line = b"", 1
    for chunk in chunks(source):
        count = chunk.count(b"\n")
        if next_line + count > after:
            lines = chunk.split(b"\n")[:count]
            wanted = lines[max(after + 1 - next_line, 0) : max(before - next_line, 0)]
            kept = (kept + b"".join(line + b"\n" for line in wanted))[-most_bytes:]
        next_line += count
        if next_line >= before:
            break
    return kept.decode(errors="replace")
