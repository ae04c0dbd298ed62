"""Follows all the schedulers of one process, and knows to which optimizer each belongs."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from . import sandbox, trainers
from .evidence import ProbeSettings, SchedulerEvidence
from .kinds import step_method
from .listening import Listener, Unsaved, listen
from .loops import Stepped, call_site, read_loops
from .objects import attributes, describe, is_optimizer, optimizer_of, optimizers_within
from .optimizers import WatchedOptimizer
from .places import Site
from .schedulers import FEWEST_STEPS, FollowedScheduler, live_schedulers, outermost
from .trainers import TrainerFacts

MOST_SCHEDULERS = 64
# These of torch's do not call the constructor of their base.
_TORCHS_CLASSES = ("LRScheduler", "SequentialLR", "ChainedScheduler", "ReduceLROnPlateau")
_LOOK_AHEAD_SECONDS = 2  # for the first scheduler; each later one gets less
_DRY_LOOK_AHEAD_SECONDS = 30
_LOOK_AHEAD_RUNS = 4  # a scheduler is stepped for this many times the planned length
_CALLS_IN_VAIN = 2  # a scheduler that is stepped this often with no update has lost its optimizer
_MOST_SITES = 16
_HELD = "_lrkit_holds"


class Schedulers:
    """The schedulers of one process.

    Args:
        settings: Those of `lrkit run`.
        optimizers: What is known of each optimizer.
        guarded: Calls a function so that no error of it reaches the script.

    Attributes:
        just_built: By id, each of torch's that was built since the last update, held weakly, with
            its steps by where they were made.
        latest: The optimizer that made the latest update.
    """

    def __init__(
        self,
        settings: ProbeSettings,
        optimizers: Mapping[Any, WatchedOptimizer],
        guarded: Callable[..., None],
    ) -> None:
        self._settings, self._optimizers, self._guarded = settings, optimizers, guarded
        self.just_built: dict[int, tuple[Any, Counter[Site]]] = {}
        self._listener = Listener(self._before_call, self._after_call)
        self._depth: dict[int, int] = {}  # a subclass's step() may call its parent's

    def forget_followed(self) -> None:
        self.latest: WatchedOptimizer | None = None
        self._followed: list[_Link] = []
        self._by_id: dict[int, _Link | None] = {}  # None for a part of another scheduler
        self._unattached: set[int] = set()  # those that are given their optimizer in each call

    def install(self) -> None:
        def after(args: Any, keywords: Any, error: BaseException | None) -> None:
            if error is None:
                self._guarded(self._built, args[0])

        for name in _TORCHS_CLASSES:
            cls = getattr(sys.modules["torch.optim.lr_scheduler"], name)
            listen(cls, "__init__", Listener(after=after))

    def _built(self, scheduler: Any) -> None:
        self.just_built[id(scheduler)] = weakref.ref(scheduler), Counter()
        # A script may drop one that it forgot to use. So its optimizer holds it, until an update.
        optimizer = optimizer_of(scheduler)
        own = attributes(optimizer)
        for each in optimizers_within(optimizer) if own else ():
            if each in self._optimizers:
                self._optimizers[each].rates_set = None  # a constructor sets the first rate
        own[_HELD] = Unsaved((scheduler, own.get(_HELD)))
        if len(self.just_built) > MOST_SCHEDULERS:
            del self.just_built[next(iter(self.just_built))]
        listen(type(scheduler), "step", self._listener)

    def take_just_built(self) -> list[Any]:
        alive = [each for held, _ in self.just_built.values() if (each := held()) is not None]
        self.just_built.clear()
        for scheduler in alive:
            attributes(optimizer_of(scheduler)).pop(_HELD, None)
        return alive

    # Finding them.

    def meet(
        self, watched: WatchedOptimizer, optimizer: Any, facts: TrainerFacts, counted: int | None
    ) -> None:
        """At an optimizer's first update, settle where its run starts and how long it is.

        `counted` is the number of earlier updates according to the optimizer's state.
        """
        evidence, skipped = watched.evidence, watched.scaler_steps
        early_calls = {key: calls for key, (_, calls) in self.just_built.items()}
        new = self._follow_new(facts, search=True)
        own = [link for link in self._followed if watched in link.owners]
        fresh = [(scheduler, link) for scheduler, link in new if link in own]
        length, found = None, [Stepped()] * len(fresh)
        if facts.name is None and self._may_fork() and not watched.is_stepped_in_parts:
            told = [(each, early_calls.get(id(each), Counter())) for each, _ in fresh]
            with suppress(sandbox.CannotIsolate):
                loops = read_loops(optimizer, watched.built_at, told, skipped)
                length, found, evidence.doubt = loops
        if facts.name is None:
            for i, (_, link) in enumerate(fresh):
                _take_in(link.followed.evidence, found[i])
        for scheduler, link in new:
            self._look_ahead(scheduler, optimizer_of(scheduler), link, facts.planned or length)
        for i, (scheduler, link) in enumerate(fresh):
            calls = sum(early_calls.get(id(scheduler), Counter()).values())
            link.followed.count_early_steps(max(found[i].early_calls, min(calls, skipped)))
        if facts.start is not None:
            evidence.start = max(facts.start - skipped, 0)  # a trainer counts skipped updates too
        elif counted is not None:
            evidence.start = counted
        else:
            starts = [_start(link.followed.evidence) for _, link in fresh]
            evidence.start, evidence.is_start_in_steps = max(starts, default=(0, False))
        if length is not None:
            evidence.planned = evidence.start + length
        if len(own) == len(fresh) == 1:  # torch's keep what they have set
            last = attributes(fresh[0][0]).get("_last_lr")
            if type(last) is list and all(type(each) is float for each in last):
                watched.rates_set = last
        if self._settings.dry and watched.rates_set:
            watched.note_writers()

    def find(self, facts: TrainerFacts, search: bool) -> None:
        """Follow those that were just built and, with `search`, any other in the process."""
        for scheduler, link in self._follow_new(facts, search):
            self._look_ahead(scheduler, optimizer_of(scheduler), link, facts.planned)

    def _follow_new(self, facts: TrainerFacts, search: bool) -> list[tuple[Any, _Link]]:
        built = self.take_just_built()
        if len(self._followed) >= MOST_SCHEDULERS:
            return []
        live, wrappers = live_schedulers() if search else ([], [])
        prepared = {id(each.scheduler): trainers.accelerates_pace(each) for each in wrappers}
        outer, inner = outermost([*built, *live])
        new = []
        for scheduler in outer + inner:
            key = id(scheduler)
            if key in self._by_id:
                continue
            with suppress(TypeError):  # one with __slots__ cannot be followed without holding it
                weakref.finalize(scheduler, self._by_id.pop, key, None)
                self._by_id[key] = None
            if key not in self._by_id or any(scheduler is each for each in inner):
                continue
            listen(type(scheduler), step_method(scheduler), self._listener)
            if (optimizer := optimizer_of(scheduler)) is None:
                self._unattached.add(key)
                continue
            link = self._follow(scheduler, optimizer, facts, prepared.get(key))
            new.append((scheduler, link))
        return new

    def _follow(
        self, scheduler: Any, optimizer: Any, facts: TrainerFacts, prepared: float | None = None
    ) -> _Link:
        followed = FollowedScheduler(scheduler, optimizer)
        evidence = followed.evidence
        evidence.stated_pace = prepared or facts.paces.get(id(scheduler))
        evidence.is_per_process = (prepared or 1) > 1
        evidence.is_per_epoch |= id(scheduler) in facts.per_epoch
        owners = [self._optimizers.get(each()) for each in followed.optimizers]
        link = self._by_id[id(scheduler)] = _Link(followed, [each for each in owners if each])
        self._followed.append(link)
        return link

    def _look_ahead(self, scheduler: Any, optimizer: Any, link: _Link, planned: int | None) -> None:
        if self._may_fork():
            pace = max(link.followed.evidence.stated_pace or 1, 1)
            steps = int(_LOOK_AHEAD_RUNS * pace * (self._settings.steps or planned or 0))
            seconds = _DRY_LOOK_AHEAD_SECONDS if self._settings.dry else _LOOK_AHEAD_SECONDS
            share = seconds / (1 + self._followed.index(link))
            hidden = next((e.groups for e in link.owners if e.is_stepped_in_parts), None)
            link.followed.look_ahead(scheduler, optimizer, hidden, max(FEWEST_STEPS, steps), share)

    def _may_fork(self) -> bool:
        """A dry run has no training to protect. In a real one, the other ranks only record."""
        return self._settings.dry or (sandbox.PROTECTS_SHARED_MEMORY and trainers.rank() == 0)

    # Their steps.

    def _before_call(self, args: Any, keywords: Any) -> None:
        key = id(args[0])
        self._depth[key] = self._depth.get(key, 0) + 1
        if link := self._by_id.get(key):
            for owner in link.owners:
                owner.rates_set = None  # it may make the update itself
        elif key in self._unattached:
            self._guarded(self._attach, *args, *keywords.values())

    def _attach(self, scheduler: Any, optimizer: Any = None, *_: Any) -> None:
        self._unattached.discard(id(scheduler))
        if id(scheduler) in self._by_id and is_optimizer(optimizer):
            link = self._follow(scheduler, optimizer, TrainerFacts())
            self._look_ahead(scheduler, optimizer, link, None)

    def _after_call(self, args: Any, keywords: Any, error: BaseException | None) -> None:
        key = id(args[0])
        if (depth := self._depth.pop(key, 1)) > 1:
            self._depth[key] = depth - 1
        else:
            self._guarded(self._note_call, args[0], [*args[1:], *keywords.values()], error)

    def _note_call(self, scheduler: Any, told: list[Any], error: BaseException | None) -> None:
        link = self._by_id.get(id(scheduler))
        if link is None:
            calls = self.just_built.get(id(scheduler), (None, None))[1]
            if calls is not None and len(calls) < _MOST_SITES:
                calls[call_site()] += 1
            return
        if error is not None:
            link.followed.evidence.error = describe(error) if isinstance(error, Exception) else None
            return
        updates = 0
        for owner in link.owners:
            updates = owner.steps or updates  # of a wrapper and its optimizer, only one counts
            owner.rates_set = owner.rates()
        link.followed.stepped(scheduler, told, updates)
        link.updated_instead = None if self.latest in link.owners else self.latest

    def evidence_of(self, watched: WatchedOptimizer) -> list[SchedulerEvidence]:
        """An optimizer's own schedulers, and those of an optimizer that it replaced."""
        own = [link.followed.evidence for link in self._followed if watched in link.owners]
        strays = [link.followed.evidence for link in self._followed if link.was_left_for(watched)]
        return own + [replace(each, is_elsewhere=True) for each in strays]


