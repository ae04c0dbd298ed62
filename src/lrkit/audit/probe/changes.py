"""What the script's loops may change from one pass to the next. What is in doubt may change."""

from __future__ import annotations

import ast
import dis
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from .objects import attributes, class_names, optimizer_of
from .places import Place, called_name, within

_BARS = ("tqdm", "trange", "track")
# Calls whose result depends on their arguments alone, and that leave those as they are.
_PURE = ("len", "range", "enumerate", "zip", "min", "max", "int", "ceil", *_BARS)
_NAMES = (ast.Name, ast.Attribute)
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
_RESHUFFLED = "DistributedSampler"  # its set_epoch() keeps its length
_STANDARD_LIBRARY = str(Path(dis.__file__).parent)
_MOST_HELPERS = 200
_MOST_ITEMS = 100  # a longer list holds data, and no further loaders
_DEPTH = 4  # from a loader to its subset's data set's list of files


class Changes:
    """The code that runs again in each pass of a run's outermost loop.

    Args:
        places: The frames, from the update's out to the one with that loop.
        loop: That loop.
    """

    def __init__(self, places: Sequence[Place], loop: ast.AST) -> None:
        self._places = list(places)
        self._blocks: dict[Place, list[ast.AST]]
        self._blocks = {place: place.scope.body if place.path else [] for place in places}
        self._blocks[places[-1]] = [loop]
        on_stack = {place.code for place in places}
        calls = [(place, call) for place in places for call in within(self._blocks[place])]
        self._helpers = [each for each in helpers(calls) if each.__code__ not in on_stack]
        # A local name is the frame's own. These may be bound from anywhere.
        self._bound = {
            instruction.argval
            for code in _codes(self._helpers)
            for instruction in dis.get_instructions(code)
            if instruction.opname in _STORES and instruction.argval not in code.co_cellvars
        }
        self._bound |= {node.attr for _, node in self._nodes(ast.Attribute) if _is_bound(node)}
        for _, node in self._nodes((ast.Global, ast.Nonlocal)):
            self._bound.update(node.names)

    def is_steady(self, place: Place, expression: ast.expr, but_for: str = "") -> bool:
        """Whether it has the same value and length in each pass, if the name `but_for` has."""
        values: list[Any] = []
        if not self._is_fixed(place, expression, values, but_for):
            return False
        parts = {id(part) for value, depth in values for part in _parts(value, depth)}
        return parts.isdisjoint(map(id, self._exposed()))

    def may_replace(self, is_it: Callable[[Any], bool]) -> bool:
        """Whether a name that stands for an object may come to stand for another."""
        named = [pair for pair in self._nodes(_NAMES) if is_it(pair[0].value_of(pair[1]))]
        return not all(self._is_fixed(place, node, []) for place, node in named)

    def calls(self, place: Place) -> list[ast.Call]:
        """Those of one frame."""
        return within(self._blocks.get(place, []))

    def may_set_rate(self) -> bool:
        """Whether it looks as if it assigned to `group["lr"]`."""
        for code in _codes(self._helpers):
            stores = any(each.opname == "STORE_SUBSCR" for each in dis.get_instructions(code))
            if stores and "lr" in code.co_consts:
                return True
        keys = [node.slice for _, node in self._nodes(ast.Subscript) if _is_bound(node)]
        return any(each.value == "lr" for each in within(keys, ast.Constant))

    def _nodes(self, kind: Any) -> list[tuple[Place, Any]]:
        return [(p, node) for p, block in self._blocks.items() for node in within(block, kind)]

    def _is_fixed(self, place: Place, node: Any, values: list[Any], but_for: str = "") -> bool:
        """Whether no name in it is bound anew. `values` gets its objects, each with a depth."""
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            name = called_name(node)
            if name not in _PURE:
                return False
            parts = [*node.args, *([] if name in _BARS else node.keywords)]
        elif isinstance(node, ast.Name) and node.id == but_for:
            return len(self._bindings(place, but_for)) == 1
        elif isinstance(node, _NAMES):
            values.append((place.value_of(node), _DEPTH))
            return self._is_fixed_name(place, node, values)
        return all(self._is_fixed(place, each, values, but_for) for each in parts)

    def _is_fixed_name(self, place: Place, node: Any, values: list[Any]) -> bool:
        if isinstance(node, ast.Attribute):
            holder = place.value_of(node.value)
            if not isinstance(node.value, _NAMES) or node.attr in self._bound:
                return False
            is_plain = node.attr in attributes(holder) or "Tensor" in class_names(holder)
            values.append((holder, 0))
            return is_plain and self._is_fixed_name(place, node.value, values)
        if node.id in self._bound:
            return False
        is_inner = place is not self._places[-1]
        is_argument = is_inner and node.id in _parameters(place.scope)
        if bindings := self._bindings(place, node.id):
            # Only another name for something fixed, as in `bar = tqdm(loader)`, is fixed itself.
            line = min(node.lineno, place.line - 1)
            sources = [
                each.value
                for each in place.always_run(self._blocks[place], object())
                if isinstance(each, ast.Assign) and each.targets == bindings and each.lineno <= line
            ]
            if is_argument or not sources or node.id in _words(sources):
                return False
            return self._is_fixed(place, sources[0], values)
        if not is_inner or not (is_argument or node.id in place.code.co_freevars):
            shared = (each for each in self._places if each.code.co_name == "<module>")
            return not any(self._bindings(each, node.id) for each in shared)
        if not is_argument:
            return not any(self._bindings(each, node.id) for each in self._places)
        caller = self._places[self._places.index(place) + 1]
        given = _argument(caller, place, node.id)
        return given is not None and self._is_fixed(caller, given, values)

    def _bindings(self, place: Place, name: str) -> list[ast.Name]:
        return [e for e in within(self._blocks[place], ast.Name) if e.id == name and _is_bound(e)]

    def _exposed(self) -> Iterator[Any]:
        """The objects of which it does more than to read the length or to go through them."""
        for place, block in self._blocks.items():
            inner = self._places[self._places.index(place) - 1]
            passed = None if place is self._places[0] else _call_of(place, inner)
            for node in block:
                yield from _used(place, node, passed)
        for helper in self._helpers:
            yield from (helper.__globals__.get(e) for e in names_in([helper]))
            yield from (_content(cell) for cell in helper.__closure__ or ())


