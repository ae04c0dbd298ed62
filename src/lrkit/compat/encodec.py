"""The warmup family of the EnCodec trainers.

It matches `scheduler.py` of ZhikangNiu/encodec-pytorch at 9147628.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch.optim import Optimizer

from lrkit.compat import _curves, _jumps, _state
from lrkit.compat._curves import (
    Formula,
    Ticks,
    Warmup,
    curve_of,
    length,
    positive_length,
    warmup_then_decay,
    warmup_then_hold,
)
from lrkit.compat._torch_style import TorchStyleRecipe
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import multistep, staircase
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

__all__ = [
    "WarmUpLR",
    "WarmupCosineLrScheduler",
    "WarmupExpLrScheduler",
    "WarmupLrScheduler",
    "WarmupPolyLrScheduler",
    "WarmupStepLrScheduler",
]

_FIXMATCH = (
    "In fixmatch-pytorch's class of this name the third argument is warmup_iter, and the curve "
    "is another."
)


class WarmUpLR(TorchStyleRecipe):
    """Linear from 0 to the initial rates over `iter_per_epoch * warmup_epoch`, then constant.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        iter_per_epoch: The updates of one epoch.
        warmup_epoch: The epochs of the warmup.
        last_epoch: The last position that was trained, or -1 for a new run.
    """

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
        """Each group's rate at the present position."""
        ratio = curve_of(_curves.constant, 1.0, self.total_iters)(max(self.last_epoch, 0))
        return [base * ratio for base in self.base_lrs]

    def _recipe_schedule(self) -> Schedule:
        return _curves.constant(self.base_lrs[0], self.total_iters)

    def _recipe_read(self, state: Mapping[str, Any]) -> dict[str, Any]:
        kept = super()._recipe_read(state)
        if _state.VERSION not in state:
            kept.pop("total_iters", None)  # it follows from the arguments, which the code gives
        return kept


class WarmupLrScheduler(TorchStyleRecipe):
    """A warmup from `warmup_ratio`, "exp" or "linear", and then a subclass's `get_main_ratio()`.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        warmup_iter: The updates of the warmup.
        warmup_ratio: The first rate, as a share of the peak.
        warmup: The warmup's shape: "exp" or "linear".
        last_epoch: The last position that was trained, or -1 for a new run.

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
            _warmup(1.0, self.warmup_iter, self.warmup_ratio, self.warmup)

    def get_lr(self) -> list[float]:  # type: ignore[override]
        """Each group's rate at the present position."""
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
        return curve_of(_warmup_ratio, self.warmup_iter, self.warmup_ratio, self.warmup)(position)

    def get_main_ratio(self) -> float:
        """The factor from `warmup_iter` on. Override it, and read `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must override get_main_ratio().")

    def _recipe_end(self) -> float:
        """The position from which the rate holds."""
        return math.inf


class _WithMainPhase(WarmupLrScheduler):
    """A member of the family whose main phase is a native schedule."""

    def _recipe_formula(self) -> Formula:
        """A function of the peak, the `Warmup` and further arguments, followed by those."""
        raise NotImplementedError

    def get_main_ratio(self) -> float:
        """The factor from `warmup_iter` on."""
        if self._recipe_end() < self.warmup_iter:
            return self.get_warmup_ratio()
        ratios = curve_of(_main_ratio, self.warmup_iter, *self._recipe_formula())
        return ratios(max(self.last_epoch, 0))

    def _recipe_schedule(self) -> Schedule:
        (build, *arguments), peak = self._recipe_formula(), self.base_lrs[0]
        warmup = _warmup(peak, self.warmup_iter, self.warmup_ratio, self.warmup)
        schedule: Schedule = build(peak, warmup, *arguments)
        return schedule


class WarmupPolyLrScheduler(_WithMainPhase):
    """After the warmup, `(1 - p)^power`, where the progress `p` reaches 1 at `max_iter`.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        power: 1 is a straight line, and more falls faster at first.
        max_iter: The run's updates, with the warmup. From there on the rate holds.
        warmup_iter: The updates of the warmup.
        warmup_ratio: The first rate, as a share of the peak.
        warmup: The warmup's shape: "exp" or "linear".
        last_epoch: The last position that was trained, or -1 for a new run.
    """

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
        self.max_iter = positive_length("max_iter", max_iter)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_end(self) -> float:
        return self.max_iter

    def _recipe_formula(self) -> Formula:
        return _poly, self.max_iter, self.power


class WarmupExpLrScheduler(_WithMainPhase):
    """After the warmup, a factor of `gamma` for each `interval`.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        gamma: The factor of each drop.
        interval: The updates from one drop to the next.
        warmup_iter: The updates of the warmup.
        warmup_ratio: The first rate, as a share of the peak.
        warmup: The warmup's shape: "exp" or "linear".
        last_epoch: The last position that was trained, or -1 for a new run.
    """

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
        self.interval = positive_length("interval", interval)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_formula(self) -> Formula:
        return _stairs, self.gamma, self.interval


class WarmupCosineLrScheduler(_WithMainPhase):
    """After the warmup, half a cosine that reaches `eta_ratio` at `max_iter`.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        max_iter: The run's updates, with the warmup. From there on the rate holds.
        eta_ratio: The final rate, as a share of the peak.
        warmup_iter: The updates of the warmup.
        warmup_ratio: The first rate, as a share of the peak.
        warmup: The warmup's shape: "exp" or "linear".
        last_epoch: The last position that was trained, or -1 for a new run.
        legacy_phase: Follow the original's curve, whose cosine counts from the start of the
            warmup: it drops when the warmup ends, reaches its low early and rises again.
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
        self.max_iter = positive_length("max_iter", max_iter)
        self.eta_ratio = _curves.final_share("eta_ratio", eta_ratio, _FIXMATCH)
        if legacy_phase not in (True, False):
            raise ScheduleError(f"legacy_phase={shown(legacy_phase)} must be True or False.")
        self.legacy_phase = bool(legacy_phase)
        super().__init__(optimizer, warmup_iter, warmup_ratio, warmup, last_epoch)

    def _recipe_end(self) -> float:
        return self.max_iter

    def _recipe_formula(self) -> Formula:
        if self.legacy_phase:
            return _legacy_cosine, self.max_iter, self.eta_ratio
        return _cosine, self.max_iter, self.eta_ratio

    def _recipe_jump_advice(self, saved: list[float], edits: Mapping[str, Any]) -> str:
        # An original's state does not say which cosine it ran, but its rate does.
        legacy = self._recipe_trial_copy()
        legacy.legacy_phase = True
        if not self.legacy_phase and not _jumps.first_jump(saved, legacy._recipe_rewritten()):
            return (
                "The checkpoint was trained on the original's cosine, which counts from the start "
                "of the warmup and not from its end. To finish on it, pass legacy_phase=True."
            )
        return super()._recipe_jump_advice(saved, edits)


