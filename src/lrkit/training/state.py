"""A scheduler's saved state: our own format, and what torch's schedulers saved."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.training.plateau import History

FORMAT_VERSION = 1


class SavedTarget(NamedTuple):
    reference: float | None  # None: the largest base
    bases: list[float | None]
    values: list[float | None]  # at the saved position, to notice a jump


@dataclass(frozen=True)
class State:
    position: int  # -1 while waiting for its turn in a SequentialLR
    updates: int
    axis: str
    targets: dict[str, SavedTarget]
    history: History
    first_groups: int  # how many there were before any was added
    steps: int | None = None
    schedule: str = "null"  # JSON; "null" for a custom schedule
    default_lr: float | None = None  # to notice an edit in the code

    def to_dict(self) -> dict[str, Any]:
        """Flat, with fixed keys and builtin values, as distributed checkpoints need."""
        return {
            "format_version": FORMAT_VERSION,
            "position": self.position,
            "updates": self.updates,
            "axis": self.axis,
            "steps": self.steps,
            "schedule": self.schedule,
            "targets": json.dumps({name: each._asdict() for name, each in self.targets.items()}),
            "first_groups": self.first_groups,
            "default_lr": self.default_lr,
            "plateau_factor": self.history.factor,
            "plateau_best": self.history.best,
            "plateau_bad": self.history.bad,
            "plateau_cooldown": self.history.cooldown,
        }


def read(state: Any, groups: Sequence[Mapping[str, Any]]) -> State:
    """Check a state from lrkit, torch or transformers. `groups` are the optimizer's."""
    if not isinstance(state, Mapping):
        raise ScheduleError(f"The state is {shown(state)}. Pass what state_dict() returned.")
    try:
        return _ours(state) if "format_version" in state else _torch(state, groups)
    except KeyError as error:
        raise ScheduleError(
            f"The state has no {error}; its keys are {shown(list(state))}. "
            "Pass what a scheduler's state_dict() returned, not the whole checkpoint."
        ) from None
    except ScheduleError as error:
        raise ScheduleError(f"The state cannot be loaded: {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, RecursionError) as error:
        raise ScheduleError(f"The state is damaged ({error}). Load another checkpoint.") from None


def _optional(name: str, value: Any) -> float | None:
    return None if value is None else float(units.number(name, value))


def _rates(name: str, values: Any) -> list[float | None]:
    return [float(units.not_negative(name, value)) for value in values]


def _ours(state: Mapping[str, Any]) -> State:
    if units.whole("format_version", state["format_version"]) != FORMAT_VERSION:
        raise ScheduleError(
            f"format_version={state['format_version']} is from a newer lrkit. Upgrade lrkit."
        )
    targets = {
        name: SavedTarget(
            _optional("reference", saved["reference"]),
            [_optional("bases", base) for base in saved["bases"]],
            [_optional("values", value) for value in saved["values"]],
        )
        for name, saved in json.loads(state["targets"]).items()
    }
    _rates("bases", targets["lr"].bases)
    json.loads(state["schedule"])
    return State(
        position=units.whole("position", state["position"], least=-1),
        updates=units.whole("updates", state["updates"], least=-1),
        axis=str(state["axis"]),
        targets=targets,
        history=History(
            units.not_negative("plateau_factor", state["plateau_factor"]),
            _optional("plateau_best", state["plateau_best"]),
            units.whole("plateau_bad", state["plateau_bad"], least=0),
            units.whole("plateau_cooldown", state["plateau_cooldown"], least=0),
        ),
        first_groups=units.whole("first_groups", state["first_groups"]),
        steps=None if state["steps"] is None else units.whole("steps", state["steps"], least=0),
        schedule=state["schedule"],
        default_lr=_optional("default_lr", state["default_lr"]),
    )


def _torch(state: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]) -> State:
    """The position and the base rates of any of torch's schedulers; transformers uses LambdaLR."""
    first = state
    while "_schedulers" in first:  # SequentialLR or ChainedScheduler
        first = first["_schedulers"][0]
    position = units.whole(
        "last_epoch", (state if "last_epoch" in state else first)["last_epoch"], 0
    )
    last = _rates("_last_lr", state.get("_last_lr", ()))
    history = History()
    if "num_bad_epochs" in state:  # ReduceLROnPlateau has no bases, only the rates that it left
        bases = last or _rates("lr", [group["lr"] for group in groups])
        best = state["best"] if abs(state["best"]) < float("inf") else None
        history = History(1.0, best, int(state["num_bad_epochs"]), int(state["cooldown_counter"]))
    elif "_schedule_phases" in first:  # OneCycleLR's bases are its start; the groups hold its peak
        bases = _rates("max_lr", [group.get("max_lr", group["initial_lr"]) for group in groups])
    else:  # likewise CyclicLR's bases are its trough
        bases = _rates("base_lrs", first["max_lrs" if "max_lrs" in first else "base_lrs"])
    lr = SavedTarget(None, bases, last)
    return State(position, position, "updates", {"lr": lr}, history, len(bases))
