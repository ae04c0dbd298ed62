"""A peak is stated or certain: how the optimizer's groups are read, at first and when they change.

Where two readings give different rates, a group gets a *question*. A checkpoint may answer it.
If none has by the group's first update, it is an error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from lrkit.schedule import units
from lrkit.schedule.inspect import states_peak
from lrkit.stored.state import RATE
from lrkit.training import torch_interop
from lrkit.training.advance import GroupValue
from lrkit.training.arguments import Arguments, Resolved
from lrkit.training.cell import get_key
from lrkit.training.hooks import hooks_of
from lrkit.training.values import KEEP_RATIOS, ScheduledValue, ValueSpec, same
from lrkit.training.wrappers import Group
from lrkit.training.writers import AttributeWriter, KeyWriter, RateKeyWriter, Writer

# People type a rate with at most so many digits, and a share of another rate with so many.
_TYPED_DIGITS, _SHARE_DIGITS = 4, 2
_MOST_LAYERS = 64  # a layerwise rate has that share to the power of its depth
_LARGEST_SHARE = 2  # of a current rate, in a number that may also be read as a peak
_FLOAT64_ROUNDING, _FLOAT32_ROUNDING = 1e-12, 3e-7


def looks_typed(number: float) -> bool:
    """Whether a person may have written the number, which a curve seldom gives."""
    return _rounded(number, _TYPED_DIGITS, _FLOAT32_ROUNDING) is not None


def which_peak(cause: str, *candidates: float) -> str:
    """The question about an optimizer whose rates disagree."""
    choices = " or ".join(f"peak={each:g}" for each in candidates) or "peak="
    return f"{cause}, so it is not certain what the peak is. Give the schedule {choices}."


def with_first_questions(arguments: Arguments, writer: RateKeyWriter) -> Arguments:
    """The arguments, with a question if an earlier scheduler has left the rate's peak unclear."""
    spec, *others = arguments.specs
    optimizer, base = writer.optimizer, max(spec.shared_bases())
    default, earlier = torch_interop.typed_default(optimizer), writer.earlier_rates()
    question = None
    if earlier is not None:
        peak, has_trained = earlier.curve.peak, hooks_of(optimizer).updates > 0
        if (
            has_trained
            and default is None
            and base == spec.default
            and peak
            and not same(peak, base)
        ):
            cause = (
                f"The optimizer has its class's lr={base:g}, but has trained at a peak of {peak:g}"
            )
            question = which_peak(cause, peak, base)
    elif any(map(torch_interop.hides_its_peak, writer.groups)):
        question = which_peak(f"A CyclicLR has left its lowest rate, {base:g}, in the optimizer")
    elif default and _has_other_initial_rate(writer, spec, default):
        cause = f"The optimizer has lr={default:g}, but a scheduler has left initial_lr={base:g}"
        question = which_peak(cause, default, base)
    if question is None or states_peak(spec.schedule):
        return arguments
    return replace(arguments, specs=(replace(spec, questions={0: question}), *others))


def _has_other_initial_rate(writer: RateKeyWriter, spec: ValueSpec, default: float) -> bool:
    """Whether one of torch's schedulers may have put a rate of its own into every group."""
    if any("max_lr" in group for group in writer.groups) or len(set(spec.bases)) > 1:
        return False
    is_other = not same(default, max(spec.shared_bases()))
    return is_other and torch_interop.has_torch_scheduler(writer.optimizer)


def regrouped(arguments: Arguments, resolved: Resolved, writer: Writer) -> Arguments:
    """The arguments with the groups that the optimizer has now: the same object if none changed."""
    indices = writer.old_indices(arguments.groups)
    if indices == list(range(arguments.groups)):
        return arguments
    parts = zip(arguments.specs, resolved.values, writer.each, strict=True)
    return replace(arguments, specs=tuple(_regrouped_spec(*part, indices) for part in parts))


def _regrouped_spec(
    spec: ValueSpec, value: ScheduledValue, writer: KeyWriter, indices: Sequence[int | None]
) -> ValueSpec:
    """The spec with the groups that the optimizer has now.

    Args:
        spec: The spec so far.
        value: What was last written.
        writer: What wrote it.
        indices: The index that each group had before, or None if it is new.
    """
    if isinstance(writer, AttributeWriter):
        return spec
    names, count = writer.names(), len(spec.names)
    has_only_grown = list(indices[:count]) == list(range(count))
    readings = []
    for index, (old, group) in enumerate(zip(indices, writer.groups, strict=True)):
        if old is None and has_only_grown and index < len(spec.bases):
            old = index  # a checkpoint has told of it
        if old is None:
            has_own = names[index] in spec.own
            readings.append(_read_added(group, index, value, writer, has_own))
        else:
            readings.append(_Reading(spec.bases[old], spec.in_code[old], spec.questions.get(old)))
    to_come = slice(len(indices), None if has_only_grown else 0)
    moved = {old: index for index, old in enumerate(indices) if old is not None}
    return replace(
        spec,
        bases=(*(each.base for each in readings), *spec.bases[to_come]),
        in_code=(*(each.in_code for each in readings), *spec.in_code[to_come]),
        questions={index: each.question for index, each in enumerate(readings) if each.question},
        names=tuple(
            name if old is None else spec.names[old]
            for old, name in zip(indices, names, strict=True)
        ),
        own={
            key if isinstance(key, str) else moved[key]: schedule
            for key, schedule in spec.own.items()
            if isinstance(key, str) or key in moved
        },
        first_groups=spec.first_groups
        if has_only_grown
        else sum(old < spec.first_groups for old in moved),
        reference_base=spec.reference_base if has_only_grown else value.reference_base,
    )


