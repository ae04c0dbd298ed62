"""SCHEDULE on a command line: a file, or a preset followed by key=value words."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lrkit.cli.options import KEYWORDS, flag
from lrkit.config import load
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule.arguments import Lengths, Points
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.kinds import Kind

_ARGUMENT = re.compile(r"([A-Za-z_][\w-]*)\s*=(.*)", re.DOTALL)
# What a shell leaves of an unquoted value with a space in it.
_FRAGMENT = re.compile(r"(?i)[\d.][\d.ekmbt%,:\]}+-]*|(step|update|epoch|token|sample)s?\W*")
_EXAMPLE = "cosine warmup=2000 end=10%"


class Named(NamedTuple):
    label: str  # as it was typed
    schedule: Schedule


def schedules(words: Sequence[str]) -> list[Named]:
    """Every schedule on a command line."""
    if "=" in words:
        raise ScheduleError(f'A "=" stands alone. Write key=value with no spaces: {_EXAMPLE}')
    groups: list[list[str]] = []
    for word in words:
        if groups and _ARGUMENT.fullmatch(word) and not _is_file(word):
            groups[-1].append(word)
        else:
            groups.append([word])
    for group in groups:  # first, because a stray word is the likely cause of any other error
        _check_head(group[0], follows=group is not groups[0])
    return [Named(" ".join(group), _schedule(group[0], group[1:])) for group in groups]


def one_schedule(words: Sequence[str]) -> Schedule:
    found = schedules(words)
    if len(found) != 1:
        raise ScheduleError(f"This takes one schedule, not {len(found)}. Give one, as: {_EXAMPLE}")
    return found[0].schedule


def plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113  Path.is_file raises for a word that is too long


def _check_head(word: str, follows: bool) -> None:
    if plain(word) in KINDS or _is_file(word):
        return
    if _ARGUMENT.fullmatch(word):
        raise ScheduleError(f"{shown(word)} has no preset before it. Name one first: {_EXAMPLE}")
    if "(" in word or "=" in word.strip("="):
        raise ScheduleError(f"{shown(word)} is no file or preset. Write separate words: {_EXAMPLE}")
    if follows and _FRAGMENT.fullmatch(word):
        raise ScheduleError(
            f"The word {shown(word)} stands alone. Write key=value, and quote a value "
            'with a space in it: warmup="3 epochs".'
        )
    if not re.search(r"[./\\]", word):  # else it is meant as a file, and `load` says what is wrong
        names = [name for name, kind in KINDS.items() if _in_words(kind)]
        raise ScheduleError(f"{shown(word)} is no preset and no file. {suggestion(word, names)}")


def _in_words(kind: Kind) -> bool:
    """Whether words can spell a kind: none of its arguments is a schedule or a function."""
    return kind.role == "preset" or kind.name in ("ramp", "hold", "knots")


def _schedule(head: str, arguments: Sequence[str]) -> Schedule:
    if plain(head) not in KINDS:
        if arguments:
            raise ScheduleError(
                f"{shown(arguments[0])} follows a file, but only a preset takes key=value words. "
                "Edit the file, or use an option such as --steps or --peak."
            )
        return load(head)
    kind: Kind = KINDS[plain(head)]
    if not _in_words(kind):
        raise ScheduleError(f"{kind.name} cannot be written in words. Write a config file.")
    given: dict[str, Any] = {}
    for word in arguments:
        key, _, text = word.partition("=")
        key = plain(key)
        if key in given:
            raise ScheduleError(f"{kind.name} is given {key} twice. Keep one.")
        if key in KEYWORDS and key not in kind.parameters and key != "peak":
            raise ScheduleError(f"{key} belongs to the run. Write it as {flag(key)} {shown(text)}.")
        annotation = kind.parameters[key].annotation if key in kind.parameters else None
        given[key] = _value(key, text, annotation)
    return kind.make(given)


def _value(key: str, text: str, annotation: Any) -> Any:
    """Text stays text, since every argument's own parser reads it. Only lists are split."""
    if annotation not in (Lengths, Points):
        return None if text.lower() in ("none", "null") else _unquoted(text)
    items = [_unquoted(item) for item in text.strip("[](){} ").split(",") if item.strip()]
    if any(re.match(r"0\d", item) for item in items):
        raise ScheduleError(
            f"{key}={shown(text)} has a comma inside a number, but commas part the entries. "
            "Write 30000 or 30k."
        )
    if annotation == Lengths:
        return items
    if any(item.count(":") != 1 for item in items):
        raise ScheduleError(
            f"{key}={shown(text)} is not a list of position:level. Write 0:0,1000:3e-4,100%:0."
        )
    return [[_unquoted(half) for half in item.split(":")] for item in items]


def _unquoted(text: str) -> str:
    return text.strip().strip("\"'")
