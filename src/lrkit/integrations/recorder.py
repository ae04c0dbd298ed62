"""Keeps `lrkit.json` in the run's folder true to what the schedulers follow."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lrkit.config import record
from lrkit.integrations.follower import Follower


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
        self._written: list[Any] = []

    def update(self, schedulers: Sequence[Follower], steps_per_update: int = 1) -> None:
        """Write the record, if anything in it has changed. It is cheap enough for every update."""
        if not self._folders:
            return
        current = [steps_per_update, *(scheduler._revision() for scheduler in schedulers)]
        if current == self._written:
            return
        self._written = current
        stages = [scheduler._take_stage() for scheduler in schedulers]
        for folder in self._folders:
            record.write(folder, stages, trainer=self._trainer, steps_per_update=steps_per_update)
        # A folder that could not be written has had its warning.
        self._folders = [each for each in self._folders if _has_record(each)]


def _has_record(folder: str | os.PathLike[str]) -> bool:
    try:
        return Path(folder, record.FILE_NAME).is_file()
    except OSError:
        return False
