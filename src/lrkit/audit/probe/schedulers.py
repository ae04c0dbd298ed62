"""Finds the script's schedulers, counts their steps, and looks at the rates that are to come."""

from __future__ import annotations

import gc
import math
import numbers
import re
import sys
import time
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from .evidence import Row, SchedulerEvidence
from .kinds import (
    Takes,
    follows_a_metric,
    is_lrkits,
    is_scheduler,
    is_timms,
    position_of,
    static_facts,
    takes,
)
from .objects import (
    attributes,
    class_names,
    describe,
    holds_a_model,
    members,
    optimizer_of,
    optimizers_within,
)
from .sample import Sample
from .sandbox import CannotIsolate
from .stepper import Stepper, apart

# A home-made class counts as a scheduler only if it is so named.
_SCHEDULER_NAME = re.compile(r"(?i:sched|warm_?up|noam|anneal|decay|cosine|learning_?rate)|LR|Lr")
_MOVES_KEPT = 64  # enough to tell the pace
_METRICS_KEPT = 1000
FEWEST_STEPS = 20_000  # of a look-ahead, unless time runs out
_MOST_STEPS = 5_000_000
_SECONDS_TO_SPARE = 5  # for a look-ahead on a busy machine, before it is taken to hang


def live_schedulers() -> tuple[list[Any], list[Any]]:
    """Every scheduler in this process, and every wrapper that Accelerate has put around one."""
    everything = gc.get_objects()
    classes = set(map(type, everything))
    scheduler_classes = set(filter(_may_be_scheduler, classes))
    wrapper_classes = {each for each in classes if each.__name__ == "AcceleratedScheduler"}
    candidates = [each for each in everything if type(each) in scheduler_classes]
    schedulers = [each for each in candidates if _sets_a_rate(each)]
    return schedulers, [each for each in everything if type(each) in wrapper_classes]


def _may_be_scheduler(cls: type) -> bool:
    ancestors = type.mro(cls) if cls is not type else []
    is_moved = any("step" in vars(each) or "__call__" in vars(each) for each in ancestors)
    if not is_moved or sys.modules["torch"].optim.Optimizer in ancestors:  # as AdamWScheduleFree
        return False
    return type not in ancestors and any(_SCHEDULER_NAME.search(e.__name__) for e in ancestors)


def _sets_a_rate(candidate: Any) -> bool:
    # ignite's and mmengine's can schedule any key of the groups.
    if holds_a_model(candidate) or attributes(candidate).get("param_name", "lr") != "lr":
        return False
    try:
        has_optimizer = optimizer_of(candidate) is not None or takes(candidate) is Takes.OPTIMIZER
        return has_optimizer and is_scheduler(candidate)
    except (TypeError, ValueError):  # its step has no signature
        return False


