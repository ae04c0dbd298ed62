"""`lrkit compare`: which run won, whether each did what was meant, and the peak to use next."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from lrkit.cli.options import AsJson, Html, Markdown, Plot
from lrkit.cli.presenter import Presenter
from lrkit.cli.reading import ReadOptions, takes_reading
from lrkit.errors import command_line
from lrkit.report import text

if TYPE_CHECKING:
    from lrkit.comparing.sources import RunSource
    from lrkit.comparing.summary import Summaries

Result = TypeVar("Result")

# Starting a process takes as long as reading some twenty short logs. So processes take over only
# once the work has taken this many CPU seconds, and what is left of it would take as many.
SECONDS_ALONE, MOST_PROCESSES = 2.0, 8
PROGRESS_EVERY = 5.0  # seconds between two lines, where there is no terminal for a bar

Runs = Annotated[
    list[Path],
    typer.Argument(
        metavar="RUN",
        show_default=False,
        help="Logs or folders. A folder, a table or a tracker's database may hold many runs.",
    ),
]
Steps = Annotated[
    str | None,
    typer.Option(
        metavar="N",
        show_default=False,
        help="The length of the run to choose a peak for: 100k. Default: the longest run's.",
    ),
]


@takes_reading
def compare(
    paths: Runs,
    reading: ReadOptions,
    steps: Steps = None,
    html: Html = None,
    markdown: Markdown = False,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Rank runs by their final loss, check each, and choose the peak for a longer one.

    \b
    lrkit compare sweep/ --steps 100k --html sweep.html
    lrkit compare cosine.csv wsd.csv --markdown

    The status is 0 if any run can be read, whatever the verdicts. --json prints loss_kind, notes,
    choice (the fields of lrkit.forecast.PeakChoice, or null) and runs, best first. Each run has
    name, path, status, reason, rank, tie, schedule, peak, steps, unit, verdict, findings, loss,
    noise, settings and notes.
    """
    from lrkit.comparing.comparison import comparison_of
    from lrkit.comparing.sources import sources_of
    from lrkit.forecast.runs import as_length
    from lrkit.report.compare import comparison_page

    presenter = Presenter(paths, html=html, plot=plot, markdown=markdown, as_json=as_json)
    length = None if steps is None else as_length(steps)
    sources = sources_of(paths)
    summaries = _with_progress(_summaries(sources, reading), len(sources))
    comparison = comparison_of(sources, summaries, length, reading.loss_column)
    presenter.present([comparison_page(comparison)], comparison.to_dict())


def _summaries(sources: list["RunSource"], reading: ReadOptions) -> Iterator["Summaries"]:
    """The summaries of each source, in order. Long work is shared among processes."""
    summarise = partial(_summarise, reading=reading)
    start = time.process_time()
    for done, source in enumerate(sources, 1):
        yield summarise(source)
        elapsed, rest = time.process_time() - start, sources[done:]
        processes = min(len(rest), os.cpu_count() or 1, MOST_PROCESSES)
        if processes > 1 and min(elapsed, elapsed * len(rest) / done) > SECONDS_ALONE:
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            # Forking is not safe beside the threads of NumPy and of the progress bar.
            with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
                yield from pool.map(summarise, rest)
            return


def _summarise(source: "RunSource", reading: ReadOptions) -> "Summaries":
    from lrkit.comparing.summary import summarise

    with command_line(()):  # a new process does not know that messages should name flags
        return summarise(source.log, partial(reading.read_runs, need_rate=False))


def _with_progress(results: Iterator[Result], total: int) -> Iterator[Result]:
    """`results`, with a bar on standard error or, if that is no terminal, a line now and then."""
    errors = text.console(stderr=True)
    if errors.is_terminal:
        from rich.progress import track

        yield from track(results, "Reading runs", total, console=errors, transient=True)
        return
    said_at = time.monotonic()
    for done, result in enumerate(results, 1):
        if time.monotonic() - said_at >= PROGRESS_EVERY:
            said_at = time.monotonic()
            errors.print(f"Read {done} of {total}.")
        yield result
