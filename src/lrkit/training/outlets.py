"""The places that a scheduler writes to: the rate, other keys of the groups, and attributes.

An outlet has two ways to write. `write` does everything, and `advance` is for `step()`: it is
made by the last `write`, does only what has to be done for each update, and gives up as soon as
it finds anything that it does not expect. Between two writes, the position never goes back.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.schedule.curve import Curve
from lrkit.schedule.nodes import Node, Ramp
from lrkit.training import cell
from lrkit.training.cell import Cell
from lrkit.training.hooks import hooks_of
from lrkit.training.track import RATE, Track, Values, same
from lrkit.training.wrappers import Group, base_rate, has_torch_scheduler, unwrapped

# People type a rate with at most so many digits, and a share of another rate with so many.
_TYPED_DIGITS, _SHARE_DIGITS = 4, 2
_ROUNDING = 1e-12

# Writes the values of a position. It returns False, and may have left some out, if it gave up.
Advance = Callable[[int], bool]


@dataclass(slots=True)
class Slot(Cell):
    """The cell of the group at `index`, with that group's base and its ratio to its curve."""

    index: int
    base: float
    ratio: float


@dataclass(frozen=True)
class _LastWrite:
    slots: Sequence[Slot | None]
    loads: int  # of the optimizer, before that write


# For each optimizer and name, what a scheduler last wrote. By this the next scheduler tells a
# value that was scheduled, whose base it takes over, from a value that the user has set anew.
_LAST_WRITES: weakref.WeakKeyDictionary[Any, dict[str, _LastWrite]] = weakref.WeakKeyDictionary()


class _Lane:
    """The slots that follow one curve, and the part of that curve where the run last stood."""

    __slots__ = ("node", "part", "slots", "start", "stop")

    def __init__(self, curve: Curve) -> None:
        self.node = curve._node
        self.slots: list[Slot] = []
        self.start, self.stop, self.part = self.node.part_at(0)

    def at(self, position: int) -> float:
        if not self.start <= position < self.stop:
            self.start, self.stop, self.part = self.node.part_at(position)
        return self.part.at(position - self.start, math)  # type: ignore[no-any-return]


def _lanes(track: Track, slots: Sequence[Slot | None]) -> list[_Lane]:
    lanes: dict[int, _Lane] = {}
    for share, slot in zip(track.shares, slots, strict=True):
        if share and slot:
            if id(share.curve) not in lanes:
                lanes[id(share.curve)] = _Lane(share.curve)
            lanes[id(share.curve)].slots.append(slot)
    return list(lanes.values())


def give_up(position: int) -> bool:
    """The `advance` of an outlet that has not been written to."""
    return False


