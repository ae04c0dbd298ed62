"""The arguments and options that several commands share.

@takes_run
def command(words: Words, run: RunOptions, as_json: AsJson = False) -> None:
    curve = run.curve(one_schedule(words))
"""

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from lrkit.errors import ScheduleError, shown
from lrkit.plot import FORMATS
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import OTHER_VALUE, Timeline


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
        sizes = {name: value for name, value in self.keywords().items() if name != "peak"}
        if not sizes.keys() & {"steps", "steps_per_epoch", "tokens_per_step", "samples_per_step"}:
            return None
        run = Timeline.of(**sizes)
        if run.total is None or run.axis not in run.updates_per:
            return None
        return math.ceil(run.total * run.updates_per[run.axis])

    def curve(self, schedule: Schedule, **defaults: Any) -> Curve:
        """The schedule over this run. `defaults` serve for keywords that were not given."""
        return schedule.over(**defaults | self.keywords())


def takes_run(command: Callable[..., None]) -> Callable[..., None]:
    """Spell a command's parameter `run: RunOptions` out as one option for each field."""
    own = dict(inspect.signature(command, eval_str=True).parameters)
    del own["run"]
    shared = inspect.signature(RunOptions).parameters
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (shared | own).values()]

    @functools.wraps(command)
    def spelled_out(**given: Any) -> None:
        run = RunOptions(**{name: given.pop(name) for name in shared})
        command(run=run, **given)

    spelled_out.__dict__["__signature__"] = inspect.Signature(parameters)
    spelled_out.__annotations__ = {each.name: each.annotation for each in parameters}
    return spelled_out


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


KEYWORDS = tuple(field.name for field in fields(RunOptions))
_KEYWORD = re.compile(rf"(?<![\w.\"-])({'|'.join(KEYWORDS)})=( to over\(\)|(?=[\w\"-]))?")
_PHRASES = {
    OTHER_VALUE: "To see a value that is no learning rate, use `lrkit show --name weight_decay`.",
    "as in cosine(peak=3e-4)": "as in `cosine peak=3e-4`",
}


def with_flags(message: str, args: Sequence[str]) -> str:
    """A message of the library in the command line's terms: "Pass --steps", not "Pass steps="."""
    given = {arg.partition("=")[0] for arg in args}

    def replacement(match: re.Match[str]) -> str:
        if match[2] != "":
            return flag(match[1])
        # Before a value, the keyword may as well be a schedule's word or a file's key.
        return f"{flag(match[1])} " if flag(match[1]) in given else match[0]

    message = _KEYWORD.sub(replacement, message)
    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    return message
