"""Rank the runs of a sweep, check each, and choose the peak for the next one."""

from lrkit.comparing.comparison import Comparison, compare
from lrkit.comparing.ranking import RankedRun

__all__ = ["Comparison", "RankedRun", "compare"]
