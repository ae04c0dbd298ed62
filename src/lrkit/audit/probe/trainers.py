"""What the trainer that is making an update knows about its run. It is found on the call stack."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .objects import calling_frames, class_names, module_of

# No other setting leaves the process, since one may be a secret.
_TRANSFORMERS_SETTINGS = (
    "learning_rate",
    "lr_scheduler_type",
    "lr_scheduler_kwargs",
    "warmup_steps",
    "warmup_ratio",
    "max_steps",
    "num_train_epochs",
)
_SEARCHES = (".tuner.batch_size_scaling", ".lr_finder", ".range_test")


@dataclass
class TrainerFacts:
    """The facts that a trainer states. In a plain loop there are none."""

    name: str | None = None
    start: int | None = None  # the updates made so far
    planned: int | None = None
    may_stop_early: bool = False
    # By the id of a scheduler that the trainer steps: its steps to an update, if that is known.
    paces: dict[int, float | None] = field(default_factory=dict)
    per_epoch: set[int] = field(default_factory=set)  # the ids of those that it steps per epoch
    settings: dict[str, Any] = field(default_factory=dict)  # from which it built the scheduler


def _stops_early(callbacks: list[Any]) -> bool:
    names = {name for each in callbacks for name in class_names(each)}
    return bool(names & {"EarlyStopping", "EarlyStoppingCallback", "EarlyStoppingHook", "Timer"})


def _lightning(trainer: Any) -> TrainerFacts:
    facts = TrainerFacts("Lightning", may_stop_early=_stops_early(trainer.callbacks))
    if not trainer.lightning_module.automatic_optimization:
        return facts  # its counts are of all optimizers together, and it steps no scheduler
    facts.start = trainer.global_step
    planned = trainer.estimated_stepping_batches
    if 0 < planned < math.inf:
        facts.planned = int(planned)
    epoch = trainer.num_training_batches / trainer.accumulate_grad_batches
    for config in trainer.lr_scheduler_configs:
        pace: float | None = 1 / config.frequency
        if config.interval == "epoch":
            facts.per_epoch.add(id(config.scheduler))
            pace = 1 / (config.frequency * math.ceil(epoch)) if 0 < epoch < math.inf else None
        facts.paces[id(config.scheduler)] = pace
    return facts


def _transformers(trainer: Any) -> TrainerFacts:
    state, scheduler = trainer.state, trainer.lr_scheduler
    facts = TrainerFacts("transformers", state.global_step, state.max_steps or None)
    facts.may_stop_early = _stops_early(trainer.callback_handler.callbacks)
    if "ReduceLROnPlateau" not in class_names(scheduler):
        facts.paces[id(scheduler)] = 1
    is_its_own = getattr(trainer.create_scheduler, "__module__", None) == "transformers.trainer"
    if is_its_own and getattr(trainer, "_created_lr_scheduler", False):
        given = ((key, vars(trainer.args).get(key)) for key in _TRANSFORMERS_SETTINGS)
        facts.settings = {key: getattr(v, "value", v) for key, v in given if v is not None}
    return facts


def _mmengine(runner: Any) -> TrainerFacts:
    accumulation = getattr(runner.optim_wrapper, "_accumulative_counts", 1)
    planned, start = math.ceil(runner.max_iters / accumulation), runner.iter // accumulation
    return TrainerFacts("mmengine", start, planned, _stops_early(runner.hooks))


def _ignite(engine: Any) -> TrainerFacts:
    """Any handler may end its run, and only the first update shows what an update takes."""
    state = engine.state
    facts = TrainerFacts("ignite", may_stop_early=True)
    if state.epoch == 1 and state.max_epochs and state.epoch_length:
        facts.planned = state.max_epochs * state.epoch_length // max(state.iteration, 1)
    return facts


# By the module and the name of the method that trains.
_TRAINERS: dict[tuple[str, str], Callable[[Any], TrainerFacts]] = {
    ("lightning.pytorch.trainer.trainer", "fit"): _lightning,
    ("pytorch_lightning.trainer.trainer", "fit"): _lightning,
    ("transformers.trainer", "train"): _transformers,
    ("mmengine.runner.runner", "train"): _mmengine,
    ("ignite.engine.engine", "run"): _ignite,
}


def trainer_facts() -> TrainerFacts:
    """Call this from within an optimizer's step."""
    for frame in calling_frames():
        read = _TRAINERS.get((module_of(frame), frame.f_code.co_name))
        if read is not None:
            return read(frame.f_locals["self"])
    return TrainerFacts()


def is_searching() -> bool:
    """Whether this step is one of a trial run, for a rate or a batch size."""
    modules = map(module_of, calling_frames())
    return any(name.endswith(_SEARCHES) for name in modules)


def accelerates_pace(wrapper: Any) -> float | None:
    """Accelerate steps a prepared scheduler once for each process, by design."""
    if not wrapper.step_with_optimizer:
        return None
    return 1 if wrapper.split_batches else int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    distributed = sys.modules["torch"].distributed
    if distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    stated = os.environ.get("RANK", "0")
    return int(stated) if stated.isdecimal() else 0
