"""`resolve`: what a run follows. The code says what to run, and the checkpoint says where.

Loading the scheduler, loading the optimizer, `drive`, `seek` and a new length each change one of
its inputs, and it is a pure function. So the order in which they happen cannot matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import zip_longest
from typing import NamedTuple

from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.frame import Slip
from lrkit.schedule.inspect import states_peak
from lrkit.schedule.timeline import Timeline
from lrkit.schedule.units import EPOCHS, UPDATES
from lrkit.stored.state import (
    RATE,
    Change,
    EpochBoundary,
    History,
    RunSize,
    SavedState,
    SavedValue,
    Spread,
    schedule_as_json,
)
from lrkit.training import resume_messages as say
from lrkit.training.arguments import Arguments, Resolved
from lrkit.training.history import epochs_at, placed_changes, split_at, with_boundary, with_change
from lrkit.training.peaks import looks_typed, which_peak
from lrkit.training.pending import OptimizerState, PendingResume, StateSource
from lrkit.training.plateau import factor_of_cuts
from lrkit.training.resume_optimizer import from_optimizer, off_curve
from lrkit.training.spreading import size_of, with_spread
from lrkit.training.values import (
    ScheduledValue,
    ValueSpec,
    first_difference,
    reference_base,
    same,
    scheduled,
    scheduled_values,
    settled_from,
)

# A scheduler that is stepped once per epoch has made fewer than one step in so many updates.
_SHORTEST_EPOCH, _FEWEST_UPDATES = 2, 10


class Inputs(NamedTuple):
    """All that the curves depend on."""

    arguments: Arguments
    history: History
    pending: PendingResume | None


def resolve(
    arguments: Arguments,
    history: History,
    pending: PendingResume | None,
    earlier: Resolved | None = None,
) -> Resolved:
    """The curves, and whatever has to be said of them.

    Args:
        arguments: What the code says.
        history: The run's history.
        pending: What has been loaded.
        earlier: The last result. It only saves time, since most resumes change no curve.
    """
    run = _real_run(arguments, history)
    if pending and pending.state:
        resolved = _from_state(arguments, history, pending, pending.state, earlier)
    elif pending and pending.optimizer:
        resolved = from_optimizer(arguments, run, history, pending.optimizer, pending.position)
    else:
        resolved = Resolved(_values(arguments.specs, run, history, earlier), run, history)
    values, slips, warnings = resolved.values, [], []
    # What does not fit only at the speed of the moment is the clock's concern.
    for message in (each for value in values for each in value.warnings):
        if isinstance(message, Slip) and arguments.guards:
            slips.append(f"{message} If this is meant, pass guards=False.")
        elif history.update_size in (None, 1) and not resolved.open_questions:
            warnings.append(message)
    questions = [text for value in values for text in value.spec.questions.values()]
    return replace(
        resolved,
        warnings=[*warnings, *resolved.warnings],
        errors=[*slips, *resolved.errors],
        open_questions=[*resolved.open_questions, *questions],
    )


def _values(
    specs: Sequence[ValueSpec], run: Timeline, history: History, earlier: Resolved | None
) -> tuple[ScheduledValue, ...]:
    if earlier and earlier.is_made_of(specs, run, history):
        return earlier.values
    return scheduled_values(specs, run, history)


def _real_run(arguments: Arguments, history: History) -> Timeline:
    """The run. Of a length in epochs, those that are done count with the size that they had."""
    run, sizes = arguments.run, arguments.sizes
    if not history.boundaries or run.total is None or "epochs" not in sizes or "steps" in sizes:
        return run
    last, per_epoch = history.boundaries[-1], run.updates_per[EPOCHS.name]
    left = max(math.ceil(run.total - last.epochs * per_epoch), 0)
    return replace(run, total=Fraction(last.position + left))


def _from_state(
    arguments: Arguments,
    history: History,
    pending: PendingResume,
    state: SavedState,
    earlier: Resolved | None,
) -> Resolved:
    if not arguments.in_trainer:  # an adapter knows more, and says so through `set_length`
        history, state = _with_new_epoch_size(arguments, history, state)
    run, schedule = _real_run(arguments, history), arguments.specs[0].schedule
    history = _with_edited_schedule(history, schedule, run, state)
    factor = None
    if pending.source is StateSource.TORCH_PLATEAU and RATE in state.values:
        state = _with_cuts_apart(state, arguments, run, history)
        state, factor = state.but(position=pending.position or state.position), state.plateau.factor

    specs, edited, questions = [], set(), []
    for spec in arguments.specs:
        if saved := state.values.get(spec.name):
            spec, more = _as_in_code(spec, saved, state, pending.optimizer)
            spec = resumed_spec(spec, saved, state, run, history)
            questions += more
            if first_difference(spec.bases, saved.bases):
                edited.add(spec.name)
        specs.append(spec)
    values = _values(specs, run, history, earlier)
    if state.position < 0:
        return Resolved(values, run, history, factor)

    errors = list(_overrides(values[0], state, run, history))
    if RATE in state.values and pending.source is StateSource.LRKIT:
        questions += _rate_set_by_hand(values[0], state, pending.optimizer, arguments, history)
    elif RATE in state.values and pending.position is None and not arguments.in_trainer:
        as_saved = _as_saved(values[0], state, run, history)
        questions += _unsure_position(as_saved, state, pending, run) if settled_from(values) else ()
    is_sure = pending.source is StateSource.LRKIT or arguments.in_trainer or bool(edited)
    warnings = _jumps(values, state, edited) if is_sure and not (errors or questions) else []
    return Resolved(values, run, history, factor, warnings, errors, questions)


# The bases. One that was edited in the code wins, and any other comes from the state.


def resumed_spec(
    spec: ValueSpec, saved: SavedValue, state: SavedState, run: Timeline, history: History
) -> ValueSpec:
    """The spec with the saved bases, but for those that the code now gives differently."""
    then = saved.in_code
    if then is None:  # an older state: only the default tells a finder's rate from an edit
        kept = spec.default if spec.default == saved.default else None
        first = zip(spec.in_code, saved.bases[: state.first_groups], strict=False)
        then = tuple(now if now is not None and now == kept else base for now, base in first)
    old = spec.rebased(saved.bases, saved.reference_base)
    old = replace(old, first_groups=state.first_groups)
    bases, in_code, unknown = list(old.bases), list(old.in_code), []
    for index, (base, before) in enumerate(zip_longest(saved.bases, then[: len(saved.bases)])):
        now = in_code[index]
        if now is None or before is None or base is None:
            in_code[index] = before if now is None else now
            unknown.append(index)
        elif (
            same(now, before)
            or same(now, base)
            or _came_with_the_model(old, index, saved, state, run, history)
        ):
            in_code[index] = before
        else:
            bases[index] = spec.bases[index]
    new = replace(old, bases=tuple(bases), in_code=tuple(in_code))
    first_groups = state.first_groups
    if new.bases[:first_groups] == old.bases[:first_groups]:
        return new
    # The groups that were added during the run keep their ratios to the edited ones.
    old_reference = old.reference_base or reference_base(old, run)
    ratio = reference_base(new, run) / old_reference if old_reference else 1
    for index in range(first_groups, len(saved.bases)):
        if (index in unknown or states_peak(spec.schedule)) and bases[index] == old.bases[index]:
            bases[index] = (bases[index] or 0.0) * ratio
    return replace(new, bases=tuple(bases), reference_base=None)


def _came_with_the_model(
    spec: ValueSpec,
    index: int,
    saved: SavedValue,
    state: SavedState,
    run: Timeline,
    history: History,
) -> bool:
    """Whether a driven attribute holds a scheduled value, as a buffer does after a load."""
    if spec.name == RATE or spec.default is not None or state.position < 0:
        return False
    held = (*[None] * index, spec.in_code[index])
    if not first_difference(held, saved.values):
        return True
    return not off_curve(scheduled(spec, run, history.but(changes=())), held, state.position, run)


def _as_in_code(
    spec: ValueSpec, saved: SavedValue, state: SavedState, optimizer: OptimizerState | None
) -> tuple[ValueSpec, list[str]]:
    """The spec with what is known of the code's values, and any question about them."""
    name, first = spec.name, state.first_groups
    if optimizer is None or not optimizer.came_first or name not in optimizer.values:
        is_unknown = saved.in_code == () and not states_peak(spec.schedule)
        if is_unknown and (pair := first_difference(spec.in_code, saved.bases)):
            cause = f"The optimizer has lr={pair[0]:g}, but torch's scheduler had {pair[1]:g}"
            return spec, [which_peak(cause, *pair)]
        return spec, []
    # The load has overwritten the groups, so only the optimizer's default still shows the code.
    now: list[float | None] = [None] * len(spec.bases)
    then = (saved.bases if saved.in_code is None else saved.in_code)[:first]
    questions = []
    if name == RATE and then and first_difference(optimizer.bases, saved.bases):
        now = list(optimizer.bases)  # `initial_lr` was set after the load
    elif saved.default in then and (pair := first_difference((spec.default,), (saved.default,))):
        now[: len(then)] = [spec.default if each == saved.default else None for each in then]
        if any(each and each != saved.default for each in then):
            cause = f"The optimizer's {name} has changed from {pair[1]:g} to {pair[0]:g}"
            questions.append(say.hidden_edit(name, cause))
    bases = tuple(base if new is None else new for new, base in zip(now, spec.bases, strict=False))
    return replace(spec, bases=bases, in_code=tuple(now)), questions


