"""`RunFolder`: what lies in and around a run's folder, judged by names and places alone.

The tables here say what a folder is for, and which files may hold settings. The names of logs
stand with their formats.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Flag, IntEnum, auto
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lrkit import config
from lrkit.errors import ScheduleError
from lrkit.logs.formats import events, file_name, json_documents, mlflow
from lrkit.logs.formats.base import FileName

MAX_DEPTH = 5
MAX_LEVELS_UP = 3  # as from <run>/tb/<time>/rank0/
MAX_ENTRIES = 100_000


class FolderRole(Flag):
    """What tools make a folder for."""

    NONE = 0
    PART = auto()  # it belongs to the run above it, and is never a run of its own
    OUTPUT = auto()  # it holds one start or several, whose settings may lie above it
    SETTINGS = auto()  # its files count as lying in the folder above
    CHECKPOINT = auto()
    FOREIGN = auto()  # it is not searched


class FileRole(IntEnum):
    """Why a file may hold a run's settings, the likeliest first."""

    SAVED = 0  # a run saves it, and nobody writes it by hand
    SETTINGS = 1  # it is named as settings are, such as hparams.yaml or args.txt
    CONFIG = 2  # its syntax is one for configs
    DATA = 3  # its syntax is one for configs among much else
    TEXT = 4  # it may be a launch script, or another log of the run


# What a trainer numbers or dates at each start: version_3, Jan01_12-00-00_host, 20240101_1200.
_START = (
    r"version_\d+|[A-Za-z]{3}\d\d_\d\d-\d\d-\d\d[^/]*|(offline-)?run-\d{8}_\d{6}-\w+"
    r"|\d{8}[-_]\d{4,6}"
)
_FOLDERS = {
    r"checkpoint-\d+|last-checkpoint": FolderRole.CHECKPOINT | FolderRole.PART,
    r"(global_step|step-)?\d{1,12}": FolderRole.CHECKPOINT,  # Hydra numbers whole runs so too
    r"train|validation|val|eval|metrics|params|rank_?\d+": FolderRole.PART,
    r"vis_data|files|final": FolderRole.PART | FolderRole.SETTINGS,
    r"\.hydra|configs?|\d{10}\.\d+": FolderRole.SETTINGS,  # the last is Accelerate's time
    r"runs|logs?|tb|tensorboard|(tb|lightning)_logs|csv|checkpoints": FolderRole.OUTPUT,
    _START: FolderRole.OUTPUT,
    r"\..*|node_modules|site-packages|__pycache__|venv": FolderRole.FOREIGN,
}
RECORD, TRAINING_ARGS = "lrkit.json", "training_args.bin"
TEXT_SUFFIXES = (".txt", ".log", ".out", ".sh", ".slurm", ".sbatch")
_SETTINGS_STEM = re.compile(r"(?i)config|cfg|param|setting|(?<![a-z])(conf|args?|opts?|hyp)$")

_FOLDER_PATTERNS = [(re.compile(f"(?i){pattern}"), role) for pattern, role in _FOLDERS.items()]
_PACKED = re.compile(r"\.(gz|xz|bz2)$")
# In any part of a path, a checkpoint's number, a date or a job's number marks a start too.
_START_MARK = re.compile(
    rf"{_START}|checkpoint-\d+|(?<![\d.])\d{{2,4}}([-_.]\d\d){{2,}}|(?<!\d)(?<!\d\.)\d{{5,}}"
)
# TensorBoard's add_scalars("lr", {"head": ...}) writes into a folder "lr_head".
_ONE_SERIES = re.compile(r"(?i)(\w+_)?(lrs?|learning.?rates?|loss(es)?)_[^\d]")


def folder_role(folder: Path) -> FolderRole:
    """All that a folder is for, by its name."""
    found = FolderRole.NONE
    for pattern, role in _FOLDER_PATTERNS:
        if pattern.fullmatch(folder.name):
            found |= role
    return found


def file_role(path: Path) -> FileRole | None:
    """Why a file may hold settings, by its name. None if it holds none."""
    suffix = path.suffix.lower()
    if path.name in (RECORD, TRAINING_ARGS):
        return FileRole.SAVED
    if suffix in ("", *config.SUFFIXES, *TEXT_SUFFIXES) and _SETTINGS_STEM.search(path.stem):
        return FileRole.SETTINGS
    if suffix in (".json", ".py"):
        name = file_name(path)
        return None if name and not name.handicap else FileRole.DATA
    if suffix in config.SUFFIXES and suffix != ".bin":  # most of those hold weights
        return FileRole.CONFIG
    return FileRole.TEXT if suffix in TEXT_SUFFIXES else None


