"""All the processes of one command, and how to end them."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 30  # for a job to save a checkpoint and exit, as Slurm gives by default
_POLL_SECONDS = 0.05


class ProcessTree:
    """A process and its descendants. One that was seen once stays in it when its parent ends."""

    def __init__(self, root: int) -> None:
        self._known: list[psutil.Process] = []
        with suppress(psutil.Error):
            self._known.append(psutil.Process(root))

    def _living(self) -> list[psutil.Process]:
        """Parents come before their children."""
        living: list[psutil.Process] = []
        for process in self._known:
            with suppress(psutil.Error):
                if process not in living and _is_alive(process):
                    living += [process, *filter(_is_alive, process.children(recursive=True))]
        self._known = living
        return living

    def has_torch_without(self, mark: Path) -> bool:
        """Whether a process has loaded torch and has not mapped this file. Only Linux tells."""
        name = bytes(mark.resolve())

        def lacks_it(process: psutil.Process) -> bool:
            with suppress(OSError):
                mapped = Path(f"/proc/{process.pid}/maps").read_bytes()
                return b"libtorch_python" in mapped and name not in mapped
            return False

        # A list is cut short if its process ends while it is read, so it is read again.
        return any(lacks_it(each) and lacks_it(each) for each in self._living())

    def terminate(self) -> None:
        """Ask every process to end, as a cluster's scheduler does."""
        for process in self._living():
            with suppress(psutil.Error):
                process.terminate()

    def kill_after_grace(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while self._living() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self.kill()

    def kill(self) -> None:
        """Stop all before any is killed, so that none acts on the end of another."""
        stopped: list[psutil.Process] = []
        while running := [each for each in self._living() if each not in stopped]:
            for process in running:
                with suppress(psutil.Error):
                    process.suspend()
            stopped += running
        for process in stopped:
            with suppress(psutil.Error):
                process.kill()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
