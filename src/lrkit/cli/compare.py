"""`lrkit compare`: which run won, whether each did what was meant, and the peak to use next."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from lrkit.cli.options import AsJson, Plot
from lrkit.cli.output import output, print_json
from lrkit.cli.reading import ReadOptions, takes_reading
from lrkit.errors import ScheduleError, command_line
from lrkit.plot import PICTURE
from lrkit.report import text

if TYPE_CHECKING:
    from lrkit.comparing.summary import Summary

Result = TypeVar("Result")

RUNS_PER_PROCESS, MOST_PROCESSES = 10, 8  # starting a process takes as long as reading ten logs
MOST_RUNS = 2000  # at a fraction of a second each
PROGRESS_EVERY = 10  # runs; a few seconds

Runs = Annotated[
    list[Path],
    typer.Argument(metavar="RUN", show_default=False, help="Logs or folders, or a folder of runs."),
]
Steps = Annotated[
    str | None,
    typer.Option(
        metavar="N",
        show_default=False,
        help="The length of the run to choose a peak for: 100k. Default: the longest run's.",
    ),
]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print the table for a pull request.")]


@takes_reading
def compare(
    paths: Runs,
    reading: ReadOptions,
    steps: Steps = None,
    markdown: Markdown = False,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Rank runs by their final loss, check each, and choose the peak for a longer one.

    \b
    lrkit compare sweep/ --steps 100k
    lrkit compare cosine.csv wsd.csv --markdown
    """
    from lrkit.comparing.advice import advise
    from lrkit.comparing.ranking import ranked
    from lrkit.forecast.runs import as_length
    from lrkit.logs.formats.names import is_validation
    from lrkit.report import compare as report
    from lrkit.report.compare_picture import MOST_IN_FILE, MOST_IN_TERMINAL, picture

    if markdown and as_json:
        raise ScheduleError("--markdown and --json each print the whole result. Give one of them.")
    length = None if steps is None else as_length(steps)
    runs = _runs(paths)
    picture_file = output(plot, PICTURE, runs)
    found = dict(zip(runs, _with_progress(_summaries(runs, reading), len(runs)), strict=True))
    asked = reading.loss_column
    ranking = ranked(found, allow_validation=asked is None or is_validation(asked))
    if not any(row.run for row in ranking.rows):
        first = ranking.rows[0]
        raise ScheduleError(f"No run can be read. {first.path}: {first.reason}")
    advice = advise(ranking, length)

    if picture_file:
        picture(ranking, advice, MOST_IN_FILE).save(picture_file)
    if as_json:
        print_json(report.data(ranking, advice))
    elif markdown:
        print(report.markdown(ranking, advice))
    else:
        text.display([picture(ranking, advice, MOST_IN_TERMINAL), text.Text()])
        text.display(report.blocks(ranking, advice))
        if plot:
            text.display([text.Text(f"Wrote {plot}")])


def _runs(paths: list[Path]) -> list[Path]:
    """The runs that the arguments name, each once. A lone folder may hold many."""
    from lrkit.logs.folders import runs_in

    if len(paths) == 1 and paths[0].is_dir():
        paths = runs_in(paths[0])
    runs = list({path.absolute(): path for path in paths}.values())
    if len(runs) > MOST_RUNS:
        raise ScheduleError(f"There are {len(runs):,} runs. Compare up to {MOST_RUNS:,} at a time.")
    return runs


def _summaries(runs: list[Path], reading: ReadOptions) -> Iterator["Summary | str"]:
    """Each run's summary, in order. Many runs are shared among processes."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    summary_of = partial(_summary, reading=reading)
    processes = min(len(runs) // RUNS_PER_PROCESS, os.cpu_count() or 1, MOST_PROCESSES)
    if processes < 2:
        yield from map(summary_of, runs)
        return
    # Forking is not safe beside the threads of NumPy and of the progress bar.
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        yield from pool.map(summary_of, runs)


def _summary(path: Path, reading: ReadOptions) -> "Summary | str":
    from lrkit.comparing.summary import summarise

    with command_line(()):  # a new process does not know that messages should name flags
        return summarise(path, reading.read)


def _with_progress(results: Iterator[Result], total: int) -> Iterator[Result]:
    """`results`, with a bar on standard error or, if that is no terminal, a line now and then."""
    from rich.progress import track

    errors = text.console(stderr=True)
    if errors.is_terminal:
        yield from track(results, "Reading runs", total, console=errors, transient=True)
        return
    for done, result in enumerate(results, 1):
        if done % PROGRESS_EVERY == 0:
            errors.print(f"Read {done} of {total} runs.")
        yield result
