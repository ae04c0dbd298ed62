"""`lrkit explain`."""

import textwrap
from collections.abc import Iterator
from typing import Annotated

import typer

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.report.text import Text, TextTable, console, display

_WIDEST = 100


def explain(
    code: Annotated[
        str | None,
        typer.Argument(
            metavar="[CODE]", help="A finding's code, such as too-fast. With none, all are listed."
        ),
    ] = None,
) -> None:
    """Explain a finding: its cause, an example and the fix."""
    from lrkit.logs.rules import all_rules

    rules = all_rules()
    if code is None:
        display(
            [
                TextTable(
                    ["Code", "What happened"],
                    [(each.code, each.summary) for each in rules.values()],
                    left=2,
                )
            ]
        )
        return
    # A code is often pasted from a report, with its colon.
    rule = rules.get("-".join(code.lower().replace("_", " ").strip(" :").split()))
    if rule is None:
        raise ScheduleError(f"{shown(code)} is no finding's code. {suggestion(code, rules)}")
    summary, *paragraphs = rule.page.split("\n\n")
    display(
        [
            *_wrapped(f"{rule.code}: {summary}", "bold"),
            *(line for each in paragraphs for line in (Text(), *_wrapped(each))),
        ]
    )


def _wrapped(paragraph: str, style: str | None = None) -> Iterator[Text]:
    width = min(console().width, _WIDEST)
    for line in textwrap.wrap(paragraph, width, break_long_words=False, break_on_hyphens=False):
        yield Text(line, style)
