"""What `lrkit list` and the manual say about the presets, from their signatures and docstrings."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args, get_origin

from lrkit.report.text import Block, Text, TextTable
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
    prose, meanings, example = kind.documentation
    headline, formula = map(_one_line, prose)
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
                "takes": _TAKES.get(_type_of(each.annotation), "a number"),
                "meaning": _one_line(meanings[each.name]),
            }
            for each in kind.parameters.values()
        ],
        "example": example,
    }


def _one_line(paragraph: str) -> str:
    return " ".join(paragraph.split())


def _type_of(annotation: Any) -> Any:
    """The type in `arguments.py`, also of an argument that may be None."""
    return annotation if get_origin(annotation) is Annotated else get_args(annotation)[0]


def _default(argument: dict[str, Any], if_required: str) -> str:
    """An argument's default, as a shell takes it."""
    if argument["required"]:
        return if_required
    text = "none" if argument["default"] is None else str(argument["default"])
    return json.dumps(text) if " " in text else text


def overview(known: Iterable[dict[str, Any]]) -> Iterator[Block]:
    """Each preset in two lines: what it is, and its arguments."""
    from rich import table, text

    grid = table.Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    for preset in known:
        words = [f"{each['name']}={_default(each, '…')}" for each in preset["arguments"]]
        grid.add_row(preset["name"], preset["description"])
        grid.add_row("", text.Text(" ".join(words), style="cyan"))
    yield grid
    yield Text()
    yield Text("An argument marked … is required. `lrkit list NAME` explains each of them.")


def details(preset: dict[str, Any]) -> Iterator[Block]:
    """One preset in full."""
    yield Text(f"{preset['name']}: {preset['description']}", "bold")
    yield Text(f"Source: {preset['source']}")
    yield Text(f"Formula: {preset['formula']}")
    for letter, meaning in _LETTERS.items():
        if re.search(rf"(?<!')\b{letter}\b", preset["formula"]):
            yield Text(f"  {letter} is {meaning}")
    rows = [
        [each["name"], _default(each, "required"), each["meaning"]] for each in preset["arguments"]
    ]
    yield Text()
    yield TextTable(["argument", "default", "meaning"], rows, left=3)
    types = [_type_of(each.annotation) for each in KINDS[preset["name"]].parameters.values()]
    if arguments.ShapeName in types:
        yield Text()
        yield Text(f"Shapes: {', '.join(SHAPES)}")
    yield Text()
    yield from map(Text, preset["example"].splitlines())
