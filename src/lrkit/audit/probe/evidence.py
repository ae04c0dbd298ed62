"""What `lrkit run` and a training process tell each other. It travels as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, List, Tuple  # noqa: UP035

# A position, and the rate of each parameter group there.
Row = Tuple[int, List[float]]  # noqa: UP006

# Empty files in the folder of evidence, each of which says that a process did this.
IMPORTED_TORCH = "imported-torch"
BUILT_OPTIMIZER = "built-optimizer"
GAVE_UP = "gave-up"  # it met an error of the probe's own, and has said so
AWAITS_END = "awaits-end"  # in a dry run, it has got as far as it may
NO_MORE_ANSWERS = "no-more-answers"  # this one is from `lrkit run`, which is ending the job


@dataclass
class ProbeSettings:
    """What `lrkit run` tells the processes that it starts, in the variable `VARIABLE`."""

    VARIABLE = "LRKIT_RUN"

    folder: str  # where they leave their evidence
    record: str | None = None
    steps: int | None = None
    dry: bool = False
    fail_fast: bool = False  # whether they wait, a few times in a run, until it has been judged


@dataclass
class SchedulerEvidence:
    """One scheduler of the script. `lrkit.logs.live.Stepping` explains all but the last fields."""

    name: str
    method: str = "step"
    is_cyclic: bool = False
    rises_past_end: bool = False
    own_peak: float | None = None
    scales_base_rate: bool = False
    metric_mode: str | None = None
    start: int = 0
    calls: int = 0
    steps: float = 0
    backward_calls: int = 0
    moves: list[tuple[int, float]] = field(default_factory=list)
    metrics: list[tuple[int, float]] = field(default_factory=list)
    error: str | None = None
    future_rates: list[Row] = field(default_factory=list)
    future_error: str | None = None
    stated_pace: float | None = None
    is_per_epoch: bool = False
    is_per_process: bool = False
    is_elsewhere: bool = False

    early_steps: int = 0  # those that the training loop made before its first update
    unforeseeable: str | None = None  # why it has no future rates


@dataclass
class OptimizerEvidence:
    """One optimizer of the script. `lrkit.logs.live.LiveRun` explains the first fields."""

    name: str  # of its class
    start: int = 0
    updates: int = 0
    schedulers: list[SchedulerEvidence] = field(default_factory=list)
    built_rates: list[float] = field(default_factory=list)
    base_rates: list[float] = field(default_factory=list)
    rates_before_load: list[float] = field(default_factory=list)
    rates_after_load: list[float] = field(default_factory=list)
    overwrites: tuple[int, int, int] | None = None

    rank: int = 0
    number: int = 0  # how many optimizers of its process made an update before it did
    parameters: int = 0  # how many numbers it trains
    rows: list[Row] = field(default_factory=list)
    is_start_in_steps: bool = False  # whether only a scheduler of unknown pace tells the start
    skipped: int = 0  # by a GradScaler
    nan_at: int | None = None  # an update after which the weights were NaN
    planned: int | None = None  # the run's length in updates
    trainer: str | None = None  # the one that states that length, if the script's loops do not
    may_stop_early: bool = False  # whether that length is only a cap
    doubt: str | None = None  # why its first schedulers may not set the rate to the run's end
    settings: dict[str, Any] = field(default_factory=dict)  # the trainer's, for its config reader
    record: str | None = None  # the rate log

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> OptimizerEvidence:
        schedulers = [SchedulerEvidence(**each) for each in data["schedulers"]]
        return cls(**{**data, "schedulers": schedulers})
