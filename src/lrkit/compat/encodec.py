"""The warmup family of the EnCodec trainers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves, _state
from lrkit.compat._curves import Clock, Rise, curve, length, rise_and_fall
from lrkit.compat._stepped import Stepped
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import multistep, staircase
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import hold, ramp

__all__ = [
    "WarmUpLR",
    "WarmupCosineLrScheduler",
    "WarmupExpLrScheduler",
    "WarmupLrScheduler",
    "WarmupPolyLrScheduler",
    "WarmupStepLrScheduler",
]

# A function of the peak, the rise and further arguments, and those arguments.
Formula = tuple[Callable[..., Schedule], tuple[Any, ...]]


class WarmUpLR(Stepped):
    """Linear from 0 to the initial rates over `iter_per_epoch * warmup_epoch`, then constant."""

    _recipe_methods = ("get_lr", "step")

    def __init__(
        self, optimizer: Optimizer, iter_per_epoch: float, warmup_epoch: float, last_epoch: int = -1
    ) -> None:
        self.iter_per_epoch = length("iter_per_epoch", iter_per_epoch)
        self.warmup_epoch = length("warmup_epoch", warmup_epoch)
        total = self.iter_per_epoch * self.warmup_epoch
        self.total_iters = length("iter_per_epoch * warmup_epoch", total)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:  # type: ignore[override]
        ratio = curve(_curves.warmup, 1.0, Rise(self.total_iters))(max(self.last_epoch, 0))
        return [base * ratio for base in self.base_lrs]

    def _recipe_schedule(self) -> Schedule:
        return _curves.warmup(self.base_lrs[0], Rise(self.total_iters))

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        kept = super()._recipe_read(state)
        if _state.VERSION not in state:
            kept.pop("total_iters", None)  # it follows from the arguments, which the code gives
        return kept


class WarmupLrScheduler(Stepped):
    """A warmup from `warmup_ratio`, "exp" or "linear", and then a subclass's `get_main_ratio()`.

    >>> import torch
    >>> class Inverse(WarmupLrScheduler):
    ...     def get_main_ratio(self):
    ...         return self.warmup_iter / self.last_epoch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> Inverse(optimizer, warmup_iter=2, warmup_ratio=0.25).schedule.over()([0, 1, 2, 4])
    array([0.25, 0.5 , 1.  , 0.5 ])
    """

    _recipe_methods = ("get_lr", "get_lr_ratio", "get_warmup_ratio", "get_main_ratio", "step")

    def __init__(
        self,
        optimizer: Optimizer,
        warmup_iter: float = 500,
        warmup_ratio: float = 5e-4,
        warmup: str = "exp",
        last_epoch: int = -1,
    ) -> None:
        self.warmup_iter = length("warmup_iter", warmup_iter)
        self.warmup_ratio = units.not_negative("warmup_ratio", warmup_ratio)
        self.warmup = warmup
        super().__init__(optimizer, last_epoch)

    def _recipe_check(self) -> None:
        # A subclass may have a warmup of its own, under a name of its own.
        if type(self).get_warmup_ratio is WarmupLrScheduler.get_warmup_ratio:
            self._recipe_rise(1.0)

    def get_lr(self) -> list[float]:  # type: ignore[override]
        ratio = self.get_lr_ratio()
        return [ratio * base for base in self.base_lrs]

    def get_lr_ratio(self) -> float:
        """The factor on the initial rates at `last_epoch`."""
        if self.last_epoch < self.warmup_iter:
            return self.get_warmup_ratio()
        return self.get_main_ratio()

    def get_warmup_ratio(self) -> float:
        """The factor below `warmup_iter`."""
        position = min(max(self.last_epoch, 0), self._recipe_end())
        return curve(_curves.warmup, 1.0, self._recipe_rise(1.0))(position)

    def get_main_ratio(self) -> float:
        """The factor from `warmup_iter` on. Override it, and read `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must override get_main_ratio().")

    def _recipe_end(self) -> float:
        """The position from which the rate holds."""
        return math.inf

    def _recipe_rise(self, peak: float) -> Rise:
        if self.warmup_iter and self.warmup not in ("exp", "linear"):
            raise ScheduleError(
                f'warmup={shown(self.warmup)} is no shape. Write "exp" or "linear".'
            )
        shape = "exponential" if self.warmup == "exp" else "linear"
        return Rise(self.warmup_iter, self.warmup_ratio * peak, shape)


class _Native(WarmupLrScheduler):
    """A member of the family whose main phase is a native schedule."""

    def _recipe_formula(self) -> Formula:
        raise NotImplementedError

    def get_main_ratio(self) -> float:
        if self._recipe_end() < self.warmup_iter:
            return self.get_warmup_ratio()
        build, arguments = self._recipe_formula()
        flat = Rise(self.warmup_iter, start=1.0)
        return curve(build, 1.0, flat, *arguments)(max(self.last_epoch, 0))

    def _recipe_schedule(self) -> Schedule:
        (build, arguments), peak = self._recipe_formula(), self.base_lrs[0]
        return build(peak, self._recipe_rise(peak), *arguments)


class WarmupPolyLrScheduler(_Native):
    """After the warmup, `(1 - p)^power`, where the progress `p` reaches 1 at `max_iter`."""

    def __init__(
        self,
        optimizer: Optimizer,
        power: float,
        max_iter: float,
        warmup_iter: float = 500,
        warmup_ratio: float = 5e-4,
        warmup: str = "exp",
        last_epoch: int = -1,
    ) -> None:
        self.power = units.not_negative("power", power)
        self.max_iter = length("max_iter", max_iter, zero=False)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_end(self) -> float:
        return self.max_iter

    def _recipe_formula(self) -> Formula:
        return _poly, (self.max_iter, self.power)


class WarmupExpLrScheduler(_Native):
    """After the warmup, a factor of `gamma` for each `interval`."""

    def __init__(
        self,
        optimizer: Optimizer,
        gamma: float,
        interval: float = 1,
        warmup_iter: float = 500,
        warmup_ratio: float = 5e-4,
        warmup: str = "exp",
        last_epoch: int = -1,
    ) -> None:
        self.gamma = units.not_negative("gamma", gamma)
        self.interval = length("interval", interval, zero=False)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_formula(self) -> Formula:
        return _stairs, (self.gamma, self.interval)


class WarmupCosineLrScheduler(_Native):
    """After the warmup, half a cosine that reaches `eta_ratio` at `max_iter`.

    `legacy_phase=True` gives the original's curve, whose cosine counts from the start of warmup:
    it drops when the warmup ends, bottoms out early and rises again.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_iter: float,
        eta_ratio: float = 0,
        warmup_iter: float = 500,
        warmup_ratio: float = 5e-4,
        warmup: str = "exp",
        last_epoch: int = -1,
        *,
        legacy_phase: bool = False,
    ) -> None:
        self.max_iter = length("max_iter", max_iter, zero=False)
        self.eta_ratio = units.not_negative("eta_ratio", eta_ratio)
        if legacy_phase not in (True, False):
            raise ScheduleError(f"legacy_phase={shown(legacy_phase)} must be True or False.")
        self.legacy_phase = bool(legacy_phase)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_end(self) -> float:
        return self.max_iter

    def _recipe_formula(self) -> Formula:
        return _legacy_cosine if self.legacy_phase else _cosine, (self.max_iter, self.eta_ratio)


class WarmupStepLrScheduler(_Native):
    """A factor of `gamma` at each of the `milestones`, which count from the end of warmup."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Sequence[float],
        gamma: float = 0.1,
        warmup_iter: float = 500,
        warmup_ratio: float = 5e-4,
        warmup: str = "exp",
        last_epoch: int = -1,
    ) -> None:
        if isinstance(milestones, str) or not isinstance(milestones, Iterable):
            raise ScheduleError(
                f"milestones={shown(milestones)} is not a list. Write one such as [3000, 6000]."
            )
        self.milestones = [units.number("milestones", each) for each in milestones]
        self.gamma = units.not_negative("gamma", gamma)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_check(self) -> None:
        super()._recipe_check()
        curve(_drops, 1.0, Rise(self.warmup_iter), tuple(self.milestones), self.gamma)

    def _recipe_formula(self) -> Formula:
        return _drops, (tuple(self.milestones), self.gamma)


def _poly(peak: float, rise: Rise, total: float, power: float) -> Schedule:
    def fall(start: int, span: int) -> Schedule:
        if not power:
            return hold(span, level=peak)
        return ramp(span, start=peak, end=0, shape="polynomial", power=power)

    return rise_and_fall(peak, rise, total, fall)


def _cosine(peak: float, rise: Rise, total: float, ratio: float) -> Schedule:
    return _curves.cosine(peak, peak * ratio, rise, total)


def _legacy_cosine(peak: float, rise: Rise, total: float, ratio: float) -> Schedule:
    def fall(start: int, span: int) -> Schedule:
        return wave(peak, peak * ratio, span).shift(start).until(span)

    return rise_and_fall(peak, rise, total, fall)


def _stairs(peak: float, rise: Rise, gamma: float, interval: float) -> Schedule:
    clock = Clock(rise.length, interval)
    stairs = staircase(every=clock(interval), factor=gamma).shift(-clock(rise.length))
    return _curves.warmup(peak, rise) * clock.in_updates(stairs)


def _drops(peak: float, rise: Rise, milestones: Sequence[float], gamma: float) -> Schedule:
    start = units.exact(rise.length)
    positions = sorted(math.ceil(start + units.exact(max(each, 0))) for each in milestones)
    return _curves.warmup(peak, rise) * multistep(milestones=positions, factor=gamma)
