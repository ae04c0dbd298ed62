"""One scheduled value: what the code says of it, and the curve that each group then follows."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Frame
from lrkit.schedule.timeline import Timeline
from lrkit.training.course import (
    Course,
    Leg,
    before_changes,
    first_curve,
    following,
    legs_of,
    steered,
)

RATE = "lr"
# Two values are the same if they agree this well, since a tensor usually holds a float32.
PRECISION = 1e-6

_KEEP_RATIOS = (RATE, "weight_decay")  # for other values, every group gets the curve itself
_BETAS = ("beta1", "beta2")
_NEVER_NEGATIVE = ("weight_decay", "momentum", *_BETAS)

Values = tuple[float | None, ...]  # one for each group; None where a group lacks the key


def same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=PRECISION)


def first_difference(one: Values, other: Values) -> tuple[float, float] | None:
    """The values of the first group in which the two differ."""
    for mine, theirs in zip(one, other, strict=False):
        if mine is not None and theirs is not None and not same(mine, theirs):
            return mine, theirs
    return None


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What the code says of one scheduled value.

    Attributes:
        name: "lr", another key of the groups, or the label of a driven attribute.
        schedule: What the groups follow.
        own: Schedules for single groups, by the group's index or name.
        bases: Each group's value before it was scheduled. A checkpoint may know of more groups
            than there are yet.
        names: Each group's "name", if it has one.
        first_groups: How many groups there were before any was added.
        default: The optimizer's default for this value.
        reference: The base whose group gets the curve itself. None: work it out from the bases.
    """

    name: str
    schedule: Schedule
    own: Mapping[int | str, Schedule]
    bases: Values
    names: tuple[str | None, ...]
    first_groups: int
    default: float | None = None
    reference: float | None = None

    def own_schedule(self, index: int) -> Schedule | None:
        """The schedule that one group has to itself, if any."""
        name = self.names[index] if index < len(self.names) else None
        if index in self.own or name is None:
            return self.own.get(index)
        return self.own.get(name)

    def rebased(self, bases: Sequence[float | None], reference: float | None = None) -> Declared:
        """With other bases for the first groups."""
        return replace(self, bases=(*bases, *self.bases[len(bases) :]), reference=reference)

    def regrouped(self, bases: Values, names: tuple[str | None, ...]) -> Declared:
        """With the groups that there are now. Those that were known before stay as they were."""
        known = self.bases
        if len(names) < len(self.names):
            known = known[: len(names)]
        return replace(
            self,
            bases=(*known, *bases[len(known) :]),
            names=(*self.names[: len(names)], *names[len(self.names) :]),
        )

    def shared_bases(self) -> list[float]:
        """The bases of the first groups that follow the shared schedule, or else of them all."""
        first = enumerate(self.bases[: self.first_groups])
        known = {index: base for index, base in first if base is not None}
        shared = [base for index, base in known.items() if not self.own_schedule(index)]
        return shared or list(known.values())


class Share(NamedTuple):
    """One group's value is `ratio` times `curve`."""

    curve: Curve
    ratio: float


@dataclass(frozen=True)
class Track:
    """One scheduled value, fixed to a run.

    Attributes:
        declared: What it was made from, with the reference filled in.
        curve: The shared curve.
        shares: What each group follows, or None where a group lacks the value.
        legs: The changes of course, each in its place.
        doubts: The warnings that are due about its schedules.
    """

    declared: Declared
    curve: Curve
    shares: tuple[Share | None, ...]
    legs: tuple[Leg, ...]
    doubts: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def reference(self) -> float:
        return self.declared.reference or 0.0

    def values(self, position: int, factor: float = 1.0) -> Values:
        """Each group's value at `position`, before any `lr_scale`."""
        curves = {id(share.curve): share.curve for share in self.shares if share}
        levels = {key: curve(position) * factor for key, curve in curves.items()}
        return tuple(
            None if share is None else levels[id(share.curve)] * share.ratio
            for share in self.shares
        )

    def peaks(self) -> Values:
        """Each group's peak."""
        return tuple(
            None if share is None else (share.curve.peak or 0.0) * share.ratio
            for share in self.shares
        )