class Outlet:
    """One key of the optimizer's groups, such as "weight_decay".

    Args:
        optimizer: The optimizer. It is not read here, since it may be half unpickled.
        name: The key.
        in_place: Whether tensors in the groups are known to be theirs alone, and need no copy.
    """

    def __init__(self, optimizer: Any, name: str, in_place: bool = False) -> None:
        self.optimizer, self.name = optimizer, name
        self.slots: Sequence[Slot | None] = ()
        self.advance: Advance = give_up
        self._in_place = in_place

    @property
    def groups(self) -> Sequence[Any]:
        # Never kept: loading an optimizer's state replaces the list and its dicts.
        return self.optimizer.param_groups  # type: ignore[no-any-return]

    def names(self) -> tuple[str | None, ...]:
        """Each group's "name"."""
        return tuple(str(group["name"]) if "name" in group else None for group in self.groups)

    def default(self) -> float | None:
        """The value that the optimizer gives to a group that states none."""
        default = cell.get(getattr(self.optimizer, "defaults", {}), self.name)
        return float(default) if isinstance(default, int | float | Tensor) else None

    def held(self, group: Any) -> float | None:
        """The number in one group, or None if it has none."""
        value = cell.get(group, self.name)
        if value is None:
            return None
        return float(units.number(f"The optimizer's {self.name}", value))

    def first_bases(self) -> Values:
        """Each group's base, for a new scheduler."""
        bases = [self.held(group) for group in self.groups]
        if all(base is None for base in bases):
            raise self._missing()
        last = self._last_writes().get(self.name)
        for index, slot in enumerate(last.slots[: len(bases)] if last else ()):
            found = bases[index]
            if slot and found is not None and same(found, slot.value):
                bases[index] = slot.base
        return tuple(bases)

    def added_base(self, group: Any) -> float | None:
        """The base of a group that was added during the run."""
        return self.held(group)

    def _missing(self) -> ScheduleError:
        group, word = self.groups[0], self.name
        keys = [key for key, value in group.items() if type(value) in (int, float, Tensor)]
        if "betas" in group:
            keys += ["beta1", "beta2"]
            if word in ("momentum", "betas"):
                word = "beta1"
        return ScheduleError(
            f"{self.name}= is neither an argument of Scheduler nor a number in the optimizer's "
            f"groups. {suggestion(word, keys)}"
        )

    def _last_writes(self) -> dict[str, _LastWrite]:
        return _LAST_WRITES.setdefault(unwrapped(self.optimizer), {})

    def written(self) -> Values:
        """What each group was last given. Before the first write, what it holds."""
        if not self.slots:
            return tuple(self.held(group) for group in self.groups)
        return tuple(slot.value if slot else None for slot in self.slots)

    def forget(self) -> None:
        """Someone else may write here until our next `write`."""
        self.slots, self.advance = (), give_up
        self._last_writes().pop(self.name, None)

    def write(self, track: Track, position: int, factor: float = 1.0) -> None:
        """Give every group its value at `position`, times `factor`."""
        slots: list[Slot | None] = []
        values = track.values(position, factor)
        for index, (group, share) in enumerate(zip(self.groups, track.shares, strict=False)):
            base, value = track.declared.bases[index], values[index]
            if share is None or base is None or value is None:
                slots.append(None)
                continue
            slot = Slot(index, base, share.ratio, tensor=self._tensor(index))
            self._put(group, slot, value)
            slots.append(slot)
        self.slots = slots
        self.advance = self._make_advance(track, factor)
        self._last_writes()[self.name] = _LastWrite(self.slots, hooks_of(self.optimizer).loads)

    def _tensor(self, index: int) -> Tensor | None:
        return cell.tensor_for(self.optimizer, index, self.name, in_place=self._in_place)

    def _put(self, group: Any, slot: Slot, value: float) -> None:
        cell.put(group, self.name, slot.fill(None, value))

    def _make_advance(self, track: Track, factor: float) -> Advance:
        optimizer, key, lanes = self.optimizer, self.name, _lanes(track, self.slots)
        count = len(self.slots)
        is_plain = not any(slot and slot.tensor is not None for slot in self.slots)
        is_plain = is_plain and not any(cell.is_beta(group, key) for group in self.groups)

        def advance(position: int) -> bool:
            groups = optimizer.param_groups
            if len(groups) != count:
                return False
            for lane in lanes:
                value = lane.at(position)
                if is_plain:
                    for slot in lane.slots:
                        groups[slot.index][key] = slot.value = value * slot.ratio
                else:
                    for slot in lane.slots:
                        cell.put(groups[slot.index], key, slot.fill(None, value * slot.ratio))
            return True

        return advance


