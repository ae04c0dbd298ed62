"""What the script's loops say of the run to come: its length, and how often a scheduler is stepped.

Only plain loops count. Whatever could make a count wrong, such as a `break` or a loader that an
outer loop may change, leaves it unknown.
"""

from __future__ import annotations

import argparse
import ast
import builtins
import linecache
import math
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from .changes import Changes, helpers, names_in
from .kinds import is_torchs_scheduler, step_method
from .objects import calling_frames, members, module_of, optimizers_within
from .places import LOOPS, SCOPES, Place, Site, called_name, stands_for, within
from .sandbox import isolated

_LIBRARIES = (
    f"{__package__}.",
    "torch.",
    "accelerate.",
    "contextlib",
    "runpy",
    "threading",
    "multiprocessing.",
)
_PROGRESS_BARS = ("tqdm", "track")
_EXITS = ("exit", "_exit", "quit")
_TRAINING = {"step", "backward", "fit", "train"}  # a function that calls one of these may train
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


class Loops(NamedTuple):
    """What the source says of one optimizer's run.

    Attributes:
        length: The updates to come, if it settles that.
        stepped: Where it steps each scheduler.
        doubt: Why those may not set the rate to the run's end, as a clause.
    """

    length: int | None
    stepped: list[Stepped]
    doubt: str | None = None


def call_site() -> Site:
    return tuple((frame.f_code, frame.f_lineno) for frame in calling_frames())


def read_loops(
    optimizer: Any, built_at: Site, schedulers: Sequence[tuple[Any, dict[Site, int]]], skipped: int
) -> Loops:
    """Call it from the first update.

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

    def work() -> Loops:
        trees = {name: ast.parse("".join(lines)) for name, lines in sources.items()}
        places = [Place(frame, trees[frame.f_code.co_filename]) for frame in own]
        nest = _Nest(places, built_at, _accumulation(frames))
        found = [nest.stepped(scheduler, calls, skipped) for scheduler, calls in schedulers]
        doubt = nest.doubt(optimizer, [scheduler for scheduler, _ in schedulers])
        return Loops(nest.length(optimizer), found, doubt)

    return isolated(work, _SECONDS)


def _accumulation(frames: list[FrameType]) -> int:
    """Accelerate's optimizer lets only one call in so many through."""
    wrappers = (frame for frame in frames if module_of(frame) == "accelerate.optimizer")
    return next((int(frame.f_locals["self"].gradient_state.num_steps) for frame in wrappers), 1)


