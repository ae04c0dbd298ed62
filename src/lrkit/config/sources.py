"""From a path to a config's data: the reader for each kind of file, and what wraps the data."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lrkit.config import limits, parsers
from lrkit.config.settings import with_sections
from lrkit.errors import ScheduleError, shown

_HYDRA_CONFIG = Path(".hydra", "config.yaml")
_BASE = "_BASE_"  # detectron2's key for the file that a config inherits from
MAX_BASES = 20  # real chains have up to 5


def read(source: str | os.PathLike[str]) -> tuple[Any, Path]:
    """The data in a config file or in Hydra's output folder, and the folder that it is from."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111  Path's raises for an unknown user
    if os.path.isfile(path / _HYDRA_CONFIG):  # noqa: PTH113  Path's raises for a long name
        return parsers.read(path / _HYDRA_CONFIG), path
    suffix = path.suffix.lower()
    if not suffix and os.path.isfile(path):  # noqa: PTH113
        return parsers.read(path, parsers.YAML), path.parent  # YAML includes JSON
    if suffix not in _READERS:
        if os.path.isdir(path):  # noqa: PTH112
            raise ScheduleError("It is a folder. Give the config file in it.")
        raise ScheduleError(f"The name of a config file must end in one of {', '.join(_READERS)}.")
    return _READERS[suffix](path), path.parent


def unwrapped(data: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """The settings in a `config.yaml` of Weights & Biases, which has each under `value`."""
    wrapped = {key: data[key] for key in data if key != "wandb_version"}
    for entry in wrapped.values():
        if not (
            isinstance(entry, Mapping) and "value" in entry and set(entry) <= {"desc", "value"}
        ):
            return data
    return {key: entry["value"] for key, entry in wrapped.items() if key != "_wandb"}


def untracked(data: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """The settings as a script had them, from the forms in which trackers keep them.

    Loggers join sections with a dot or a slash, and MLflow makes every value a string.
    """
    from lrkit.config.parsers import printed  # late, to keep `import lrkit` quick

    data = unwrapped(data)
    if all(isinstance(data[key], str) for key in data):
        data = {key: printed.value(data[key]) for key in data}
    if any("/" in str(key) for key in data):
        data = {str(key).replace("/", "."): data[key] for key in data}
    return with_sections(data)


def _with_bases(path: Path) -> Any:
    """A file's data, laid over that of the files that it inherits from."""
    data = parsers.read(path)
    for _ in range(MAX_BASES):
        if not isinstance(data, dict) or not isinstance(data.get(_BASE), str):
            return data
        name = data.pop(_BASE)
        path = path.parent / name
        try:
            base = parsers.read(path)
        except ScheduleError as error:
            raise ScheduleError(f"It inherits from {shown(name)}. {error}") from None
        data = _overlaid(base, data)
        limits.check(data, limits.contents)
    raise ScheduleError(f"It inherits from itself, or through more than {MAX_BASES} files.")


def _overlaid(base: Any, changes: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    return base | {key: _overlaid(base.get(key), value) for key, value in changes.items()}


def _pickle(path: Path) -> Any:
    from lrkit.config.parsers import pickle

    return pickle.read(path)


def _python(path: Path) -> Any:
    from lrkit.config.parsers import python

    return python.read(path)


_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys(parsers.SYNTAXES, _with_bases),
    ".py": _python,
    ".bin": _pickle,
}
SUFFIXES = tuple(_READERS)
