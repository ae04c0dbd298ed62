"""The places that a scheduler writes to: the rate, other keys of the groups, and attributes.

Each has two ways to write: `write` does everything, and makes the `advance` that `step()` uses.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.stored.state import RATE, Values
from lrkit.training.advance import (
    Advance,
    GroupValue,
    advance_all,
    advance_attribute,
    advance_each_rate,
    advance_key,
    advance_one_rate,
    by_curve,
    needs_full_write,
)
from lrkit.training.cell import get_key, put_key, set_number, tensor_for
from lrkit.training.hooks import hooks_of
from lrkit.training.torch_interop import base_of, clear_cycle, has_torch_scheduler, put_back
from lrkit.training.values import ScheduledValue, same
from lrkit.training.wrappers import Group, unwrapped


@dataclass(frozen=True)
class _LastWrite:
    cells: Sequence[GroupValue | None]
    scheduled: ScheduledValue
    loads: int  # of the optimizer, before that write


# For each optimizer and name, what a scheduler last wrote. By this the next scheduler tells a
# value that was scheduled, whose base it takes over, from a value that the user has set anew.
_LAST_WRITES: weakref.WeakKeyDictionary[Any, dict[str, _LastWrite]] = weakref.WeakKeyDictionary()


class KeyWriter:
    """One key of the optimizer's groups, such as "weight_decay".

    Args:
        optimizer: The optimizer. It is not read here, since it may be half unpickled.
        name: The key.
        in_place: Whether tensors in the groups are known to be theirs alone, and need no copy.
    """

    def __init__(self, optimizer: Any, name: str, in_place: bool = False) -> None:
        self.optimizer, self.name = optimizer, name
        self.cells: Sequence[GroupValue | None] = ()
        self.advance: Advance = needs_full_write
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
        default = get_key(getattr(self.optimizer, "defaults", {}), self.name)
        return float(default) if isinstance(default, int | float | Tensor) else None

    def held(self, group: Any) -> float | None:
        """The number in one group, or None if it has none."""
        value = get_key(group, self.name)
        if value is None:
            return None
        return float(units.number(f"The optimizer's {self.name}", value))

    def first_bases(self) -> Values:
        """Each group's base, for a new scheduler."""
        bases = [self.held(group) for group in self.groups]
        if all(base is None for base in bases):
            raise self._missing()
        last = self._last_writes().get(self.name)
        for index, cell in enumerate(last.cells[: len(bases)] if last else ()):
            if cell and bases[index] is not None and self._is_as_written(self.groups[index], cell):
                bases[index] = cell.base
        return tuple(bases)

    def _is_as_written(self, group: Any, cell: GroupValue) -> bool:
        """Whether the group holds what an earlier scheduler wrote, and no number of the user's.

        The user's may be the same number. But it is another object, as ours is only after a load.
        """
        held = get_key(group, self.name)
        is_loaded = self._last_writes()[self.name].loads != hooks_of(self.optimizer).loads
        return same(float(held), cell.value) and (is_loaded or cell.is_held_as(held))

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
        if not self.cells:
            return tuple(self.held(group) for group in self.groups)
        return tuple(cell.value if cell else None for cell in self.cells)

    def current_cells(self, scheduled: ScheduledValue) -> list[GroupValue]:
        """What the known groups were last given or, as after unpickling, what they hold."""
        if self.cells:
            return [cell for cell in self.cells if cell]
        cells = []
        for index, (group, follows) in enumerate(zip(self.groups, scheduled.groups, strict=False)):
            held, base = get_key(group, self.name), scheduled.spec.bases[index]
            if follows and base is not None and held is not None:
                tensor = held if isinstance(held, Tensor) else None
                cells.append(
                    GroupValue(index, base, follows.ratio, value=float(held), tensor=tensor)
                )
        return cells

    def forget(self) -> None:
        """Someone else may write here until our next `write`."""
        self.cells, self.advance = (), needs_full_write
        self._last_writes().pop(self.name, None)

    def write(self, scheduled: ScheduledValue, position: int, factor: float = 1.0) -> None:
        """Give every group its value at `position`, times `factor`."""
        cells: list[GroupValue | None] = []
        values = scheduled.at(position, factor)
        for index, (group, follows) in enumerate(zip(self.groups, scheduled.groups, strict=False)):
            base, value = scheduled.spec.bases[index], values[index]
            if follows is None or base is None or value is None:
                cells.append(None)
                continue
            cell = GroupValue(index, base, follows.ratio, tensor=self._tensor(index))
            self._put(group, cell, value)
            cells.append(cell)
        self.cells = cells
        self.advance = self._make_advance(scheduled, factor)
        self._last_writes()[self.name] = _LastWrite(
            self.cells, scheduled, hooks_of(self.optimizer).loads
        )

    def _tensor(self, index: int) -> Tensor | None:
        return tensor_for(self.optimizer, index, self.name, in_place=self._in_place)

    def _put(self, group: Any, cell: GroupValue, value: float) -> None:
        put_key(group, self.name, cell.fill(None, value))

    def _make_advance(self, scheduled: ScheduledValue, factor: float) -> Advance:
        return advance_key(
            self.optimizer, self.name, by_curve(scheduled, self.cells), len(self.cells)
        )


