"""How every command speaks: results on stdout, warnings and errors on stderr."""

import io
import json
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import typer

from lrkit.errors import ScheduleError, ScheduleWarning, command_line, flag
from lrkit.files import FileKind, Output, PathLike
from lrkit.plot import printable
from lrkit.report.text import Text, display
from lrkit.report.text import console as console

BAD_INPUT = 2
# Typer exports this class under no name, and its home differs between versions.
_UsageError: Any = typer.BadParameter.__base__


def say(text: str = "", style: str | None = None) -> None:
    """Print one line as it is, unbroken, so that it can be copied."""
    display([Text(text, style)])


def print_json(data: dict[str, Any]) -> None:
    """The one object that `--json` prints. It may hold NumPy's numbers and arrays."""
    print(json.dumps(data, default=lambda value: value.tolist()))


def output(path: Path | None, kind: FileKind, inputs: Iterable[PathLike] = ()) -> Output | None:
    """The file that an option names, if it was given. Call this before the work starts."""
    return None if path is None else Output(path, kind, inputs)


def refuse_one_file_twice(**paths: Path | None) -> None:
    """Two options, given by their keywords, may not write the same file."""
    options: dict[Path, str] = {}
    for keyword, path in paths.items():
        if path and (first := options.setdefault(path.resolve(), keyword)) != keyword:
            raise ScheduleError(
                f"{flag(first)} and {flag(keyword)} name the same file. Give each its own."
            )


def execute(
    app: typer.Typer,
    args: Sequence[str] | None = None,
    name: str | None = None,
) -> NoReturn:
    """Run a Typer app and exit. Bad input ends in one message and status 2, not a traceback."""
    words = list(sys.argv[1:] if args is None else args)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    said: set[str] = set()

    def tell(kind: str, message: object) -> str:
        text = printable(str(message))
        if text not in said:
            said.add(text)
            print(f"{kind}: {text}", file=sys.stderr)
        return text

    flags = [word.partition("=")[0] for word in words if word.startswith("--")]
    keywords = {each.removeprefix("--").replace("-", "_") for each in flags}
    with warnings.catch_warnings(), command_line(keywords):
        warnings.showwarning = lambda message, *_, **__: tell("warning", message)  # type: ignore[assignment]
        warnings.simplefilter("always", ScheduleWarning)
        try:
            status = typer.main.get_command(app).main(words, name, standalone_mode=False)
        except (ScheduleError, OSError, _UsageError) as error:
            message, status = tell("error", _explain(error)), BAD_INPUT
            if "--json" in words:
                print_json({"error": message})
    sys.exit(status or 0)


def _explain(error: Any) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, _UsageError):
        command = f"{error.ctx.command_path} " if error.ctx else ""
        return f"{error.format_message()} (see `{command}--help`)"
    return str(error)
