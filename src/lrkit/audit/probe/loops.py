"""What the script's loops say of the run to come: its length, and how often a scheduler is stepped.

Only plain loops count. Whatever could make a count wrong, such as a `break`, leaves it unknown.
"""

from __future__ import annotations

import argparse
import ast
import builtins
import linecache
import math
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple, Tuple  # noqa: UP035

from .kinds import step_method
from .objects import attributes, calling_frames, members, module_of, optimizers_within
from .sandbox import isolated

# The code and the line of each frame on a call stack.
Site = Tuple[Tuple[CodeType, int], ...]  # noqa: UP006

_LIBRARIES = (f"{__package__}.", "torch.", "accelerate.", "contextlib", "runpy", "multiprocessing.")
_LOOPS = (ast.For, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_PROGRESS_BARS = ("tqdm", "track")
_EXITS = ("exit", "_exit", "quit")
_MOST_TRIED = 1_000_000  # values of a loop's counter, for the condition of an update
_SECONDS = 10


class _NotPlain(Exception):
    """The source does not settle a count."""


class Stepped(NamedTuple):
    """Where the source steps a scheduler.

    Attributes:
        pace: Its steps to an update, if the source settles that.
        is_per_epoch: Whether its step is in a loop further out than the update's.
        early_calls: How many of its steps before the first update were made in those loops.
    """

    pace: float | None = None
    is_per_epoch: bool = False
    early_calls: int = 0


def call_site() -> Site:
    return tuple((frame.f_code, frame.f_lineno) for frame in calling_frames())


def read_loops(
    optimizer: Any, built_at: Site, schedulers: Sequence[tuple[Any, dict[Site, int]]], skipped: int
) -> tuple[int | None, list[Stepped]]:
    """The updates to come, and where each scheduler is stepped. Call it from the first update.

    Args:
        optimizer: The one that makes the update.
        built_at: Where it was built. A loop around that is one over several runs.
        schedulers: Each with the number of its steps so far, by where they were made.
        skipped: The updates that a GradScaler has skipped so far.

    Raises:
        CannotIsolate: The lengths of loops come from the script's own code.
    """
    frames = list(calling_frames())
    own = [frame for frame in frames if not module_of(frame).startswith(_LIBRARIES)]
    sources = {name: linecache.getlines(name) for name in {each.f_code.co_filename for each in own}}

    def work() -> tuple[int | None, list[Stepped]]:
        trees = {name: ast.parse("".join(lines)) for name, lines in sources.items()}
        places = [_Place(frame, trees[frame.f_code.co_filename]) for frame in own]
        nest = _Nest(places, built_at, _accumulation(frames))
        found = [nest.stepped(scheduler, calls, skipped) for scheduler, calls in schedulers]
        return nest.length(optimizer), found

    return isolated(work, _SECONDS)


def _accumulation(frames: list[FrameType]) -> int:
    """Accelerate's optimizer lets only one call in so many through."""
    wrappers = (frame for frame in frames if module_of(frame) == "accelerate.optimizer")
    return next((int(frame.f_locals["self"].gradient_state.num_steps) for frame in wrappers), 1)


class _Place:
    """One frame, with the statements that it is in at this moment, from the inside out."""

    def __init__(self, frame: FrameType, tree: ast.Module) -> None:
        self.code, self.line = frame.f_code, frame.f_lineno
        self.names = {**frame.f_globals, **frame.f_locals}
        self.scope: Any = tree
        self.path: list[Any] = []
        node: Any = tree
        while node := next(filter(self.is_in, _statements(node)), None):
            self.path.insert(0, node)
            if isinstance(node, _SCOPES):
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
            elif node in self.path or not isinstance(node, (ast.If, *_LOOPS, *_SCOPES)):
                yield node
                yield from self.always_run(ast.iter_child_nodes(node), scheduler)

    def _asks_for(self, test: ast.expr, scheduler: Any) -> bool:
        """Whether it is `if scheduler`, or `if scheduler is not None`."""
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.IsNot):
            test = test.left
        return _stands_for(self.value_of(test), scheduler)


def _statements(node: ast.AST) -> list[ast.AST]:
    return [e for e in ast.iter_child_nodes(node) if isinstance(e, (ast.stmt, ast.ExceptHandler))]


def _within(block: Iterable[ast.AST], kind: Any = ast.Call) -> list[Any]:
    """The nodes of a kind in a block, but for those in the functions that it defines."""
    nodes = [node for node in block if not isinstance(node, _SCOPES)]
    inner = [each for node in nodes for each in _within(ast.iter_child_nodes(node), kind)]
    return [node for node in nodes if isinstance(node, kind)] + inner


