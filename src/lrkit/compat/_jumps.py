"""What is said if a resumed run would not go on from the rate that was saved."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lrkit.errors import ScheduleError, shown, warn

# As for `lrkit.Scheduler`: above float32's rounding, and far below any change that is meant.
_SAME_RATE = 1e-6


def first_jump(saved: Sequence[float], now: Sequence[float]) -> tuple[float, float] | None:
    """The saved and the present rate of the first group in which they differ."""
    for before, after in zip(saved, now, strict=False):
        if not math.isclose(before, after, rel_tol=_SAME_RATE):
            return before, after
    return None


def report(before: float, after: float, position: float, advice: str, is_edit: bool) -> None:
    """An edit of the code wins, with a warning. A state that ran on another curve is refused."""
    jump = f"from {before:g} to {after:g} on resuming at step {position}. {advice}"
    if not is_edit:
        raise ScheduleError(
            f'lr would jump {jump} To accept the jump, load state | {{"_last_lr": None}}.'
        )
    warn(f"lr jumps {jump}")


def advice(edits: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """The cause of a jump, and the fix.

    Args:
        edits: The saved value of each argument that the code gives differently.
        settings: The arguments that the code gives.
    """
    if not edits:
        return (
            "The checkpoint was trained on another curve: with other arguments, or with the "
            "original scheduler in a place that lrkit corrects, such as past the end of the run. "
            "To go on with no jump, pass the arguments of the saved run."
        )
    changes = "; ".join(
        f"{name} is {shown(settings[name])} in the code and was {shown(old)} in the checkpoint"
        for name, old in edits.items()
    )
    return f"{changes}. The code wins. To go on with no jump, pass what the checkpoint had."
