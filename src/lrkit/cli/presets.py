"""`lrkit list`: the presets, read from their own signatures and docstrings."""

import json
import re
from typing import Annotated, Any, get_args, get_origin

import typer

from lrkit.cli.options import AsJson
from lrkit.cli.output import console, print_json, say, table
from lrkit.cli.words import plain
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import arguments
from lrkit.schedule.base import KINDS
from lrkit.schedule.kinds import Kind
from lrkit.schedule.shapes import SHAPES

_SOURCE = re.compile(r" \(([^()]*)\)(?=\.$)")
_LENGTH = 'a length: 2000, 5%, "3 epochs", "2B tokens"'
_TAKES: dict[Any, str] = {
    arguments.Length: _LENGTH,
    arguments.Period: _LENGTH,
    arguments.Lengths: "lengths: 3000,80%",
    arguments.Level: "a level: 3e-5, or 10% of the peak",
    arguments.Peak: "a level: 3e-4",
    arguments.ShapeName: "a shape",
    arguments.Count: "a whole number",
}
_LETTERS = {
    "p": "the progress of the decay, from 0 to 1",
    "t": "the position",
    "s": "the position after the warmup",
}


def presets() -> dict[str, dict[str, Any]]:
    """Every preset by name: what it is, its source, formula, arguments and example."""
    return {name: _describe(KINDS[name]) for name in sorted(KINDS) if KINDS[name].role == "preset"}


def _describe(kind: Kind) -> dict[str, Any]:
    *prose, example = kind.doc.split("\n\n")
    headline, formula = (" ".join(paragraph.split()) for paragraph in prose)
    return {
        "name": kind.name,
        "description": _SOURCE.sub("", headline),
        "source": _SOURCE.findall(headline)[0],
        "formula": formula,
        "arguments": [
            {
                "name": each.name,
                "required": each.default is each.empty,
                "default": None if each.default is each.empty else each.default,
                "takes": _takes(each.annotation),
            }
            for each in kind.parameters.values()
        ],
        "example": example,
    }


def _takes(annotation: Any) -> str:
    inner = annotation if get_origin(annotation) is Annotated else get_args(annotation)[0]
    return _TAKES.get(inner, "a number")


def list_presets(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="One preset, in full.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the presets and their arguments."""
    known = presets()
    if name is not None and plain(name) not in known:
        raise ScheduleError(f"{shown(name)} is not a preset. {suggestion(name, known)}")
    if as_json:
        print_json({"presets": [known[plain(name)]] if name else list(known.values())})
    elif name:
        _print_one(known[plain(name)])
    else:
        _print_all(list(known.values()))


def _default(argument: dict[str, Any]) -> str:
    """As a shell takes it."""
    text = "none" if argument["default"] is None else str(argument["default"])
    return json.dumps(text) if " " in text else text


def _print_all(known: list[dict[str, Any]]) -> None:
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    for preset in known:
        words = [
            f"{a['name']}={'…' if a['required'] else _default(a)}" for a in preset["arguments"]
        ]
        grid.add_row(preset["name"], preset["description"])
        grid.add_row("", Text(" ".join(words), style="cyan"))
    console().print(grid)
    say()
    say("An argument marked … is required. `lrkit list NAME` adds the formula and the source.")


def _print_one(preset: dict[str, Any]) -> None:
    say(f"{preset['name']}: {preset['description']}", style="bold")
    say(f"Source: {preset['source']}")
    say(f"Formula: {preset['formula']}")
    for letter, meaning in _LETTERS.items():
        if re.search(rf"(?<!')\b{letter}\b", preset["formula"]):
            say(f"  {letter} is {meaning}")
    rows = [
        [each["name"], "required" if each["required"] else _default(each), each["takes"]]
        for each in preset["arguments"]
    ]
    say()
    console().print(table(["argument", "default", "takes"], rows, left=3))
    if any(takes == _TAKES[arguments.ShapeName] for _, _, takes in rows):
        say()
        say(f"Shapes: {', '.join(SHAPES)}")
    say()
    for line in preset["example"].splitlines():
        say(line)
