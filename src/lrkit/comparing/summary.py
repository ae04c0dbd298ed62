"""One run by itself: the schedule that it ran, the verdict on it, and its losses.

A summary keeps no column of its log, so that many long runs fit in memory.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from lrkit.comparing.losses import LossSummary, summed_up
from lrkit.comparing.settings import Value, flattened
from lrkit.errors import ScheduleError, ScheduleWarning
from lrkit.logs import Finding, Identified, Log, Report, check, identify
from lrkit.logs.align.epochs import planned_length
from lrkit.logs.align.fractions import with_best_guess
from lrkit.logs.log import Floats
from lrkit.logs.meant import settings_of
from lrkit.logs.reading import LogSource, UnreadableError
from lrkit.names import is_validation
from lrkit.plot.thinning import thin
from lrkit.schedule.base import KINDS, Schedule, resolve
from lrkit.schedule.timeline import Timeline

DRAWN_COLUMNS = 1000  # only as many rates are kept as a picture this wide can show
# A finished run's last row may lie this far before its end: in rows, or as a share of the run.
MISSING_ROWS, MISSING_SHARE = 1.5, 0.01
MOST_UNSEEN_PEAK = 0.25  # a peak further than this share above every row is only a guess
SHAPE_TIMES = np.array([0.25, 0.5, 0.75, 0.9, 1])  # as shares of the time after the warmup
AT_PEAK = 0.99  # the warmup is over at the first rate above this share of the highest


def _nothing() -> Floats:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class RunSummary:
    """What a comparison needs of a run. The defaults are those of a log with no rate."""

    unit: str  # "step" or "epoch"
    reached: float  # the last position that was logged
    planned: float  # the length in the log or its config, or else the one that its rates show
    plan_is_stated: bool
    interval: float  # between rows
    training: LossSummary | None
    validation: LossSummary | None
    settings: Mapping[str, Value] = field(repr=False)  # they may hold secrets
    notes: tuple[str, ...] = ()
    schedule: Schedule | None = None  # the one that the rates follow
    preset: str | None = None
    verdict: str = "not checked"  # or the codes of its findings
    findings: tuple[Finding, ...] = ()
    peak: float = 0.0
    peak_is_known: bool = False  # if not, `peak` is only the highest rate in the log
    warmup: float = 0.0
    shape: Floats = field(default_factory=_nothing)  # the rate at `SHAPE_TIMES`, over the peak
    rate_steps: Floats = field(default_factory=_nothing, repr=False)
    rates: Floats = field(default_factory=_nothing, repr=False)

    def ends_near(self, length: float) -> bool:
        """Whether the log goes as far as that of a run of this length would, or further."""
        return self.reached >= length - max(MISSING_ROWS * self.interval, MISSING_SHARE * length)

    @property
    def length(self) -> float:
        """How long the run was. Where the last row is all but the end, this is the end."""
        if self.ends_near(self.planned):
            return max(self.planned, self.reached)
        return self.reached


# Each run of one source: its name within it, and its summary or the reason why it has none.
Summaries = list[tuple[str, RunSummary | str]]
ReadRuns = Callable[[LogSource], Iterable[tuple[str, Log | UnreadableError]]]


def summarise(source: LogSource, read_runs: ReadRuns) -> Summaries:
    """The summary of each run in a file, a run's folder or a table."""
    summaries: Summaries = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ScheduleWarning)
        for name, log in read_runs(source):
            if isinstance(log, UnreadableError):
                summaries.append((name, log.reason[:1].upper() + log.reason[1:]))
                continue
            try:
                run = _with_rates(log) if len(log.steps) else _without_rates(log)
            except (ScheduleError, OSError) as error:
                summaries.append((name, str(error)))
            else:
                notes = [str(each.message) for each in caught if each.category is ScheduleWarning]
                summaries.append(
                    (name, replace(run, notes=(*dict.fromkeys([*run.notes, *notes]),)))
                )
            caught.clear()
    return summaries


def _without_rates(log: Log) -> RunSummary:
    run = _of_losses(log)
    return replace(run, notes=(*run.notes, "Its log has no rate, so only its loss is compared."))


