"""Judges how a script steps its schedulers, from counts that no log holds."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from lrkit.audit import findings
from lrkit.audit.outlook import Outlook, outlook
from lrkit.audit.probe.evidence import OptimizerEvidence, SchedulerEvidence
from lrkit.logs import Finding
from lrkit.training.pace import Pace, PaceKind

# A scheduler that is stepped at most once in this many updates is taken to be stepped per epoch.
SHORTEST_EPOCH = 2
# A decay that is this many times as long as the run leaves a cosine at a quarter of its peak.
FAR_BEYOND = 1.5
_SAME_LENGTH = 0.05  # lengths that differ by less than this share were meant to be the same
# Nobody warms up for this many epochs, or trains for that many, so such lengths count updates.
_LONGEST_WARMUP_IN_EPOCHS, _LONGEST_RUN_IN_EPOCHS = 50, 10_000
# A position goes back only when a run starts over. A metric does so in many of the calls.
_FEWEST_BACKWARD_CALLS, _BACKWARD_SHARE = 3, 0.3
_REBOUND = 1.1  # a cosine that is stepped this many times its length has risen by 2% of its peak
FEWEST_IDLE_UPDATES = 20  # a shorter run may simply have ended before its first epoch did


@dataclass
class Pacing:
    """The verdict on one optimizer's schedulers.

    Attributes:
        findings: Their faults.
        notes: What is odd, and may be meant.
        ahead: The outlook of the scheduler that sets the rate, if there is just one.
    """

    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ahead: Outlook | None = None


def pacing(optimizer: OptimizerEvidence, planned: int | None, is_complete: bool) -> Pacing:
    """Judge the schedulers of a run.

    Args:
        optimizer: The evidence.
        planned: The run's length in updates, if the user or the trainer gave one.
        is_complete: Whether the script came to its own end.
    """
    verdict = Pacing()
    own = [each for each in optimizer.schedulers if not each.is_elsewhere]
    # One that a trainer steps per epoch counts as stepped, though no epoch has ended yet.
    stepped = [each for each in own if each.calls or each.stated_pace]
    for scheduler in own:
        if scheduler.error:
            position = optimizer.start + optimizer.updates
            verdict.findings.append(findings.crashes(scheduler.name, position, scheduler.error))
    if stuck := _stuck(optimizer, stepped, is_complete):
        verdict.findings.append(stuck)
        return verdict
    left = None if planned is None else planned - optimizer.start
    for scheduler in stepped:
        ahead = outlook(scheduler.coming)
        pace = pace_of(scheduler)
        if pace is None:
            continue
        run = Course(scheduler, ahead, pace, optimizer.updates, left)
        if _is_stepped_too_often(scheduler):
            judge_fast(run, verdict)
        elif len(stepped) == 1:  # of several, each has only a part of the run
            judge_length(run, verdict)
    if len(stepped) == 1 and stepped[0].coming:
        verdict.ahead = outlook(stepped[0].coming)
    return verdict


def _stuck(
    optimizer: OptimizerEvidence, stepped: list[SchedulerEvidence], is_complete: bool
) -> Finding | None:
    """The reason why the rate never moved, if a scheduler was meant to move it."""
    for scheduler in stepped:
        if scheduler.backward_calls >= max(
            _FEWEST_BACKWARD_CALLS, scheduler.calls * _BACKWARD_SHARE
        ):
            return findings.given_a_metric(scheduler.name, max(optimizer.rows[-1][1]))
    rates = {max(each) for _, each in optimizer.rows}
    if len(rates) != 1:
        return None
    (rate,) = rates
    for scheduler in stepped:
        # The last call came after the last update, and a trainer may hold back one more.
        if outlook(scheduler.coming).first_move < scheduler.ticks - 2 and len(stepped) == 1:
            return findings.no_effect(scheduler.name, scheduler.calls, rate)
    if stepped:
        return None
    for scheduler in filter(would_move, optimizer.schedulers):
        if scheduler.is_elsewhere:
            return findings.discarded_optimizer(scheduler.name, rate)
        # In a run that was cut short, the first epoch may not have ended yet.
        could_be_per_epoch = not is_complete and rate > 0
        if optimizer.updates >= FEWEST_IDLE_UPDATES and not could_be_per_epoch:
            return findings.never_stepped(scheduler.name, scheduler.method, optimizer.updates, rate)
    return None


def would_move(scheduler: SchedulerEvidence) -> bool:
    """Whether stepping it would change the rate. One that follows a metric is taken to."""
    return not scheduler.coming or math.isfinite(outlook(scheduler.coming).first_move)


def pace_of(scheduler: SchedulerEvidence) -> float | None:
    """Its ticks to an update."""
    if len(scheduler.moves) > 1:
        (first_update, first_tick), (last_update, last_tick) = (
            scheduler.moves[0],
            scheduler.moves[-1],
        )
        return (last_tick - first_tick) / (last_update - first_update) or None
    if scheduler.stated_pace or not scheduler.moves:
        return scheduler.stated_pace
    ((updates, ticks),) = scheduler.moves
    return ticks / updates if updates and ticks > 0 else None


def _is_stepped_too_often(scheduler: SchedulerEvidence) -> bool:
    """`Pace` allows for the updates that a GradScaler skips while the scheduler goes on."""
    pace = Pace()
    for (before, _), (updates, ticks) in pairwise(scheduler.moves):
        if updates - before > 1:
            pace.reset()
        fault = pace.update(round(ticks))
        if fault is not None and fault.kind is PaceKind.TOO_FAST:
            return True
    return False


@dataclass(frozen=True)
class Course:
    """One scheduler in one run. Updates and ticks count from the start of the process.

    Attributes:
        pace: Its ticks to an update.
        updates: How many were made.
        planned: How many were to be made, if that is known.
    """

    scheduler: SchedulerEvidence
    ahead: Outlook
    pace: float
    updates: int
    planned: int | None

    @property
    def ticks(self) -> float:
        """How far the scheduler gets in the whole run."""
        updates_to_come = max((self.planned or 0) - self.updates, 0)
        return max(self.scheduler.ticks + updates_to_come * self.pace, 1)


def _is_about(length: float | None, other: float) -> bool:
    return length is not None and abs(length - other) <= max(_SAME_LENGTH * other, 1)


def judge_fast(run: Course, verdict: Pacing) -> None:
    """Several ticks to an update are right only for a scheduler that is sized in them."""
    name, end = run.scheduler.name, run.ahead.decay_end
    is_accelerates = (
        _is_about(run.scheduler.stated_pace, run.pace) and run.scheduler.stated_pace != 1
    )
    outlasts_the_run = end is None or end >= run.ticks
    if _is_about(end, run.ticks) or (is_accelerates and outlasts_the_run):
        verdict.notes.append(
            f"{name} is stepped {run.pace:.3g} times for each update, and its lengths count those "
            "steps."
        )
        judge_length(run, verdict)
    else:
        verdict.findings.append(findings.too_fast(name, run.pace, is_accelerates))


def judge_length(run: Course, verdict: Pacing) -> None:
    """Whether the scheduler gets through its decay."""
    name, ahead = run.scheduler.name, run.ahead
    if run.pace <= 1 / SHORTEST_EPOCH and (length := _length_in_updates(run)):
        verdict.findings.append(findings.per_epoch(name, run.pace, length))
    elif swing := swinging(name, ahead, run.ticks, run.pace):
        verdict.findings.append(swing)
    elif ahead.decay_end is not None and ahead.least_decay_end >= FAR_BEYOND * run.ticks:
        if run.planned is not None and run.planned >= run.updates:
            verdict.findings.append(findings.too_slow(name, ahead.decay_end, ahead.seen, run.ticks))
        else:
            verdict.notes.append(
                f"The decay of {name} ends {findings.after_steps(ahead.decay_end, ahead.seen)}, "
                f"and the run stepped it {run.ticks:,.0f} times. If it was not meant to stop "
                "early, the schedule is too long. Pass --steps to have that judged."
            )


def swinging(name: str, ahead: Outlook, ticks: float, pace: float) -> Finding | None:
    """torch's cosine past its end. In a log, many such waves could be meant as cycles."""
    if name != "CosineAnnealingLR" or not ahead.decay_end or ticks < _REBOUND * ahead.decay_end + 1:
        return None
    return findings.swings(name, ahead.decay_end, ticks, round(ahead.decay_end / pace))


def _length_in_updates(run: Course) -> str | None:
    """What shows, if anything does, that a scheduler stepped per epoch is sized in updates."""
    ahead = run.ahead
    end = ahead.least_decay_end
    if ahead.decay_end is not None and end >= FAR_BEYOND * run.ticks:
        # With a plan, anything near the run's updates will do. Without one the run may have been
        # stopped early, and so only the very number counts.
        fits = end >= run.planned / 2 if run.planned else _is_about(end, run.updates)
        if fits or end >= _LONGEST_RUN_IN_EPOCHS:
            return f"its decay ends {findings.after_steps(ahead.decay_end, ahead.seen)}"
    if ahead.warmup_end >= max(FAR_BEYOND * run.ticks, _LONGEST_WARMUP_IN_EPOCHS):
        return f"its warmup ends {findings.after_steps(ahead.warmup_end, ahead.seen)}"
    return None
