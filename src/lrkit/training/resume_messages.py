"""What is said about a resume."""

from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.primitives import chain, hold, ramp
from lrkit.schedule.timeline import Timeline
from lrkit.stored.state import RATE, SavedState
from lrkit.training.values import ScheduledValue

_LEVEL_DIGITS = 9


def jump(value: ScheduledValue, state: SavedState, before: float, after: float) -> str:
    """A value goes on from another level than the one that it had."""
    advice = _going_on(value, state, value.curve(value.curve.steps or state.position))
    cause = "the schedule or the run's length has changed"
    if state.steps and value.curve.steps and state.steps != value.curve.steps:
        old, new = (_amount(each, state.axis) for each in (state.steps, value.curve.steps))
        cause = f"the run's length has changed from {old} to {new}"
    return (
        f"{_jumps(value, state, before, after)}, because {cause}. It follows the new curve. "
        f"To go on with no jump, {advice}."
    )


def edited(value: ScheduledValue, state: SavedState, before: float, after: float) -> str:
    """The code gives a value another base than the saved run's code did."""
    return f"{_jumps(value, state, before, after)}, because the code now gives it another value."


def overridden(rates: ScheduledValue, state: SavedState, is_edited: bool) -> str:
    """A saved change of course would override a new length, or the schedule if it `is_edited`."""
    change = state.history.changes[-1]
    kind = "cool-down" if change.ends_run else "switch"
    return (
        f"The {'schedule' if is_edited else 'length of the run'} has changed in the code, but the "
        f"checkpoint holds a {kind} at position {_amount(change.position, state.axis)}, which "
        f"would override that. To finish the saved run, undo the edit. To go on from here, "
        f"{_going_on(rates, state, 0)}."
    )


def not_placed(updates: int | None) -> str:
    """The optimizer has trained, and nothing says how far its run had come."""
    made = f"made {updates} updates" if updates else "trained before"
    return (
        f"The optimizer has {made}, but the scheduler has no position, and would start anew. "
        "To go on with that run, load the scheduler's state too, or call "
        "scheduler.seek(position). To start anew, call scheduler.seek(0). Do so right after "
        "building the scheduler, which in Lightning is inside configure_optimizers."
    )


def not_on_curve(name: str, loaded: float, planned: float, position: int, axis: str) -> str:
    """The optimizer alone was loaded, and the curve does not give the value that it holds."""
    return (
        f"The optimizer was saved with {name}={loaded:g}, but at position "
        f"{_amount(position, axis)} the schedule gives {planned:g}. Check the position, which "
        f"counts {axis} and not epochs, or load the scheduler's state too. If the schedule is "
        "meant to differ, pass guards=False."
    )


def not_updates(position: int, cause: str) -> str:
    """The position in the state of one of torch's schedulers may count something else."""
    return (
        f"The state of torch's scheduler has last_epoch={position}, but {cause}. If it was stepped "
        "once per epoch, that is no count of updates. After loading it, call "
        "scheduler.seek(updates) to say where the run stands."
    )


def hidden_edit(name: str, cause: str) -> str:
    """The optimizer was loaded first, which has overwritten the values in the code."""
    return (
        f"{cause}, but it was loaded before the scheduler was built, so it is not certain what "
        f"{name} each group is meant to have. Set {name} where the optimizer is built, build the "
        "scheduler, and then load both."
    )


def base_is_lost(name: str, value: float) -> str:
    """Only the optimizer was loaded, before the scheduler could see the value in the code."""
    return (
        f"The optimizer was loaded with {name}={value:g}, which does not show what {name} was "
        "before it was scheduled. Build the scheduler before you load the optimizer, or load "
        "scheduler.state_dict() too, or give that schedule a peak=."
    )


def _jumps(value: ScheduledValue, state: SavedState, before: float, after: float) -> str:
    factor = state.plateau.factor if value.name == RATE else 1
    return (
        f"{value.name} jumps from {before * factor:g} to {after * factor:g} at position "
        f"{_amount(state.position, state.axis)}"
    )


def _going_on(value: ScheduledValue, state: SavedState, end: float) -> str:
    """How to write a schedule that keeps the past, and goes from the saved level to `end`."""
    level, old = _saved_level(value, state), state.saved_schedule() if value.name == RATE else None
    start = None
    if old is None or state.history.spreads:
        old, start = hold(level=_short(level)), _short(level)
    elif not state.history.changes:  # a change of course ties the past to its length by itself
        old = _with_length(old, state.steps, state.axis)
    onward = [ramp(start=start, end=_short(end))]
    if value.name == RATE and not level and not end:  # there is nothing left to decay from
        onward = [ramp("5%", start=start, end="50%"), ramp(end=0)]
    fix = chain(old.until(_amount(state.position, state.axis)), *onward)
    return f"write {fix!r} as the schedule of {value.name}, with any ramps that you like"


def _saved_level(value: ScheduledValue, state: SavedState) -> float:
    """Where the shared curve stood, going by the first group that follows it."""
    for saved, group in zip(state.values[value.name].values, value.groups, strict=False):
        if saved is not None and group and group.curve is value.curve and group.ratio:
            return saved / group.ratio
    return value.curve(state.position)


def _with_length(schedule: Schedule, steps: int | None, axis: str) -> Schedule:
    """The schedule as it is in a run of this length, whatever run it is put into."""
    own, kind = schedule._args.get("length"), KINDS[schedule._kind]
    if not steps or (own and units.length("length", own).unit != units.SHARE):
        return schedule
    length = _amount(steps, axis)
    # The length of a preset is that of the whole run. A ramp's shares would keep their meaning.
    if not own and kind.role == "preset" and "length" in kind.parameters:
        tied: Schedule = kind.make({**schedule._args, "length": length})
        return tied
    return chain(schedule, length=length)


def _short(level: float) -> float:
    return float(f"{level:.{_LEVEL_DIGITS}g}") or 0


def _amount(position: int, axis: str) -> int | str:
    """A position as a user would write it."""
    return Timeline(axis, None, {}).spelled(position)
