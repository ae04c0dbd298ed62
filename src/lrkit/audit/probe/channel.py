"""A training process's end of the folder through which it talks to `lrkit run`."""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from .evidence import AWAITS_END, NO_MORE_ANSWERS
from .rate_log import RateLog, is_rate_log

_PATIENCE = 60  # seconds that `lrkit run` may take to answer
_POLL = 0.01


class Channel:
    """Each message is a file that replaces the one before. `lrkit run` deletes it once judged."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._name = os.urandom(6).hex()
        self._sent = 0
        self._is_answered = True

    def _message(self) -> Path:
        return self._folder / f"{self._name}-{self._sent:012}.json"

    def mark(self, event: str) -> None:
        with suppress(OSError):
            (self._folder / event).touch()

    def send(self, evidence: Any, wait: bool = False) -> None:
        """Whole or not at all, since the job may be killed."""
        if not self._folder.is_dir():  # as on another machine, or once `lrkit run` has ended
            return
        draft, older = self._folder / f"{self._name}.partial", self._message()
        draft.write_text(json.dumps(evidence, default=str))
        self._sent += 1
        draft.replace(self._message())
        older.unlink(missing_ok=True)
        deadline = time.monotonic() + _PATIENCE
        while wait and self._is_answered and self._message().exists():
            is_over = (self._folder / NO_MORE_ANSWERS).exists()
            self._is_answered = time.monotonic() < deadline and not is_over
            time.sleep(_POLL)

    def await_end(self) -> NoReturn:
        """Stand still until `lrkit run` kills the whole command.

        If this process ended first, its parent or a `finally` could save untrained weights.
        """
        try:
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):
                    stream.flush()
            self.mark(AWAITS_END)
            deadline = time.monotonic() + _PATIENCE
            while self._folder.is_dir() and time.monotonic() < deadline:
                time.sleep(_POLL)
        finally:
            os._exit(1)

    def open_rate_log(self, name: str) -> RateLog:
        """That file for the command's first optimizer, and one with a number for each later one."""
        path = Path(name)
        for number in count(1):
            with suppress(FileExistsError):
                (self._folder / f"rate-log-{number}").touch(exist_ok=False)
                if number == 1:
                    break
                numbered = path.with_name(f"{path.stem}-{number}{path.suffix}")
                if _may_add_to(numbered):
                    return RateLog(numbered)
        return RateLog(path)


def _may_add_to(path: Path) -> bool:
    if not path.is_file():
        return not os.path.lexists(path)
    with path.open("rb") as file:
        return is_rate_log(file.readline(1 << 20))