class RateOutlet(Outlet):
    """The learning rate. It alone has `initial_lr` and `lr_scale`, and is watched for others."""

    def __init__(self, optimizer: Any, in_place: bool = False) -> None:
        super().__init__(optimizer, RATE, in_place)

    def held(self, group: Group) -> float | None:
        """The rate in one group, with its `lr_scale` taken out."""
        scale = _scale(group)
        if not scale:
            return None
        return float(units.not_negative("The optimizer's lr", group["lr"])) / scale

    def is_reused(self) -> bool:
        """Whether an earlier `Scheduler` is the last to have set these groups' bases."""
        last = self._last_writes().get(RATE)
        if last is None or has_torch_scheduler(self.optimizer):
            return False
        return last.loads == hooks_of(self.optimizer).loads

    def first_bases(self) -> Values:
        groups = self.groups
        if any(group.get("relative_step") or group.get("lr") is None for group in groups):
            raise ScheduleError(
                "The optimizer has no learning rate to schedule, because it sets its own. Build it "
                "with one, as in Adafactor(params, lr=1e-3, relative_step=False, "
                "scale_parameter=False, warmup_init=False)."
            )
        bases = [self.added_base(group) for group in groups]
        if self.is_reused():
            slots = self._last_writes()[RATE].slots
            for index, (group, slot) in enumerate(zip(groups, slots, strict=False)):
                rate = units.not_negative("The optimizer's lr", group["lr"])
                if slot and bases[index] == slot.base and not same(rate, slot.value):
                    bases[index] = float(rate)  # the user has set a new rate for the new scheduler
        return tuple(bases)

    def added_base(self, group: Group) -> float:
        _scale(group)
        if "initial_lr" not in group:
            # A rate that was worked out from another group's current one is already scheduled.
            for slot in filter(None, self.slots):
                if group["lr"] is slot.value or group["lr"] is slot.tensor:
                    return slot.base
            rate = base_rate(group)
            for slot in filter(None, self.slots):
                is_share = slot.value and _is_round(rate / slot.value, _SHARE_DIGITS)
                if is_share and not _is_round(rate, _TYPED_DIGITS):
                    return slot.base * float(f"{rate / slot.value:.{_SHARE_DIGITS}g}")
        return base_rate(group)

    def written(self) -> Values:
        if not self.slots:
            return tuple(float(group["lr"]) for group in self.groups)
        return super().written()

    def foreign(self) -> tuple[float, float] | None:
        """If someone else has written a rate: what we wrote there, and what it is now."""
        for group, slot in zip(self.groups, self.slots, strict=False):
            if slot and not same(found := slot.read(group["lr"]), slot.value):
                return slot.value, found
        return None

    def is_taken_over(self) -> bool:
        """Whether the first group holds a rate that is not ours. It never waits for a device."""
        slot = self.slots[0] if self.slots else None
        if slot is None:
            return False
        held = self.optimizer.param_groups[0]["lr"]
        if held is slot.value or held is slot.tensor:
            return False
        return isinstance(held, Tensor) or bool(held != slot.value)

    def is_at_zero(self) -> bool:
        """Whether the first group was last given a rate of 0."""
        slot = self.slots[0] if self.slots else None
        return slot is not None and slot.value == 0

    def _put(self, group: Group, slot: Slot, value: float) -> None:
        group["initial_lr"] = slot.base
        group["lr"] = slot.fill(None, value * _scale(group))

    def _make_advance(self, track: Track, factor: float) -> Advance:
        lanes = _lanes(track, self.slots)
        first = lanes[0].slots[0]
        all_alike = (
            len(lanes) == 1
            and not any("lr_scale" in group for group in self.groups)
            and all(
                slot.tensor is None and (slot.base, slot.ratio) == (first.base, 1)
                for slot in lanes[0].slots
            )
        )
        if not all_alike:
            return _advance_each_rate(self.optimizer, lanes, len(self.slots), factor)
        self.slots = [first] * len(self.slots)
        for group in self.groups:
            group["lr"] = first.value
        return _advance_one_rate(self.optimizer, lanes[0].node, first, factor)


def _is_round(number: float, digits: int) -> bool:
    return math.isclose(number, float(f"{number:.{digits}g}"), rel_tol=_ROUNDING)


def _scale(group: Group) -> float:
    if "lr_scale" not in group:
        return 1
    return units.not_negative("lr_scale", group["lr_scale"])


def _advance_each_rate(optimizer: Any, lanes: list[_Lane], count: int, factor: float) -> Advance:
    def advance(position: int) -> bool:
        groups = optimizer.param_groups
        if len(groups) != count:
            return False
        for lane in lanes:
            value = lane.at(position) * factor
            for slot in lane.slots:
                group = groups[slot.index]
                held, rate = group["lr"], value * slot.ratio
                if "lr_scale" in group:
                    rate *= group["lr_scale"]
                if held is slot.value:
                    group["lr"] = slot.value = rate
                elif held is slot.tensor and held is not None and held._version == slot.version:
                    slot.value, slot.version = rate, held.fill_(rate)._version
                else:
                    return False
        return True

    return advance


