"""The wording of the warnings about a resume, and the code that they offer as a fix."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.curve import Curve, warmup_end
from lrkit.schedule.primitives import chain, hold
from lrkit.schedule.timeline import Timeline
from lrkit.training import editing, written
from lrkit.training.course import Course
from lrkit.training.onward import Onward
from lrkit.training.state import CUSTOM, State, schedule_as_json
from lrkit.training.track import PRECISION, RATE, Track, first_difference, make_track, same

_COMPARED_POSITIONS = 20


class Resumed(NamedTuple):
    """A run as it goes on from a saved state. The first of its tracks is the learning rate's."""

    tracks: tuple[Track, ...]
    saved: State
    run: Timeline
    course: Course


def jump_in(track: Track, saved: State) -> tuple[float, float] | None:
    """One group's value before and after the resume, if any group's has changed."""
    if track.name not in saved.tracks:
        return None
    return first_difference(saved.tracks[track.name].values, track.values(saved.position))


def jump(resumed: Resumed, track: Track, values: tuple[float, float]) -> str:
    """A value goes on from another level than the one that it had.

    Args:
        resumed: The run.
        track: The value, as it goes on.
        values: One group's value before and after.
    """
    saved = resumed.saved
    cause = "the schedule or the run's length has changed"
    if saved.steps and track.curve.steps and saved.steps != track.curve.steps:
        cause = f"the {_new_length(saved.steps, track.curve.steps, saved.axis)}"
    # After a change of course, the other values are fitted to what the rate does.
    rewritten = resumed.tracks[0] if resumed.course.changes else track
    advice = "To go on with no jump, build the scheduler as the saved run did."
    if fix := _without_jump(resumed, rewritten, rewritten, mends=track):
        advice = f"To go on with no jump, write {fix!r} as the schedule of {rewritten.name}."
    return (
        f"{_jumps(track, saved, values)} at position {_amount(saved.position, saved.axis)}, "
        f"because {cause}. It follows the new curve. {advice}"
    )


def overridden(resumed: Resumed, is_edited: bool) -> str:
    """A saved change of course overrides a new length, or the schedule if that `is_edited`."""
    (rates, *_), saved, run, course = resumed
    last, end = course.changes[-1], rates.curve.steps
    cause = "The schedule in the code has changed"
    if not is_edited:
        cause = f"The {_new_length(last.total, int(run.total or 0), saved.axis)}"
    effect = f"The run follows {last.schedule!r}"
    if last.ends_run and end is not None:
        effect += f", and ends at position {_amount(end, saved.axis)}"
        if saved.position >= end:
            effect = "The run has finished"
    if values := jump_in(rates, saved):
        effect += f", and {_jumps(rates, saved, values)}"

    advice = "To follow the code, leave the scheduler's state out and call seek(position)."
    with suppress(ScheduleError):  # such as a schedule that needs a length, in a run with none
        in_code = make_track(rates.declared, run, replace(course, changes=()))
        if fix := _without_jump(resumed, rates, in_code, mends=rates):
            advice = f"To go on from here, write {fix!r} as the schedule."
            if not values:
                rest = chain(*fix._args["parts"][1:])
                advice += (
                    f" Or call scheduler.switch({rest!r}) after the load, on this resume only."
                )
    return (
        f"{cause}, but the checkpoint holds a change of course at position "
        f"{_amount(last.position, saved.axis)}, which overrides that. {effect}. {advice}"
    )


def _new_length(old: int | None, new: int, axis: str) -> str:
    before = "" if old is None else f" from {_amount(old, axis)}"
    return f"run's length has changed{before} to {_amount(new, axis)}"


def _jumps(track: Track, saved: State, values: tuple[float, float]) -> str:
    factor = saved.history.factor if track.name == RATE else 1
    before, after = (value * factor for value in values)
    return f"{track.name} jumps from {before:g} to {after:g}"


