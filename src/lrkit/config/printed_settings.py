"""The settings that a training script prints before it starts, as plain mappings.

Each finder knows one way to print settings, and none knows a program. To add a way, write a
finder and list it in `_FINDERS`.
"""

from __future__ import annotations

import re
import textwrap
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Any

from lrkit import names
from lrkit.config import parsers
from lrkit.config.parsers import printed, python
from lrkit.errors import ScheduleError

MAX_CHARACTERS = 2_000_000  # of a longer text, only the end is searched
# Each rank may print the same dump, and parsing is slow, so only the last few are read.
MAX_BLOCKS = 8
_MIN_SETTINGS = 3  # fewer names in a row are a status line
_TAKEN = "~"  # in place of a line that has been read; no finder sees a setting in it

# The kinds of dump, in words for the user.
ARGUMENTS, COMMAND_LINE, CONFIG = "arguments", "command line", "config"

# What the logging module and its kin put before a message: all up to the level, then the names
# of the logger, the file or the rank, as in "12:00:01 | INFO | main:131 - " or "[rank0]: ".
_LOGGER_PREFIX = re.compile(
    r"""
    (?: (?:[^\s{].{0,150}?)?? \b(?:INFO|DEBUG|WARNING)\b (?:\|[^\]]{1,80} | :[\w.]{1,80}(?=:))? \]?
      | \[[^\]\n]{1,80}\]
      | (?:\d{2,4}[-/]){1,2}\d\d[ T][\d:.,]{5,}
      | [ ]{0,3}\d{1,4}(?=:[ ])
    )
    (?: [ :|-]{0,8} (?: \[[^\]\n]{1,80}\] | \([\d/]{1,12}\) | [\w.<>:]{1,80}:\d+\]?(?=[ :]) )
      | [ :|-]{1,8} [\w.:]{1,80}(?=[ ]+-[ ] | [ ]+\|[ ](?!.*\|\s*$))
      | [ ][\d:., -]{8,30}(?=[ ])
    ){0,8}
    (?: :? [ ]* (?:>>|[|:]|-(?![-\d])) )? [ ]?
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class PrintedSettings:
    """Settings that were printed together.

    Args:
        kind: What they were printed as, such as "command line".
        settings: The values by name.
        lines: The numbers of the lines that they take, counted from 0.
    """

    kind: str
    settings: dict[Any, Any]
    lines: range

    @property
    def is_command_line(self) -> bool:
        """Whether it has only what was typed, and none of the script's defaults."""
        return self.kind is COMMAND_LINE


def found_in(text: str) -> list[PrintedSettings]:
    """All dumps of settings that speak of the learning rate, in the order of printing.

    Args:
        text: Console output, with or without a logger's prefix on each line.
    """
    lines = [_message(line) for line in text[-MAX_CHARACTERS:].splitlines()]
    dumps: list[PrintedSettings] = []
    for finder in _FINDERS:
        found = list(finder(lines))
        dumps += found
        # No later finder may take a part of these for a whole dump.
        for dump in found:
            if len(dump.lines) > 1:
                lines[dump.lines.start : dump.lines.stop] = [_TAKEN] * len(dump.lines)
    return sorted(dumps, key=lambda dump: dump.lines.start)


def _mentions_schedule(text: str) -> bool:
    return names.may_mention_rate(text) or "schedul" in text.lower()


def _message(line: str) -> str:
    prefix = _LOGGER_PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].rstrip()


def _blocks(lines: list[str], belongs: Callable[[str], Any]) -> list[tuple[int, list[str]]]:
    """The last runs of lines that belong together and mention the rate, each with its start."""
    blocks: dict[tuple[str, ...], int] = {}
    start = 0
    for inside, group in groupby(lines, key=lambda line: bool(belongs(line))):
        block = tuple(group)
        if inside and any(map(_mentions_schedule, block)):
            blocks.pop(block, None)  # of equal blocks, the last counts
            blocks[block] = start
        start += len(block)
    return [(start, list(block)) for block, start in blocks.items()][-MAX_BLOCKS:]


# A dict or an object ------------------------------------------------------------------------------

_OBJECT_START = re.compile(r"""\{(?=\s*["'])|\b(?:[A-Z]\w{0,80}|namespace)\((?=\s*\w{1,80}=)""")
# An object whose brackets never close would hide all that follows it. Trying again inside it
# takes another pass over the text, so the number of tries is limited.
_MAX_BROKEN_OBJECTS = 8


