"""The old home of `lrkit.stored.record`, until all importers have switched."""

from collections.abc import Sequence
from pathlib import Path

from lrkit.files import PathLike
from lrkit.stored.record import FILE_NAME, Record, Stage, from_dict, is_record, read, save

__all__ = ["FILE_NAME", "Record", "Stage", "from_dict", "is_record", "read", "write"]


def write(folder: PathLike, stages: Sequence[Stage], *, trainer: str) -> None:
    save(Path(folder, FILE_NAME), Record(trainer=trainer, optimizers=[[each] for each in stages]))
