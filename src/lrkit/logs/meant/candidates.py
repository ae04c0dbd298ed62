"""From settings to the schedules that a run may have been meant to follow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lrkit import config
from lrkit.config import Config, NotAConfig, record, recorded, tools
from lrkit.config.recorded import Course
from lrkit.config.settings import with_sections
from lrkit.errors import ScheduleError
from lrkit.logs.log import Log
from lrkit.logs.meant import places
from lrkit.logs.meant.sources import TRAINING_ARGS, Place, Source
from lrkit.logs.reading import read
from lrkit.schedule.timeline import Amount

_TRAINER_STATE = "trainer_state.json"
# The transformers adapter sets this attribute on the arguments whose schedule it replaces.
_ATTACHED = "lrkit_attached"
# Two copies of one run's rates differ by no more than printing with three digits makes them.
_SAME_RATE = 0.006


@dataclass(frozen=True)
class Candidate:
    """What one source says that the run was meant to follow.

    Args:
        source: Where it says so.
        config: The schedule, or None if the source gives none that can be checked.
        is_own: Whether the run itself saved or printed it. Otherwise it merely lies near the log.
        problem: Why there is no `config`.
        run: Keywords for the run's length and units, beyond what `config` holds.
        courses: From a record, the schedules of all groups and optimizers.
        recorded_by: From a record, the trainer that ran.
    """

    source: Source
    config: Config | None
    is_own: bool
    problem: str | None = None
    run: Mapping[str, Amount] = field(default_factory=dict)
    courses: Sequence[Course] = ()
    recorded_by: str | None = None

    @property
    def is_record(self) -> bool:
        """Whether it comes from `lrkit.json`, even one that cannot be read."""
        return _is_named(self.source, record.FILE_NAME)

    @property
    def is_training_args(self) -> bool:
        """Whether it comes from a `training_args.bin` that could be read."""
        return _is_named(self.source, TRAINING_ARGS) and not self.source.problem

    @property
    def was_replaced(self) -> bool:
        """Whether these are a Trainer's arguments, whose schedule our adapter replaced."""
        return bool(self.source.settings.get(_ATTACHED))


class Reader:
    """Makes the candidates of one log.

    Args:
        log: The log.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._same_run: dict[Path, bool | None] = {}
        self.total_steps = log.total_steps  # or else what a checkpoint of the same run states

    def candidate(self, source: Source) -> Candidate | None:
        """None if the source is another run's, or is not for certain a config of a known tool."""
        path, same_run = source.path, None
        if path and path.name in (record.FILE_NAME, TRAINING_ARGS):
            same_run = self._is_of_this_run(path.parent)
            if same_run is False:
                return None
        if _is_named(source, record.FILE_NAME):
            return _from_record(source, same_run)
        if source.problem:
            is_own = bool(same_run)
            return Candidate(source, None, is_own, source.problem) if is_own else None
        is_own = bool(same_run) or _is_saved_by_run(source)
        try:
            found = config.read(source.settings, folder=self._folder_of(source))
        except NotAConfig:
            return None
        except ScheduleError as error:
            return Candidate(source, None, is_own, str(error)) if is_own else None
        return None if found.weak else Candidate(source, found, is_own)

    def _folder_of(self, source: Source) -> Path | None:
        file = source.path or next(reversed(self._log.files), None)
        return file and file.parent

    def _is_of_this_run(self, folder: Path) -> bool | None:
        """Whether the Trainer's state in a folder has the log's rates. None if that is unknown."""
        if folder not in self._same_run:
            self._same_run[folder] = self._state_agrees(folder / _TRAINER_STATE)
        return self._same_run[folder]

    def _state_agrees(self, path: Path) -> bool | None:
        log = self._log
        if path in map(places.absolute, log.files):
            return True
        if any(file.name == _TRAINER_STATE for file in log.files) and any(self._same_run.values()):
            return False  # the log's own checkpoint has been found, so no other is needed
        try:
            state = read(path)
        except ScheduleError:
            return None
        if log.unit != state.unit:
            return None
        _, ours, theirs = np.intersect1d(log.steps, state.steps, return_indices=True)
        if not len(ours):
            return None
        lengths = {log.total_steps, state.total_steps} - {None}
        gaps = np.abs(log.rates[ours] - state.rates[theirs]) - log.resolution[ours]
        if len(lengths) > 1 or (gaps > _SAME_RATE * np.abs(state.rates[theirs])).any():
            return False
        self.total_steps = self.total_steps or state.total_steps
        return True


def _is_named(source: Source, name: str) -> bool:
    return source.path is not None and source.path.name == name


def _is_saved_by_run(source: Source) -> bool:
    if source.place is Place.IN_LOG or source.is_tracked:
        return True
    path = source.path
    if path is None or source.place is not Place.RUN_FOLDER or path.name == TRAINING_ARGS:
        return False  # `training_args.bin` is saved late, so it may be left from an older run
    if path.parent.name == ".hydra":
        return True
    try:
        match = tools.recognise(with_sections(source.settings))
    except ScheduleError:
        return False
    # A pattern such as "*.toml" also matches files that people write.
    names = match.tool.file_names if match else ()
    return any(path.match(name) for name in names if "*" not in Path(name).name)


def _from_record(source: Source, same_run: bool | None) -> Candidate:
    is_own = bool(same_run) or source.place is Place.RUN_FOLDER
    if source.problem:
        return Candidate(source, None, is_own, source.problem)
    trainer = None
    try:
        stored = record.from_dict(source.settings)
        trainer = stored.trainer
        # Lightning has a folder for each run. The others log into folders below the record's.
        is_own = is_own or (source.place is Place.NEARBY and trainer != "Lightning")
        courses = recorded.courses(stored)
    except ScheduleError as error:
        return Candidate(source, None, is_own, str(error), recorded_by=trainer)
    found = recorded.as_config(stored)
    return Candidate(
        source, found, is_own, run=courses[0].run, courses=courses, recorded_by=trainer
    )
