"""Runs the script's own code where it cannot reach the live run.

The code runs in a forked child, so all that it changes in memory is a copy. The child has lost its
descriptors, can open no others, cannot write to shared memory, and is killed at a deadline.
"""

from __future__ import annotations

import ctypes
import gc
import os
import pickle
import random
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from .objects import describe

T = TypeVar("T")

# Only Linux lists a process's shared memory, so only there can it be protected.
PROTECTS_SHARED_MEMORY = sys.platform == "linux"
# Python's audit events that act on the outside. Those in `_READING` only look.
_REFUSED = ("open", "os.", "shutil.", "subprocess.", "socket.", "signal.", "sqlite3.", "syslog.")
_READING = ("os.listdir", "os.scandir", "os.walk")

is_inside = False  # whether this process is such a child


class CannotIsolate(Exception):
    """The code could not be run to its end apart from the live run. The message says why."""


def isolated(work: Callable[[], T], seconds: float = 60) -> T:
    """What `work` returns, which must be plain data. Nothing else that it does has any effect.

    It can open no file, even to import a module. It cannot use a GPU, or a thread of the caller's.

    Raises:
        CannotIsolate: If it raised, took more than `seconds`, or could not be started.
    """
    if not hasattr(os, "fork"):
        raise CannotIsolate("this system cannot fork a process")
    draws = random.getstate()  # a fork seeds this generator anew
    with ExitStack() as stack:
        try:
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            try:
                with _quiet_fork():
                    child = os.fork()
                    if not child:
                        _serve(work, writer, seconds, draws)
                    stack.callback(_reap, child)
            finally:
                os.close(writer)
        except OSError as error:
            raise CannotIsolate(f"no process could be forked ({error.strerror})") from None
        message = _receive(reader, time.monotonic() + seconds)
    try:
        result, failure = pickle.loads(message)
    except (EOFError, pickle.UnpicklingError):
        raise CannotIsolate("it writes to shared memory, or ends its process") from None
    if failure is not None:
        raise CannotIsolate(failure)
    return result  # type: ignore[no-any-return]


@contextmanager
def _quiet_fork() -> Iterator[None]:
    """Keep the script's signal handlers out of the child, and warnings of a fork off its output."""
    with ExitStack() as stack:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        # `catch_warnings` would make Python forget which of the script's warnings it has shown.
        filters: Any = warnings.filters
        filters.insert(0, ignored := ("ignore", None, DeprecationWarning, None, 0))
        stack.callback(filters.remove, ignored)
        if "tokenizers" in sys.modules and "TOKENIZERS_PARALLELISM" not in os.environ:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            stack.callback(os.environ.pop, "TOKENIZERS_PARALLELISM")
        yield


def _receive(reader: int, deadline: float) -> bytes:
    import selectors

    chunks: list[bytes] = []
    with selectors.DefaultSelector() as selector:
        selector.register(reader, selectors.EVENT_READ)
        while selector.select(deadline - time.monotonic()):
            if not (chunk := os.read(reader, 1 << 20)):
                return b"".join(chunks)
            chunks.append(chunk)
    raise CannotIsolate("it takes too long, or waits for another process or thread")


def _reap(child: int) -> None:
    with suppress(ChildProcessError):  # the script may reap every child itself
        if not os.waitpid(child, os.WNOHANG)[0]:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _serve(work: Callable[[], Any], writer: int, seconds: float, draws: Any) -> NoReturn:
    """All that the child does. It never returns into the script."""
    try:
        try:
            _cut_off(writer, seconds)
            random.setstate(draws)
            message = pickle.dumps((work(), None))
        except BaseException as error:
            reason = str(error) if isinstance(error, CannotIsolate) else describe(error)
            message = pickle.dumps((None, reason))
        left = memoryview(message)
        while left:
            left = left[os.write(writer, left) :]
        os.close(writer)
    finally:
        os._exit(0)


def _cut_off(writer: int, seconds: float) -> None:
    import resource

    global is_inside
    is_inside = True
    gc.freeze()  # the script's garbage has finalizers
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds + 1)  # in case the parent is killed meanwhile
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM, signal.SIGSEGV])
    # A write to what was a file now succeeds and is lost, so a scheduler may go on logging.
    nothing = os.open(os.devnull, os.O_RDWR)
    listing = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
    for descriptor in map(int, os.listdir(listing)):  # noqa: PTH208
        if descriptor != writer:
            os.dup2(nothing, descriptor)
    sys.stdout = sys.stderr = os.fdopen(nothing, "w")
    warnings.simplefilter("ignore")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its pool of threads stayed behind
    if PROTECTS_SHARED_MEMORY:
        _protect_shared_memory()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))  # this also holds for C code, as torch.save
    sys.addaudithook(_refuse)


def _protect_shared_memory() -> None:
    """A fork copies neither shared tensors nor files that are mapped for writing."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGSEGV, libc._exit)  # a write to them then leaves no crash report
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, rights = line.split()[:2]
        if rights[1:2] == b"w" and rights.endswith(b"s"):
            start, end = (int(each, 16) for each in span.split(b"-"))
            read_only = 1
            if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), read_only):
                raise CannotIsolate("the process's shared memory cannot be protected")


def _refuse(event: str, arguments: Any) -> None:
    if event.startswith(_REFUSED) and event not in _READING:
        raise CannotIsolate("it opens a file" if event == "open" else f"it calls {event}")