def make_track(
    declared: Declared, run: Timeline, course: Course, rates: Track | None = None
) -> Track:
    """Fix a value to a run. Any value but the learning rate needs `rates`, whose end it follows."""
    name, reference = declared.name, declared.reference
    if reference is None:
        reference = _reference(declared, run)
    schedule = declared.schedule if rates else before_changes(declared.schedule, run, course)
    first, doubts = first_curve(schedule, reference, name, run, course)
    if course.changes and not rates:
        doubts.clear()  # that schedule is no longer in force
    legs = rates.legs if rates else tuple(legs_of(course, run, first.steps))

    def changed(curve: Curve, is_own: bool = False) -> Curve:
        _check_range(name, curve)
        if rates:
            return following(curve, legs)
        curve, more = steered(curve, legs, first.peak or 0.0, is_own)
        doubts.extend(more)
        return curve

    shared = changed(first)
    own_curves: dict[tuple[Schedule, float], Curve] = {}
    shares: list[Share | None] = []
    for index, base in enumerate(declared.bases[: len(declared.names)]):
        if base is None:
            shares.append(None)
        elif own := declared.own_schedule(index):
            if (own, base) not in own_curves:
                curve, more = first_curve(own, base, name, run, course)
                own_curves[own, base] = changed(curve, is_own=True)
                doubts.extend(more)
            shares.append(Share(own_curves[own, base], 1.0))
        elif name in _KEEP_RATIOS and reference:
            shares.append(Share(shared, base / reference))
        else:
            shares.append(Share(shared, 1.0))
    if not any(declared.bases) and not first.peak and not _corners(first).any():
        doubts.append(f"{name} is 0, and so is its whole curve. Give it a peak=.")
    declared = replace(declared, reference=reference)
    return Track(declared, shared, tuple(shares), legs, tuple(doubts))


def own_peak(declared: Declared, run: Timeline) -> float | None:
    """The peak that the shared schedule states, if it states one."""
    peak = declared.schedule._plan.peak
    if peak is None:
        return None
    largest = max(declared.shared_bases())
    return peak(Frame(run, declared.name, largest, whole=run.total, room=run.total))


def _reference(declared: Declared, run: Timeline) -> float:
    """The largest base, unless the schedule's peak is plainly the rate of a smaller group.

    That is so where the optimizer was built with the same rate as the schedule, and some groups
    were given a multiple of it, as in LoRA+.
    """
    bases = declared.shared_bases()
    if declared.name == RATE and declared.default and len(set(bases)) > 1:
        peak = own_peak(declared, run)
        if peak is not None and same(peak, declared.default):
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


def assigned(
    name: str, written: Any, groups: int, by_name: Any = None
) -> tuple[Schedule, dict[int | str, Schedule]]:
    """From the arguments of `Scheduler`: the shared schedule, and those of single groups.

    Args:
        name: The argument's name.
        written: A schedule, or a list with one for each group.
        groups: How many groups there are.
        by_name: The argument `groups=`.
    """
    if not isinstance(by_name, Mapping | None):
        raise ScheduleError(f'groups={shown(by_name)} is no mapping. Write {{"name": schedule}}.')
    own: dict[int | str, Schedule] = {}
    for key, schedule in (by_name or {}).items():
        if not isinstance(key, str):
            raise ScheduleError(
                f'groups has {shown(key)}, which is no name. Give a parameter group a "name", '
                "or pass a list with one schedule for each group."
            )
        own[key] = as_schedule(f"groups[{shown(key)}]", schedule)
    if isinstance(written, str | os.PathLike) or not isinstance(written, Sequence):
        return as_schedule(name, written), own
    if own or len(written) != groups:
        raise ScheduleError(
            f"{name} lists {len(written)} schedules for {groups} parameter groups. "
            "Give one for each group and no groups=, or a single schedule."
        )
    first, *rest = (as_schedule(f"{name}[{i}]", each) for i, each in enumerate(written))
    return first, dict(enumerate(rest, 1))
