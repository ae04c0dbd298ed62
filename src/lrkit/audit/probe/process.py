"""Watches every optimizer and scheduler of one process, and sends the evidence to `lrkit run`."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from . import sandbox, trainers
from .channel import Channel
from .evidence import BUILT_OPTIMIZER, GAVE_UP, IMPORTED_TORCH, ProbeSettings
from .following import Schedulers
from .listening import Listener, compiling_test, listen
from .objects import describe, optimizers_within
from .optimizers import WatchedOptimizer, is_filling_state
from .rate_log import RateLog
from .recorder import Recorder, updates_made

# A sweep in one process, or an optimizer for each parameter, would otherwise grow without end.
MOST_OPTIMIZERS = 32
# The evidence is sent after these updates, then whenever they have doubled, and also by the clock.
_CHECKPOINTS = (8, 32, 64, 96, 128)
_SECONDS_BETWEEN_SENDS = 10
_SENDING_SHARE = 0.002  # of the run's time, at most
_SEARCHES = (32, 1024, 32768)  # the checkpoints at which new schedulers are looked for


class Probe:
    """The hooks of one process. Whatever goes wrong in them, the training goes on unwatched."""

    def __init__(self, settings: ProbeSettings) -> None:
        self._settings = settings
        self._is_compiling = compiling_test()
        # Whether torch.compile is at work. An older torch does not tell, and is taken to be.
        frames = getattr(getattr(sys.modules["torch"]._C, "_dynamo", None), "eval_frame", None)
        self._tracer = getattr(frames, "get_eval_frame_callback", lambda: True)
        self._is_off = False
        self._stepping: int | None = None  # the id of the innermost optimizer in its step()
        self._optimizers: weakref.WeakKeyDictionary[Any, WatchedOptimizer]
        self._optimizers = weakref.WeakKeyDictionary()
        self._schedulers = Schedulers(settings, self._optimizers, self._guarded)
        self._has_built = False
        self._watched: list[WatchedOptimizer] = []
        self._begin_process()

    def _begin_process(self) -> None:
        """A forked child reports only the updates that it makes itself."""
        self._channel = Channel(self._settings.folder)
        self._next_send = 0.0
        for watched in self._watched:
            watched.recorder, watched.steps, watched.next_checkpoint = None, 0, 1
        self._watched = []
        self._schedulers.forget_followed()

    def install(self) -> None:
        """Call this once torch is imported."""
        torch, module = sys.modules["torch"], sys.modules["torch.optim.optimizer"]
        module.register_optimizer_step_pre_hook(self._before_step)
        module.register_optimizer_step_post_hook(self._after_step)
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        self._after(module.Optimizer, "add_param_group", self._group_added)
        self._after(module.Optimizer, "load_state_dict", self._loaded)
        self._after(scaler, "step", self._scaler_stepped)
        self._schedulers.install()
        if self._settings.dry:
            listen(torch.autograd, "backward", Listener(before=self._before_dry_backward))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._begin_process)
        self._channel.mark(IMPORTED_TORCH)

    def _after(self, cls: type, method: str, work: Callable[..., None]) -> None:
        def after(args: Any, keywords: Any, error: BaseException | None) -> None:
            if error is None:
                self._guarded(work, *args, *keywords.values())

        listen(cls, method, Listener(after=after))

    def _guarded(self, work: Callable[..., object], *args: Any) -> None:
        if self._is_off or sandbox.is_inside:
            return
        try:
            work(*args)
        except Exception as error:
            if _is_from_signal_handler(error):
                raise
            self._is_off = True
            self._channel.mark(GAVE_UP)
            _say(f"no longer watching this run. {describe(error)}")

    # Optimizers, before their updates.

    def _known(self, optimizer: Any) -> WatchedOptimizer:
        if optimizer not in self._optimizers:
            watched = self._optimizers[optimizer] = WatchedOptimizer(optimizer)
            weakref.finalize(optimizer, setattr, watched, "groups", []).atexit = False
        return self._optimizers[optimizer]

    def _group_added(self, optimizer: Any, *_: Any) -> None:
        self._known(optimizer).group_added(optimizer)
        if not self._has_built:
            self._has_built = True
            self._channel.mark(BUILT_OPTIMIZER)

    def _loaded(self, optimizer: Any, *_: Any) -> None:
        self._known(optimizer).loaded(optimizer)

    def _scaler_stepped(self, scaler: Any, optimizer: Any, *_: Any) -> None:
        inner = [optimizer] if optimizer in self._optimizers else optimizers_within(optimizer)
        for watched in filter(None, map(self._optimizers.get, inner)):
            watched.scaler_steps += 1
            is_skipping = watched.scaler_steps > watched.steps
            if is_skipping and watched.scaler_steps & (watched.scaler_steps - 1) == 0:
                self._send()  # at each power of 2, since no update may come any more

    def _before_dry_backward(self, args: Any, keywords: Any) -> None:
        """An optimizer that is not torch's would train to the end unseen."""
        if not (self._has_built or self._is_off):
            self._channel.await_end()

    # Updates.

    def _before_step(self, optimizer: Any, args: Any, keywords: Any) -> None:
        if self._is_compiling():
            return
        self._stepping = id(optimizer)
        if self._settings.dry and not sandbox.is_inside and _is_training():
            try:
                self._guarded(self._foresee, optimizer)
            finally:
                self._channel.await_end()

    def _foresee(self, optimizer: Any) -> None:
        inner = [each for each in optimizers_within(optimizer) if each in self._optimizers]
        optimizer = inner[-1] if inner else optimizer
        watched = self._known(optimizer)
        self._begin(watched, optimizer).note(watched.groups)  # the rates that it would have used
        self._send()

    def _after_step(self, optimizer: Any, args: Any, keywords: Any) -> None:
        # Where one step() calls another, as in a wrapper, the inner one makes the update.
        if not self._is_compiling() and self._stepping == id(optimizer):
            self._stepping = None
            if self._tracer():
                self._untraced(optimizer)
            else:
                self._guarded(self._note_update, optimizer)

    @cached_property
    def _untraced(self) -> Any:
        """Some versions of torch trace what the hooks of a compiled step call."""
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
        return partial(disable(self._guarded), self._note_update)

    def _note_update(self, optimizer: Any) -> None:
        watched = self._optimizers.get(optimizer) or self._known(optimizer)
        recorder, groups = watched.recorder, optimizer.param_groups
        if recorder is None:
            if len(self._watched) >= MOST_OPTIMIZERS or not _is_training():
                self._schedulers.take_just_built()
                return
            recorder = self._begin(watched, optimizer)
        if watched.is_stepped_in_parts:
            if not watched.begins_an_update(optimizer):
                return
            groups = watched.groups
        else:
            watched.groups = groups
            rate = groups[0].get("lr")
            if (type(rate) is not float or not rate) and is_filling_state():
                return
        if self._schedulers.just_built:
            self._schedulers.find(trainers.trainer_facts(), search=False)
        if watched.rates_set:
            watched.note_writers()
        self._schedulers.latest = watched
        watched.steps += 1
        recorder.note(groups, getattr(optimizer, "found_inf", None))
        if watched.steps == watched.next_checkpoint or time.monotonic() > self._next_send:
            self._report(watched)

    def _report(self, watched: WatchedOptimizer) -> None:
        is_checkpoint = watched.steps == watched.next_checkpoint
        if is_checkpoint:
            later = (each for each in _CHECKPOINTS if each > watched.steps)
            watched.next_checkpoint = next(later, 2 * watched.steps)
            if watched.steps in _SEARCHES:
                self._schedulers.find(trainers.trainer_facts(), search=True)
        is_main = watched.evidence.rank == 0
        if is_main:
            watched.note_nan()
        self._send(wait=is_checkpoint and is_main and self._settings.fail_fast)

    def _begin(self, watched: WatchedOptimizer, optimizer: Any) -> Recorder:
        """Begin to watch an optimizer, at its first update."""
        if not self._watched:
            self._finish_at_exit()
        self._watched.append(watched)
        watched.begin(optimizer)
        evidence, facts = watched.evidence, trainers.trainer_facts()
        evidence.rank, evidence.number = trainers.rank(), len(self._watched) - 1
        evidence.planned, evidence.trainer = facts.planned, facts.name
        evidence.may_stop_early, evidence.settings = facts.may_stop_early, facts.settings
        counted = updates_made(optimizer)
        if counted and not self._settings.dry:
            counted -= 1  # this very update
        self._schedulers.meet(watched, optimizer, facts, counted)
        log = self._rate_log() if evidence.rank == 0 else None
        evidence.record = None if log is None else str(log.path)
        watched.recorder = Recorder(evidence.start, log)
        return watched.recorder

    def _rate_log(self) -> RateLog | None:
        try:
            if self._settings.record is not None:
                return self._channel.open_rate_log(self._settings.record)
        except OSError as error:
            _say(f"this run's rates are not recorded. {error}.")
        return None

    # Evidence.

    def _finish_at_exit(self) -> None:
        finish = partial(self._guarded, self._finish, os.getpid())
        atexit.register(finish)
        if util := sys.modules.get("multiprocessing.util"):  # its children skip atexit
            util.Finalize(None, finish, exitpriority=0)

    def _finish(self, pid: int) -> None:
        if pid == os.getpid():
            for watched in self._watched:
                if watched.recorder is not None:
                    watched.recorder.close()
            self._send()
            self._is_off = True

    def _send(self, wait: bool = False) -> None:
        began = time.monotonic()
        message = [self._evidence_of(each) for each in self._watched]
        if message:
            self._channel.send(message, wait)
        took = 0 if wait else time.monotonic() - began
        self._next_send = time.monotonic() + max(_SECONDS_BETWEEN_SENDS, took / _SENDING_SHARE)

    def _evidence_of(self, watched: WatchedOptimizer) -> dict[str, Any]:
        recorder = watched.recorder
        assert recorder is not None
        return {
            **vars(watched.evidence),
            "updates": 0 if self._settings.dry else recorder.updates,
            "skipped": recorder.skipped + max(watched.scaler_steps - watched.steps, 0),
            "rows": recorder.rows(),
            "schedulers": [vars(each) for each in self._schedulers.evidence_of(watched)],
        }


def _is_training() -> bool:
    return not (is_filling_state() or trainers.is_searching())


def _is_from_signal_handler(error: Exception) -> bool:
    """The script's handlers run in whatever code a signal interrupts. Their errors are its own."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(each, "func", each) for each in handlers if callable(each)]
    functions += [type(each).__call__ for each in functions]
    codes = {getattr(each, "__code__", None) for each in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _say(text: str) -> None:
    with suppress(Exception):
        print(f"lrkit: {text}", file=sys.stderr)
