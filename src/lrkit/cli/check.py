"""`lrkit check`."""

import sys
from typing import Annotated

import typer

from lrkit.cli.options import AsJson, Html, Markdown, Plot, RunOptions, Verbose, takes_run
from lrkit.cli.presenter import Presenter
from lrkit.cli.reading import LogPath, ReadOptions, takes_reading
from lrkit.cli.words import one_config
from lrkit.plot import printable

ScheduleWords = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SCHEDULE",
        show_default=False,
        help="What was meant: a config file, or a preset and its key=value words. "
        "By default it is looked for in the log and in the files around it.",
    ),
]
BatchesPerUpdate = Annotated[
    int,
    typer.Option(
        metavar="N",
        show_default=False,
        help="The log's steps count batches, and N of them make one update.",
    ),
]
NoConfig = Annotated[
    bool, typer.Option("--no-config", help="Do not look for the schedule that was meant.")
]

Follow = Annotated[
    bool,
    typer.Option(
        "--follow",
        help="Go on checking a log that is still growing, or a pipe, until a fault is certain or "
        "the run has ended.",
    ),
]


@takes_run
@takes_reading
def check(
    path: LogPath,
    run: RunOptions,
    reading: ReadOptions,
    words: ScheduleWords = None,
    batches_per_update: BatchesPerUpdate = 1,
    no_config: NoConfig = False,
    follow: Follow = False,
    as_json: AsJson = False,
    plot: Plot = None,
    html: Html = None,
    markdown: Markdown = False,
    verbose: Verbose = False,
) -> None:
    """Check a run or its log against the schedule that was meant.

    Exits with 1 on a fault, and with 3 if a stated schedule could not be confirmed.
    """
    from lrkit import logs
    from lrkit.report.logs import check_page

    presenter = Presenter(
        [path, *(words or [])],
        html=html,
        plot=plot,
        markdown=markdown,
        as_json=as_json,
        verbose=verbose,
    )
    schedule = one_config(words) if words else None

    def judged(log: logs.Log) -> logs.Report:
        return logs.check(
            log,
            schedule,
            batches_per_update=batches_per_update,
            find_config=not no_config,
            **run.keywords(),
        )

    if follow:
        from lrkit.logs import following

        report = following.follow(path, reading.read, judged, _tell)
    else:
        report = judged(reading.read(path))
    presenter.present([check_page(report)], report.to_dict())
    raise typer.Exit(report.exit_status)


def _tell(text: str) -> None:
    print(f"lrkit: {printable(text)}", file=sys.stderr)
