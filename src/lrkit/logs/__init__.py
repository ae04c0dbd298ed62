"""Read a training log, identify its schedule, and check it against the one that was meant."""

from lrkit.logs.check import check
from lrkit.logs.findings import Alternative, Finding
from lrkit.logs.identify import Identified, identify
from lrkit.logs.meant import Meant
from lrkit.logs.reading import Log, read
from lrkit.logs.report import Report

__all__ = [
    "Alternative",
    "Finding",
    "Identified",
    "Log",
    "Meant",
    "Report",
    "check",
    "identify",
    "read",
]
