"""Keeps `lrkit.json` in the run's folder true to what the schedulers follow."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lrkit.config import record
from lrkit.config.record import Logging, Stage
from lrkit.errors import ScheduleError
from lrkit.integrations.follower import Follower

# A scheduler's state holds its stages, so that a resume into another folder records the whole run.
_STAGES = "stages"
_MOST_STAGES = 100  # a loader that grows makes one in every epoch


class Recorder:
    """Writes the record when training starts, and again whenever a curve changes.

    Args:
        trainer: The trainer's name, for the record.
        folders: Where to write it. On all ranks but the first there are none.
    """

    def __init__(self, trainer: str, folders: Iterable[str | os.PathLike[str]]) -> None:
        self._trainer = trainer
        # A logger may write to a URL such as s3://bucket/run, which is no folder of this machine.
        self._folders = [folder for folder in folders if "://" not in str(folder)]
        self._logging = Logging()
        self._written: list[Any] = []

    def update(self, schedulers: Sequence[Follower], logging: Logging | None = None) -> None:
        """Write the record, if anything in it has changed. It is cheap enough for every update."""
        self._logging = logging = logging or self._logging
        current = [logging, *(scheduler._revision() for scheduler in schedulers)]
        if current == self._written:
            return
        self._written = current
        histories = [_stages_of(scheduler) for scheduler in schedulers]
        for folder in self._folders:
            record.write_histories(folder, histories, trainer=self._trainer, logging=logging)
        # A folder that could not be written has had its warning.
        self._folders = [each for each in self._folders if _has_record(each)]

    def hand_over(self, schedulers: Sequence[Follower]) -> None:
        """Record that another scheduler has the rate from now on."""
        self.update(schedulers, self._logging._replace(until=schedulers[0]._updates))


def _stages_of(scheduler: Follower) -> list[Stage]:
    """The run's stages up to the current one. All ranks keep them, so that their states agree."""
    past: list[Stage] = []
    with suppress(ScheduleError):  # a damaged past only leaves the record shorter
        past = record.stages_from_list(scheduler._notes.get(_STAGES, []))
    stages = record.continued(past, scheduler._take_stage())[-_MOST_STAGES:]
    scheduler._notes[_STAGES] = record.stages_to_list(stages)
    return stages


def _has_record(folder: str | os.PathLike[str]) -> bool:
    try:
        return Path(folder, record.FILE_NAME).is_file()
    except OSError:
        return False
