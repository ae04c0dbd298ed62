"""Keeps `lrkit.json` in the run's folder true to what the schedulers follow."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, warn
from lrkit.integrations.follower import Follower
from lrkit.stored import record
from lrkit.stored.record import Batches, Record, Stage

# A scheduler's state holds its stages, so that a resume into another folder records the whole run.
_STAGES = "stages"
_MOST_STAGES = 100  # a loader that grows makes one in every epoch


class Logging(NamedTuple):
    """How the rows of the run's log relate to its updates. See `Record` for the fields."""

    steps_per_update: int | None = 1
    batches: Batches | None = None
    until: int | None = None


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
        run = Record(trainer=self._trainer, optimizers=histories, **logging._asdict())
        for folder in list(self._folders):
            try:
                record.save(Path(folder, record.FILE_NAME), run)
            except (ScheduleError, OSError) as error:
                self._folders.remove(folder)
                warn(f"The run record cannot be written, and training goes on. {error}")

    def hand_over(self, schedulers: Sequence[Follower]) -> None:
        """Record that another scheduler has the rate from now on."""
        self.update(schedulers, self._logging._replace(until=schedulers[0]._updates))


def _stages_of(scheduler: Follower) -> list[Stage]:
    """The run's stages up to the current one. All ranks keep them, so that their states agree."""
    past: list[Stage] = []
    with suppress(ValueError):  # a damaged past only leaves the record shorter
        past = record.from_data(scheduler._notes.get(_STAGES, []), list[Stage])
    stages = record.continued(past, scheduler._take_stage())[-_MOST_STAGES:]
    scheduler._notes[_STAGES] = record.to_data(stages)
    return stages