def _of_losses(log: Log) -> RunSummary:
    """The part of a summary that needs no rate."""
    rows = log.steps if len(log.steps) else log.loss_steps
    reached = float(max(rows[-1], log.loss_steps.max(initial=0)))
    stated = planned_length(log)
    restarts = f"Its log holds {log.launches} starts from the beginning; the last counts."
    return RunSummary(
        log.unit,
        reached,
        stated or reached,
        bool(stated),
        float(np.median(np.diff(rows))) if len(rows) > 1 else 1.0,
        *_losses(log),
        flattened(settings_of(log)),
        (restarts,) if log.launches > 1 else (),
    )


def _with_rates(log: Log) -> RunSummary:
    notes = []
    try:
        report = check(log)
    except ScheduleError as error:
        report = Report([], [], unchecked=str(error))
    if report.verdict == "not checked":
        notes.append(f"It was not checked: {report.reason}")
    # Lengths in `identified` count the updates that fractional epochs are turned into.
    log, _ = with_best_guess(log)
    identified = report.identified or _as_meant(log, report) or identify(log)
    peak, peak_is_known = _peak(log, identified, report)
    if not peak_is_known:
        notes.append("Its log begins after the peak, so the highest logged rate stands for that.")

    run = _of_losses(log)
    stated = run.planned if run.plan_is_stated else None
    meant = report.meant
    # A run that changed course has another length than the one that its trainer planned.
    if meant and meant.steps and meant.unit == log.unit and (meant.changes or not stated):
        stated = meant.steps
    drawn = thin(log.steps, log.rates, DRAWN_COLUMNS)
    run = replace(
        run,
        planned=stated or identified.steps,
        plan_is_stated=bool(stated),
        notes=(*notes, *run.notes),
        schedule=identified.schedule,
        preset=identified.preset,
        verdict=", ".join(dict.fromkeys(each.code for each in report.findings)) or report.verdict,
        findings=tuple(report.findings),
        peak=peak,
        peak_is_known=peak_is_known,
        rate_steps=log.steps[drawn],
        rates=log.rates[drawn],
    )
    return _with_shape(run, identified) if peak > 0 else run


def _as_meant(log: Log, report: Report) -> Identified | None:
    """The preset in the run's config, if the log follows just that. It saves fitting one."""
    meant = report.meant
    if report.verdict != "as meant" or meant is None or meant.unit != log.unit:
        return None
    preset = meant.schedule.to_dict()["type"]
    if (
        KINDS[preset].role != "preset"
        or set(meant.run) - {"steps"}
        or not meant.steps
        or log.steps[-1] > meant.steps
    ):
        return None
    return Identified(meant.schedule, meant.steps, 0.0, (), preset)


def _peak(log: Log, identified: Identified, report: Report) -> tuple[float, bool]:
    """The run's peak, and whether the log or a config that it follows shows it."""
    if report.meant and report.ok:
        with suppress(ScheduleError):
            run = Timeline.of(**report.meant.run)
            if meant := resolve(report.meant.schedule, run, None, "lr")[0].peak:
                return meant, True
    fitted, highest = identified.schedule.over(identified.steps).peak, float(log.rates.max())
    begins_late = log.rates[0] == highest and log.steps[0] > MISSING_SHARE * log.steps[-1] + 1
    if fitted and begins_late and fitted > (1 + MOST_UNSEEN_PEAK) * highest:
        return highest, False
    return float(fitted or highest), True


def _with_shape(run: RunSummary, identified: Identified) -> RunSummary:
    curve = identified.schedule.over(identified.steps)
    steps = np.linspace(0, run.length - 1, DRAWN_COLUMNS).clip(0)
    rates = curve(steps)
    warmup = steps[np.argmax(rates >= AT_PEAK * rates.max())]
    shape = np.asarray(curve(warmup + SHAPE_TIMES * (steps[-1] - warmup)) / run.peak)
    return replace(run, warmup=float(warmup), shape=shape)


def _losses(log: Log) -> tuple[LossSummary | None, LossSummary | None]:
    """The training loss and the validation loss. A column that was asked for may be either."""
    name = log.columns.get("loss", "")
    if is_validation(name):
        return None, summed_up(log.loss_steps, log.losses, smooth_the_end=False, name=name)
    training = summed_up(log.loss_steps, log.losses, smooth_the_end=True, name=name)
    if (other := log.validation) is None:
        return training, None
    return training, summed_up(other.steps, other.values, smooth_the_end=False, name=other.name)
