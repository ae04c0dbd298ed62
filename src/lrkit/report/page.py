"""One description of a result, from which its terminal, Markdown and HTML forms are all made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lrkit.plot import Picture
from lrkit.report import text
from lrkit.report.text import Block, Text, TextTable

Tone = Literal["good", "bad", "unsure", "plain"]
_STYLES = {"good": "bold green", "bad": "bold red", "unsure": "bold yellow", "plain": "bold"}


class Heading(NamedTuple):
    """The name of the parts that follow."""

    words: str


class Code(NamedTuple):
    """A line to paste."""

    words: str


class Card(NamedTuple):
    """A statement that stands out, such as a finding, with labelled sentences beneath it."""

    words: str
    entries: Sequence[tuple[str, str]] = ()
    tone: Tone = "plain"


# A string is a paragraph. In any part, `lrkit ...` between backticks is a command.
Part = str | Heading | Code | Card | TextTable


@dataclass(frozen=True)
class Page:
    """What there is to say of one result.

    Args:
        subject: What it is about, such as the run's name.
        verdict: The result in one sentence.
        tone: Whether that is good news.
        lead: What the reader needs next: the findings and their fixes, or the advice.
        picture: The curves.
        details: What follows the picture.
        notes: What was assumed, and what is left open.
        small_picture: What a terminal shows in place of `picture`, if that is too much for it.
    """

    subject: str
    verdict: str
    tone: Tone = "plain"
    lead: Sequence[Part] = ()
    picture: Picture | None = None
    details: Sequence[Part] = ()
    notes: Sequence[str] = ()
    small_picture: Picture | None = None


def for_terminal(page: Page, verbose: bool = False) -> Iterator[Block]:
    """The page as blocks for `display`. The picture goes first, and may scroll away."""
    if picture := page.small_picture or page.picture:
        yield picture
    yield Text()
    yield Text(page.verdict, _STYLES[page.tone])
    yield from _blocks([*page.lead, *page.details])
    if notes := list(text.notes(page.notes, verbose)):
        yield Text()
        yield from notes


def _blocks(parts: Sequence[Part]) -> Iterator[Block]:
    """Paragraphs follow one another closely, and other parts get an empty line before them."""
    is_spaced = False
    for part in parts:
        if is_spaced or isinstance(part, Heading | Card):
            yield Text()
        is_spaced = isinstance(part, Card | TextTable)
        if isinstance(part, str):
            yield Text(part)
        elif isinstance(part, Card):
            yield Text(part.words, _STYLES[part.tone])
            yield from (Text(f"  {label}: {words}") for label, words in part.entries)
        elif isinstance(part, TextTable):
            yield part
        else:
            yield Text(part.words, "bold")
