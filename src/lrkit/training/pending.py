"""What has been loaded since the last update: a scheduler's state, an optimizer's, or both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from lrkit.errors import ScheduleError, shown
from lrkit.stored.state import RATE, SavedState, Values, from_saved
from lrkit.training import torch_interop
from lrkit.training.arguments import Arguments
from lrkit.training.wrappers import Group


class StateSource(Enum):
    LRKIT = "lrkit"
    TORCH = "torch"  # its position may count epochs
    TORCH_PLATEAU = "torch's plateau"  # its position counts observations


@dataclass(frozen=True, kw_only=True)
class OptimizerState:
    """What an optimizer's groups held after a load. None stands for a group that was not loaded.

    Attributes:
        bases: Each group's `initial_lr`, if it had one.
        values: The scheduled values by name, with any `lr_scale` taken out.
        updates: The updates that its state counts, if it counts them.
        has_trained: Whether its state shows earlier updates.
        came_first: Whether the load came before the scheduler, which so never saw the values
            in the code.
        typed_rate: In that case, the optimizer's default rate if the code has plainly set it.
    """

    bases: Values
    values: Mapping[str, Values]
    updates: int | None
    has_trained: bool
    came_first: bool = False
    typed_rate: float | None = None


@dataclass(frozen=True, kw_only=True)
class PendingResume:
    """What has been loaded since the last update.

    Attributes:
        state: A scheduler's state.
        source: Who saved that.
        optimizer: An optimizer's state.
        position: Where the run was put by `seek`, or by steps with no update.
    """

    state: SavedState | None = None
    source: StateSource = StateSource.LRKIT
    optimizer: OptimizerState | None = None
    position: int | None = None


def read_state(saved: Any, groups: Sequence[Group]) -> tuple[SavedState, StateSource]:
    """Check a state from lrkit, torch or transformers. `groups` are the optimizer's."""
    if not isinstance(saved, Mapping):
        raise ScheduleError(f"The state is {shown(saved)}. Pass what state_dict() returned.")
    try:
        if "format_version" in saved:
            return from_saved(saved), StateSource.LRKIT
        is_plateau = torch_interop.counts_observations(saved)
        source = StateSource.TORCH_PLATEAU if is_plateau else StateSource.TORCH
        return torch_interop.read_torch_state(saved, groups), source
    except KeyError as error:
        raise ScheduleError(
            f"The state has no {error}; its keys are {shown(list(saved))}. "
            "Pass what a scheduler's state_dict() returned, not the whole checkpoint."
        ) from None
    except ScheduleError as error:
        raise ScheduleError(f"The state cannot be loaded: {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, RecursionError) as error:
        raise ScheduleError(f"The state is damaged ({error}). Load another checkpoint.") from None


def check_state(state: SavedState, arguments: Arguments, in_sequence: bool) -> None:
    """Refuse a state that cannot belong to this run."""
    axis, spec = arguments.run.axis, arguments.specs[0]
    if state.axis != axis:
        raise ScheduleError(
            f"The state counts {shown(state.axis)}, but this run counts {axis}. "
            f"Leave the state out, and call seek() with the {axis} done so far."
        )
    if state.position < 0 and not in_sequence:
        raise ScheduleError("position=-1 is from inside a SequentialLR. Load it through one.")
    # A group that was added during either run may still be missing from the other.
    saved, groups = len(state.values[RATE].bases), len(spec.names)
    if groups < state.first_groups or saved < spec.first_groups:
        raise ScheduleError(
            f"The state is for {saved} parameter groups, but the optimizer has {groups}. "
            "Build the groups as the saved run did, or start anew and call seek(position)."
        )
