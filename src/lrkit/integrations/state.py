"""What a trainer's scheduler stores, beyond what any scheduler does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lrkit.errors import ScheduleError, shown
from lrkit.integrations.length import LengthTracker
from lrkit.legacy import adapters as old
from lrkit.stored.record import Stage, from_data

VERSION = 2  # the first had no number


@dataclass(kw_only=True)
class AdapterState:
    """It is a stored format: a change to its fields, or to the tracker's, needs a new `VERSION`.

    Args:
        attempts: The updates so far, with those that a `GradScaler` skipped.
        is_behind: Whether it was saved after an update, but before the `step` that counts it.
        tracker: What is known of the run's length, once training has begun.
        stages: The latest stages, so that a resume into another folder records the whole run.
        lead: The updates from another loader with which an epoch begins, under Accelerate.
        steps_per_update: How far the step in the log moves with each update, once that is known.
        is_apart: Whether it has not kept to that, so that the log's rows fit no one curve.
        observation_due: Whether the plateau has yet to observe the metric of the last update.
        monitors_training: Whether that metric is logged in training, and not in validation.
    """

    version: int = VERSION
    attempts: int = 0
    is_behind: bool = False
    tracker: LengthTracker | None = None
    stages: list[Stage] = field(default_factory=list)
    lead: int = 0
    steps_per_update: int | None = None
    is_apart: bool = False
    observation_due: bool = False
    monitors_training: bool = False


def read_state(data: Mapping[str, Any], updates: int, index: int) -> AdapterState:
    """The state in any version's data. `index` is the optimizer's place among the trainer's."""
    if data.get("version", VERSION) != VERSION:
        raise ScheduleError(
            f"The adapter's state has version {shown(data['version'])}. Upgrade lrkit."
        )
    try:
        if "version" not in data:
            data = old.state_from_notes(data, updates, index)
        return from_data(data, AdapterState)
    except (ValueError, TypeError, LookupError, ZeroDivisionError) as error:
        raise ScheduleError(f"The state is damaged ({error}). Load another checkpoint.") from None
