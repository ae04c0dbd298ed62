"""The trainers whose configs lrkit reads.

To add one, write a file in this folder that defines `TOOL = Tool(...)`. It is found from here.
"""

import pkgutil
from importlib import import_module
from typing import NamedTuple

from lrkit.config.tool import Data, Evidence, Tool
from lrkit.errors import ScheduleError, shown, suggestion

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
TOOLS: tuple[Tool, ...] = tuple(module.TOOL for module in _MODULES if hasattr(module, "TOOL"))


class Match(NamedTuple):
    """The tool of a config, and whether it was only assumed from keys that many tools use."""

    tool: Tool
    weak: bool


def named(name: str) -> Tool:
    """The tool with this name."""
    by_name = {tool.name: tool for tool in TOOLS}
    if name not in by_name:
        raise ScheduleError(f"tool={shown(name)} is not known. {suggestion(name, by_name)}")
    return by_name[name]


def recognise(data: Data) -> Match | None:
    """The tool whose config this is, or None. If two fit equally well, the match is weak."""
    evidence = {tool: tool.recognises(data) for tool in TOOLS}
    best = max(evidence.values())
    if best is Evidence.NONE:
        return None
    first, *others = (tool for tool in TOOLS if evidence[tool] is best)
    return Match(first, weak=best is Evidence.WEAK or bool(others))