def _as_saved(
    rates: ScheduledValue, state: SavedState, run: Timeline, history: History
) -> ScheduledValue:
    """The rates without any edit of their bases."""
    saved = state.values[RATE]
    return scheduled(rates.spec.rebased(saved.bases, saved.reference_base), run, history)


def _rate_set_by_hand(
    rates: ScheduledValue,
    state: SavedState,
    optimizer: OptimizerState | None,
    arguments: Arguments,
    history: History,
) -> Iterator[str]:
    """A rate that was put into the groups after the optimizer's load, and before our build."""
    if not (optimizer and optimizer.came_first) or arguments.plateau or None in optimizer.bases:
        return
    held, run = optimizer.values[RATE], _real_run(arguments, history)
    pair = first_difference(held, state.values[RATE].values)
    if (
        not pair
        or not looks_typed(pair[0])
        or first_difference(optimizer.bases, state.values[RATE].bases)
    ):
        return
    if off_curve(_as_saved(rates, state, run, history), held, state.position, run):
        cause = f"The optimizer has lr={pair[0]:g} where the run had {pair[1]:g}"
        yield say.hidden_edit(RATE, cause)


def _with_cuts_apart(
    state: SavedState, arguments: Arguments, run: Timeline, history: History
) -> SavedState:
    """The state of torch's plateau rule as ours would have saved it, if that rule had made cuts."""
    if arguments.plateau is None:
        return state
    in_code, rates = scheduled(arguments.specs[0], run, history), state.values[RATE].bases
    triples = zip(in_code.peaks(), rates, in_code.spec.bases, strict=False)
    groups = [(peak or 0.0, rate or 0.0, base or 0.0) for peak, rate, base in triples]
    top, top_rate, _ = max(groups)
    if not 0 < top_rate < top or same(top_rate, top):
        return state
    factor = factor_of_cuts(arguments.plateau, top_rate / top) or top_rate / top
    # torch's min_lr stops the cuts of a small group sooner, which then keeps its higher share.
    bases = [
        base * rate / (peak * factor) if peak and not same(peak * factor, rate) else base
        for peak, rate, base in groups
    ]
    values = tuple(rate / factor for _, rate, _ in groups)
    all_bases = (*bases, *rates[len(bases) :])
    saved = SavedValue(in_code.reference_base, all_bases, values, in_code.spec.in_code)
    return state.but(values={RATE: saved}, plateau=state.plateau.but(factor=factor))


