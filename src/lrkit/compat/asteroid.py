"""The schedulers of Asteroid: `engine/schedulers.py` of asteroid-team/asteroid at 92c8d83.

`SinkPITBetaScheduler` imports Lightning on first use.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch.optim import Optimizer

from lrkit.compat import _state
from lrkit.compat._beta import sinkpit_default_beta_schedule
from lrkit.compat._curves import Formula, curve_of, length, schedule_of, with_noam_warmup
from lrkit.compat._recipe import Recipe, replaceable_property
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import dptnet, noam

if TYPE_CHECKING:
    from lrkit.compat._sinkpit import SinkPITBetaScheduler

__all__ = [
    "BaseScheduler",
    "DPTNetScheduler",
    "NoamScheduler",
    "SinkPITBetaScheduler",
    "sinkpit_default_beta_schedule",
]


class BaseScheduler(Recipe):
    """Override `_get_lr`, which reads `step_num`, and perhaps `_set_lr`.

    Args:
        optimizer: The optimizer. Its own rates apply until the first `step()`.

    >>> class Inverse(BaseScheduler):
    ...     def _get_lr(self):
    ...         return 1 / self.step_num
    >>> Inverse(torch.optim.SGD([torch.zeros(1)], lr=0.1)).as_tensor(stop=2)
    tensor([1.0000, 0.5000])
    """

    _recipe_methods = ("_get_lr", "_set_lr", "step")
    # Any other attribute is a user's own, and comes back from a state.
    _recipe_arguments: ClassVar[tuple[str, ...]] = ()

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer, self._recipe_arguments)
        self._recipe_first_rates = self._recipe_writer().rates()
        self.step_num = 0

    def step(self, metrics: Any = None, epoch: int | None = None) -> None:  # type: ignore[override]
        """Move on by one update, and write the rate.

        Args:
            metrics: Ignored.
            epoch: Ignored.
        """
        self.step_num += 1
        self._recipe_writer().forget_loads()  # a user's `_set_lr` may write to the groups itself
        self._set_lr(self._get_lr())

    def _get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} must override _get_lr().")

    def _set_lr(self, lr: float) -> None:
        self._recipe_writer().write_to_all(lr)

    def zero_grad(self) -> None:
        """Call the optimizer's `zero_grad()`."""
        self.optimizer.zero_grad()

    @replaceable_property
    def last_epoch(self) -> int:
        """`step_num`, under torch's name."""
        return self.step_num

    def as_tensor(self, start: int = 0, stop: int = 100_000) -> torch.Tensor:
        """The rates of `step_num = start + 1 ... stop`. The scheduler stays as it is.

        Args:
            start: How many steps to leave out at the beginning.
            stop: The last step.
        """
        start, stop = units.whole("start", start, least=0), units.whole("stop", stop, least=0)
        if not self._recipe_overridden() and (native := self._recipe_schedule()):
            values = native.over()(np.arange(start + 1, stop + 1))
            return torch.tensor(values, dtype=torch.get_default_dtype())
        # A user's `_get_lr` may keep state, so it is shown every step on the way to `start`.
        first, trial, rates = min(start, self.step_num), self._recipe_trial_copy(), []
        for step in range(first, stop):
            trial.step_num = step + 1
            rates.append(trial._get_lr())
        return torch.tensor(rates[start - first :])

    def plot(self, start: int = 0, stop: int = 100_000) -> None:
        """Draw `as_tensor(start, stop)` on pyplot's current axes, and show it.

        Args:
            start: How many steps to leave out at the beginning.
            stop: The last step.
        """
        import matplotlib.pyplot as plt

        rates = self.as_tensor(start=start, stop=stop)
        plt.plot(range(int(start) + 1, int(start) + 1 + len(rates)), rates.numpy())
        plt.xlabel("step")
        plt.title("learning rate")
        plt.show()

    def _recipe_seek(self, calls: int) -> None:
        self.step_num = calls

    def _recipe_write(self) -> None:
        if not self.step_num:  # until the first step, the optimizer's own rates apply
            self._recipe_writer().write(self._recipe_first_rates)
            return
        with suppress(NotImplementedError):  # a subclass may override `step` alone
            self._set_lr(self._get_lr())

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {**state, "step_num": units.whole("step_num", _state.entry(state, "step_num"), 0)}


_BaseScheduler = BaseScheduler


