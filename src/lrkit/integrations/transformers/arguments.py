"""The Trainer's arguments that a schedule replaces, needs or cannot work with."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lrkit.errors import ScheduleError, shown, warn
from lrkit.integrations.adapter import TrainerScheduler
from lrkit.integrations.options import chosen_monitor
from lrkit.schedule.inspect import states_peak
from lrkit.training.wrappers import base_rate, unwrapped

_DEFAULT_EPOCHS, _OUT_OF_REACH = 3, 10**9
# What trackers are told in place of the arguments that the schedule replaces.
_FOR_TRACKERS = {"lr_scheduler_type": "lrkit", "warmup_steps": 0, "warmup_ratio": 0}


class TrainerArguments:
    """Keeps one trainer's arguments and its schedule in agreement.

    Args:
        trainer: The Trainer.
        monitor: As `attach` takes it.
        given: The user's keywords for `Scheduler`.
        earlier: Those of an earlier `attach` to this trainer.

    Attributes:
        monitor: The name of the metric that the plateau observes, or None with no plateau.
    """

    def __init__(
        self,
        trainer: Any,
        monitor: str | None,
        given: Mapping[str, Any],
        earlier: TrainerArguments | None,
    ) -> None:
        self._trainer, self._chosen_monitor, self._given = trainer, monitor, given
        self._reported: set[str] = set()  # the replaced settings that have had their warning
        self._hidden: dict[str, Any] = {}
        self._limit: int | None = None  # the max_steps that was lifted
        # The trainer's optimizer, and the learning_rate that it stands for.
        self._optimizer: Any = unwrapped(trainer.optimizer)
        self._learning_rate: float = trainer.args.learning_rate
        if earlier is not None:
            earlier.restore()
            self._optimizer, self._learning_rate = earlier._optimizer, earlier._learning_rate
        elif self._optimizer is not None and trainer.state.global_step and not trainer.model_init:
            self._refuse_ignored([base_rate(group) for group in self._optimizer.param_groups])
        self.read()

    def read(self) -> None:
        """Done again for each `train()`, since a search or the user may have edited them."""
        args = self._trainer.args
        self.show_replaced()  # an error may have ended the last run before it did
        _refuse_other_schedulers(args)
        self.monitor = _monitor_of(args, self._chosen_monitor, self._given)
        replaced = _replaced_settings(self._trainer)
        if new := [text for name, text in replaced.items() if name not in self._reported]:
            self._reported.update(replaced)
            warn(
                f"The schedule replaces {' and '.join(new)}. Leave that out, and write all of "
                "the curve in the schedule, as in lrkit.cosine(warmup=500)."
            )
        if "tokens" in self._given and args.include_num_input_tokens_seen in ("no", False):
            args.include_num_input_tokens_seen = "all"

    def lift_default_limit(self) -> None:
        """Let a timed run go on beyond the 3 epochs that the Trainer makes by default."""
        args = self._trainer.args
        is_default = args.max_steps <= 0 and args.num_train_epochs == _DEFAULT_EPOCHS
        if "duration" not in self._given or not is_default:
            return
        for name in ("logging_steps", "eval_steps", "save_steps"):
            if 0 < (getattr(args, name) or 0) < 1:
                raise ScheduleError(
                    f"{name}={getattr(args, name)} is a share of the run's updates, which a run "
                    "with a duration= does not know. Give it as a number of updates."
                )
        self._limit, args.max_steps = args.max_steps, _OUT_OF_REACH

    def apply_learning_rate(self, scheduler: TrainerScheduler) -> None:
        """The Trainer reuses its optimizer, and so would ignore an edited `learning_rate`."""
        old, new = self._learning_rate, self._trainer.args.learning_rate
        optimizer, peaks = unwrapped(scheduler.optimizer), scheduler.base_lrs
        if new != old and states_peak(scheduler.schedule) and new != scheduler.curve.peak:
            raise ScheduleError(
                f"learning_rate={new:g} would have no effect, because the schedule has its own "
                f"peak of {scheduler.curve.peak:g}. Leave peak= out of the schedule."
            )
        if new != old and optimizer is self._optimizer:
            if old and any(math.isclose(peak, old) for peak in peaks):
                scheduler.set_bases([new * (peak / old) for peak in peaks])
            elif not states_peak(scheduler.schedule):
                self._refuse_ignored(peaks)
        self._learning_rate, self._optimizer = new, optimizer

    def _refuse_ignored(self, peaks: list[float]) -> None:
        rate = self._trainer.args.learning_rate
        if not any(math.isclose(peak, rate) for peak in peaks):
            raise ScheduleError(
                f"learning_rate={rate:g} would have no effect, because the trainer already has an "
                f"optimizer, whose rate is {max(peaks):g}. Set trainer.optimizer = None to have a "
                f"new one built, or learning_rate={max(peaks):g} to keep it."
            )

    def hide_replaced(self) -> None:
        """Keep the replaced arguments out of the config that trackers copy, until `show_replaced`.

        The Trainer needs them back, for `training_args.bin` and for the model card.
        """
        args = self._trainer.args
        self._hidden = {name: getattr(args, name) for name in _FOR_TRACKERS.keys() & vars(args)}
        vars(args).update({name: _FOR_TRACKERS[name] for name in self._hidden})

    def show_replaced(self) -> None:
        vars(self._trainer.args).update(self._hidden)
        self._hidden = {}

    def restore(self) -> None:
        """Undo all that was changed for one `train()`."""
        self.show_replaced()
        if self._limit is not None and self._trainer.args.max_steps == _OUT_OF_REACH:
            self._trainer.args.max_steps = self._limit
        self._limit = None


def _refuse_other_schedulers(args: Any) -> None:
    if "layerwise" in args.optim:
        raise ScheduleError(
            f"optim={shown(getattr(args.optim, 'value', args.optim))} hides an optimizer in every "
            'layer, which lrkit cannot reach. Choose the variant without "_layerwise".'
        )
    if args.deepspeed and "scheduler" in args.hf_deepspeed_config.config:
        raise ScheduleError('The DeepSpeed config has a "scheduler" of its own. Remove that key.')


def _replaced_settings(trainer: Any) -> dict[str, str]:
    """The settings that the schedule replaces: by its name, how to show each."""
    args, replaced = trainer.args, {}
    for name in ("warmup_steps", "warmup_ratio"):  # transformers 5 has only the first
        if value := getattr(args, name, None):
            replaced[name] = f"{name}={value}"
    if args.lr_scheduler_type != "linear":  # the default, so nobody asked for it
        kind = getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type)
        replaced["lr_scheduler_type"] = f"lr_scheduler_type={shown(kind)}"
    scheduler = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)  # unwrapped
    is_users = not trainer._created_lr_scheduler and not isinstance(scheduler, TrainerScheduler)
    # Under DeepSpeed the Trainer holds a placeholder while it asks for the real scheduler.
    if scheduler is not None and is_users and type(scheduler).__name__ != "DummyScheduler":
        replaced["optimizers"] = f"the {type(scheduler).__name__} in optimizers="
    return replaced


def _monitor_of(args: Any, monitor: str | None, options: Mapping[str, Any]) -> str | None:
    monitor = chosen_monitor(monitor, options, default=args.metric_for_best_model or "loss")
    if monitor is None:
        return None
    if args.eval_strategy == "no":
        raise ScheduleError(
            'plateau= observes evaluations, but eval_strategy="no". Set it to "epoch" or "steps".'
        )
    best = args.metric_for_best_model
    mode = "max" if args.greater_is_better else "min"
    if best and _prefixed(best) == _prefixed(monitor) and options["plateau"].mode != mode:
        raise ScheduleError(
            f"The plateau monitors {shown(monitor)}, for which greater_is_better="
            f'{args.greater_is_better}. Pass Plateau(mode="{mode}"), or another monitor=.'
        )
    return _prefixed(monitor)


def _prefixed(metric: str) -> str:
    return f"eval_{metric.removeprefix('eval_')}"