# The position.


def _unsure_position(
    rates: ScheduledValue, state: SavedState, pending: PendingResume, run: Timeline
) -> Iterator[str]:
    """Why the position in a state of torch's may be no count of updates."""
    position, made = state.position, pending.optimizer.updates if pending.optimizer else None
    if made is not None and made >= max(_SHORTEST_EPOCH * position, _FEWEST_UPDATES):
        yield say.not_updates(position, f"the optimizer has made {made} updates")
    elif pending.source is StateSource.TORCH_PLATEAU:
        yield say.not_updates(position, "it counts the metrics that it was given")
    elif pair := off_curve(rates, state.values[RATE].values, position, run):
        yield say.not_updates(position, f"it had lr={pair[0]:g} where the curve gives {pair[1]:g}")


def _with_new_epoch_size(
    arguments: Arguments, history: History, state: SavedState
) -> tuple[History, SavedState]:
    """The history and the state of a run that resumes with another `steps_per_epoch`."""
    run, before, position = arguments.run, state.size, state.position
    per_epoch = run.updates_per.get(EPOCHS.name)
    if not (before and before.steps_per_epoch and per_epoch) or run.axis != UPDATES.name:
        return history, state
    if before.steps_per_epoch == per_epoch or position <= 0:
        return history, state
    done = epochs_at(history.boundaries, before.steps_per_epoch, position)
    history = with_boundary(history, EpochBoundary(position, done), run)
    after = size_of(_real_run(arguments, history))
    if before.total is not None and after.total not in (None, before.total):
        ratio = per_epoch / before.steps_per_epoch
        same_epochs = position + math.ceil((before.total - position) * ratio)
        if abs((after.total or 0) - same_epochs) > 1 + ratio:  # the run is longer or shorter too
            return history, state
    return with_spread(history, Spread(position, before, after)), after_spread(state, after)


