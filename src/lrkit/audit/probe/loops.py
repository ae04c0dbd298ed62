"""Where the script's source steps a scheduler. A dry run ends too early to see it happen."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from enum import Enum
from types import FrameType
from typing import Any

from .copies import attributes
from .stepping import step_method
from .trainers import calling_frames


class Loop(Enum):
    """The loop that holds a scheduler's step, of those around the optimizer's."""

    UPDATE = "the innermost"
    EPOCH = "one further out"
    UNKNOWN = "none that could be found"


def loop_that_steps(scheduler: Any) -> Loop:
    """Call this from within an optimizer's step. The source is parsed, and never run."""
    loops = [(frame, loop) for frame in calling_frames() for loop in _loops_around(frame)]
    for depth, (frame, loop) in enumerate(loops):
        if any(_is_step_of(scheduler, node, frame) for node in _always_run(loop, frame)):
            return Loop.EPOCH if depth else Loop.UPDATE
    return Loop.UNKNOWN


def _loops_around(frame: FrameType) -> list[ast.stmt]:
    """The script's loops that the frame is in at this moment, from the inside out."""
    if frame.f_globals.get("__name__", "").startswith((__package__ or "", "torch.", "accelerate.")):
        return []
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return []
    around: list[ast.stmt] = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (ast.For, ast.While))
        and frame.f_code.co_firstlineno <= node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]
    return sorted(around, key=lambda loop: -loop.lineno)


def _always_run(node: ast.AST, frame: FrameType) -> Iterator[ast.AST]:
    """What lies within a node, but for any `if` that the frame is not in at this moment."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.If) or child.lineno <= frame.f_lineno <= (
            child.end_lineno or 0
        ):
            yield from _always_run(child, frame)


def _is_step_of(scheduler: Any, node: ast.AST, frame: FrameType) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    if node.func.attr != step_method(scheduler):
        return False
    called = _value_of(node.func.value, frame)
    return called is scheduler or attributes(called).get("scheduler") is scheduler


def _value_of(node: ast.expr, frame: FrameType) -> Any:
    """What a name such as `self.scheduler` stands for in the frame, or None."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Attribute):
        return attributes(_value_of(node.value, frame)).get(node.attr)
    return None
