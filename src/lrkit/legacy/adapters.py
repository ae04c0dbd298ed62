"""What lrkit 0.1 stored of an adapter's scheduler, beyond what any scheduler holds."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

_DROPPED = frozenset(
    {
        *("_options", "given", "_axis", "_witness", "_placed", "_torch_steps_per_update"),
        *("progress", "tokens_before", "held", "_given", "_counted", "_skips", "monitor", "manual"),
    }
)


def converted(pickled: dict[str, Any]) -> dict[str, Any]:
    """The attributes under today's names. Those of a newer pickle are returned as they are."""
    given = pickled.get("_options", pickled.get("_given"))
    if given is None:
        return pickled
    return {name: each for name, each in pickled.items() if name not in _DROPPED} | {"given": given}


def state_from_notes(notes: Mapping[str, Any], updates: int, index: int) -> dict[str, Any]:
    """The data of an `AdapterState`, from the notes that each adapter kept in its own way."""
    kept = ("stages", "observation_due", "monitors_training")
    state = {name: notes[name] for name in kept if name in notes}
    state.update(attempts=updates, is_apart=notes.get("waited") is True or "apart" in notes)
    if "plan" not in notes:
        return state
    size, max_epochs, max_steps = notes["plan"]
    size = size and Fraction(size)
    promised, step_size, uncounted, peers = size, Fraction(1), Fraction(0), 0
    epoch, made = 0, Fraction(0)  # the current epoch, and its updates so far
    if "settings" in notes:  # Accelerate
        epoch, made = notes["epoch"], Fraction(notes["updates_in_epoch"])
        if notes["measured"]:
            promised = Fraction(math.ceil(notes["settings"][0] / notes["settings"][1]))
        if notes.get("extra_comes_first"):
            state["lead"] = max(notes["extra"], notes["last_extra"] or 0)
            size = promised = promised + state["lead"]
    elif "epochs" in notes:  # transformers
        _, _, epoch, first_step, uncounted = notes["epochs"]
        made = Fraction(max(updates - first_step, 0))
    elif "place" in notes:  # Lightning
        epoch = notes["place"][0]
        if measured := notes.get("measured"):
            promised, paces = None, [Fraction(pace) for pace in measured[2]]
            if index < len(paces):
                step_size = Fraction(measured[3]) * paces[index] / sum(paces)
                peers = len(paces) - 1
    last = {
        "max_epochs": _ratio(max_epochs),
        "epoch": epoch,
        # Lightning's share is not known in updates, so the next progress restarts the count.
        "in_epoch": _ratio(1 if "place" in notes else max(made - 1, Fraction(0)) / (promised or 1)),
        "epoch_size": _ratio(promised),
        "uncounted_epochs": _ratio(uncounted),
        "max_steps": max_steps,
        "step_size": _ratio(Fraction(1, peers + 1)),
        "peers": peers,
    }
    state["tracker"] = {
        "last": last,
        "updates": updates - (made > 0),
        "length": notes["steps"],
        "epoch_size": _ratio(size),
        "step_size": _ratio(step_size),
        "epoch_start": None if "place" in notes or "lead" in state else updates - int(made),
        "is_counted": promised != size,
    }
    return state


def _ratio(number: Any) -> tuple[int, int] | None:
    return None if number is None else Fraction(number).as_integer_ratio()
