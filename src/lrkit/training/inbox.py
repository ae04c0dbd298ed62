"""The job's side of the control file: noticing a new request in it."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from lrkit.config import control
from lrkit.errors import ScheduleError, warn


class Inbox:
    """Watches one control file. In a distributed job only rank 0 looks into it.

    Args:
        path: The file. Its folder is made, so that `lrkit steer` can tell a mistyped path.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen: object = None  # the file's inode, size and time when it was last read
        self._is_broken = False
        self._left_over: bytes | None = None
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(ScheduleError):
            content = control.read(path)
            if content and control.has_receipt(path, content):
                self._left_over = content

    def resumed(self) -> None:
        """The run goes on from a checkpoint, which alone says what has been carried out."""
        self._seen = self._left_over = None

    def take(self, done: Container[str]) -> bytes:
        """A request whose identifier is not among `done`, or nothing."""
        try:
            status = self.path.stat()
            seen: object = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError as error:
            seen = error.errno
        if seen == self._seen:
            return b""
        self._seen = seen
        try:
            content = control.read(self.path)
            if content is not None:
                control.parse(content)
        except ScheduleError as error:
            self._complain(error)
            return b""
        self._is_broken = False
        if content is None or control.identifier(content) in done:
            return b""
        if content == self._left_over:
            warn(
                f"{self.path} holds a request that an earlier run has carried out, so this new run "
                "ignores it. Remove the file, or repeat `lrkit steer` if it is meant for this run."
            )
            return b""
        return content

    def _complain(self, error: ScheduleError) -> None:
        """One warning until the file is good again, however often a slow writer adds to it."""
        if not self._is_broken:
            self._is_broken = True
            warn(
                f"The control file {self.path} is ignored, and the job goes on. {error} "
                "Write the request again with `lrkit steer`."
            )
