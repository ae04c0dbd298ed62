"""A recipe's saved state: its attributes by name, as in the original, and two keys of ours."""

import copy
import inspect
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units

FORMAT_VERSION = 1
VERSION = "recipe_format"
SETTINGS = "recipe_settings"  # as they were at construction, to tell which the run has changed

# What torch or we keep for ourselves. None of it comes back from a state.
_INTERNAL = {
    *(VERSION, SETTINGS, "optimizer", "verbose", "lr_lambdas"),
    *("_last_lr", "_is_initial", "_get_lr_called_within_step"),
}


def saved(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot of those attributes that are data. Code comes from the code."""
    return {
        name: _snapshot(value)
        for name, value in attributes.items()
        if name not in _INTERNAL and not name.startswith("_recipe_") and not _is_code(value)
    }


def _is_code(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return any(map(_is_code, value.values() if isinstance(value, dict) else value))
    return callable(value) or isinstance(value, Optimizer)


def _snapshot(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if type(value) is dict:
        return {_snapshot(key): _snapshot(item) for key, item in value.items()}
    if isinstance(value, np.generic):  # torch.load(weights_only=True) refuses NumPy's numbers
        return value.item()
    if isinstance(value, Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, np.ndarray | deque | set) else value


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def settings(attributes: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The named attributes that can be compared with those of a state."""
    chosen = saved({name: attributes[name] for name in names})
    return {name: value for name, value in chosen.items() if _is_plain(value)}


def _same(setting: Any, value: Any) -> bool:
    return _is_plain(value) and bool(setting == value)


def check(state: Any) -> None:
    if not isinstance(state, Mapping) or not isinstance(state.get(SETTINGS, {}), Mapping):
        raise ScheduleError(f"The state is {shown(state)}. Pass what state_dict() returned.")
    if units.whole(VERSION, state.get(VERSION, FORMAT_VERSION)) != FORMAT_VERSION:
        raise ScheduleError(f"{VERSION}={state[VERSION]} is from a newer lrkit. Upgrade lrkit.")


def entry(state: Mapping[str, Any], key: str) -> Any:
    if key not in state:
        raise ScheduleError(
            f"The state has no {shown(key)}; its keys are {shown(list(state))}. Pass what this "
            "scheduler's state_dict() returned, not the whole checkpoint."
        )
    return state[key]


def restored(
    state: Mapping[str, Any], ours: Mapping[str, Any], owner: type
) -> tuple[dict[str, Any], bool]:
    """The attributes that come from the state, and whether the code has edited a setting.

    A setting comes from the code, unless the code is unedited and the run itself had changed it.
    """
    data = saved(state)
    theirs = state.get(SETTINGS)
    if theirs is None:  # an original's state: any difference in an argument is taken for an edit
        theirs = dict(ours) | {name: data[name] for name in _parameters(owner) if name in data}
    edited = {name for name in ours if name in theirs and not _same(ours[name], theirs[name])}
    return {name: value for name, value in data.items() if name not in edited}, bool(edited)


def _parameters(owner: type) -> set[str]:
    constructors = (vars(each)["__init__"] for each in owner.__mro__ if "__init__" in vars(each))
    return {name for each in constructors for name in inspect.signature(each).parameters}
