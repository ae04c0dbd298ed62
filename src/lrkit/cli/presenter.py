"""The forms in which a command gives its result: in a terminal, as Markdown, JSON or files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lrkit.cli.output import output, print_json, refuse_one_file_twice
from lrkit.errors import ScheduleError, shown
from lrkit.files import PathLike
from lrkit.plot import PICTURE
from lrkit.report import text
from lrkit.report.html import HTML, document
from lrkit.report.markdown import markdown as as_markdown
from lrkit.report.page import Page, for_terminal


class Presenter:
    """Make it before the work starts, so that a file which may not be written costs nothing.

    Args:
        inputs: The paths and words on the command line, none of which may be written to.
        stderr: Whether to print there, and leave standard output to another program.

    The other arguments are the command's options.
    """

    def __init__(
        self,
        inputs: Iterable[PathLike],
        *,
        html: Path | None = None,
        plot: Path | None = None,
        markdown: bool = False,
        as_json: bool = False,
        verbose: bool = False,
        stderr: bool = False,
    ) -> None:
        if markdown and as_json:
            raise ScheduleError(
                "--markdown and --json each print the whole result. Give one of them."
            )
        refuse_one_file_twice(html=html, plot=plot)
        inputs = list(inputs)
        if markdown or as_json:
            _refuse_file_after_flag("--json" if as_json else "--markdown", inputs[1:])
        self._html, self._plot = output(html, HTML, inputs), output(plot, PICTURE, inputs)
        self._markdown, self._as_json = markdown, as_json
        self._verbose, self._stderr = verbose, stderr

    def present(self, pages: Sequence[Page], data: dict[str, Any] | None = None) -> None:
        """Write the files, and print the pages or, under --json, `data`. The first is plotted."""
        html = plot = None
        if self._html:
            self._html.write(document(pages))
            html = self._html.path
        if self._plot and pages[0].picture:
            pages[0].picture.save(self._plot)
            plot = self._plot.path
        if self._as_json:
            print_json(data or {})
        elif self._markdown:
            for page in pages:
                print(as_markdown(page, plot if page is pages[0] else None, self._verbose))
        else:
            blocks = [block for page in pages for block in self._blocks(page)]
            text.display([*blocks, *text.written(html, plot)], self._stderr)

    def _blocks(self, page: Page) -> Iterable[text.Block]:
        if self._stderr:  # among another program's lines, say whose these are
            yield text.Text()
            yield text.Text(f"lrkit: {page.subject}", "bold")
        yield from for_terminal(page, self._verbose)


def _refuse_file_after_flag(flag: str, words: Sequence[PathLike]) -> None:
    """`--html` and `--plot` take a file, so people give one to the flags that print too."""
    for word in map(str, words):
        is_new_json = word.endswith(".json") and not os.path.exists(word)  # noqa: PTH110
        if word.endswith((".md", ".html")) or (is_new_json and flag == "--json"):
            raise ScheduleError(
                f"{shown(word)} is no input that can be read, and {flag} takes no file. "
                f"To save what it prints, write {flag} > FILE."
            )
