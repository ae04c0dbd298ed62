"""The folders and files around a log in which a run's settings may lie."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

MAX_ENTRIES = 5_000  # of one folder; a larger one is a dataset, and only its first part is seen
MAX_LEVELS_UP = 3  # as from <run>/tb/<time>/rank0/

# Folders that tools make inside a run's folder. The settings may lie in the folder above.
_INNER_FOLDER = re.compile(
    r"(?i)checkpoint-\d+|last-checkpoint|vis_data|runs|logs?|tb|tb_logs|tensorboard|metrics|rank_?\d+"
    r"|lightning_logs|version_\d+|csv"
    r"|[a-z]{3}\d\d_\d\d-\d\d-\d\d.*"  # a start of the Trainer: Jan01_12-00-00_host
    r"|\d{8}[-_]\d{4,6}"  # a start of mmengine or torchtitan
)
# Folders inside a run's folder that hold settings and no log.
_SETTINGS_FOLDER = re.compile(
    r"\.hydra|vis_data|configs?"
    r"|\d{10}\.\d+"  # Accelerate's TensorBoard tracker names it after the time
)
_CHECKPOINT = re.compile(r"(?:checkpoint-|global_step)?(\d{1,12})")


def folders_upward(log_file: Path, named: Path | None) -> list[Path]:
    """The log's folder, and those above it that may still belong to its run.

    Args:
        log_file: A file of the log.
        named: The folder that the user gave as the run, if any.
    """
    folders = [absolute(log_file).parent]
    while len(folders) <= MAX_LEVELS_UP and folders[-1].parent != folders[-1]:
        is_below_named = named is not None and absolute(named) in folders[-1].parents
        if not is_below_named and not _INNER_FOLDER.fullmatch(folders[-1].name):
            break
        folders.append(folders[-1].parent)
    return folders


def is_shared(folder: Path, log_file: Path) -> bool:
    """Whether a folder at or above a log's holds other runs too, such as version_0 and version_1.

    Args:
        folder: The folder.
        log_file: A file of the log.
    """
    path = absolute(log_file)
    for own in (path, *path.parents):
        if own == folder or folder not in own.parents:
            return False
        is_part_of_one_run = _CHECKPOINT.fullmatch(own.name) or "tfevents" in own.name
        others = (Path(entry.name) for entry in _entries(own.parent) if entry.name != own.name)
        if not is_part_of_one_run and any(_is_alike(own, other) for other in others):
            return True
    return False


def _is_alike(one: Path, other: Path) -> bool:
    if one.suffix in (".log", ".out"):
        return other.suffix == one.suffix
    return re.sub(r"\d+", "", one.name) == re.sub(r"\d+", "", other.name)


def absolute(path: Path) -> Path:
    """A full path without "..". Links stay, since a link to a log lies beside its config."""
    return Path(os.path.abspath(path.expanduser()))  # noqa: PTH100


def files_in(folder: Path) -> list[Path]:
    """A folder's own files, and those in its folders of settings."""
    inner = [each for each in folders_in(folder) if _SETTINGS_FOLDER.fullmatch(each.name)]
    return [
        Path(entry.path)
        for place in (folder, *inner)
        for entry in _entries(place)
        if os.path.isfile(entry.path) and not entry.name.startswith(".")  # noqa: PTH113
    ]


def folders_in(folder: Path) -> list[Path]:
    """A folder's own folders."""
    return [Path(entry.path) for entry in _entries(folder) if os.path.isdir(entry.path)]  # noqa: PTH112


def checkpoints_in(folder: Path) -> list[Path]:
    """The numbered checkpoints of a run, the last written first."""
    found = [
        each
        for place in (folder, folder / "checkpoints")
        for each in folders_in(place)
        if _CHECKPOINT.fullmatch(each.name)
    ]
    return sorted(found, key=lambda each: (written(each), len(each.name), each.name), reverse=True)


def trackers_in(folder: Path) -> Iterator[Path]:
    """The `files` folders of the Weights & Biases runs that were started from a folder."""
    for run in sorted(folders_in(folder / "wandb"), reverse=True):
        if "run-" in run.name:
            yield run / "files"


def written(path: Path) -> float:
    """When a file was last changed, or 0 if it has gone, as old checkpoints of a live run do."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, MAX_ENTRIES), key=lambda entry: entry.name)
    except OSError:
        return []
