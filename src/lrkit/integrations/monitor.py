"""The name of the metric that a trainer feeds to a plateau."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.training.plateau import Plateau


def chosen(monitor: str | None, options: Mapping[str, Any], default: str) -> str | None:
    """The metric to observe, or None if the keywords for `Scheduler` have no plateau."""
    if not isinstance(monitor, str | None):
        raise ScheduleError(f'monitor={shown(monitor)} is no name. Pass one such as "{default}".')
    if isinstance(options.get("plateau"), Plateau):
        return monitor or default
    if monitor is not None:
        raise ScheduleError(f"monitor={shown(monitor)} needs a rule. Pass plateau=lrkit.Plateau().")
    return None


def missing(monitor: str, reported: Iterable[str]) -> ScheduleError:
    names = sorted(reported)
    hint = suggestion(monitor, names) if names else "Log it during validation."
    return ScheduleError(f"The plateau's monitor={shown(monitor)} is not among the metrics. {hint}")
