"""Puts the run record where the run's logs are: into folders, and into trackers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, warn
from lrkit.files import PathLike
from lrkit.stored import record
from lrkit.stored.record import Record

_LONGEST_TAG = 5000  # of older MLflow servers


class Destination(NamedTuple):
    """A place for the record: what a warning calls it, and the function that writes there."""

    name: str
    write: Callable[[Record], object]


def in_folders(folders: Iterable[PathLike]) -> list[Destination]:
    """`lrkit.json` in each. A URL such as s3://bucket/run is no folder of this machine."""
    local = dict.fromkeys(str(folder) for folder in folders if "://" not in str(folder))
    return [_in_file(Path(folder, record.FILE_NAME)) for folder in local]


def _in_file(path: Path) -> Destination:
    def write(run: Record) -> None:
        # A state holds only the latest stages. The file may still have those before them.
        with suppress(ScheduleError, OSError, ValueError):
            pairs = zip(record.read(path).optimizers, run.optimizers, strict=True)
            joined = [[*record.continued(past, first), *rest] for past, (first, *rest) in pairs]
            run = replace(run, optimizers=joined)
        record.save(path, run)

    return Destination(str(path), write)


def in_config(name: str, update: Callable[[dict[str, str]], object]) -> Destination:
    """A tracker's config, whose values `update` adds or replaces."""
    return Destination(name, lambda run: update(record.for_tracker(run)))


def in_mlflow(set_tag: Callable[[str, str], object]) -> Destination:
    """The tags of a run in MLflow, whose params cannot change."""

    def write(run: Record) -> None:
        for key, text in record.for_tracker(run, _LONGEST_TAG).items():
            set_tag(key, text)

    return Destination("MLflow", write)


def in_client(client: Any) -> Destination:
    """The current run of the module `wandb`, or of one that copies its interface."""

    def update(entries: dict[str, str]) -> None:
        if client.__name__ != "trackio":
            client.config.update(entries, allow_val_change=True)
            return
        run = client.context_vars.current_run.get()
        run.config.update(entries)
        # It sends its config with the first row alone, which may still be waiting.
        run._config_logged = False
        for row in list(run._queued_logs):
            if row.get("config"):
                row["config"].update(entries)

    return in_config(client.__name__, update)


class RecordWriter:
    """Writes records, and gives up on a destination that fails.

    Attributes:
        revision: What the caller said of the last record, to tell whether there is a new one.
    """

    def __init__(self) -> None:
        self.revision: object = None
        self._failed: set[str] = set()

    def write(self, run: Record, revision: object, destinations: Iterable[Destination]) -> None:
        self.revision = revision
        for name, write in destinations:
            if name in self._failed:
                continue
            try:
                write(run)
            except Exception as error:  # a tracker's may be of any kind, and must not end the job
                self._failed.add(name)
                warn(
                    f"The run record cannot be written to {name}. Training goes on, but to check "
                    f"this run you will have to give `lrkit check` the schedule. ({error})"
                )
