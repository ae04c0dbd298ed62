"""The adapter for the `Trainer` of transformers, and for its subclasses."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from transformers import TrainerCallback
from transformers.trainer_utils import has_length

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown, warn
from lrkit.integrations.follower import Follower
from lrkit.integrations.length import explaining, with_length
from lrkit.integrations.monitor import chosen, missing
from lrkit.training.scheduler import Written

if TYPE_CHECKING:
    from transformers import Trainer

__all__ = ["attach"]

_ADVICE = "The Trainer knows an epoch's length only in train(), and not for an iterable dataset."


def attach(
    trainer: Trainer,
    schedule: Written | Sequence[Written],
    *,
    monitor: str | None = None,
    **options: Any,
) -> None:
    """Make every later `trainer.train()` follow `schedule`, with `learning_rate` as its peak.

    Further keywords go to `Scheduler`, and a length among them wins. A `plateau=` observes the
    metric `monitor` after each evaluation: by default `metric_for_best_model`, else the loss.
    While it trains, the scheduler is `trainer.lr_scheduler`.
    """
    if not hasattr(trainer, "callback_handler"):
        raise ScheduleError(f"trainer={shown(type(trainer).__name__)} is wrong. Pass a Trainer.")
    if not isinstance(schedule, list | tuple):
        schedule = as_schedule("schedule", schedule)  # a slip shows now, and not in train()
    args: Any = trainer.args
    if "layerwise" in args.optim:
        raise ScheduleError(
            f"optim={shown(args.optim.value)} hides an optimizer in every layer, which lrkit "
            'cannot reach. Choose the variant without "_layerwise".'
        )
    if args.deepspeed and "scheduler" in args.hf_deepspeed_config.config:
        raise ScheduleError('The DeepSpeed config has a "scheduler" of its own. Remove that key.')
    attachment = _Attachment(trainer, schedule, _monitor(args, monitor, options), options)
    _warn_of_replaced(trainer)
    if options.get("tokens") is not None and args.include_num_input_tokens_seen == "no":
        args.include_num_input_tokens_seen = "all"
    trainer.remove_callback(_Attachment)
    trainer.lr_scheduler = None
    # First, so that the user's callbacks find the schedule in its place.
    trainer.callback_handler.callbacks.insert(0, attachment)
    # On the instance, so that they win over any subclass's.
    vars(trainer).update(
        create_scheduler=attachment.create_scheduler,
        set_initial_training_values=attachment.set_initial_training_values,
    )


def _monitor(args: Any, monitor: str | None, options: Mapping[str, Any]) -> str | None:
    monitor = chosen(monitor, options, default=args.metric_for_best_model or "loss")
    if monitor is None:
        return None
    best = args.metric_for_best_model
    mode = "max" if args.greater_is_better else "min"
    if best and _prefixed(best) == _prefixed(monitor) and options["plateau"].mode != mode:
        raise ScheduleError(
            f"The plateau monitors {shown(monitor)}, for which greater_is_better="
            f'{args.greater_is_better}. Pass Plateau(mode="{mode}"), or another monitor=.'
        )
    if args.eval_strategy == "no":
        warn('plateau= observes evaluations, but eval_strategy="no". Set it to "epoch" or "steps".')
    return _prefixed(monitor)


def _prefixed(metric: str) -> str:
    return f"eval_{metric.removeprefix('eval_')}"


def _warn_of_replaced(trainer: Any) -> None:
    args, replaced = trainer.args, []
    if args.warmup_steps:
        replaced.append(f"warmup_steps={args.warmup_steps}")
    if args.lr_scheduler_type != "linear":  # the default, so nobody asked for it
        kind = getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type)
        replaced.append(f"lr_scheduler_type={shown(kind)}")
    if trainer.lr_scheduler is not None and not trainer._created_lr_scheduler:
        replaced.append(f"the {type(trainer.lr_scheduler).__name__} in optimizers=")
    if replaced:
        warn(
            f"The schedule replaces {' and '.join(replaced)}. Leave that out, and write all of "
            "the curve in the schedule, as in lrkit.cosine(warmup=500)."
        )


class _Attached(Follower):
    _how_to_count = "The Trainer counts only tokens, in the model's main_input_name."

    progress: Any  # the Trainer's state
    tokens_before = 0  # its count when this update began
    held: list[warnings.WarningMessage] | None = None  # a list until training begins

    def step(
        self, metric: Any = None, *, tokens: int | None = None, samples: int | None = None
    ) -> None:
        if self._axis == "tokens" and tokens is None:
            tokens = self.progress.num_input_tokens_seen - self.tokens_before or None
        super().step(metric, tokens=tokens, samples=samples)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self.held is None:
            return super().load_state_dict(state_dict)
        # The Trainer swallows a warning from here, such as the one about a jump.
        with warnings.catch_warnings(record=True) as self.held:
            return super().load_state_dict(state_dict)

    def _updates_in(self, state: Mapping[str, Any]) -> Any:
        counts_evaluations = "num_bad_epochs" in state
        return self.progress.global_step if counts_evaluations else state["last_epoch"]


class _Attachment(TrainerCallback):
    """Builds the scheduler for each `train()`, and feeds it."""

    def __init__(
        self, trainer: Any, schedule: Any, monitor: str | None, options: Mapping[str, Any]
    ) -> None:
        self.trainer, self.schedule = trainer, schedule
        self.monitor, self.options = monitor, options
        self.scheduler: Any = None
        self.steps_per_epoch: int | None = None
        self.training = False
        self.reported: set[str] = set()

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        trainer = self.trainer
        values = type(trainer).set_initial_training_values(trainer, args, dataloader, *more)
        self.steps_per_epoch = values[1] if has_length(dataloader) else None
        return values

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        trainer = self.trainer
        # DeepSpeed asks first, and wraps what it gets.
        if not isinstance(getattr(trainer.lr_scheduler, "scheduler", None), _Attached):
            optimizer = trainer.optimizer if optimizer is None else optimizer
            options = with_length(self.options, num_training_steps, self.steps_per_epoch)
            with explaining(_ADVICE):
                self.scheduler = _Attached(optimizer, self.schedule, options)
            self.scheduler.progress, self.scheduler.held = trainer.state, []
            trainer.lr_scheduler = self.scheduler
        trainer._created_lr_scheduler = True
        return trainer.lr_scheduler

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.training = False  # until the first step, so that eval_on_start is not observed
        self.reported = set()
        held, self.scheduler.held = self.scheduler.held, None
        for warning in held or ():
            warn(str(warning.message))
        self.scheduler.progress = state
        self.scheduler._join(state.global_step, {"tokens": state.num_input_tokens_seen})

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._check_monitor()
        self.training = True
        self.scheduler.tokens_before = state.num_input_tokens_seen

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.training and self.monitor:
            self.reported.update(kwargs["metrics"])
            if self.monitor in kwargs["metrics"]:  # gathered, and so the same on all ranks
                self.scheduler.observe(kwargs["metrics"][self.monitor])

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.training = False

    def _check_monitor(self) -> None:
        # Not in on_evaluate, which is called for each of several datasets in turn.
        if self.monitor and self.reported and self.monitor not in self.reported:
            raise missing(self.monitor, self.reported)
