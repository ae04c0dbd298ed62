"""Text that is read with the user's regular expression. Each named group is a column."""

import re
from collections.abc import Iterator

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError, option, shown
from lrkit.logs.formats.base import (
    Block,
    Cells,
    Format,
    LineKind,
    Lines,
    LogFile,
    NotALogError,
    Wants,
)
from lrkit.logs.formats.console.text import chunks

EXAMPLE = r"it (?P<step>\d+).* eta (?P<lr>\S+)"


def compiled(pattern: str | re.Pattern[str], rate: str | None) -> re.Pattern[str]:
    """The pattern, once it is known to be valid and to have a group for the rate."""
    try:
        expression = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ScheduleError(
            f"{option('pattern')} {shown(pattern)} is no regular expression: {error}. "
            f"An example is '{EXAMPLE}'."
        ) from None
    if not any(names.is_rate(group) or group == rate for group in expression.groupindex):
        raise ScheduleError(
            f"{option('pattern')} needs a group named lr, and may have groups named step, epoch "
            f"and loss. An example is '{EXAMPLE}'."
        )
    return expression


def _blocks(source: LogFile, wants: Wants) -> Iterator[Block]:
    assert source.request.pattern is not None
    return matches(source, source.request.pattern)


def matches(source: LogFile, expression: re.Pattern[str]) -> Iterator[Block]:
    """A row for each line that the expression matches."""
    kinds: list[LineKind] = []
    place_of: dict[tuple[str, ...], int] = {}
    next_line = 1
    for chunk in chunks(source):
        lines = chunk.decode().removesuffix("\n").split("\n")
        rows, places, records = [], [], []
        for number, line in enumerate(lines, next_line):
            record: dict[str, str] = {}
            for match in expression.finditer(line):  # alternatives may match side by side
                found = {name: text for name, text in match.groupdict().items() if text}
                record = found | record
            if not record:
                continue
            if (groups := tuple(record)) not in place_of:
                place_of[groups] = len(kinds)
                kinds.append(LineKind(groups, line))
            rows.append(number)
            places.append(place_of[groups])
            records.append(record)
        next_line += len(lines)
        if rows:
            columns = {
                name: [record.get(name, "").rstrip(",;") for record in records]
                for name in expression.groupindex
            }
            yield Lines(np.array(rows), np.array(places), kinds)
            yield Cells(np.array(rows), list(columns), columns.__getitem__)
    if not kinds:
        raise NotALogError(f"{option('pattern')} matches none of its lines.")


def _recognises(source: LogFile) -> bool:
    return source.request.pattern is not None and source.is_text


PATTERN = Format("text, by the pattern", _recognises, _blocks)
