"""The callback through which `attach` works."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from lrkit.config import record
from lrkit.errors import ScheduleError, warn
from lrkit.integrations.monitor import missing
from lrkit.integrations.plan import Plan, explaining, own_epoch, uneven_epoch
from lrkit.integrations.recorder import Recorder
from lrkit.integrations.transformers import state_file
from lrkit.integrations.transformers.arguments import (
    ignored_learning_rate,
    monitor_of,
    refuse_other_schedulers,
    replaced_settings,
    warn_of_used_optimizer,
)
from lrkit.integrations.transformers.epochs import Epochs
from lrkit.integrations.transformers.scheduler import TrainerScheduler
from lrkit.schedule import units
from lrkit.training.wrappers import unwrapped

_ADVICE = "The Trainer knows an epoch's length only in train(), and not for an iterable dataset."


class Attachment(TrainerCallback):
    """Builds the scheduler for each `train()`, and keeps it in step with the Trainer."""

    def __init__(
        self, trainer: Any, schedule: Any, monitor: str | None, given: Mapping[str, Any]
    ) -> None:
        self.trainer, self.schedule, self.given = trainer, schedule, given
        self.chosen_monitor = monitor
        self.monitor: str | None = None
        self.said: set[str] = set()  # the settings that have had their warning
        self.scheduler: Any = None
        self.epochs = Epochs(trainer.args, None, None)  # of the scheduler's run
        self.next_epochs = self.epochs  # of the loader that the Trainer has built last
        self.recorder = Recorder("transformers", [])
        self.training = False  # from the first step to the end, so that eval_on_start is left out
        self.reported: set[str] = set()  # the names of the evaluations' metrics
        self.plan: Plan | None = None  # the last that the scheduler was given
        self.epoch_is_new = False
        self.checkpoint: Path | None = None  # that this train() resumes from

        callbacks = trainer.callback_handler.callbacks
        earlier = next((each for each in callbacks if isinstance(each, Attachment)), None)
        # The learning_rate that the trainer's optimizer stands for.
        self.learning_rate: float = earlier.learning_rate if earlier else trainer.args.learning_rate
        self.optimizer: Any = earlier.optimizer if earlier else unwrapped(trainer.optimizer)
        self._read_arguments()
        if earlier is None:
            warn_of_used_optimizer(trainer)

    def _read_arguments(self) -> None:
        """Done again for each `train()`, since a search or the user may have edited them."""
        args = self.trainer.args
        refuse_other_schedulers(args)
        self.monitor = monitor_of(args, self.chosen_monitor, self.given)
        if self.monitor and args.eval_strategy == "no":
            self._say(
                "eval_strategy",
                'plateau= observes evaluations, but eval_strategy="no". '
                'Set it to "epoch" or "steps".',
            )
        replaced = replaced_settings(self.trainer)
        if new := [text for name, text in replaced.items() if name not in self.said]:
            self.said.update(replaced)
            warn(
                f"The schedule replaces {' and '.join(new)}. Leave that out, and write all of "
                "the curve in the schedule, as in lrkit.cosine(warmup=500)."
            )
        if "tokens" in self.given and args.include_num_input_tokens_seen in ("no", False):
            args.include_num_input_tokens_seen = "all"

    def _say(self, topic: str, message: str) -> None:
        if topic not in self.said:
            self.said.add(topic)
            warn(message)

    # These four stand in for methods of the Trainer.

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        trainer = self.trainer
        values = type(trainer).set_initial_training_values(trainer, args, dataloader, *more)
        self.next_epochs = Epochs(args, dataloader, values[1] if has_length(dataloader) else None)
        return values

    def get_train_dataloader(self) -> Any:
        """For the versions that have no `set_initial_training_values`. They round an epoch down."""
        args, dataloader = self.trainer.args, type(self.trainer).get_train_dataloader(self.trainer)
        steps_per_epoch = None
        if has_length(dataloader):
            steps_per_epoch = max(len(dataloader) // args.gradient_accumulation_steps, 1)
        self.next_epochs = Epochs(args, dataloader, steps_per_epoch)
        return dataloader

    def load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        type(self.trainer)._load_optimizer_and_scheduler(self.trainer, checkpoint)
        self.checkpoint = None if checkpoint is None else Path(checkpoint)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        trainer = self.trainer
        # DeepSpeed asks first, and wraps what it gets.
        if not isinstance(getattr(trainer.lr_scheduler, "scheduler", None), TrainerScheduler):
            self._read_arguments()
            self.epochs = self.next_epochs
            optimizer = trainer.optimizer if optimizer is None else optimizer
            plan = Plan(Fraction(self.epochs.promised or 0) or None, None, num_training_steps)
            with explaining(_ADVICE):
                self.scheduler = TrainerScheduler(optimizer, self.schedule, self.given, plan)
            self._take_new_learning_rate(optimizer)
            trainer.lr_scheduler = self.scheduler
        trainer._created_lr_scheduler = True
        return trainer.lr_scheduler

    def _take_new_learning_rate(self, optimizer: Any) -> None:
        """The Trainer reuses its optimizer, and so would ignore an edited `learning_rate`."""
        old, new = self.learning_rate, self.trainer.args.learning_rate
        is_reused = unwrapped(optimizer) is self.optimizer
        self.learning_rate, self.optimizer = new, unwrapped(optimizer)
        if new == old:
            return
        peaks = self.scheduler.base_lrs
        if self.scheduler._states_its_peak:
            self._say(
                "learning_rate",
                f"learning_rate={new:g} has no effect, because the schedule has its own peak of "
                f"{self.scheduler.curve.peak:g}. Leave peak= out of the schedule.",
            )
        elif is_reused and old and any(math.isclose(peak, old) for peak in peaks):
            self.scheduler._set_bases([new * (peak / old) for peak in peaks])
        elif is_reused and new not in peaks:
            self._say("learning_rate", ignored_learning_rate(new, max(peaks)))

    # The Trainer's events.

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.training, self.reported, self.plan = False, set(), None
        scheduler = self.scheduler
        if scheduler is None:
            raise ScheduleError(
                f"{type(self.trainer).__name__} has begun to train without calling "
                "create_scheduler(), so the schedule is not in place. Give it an lrkit.Scheduler "
                "in optimizers= instead of calling attach()."
            )
        checkpoint, self.checkpoint = self.checkpoint, None
        if checkpoint and state.global_step and not scheduler._placed:
            state_file.load(scheduler, checkpoint)
        scheduler._progress, scheduler._tokens_before = state, state.num_input_tokens_seen
        scheduler._join(state.global_step, {units.TOKENS.name: state.num_input_tokens_seen})
        miscounts = self.epochs.start(state.global_step, scheduler._notes.get("epochs"))
        if miscounts and args.max_steps <= 0 and not scheduler._has_own_length:
            scheduler._said_length_changed = True
            warn(self.epochs.miscount(state))
        self._follow_plan(state)
        folder = self._run_folder()
        self.recorder = Recorder("transformers", [folder] if state.is_world_process_zero else [])
        self.recorder.update([scheduler])
        if self.monitor and _evaluation_is_due(args, state):
            self.training = True
            self.trainer.evaluate()
            self.training = False
        scheduler._restart_timer()  # loading is not training

    def _run_folder(self) -> str:
        """`output_dir`, or in a search the trial's folder within it."""
        return str(self.trainer._get_output_dir(getattr(self.trainer, "_trial", None)))

    def _follow_plan(self, state: Any) -> None:
        epochs = self.epochs
        plan = epochs.plan(state)
        if plan != self.plan:
            self.plan = plan
            self.scheduler._follow_plan(plan, epochs.done(state.global_step), state.global_step)
        self.scheduler._notes["epochs"] = epochs.to_list()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.epoch_is_new = True

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Not in on_evaluate, which is called for each of several datasets in turn.
        if self.monitor and self.reported and self.monitor not in self.reported:
            raise missing(self.monitor, self.reported)
        self.training = True
        if self.epoch_is_new:
            self.epoch_is_new = False
            self.epochs.begin()
        self._follow_plan(state)
        self.recorder.update([self.scheduler])

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Not in on_step_begin: transformers 4 has counted the first batch's tokens by then.
        self.scheduler._tokens_before = state.num_input_tokens_seen
        if self.scheduler._ends_the_run and self.scheduler.finished:
            control.should_training_stop = control.should_save = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        epochs = self.epochs
        planned, made = epochs.steps_per_epoch, epochs.end(state.global_step)
        if control.should_training_stop or not (planned and made) or own_epoch(self.given):
            return
        # Some versions let accumulation run on, which moves one update into the next epoch.
        if made == planned or (made == planned + 1 and planned == epochs.promised):
            return
        assumed = epochs.plan(state)
        epochs.steps_per_epoch = made
        if self.scheduler._was_misled(assumed, epochs.plan(state)):
            steps = epochs.plan(state).steps(state.global_step, epochs.done(state.global_step))
            fix = f"steps={steps} and steps_per_epoch={made} to attach()"
            self._say("uneven", uneven_epoch(Fraction(planned), Fraction(made), fix))

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.training and self.monitor:
            self.reported.update(kwargs["metrics"])
            if self.monitor in kwargs["metrics"]:  # gathered, and so the same on all ranks
                self.scheduler.observe(kwargs["metrics"][self.monitor])

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Put the record into the checkpoint too, since people move checkpoints."""
        folder = Path(self._run_folder())
        checkpoint = folder / f"checkpoint-{state.global_step}"
        if args.should_save:  # on each node, if they share no disk
            state_file.save(self.scheduler, checkpoint)
        if state.is_world_process_zero:
            with suppress(OSError):  # writing the record has had its warning
                shutil.copyfile(folder / record.FILE_NAME, checkpoint / record.FILE_NAME)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.training = False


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
