"""Turns the evidence of `lrkit run` into observations, and their diagnoses into reports."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lrkit import config
from lrkit.audit import look_ahead
from lrkit.audit.probe.evidence import OptimizerEvidence, Row, SchedulerEvidence
from lrkit.audit.rates import observed
from lrkit.audit.tracing import in_lrkit
from lrkit.errors import MissingArgument, ScheduleError
from lrkit.logs import Finding, Report
from lrkit.logs.curve_shape import CurveShape
from lrkit.logs.diagnose import diagnose, is_harmless
from lrkit.logs.findings import counted
from lrkit.logs.live import LiveRun, Stepping
from lrkit.logs.log import Series
from lrkit.logs.views.schedulers import keeps_time
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve

_FEWEST_EARLY_UPDATES = 8
_FEWEST_TRUSTED_UPDATES = 32  # that must agree with a look-ahead before it is believed
_SAME_COUNT = 0.1  # counts of updates, and paces, that differ by less than this share
_NEAR_CURVE = 0.01  # a curve that is off by less than this share of the peak has the same phases
# With no length to go by, a dry run shows this many times the steps to the curve's first turn.
_SHOWN_TURNS = 10
_FEWEST_SHOWN = 100


class OptimizerReport(NamedTuple):
    """What `lrkit run` says about one optimizer.

    Attributes:
        title: Which optimizer it is, and how far it got.
        report: The verdict on it.
        certain: The faults that the rest of the run cannot take back.
        curve: For a dry run, the lrkit curve that has the same phases, if there is one.
    """

    title: str
    report: Report
    certain: Sequence[Finding] = ()
    curve: Curve | None = None


@dataclass(frozen=True)
class WatchedRun:
    """One optimizer's evidence, with what the user has said of it.

    Attributes:
        optimizer: Its evidence on the lowest rank that there is.
        others: That of the other ranks.
        expect: The schedule that is meant.
        steps: The run's length.
    """

    optimizer: OptimizerEvidence
    others: Sequence[OptimizerEvidence] = ()
    expect: Schedule | None = None
    steps: int | None = None

    def final(self, has_ended: bool, only_certain: bool = False) -> OptimizerReport:
        """The report on the updates that were made. `has_ended`: the command ended well."""
        optimizer, planned = self.optimizer, self._planned if has_ended else self._horizon
        made = self._tried
        is_complete = has_ended and planned is not None and _is_about(self._tried, planned)
        notes, unchecked = [], None
        if not optimizer.schedulers:
            notes.append("No scheduler was found, so only the rates themselves are judged.")
        if optimizer.record:
            notes.append(f"Every update's rate is in {Path(optimizer.record).name}.")
        facts: dict[str, Any] = {"is_complete": is_complete, "live": self._live(has_ended)}
        facts["only_certain"] = only_certain
        try:
            return self._report(self._title, optimizer.rows, planned, notes, **facts)
        except MissingArgument:
            if has_ended:
                notes.append(
                    f"The schedule is taken to last {counted(made, 'update')}. Pass --steps if not."
                )
                return self._report(self._title, optimizer.rows, made, notes, **facts)
        unchecked = "--expect needs the length of the run, which did not end well. Pass --steps."
        unaided = replace(self, expect=None)
        return unaided._report(self._title, optimizer.rows, None, notes, unchecked, **facts)

    def early(self) -> OptimizerReport | None:
        """The report on a run that goes on, if a fault of it is already certain."""
        optimizer, scheduler = self.optimizer, self._only_scheduler
        if self._tried - optimizer.start < _FEWEST_EARLY_UPDATES:
            return None
        so_far = self.final(has_ended=False, only_certain=True)
        if so_far.certain:
            return so_far
        planned, pace = self._horizon, scheduler and self._trusted_pace(scheduler)
        if not (scheduler and pace and planned):
            return None
        if not (rows := look_ahead.foreseen_rows(optimizer, scheduler, pace, planned - self._lost)):
            return None
        note = (
            f"The rates after update {optimizer.start + optimizer.updates:,} are foreseen from "
            f"{scheduler.name}, which gave the real rates up to there."
        )
        live = self._live(has_ended=False, is_foreseen=True)
        whole = self._report(self._title, rows, planned, [note], live=live)
        faults = [each for each in whole.report.findings if not is_harmless(each)]
        return whole._replace(certain=faults) if faults else None

    def dry(self) -> OptimizerReport:
        """The report on the rates that the script's scheduler would give."""
        optimizer, scheduler, planned = self.optimizer, self._only_scheduler, self._planned
        title, unaided = f"{self._names}, before its first update", replace(self, expect=None)
        live = self._live(has_ended=False, is_foreseen=True)
        if why := self._why_unforeseeable():
            why += ", so the curve cannot be foreseen. Run without --dry to see it."
            found = unaided._report(title, optimizer.rows, None, [], why, live=live)
            return found._replace(report=replace(found.report, notes=[], log=None))
        assert scheduler is not None
        pace = scheduler.stated_pace
        rows, why = (
            None,
            f"How often the run steps {scheduler.name} is not known: run without --dry.",
        )
        if pace and planned and planned > self._tried:
            rows = look_ahead.foreseen_rows(optimizer, scheduler, pace, planned - self._lost)
            why = f"{scheduler.name} is too slow for all its rates to be foreseen."
        elif pace:
            why = "The length of what is left of the run is not known: pass --steps."
        if not (rows and planned):
            why += " This is the curve over the scheduler's own steps."
            rows = _by_own_steps(scheduler)
            found = unaided._report(title, rows, planned, [], why, live=live, unit="scheduler step")
            return _with_expression(found)
        note = "A dry run sees the scheduler, and not what else the script may do to the rate."
        title += f": the {planned - optimizer.start:,} updates to come"
        return _with_expression(self._report(title, rows, planned, [note], live=live))

    def _report(
        self,
        title: str,
        rows: Sequence[Row],
        planned: int | None,
        notes: Sequence[str],
        unchecked: str | None = None,
        only_certain: bool = False,
        **facts: Any,
    ) -> OptimizerReport:
        optimizer = self.optimizer
        if optimizer.nan_at is not None:
            since = np.array([optimizer.nan_at, rows[-1][0]], dtype=np.float64)
            facts["loss"] = Series("loss", since, np.full(2, np.nan))
        log, observation = observed(
            rows,
            self.expect,
            planned,
            skipped=optimizer.skipped,
            ranks=[_highest_rates(each) for each in self.others if each.rows],
            ignored_settings=list(_ignored_settings(optimizer)),
            **facts,
        )
        if planned:  # the plan counts the updates that were lost, and the rows do not
            observation = replace(observation, steps=max(planned - self._lost, 1))
        diagnosis = diagnose(observation, only_certain=only_certain)
        if self.expect is not None and diagnosis.follows is None:
            unchecked = unchecked or "The updates are too few to compare with --expect."
        report = Report.of(observation, diagnosis, log, notes=notes, unchecked=unchecked)
        return OptimizerReport(title, report, diagnosis.certain)

    def _live(self, has_ended: bool, is_foreseen: bool = False) -> LiveRun:
        optimizer, schedulers = self.optimizer, []
        for each in optimizer.schedulers:
            facts = _shared_fields(Stepping, each)
            if optimizer.updates and not (has_ended or self._goes_on(each)):
                facts |= {"future_rates": (), "future_error": None}
            is_contradicted = not each.is_elsewhere and look_ahead.is_contradicted(optimizer, each)
            schedulers.append(Stepping(**facts, is_contradicted=is_contradicted))
        facts = _shared_fields(LiveRun, optimizer) | {"schedulers": schedulers}
        return LiveRun(**facts, has_ended=has_ended, is_foreseen=is_foreseen)

    @cached_property
    def _lost(self) -> int:
        return look_ahead.lost_updates(self.optimizer)

    @property
    def _tried(self) -> int:
        return self.optimizer.start + self.optimizer.updates + self._lost

    @cached_property
    def _planned(self) -> int | None:
        found = self.optimizer.planned
        if self.steps or not found or self._tried > (1 + _SAME_COUNT) * found:
            return self.steps
        is_cap = self.optimizer.may_stop_early and self.expect is None and self._tried < found
        is_needed = any(self._outlasts(each, found) for each in self._own)
        return None if is_cap and not is_needed else found  # the run may never get to a cap

    @property
    def _may_be_a_stage(self) -> bool:
        """Whether the planned length may be shared with other schedulers, or other optimizers."""
        own = self.optimizer.planned
        is_part = bool(self.steps and own and own < (1 - _SAME_COUNT) * self.steps)
        return is_part or self.optimizer.doubt is not None or len(self._own) > 1

    @property
    def _horizon(self) -> int | None:
        """The length by which a run that has not ended is judged. `expect` spans all stages."""
        return None if self._may_be_a_stage and self.expect is None else self._planned

    def _goes_on(self, scheduler: SchedulerEvidence) -> bool:
        """Whether it can be taken to be stepped to the end. A script may stop where it ends."""
        if self._horizon is None:
            return True  # nothing is projected
        if self._may_be_a_stage:
            return False
        if scheduler.stated_pace is not None:
            return True
        if scheduler.is_per_epoch:  # later epochs may be shorter, but hardly of one or two updates
            return 2 * _reach(scheduler) >= self._horizon - self.optimizer.start
        return self._outlasts(scheduler, self._horizon)

    def _outlasts(self, scheduler: SchedulerEvidence, updates: int) -> bool:
        """Whether its warmup or its decay lasts until that update, or longer."""
        pace = look_ahead.measured_pace(scheduler) or scheduler.stated_pace or 0
        slack = _SAME_COUNT if pace > 1 else 0  # micro-batches need not divide into updates
        return _reach(scheduler) + 2 >= (1 - slack) * pace * (updates - self.optimizer.start)

    @property
    def _own(self) -> list[SchedulerEvidence]:
        return [each for each in self.optimizer.schedulers if not each.is_elsewhere]

    @property
    def _only_scheduler(self) -> SchedulerEvidence | None:
        return self._own[0] if len(self._own) == 1 else None

    def _trusted_pace(self, scheduler: SchedulerEvidence) -> float | None:
        """The pace at which the rest of the run can be foreseen, if it can."""
        optimizer = self.optimizer
        if optimizer.updates < _FEWEST_TRUSTED_UPDATES or not self._goes_on(scheduler):
            return None
        if self._why_unforeseeable() or look_ahead.is_contradicted(optimizer, scheduler):
            return None
        if not keeps_time(scheduler.moves):
            return None
        pace = look_ahead.measured_pace(scheduler) or scheduler.stated_pace
        due = (pace or 0) * (optimizer.updates + self._lost)
        is_kept = abs(scheduler.steps - due) <= _SAME_COUNT * due + max(pace or 0, 1)
        return pace if is_kept else None

    def _why_unforeseeable(self) -> str | None:
        scheduler = self._only_scheduler
        if scheduler is None:
            return "Several schedulers set the rate" if self._own else "No scheduler was found"
        if self.optimizer.overwrites:
            return f"Something besides {scheduler.name} sets the rate"
        if not scheduler.future_rates:
            return f"{scheduler.name} cannot be stepped ahead, as {scheduler.unforeseeable}"
        return self.optimizer.doubt

    @property
    def _names(self) -> str:
        name = f"{self.optimizer.name} of {counted(self.optimizer.parameters, 'parameter')}"
        own = dict.fromkeys(each.name for each in self._own)
        return f"{name}, with {' and '.join(own)}" if own else name

    @property
    def _title(self) -> str:
        optimizer = self.optimizer
        title = f"{self._names}: {counted(optimizer.updates, 'update')}"
        if optimizer.start:
            title += f", resumed at {optimizer.start:,}"
        if self._planned:
            source = "--steps" if self.steps else optimizer.trainer or "the script's loops"
            title += f", of {self._planned:,} planned by {source}"
        return title


