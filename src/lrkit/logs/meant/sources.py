"""The settings that lie in and around a log, as plain data."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lrkit import config
from lrkit.config import dumps, printed, record
from lrkit.config import sources as config_sources
from lrkit.errors import ScheduleError
from lrkit.logs.log import Log
from lrkit.logs.meant import places

TRAINING_ARGS = "training_args.bin"
MAX_FILES = 60  # of one folder, so that a log in a large project is still checked at once
MAX_CHECKPOINTS = 12  # the last written; each is compared with the log, which takes time
MAX_TEXTS = 4  # one run leaves a log, its errors and a script or two
MAX_TRACKER_RUNS = 5
MAX_PARAMETERS = 1_000  # of an MLflow run; the Trainer logs about 250
_TEXT_BYTES = 300_000  # how much of another log, or of a script, is searched for settings

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".py")
_TEXT_SUFFIXES = (".txt", ".log", ".out", ".sh", ".slurm", ".sbatch")
_SETTINGS_NAME = re.compile(r"(?i)config|cfg|param|setting|(?<![a-z])(conf|args?|opts?|hyp)$")
_LOG_NAME = re.compile(r"(?i)trainer_state|metrics|scalars|results|log\.json")
_TEXT_RANK = 3  # logs and scripts are read last
_MLFLOW_FOLDER = "params"
_HINT_OF_SCHEDULE = re.compile(r"(?i)lr|learning.?rate|schedul|warm|peak|_base_")
_LOSS = re.compile(r"(?i)((train|total|eval|val|test)[_/])?loss")
_ESCAPE_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


class Place(Enum):
    """Where settings lie, as seen from the log."""

    IN_LOG = auto()
    RUN_FOLDER = auto()  # the log's own folder, or the tracker's record of this very run
    CHECKPOINT = auto()
    NEARBY = auto()  # a folder that other runs may share


@dataclass(frozen=True)
class Source:
    """Settings, and where they were found.

    Args:
        name: The place, in words for the user.
        place: The place, relative to the log.
        settings: The data. It is empty if there is a `problem`.
        path: The file that holds nothing but these settings, if there is one.
        is_tracked: Whether a tracker stored the settings with this very log.
        is_command_line: Whether only typed settings are there, and the script's defaults are not.
        problem: Why the file cannot be read.
    """

    name: str
    place: Place
    settings: Mapping[Any, Any]
    path: Path | None = None
    is_tracked: bool = False
    is_command_line: bool = False
    problem: str | None = None


def in_log(log: Log) -> Iterator[Source]:
    """What the log's head holds, the last printed first."""
    for dump in reversed(_without_rows(dumps.found_in(log.head))):
        name = f"the {dump.kind} in the log"
        yield Source(name, Place.IN_LOG, dump.settings, is_command_line=dump.is_command_line)


class File(NamedTuple):
    """A file that may hold a run's settings, or MLflow's folder of them.

    Args:
        path: Its full path.
        name: Its path from the run's folder.
        place: Its place, relative to the log.
    """

    path: Path
    name: str
    place: Place

    def has_saved_name(self) -> bool:
        """Whether some tool saves its settings under this name."""
        names = (record.FILE_NAME, _MLFLOW_FOLDER, *config.file_names())
        return any(map(self.path.match, names))


def files_around(log: Log) -> list[File]:
    """The files around a log that may hold settings, the nearest first. None is read yet."""
    if not log.files:
        return []
    folders = places.folders_upward(log.files[-1], log.folder)
    found: dict[Path, Place] = {}
    for path, place in _paths_in(folders, log.files[-1]):
        found.setdefault(path, place)
    for path in log.files:
        found.pop(places.absolute(path), None)
    run_folder = places.absolute(log.folder) if log.folder else folders[0]
    return [
        File(path, Path(os.path.relpath(path, run_folder)).as_posix(), place)
        for path, place in found.items()
    ]


