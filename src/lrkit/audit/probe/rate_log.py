"""The rate log: a line of JSON for each update. It has one writer, and never loses a line."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from itertools import count, starmap
from pathlib import Path

from .evidence import Row

_LINE = re.compile(rb'\{"step": \d+(, "lr(/\d+)?": [^,]+)+\}\r?\n')


class LogInUse(OSError):
    """Another run is writing this rate log."""


def is_rate_log(head: bytes) -> bool:
    """Whether a file that starts with these bytes is one."""
    return _LINE.match(head) is not None


class RateLog:
    """Opens a rate log, and keeps other writers out until `close`.

    Raises:
        LogInUse: If another writer has it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = FileIO(self.path, "a")
        if not self._lock(True):
            self._file.close()
            raise LogInUse(f"{self.path} is being written by another run")

    def _lock(self, is_wanted: bool) -> bool:
        if sys.platform == "win32" or not self.path.is_file():
            return True
        import fcntl

        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_wanted else fcntl.LOCK_UN)
        except OSError as error:  # some network file systems have no locks
            return not isinstance(error, BlockingIOError)
        return True

    def begin(self, start: int) -> None:
        """A resumed run adds to the log. A new one first moves the old lines to another file."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return
        with self.path.open("rb") as old:
            if start:
                old.seek(-1, os.SEEK_END)
                if old.read() != b"\n":  # the last job was killed in the middle of a line
                    self._file.write(b"\n")
                return
            # A rename would take the lock along, and would break a link.
            for number in count(1):
                aside = self.path.with_name(f"{self.path.name}.{number}.old")
                with suppress(FileExistsError), aside.open("xb") as copy:
                    shutil.copyfileobj(old, copy)
                    copy.flush()
                    os.fsync(copy.fileno())
                    break
        self._file.truncate(0)

    def write(self, rows: Iterable[Row]) -> None:
        """Whole lines are written, so a killed job leaves the log readable."""
        self._file.write(b"".join(starmap(_line, rows)))

    def close(self) -> None:
        if not self._file.closed:
            self._lock(False)  # a loader's forked workers would go on holding it
            with suppress(OSError):
                self._file.close()


def column_name(group: int) -> str:
    """A group's key in the log. It stays the same when groups are added."""
    return f"lr/{group}" if group else "lr"


def _line(position: int, rates: list[float]) -> bytes:
    """A template is several times as fast as `json.dumps`."""
    if math.isfinite(sum(rates)):
        return _template(len(rates)) % (position, *rates)
    row = {"step": position, **{column_name(group): rate for group, rate in enumerate(rates)}}
    return f"{json.dumps(row)}\n".encode()


@lru_cache
def _template(groups: int) -> bytes:
    cells = "".join(f', "{column_name(group)}": %a' for group in range(groups))
    return f'{{"step": %d{cells}}}\n'.encode()
