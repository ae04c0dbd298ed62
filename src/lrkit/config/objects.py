"""Objects that hold settings as attributes: `argparse.Namespace`, `TrainingArguments`."""

import dataclasses
import sys
from enum import Enum
from types import SimpleNamespace
from typing import Any

from lrkit.config import limits
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve


def has_settings(value: Any) -> bool:
    """Whether a value is a namespace, or an instance of a dataclass."""
    if isinstance(value, type | Schedule | Curve):
        return False
    argparse = sys.modules.get("argparse")  # if it was never imported, this is no Namespace
    if argparse is not None and isinstance(value, argparse.Namespace):
        return True
    return isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)


def as_mapping(holder: Any) -> dict[str, Any]:
    """The public attributes of such an object. Those that hold settings become sections."""
    sections: dict[int, dict[str, Any]] = {}  # by `id`, so that each object is converted once

    def convert(value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return value.value
        if not has_settings(value):
            return value
        if depth > limits.MAX_NESTING:
            raise ScheduleError(limits.TOO_DEEP)
        if id(value) not in sections:
            sections[id(value)] = {
                name: convert(getattr(value, name, None), depth + 1)
                for name in _attribute_names(value)
                if not name.startswith("_")
            }
        return sections[id(value)]

    return dict(convert(holder, 0))


def _attribute_names(holder: Any) -> list[str]:
    if dataclasses.is_dataclass(holder):
        return [field.name for field in dataclasses.fields(holder)]
    return list(vars(holder))
