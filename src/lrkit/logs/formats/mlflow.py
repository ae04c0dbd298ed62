"""MLflow's file store: a file `metrics/<name>` for each metric, with no header."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lrkit.logs.formats.base import Block, Cells, FileName, Format, LogFile, Note, TrackedRun, Wants

# The time in milliseconds, the value and the step. Version 3 may add a data set's name and digest.
_LINE = re.compile(r"\d{13} (\S+) (-?\d+)(?: \S+ \S+)?\n")
_BLOCK_CHARACTERS = 1 << 18
_LONGEST_NAME = 1000


def _recognises(source: LogFile) -> bool:
    return bool(_LINE.match(source.head_text))


def _metric_name(path: Path) -> str:
    """A name with a slash, such as "train/lr", is stored in a folder."""
    for folder in path.parents:
        if folder.name == "metrics":
            return path.relative_to(folder).as_posix()
    return path.stem


def run_name(metric: Path) -> str:
    """The name of the run that a metric's file belongs to; "" if it has none."""
    for folder in metric.absolute().parents:
        if folder.name == "metrics" and (tag := folder.parent / "tags/mlflow.runName").is_file():
            with tag.open(encoding="utf-8", errors="replace") as text:
                return text.read(_LONGEST_NAME).strip()
    return ""


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    name = _metric_name(source.path.absolute())
    if name == "step" or not wants(name):
        return
    yield TrackedRun(None, run_name(source.path))
    next_line, broken = 1, 0
    with source.open_text() as text:
        while lines := text.readlines(_BLOCK_CHARACTERS):
            matches = list(map(_LINE.fullmatch, lines))
            broken += matches.count(None)
            columns = {
                name: [match and match[1] for match in matches],
                "step": [match and match[2] for match in matches],
            }
            rows = np.arange(next_line, next_line + len(lines))
            yield Cells(rows, list(columns), columns.__getitem__)
            next_line += len(lines)
    if broken:
        yield Note(f"Lines of {name!r} that are half written or damaged are left out: {broken}.")


METRIC_NAME = FileName(r"metrics/(.+/)?[^/.]+", rank=60, is_joined=True, is_proof=True)
METRIC_FILE = Format("MLflow", _recognises, _blocks, files=(METRIC_NAME,))
