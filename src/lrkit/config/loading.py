"""`load` and `read`: from whatever the user has to a schedule."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lrkit.config import limits, native, objects, ported, references
from lrkit.config.result import Config, NotAConfig
from lrkit.config.settings import with_sections
from lrkit.errors import ScheduleError, shown, warn
from lrkit.schedule import units, words
from lrkit.schedule.base import Schedule

# `object` stands for an `argparse.Namespace`, `TrainingArguments` and their like.
Source = Schedule | Mapping[Any, Any] | str | os.PathLike[str] | object

_LONGEST_PATH_SHOWN = 300
_WHAT_TO_GIVE = (
    'Give one such as lrkit.cosine(warmup=100), words such as "cosine warmup=100", a mapping, '
    "or the path of a config file."
)


def load(source: Source, steps: int | None = None) -> Schedule:
    """The schedule in some words, a mapping or a file: lrkit's own, or another tool's.

    Args:
        source: One of these:
            the command line's words, such as "wsd warmup=5% decay=20%";
            the path of a config file, which wins over words that are spelled the same;
            a mapping, an `argparse.Namespace` or transformers' `TrainingArguments`;
            a schedule, which is returned as it is.
        steps: The run's length in updates. It is never needed. Where another tool's curve depends
            on the length, it gives the plain lrkit expression for a whole run of that length.
            Other schedules ignore it.

    >>> load({"type": "cosine", "warmup": 2000, "end": "10%"})
    lrkit.cosine(warmup=2000, end="10%")
    >>> load("wsd warmup=5% decay=20%")
    lrkit.wsd(warmup="5%", decay="20%")
    """
    config = read(source)
    if config.weak:
        warn(_located(source, config.assumption()))
    if steps is None:
        return config.schedule
    return ported.for_run(config.schedule, units.whole("steps", steps))


def as_schedule(name: str, value: Any) -> Schedule:
    """`load`, for the argument of a function that takes a schedule.

    Args:
        name: The argument's name, for an error message.
        value: Whatever `load` takes.
    """
    if not _is_source(value):
        raise ScheduleError(f"{name}={shown(value)} is not a schedule. {_WHAT_TO_GIVE}")
    return load(value)


def read(source: Source, *, folder: Path | None = None) -> Config:
    """A schedule with what else its config says. Unlike `load`, this issues no warning.

    Args:
        source: Whatever `load` takes.
        folder: Where to look for the files that a mapping names. A file has its own folder.

    Raises:
        NotAConfig: If the source can be read, but is no config that lrkit knows.
        ScheduleError: If it cannot be read, or its schedule is refused.
    """
    if not _is_source(source):
        raise ScheduleError(f"{shown(source)} is not a schedule. {_WHAT_TO_GIVE}")
    if isinstance(source, Schedule):
        return Config(source)
    if isinstance(source, str) and _is_words(source):
        return Config(words.from_text(source))
    try:
        if isinstance(source, str | os.PathLike):
            from lrkit.config import sources  # late, to keep `import lrkit` quick

            return _read_data(*sources.read(source))
        if isinstance(source, Mapping):
            return _read_data(source, folder)
        return _read_data(objects.as_mapping(source), folder)
    except NotAConfig as error:
        raise NotAConfig(_located(source, str(error))) from None
    except ScheduleError as error:
        raise ScheduleError(_located(source, str(error))) from None


def file_names() -> tuple[str, ...]:
    """Where the known tools save their configs, as glob patterns within a run's folder."""
    from lrkit.config import tools

    return tuple(dict.fromkeys(name for tool in tools.TOOLS for name in tool.file_names))


def _is_source(value: Any) -> bool:
    return isinstance(value, Schedule | Mapping | str | os.PathLike) or objects.has_settings(value)


def _is_words(text: str) -> bool:
    """Whether text is meant as a preset and its arguments, and not as a path."""
    if os.path.isfile(text):  # noqa: PTH113  Path.is_file raises for a name that is too long
        return False
    return not words.looks_like_path(text)


def _located(source: Source, message: str) -> str:
    """A message that is safe to print, with the file that it is about."""
    from lrkit.plot import printable

    if isinstance(source, str | os.PathLike):
        message = f"{os.fspath(source)[-_LONGEST_PATH_SHOWN:]}: {message}"
    return printable(message)


def _read_data(data: Any, folder: Path | None) -> Config:
    if not isinstance(data, Mapping):
        found = "nothing" if data is None else shown(data)
        raise NotAConfig(f"It holds {found}. A config has keys, such as type: cosine.")
    try:
        limits.check(data, limits.contents)
        return _read_mapping(data, folder)
    except Exception as error:
        if not type(error).__module__.startswith("omegaconf"):
            raise
        # A value that is `???`, or an interpolation that leads nowhere.
        cause = str(error).partition("\n")[0]
        key = shown(getattr(error, "full_key", None))
        raise ScheduleError(f"OmegaConf has no value for {key}: {cause}") from None


def _read_mapping(data: Mapping[Any, Any], folder: Path | None) -> Config:
    if native.is_schedule(data):
        return Config(native.read(data))
    # Late, to keep `import lrkit` quick.
    from lrkit.config import nested, record, recorded, sources, tools

    if record.is_record(data):
        return recorded.as_config(record.from_dict(data))
    data = with_sections(sources.unwrapped(data))
    # A schedule that is written for lrkit takes the place of the trainer's own.
    if own := nested.find(data, certain=True):
        return own
    if match := tools.recognise(data):
        try:
            config = ported.read(match.tool.name, data, folder)
        except ScheduleError as error:
            if match.weak and (assumed := nested.find(data, certain=False)):
                return assumed
            # If the tool was only a guess, the data is most likely some other program's.
            kind = NotAConfig if match.weak else ScheduleError
            raise kind(f"{error} (Read as a config of {match.tool.name}.)") from None
        return config._replace(weak=match.weak)
    if assumed := nested.find(data, certain=False):
        return assumed
    for key in data:  # that may be why no tool was recognised
        references.refuse_repeated(key, data[key])
    if "type" in data:
        return Config(native.read(data))
    raise NotAConfig(
        f'The mapping with the keys {shown(list(data))} has no "type", and is not a config of '
        "a tool that lrkit knows (see docs/config-files.md). Add a type, such as type: cosine, "
        "or give just the part that is the schedule."
    )
