"""Read the files of one log, each by the format that suits it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lrkit import names
from lrkit.errors import ScheduleError
from lrkit.logs.formats import pattern
from lrkit.logs.formats.base import (
    HEAD_BYTES,
    Format,
    LogFile,
    NotALogError,
    ReadRequest,
    RunChoiceError,
)
from lrkit.logs.formats.console import text
from lrkit.logs.log import Log, TextGap
from lrkit.logs.reading.assemble import assemble
from lrkit.logs.reading.choose import naming
from lrkit.logs.reading.opening import STANDARD_INPUT, opened
from lrkit.logs.reading.table import Table


def read_files(paths: list[Path], request: ReadRequest) -> Log:
    """One log from files that follow each other in time, such as those of a restarted run."""
    with _open_log(paths, request) as log:
        return _read_or_by_loss(log.read, request)


def read_each_run(
    paths: list[Path], request: ReadRequest
) -> Iterator[tuple[str, Log | ScheduleError]]:
    """Each run in the files, as `each_run` gives them."""
    with _open_log(paths, request) as log:
        yield from each_run(log.read, request)


def each_run(
    read: Callable[[ReadRequest], Log], request: ReadRequest
) -> Iterator[tuple[str, Log | ScheduleError]]:
    """Each run by its name, or why it cannot be read. An only run is named ""."""
    try:
        yield "", _read_or_by_loss(read, request)
    except RunChoiceError as choice:
        for run in choice.runs:
            try:
                yield run, _read_or_by_loss(read, replace(request, run=run))
            except ScheduleError as error:
                yield run, error


def _read_or_by_loss(read: Callable[[ReadRequest], Log], request: ReadRequest) -> Log:
    try:
        return read(request)
    except NotALogError:
        if not (request.needs_rate or request.lr):
            with suppress(NotALogError):
                return read(replace(request, is_by_loss=True))
        raise


def text_of(gap: TextGap) -> str:
    """What was printed in a gap. Nothing, if its file cannot be read a second time."""
    if gap.path == STANDARD_INPUT or not gap.path.is_file():
        return ""
    try:
        with opened(gap.path, ReadRequest(), []) as (source, _):
            return text.between(source, *gap.lines, HEAD_BYTES)
    except (ScheduleError, OSError):
        return ""


@contextmanager
def _open_log(paths: list[Path], request: ReadRequest) -> Iterator["_OpenLog"]:
    notes: list[str] = []
    folders = {path.parent for path in paths}
    with ExitStack() as stack:
        files: list[tuple[LogFile, list[Format]]] = []
        for path in paths:
            try:
                source, formats = stack.enter_context(opened(path, request, notes))
            except NotALogError:
                if path == paths[-1] and not files:
                    raise
                continue  # it is an empty file among others
            if path.parent.parent in folders - {path.parent}:
                source = replace(source, subfolder=path.parent.name)
            files.append((source, formats))
        yield _OpenLog(paths, files, notes)


class _OpenLog:
    """The open files of a log. However many runs they hold, they are parsed once."""

    def __init__(
        self, paths: list[Path], files: list[tuple[LogFile, list[Format]]], notes: list[str]
    ) -> None:
        self.paths, self.notes = tuple(path for path in paths if path != STANDARD_INPUT), notes
        self.earlier = [(source, formats[0]) for source, formats in files[:-1]]
        self.last, self.formats = files[-1]
        if self.formats[0] is pattern.PATTERN:
            self.formats = self.formats[:1]
        self._table: Table | None = None
        self._run_ids: Mapping[str, str] | None = None

    def read(self, request: ReadRequest) -> Log:
        refusals = []
        for file_format in self.formats:
            try:
                log = self._read_as(file_format, request)
            except NotALogError as refusal:
                refusals.append(refusal)
                self._table = None if len(self.formats) > 1 else self._table
            except RunChoiceError as choice:
                self.formats, choice.files = [file_format], self.paths
                raise
            else:
                _refuse_chart_of_loss(log, self.last.path, request)
                return replace(log, files=self.paths)
        raise refusals[0]

    def _read_as(self, file_format: Format, request: ReadRequest) -> Log:
        last = self.last
        if file_format.runs is not None:  # a database, which is asked for one run at a time
            self._run_ids = self._run_ids or file_format.runs(last)
            name = request.run_among(list(self._run_ids), list(self._run_ids.values()))
            last, request = replace(last, run_id=self._run_ids[name]), replace(request, run=name)
            self._table = None
        sources = [*self.earlier, (last, file_format)]
        table = self._table = self._table or _gathered(sources, request, self.notes)
        if file_format.runs is not None:
            table.run_name = str(request.run)

        def text_between(after: int, before: int) -> str:
            (first_file, first_line), (index, last_line) = table.locate(after), table.locate(before)
            source, its_format = sources[index]
            if its_format.row_end != b"\n":
                return ""
            first_line = first_line if first_file == index else 0
            return text.between(source, first_line, last_line, HEAD_BYTES)

        return assemble(table.of_run(request), text_between)


def _gathered(
    sources: list[tuple[LogFile, Format]], request: ReadRequest, notes: list[str]
) -> Table:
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
    table.finish()
    return table


def _may_have_rates(table: Table, source: LogFile) -> bool:
    if table.seen and table.request.lr is None:
        return any(names.rate_rank(name) is not None for name in table.seen)
    return not source.is_text or bool(table.request.lr) or names.may_mention_rate(source.head_text)


def _refuse_chart_of_loss(log: Log, path: Path, request: ReadRequest) -> None:
    """TensorBoard's download calls any metric "Value", and names it only in the file's name."""
    if names.is_value(log.columns["lr"]) and not request.lr and "loss" in names.words(path.stem):
        raise NotALogError(
            "by its name it holds a loss. Download the learning rate, or insist with "
            f"{naming('lr', log.columns['lr'])}."
        )
