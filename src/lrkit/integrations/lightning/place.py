"""Where in its epochs a run was saved, and where Lightning goes on with it.

The two can differ. A run that was resumed from an epoch's last batch saves checkpoints from which
Lightning starts the epoch again, or leaves out the next. Before 2.5, every resume within an epoch
repeats one batch.
"""

from __future__ import annotations

from typing import Any

from lrkit.integrations.follower import Follower
from lrkit.integrations.lightning import length
from lrkit.integrations.lightning.length import Measured

_NOTE = "place"  # the epoch and the batch that come next


def note_batch(scheduler: Follower, trainer: Any, batches: int) -> None:
    """Keep in the scheduler's state that so many of the current epoch's batches are done."""
    if trainer.is_last_batch:
        note_epoch(scheduler, trainer)
    else:
        scheduler._notes[_NOTE] = [trainer.current_epoch, batches]


def note_epoch(scheduler: Follower, trainer: Any) -> None:
    """Keep in the scheduler's state that the current epoch is done."""
    # On a resume Lightning may end an epoch that it has not trained, before its first batch.
    if not scheduler._starting:
        scheduler._notes[_NOTE] = [trainer.current_epoch + 1, 0]


def follow(
    scheduler: Follower, trainer: Any, batch: int, measured: Measured, attempts: int | None = None
) -> None:
    """Correct the run's length if `batch` is not the one that was to come next.

    `attempts` are the updates so far with the skipped ones, which do not shorten the curve.
    """
    plan, saved = scheduler._last_plan, scheduler._notes.get(_NOTE)
    if plan is None or saved is None:
        return
    epoch, next_batch = saved
    now = length.epochs_done(trainer, batch, plan, measured)
    then = length.epochs_done(trainer, next_batch, plan, measured) + epoch - trainer.current_epoch
    if now == then:
        return
    if plan.steps_per_epoch and now == trainer.current_epoch + 1:
        now -= 1 / plan.steps_per_epoch  # a batch past the epoch's end still makes an update
    updates = round(abs(now - then) * (plan.steps_per_epoch or 0))
    scheduler._follow_slip(
        now - scheduler._skipped_epochs(plan, attempts),
        f"The checkpoint was saved before batch {next_batch} of epoch {epoch}, but Lightning "
        f"goes on with batch {batch} of epoch {trainer.current_epoch}, and so "
        f"{'leaves out' if now > then else 'repeats'} {updates} of the run's updates.",
    )
