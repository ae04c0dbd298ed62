"""Turn a training log, or a run's folder, into arrays of steps, rates and losses."""

from lrkit.logs.log import Log
from lrkit.logs.reading.files import read

__all__ = ["Log", "read"]
