"""Runs any command with the probe in every Python that it starts, and collects the evidence."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from lrkit.audit.probe.evidence import OptimizerEvidence, Settings
from lrkit.errors import ScheduleError, shown

_STARTUP = Path(__file__).parent / "probe" / "startup"
_PASSED_ON = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
# A process that waits, and exits with the number of the first signal that it gets.
_WITNESS = f"""
import os, signal, sys
for number in {list(map(int, _PASSED_ON))}:
    signal.signal(number, lambda number, frame: os._exit(number))
sys.stdin.read()
"""
_WITNESS_SECONDS = 0.1  # how long it may take to exit


class Outcome(NamedTuple):
    """How a command ended. A negative `status` is the signal that killed it."""

    status: int
    optimizers: list[OptimizerEvidence]


def check_command(command: Sequence[str]) -> None:
    """Refuse what cannot be started."""
    if not command:
        raise ScheduleError("There is no command. Write one, as in: lrkit run -- python train.py")
    if shutil.which(command[0]) is None:
        hint = " Start a script as: python " + command[0] if command[0].endswith(".py") else ""
        raise ScheduleError(f"{shown(command[0])} is no command that can be run.{hint}")


def run(command: Sequence[str], record: Path | None, steps: int | None, dry: bool) -> Outcome:
    """Run the command to its end. It has our standard streams, and gets our signals."""
    with tempfile.TemporaryDirectory(prefix="lrkit-") as folder:
        settings = Settings(folder, None if record is None else str(record), steps, dry)
        paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
        variables = {
            Settings.VARIABLE: json.dumps(asdict(settings)),
            "PYTHONPATH": os.pathsep.join(paths),
        }
        status = _wait_for(command, os.environ | variables)
        files = sorted(Path(folder).glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        found = [each for path in files for each in json.loads(path.read_text())]
    return Outcome(status, [OptimizerEvidence.from_dict(each) for each in found if each["rows"]])


class _Relay:
    """Passes a signal on to the command, unless the command has got it too.

    Ctrl-C and a cluster's scheduler signal every process of a job, and a second signal could cut
    short the checkpoint that the first one began. A witness beside the command tells which it was.
    """

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None
        self._witness = self._new_witness()

    @staticmethod
    def _new_witness() -> "subprocess.Popen[bytes]":
        return subprocess.Popen([sys.executable, "-I", "-S", "-c", _WITNESS], stdin=subprocess.PIPE)

    def pass_on(self, number: int, frame: object) -> None:
        if self.child is None:
            sys.exit(-number)
        try:
            self._witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            self.child.send_signal(number)
        else:
            self.close()
            self._witness = self._new_witness()

    def close(self) -> None:
        self._witness.kill()
        self._witness.communicate()


def _wait_for(command: Sequence[str], environment: dict[str, str]) -> int:
    relay = _Relay()
    with ExitStack() as stack:
        stack.callback(relay.close)
        relay.child = subprocess.Popen(command, env=environment, close_fds=False)
        for number in _PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, relay.pass_on))
        return relay.child.wait()


def end_like(status: int) -> int:
    """Die of the signal that the command died of, if it did. Otherwise, the status to exit with."""
    if status < 0:
        sys.stdout.flush()
        sys.stderr.flush()
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
