"""Reduce the lines of console text to the columns that a table of the same run would have."""

from lrkit.logs.reading.console.rows import training_rows

__all__ = ["training_rows"]