def after_spread(state: SavedState, size: RunSize) -> SavedState:
    """The state as if its run had had this size, so that the new size is no edit."""
    return state.but(size=size, steps=size.total)


# The schedule. A saved change of course would override it. But a schedule that was edited into
# `chain(old.until(position), ...)`, with the checkpoint's position, says what is to follow from
# there. The rest of that chain becomes one more change, so it starts at the run's real value.


def _is_edited(schedule: Schedule, state: SavedState) -> bool:
    """Whether the saved run had another schedule. Two custom ones cannot be told apart."""
    return schedule_as_json(schedule) != state.schedule and schedule != state.saved_schedule()


def _with_edited_schedule(
    history: History, schedule: Schedule, run: Timeline, state: SavedState
) -> History:
    if not history.changes or not _is_edited(schedule, state):
        return history
    split = split_at(schedule, state.position, run)
    if split is None:
        return history
    change = Change(
        position=state.position,
        updates=state.updates,
        schedule=split.rest,
        ends_run=run.total is None and split.rest._plan.size is not None,
        total=_saved_total(state, run),
        update_size=history.changes[-1].update_size,
        elapsed=state.elapsed,
    )
    return with_change(history, change)


def _saved_total(state: SavedState, run: Timeline) -> int | None:
    """The length that the saved run had been given, which may be newer than its last change."""
    if state.size is not None:
        return state.size.total
    first, last = state.history.changes[0], state.history.changes[-1]
    if last.ends_run:
        return last.total
    if last.total is not None:
        with suppress(ScheduleError):
            as_then = replace(run, total=Fraction(last.total))
            if placed_changes(state.history, as_then, first.total)[-1].end == state.steps:
                return last.total
    return state.steps


def _overrides(
    rates: ScheduledValue, state: SavedState, run: Timeline, history: History
) -> Iterator[str]:
    """The error that is due if a saved change of course would override an edit of the code."""
    if not history.changes or history.changes != state.history.changes or RATE not in state.values:
        return
    is_edited, end = _is_edited(rates.spec.schedule, state), rates.curve.steps
    is_longer = run.total and end and run.total > max(end, _saved_total(state, run) or 0)
    if is_edited or (history.changes[-1].ends_run and is_longer):
        yield say.overridden(rates, state, is_edited)


def _jumps(values: Sequence[ScheduledValue], state: SavedState, edited: set[str]) -> list[str]:
    """A warning for each value that does not go on from where it was saved."""
    warnings = []
    for value in values:
        saved = state.values.get(value.name)
        if saved and (pair := first_difference(saved.values, value.at(state.position))):
            message = say.edited if value.name in edited else say.jump
            warnings.append(message(value, state, *pair))
    # After a change of course, the other values are fitted to what the rate does.
    return warnings[:1] if state.history.changes else warnings
