"""The former name of `printed_settings`."""

from lrkit.config.printed_settings import PrintedSettings as Dump
from lrkit.config.printed_settings import found_in

__all__ = ["Dump", "found_in"]