class _Nest:
    """The statements around the first update, from the inside out, as far as they are one run's."""

    def __init__(self, places: list[Place], built_at: Site, accumulation: int) -> None:
        self._accumulation = accumulation
        self._places: list[Place] = []
        self._around: list[tuple[Place, Any]] = []
        for place in places:
            self._places.append(place)
            for node in place.path:
                if isinstance(node, LOOPS) and place.holds(node, built_at):
                    break
                self._around.append((place, node))
            else:
                continue
            break
        self._loops = [(place, node) for place, node in self._around if isinstance(node, LOOPS)]
        if self._loops:
            place, loop = self._loops[-1]
            self._changes = Changes(self._places[: self._places.index(place) + 1], loop)

    def doubt(self, optimizer: Any, schedulers: list[Any]) -> str | None:
        if not self._loops:
            return None
        if self._replaces(optimizer):
            return "The script's loop may replace the optimizer"
        if self._changes.may_replace(lambda value: any(stands_for(value, e) for e in schedulers)):
            return "The script's loop may replace the scheduler"
        if self._changes.may_set_rate():
            return "The script's loop may also set the rate itself"
        if any(self._trains_again(place, optimizer) for place in self._places):
            return "The script may also train outside this loop"
        return None

    def _replaces(self, optimizer: Any) -> bool:
        return self._changes.may_replace(lambda value: value is optimizer)

    def _may_end_by_error(self) -> bool:
        """Whether the script goes on after an error that ends a loop, as if that were a `break`."""
        outside = self._around[self._around.index(self._loops[0]) :]
        handlers = [each for _, node in outside for each in getattr(node, "handlers", ())]
        return any(
            getattr(each.type, "id", "") != "KeyboardInterrupt" and not within(each.body, ast.Raise)
            for each in handlers
        )

    def length(self, optimizer: Any) -> int | None:
        try:
            if not self._loops or self._replaces(optimizer) or self._may_end_by_error():
                return None
            if not any(self._trains_again(place, optimizer) for place in self._places):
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
            sure: list[tuple[Place, ast.Call]] = []
            for where, block in [
                (place, loop.body),
                *((e, e.scope.body) for e in called if e.path),
            ]:
                steps += _steps(scheduler, where, within(block))
                always = where.always_run(block, scheduler)
                sure += [(where, call) for call in _steps(scheduler, where, always)]
            if not steps:
                continue
            is_sure = len(sure) == len(steps)
            if is_torchs_scheduler(scheduler) and any(e.args or e.keywords for e in steps):
                return Stepped(None, is_sure and depth > 0, early)  # the argument is its position
            if depth:
                pace = self._pace_per_epoch(loop, len(sure)) if is_sure else None
                return Stepped(pace, is_sure, early)
            after = sum(call.lineno > where.line for where, call in sure)
            if early > len(sure) - after and not skipped:  # those of micro-batches have been seen
                return Stepped(early + after, False, early)
            is_paced = is_sure and all(self._goes_with_update(*each) for each in sure)
            return Stepped(len(sure) if is_paced else None, False, early)
        return Stepped(None, False, early)

    def _goes_with_update(self, place: Place, call: ast.Call) -> bool:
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
        conditions: list[tuple[Place, ast.If]] = []
        for place, node in self._around:
            if node is outer and not whole:
                break
            if isinstance(node, ast.If) and not _steps_either_way(place, node):
                conditions.append((place, node))
            elif isinstance(node, ast.With):
                if any(called_name(each.context_expr) == "accumulate" for each in node.items):
                    accumulation = self._accumulation
            elif isinstance(node, LOOPS):
                passes = _passes(place, node, conditions)
                if not self._is_same_each_time(place, node, conditions):
                    raise _NotPlain
                updates *= math.ceil(passes / accumulation)
                conditions, accumulation = [], 1
            if node is outer:
                break
        for place in self._places:
            if any(where is place for where, _ in self._loops):
                break
            returns = within(place.scope.body, ast.Return)
            if not place.path or any(each.lineno < place.line for each in returns):
                raise _NotPlain
        if conditions or not updates:
            raise _NotPlain
        return updates

    def _is_same_each_time(
        self, place: Place, loop: Any, conditions: list[tuple[Place, ast.If]]
    ) -> bool:
        """Whether a loop's first count holds for all of it, and for each time that it is run."""
        is_steady, is_outermost = self._changes.is_steady, loop is self._loops[-1][1]
        if not (is_outermost or is_steady(place, loop.iter)):
            return False
        return all(is_steady(place, each.test, _counter_name(loop)) for _, each in conditions)

    def _trains_again(self, place: Place, optimizer: Any) -> bool:
        """Whether a frame may make updates by another call than the present one."""
        if not place.path:
            return False
        if within(place.path[:1], ast.comprehension):
            return True
        present = within(place.path[:1])
        tests = [node for node in place.path if isinstance(node, ast.If)]
        excluded = present + within(each for test in tests for each in place.branches(test)[1])
        others = [call for call in within(place.scope.body) if call not in excluded]
        functions = {
            ast.dump(each.func) for each in present if not hasattr(builtins, called_name(each))
        }
        if any(ast.dump(call.func) in functions for call in others):
            return True
        repeated = [e for e in self._changes.calls(place) if e in others and e.lineno != place.line]
        if any(_updates(place, each, optimizer) for each in repeated):
            return True
        last_place, last_loop = self._loops[-1]
        if self._places.index(place) < self._places.index(last_place):
            return False
        end = last_loop.end_lineno if place is last_place else place.line
        names = {each.code.co_name for each in self._places} | _TRAINING
        return any(_may_train(place, e, optimizer, names) for e in others if e.lineno > end)


