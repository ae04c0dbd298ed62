"""The schedulers of audio captioning. They count from 1, so the first update's rate is above 0.

They match `captioning/utils/lr_scheduler.py` of wsntxxn/AudioCaption at 2c8b047.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves, _state
from lrkit.compat._curves import (
    Formula,
    Warmup,
    curve_of,
    length,
    positive_length,
    schedule_of,
    warmup_then_decay,
    with_noam_warmup,
)
from lrkit.compat._torch_style import TorchStyleRecipe
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import noam
from lrkit.schedule.primitives import ramp

__all__ = ["CosineWithWarmup", "ExponentialDecayScheduler", "NoamScheduler"]


class _OneBased(TorchStyleRecipe):
    """The position is `_step_count`, which is always `last_epoch + 1`."""

    _recipe_methods: tuple[str, ...] = ("get_lr", "_get_closed_form_lr", "step")
    last_epoch = -1

    def step(self, epoch: int | None = None) -> None:
        """Move on by one update, and write the rates.

        Args:
            epoch: Ignored, as in the original.
        """
        self.last_epoch += 1
        self._recipe_write()

    def get_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate at the present position."""
        return self._get_closed_form_lr()

    def _get_closed_form_lr(self) -> list[float]:
        raise NotImplementedError

    @property
    def _step_count(self) -> int:
        return self.last_epoch + 1

    @_step_count.setter
    def _step_count(self, count: int) -> None:
        if count != self._step_count + 1:  # Accelerate adds its micro-batches, which are no updates
            self.last_epoch = count - 1

    def state_dict(self) -> dict[str, Any]:
        """Every attribute that is data, a subclass's own too."""
        return super().state_dict() | {"_step_count": self._step_count}

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        count = units.whole("_step_count", _state.entry(state, "_step_count"), least=0)
        kept = {key: value for key, value in state.items() if key != "_step_count"}
        return super()._recipe_read(kept | {"last_epoch": count - 1})


