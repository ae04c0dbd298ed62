"""The command line. Each command parses, calls the library and prints."""

import atexit
import gc
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from lrkit.cli.output import execute

__all__ = ["main"]

# Each command's module in this package, and its function. Only the one that is run is imported.
# A module's `SETTINGS`, if it has any, are Click's context settings.
COMMANDS = {
    "show": "show.show",
    "list": "presets.list_presets",
    "identify": "identify.identify",
    "check": "check.check",
    "explain": "explain.explain",
    "run": "run.run",
    "compare": "compare.compare",
    "forecast": "forecast.forecast",
    "steer": "steer.steer",
}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _application(names: Iterable[str]) -> typer.Typer:
    """`lrkit`, with these commands."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_lrkit)
    for name in names:
        home, _, function = COMMANDS[name].partition(".")
        module = import_module(f"{__name__}.{home}")
        settings = getattr(module, "SETTINGS", None)
        app.command(name, context_settings=settings)(getattr(module, function))
    return app


def __getattr__(name: str) -> typer.Typer:
    """`app` has all commands, for Typer's own tools such as `CliRunner`."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _application(COMMANDS)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lrkit {version('lrkit')}")
        raise typer.Exit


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
    if args is None:  # the process is ours, and not that of a program which calls this
        # Collecting garbage among new modules, and again at exit, is a fifth of a short command.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    words = list(sys.argv[1:] if args is None else args) or ["--help"]
    execute(_application(words[:1] if words[0] in COMMANDS else COMMANDS), words, name="lrkit")
