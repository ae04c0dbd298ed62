"""The settings that lie in and around a log, as plain data."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from lrkit import config
from lrkit.config import printed_settings
from lrkit.config.parsers import printed
from lrkit.decoding import open_text, without_escape_codes
from lrkit.errors import ScheduleError
from lrkit.logs.folder import (
    TEXT_SUFFIXES,
    FileRole,
    FolderRole,
    RunFolder,
    absolute,
    file_role,
    written,
)
from lrkit.logs.log import Log
from lrkit.plot import printable

MAX_FILES = 60  # of one folder, so that a log in a large project is still checked at once
MAX_CHECKPOINTS = 12  # the last written; each is compared with the log, which takes time
MAX_TEXTS = 4  # one run leaves a log, its errors and a script or two
MAX_TRACKER_RUNS = 5
MAX_PARAMETERS = 1_000  # of an MLflow run; the Trainer logs about 250
# YAML parses slowly. Of files that no tool saves, the smallest are read until this much is spent.
YAML_BUDGET = 100_000
_TEXT_LENGTH = 300_000  # how much of another log, or of a script, is searched for settings
_CONFIG_LENGTH = 4_000_000  # no config that `load` reads is longer

_MLFLOW_FOLDER = "params"
_LOSS = re.compile(r"(?i)((train|total|eval|val|test)[_/])?loss")


class Origin(Enum):
    """Where settings lie, as seen from the log, the nearest first."""

    IN_LOG = auto()  # printed in it
    TRACKER = auto()  # stored with this very log
    RUN_FOLDER = auto()  # the log's own folder
    CHECKPOINT = auto()
    NEARBY = auto()  # a folder that other runs may share


@dataclass(frozen=True, eq=False)
class FoundSettings:
    """Settings, and where they were found.

    Args:
        name: The place, in words for the user.
        origin: The place, relative to the log.
        path: The file that holds nothing but these settings, if there is one.
        settings: The data. It is empty until the file is read, and if there is a `problem`.
        is_command_line: Whether only typed settings are there, and the script's defaults are not.
        problem: Why the file cannot be read.
    """

    name: str
    origin: Origin
    path: Path | None = None
    settings: Mapping[Any, Any] = field(default_factory=dict)
    is_command_line: bool = False
    problem: str | None = None

    def is_named(self, name: str) -> bool:
        return self.path is not None and self.path.name == name


class Surroundings:
    """Reads the settings in and around one log, the nearest first.

    Args:
        log: The log.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._log_files = [absolute(path) for path in log.files]
        self._unread: dict[Path, FoundSettings] = {}
        self.skipped: list[str] = []  # the files that were beyond the budget
        if log.files:
            self._folder = RunFolder(absolute(log.folder or log.files[-1].parent))
            for path, origin in self._paths():
                if path not in self._log_files:
                    name = Path(os.path.relpath(path, self._folder.path)).as_posix()
                    self._unread.setdefault(path, FoundSettings(printable(name), origin, path))

    def saved(self) -> Iterator[FoundSettings]:
        """Those in the log, and in files with a name under which some tool saves them."""
        if self._log.settings:
            yield FoundSettings("the tracker's config", Origin.TRACKER, None, self._log.settings)
        yield from _printed_in(self._log.head, FoundSettings("the log", Origin.IN_LOG))
        for path in list(filter(_has_saved_name, self._unread)):
            yield from self._read(path)

    def others(self) -> Iterator[FoundSettings]:
        """Those in the files that have not been read yet."""
        spent = 0
        yaml = [path for path in self._unread if path.suffix.lower() in ("", ".yaml", ".yml")]
        for size, path in sorted((_size(path), path) for path in yaml if _may_hold_schedule(path)):
            if spent > YAML_BUDGET:
                self.skipped.append(self._unread.pop(path).name)
            spent += size
        for path in list(self._unread):
            yield from self._read(path)

    def is_shared(self, path: Path) -> bool:
        """Whether a file lies where other runs have their logs too."""
        return self._folder.is_shared(path.parent, self._log_files[-1])

    def _paths(self) -> Iterator[tuple[Path, Origin]]:
        scan = self._folder
        folders = scan.around(self._log_files[-1])
        for level, folder in enumerate(folders):
            for path in self._files_of(folder):
                yield path, Origin.NEARBY if level else Origin.RUN_FOLDER
            if folder.name == "metrics":
                yield folder.parent / _MLFLOW_FOLDER, Origin.TRACKER
            checkpoints = [
                each
                for place in (folder, folder / "checkpoints")
                for each in scan.folders_in(place, FolderRole.CHECKPOINT)
            ]
            checkpoints.sort(key=lambda each: (written(each), len(each.name), each.name))
            for checkpoint in checkpoints[::-1][:MAX_CHECKPOINTS]:
                files = (path for path in scan.files_in(checkpoint) if file_role(path) is not None)
                yield from ((path, Origin.CHECKPOINT) for path in files if _has_saved_name(path))
        for start in scan.folders_in(folders[-1] / "wandb", FolderRole.OUTPUT)[-MAX_TRACKER_RUNS:]:
            yield start / "files" / "config.yaml", Origin.NEARBY

    def _files_of(self, folder: Path) -> list[Path]:
        """The files in a folder that may hold settings, the likeliest and newest first."""
        places = [folder, *self._folder.folders_in(folder, FolderRole.SETTINGS)]
        paths = (path for place in places for path in self._folder.files_in(place))
        roles = {path: role for path in paths if (role := file_role(path)) is not None}
        texts = [path for path, role in roles.items() if role is FileRole.TEXT]
        if len(texts) > MAX_TEXTS:  # then only one with the log's own name is this run's
            stem = self._log_files[-1].name.partition(".")[0]
            for path in texts:
                if path.name.partition(".")[0] != stem:
                    del roles[path]
        return sorted(roles, key=lambda path: (roles[path], -written(path)))[:MAX_FILES]

    def _read(self, path: Path) -> Iterator[FoundSettings]:
        """The settings in a file. There are none if it is missing, or is about something else."""
        found = self._unread.pop(path)
        if found.origin is Origin.TRACKER:  # MLflow has a file for each parameter and each tag
            files = self._folder.files_in(path)[:MAX_PARAMETERS]
            tags = self._folder.files_in(path.with_name("tags"))
            settings = {each.name: printed.value(_start_of(each)) for each in files}
            settings |= {each.name: _start_of(each) for each in tags if each.stem == "lrkit"}
            yield replace(found, path=None, settings=settings)
        elif path.suffix.lower() in TEXT_SUFFIXES:
            own_file = path if file_role(path) is FileRole.SETTINGS else None
            yield from _printed_in(_start_of(path), replace(found, path=own_file))
        elif file_role(path) is FileRole.SAVED or _may_hold_schedule(path):
            try:
                settings = dict(config.read_settings(path))
            except config.NotAConfig:
                return
            except ScheduleError as error:
                yield replace(found, problem=str(error))
                return
            is_tracked = found.origin is Origin.RUN_FOLDER and path.match("files/config.yaml")
            origin = Origin.TRACKER if is_tracked else found.origin
            yield replace(found, origin=origin, settings=settings)