def watched_runs(
    optimizers: Sequence[OptimizerEvidence], expect: Schedule | None, steps: int | None
) -> list[WatchedRun]:
    """A run for each optimizer. The main one is first, and only it gets `expect` and `steps`."""
    found = [_with_true_start(each) for each in optimizers]
    lowest = min((each.rank for each in found), default=0)
    leading = [each for each in found if each.rank == lowest]
    most = max((each.updates for each in leading), default=0)
    # A GAN's two optimizers have made the same updates, or nearly. The larger is the main one.
    leading.sort(key=lambda e: (-most if _is_about(e.updates, most) else -e.updates, -e.parameters))
    in_all = sum(each.updates for each in leading)
    if steps and expect is None and _is_about(in_all, steps) and not _is_about(most, steps):
        steps = None  # it counts several runs, such as the folds of a cross-validation
    runs = []
    for optimizer in leading:
        place = optimizer.name, optimizer.number
        is_alone = sum((each.name, each.number) == place for each in leading) == 1
        others = [e for e in found if is_alone and e.rank != lowest and (e.name, e.number) == place]
        runs.append(WatchedRun(optimizer, others, expect, steps))
        expect = steps = None
    return runs


def _with_true_start(optimizer: OptimizerEvidence) -> OptimizerEvidence:
    """SGD counts no updates, so a resume was placed by the scheduler, whose pace is now known."""
    moved = max(optimizer.schedulers, key=lambda each: each.start, default=None)
    pace = look_ahead.measured_pace(moved) if moved and optimizer.is_start_in_steps else None
    if pace is None:
        return optimizer
    shift = round(optimizer.start / pace) - optimizer.start
    return replace(
        optimizer,
        start=optimizer.start + shift,
        rows=[(position + shift, rates) for position, rates in optimizer.rows],
        planned=optimizer.planned and optimizer.planned + shift,
    )


