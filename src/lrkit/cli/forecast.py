"""`lrkit forecast`: the loss that other schedules would reach, from the logs of short runs."""

import math
import shlex
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from lrkit.cli.identify import LossColumn, LrColumn, StepColumn, print_notes
from lrkit.cli.options import AsJson, Plot, RunOptions, takes_run
from lrkit.cli.output import console, print_json, say, table, writable
from lrkit.cli.words import one_schedule
from lrkit.errors import ScheduleError, ScheduleWarning, shown, warn
from lrkit.plot import Line, Panel, Picture
from lrkit.schedule.base import Schedule

if TYPE_CHECKING:
    from lrkit.forecast import Forecast, Model, Run

_DRAWN = 4
_LENGTHS = ("steps", "epochs", "tokens", "samples")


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
    str | None, _option("--cool-down", "N", "Cool the last log's run down now, over N steps.")
]
Save = Annotated[Path | None, _option("--save", "FILE", "Write the fitted model, as JSON.")]
Saved = Annotated[Path | None, _option("--model", "FILE", "Use a saved model, and fit none.")]


@takes_run
def forecast(
    run: RunOptions,
    paths: Logs = None,
    candidates: Candidates = None,
    followed: Followed = None,
    cool_down: CoolDown = None,
    save: Save = None,
    saved: Saved = None,
    step_column: StepColumn = None,
    lr_column: LrColumn = None,
    loss_column: LossColumn = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Forecast the loss of other schedules from a few short runs.

    \b
    lrkit forecast constant.csv cosine.csv --steps 100k
    lrkit forecast a.csv b.csv --steps 100k --try "cosine warmup=2000" --try "wsd warmup=2000"
    lrkit forecast short.csv current.csv --cool-down 5000
    """
    from lrkit import forecast as library

    if not paths and (cool_down or not saved):
        raise ScheduleError("Name the logs of two or three runs: lrkit forecast a.csv b.csv")
    steps = _length(run, bool(candidates), cool_down)
    named = {text: _schedule(text) for text in candidates or []}
    columns = {"step": step_column, "lr": lr_column, "loss": loss_column}
    runs, notes = _read(paths or [], followed or [], columns)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScheduleWarning)  # they are notes, beneath the table
        model = library.Model.load(saved) if saved else library.fit(runs)
    if cool_down:
        rows = library.cool_down(model, runs[-1], steps)
        notes.append("`schedule` is the run's own. Give it a length=, or its percentages move.")
    elif named:
        others = {key: value for key, value in run.keywords().items() if key not in _LENGTHS}
        rows = library.rank(model, named, steps, **others)
    else:
        rows = library.search(model, steps)
        notes.append("These are forecasts, not promises: a search also finds the law's own errors.")
    notes += model.notes
    if save:
        model.save(writable(save))
    picture = _picture(model, runs, rows) if plot else None
    if plot and picture:
        picture.save(writable(plot))
    best = _line(rows[0], runs[-1] if cool_down else None) if rows[0].rank else None
    if as_json:
        print_json(_data(model, rows, best, notes))
        return
    console().print(picture or _picture(model, runs, rows))
    _print(rows, best)
    print_notes(notes, plot)
    if save:
        say(f"Wrote {save}")


def _length(run: RunOptions, has_candidates: bool, cool_down: str | None) -> int | str:
    """The updates to forecast, from options that must go together."""
    if cool_down and (has_candidates or run.keywords()):
        raise ScheduleError("--cool-down sets the schedule and the length. Give it by itself.")
    if run.peak and not has_candidates:
        raise ScheduleError("The search keeps the runs' peak, as the law must. Leave --peak out.")
    if steps := cool_down or run.updates:
        return steps
    raise ScheduleError(
        "Give the length to forecast: --steps N, or one in another unit together with "
        "--steps-per-epoch, --tokens-per-step or --samples-per-step."
    )


def _schedule(text: str) -> Schedule:
    try:
        return one_schedule([text] if "=" not in text else shlex.split(text))
    except ScheduleError:
        raise
    except ValueError:
        raise ScheduleError(f"{shown(text)} has a quote that is not closed. Close it.") from None


def _read(
    paths: list[Path], followed: list[str], columns: dict[str, str | None]
) -> tuple[list["Run"], list[str]]:
    from lrkit.forecast import read_run
    from lrkit.logs import read

    if followed and len(followed) != len(paths):
        raise ScheduleError(
            f"There are {len(paths)} logs and {len(followed)} of --schedule. "
            "Give one for each log, in the same order, or none."
        )
    logs = [read(path, **columns) for path in paths]
    schedules = [_schedule(text) for text in followed]
    runs = [
        read_run(log, schedules[i] if schedules else None, name=str(paths[i]))
        for i, log in enumerate(logs)
    ]
    if len(losses := {log.columns["loss"] for log in logs}) > 1:
        warn(f"The logs' losses are {sorted(losses)}. If they differ, pick one: --loss-column.")
    return runs, list(dict.fromkeys(note for log in logs for note in log.notes))


def _line(row: "Forecast", cooled: "Run | None") -> str:
    """Code to paste."""
    if cooled is None:
        return repr(row.schedule)
    return f"lrkit.chain(schedule.until({len(cooled.lr)}), {row.schedule!r})"


def _data(model: "Model", rows: list["Forecast"], best: str | None, notes: list[str]) -> Any:
    forecasts = [
        {
            "name": row.name,
            "schedule": row.schedule.to_dict(),
            "rank": row.rank,
            "tie": _ties(row, rows),
            "loss": row.loss if row.rank else None,
            "error": row.error if row.rank else None,
            "notes": row.notes,
        }
        for row in rows
    ]
    about = {"steps": len(rows[0].rates), "peak": model.peak, "best": best}
    return about | {"forecasts": forecasts, "notes": notes}


def _ties(row: "Forecast", rows: list["Forecast"]) -> bool:
    return row.rank is not None and sum(other.rank == row.rank for other in rows) > 1


def _print(rows: list["Forecast"], best: str | None) -> None:
    flags = list(dict.fromkeys(note for row in rows for note in row.notes))
    cells = []
    for row in rows:
        marks = "".join(f" [{i}]" for i, flag in enumerate(flags, 1) if flag in row.notes)
        name = row.name.removeprefix("lrkit.") + marks
        if row.rank is None:
            cells.append(["-", name, "unknown", ""])
            continue
        digits = max(1 - math.floor(math.log10(rows[0].error)), 0)
        place = f"{row.rank} tie" if _ties(row, rows) else str(row.rank)
        cells.append([place, name, f"{row.loss:.{digits}f}", f"±{row.error:.{digits}f}"])
    say()
    headers = ["rank", "schedule", f"loss at {len(rows[0].rates):,}", "90% error"]
    console().print(table(headers, cells, left=2))
    for number, flag in enumerate(flags, 1):
        say(f"[{number}] {flag}")
    if best:
        say()
        say("Best, though it ties with others:" if _ties(rows[0], rows) else "Best:")
        say(best, style="bold")


def _picture(model: "Model", runs: list["Run"], rows: list["Forecast"]) -> Picture:
    from lrkit.forecast.law import warmup_of
    from lrkit.forecast.points import points_of

    losses, rates = [], []
    for row in [row for row in rows if row.rank][:_DRAWN]:
        first, last = max(model.first_step, warmup_of(row.rates)), len(row.rates) - 1
        # The early loss is far above the rest, and would flatten the part that matters.
        steps = np.linspace(max(first, min(model.longest, last) // 4), last, 1000).astype(int)
        losses.append(Line(steps, model.predict(row.rates, steps), row.name.removeprefix("lrkit.")))
        rates.append(Line(np.arange(last + 1), row.rates))
    for run in runs:
        points = points_of(run, max(len(run.lr) // 4, warmup_of(run.lr)))
        losses.append(Line(points.steps, points.loss, f"{run.name} (observed)", "dots"))
    return Picture([Panel(losses, "loss"), Panel(rates, "lr")])
