"""`reconcile`: what a run follows, given its code and whatever was loaded.

Loading the scheduler, loading the optimizer, `drive`, `seek` and a new length each change one of
its inputs, and it is a pure function. So the order in which they happen cannot matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from lrkit.errors import ScheduleError, shown
from lrkit.schedule.timeline import Timeline
from lrkit.training import advice, editing
from lrkit.training.course import Course, with_update_size
from lrkit.training.plateau import Plateau, factor_of_cuts
from lrkit.training.state import SavedTrack, State
from lrkit.training.track import (
    RATE,
    Declared,
    Track,
    Values,
    first_difference,
    make_track,
    own_peak,
    same,
)

_BASE_DIGITS = 12  # a base that is worked out backwards is rounded, to give what was typed


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the code says.

    Attributes:
        run: The run's axis and length.
        values: The scheduled values. The learning rate is the first.
        plateau: The plateau rule.
    """

    run: Timeline
    values: tuple[Declared, ...]
    plateau: Plateau | None = None


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """What an optimizer's groups held after a load. None stands for a group that was not loaded.

    Attributes:
        bases: Each group's `initial_lr`.
        values: The scheduled values by name, with any `lr_scale` taken out.
        came_first: Whether the load came before the scheduler, which so never saw the values
            in the code.
        typed_rate: In that case, the optimizer's default rate if the code has plainly set it.
    """

    bases: Values
    values: Mapping[str, Values]
    came_first: bool = False
    typed_rate: float | None = None


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What has been loaded since the last update.

    Attributes:
        saved: A scheduler's state.
        loaded: An optimizer's state.
        position: Where the run that saved the optimizer is taken to have stood, if anywhere.
    """

    saved: State | None = None
    loaded: Loaded | None = None
    position: int | None = None


@dataclass(frozen=True)
class Outcome:
    """What the run follows.

    Attributes:
        tracks: The scheduled values, in the order of `Setup.values`.
        course: The course, with any change that an edit of the code has made.
        factor: The factor of plateau cuts that only the loaded rates show, if any.
        warnings: Warnings that are due now.
        late_warnings: Warnings that are due if training goes on and no more is loaded.
    """

    tracks: tuple[Track, ...]
    course: Course
    factor: float | None = None
    warnings: list[str] = field(default_factory=list)
    late_warnings: list[str] = field(default_factory=list)


def reconcile(setup: Setup, course: Course, evidence: Evidence) -> Outcome:
    """The schedules come from the code, and the bases from what was loaded."""
    saved, loaded = evidence.saved, evidence.loaded
    setup = replace(setup, run=with_update_size(setup.run, course.update_size))
    # What does not fit only at the speed of the moment is the deadline's concern.
    is_measured = course.update_size not in (None, 1)
    if saved is not None and RATE in saved.tracks:
        course = editing.resumed_course(course, setup.values[0].schedule, setup.run, saved)
        factor = None
        if cut := _with_cuts_apart(saved, setup, course):
            saved, factor = cut, cut.history.factor
        outcome = Outcome(_tracks(setup, course, saved), course, factor)
    elif loaded is not None:
        outcome = _from_optimizer(setup, course, loaded, evidence)
    else:
        outcome = Outcome(_tracks(setup, course, saved), course)
        outcome.warnings.extend(_doubts_about_peak(setup, outcome.tracks[0]))
    for declared, track in zip(setup.values, outcome.tracks, strict=True):
        if not is_measured:
            outcome.warnings.extend(track.doubts)
        if saved is not None and track.name in saved.tracks:
            outcome.warnings.extend(_edits(declared, track, saved, loaded, setup.run, course))
    if saved is not None and saved.position >= 0:
        outcome.warnings.extend(_breaks(advice.Resumed(outcome.tracks, saved, setup.run, course)))
    return outcome


def check(state: State, setup: Setup, groups: int, nested: bool) -> None:
    """Refuse a state that cannot belong to this run, whose optimizer has so many `groups`."""
    if state.axis != setup.run.axis:
        raise ScheduleError(
            f"The state counts {shown(state.axis)}, but this run counts {setup.run.axis}. "
            f"Leave the state out, and call seek() with the {setup.run.axis} done so far."
        )
    if state.position < 0 and not nested:
        raise ScheduleError("position=-1 is from inside a SequentialLR. Load it through one.")
    # A group that was added during either run may still be missing from the other.
    saved = len(state.tracks[RATE].bases)
    if groups < state.first_groups or saved < setup.values[0].first_groups:
        raise ScheduleError(
            f"The state is for {saved} parameter groups, but the optimizer has {groups}. "
            "Build the groups as the saved run did, or start anew and call seek(position)."
        )


def _doubts_about_peak(setup: Setup, rates: Track) -> Iterator[str]:
    peak, declared = rates.curve.peak, setup.values[0]
    if peak and declared.reference is None and not same(peak, rates.reference):
        smaller = [base for base in declared.shared_bases() if base < rates.reference]
        if any(same(base, peak) for base in smaller):
            yield advice.peak_of_a_smaller_group(peak, rates.reference)


# With the scheduler's state.


def _tracks(setup: Setup, course: Course, saved: State | None) -> tuple[Track, ...]:
    first, *others = (_restored(declared, saved) for declared in setup.values)
    rates = make_track(first, setup.run, course)
    return (rates, *(make_track(declared, setup.run, course, rates) for declared in others))


def _restored(declared: Declared, saved: State | None) -> Declared:
    if saved is None or declared.name not in saved.tracks:
        return declared
    reference, bases, _ = saved.tracks[declared.name]
    return replace(declared.rebased(bases, reference), first_groups=saved.first_groups)


def _with_cuts_apart(saved: State, setup: Setup, course: Course) -> State | None:
    """The state of torch's plateau rule as ours would have saved it, if that rule had made cuts."""
    if not saved.is_torchs_plateau or setup.plateau is None:
        return None
    in_code, rates = make_track(setup.values[0], setup.run, course), saved.tracks[RATE].bases
    pairs = zip(in_code.peaks(), rates, in_code.declared.bases, strict=False)
    groups = [(peak or 0.0, rate or 0.0, base or 0.0) for peak, rate, base in pairs]
    top, top_rate, _ = max(groups)
    if not 0 < top_rate < top or same(top_rate, top):
        return None
    factor = factor_of_cuts(setup.plateau, top_rate / top) or top_rate / top
    # torch's min_lr stops the cuts of a small group sooner, which then keeps its higher share.
    bases = [
        base * rate / (peak * factor) if peak and not same(peak * factor, rate) else base
        for peak, rate, base in groups
    ]
    values = tuple(rate / factor for _, rate, _ in groups)
    track = SavedTrack(in_code.reference, (*bases, *rates[len(bases) :]), values)
    return replace(saved, tracks={RATE: track}, history=replace(saved.history, factor=factor))


