"""The scheduler's state beside a checkpoint, for the resumes in which the Trainer loads none.

Under `save_only_model=True` it saves no scheduler, and it loads one only with its optimizer.
"""

from __future__ import annotations

import json
from pathlib import Path

from lrkit.errors import ScheduleError
from lrkit.files import FileKind, Output
from lrkit.training.scheduler import Scheduler

FILE_NAME = "lrkit-scheduler.json"
_KIND = FileKind("a scheduler's state", lambda head: b'"format_version"' in head)


def save(scheduler: Scheduler, checkpoint: Path) -> None:
    Output(checkpoint / FILE_NAME, _KIND).write(json.dumps(scheduler.state_dict()) + "\n")


def load(scheduler: Scheduler, checkpoint: Path) -> None:
    """Load the checkpoint's state, if it has one."""
    path = checkpoint / FILE_NAME
    try:
        scheduler.load_state_dict(json.loads(path.read_text(encoding="utf-8")))
    except FileNotFoundError:
        return
    except (OSError, ValueError, RecursionError) as error:
        raise ScheduleError(
            f"{path} cannot be loaded ({error}). Resume from another checkpoint, or delete that "
            "file to go on without the run's plateau cuts and changes of course."
        ) from None
