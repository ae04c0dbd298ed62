"""The Trainer's arguments that a schedule replaces, needs or cannot work with."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lrkit.errors import ScheduleError, shown, warn
from lrkit.integrations.monitor import chosen
from lrkit.integrations.transformers.scheduler import TrainerScheduler
from lrkit.training.wrappers import base_rate


def refuse_other_schedulers(args: Any) -> None:
    if "layerwise" in args.optim:
        raise ScheduleError(
            f"optim={shown(getattr(args.optim, 'value', args.optim))} hides an optimizer in every "
            'layer, which lrkit cannot reach. Choose the variant without "_layerwise".'
        )
    if args.deepspeed and "scheduler" in args.hf_deepspeed_config.config:
        raise ScheduleError('The DeepSpeed config has a "scheduler" of its own. Remove that key.')


def replaced_settings(trainer: Any) -> dict[str, str]:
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


def monitor_of(args: Any, monitor: str | None, options: Mapping[str, Any]) -> str | None:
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
    return _prefixed(monitor)


def _prefixed(metric: str) -> str:
    return f"eval_{metric.removeprefix('eval_')}"


def warn_of_used_optimizer(trainer: Any) -> None:
    """An optimizer from an earlier `train()` keeps the rate that it was built with."""
    if trainer.optimizer is None or not trainer.state.global_step or trainer.model_init:
        return
    peaks = [base_rate(group) for group in trainer.optimizer.param_groups]
    if not any(math.isclose(peak, trainer.args.learning_rate) for peak in peaks):
        warn(ignored_learning_rate(trainer.args.learning_rate, max(peaks)))


def ignored_learning_rate(learning_rate: float, peak: float) -> str:
    return (
        f"learning_rate={learning_rate:g} has no effect, because the trainer already has an "
        f"optimizer, whose rate is {peak:g}. Set trainer.optimizer = None to have a new one built."
    )
