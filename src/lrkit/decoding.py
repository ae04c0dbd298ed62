"""From a file's bytes to plain text."""

import json
import re
from pathlib import Path
from typing import TextIO

_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def decoded(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32 as text. Bytes that are not valid become U+FFFD."""
    return data.decode(_encoding(data), errors="replace")


def open_text(path: Path) -> TextIO:
    """An ordinary file, to be read as `decoded` would, with every line end as a newline."""
    with path.open("rb") as file:
        start = file.read(4)
    return path.open(encoding=_encoding(start), errors="replace")


def without_escape_codes(text: str) -> str:
    """The text without the codes that colour it in a terminal."""
    return _ESCAPE_CODE.sub("", text) if "\x1b" in text else text


def _encoding(start: bytes) -> str:
    return json.detect_encoding(start)
