"""What kind of scheduler an object is, and how it is stepped. None of its code is run."""

from __future__ import annotations

import inspect
import numbers
from enum import Enum
from typing import Any

from .objects import attributes, class_names, members, optimizer_of

_METRIC_NAMES = ("metric", "metrics", "loss", "val_loss", "valid_loss", "score", "metric_value")
_CYCLIC_KINDS = {"CosineAnnealingWarmRestarts", "CyclicLR", "CyclicalScheduler"}
_PEAK_NAMES = ("max_lr", "max_lrs", "peak_lr")


class Takes(Enum):
    """What a scheduler's step needs to be told."""

    NOTHING = "nothing"
    POSITION = "position"
    METRIC = "metric"
    OPTIMIZER = "optimizer"  # as SpeechBrain's, which hold none
    ENGINE = "engine"  # as ignite's, which are called before the update


def is_lrkits(scheduler: Any) -> bool:
    """lrkit's own is a function of the position, and gives its coming rates without a step."""
    return hasattr(type(scheduler), "_coming_rates")


def is_timms(scheduler: Any) -> bool:
    return hasattr(type(scheduler), "step_update") and "t_in_epochs" in attributes(scheduler)


def step_method(scheduler: Any) -> str:
    """The name of the method that moves it. timm's have two, and one of them does nothing."""
    if is_timms(scheduler) and not scheduler.t_in_epochs:
        return "step_update"
    return "step" if hasattr(type(scheduler), "step") or not callable(scheduler) else "__call__"


def is_scheduler(value: Any) -> bool:
    """Whether it has a step(), or is called to set an optimizer's rate."""
    if isinstance(value, (type, range)) or inspect.isroutine(value):
        return False
    if step_method(value) != "__call__":
        return hasattr(value, "step")
    return optimizer_of(value) is not None or takes(value) is Takes.OPTIMIZER


def plateau_rule(scheduler: Any) -> dict[str, Any]:
    """The attributes of what follows the metric. timm's plateau scheduler wraps torch's."""
    own = attributes(scheduler)
    return attributes(own.get("lr_scheduler", scheduler)) if is_timms(scheduler) else own


def takes(scheduler: Any) -> Takes:
    step = getattr(scheduler, step_method(scheduler))
    for parameter in inspect.signature(step).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is not parameter.empty or is_variadic:
            continue
        if parameter.name in ("opt", "optim", "optimizer"):
            return Takes.OPTIMIZER
        if parameter.name == "engine":
            return Takes.ENGINE
        follows_a_metric = parameter.name in _METRIC_NAMES or "patience" in plateau_rule(scheduler)
        return Takes.METRIC if follows_a_metric else Takes.POSITION
    return Takes.NOTHING


def follows_a_metric(scheduler: Any) -> bool:
    """Also true of one that can be stepped with no metric, as in a warmup before its rule."""
    return takes(scheduler) is Takes.METRIC or "patience" in plateau_rule(scheduler)


def position_of(scheduler: Any) -> int:
    """How far it has been stepped, or 0 if it does not tell."""
    position = getattr(scheduler, "last_epoch", 0)
    return max(int(position), 0) if isinstance(position, numbers.Real) else 0  # type: ignore[call-overload]


def is_torchs_scheduler(value: Any) -> bool:
    return any(each.__module__ == "torch.optim.lr_scheduler" for each in type(value).__mro__)


def static_facts(scheduler: Any) -> dict[str, Any]:
    """The fields of its evidence that its class and its arguments settle."""
    parts = [scheduler, *filter(is_torchs_scheduler, members(scheduler))]
    kinds = {name for each in parts for name in class_names(each)}
    is_lrkit = is_lrkits(scheduler)
    stated = [attributes(each).get(name) for each in parts for name in _PEAK_NAMES]
    if "OneCycleLR" in kinds:
        stated = [group.get("max_lr") for group in optimizer_of(scheduler).param_groups]
    stated = [one for each in stated for one in (each if type(each) is list else [each])]
    peak = max((float(each) for each in stated if isinstance(each, numbers.Real)), default=None)
    # A subclass with a formula of its own may take its peak from anywhere.
    formulas = [getattr(type(each), "get_lr", type(each)) for each in parts]
    is_torchs = all(each.__module__ == "torch.optim.lr_scheduler" for each in formulas)
    mode = plateau_rule(scheduler).get("mode") if follows_a_metric(scheduler) else None
    return {
        "name": type(scheduler).__name__,
        "method": step_method(scheduler),
        "is_cyclic": is_lrkit or bool(kinds & _CYCLIC_KINDS),
        "rises_past_end": "CosineAnnealingLR" in class_names(parts[-1]),
        "own_peak": peak,
        "scales_base_rate": is_torchs and peak is None,
        "metric_mode": mode if mode in ("min", "max") else None,
    }
