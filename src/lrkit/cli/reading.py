"""The options that say how a log is read, for every command that takes one.

@takes_reading
def command(path: LogPath, reading: ReadOptions) -> None:
    log = reading.read(path)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lrkit.cli.options import spelled_out

if TYPE_CHECKING:
    from lrkit.logs.log import Log
    from lrkit.logs.reading import UnreadableError

LogPath = Annotated[
    Path,
    typer.Argument(
        metavar="LOG", help="A log, a run's folder, or - for standard input.", show_default=False
    ),
]


def _column(what: str) -> Any:
    return typer.Option(metavar="NAME", help=f"The column of {what}.", show_default=False)


_RUN = typer.Option(
    "--run",
    metavar="NAME",
    help="The run, where a database or a table holds several.",
    show_default=False,
)
_PATTERN = typer.Option(
    metavar="REGEX",
    help="For text that is not understood otherwise: a regular expression with the named groups "
    "lr and step, and perhaps epoch and loss.",
    show_default=False,
)


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `lrkit.logs.read`, as flags."""

    run_name: Annotated[str | None, _RUN] = None
    step_column: Annotated[str | None, _column("steps")] = None
    lr_column: Annotated[str | None, _column("learning rates")] = None
    loss_column: Annotated[str | None, _column("losses")] = None
    pattern: Annotated[str | None, _PATTERN] = None

    def read(self, path: Path) -> "Log":
        """The log at `path`, read as these options say."""
        from lrkit.logs.reading import read

        return read(path, **self._keywords())

    def read_runs(
        self, path: Path, need_rate: bool = True
    ) -> "Iterator[tuple[str, Log | UnreadableError]]":
        """Every run at `path`, as `lrkit.logs.reading.read_runs` gives them."""
        from lrkit.logs.reading import read_runs

        return read_runs(path, need_rate=need_rate, **self._keywords())

    def _keywords(self) -> dict[str, str | None]:
        columns = {"step": self.step_column, "lr": self.lr_column, "loss": self.loss_column}
        return columns | {"run": self.run_name, "pattern": self.pattern}


takes_reading = spelled_out("reading", ReadOptions)