class RateKeyWriter(KeyWriter):
    """The learning rate. It alone has `initial_lr` and `lr_scale`, and is watched for others."""

    def __init__(self, optimizer: Any, in_place: bool = False) -> None:
        super().__init__(optimizer, RATE, in_place)

    def held(self, group: Group) -> float | None:
        """The rate in one group, with its `lr_scale` taken out."""
        scale = _scale(group)
        if not scale:
            return None
        return float(units.not_negative("The optimizer's lr", group["lr"])) / scale

    def earlier_rates(self) -> ScheduledValue | None:
        """What an earlier `Scheduler` wrote, if it is the last to have set these groups' bases."""
        last = self._last_writes().get(RATE)
        if last is None or has_torch_scheduler(self.optimizer):
            return None
        return last.scheduled if last.loads == hooks_of(self.optimizer).loads else None

    def first_bases(self) -> Values:
        groups = self.groups
        if any(group.get("relative_step") or group.get("lr") is None for group in groups):
            raise ScheduleError(
                "The optimizer has no learning rate to schedule, because it sets its own. Build it "
                "with one, as in Adafactor(params, lr=1e-3, relative_step=False, "
                "scale_parameter=False, warmup_init=False)."
            )
        for group in groups:
            _scale(group)
        bases = [base_of(group) for group in groups]
        if self.earlier_rates():
            cells = self._last_writes()[RATE].cells
            for index, (group, cell) in enumerate(zip(groups, cells, strict=False)):
                rate = units.not_negative("The optimizer's lr", group["lr"])
                if cell and bases[index] == cell.base and not self._is_as_written(group, cell):
                    bases[index] = float(rate)  # the user has set a new rate for the new scheduler
        return tuple(bases)

    def written(self) -> Values:
        if not self.cells:
            return tuple(float(group["lr"]) for group in self.groups)
        return super().written()

    def foreign(self) -> tuple[float, float] | None:
        """If someone else has written a rate: what we wrote there, and what it is now."""
        for group, cell in zip(self.groups, self.cells, strict=False):
            if cell and not same(found := cell.read(group["lr"]), cell.value):
                return cell.value, found
        return None

    def is_taken_over(self) -> bool:
        """Whether the first group holds a rate that is not ours. It never waits for a device."""
        cell = self.cells[0] if self.cells else None
        if cell is None:
            return False
        held = self.optimizer.param_groups[0]["lr"]
        if cell.is_held_as(held):
            return False
        return isinstance(held, Tensor) or bool(held != cell.value)

    def _put(self, group: Group, cell: GroupValue, value: float) -> None:
        group["initial_lr"] = cell.base
        group["lr"] = cell.fill(None, value * _scale(group))

    def _make_advance(self, scheduled: ScheduledValue, factor: float) -> Advance:
        curves = by_curve(scheduled, self.cells)
        first = curves[0].cells[0]
        all_alike = (
            len(curves) == 1
            and not any("lr_scale" in group for group in self.groups)
            and all(
                cell.tensor is None and (cell.base, cell.ratio) == (first.base, 1)
                for cell in curves[0].cells
            )
        )
        if not all_alike:
            return advance_each_rate(self.optimizer, curves, len(self.cells), factor)
        self.cells = [first] * len(self.cells)
        for group in self.groups:
            group["lr"] = first.value
        return advance_one_rate(self.optimizer, curves[0].node, first, factor)


def _scale(group: Group) -> float:
    if "lr_scale" not in group:
        return 1
    return units.not_negative("lr_scale", group["lr_scale"])


