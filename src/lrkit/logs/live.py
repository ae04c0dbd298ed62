"""What only a live process can tell about a run: how its optimizer and schedulers were used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lrkit.logs.curve_shape import CurveShape

# A position, and the rate of each parameter group there.
Row = tuple[int, list[float]]

# Noam's formula and its kin are given an optimizer with a "rate" of about 1, and compute the peak.
_LEAST_FORMULA_FACTOR = 0.5


@dataclass(frozen=True)
class Stepping:
    """One scheduler of a script. Updates and steps count from the start of the process.

    Attributes:
        name: Its class's name.
        method: The method that moves it.
        start: Its position when it was found.
        calls: How often that method was called since.
        steps: How far those calls moved it.
        backward_calls: The calls whose argument moved it back.
        moves: For its first calls, the updates made so far and `steps` after the call.
        error: What it raised in the run.
        future_rates: The rates that a copy of it gave, by its own steps. Empty if there was no
            look-ahead, or if they depend on a metric.
        future_error: What the copy raised after the last of `future_rates`.
        is_contradicted: Whether the real rates have differed from `future_rates`.
        stated_pace: Its steps for each update, where a trainer or the source settles that.
        is_per_process: Whether Accelerate steps it once for each process.
        is_per_epoch: Whether a trainer or the source puts its step at the end of an epoch.
        is_elsewhere: Whether it belongs to an optimizer that this one replaced.
        is_cyclic: Whether its class is meant to raise the rate again, as CyclicLR is.
        rises_past_end: Whether it is a CosineAnnealingLR, which rises again by accident.
        own_peak: The peak that it was given, if it ignores the optimizer's rate (`max_lr`).
        scales_base_rate: Whether its rates are known to be multiples of the optimizer's rate.
        metric_mode: For a plateau rule, "min" or "max".
        metrics: For a plateau rule, the updates made so far and the metric of each call.
    """

    name: str
    method: str = "step"
    start: int = 0
    calls: int = 0
    steps: float = 0
    backward_calls: int = 0
    moves: Sequence[tuple[int, float]] = ()
    error: str | None = None
    future_rates: Sequence[Row] = ()
    future_error: str | None = None
    is_contradicted: bool = False
    stated_pace: float | None = None
    is_per_process: bool = False
    is_per_epoch: bool = False
    is_elsewhere: bool = False
    is_cyclic: bool = False
    rises_past_end: bool = False
    own_peak: float | None = None
    scales_base_rate: bool = False
    metric_mode: str | None = None
    metrics: Sequence[tuple[int, float]] = ()

    @property
    def is_foreseen(self) -> bool:
        """Whether its coming rates are known."""
        return bool(self.future_rates) and not self.is_contradicted

    @cached_property
    def shape(self) -> CurveShape:
        """Where its own warmup and decay end, whether or not the optimizer gets those rates."""
        return CurveShape.of(self.future_rates)


@dataclass(frozen=True)
class FailedResume:
    """A resume that was tried out, and went wrong.

    Attributes:
        resumed_at: The update at which the states were saved.
        at_step: The first update that went wrong.
        order: How the states were loaded, in words. None for the optimizer's, then the scheduler's.
        error: What was raised, if anything.
        rate: Otherwise, the rate of that update.
        unbroken_rate: The rate that it has with no resume.
    """

    resumed_at: int
    at_step: int
    order: str | None = None
    error: str | None = None
    rate: float = 0
    unbroken_rate: float = 0


@dataclass(frozen=True)
class LiveRun:
    """One optimizer in one process. A fact that was not collected keeps its default.

    A group's *base rate* is its `initial_lr` or, if it has none, its `lr`.

    Attributes:
        start: The updates made before this process, if it resumed a run.
        updates: The updates that it has made.
        has_ended: Whether the script came to its own end, be that an early stop.
        is_foreseen: Whether the rows come from a look-ahead, and not from real updates.
        is_trial: Whether lrkit stepped the scheduler itself, so that no real loop is known.
        schedulers: Those that were found.
        built_rates: Each group's rate when the optimizer was built.
        base_rates: Each group's `initial_lr` at the first update. Empty if there is none.
        rates_before_load: Each group's base rate just before `optimizer.load_state_dict`.
        rates_after_load: The same, just after it.
        overwrites: The first and the last update whose rate was not the one that the scheduler
            had set, and how many such updates there were.
        failed_resumes: In a trial, the first failure of each way to resume, the usual way first.
    """

    start: int = 0
    updates: int = 0
    has_ended: bool = False
    is_foreseen: bool = False
    is_trial: bool = False
    schedulers: Sequence[Stepping] = ()
    built_rates: Sequence[float] = ()
    base_rates: Sequence[float] = ()
    rates_before_load: Sequence[float] = ()
    rates_after_load: Sequence[float] = ()
    overwrites: tuple[int, int, int] | None = None
    failed_resumes: Sequence[FailedResume] = ()

    @property
    def peak_rates(self) -> list[float]:
        """The base rates above 0, unless they are plainly no peaks."""
        rates = [rate for rate in self.base_rates if rate > 0]
        has_own_peak = any(each.own_peak for each in self.schedulers)
        return [] if has_own_peak or max(rates, default=0) >= _LEAST_FORMULA_FACTOR else rates