def _steps(scheduler: Any, place: Place, nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    method = step_method(scheduler)
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        called = place.value_of(node.func) if method == "__call__" else None
        if isinstance(node.func, ast.Attribute) and node.func.attr == method:
            called = place.value_of(node.func.value)
        if stands_for(called, scheduler):
            yield node


def _steps_either_way(place: Place, test: ast.If) -> bool:
    """As where one branch has `scaler.step(optimizer)`, and the other `optimizer.step()`."""
    return all(any(called_name(e) == "step" for e in within(each)) for each in place.branches(test))


def _updates(place: Place, call: ast.Call, optimizer: Any) -> bool:
    """Whether it is `optimizer.step()`, `scaler.step(optimizer)` or a function that trains."""
    given = [getattr(call.func, "value", call), *call.args]
    if called_name(call) == "step" and any(place.value_of(each) is optimizer for each in given):
        return True
    return {"backward", "step"} <= names_in(helpers([(place, call)]))


def _may_train(place: Place, call: ast.Call, optimizer: Any, names: set[str]) -> bool:
    """Whether a function of the script seems to train, or any other is given the optimizer."""
    if own := helpers([(place, call)]):
        return bool(names & names_in(own))
    given = [*call.args, *(each.value for each in call.keywords)]
    if isinstance(call.func, ast.Attribute) and call.func.attr not in ("state_dict", "get_last_lr"):
        given.append(call.func.value)
    values = [place.value_of(each) for each in given]
    return any(each is optimizer for value in values for each in _reach(value))


def _reach(value: Any) -> Iterator[Any]:
    for each in (value, *members(value)):
        yield from optimizers_within(each)


def _may_leave(place: Place, node: Any) -> bool:
    """Whether a part of a loop's body may end the loop, or pass over the update."""
    if isinstance(node, ast.If) and isinstance(node.test, ast.Attribute):
        is_option = isinstance(place.value_of(node.test.value), argparse.Namespace)
        if is_option and not place.value_of(node.test):  # such as `if args.dry_run: break`
            return any(_may_leave(place, each) for each in node.orelse)
    if isinstance(node, (ast.Break, ast.Return, ast.Yield)) or called_name(node) in _EXITS:
        return True
    if isinstance(node, ast.Continue):
        return node.lineno < place.line
    parts = () if isinstance(node, SCOPES) else ast.iter_child_nodes(node)
    return any(_may_leave(place, each) for each in parts)


def _passes(place: Place, loop: Any, conditions: list[tuple[Place, ast.If]]) -> int:
    """In how many passes of a loop the conditions of the update hold."""
    if isinstance(loop, ast.While) or any(_may_leave(place, each) for each in loop.body):
        raise _NotPlain
    if not conditions:
        return len(_counter(place, loop.iter))
    counter, counts = _counter_name(loop), _counter(place, loop.iter)
    if not isinstance(counts, (range, list)) or len(counts) > _MOST_TRIED:
        raise _NotPlain
    tests = []
    for where, condition in conditions:
        used = {each.id for each in within([condition.test], ast.Name)}
        if where is not place or counter not in used:
            raise _NotPlain
        code = compile(ast.Expression(condition.test), "<loop>", "eval")
        tests.append((code, place.branches(condition)[0] is condition.body))
    passes, names = 0, dict(place.names)
    for names[counter] in counts:
        passes += all(bool(eval(code, names)) is wanted for code, wanted in tests)
    return passes


def _counter_name(loop: ast.For) -> str:
    target: Any = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    return str(target.id)


def _counter(place: Place, iterable: Any) -> Any:
    """Something as long as what a loop goes through. If that counts, this holds the counts."""
    name = called_name(iterable)
    if name in _PROGRESS_BARS:
        return _counter(place, iterable.args[0])
    if name == "trange":
        return range(*map(place.evaluate, iterable.args))
    if name == "enumerate":
        starts = [*iterable.args[1:], *(each.value for each in iterable.keywords)]
        start = place.evaluate(starts[0]) if starts else 0
        return range(start, start + len(_counter(place, iterable.args[0])))
    return place.evaluate(iterable)
