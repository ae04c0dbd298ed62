"""A scheduler that lrkit 0.1 pickled, in today's form: its arguments and its state."""

import json
from typing import Any

_OLD_ATTRIBUTES = frozenset(
    {
        *("optimizer", "_run", "_rates", "_others", "_plateau", "_history", "_position", "_calls"),
        *("_counts_updates", "_first_groups", "_in_code", "_loaded", "_guards", "_warned"),
        "_nested",
    }
)


class Fields:
    """Stands in for a class that is gone, and only holds what was pickled of it."""

    def __init__(self, *items: object) -> None:
        """A named tuple is pickled with its items as arguments. Nothing reads those."""


def converted(old: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """From an old scheduler's attributes: what is pickled today, and a subclass's attributes."""
    targets = [old["_rates"], *old["_others"]]
    ours = {
        "optimizer": old["optimizer"],
        "values": [_value(target) for target in targets],
        "sizes": _sizes(old["_run"]),
        "plateau": old["_plateau"],
        "guards": old["_guards"],
        "timer": None,
        "control": None,
        "turn": "sequence" if old.get("_nested") else "own",
        "state": _state(old, targets),
    }
    return ours, {name: value for name, value in old.items() if name not in _OLD_ATTRIBUTES}


def _value(target: Any) -> dict[str, Any]:
    by_index = {index: own for index, own in enumerate(target.owned) if own is not None}
    # A name that a group already has was matched then. The groups cannot be read yet.
    later = {key: own for key, own in target.own.items() if own not in by_index.values()}
    value = {
        "name": target.name,
        "schedule": target.schedule,
        "own": later | by_index,
        "names": (None,) * len(target.owned),
    }
    if hasattr(target, "attribute"):
        value.update(owner=target.owner, attribute=target.attribute)
    return value


def _sizes(run: Any) -> dict[str, Any]:
    sizes: dict[str, float] = {}
    if run.total is not None:
        sizes["steps" if run.axis == "updates" else run.axis] = int(run.total)
    for unit, updates in run.updates_per.items():
        if unit == "epochs":
            sizes["steps_per_epoch"] = float(updates)
        elif unit != "updates":
            sizes[f"{unit}_per_step"] = float(1 / updates)
    return sizes


def _state(old: dict[str, Any], targets: list[Any]) -> dict[str, Any]:
    """A state of version 1."""
    history = old["_history"]
    tracks = {
        target.name: {"reference": target.reference, "bases": target.bases, "values": []}
        for target in targets
    }
    return {
        "format_version": 1,
        "position": old["_position"],
        "updates": old["_position"] if old["_counts_updates"] else old["_calls"],
        "axis": old["_run"].axis,
        "steps": None,
        "schedule": "null",
        "targets": json.dumps(tracks),
        "first_groups": old["_first_groups"],
        "default_lr": None,
        "plateau_factor": history.factor,
        "plateau_best": history.best,
        "plateau_bad": history.bad,
        "plateau_cooldown": history.cooldown,
    }
