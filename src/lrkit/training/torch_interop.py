"""What torch's schedulers leave behind: their states, and their traces in an optimizer's groups."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from lrkit.schedule import units
from lrkit.stored.state import CUSTOM, NO_CUTS, RATE, PlateauState, SavedState, SavedValue, Values
from lrkit.training.cell import get_key, put_key
from lrkit.training.wrappers import Group, base_rate, members, unwrapped

_CYCLED_MOMENTUM = ("base_momentum", "max_momentum")
_CYCLE_KEYS = ("max_lr", "min_lr", *_CYCLED_MOMENTUM)


def base_of(group: Group) -> float:
    """The group's peak before any scheduler changed it. A cycle's `initial_lr` is its trough."""
    if "max_lr" in group and "initial_lr" in group:
        return float(units.not_negative("The optimizer's max_lr", group["max_lr"]))
    return base_rate(group)


def hides_its_peak(group: Group) -> bool:
    """Whether a `CyclicLR` has had the group. It leaves its trough there, but not its peak."""
    return "max_momentum" in group and "max_lr" not in group


def keep_peaks_of(scheduler: Any) -> None:
    """Put the peaks of a `CyclicLR` into the groups, where `OneCycleLR` keeps its own."""
    if peaks := getattr(scheduler, "max_lrs", None):
        for group, peak in zip(scheduler.optimizer.param_groups, peaks, strict=False):
            group["max_lr"] = peak


def has_torch_scheduler(optimizer: Any) -> bool:
    """Whether one of torch's schedulers was built on it. They mark the `step` that they wrap."""
    steps = (getattr(each, "step", None) for each in (optimizer, unwrapped(optimizer)))
    marks = ("_wrapped_by_lr_sched", "_with_counter")  # the second is torch 2.3's
    return any(hasattr(step, mark) for step in steps for mark in marks)


def has_stepped_under_torch(optimizer: Any) -> bool:
    """Whether it has made an update in this process since one of those was built."""
    marks = ("_opt_called", "_step_count")  # likewise
    everyone = optimizer, *members(optimizer)
    return any(getattr(each, mark, False) for each in everyone for mark in marks)


def has_state(optimizer: Any) -> bool:
    """Whether the optimizer keeps anything of earlier updates, such as a momentum."""
    entries = (
        entry for each in members(optimizer) for entry in getattr(each, "state", {}).values()
    )
    return any(
        isinstance(entry, dict) and any(v is not None for v in entry.values()) for entry in entries
    )


def would_have_state(optimizer: Any) -> bool:
    """Whether an update would have left a state, as it does in all but plain SGD."""
    return any(group.get("momentum", 1) for group in optimizer.param_groups)


def typed_default(optimizer: Any) -> float | None:
    """The optimizer's default rate, unless that is only the default of its class."""
    default = getattr(optimizer, "defaults", {}).get(RATE)
    parameter = _rate_parameter(unwrapped(optimizer).__class__)
    if default is None or parameter is None or parameter.default == float(default):
        return None
    return float(default)


@cache
def _rate_parameter(kind: type) -> inspect.Parameter | None:
    return inspect.signature(kind).parameters.get(RATE)


def clear_cycle(optimizer: Any) -> list[Group]:
    """Take a cycle's keys and its momentum out of the groups, and return what each group held."""
    taken: list[Group] = []
    for group in optimizer.param_groups:
        is_cycled = "initial_lr" in group and ("max_lr" in group or hides_its_peak(group))
        keys = [key for key in _CYCLE_KEYS if key in group and is_cycled]
        taken.append({key: group.pop(key) for key in keys})
        if keys:
            taken[-1]["initial_lr"] = group["initial_lr"]
            group["initial_lr"] = float(taken[-1].get("max_lr", group["initial_lr"]))
        if _CYCLED_MOMENTUM[0] in keys:
            key = "beta1" if "betas" in group else "momentum"
            put_key(group, key, get_key(optimizer.defaults, key))
    return taken


def put_back(optimizer: Any, taken: Sequence[Group]) -> None:
    """Give the groups back what `clear_cycle` took, since that cycle is still in use."""
    for group, keys in zip(optimizer.param_groups, taken, strict=False):
        group.update(keys)


def counts_observations(state: Mapping[str, Any]) -> bool:
    """Whether it is the state of a `ReduceLROnPlateau`, whose rates include its cuts."""
    return "num_bad_epochs" in state


def read_torch_state(state: Mapping[str, Any], groups: Sequence[Group]) -> SavedState:
    """The position and the base rates of any of torch's schedulers; transformers uses LambdaLR."""
    first = state
    while "_schedulers" in first:  # SequentialLR or ChainedScheduler
        first = first["_schedulers"][0]
    counter = state if "last_epoch" in state else first
    position = units.whole("last_epoch", counter["last_epoch"], least=0)
    last = _rates("_last_lr", state.get("_last_lr", ()))
    plateau = NO_CUTS
    in_code: Values = ()  # only plain bases are the rates that the code gave the optimizer
    if counts_observations(state):
        bases = last or _rates("lr", [group["lr"] for group in groups])
        best = float(state["best"]) if math.isfinite(state["best"]) else None
        bad, cooldown = int(state["num_bad_epochs"]), int(state["cooldown_counter"])
        plateau = PlateauState(1.0, best, bad, cooldown)
    elif "_schedule_phases" in first:  # OneCycleLR's bases are its start
        peaks = _rates("base_lrs", first["base_lrs"])
        bases = tuple(base_of(group) for group, _ in zip(groups, peaks, strict=False))
        in_code = bases
    elif "max_lrs" in first:  # likewise CyclicLR's bases are its trough
        bases = _rates("max_lrs", first["max_lrs"])
    else:
        bases = in_code = _rates("base_lrs", first["base_lrs"])
    return SavedState(
        position=position,
        updates=position,
        axis=units.UPDATES.name,
        values={RATE: SavedValue(None, bases, last, in_code)},
        first_groups=len(bases),
        steps=None,
        schedule=CUSTOM,
        plateau=plateau,
    )


def _rates(name: str, values: Any) -> Values:
    return tuple(float(units.not_negative(name, value)) for value in values)
