"""The limits of size and nesting. Whatever is used twice, as through an alias, counts twice."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lrkit.errors import ScheduleError

MAX_VALUES = 250_000
MAX_NESTING = 100
TOO_DEEP = f"It nests more than {MAX_NESTING} deep, or contains itself. Flatten it."


def start_of(path: Path, size: int) -> bytes:
    """The first bytes of a file, so that one past its limit is never read whole."""
    try:
        with path.expanduser().open("rb") as file:
            return file.read(size)
    except (OSError, ValueError, RuntimeError) as error:
        raise ScheduleError(f"It cannot be read: {getattr(error, 'strerror', error)}.") from None


def check(root: Any, children: Callable[[Any], Iterable[Any]]) -> None:
    """Walk a tree, and stop at the first value that is past a limit."""
    count = 0

    def visit(value: Any, depth: int) -> None:
        nonlocal count
        count += 1
        if depth > MAX_NESTING:
            raise ScheduleError(TOO_DEEP)
        if count > MAX_VALUES:
            raise ScheduleError(
                f"It holds more than {MAX_VALUES} values, counting aliases in full. Use fewer."
            )
        for child in children(value):
            visit(child, depth + 1)

    visit(root, 0)


def contents(value: Any) -> Iterable[Any]:
    """The children of a value in a mapping."""
    if isinstance(value, int | float | str | bytes):
        return ()
    if isinstance(value, Mapping):
        return (value[key] for key in value)
    return value if isinstance(value, Sequence) else ()
