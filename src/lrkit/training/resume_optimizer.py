"""A resume from the optimizer's state alone.

That holds each value as it was scheduled, and the rates' bases. What it lacks is found by
comparing those values with the curve's, at the position that `seek` gives.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from lrkit.errors import ScheduleError
from lrkit.schedule.inspect import states_peak
from lrkit.schedule.timeline import Timeline
from lrkit.stored.state import RATE, History, Values
from lrkit.training import resume_messages as say
from lrkit.training.arguments import Arguments, Resolved
from lrkit.training.peaks import looks_typed, which_peak
from lrkit.training.pending import OptimizerState
from lrkit.training.plateau import Plateau, factor_of_cuts
from lrkit.training.values import (
    ScheduledValue,
    ValueSpec,
    first_difference,
    reference_base,
    same,
    scheduled,
    settled_from,
)

_BASE_DIGITS = 12  # a base that is worked out backwards is rounded, to give what was typed
# Skipped updates and another library's counting move a position by up to this share of it, and
# another library's formula moves a value by up to this share.
_POSITION_SLACK, _VALUE_SLACK = 0.01, 0.02


def from_optimizer(
    arguments: Arguments,
    run: Timeline,
    history: History,
    loaded: OptimizerState,
    sought: int | None,
) -> Resolved:
    """What the run follows, if it was put at the position `sought`. To seek 0 is to start anew."""
    spec, position, held = arguments.specs[0], sought or 0, loaded.values[RATE]
    as_saved, factor, is_explained = _saved_rates(arguments, run, history, loaded, sought)
    rates, warnings = as_saved, []
    if not loaded.came_first and (edited := _with_edits(spec, as_saved)):
        rates = scheduled(edited, run, history)
        if sought and (pair := first_difference(as_saved.peaks(), rates.peaks())):
            warnings.append(f"The peak of lr was {pair[0]:g}, and is now the code's {pair[1]:g}.")
    # An optimizer that no scheduler has had holds its peaks, wherever it stood.
    is_unscheduled = all(base is None for base in loaded.bases) and _holds_its_peaks(spec, loaded)

    values, questions = [rates], []
    for other in arguments.specs[1:]:
        value = scheduled(other, run, history, rates)
        if loaded.came_first and value.name in loaded.values and not is_unscheduled:
            value = scheduled(other.rebased(loaded.values[value.name]), run, history, rates)
            solved = _with_solved_bases(value, position, run, history, rates)
            if solved is None:
                questions.append(say.base_is_lost(value.name, value.reference_base))
            value = solved or value
        values.append(value)

    pair = None if is_unscheduled else off_curve(as_saved, held, position, run, factor)
    if sought is None and settled_from(values) and (loaded.has_trained or pair):
        questions.insert(0, say.not_placed(loaded.updates))
    elif question := _unsure_peak(as_saved, loaded, is_explained or is_unscheduled, sought):
        questions.append(question)
    elif pair and sought != 0:
        # Only the scheduler's state says how long updates took, which moves a timed curve.
        is_sure = not run.is_timed
        (questions if is_sure else warnings).append(
            say.not_on_curve(RATE, *pair, position, run.axis)
        )
    # The load has answered the questions about the groups that it held.
    answered = 0 if loaded.came_first else len(loaded.bases)
    questions += [text for index, text in spec.questions.items() if index >= answered]
    return Resolved(tuple(values), run, history, factor, warnings, open_questions=questions)


def off_curve(
    value: ScheduledValue, held: Values, position: int, run: Timeline, factor: float | None = None
) -> tuple[float, float] | None:
    """One group's held and planned value, unless the curve gives the held ones about here."""
    slack = round(_POSITION_SLACK * position)
    positions = [*_near(position, run), position - slack, position + slack]
    columns = zip(*(value.at(each, factor or 1.0) for each in positions), strict=True)
    for number, column in zip(held, columns, strict=False):
        planned = sorted(each for each in column if each is not None)
        if number is None or not planned:
            continue
        low, high = planned[0], planned[-1]
        if not low - _VALUE_SLACK * abs(low) <= number <= high + _VALUE_SLACK * abs(high):
            return number, column[0] or 0.0
    return None


def _near(position: int, run: Timeline) -> Sequence[int]:
    """An optimizer may have been saved just before the scheduler stepped, or just after."""
    if run.axis not in run.updates_per or not position:
        return [position]
    update = math.ceil(1 / run.updates_per[run.axis])
    return [position, max(position - update, 0), position + update]


def _gives(
    value: ScheduledValue, held: Values, position: int, run: Timeline, factor: float = 1.0
) -> bool:
    """Whether the curve gives just these values, within one update of `position`."""
    return any(not first_difference(held, value.at(near, factor)) for near in _near(position, run))


def _holds_its_peaks(spec: ValueSpec, loaded: OptimizerState) -> bool:
    held = loaded.values[RATE]
    if loaded.came_first:
        return any(same(each or 0.0, spec.default or 0.0) for each in held)
    return not first_difference(held, spec.bases)


