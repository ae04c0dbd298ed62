"""One scheduled value: what the code says of it, and the curve that each group then follows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Frame
from lrkit.schedule.inspect import PRECISION
from lrkit.schedule.timeline import Timeline
from lrkit.stored.state import RATE, History, Values
from lrkit.training.history import (
    PlacedChange,
    before_changes,
    first_curve,
    following,
    placed_changes,
    with_changes,
)

KEEP_RATIOS = (RATE, "weight_decay")  # for other values, every group gets the curve itself
_BETAS = ("beta1", "beta2")
_NEVER_NEGATIVE = ("weight_decay", "momentum", *_BETAS)


def same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=PRECISION)


def first_difference(one: Values, other: Values) -> tuple[float, float] | None:
    """The values of the first group in which the two differ."""
    for mine, theirs in zip(one, other, strict=False):
        if mine is not None and theirs is not None and not same(mine, theirs):
            return mine, theirs
    return None


@dataclass(frozen=True, kw_only=True)
class ValueSpec:
    """What the code says of one scheduled value.

    Attributes:
        name: "lr", another key of the groups, or the label of a driven attribute.
        schedule: What the groups follow.
        own: Schedules for single groups, by the group's index or name.
        bases: Each group's value before it was scheduled. A checkpoint may know of more groups
            than there are yet.
        in_code: The number that the code gave each group, or None where that is not known.
        names: Each group's "name", if it has one.
        first_groups: How many groups there were before any was added.
        default: The optimizer's default for this value.
        reference_base: The base whose group gets the curve itself. None: go by the bases.
        questions: By the group's index, why its base is not certain. A checkpoint may yet say.
    """

    name: str
    schedule: Schedule
    own: Mapping[int | str, Schedule]
    bases: Values
    in_code: Values
    names: tuple[str | None, ...]
    first_groups: int
    default: float | None = None
    reference_base: float | None = None
    questions: Mapping[int, str] = field(default_factory=dict)

    def own_schedule(self, index: int) -> Schedule | None:
        """The schedule that one group has to itself, if any."""
        name = self.names[index] if index < len(self.names) else None
        if index in self.own or name is None:
            return self.own.get(index)
        return self.own.get(name)

    def rebased(self, bases: Sequence[float | None], reference: float | None = None) -> ValueSpec:
        """With other bases for the first groups, which are then certain."""
        count = len(bases)
        return replace(
            self,
            bases=(*bases, *self.bases[count:]),
            in_code=(*self.in_code, *[None] * (count - len(self.in_code))),
            reference_base=reference,
            questions={index: text for index, text in self.questions.items() if index >= count},
        )

    def shared_bases(self) -> list[float]:
        """The bases of the first groups that follow the shared schedule, or else of them all."""
        first = enumerate(self.bases[: self.first_groups or None])
        known = {index: base for index, base in first if base is not None}
        shared = [base for index, base in known.items() if not self.own_schedule(index)]
        return shared or list(known.values()) or [0.0]


class GroupCurve(NamedTuple):
    """One group's value is `ratio` times `curve`."""

    curve: Curve
    ratio: float


@dataclass(frozen=True)
class ScheduledValue:
    """One scheduled value, fixed to a run.

    Attributes:
        spec: What it was made from, with the reference base filled in.
        curve: The shared curve.
        groups: What each group follows, or None where a group lacks the value.
        changes: The changes of course, each in its place.
        warnings: The warnings that are due about its schedules.
    """

    spec: ValueSpec
    curve: Curve
    groups: tuple[GroupCurve | None, ...]
    changes: tuple[PlacedChange, ...]
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def reference_base(self) -> float:
        return self.spec.reference_base or 0.0

    def curves(self) -> list[Curve]:
        """The curves that the groups follow, each once."""
        return list({id(group.curve): group.curve for group in self.groups if group}.values())

    def at(self, position: int, factor: float = 1.0) -> Values:
        """Each group's value at `position`, before any `lr_scale`. Only a rate takes `factor`."""
        factor = factor if self.name == RATE else 1.0
        levels = {id(curve): curve(position) * factor for curve in self.curves()}
        return tuple(group and levels[id(group.curve)] * group.ratio for group in self.groups)

    def peaks(self) -> Values:
        """Each group's peak."""
        return tuple(group and (group.curve.peak or 0.0) * group.ratio for group in self.groups)


