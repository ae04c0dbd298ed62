"""Reduce on plateau: the rule, and the history that it keeps."""

import math
from dataclasses import dataclass, replace
from typing import Any

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.curve import Curve


@dataclass(frozen=True)
class History:
    """What the metric has done so far. The curve is multiplied by `factor`."""

    factor: float = 1.0
    best: float | None = None
    bad: int = 0  # observations in a row with no improvement
    cooldown: int = 0  # observations still to ignore


@dataclass(frozen=True, kw_only=True)
class Plateau:
    """Multiply the rate by `factor` after more than `patience` observations with no improvement.

    The arguments and defaults are those of torch's `ReduceLROnPlateau`. `min_lr` and `eps` are
    measured on the curve as it stands, so that the groups keep their ratios.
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
        for name in ("patience", "cooldown"):
            object.__setattr__(self, name, units.whole(name, getattr(self, name), least=0))
        for name in ("factor", "threshold", "min_lr", "eps"):
            object.__setattr__(self, name, units.not_negative(name, getattr(self, name)))
        if not 0 < self.factor < 1:
            raise ScheduleError(f"factor={self.factor} must lie between 0 and 1, such as 0.5.")
        for name, choices in ("mode", ("min", "max")), ("threshold_mode", ("rel", "abs")):
            if (value := getattr(self, name)) not in choices:
                raise ScheduleError(f"{name}={shown(value)} must be one of {', '.join(choices)}.")


def as_metric(metric: Any) -> float:
    """A number of any library. Unlike an argument, it may be NaN or infinite."""
    try:
        return float(metric.item() if hasattr(metric, "item") else metric)
    except (TypeError, ValueError, RuntimeError):
        raise ScheduleError(f"metric={shown(metric)} is not a number. Pass one.") from None


def after(plateau: Plateau, history: History, metric: float, rate: float) -> History:
    """The history once `metric` has been observed, where the curve stands at `rate`."""
    if _improves(plateau, metric, history.best):
        history = replace(history, best=metric, bad=0)
    else:
        history = replace(history, bad=history.bad + 1)
    if history.cooldown:
        return replace(history, bad=0, cooldown=history.cooldown - 1)
    if history.bad <= plateau.patience:
        return history
    lower = max(history.factor * plateau.factor, plateau.min_lr / rate if rate else 0)
    factor = lower if (history.factor - lower) * rate > plateau.eps else history.factor
    return replace(history, factor=factor, bad=0, cooldown=plateau.cooldown)


def _improves(plateau: Plateau, metric: float, best: float | None) -> bool:
    if not math.isfinite(metric) or best is None:
        return math.isfinite(metric)
    margin = plateau.threshold * (best if plateau.threshold_mode == "rel" else 1)
    return metric < best - margin if plateau.mode == "min" else metric > best + margin


def warming_up(curve: Curve, position: int) -> bool:
    """Whether the curve is rising, or has done nothing yet but wait for a rise."""
    for phase in curve.phases:
        if "rise" not in phase.name and phase.name != "hold":
            break
        if "rise" in phase.name and position < (phase.stop or math.inf):
            return True
    return curve(position + 1) > curve(position)
