"""Which calls of `optimizer.step()` are real updates: one answer for schedulers, adapters, `watch`.

The optimizer's hooks do not tell by themselves. They are silent in a compiled step and in a CUDA
graph, and a fused optimizer fires them even for a step that a `GradScaler` skips.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from operator import attrgetter
from typing import Any

from torch import Tensor

from lrkit.training.hooks import Subscription, hooks_of
from lrkit.training.wrappers import innermost

_SAMPLED_WEIGHTS = 16
_version_of = attrgetter("_version")


class Seen(Enum):
    """What an optimizer has done in some stretch of time."""

    UPDATE = "update"  # its hooks have run, or its state was written
    SKIP = "skip"  # a GradScaler called it only to skip, as it does a fused one
    NOTHING = "nothing"  # it was not called
    UNKNOWN = "unknown"  # there is no sign, but a CUDA graph or DeepSpeed would leave none


def on_updates(
    optimizer: Any,
    *,
    before: Callable[[], None] | None = None,
    after: Callable[[], None] | None = None,
    first: bool = False,
) -> Subscription:
    """Call these bound methods around each update that hooks see, while their object lives.

    The steps of all optimizers inside a wrapper are one update. A range test's steps and a
    checkpointer's step at a rate of 0 are none.

    Args:
        optimizer: The optimizer, or a wrapper of it.
        before: Called ahead of the user's own hooks.
        after: Called after the update, even if it was a fused optimizer's skip.
        first: Whether to call these ahead of the scheduler and the other subscribers.
    """
    return hooks_of(optimizer).subscribe(before_step=before, after_update=after, first=first)


def all_groups(optimizer: Any) -> list[dict[str, Any]]:
    """Every group that an update uses. Under `on_updates` that holds for DeepSpeed's too."""
    return [group for inner in innermost(optimizer) for group in inner.param_groups]


def updates_in_state(optimizer: Any) -> int | None:
    """The most updates that the optimizer's state counts. SGD's counts none."""
    steps = [
        entry["step"]
        for inner in innermost(optimizer)
        for entry in getattr(inner, "state", {}).values()
        if isinstance(entry, dict) and "step" in entry
    ]
    # Each may lie on a device, so only some are read.
    sample = steps[:: len(steps) // _SAMPLED_WEIGHTS + 1]
    return max(
        (int(step.max() if isinstance(step, Tensor) else step) for step in sample), default=None
    )


class UpdateDetector:
    """Says what an optimizer has done since the last question."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer, self._hooks = optimizer, hooks_of(optimizer)
        self._inner = innermost(optimizer)
        self._has_seen_update = False
        self._marked: list[Tensor] = []  # kept from one update to the next, which saves time
        self._marked_for = 0  # the entries that the optimizer's state had then
        self.reset()

    def reset(self) -> None:
        """Forget what has happened so far. Call it once a checkpoint's weights are loaded."""
        self._sampled_for = self._layout()
        groups = self._optimizer.param_groups
        weights = [each for group in groups for each in group["params"]]
        weights = [each for each in weights if each.requires_grad] or weights
        self._weights = weights[:: len(weights) // _SAMPLED_WEIGHTS + 1]
        self._mark(is_anew=True)

    def peek(self) -> Seen:
        """What has happened since the last `take`."""
        if self._hooks.updates != self._updates:
            return Seen.SKIP if self._hooks.skipped() else Seen.UPDATE
        if self._layout() != self._sampled_for:
            self.reset()  # a load or a checkpointer's step has written the weights too
        elif _writes(self._marked) != self._writes or self._entries() != self._marked_for:
            return Seen.UPDATE
        is_sure = self._has_seen_update and not self.may_be_captured()
        return Seen.NOTHING if is_sure else Seen.UNKNOWN

    def may_be_captured(self) -> bool:
        """Whether a CUDA graph may make the updates, which leaves no sign at all."""
        return any(group.get("capturable") for group in self._optimizer.param_groups)

    def take(self) -> Seen:
        """What has happened since the last call."""
        is_heard, seen = self._hooks.updates != self._updates, self.peek()
        self._has_seen_update |= seen is Seen.UPDATE
        self.forget(is_anew=seen is Seen.UPDATE and not is_heard)
        return seen

    def forget(self, is_anew: bool = False) -> None:
        """Begin the next stretch. `is_anew` looks again for the tensors that show an update."""
        if self._layout() == self._sampled_for:
            self._mark(is_anew)
        else:
            self.reset()

    def has_bad_gradient(self) -> bool:
        """Whether a gradient is not finite, as after a skipped step. It waits for the device."""
        gradients = (weight.grad for weight in self._weights if weight.grad is not None)
        return any(not each.sum().isfinite() for each in gradients if type(each) is Tensor)

    def _layout(self) -> tuple[int, int, int]:
        return len(self._optimizer.param_groups), self._hooks.loads, self._hooks.dummy_steps

    def _mark(self, is_anew: bool) -> None:
        entries = self._entries()
        if is_anew or entries != self._marked_for or (entries and self._marked is self._weights):
            self._marked, self._marked_for = self._written(), entries
        self._updates, self._writes = self._hooks.updates, _writes(self._marked)

    def _entries(self) -> int:
        entries = 0
        for inner in self._inner:
            entries += len(getattr(inner, "state", ()))
        return entries

    def _written(self) -> list[Tensor]:
        """The tensors that an update writes.

        Clipping and averaging write the weights too, so those count only if there is no state.
        """
        entries = (state.get(weight) for state in self._states() for weight in self._weights)
        kept = (each for entry in entries if isinstance(entry, dict) for each in entry.values())
        return [each for each in kept if isinstance(each, Tensor)] or self._weights

    def _states(self) -> list[Any]:
        return [getattr(inner, "state", {}) for inner in self._inner]


def _writes(tensors: list[Tensor]) -> int:
    """torch counts the writes to each tensor, also those of a compiled step."""
    return sum(map(_version_of, tensors))