def settled_from(values: Sequence[ScheduledValue]) -> float:
    """The position from which no value changes any more. It is infinite if there is none."""
    lasts = [curve._node.segments()[-1] for value in values for curve in value.curves()]
    return max((math.inf if last.motions else last.start for last in lasts), default=0)


def scheduled_values(
    specs: Sequence[ValueSpec], run: Timeline, history: History
) -> tuple[ScheduledValue, ...]:
    """Fix all values to a run. The first is the learning rate."""
    rates = scheduled(specs[0], run, history)
    return (rates, *(scheduled(spec, run, history, rates) for spec in specs[1:]))


def scheduled(
    spec: ValueSpec, run: Timeline, history: History, rates: ScheduledValue | None = None
) -> ScheduledValue:
    """Fix a value to a run. Any value but the learning rate needs `rates`, whose end it follows."""
    name, reference = spec.name, spec.reference_base
    if reference is None:
        reference = reference_base(spec, run)
    schedule = spec.schedule if rates else before_changes(spec.schedule, run, history)
    first, warnings = first_curve(schedule, reference, name, run, history)
    if history.changes and not rates:
        warnings.clear()  # that schedule is no longer in force
    changes = rates.changes if rates else tuple(placed_changes(history, run, first.steps))

    def changed(curve: Curve, is_own: bool = False) -> Curve:
        _check_range(name, curve)
        if rates:
            return following(curve, changes)
        curve, more = with_changes(curve, changes, first.peak or 0.0, is_own)
        warnings.extend(more)
        return curve

    def group_curves() -> Iterator[GroupCurve | None]:
        own_curves: dict[tuple[Schedule, float], Curve] = {}
        for index, base in enumerate(spec.bases[: len(spec.names)]):
            if base is None:
                yield None
            elif own := spec.own_schedule(index):
                if (own, base) not in own_curves:
                    curve, more = first_curve(own, base, name, run, history)
                    own_curves[own, base] = changed(curve, is_own=True)
                    warnings.extend(more)
                yield GroupCurve(own_curves[own, base], 1.0)
            else:
                yield GroupCurve(
                    shared, base / reference if name in KEEP_RATIOS and reference else 1.0
                )

    shared = changed(first)
    groups = tuple(group_curves())
    if rates and not any(spec.bases) and not first.peak and not _corners(first).any():
        warnings.append(f"{name} is 0, and so is its whole curve. Give it a peak=.")
    spec = replace(spec, reference_base=reference)
    return ScheduledValue(spec, shared, groups, changes, tuple(warnings))


def stated_peak(spec: ValueSpec, run: Timeline) -> float | None:
    """The peak that the shared schedule states, if it states one."""
    peak = spec.schedule._plan.peak
    if peak is None:
        return None
    largest = max(spec.shared_bases())
    return peak(Frame(run, spec.name, largest, whole=run.total, room=run.total))


def reference_base(spec: ValueSpec, run: Timeline) -> float:
    """The largest base. But a stated peak that is some group's base rescales no group."""
    bases = spec.shared_bases()
    if len(set(bases)) > 1 and (peak := stated_peak(spec, run)):
        return next((base for base in bases if same(base, peak)), max(bases))
    return max(bases)


def _corners(curve: Curve) -> Any:
    """The values at the start of each phase and at the last update: most curves' extremes."""
    last = max((curve.steps or 0) - 1, 0)
    return curve([*(phase.start for phase in curve.phases), last])


def _check_range(name: str, curve: Curve) -> None:
    """Refuse what the optimizer's own constructor would, as far as the phases' ends show it."""
    if name not in _NEVER_NEGATIVE:
        return
    values = _corners(curve)
    if values.min() < 0:
        raise ScheduleError(f"{name} falls to {values.min():g}. Keep it from 0 up.")
    if name in _BETAS and values.max() >= 1:
        raise ScheduleError(f"{name} reaches {values.max():g}. Keep it below 1.")
