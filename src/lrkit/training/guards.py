"""Hooks that watch an optimizer, and the warnings about a scheduler on the wrong clock."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from lrkit.errors import warn

if TYPE_CHECKING:
    from lrkit.training.scheduler import Scheduler

# A GradScaler skips updates: up to about 20 in a row at first, and single ones later. So one long
# gap proves nothing, and a fault must show in all but one of this many.
_GAPS = 6
_IDLE_UPDATES = 20
# A fused optimizer's hooks fire on skipped updates too, where a trainer rightly does not step.
_ALLOWANCE = 3

_OFF = "If this is meant, pass guards=False."

# Only the newest scheduler of an optimizer watches it: an older one has been replaced.
_WATCHES: weakref.WeakKeyDictionary[Any, Watch] = weakref.WeakKeyDictionary()


def unwrapped(optimizer: Any) -> Any:
    """The optimizer that makes the updates, inside Accelerate's or Lightning's wrapper."""
    while hasattr(inner := getattr(optimizer, "optimizer", None), "param_groups"):
        optimizer = inner
    return optimizer


class Watch:
    """Compares a scheduler's clock with the updates, and tells it when the optimizer is loaded."""

    def __init__(self, scheduler: Scheduler, *, clock: bool) -> None:
        self._scheduler = weakref.ref(scheduler)
        self._handles: list[Any] = []
        self.active = clock
        self.once_per_update = True  # tokens may be reported in as many calls as the user likes
        self.reset()
        optimizer = unwrapped(scheduler.optimizer)
        if not hasattr(optimizer, "_optimizer_load_state_dict_post_hooks"):
            return  # a wrapper that skipped torch's constructor, such as timm's Lookahead
        for handle in _WATCHES[optimizer]._handles if optimizer in _WATCHES else ():
            handle.remove()
        _WATCHES[optimizer] = self
        self._handles.append(optimizer.register_load_state_dict_post_hook(self._loaded))
        if clock:
            self._handles.append(optimizer.register_step_pre_hook(self._before))
            self._handles.append(optimizer.register_step_post_hook(self._after))

    def reset(self) -> None:
        """Forget the evidence, because the position was moved on purpose."""
        self._open = False
        self._seen: int | None = None  # the scheduler's count at the last update
        self._idle = 0  # updates since that count last changed
        self._gaps: deque[tuple[int, int]] = deque(maxlen=_GAPS)  # (steps, updates)

    def _loaded(self, optimizer: Any) -> None:
        if scheduler := self._scheduler():
            scheduler._optimizer_loaded()

    def _before(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            self._open = True

    def _after(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        # A subclass that calls its parent's step() fires the hooks twice, one pair in the other.
        if torch.compiler.is_compiling() or not (self.active and self._open):
            return
        self._open = False
        if scheduler := self._scheduler():
            if scheduler._rates.taken_over():
                return  # by a rate finder or by weight averaging; a later step() would report it
            if self._seen is None:
                scheduler._notice_edit()
            fault = self._fault(scheduler._updates, hasattr(optimizer, "found_inf"))
            if fault:
                self.active = False
                warn(f"{fault} {_OFF}")

    def _fault(self, count: int, may_be_skipped: bool) -> str | None:
        # DeepSpeed's ZeRO makes one update in several calls, each for a part of the parameters.
        in_parts = "deepspeed.runtime.engine" in sys.modules
        self._idle += 1
        if count == self._seen:
            if self._idle < _IDLE_UPDATES * (_ALLOWANCE if may_be_skipped or in_parts else 1):
                return None
            return _too_slow(0, self._idle)
        if self._seen is not None:
            self._gaps.append((count - self._seen, self._idle))
        self._seen, self._idle = count, 0
        fast = [gap for gap in self._gaps if gap[0] > gap[1]]
        slow = [gap for gap in self._gaps if gap[0] < gap[1] and not in_parts]
        if len(fast) >= _GAPS - 1 and self.once_per_update:
            return _too_fast(*map(sum, zip(*fast, strict=True)))
        if len(slow) >= (_GAPS if may_be_skipped else 2) and len(slow) == len(self._gaps):
            return _too_slow(*map(sum, zip(*slow, strict=True)))
        return None


def _too_fast(steps: int, updates: int) -> str:
    return (
        f"scheduler.step() was called {steps} times in {updates} optimizer updates, so the "
        f"schedule runs {steps / updates:.3g} times too fast. The usual causes are a step after "
        "every micro-batch, and accelerator.prepare(), which steps once per process. Call it once "
        "after each optimizer.step(), or use lrkit.integrations.accelerate.prepare."
    )


def _too_slow(steps: int, updates: int) -> str:
    pace = f"{updates / steps:.3g} times too slowly" if steps else "not at all"
    cause = "once per epoch" if steps else "never, or once per epoch"
    return (
        f"scheduler.step() was called {steps} times in {updates} optimizer updates, so the "
        f"schedule moves {pace}. It is probably stepped {cause}. Call it after each "
        'optimizer.step(), and write lengths such as "3 epochs". Lightning steps once per epoch '
        'by default: set interval="step", or use lrkit.integrations.lightning.configure.'
    )


def overwritten(ours: float, theirs: float) -> None:
    warn(
        f"Something else overwrote the learning rate: the scheduler wrote {ours:g} and now finds "
        f"{theirs:g}. Look for an assignment to group['lr'], a second scheduler or a "
        "ChainedScheduler. Remove it, and combine schedules with lrkit.chain or a * b, or scale a "
        f"group by its 'lr_scale'. {_OFF}"
    )


@contextmanager
def paused(optimizer: Any) -> Iterator[Scheduler | None]:
    """Yield the optimizer's scheduler, and let updates be made without it, as in a range test."""
    watch = _WATCHES.get(unwrapped(optimizer))
    if watch is None:
        yield None
        return
    active, watch.active = watch.active, False
    try:
        yield watch._scheduler()
    finally:
        watch.active = active
        watch.reset()
