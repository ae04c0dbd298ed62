"""A page as Markdown, for a pull request or an issue."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from lrkit.report.page import Card, Code, Heading, Page, Part
from lrkit.report.sharing import spans
from lrkit.report.text import TextTable, is_routine

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# What Markdown reads as formatting. An underscore within a word is safe.
_FORMATTING = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)")
# What starts a heading or a list, at the start of a line.
_LINE_START = re.compile(r"^(\d*)([#+-]|(?<=\d)[.)](?=\s))")
# GitHub finds @name and #12 even when they are escaped, but not across a zero-width space.
_REFERENCE = re.compile(r"@(?=\w)|#(?=\d)")


def markdown(page: Page, plot: Path | None = None, verbose: bool = False) -> str:
    """The page, with a link to the file that its picture was written to."""
    paragraphs = [_line(page.subject), f"### {_text(page.verdict)}", *_paragraphs(page.lead)]
    if plot:
        paragraphs.append(_link(plot))
    paragraphs += _paragraphs(page.details)
    if notes := [f"- {_line(note)}" for note in page.notes if verbose or not is_routine(note)]:
        paragraphs += ["#### Notes", "\n".join(notes)]
    return "\n\n".join(paragraphs)


def _paragraphs(parts: Sequence[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, str):
            yield _line(part)
        elif isinstance(part, Heading):
            yield f"#### {_text(part.words)}"
        elif isinstance(part, Code):  # no text can close an indented block
            yield "    " + "".join(span for span, _ in spans(part.words))
        elif isinstance(part, Card):
            yield f"**{_text(part.words).strip()}**"
            if part.entries:
                yield "\n".join(f"- {label}: {_text(words)}" for label, words in part.entries)
        else:
            yield _table(part)


def _table(table: TextTable) -> str:
    rule = ["---" if i < table.left else "--:" for i in range(len(table.headers))]
    headers, *rows = ([*map(_text, row)] for row in [table.headers, *table.rows])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headers, rule, *rows])


def _link(plot: Path) -> str:
    """The picture by its path from here or, if it lies elsewhere, by its name."""
    whole = Path(os.path.abspath(plot))  # noqa: PTH100  a link keeps its own name
    place = whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else Path(plot.name)
    is_image = plot.suffix.lower() != ".pdf"
    return f"{'!' if is_image else ''}[The curves]({quote(os.fsencode(place.as_posix()))})"


def _line(words: str) -> str:
    return _LINE_START.sub(r"\1\\\2", _text(words).lstrip())


def _text(words: str) -> str:
    """A user's text, which must stay text: no formatting, link, HTML, mention or new cell."""
    return "".join(f"`{span}`" if is_code else _escaped(span) for span, is_code in spans(words))


def _escaped(words: str) -> str:
    words = _FORMATTING.sub(r"\\\g<0>", words)
    return _REFERENCE.sub("\\g<0>\N{ZERO WIDTH SPACE}", words).translate(_ENTITIES)
