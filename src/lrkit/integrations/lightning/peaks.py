"""Lightning's callbacks that set rates: those that unfreeze layers, and the rate finder."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lrkit.errors import warn
from lrkit.integrations.adapter import TrainerScheduler
from lrkit.integrations.lightning.adapter import schedulers_of
from lrkit.schedule.inspect import states_peak


def show_peaks_to_finetuning(trainer: Any) -> None:
    """Let each `BaseFinetuning` work on the groups' peaks, until `restore_finetuning`.

    Such a callback gives a new group a share of the first group's rate. Left alone it would take
    the scheduled rate, which may be 0, and the schedule would then apply to it a second time.
    """
    restore_finetuning(trainer)
    for callback in trainer.callbacks:
        if hasattr(callback, "finetune_function") and "finetune_function" not in vars(callback):
            callback.finetune_function = partial(_finetune, callback.finetune_function)


def restore_finetuning(trainer: Any) -> None:
    """Undo `show_peaks_to_finetuning`."""
    for callback in trainer.callbacks:
        if getattr(vars(callback).get("finetune_function"), "func", None) is _finetune:
            del callback.finetune_function


def _finetune(function: Callable[..., None], module: Any, epoch: int, optimizer: Any) -> None:
    scheduler = next((s for s in schedulers_of(module.trainer) if s.optimizer is optimizer), None)
    if scheduler is None:
        function(module, epoch, optimizer)
        return
    if len(scheduler.base_lrs) != len(optimizer.param_groups):
        scheduler.set_bases(scheduler.base_lrs)  # it takes on the groups that were added
    groups, peaks = list(optimizer.param_groups), scheduler.base_lrs
    scheduled = [group["lr"] for group in groups]
    for group, peak in zip(groups, peaks, strict=True):
        group["lr"] = peak
    try:
        function(module, epoch, optimizer)
        new_peaks = [float(group["lr"]) for group in optimizer.param_groups]
    finally:
        for group, rate in zip(groups, scheduled, strict=True):
            group["lr"] = rate  # the same object, which may be a tensor
    for group in optimizer.param_groups[len(groups) :]:
        group["initial_lr"] = float(group["lr"])  # it is a peak, whatever it was computed from
    if new_peaks != peaks:
        scheduler.set_bases(new_peaks)


class FinderWatch:
    """Makes the rate that a `LearningRateFinder` suggests the peak of the curve.

    Lightning 2.2 only stores it in the module. Later versions also write it into the groups, where
    the schedule's next value would replace it.
    """

    def __init__(self) -> None:
        self._results: list[Any] = []  # those that have been dealt with

    def check(self, trainer: Any, schedulers: list[TrainerScheduler]) -> None:
        results = _finder_results(trainer)
        for result in results:
            if result not in self._results and (rate := result.suggestion()) is not None:
                _set_peak(schedulers[0], rate)  # the finder refuses several optimizers
        self._results = results


def _finder_results(trainer: Any) -> list[Any]:
    finders = [each for each in trainer.callbacks if getattr(each, "_update_attr", False)]
    return [finder.optimal_lr for finder in finders if getattr(finder, "optimal_lr", None)]


def _set_peak(scheduler: TrainerScheduler, rate: float) -> None:
    """Give `rate` to the groups that had the optimizer's own rate. The others keep their ratios."""
    peaks = scheduler.base_lrs
    default = float(scheduler.optimizer.defaults.get("lr", math.nan))
    old = default if default in peaks else max(peaks)
    scheduler.set_bases([rate * (peak / old) if old else rate for peak in peaks])
    if states_peak(scheduler.schedule):
        warn(
            f"The rate finder suggests {rate:g}, but the schedule keeps its own peak of "
            f"{scheduler.curve.peak:g}. Leave peak= out of the schedule to use the finder's."
        )
