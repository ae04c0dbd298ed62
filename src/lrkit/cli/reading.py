"""The options that say how a log is read, for every command that takes one.

@takes_reading
def command(path: LogPath, reading: ReadOptions) -> None:
    log = reading.read(path)
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from lrkit.logs.log import Log

LogPath = Annotated[
    Path, typer.Argument(metavar="LOG", help="A log, or a run's folder.", show_default=False)
]


def _column(what: str) -> Any:
    return typer.Option(metavar="NAME", help=f"The column of {what}.", show_default=False)


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `lrkit.logs.read`, as flags."""

    step_column: Annotated[str | None, _column("steps")] = None
    lr_column: Annotated[str | None, _column("learning rates")] = None
    loss_column: Annotated[str | None, _column("losses")] = None

    def read(self, path: Path) -> "Log":
        """The log at `path`, read as these options say."""
        from lrkit.logs.reading import read

        return read(path, step=self.step_column, lr=self.lr_column, loss=self.loss_column)


def takes_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Spell a command's parameter `reading: ReadOptions` out as one option for each field."""
    own = dict(inspect.signature(command, eval_str=True).parameters)
    del own["reading"]
    shared = inspect.signature(ReadOptions).parameters
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (own | shared).values()]

    @functools.wraps(command)
    def spelled_out(**given: Any) -> None:
        reading = ReadOptions(**{name: given.pop(name) for name in shared})
        command(reading=reading, **given)

    spelled_out.__dict__["__signature__"] = inspect.Signature(parameters)
    spelled_out.__annotations__ = {each.name: each.annotation for each in parameters}
    return spelled_out
