"""A schedule in words, as on the command line: a preset, and then key=value words."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.kinds import Kind

EXAMPLE = "cosine warmup=2000 end=10%"
MAX_TEXT = 250_000  # characters: as much as a YAML file may hold

_ARGUMENT = r"(?s)[A-Za-z_][\w-]*\s*=.*"


def from_text(text: str) -> Schedule:
    """The schedule that one string spells. A value may hold spaces, with or without quotes.

    >>> from_text("linear warmup=3 epochs")
    lrkit.linear(warmup="3 epochs")
    """
    import shlex

    if len(text) > MAX_TEXT:
        raise ScheduleError(f"{shown(text)} is above the limit of {MAX_TEXT} characters.")
    try:
        name, *rest = shlex.split(text) or [""]
    except ValueError:
        raise ScheduleError(f"{shown(text)} has a quote that is not closed. Close it.") from None
    refuse_lone_equals_sign(rest)
    refuse_unknown_preset(name)
    arguments: list[list[str]] = []
    for word in rest:
        if is_argument(word):
            arguments.append([word])
        elif arguments:
            arguments[-1].append(word)
        else:
            raise ScheduleError(
                f"The word {shown(word)} stands alone. Write one preset, and then key=value "
                f"words: {EXAMPLE}"
            )
    return from_words(name, [" ".join(parts) for parts in arguments])


def from_words(name: str, arguments: Sequence[str]) -> Schedule:
    """The schedule that a preset's name and its arguments spell.

    Args:
        name: A preset, in any case, with dashes or underscores.
        arguments: One "key=value" for each argument.
    """
    refuse_unknown_preset(name)
    kind: Kind = KINDS[normalised(name)]
    if not _can_be_spelled(kind):
        raise ScheduleError(f"{kind.name} cannot be written in words. Write a config file.")
    given: dict[str, Any] = {}
    for word in arguments:
        key, _, text = word.partition("=")
        key = normalised(key)
        if key in given:
            raise ScheduleError(f"{kind.name} is given {key} twice. Keep one.")
        if key in units.RUN_KEYWORDS and key not in kind.parameters:
            raise ScheduleError(
                f"{key} belongs to the run, and not to the schedule. "
                "Pass it to over() or to the Scheduler."
            )
        given[key] = _LISTS.get(key, _single_value)(key, text)
    return kind.make(given)


def normalised(name: str) -> str:
    """The name of a preset or an argument as Python spells it: "One-Cycle" is "one_cycle"."""
    return name.strip().lower().replace("-", "_")


def is_argument(word: str) -> bool:
    """Whether a word has the form key=value."""
    return re.fullmatch(_ARGUMENT, word) is not None


def looks_like_path(text: str) -> bool:
    """Whether text that names no existing file was meant to, so that the error can say so."""
    first, *rest = text.split(maxsplit=2) or [""]
    if normalised(first) in KINDS and (not rest or is_argument(rest[0]) or rest[-1][0] == "="):
        return False
    if re.match(r"(lrkit\.)?\w+\(.*\)\s*$", text):  # Python code
        return False
    before_arguments = text.partition("=")[0]
    has_suffix = re.search(r"\.[A-Za-z]{2,4}$", text) is not None
    return has_suffix or re.search(r"[./\\]", before_arguments) is not None


def refuse_lone_equals_sign(words: Sequence[str]) -> None:
    """Refuse `warmup = 3`."""
    if "=" in words:
        raise ScheduleError(f'A "=" stands alone. Write key=value with no spaces: {EXAMPLE}')


def refuse_unknown_preset(word: str) -> None:
    """Refuse a first word that is no preset, with the likeliest cause."""
    if normalised(word) in KINDS:
        return
    if is_argument(word):
        raise ScheduleError(f"{shown(word)} has no preset before it. Name one first: {EXAMPLE}")
    if "(" in word or "=" in word.strip("="):
        raise ScheduleError(f"{shown(word)} is no file or preset. Write separate words: {EXAMPLE}")
    names = [name for name, kind in KINDS.items() if _can_be_spelled(kind)]
    raise ScheduleError(f"{shown(word)} is no preset and no file. {suggestion(word, names)}")


def _can_be_spelled(kind: Kind) -> bool:
    """Whether words can spell a kind: none of its arguments is a schedule or a function."""
    return kind.role == "preset" or kind.name in ("ramp", "hold", "knots")


def _single_value(key: str, text: str) -> str | None:
    """Text stays text, since every argument's own parser reads it."""
    if text.strip().lower() in ("none", "null"):
        return None
    return _unquoted(text)


def _list(key: str, text: str) -> list[str]:
    items = [_unquoted(item) for item in text.strip("[](){} ").split(",") if item.strip()]
    if any(re.match(r"0\d", item) for item in items):
        raise ScheduleError(
            f"{key}={shown(text)} has a comma inside a number, but commas separate the entries. "
            "Write 30000 or 30k."
        )
    return items


def _list_of_pairs(key: str, text: str) -> list[list[str]]:
    items = _list(key, text)
    if any(item.count(":") != 1 for item in items):
        raise ScheduleError(
            f"{key}={shown(text)} is not a list of position:level. Write 0:0,1000:3e-4,100%:0."
        )
    return [[_unquoted(half) for half in item.split(":")] for item in items]


def _unquoted(text: str) -> str:
    return text.strip().strip("\"'")


# The arguments that hold several values.
_LISTS: dict[str, Callable[[str, str], Any]] = {"milestones": _list, "points": _list_of_pairs}