def _objects(lines: list[str]) -> Iterator[PrintedSettings]:
    """`Namespace(lr=0.1, ...)`, `TrainingArguments(...)`, a dict or JSON, on one line or many."""
    text = "\n".join(lines)
    line_ends = list(accumulate(len(line) + 1 for line in lines))
    position = broken = 0
    while opening := _OBJECT_START.search(text, position):
        settings, position = printed.bracketed(text, opening.end() - 1)
        if settings is None and broken < _MAX_BROKEN_OBJECTS:
            position, broken = opening.end(), broken + 1
        if isinstance(settings, dict) and _mentions_schedule(text[opening.end() : position]):
            first, last = (bisect_right(line_ends, at) for at in (opening.start(), position))
            dump = PrintedSettings(ARGUMENTS, settings, range(first, last + 1))
            yield dump
            yield from _configs_in_strings(dump)


def _configs_in_strings(outer: PrintedSettings) -> Iterator[PrintedSettings]:
    """mmcv stores its whole config as one string, in the first record of its JSON log."""
    for value in outer.settings.values():
        if isinstance(value, str) and "\n" in value:
            for dump in _python_configs(value.splitlines()):
                yield PrintedSettings(dump.kind, dump.settings, outer.lines)


# A Python config ----------------------------------------------------------------------------------

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w* = ")
_PYTHON_LINE = re.compile(rf"{_ASSIGNMENT.pattern}|$|[\s#)\]}}]")


def _python_configs(lines: list[str]) -> Iterator[PrintedSettings]:
    """Assignments such as `optimizer = dict(lr=0.1)`, as mmengine prints them."""
    for start, block in _blocks(lines, _PYTHON_LINE.match):
        first = next((i for i, line in enumerate(block) if _ASSIGNMENT.match(line)), None)
        if first is not None:
            with suppress(ScheduleError):
                settings = python.parse("\n".join(block[first:]))
                if any(isinstance(value, dict) for value in settings.values()):
                    yield PrintedSettings(
                        CONFIG, settings, range(start + first, start + len(block))
                    )


# YAML ---------------------------------------------------------------------------------------------

_YAML_KEY = re.compile(r"[A-Za-z_][\w.-]*:(?: |$)")
_MAX_YAML_LINES = 3_000  # the parser is slow, and detectron2's long config has about 400
_YAML_LINE = re.compile(rf"{_YAML_KEY.pattern}|$|[\s#]|- ")


def _yaml_configs(lines: list[str]) -> Iterator[PrintedSettings]:
    """Indented sections. Settings that have none are left to `_listings`."""
    for start, printed_block in _blocks(lines, _YAML_LINE.match):
        # NeMo's logger indents all lines of a message but the first.
        block = textwrap.dedent("\n".join(printed_block)).split("\n")
        starts = [i for i, line in enumerate(block) if _YAML_KEY.match(line)]
        if not starts or not any(line.startswith(" ") for line in block[starts[0] :]):
            continue
        if len(block) > _MAX_YAML_LINES:
            continue
        settings = _yaml(block[starts[0] :])
        if not settings:  # other output may look like a key, and must not spoil the real ones
            for first, stop in zip(starts, [*starts[1:], len(block)], strict=True):
                settings |= _yaml(block[first:stop])
        if any(isinstance(value, dict) for value in settings.values()):
            yield PrintedSettings(CONFIG, settings, range(start + starts[0], start + len(block)))


def _yaml(lines: list[str]) -> dict[Any, Any]:
    try:
        settings = _with_python_values(parsers.parse_yaml("\n".join(lines)))
    except ScheduleError:
        return {}
    return settings if isinstance(settings, dict) else {}


def _with_python_values(value: Any) -> Any:
    """yacs and home-made printers write `None` and `(30, 60)`, which YAML takes for text."""
    if isinstance(value, dict):
        return {key: _with_python_values(item) for key, item in value.items()}
    return printed.value(value) if isinstance(value, str) else value


# One setting to a line ----------------------------------------------------------------------------

_NAME = r"[A-Za-z_][\w./-]{0,79}?"
_LISTED = re.compile(
    rf"\s*(?:[-*]\s+|--)?(?P<name>{_NAME}(?: [\w/-]{{1,30}}){{0,5}}?)(?: \(\w{{1,20}}\))?"
    r"(?:\s{0,80}[:=]|\s{2})(?P<value>.*)"
)
_TABLE_ROW = re.compile(
    r"\s*(?:[|│]\s*)?(?P<name>[A-Za-z_][^|│(]{0,80})(?:\([^|│]{0,40})?[|│](?P<value>[^|│]*)[|│]"
)
_TABLE_RULE = re.compile(r"\s*(?:[+|][-=:+| ]+|[├╞][─═┼╪┤╡]+)")


_DOTTED = re.compile(r"\s*(?P<name>[A-Za-z_]\w{0,80}) \.{3,} (?P<value>.*)")


