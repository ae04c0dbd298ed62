"""The schedulers of audio captioning. They count from 1, so the first update's rate is above 0."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves, _state
from lrkit.compat._curves import Rise, curve, length, noam_family
from lrkit.compat._stepped import Stepped
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import noam
from lrkit.schedule.primitives import ramp

__all__ = ["CosineWithWarmup", "ExponentialDecayScheduler", "NoamScheduler"]


class _OneBased(Stepped):
    """The position is `_step_count`, which is always `last_epoch + 1`."""

    _recipe_methods: tuple[str, ...] = ("get_lr", "_get_closed_form_lr", "step")
    last_epoch = -1

    def step(self, epoch: int | None = None) -> None:
        """Move on by one update. `epoch` is ignored, as in the original."""
        super().step()

    def get_lr(self) -> list[float]:  # type: ignore[override]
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
        return super().state_dict() | {"_step_count": self._step_count}

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        count = units.whole("_step_count", _state.entry(state, "_step_count"), least=0)
        kept = {key: value for key, value in state.items() if key != "_step_count"}
        return super()._recipe_read(kept | {"last_epoch": count - 1})


class ExponentialDecayScheduler(_OneBased):
    """A linear warmup, then a geometric decay that reaches `final_lrs` at `total_iters`.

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
        self.total_iters = length("total_iters", total_iters, zero=False)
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
        # A group that was added ends where the last one does.
        finals = [*self.final_lrs, *self.final_lrs[-1:] * len(self.base_lrs)]
        return [
            curve(_exponential, base, final, self.warmup_iters, self.total_iters)(self._step_count)
            for base, final in zip(self.base_lrs, finals, strict=False)
        ]

    def _recipe_schedule(self) -> Schedule:
        levels = self.base_lrs[0], self.final_lrs[0]
        return _by_call(
            _exponential(*levels, self.warmup_iters, self.total_iters), self.total_iters
        )

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        kept = super()._recipe_read(state)
        if _state.VERSION not in state:
            kept.pop("bases", None)  # the original's factors per step
        return kept


class NoamScheduler(_OneBased):
    """`factor * model_size^-0.5 * min(i^-0.5, i * warmup_iters^-1.5)`, in all groups."""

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
        rates = curve(noam_family, noam, self.model_size, self.warmup_iters, self.factor)
        return [rates(max(self.last_epoch, 0))] * len(self.base_lrs)

    def _recipe_schedule(self) -> Schedule:
        return noam_family(noam, self.model_size, self.warmup_iters, self.factor)


class CosineWithWarmup(_OneBased):
    """A linear warmup, then `num_cycles` periods of a cosine between the initial rate and 0."""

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
        self.total_iters = length("total_iters", total_iters, zero=False)
        self.warmup_iters = length("warmup_iters", warmup_iters)
        self.num_cycles = units.number("num_cycles", num_cycles)
        self.verbose = verbose
        super().__init__(optimizer, last_epoch)

    def lr_lambda(self, iteration: int) -> float:
        """The factor on the initial rates at `iteration`, which counts from 1."""
        return curve(_curves.cosine, 1.0, *self._recipe_arguments())(iteration)

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self.lr_lambda(self._step_count) for base in self.base_lrs]

    def _recipe_arguments(self) -> tuple[float, Rise, float, float]:
        return 0, Rise(self.warmup_iters), self.total_iters, self.num_cycles

    def _recipe_schedule(self) -> Schedule:
        schedule = _curves.cosine(self.base_lrs[0], *self._recipe_arguments())
        return _by_call(schedule, self.total_iters)


def _per_group(rates: Any, groups: int) -> list[float]:
    if isinstance(rates, str) or not isinstance(rates, Iterable) or getattr(rates, "ndim", 1) == 0:
        rates = [rates] * groups
    return [units.not_negative("final_lrs", rate) for rate in rates]


def _exponential(peak: float, final: float, warmup: float, total: float) -> Schedule:
    def fall(start: int, span: int) -> Schedule:
        if peak and final:
            return ramp(span, start=peak, end=final, shape="exponential")
        return ramp(1, start=peak, end=0, shape="step")  # a factor of 0 gets there at once

    return _curves.rise_and_fall(peak, Rise(warmup), total, fall)


def _by_call(schedule: Schedule, total: float) -> Schedule:
    return schedule.shift(1).until(math.ceil(total))