class ExponentialDecayScheduler(_OneBased):
    """A linear warmup, then a geometric decay that reaches `final_lrs` at `total_iters`.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        total_iters: The run's updates, with the warmup. From there on the rate holds.
        final_lrs: The final rate: one number, or one for each group.
        warmup_iters: The updates over which the rate rises.
        last_epoch: The last position that was trained, or -1 for a new run.
        verbose: Ignored.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> ExponentialDecayScheduler(optimizer, 4, 0.25, warmup_iters=2).schedule.over().values()
    array([0.5 , 1.  , 0.5 , 0.25])
    """

    def __init__(
        self,
        optimizer: Optimizer,
        total_iters: float,
        final_lrs: float | Sequence[float],
        warmup_iters: float = 3000,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_iters = positive_length("total_iters", total_iters)
        self.final_lrs = _per_group(final_lrs, len(getattr(optimizer, "param_groups", ())))
        self.warmup_iters = length("warmup_iters", warmup_iters)
        self.verbose = verbose
        if self.warmup_iters == self.total_iters:
            raise ScheduleError(
                f"warmup_iters={self.warmup_iters} equals total_iters, which leaves the decay no "
                "room. Shorten the warmup, or lengthen the run."
            )
        super().__init__(optimizer, last_epoch)

    def _recipe_check(self) -> None:
        if len(self.final_lrs) != len(self.base_lrs):
            raise ScheduleError(
                f"final_lrs={shown(self.final_lrs)} does not fit {len(self.base_lrs)} parameter "
                "groups. Give one number, or one for each group."
            )
        for i, (base, final) in enumerate(zip(self.base_lrs, self.final_lrs, strict=True)):
            if final and not base:
                raise ScheduleError(
                    f"Group {i} has the rate 0, and no geometric decay leads from there to its "
                    f"final_lrs of {final:g}. To keep it frozen, list a final rate of 0 for it."
                )

    def _get_closed_form_lr(self) -> list[float]:
        # Groups differ in the ratio of their final rate, so only the progress is shared.
        i, bases, finals = self.last_epoch + 1, self.base_lrs, self.final_lrs
        height = curve_of(_triangle, self.warmup_iters, self.total_iters)(i)
        if i <= self.warmup_iters or self.total_iters < self.warmup_iters:
            return [base * height for base in bases]
        if len(finals) < len(bases):  # a group that was added ends where the last one does
            finals = [*finals, *[finals[-1]] * len(bases)]
        progress = 1.0 - height
        pairs = zip(bases, finals, strict=False)
        return [base**height * final**progress for base, final in pairs]

    def _recipe_schedule(self) -> Schedule:
        levels = self.base_lrs[0], self.final_lrs[0]
        return _by_number_of_calls(
            _exponential(*levels, self.warmup_iters, self.total_iters), self.total_iters
        )

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        kept = super()._recipe_read(state)
        if _state.VERSION not in state:
            kept.pop("bases", None)  # the original's factors per step
        return kept


class NoamScheduler(_OneBased):
    """`factor * model_size^-0.5 * min(i^-0.5, i * warmup_iters^-1.5)`, in all groups.

    Args:
        optimizer: The optimizer. Its own rates are overwritten.
        model_size: The model's width.
        factor: A factor on the whole curve.
        warmup_iters: The updates over which the rate rises.
        last_epoch: The last position that was trained, or -1 for a new run.
        verbose: Ignored.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        model_size: float = 512,
        factor: float = 1,
        warmup_iters: float = 3000,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.model_size = units.positive("model_size", model_size)
        self.factor = units.not_negative("factor", factor)
        self.warmup_iters = length("warmup_iters", warmup_iters)
        self.verbose = verbose
        super().__init__(optimizer, last_epoch)

    def _get_closed_form_lr(self) -> list[float]:
        rates = curve_of(with_noam_warmup, noam, self.model_size, self.warmup_iters, self.factor)
        return [rates(max(self.last_epoch, 0))] * len(self.base_lrs)

    def _recipe_schedule(self) -> Schedule:
        return with_noam_warmup(noam, self.model_size, self.warmup_iters, self.factor)


class CosineWithWarmup(_OneBased):
    """A linear warmup, then `num_cycles` periods of a cosine between the initial rate and 0.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        total_iters: The run's updates, with the warmup. From there on the rate holds.
        warmup_iters: The updates over which the rate rises.
        num_cycles: The periods of the cosine. 0.5 is one fall.
        last_epoch: The last position that was trained, or -1 for a new run.
        verbose: Ignored.
    """

    _recipe_methods = (*_OneBased._recipe_methods, "lr_lambda")

    def __init__(
        self,
        optimizer: Optimizer,
        total_iters: float,
        warmup_iters: float,
        num_cycles: float = 0.5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_iters = positive_length("total_iters", total_iters)
        self.warmup_iters = length("warmup_iters", warmup_iters)
        self.num_cycles = units.number("num_cycles", num_cycles)
        self.verbose = verbose
        super().__init__(optimizer, last_epoch)

    def lr_lambda(self, iteration: int) -> float:
        """The factor on the initial rates.

        Args:
            iteration: The update, counted from 1.
        """
        return curve_of(*self._recipe_formula(1.0))(iteration)

    def _get_closed_form_lr(self) -> list[float]:
        factor = self.lr_lambda(self.last_epoch + 1)
        return [base * factor for base in self.base_lrs]

    def _recipe_formula(self, peak: float) -> Formula:
        return _curves.cosine, peak, self.warmup_iters, self.total_iters, self.num_cycles, 0

    def _recipe_schedule(self) -> Schedule:
        schedule = schedule_of(*self._recipe_formula(self.base_lrs[0]))
        return _by_number_of_calls(schedule, self.total_iters)


def _per_group(rates: Any, groups: int) -> list[float]:
    if isinstance(rates, str) or not isinstance(rates, Iterable) or getattr(rates, "ndim", 1) == 0:
        rates = [rates] * groups
    return [units.not_negative("final_lrs", rate) for rate in rates]


def _triangle(warmup: float, total: float) -> Schedule:
    """Linear from 0 up to 1 over the warmup, and back to 0 over the rest."""
    return warmup_then_decay(1.0, Warmup(warmup), total, lambda _, span: ramp(span, start=1, end=0))


def _exponential(peak: float, final: float, warmup: float, total: float) -> Schedule:
    def decay(start: int, span: int) -> Schedule:
        if peak and final:
            return ramp(span, start=peak, end=final, shape="exponential")
        return ramp(1, start=peak, end=0, shape="step")  # a factor of 0 gets there at once

    return warmup_then_decay(peak, Warmup(warmup), total, decay)


def _by_number_of_calls(schedule: Schedule, total: float) -> Schedule:
    """A schedule of `i`, which counts from 1, as one of the calls of `step()`."""
    return schedule.shift(1).until(math.ceil(total))
