"""`lrkit compare`: which run won, whether each did what was meant, and the peak to use next."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from lrkit.cli.options import AsJson, Plot
from lrkit.cli.output import print_json, writable
from lrkit.cli.reading import ReadOptions, takes_reading
from lrkit.errors import ScheduleError
from lrkit.report import text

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
    from lrkit.comparing.summary import summarise
    from lrkit.forecast.runs import as_length
    from lrkit.report import compare as report
    from lrkit.report.compare_picture import MOST_IN_FILE, MOST_IN_TERMINAL, picture

    if markdown and as_json:
        raise ScheduleError("--markdown and --json each print the whole result. Give one of them.")
    length = None if steps is None else as_length(steps)
    found = {path: summarise(path, reading.read) for path in _with_progress(_runs(paths))}
    ranking = ranked(found, allow_validation=reading.loss_column is None)
    if not any(row.run for row in ranking.rows):
        raise ScheduleError(f"No run can be read. {ranking.rows[0].reason}")
    advice = advise(ranking, length)

    if plot:
        picture(ranking, advice, MOST_IN_FILE).save(writable(plot))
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


def _with_progress(runs: list[Path]) -> Iterable[Path]:
    """The runs, with a bar on standard error or, where that is no terminal, a line now and then."""
    from rich.progress import track

    errors = text.console(stderr=True)
    if errors.is_terminal:
        yield from track(runs, "Reading runs", console=errors, transient=True)
        return
    for done, run in enumerate(runs, 1):
        yield run
        if done % PROGRESS_EVERY == 0:
            errors.print(f"Read {done} of {len(runs)} runs.")
