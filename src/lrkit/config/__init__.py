"""Schedules from words, mappings and files: lrkit's own, and other tools'.

A source goes through `files` (bytes to plain data) and `tools` (whose keys are these, and what
curve do they give) and comes out as a `Config`. `loading` joins the two.
"""

from lrkit.config.loading import Source, as_schedule, file_names, load, read
from lrkit.config.result import OWN_TOOL, Config, NotAConfig, Remark

__all__ = [
    "OWN_TOOL",
    "Config",
    "NotAConfig",
    "Remark",
    "Source",
    "as_schedule",
    "file_names",
    "load",
    "read",
]
