"""Configs that are Python files, as mmengine and mmcv have them. They are parsed, never run.

Assignments of literals, `dict(...)`, arithmetic and earlier names are followed. Whatever would
take running the file to know is `Unknown`, so that a reader refuses it instead of guessing.
"""

from __future__ import annotations

import ast
import copy
import operator
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrkit.config import limits
from lrkit.errors import ScheduleError, shown

MAX_BYTES = 1_000_000  # the largest configs that mmengine dumps have about 100 kB
MAX_FILES = 100  # a config and all that it inherits from; real ones have up to 10
# Arithmetic stops here, so that a short file cannot ask for an enormous number.
_MAX_NUMBER = 1e30
_MAX_EXPONENT = 100

_BASE = "_base_"
_DELETE = "_delete_"
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_NUMBER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "round": round,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would give.

    Args:
        line: The line of the code that makes it.
    """

    line: int

    def __repr__(self) -> str:
        return f"<code on line {self.line}>"


class _NeedsRunning(Exception):
    """An expression or a statement is more than data."""


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The top-level names of a Python config, merged over those of the files in its `_base_`.

    An imported name, as in `type=LinearLR`, is read as the text "LinearLR".

    Args:
        path: The config. The files that it inherits from are looked for relative to it.
    """
    return _read(Path(path).expanduser(), opened=[])


def parse(text: str) -> dict[str, Any]:
    """The top-level names of a Python config that inherits from no file, such as one in a log.

    Args:
        text: The config's source.
    """

    def refuse(name: str) -> dict[str, Any]:
        raise ScheduleError(f"It inherits from {shown(name)}. Give the config as a file.")

    return _Module(refuse).names_of(_syntax_tree(text))


def _read(path: Path, opened: list[Path]) -> dict[str, Any]:
    opened.append(path)
    if len(opened) > MAX_FILES:
        raise ScheduleError(f"It inherits from itself, or from more than {MAX_FILES} files.")
    source = limits.start_of(path, MAX_BYTES + 1)

    def inherit(name: str) -> dict[str, Any]:
        base = path.parent / name
        if base.suffix != ".py" or not os.path.isfile(base):  # noqa: PTH113 (it never raises)
            raise ScheduleError(
                f"It inherits from {shown(name)}, which is not a Python file beside it. "
                "Give the whole config that the run saved, such as vis_data/config.py."
            )
        return _read(base, opened)

    return _Module(inherit).names_of(_syntax_tree(source))


