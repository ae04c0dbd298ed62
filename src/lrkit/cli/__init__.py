"""The command line. Each command parses, calls the library and prints."""

from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from lrkit.cli.check import check
from lrkit.cli.compare import compare
from lrkit.cli.forecast import forecast
from lrkit.cli.identify import identify
from lrkit.cli.output import execute
from lrkit.cli.presets import list_presets
from lrkit.cli.run import SETTINGS, run
from lrkit.cli.show import show
from lrkit.cli.steer import steer

__all__ = ["main"]

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("show")(show)
app.command("list")(list_presets)
app.command("identify")(identify)
app.command("check")(check)
app.command("run", context_settings=SETTINGS)(run)
app.command("compare")(compare)
app.command("forecast")(forecast)
app.command("steer")(steer)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lrkit {version('lrkit')}")
        raise typer.Exit


@app.callback()
def _lrkit(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """See a learning-rate schedule before the run, and verify it afterwards."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    execute(app, args, name="lrkit", default=["--help"])
