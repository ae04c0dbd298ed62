"""What has been loaded since the last update: a scheduler's state, an optimizer's, or both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from lrkit.errors import ScheduleError, shown
from lrkit.stored.state import RATE, SavedState, Values, from_saved
from lrkit.training import torch_interop
from lrkit.training.arguments import Arguments
from lrkit.training.updates import updates_in_state
from lrkit.training.values import first_difference
from lrkit.training.wrappers import Group
from lrkit.training.writers import AttributeWriter, Writer

# So many steps of an optimizer that no scheduler has had may be a trial, as before a CUDA graph is
# captured. A checkpointer's dummy step is one.
_TRIAL_STEPS, _DUMMY_STEPS = 20, 1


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


def read_optimizer(
    writer: Writer, loaded: Sequence[Group], earlier: OptimizerState | None = None
) -> OptimizerState:
    """What the `loaded` groups hold. The other groups of a wrapper keep what they had `earlier`."""
    optimizer, groups = writer.rate.optimizer, writer.rate.groups
    is_loaded = set(map(id, loaded))

    def merged(read: Any, before: Values) -> Values:
        values = [*before, *[None] * (len(groups) - len(before))]
        pairs = zip(groups, values, strict=False)
        return tuple(read(group) if id(group) in is_loaded else value for group, value in pairs)

    updates = updates_in_state(optimizer)
    has_trained = torch_interop.has_state(optimizer) if updates is None else updates > _DUMMY_STEPS
    earlier = earlier or OptimizerState(bases=(), values={}, updates=None, has_trained=False)
    values = {
        each.name: merged(each.held, earlier.values.get(each.name, ()))
        for each in writer.each
        if not isinstance(each, AttributeWriter)
    }
    bases = merged(_loaded_base, earlier.bases)
    return replace(earlier, bases=bases, values=values, updates=updates, has_trained=has_trained)


def found_at_build(writer: Writer) -> PendingResume | None:
    """What the optimizer shows of a run that it was in before this scheduler was built."""
    optimizer, groups = writer.rate.optimizer, writer.rate.groups
    if writer.rate.earlier_rates():
        return None
    found = read_optimizer(writer, groups)
    found = replace(found, came_first=True, typed_rate=torch_interop.typed_default(optimizer))
    if torch_interop.has_torch_scheduler(optimizer):
        if torch_interop.has_stepped_under_torch(optimizer):
            return PendingResume(optimizer=found, position=0)  # a later stage of this process
        if not found.has_trained:
            return None  # that scheduler has only just been built
    is_at_base = not first_difference(found.values[RATE], found.bases)
    if is_at_base and not found.has_trained and torch_interop.would_have_state(optimizer):
        return None  # the code has set `initial_lr` itself
    # A later group may have an `initial_lr` from the code, which added it in the saved run.
    if "initial_lr" in groups[0] or (found.updates or 0) > _TRIAL_STEPS:
        return PendingResume(optimizer=found)
    return None


def _loaded_base(group: Group) -> float | None:
    if "initial_lr" not in group or torch_interop.hides_its_peak(group):
        return None
    return torch_interop.base_of(group)
