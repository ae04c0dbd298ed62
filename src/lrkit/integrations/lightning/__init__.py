"""The adapter for `lightning` and `pytorch_lightning`."""

from lrkit import legacy
from lrkit.integrations.lightning.drive import Drive
from lrkit.integrations.lightning.scheduling import ScheduleCallback, configure

__all__ = ["Drive", "ScheduleCallback", "configure"]

__getattr__ = legacy.moved_from(__name__)
