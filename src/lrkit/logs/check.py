"""`check`: did the run follow its schedule?"""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

from lrkit import config
from lrkit.config import Config
from lrkit.logs.align.alignment import StatedRun
from lrkit.logs.align.search import align
from lrkit.logs.confirming import confirm
from lrkit.logs.judging import judge
from lrkit.logs.reading import LogSource, read
from lrkit.logs.report import Report
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Amount


def check(
    log: LogSource,
    schedule: Schedule | Config | Mapping[str, Any] | str | PathLike[str] | None = None,
    steps: Amount | None = None,
    *,
    run: str | None = None,
    peak: Amount | None = None,
    steps_per_epoch: Amount | None = None,
    epochs: Amount | None = None,
    tokens_per_step: Amount | None = None,
    samples_per_step: Amount | None = None,
    tokens: Amount | None = None,
    samples: Amount | None = None,
    batches_per_update: Amount = 1,
    find_config: bool = True,
) -> Report:
    """Compare a log with the schedule that was meant, and name the cause of any difference.

    Args:
        log: Anything that `read` takes: a file, a run's folder, or data in memory.
        schedule: What was meant: anything that `lrkit.load` takes. With none, it is looked for
            in the log and in the files around it. If it is not there either, only the faults
            that need no schedule are found.
        steps: The run's length in updates. The log or the config supplies it if it states one.
        run: The name of the run, where a database, a table or a folder holds several.
        peak: The peak, for a schedule that has none. It may be that of any of the log's rates.
            With no peak at all, only the shape is checked.
        steps_per_epoch: The updates in an epoch.
        epochs: The run's length in epochs.
        tokens_per_step: The tokens in an update.
        samples_per_step: The samples in an update.
        tokens: The run's length in tokens.
        samples: The run's length in samples.
        batches_per_update: If the log's steps count batches, how many of them make one update.
        find_config: Whether to look for the schedule if none is given.
    """
    sizes = {
        "steps": steps,
        "epochs": epochs,
        "tokens": tokens,
        "samples": samples,
        "steps_per_epoch": steps_per_epoch,
        "tokens_per_step": tokens_per_step,
        "samples_per_step": samples_per_step,
    }
    stated = StatedRun(
        {keyword: value for keyword, value in sizes.items() if value is not None},
        None if peak is None else float(units.positive("peak", peak)),
        units.whole("batches_per_update", batches_per_update),
    )
    log = read(log, run=run)
    if schedule is None and find_config:
        return confirm(log, stated)
    given = schedule if schedule is None or isinstance(schedule, Config) else config.read(schedule)
    return judge(log, align(log, given, stated)).report
