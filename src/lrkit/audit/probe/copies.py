"""A copy of any scheduler that can be stepped without touching the original or its optimizer."""

from __future__ import annotations

import copy
import gc
import io
import logging
import sys
from collections import deque
from types import CellType, FunctionType, ModuleType
from typing import Any

# A scheduler is small. What it can reach beyond these limits is data, which the copy shares.
MOST_OBJECTS = 100_000
LONGEST_COPIED = 10_000  # entries of a container, or bytes of a tensor

_PLAIN = (bool, int, float, str, type(None))
_CONTAINERS = (list, tuple, dict, set)


class CannotCopy(Exception):
    """The scheduler holds something that can be neither copied nor shared."""


class StandIn:
    """Takes an optimizer's place in a copy. It has the groups' settings, and no weights."""

    step_was_skipped = False  # Accelerate's wrapper of a scheduler asks

    def __init__(self, optimizer: Any, groups: list[dict[str, Any]]) -> None:
        vars(self).update((k, v) for k, v in vars(optimizer).items() if isinstance(v, _PLAIN))
        self.param_groups = groups
        self.defaults = dict(getattr(optimizer, "defaults", {}))
        self.state: dict[Any, Any] = {}
        self.used: list[Any] | None = None

    def step(self, *args: Any, **keywords: Any) -> None:
        """Some schedulers, such as the Annotated Transformer's, make the update themselves."""
        self.used = [group["lr"] for group in self.param_groups]

    def zero_grad(self, *args: Any, **keywords: Any) -> None:
        """There are no gradients to clear."""


def is_optimizer(value: Any) -> bool:
    """Whether it is one of torch's optimizers, or a wrapper that passes for one."""
    optim = sys.modules.get("torch.optim")
    is_torchs = optim is not None and issubclass(type(value), optim.Optimizer)
    return is_torchs or isinstance(attributes(value).get("param_groups"), list)


def attributes(value: Any) -> dict[str, Any]:
    """An object's own attributes. Unlike `getattr`, this runs none of its code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


class Copy:
    """A scheduler's copy.

    Attributes:
        scheduler: The copy itself.
        groups: The copies of the parameter groups that it writes to.
        stand_ins: What it has in place of optimizers.
    """

    def __init__(self, scheduler: Any) -> None:
        self.groups: list[dict[str, Any]] = []
        self.stand_ins: list[StandIn] = []
        # deepcopy takes whatever it finds here, under an object's id, as that object's copy.
        self._memo: dict[int, Any] = {}
        self._closures: list[tuple[CellType, CellType]] = []
        self._survey(scheduler)
        try:
            self.scheduler = copy.deepcopy(scheduler, self._memo)
            for original, cell in self._closures:
                cell.cell_contents = copy.deepcopy(original.cell_contents, self._memo)
        except Exception as error:
            raise CannotCopy(f"{type(error).__name__}: {error}") from error

    def _survey(self, scheduler: Any) -> None:
        """Decide whether each thing that the scheduler reaches is copied, shared or replaced."""
        seen = {id(scheduler)}
        waiting = deque(_parts(scheduler))
        while waiting:
            value = waiting.popleft()
            if id(value) in seen or isinstance(value, _PLAIN):
                continue
            seen.add(id(value))
            if len(seen) > MOST_OBJECTS:
                raise CannotCopy(f"it holds more than {MOST_OBJECTS} objects")
            if isinstance(value, dict) and {"params", "lr"} <= value.keys():
                self._group(value)
            elif _is_shared(value):
                self._memo[id(value)] = value
            elif is_optimizer(value):
                self._stand_in(value)
            elif isinstance(value, FunctionType):
                waiting += self._function(value)
            else:
                waiting += _parts(value)

    def _group(self, group: dict[str, Any]) -> dict[str, Any]:
        if id(group) not in self._memo:
            settings = {key: _number(value) for key, value in group.items()}
            self._memo[id(group)] = {**settings, "params": []}
            self.groups.append(self._memo[id(group)])
        copied: dict[str, Any] = self._memo[id(group)]
        return copied

    def _stand_in(self, optimizer: Any) -> None:
        stand_in = StandIn(optimizer, [self._group(group) for group in optimizer.param_groups])
        self._memo[id(optimizer)] = stand_in
        self.stand_ins.append(stand_in)

    def _function(self, function: FunctionType) -> list[Any]:
        """deepcopy would share a function, but one with a closure may count its own calls."""
        if not function.__closure__:
            return []
        cells, contents = [], []
        for original in function.__closure__:
            if id(original) not in self._memo:
                self._memo[id(original)] = CellType()
                if held := gc.get_referents(original):  # a cell may be empty
                    self._closures.append((original, self._memo[id(original)]))
                    contents += held
            cells.append(self._memo[id(original)])
        copied = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
        )
        copied.__kwdefaults__ = function.__kwdefaults__
        self._memo[id(function)] = copied
        return contents


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return list(value)  # in their order, which may be that of the groups
    own = attributes(value)
    return [*own.values(), *(part for part in gc.get_referents(value) if part is not own)]


def _number(value: Any) -> Any:
    """A group's setting, with a tensor turned into a float of its own."""
    return float(value) if hasattr(value, "numel") and value.numel() == 1 else value


def _is_shared(value: Any) -> bool:
    """Whether it is part of the training, and no part of the scheduler's state."""
    if isinstance(value, (type, ModuleType, io.IOBase, logging.Logger)):
        return True
    if isinstance(value, _CONTAINERS):
        return len(value) > LONGEST_COPIED
    torch = sys.modules.get("torch")
    if torch is None or is_optimizer(value):
        return False
    if isinstance(value, torch.Tensor):
        return bool(value.requires_grad or value.untyped_storage().nbytes() > LONGEST_COPIED)
    data = torch.utils.data
    if isinstance(value, (torch.nn.Module, data.DataLoader, data.Dataset)):
        return True
    return holds_a_model(value)


def holds_a_model(value: Any) -> bool:
    """Whether it is something like a trainer."""
    module = sys.modules["torch"].nn.Module
    return any(issubclass(type(part), module) for part in attributes(value).values())