def _dotted_lists(lines: list[str]) -> Iterator[PrintedSettings]:
    """`lr ....... 0.1`. The dots mark these lines, even with other ranks' output between them."""
    rows = {number: row for number, line in enumerate(lines) if (row := _DOTTED.fullmatch(line))}
    settings = {row["name"]: printed.value(row["value"]) for row in rows.values()}
    if len(settings) >= _MIN_SETTINGS and any(map(_mentions_schedule, settings)):
        first = min(rows)
        yield PrintedSettings(ARGUMENTS, settings, range(first, first + 1))


def _listed(line: str) -> re.Match[str] | None:
    return _TABLE_ROW.fullmatch(line) or _LISTED.fullmatch(line)


def _listings(lines: list[str]) -> Iterator[PrintedSettings]:
    """`- lr : 0.1`, `lr = 0.1`, or the rows of a table of two columns."""
    for start, block in _blocks(lines, lambda line: _listed(line) or _TABLE_RULE.fullmatch(line)):
        rows = [row for row in map(_listed, block) if row]
        # The deeper lines of a config with sections are not its top-level settings.
        has_sections = any(
            not row["value"] and _indent(below) > _indent(row)
            for row, below in pairwise(rows[1:])  # the first may be a title
        )
        settings = {
            _identifier(row["name"]): printed.value(row["value"].rstrip(",")) for row in rows
        }
        if len(settings) >= _MIN_SETTINGS and not has_sections:
            yield PrintedSettings(ARGUMENTS, settings, range(start, start + len(block)))


def _indent(row: re.Match[str]) -> int:
    return len(row.string) - len(row.string.lstrip())


def _identifier(name: str) -> str:
    """A name with spaces, such as "LR scheduler", as lr_scheduler. Others keep their case."""
    words = name.split()
    return "_".join(words).lower() if len(words) > 1 else words[0].replace("-", "_")


# Many settings on one line ------------------------------------------------------------------------

_INLINE_NAME = re.compile(r"(?<![\w.-])[A-Za-z_]\w{0,80}=")
_MIN_INLINE_SETTINGS = 8  # a row of metrics is printed in the same way, but has fewer


def _inline_lists(lines: list[str]) -> Iterator[PrintedSettings]:
    """`train: epochs=100, lr0=0.01, ...`, as Ultralytics prints its settings."""
    for number, line in enumerate(lines):
        first = _INLINE_NAME.search(line)
        if first and line[: first.start()][-1:] != "(" and _mentions_schedule(line):
            settings, _ = printed.bracketed(f"({line[first.start() :]})", 0)
            if isinstance(settings, dict) and len(settings) >= _MIN_INLINE_SETTINGS:
                yield PrintedSettings(ARGUMENTS, settings, range(number, number + 1))


# A command line -----------------------------------------------------------------------------------

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_FLAG = re.compile(r"--([A-Za-z][\w.-]*)(?:=(.*))?")
_ARGUMENT_LIST = re.compile(r"""\[(?=["'][^"']*["'], ["'])""")


def _command_lines(lines: list[str]) -> Iterator[PrintedSettings]:
    """`python train.py --lr 0.1 ...`, continued with backslashes or printed as `sys.argv`."""
    start = 0
    for number, line in enumerate(lines):
        if line.endswith("\\"):
            continue
        command = " ".join(part.rstrip("\\") for part in lines[start : number + 1])
        if "--" in command and _mentions_schedule(command):
            settings = arguments(_words(command))
            if len(settings) >= _MIN_SETTINGS and any(map(_mentions_schedule, settings)):
                yield PrintedSettings(COMMAND_LINE, settings, range(start, number + 1))
        start = number + 1


def _words(command: str) -> list[str]:
    if opening := _ARGUMENT_LIST.search(command):
        words, _ = printed.bracketed(command, opening.start())
        if isinstance(words, list) and any(str(word).startswith("--") for word in words):
            return [str(word) for word in words]
    return _WORD.findall(command)


def arguments(words: list[str]) -> dict[str, Any]:
    """The values of a command line's flags, named as argparse names them.

    Args:
        words: The command, split as a shell splits it. A flag with no value is True.
    """
    values: dict[str, list[str]] = {}
    current: list[str] = []
    for word in words:
        if flag := _FLAG.fullmatch(word):
            current = values[flag[1].replace("-", "_")] = [] if flag[2] is None else [flag[2]]
        elif re.match(r"-[A-Za-z]|\d?>|[|&;]", word):  # a short flag, or the shell's own syntax
            current = []
        else:
            current.append(word)
    return {name: _flag_value(given) for name, given in values.items()}


def _flag_value(words: list[str]) -> Any:
    if not words:
        return True
    values = [printed.value(word) for word in words]
    return values if len(values) > 1 else values[0]


_FINDERS = (
    _python_configs,
    _yaml_configs,
    _objects,
    _command_lines,
    _dotted_lists,
    _listings,
    _inline_lists,
)
