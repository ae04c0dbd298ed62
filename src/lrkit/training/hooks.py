"""The one set of hooks on an optimizer, which schedulers, adapters and audits subscribe to."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import disable, is_compiling

from lrkit.training.wrappers import Group, members, relink, unwrapped

_HOOKS: weakref.WeakKeyDictionary[Any, Hooks] = weakref.WeakKeyDictionary()

# Some versions of torch run a compiled step's hooks as they are, but trace what those call.
# Turning that off takes time, so it is done only while a tracer is set, if torch tells that.
_tracer = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: True)


def hooks_of(optimizer: Any) -> Hooks:
    """The hooks of an optimizer, which are installed at the first call."""
    inner = unwrapped(optimizer)
    hooks = _HOOKS.get(inner)
    if hooks is None:
        hooks = _HOOKS[inner] = Hooks(inner)
    if optimizer is not inner:
        hooks._holders.add(optimizer)
    return hooks


class Subscription:
    """One subscriber's methods. They are held weakly, so an optimizer keeps nobody alive."""

    def __init__(self, **methods: Any) -> None:
        # Each is its object and its function. A `WeakMethod` takes five times as long to call.
        self.methods: dict[str, tuple[Callable[[], Any], Callable[..., None]]] = {
            event: (weakref.ref(method.__self__), method.__func__)
            for event, method in methods.items()
            if method is not None
        }

    def cancel(self) -> None:
        self.methods = {}

    def is_alive(self) -> bool:
        return any(owner() is not None for owner, _ in self.methods.values())


class Hooks:
    """Tells subscribers of an optimizer's updates and loads.

    The optimizers inside a wrapper are hooked too, and all their steps for one update count as
    one. Nothing is seen while `torch.compile` traces, or when a CUDA graph is replayed.

    Attributes:
        updates: The updates so far. Steps of a fused optimizer that were skipped are among them.
        loads: How many times a state was loaded.
        in_parts: Whether one update takes several steps, as under DeepSpeed's ZeRO.
        scheduler: A weak reference to the newest `lrkit.Scheduler` of this optimizer.
    """

    def __init__(self, optimizer: Any) -> None:
        self.updates = self.loads = self.dummy_steps = 0
        self._is_dummy = False
        self.groups: list[Group] = optimizer.param_groups
        self.in_parts = False
        self.scheduler: Callable[[], Any] = lambda: None
        self._subscriptions: list[Subscription] = []
        self._paused = False
        self._found_inf: Tensor | None = None
        self._tell_untraced = disable(self._tell)  # type: ignore[no-untyped-call]

        self._outermost = id(optimizer)
        self._within_outermost = False
        self._announced = False  # whether the current update has been
        self._stepped: set[int] = set()  # the optimizers that have done their part of it

        everyone = members(optimizer)
        self._holders: weakref.WeakSet[Any] = weakref.WeakSet(everyone)
        for member in everyone:
            self._install(member)
        # A load may have come before us. Then the groups with a base are the loaded ones.
        loaded = [each for each in everyone if _has_bases(each)]
        for source in loaded or everyone[:1]:
            self._relink(source)

    def _install(self, optimizer: Any) -> None:
        # A wrapper that skips torch's constructor, as timm's Lookahead does, takes no hooks.
        if not hasattr(optimizer, "_optimizer_load_state_dict_post_hooks"):
            return
        handle = optimizer.register_step_pre_hook(self._before_step)
        optimizer._optimizer_step_pre_hooks.move_to_end(handle.id, last=False)
        optimizer.register_step_post_hook(self._after_step)
        optimizer.register_load_state_dict_pre_hook(self._before_load)
        optimizer.register_load_state_dict_post_hook(self._after_load)

    def subscribe(
        self,
        *,
        before_step: Callable[[], None] | None = None,
        after_update: Callable[[], None] | None = None,
        before_load: Callable[[], None] | None = None,
        after_load: Callable[[list[Group]], None] | None = None,
        first: bool = False,
    ) -> Subscription:
        """Call these bound methods for as long as their object lives.

        Args:
            before_step: Called before each update, ahead of the user's own hooks.
            after_update: Called once for each update.
            before_load: Called before the optimizer loads a state.
            after_load: Called after that, with the groups that were loaded.
            first: Whether to call these ahead of the other subscribers.
        """
        subscription = Subscription(
            before_step=before_step,
            after_update=after_update,
            before_load=before_load,
            after_load=after_load,
        )
        alive = [each for each in self._subscriptions if each.is_alive()]
        self._subscriptions = [subscription, *alive] if first else [*alive, subscription]
        return subscription

    @property
    def may_skip(self) -> bool:
        """Whether a `GradScaler` calls this optimizer even to skip, as it does a fused one."""
        return self._found_inf is not None

    def skipped(self) -> bool:
        """Whether the last update was such a skip. The answer waits for the device."""
        return bool(self._found_inf)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let updates be made that nobody hears of, as in a range test."""
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def _tell(self, event: str, *arguments: Any) -> None:
        for subscription in self._subscriptions:
            if event in subscription.methods:
                reference, function = subscription.methods[event]
                if (owner := reference()) is not None:
                    function(owner, *arguments)

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_compiling() or self._paused:
            return
        self._is_dummy = _is_dummy_step(optimizer)
        if self._is_dummy:
            self.dummy_steps += 1
            return
        member = id(optimizer)
        is_outermost = member == self._outermost
        if member in self._stepped and (is_outermost or not self._within_outermost):
            self._stepped.clear()  # an optimizer that steps again begins the next update
            self._announced = False
        if is_outermost:
            self._within_outermost = True
        if not self._announced:
            self._announced = True
            (self._tell_untraced if _tracer() else self._tell)("before_step")

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_compiling() or self._paused or self._is_dummy:
            return
        member, is_new = id(optimizer), not self._stepped
        self._stepped.add(member)
        if member == self._outermost:
            self._within_outermost = False
        if is_new:
            if not self.updates:
                self.in_parts = _called_by("deepspeed")
            self.updates += 1
            self._found_inf = getattr(optimizer, "found_inf", None)
            (self._tell_untraced if _tracer() else self._tell)("after_update")

    def _before_load(self, optimizer: Any, state: Any) -> None:
        self._tell("before_load")

    def _after_load(self, optimizer: Any) -> None:
        self.loads += 1
        self.groups = optimizer.param_groups
        self._relink(optimizer)
        self._tell("after_load", optimizer.param_groups)

    def _relink(self, source: Any) -> None:
        for holder in self._holders:
            relink(holder, source.param_groups)


def _has_bases(optimizer: Any) -> bool:
    return any("initial_lr" in group for group in getattr(optimizer, "param_groups", ()))


def _is_dummy_step(optimizer: Any) -> bool:
    """`torch.distributed.checkpoint` steps an optimizer with no state once, at a rate of 0."""
    if optimizer.state or not optimizer.param_groups:
        return False
    rate = optimizer.param_groups[0].get("lr")
    return (isinstance(rate, Tensor) or rate == 0) and _called_by("torch.distributed.checkpoint")


def _called_by(package: str) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(f"{package}."):
            return True
        frame = frame.f_back
    return False
