"""A frame of the script, with the statements of its source that it is in."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, Tuple  # noqa: UP035

from .objects import attributes

# The code and the line of each frame on a call stack.
Site = Tuple[Tuple[CodeType, int], ...]  # noqa: UP006

LOOPS = (ast.For, ast.While)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Place:
    """One frame, with the statements that it is in at this moment, from the inside out."""

    def __init__(self, frame: FrameType, tree: ast.Module) -> None:
        self.code, self.line = frame.f_code, frame.f_lineno
        self.names = {**frame.f_globals, **frame.f_locals}
        self.scope: Any = tree
        self.path: list[Any] = []
        node: Any = tree
        while node := next(filter(self.is_in, _statements(node)), None):
            self.path.insert(0, node)
            if isinstance(node, SCOPES):
                self.scope, self.path = node, []
        if self.code.co_name.startswith("<") and self.code.co_name != "<module>":
            self.path = []  # a lambda or a comprehension, which only shares the line

    def is_in(self, node: Any, line: int | None = None) -> bool:
        return bool(node.lineno <= (line or self.line) <= node.end_lineno)

    def holds(self, node: ast.AST, site: Site) -> bool:
        return any(code is self.code and self.is_in(node, line) for code, line in site)

    def evaluate(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<loop>", "eval"), self.names)

    def value_of(self, node: ast.expr) -> Any:
        """What a name such as `self.scheduler` stands for, or None."""
        if isinstance(node, ast.Attribute):
            return attributes(self.value_of(node.value)).get(node.attr)
        return self.names.get(node.id) if isinstance(node, ast.Name) else None

    def branches(self, test: ast.If) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """The branch that was taken, and the other one."""
        is_true = any(map(self.is_in, test.body))
        return (test.body, test.orelse) if is_true else (test.orelse, test.body)

    def always_run(self, block: Iterable[ast.AST], scheduler: Any) -> Iterator[ast.AST]:
        """What lies in a block, but for any branch or loop that the frame is not in."""
        for node in block:
            if isinstance(node, ast.If) and node in self.path:
                yield from self.always_run(self.branches(node)[0], scheduler)
            elif isinstance(node, ast.If) and self._asks_for(node.test, scheduler):
                yield from self.always_run(node.body, scheduler)
            elif node in self.path or not isinstance(node, (ast.If, *LOOPS, *SCOPES)):
                yield node
                yield from self.always_run(ast.iter_child_nodes(node), scheduler)

    def _asks_for(self, test: ast.expr, scheduler: Any) -> bool:
        """Whether it is `if scheduler`, or `if scheduler is not None`."""
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.IsNot):
            test = test.left
        return stands_for(self.value_of(test), scheduler)


def _statements(node: ast.AST) -> list[ast.AST]:
    return [e for e in ast.iter_child_nodes(node) if isinstance(e, (ast.stmt, ast.ExceptHandler))]


def within(block: Iterable[ast.AST], kind: Any = ast.Call) -> list[Any]:
    """The nodes of a kind in a block, but for those in the functions that it defines."""
    nodes = [node for node in block if not isinstance(node, SCOPES)]
    inner = [each for node in nodes for each in within(ast.iter_child_nodes(node), kind)]
    return [node for node in nodes if isinstance(node, kind)] + inner


def called_name(call: ast.expr) -> str:
    function = getattr(call, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def stands_for(value: Any, scheduler: Any) -> bool:
    """Whether it is the scheduler, or a wrapper of it such as Accelerate's."""
    return value is scheduler or attributes(value).get("scheduler") is scheduler
