"""The schedulers of Asteroid. `SinkPITBetaScheduler` imports Lightning on first use."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch.optim import Optimizer

from lrkit.compat import _state
from lrkit.compat._curves import curve, length, noam_family
from lrkit.compat._recipe import Recipe, derived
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
        self._recipe_first_rates = self._recipe_writer.rates()
        self.step_num = 0

    def step(self, metrics: Any = None, epoch: int | None = None) -> None:  # type: ignore[override]
        """Move on by one update. Both arguments are ignored."""
        self.step_num += 1
        self._recipe_writer.forget()  # a user's `_set_lr` may go around the writer
        self._set_lr(self._get_lr())

    def _get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} must override _get_lr().")

    def _set_lr(self, lr: float) -> None:
        self._recipe_writer.write(repeat(lr))

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    @derived
    def last_epoch(self) -> int:
        return self.step_num

    def as_tensor(self, start: int = 0, stop: int = 100_000) -> torch.Tensor:
        """The rates of `step_num = start + 1 ... stop`. The scheduler stays as it is."""
        start, stop = units.whole("start", start, least=0), units.whole("stop", stop, least=0)
        native = None if self._recipe_overridden() else self._recipe_schedule()
        if native:
            values = native.over()(np.arange(start + 1, stop + 1))
            return torch.tensor(values, dtype=torch.get_default_dtype())
        # A user's `_get_lr` may keep state, so it is shown every step on the way to `start`.
        first, twin, rates = min(start, self.step_num), self._recipe_twin(), []
        for step in range(first, stop):
            twin.step_num = step + 1
            rates.append(twin._get_lr())
        return torch.tensor(rates[start - first :])

    def plot(self, start: int = 0, stop: int = 100_000) -> None:
        """Draw `as_tensor(start, stop)` on pyplot's current axes, and show it."""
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
            self._recipe_writer.write(self._recipe_first_rates)
            return
        with suppress(NotImplementedError):  # a subclass may override `step` alone
            self._set_lr(self._get_lr())

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {**state, "step_num": units.whole("step_num", _state.entry(state, "step_num"), 0)}


_BaseScheduler = BaseScheduler


class _Native(BaseScheduler):
    """A scheduler with a native schedule. It writes the rate of step 1 at construction."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        self._recipe_start(_Native._get_lr(self))

    def _recipe_formula(self) -> tuple[Callable[..., Schedule], tuple[Any, ...]]:
        raise NotImplementedError

    def _get_lr(self) -> float:
        build, arguments = self._recipe_formula()
        return curve(build, *arguments)(max(self.step_num - 1, 0))

    def _recipe_write(self) -> None:
        self.step_num = max(self.step_num, 1)  # only ever on a twin
        super()._recipe_write()

    def _recipe_schedule(self) -> Schedule:
        build, arguments = self._recipe_formula()
        return build(*arguments).shift(-1)


class NoamScheduler(_Native):
    """`scale * d_model^-0.5 * min(i^-0.5, i * warmup_steps^-1.5)` at `i = step_num`."""

    _recipe_arguments = ("d_model", "warmup_steps", "scale")

    def __init__(
        self, optimizer: Optimizer, d_model: float, warmup_steps: float, scale: float = 1.0
    ) -> None:
        self.d_model = units.positive("d_model", d_model)
        self.warmup_steps = length("warmup_steps", warmup_steps)
        self.scale = units.not_negative("scale", scale)
        super().__init__(optimizer)

    def _recipe_formula(self) -> tuple[Callable[..., Schedule], tuple[Any, ...]]:
        return noam_family, (noam, self.d_model, self.warmup_steps, self.scale)


class DPTNetScheduler(_Native):
    """Noam up to and including `warmup_steps`, then `exp_max * exp_base^((epoch - 1) // 2)`."""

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

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if not self._recipe_overridden():
            self.epoch = self._recipe_epoch()

    def _recipe_epoch(self) -> int:
        return self.step_num // units.exact(self.steps_per_epoch)

    def _recipe_formula(self) -> tuple[Callable[..., Schedule], tuple[Any, ...]]:
        return _dptnet, tuple(getattr(self, name) for name in self._recipe_arguments)


def _dptnet(
    d_model: float, warmup: float, scale: float, epoch: float, level: float, factor: float
) -> Schedule:
    each = int(epoch) if epoch == int(epoch) else epoch  # the core finds 1.0 ambiguous
    preset = partial(dptnet, level=level, factor=factor, epoch=each)
    return noam_family(preset, d_model, warmup, scale)


def sinkpit_default_beta_schedule(epoch: int) -> float:
    """`min(1.02^epoch, 10)`"""
    return min(1.02 ** min(epoch, 1000), 10)  # far beyond the cap, the power would overflow


def __getattr__(name: str) -> Any:
    if name != "SinkPITBetaScheduler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("lrkit.compat._sinkpit").SinkPITBetaScheduler
