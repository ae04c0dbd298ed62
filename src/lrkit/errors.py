"""The errors and the warning of lrkit, and help with their wording."""

import json
import reprlib
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

LONGEST_SHOWN = 60  # characters of a user's text in a message

# On the command line, the keywords that were given as flags. In Python it is None.
_FLAGS: ContextVar[Collection[str] | None] = ContextVar("flags", default=None)


class ScheduleError(ValueError):
    """Bad input. The message names the argument, its value and the fix."""

    __module__ = "lrkit"


class ScheduleWarning(UserWarning):
    """Something that is allowed, but is probably not what was meant."""

    __module__ = "lrkit"


class MissingArgument(ScheduleError):
    """A curve needs a fact about the run that was not given.

    Callers that can supply the fact, or say where to find it, catch this class.

    Args:
        argument: The keyword of `Schedule.over` that gives the fact, such as "steps".
        message: What needs it, and the fix.
    """

    def __init__(self, argument: str, message: str) -> None:
        super().__init__(message)
        self.argument = argument

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.argument, str(self))


def warn(message: str) -> None:
    """Issue a `ScheduleWarning` at the first caller outside lrkit."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("lrkit."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ScheduleWarning, stacklevel=level)


def shown(value: object) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    if not isinstance(value, str):
        return reprlib.repr(value)
    if len(value) > LONGEST_SHOWN:
        value = value[: LONGEST_SHOWN - len("...")] + "..."
    return json.dumps(value)


def suggestion(word: object, choices: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest choice, or else all of them."""
    from difflib import get_close_matches

    choices = list(choices)
    near = get_close_matches(str(word)[:LONGEST_SHOWN].lower(), choices, n=1)
    return f'Did you mean "{near[0]}"?' if near else f"Choose from: {', '.join(choices)}."


@contextmanager
def command_line(given: Collection[str]) -> Iterator[None]:
    """Within this block, messages spell keywords as the command line's flags.

    Args:
        given: The keywords that the user gave as flags.
    """
    token = _FLAGS.set(given)
    try:
        yield
    finally:
        _FLAGS.reset(token)


def spelled(python: str, shell: str) -> str:
    """Whichever of two ways to write something suits the place that the user called from."""
    return python if _FLAGS.get() is None else shell


def flag(keyword: str) -> str:
    """The command line's flag for a keyword of the library."""
    return "--" + keyword.replace("_", "-")


def option(keyword: str) -> str:
    """A keyword that a message asks for: `steps=` in Python, and `--steps` on the command line."""
    return spelled(f"{keyword}=", flag(keyword))


def typed(keyword: str, value: object) -> str:
    """An argument as the user gave it: `steps="many"`, or `--steps "many"` if it was a flag."""
    if keyword in (_FLAGS.get() or ()):
        return f"{flag(keyword)} {shown(value)}"
    return f"{keyword}={shown(value)}"
