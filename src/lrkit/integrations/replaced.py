"""An optimizer that was built with one of torch's schedulers, which lrkit replaces."""

from __future__ import annotations

from typing import Any

from lrkit.training.wrappers import has_torch_scheduler, members

_CYCLED_MOMENTUM = ("base_momentum", "max_momentum")


def undo_unused_scheduler(optimizer: Any) -> None:
    """Give an optimizer that never stepped its peaks back.

    The constructor of torch's schedulers writes their first values into the groups. Those would
    be taken for the traces of an earlier run, and the start of a cycle for its peak.
    """
    everyone = [optimizer, *members(optimizer)]
    has_stepped = any(
        getattr(each, "_opt_called", False) or any(getattr(each, "state", {}).values())
        for each in everyone
    )
    if has_stepped or not has_torch_scheduler(optimizer):
        return
    for group in optimizer.param_groups:
        if "initial_lr" not in group:
            continue
        start = group.pop("initial_lr")
        peak = group.pop("max_lr", start)
        group.pop("min_lr", None)
        if hasattr(group["lr"], "fill_"):
            group["lr"].fill_(peak)
        else:
            group["lr"] = float(peak)
        if all(key in group for key in _CYCLED_MOMENTUM):
            for key in _CYCLED_MOMENTUM:
                del group[key]
            key = "betas" if "betas" in optimizer.defaults else "momentum"
            group[key] = optimizer.defaults[key]


def keep_peaks_of(scheduler: Any) -> None:
    """Put the peaks of a `CyclicLR` into the groups, where `OneCycleLR` keeps its own."""
    if peaks := getattr(scheduler, "max_lrs", None):
        for group, peak in zip(scheduler.optimizer.param_groups, peaks, strict=False):
            group["max_lr"] = peak
