"""The job's side of the control file: noticing a new request in it, and answering."""

import logging
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from lrkit.errors import ScheduleError, warn
from lrkit.stored import control
from lrkit.training.ranks import Ranks


class ControlFile:
    """Watches one control file. In a distributed job only rank 0 looks into it.

    Args:
        path: The file. A receipt is left beside it, by which `lrkit steer` knows of the job.
        ranks: The job's processes.
    """

    def __init__(self, path: Path, ranks: Ranks) -> None:
        self.path, self._ranks = path, ranks
        self._seen: object = None  # the file's inode, size and time when it was last read
        self._is_broken = False
        self._from_before: bytes | None = None  # what it held before a run that may be a new one
        with suppress(ScheduleError):
            self._from_before = control.read(path)

    def announce(self) -> None:
        """Let `lrkit steer` know that a job watches the file."""
        if not self._ranks.is_first() or control.read_receipt(self.path) is not None:
            return
        try:
            control.write_receipt(self.path, control.WATCHED)
        except (ScheduleError, OSError) as error:
            raise ScheduleError(f"control= needs a receipt beside it. {error}") from None

    def resumed(self) -> None:
        """The run goes on from a checkpoint, so a request that has waited is meant for it."""
        self._seen = self._from_before = None

    def take(self, handled: Container[str]) -> bytes:
        """A request whose identifier is not among `handled`, or nothing."""
        content = self._new_content()
        if not content or control.identifier(content) in handled:
            return b""
        if control.outcome_of(self.path, content) == control.IGNORED:
            return b""
        if content == self._from_before:
            self._write_receipt(control.identifier(content), control.IGNORED)
            warn(
                f"{self.path} holds a request from before this run began, which is ignored. "
                "If it is meant for this run, repeat `lrkit steer`."
            )
            return b""
        return content

    def answer(self, identifier: str, outcome: str, is_refusal: bool = False) -> None:
        """Say what became of a request: in the receipt, and in the job's output."""
        if not self._ranks.is_first():
            return
        self._write_receipt(identifier, outcome)
        logging.getLogger("lrkit").info(outcome)
        if is_refusal:
            warn(outcome)
        else:
            print(f"lrkit: {outcome}", file=sys.stderr, flush=True)

    def _write_receipt(self, identifier: str, outcome: str) -> None:
        with suppress(ScheduleError, OSError):  # a full disk must not end the job
            control.write_receipt(self.path, f"{identifier} {outcome}")

    def _new_content(self) -> bytes | None:
        """What the file holds, if that has changed and is a request."""
        try:
            status = self.path.stat()
            seen: object = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError as error:
            seen = error.errno
        if seen == self._seen:
            return None
        self._seen = seen
        try:
            if content := control.read(self.path):
                control.parse(content)
        except ScheduleError as error:
            was_broken, self._is_broken = self._is_broken, True
            if not was_broken:  # one warning, however often a slow writer adds to the file
                warn(
                    f"The control file {self.path} is ignored, and the job goes on. {error} "
                    "Remove it, and write the request with `lrkit steer`."
                )
            return None
        self._is_broken = False
        return content