class _Link:
    """A scheduler with the optimizers that it writes to."""

    def __init__(self, followed: FollowedScheduler, owners: list[WatchedOptimizer]) -> None:
        self.followed, self.owners = followed, owners
        self.updated_instead: WatchedOptimizer | None = None  # at its latest step, if not those

    def was_left_for(self, other: WatchedOptimizer) -> bool:
        """Whether its optimizer has given way to another one for the same model."""
        shapes = self.followed.shapes
        if other in self.owners or not (shapes <= other.shapes or other.shapes <= shapes):
            return False
        if not any(owner.steps for owner in self.owners):
            return True
        return self.followed.calls_in_vain >= _CALLS_IN_VAIN and self.updated_instead is other


def _take_in(evidence: SchedulerEvidence, source: Stepped) -> None:
    """Add what the source says of a scheduler."""
    evidence.is_per_epoch |= source.is_per_epoch
    each_call = evidence.stated_pace or 1  # Accelerate's wrapper makes a step for each process
    is_known = source.pace is not None and not (source.early_calls and each_call > 1)
    evidence.stated_pace = (source.pace or 0) * each_call if is_known else None


def _start(evidence: SchedulerEvidence) -> tuple[int, bool]:
    """The updates before this process by a scheduler's position, and whether that is a guess."""
    pace = evidence.stated_pace
    return (round(evidence.start / pace), False) if pace else (evidence.start, evidence.start > 0)
