"""The trainers whose configs lrkit reads.

To add one, write a file in this folder that defines `TOOL = Tool(...)`. It is found from here.
Its docstring is its entry in the manual: what is read, and what may surprise, in at most 50 words.
"""

import pkgutil
from importlib import import_module

from lrkit.config.tool import Confidence, Data, Tool
from lrkit.errors import ScheduleError, shown, suggestion

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
TOOLS: tuple[Tool, ...] = tuple(module.TOOL for module in _MODULES if hasattr(module, "TOOL"))


def named(name: str) -> Tool:
    """The tool with this name."""
    by_name = {tool.name: tool for tool in TOOLS}
    if name not in by_name:
        raise ScheduleError(f"tool={shown(name)} is not known. {suggestion(name, by_name)}")
    return by_name[name]


def likeliest(data: Data) -> tuple[list[Tool], Confidence]:
    """The tools that fit some data best, and how well. There are none if no tool fits at all."""
    confidence = {tool: tool.recognises(data) for tool in TOOLS}
    best = max(confidence.values())
    return [tool for tool in TOOLS if best and confidence[tool] is best], best
