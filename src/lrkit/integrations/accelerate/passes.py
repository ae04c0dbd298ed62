"""Counts a run's epochs from the loop's passes over prepared loaders."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from lrkit.errors import warn
from lrkit.integrations.accelerate.loop import Loop, length_of
from lrkit.integrations.follower import Follower
from lrkit.integrations.plan import Plan, far_apart, plain, uneven_epoch
from lrkit.schedule import units

# A loader that reads ahead, or accumulation that runs on across epochs, moves this many updates
# from one epoch into the next.
_UNCOUNTED_UPDATES = 1
_DECIMALS_OF_A_MEAN = 2

# The notes, which are saved with the state, as they are at the start of a run.
_FIRST_NOTES: dict[str, Any] = {
    "epoch": 0,  # the epochs that are done
    "updates_in_epoch": 0,  # of the current one, with the skipped ones
    "extra": 0,  # those of them that came from another loader than the main one
    "last_extra": None,  # the same of the epoch before, if there was one
    "planned_extra": 0,  # the same, as the plan has it for every epoch
    "extra_comes_first": False,  # whether an epoch begins with the other loader
    "settings": None,  # what an epoch's length depends on
    "measured": None,  # the updates of an epoch, if they are not those that its loader promises
    "whole": [0, 0],  # the whole epochs that were about as long as planned, and their updates
    "recount": False,  # whether the length is an estimate, which the next pass will correct
}


class PassFollower(Follower):
    """A scheduler that no trainer tells of epochs. Each pass over the main loader begins one."""

    _plan: Plan
    _saw_epoch_begin = False
    _resumed_after = 0  # the updates of this epoch before a resume that may have begun it again
    _extra_to_come = 0  # this epoch's updates from other loaders, once the running pass is over

    def _count_epochs_from_position(self) -> None:
        """Work out where the run is, in the belief that all its epochs had today's length."""
        epoch, rest = divmod(self._updates, self._plan.steps_per_epoch or math.inf)
        self._notes.update(_FIRST_NOTES | self._notes)
        self._notes.update(epoch=int(epoch), updates_in_epoch=round(rest), extra=0)

    def _count_update(self, loop: Loop) -> None:
        self._notes["updates_in_epoch"] += 1
        if loop.is_on_extra:
            self._notes["extra"] += 1

    def _watch_passes(self, loop: Loop) -> None:
        """Just before an update: notice a new pass, and a new length."""
        if self._starting:  # until now a state could have been loaded
            self._follow_settings(loop)
        is_first = loop.running is None
        if loop.has_begun_a_pass():
            self._resumed_after = self._extra_to_come = 0
            if loop.is_on_extra:
                self._begin_extra_pass(loop, is_first)
            else:
                self._begin_main_pass(loop, is_first)
        elif loop.settings() != self._notes["settings"]:
            self._follow_settings(loop)
        if self._resumed_after:
            self._watch_for_a_repeat(loop)

    def _follow_settings(self, loop: Loop) -> None:
        if "epoch" not in self._notes:
            self._count_epochs_from_position()
        notes = self._notes
        notes.update(_FIRST_NOTES | notes)
        has_changed = notes["settings"] != loop.settings()
        if has_changed:
            notes.update(settings=loop.settings(), measured=None, planned_extra=0, whole=[0, 0])
            self._saw_epoch_begin &= not notes["updates_in_epoch"]
        self._plan = loop.plan(notes["measured"])
        now = self._plan.steps_per_epoch
        before = self._last_plan and self._last_plan.steps_per_epoch
        if now and before and (has_changed or loop.steps_per_epoch):
            # The share of the epoch that is done stays, whatever its new length.
            notes["updates_in_epoch"] = round(notes["updates_in_epoch"] * now / before)
        self._follow_plan(self._plan, self._epochs_done())

    def _epochs_done(self) -> Fraction:
        epochs = Fraction(self._notes["epoch"])
        if steps_per_epoch := self._plan.steps_per_epoch:
            epochs += (self._notes["updates_in_epoch"] - self._unplanned()) / steps_per_epoch
        return epochs

    # The main loader.

    @property
    def _main_made(self) -> int:
        """The updates that the main loader has given to this epoch."""
        return int(self._notes["updates_in_epoch"] - self._notes["extra"])

    @property
    def _main_planned(self) -> Fraction:
        """The updates that it is expected to give to each."""
        return (self._plan.steps_per_epoch or Fraction(1)) - int(self._notes["planned_extra"])

    def _begin_main_pass(self, loop: Loop, is_first: bool) -> None:
        notes, batches = self._notes, length_of(loop.running) or loop.batches
        if is_first and 0 < self._main_made < self._main_planned:
            self._saw_epoch_begin = False  # it finishes an epoch that a checkpoint fell into
            if batches == loop.batches:
                self._resumed_after = self._main_made
        else:
            is_new_loader, had_extra = batches != loop.batches, notes["extra"]
            if self._main_made:
                self._end_epoch(loop, is_first, may_measure=not is_new_loader)
            if is_new_loader and had_extra:  # that pass was the new loader's first epoch
                notes.update(epoch=notes["epoch"] + 1, updates_in_epoch=0, extra=0, last_extra=0)
            self._saw_epoch_begin, loop.batches = True, batches
        self._follow_settings(loop)
        if notes["recount"]:
            notes["recount"] = False
            self._take_what_is_left(self._epochs_done())

    def _end_epoch(self, loop: Loop, is_first: bool, may_measure: bool = True) -> None:
        notes, planned = self._notes, self._plan.steps_per_epoch or Fraction(1)
        made, extra = notes["updates_in_epoch"] - self._unplanned(), notes["extra"]
        was_whole = self._saw_epoch_begin and not is_first
        if was_whole and may_measure and (real := self._measured_epoch(made, planned)):
            has_warned = self._said_length_changed
            notes.update(measured=real, planned_extra=min(extra, notes["planned_extra"]))
            if self._was_misled(self._plan, loop.plan(real)) and not has_warned:
                fix = f"steps_per_epoch={real} to prepare()"
                warn(uneven_epoch(planned, units.exact(real), fix))
        notes["epoch"] += 1 if was_whole else max(round(made / planned), 1)
        notes.update(updates_in_epoch=0, extra=0, last_extra=extra)

    def _measured_epoch(self, made: int, planned: Fraction) -> float | None:
        """The updates to expect of an epoch after one that `made` so many, unless as `planned`."""
        if abs(made - planned) > _UNCOUNTED_UPDATES:
            self._notes["whole"] = [1, made]
            return made
        # One update more or less is a shift between epochs only as long as it does not add up.
        epochs, updates = self._notes["whole"]
        epochs, updates = epochs + 1, updates + made
        self._notes["whole"] = [epochs, updates]
        if abs(updates - epochs * planned) > _UNCOUNTED_UPDATES:
            return plain(round(Fraction(updates, epochs), _DECIMALS_OF_A_MEAN))
        return None

    def _watch_for_a_repeat(self, loop: Loop) -> None:
        """A resumed epoch that outlasts its length has begun again with its first batch."""
        if self._main_made < self._main_planned + _UNCOUNTED_UPDATES:
            return
        done, self._resumed_after = self._resumed_after, 0
        self._notes["updates_in_epoch"] -= done
        batches = done * loop.accelerator.gradient_accumulation_steps
        self._follow_slip(
            self._epochs_done(),
            f"The run was resumed {done} updates into an epoch, but the loop has started on the "
            "whole loader, which is taken to repeat that epoch.",
            "To go on where the checkpoint was saved, finish that epoch with "
            f"accelerator.skip_first_batches(dataloader, {batches}).",
        )

    # Other loaders, whose updates add to an epoch.

    def _unplanned(self) -> int:
        """This epoch's updates from other loaders, beyond those that every epoch has."""
        extra = max(self._notes["extra"], self._extra_to_come)
        return int(max(extra - self._notes["planned_extra"], 0))

    def _begin_extra_pass(self, loop: Loop, is_first: bool) -> None:
        """Its updates are added to this epoch; and to all, if the last one had such updates too."""
        notes, steps_before = self._notes, self._notes["steps"]
        if not self._updates:
            notes["extra_comes_first"] = True
        elif self._main_made and notes["extra_comes_first"]:
            self._end_epoch(loop, is_first)
        self._extra_to_come = notes["extra"] + loop.updates_in(loop.running)
        if not self._unplanned():
            return
        main, has_warned = math.ceil(self._main_planned), self._said_length_changed
        recurs = (notes["last_extra"] or 0) > notes["planned_extra"]
        extra = notes["last_extra"] if recurs else self._extra_to_come
        is_misled = self._was_misled(self._plan, loop.plan(main + extra))
        notes["recount"] = True  # the loop may leave the pass early
        if recurs:
            notes.update(measured=main + extra, planned_extra=extra, whole=[0, 0])
            self._follow_settings(loop)
        self._take_what_is_left(self._epochs_done())
        steps = notes["steps"]
        is_notable = is_misled and (recurs or (steps_before and far_apart(steps_before, steps)))
        self._said_length_changed = has_warned or bool(is_notable)
        if is_notable and not has_warned:
            warn(_second_loader(main, extra, None if recurs else steps))


def _second_loader(main: int, extra: int, steps: int | None) -> str:
    """The warning. `steps` is the run's new length, unless every epoch is taken to be longer."""
    cause = f"A second loader adds {extra} updates to an epoch of {main}"
    fix = f"To be right from the start, pass steps_per_epoch={main + extra} to prepare()"
    if steps is None:
        return (
            f"{cause}, so the schedule moved at the wrong speed. It now expects them in each epoch "
            f"that is left. {fix}."
        )
    return (
        f"{cause}, so the schedule now expects {steps} updates. {fix} if each epoch has them, or "
        "else the run's whole length as steps=."
    )
