"""What may have changed between a checkpoint and the code that loads it."""

import json
import math
from collections.abc import Sequence
from typing import TypeVar

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import KINDS
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.primitives import chain
from lrkit.training.state import State
from lrkit.training.targets import Target

T = TypeVar("T", bound=Target)


def differ(a: Sequence[float | None], b: Sequence[float | None]) -> tuple[float, float] | None:
    """The first pair of values that are not the same."""
    for one, other in zip(a, b, strict=False):
        if one is not None and other is not None and not math.isclose(one, other, rel_tol=1e-6):
            return one, other
    return None


def check(state: State, rates: Target, first_groups: int, nested: bool) -> None:
    """Refuse a state that cannot belong to this run."""
    if state.axis != rates.run.axis:
        raise ScheduleError(
            f"The state counts {shown(state.axis)}, but this run counts {rates.run.axis}. "
            f"Leave the state out, and call seek() with the {rates.run.axis} done so far."
        )
    if state.position < 0 and not nested:
        raise ScheduleError("position=-1 is from inside a SequentialLR. Load it through one.")
    # A group that was added during either run may still be missing from the other.
    saved, here = len(state.targets["lr"].bases), len(rates.groups)
    if here < state.first_groups or saved < first_groups:
        raise ScheduleError(
            f"The state is for {saved} parameter groups, but the optimizer has {here}. "
            "Build the groups as the saved run did, or start anew and call seek(position)."
        )


def restored(target: T, state: State) -> T:
    """The target with the state's bases, if the state has any for it."""
    if target.name not in state.targets:
        return target
    reference, bases, _ = state.targets[target.name]
    return target.rebased(target.largest(bases) if reference is None else reference, bases)


def overruled(code: Target, saved: Target, state: State) -> str | None:
    """The warning that is due if a value other than the rate was edited in the code."""
    if code.name not in state.targets or not differ(code.bases, state.targets[code.name].values):
        return None  # what is there came back with the optimizer or the model
    return edit(code, saved)


def jump(target: Target, state: State) -> str | None:
    """The warning that is due if the code's schedule does not go on from the saved value."""
    if target.name not in state.targets or state.position < 0:
        return None
    values = differ(state.targets[target.name].values, target.planned(state.position))
    if values is None:
        return None
    factor = state.history.factor if target.name == "lr" else 1
    at = state.position if state.axis == "updates" else f'"{state.position} {state.axis}"'
    old = (_old_schedule(state) if target.name == "lr" else None) or "old_schedule"
    return (
        f"{target.name} jumps from {values[0] * factor:g} to {values[1] * factor:g} at position "
        f"{state.position}, because the schedule or the run's length is not the checkpoint's. "
        "The code wins. To go on with no jump, write "
        f"lrkit.chain({old}.until({at}), lrkit.ramp(end=0)), with the end that you want."
    )


def _old_schedule(state: State) -> str | None:
    """The saved schedule as code, tied to the length that its run had."""
    try:
        written = json.loads(state.schedule)
        old = from_dict(written)
    except (ScheduleError, TypeError):  # custom, or not from lrkit
        return None
    length = state.steps if state.axis == "updates" else f"{state.steps} {state.axis}"
    own = written.get("length")
    if not state.steps or (own and units.length("length", own).unit != "%"):
        return repr(old)
    if not own and old._kind != "ramp" and "length" in KINDS[old._kind].parameters:
        return repr(from_dict(written | {"length": length}))
    return repr(chain(old, length=length))


def edit(code: Target, saved: Target) -> str | None:
    """The warning that is due if the saved bases overrule those in the code."""
    peaks = differ(code.bases, saved.bases) and differ(_peaks(code), _peaks(saved))
    return None if peaks is None else _edited(*peaks, code.name)


def edited_default(default: float | None, saved: Target, state: State) -> str | None:
    """Likewise where the optimizer was loaded first, and only its default still shows the code."""
    rates = differ([default], [state.default_lr])
    matters = state.default_lr in saved.bases and saved.curve.peak == saved.reference
    return _edited(*rates) if rates and matters else None


def _edited(code: float, saved: float, name: str = "lr") -> str:
    return (
        f"{name} is {code:g} in the code, but the run goes on from the checkpoint's "
        f"{saved:g}. To change it, give the schedule its own peak, as in cosine(peak={code:g})."
    )


def _peaks(target: Target) -> list[float | None]:
    return [(slot.curve.peak or 0.0) * slot.ratio if slot else None for slot in target.slots]