def _name(call: ast.expr) -> str:
    function = getattr(call, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


class _Nest:
    """The statements around the first update, from the inside out, as far as they are one run's."""

    def __init__(self, places: list[_Place], built_at: Site, accumulation: int) -> None:
        self._accumulation = accumulation
        self._places: list[_Place] = []
        self._around: list[tuple[_Place, Any]] = []
        for place in places:
            self._places.append(place)
            for node in place.path:
                if isinstance(node, _LOOPS) and place.holds(node, built_at):
                    break
                self._around.append((place, node))
            else:
                continue
            break
        self._loops = [(place, node) for place, node in self._around if isinstance(node, _LOOPS)]

    def length(self, optimizer: Any) -> int | None:
        try:
            if self._loops and not any(self._trains_again(p, optimizer) for p in self._places):
                return self._updates_within(self._loops[-1][1], whole=True)
        except Exception:  # also whatever the script's own expressions raise
            pass
        return None

    def stepped(self, scheduler: Any, calls: dict[Site, int], skipped: int) -> Stepped:
        early = sum(
            count
            for site, count in calls.items()
            if any(place.holds(loop, site) for place, loop in self._loops)
        )
        for depth, (place, loop) in enumerate(self._loops):
            called = [] if depth else self._places[: self._places.index(place)]
            steps: list[ast.Call] = []
            sure: list[tuple[_Place, ast.Call]] = []
            for where, block in [
                (place, loop.body),
                *((e, e.scope.body) for e in called if e.path),
            ]:
                steps += _steps(scheduler, where, _within(block))
                always = where.always_run(block, scheduler)
                sure += [(where, call) for call in _steps(scheduler, where, always)]
            if not steps:
                continue
            is_sure = len(sure) == len(steps)
            if depth:
                pace = self._pace_per_epoch(loop, len(sure)) if is_sure else None
                return Stepped(pace, is_sure, early)
            after = sum(call.lineno > where.line for where, call in sure)
            if early > len(sure) - after and not skipped:  # those of micro-batches have been seen
                return Stepped(early + after, False, early)
            is_paced = is_sure and all(self._goes_with_update(*each) for each in sure)
            return Stepped(len(sure) if is_paced else None, False, early)
        return Stepped(None, False, early)

    def _goes_with_update(self, place: _Place, call: ast.Call) -> bool:
        """Whether no condition lies between a call and the update."""
        for where, node in self._around:
            if where is place and where.is_in(node, call.lineno):
                return True
            if isinstance(node, ast.If) and not _steps_either_way(where, node):
                return False
            if where is place and node is where.path[-1]:
                break
        return True

    def _pace_per_epoch(self, loop: ast.AST, steps: int) -> float | None:
        try:
            return steps / self._updates_within(loop, whole=False) or None
        except Exception:
            return None

    def _updates_within(self, outer: ast.AST, whole: bool) -> int:
        """The updates in all passes of a loop, or in one."""
        updates, accumulation = 1, 1
        conditions: list[tuple[_Place, ast.If]] = []
        for place, node in self._around:
            if node is outer and not whole:
                break
            if isinstance(node, ast.If) and not _steps_either_way(place, node):
                conditions.append((place, node))
            elif isinstance(node, ast.With):
                if any(_name(each.context_expr) == "accumulate" for each in node.items):
                    accumulation = self._accumulation
            elif isinstance(node, _LOOPS):
                updates *= math.ceil(_passes(place, node, conditions) / accumulation)
                conditions, accumulation = [], 1
            if node is outer:
                break
        for place in self._places:
            if any(where is place for where, _ in self._loops):
                break
            returns = _within(place.scope.body, ast.Return)
            if not place.path or any(each.lineno < place.line for each in returns):
                raise _NotPlain
        if conditions or not updates:
            raise _NotPlain
        return updates

    def _trains_again(self, place: _Place, optimizer: Any) -> bool:
        """Whether a frame may make updates by another call than the present one."""
        if not place.path:
            return False
        if _within(place.path[:1], ast.comprehension):
            return True
        present = _within(place.path[:1])
        tests = [node for node in place.path if isinstance(node, ast.If)]
        excluded = present + _within(each for test in tests for each in place.branches(test)[1])
        others = [call for call in _within(place.scope.body) if call not in excluded]
        functions = {ast.dump(each.func) for each in present if not hasattr(builtins, _name(each))}
        if any(ast.dump(call.func) in functions for call in others):
            return True
        last_place, last_loop = self._loops[-1]
        if self._places.index(place) < self._places.index(last_place):
            return False
        end = last_loop.end_lineno if place is last_place else place.line
        names = {each.code.co_name for each in self._places} | {"step"}
        return any(_may_train(place, e, optimizer, names) for e in others if e.lineno > end)


def _steps(scheduler: Any, place: _Place, nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    method = step_method(scheduler)
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        called = place.value_of(node.func) if method == "__call__" else None
        if isinstance(node.func, ast.Attribute) and node.func.attr == method:
            called = place.value_of(node.func.value)
        if _stands_for(called, scheduler):
            yield node


def _stands_for(value: Any, scheduler: Any) -> bool:
    """Whether it is the scheduler, or a wrapper of it such as Accelerate's."""
    return value is scheduler or attributes(value).get("scheduler") is scheduler


def _steps_either_way(place: _Place, test: ast.If) -> bool:
    """As where one branch has `scaler.step(optimizer)`, and the other `optimizer.step()`."""
    return all(any(_name(e) == "step" for e in _within(each)) for each in place.branches(test))


def _may_train(place: _Place, call: ast.Call, optimizer: Any, names: set[str]) -> bool:
    """Whether a call is given the optimizer, or is one of a function that seems to train."""
    code = getattr(place.value_of(call.func), "__code__", None)
    if code is not None and code.co_filename == place.code.co_filename and names & {*code.co_names}:
        return True
    given = [*call.args, *(each.value for each in call.keywords)]
    if isinstance(call.func, ast.Attribute) and call.func.attr not in ("state_dict", "get_last_lr"):
        given.append(call.func.value)
    values = [place.value_of(each) for each in given]
    return any(each is optimizer for value in values for each in _reach(value))


def _reach(value: Any) -> Iterator[Any]:
    for each in (value, *members(value)):
        yield from optimizers_within(each)


def _may_leave(place: _Place, node: Any) -> bool:
    """Whether a part of a loop's body may end the loop, or pass over the update."""
    if isinstance(node, ast.If) and isinstance(node.test, ast.Attribute):
        is_option = isinstance(place.value_of(node.test.value), argparse.Namespace)
        if is_option and not place.value_of(node.test):  # such as `if args.dry_run: break`
            return any(_may_leave(place, each) for each in node.orelse)
    if isinstance(node, (ast.Break, ast.Return, ast.Yield)) or _name(node) in _EXITS:
        return True
    if isinstance(node, ast.Continue):
        return node.lineno < place.line
    parts = () if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)
    return any(_may_leave(place, each) for each in parts)


def _passes(place: _Place, loop: Any, conditions: list[tuple[_Place, ast.If]]) -> int:
    """In how many passes of a loop the conditions of the update hold."""
    if isinstance(loop, ast.While) or any(_may_leave(place, each) for each in loop.body):
        raise _NotPlain
    if not conditions:
        return len(_counter(place, loop.iter))
    target: Any = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    counts = _counter(place, loop.iter)
    if not isinstance(counts, (range, list)) or len(counts) > _MOST_TRIED:
        raise _NotPlain
    changing = {e.id for e in _within(loop.body, ast.Name) if isinstance(e.ctx, ast.Store)}
    changing |= {each.id for each in _within([loop.target], ast.Name)} - {target.id}
    tests = []
    for where, condition in conditions:
        used = {each.id for each in _within([condition.test], ast.Name)}
        if where is not place or target.id not in used or used & changing:
            raise _NotPlain
        code = compile(ast.Expression(condition.test), "<loop>", "eval")
        tests.append((code, place.branches(condition)[0] is condition.body))
    passes = 0
    for place.names[target.id] in counts:
        passes += all(bool(eval(code, place.names)) is wanted for code, wanted in tests)
    return passes


def _counter(place: _Place, iterable: Any) -> Any:
    """Something as long as what a loop goes through. If that counts, this holds the counts."""
    name = _name(iterable)
    if name in _PROGRESS_BARS:
        return _counter(place, iterable.args[0])
    if name == "trange":
        return range(*map(place.evaluate, iterable.args))
    if name == "enumerate":
        starts = [*iterable.args[1:], *(each.value for each in iterable.keywords)]
        start = place.evaluate(starts[0]) if starts else 0
        return range(start, start + len(_counter(place, iterable.args[0])))
    return place.evaluate(iterable)
