"""`lrkit check --follow`: check a log again and again while it grows."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lrkit.errors import option
from lrkit.logs.log import Log
from lrkit.logs.reading import SeveralRunsError, UnreadableError
from lrkit.logs.reading.opening import STANDARD_INPUT
from lrkit.logs.report import Report

LEAST_PAUSE = 1.0  # seconds between two looks
_PAUSE_PER_WORK = 10  # a long log is read less often, so that the job keeps its processor
_NEARLY_DONE = 0.9  # of the run
_MOST_SAID = 5
_CHUNK = 1 << 16


def follow(
    path: Path,
    read: Callable[[Path], Log],
    check: Callable[[Log], Report],
    say: Callable[[str], None],
) -> Report:
    """The report on a growing log, once it has a certain fault or has ended.

    Args:
        path: A log or a run's folder, which need not exist yet; a named pipe; or "-".
        read: Reads a path.
        check: Checks what was read.
        say: Tells the user what is being waited for.
    """
    looks = _Looks(read, check, say)
    try:
        if path == STANDARD_INPUT or path.is_fifo():
            return _follow_pipe(path, looks)
        return _follow_file(path, looks)
    except KeyboardInterrupt:
        if looks.report is None:
            raise
        return _cut_short(looks.report, "The check was interrupted")


class _Looks:
    """The looks at one log, and what they have shown so far."""

    def __init__(
        self,
        read: Callable[[Path], Log],
        check: Callable[[Log], Report],
        say: Callable[[str], None],
    ) -> None:
        self._read, self._check, self._say = read, check, say
        self._said: set[str] = set()
        self._rows: tuple[int, float, float] | None = None
        self._grown_at = time.monotonic()
        self._time_per_row = 0.0
        self.report: Report | None = None
        self.pause = LEAST_PAUSE

    def look(self, path: Path) -> Report:
        """Read the log, and check it if its rows have changed."""
        started = time.process_time()
        try:
            log = self._read(path)
            rows = len(log.steps), log.steps[-1], log.rates[-1]
            if self.report is None or rows != self._rows:
                now = time.monotonic()
                self._time_per_row = now - self._grown_at if self.report else 0.0
                self._rows, self._grown_at = rows, now
                self.report = self._check(log)
            return self.report
        finally:
            self.pause = max(LEAST_PAUSE, _PAUSE_PER_WORK * (time.process_time() - started))

    def glance(self, path: Path) -> Report | None:
        """The same for a log that may hold no row yet."""
        try:
            return self.look(path)
        except SeveralRunsError:
            raise
        except UnreadableError as error:
            self.say_once(f"Waiting for the log: {error.reason}")
            return None

    def say_once(self, text: str) -> None:
        if text not in self._said and len(self._said) < _MOST_SAID:
            self._said.add(text)
            self._say(text)

    @property
    def is_still(self) -> bool:
        """Whether the next row is overdue. Logs differ in whether the last update has one."""
        return time.monotonic() - self._grown_at >= 2 * self._time_per_row


def _follow_file(path: Path, looks: _Looks) -> Report:
    while True:
        if report := looks.glance(path):
            if report.certain or (_has_ended(report) and looks.is_still):
                return report
            if report.progress is None:
                looks.say_once(
                    "The run's length is not known, so this goes on until there is a fault or "
                    f"you stop it. To have it end with the run, pass {option('steps')}.",
                )
        time.sleep(looks.pause)


def _follow_pipe(path: Path, looks: _Looks) -> Report:
    """Closing a pipe ends the job, so one that is about to save its model is read to the end."""
    with tempfile.TemporaryDirectory(prefix="lrkit-") as folder:
        copy = Path(folder, "log")
        copy.touch()
        copier = threading.Thread(target=_copy, args=(path, copy), daemon=True)
        copier.start()
        while True:
            copier.join(looks.pause)
            if not copier.is_alive():
                break
            report = looks.glance(copy)
            if report and report.certain and (report.progress or 0) < _NEARLY_DONE:
                return report
        try:
            report = looks.look(copy)
        except UnreadableError as error:
            raise UnreadableError("the pipe", error.reason) from None
    return report if report.progress is None else _cut_short(report, "The pipe was closed")


def _copy(pipe: Path, copy: Path) -> None:
    """This has a thread of its own, so that the job never waits for a check."""
    source = sys.stdin.fileno() if pipe == STANDARD_INPUT else os.open(pipe, os.O_RDONLY)
    with copy.open("ab", buffering=0) as file:
        while chunk := os.read(source, _CHUNK):  # a buffered file's lock would block the exit
            file.write(chunk)


def _has_ended(report: Report) -> bool:
    return report.progress is not None and report.progress >= 1


def _cut_short(report: Report, cause: str) -> Report:
    """Following vouches for the whole run, and so not for one whose end it has not seen."""
    if _has_ended(report) or not report.ok:
        return report
    assert report.log is not None
    place = f"{report.log.unit} {report.log.steps[-1]:.12g}"
    return replace(report, unchecked=f"{cause} at {place}, before the run's planned end.")