class LogFiles(NamedTuple):
    """Files that may together be one log.

    Args:
        files: The files, oldest first.
        name: The name by which they were found.
        home: The folder that they count as being in.
    """

    files: tuple[Path, ...]
    name: FileName
    home: Path

    @property
    def is_checkpoint(self) -> bool:
        return self.name is json_documents.CHECKPOINT_STATE

    @property
    def modified(self) -> float:
        return max(map(written, self.files))

    def series(self, folder: Path) -> str:
        """Its path without the marks of one start. Starts of one script share their series."""
        place = self.files[-1].parent if self.name.is_joined else self.files[-1]
        return _START_MARK.sub("*", _PACKED.sub("", place.relative_to(folder).as_posix()))


class RunFolder:
    """The folder of a run or of a sweep. No folder in or above it is listed twice.

    Args:
        path: The folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._listings: dict[Path, tuple[list[Path], list[Path]]] = {}

    def files_in(self, folder: Path) -> list[Path]:
        """A folder's own files, less the hidden ones."""
        return self._listing(folder)[0]

    def folders_in(self, folder: Path, role: FolderRole = FolderRole.NONE) -> list[Path]:
        """A folder's own folders, or those that have a role."""
        return [each for each in self._listing(folder)[1] if role in folder_role(each)]

    @cached_property
    def logs(self) -> list[LogFiles]:
        """The possible logs in the folder and below it, in natural order."""
        found: dict[tuple[Path, FileName, Path], list[Path]] = defaultdict(list)
        for path in self._walk():
            if name := self._log_name(path):
                home = self._home(path, name)
                found[home if name.is_joined else path, name, home].append(path)
        logs = [
            LogFiles(tuple(sorted(files, key=lambda path: natural(path.name))), name, home)
            for (_, name, home), files in found.items()
        ]
        return sorted(logs, key=lambda log: natural(str(log.files[-1])))

    def ranked_logs(self) -> list[list[LogFiles]]:
        """The possible logs in ranks, the nearest and likeliest first."""
        ranks: dict[tuple[int, int], list[LogFiles]] = defaultdict(list)
        for log in self.logs:
            depth = max(len(log.home.parts) - len(self.path.parts), 0)
            ranks[depth + log.name.handicap, log.name.rank].append(log)
        return [ranks[rank] for rank in sorted(ranks)]

    def own_files(self) -> list[Path]:
        """The logs by which a trainer marks this very folder as a run's, such as event files."""
        own, _ = _own_and_below(self.path, self.logs)
        return [path for log in own if log.name.is_proof for path in log.files]

    def runs(self) -> list[Path]:
        """The folders and files in it that may each be a run. One run gives itself."""
        own, below = _own_and_below(self.path, self.logs)
        runs = _runs_below(below)
        if any(child in runs for child in below):
            runs += [each for each in self.folders_in(self.path) if self._has_died(each, runs)]
        beside = [log for log in own if log.files[-1].parent == self.path]
        files = _one_for_each_stem(beside)
        if len(runs) > 1:  # beside several runs, text and summaries are about the whole sweep
            files = [log for log in files if not log.name.handicap and not _is_summary(log)]
        elif runs:
            return [self.path]
        # Files that are hardly logs by their names may be the runs, where nothing else is.
        runs += [log.files[-1] for log in files or ([] if runs else beside)]
        return sorted(runs, key=lambda run: natural(str(run))) if len(runs) > 1 else [self.path]

    def around(self, log_file: Path) -> list[Path]:
        """A log's folder, and those above it that may still belong to its run."""
        folders = [log_file.parent]
        while len(folders) <= MAX_LEVELS_UP and (last := folders[-1]) != last.parent:
            is_inner = folder_role(last) & (FolderRole.PART | FolderRole.OUTPUT)
            if not is_inner and self.path not in last.parents:
                break
            folders.append(last.parent)
        return folders

    def is_shared(self, folder: Path, log_file: Path) -> bool:
        """Whether a folder at or above a log's holds other runs too, as version_0 and version_1."""
        for own in (log_file, *log_file.parents):
            if folder not in own.parents:
                break
            is_one_runs = FolderRole.CHECKPOINT in folder_role(own) or "tfevents" in own.name
            others = (other for kind in self._listing(own.parent) for other in kind if other != own)
            if not is_one_runs and any(_is_alike(own, other) for other in others):
                return True
        return False

    def _listing(self, folder: Path) -> tuple[list[Path], list[Path]]:
        if folder not in self._listings:
            files: list[Path] = []
            folders: list[Path] = []
            for entry in _entries(folder):
                if os.path.isdir(entry):  # noqa: PTH112  Path's raises without permission
                    folders.append(folder / entry.name)
                elif not entry.name.startswith(".") and os.path.isfile(entry):  # noqa: PTH113
                    files.append(folder / entry.name)
            self._listings[folder] = files, folders
        return self._listings[folder]

    def _walk(self) -> Iterator[Path]:
        waiting, entries = [(self.path, 0)], 0
        while waiting:
            folder, depth = waiting.pop()
            files, folders = self._listing(folder)
            entries += len(files) + len(folders)
            if entries > MAX_ENTRIES:
                raise ScheduleError(
                    f"it holds more than {MAX_ENTRIES:,} files. Name the log, or one run's folder."
                )
            yield from files
            for each in folders if depth < MAX_DEPTH else ():
                # A link, such as wandb/latest-run, would show a run a second time.
                if FolderRole.FOREIGN not in folder_role(each) and not each.is_symlink():
                    waiting.append((each, depth + 1))

    def _log_name(self, path: Path) -> FileName | None:
        name, store = file_name(path), _mlflow_run(path)
        if name is None and store and store / "params" in self.folders_in(store):
            return mlflow.METRIC_NAME  # a metric with a dot in its name
        return name

    def _home(self, path: Path, name: FileName) -> Path:
        folder = path.parent
        if name is json_documents.CHECKPOINT_STATE:
            return folder.parent
        if name is mlflow.METRIC_NAME:
            return _mlflow_run(path) or folder
        if name is events.EVENT_FILE and _ONE_SERIES.match(folder.name):
            has_main_file = any(file_name(each) is name for each in self.files_in(folder.parent))
            return folder.parent if has_main_file else folder
        return folder

    def _has_died(self, folder: Path, runs: list[Path]) -> bool:
        """Whether it is a run that has left only its config."""
        if any(folder == run or folder in run.parents for run in runs):
            return False
        if folder.name.startswith((".", "conf")):
            return False
        roles = {file_role(path) for path in self.files_in(folder) if path.suffix != ".py"}
        has_config = bool(roles & {FileRole.SAVED, FileRole.SETTINGS, FileRole.CONFIG})
        return has_config or folder / ".hydra" in self.folders_in(folder)


