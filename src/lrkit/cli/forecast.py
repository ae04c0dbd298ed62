"""`lrkit forecast`: the loss that other schedules would reach, from the logs of short runs."""

import shlex
import warnings
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lrkit.cli.options import AsJson, Plot, RunOptions, Verbose, takes_run
from lrkit.cli.output import output, print_json, refuse_one_file_twice
from lrkit.cli.reading import ReadOptions, takes_reading
from lrkit.cli.words import one_schedule
from lrkit.errors import ScheduleError, ScheduleWarning, shown, warn
from lrkit.plot import PICTURE
from lrkit.report import text
from lrkit.schedule.base import Schedule
from lrkit.schedule.units import LENGTH_KEYWORDS

if TYPE_CHECKING:
    from lrkit.forecast import Run
    from lrkit.logs import Log


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Logs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="LOG", show_default=False, help="Runs at one peak; one must decay."),
]
Candidates = Annotated[
    list[str] | None,
    _option("--try", "SCHEDULE", "A candidate, in quotes; repeat it. Default: search the presets."),
]
Followed = Annotated[
    list[str] | None,
    _option("--schedule", "SCHEDULE", "What a log followed, once for each. Default: identify it."),
]
CoolDown = Annotated[
    str | None,
    _option("--cool-down", "N", "What the last log's run would reach by cooling down now."),
]
Save = Annotated[Path | None, _option("--save", "FILE", "Write the fitted model, as JSON.")]
Saved = Annotated[Path | None, _option("--model", "FILE", "Use a saved model, and fit none.")]


@takes_run
@takes_reading
def forecast(
    run: RunOptions,
    reading: ReadOptions,
    paths: Logs = None,
    candidates: Candidates = None,
    followed: Followed = None,
    cool_down: CoolDown = None,
    save: Save = None,
    saved: Saved = None,
    plot: Plot = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Forecast the loss of other schedules from a few short runs.

    \b
    lrkit forecast constant.csv cosine.csv --steps 100k
    lrkit forecast a.csv b.csv --steps 100k --try "cosine warmup=2000" --try "wsd warmup=2000"
    lrkit forecast short.csv current.csv --cool-down 5000

    --json prints steps, peak, notes, leaders (the schedules in the first place), best (null if
    they tie) and forecasts. Each has name, schedule, rank, tie, loss, error and notes.
    """
    from lrkit import forecast as library
    from lrkit.forecast.model import MODEL
    from lrkit.report import forecast as report

    if not paths and (cool_down or not saved):
        raise ScheduleError("Name the logs of two or three runs: lrkit forecast a.csv b.csv")
    steps = _length(run, bool(candidates), cool_down)
    named = {words: _schedule(words) for words in candidates or []}
    logs = [reading.read(path) for path in paths or []]
    inputs = [file for log in logs for file in log.files]
    inputs += map(Path, filter(None, [saved, *(candidates or []), *(followed or [])]))
    model_file, picture_file = output(save, MODEL, inputs), output(plot, PICTURE, inputs)
    refuse_one_file_twice(save=save, plot=plot)
    runs, notes = _runs(paths or [], logs, followed or [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScheduleWarning)  # they are notes, beneath the table
        model = library.Model.load(saved) if saved else library.fit(runs)
    cooled = None
    if cool_down:
        cooled = runs[-1]
        rows = library.cool_down(model, cooled, steps)
        notes.append(
            "In that line, `schedule` is the one that the run has followed so far. If it has "
            "lengths in percent, give it its old length=, so that they stay where they were."
        )
    elif named:
        sizes = {key: value for key, value in run.keywords().items() if key not in LENGTH_KEYWORDS}
        rows = library.rank(model, named, steps, **sizes)
    else:
        rows = library.search(model, steps)
        notes.append("These are forecasts, not promises: a search favours those that err low.")
    notes += model.notes

    ranking = report.ForecastTable(model, runs, rows, cooled)
    if model_file:
        model.save(model_file.path)
    if picture_file:
        report.picture(ranking).save(picture_file)
    if as_json:
        print_json(report.data(ranking, notes))
        return
    text.display([report.picture(ranking), *report.blocks(ranking), text.Text()])
    text.display(text.notes(notes, verbose))
    text.display(text.written(plot, save))


def _length(run: RunOptions, has_candidates: bool, cool_down: str | None) -> int | str:
    """The updates to forecast, from options that must go together."""
    if cool_down and (has_candidates or run.keywords()):
        raise ScheduleError("--cool-down sets the schedule and the length. Give it by itself.")
    if run.peak and not has_candidates:
        raise ScheduleError("A forecast keeps the runs' peak. Leave --peak out.")
    if steps := cool_down or run.updates:
        return steps
    raise ScheduleError(
        "Give the length to forecast: --steps N, or one in another unit together with "
        "--steps-per-epoch, --tokens-per-step or --samples-per-step."
    )


def _schedule(words: str) -> Schedule:
    """The schedule in one argument: a preset with its key=value words, or a file's name."""
    if "=" not in words:
        return one_schedule([words])
    try:
        split = shlex.split(words)
    except ValueError:
        raise ScheduleError(f"{shown(words)} has a quote that is not closed. Close it.") from None
    return one_schedule(split)


def _runs(
    paths: list[Path], logs: list["Log"], followed: list[str]
) -> tuple[list["Run"], list[str]]:
    """The runs, and the notes on how their logs were read."""
    from lrkit.forecast import read_run

    if followed and len(followed) != len(paths):
        raise ScheduleError(
            f"There are {len(paths)} logs and {len(followed)} of --schedule. "
            "Give one for each log, in the same order, or none."
        )
    schedules = [_schedule(words) for words in followed]
    runs = [
        read_run(log, schedule, name=str(path))
        for path, log, schedule in zip_longest(paths, logs, schedules)
    ]
    loss_columns = sorted({log.columns["loss"] for log in logs})
    if len(loss_columns) > 1:
        warn(f"The logs' losses are {loss_columns}. If they differ, pick one: --loss-column.")
    return runs, list(dict.fromkeys(note for log in logs for note in log.notes))
