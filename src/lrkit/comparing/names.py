"""Short names for runs: the part of each path that tells it from the others."""

import os
from collections.abc import Sequence
from pathlib import Path


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each path without the folders that all of them start with, or the parts that all end with.

    >>> from pathlib import Path
    >>> from lrkit.comparing.names import distinct_names
    >>> distinct_names([Path("sweep/low/logs/log.csv"), Path("sweep/high/logs/log.csv")])
    ['low', 'high']
    """
    # Links are not followed, since a link's own name is the one that the user knows.
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100
    while _can_drop(parts, 0):
        parts = [each[1:] for each in parts]
    while _can_drop(parts, -1):
        parts = [each[:-1] for each in parts]
    return [Path(*each).as_posix() for each in parts]


def _can_drop(parts: list[tuple[str, ...]], end: int) -> bool:
    """Whether all paths have the same part at this end, and something besides."""
    return all(len(each) > 1 for each in parts) and len({each[end] for each in parts}) == 1
