"""The learning rate as a target, and the loop that `step()` spends its time in."""

from __future__ import annotations

import math
from typing import Any

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.training import guards
from lrkit.training.targets import Slot, Target

Group = dict[str, Any]


def check_optimizer(optimizer: Any) -> None:
    if not getattr(optimizer, "param_groups", None):
        raise ScheduleError(f"optimizer={shown(optimizer)} is no optimizer. Pass one first.")


def base_rate(group: Group) -> float:
    return float(units.not_negative("The optimizer's lr", group.get("initial_lr", group["lr"])))


class Rates(Target):
    """The learning rate, which alone has `initial_lr`, `lr_scale`, a plateau and a fast path."""

    slots: list[Slot]  # type: ignore[assignment]  # every group has a rate
    guarded = False

    def base_of(self, group: Group) -> float:
        units.not_negative("lr_scale", group.get("lr_scale", 1))
        return base_rate(group)

    def _fit(self, reference: float) -> None:
        super()._fit(reference)
        self._part = self.curve._node.part_at(0)

    def _earlier(self) -> dict[str, Any]:
        return {}  # `initial_lr` remembers

    def put(self, group: Group, slot: Slot, value: float) -> None:
        group["initial_lr"] = slot.base
        super().put(group, slot, value * group.get("lr_scale", 1))

    def advance(self, t: float) -> None:
        """`write`, for `step()`: fast, and watching for other writers."""
        groups, slots = self.optimizer.param_groups, self.slots
        if self.own or len(groups) != len(slots):
            for group, slot in zip(groups, slots, strict=False):
                self._watch(group, slot)
            self.write(t)
            return
        start, stop, part = self._part  # kept, since looking it up costs as much as its formula
        if t < start or t >= stop:
            start, stop, part = self._part = self.curve._node.part_at(t)
        value = part.at(t - start, math) * self.factor
        for slot in slots:
            group = groups[slot.index]  # with few groups, this costs less than zip()
            # One test rules out both a tensor and another writer.
            if group["lr"] is not slot.value:
                self._watch(group, slot)
                self.put(group, slot, value * slot.ratio)
            elif "lr_scale" in group:
                group["lr"] = slot.value = value * slot.ratio * group["lr_scale"]
            else:
                group["lr"] = slot.value = value * slot.ratio

    def taken_over(self) -> bool:
        """Whether the first group holds a plain rate that is not ours."""
        held = self.groups[0]["lr"]
        return isinstance(held, float) and held != self.slots[0].value

    def _watch(self, group: Group, slot: Slot) -> None:
        if not self.guarded:
            return
        found = slot.read(group["lr"])
        if abs(found - slot.value) > 1e-6 * slot.value:
            self.guarded = False
            guards.overwritten(slot.value, found)