def _edits(
    declared: Declared,
    track: Track,
    saved: State,
    loaded: Loaded | None,
    run: Timeline,
    course: Course,
) -> Iterator[str]:
    """The warning that is due if the saved bases overrule those in the code."""
    if saved.is_torchs_plateau and saved.history.factor < 1:
        return  # its bases were worked out from the code's
    if loaded is not None and loaded.came_first and track.name in loaded.values:
        # Only the optimizer's default still shows what the code says.
        defaults = first_difference((declared.default,), (saved.default_lr,))
        is_peak = saved.default_lr in track.declared.bases and own_peak(declared, run) is None
        if track.name == RATE and defaults and is_peak:
            yield advice.edited(RATE, *defaults)
    elif track.name == RATE or first_difference(declared.bases, saved.tracks[track.name].values):
        # Otherwise the value that was found came back with the model, and is not the code's.
        yield from _overruled(declared, track, run, course)


def _overruled(declared: Declared, track: Track, run: Timeline, course: Course) -> Iterator[str]:
    first = min(declared.first_groups, track.declared.first_groups)
    if not first_difference(declared.bases[:first], track.declared.bases):
        return
    in_code = make_track(declared, run, replace(course, changes=()))
    if peaks := first_difference(in_code.peaks()[:first], track.peaks()):
        yield advice.edited(track.name, *peaks)


def _breaks(resumed: advice.Resumed) -> Iterator[str]:
    """The warnings that are due if the run does not follow its code, or does so with a jump."""
    tracks, saved, run, course = resumed
    is_as_saved = bool(course.changes) and course.changes == saved.course.changes
    if is_as_saved and RATE in saved.tracks:
        is_edited = editing.is_edited(tracks[0].declared.schedule, saved)
        if is_edited or editing.is_length_overridden(
            course.changes[-1], tracks[0].curve.steps, run
        ):
            yield advice.overridden(resumed, is_edited)
            return
    for track in tracks:
        if values := advice.jump_in(track, saved):
            yield advice.jump(resumed, track, values)
            if course.changes:
                return  # one change of the rate's schedule mends them all


# With the optimizer's state alone. It holds each value as it was scheduled, and the rates' bases.
# What it lacks is found by comparing those values with the curve's.


