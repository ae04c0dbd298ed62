"""The verdict of `lrkit run` on each optimizer: of a real run, or of a dry one."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrkit.audit import findings, pacing
from lrkit.audit.outlook import outlook
from lrkit.audit.pacing import Course, Pacing
from lrkit.audit.probe.evidence import OptimizerEvidence, Row, SchedulerEvidence
from lrkit.audit.probe.sample import FIRST_ROWS, LATER_ROWS
from lrkit.audit.rates import judged, table_of
from lrkit.audit.tracing import expression
from lrkit.errors import MissingArgument
from lrkit.logs import Finding, Log, Report
from lrkit.schedule.base import Schedule

# With no length to go by, a dry run shows this many times the ticks to the curve's first turn.
_SHOWN_TURNS = 10
_FEWEST_SHOWN = 100
_CYCLIC_NAMES = ("restart", "cyclic")


class Verdict(NamedTuple):
    """What `lrkit run` says about one optimizer.

    Attributes:
        title: Which optimizer it is, and how far it got.
        log: Its curve, if there is one to show.
        report: The findings and the notes.
        is_checked: Whether enough was known for no finding to mean no fault.
    """

    title: str
    log: Log | None
    report: Report
    is_checked: bool = True


def of_run(
    optimizer: OptimizerEvidence, expect: Schedule | None, steps: int | None, is_complete: bool
) -> Verdict:
    """Judge the rates that the updates used, and how the schedulers were stepped."""
    planned = steps or optimizer.planned
    paced = pacing.pacing(optimizer, planned, is_complete)
    title = f"{_names(optimizer)}: {optimizer.updates:,} updates"
    if optimizer.start:
        title += f", resumed at {optimizer.start:,}"
    if planned:
        title += f", of {planned:,} planned"
    if not optimizer.schedulers:
        paced.notes.append("No scheduler was found, so only the rates themselves are judged.")
    if optimizer.record:
        paced.notes.append(f"Every update's rate is in {optimizer.record}.")
    ended_at = optimizer.start + optimizer.updates
    log, report = _checked(optimizer.rows, expect, planned, ended_at, paced)
    return Verdict(title, log, _combined(optimizer, paced, report, expect, planned))


def _names(optimizer: OptimizerEvidence) -> str:
    own = dict.fromkeys(each.name for each in optimizer.schedulers if not each.is_elsewhere)
    name = f"{optimizer.name} of {optimizer.parameters:,} parameters"
    return f"{name}, with {' and '.join(own)}" if own else name


def _checked(
    rows: list[Row], expect: Schedule | None, planned: int | None, ended_at: int, paced: Pacing
) -> tuple[Log, Report]:
    """`check`'s report. An expected schedule that needs a length gets the one that the run had."""
    try:
        return judged(rows, expect, planned)
    except MissingArgument as missing:
        if missing.argument != "steps":
            raise
    paced.notes.append(f"The schedule is taken to last {ended_at:,} updates. Pass --steps if not.")
    return judged(rows, expect, ended_at)


def _combined(
    optimizer: OptimizerEvidence,
    paced: Pacing,
    report: Report,
    expect: Schedule | None,
    planned: int | None,
) -> Report:
    """What the schedulers show comes first, since the rates show only its effects."""
    notes = [*paced.notes, *report.notes]
    if paced.findings:
        own_causes = ("wrong-peak", "negative", "not-finite", "first-rate")
        others = [finding for finding in report.findings if finding.code in own_causes]
        return replace(report, findings=[*paced.findings, *others], notes=paced.notes)
    if expect is not None:
        return replace(report, notes=notes)
    kept = []
    for finding in report.findings:
        if finding.code == "too-slow" and planned is None and paced.ahead is None:
            notes.insert(0, f"{finding.evidence} That is right if the run was meant to stop early.")
        elif finding.code == "too-fast" and paced.ahead is not None:
            kept.append(findings.too_short(finding))
        elif not _is_by_design(finding, optimizer, paced):
            kept.append(finding)
    return replace(report, findings=kept, notes=notes)


def _is_by_design(finding: Finding, optimizer: OptimizerEvidence, paced: Pacing) -> bool:
    """Whether the scheduler itself rules out a cause that was guessed from the rates."""
    if paced.ahead is None:
        return False
    if finding.code in ("too-slow", "per-epoch"):
        return True  # `pacing` has judged the length from the scheduler
    if finding.code == "restarted":
        return paced.ahead.rises_again
    return finding.code == "rebound" and any(map(_is_cyclic, optimizer.schedulers))


def _is_cyclic(scheduler: SchedulerEvidence) -> bool:
    return scheduler.is_lrkit or any(word in scheduler.name.lower() for word in _CYCLIC_NAMES)


