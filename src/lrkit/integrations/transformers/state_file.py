"""The scheduler's state beside a checkpoint, for the resumes in which the Trainer loads none.

Under `save_only_model=True` it saves no scheduler, and it loads one only with its optimizer.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from lrkit.config import files
from lrkit.errors import ScheduleError, warn
from lrkit.integrations.transformers.scheduler import TrainerScheduler

FILE_NAME = "lrkit-scheduler.json"


def save(scheduler: TrainerScheduler, checkpoint: Path) -> None:
    with suppress(OSError):  # where the Trainer could not write either, it has said so
        if checkpoint.is_dir():
            files.replace(checkpoint / FILE_NAME, json.dumps(scheduler.state_dict()) + "\n")


def load(scheduler: TrainerScheduler, checkpoint: Path) -> None:
    """Load the checkpoint's state, if it has one."""
    path = checkpoint / FILE_NAME
    try:
        state = json.loads(path.read_text(encoding="utf-8"))
        scheduler.load_state_dict(state)
    except FileNotFoundError:
        return
    except (OSError, ValueError, RecursionError, ScheduleError) as error:
        warn(
            f"{path} cannot be loaded, so the schedule goes on without any plateau cuts and "
            f"changes of course that the run had. Resume from another checkpoint. ({error})"
        )