class _WithFormula(BaseScheduler):
    """A scheduler with a native schedule. It writes the rate of step 1 at construction."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        self._recipe_write_first(_WithFormula._get_lr(self))

    def _recipe_formula(self) -> Formula:
        """The curve whose position 0 is `step_num = 1`."""
        raise NotImplementedError

    def _get_lr(self) -> float:
        return curve_of(*self._recipe_formula())(max(self.step_num - 1, 0))

    def _recipe_write(self) -> None:
        self.step_num = max(self.step_num, 1)  # this only runs on a trial copy
        super()._recipe_write()

    def _recipe_schedule(self) -> Schedule:
        return schedule_of(*self._recipe_formula()).shift(-1)

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        kept = super()._recipe_read(state)
        if _state.VERSION not in state and kept["step_num"] and not self._recipe_overridden():
            # The original saves no rate, but its attributes give it.
            saved = self._recipe_trial_copy()
            vars(saved).update(_state.saved(kept))
            with suppress(TypeError, ValueError):  # arguments that have no curve give no rate
                kept["_last_lr"] = [saved._recipe_original_rate()]
        return kept

    def _recipe_original_rate(self) -> float:
        """The rate that the original had written when its attributes were these."""
        return _WithFormula._get_lr(self)


class NoamScheduler(_WithFormula):
    """`scale * d_model^-0.5 * min(i^-0.5, i * warmup_steps^-1.5)` at `i = step_num`.

    Args:
        optimizer: The optimizer. Its own rates are overwritten.
        d_model: The model's width.
        warmup_steps: The updates over which the rate rises.
        scale: A factor on the whole curve.
    """

    _recipe_arguments = ("d_model", "warmup_steps", "scale")

    def __init__(
        self, optimizer: Optimizer, d_model: float, warmup_steps: float, scale: float = 1.0
    ) -> None:
        self.d_model = units.positive("d_model", d_model)
        self.warmup_steps = length("warmup_steps", warmup_steps)
        self.scale = units.not_negative("scale", scale)
        super().__init__(optimizer)

    def _recipe_formula(self) -> Formula:
        return with_noam_warmup, noam, self.d_model, self.warmup_steps, self.scale


class DPTNetScheduler(_WithFormula):
    """Noam up to and including `warmup_steps`, then `exp_max * exp_base^((epoch - 1) // 2)`.

    Args:
        optimizer: The optimizer. Its own rates are overwritten.
        steps_per_epoch: The updates of one epoch: `len(train_loader)`, with no accumulation.
        d_model: The model's width.
        warmup_steps: The updates over which the rate rises.
        noam_scale: A factor on the warmup.
        exp_max: The rate in epochs 1 and 2, counted from 0.
        exp_base: The factor by which the rate falls every two epochs.
    """

    _recipe_arguments = (
        *("d_model", "warmup_steps", "noam_scale"),
        *("steps_per_epoch", "exp_max", "exp_base"),
    )

    def __init__(
        self,
        optimizer: Optimizer,
        steps_per_epoch: float,
        d_model: float,
        warmup_steps: float = 4000,
        noam_scale: float = 1.0,
        exp_max: float = 0.0004,
        exp_base: float = 0.98,
    ) -> None:
        self.steps_per_epoch = length("steps_per_epoch", steps_per_epoch)
        if self.steps_per_epoch < 1:
            raise ScheduleError(
                f"steps_per_epoch={self.steps_per_epoch} is below 1. Give the updates of one epoch."
            )
        self.d_model = units.positive("d_model", d_model)
        self.warmup_steps = length("warmup_steps", warmup_steps)
        self.noam_scale = units.not_negative("noam_scale", noam_scale)
        self.exp_max = units.not_negative("exp_max", exp_max)
        self.exp_base = units.positive("exp_base", exp_base)
        self.epoch = 0
        super().__init__(optimizer)

    def _get_lr(self) -> float:
        self.epoch = self._recipe_epoch()
        return super()._get_lr()

    def _recipe_epoch(self) -> int:
        updates, epochs = _as_ratio(self.steps_per_epoch)
        return self.step_num * epochs // updates

    def _recipe_formula(self) -> Formula:
        warmup = self.d_model, self.warmup_steps, self.noam_scale
        return _dptnet, *warmup, self.steps_per_epoch, self.exp_max, self.exp_base

    def _recipe_resume(self, state: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
        super()._recipe_resume(state, edits)
        if not self._recipe_overridden():
            self.epoch = self._recipe_epoch()

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        if _state.VERSION in state or "epoch" in state or self._recipe_overridden():
            return super()._recipe_read(state)
        return BaseScheduler._recipe_read(self, state)  # with no epoch, the rate is not known

    def _recipe_original_rate(self) -> float:
        if self.step_num <= self.warmup_steps:
            return super()._recipe_original_rate()
        # The original keeps its own count of epochs, which its `plot()` advances too.
        return float(self.exp_max * self.exp_base ** ((self.epoch - 1) // 2))


@lru_cache
def _as_ratio(steps_per_epoch: float) -> tuple[int, int]:
    return units.exact(steps_per_epoch).as_integer_ratio()


def _dptnet(
    d_model: float, warmup: float, scale: float, epoch: float, level: float, factor: float
) -> Schedule:
    if epoch == int(epoch):
        epoch = int(epoch)  # as a length, the float 1.0 could also mean the whole run
    preset = partial(dptnet, level=level, factor=factor, epoch=epoch)
    return with_noam_warmup(preset, d_model, warmup, scale)


def __getattr__(name: str) -> Any:
    if name != "SinkPITBetaScheduler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("lrkit.compat._sinkpit").SinkPITBetaScheduler
