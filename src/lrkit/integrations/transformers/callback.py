"""The callback through which `attach` works."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from lrkit.errors import ScheduleError, warn
from lrkit.integrations.adapter import TrainerScheduler
from lrkit.integrations.options import explaining, missing_monitor
from lrkit.integrations.transformers import state_file
from lrkit.integrations.transformers.adapter import TransformersAdapter
from lrkit.integrations.transformers.arguments import TrainerArguments
from lrkit.stored import record

_ADVICE = "The Trainer knows an epoch's length only in train(), and not for an iterable dataset."


class Attachment(TrainerCallback):
    """Builds the scheduler for each `train()`, and passes the Trainer's events on to it."""

    def __init__(
        self, trainer: Any, schedule: Any, monitor: str | None, given: Mapping[str, Any]
    ) -> None:
        self.trainer, self.schedule, self.given = trainer, schedule, given
        callbacks = trainer.callback_handler.callbacks
        earlier = next((each.arguments for each in callbacks if isinstance(each, Attachment)), None)
        self.arguments: TrainerArguments = TrainerArguments(trainer, monitor, given, earlier)
        self.scheduler: Any = None
        self.adapter = TransformersAdapter(trainer)  # of the scheduler's run
        self.loader: tuple[Any, int | None] = None, None  # the last one, and an epoch's updates
        self.training = False  # from the first step to the end, so that eval_on_start is left out
        self.reported: set[str] = set()  # the names of the evaluations' metrics
        self.checkpoint: Path | None = None  # that this train() resumes from

    # These four stand in for methods of the Trainer.

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        trainer = self.trainer
        self.arguments.lift_default_limit()
        values = type(trainer).set_initial_training_values(trainer, args, dataloader, *more)
        self.loader = dataloader, values[1] if has_length(dataloader) else None
        return values

    def get_train_dataloader(self) -> Any:
        """For the versions that have no `set_initial_training_values`. They round an epoch down."""
        args, dataloader = self.trainer.args, type(self.trainer).get_train_dataloader(self.trainer)
        self.arguments.lift_default_limit()
        steps_per_epoch = None
        if has_length(dataloader):
            steps_per_epoch = max(len(dataloader) // args.gradient_accumulation_steps, 1)
        self.loader = dataloader, steps_per_epoch
        return dataloader

    def load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        type(self.trainer)._load_optimizer_and_scheduler(self.trainer, checkpoint)
        self.checkpoint = None if checkpoint is None else Path(checkpoint)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        trainer = self.trainer
        # DeepSpeed asks first, and wraps what it gets.
        if not isinstance(getattr(trainer.lr_scheduler, "scheduler", None), TrainerScheduler):
            self.arguments.read()
            self.adapter = TransformersAdapter(trainer, *self.loader)
            self.adapter.max_steps = num_training_steps
            optimizer = trainer.optimizer if optimizer is None else optimizer
            with explaining(_ADVICE):
                scheduler = TrainerScheduler(optimizer, self.schedule, self.given, self.adapter)
            self.arguments.apply_learning_rate(scheduler)
            trainer.lr_scheduler = self.scheduler = scheduler
        trainer._created_lr_scheduler = True
        return trainer.lr_scheduler

    # The Trainer's events.

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.training, self.reported = False, set()
        scheduler = self.scheduler
        if scheduler is None:
            raise ScheduleError(
                f"{type(self.trainer).__name__} has begun to train without calling "
                "create_scheduler(), so the schedule is not in place. Give it an lrkit.Scheduler "
                "in optimizers= instead of calling attach()."
            )
        checkpoint, self.checkpoint = self.checkpoint, None
        if checkpoint and state.global_step and not scheduler.is_placed:
            state_file.load(scheduler, checkpoint)
        scheduler.join(state.global_step, state.num_input_tokens_seen)
        scheduler.stored.attempts = state.global_step  # older states do not count the skips
        if miscount := self.adapter.begin(state):
            warn(miscount)
        if scheduler.is_placed:
            scheduler.sync()
        if self.arguments.monitor and _evaluation_is_due(args, state):
            self.training = True
            self.trainer.evaluate()
            self.training = False
        scheduler.restart_timer()  # loading is not training
        self.arguments.hide_replaced()  # from the trackers, which come next

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.adapter.has_trackers:
            return
        self.arguments.show_replaced()
        self.adapter.has_trackers = True
        self.scheduler.write_record(again=True)
        is_at_limit = state.global_step >= state.max_steps > 0
        if is_at_limit or (self.scheduler.ends_the_run and self.scheduler.finished):
            # The Trainer looks at this flag only after an update, so it must find no batch.
            control.should_training_stop = True
            vars(self.trainer)["get_batch_samples"] = _no_batches

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Not in on_evaluate, which is called for each of several datasets in turn.
        monitor = self.arguments.monitor
        if monitor and self.reported and monitor not in self.reported:
            self.scheduler.report_fault("no-metric", missing_monitor(monitor, self.reported))
        self.training = True
        self.scheduler.sync()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        scheduler = self.scheduler
        if scheduler.stored.attempts < state.global_step:
            scheduler.skip()
        # Not in on_step_begin: transformers 4 has counted the first batch's tokens by then.
        self.adapter.tokens_before = state.num_input_tokens_seen
        if scheduler.ends_the_run and scheduler.finished:
            control.should_training_stop = control.should_save = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.adapter.end_epoch()
        if vars(self.trainer).get("get_batch_samples") is _no_batches:
            del self.trainer.get_batch_samples

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.training and (monitor := self.arguments.monitor):
            self.reported.update(kwargs["metrics"])
            if monitor in kwargs["metrics"]:  # gathered, and so the same on all ranks
                self.scheduler.observe(kwargs["metrics"][monitor])

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Put the record into the checkpoint too, since people move checkpoints."""
        folder = Path(self.adapter.run_folder())
        checkpoint = folder / f"checkpoint-{state.global_step}"
        # Where the Trainer or the recorder could not write either, it has said so.
        with suppress(OSError, ScheduleError):
            if args.should_save and checkpoint.is_dir():  # on each node, if they share no disk
                state_file.save(self.scheduler, checkpoint)
                record.save(checkpoint / record.FILE_NAME, record.read(folder / record.FILE_NAME))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.training = self.adapter.has_trackers = False
        self.arguments.restore()


def _no_batches(*args: Any, **kwargs: Any) -> tuple[list[Any], None]:
    return [], None


def _evaluation_is_due(args: Any, state: Any) -> bool:
    """Whether a checkpoint was saved after an update, but before the evaluation due after it."""
    if not state.global_step or state.global_step >= state.max_steps:
        return False
    if args.eval_strategy == "epoch":
        is_due = state.epoch == int(state.epoch) and state.epoch >= (args.eval_delay or 0)
    else:
        on_time = args.eval_strategy == "steps" and state.global_step % state.eval_steps == 0
        is_due = on_time and state.global_step >= (args.eval_delay or 0)
    rows = (row for row in state.log_history if row.get("step") == state.global_step)
    return is_due and not any(name.startswith("eval_") for row in rows for name in row)
