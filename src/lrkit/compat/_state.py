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
# The arguments as they were at construction. They tell an edit of the code, which wins on resuming,
# from a change that the run made, which is restored.
SETTINGS = "recipe_settings"

# What torch or we keep for ourselves. None of it comes back from a state.
_INTERNAL = {
    *(VERSION, SETTINGS, "optimizer", "verbose", "lr_lambdas"),
    *("_last_lr", "_is_initial", "_get_lr_called_within_step"),
}


def saved(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot of those attributes that are data, without functions, models and optimizers."""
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
    """Refuse what is no state, or is from a later format."""
    if not isinstance(state, Mapping) or not isinstance(state.get(SETTINGS, {}), Mapping):
        raise ScheduleError(f"The state is {shown(state)}. Pass what state_dict() returned.")
    if units.whole(VERSION, state.get(VERSION, FORMAT_VERSION)) != FORMAT_VERSION:
        raise ScheduleError(f"{VERSION}={state[VERSION]} is from a newer lrkit. Upgrade lrkit.")


def entry(state: Mapping[str, Any], key: str) -> Any:
    """The value of a key that the state must have."""
    if key not in state:
        raise ScheduleError(
            f"The state has no {shown(key)}; its keys are {shown(list(state))}. Pass what this "
            "scheduler's state_dict() returned, not the whole checkpoint."
        )
    return state[key]


def saved_rates(state: Mapping[str, Any]) -> list[float]:
    """Each group's rate at the time of saving. The list is empty if the state does not say."""
    rates = state.get("_last_lr")
    if not isinstance(rates, list | tuple):
        return []
    # The original of EnCodec's polynomial turns complex past its end.
    return [float(units.number("_last_lr", getattr(rate, "real", rate))) for rate in rates]


def edits(state: Mapping[str, Any], settings: Mapping[str, Any], owner: type) -> dict[str, Any]:
    """The saved value of each argument that the code now gives differently.

    Args:
        state: What is being loaded.
        settings: The arguments that the scheduler was built with.
        owner: The scheduler's class.
    """
    old = state.get(SETTINGS)
    if old is None:
        # An original's state holds only the attributes as they were when it was saved. So a
        # change that the run itself made to an argument also counts as an edit.
        data = saved(state)
        old = {name: data[name] for name in _parameters(owner) if name in data}
    return {
        name: old[name] for name in settings if name in old and not _same(settings[name], old[name])
    }


def _parameters(owner: type) -> set[str]:
    constructors = (vars(each)["__init__"] for each in owner.__mro__ if "__init__" in vars(each))
    return {name for each in constructors for name in inspect.signature(each).parameters}
