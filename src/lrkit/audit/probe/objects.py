"""Looks at the script's objects and its call stack, and runs none of its code."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def attributes(value: Any) -> dict[str, Any]:
    """An object's own attributes. Unlike `getattr`, this calls no property."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def members(value: Any) -> Iterator[Any]:
    """An object's attributes, and the entries of those that are lists."""
    for member in attributes(value).values():
        yield from member if type(member) in (list, tuple) else [member]


def class_names(value: Any) -> list[str]:
    """The names of its class and of that one's ancestors."""
    return [each.__name__ for each in type(value).__mro__[:-1]]


def is_optimizer(value: Any) -> bool:
    """Whether it is one of torch's optimizers, or a wrapper that passes for one."""
    if "Optimizer" in class_names(value) and hasattr(type(value), "add_param_group"):
        return True
    if isinstance(attributes(value).get("param_groups"), list):
        return True
    return any(isinstance(vars(each).get("param_groups"), property) for each in type(value).__mro__)


def optimizers_within(optimizer: Any) -> list[Any]:
    """An optimizer and all that it wraps, one of which makes the updates."""
    found = [optimizer]
    for each in found:
        inner = filter(is_optimizer, members(each))
        found += [member for member in inner if not any(member is known for known in found)]
    return found


def optimizer_of(scheduler: Any) -> Any:
    """The optimizer that a scheduler holds, itself or through the schedulers in it; or None."""
    own = next(filter(is_optimizer, attributes(scheduler).values()), None)
    if own is not None:
        return own
    parts = attributes(scheduler).get("schedulers")
    return optimizer_of(parts[0]) if type(parts) is list and parts else None


def holds_a_model(value: Any) -> bool:
    """Whether it is something like a trainer."""
    module = sys.modules["torch"].nn.Module
    return any(issubclass(type(part), module) for part in [value, *attributes(value).values()])


def calling_frames() -> Iterator[FrameType]:
    """The call stack, from the inside out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
