"""The options that say how a log is read, for every command that takes one.

@takes_reading
def command(path: LogPath, reading: ReadOptions) -> None:
    log = reading.read(path)
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lrkit.cli.options import spelled_out

if TYPE_CHECKING:
    from lrkit.logs.log import Log

LogPath = Annotated[
    Path,
    typer.Argument(
        metavar="LOG", help="A log, a run's folder, or - for standard input.", show_default=False
    ),
]


def _column(what: str) -> Any:
    return typer.Option(metavar="NAME", help=f"The column of {what}.", show_default=False)


_PATTERN = typer.Option(
    metavar="REGEX",
    help="For text that is not understood otherwise: a regular expression with the named groups "
    "lr and step, and perhaps epoch and loss.",
    show_default=False,
)


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `lrkit.logs.read`, as flags."""

    step_column: Annotated[str | None, _column("steps")] = None
    lr_column: Annotated[str | None, _column("learning rates")] = None
    loss_column: Annotated[str | None, _column("losses")] = None
    pattern: Annotated[str | None, _PATTERN] = None

    def read(self, path: Path) -> "Log":
        """The log at `path`, read as these options say."""
        from lrkit.logs.reading import read

        return read(
            path,
            step=self.step_column,
            lr=self.lr_column,
            loss=self.loss_column,
            pattern=self.pattern,
        )


takes_reading = spelled_out("reading", ReadOptions)
