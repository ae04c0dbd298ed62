"""The errors and the warning of lrkit, and help with their wording."""

import json
import reprlib
import sys
import warnings
from collections.abc import Iterable
from types import FrameType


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
    if isinstance(value, str):
        return json.dumps(value if len(value) <= 60 else value[:57] + "...")
    return reprlib.repr(value)


def suggestion(word: object, choices: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest choice, or else all of them."""
    from difflib import get_close_matches

    choices = list(choices)
    near = get_close_matches(str(word)[:60].lower(), choices, n=1)
    return f'Did you mean "{near[0]}"?' if near else f"Choose from: {', '.join(choices)}."
