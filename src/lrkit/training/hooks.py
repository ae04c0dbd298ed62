"""The one set of hooks on an optimizer, which schedulers, adapters and audits subscribe to."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from inspect import unwrap
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import disable, is_dynamo_compiling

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
    one. So do the steps that DeepSpeed makes for one group after another. A checkpointer's dummy
    step is none. Nothing is seen while `torch.compile` traces, or when a CUDA graph is replayed.

    Attributes:
        updates: The updates so far. Steps of a fused optimizer that were skipped are among them.
        loads: How many times a state was loaded.
        dummy_steps: How many times a checkpointer has stepped it.
        in_parts: Whether one update may take several steps, as under DeepSpeed.
        scheduler: A weak reference to the newest `lrkit.Scheduler` of this optimizer.
    """

    def __init__(self, optimizer: Any) -> None:
        self.updates = self.loads = self.dummy_steps = 0
        self.in_parts = False
        self.scheduler: Callable[[], Any] = lambda: None
        self._of_scheduler = Subscription()
        self._subscriptions: list[Subscription] = []
        self._paused = False
        self._found_inf: Tensor | None = None
        self._quiet_until = self._only_counts_until = self._quiet_groups = 0
        self._begin_untraced = disable(self._begin_step)  # type: ignore[no-untyped-call]
        self._end_untraced = disable(self._end_step)  # type: ignore[no-untyped-call]

        everyone = members(optimizer)
        self._outermost = id(optimizer)
        self._within_outermost = False
        self._has_begun = False  # whether the current update has been counted
        self._is_told = True  # whether the subscribers have heard of its end
        self._stepped: set[int] = set()  # the optimizers that have done their part of it
        self._last_part = math.inf  # the index of the group that was last stepped alone

        self._holders: weakref.WeakSet[Any] = weakref.WeakSet(everyone)
        # A wrapper that skips torch's constructor, as timm's Lookahead does, takes no hooks.
        hooked = [
            each for each in everyone if hasattr(each, "_optimizer_load_state_dict_post_hooks")
        ]
        self._hooked: weakref.WeakSet[Any] = weakref.WeakSet(hooked)
        self._groups: dict[int, list[Group]] = {}  # each one's list, as it was last seen
        for member in hooked:
            handle = member.register_step_pre_hook(self._before_step)
            member._optimizer_step_pre_hooks.move_to_end(handle.id, last=False)
            member.register_load_state_dict_pre_hook(self._before_load)
            member.register_load_state_dict_post_hook(self._after_load)
            self._watch_own_load(member)
        # A hook costs a tenth of a scheduler's work, so one after the step is added only if needed.
        self._has_after_hook = False
        self._is_one_call = len(hooked) == 1 and not _may_call_itself(hooked[0])
        if not self._is_one_call:
            self._add_after_hook()
        # A load may have come before us. Then the groups with a base are the loaded ones.
        loaded = [each for each in everyone if _has_bases(each)]
        for source in loaded or everyone[:1]:
            self._relink(source)

    def subscribe(
        self,
        *,
        before_step: Callable[[], None] | None = None,
        after_update: Callable[[], None] | None = None,
        before_load: Callable[[], object] | None = None,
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
        if after_update is not None:
            self._add_after_hook()
        self.wake()
        return subscription

    def take_over(self, scheduler: Any, **methods: Any) -> None:
        """Subscribe a scheduler's methods, in place of those of any earlier scheduler."""
        self._of_scheduler.cancel()
        self.scheduler, self._of_scheduler = weakref.ref(scheduler), self.subscribe(**methods)

    def stay_quiet(self, updates: int, groups: int) -> None:
        """Tell the scheduler nothing of the next `updates`, while there are so many `groups`."""
        if self.in_parts:  # the optimizer then shows only one of its groups
            return
        self._quiet_until, self._quiet_groups = self.updates + 1 + updates, groups
        if not (self._has_after_hook or self.may_skip) and len(self._subscriptions) == 1:
            self._only_counts_until = self._quiet_until

    def wake(self) -> None:
        """Tell of the next update again."""
        self._quiet_until = self._only_counts_until = 0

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
        self.wake()
        try:
            yield
        finally:
            self._paused = before

    def note_groups(self) -> None:
        """Take the groups that there are now for all that there are."""
        self._groups = {id(member): member.param_groups for member in self._hooked}

    def _watch_own_load(self, optimizer: Any) -> None:
        """A class with a `load_state_dict` of its own may run no hooks, as bitsandbytes' do."""
        load, reference = type(optimizer).load_state_dict, weakref.ref(optimizer)
        if load is torch.optim.Optimizer.load_state_dict or "load_state_dict" in vars(optimizer):
            return

        @wraps(load)
        def load_and_tell(*args: Any, **kwargs: Any) -> Any:
            loads, loaded = self.loads, reference()
            result = load(loaded, *args, **kwargs)
            if self.loads == loads:
                self._after_load(loaded)
            return result

        optimizer.load_state_dict = load_and_tell

    def _add_after_hook(self) -> None:
        if not self._has_after_hook:
            self._has_after_hook = True
            for member in self._hooked:
                member.register_step_post_hook(self._after_step)

    def _tell(self, event: str, *arguments: Any) -> None:
        for subscription in self._subscriptions:
            if event in subscription.methods:
                reference, function = subscription.methods[event]
                if (owner := reference()) is not None:
                    function(owner, *arguments)

    def _tell_of_update(self, event: str, optimizer: Any) -> None:
        """`_tell` for each update, which leaves out a scheduler that has asked for quiet."""
        if self._last_part != math.inf:
            self._tell_of_all_groups(event, optimizer)
            return
        for subscription in self._subscriptions:
            if event not in subscription.methods or (
                subscription is self._of_scheduler
                and self.updates < self._quiet_until
                and len(optimizer.param_groups) == self._quiet_groups
            ):
                continue
            reference, function = subscription.methods[event]
            if (owner := reference()) is not None:
                function(owner)

    def _tell_of_all_groups(self, event: str, optimizer: Any) -> None:
        """Subscribers see every group, even while DeepSpeed shows the optimizer only one."""
        shown, optimizer.param_groups = optimizer.param_groups, self._groups[id(optimizer)]
        try:
            self._tell(event)
        finally:
            optimizer.param_groups = shown

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_dynamo_compiling():
            return
        if (
            self.updates < self._only_counts_until
            and len(optimizer.param_groups) == self._quiet_groups
            and (not kwargs or kwargs.get("closure"))  # a dummy step has closure=None
        ):
            self.updates += 1
        elif not self._paused:
            (self._begin_untraced if _tracer() else self._begin_step)(optimizer, kwargs)

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not (is_dynamo_compiling() or self._paused):
            (self._end_untraced if _tracer() else self._end_step)(optimizer)

    def _begin_step(self, optimizer: Any, kwargs: Mapping[str, Any]) -> None:
        if _is_dummy_step(optimizer, kwargs):
            self.dummy_steps += 1
            return
        member = id(optimizer)
        if optimizer.param_groups is self._groups[member]:
            self._last_part = math.inf
        elif self._is_later_part(optimizer):
            return
        is_outermost = member == self._outermost
        is_repeat = member in self._stepped and (is_outermost or not self._within_outermost)
        if is_repeat or self._is_one_call:  # an optimizer that steps again begins the next update
            self._stepped.clear()
            self._has_begun = False
        self._within_outermost |= is_outermost
        if not self._has_begun:
            if not self.updates:
                self.in_parts = _called_by("deepspeed")
            self._tell_of_update("before_step", optimizer)
            self.updates += 1
            self._has_begun, self._is_told, self._found_inf = True, False, None
        self._found_inf = getattr(optimizer, "found_inf", self._found_inf)

    def _end_step(self, optimizer: Any) -> None:
        self._stepped.add(id(optimizer))
        if id(optimizer) == self._outermost:
            self._within_outermost = False
        if not self._is_told:
            self._is_told = True
            self._tell_of_update("after_update", optimizer)

    def _is_later_part(self, optimizer: Any) -> bool:
        """The optimizer has another list of groups. Is it a later single group of this update?"""
        shown, known = optimizer.param_groups, self._groups[id(optimizer)]
        earlier, self._last_part = self._last_part, math.inf
        if len(shown) == 1:
            found = (index for index, group in enumerate(known) if group is shown[0])
            self._last_part = next(found, math.inf)
        if self._last_part != math.inf:
            return self._last_part > earlier
        self.note_groups()
        return False

    def _before_load(self, optimizer: Any, state: Any) -> None:
        self._tell("before_load")

    def _after_load(self, optimizer: Any) -> None:
        self.loads += 1
        self._relink(optimizer)
        self._tell("after_load", optimizer.param_groups)

    def _relink(self, source: Any) -> None:
        for holder in self._holders:
            relink(holder, source.param_groups)
        self.note_groups()


def counts_of_all() -> weakref.WeakKeyDictionary[Hooks, int]:
    """The updates of every optimizer in this process that is hooked."""
    return weakref.WeakKeyDictionary({hooks: hooks.updates for hooks in _HOOKS.values()})


def _may_call_itself(optimizer: Any) -> bool:
    """Whether its `step` may call that of a base class, which fires the hooks again."""
    classes = [each for each in type(optimizer).__mro__ if each is not torch.optim.Optimizer]
    return len({unwrap(vars(each)["step"]) for each in classes if "step" in vars(each)}) > 1


def _has_bases(optimizer: Any) -> bool:
    return any("initial_lr" in group for group in getattr(optimizer, "param_groups", ()))


def _is_dummy_step(optimizer: Any, kwargs: Mapping[str, Any]) -> bool:
    """`torch.distributed.checkpoint` calls `step(closure=None)` on an optimizer with no state.

    It sets the rate to 0 for that, which also shows through a wrapper. torch 2.3 does not.
    """
    if optimizer.state or not optimizer.param_groups:
        return False
    rate = optimizer.param_groups[0].get("lr")
    if type(rate) is float and rate and not kwargs:  # this spares the slow test for a tensor
        return False
    may_be = isinstance(rate, Tensor) or rate == 0 or kwargs == {"closure": None}
    return may_be and _called_by("torch.distributed.checkpoint")


def _called_by(package: str) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(f"{package}."):
            return True
        frame = frame.f_back
    return False
