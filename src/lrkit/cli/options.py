"""The arguments and options that several commands share.

@takes_run
def command(words: list[str], run: RunOptions, as_json: Words = Annotated[
    list[str],
    typer.Argument(
        metavar="SCHEDULE",
        show_default=False,
        help="A config file, or a preset and its key=value words: cosine warmup=2000 end=10%",
    ),
]
AsJson = False) -> None:
    curve = one_schedule(words).over(**run.keywords())
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from lrkit.errors import MissingArgument, ScheduleError, shown
from lrkit.errors import flag as flag
from lrkit.plot import FORMATS
from lrkit.schedule.base import Schedule, uses_unit
from lrkit.schedule.timeline import Timeline
from lrkit.schedule.units import RUN_KEYWORDS, SECONDS, UNITS

Command = Callable[..., None]

_ASSUMED_UPDATES = 100_000  # in a run with a duration; enough for any usual warmup to fit


def _picture_path(path: Path | None) -> Path | None:
    if path is not None and path.suffix[1:].lower() not in FORMATS:
        endings = ", ".join(f".{kind}" for kind in FORMATS)
        raise ScheduleError(
            f"--plot {shown(str(path))} names no format. End it in one of {endings}."
        )
    return path


Words = Annotated[
    list[str],
    typer.Argument(
        metavar="SCHEDULE",
        show_default=False,
        help="A config file, or a preset and its key=value words: cosine warmup=2000 end=10%",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Plot = Annotated[
    Path | None,
    typer.Option(metavar="FILE", callback=_picture_path, help="Write a PNG, SVG or PDF picture."),
]
Html = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write a page to send to others. It needs no network."),
]
Markdown = Annotated[
    bool,
    typer.Option("--markdown", help="Print Markdown for a pull request. It links --plot's file."),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also print which files and columns were read.")
]


def _option(help: str, metavar: str = "N") -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True)
class RunOptions:
    """The keywords of `Schedule.over`, as typed. The library parses them: 100k, 1e5, 10B."""

    steps: Annotated[str | None, _option("The run's length in updates: 100000, 100k.")] = None
    peak: Annotated[str | None, _option("The peak, if the schedule has none.", "RATE")] = None
    epochs: Annotated[str | None, _option("The run's length in epochs.")] = None
    steps_per_epoch: Annotated[str | None, _option("Updates in an epoch.")] = None
    tokens: Annotated[str | None, _option("The run's length on an axis of tokens: 10B.")] = None
    tokens_per_step: Annotated[str | None, _option("Tokens in an update.")] = None
    samples: Annotated[str | None, _option("The run's length on an axis of samples.")] = None
    samples_per_step: Annotated[str | None, _option("Samples in an update.")] = None

    def keywords(self) -> dict[str, Any]:
        """Those that were given, for `Schedule.over`."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def updates(self) -> int | None:
        """The run's length in updates, if these options give it."""
        sizes = {name: value for name, value in self.keywords().items() if name in RUN_KEYWORDS}
        try:
            return Timeline.of(**sizes).updates
        except MissingArgument:  # a length in epochs, with no length of an epoch
            return None


@dataclass(frozen=True)
class TimedRunOptions(RunOptions):
    """Also a run that goes by the clock."""

    duration: Annotated[str | None, _option('The run\'s length as a time: "4 h".', "TIME")] = None
    seconds_per_step: Annotated[str | None, _option("The time that an update takes.")] = None

    def with_speed(self, schedules: Sequence[Schedule]) -> tuple["TimedRunOptions", list[str]]:
        """These options with a made-up speed if the schedules need one, and a note about it."""
        counted = [unit for unit in UNITS.values() if unit is not SECONDS]
        needs_speed = any(uses_unit(each, unit) for each in schedules for unit in counted)
        if not needs_speed or self.duration is None or self.steps or self.seconds_per_step:
            return self, []
        note = (
            "Lengths in updates depend on the speed, which a real run measures. This picture "
            f"assumes {_ASSUMED_UPDATES:,} updates in all. Pass --steps or --seconds-per-step."
        )
        return replace(self, steps=str(_ASSUMED_UPDATES)), [note]


def spelled_out(parameter: str, bundle: type) -> Callable[[Command], Command]:
    """A decorator that gives a command one option for each field of the dataclass `bundle`.

    The command itself gets them together, as its argument `parameter`.
    """

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command, eval_str=True).parameters)
        shared = inspect.signature(bundle).parameters
        parameters: list[inspect.Parameter] = []
        for name, each in own.items():
            parameters += shared.values() if name == parameter else [each]

        @functools.wraps(command)
        def bundled(**given: Any) -> None:
            together = bundle(**{name: given.pop(name) for name in shared})
            command(**given, **{parameter: together})

        keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
        bundled.__dict__["__signature__"] = inspect.Signature(keywords)
        bundled.__annotations__ = {each.name: each.annotation for each in keywords}
        return bundled

    return decorate


takes_run = spelled_out("run", RunOptions)
