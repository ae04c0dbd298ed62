"""The page of other tools' configs, from their readers' docstrings."""

from inspect import getmodule

from docstrings import markdown

from lrkit.config.tools import TOOLS

HEAD = """\
# Tools whose configs are read

`lrkit show`, `lrkit check` and `lrkit.load` give the curve that each of these tools really runs.
[Config files](../config-files.md) has the rules that hold for all of them.
"""


def section(tool):
    text = markdown(getmodule(tool.recognises).__doc__)
    files = ", ".join(f"`{name}`" for name in tool.file_names)
    return f"## {tool.name}\n\n{text}\n" + (f"\nIn a run's folder: {files}.\n" if files else "")


def page():
    tools = sorted(TOOLS, key=lambda tool: tool.name.lower())
    return "\n".join([HEAD, *map(section, tools)])
