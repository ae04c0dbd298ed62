"""Values that stand for something else: references such as `${optimizer.lr}`, and repeats."""

import re
from collections.abc import Mapping
from typing import Any

from lrkit.config import limits
from lrkit.errors import ScheduleError, shown

_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w-]+(?:\.[\w-]+)*)\s*\}")


class Repeated:
    """Stands for the value of a key that a YAML file gives twice, with different values.

    Real configs do that, and their tools take the last. It is an error only if the key is read.
    """

    def __repr__(self) -> str:
        return "<given twice>"


def refuse_repeated(key: Any, value: Any) -> None:
    """Refuse to read a key that is given twice."""
    if isinstance(value, Repeated):
        raise ScheduleError(f"The key {shown(key)} is given twice. Remove one.")


def follow(root: Mapping[Any, Any], key: str, value: Any) -> Any:
    """The value that a setting stands for. Resolvers, such as `${eval:...}`, are never run.

    Args:
        root: The whole config.
        key: Where the setting is, with dots between sections. `${.lr}` is relative to it.
        value: What the setting holds. Anything but a reference is returned as it is.
    """
    for _ in range(limits.MAX_NESTING):
        refuse_repeated(key, value)
        match = _REFERENCE.fullmatch(value.strip()) if isinstance(value, str) else None
        if match is None:
            return value
        dots, target = match.groups()
        path = target.split(".")
        if dots:
            path = key.split(".")[: -len(dots)] + path
        found: Any = root
        for name in path:
            if not isinstance(found, Mapping) or name not in found:
                raise ScheduleError(
                    f"{key}={shown(value)} refers to a setting that is not in this config. "
                    "Write the value in its place."
                )
            found = found[name]
        key, value = ".".join(path), found
    raise ScheduleError(f"{key}={shown(value)} refers back to itself. Write a value in its place.")
