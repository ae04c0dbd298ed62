"""Moved to `lrkit.names`."""

from lrkit.names import *  # noqa: F403