def _without_jump(resumed: Resumed, track: Track, goal: Track, mends: Track) -> Schedule | None:
    """A schedule that goes on from the saved value. It is tried out, so it works when pasted.

    Args:
        resumed: The run.
        track: The value that the schedule is for.
        goal: What it is to get onto: that track, or the one that the code alone would give.
        mends: The value that must not jump.
    """
    _, saved, run, course = resumed
    level = _saved_level(track, saved)
    if level is None:
        return None
    may_decay, whole = _may_decay(resumed, goal), _as_one_schedule(resumed, goal)
    for past in _pasts(resumed, track.name, level):
        with suppress(ScheduleError):
            peak = make_track(replace(track.declared, schedule=past[0]), run, course).curve.peak
            onward = Onward(
                curve=goal.curve,
                schedule=whole,
                run=run,
                position=saved.position,
                value=level,
                may_decay=may_decay,
                peak=peak,
            )
            for parts, exact_from in onward.ways():
                fix = chain(*past, *parts)
                tried = _pasted(resumed, track, fix)
                if tried is None or not same(tried.curve(saved.position), level):
                    continue
                if mends is not track and jump_in(_beside(resumed, mends, tried), saved):
                    continue
                if exact_from is None or _agree(tried.curve, goal.curve, exact_from):
                    return fix
    return None


def _saved_level(track: Track, saved: State) -> float | None:
    """Where the shared curve stood, going by the first group that follows it."""
    values = saved.tracks[track.name].values if track.name in saved.tracks else ()
    for value, share in zip(values, track.shares, strict=False):
        if value is not None and share and share.curve is track.curve and share.ratio:
            return value / share.ratio
    return None


def _pasted(resumed: Resumed, track: Track, fix: Schedule) -> Track | None:
    """The value as it would be resumed with `fix` in the code, or None if that is an error."""
    _, saved, run, course = resumed
    declared = replace(track.declared, schedule=fix)
    try:
        make_track(declared, run, replace(course, changes=()))  # as it is built, before the load
        return make_track(declared, run, editing.resumed_course(course, fix, run, saved))
    except ScheduleError:
        return None


def _beside(resumed: Resumed, track: Track, rates: Track) -> Track:
    """Another value, as it would be resumed beside these rates."""
    return make_track(track.declared, resumed.run, resumed.course, rates)


def _agree(one: Curve, other: Curve, start: int) -> bool:
    positions = np.linspace(start, other.steps or 2 * start, _COMPARED_POSITIONS).round()
    return np.allclose(one(positions), other(positions), rtol=PRECISION, atol=0)


def _may_decay(resumed: Resumed, goal: Track) -> bool:
    """A run that has finished, is still warming up or has a new peak needs more than a decay."""
    _, saved, run, _ = resumed
    if saved.steps is not None and saved.position >= saved.steps:
        return False
    if goal.name == RATE and (old := _saved_schedule(saved)) is not None:
        with suppress(ScheduleError):
            curve = make_track(replace(goal.declared, schedule=old), run, saved.course).curve
            is_same_peak = same(curve.peak or 0.0, goal.curve.peak or 0.0)
            return is_same_peak and saved.position >= warmup_end(curve)
    return True


def _as_one_schedule(resumed: Resumed, goal: Track) -> Schedule | None:
    schedule: Schedule | None = goal.declared.schedule
    if goal.legs:
        schedule = written.as_schedule(goal, resumed.run, resumed.course)
    if schedule is None or schedule_as_json(schedule) == CUSTOM:  # a lambda cannot be printed
        return None
    return _with_length(schedule, goal.curve.steps, resumed.run.axis)


def _pasts(resumed: Resumed, name: str, level: float) -> Iterator[list[Schedule]]:
    """Ways to write the run so far: the saved schedule if it still means the same, or a level."""
    saved = resumed.saved
    position = _amount(saved.position, saved.axis)
    if name == RATE and (old := _saved_schedule(saved)) is not None:
        yield [old.until(position)]
    held = hold(level=float(f"{level:.9g}"))
    yield [held.until(position)]
    yield [held.until(position), held.until(0)]  # a change of course has moved on from that level


def _saved_schedule(saved: State) -> Schedule | None:
    """The saved schedule, tied to the length that its run had. A change of course does that too."""
    old = editing.saved_schedule(saved)
    if old is None or saved.course.changes:
        return old
    return _with_length(old, saved.steps, saved.axis)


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
