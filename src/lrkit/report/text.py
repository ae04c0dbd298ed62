"""Lines and tables for a terminal. Users' text stays text: no markup and no escape codes."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lrkit.plot import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_PIPE_WIDTH = 1000  # a file or a pipe has no width, so there no row is broken


class Text(NamedTuple):
    """One line, which is never broken, so that it can be copied. `style` is one of Rich's."""

    words: str = ""
    style: str | None = None


class TextTable(NamedTuple):
    """A table of plain text. Its first `left` columns hold words, and the others numbers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1


# What a terminal prints is a sequence of these: lines of `Text`, tables and pictures.
Block = Any


def is_routine(note: str) -> bool:
    """Whether a note says only how something was read, which most readers can do without."""
    from lrkit.logs.log import RoutineNote

    return isinstance(note, RoutineNote)


def notes(sentences: Iterable[str], verbose: bool = True) -> Iterator[Text]:
    """A line for each note. The routine ones are left out unless `verbose`."""
    for sentence in sentences:
        if verbose or not is_routine(sentence):
            yield Text(f"Note: {sentence}")


def written(*paths: Path | None) -> Iterator[Text]:
    """A line for each file that was asked for."""
    for path in filter(None, paths):
        yield Text(f"Wrote {path}")


def spreadsheet_text(text: str) -> str:
    """A user's text for a cell of a CSV file. A spreadsheet would run =A1 as a formula."""
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    return printable(text)


def console(stderr: bool = False) -> "Console":
    """A console that reads no markup."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def display(blocks: Iterable[Block], stderr: bool = False) -> None:
    """Print a report."""
    terminal = console(stderr)
    for block in blocks:
        if isinstance(block, Text):
            terminal.print(printable(block.words), style=block.style, soft_wrap=True)
        elif isinstance(block, TextTable) and terminal.is_terminal:
            terminal.print(_laid_out(block))
        elif isinstance(block, TextTable):
            wide = terminal.options.update_width(_PIPE_WIDTH)
            for line in terminal.render_lines(_laid_out(block), wide, pad=False):
                terminal.out("".join(segment.text for segment in line).rstrip())
        else:
            terminal.print(block)


def _laid_out(table: TextTable) -> "Table":
    from rich import box
    from rich.table import Table

    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for i, header in enumerate(table.headers):
        result.add_column(
            printable(header), justify="left" if i < table.left else "right", overflow="fold"
        )
    for row in table.rows:
        result.add_row(*map(printable, row))
    return result
