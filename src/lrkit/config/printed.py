"""The former home of `parsers.printed`."""

from lrkit.config.parsers.printed import scalar, value

__all__ = ["scalar", "value"]
