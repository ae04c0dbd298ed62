"""Read the files of one log, each by the format that suits it."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lrkit.errors import ScheduleError
from lrkit.logs.formats import names, pattern
from lrkit.logs.formats.base import HEAD_BYTES, Format, NotALogError, Request, Source
from lrkit.logs.formats.console import text
from lrkit.logs.log import Log, Pause
from lrkit.logs.reading.assemble import assemble
from lrkit.logs.reading.opening import STANDARD_INPUT, opened
from lrkit.logs.reading.table import Table

_RATE_WORD = re.compile(r"(?i)(?<![a-z])lr|learn\w*.?rate|\bvalue\b")


def read_files(paths: list[Path], request: Request) -> Log:
    """One log from files that follow each other in time, such as those of a restarted run."""
    notes: list[str] = []
    with ExitStack() as stack:
        sources = []
        for path in paths:
            try:
                sources.append(stack.enter_context(opened(path, request, notes)))
            except NotALogError:
                if path == paths[-1] and not sources:
                    raise  # else it is an empty file among others
        last_source, formats = sources[-1]
        if formats[0] is pattern.PATTERN:
            formats = formats[:1]
        earlier = [(source, its_formats[0]) for source, its_formats in sources[:-1]]
        refusals = []
        for file_format in formats:
            try:
                log = _read([*earlier, (last_source, file_format)], request, notes)
            except NotALogError as refusal:
                refusals.append(refusal)
            else:
                _refuse_chart_of_loss(log, paths[-1], request)
                return replace(log, files=tuple(p for p in paths if p != STANDARD_INPUT))
        raise refusals[0]


def text_of(pause: Pause) -> str:
    """What was printed in a pause. Nothing, if its file cannot be read a second time."""
    if pause.path == STANDARD_INPUT or not pause.path.is_file():
        return ""
    try:
        with opened(pause.path, Request(None, None, None, None), []) as (source, _):
            return text.between(source, *pause.lines, HEAD_BYTES)
    except (ScheduleError, OSError):
        return ""


def _read(sources: list[tuple[Source, Format]], request: Request, notes: list[str]) -> Log:
    table = Table(request)
    table.notes += notes
    for source, file_format in sources:
        table.begin_file(source.path, file_format)
        try:
            for block in file_format.blocks(source, table.wants):
                table.add(block)
        except RecursionError:
            raise NotALogError("its JSON is nested too deeply to be a log.") from None
        except ScheduleError as error:
            if _may_have_rates(table, source):
                raise
            raise NotALogError(str(error)) from None  # broken, but no log in any case

    def text_between(after: int, before: int) -> str:
        (first_file, first_line), (index, last_line) = table.locate(after), table.locate(before)
        source, file_format = sources[index]
        if file_format.row_end != b"\n":
            return ""
        return text.between(source, first_line if first_file == index else 0, last_line, HEAD_BYTES)

    return assemble(table, text_between)


def _may_have_rates(table: Table, source: Source) -> bool:
    if table.seen and table.request.lr is None:
        return any(names.rate_rank(name) is not None for name in table.seen)
    return not source.is_text or bool(table.request.lr or _RATE_WORD.search(source.head_text))


def _refuse_chart_of_loss(log: Log, path: Path, request: Request) -> None:
    """TensorBoard's download calls any metric "Value", and names it only in the file's name."""
    if names.is_value(log.columns["lr"]) and not request.lr and "loss" in names.words(path.stem):
        raise NotALogError(
            "by its name it holds a loss. Download the learning rate, or insist with "
            f"--lr-column {log.columns['lr']!r}."
        )
