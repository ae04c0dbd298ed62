"""Find the logs in a run's folder."""

import os
import re
from collections import defaultdict
from pathlib import Path

from lrkit.errors import ScheduleError

MAX_DEPTH = 4
MAX_ENTRIES = 100_000

# Likeliest first. A checkpoint's copy of the state is older than the log beside it.
_KINDS = (
    r"trainer_state\.json",
    r"trainer_log\.jsonl",
    r"checkpoint-\d+/trainer_state\.json",
    r"metrics\.csv",
    r".*tfevents.*",
    r".*(log|history|metrics|results|summary|progress)[^/]*\.(csv|tsv|jsonl|ndjson)",
    r".*(log|history|metrics|scalars)[^/]*\.(json|txt)|.*\.(csv|tsv|jsonl|ndjson|log)",
)
_EVENTS = 4
_SERIES = re.compile(r"(checkpoint-|version_)\d+")


def candidates(folder: Path) -> list[list[list[Path]]]:
    """Ranks of logs, best first. A log is a list of files; those of one rank are rivals."""
    ranks: dict[tuple[int, int], dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in _files(folder):
        parts = path.relative_to(folder).parts
        # A checkpoint belongs to the run above it.
        inner = 2 if len(parts) > 1 and parts[-2].startswith("checkpoint-") else 1
        name = "/".join(parts[-inner:]).lower()
        kind = next((k for k, pattern in enumerate(_KINDS) if re.fullmatch(pattern, name)), None)
        if kind is not None:
            ranks[len(parts) - inner, kind][_run(path) if kind == _EVENTS else path].append(path)
    return [[sorted(log, key=_natural) for log in ranks[rank].values()] for rank in sorted(ranks)]


def _run(events: Path) -> Path:
    """transformers starts a folder under runs/ with each start, named "Jan01_12-00-00_host"."""
    dated = re.match(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d", events.parent.name)
    return events.parent.parent if dated else events.parent


def _files(folder: Path) -> list[Path]:
    """The files below a folder. Of numbered checkpoints or versions, only the last with a log."""
    found: list[Path] = []
    entries = 0
    for root, folders, files in os.walk(folder):
        entries += len(folders) + len(files)
        if entries > MAX_ENTRIES:
            raise ScheduleError(
                f"it holds more than {MAX_ENTRIES:,} files. Name the log, or one run's folder."
            )
        here = Path(root)
        deep = len(here.relative_to(folder).parts) >= MAX_DEPTH
        series = [here / name for name in folders if _SERIES.fullmatch(name)]
        last = max(filter(_has_log, series), key=_natural, default=None)
        folders[:] = sorted(
            name
            for name in folders
            if not deep
            and not name.startswith(".")
            and (here / name not in series or here / name == last)
        )
        found += [here / name for name in sorted(files) if not name.startswith(".")]
    return found


def _has_log(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in ("trainer_state.json", "*.csv", "*tfevents*"))


def _natural(path: Path) -> list[str]:
    """Sorts checkpoint-900 before checkpoint-1000, and event files by the time in their name."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
