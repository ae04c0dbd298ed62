"""What a scheduler writes to: a key of the optimizer's groups."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from typing_extensions import Self

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Timeline
from lrkit.training import guards
from lrkit.training.cell import Cell

_KEEP_RATIOS = ("lr", "weight_decay")
_ARGUMENTS = (
    "steps",
    "epochs",
    "steps_per_epoch",
    "tokens",
    "tokens_per_step",
    "samples",
    "guards",
)
_BETAS = ("beta1", "beta2")

# For each optimizer and name, the slots of the last target that wrote there. Keys other
# than the rate have no `initial_lr`, and a scheduled value must not become the next one's base.
_EARLIER: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def assigned(
    name: str, optimizer: Any, written: Any, by_name: Mapping[str, Any] | None = None
) -> tuple[Schedule, dict[int | str, Schedule]]:
    """The schedule that the groups share, and those that some have to themselves."""
    if name in ("peak", "warmup", "end"):
        raise ScheduleError(f"{name}= belongs to the schedule, as in lrkit.cosine({name}=...).")
    if isinstance(written, int | float) and name != "lr" and name not in optimizer.param_groups[0]:
        raise ScheduleError(
            f"{name}={written} is no argument of Scheduler. {suggestion(name, _ARGUMENTS)}"
        )
    if not isinstance(by_name, Mapping | None):
        raise ScheduleError(f'groups={shown(by_name)} is no mapping. Write {{"name": schedule}}.')
    groups = optimizer.param_groups
    names = [str(group["name"]) for group in groups if "name" in group]
    own: dict[int | str, Schedule] = {}
    for key, schedule in (by_name or {}).items():
        if key not in names:
            hint = suggestion(key, names) if names else 'Give a parameter group that "name".'
            raise ScheduleError(f"groups has {shown(key)}, which is no group's name. {hint}")
        own[key] = as_schedule(f"groups[{shown(key)}]", schedule)
    if isinstance(written, str) or not isinstance(written, Sequence):
        return as_schedule(name, written), own
    if own or len(written) != len(groups):
        raise ScheduleError(
            f"{name} lists {len(written)} schedules for {len(groups)} parameter groups. "
            "Give one for each group and no groups=, or a single schedule."
        )
    first, *rest = (as_schedule(f"{name}[{i}]", each) for i, each in enumerate(written))
    return first, dict(enumerate(rest, 1))


def corners(curve: Curve) -> Any:
    """The values at the start of each phase and at the last update: most curves' extremes."""
    return curve([*(phase.start for phase in curve.phases), max((curve.steps or 0) - 1, 0)])


@dataclass(slots=True)
class Slot(Cell):
    """One group's share of a target."""

    index: int  # of the group
    base: float
    curve: Curve
    ratio: float