def _reach(scheduler: SchedulerEvidence) -> float:
    """The steps for which its warmup or its decay surely lasts."""
    shape = CurveShape.of(scheduler.future_rates)
    return max(shape.least_decay_end, min(shape.warmup_end, shape.seen))


def _is_about(count: float, other: float) -> bool:
    return abs(count - other) <= max(_SAME_COUNT * other, 1)


def _shared_fields(kind: Any, evidence: object) -> dict[str, Any]:
    names = {each.name for each in fields(kind)}
    return {name: value for name, value in vars(evidence).items() if name in names}


def _highest_rates(optimizer: OptimizerEvidence) -> Series:
    positions, rates = np.array([(at, max(rates)) for at, rates in optimizer.rows]).T
    return Series(f"rank {optimizer.rank}", positions, rates)


def _ignored_settings(optimizer: OptimizerEvidence) -> Iterator[str]:
    if optimizer.settings:
        with suppress(ScheduleError):
            found = config.read(optimizer.settings, tool=optimizer.trainer)
            yield from (each.sentence(found.tool) for each in found.ignored if each.is_slip)


def _by_own_steps(scheduler: SchedulerEvidence) -> list[Row]:
    """The look-ahead as far as it is of interest: to the end of its decay, or past its turns."""
    shape = CurveShape.of(scheduler.future_rates)
    turn = max(shape.warmup_end, shape.first_move if math.isfinite(shape.first_move) else 0)
    shown = shape.least_decay_end or max(_SHOWN_TURNS * turn, _FEWEST_SHOWN)
    return [(scheduler.start + at, rates) for at, rates in scheduler.future_rates if at < shown]


def _with_expression(found: OptimizerReport) -> OptimizerReport:
    log = found.report.log
    if log is None or not (expression := in_lrkit(log)):
        return found
    identified, sentence = expression
    is_near = identified.preset is not None and identified.max_error < _NEAR_CURVE
    return found._replace(
        report=replace(found.report, notes=[sentence, *found.report.notes]),
        curve=identified.schedule.over(identified.steps) if is_near else None,
    )
