"""Reduce on plateau: the rule, and what follows from each metric."""

from __future__ import annotations

import math
from dataclasses import FrozenInstanceError, dataclass, fields
from typing import TYPE_CHECKING, Any

from lrkit import legacy
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.curve import Curve, warmup_end
from lrkit.schedule.inspect import PRECISION

if TYPE_CHECKING:  # a rule is made without the stored state's library
    from lrkit.stored.state import PlateauState

__getattr__ = legacy.moved_from(__name__)

# A metric goes steadily the wrong way if it is the worst yet so many times, and half the time.
_WORSE_METRICS = 3


@dataclass(kw_only=True, unsafe_hash=True)
class Plateau:
    """A rule that cuts the rate when a metric stops improving.

    The arguments and defaults are those of torch's `ReduceLROnPlateau`.

    Args:
        patience: How many observations in a row may show no improvement. The next one cuts.
        factor: What each cut multiplies the rate by.
        mode: "min" if a lower metric is better, or "max".
        threshold: The least change that counts as an improvement.
        threshold_mode: "rel" if that is a share of the best metric's size, or "abs".
        cooldown: How many observations to ignore after a cut.
        min_lr: The lowest rate that a cut may leave in the largest group. The other groups keep
            their ratios to it.
        eps: A cut that would change the rate by less than this is not made.
    """

    patience: int = 10
    factor: float = 0.1
    mode: str = "min"
    threshold: float = 1e-4
    threshold_mode: str = "rel"
    cooldown: int = 0
    min_lr: float = 0.0
    eps: float = 1e-8

    def __post_init__(self) -> None:
        vars(self).update(
            patience=units.whole("patience", self.patience, least=0),
            factor=units.not_negative("factor", self.factor),
            mode=_one_of("mode", self.mode, ("min", "max")),
            threshold=units.not_negative("threshold", self.threshold),
            threshold_mode=_one_of("threshold_mode", self.threshold_mode, ("rel", "abs")),
            cooldown=units.whole("cooldown", self.cooldown, least=0),
            min_lr=units.not_negative("min_lr", self.min_lr),
            eps=units.not_negative("eps", self.eps),
        )
        if not 0 < self.factor < 1:
            raise ScheduleError(f"factor={self.factor} must lie between 0 and 1, such as 0.5.")

    def __setattr__(self, name: str, value: object) -> None:
        # Not `frozen=True`: Lightning's loggers write each field of a hyperparameter back.
        is_field = any(each.name == name for each in fields(self))
        if not is_field or (name in vars(self) and vars(self)[name] != value):
            raise FrozenInstanceError("A plateau rule is immutable. Make a new one.")
        vars(self).setdefault(name, value)


def _one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ScheduleError(f"{name}={shown(value)} must be one of {', '.join(choices)}.")
    return value


def as_metric(metric: Any) -> float:
    """A number of any library. Unlike an argument, it may be NaN or infinite."""
    try:
        return float(metric.item() if hasattr(metric, "item") else metric)
    except (TypeError, ValueError, RuntimeError):
        raise ScheduleError(f"metric={shown(metric)} is not a number. Pass one.") from None


def after_metric(plateau: Plateau, seen: PlateauState, metric: float, rate: float) -> PlateauState:
    """The rule's state once `metric` has been observed, where the curve stands at `rate`."""
    if _improves(plateau, metric, seen.best):
        seen = seen.but(best=metric, bad=0)
    else:
        seen = seen.but(bad=seen.bad + 1)
    if seen.cooldown:
        return seen.but(bad=0, cooldown=seen.cooldown - 1)
    if seen.bad <= plateau.patience:
        return seen
    factor = seen.factor * plateau.factor
    if rate:
        factor = max(factor, plateau.min_lr / rate)
    if (seen.factor - factor) * rate <= plateau.eps:
        factor = seen.factor
    return seen.but(factor=factor, bad=0, cooldown=plateau.cooldown)


def _improves(plateau: Plateau, metric: float, best: float | None) -> bool:
    if not math.isfinite(metric):
        return False
    if best is None:
        return True
    margin = plateau.threshold
    if plateau.threshold_mode == "rel":
        margin *= abs(best)  # torch leaves the sign in, and takes a flat negative metric for better
    if plateau.mode == "min":
        return metric < best - margin
    return metric > best + margin


class MetricTrend:
    """Notices a rule that cuts while its metric has only gone the wrong way since the first.

    The rule may have it backwards, or the model may overfit from the start. Nothing tells the two
    apart, so this is worth a warning, but is no fault of the run.
    """

    def __init__(self) -> None:
        self._worst: float | None = None  # None once a metric has been better than the first
        self._metrics = self._worse_metrics = 0

    def warning(
        self, rule: Plateau, before: PlateauState, after: PlateauState, metric: float
    ) -> str | None:
        """Note a metric, which has taken the rule from `before` to `after`."""
        if after.best != before.best:
            self._worst = metric if before.best is None else None
            self._metrics = self._worse_metrics = 0
        if self._worst is None or not math.isfinite(metric):
            return None
        worst = (max if rule.mode == "min" else min)(self._worst, metric)
        self._metrics += 1
        self._worse_metrics += worst != self._worst
        self._worst = worst
        is_steady = self._worse_metrics >= max(_WORSE_METRICS, self._metrics / 2)
        if after.factor == before.factor or not is_steady:
            return None
        better, other = ("higher", "max") if rule.mode == "min" else ("lower", "min")
        return (
            f"The plateau rule has cut the rate: its first metric, {after.best:g}, is still the "
            f'best under mode="{rule.mode}", and the latest is {metric:g}. If {better} is better, '
            f'pass mode="{other}". Otherwise the rule is right, and the model has only got worse.'
        )


def warming_up(curve: Curve, position: int) -> bool:
    """Whether the curve is rising, or has done nothing yet but wait for a rise."""
    return position < warmup_end(curve) or curve(position + 1) > curve(position)


def factor_of_cuts(plateau: Plateau, ratio: float) -> float | None:
    """The factor of the cuts that leave about `ratio` of the rate, or None if no cuts can."""
    if not 0 < ratio < 1:
        return None
    factor = 1.0
    for _ in range(round(math.log(ratio, plateau.factor))):
        factor *= plateau.factor  # one at a time, to round as the run did
    if math.isclose(factor, ratio, rel_tol=PRECISION):
        return factor
    if plateau.min_lr:  # the last cut stopped at the floor, which can leave any share
        return ratio
    return None
