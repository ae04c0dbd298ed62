"""The sizes that a run would have if it ended with its log, for those that nothing states.

Such a size counts only if the log then follows the schedule. It never leads to a finding.
"""

from collections.abc import Iterator

import numpy as np

from lrkit.logs.align.alignment import Sizes
from lrkit.logs.log import Log
from lrkit.schedule import units
from lrkit.schedule.timeline import Timeline


def sizes_if_finished(log: Log, keyword: str, run: Sizes) -> Iterator[Sizes]:
    """Keywords to add to a run that lacks one.

    Args:
        log: The run's log.
        keyword: What the schedule needs, such as "steps_per_epoch".
        run: What is known of the run.
    """
    if log.unit != "step":
        return
    # If the run finished, its last row lies at its end, in a log that counts from 1 or from 0.
    last = int(log.steps[-1])
    lengths = [log.total_steps] if log.total_steps else [max(last, 1), last + 1]
    if keyword in (unit.size_keyword for unit in units.UNITS.values() if unit.is_axis):
        total = Timeline.of(**run).total
        yield from ({keyword: float(total / length)} for length in lengths if total)
        return
    yield from ({units.UPDATES.length_keyword: length} for length in lengths)
    if keyword == units.EPOCHS.size_keyword:
        yield from ({keyword: size} for size in _stair_widths(log))


def _stair_widths(log: Log) -> list[int]:
    """How far apart the rate's changes lie, which is an epoch if it is stepped once in each."""
    changes = log.steps[np.flatnonzero(np.diff(log.rates)) + 1]
    if len(changes) < 2:
        return []
    return [max(round((changes[-1] - changes[0]) / (len(changes) - 1)), 1)]