def _advance_one_rate(optimizer: Any, node: Node, slot: Slot, factor: float) -> Advance:
    """The commonest case: every group holds one and the same float, so one slot serves them all."""
    start, stop, part = node.part_at(0)
    shape, length = _shape_of(part)

    def advance(position: int) -> bool:
        nonlocal start, stop, part, shape, length
        if position >= stop:
            start, stop, part = node.part_at(position)
            shape, length = _shape_of(part)
        if shape is None:
            rate = part.at(position - start, math) * factor
        else:  # what `Ramp.at` does, less one call, which is a tenth of a step
            rate = shape(part, (position - start) / length, math) * factor
        last = slot.value
        for group in optimizer.param_groups:
            # A new group fails this test too.
            if group["lr"] is not last or "lr_scale" in group:
                _take_back(optimizer.param_groups, rate, last)
                return False
            group["lr"] = rate
        slot.value = rate
        return True

    return advance


def _shape_of(part: Node) -> tuple[Callable[..., Any] | None, float]:
    """The shape and the length of a ramp whose progress is not bent, or else no shape."""
    if isinstance(part, Ramp) and part.k == 1:
        return part.shape, part.length
    return None, 0


def _take_back(groups: Sequence[Group], rate: float, last: float) -> None:
    for group in groups:
        if group["lr"] is rate:
            group["lr"] = last


class SweepOutlet(RateOutlet):
    """The learning rate during a range test, which leaves no trace for a later scheduler."""

    def _last_writes(self) -> dict[str, _LastWrite]:
        return {}

    def _tensor(self, index: int) -> Tensor | None:
        """The tensor that the group holds, which a CUDA graph may read. It is restored later."""
        held = self.groups[index]["lr"]
        if not isinstance(held, Tensor):
            return None
        if any(group["lr"] is held for group in self.groups[:index]):
            return held.detach().clone()
        return held


class AttributeOutlet(Outlet):
    """An attribute of any object, for `Scheduler.drive`. That object is its only group."""

    def __init__(self, optimizer: Any, name: str, owner: Any, attribute: str) -> None:
        super().__init__(optimizer, name)
        self.owner, self.attribute = owner, attribute

    @property
    def groups(self) -> Sequence[Any]:
        return [self.owner]

    def names(self) -> tuple[str | None, ...]:
        return (None,)

    def default(self) -> None:
        return None

    def held(self, group: Any) -> float | None:
        value = getattr(self.owner, self.attribute, None)
        declared = getattr(type(self.owner), self.attribute, None)
        if isinstance(value, Tensor):
            if not value.is_floating_point():
                raise ScheduleError(f"{shown(self.attribute)} is a {value.dtype}. Make it a float.")
        elif isinstance(declared, property) and declared.fset is None:
            raise ScheduleError(f"{shown(self.attribute)} is read-only. Drive what lies behind it.")
        return None if value is None else float(units.number(self.attribute, value))

    def _missing(self) -> ScheduleError:
        return ScheduleError(
            f"The {type(self.owner).__name__} has no number in the attribute "
            f"{shown(self.attribute)}. Check the spelling, or set it before calling drive()."
        )

    def _tensor(self, index: int) -> None:
        return None

    def _put(self, group: Any, slot: Slot, value: float) -> None:
        slot.value = value
        cell.set_number(self.owner, self.attribute, value)

    def _make_advance(self, track: Track, factor: float) -> Advance:
        owner, attribute, (lane,) = self.owner, self.attribute, _lanes(track, self.slots)
        (slot,) = lane.slots

        def advance(position: int) -> bool:
            slot.value = lane.at(position)
            cell.set_number(owner, attribute, slot.value)
            return True

        return advance


def advance_all(outlets: Sequence[Outlet]) -> Advance:
    """One `advance` for all these outlets."""
    each = [outlet.advance for outlet in outlets]
    if len(each) == 1:
        return each[0]

    def advance(position: int) -> bool:
        for one in each:  # noqa: SIM110  # all() with a generator would double the time
            if not one(position):
                return False
        return True

    return advance
