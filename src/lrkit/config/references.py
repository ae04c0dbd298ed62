"""Values that stand for something else: `${optimizer.lr}`, `!ref <lr>`, and repeats."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lrkit.config import limits
from lrkit.config.parsers.placeholders import Ref, Repeated
from lrkit.errors import ScheduleError, shown

_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w-]+(?:\.[\w-]+)*)\s*\}")
_REF = re.compile(r"<([^<>]+)>")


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
    if not isinstance(value, str | Ref | Repeated):
        return value
    return _followed(root, key, value, iter(range(limits.MAX_NESTING)))


def _followed(root: Mapping[Any, Any], key: str, value: Any, budget: Iterator[int]) -> Any:
    """`budget` is shared by all references of one setting, so that formulas cannot multiply it."""

    def at(path: list[str]) -> Any:
        if next(budget, None) is None:
            raise ScheduleError(
                f"{key}={shown(value)} refers back to itself. Write a value in its place."
            )
        found: Any = root
        for name in path:
            if not isinstance(found, Mapping) or name not in found:
                raise ScheduleError(
                    f"{key}={shown(value)} refers to a setting that is not in this config. "
                    "Write the value in its place."
                )
            found = found[name]
        return _followed(root, ".".join(path), found, budget)

    def named(match: re.Match[str]) -> Any:
        return at(re.findall(r"[^\[\]]+", match[1]))

    refuse_repeated(key, value)
    if isinstance(value, Ref):
        if whole := _REF.fullmatch(value.text.strip()):
            return named(whole)
        return _worked_out(_REF.sub(lambda match: _as_operand(named(match)), value.text), value)
    if isinstance(value, str) and (match := _REFERENCE.fullmatch(value.strip())):
        dots, target = match.groups()
        return at((key.split(".")[: -len(dots)] if dots else []) + target.split("."))
    return value


def _as_operand(value: Any) -> str:
    return str(value) if isinstance(value, int | float | str) else "?"


def _worked_out(formula: str, written: Ref) -> Any:
    """The number that arithmetic gives. Anything else stays as written, for a reader to refuse."""
    from lrkit.config.parsers import python  # late, to keep `import lrkit` quick

    if re.fullmatch(r"[-+*/%().\deE ]{1,200}", formula):
        with suppress(ScheduleError):
            number = python.parse(f"number = {formula}")["number"]
            if isinstance(number, int | float):
                return number
    return written
