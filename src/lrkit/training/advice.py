"""The wording of the warnings about a resume, and the code that they offer as a fix."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.primitives import chain, hold, ramp
from lrkit.schedule.timeline import Timeline
from lrkit.training.course import Course
from lrkit.training.state import State
from lrkit.training.track import RATE, Track, make_track, same


def jump(track: Track, saved: State, values: tuple[float, float], fix: Schedule | None) -> str:
    """A value goes on from another level than the one that it had.

    Args:
        track: The value, as it goes on.
        saved: The state from before.
        values: One group's value before and after.
        fix: A schedule that has no jump, if one was found.
    """
    factor = saved.history.factor if track.name == RATE else 1
    before, after = (value * factor for value in values)
    cause = "the schedule or the run's length has changed"
    if saved.steps and track.curve.steps and saved.steps != track.curve.steps:
        length = f"{_amount(saved.steps, saved.axis)} to {_amount(track.curve.steps, saved.axis)}"
        cause = f"the run's length has changed from {length}"
    advice = "To go on with no jump, build the scheduler as the saved run did."
    if fix is not None:
        advice = f"To go on with no jump, write {fix!r}, with the end that you want."
    return (
        f"{track.name} jumps from {before:g} to {after:g} at position "
        f"{_amount(saved.position, saved.axis)}, because {cause}. "
        f"It follows the new curve. {advice}"
    )


def without_jump(track: Track, saved: State, run: Timeline, course: Course) -> Schedule | None:
    """A schedule that goes on from the saved value. It is tried out, so it works when pasted."""
    values = saved.tracks[track.name].values
    followers = [
        (value, share.ratio)
        for value, share in zip(values, track.shares, strict=False)
        if value is not None and share and share.curve is track.curve and share.ratio
    ]
    if not followers or course.changes:
        return None
    value, ratio = followers[0]
    rest = hold() if run.total is None else ramp(end=0)
    for past in _pasts(track.name, saved, value / ratio):
        with suppress(ScheduleError):
            fix = chain(past, rest)
            tried = make_track(replace(track.declared, schedule=fix), run, course)
            if same(tried.curve(saved.position) * ratio, value):
                return fix
    return None


def _pasts(name: str, saved: State, level: float) -> Iterator[Schedule]:
    """Ways to write the run so far: the saved schedule if it still means the same, or a level."""
    position = _amount(saved.position, saved.axis)
    if name == RATE and (old := _saved_schedule(saved)) is not None:
        yield old.until(position)
    yield hold(level=float(f"{level:.9g}")).until(position)


def _saved_schedule(saved: State) -> Schedule | None:
    """The saved schedule, tied to the length that its run had."""
    try:
        written = json.loads(saved.schedule)
        old = from_dict(written)
    except (ScheduleError, AttributeError):  # custom, or not from lrkit
        return None
    own = written.get("length")
    if not saved.steps or (own and units.length("length", own).unit != units.SHARE):
        return old
    length = _amount(saved.steps, saved.axis)
    # The length of a preset is that of the whole run. A ramp's shares would keep their meaning.
    if not own and KINDS[old._kind].role == "preset" and "length" in KINDS[old._kind].parameters:
        return from_dict(written | {"length": length})
    return chain(old, length=length)


def _amount(position: int, axis: str) -> int | str:
    """A position as a user would write it."""
    return Timeline(axis, None, {}).spelled(position)


def edited(name: str, in_code: float, saved: float) -> str:
    """The checkpoint's base overrules the one in the code."""
    return (
        f"{name} is {in_code:g} in the code, but the run goes on from the checkpoint's "
        f"{saved:g}. To change it, give the schedule its own peak, as in cosine(peak={in_code:g})."
    )


def not_the_optimizers(name: str, values: tuple[float, float], position: int, axis: str) -> str:
    """Only the optimizer was loaded, and the curve does not give the values that it holds."""
    loaded, planned = values
    if not position:
        return (
            f"The optimizer comes from a run in which {name} was {loaded:g}, but the schedule "
            f"starts anew at {planned:g}. To go on with that run, load the scheduler's state too, "
            "or call scheduler.seek(position). To start anew, call scheduler.seek(0); and for "
            "another rate than that run's, give the schedule its own peak=."
        )
    return (
        f"The optimizer was saved with {name}={loaded:g}, but at position "
        f"{_amount(position, axis)} the schedule gives {planned:g}, and the run goes on with that. "
        "Check the position and the schedule, or save and load scheduler.state_dict() too."
    )


def base_is_lost(name: str, value: float) -> str:
    """Only the optimizer was loaded, before the scheduler could see the value in the code."""
    return (
        f"The optimizer was loaded with {name}={value:g}, which does not show what {name} was "
        "before it was scheduled. Build the scheduler before you load the optimizer, or load "
        "scheduler.state_dict() too."
    )


def peak_of_a_smaller_group(peak: float, largest: float) -> str:
    """It is not clear which group the schedule's own peak is meant for."""
    return (
        f"The schedule's peak, {peak:g}, is the rate of one parameter group, but a peak goes to "
        f"the largest group, whose rate is {largest:g}. So every rate is {largest / peak:.3g} "
        "times lower than in the optimizer. To keep those rates, build the optimizer with "
        f"lr={peak:g} as its default, or leave the peak out of the schedule."
    )
