"""Optimizers inside optimizers: a trainer's wrapper, SAM, Lookahead, or several in one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from torch.optim import Optimizer

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units

Group = dict[str, Any]


def check_optimizer(optimizer: Any) -> None:
    """Refuse what has no parameter groups."""
    if not getattr(optimizer, "param_groups", None):
        raise ScheduleError(f"optimizer={shown(optimizer)} is no optimizer. Pass one first.")


def base_rate(group: Group) -> float:
    """The group's rate before any scheduler changed it."""
    return float(units.not_negative("The optimizer's lr", group.get("initial_lr", group["lr"])))


def unwrapped(optimizer: Any) -> Any:
    """The optimizer inside Accelerate's or Lightning's wrapper, or else the optimizer itself."""
    while hasattr(inner := getattr(optimizer, "optimizer", None), "param_groups"):
        optimizer = inner
    return optimizer


def members(optimizer: Any) -> list[Any]:
    """The unwrapped optimizer, and then every optimizer that it holds, at any depth."""
    found = [unwrapped(optimizer)]
    for member in found:  # the list grows while it is walked
        for inner in _held_by(member):
            if not any(inner is known for known in found):
                found.append(inner)
    return found


def innermost(optimizer: Any) -> list[Any]:
    """The optimizers that change the weights. Their groups hold the rates that an update uses."""
    everyone = members(optimizer)
    return [member for member in everyone if not any(_held_by(member))] or everyone[-1:]


def _held_by(optimizer: Any) -> Iterator[Any]:
    for value in getattr(optimizer, "__dict__", {}).values():
        candidates: Iterable[Any] = [value]
        if isinstance(value, dict):
            candidates = value.values()
        elif isinstance(value, list | tuple):
            candidates = value
        yield from (each for each in candidates if isinstance(each, Optimizer))


def relink(holder: Any, groups: list[Group]) -> None:
    """Make `holder` share `groups` again, where it is left with older copies of them.

    A wrapper and the optimizer inside it share their group dicts. Loading a state into either one
    gives that one new dicts, and rates written to the wrapper then no longer reach the update.
    torch hands the very list of parameters on to the new dict, which tells the two for one group.
    """
    held = getattr(holder, "param_groups", None)
    if held is groups or not isinstance(held, list):
        return
    by_parameters = {id(group["params"]): group for group in groups}
    for index, old in enumerate(held):
        new = by_parameters.get(id(old["params"]), old)
        for key, value in old.items():
            new.setdefault(key, value)
        held[index] = new
    if list(map(id, held)) == list(map(id, groups)):
        with suppress(AttributeError):  # a property with no setter
            holder.param_groups = groups  # so that a group added later is shared too