class WarmupStepLrScheduler(_WithMainPhase):
    """A factor of `gamma` at each of the `milestones`, which count from the end of warmup.

    Args:
        optimizer: The optimizer. Each group's rate is its peak.
        milestones: The updates at which the rate drops, in any order.
        gamma: The factor of each drop.
        warmup_iter: The updates of the warmup.
        warmup_ratio: The first rate, as a share of the peak.
        warmup: The warmup's shape: "exp" or "linear".
        last_epoch: The last position that was trained, or -1 for a new run.
    """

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
        curve_of(_main_ratio, self.warmup_iter, *self._recipe_formula())  # refuses a bad milestone

    def _recipe_formula(self) -> Formula:
        return _drops, tuple(self.milestones), self.gamma


def _warmup(peak: float, updates: float, ratio: float, shape: str) -> Warmup:
    if shape == "exp":
        return Warmup(updates, ratio * peak, "exponential")
    if updates and shape != "linear":
        raise ScheduleError(f'warmup={shown(shape)} is no shape. Write "exp" or "linear".')
    return Warmup(updates, ratio * peak, "linear")


def _warmup_ratio(updates: float, ratio: float, shape: str) -> Schedule:
    return warmup_then_hold(1.0, _warmup(1.0, updates, ratio, shape))


def _main_ratio(warmup: float, build: Callable[..., Schedule], *arguments: Any) -> Schedule:
    """The main phase alone. During the warmup it is 1."""
    return build(1.0, Warmup(warmup, start=1.0), *arguments)


def _poly(peak: float, warmup: Warmup, total: float, power: float) -> Schedule:
    def decay(start: int, span: int) -> Schedule:
        if not power:
            return hold(span, level=peak)
        return ramp(span, start=peak, end=0, shape="polynomial", power=power)

    return warmup_then_decay(peak, warmup, total, decay)


def _cosine(peak: float, warmup: Warmup, total: float, ratio: float) -> Schedule:
    return warmup_then_decay(peak, warmup, total, _curves.cosine_decay(peak, peak * ratio))


def _legacy_cosine(peak: float, warmup: Warmup, total: float, ratio: float) -> Schedule:
    def decay(start: int, span: int) -> Schedule:
        if start > span:
            return wave(peak, peak * ratio, span).shift(start).until(span)
        # Usually one fall and one rise cover the run, and they are quicker to evaluate.
        fall = ramp(span, start=peak, end=peak * ratio, shape="cosine")
        return chain(fall, ramp(span, end=peak, shape="cosine")).shift(start).until(span)

    return warmup_then_decay(peak, warmup, total, decay)


def _stairs(peak: float, warmup: Warmup, gamma: float, interval: float) -> Schedule:
    ticks = Ticks(warmup.length, interval)
    stairs = staircase(every=ticks.count(interval), factor=gamma)
    delayed = stairs.shift(-ticks.count(warmup.length))
    return warmup_then_hold(peak, warmup) * ticks.to_updates(delayed)


def _drops(peak: float, warmup: Warmup, milestones: Sequence[float], gamma: float) -> Schedule:
    start = units.exact(warmup.length)
    positions = sorted(math.ceil(start + units.exact(max(each, 0))) for each in milestones)
    return warmup_then_hold(peak, warmup) * multistep(milestones=positions, factor=gamma)
