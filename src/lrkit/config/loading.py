"""`load` and `read`: from whatever the user has to a schedule."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lrkit.config import limits, native, objects, ported, references, sources
from lrkit.config.result import Config, FollowsMetric, NotAConfig
from lrkit.config.stated import stated_settings
from lrkit.config.tool import Confidence
from lrkit.errors import ScheduleError, shown, spelled
from lrkit.schedule import units, words
from lrkit.schedule.base import Schedule

# `object` stands for an `argparse.Namespace`, `TrainingArguments` and their like.
Source = Schedule | Mapping[Any, Any] | str | os.PathLike[str] | object

_LONGEST_PATH_SHOWN = 300
_WHAT_TO_GIVE = (
    'Give one such as lrkit.cosine(warmup=100), words such as "cosine warmup=100", a mapping, '
    "or the path of a config file."
)


def load(source: Source, steps: int | None = None, *, tool: str | None = None) -> Schedule:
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
        tool: The program that reads the config, such as "diffusers". It is needed only if the
            config has no key that sets that program apart.

    >>> load({"type": "cosine", "warmup": 2000, "end": "10%"})
    lrkit.cosine(warmup=2000, end="10%")
    >>> load("wsd warmup=5% decay=20%")
    lrkit.wsd(warmup="5%", decay="20%")
    """
    config = read(source, tool=tool)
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


def read(source: Source, *, folder: Path | None = None, tool: str | None = None) -> Config:
    """A schedule with what else its config says.

    Args:
        source: Whatever `load` takes.
        folder: Where to look for the files that a mapping names. A file has its own folder.
        tool: As for `load`.

    Raises:
        NotAConfig: If the source can be read, but is no config that lrkit knows.
        FollowsMetric: If its tool is known, but sets the rate by a metric.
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
            return _read_data(*sources.read(source), tool)
        data = source if isinstance(source, Mapping) else objects.as_mapping(source)
        return _read_data(data, folder, tool)
    except ScheduleError as error:
        raise _reworded(error, _located(source, str(error))) from None


def read_settings(path: str | os.PathLike[str]) -> Mapping[Any, Any]:
    """The settings in a config file as plain data, whichever program they are for."""
    return sources.unwrapped(_as_settings(sources.read(path)[0]))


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


def _read_data(data: Any, folder: Path | None, tool: str | None) -> Config:
    data = _as_settings(data)
    try:
        limits.check(data, limits.contents)
        return _read_mapping(data, folder, tool)
    except Exception as error:
        if not type(error).__module__.startswith("omegaconf"):
            raise
        # A value that is `???`, or an interpolation that leads nowhere.
        cause = str(error).partition("\n")[0]
        key = shown(getattr(error, "full_key", None))
        raise ScheduleError(f"OmegaConf has no value for {key}: {cause}") from None


def _as_settings(data: Any) -> Mapping[Any, Any]:
    if not isinstance(data, Mapping):
        found = "nothing" if data is None else shown(data)
        raise NotAConfig(f"It holds {found}. A config has keys, such as type: cosine.")
    return data


def _read_mapping(data: Mapping[Any, Any], folder: Path | None, tool: str | None) -> Config:
    if tool is None and native.is_schedule(data):
        return Config(native.read(data))
    # Late, to keep `import lrkit` quick.
    from lrkit.config import nested, recorded, tools
    from lrkit.stored import record

    if tool is not None:
        return ported.read(tools.named(tool), sources.untracked(data), folder)
    if record.is_record(data):
        return recorded.as_config(record.from_dict(data))
    data = sources.untracked(data)
    # A schedule that is written for lrkit takes the place of the trainer's own.
    if (own := nested.find(data)) is not None:
        return Config(own)
    likeliest, confidence = tools.likeliest(data)
    if len(likeliest) == 1 and confidence > Confidence.WEAK:
        try:
            return ported.read(likeliest[0], data, folder)
        except ScheduleError as error:
            raise _reworded(error, f"{error} (Read as a config of {likeliest[0].name}.)") from None
    for key in data:  # that may be why no tool was recognised
        references.refuse_repeated(key, data[key])
    if "type" in data and not likeliest:
        return Config(native.read(data))
    raise _unknown(data, [each.name for each in likeliest], nested.lookalike(data))


def _unknown(data: Mapping[Any, Any], tools: list[str], lookalike: str | None) -> NotAConfig:
    """The error for a config of an unknown program, which may have any defaults and any formula."""
    if lookalike:
        return NotAConfig(
            f"The section {shown(lookalike)} reads as a schedule of lrkit's, but other programs "
            'use the same keys for other curves. If it is meant for lrkit, name it "schedule".'
        )
    settings = ", ".join(f"{key}={shown(value)}" for key, value in stated_settings(data).items())
    if not settings and not tools:
        return NotAConfig(
            f'The mapping with the keys {shown(list(data))} has no "type", and is not a config of '
            "a tool that lrkit knows. Add a type, such as type: cosine, or give just the part "
            "that is the schedule."
        )
    sentences = ["Its keys do not show which program reads it, so its curve is not known."]
    if settings:
        sentences.append(f"It states {settings}.")
    sentences.append(
        'State the schedule in words such as "cosine peak=3e-4 warmup=100", in place of this '
        'config or under a key "schedule" in it.'
    )
    if tools:
        sentences.append(spelled(f'If it is for {tools[0]}, pass tool="{tools[0]}" to load.', ""))
    return NotAConfig(" ".join(sentences).strip())


def _reworded(error: ScheduleError, message: str) -> ScheduleError:
    """The error with another message. Callers tell these two kinds from the rest."""
    kind = type(error) if isinstance(error, NotAConfig | FollowsMetric) else ScheduleError
    return kind(message)
