"""`lrkit check`."""

from typing import Annotated

import typer

from lrkit.cli.options import AsJson, Plot, RunOptions, takes_run
from lrkit.cli.output import output, print_json
from lrkit.cli.reading import LogPath, ReadOptions, takes_reading
from lrkit.cli.words import one_config
from lrkit.plot import PICTURE
from lrkit.report.logs import intended_line, rates_picture, verdict
from lrkit.report.text import display, written

Meant = Annotated[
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


@takes_run
@takes_reading
def check(
    path: LogPath,
    run: RunOptions,
    reading: ReadOptions,
    words: Meant = None,
    batches_per_update: BatchesPerUpdate = 1,
    no_config: NoConfig = False,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Check a run or its log against the schedule that was meant.

    Exits with 1 on a fault, and with 3 if a stated schedule could not be confirmed.
    """
    from lrkit import logs

    picture_file = output(plot, PICTURE, [path, *(words or [])])
    schedule = one_config(words) if words else None
    log = reading.read(path)
    report = logs.check(
        log,
        schedule,
        batches_per_update=batches_per_update,
        find_config=not no_config,
        **run.keywords(),
    )
    line = intended_line(log, report)
    if picture_file:
        rates_picture(log, line, with_loss=True).save(picture_file)
    if as_json:
        print_json(report.to_dict())
    else:
        display([rates_picture(log, line), *verdict(report), *written(plot)])
    raise typer.Exit(report.exit_status)
