"""The page of presets and its pictures, from the presets' docstrings."""

import ast
import re
from io import BytesIO

from PIL import Image

import lrkit
from lrkit.plot import Line, Panel, Picture
from lrkit.report.presets import presets
from lrkit.schedule.summary import summarize

HEAD = """\
# Presets

Every preset, with its formula, its source and a picture of a short run. `lrkit list NAME` prints
the same in a terminal, and [`lrkit show`](commands.md#lrkit-show) draws your own numbers.

In the formulas `t` is the position, `s` counts from the end of warmup, and `p` is the progress of
the decay, from 0 to 1. An argument with no default is required.
"""


def example(preset):
    """The first `preset(...).over(...)` in a docstring's example: its code, and its curve."""
    code = "\n".join(re.findall(r"^>>> (.*)", preset["example"], re.MULTILINE))
    calls = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
    over = next(call for call in calls if getattr(call.func, "attr", "") == "over")
    schedule = _called(getattr(lrkit, preset["name"]), over.func.value)
    run = ast.unparse(over).rpartition(".over")[2]
    return f"{schedule!r}.over{run}", _called(schedule.over, over)


def _called(function, call):
    keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    return function(*map(ast.literal_eval, call.args), **keywords)


def section(preset):
    code, curve = example(preset)
    summary = summarize(curve)
    # The figures make the page differ whenever a picture would.
    alt = f"From {summary.first:.3g} to {summary.last:.3g}, with a sum of {summary.sum:.5g}"
    arguments = ", ".join(
        f"`{each['name']}`" if each["required"] else f"`{each['name']}={each['default']!r}`"
        for each in preset["arguments"]
    ).replace("'", '"')
    facts = {"Formula": preset["formula"], "Arguments": arguments, "Source": preset["source"]}
    link = r"[\g<0>](https://arxiv.org/abs/\1)"
    items = [f"- {name}: {text}" for name, text in facts.items() if text]
    return "\n\n".join(
        [
            f"## {preset['name']}",
            preset["description"],
            re.sub(r"arXiv:(\d+\.\d+)", link, "\n".join(items)),
            f"![{alt}](presets/{preset['name']}.png)",
            f"`{code}`\n",
        ]
    )


def page():
    contents = " · ".join(f"[{name}](#{name})" for name in presets())
    return "\n".join([HEAD, contents + "\n", *map(section, presets().values())])


def draw(preset, path):
    summary = summarize(example(preset)[1])
    picture = Picture([Panel([Line(summary.positions, summary.values)])], xlabel="")
    image = Image.open(BytesIO(picture.image(size=(4.6, 1.7), dpi=90)))
    image.convert("RGB").quantize(16, Image.Quantize.MAXCOVERAGE).save(path, optimize=True, bits=4)


def draw_all(folder):
    for name, preset in presets().items():
        draw(preset, folder / f"{name}.png")
