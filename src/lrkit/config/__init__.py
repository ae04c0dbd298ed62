"""Schedules from words, mappings and files: lrkit's own, and other tools'.

A source goes through `parsers` (bytes to plain data) and `tools` (whose keys are these, and what
curve do they give) and comes out as a `Config`. `loading` joins the two.
"""

from lrkit.config.loading import Source, as_schedule, file_names, load, read, read_settings
from lrkit.config.ported import in_run
from lrkit.config.result import OWN_TOOL, Config, FollowsMetric, NotAConfig, Remark
from lrkit.config.sources import SUFFIXES
from lrkit.config.stated import may_hold_schedule, stated_settings

__all__ = [
    "OWN_TOOL",
    "SUFFIXES",
    "Config",
    "FollowsMetric",
    "NotAConfig",
    "Remark",
    "Source",
    "as_schedule",
    "file_names",
    "in_run",
    "load",
    "may_hold_schedule",
    "read",
    "read_settings",
    "stated_settings",
]