class SweepWriter(RateKeyWriter):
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


class AttributeWriter(KeyWriter):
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

    def _is_as_written(self, group: Any, cell: GroupValue) -> bool:
        return same(self.held(group) or 0.0, cell.value)  # a setter may have made another object

    def _tensor(self, index: int) -> None:
        return None

    def _put(self, group: Any, cell: GroupValue, value: float) -> None:
        cell.value = value
        set_number(self.owner, self.attribute, value)

    def _make_advance(self, scheduled: ScheduledValue, factor: float) -> Advance:
        (on_curve,) = by_curve(scheduled, self.cells)
        return advance_attribute(self.owner, self.attribute, on_curve)


class Writer:
    """Writes every scheduled value to its place. Nothing else changes the optimizer's groups.

    Args:
        rate: The learning rate's writer.
        others: Those of the other values, in their order.
    """

    def __init__(self, rate: RateKeyWriter, others: Sequence[KeyWriter]) -> None:
        self.rate, self.each = rate, [rate, *others]
        self.advance: Advance = needs_full_write
        # Each group as it was last written, and its list of parameters, which a load hands on.
        self._known: list[tuple[Group, Any]] = []
        self._cycle: Sequence[Group] = ()

    def take_from_cycle(self) -> None:
        """Clear the groups of what one of torch's cycles has left there before the build."""
        self._cycle = clear_cycle(self.rate.optimizer)

    def wait_in_sequence(self) -> None:
        """Stand back in a `SequentialLR`, in which that cycle may still be in use."""
        self.stand_back()
        put_back(self.rate.optimizer, self._cycle)

    def write(self, values: Sequence[ScheduledValue], position: int, factor: float) -> None:
        """Give every place its value at `position`. The rates are multiplied by `factor`."""
        for writer, value in zip(self.each, values, strict=True):
            writer.write(value, position, factor)
        self.note_groups()
        self.advance = advance_all([writer.advance for writer in self.each])

    def note_groups(self) -> None:
        """Take the groups that there are now for the known ones."""
        self._known = [(group, group["params"]) for group in self.rate.groups]
        self.advance = needs_full_write

    def for_attribute(self, owner: Any, attribute: str, name: str | None) -> AttributeWriter:
        """A writer for one more attribute, under a name that is free."""
        driven = (each for each in self.each if isinstance(each, AttributeWriter))
        if any(each.owner is owner and each.attribute == attribute for each in driven):
            raise ScheduleError(f"{shown(attribute)} is driven already. Call drive() once for it.")
        taken = [each.name for each in self.each]
        if name in taken:
            raise ScheduleError(f"name={shown(name)} is taken. Choose another.")
        names = itertools.chain([attribute], (f"{attribute}_{n}" for n in itertools.count(2)))
        name = name or next(each for each in names if each not in taken)
        return AttributeWriter(self.rate.optimizer, name, owner, attribute)

    def stand_back(self) -> None:
        """Another scheduler may write the rate before we do again."""
        self.rate.forget()
        self.advance = needs_full_write

    def old_indices(self, count: int) -> list[int | None]:
        """The index that each group had among the `count` that were known. A new one has None."""
        groups = self.rate.groups
        known = {id(part): index for index, pair in enumerate(self._known) for part in pair}
        found = [known.get(id(group), known.get(id(group["params"]))) for group in groups]
        if len(self._known) != count or all(index is None for index in found):
            return [index if index < count else None for index in range(len(groups))]
        return found

    def has_moved_groups(self, count: int) -> bool:
        """Whether any of the `count` known groups is gone, or has another index."""
        return self.old_indices(count)[:count] != list(range(count))

    def current(self, values: Sequence[ScheduledValue]) -> dict[str, float]:
        """What was last written, by the value's name and by that of any group that stands out."""
        current = {}
        for writer, value in zip(self.each, values, strict=True):
            shared, labelled = [], {}
            pairs = zip(writer.written(), writer.names(), strict=False)
            for index, (number, name) in enumerate(pairs):
                if number is None:
                    continue
                has_own = value.spec.own_schedule(index) is not None
                if not has_own:
                    shared.append(number)
                if has_own or name is not None:
                    labelled[f"{value.name}/{index if name is None else name}"] = number
            current[value.name] = max(shared or labelled.values())
            current.update(labelled)
        return current
