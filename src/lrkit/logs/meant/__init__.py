"""Finds the schedule that a run was meant to follow, in what the run left behind.

`places` says where to look, `sources` reads the settings there, `candidates` makes schedules of
them, and `choosing` takes the one that belongs to the run. `stated` words the settings of a script
that lrkit does not know.
"""

from lrkit.logs.meant.choosing import Comparison, Search, search
from lrkit.logs.meant.result import Meant

__all__ = ["Comparison", "Meant", "Search", "search"]