def written(path: Path) -> float:
    """When a file was last changed, or 0 if it has gone, as old checkpoints of a live run do."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def absolute(path: Path) -> Path:
    """A full path without "..". Links stay, since a link to a log lies beside its config."""
    return Path(os.path.abspath(path.expanduser()))  # noqa: PTH100


def natural(text: str) -> list[str]:
    """A key that sorts checkpoint-900 before checkpoint-1000."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, MAX_ENTRIES + 1), key=lambda entry: entry.name)
    except OSError:
        return []


def _mlflow_run(path: Path) -> Path | None:
    """MLflow keeps a run's metrics in `metrics`, beside its `params`."""
    return next((each.parent for each in path.parents if each.name == "metrics"), None)


def _own_and_below(
    folder: Path, logs: list[LogFiles]
) -> tuple[list[LogFiles], dict[Path, list[LogFiles]]]:
    """The logs of the folder itself, and those of each folder in it."""
    own: list[LogFiles] = []
    below: dict[Path, list[LogFiles]] = defaultdict(list)
    for log in logs:
        child = folder / log.files[-1].relative_to(folder).parts[0]
        if child == log.files[-1] or log.home == folder or FolderRole.PART in folder_role(child):
            own.append(log)
        else:
            below[child].append(log)
    return own, below


def _runs_below(below: dict[Path, list[LogFiles]]) -> list[Path]:
    runs: list[Path] = []
    for folder, logs in below.items():
        own, deeper = _own_and_below(folder, logs)
        inner = [] if any(log.name.is_proof for log in own) else _runs_below(deeper)
        if len(inner) > 1:
            runs += inner
        elif inner or any(log.name.handicap < MAX_DEPTH for log in own):
            runs.append(folder)
    return runs


def _one_for_each_stem(logs: list[LogFiles]) -> list[LogFiles]:
    """Files side by side are runs, unless their names differ only in the ending or the rank."""
    by_stem: dict[str, LogFiles] = {}
    for log in sorted(logs, key=lambda log: log.name.rank):
        if log.name.handicap < MAX_DEPTH:
            plain = re.sub(r"[._-]?rank[_-]?\d+", "", _PACKED.sub("", log.files[-1].name))
            by_stem.setdefault(Path(plain).stem, log)
    return list(by_stem.values())


def _is_summary(log: LogFiles) -> bool:
    return bool(re.search("summary|results|sweep", log.files[-1].name.lower()))


def _is_alike(one: Path, other: Path) -> bool:
    if one.suffix in (".log", ".out"):
        return other.suffix == one.suffix
    return re.sub(r"\d+", "", one.name) == re.sub(r"\d+", "", other.name)