def of_dry_run(optimizer: OptimizerEvidence, expect: Schedule | None, steps: int | None) -> Verdict:
    """Judge the rates that the script's scheduler would give."""
    planned = steps or optimizer.planned
    title = f"{_names(optimizer)}, before its first update"
    own = [each for each in optimizer.schedulers if not each.is_elsewhere]
    strays = [each for each in optimizer.schedulers if each.is_elsewhere]
    if not own and any(map(pacing.would_move, strays)):
        stuck = findings.discarded_optimizer(strays[0].name, max(optimizer.rows[0][1]))
        return Verdict(title, None, Report([stuck], []))
    if len(own) != 1 or not own[0].coming:
        return Verdict(title, None, Report([], [_why_unforeseeable(own)]), is_checked=False)

    (scheduler,) = own
    paced = Pacing(ahead=outlook(scheduler.coming))
    left = None if planned is None else planned - optimizer.start
    pace = scheduler.stated_pace
    if pace is None and not scheduler.is_per_epoch and _spans_the_run(scheduler, left):
        pace = 1
        paced.notes.append(f"{scheduler.name} is taken to be stepped once for each update.")
    if pace is None or left is None:
        return _without_a_plan(title, scheduler, left, paced, expect)

    run = Course(scheduler, outlook(scheduler.coming), pace, 0, left)
    (pacing.judge_fast if pace > 1 else pacing.judge_length)(run, paced)
    last_tick = scheduler.coming[-1][0]
    if scheduler.coming_error and last_tick < math.floor(run.ticks):
        at_step = optimizer.start + math.ceil((last_tick + 1) / pace)
        paced.findings.insert(0, findings.crashes(scheduler.name, at_step, scheduler.coming_error))
    elif last_tick < run.ticks - pace - 1:
        paced.notes.append(f"Only the first {last_tick:,} steps of {scheduler.name} were foreseen.")
    rows = _by_update(scheduler.coming, pace, optimizer.start, left)
    log, report = judged(rows, expect, planned)
    report = _combined(optimizer, paced, report, expect, planned)
    report = replace(report, notes=[*expression(log), *report.notes])
    return Verdict(f"{title}: the {left:,} updates to come", log, report)


def _why_unforeseeable(own: list[SchedulerEvidence]) -> str:
    reason = "No scheduler was found"
    if len(own) == 1:
        reason = f"{own[0].name} follows a metric, or cannot be copied"
    elif own:
        reason = "Several schedulers take turns"
    return f"{reason}, so the curve cannot be foreseen. Run without --dry to see it."


def _spans_the_run(scheduler: SchedulerEvidence, left: int | None) -> bool:
    """Whether its decay is too long to be one in epochs."""
    return left is not None and outlook(scheduler.coming).least_decay_end * 2 >= left


def _without_a_plan(
    title: str,
    scheduler: SchedulerEvidence,
    left: int | None,
    paced: Pacing,
    expect: Schedule | None,
) -> Verdict:
    """Show the curve by the scheduler's own steps, since their number in the run is not known."""
    ahead = outlook(scheduler.coming)
    if scheduler.is_per_epoch and _spans_the_run(scheduler, left) and ahead.decay_end is not None:
        length = f"its decay ends {findings.after_steps(ahead.decay_end, ahead.seen)}"
        paced.findings.append(findings.per_epoch(scheduler.name, None, length))
    turn = max(ahead.warmup_end, ahead.first_move if math.isfinite(ahead.first_move) else 0)
    shown = ahead.least_decay_end or max(_SHOWN_TURNS * turn, _FEWEST_SHOWN)
    rows = [(scheduler.start + tick, rates) for tick, rates in scheduler.coming if tick < shown]
    log, report = judged(rows, None, None)
    unknown = "The run's length is not known: pass --steps."
    if left is not None:
        unknown = "How many of them the run makes is not known."
    notes = [f"This is the curve over the scheduler's own steps. {unknown}", *expression(log)]
    if expect is not None:
        notes.insert(0, "--expect was not checked, since it counts updates. Run without --dry.")
    certain = [each for each in report.findings if each.code in ("negative", "not-finite")]
    return Verdict(title, log, Report([*paced.findings, *certain], notes), is_checked=False)


def _by_update(coming: list[Row], pace: float, start: int, updates: int) -> list[Row]:
    """Rows by ticks as rows by updates. Ticks that the sample has dropped are left out."""
    ticks, table = table_of(coming)
    if pace < 1:
        made = np.unique(np.linspace(0, updates - 1, FIRST_ROWS + LATER_ROWS).round())
        due = made // round(1 / pace)
    else:
        due = ticks[(ticks % pace == 0) & (ticks < updates * pace)]
        made = due / pace
    is_known = np.isin(due, ticks)
    rates = table[np.searchsorted(ticks, due[is_known])]
    return list(zip((start + made[is_known]).astype(int).tolist(), rates.tolist(), strict=True))
