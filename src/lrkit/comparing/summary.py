"""One run by itself: the schedule that it ran, `check`'s verdict, and its losses."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrkit.comparing.losses import Loss, summed_up
from lrkit.errors import ScheduleError, ScheduleWarning
from lrkit.logs import Identified, Log, Report, check, identify, positions
from lrkit.logs.log import Floats
from lrkit.plot.thinning import thin

DRAWN_COLUMNS = 1000  # only as many rates are kept as a picture this wide can show
# A finished run's last row may lie this far before its end: in rows, or as a share of the run.
MISSING_ROWS, MISSING_SHARE = 1.5, 0.01


@dataclass(frozen=True, eq=False)
class Summary:
    """What a comparison needs of a run's log."""

    identified: Identified
    report: Report | None  # None if `check` refused the run; the reason is then among the notes
    peak: float
    unit: str  # "step" or "epoch"
    reached: float  # the last position that was logged
    planned: float  # the length in the log or its config, or else the one that its rates show
    plan_is_stated: bool
    interval: float  # between rows
    rate_steps: Floats
    rates: Floats
    training: Loss | None
    validation: Loss | None
    notes: tuple[str, ...]

    def ends_near(self, length: float) -> bool:
        """Whether the log goes as far as that of a run of this length would, or further."""
        return self.reached >= length - max(MISSING_ROWS * self.interval, MISSING_SHARE * length)

    @property
    def length(self) -> float:
        """How long the run was. Where the last row is all but the end, this is the end."""
        if self.ends_near(self.planned):
            return max(self.planned, self.reached)
        return self.reached


def summarise(path: Path, read: Callable[[Path], Log]) -> Summary | str:
    """The summary of the run at `path`, or the reason why it cannot be read."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ScheduleWarning)
        try:
            log = read(path)
            report, notes = _checked(log)
            # Lengths in `identified` count the updates that fractional epochs are turned into.
            log, _ = positions.with_best_guess(log)
            identified = (report and report.identified) or identify(log)
        except (ScheduleError, OSError) as error:
            return str(error)
        curve = identified.schedule.over(identified.steps)
    notes += [str(each.message) for each in caught if each.category is ScheduleWarning]

    validation = None
    if log.validation is not None:
        validation = summed_up(log.validation.steps, log.validation.values, smooth_the_end=False)
    stated = positions.planned_length(log)
    if not stated and report and report.meant and report.meant.unit == log.unit:
        stated = report.meant.steps
    drawn = thin(log.steps, log.rates, DRAWN_COLUMNS)
    return Summary(
        identified=identified,
        report=report,
        peak=float(curve.peak or log.rates.max()),
        unit=log.unit,
        reached=float(max(log.steps[-1], log.loss_steps.max(initial=0))),
        planned=stated or identified.steps,
        plan_is_stated=bool(stated),
        interval=float(np.median(np.diff(log.steps))) if len(log.steps) > 1 else 1.0,
        rate_steps=log.steps[drawn],
        rates=log.rates[drawn],
        training=summed_up(log.loss_steps, log.losses, smooth_the_end=True),
        validation=validation,
        notes=tuple(dict.fromkeys(notes)),
    )


def _checked(log: Log) -> tuple[Report | None, list[str]]:
    """The report of `check`, or else a note on why there is none."""
    try:
        return check(log), []
    except ScheduleError as error:
        return None, [f"It was not checked: {error}"]
