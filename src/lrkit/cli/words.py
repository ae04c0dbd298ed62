"""SCHEDULE on a command line: a file, or a preset followed by key=value words."""

import os
import re
from collections.abc import Sequence

from lrkit import config
from lrkit.errors import ScheduleError, flag, shown
from lrkit.schedule import units
from lrkit.schedule import words as spelling
from lrkit.schedule.base import KINDS, Schedule

# What a shell leaves of an unquoted value with a space in it.
_FRAGMENT = re.compile(rf"(?i)[\d.][\d.ekmbt%,:\]}}+-]*|({'|'.join(units.UNIT_OF_WORD)})s?\W*")


def grouped(words: Sequence[str]) -> list[list[str]]:
    """The words of each schedule on a command line."""
    spelling.refuse_lone_equals_sign(words)
    groups: list[list[str]] = []
    for word in words:
        if groups and spelling.is_argument(word) and not _is_file(word):
            groups[-1].append(word)
        else:
            groups.append([word])
    for group in groups[1:]:  # first, because a stray word is the likely cause of any other error
        _refuse_fragment(group[0])
    return groups


def one_config(words: Sequence[str]) -> config.Config:
    """The only schedule on a command line, with what else its config says."""
    found = [config_of(group) for group in grouped(words)]
    if len(found) != 1:
        raise ScheduleError(
            f"This takes one schedule, not {len(found)}. Give one, as: {spelling.EXAMPLE}"
        )
    return found[0]


def one_schedule(words: Sequence[str]) -> Schedule:
    """The only schedule on a command line."""
    return one_config(words).schedule


def _is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113  Path.is_file raises for a word that is too long


def _refuse_fragment(word: str) -> None:
    if _FRAGMENT.fullmatch(word) and not _is_file(word):
        raise ScheduleError(
            f"The word {shown(word)} stands alone. Write key=value, and quote a value "
            'with a space in it: warmup="3 epochs".'
        )


def config_of(group: Sequence[str]) -> config.Config:
    """The schedule in one of the groups of `grouped`, with what else its config says."""
    first, *arguments = group
    if not arguments:
        return config.read(first)
    if spelling.normalised(first) not in KINDS and (
        _is_file(first) or spelling.looks_like_path(first)
    ):
        raise ScheduleError(
            f"{shown(arguments[0])} follows a file, but only a preset takes key=value words. "
            "Edit the file, or use an option such as --steps or --peak."
        )
    for word in arguments:
        typed, _, value = word.partition("=")
        key = spelling.normalised(typed)
        if key in units.RUN_KEYWORDS:
            raise ScheduleError(
                f"{key} belongs to the run. Write it as {flag(key)} {shown(value)}."
            )
    return config.Config(spelling.from_words(first, arguments))
