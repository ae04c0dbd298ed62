"""What a load of the optimizer's state means to a scheduler, before its build or after it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lrkit.stored.state import RATE, SavedState, Values
from lrkit.training import torch_interop
from lrkit.training.pending import OptimizerState, PendingResume
from lrkit.training.updates import Seen, UpdateDetector, updates_in_state
from lrkit.training.values import first_difference
from lrkit.training.wrappers import Group, unwrapped
from lrkit.training.writers import AttributeWriter, Writer

# So many steps of an optimizer that no scheduler has had may be a trial, as before a CUDA graph is
# captured. A checkpointer's dummy step is one.
_TRIAL_STEPS, _DUMMY_STEPS = 20, 1

# For each optimizer, a load that no update has followed. The next scheduler of it is asked for the
# position as the last one was, whose first write has covered what was loaded.
_UNUSED_LOADS: weakref.WeakKeyDictionary[Any, OptimizerState | None] = weakref.WeakKeyDictionary()


class LoadTracker:
    """Tells a resume from a running job's return to better weights, and sees a resume end.

    Attributes:
        was_sought: Whether `seek` has put the run where it stands.
        is_running: Whether training has gone on. A load of the optimizer alone is then no resume.
        last_state: The state that the run went on from, for attributes that `drive` names later.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.was_sought = self.is_running = False
        self.last_state: SavedState | None = None
        self._detector: UpdateDetector | None = None

    def after_load(
        self, groups: Sequence[Group], pending: PendingResume | None, position: int, ours: Values
    ) -> PendingResume | None:
        """The resume that this load belongs to, or None if it says nothing of the run.

        Args:
            groups: The groups that were loaded.
            pending: What was loaded before.
            position: Where the run stands.
            ours: The curve's rates there.
        """
        pending = pending or PendingResume(position=position if self.was_sought else None)
        if self.is_running and not pending.state:
            return None
        loaded = _read_optimizer(self._writer, groups, pending.optimizer)
        if not (loaded.has_trained or first_difference(loaded.values[RATE], ours)):
            return None  # Accelerate loads an optimizer's own state, to move it to the device
        self.watch_anew()
        return replace(pending, optimizer=loaded)

    def has_updated(self) -> bool:
        """At a step: whether an update, which may run no hooks, has come since the last one."""
        if self._detector is None:  # loading the model has written the weights too
            self._detector = UpdateDetector(self._writer.rate.optimizer)
            return False
        return self._detector.take() is Seen.UPDATE or self._detector.may_be_captured()

    def watch_anew(self) -> None:
        """What has happened to the weights so far is no update."""
        self._detector = None

    def finish(self, pending: PendingResume) -> None:
        """The run goes on from what was loaded."""
        self.is_running, self.last_state = True, pending.state or self.last_state
        self.watch_anew()
        self.leave_for_next(None)

    def leave_for_next(self, pending: PendingResume | None) -> None:
        """Note what a later scheduler of this optimizer has to account for. `seek(0)` did that."""
        loaded = pending.optimizer if pending and pending.position != 0 else None
        _UNUSED_LOADS[unwrapped(self._writer.rate.optimizer)] = loaded


def _read_optimizer(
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
    has_earlier, unused = writer.rate.earlier_rates(), _UNUSED_LOADS.get(unwrapped(optimizer))
    if has_earlier and not unused:
        return None  # a later stage of this process
    found = _read_optimizer(writer, groups)
    found = replace(found, came_first=True, typed_rate=torch_interop.typed_default(optimizer))
    if has_earlier and unused:
        values = {**found.values, **unused.values}
        if first_difference(found.bases, writer.rate.first_bases()):  # a rate was set since
            values[RATE] = found.values[RATE]
        return PendingResume(optimizer=replace(found, bases=unused.bases, values=values))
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
