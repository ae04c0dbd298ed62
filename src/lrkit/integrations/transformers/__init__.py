"""The adapter for the `Trainer` of transformers, and for its subclasses."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lrkit import legacy
from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.integrations import versions
from lrkit.integrations.options import stated
from lrkit.integrations.transformers.callback import Attachment
from lrkit.training.scheduler import Written
from lrkit.training.torch_interop import keep_peaks_of

if TYPE_CHECKING:
    from transformers import Trainer

__all__ = ["attach"]

__getattr__ = legacy.moved_from(__name__)


def attach(
    trainer: Trainer,
    schedule: Written | Sequence[Written],
    *,
    monitor: str | None = None,
    **options: Any,
) -> None:
    """Make every later `trainer.train()` follow `schedule`.

    While it trains, the scheduler is `trainer.lr_scheduler`.

    Args:
        trainer: A `Trainer` that is not training at this moment.
        schedule: A schedule, its mapping or its words; or a list with one for each group. Unless
            it has a peak, the peak is `learning_rate`.
        monitor: The metric that a `plateau=` observes after each evaluation. By default it is
            `metric_for_best_model`, or else the loss.
        **options: Keywords for `Scheduler`. A length among them wins over the trainer's. With
            `duration=` or `control=`, the trainer stops and saves when the schedule has finished.
    """
    versions.require("transformers")
    if not hasattr(trainer, "callback_handler"):
        raise ScheduleError(f"trainer={shown(type(trainer).__name__)} is wrong. Pass a Trainer.")
    if _is_training(trainer):
        raise ScheduleError(
            "attach() was called during training, when the Trainer has built its scheduler "
            "already. Call it before trainer.train(). To change the schedule of a run that has "
            "one from lrkit, call trainer.lr_scheduler.switch(schedule)."
        )
    if not isinstance(schedule, list | tuple):
        schedule = as_schedule("schedule", schedule)  # a slip shows now, and not in train()
    attachment = Attachment(trainer, schedule, monitor, stated(options))
    trainer.remove_callback(Attachment)
    keep_peaks_of(trainer.lr_scheduler)
    trainer.lr_scheduler = None
    # First, so that the user's callbacks find the schedule in its place.
    trainer.callback_handler.callbacks.insert(0, attachment)
    # On the instance, so that they win over any subclass's.
    vars(trainer)["create_scheduler"] = attachment.create_scheduler
    vars(trainer)["_load_optimizer_and_scheduler"] = attachment.load_optimizer_and_scheduler
    if hasattr(type(trainer), "set_initial_training_values"):
        vars(trainer)["set_initial_training_values"] = attachment.set_initial_training_values
    else:
        vars(trainer)["get_train_dataloader"] = attachment.get_train_dataloader
    # It is saved in training_args.bin, and tells `lrkit check` not to believe lr_scheduler_type.
    vars(trainer.args)["lrkit_attached"] = True


def _is_training(trainer: Any) -> bool:
    """Whether the caller is inside the trainer's loop. `is_in_train` stays set after an error."""
    return any(
        frame.f_code.co_name == "_inner_training_loop" and frame.f_locals.get("self") is trainer
        for frame, _ in traceback.walk_stack(None)
    )
