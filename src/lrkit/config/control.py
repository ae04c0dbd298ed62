"""The old home of `lrkit.stored.control`."""

from lrkit.stored.control import Request, cool_down, identifier, receipt_path, write

__all__ = ["Request", "cool_down", "identifier", "receipt_path", "write"]
