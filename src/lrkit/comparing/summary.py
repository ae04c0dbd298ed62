"""One run by itself: the schedule that it ran, `check`'s verdict, and its losses."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrkit.comparing.losses import Loss, summed_up
from lrkit.errors import ScheduleError, ScheduleWarning
from lrkit.logs import Identified, Log, Report, check, identify, positions
from lrkit.logs.formats import names
from lrkit.logs.log import Floats
from lrkit.logs.reading import UnreadableError
from lrkit.plot.thinning import thin
from lrkit.schedule.base import resolve
from lrkit.schedule.timeline import Timeline

DRAWN_COLUMNS = 1000  # only as many rates are kept as a picture this wide can show
# A finished run's last row may lie this far before its end: in rows, or as a share of the run.
MISSING_ROWS, MISSING_SHARE = 1.5, 0.01
MOST_UNSEEN_PEAK = 0.25  # a peak further than this share above every row is only a guess


@dataclass(frozen=True, eq=False)
class Summary:
    """What a comparison needs of a run's log."""

    identified: Identified
    report: Report | None  # None if `check` refused the run; the reason is then among the notes
    peak: float
    peak_is_known: bool  # if not, `peak` is only the highest rate in the log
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
        except UnreadableError as error:
            return error.reason[:1].upper() + error.reason[1:]
        except (ScheduleError, OSError) as error:
            return str(error)
        curve = identified.schedule.over(identified.steps)
    notes += [str(each.message) for each in caught if each.category is ScheduleWarning]

    peak, peak_is_known = _peak(log, curve.peak, report)
    if not peak_is_known:
        notes.append("Its log begins after the peak, so the highest logged rate stands for that.")
    if log.launches > 1:
        notes.append(f"Its log holds {log.launches} starts from the beginning; the last counts.")
    training, validation = _losses(log)
    stated = positions.planned_length(log)
    if not stated and report and report.meant and report.meant.unit == log.unit:
        stated = report.meant.steps
    drawn = thin(log.steps, log.rates, DRAWN_COLUMNS)
    return Summary(
        identified=identified,
        report=report,
        peak=peak,
        peak_is_known=peak_is_known,
        unit=log.unit,
        reached=float(max(log.steps[-1], log.loss_steps.max(initial=0))),
        planned=stated or identified.steps,
        plan_is_stated=bool(stated),
        interval=float(np.median(np.diff(log.steps))) if len(log.steps) > 1 else 1.0,
        rate_steps=log.steps[drawn],
        rates=log.rates[drawn],
        training=training,
        validation=validation,
        notes=tuple(dict.fromkeys(notes)),
    )


def _peak(log: Log, identified: float | None, report: Report | None) -> tuple[float, bool]:
    """The run's peak, and whether the log or a config that it follows shows it."""
    if report and report.meant and report.ok:
        with suppress(ScheduleError):
            run = Timeline.of(**report.meant.run)
            if meant := resolve(report.meant.schedule, run, None, "lr")[0].peak:
                return meant, True
    highest = float(log.rates.max())
    begins_late = log.rates[0] == highest and log.steps[0] > MISSING_SHARE * log.steps[-1] + 1
    if identified and begins_late and identified > (1 + MOST_UNSEEN_PEAK) * highest:
        return highest, False
    return float(identified or highest), True


def _losses(log: Log) -> tuple[Loss | None, Loss | None]:
    """The training loss and the validation loss. A column that was asked for may be either."""
    name = log.columns.get("loss", "")
    if names.is_validation(name):
        return None, summed_up(log.loss_steps, log.losses, smooth_the_end=False, name=name)
    training = summed_up(log.loss_steps, log.losses, smooth_the_end=True, name=name)
    if (other := log.validation) is None:
        return training, None
    return training, summed_up(other.steps, other.values, smooth_the_end=False, name=other.name)


def _checked(log: Log) -> tuple[Report | None, list[str]]:
    """The report of `check`, or else a note on why there is none."""
    try:
        return check(log), []
    except ScheduleError as error:
        return None, [f"It was not checked: {error}"]