def _used(place: Place, node: Any, passed: ast.Call | None) -> Iterator[Any]:
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.For):
        parts = [*within([node.iter]), *node.body, *node.orelse]
    elif isinstance(node, ast.Call):
        receiver = place.value_of(getattr(node.func, "value", node))
        if node is passed or called_name(node) in _PURE:
            parts = within(parts)
        elif called_name(node) == "set_epoch" and class_names(receiver)[:1] == [_RESHUFFLED]:
            return
        else:
            yield receiver
    elif isinstance(node, _NAMES):
        yield place.value_of(getattr(node, "value", node) if _is_bound(node) else node)
        parts = [each for each in parts if not isinstance(each, _NAMES)]
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        parts = [node.value]
    for part in parts:
        yield from _used(place, part, passed)


def _parts(value: Any, depth: int) -> list[Any]:
    """An object, and those within it, if they are of a kind whose length can change."""
    is_container = isinstance(value, (list, dict, set))
    kinds = {*class_names(value)}
    if kinds & {"Tensor", "tqdm", "type", "function", "module"}:
        return []
    inner = list(attributes(value).values())
    found = [value] if is_container or inner or "deque" in kinds else []
    if type(value) in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
        inner += value.values() if isinstance(value, dict) else value
    return found + [part for each in inner if depth for part in _parts(each, depth - 1)]


def _is_bound(node: Any) -> bool:
    return not isinstance(node.ctx, ast.Load)


def _words(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for each in within(nodes, ast.Name)}


def _parameters(function: Any) -> list[str]:
    return [each.arg for each in within([getattr(function, "args", function)], ast.arg)]


def _call_of(caller: Place, called: Place) -> ast.Call | None:
    calls = within(caller.path[:1])
    return next((each for each in calls if called_name(each) == called.code.co_name), None)


def _argument(caller: Place, called: Place, name: str) -> ast.expr | None:
    """What a call gives for a parameter, if that is plain to see."""
    call = _call_of(caller, called)
    if call is None or within(call.args, ast.Starred) or not all(e.arg for e in call.keywords):
        return None
    names = called.code.co_varnames[: called.code.co_argcount]
    receiver = getattr(call.func, "value", None)
    is_method = names and receiver and caller.value_of(receiver) is called.names.get(names[0])
    given: dict[Any, Any] = dict(zip(names, [receiver] * bool(is_method) + call.args))  # noqa: B905
    given.update((each.arg, each.value) for each in call.keywords)
    found: ast.expr | None = given.get(name)
    return found


def helpers(calls: Iterable[tuple[Place, ast.Call]]) -> list[FunctionType]:
    """The script's functions that these calls may reach, but for a scheduler's methods."""
    found: dict[FunctionType, Any] = {}  # each with the object whose method it is
    waiting: list[tuple[Any, Any]] = []
    for place, call in calls:
        owner = place.value_of(getattr(call.func, "value", call))
        waiting += [(place.value_of(call.func), None), (_method(owner, called_name(call)), owner)]
    while waiting and len(found) < _MOST_HELPERS:
        function, owner = waiting.pop()
        function = attributes(function).get("__wrapped__", function)
        if type(function) is not FunctionType or function in found or _is_installed(function):
            continue
        if function.__globals__.get("__package__") == __package__:
            continue  # a listener, which stands in for one of torch's methods
        found[function] = owner
        for name in names_in([function]):
            waiting += [(function.__globals__.get(name), None), (_method(owner, name), owner)]
        waiting += [(_content(cell), None) for cell in function.__closure__ or ()]
    return list(found)


def names_in(functions: Iterable[FunctionType]) -> set[str]:
    """The global names and the attributes that they use."""
    return {name for code in _codes(functions) for name in code.co_names}


def _is_installed(function: FunctionType) -> bool:
    path = function.__code__.co_filename
    return "-packages" in path or path.startswith((_STANDARD_LIBRARY, "<frozen"))


def _method(owner: Any, name: str) -> Any:
    if name.startswith("step") and optimizer_of(owner) is not None:
        return None
    return next((vars(each)[name] for each in type(owner).__mro__ if name in vars(each)), None)


def _codes(functions: Iterable[FunctionType]) -> list[CodeType]:
    codes = [each.__code__ for each in functions]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return codes


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is still empty
        return None
