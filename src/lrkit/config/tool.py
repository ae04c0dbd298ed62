"""What lrkit knows of one trainer. Each file in `tools/` defines one."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from lrkit.config.settings import Settings
from lrkit.schedule.base import Schedule

Data = Mapping[Any, Any]


class Confidence(IntEnum):
    """How sure it is that a config is a tool's. The surest tool reads it."""

    NONE = 0
    WEAK = 1  # only keys that many tools use: the config is refused, with this tool as a hint
    FAMILY = 2  # keys that the tool shares only with the tools that are built on it
    OWN = 3  # keys, or a combination of keys, that no other tool has


class Tool(NamedTuple):
    """A trainer whose configs lrkit reads.

    Args:
        name: As the tool spells it. Stored schedules hold the name, so it never changes.
        file_names: Where the tool saves its config, as glob patterns within a run's folder.
        recognises: How sure it is that some data is this tool's config. It never raises.
        read: The curve that the tool makes of the settings.
    """

    name: str
    file_names: tuple[str, ...]
    recognises: Callable[[Data], Confidence]
    read: Callable[[Settings], Schedule]


def has_any(data: Data, *keys: str) -> bool:
    """Whether one of the keys is there, even with no value. Dots lead into sections."""
    return any(_has(data, key) for key in keys)


def has_all(data: Data, *keys: str) -> bool:
    """Whether all of the keys are there, even with no value. Dots lead into sections."""
    return all(_has(data, key) for key in keys)


def has_only(data: Data, *keys: str) -> bool:
    """Whether there is no key but these, and so none that speaks for another tool."""
    return set(data) <= set(keys)


def _has(data: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(data, Mapping) or name not in data:
            return False
        data = data[name]
    return True
