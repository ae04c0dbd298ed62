"""Finds the script's schedulers, counts their steps, and asks a copy of each what is to come."""

from __future__ import annotations

import gc
import numbers
import re
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from .copies import CannotCopy, attributes, holds_a_model, is_optimizer
from .evidence import SchedulerEvidence
from .sample import Sample
from .stepping import Takes, coming_rates, is_timms, position_of, quietly, step_method, takes

# A home-made class counts as a scheduler if it has a step(), holds an optimizer, and is so named.
_SCHEDULER_NAME = re.compile(r"(?i:sched|warm_?up|noam|anneal|decay|cosine|learning_?rate)|LR|Lr")
_MOVES_KEPT = 64  # enough to tell the pace
FEWEST_TICKS = 20_000  # that a copy is stepped, unless time runs out
_MOST_TICKS = 5_000_000


def live_objects() -> tuple[list[Any], list[Any]]:
    """Every scheduler in this process, and every wrapper that Accelerate has put around one."""
    everything = gc.get_objects()
    classes = set(map(type, everything))
    scheduler_classes = set(filter(_may_be_scheduler, classes))
    wrapper_classes = {each for each in classes if each.__name__ == "AcceleratedScheduler"}
    candidates = [each for each in everything if type(each) in scheduler_classes]
    schedulers = [each for each in candidates if optimizer_of(each) and not holds_a_model(each)]
    return schedulers, [each for each in everything if type(each) in wrapper_classes]


def _may_be_scheduler(cls: type) -> bool:
    ancestors = type.mro(cls) if cls is not type else []
    has_step = any("step" in vars(ancestor) for ancestor in ancestors)
    if not has_step or sys.modules["torch"].optim.Optimizer in ancestors:  # as AdamWScheduleFree
        return False
    return any(_SCHEDULER_NAME.search(ancestor.__name__) for ancestor in ancestors)


def optimizer_of(scheduler: Any) -> Any:
    return next(filter(is_optimizer, attributes(scheduler).values()), None)


def _members(value: Any) -> Iterator[Any]:
    """An object's attributes, and the entries of those that are lists."""
    for member in attributes(value).values():
        yield from member if type(member) in (list, tuple) else [member]


def outermost(schedulers: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Those that the script steps itself, and those inside another, such as a `SequentialLR`."""
    distinct = list({id(each): each for each in schedulers}.values())
    held = {id(member) for each in distinct for member in _members(each) if member is not each}
    return [s for s in distinct if id(s) not in held], [s for s in distinct if id(s) in held]


def optimizers_within(optimizer: Any) -> list[Any]:
    """An optimizer and all that it wraps, one of which makes the updates."""
    found = [optimizer]
    for each in found:
        inner = filter(is_optimizer, _members(each))
        found += [member for member in inner if not any(member is known for known in found)]
    return found


def parameter_shapes(optimizer: Any) -> frozenset[tuple[int, ...]]:
    return frozenset(tuple(p.shape) for group in optimizer.param_groups for p in group["params"])


class Followed:
    """What is known of one scheduler. It holds neither the scheduler nor its optimizer.

    Attributes:
        evidence: The facts so far.
        updates_at_last_call: How many updates its optimizer had made when it was last stepped.
        calls_in_vain: How often it has been stepped since its optimizer last made an update.
    """

    def __init__(self, scheduler: Any) -> None:
        kind = type(scheduler)
        is_lrkit = any(each.__module__.startswith("lrkit.") for each in kind.__mro__)
        self.evidence = SchedulerEvidence(
            kind.__name__, is_lrkit, step_method(scheduler), position_of(scheduler)
        )
        self.evidence.is_per_epoch = is_timms(scheduler) and bool(scheduler.t_in_epochs)
        self.updates_at_last_call = 0
        self.calls_in_vain = 0
        self._takes = takes(scheduler)

    def stepped(self, scheduler: Any, arguments: list[Any], updates: int) -> None:
        """Note a call of its step(), made when its optimizer had made `updates`."""
        evidence = self.evidence
        evidence.calls += 1
        evidence.ticks += 1
        told = arguments[0] if arguments else None
        if isinstance(told, numbers.Real) and self._takes is not Takes.METRIC:
            if self._takes is Takes.POSITION or getattr(scheduler, "last_epoch", None) in (
                told,
                told // 1,
            ):
                before, evidence.ticks = evidence.ticks - 1, float(told) - evidence.start
                if evidence.ticks < before:
                    evidence.backward_calls += 1
            else:
                evidence.coming = []  # they depend on arguments that the copy did not get
        if evidence.moves and evidence.moves[-1][0] == updates:
            evidence.moves.pop()
        if len(evidence.moves) < _MOVES_KEPT:
            evidence.moves.append((updates, evidence.ticks))
        self.calls_in_vain = self.calls_in_vain + 1 if updates == self.updates_at_last_call else 0
        self.updates_at_last_call = updates

    def look_ahead(self, scheduler: Any, ticks: int, seconds: float) -> None:
        """Step a copy for `ticks` or more, until its curve has ended or `seconds` are over."""
        if self._takes is Takes.METRIC:
            return
        sample, deadline = Sample(), time.monotonic() + seconds
        previous, has_fallen, has_ended = 0.0, False, False
        try:
            with quietly():
                for tick, rates in enumerate(islice(coming_rates(scheduler), _MOST_TICKS)):
                    sample.add(tick, rates)
                    rate = max(0.0, *rates)
                    has_ended = has_ended or (has_fallen and rate >= previous)
                    has_fallen = has_fallen or rate < previous
                    is_done = tick >= ticks and (has_ended or rate == previous)
                    if is_done or time.monotonic() > deadline:
                        break
                    previous = rate
        except CannotCopy:
            return
        except Exception as error:
            self.evidence.coming_error = describe(error)
        self.evidence.coming = sample.rows()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def is_compiling() -> bool:
    """Whether torch.compile is tracing. It must find nothing of ours to trace."""
    return bool(sys.modules["torch"].compiler.is_compiling())
