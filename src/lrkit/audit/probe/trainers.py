"""What the trainer that is making an update knows about its run. It is found on the call stack."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any


@dataclass
class TrainerFacts:
    """The facts that a trainer states. In a plain loop there are none."""

    name: str | None = None
    start: int | None = None  # the updates made so far
    planned: int | None = None
    # By the id of a scheduler that the trainer steps: its ticks to an update, if that is known.
    paces: dict[int, float | None] = field(default_factory=dict)
    per_epoch: set[int] = field(default_factory=set)  # the ids of those that it steps per epoch
    is_searching: bool = False  # for a rate or a batch size, in a trial run


def calling_frames() -> Iterator[FrameType]:
    """The call stack, from the inside out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _lightning(trainer: Any) -> TrainerFacts:
    facts = TrainerFacts("Lightning")
    modules = [frame.f_globals.get("__name__", "") for frame in calling_frames()]
    facts.is_searching = any(name.endswith(_LIGHTNINGS_SEARCHES) for name in modules)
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
    state = trainer.state
    paces: dict[int, float | None] = {id(trainer.lr_scheduler): 1}
    return TrainerFacts("transformers", state.global_step, state.max_steps or None, paces)


_LIGHTNINGS_SEARCHES = (".tuner.lr_finder", ".tuner.batch_size_scaling")
# By the module and the name of the method that trains.
_TRAINERS: dict[tuple[str, str], Callable[[Any], TrainerFacts]] = {
    ("lightning.pytorch.trainer.trainer", "fit"): _lightning,
    ("pytorch_lightning.trainer.trainer", "fit"): _lightning,
    ("transformers.trainer", "train"): _transformers,
}


def trainer_facts() -> TrainerFacts:
    """Call this from within an optimizer's step."""
    for frame in calling_frames():
        read = _TRAINERS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
        if read is not None:
            return read(frame.f_locals["self"])
    return TrainerFacts()


def accelerates_pace(wrapper: Any) -> float | None:
    """Accelerate steps a prepared scheduler once for each process, by design."""
    if not wrapper.step_with_optimizer:
        return None
    return 1 if wrapper.split_batches else int(os.environ.get("WORLD_SIZE", "1"))


def is_rank_zero() -> bool:
    distributed = sys.modules["torch"].distributed
    if distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.environ.get("RANK", "0") == "0"
