"""TOML as plain data."""

import re
import sys
from typing import Any

from lrkit.config import limits
from lrkit.errors import ScheduleError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PART_OF_KEY = r"""\.[ \t]*([\w-]+|"(\\.|[^"\\\n])*"|'[^'\n]*')[ \t]*"""


def parse(text: str) -> Any:
    """The data in a TOML document. Raises `ValueError` with the cause if it is not valid."""
    # The parser's time and memory grow with the square of the length of a dotted key.
    if re.search(f"({_PART_OF_KEY}){{{limits.MAX_NESTING}}}", text):
        raise ScheduleError(limits.TOO_DEEP)
    return tomllib.loads(text)