def _syntax_tree(source: str | bytes) -> ast.Module:
    if len(source) > MAX_BYTES:
        raise ScheduleError(f"It is above the limit of {MAX_BYTES} bytes for Python. Shorten it.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in strings, as in Windows paths
            return ast.parse(source)
    except SyntaxError as error:
        raise ScheduleError(f"It is not valid Python: {error.msg} (line {error.lineno}).") from None
    except ValueError:
        raise ScheduleError("It is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, MemoryError):  # the parser's two ways to say that its stack is full
        raise ScheduleError(limits.TOO_DEEP) from None


class _Module:
    """Follows one file's statements from top to bottom."""

    def __init__(self, inherit: Callable[[str], dict[str, Any]]) -> None:
        self._inherit = inherit
        self._names: dict[str, Any] = {}
        self._inherited: Any = {}  # what `_base_.name` reads, and what the names are merged over
        self._imported: dict[str, str] = {}
        self._copied = 0  # entries, against a short file that doubles a list on every line

    def names_of(self, tree: ast.Module) -> dict[str, Any]:
        try:
            for statement in tree.body:
                self._follow(statement)
        except RecursionError:
            raise ScheduleError(limits.TOO_DEEP) from None
        limits.check([self._inherited, self._names], limits.contents)
        merged: dict[str, Any] = _merged(self._inherited, self._names)
        return merged

    def _follow(self, statement: ast.stmt) -> None:
        try:
            self._apply(statement)
        except _NeedsRunning:
            self._forget_changed_by(statement)

    def _apply(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[ast.Name(id="_base_")], value=value):
                self._inherit_from(self._value(value))
            case ast.Assign(targets=targets, value=value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target=target, op=operation, value=value):
                operands = self._known(target), self._known(value)
                self._assign(target, self._calculate(operation, *operands))
            case ast.Expr(ast.Call(func=ast.Attribute(owner, "update" | "merge" as how)) as call):
                self._update(self._known(owner), self._keywords(call), how)
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                self._imported |= {alias.asname or alias.name: alias.name for alias in aliases}
            case ast.With(items=[ast.withitem(ast.Call(func=ast.Name(id="read_base")))]):
                for inner in statement.body:
                    self._import_config(inner)
            case _:
                raise _NeedsRunning

    def _inherit_from(self, names: Any) -> None:
        for name in names if isinstance(names, list) else [names]:
            if not isinstance(name, str):
                raise ScheduleError(f"{_BASE} holds {shown(name)}, which is not a file's name.")
            self._inherited |= self._inherit(name)

    def _import_config(self, statement: ast.stmt) -> None:
        """mmengine's newer way to inherit: `from .._base_.schedule import *`."""
        if not isinstance(statement, ast.ImportFrom):
            self._follow(statement)
            return
        folder = "../" * max(statement.level - 1, 0)
        names = self._inherit(f"{folder}{(statement.module or '').replace('.', '/')}.py")
        for alias in statement.names:
            if alias.name == "*":
                self._names |= names
            else:
                value = names.get(alias.name, Unknown(statement.lineno))
                self._names[alias.asname or alias.name] = value

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            if not isinstance(value, list) or len(value) != len(target.elts):
                raise _NeedsRunning
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
        else:
            container, key = self._place(target)
            try:
                container[key] = value
            except (TypeError, IndexError):
                raise _NeedsRunning from None

    def _update(self, section: Any, changes: dict[Any, Any], how: str) -> None:
        """A plain dict replaces its entries. mmengine's own dicts merge theirs, at any depth."""
        if not isinstance(section, dict):
            raise _NeedsRunning
        if how == "merge" or isinstance(section, _Section):
            self._count_values([section, changes])
            changes = _merged(section, changes)
            section.clear()
        section.update(changes)

    def _forget_changed_by(self, statement: ast.stmt) -> None:
        """Mark as unknown all that a statement assigns to, deletes, or calls a method of."""
        unknown = Unknown(statement.lineno)
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            return
        for node in ast.walk(statement):
            changed: ast.AST = node
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                changed = node.func.value
            elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                continue
            path = []
            while isinstance(changed, ast.Attribute | ast.Subscript):
                path.append(changed)
                changed = changed.value
            if not isinstance(changed, ast.Name) or changed.id in self._imported:
                continue
            if changed.id != _BASE:
                self._names[changed.id] = unknown
            elif path and isinstance(path[-1], ast.Attribute):
                self._inherited[path[-1].attr] = unknown
            else:
                self._inherited = dict.fromkeys(self._inherited, unknown)

    def _value(self, node: ast.expr) -> Any:
        try:
            return self._known(node)
        except _NeedsRunning:
            return Unknown(node.lineno)

    def _known(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=None | bool() | int() | float() | str() as value):
                return value
            case ast.Name(id=name):
                return self._lookup(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self._items(items)
            case ast.Dict(keys=keys, values=values):
                return self._entries(keys, values)
            case ast.Set(elts=[ast.Set(elts=[reference])]):  # {{_base_.name}}, which is a copy
                value = self._known(reference)
                self._count_values(value)
                return copy.deepcopy(value)
            case ast.Attribute() | ast.Subscript():
                container, key = self._place(node)
                try:
                    return container[key]
                except (TypeError, LookupError):
                    raise _NeedsRunning from None
            case ast.UnaryOp(op=operation, operand=operand):
                return self._calculate(operation, self._known(operand))
            case ast.BinOp(left=left, op=operation, right=right):
                return self._calculate(operation, self._known(left), self._known(right))
            case ast.Call(func=ast.Name(id="dict")):
                return self._keywords(node)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return _number_from(_NUMBER_FUNCTIONS.get(name), self._items(arguments))
        raise _NeedsRunning

    def _lookup(self, name: str) -> Any:
        if name == _BASE:
            return self._inherited
        if name in self._names:
            return self._names[name]
        if name in self._imported and not self._imported[name].islower():  # a class
            return self._imported[name]
        raise _NeedsRunning

    def _place(self, node: ast.expr) -> tuple[Any, Any]:
        """The container and the key of `a.b` or `a[b]`."""
        if not isinstance(node, ast.Attribute | ast.Subscript):
            raise _NeedsRunning
        container = self._known(node.value)
        key = node.attr if isinstance(node, ast.Attribute) else self._known(node.slice)
        if not isinstance(container, dict | list) or not isinstance(key, str | int):
            raise _NeedsRunning
        return container, key

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self._unpacked(node.value, list)
            else:
                items.append(self._value(node))
        return items

    def _entries(self, keys: list[ast.expr | None], values: list[ast.expr]) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for key, value in zip(keys, values, strict=True):
            if key is None:
                entries |= self._unpacked(value, dict)
            elif isinstance(name := self._known(key), str | int | float):
                entries[name] = self._value(value)
            else:
                raise _NeedsRunning
        return entries

    def _keywords(self, call: ast.Call) -> dict[Any, Any]:
        """The dict that `dict` would make of a call's arguments."""
        keys: list[ast.expr | None] = [None] * len(call.args)
        keys += [ast.Constant(each.arg) if each.arg else None for each in call.keywords]
        return self._entries(keys, [*call.args, *(each.value for each in call.keywords)])

    def _unpacked(self, node: ast.expr, kind: type) -> Any:
        value: Any = self._known(node)
        if not issubclass(type(value), kind):
            raise _NeedsRunning
        self._count(len(value))
        return value

    def _calculate(self, operation: ast.AST, *operands: Any) -> Any:
        if isinstance(operation, ast.Add) and all(isinstance(each, list) for each in operands):
            self._count(sum(map(len, operands)))
            return operands[0] + operands[1]
        return _number_from(_OPERATORS.get(type(operation)), list(operands))

    def _count_values(self, root: Any) -> None:
        def counted(value: Any) -> Any:
            self._count(1)
            return limits.contents(value)

        limits.check(root, counted)

    def _count(self, entries: int) -> None:
        self._copied += entries
        if self._copied > limits.MAX_VALUES:
            raise ScheduleError(f"It builds more than {limits.MAX_VALUES} values. Use fewer.")


def _number_from(function: Callable[..., Any] | None, arguments: list[Any]) -> int | float:
    """The result of arithmetic on numbers of an ordinary size."""
    ordinary = all(isinstance(each, int | float) and abs(each) < _MAX_NUMBER for each in arguments)
    if function is None or not ordinary:
        raise _NeedsRunning
    takes_exponent = function in (operator.pow, round) and len(arguments) > 1
    if takes_exponent and abs(arguments[1]) > _MAX_EXPONENT:
        raise _NeedsRunning
    try:
        result = function(*arguments)
    except (ArithmeticError, TypeError, ValueError):
        raise _NeedsRunning from None
    if not isinstance(result, int | float):  # the root of a negative number
        raise _NeedsRunning
    return result


class _Section(dict[Any, Any]):
    """A dict of a finished config. mmengine makes each a `ConfigDict`, whose `update` merges."""


def _merged(base: Any, changes: Any) -> Any:
    """mmengine's inheritance: dicts merge key by key, unless the new one has `_delete_=True`."""
    if not isinstance(changes, dict):
        return changes
    if changes.get(_DELETE):
        base = {}
    if isinstance(base, Unknown):  # the keys that are not changed are still not known
        return base
    result = _Section(base if isinstance(base, dict) else {})
    for key, value in changes.items():
        if key != _DELETE:
            result[key] = _merged(result.get(key), value)
    return result