def _paths_in(folders: list[Path], log_file: Path) -> Iterator[tuple[Path, Place]]:
    for level, folder in enumerate(folders):
        wanted = [path for path in places.files_in(folder) if _rank(path) is not None]
        wanted = _without_other_runs_logs(wanted, log_file)
        wanted.sort(key=lambda path: (_rank(path), -places.written(path)))
        for path in wanted[:MAX_FILES]:
            yield path, Place.NEARBY if level else Place.RUN_FOLDER
        if folder.name == "metrics":
            yield folder.parent / _MLFLOW_FOLDER, Place.RUN_FOLDER
        for checkpoint in places.checkpoints_in(folder)[:MAX_CHECKPOINTS]:
            for name in (record.FILE_NAME, TRAINING_ARGS, "config.yaml"):
                yield checkpoint / name, Place.CHECKPOINT
    for tracker in islice(places.trackers_in(folders[-1]), MAX_TRACKER_RUNS):
        yield tracker / "config.yaml", Place.NEARBY


def _without_other_runs_logs(paths: list[Path], log_file: Path) -> list[Path]:
    """Of many logs and scripts in one folder, only one with the log's own name is this run's."""
    texts = {path for path in paths if _rank(path) == _TEXT_RANK and not has_settings_name(path)}
    if len(texts) <= MAX_TEXTS:
        return paths
    name = log_file.name.partition(".")[0]
    return [path for path in paths if path not in texts or path.name.partition(".")[0] == name]


def in_file(file: File) -> Iterator[Source]:
    """The settings in a file. There are none if it is missing, or is about something else."""
    path, name, place = file
    if path.name == _MLFLOW_FOLDER:  # with one file for each parameter
        paths = places.files_in(path)[:MAX_PARAMETERS]
        parameters = {each.name: printed.value(_start_of(each)) for each in paths}
        yield Source(name, place, parameters, is_tracked=True)
    elif path.suffix.lower() in _TEXT_SUFFIXES:
        yield from _in_text(file)
    elif _may_hold_schedule(path):
        try:
            data, _ = config_sources.read(path)
        except ScheduleError as error:
            yield Source(name, place, {}, path, problem=str(error))
            return
        if isinstance(data, Mapping):
            settings = config_sources.unwrapped(data)
            is_tracked = settings is not data and place is Place.RUN_FOLDER
            yield Source(name, place, settings, path, is_tracked)


def _may_hold_schedule(path: Path) -> bool:
    """A quick look, because parsing is slow and most files are about something else."""
    if path.name in (record.FILE_NAME, TRAINING_ARGS):
        return os.path.isfile(path)  # noqa: PTH113  Path.is_file raises without permission
    return bool(_HINT_OF_SCHEDULE.search(_start_of(path)))


def _rank(path: Path) -> int | None:
    """How early a file is read, from 0 up. None if it holds no settings."""
    suffix = path.suffix.lower()
    if path.name in (record.FILE_NAME, TRAINING_ARGS):
        return 0
    if suffix in _CONFIG_SUFFIXES and not _LOG_NAME.search(path.name):
        return 1 if _SETTINGS_NAME.search(path.stem) else 2
    return _TEXT_RANK if suffix in _TEXT_SUFFIXES else None


def has_settings_name(path: Path) -> bool:
    """Whether a file is named as settings are, such as hparams.yaml or args.txt."""
    return bool(_SETTINGS_NAME.search(path.stem))


def _in_text(file: File) -> Iterator[Source]:
    """The dumps in a launch script, or in another log of the run."""
    path, name, place = file
    found = dumps.found_in(_ESCAPE_CODE.sub("", _start_of(path)))
    own_file = path if has_settings_name(path) else None
    for dump in reversed(_without_rows(found)):
        source = f"the {dump.kind} in {name}"
        yield Source(source, place, dump.settings, own_file, is_command_line=dump.is_command_line)


def _without_rows(found: list[dumps.Dump]) -> list[dumps.Dump]:
    """A row of metrics can be printed just as settings are, but it has a loss."""

    def has_loss(settings: Mapping[Any, Any]) -> bool:
        losses = (value for name, value in settings.items() if _LOSS.fullmatch(str(name)))
        return any(isinstance(printed.scalar(str(loss)), float) for loss in losses)

    return [dump for dump in found if not has_loss(dump.settings)]


def _start_of(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_TEXT_BYTES)
    except OSError:
        return ""
