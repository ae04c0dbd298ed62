"""What a training process tells `lrkit run` about itself. It travels as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# A position, and the rate of each parameter group there.
Row = tuple[int, list[float]]


@dataclass
class Settings:
    """What `lrkit run` tells the processes that it starts, in the variable `VARIABLE`."""

    VARIABLE = "LRKIT_RUN"

    folder: str  # where they leave their evidence
    record: str | None = None
    steps: int | None = None
    dry: bool = False


@dataclass
class SchedulerEvidence:
    """One scheduler of the script. A *tick* is one step of the scheduler's own clock."""

    name: str  # of its class
    is_lrkit: bool = False
    method: str = "step"  # the one that moves it
    start: int = 0  # its position when it was found
    calls: int = 0  # of its step(), since then
    ticks: float = 0  # how far those calls moved it
    backward_calls: int = 0  # those that moved it back, because of their argument
    # For its first calls: how many updates the optimizer had made, and the ticks after the call.
    moves: list[tuple[int, float]] = field(default_factory=list)
    # The rates that a copy gave, tick by tick. Empty if they depend on a metric, or if it failed.
    coming: list[Row] = field(default_factory=list)
    coming_error: str | None = None  # what the copy raised after the last of `coming`
    error: str | None = None  # what the scheduler itself raised in the run
    stated_pace: float | None = None  # ticks to an update, where the trainer sets that
    is_per_epoch: bool = False  # whether the trainer or the source puts its step at an epoch's end
    is_elsewhere: bool = False  # whether it belongs to an optimizer that this one replaced


@dataclass
class OptimizerEvidence:
    """One optimizer of the script, with its updates and its schedulers."""

    name: str  # of its class
    parameters: int = 0  # how many numbers it trains
    start: int = 0  # the updates made before this process, if it resumed a run
    updates: int = 0  # made in this process
    rows: list[Row] = field(default_factory=list)
    trainer: str | None = None
    planned: int | None = None  # the run's length in updates, as the trainer has it
    record: str | None = None  # the file that has every update
    schedulers: list[SchedulerEvidence] = field(default_factory=list)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> OptimizerEvidence:
        schedulers = [SchedulerEvidence(**each) for each in data["schedulers"]]
        return cls(**{**data, "schedulers": schedulers})
