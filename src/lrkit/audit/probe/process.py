"""Watches every optimizer and scheduler of one process, and leaves evidence for `lrkit run`."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from . import schedulers, trainers
from .evidence import OptimizerEvidence, SchedulerEvidence, Settings
from .loops import Loop, loop_that_steps
from .recorder import Recorder, updates_made
from .schedulers import Followed, describe, is_compiling
from .stepping import step_method

# A sweep in one process, or an optimizer for each parameter, would otherwise grow without end.
MOST_OPTIMIZERS = 32
MOST_SCHEDULERS = 64
_SEARCH_GROWTH = 32  # schedulers are looked for at an optimizer's update 1, 32, 1024 and so on
_SAVE_SECONDS = 30  # the evidence is saved this often, and whenever the updates have doubled
_LOOK_AHEAD_SECONDS = 2  # for each scheduler, once
_DRY_LOOK_AHEAD_SECONDS = 30
_LOOK_AHEAD_RUNS = 4  # a copy is stepped for this many times the planned length
_CALLS_IN_VAIN = 2  # a scheduler that is stepped this often with no update has lost its optimizer


class Watched:
    """What is known of one optimizer that makes updates. It does not hold the optimizer."""

    def __init__(self, optimizer: Any, evidence: OptimizerEvidence) -> None:
        self.evidence = evidence
        self.recorder = Recorder(evidence.start, evidence.record)
        self.shapes = schedulers.parameter_shapes(optimizer)
        self.steps = 0  # unlike the recorder's count, this never lags behind a GPU
        self.next_search = _SEARCH_GROWTH
        self.next_save = 1


class Owner:
    """The optimizer that a scheduler writes to, with all that it wraps."""

    def __init__(self, optimizer: Any) -> None:
        self.within = [weakref.ref(each) for each in schedulers.optimizers_within(optimizer)]
        self.shapes = schedulers.parameter_shapes(optimizer)
        self.watched: list[Watched] = []
        self.updated_instead: Watched | None = None  # whoever made the latest update, if not these

    @property
    def updates(self) -> int:
        return self.watched[0].steps if self.watched else 0


class Probe:
    """The hooks of one process. Whatever goes wrong in them, the training goes on unwatched."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._is_off = False
        self._is_busy = False  # with a copy, whose steps are not the script's
        self._pid: int | None = None  # of the process that made the first update
        self._stepping: int | None = None  # the id of the innermost optimizer in its step()
        self._latest: Watched | None = None
        self._last_save = 0.0
        self._watched: list[Watched] = []
        self._by_optimizer: weakref.WeakKeyDictionary[Any, Watched | None]
        self._by_optimizer = weakref.WeakKeyDictionary()
        self._followed: list[tuple[Followed, Owner]] = []
        self._by_scheduler: dict[int, tuple[Followed, Owner] | None] = {}
        self._in_step: set[int] = set()
        # Held until the next update, since a script may drop a scheduler that it forgot to use.
        self._just_built: deque[Any] = deque(maxlen=MOST_SCHEDULERS)

    def install(self) -> None:
        """Call this once torch is imported."""
        hooks = sys.modules["torch.optim.optimizer"]
        hooks.register_optimizer_step_pre_hook(self._before_step)
        hooks.register_optimizer_step_post_hook(self._after_step)
        base = sys.modules["torch.optim.lr_scheduler"].LRScheduler
        build = base.__init__

        @functools.wraps(build)
        def build_and_note(scheduler: Any, *args: Any, **keywords: Any) -> None:
            build(scheduler, *args, **keywords)
            if not (self._is_off or self._is_busy):
                self._just_built.append(scheduler)

        base.__init__ = build_and_note

    def _guarded(self, work: Callable[..., object], *args: Any) -> None:
        try:
            work(*args)
        except Exception as error:
            self._is_off = True
            self._just_built.clear()
            print(f"lrkit: no longer watching this run. {describe(error)}", file=sys.stderr)

    # Updates.

    def _before_step(self, optimizer: Any, args: Any, keywords: Any) -> None:
        if is_compiling() or self._is_off:
            return
        self._stepping = id(optimizer)
        if self._settings.dry and not trainers.trainer_facts().is_searching:
            self._guarded(self._watch, optimizer)
            self._guarded(self._finish)
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)  # no `finally` of the script may save an untrained checkpoint

    def _after_step(self, optimizer: Any, args: Any, keywords: Any) -> None:
        # Where one step() calls another, as in a wrapper, the inner one makes the update.
        if not is_compiling() and self._stepping == id(optimizer) and not self._is_off:
            self._stepping = None
            self._untraced(self._note_update, optimizer)

    @cached_property
    def _untraced(self) -> Any:
        """`_guarded`, for versions of torch that trace what the hooks of a compiled step call."""
        return sys.modules["torch"].compiler.disable(self._guarded)

    def _note_update(self, optimizer: Any) -> None:
        watched = self._by_optimizer.get(optimizer) or self._watch(optimizer)
        if watched is None:
            self._just_built.clear()
            return
        if self._just_built or watched.steps == watched.next_search:
            self._follow_schedulers(trainers.trainer_facts(), watched.steps == watched.next_search)
            watched.next_search = max(watched.next_search, _SEARCH_GROWTH * watched.steps)
        self._latest = watched
        watched.steps += 1
        watched.recorder.note(optimizer)
        if watched.steps == watched.next_save or time.monotonic() > self._last_save + _SAVE_SECONDS:
            watched.next_save = 2 * watched.steps
            self._save()

    def _watch(self, optimizer: Any) -> Watched | None:
        """Begin to watch an optimizer, at its first update."""
        if optimizer in self._by_optimizer:
            return None
        self._by_optimizer[optimizer] = None
        facts = trainers.trainer_facts()
        is_full = len(self._watched) >= MOST_OPTIMIZERS
        if is_full or facts.is_searching or not trainers.is_rank_zero():
            return None
        self._finish_at_exit()
        weights = [p for group in optimizer.param_groups for p in group["params"]]
        evidence = OptimizerEvidence(
            type(optimizer).__name__,
            parameters=sum(p.numel() for p in weights),
            trainer=facts.name,
            planned=facts.planned,
            record=self._claim_record(),
        )
        self._follow_schedulers(facts, search=True)
        owners = [
            (followed, owner)
            for followed, owner in self._followed
            if any(each() is optimizer for each in owner.within)
        ]
        evidence.start = self._start(optimizer, facts, [each.evidence for each, _ in owners])
        watched = self._by_optimizer[optimizer] = Watched(optimizer, evidence)
        self._watched.append(watched)
        if self._settings.dry:
            watched.recorder.note(optimizer)  # the rates that it would have used
        for _, owner in owners:
            owner.watched.append(watched)
        return watched

    def _start(
        self, optimizer: Any, facts: trainers.TrainerFacts, its: list[SchedulerEvidence]
    ) -> int:
        """The updates made before this process, from the best witness that there is."""
        if facts.start is not None:
            return facts.start
        counted = updates_made(optimizer)
        if counted is not None:
            return counted if self._settings.dry else max(counted - 1, 0)  # less this update
        # One step ahead is a loop that steps its scheduler first, and no resume.
        return max((each.start for each in its if each.start > 1), default=0)

    def _claim_record(self) -> str | None:
        """The record's own name for the command's first optimizer, and a number for later ones."""
        if self._settings.record is None or self._settings.dry:
            return None
        for number in count(1):
            try:
                Path(self._settings.folder, f"record-{number}").touch(exist_ok=False)
                break
            except FileExistsError:
                continue
        path = Path(self._settings.record)
        return str(path if number == 1 else path.with_name(f"{path.stem}-{number}{path.suffix}"))

    # Schedulers.

    def _follow_schedulers(self, facts: trainers.TrainerFacts, search: bool) -> None:
        built = list(self._just_built)
        self._just_built.clear()
        if len(self._followed) >= MOST_SCHEDULERS:
            return
        is_nested = len(built) > 1  # perhaps, and then the outer one has yet to be found
        live, wrappers = schedulers.live_objects() if search or is_nested else ([], [])
        for wrapper in wrappers:
            facts.paces[id(wrapper.scheduler)] = trainers.accelerates_pace(wrapper)
        outer, inner = schedulers.outermost([*built, *live])
        for scheduler in outer + inner:
            if id(scheduler) not in self._by_scheduler:
                self._by_scheduler[id(scheduler)] = None
                weakref.finalize(scheduler, self._by_scheduler.pop, id(scheduler), None)
                if any(scheduler is each for each in outer):
                    self._follow(scheduler, facts)

    def _follow(self, scheduler: Any, facts: trainers.TrainerFacts) -> None:
        followed, owner = Followed(scheduler), Owner(schedulers.optimizer_of(scheduler))
        known = (self._by_optimizer.get(each()) for each in owner.within)
        owner.watched = [watched for watched in known if watched is not None]
        followed.updates_at_last_call = owner.updates
        evidence = followed.evidence
        evidence.stated_pace = facts.paces.get(id(scheduler))
        evidence.is_per_epoch |= id(scheduler) in facts.per_epoch
        if self._settings.dry and id(scheduler) not in facts.paces:
            loop = loop_that_steps(scheduler)
            evidence.is_per_epoch |= loop is Loop.EPOCH
            if loop is Loop.UPDATE and not evidence.is_per_epoch:
                evidence.stated_pace = 1
        planned = (self._settings.steps or facts.planned or 0) * max(evidence.stated_pace or 1, 1)
        ticks = max(schedulers.FEWEST_TICKS, int(_LOOK_AHEAD_RUNS * planned))
        seconds = _DRY_LOOK_AHEAD_SECONDS if self._settings.dry else _LOOK_AHEAD_SECONDS
        self._is_busy = True
        try:
            followed.look_ahead(scheduler, ticks, seconds / (1 + len(self._followed)))
        finally:
            self._is_busy = False
        self._followed.append((followed, owner))
        self._by_scheduler[id(scheduler)] = followed, owner
        self._count_calls(type(scheduler), step_method(scheduler))

    def _count_calls(self, cls: type, method: str) -> None:
        """Wrap the class's method. On the instance, the wrapper would end up in its state."""
        step = getattr(cls, method)
        if getattr(step, "_lrkit_counts", None) is step:
            return

        @functools.wraps(step)
        def counted(scheduler: Any, *args: Any, **keywords: Any) -> Any:
            if is_compiling():
                return step(scheduler, *args, **keywords)
            known = self._by_scheduler.get(id(scheduler))
            if known is None or id(scheduler) in self._in_step or method != step_method(scheduler):
                return step(scheduler, *args, **keywords)
            self._in_step.add(id(scheduler))  # a subclass may call its parent's step()
            try:
                result = step(scheduler, *args, **keywords)
            except Exception as error:
                known[0].evidence.error = describe(error)
                raise
            finally:
                self._in_step.discard(id(scheduler))
            self._guarded(self._note_call, *known, scheduler, [*args, *keywords.values()])
            return result

        vars(counted)["_lrkit_counts"] = counted
        setattr(cls, method, counted)

    def _note_call(self, followed: Followed, owner: Owner, scheduler: Any, told: list[Any]) -> None:
        followed.stepped(scheduler, told, owner.updates)
        owner.updated_instead = None if self._latest in owner.watched else self._latest

    # Evidence.

    def _finish_at_exit(self) -> None:
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        atexit.register(self._guarded, self._finish)
        if util := sys.modules.get("multiprocessing.util"):  # its children skip atexit
            util.Finalize(None, self._guarded, (self._finish,), exitpriority=0)

    def _finish(self) -> None:
        if self._pid == os.getpid():
            self._is_off = True
            for watched in self._watched:
                watched.recorder.close()
            self._save()

    def _schedulers_of(self, watched: Watched) -> list[SchedulerEvidence]:
        own = [each.evidence for each, owner in self._followed if watched in owner.watched]
        strays = [
            replace(followed.evidence, is_elsewhere=True)
            for followed, owner in self._followed
            if watched not in owner.watched and _was_replaced(followed, owner, watched)
        ]
        return own + strays

    def _save(self) -> None:
        evidence = []
        for watched in self._watched:
            known = replace(watched.evidence, updates=watched.recorder.updates)
            its = [vars(each) for each in self._schedulers_of(watched)]
            rows = watched.recorder.rows()
            evidence.append({**asdict(known), "rows": rows, "schedulers": its})
        path = Path(self._settings.folder, f"{self._pid}.partial")
        path.write_text(json.dumps(evidence))
        path.replace(path.with_suffix(".json"))  # whole or not at all, if the job is killed
        self._last_save = time.monotonic()


def _was_replaced(followed: Followed, owner: Owner, by: Watched) -> bool:
    """Whether a scheduler's optimizer has given way to another one for the same model."""
    if not (owner.shapes <= by.shapes or by.shapes <= owner.shapes):
        return False
    if not owner.watched:
        return True
    return followed.calls_in_vain >= _CALLS_IN_VAIN and owner.updated_instead is by