def outermost(schedulers: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Those that the script steps itself, and those inside another, such as a `SequentialLR`."""
    distinct = list({id(each): each for each in schedulers}.values())
    held = {id(part) for each in distinct for part in _parts(each)}
    return [s for s in distinct if id(s) not in held], [s for s in distinct if id(s) in held]


def _parts(scheduler: Any) -> Iterator[Any]:
    yield from (member for member in members(scheduler) if member is not scheduler)
    parts = attributes(scheduler).get("schedulers")
    for each in parts if type(parts) is list else ():
        yield from _parts(each)


def parameter_shapes(optimizer: Any) -> frozenset[tuple[int, ...]]:
    return frozenset(tuple(p.shape) for group in optimizer.param_groups for p in group["params"])


class FollowedScheduler:
    """What is known of one scheduler. It keeps neither the scheduler nor its optimizer alive.

    Attributes:
        evidence: The facts so far.
        optimizers: The one that it writes to, with all which that one wraps.
        shapes: Those of their parameters.
        calls_in_vain: How often it has been stepped since its optimizer last made an update.
    """

    def __init__(self, scheduler: Any, optimizer: Any) -> None:
        self.evidence = SchedulerEvidence(
            **static_facts(scheduler),
            start=position_of(scheduler),
            is_per_epoch=is_timms(scheduler) and bool(scheduler.t_in_epochs),
        )
        self._follows_a_metric = follows_a_metric(scheduler)
        self._is_told_position = takes(scheduler) is Takes.POSITION
        self.optimizers = [weakref.ref(each) for each in optimizers_within(optimizer)]
        self.shapes = parameter_shapes(optimizer)
        self.calls_in_vain = 0
        self._updates_at_last_call = -1

    def stepped(self, scheduler: Any, told: list[Any], updates: int) -> None:
        """Note a call of its step(), made when its optimizer had made `updates`."""
        evidence = self.evidence
        evidence.calls += 1
        evidence.steps += 1
        if told and self._follows_a_metric:
            self._note_metric(told[1:2] if is_timms(scheduler) else told[:1], updates)
        elif told and isinstance(told[0], numbers.Real):
            self._note_position(scheduler, float(told[0]))
        if evidence.moves and evidence.moves[-1][0] == updates:
            evidence.moves.pop()
        if len(evidence.moves) < _MOVES_KEPT:
            evidence.moves.append((updates, evidence.steps))
        self.calls_in_vain = self.calls_in_vain + 1 if updates == self._updates_at_last_call else 0
        self._updates_at_last_call = updates

    def _note_position(self, scheduler: Any, told: float) -> None:
        evidence = self.evidence
        if self._is_told_position or attributes(scheduler).get("last_epoch") in (told, told // 1):
            before, evidence.steps = evidence.steps - 1, told - evidence.start
            evidence.backward_calls += evidence.steps < before

    def _note_metric(self, told: list[Any], updates: int) -> None:
        # The rule has just read the metric itself, so reading it again waits for no device.
        if told and len(self.evidence.metrics) < _METRICS_KEPT:
            metric = told[0]
            if "Tensor" in class_names(metric) and metric.numel() == 1:
                metric = metric.item()
            if isinstance(metric, numbers.Real):
                self.evidence.metrics.append((updates, float(metric)))

    def look_ahead(
        self, scheduler: Any, optimizer: Any, groups: Any, steps: int, seconds: float
    ) -> None:
        """Foresee `steps` or more, until its curve has ended or `seconds` of work are done.

        `groups` are all the optimizer's groups if it shows only some, and otherwise None.
        """
        evidence = self.evidence

        def work() -> tuple[int, list[Row], str | None]:
            if groups is not None:
                optimizer.param_groups = groups
            if is_lrkits(scheduler):
                return (evidence.start, *_sampled(scheduler._coming_rates(), steps, seconds))
            stepper = Stepper(scheduler, optimizer)
            return (stepper.position, *_sampled(_held_rates(stepper), steps, seconds))

        try:
            if self._follows_a_metric:
                raise CannotIsolate("it follows a metric")
            found = apart(scheduler, optimizer, work, seconds + _SECONDS_TO_SPARE)
            evidence.start, evidence.future_rates, evidence.future_error = found
        except CannotIsolate as reason:
            evidence.unforeseeable = str(reason)
        if takes(scheduler) is Takes.OPTIMIZER:  # it has set no rate yet
            del evidence.future_rates[:1]

    def count_early_steps(self, steps: int) -> None:
        """Count as part of this run the steps that its loop made before the first update."""
        evidence = self.evidence
        steps = min(steps, evidence.start)
        if evidence.start - steps == 1:  # a loop that steps its scheduler first, and no resume
            steps += 1
        evidence.start, evidence.steps, evidence.early_steps = evidence.start - steps, steps, steps
        evidence.future_rates = [(at + steps, rates) for at, rates in evidence.future_rates]


def _held_rates(stepper: Stepper) -> Iterator[list[float]]:
    while True:
        yield stepper.held()
        stepper.step()


def _sampled(
    coming: Iterator[list[float]], steps: int, seconds: float
) -> tuple[list[Row], str | None]:
    """The rates by step, and the error that ended them."""
    sample, deadline = Sample(), time.monotonic() + seconds
    previous, has_fallen, has_ended = 0.0, False, False
    try:
        for step, rates in enumerate(islice(coming, _MOST_STEPS)):
            sample.add(step, rates)
            rate = max(0.0, *rates)
            has_ended = has_ended or (has_fallen and rate >= previous)
            has_fallen = has_fallen or rate < previous
            is_done = step >= steps and (has_ended or rate == previous or math.isnan(rate))
            if is_done or time.monotonic() > deadline:
                break
            previous = rate
    except CannotIsolate:
        raise
    except Exception as error:
        if sample.last is None:
            raise
        return sample.rows(), describe(error)
    return sample.rows(), None
