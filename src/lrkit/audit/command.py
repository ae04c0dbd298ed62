"""Runs any command with the probe in every Python that it starts, and collects the evidence."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from lrkit.audit.probe import evidence
from lrkit.audit.probe.evidence import OptimizerEvidence, ProbeSettings
from lrkit.audit.process_tree import ProcessTree
from lrkit.audit.signals import SignalRelay
from lrkit.errors import ScheduleError, shown

_STARTUP = Path(__file__).parent / "probe" / "startup"
_POLL_SECONDS = 0.05
# What these start is no child of theirs, so it can be neither watched nor ended.
_REMOTE_LAUNCHERS = ("docker", "podman", "ssh", "sbatch", "qsub", "bsub", "kubectl")
_UNREACHED = (
    "the command sets PYTHONPATH anew, starts Python with -I, -E or -S, or trains in a container "
    "or on another machine. Put `lrkit run --` right before the Python that trains."
)


class Outcome(NamedTuple):
    """How a command ended.

    Attributes:
        status: Its exit status, or less the number of the signal that killed it. None if lrkit
            ended it.
        optimizers: Those that made an update, on every rank.
        why_unseen: Why there are none, if there are none.
        has_given_up: Whether the probe stopped watching, after an error of its own.
    """

    status: int | None
    optimizers: list[OptimizerEvidence]
    why_unseen: str
    has_given_up: bool


def check_command(command: Sequence[str], dry: bool) -> None:
    """Refuse what cannot be started, and a dry run that could not be ended."""
    if not command:
        raise ScheduleError("There is no command. Write one, as in: lrkit run -- python train.py")
    if dry and (name := Path(command[0]).name) in _REMOTE_LAUNCHERS:
        raise ScheduleError(
            f"A dry run could not stop what {name} starts, so it would train to the end. "
            f"Have {name} start `lrkit run --dry` instead."
        )
    if shutil.which(command[0]) is None:
        hint = " Start a script as: python " + command[0] if command[0].endswith(".py") else ""
        raise ScheduleError(f"{shown(command[0])} is no command that can be run.{hint}")


def run(
    command: Sequence[str],
    *,
    record: Path | None = None,
    steps: int | None = None,
    dry: bool = False,
    fail_fast: bool = False,
    is_doomed: Callable[[list[OptimizerEvidence]], bool] = lambda _: False,
) -> Outcome:
    """Run the command. It has our standard streams, and gets our signals.

    Args:
        command: Its words.
        record: The rate log.
        steps: The run's length in updates.
        dry: Whether to end all its processes at the first update.
        fail_fast: Whether to end them once `is_doomed`.
        is_doomed: Called with all the evidence whenever there is more.
    """
    with ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="lrkit-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(temporary))
        log = None if record is None else str(record.absolute())
        settings = ProbeSettings(str(folder), log, steps, dry, fail_fast)
        inbox = _Inbox(folder)
        relay = stack.enter_context(SignalRelay(folder))
        child = relay.start(command, _environment(settings))
        if dry:
            is_ended, is_unreached = _run_dry(child, folder)
        else:
            is_ended, is_unreached = _run_on(child, inbox, is_doomed, fail_fast), False
        status = child.wait()
        inbox.receive()
        why, has_given_up = _why_unseen(folder, is_unreached), (folder / evidence.GAVE_UP).exists()
    if status and not (is_ended or has_given_up):
        why = "The command failed before any update was seen."
    return Outcome(None if is_ended else status, inbox.optimizers(), why, has_given_up)


def _environment(settings: ProbeSettings) -> dict[str, str]:
    paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    variables = {
        ProbeSettings.VARIABLE: json.dumps(asdict(settings)),
        "PYTHONPATH": os.pathsep.join(paths),
    }
    if settings.dry:  # no hook runs in a compiled step
        variables["TORCHDYNAMO_DISABLE"] = "1"
    return os.environ | variables


def _has_exited(child: "subprocess.Popen[bytes]") -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(_POLL_SECONDS)
    return child.returncode is not None


def _run_dry(child: "subprocess.Popen[bytes]", folder: Path) -> tuple[bool, bool]:
    """Whether the command was ended, and whether that was for a Python that has no probe."""
    tree, is_unreached = ProcessTree(child.pid), False
    try:
        while not ((folder / evidence.AWAITS_END).exists() or is_unreached):
            if _has_exited(child):
                return False, False
            is_unreached = tree.has_torch_without(_STARTUP / "sitecustomize.py")
        return True, is_unreached
    finally:
        tree.kill()


def _run_on(
    child: "subprocess.Popen[bytes]",
    inbox: "_Inbox",
    is_doomed: Callable[[list[OptimizerEvidence]], bool],
    fail_fast: bool,
) -> bool:
    """Judge the evidence as it comes, and say whether the command was ended for it."""
    while not _has_exited(child):
        if inbox.receive() and is_doomed(inbox.optimizers()) and fail_fast:
            tree = ProcessTree(child.pid)
            tree.terminate()
            inbox.answer(for_good=True)  # it may need another update to save a checkpoint
            tree.kill_after_grace()
            return True
        inbox.answer()
    return False


class _Inbox:
    """The latest message of each training process."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: dict[str, list[OptimizerEvidence]] = {}
        self._unanswered: list[Path] = []

    def receive(self) -> bool:
        """Read the new messages, and say whether there were any."""
        for path in sorted(self._folder.glob("*.json")):
            with suppress(FileNotFoundError):  # a newer one has just replaced it
                found = map(OptimizerEvidence.from_dict, json.loads(path.read_text()))
                self._latest[path.name.partition("-")[0]] = list(found)
                self._unanswered.append(path)
        return bool(self._unanswered)

    def answer(self, for_good: bool = False) -> None:
        """Let a process that waits for its verdict go on."""
        if for_good:
            (self._folder / evidence.NO_MORE_ANSWERS).touch()
        while self._unanswered:
            self._unanswered.pop().unlink(missing_ok=True)

    def optimizers(self) -> list[OptimizerEvidence]:
        return [each for found in self._latest.values() for each in found]


def _why_unseen(folder: Path, is_unreached: bool) -> str:
    if is_unreached:
        return f"The command was ended, since lrkit could not reach its Python: {_UNREACHED}"
    if (folder / evidence.GAVE_UP).exists():
        return "lrkit met an error of its own, which it printed above, and stopped watching."
    if (folder / evidence.BUILT_OPTIMIZER).exists():
        return (
            "The command built an optimizer, but none of its updates was seen. It made none, or "
            "its optimizer.step() is inside torch.compile."
        )
    if (folder / evidence.IMPORTED_TORCH).exists():
        return (
            "The command built no torch.optim.Optimizer. lrkit cannot watch another kind, such as "
            "fastai's, Keras's or a script's own optimizer."
        )
    return f"No Python that lrkit reached imported torch. If one trained, {_UNREACHED}"


def end_like(status: int) -> int:
    """Die of the signal that the command died of, if it did. Otherwise, the status to exit with."""
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