def _has_saved_name(path: Path) -> bool:
    is_saved = file_role(path) is FileRole.SAVED or path.name == _MLFLOW_FOLDER
    return is_saved or any(map(path.match, config.file_names()))


def _may_hold_schedule(path: Path) -> bool:
    """A quick look, because parsing is slow and most files are about something else."""
    return _size(path) <= _CONFIG_LENGTH and config.may_hold_schedule(
        _start_of(path, _CONFIG_LENGTH)
    )


def _printed_in(text: str, place: FoundSettings) -> Iterator[FoundSettings]:
    """The settings in a log or a launch script, the last printed first."""
    for each in reversed(printed_settings.found_in(without_escape_codes(text))):
        if not _is_row(each.settings):
            yield replace(
                place,
                name=f"the {each.kind} in {place.name}",
                settings=each.settings,
                is_command_line=each.is_command_line,
            )


def _is_row(settings: Mapping[Any, Any]) -> bool:
    """A row of metrics can be printed just as settings are, but it has a loss."""
    losses = (value for name, value in settings.items() if _LOSS.fullmatch(str(name)))
    return any(isinstance(printed.scalar(str(loss)), float) for loss in losses)


def _start_of(path: Path, length: int = _TEXT_LENGTH) -> str:
    try:
        with open_text(path) as file:
            return file.read(length)
    except OSError:
        return ""


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
