"""The `Scheduler` that the adapters build: one that moves only when an update was really made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from lrkit.errors import ScheduleError, warn
from lrkit.schedule import units
from lrkit.training.scheduler import Scheduler


class Witness:
    """Notes the steps of an optimizer, and of those inside it that a wrapper steps in its place."""

    def __init__(self, optimizer: Any) -> None:
        self.stepped = False
        self._found_inf: Tensor | None = None
        for each in _within(optimizer, set()):
            if hasattr(each, "_optimizer_step_post_hooks"):
                each.register_step_post_hook(self._note)

    def _note(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        # A GradScaler calls a fused optimizer even to skip, and tells it so in `found_inf`.
        self.stepped, self._found_inf = True, getattr(optimizer, "found_inf", None)

    def take(self) -> bool | None:
        """Whether the step since the last call was an update; None if there was no step."""
        stepped, self.stepped = self.stepped, False
        return not self._found_inf if stepped else None


def _within(optimizer: Any, seen: set[int]) -> Iterator[Any]:
    seen.add(id(optimizer))
    yield optimizer
    for inner in getattr(optimizer, "__dict__", {}).values():
        if isinstance(inner, Optimizer) and id(inner) not in seen:
            yield from _within(inner, seen)


class Follower(Scheduler):
    """A `Scheduler` inside a trainer. Subclasses say how theirs accumulates, skips and saves."""

    _how_to_count = "Call step({axis}=n), with n of all processes."

    def __init__(self, optimizer: Any, lr: Any, options: Mapping[str, Any]) -> None:
        super().__init__(optimizer, lr, **options)
        self._options = options
        self._axis = None if self.curve.axis == "updates" else self.curve.axis
        self._witness = Witness(optimizer)
        self._counted: Counter[str] = Counter()
        self._placed = False

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        """Move on if an update was made. Until then, the `tokens` or `samples` add up."""
        if metric is not None and "plateau" in self._options:
            self.observe(metric)
            metric = None
        for unit, amount in ("tokens", tokens), ("samples", samples):
            if amount is not None:
                self._counted[unit] += units.whole(unit, amount, least=0)
        if self._accumulating():
            return
        counted, self._counted = self._counted, Counter()
        if not self._updated(self._witness.take()):
            return
        if self._axis and not counted and f"{self._axis}_per_step" not in self._options:
            raise ScheduleError(
                f"The run counts {self._axis}, but none were counted for this update. "
                f"{self._how_to_count.format(axis=self._axis)} "
                f"If every update has as many, pass {self._axis}_per_step= instead."
            )
        super().step(metric, **counted)

    def _accumulating(self) -> bool:
        return False

    def _updated(self, witnessed: bool | None) -> bool:
        """Some optimizers update without a step that hooks see, so the trainer's word counts."""
        return witnessed is not False

    def _updates_in(self, state: Mapping[str, Any]) -> Any:
        """How many updates lie behind a state that one of torch's schedulers saved."""
        raise NotImplementedError

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(state_dict, Mapping) and "last_epoch" in state_dict:
            state_dict = {**state_dict, "last_epoch": self._updates_in(state_dict)}
        super().load_state_dict(state_dict)
        self._counted.clear()
        self._placed = True

    def _join(self, updates: int, counts: Mapping[str, int]) -> None:
        """Go to where the trainer is, if it goes on with a run that left no state for us."""
        if self._placed or self.position or not updates:
            return
        position = counts.get(self._axis) if self._axis else updates
        if position:
            self.seek(position)
        else:
            warn(
                f"The run goes on after {updates} updates, but the schedule starts anew, because "
                f"no state says how many {self._axis} they had. Call scheduler.seek({self._axis})."
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._witness = Witness(self.optimizer)  # a copied optimizer has no hooks