class Target:
    """One scheduled value, in every group that has it.

    Groups follow `schedule`, unless `own` has another for their index or their name.
    """

    factor = 1.0  # a plateau's

    def __init__(
        self,
        name: str,
        optimizer: Any,
        run: Timeline,
        schedule: Schedule,
        own: Mapping[int | str, Schedule],
    ) -> None:
        self.name, self.optimizer, self.run = name, optimizer, run
        self.schedule, self.own = schedule, own
        self.bases = [self.base_of(group) for group in self.groups]
        slots = self._earlier().get(name, ())
        for index, (found, slot) in enumerate(zip(self.bases, slots, strict=False)):
            if slot and found is not None and math.isclose(found, slot.value, rel_tol=1e-6):
                self.bases[index] = slot.base
        self.owned = [self._own_schedule(index) for index in range(len(self.bases))]
        self.slots: list[Slot | None] = []
        if all(base is None for base in self.bases):
            raise self.missing()
        self._fit(self.largest(self.bases))

    @property
    def groups(self) -> Sequence[Any]:
        # Never cached: loading an optimizer's state replaces the list and its dicts.
        return self.optimizer.param_groups  # type: ignore[no-any-return]

    def _earlier(self) -> dict[str, Any]:
        return _EARLIER.setdefault(guards.unwrapped(self.optimizer), {})

    def start(self, t: float) -> None:
        """`write`, for the first time since the target was made or moved."""
        self.write(t)
        self._earlier()[self.name] = self.slots

    def read(self, group: Any) -> Any:
        if self.name in _BETAS and "betas" in group:
            return group["betas"][_BETAS.index(self.name)]
        return group.get(self.name)

    def assign(self, group: Any, value: Any) -> None:
        if self.name in _BETAS and "betas" in group:
            betas = list(group["betas"])
            betas[_BETAS.index(self.name)] = value
            group["betas"] = tuple(betas)
        else:
            group[self.name] = value

    def base_of(self, group: Any) -> float | None:
        value = self.read(group)
        return None if value is None else float(units.number(f"The optimizer's {self.name}", value))

    def missing(self) -> ScheduleError:
        group = self.groups[0]
        keys = [key for key, value in group.items() if type(value) in (int, float, Tensor)]
        keys += _BETAS if "betas" in group else ()
        word = "beta1" if self.name in ("momentum", "betas") and "betas" in group else self.name
        return ScheduleError(
            f"{self.name}= is neither an argument of Scheduler nor a number in the optimizer's "
            f"groups. {suggestion(word, keys)}"
        )

    def _own_schedule(self, index: int) -> Schedule | None:
        if not self.own:
            return None
        return self.own.get(index) or self.own.get(str(self.groups[index].get("name")))

    def largest(self, bases: Sequence[float | None]) -> float:
        """The reference: the largest base among the groups that share the schedule."""
        known = {i: base for i, base in enumerate(bases[: len(self.owned)]) if base is not None}
        shared = [base for i, base in known.items() if not self.owned[i]]
        return max(shared or known.values())

    def rebased(
        self, reference: float, bases: Sequence[float | None], run: Timeline | None = None
    ) -> Self:
        """A copy with other bases. Nothing is written, so a failed load loses nothing."""
        new = copy.copy(self)
        new.run = run or self.run
        new.bases, new.owned, new.slots = [*bases, *self.bases[len(bases) :]], [*self.owned], []
        new._fit(reference)
        for slot, old in zip(new.slots, self.slots, strict=False):
            if slot and old:
                slot.tensor = old.tensor
        return new

    def _fit(self, reference: float) -> None:
        self.reference = reference
        self.doubts: list[str] = []
        self.curve = self._resolve(self.schedule, reference)
        if not any(self.bases) and not self.curve.peak and not corners(self.curve).any():
            self.doubts.append(f"{self.name} is 0, and so is its whole curve. Give it a peak=.")
        self.adopt()

    def _resolve(self, schedule: Schedule, peak: float) -> Curve:
        curve, doubts = resolve(schedule, self.run, peak, self.name)
        self.doubts += doubts
        self.check(curve)
        return curve

    def check(self, curve: Curve) -> None:
        """Refuse what the optimizer's own constructor would, as far as the phases' ends show it."""
        if self.name in ("weight_decay", "momentum", *_BETAS):
            values = corners(curve)
            if values.min() < 0:
                raise ScheduleError(f"{self.name} falls to {values.min():g}. Keep it from 0 up.")
            if self.name in _BETAS and values.max() >= 1:
                raise ScheduleError(f"{self.name} reaches {values.max():g}. Keep it below 1.")

    def adopt(self) -> None:
        """Take on the groups that have no slot yet."""
        groups = self.groups
        if len(groups) < len(self.slots):
            del self.slots[len(groups) :], self.bases[len(groups) :], self.owned[len(groups) :]
        self.bases += [self.base_of(group) for group in groups[len(self.bases) :]]
        self.owned += [self._own_schedule(index) for index in range(len(self.owned), len(groups))]
        for index in range(len(self.slots), len(groups)):
            base, own = self.bases[index], self.owned[index]
            if base is None:
                self.slots.append(None)
            elif own:
                self.slots.append(Slot(index, base, self._resolve(own, base), 1.0))
            else:
                scaled = self.name in _KEEP_RATIOS and self.reference
                ratio = base / self.reference if scaled else 1.0
                self.slots.append(Slot(index, base, self.curve, ratio))

    def planned(self, t: float, factor: float = 1.0) -> list[float | None]:
        """Each group's value at `t`, before any `lr_scale`."""
        self.adopt()
        shared = self.curve(t)
        return [
            (shared if slot.curve is self.curve else slot.curve(t)) * factor * slot.ratio
            if slot
            else None
            for slot in self.slots
        ]

    def write(self, t: float) -> None:
        values = self.planned(t, self.factor)
        for group, slot, value in zip(self.groups, self.slots, values, strict=True):
            if slot and value is not None:
                self.put(group, slot, value)

    def put(self, group: Any, slot: Slot, value: float) -> None:
        self.assign(group, slot.fill(self.read(group), value))

    def current(self) -> dict[str, float]:
        """The shared value, then that of each group with a name or a schedule of its own."""
        slots = {i: s for i, s in enumerate(self.slots) if s and not math.isnan(s.value)}
        shared = [slot for i, slot in slots.items() if not self.owned[i]] or slots.values()
        values = {self.name: max(slot.value for slot in shared)} if slots else {}
        for index, slot in slots.items():
            if (label := self.label(index)) is not None:
                values[f"{self.name}/{label}"] = slot.value
        return values

    def label(self, index: int) -> object:
        return self.groups[index].get("name", index if self.owned[index] else None)
