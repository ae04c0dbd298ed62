"""The old name of `RunFolder.runs`."""

from pathlib import Path

from lrkit.logs.folder import RunFolder


def runs_in(folder: Path) -> list[Path]:
    return RunFolder(folder).runs()
