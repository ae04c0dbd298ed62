"""Passes our signals on to the command, so that it gets each of them once."""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

_PASSED_ON = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
# A process that waits, and writes the time of each signal that it gets to a file of that number.
_WITNESS = f"""
import signal, sys, time
def note(number, frame):
    with open(f"{{sys.argv[1]}}/signal-{{number}}", "w") as file:
        file.write(str(time.time()))
for number in {list(map(int, _PASSED_ON))}:
    signal.signal(number, note)
sys.stdin.read()
"""
_WITNESS_SECONDS = 0.25  # how long it may take to note a signal
_SAME_SIGNAL_SECONDS = 1  # a note that is older than this is of another signal
_POLL_SECONDS = 0.01


class SignalRelay(ExitStack):
    """Within its `with` block, a signal goes on to the command, unless that has got it too.

    Ctrl-C and a cluster's scheduler signal every process of a job, and a second signal could cut
    short the checkpoint that the first one began. A witness beside the command tells which it was.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def start(
        self, command: Sequence[str], environment: dict[str, str]
    ) -> "subprocess.Popen[bytes]":
        line = [sys.executable, "-I", "-S", "-c", _WITNESS, str(self._folder)]
        self.enter_context(subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL))
        self._child = subprocess.Popen(command, env=environment, close_fds=False)
        for number in _PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                self.callback(signal.signal, number, signal.signal(number, self._pass_on))
        return self._child

    def _pass_on(self, number: int, frame: object) -> None:
        now, note = time.time(), self._folder / f"signal-{number}"
        while time.time() < now + _WITNESS_SECONDS:
            with suppress(OSError, ValueError):
                if float(note.read_text()) > now - _SAME_SIGNAL_SECONDS:
                    note.unlink()
                    return
            time.sleep(_POLL_SECONDS)
        self._child.send_signal(number)