def _from_optimizer(setup: Setup, course: Course, loaded: Loaded, evidence: Evidence) -> Outcome:
    run, position = setup.run, evidence.position
    rates, factor = _loaded_rates(setup, course, loaded, position)
    tracks = [rates]
    said = list(_overruled(setup.values[0], rates, run, course))
    said += _edited_default(rates, loaded, run)

    for declared in setup.values[1:]:
        track = make_track(_restored(declared, evidence.saved), run, course, rates)
        if loaded.came_first and position and track.name in loaded.values:
            solved = _with_solved_bases(track, position, run, course, rates)
            if solved is None:
                said.append(advice.base_is_lost(track.name, track.reference))
            track = solved or track
        tracks.append(track)

    if position is not None:
        for track in tracks:
            held = loaded.values.get(track.name, ())
            cuts = (factor or 1.0) if track is rates else 1.0
            if values := _mismatch(track, held, position, cuts, run):
                said.append(advice.not_the_optimizers(track.name, values, position, run.axis))
                break
    return Outcome(tuple(tracks), course, factor, late_warnings=[" ".join(said)] if said else [])


def _loaded_rates(
    setup: Setup, course: Course, loaded: Loaded, position: int | None
) -> tuple[Track, float | None]:
    """The track, and the factor of any plateau cuts, that best explain the loaded rates."""
    declared, run = setup.values[0], setup.run
    bases = [
        known if base is None else base
        for base, known in zip(loaded.bases, declared.bases, strict=False)
    ]
    if first_difference(tuple(bases), declared.bases):
        declared = declared.rebased(bases)
    plain = make_track(declared, run, course)
    if position is None:
        return plain, None
    held = loaded.values[RATE]
    for start in _with_groups_added_later(plain.declared):
        try:
            track = make_track(start, run, course)
        except ScheduleError:  # such as an end above that smaller peak
            continue
        for factor in (1.0, *_cut_factors(setup.plateau, track, held, position, run)):
            if not _mismatch(track, held, position, factor, run):
                return track, factor
    return plain, None


def _with_groups_added_later(declared: Declared) -> Iterator[Declared]:
    """The value itself, and then as it was in runs that began without its largest groups."""
    yield declared
    largest = max(declared.shared_bases())
    for count in range(declared.first_groups - 1, 0, -1):
        fewer = replace(declared, first_groups=count, reference=None)
        if 0 < max(fewer.shared_bases(), default=0) < largest:
            largest = max(fewer.shared_bases())
            yield fewer


def _cut_factors(
    plateau: Plateau | None, track: Track, held: Values, position: int, run: Timeline
) -> Iterator[float]:
    if plateau is None:
        return
    for near in _near(position, run):
        pairs = zip(held, track.values(near), strict=False)
        ratio = next((value / planned for value, planned in pairs if value and planned), 1.0)
        if (factor := factor_of_cuts(plateau, ratio)) is not None:
            yield factor


def _near(position: int, run: Timeline) -> Sequence[int]:
    """An optimizer may have been saved just before the scheduler stepped, or just after."""
    if run.axis not in run.updates_per or not position:
        return [position]
    update = math.ceil(1 / run.updates_per[run.axis])
    return [position, max(position - update, 0), position + update]


def _mismatch(
    track: Track, held: Values, position: int, factor: float, run: Timeline
) -> tuple[float, float] | None:
    """One group's loaded and planned value, unless the curve gives the loaded ones about here."""
    differences = [
        first_difference(held, track.values(near, factor)) for near in _near(position, run)
    ]
    return differences[0] if all(differences) else None


def _edited_default(rates: Track, loaded: Loaded, run: Timeline) -> Iterator[str]:
    """The warning that is due if the code's one rate is not the checkpoint's one rate."""
    bases = set(rates.declared.bases)
    if loaded.typed_rate is None or len(bases) > 1 or own_peak(rates.declared, run) is not None:
        return
    if not same(loaded.typed_rate, rates.reference):
        yield advice.edited(RATE, loaded.typed_rate, rates.reference)


def _with_solved_bases(
    track: Track, position: int, run: Timeline, course: Course, rates: Track
) -> Track | None:
    """`track` took scheduled values for its bases. Find the bases that give those values."""
    declared, value, default = track.declared, track.reference, track.declared.default

    def scaled(start: Declared, reference: float) -> Track:
        ratio = reference / max(start.shared_bases())
        bases = [base and float(f"{base * ratio:.{_BASE_DIGITS}g}") for base in start.bases]
        return make_track(start.rebased(bases), run, course, rates)

    if not value:
        return None if default else track
    if own_peak(declared, run) is not None or same(value, default or 0.0):
        return track
    for start in _with_groups_added_later(declared) if default else ():
        with suppress(ScheduleError):
            in_code = scaled(start, default or 0.0)
            if not _mismatch(in_code, declared.bases, position, 1.0, run):
                return in_code
    with suppress(ScheduleError):
        # At any one position, a curve is a straight line in its peak.
        full, half = track.curve(position), scaled(declared, value / 2).curve(position)
        if not same(full, half):
            return scaled(declared, value + (value - full) * (value / 2) / (full - half))
    return None