def _saved_rates(
    arguments: Arguments,
    run: Timeline,
    history: History,
    loaded: OptimizerState,
    sought: int | None,
) -> tuple[ScheduledValue, float | None, bool]:
    """The saved run's rates, its plateau's factor, and whether those give the loaded rates."""
    spec, held = arguments.specs[0], loaded.values[RATE]
    pairs = zip(loaded.bases, spec.bases, strict=False)
    bases = tuple(known if base is None else base for base, known in pairs)
    if loaded.came_first:
        spec = replace(spec, in_code=(None,) * len(spec.bases))
    if any(base is not None for base in loaded.bases):
        spec = spec.rebased(bases)
    plain, starts = scheduled(spec, run, history), list(_with_groups_added_later(spec))
    if sought == 0:  # the count of its updates may explain the rate that the earlier run left
        return plain, None, _gives(plain, held, loaded.updates or 0, run)
    top = max(spec.shared_bases())
    if loaded.came_first and all(base is None for base in loaded.bases) and spec.default and top:
        # A loop has scheduled the rates by hand, so the optimizer's default may be their peak.
        starts.insert(0, _scaled(spec, spec.default))
    for start in starts:
        with suppress(ScheduleError):  # such as an end above a smaller peak
            rates, position = scheduled(start, run, history), sought or 0
            for factor in (1.0, *_cut_factors(arguments.plateau, rates, held, position, run)):
                if _gives(rates, held, position, run, factor):
                    return rates, factor, True
    return plain, None, False


def _with_edits(spec: ValueSpec, saved: ScheduledValue) -> ValueSpec | None:
    """The saved spec with the code's rates, if the code gives any group another."""
    old, edits = saved.spec, {}
    triples = zip(spec.in_code, old.bases, saved.peaks(), strict=False)
    for index, (now, base, peak) in enumerate(triples):
        is_added = index >= old.first_groups
        if (
            now is not None
            and not same(now, base or 0.0)
            and not (is_added and same(now, peak or 0.0))
        ):
            edits[index] = spec.bases[index]
    if not edits:
        return None
    return old.rebased([edits.get(index, base) for index, base in enumerate(old.bases)])


def _unsure_peak(
    rates: ScheduledValue, loaded: OptimizerState, is_explained: bool, sought: int | None
) -> str | None:
    """The question, if the optimizer's `lr`, `initial_lr` and default disagree unexplained."""
    spec, base = rates.spec, rates.reference_base
    if not loaded.came_first or states_peak(spec.schedule):
        return None
    rate, default = max(each or 0.0 for each in loaded.values[RATE]), loaded.typed_rate
    if all(each is None for each in loaded.bases):
        if not spec.default or any(same(each, spec.default) for each in spec.shared_bases()):
            return None
        if is_explained and sought and not same(rate, base):
            return None
        cause = f"The optimizer has trained, and has lr={rate:g} but a default of {spec.default:g}"
        return which_peak(cause, rate, spec.default)
    if default and len(set(spec.bases)) == 1 and not same(default, base):
        cause = f"The optimizer has lr={default:g} in the code, but initial_lr={base:g} from a run"
        return which_peak(cause, default, base)
    pair = first_difference(loaded.values[RATE], loaded.bases)
    if sought == 0 and pair and pair[0] and looks_typed(pair[0]) and not is_explained:
        return which_peak(f"The optimizer has lr={pair[0]:g}, but initial_lr={pair[1]:g}", *pair)
    return None


def _with_groups_added_later(spec: ValueSpec) -> Iterator[ValueSpec]:
    """The value itself, and then as it was in runs that began without its largest groups."""
    yield spec
    largest = max(spec.shared_bases())
    for count in range(spec.first_groups - 1, 0, -1):
        fewer = replace(spec, first_groups=count, reference_base=None)
        if 0 < max(fewer.shared_bases()) < largest:
            largest = max(fewer.shared_bases())
            yield fewer


def _cut_factors(
    plateau: Plateau | None, rates: ScheduledValue, held: Values, position: int, run: Timeline
) -> Iterator[float]:
    if plateau is None:
        return
    for near in _near(position, run):
        pairs = zip(held, rates.at(near), strict=False)
        ratio = next((value / planned for value, planned in pairs if value and planned), 1.0)
        if (factor := factor_of_cuts(plateau, ratio)) is not None:
            yield factor


def _scaled(spec: ValueSpec, largest: float) -> ValueSpec:
    ratio = largest / max(spec.shared_bases())
    return spec.rebased([base and float(f"{base * ratio:.{_BASE_DIGITS}g}") for base in spec.bases])


def _with_solved_bases(
    value: ScheduledValue, position: int, run: Timeline, history: History, rates: ScheduledValue
) -> ScheduledValue | None:
    """`value` took scheduled values for its bases. Find the bases that give those values."""
    spec = replace(value.spec, in_code=(None,) * len(value.spec.bases))
    held, default = reference_base(spec, run), spec.default
    if not held:
        return None if default and not states_peak(spec.schedule) else value
    if states_peak(spec.schedule) or same(held, default or 0.0):
        return scheduled(spec, run, history, rates)
    for start in _with_groups_added_later(spec) if default else ():
        with suppress(ScheduleError):
            in_code = scheduled(_scaled(start, default or 0.0), run, history, rates)
            if _gives(in_code, spec.bases, position, run):
                return in_code
    if not position:
        return value if looks_typed(held) else None
    with suppress(ScheduleError):
        # At any one position, a curve is a straight line in its peak.
        full = value.curve(position)
        half = scheduled(_scaled(spec, held / 2), run, history, rates).curve(position)
        if not same(full, half):
            peak = held + (held - full) * (held / 2) / (full - half)
            return scheduled(_scaled(spec, peak), run, history, rates)
    return None