class _Reading(NamedTuple):
    base: float | None
    in_code: float | None = None
    question: str | None = None


def _read_added(
    group: Group, index: int, value: ScheduledValue, writer: KeyWriter, has_own: bool
) -> _Reading:
    """An added group's number is its peak, unless it was plainly computed from a current value."""
    name, held = value.name, get_key(group, value.name)
    if held is None:
        return _Reading(None)
    number = float(units.number(f"The optimizer's {name}", held))
    if name == RATE:
        units.not_negative("The optimizer's lr", number)
    cells = writer.current_cells(value)
    is_default = held is get_key(getattr(writer.optimizer, "defaults", {}), name)

    if (stated := group.get(f"initial_{name}")) is not None:
        stated = float(units.not_negative(f"initial_{name}", stated))
        # A copy of another group has that one's `initial_lr`, though it was given another rate.
        copied = [cell for cell in cells if cell.base is group[f"initial_{name}"]]
        if (
            not copied
            or is_default
            or any(same(number, each) for cell in copied for each in (cell.value, cell.base))
        ):
            return _Reading(stated, stated)
    for cell in cells:
        if cell.is_held_as(held):
            return _Reading(cell.base)
    if is_default or name not in KEEP_RATIOS:
        return _Reading(number, number)

    # A stated peak has replaced the optimizer's rates, to which the bases belong.
    peak, reference = value.curve.peak, value.reference_base
    as_peak = number * (reference / peak) if peak and reference and not has_own else number
    if not number:
        is_unknown = name == RATE and any(cell.base and not cell.value for cell in cells)
        return _Reading(0.0, question=_added_at_0(index, reference) if is_unknown else None)
    rounding = _FLOAT32_ROUNDING if isinstance(held, Tensor) else _FLOAT64_ROUNDING
    is_typed = _rounded(number, _TYPED_DIGITS, rounding) is not None
    peaks = value.peaks()
    is_share_of_peak = any(_share(number, each or 0.0, rounding) for each in peaks)
    for cell in cells:
        if (share := _share(number, cell.value, rounding)) is None:
            continue
        # Where the curve stands at a round level, a share of a peak is one of the current rate too.
        level = cell.value / (peaks[cell.index] or cell.value)
        if not is_typed and not (is_share_of_peak and looks_typed(level)):
            return _Reading(cell.base * share)
        if same(cell.base * share, as_peak):
            return _Reading(as_peak)
        if share <= _LARGEST_SHARE:
            question = _peak_or_share(name, index, number, as_peak, cell, share)
            return _Reading(as_peak, question=question)
    if not (is_typed or is_share_of_peak):  # it was computed, and nothing shows from what
        for cell in (each for each in cells if number <= _LARGEST_SHARE * each.value):
            if not same(cell.base * (share := number / cell.value), as_peak):
                question = _peak_or_share(name, index, number, as_peak, cell, share)
                return _Reading(as_peak, question=question)
    return _Reading(as_peak, number)


def _rounded(number: float, digits: int, rounding: float) -> float | None:
    """The number with so many digits, if that is all that it has."""
    rounded = float(f"{number:.{digits}g}")
    return rounded if math.isclose(number, rounded, rel_tol=rounding) else None


def _share(number: float, whole: float, rounding: float) -> float | None:
    """The factor, if `number` is `whole` times or divided by a typed one, once or many times."""
    if not whole or number / whole <= 0:
        return None
    for power in range(1, _MOST_LAYERS + 1):
        root = (number / whole) ** (1 / power)
        divisor = _rounded(1 / root, _SHARE_DIGITS, rounding / power)
        if factor := _rounded(root, _SHARE_DIGITS, rounding / power) or (divisor and 1 / divisor):
            return factor**power
    return None


def _peak_or_share(
    name: str, index: int, number: float, as_peak: float, cell: GroupValue, share: float
) -> str:
    return (
        f"Parameter group {index} was added with {name}={number:g}. That may be its peak, or "
        f"{share:.3g} times the current {cell.value:g}, and the two give different values. Add it "
        f"with initial_{name}={as_peak:g} for the first, or initial_{name}={cell.base * share:g} "
        "for the second."
    )


def _added_at_0(index: int, reference: float) -> str:
    return (
        f"Parameter group {index} was added with lr=0 while the current rate is 0, so its peak is "
        f"not known. Add it with initial_lr={reference / 10:g} for a tenth of the others' rate, or "
        "initial_lr=0 to keep it frozen."
    )
