"""Runs side by side: which loss they are judged by, how each ended, and their order."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from lrkit import names
from lrkit.comparing.losses import RISE_NOISES, LossSummary, far_above
from lrkit.comparing.settings import Value, differences
from lrkit.comparing.sources import NamedRun
from lrkit.comparing.summary import AT_PEAK, RunSummary
from lrkit.errors import spelled
from lrkit.forecast.peak import SAME_VALUE

TIE_NOISES = 2  # standard deviations of the difference; equal runs tie 19 times in 20
# A run with no stated length was cut short if at least this many longer runs agree on theirs,
LONGER_RUNS = 2
# and its rate is still at the peak, or ends higher than theirs by this share of the peak.
HIGHER_END = 0.05
HIGHER_PEAK = 1.4  # runs whose peaks are closer than this factor differ for another reason
STALE_SHARE = 0.1  # a validation loss from more than this share of the run before its end is noted


class RunStatus(Enum):
    """How a run ended. The table lists runs in this order."""

    FINISHED = "finished"
    UNFINISHED = "unfinished"
    DIVERGED = "diverged"
    UNREADABLE = "unreadable"


@dataclass(frozen=True, eq=False)
class RankedRun:
    """A run in a comparison.

    Args:
        name: The part of its path that tells it from the others, or its name in its file.
        path: Its log or folder.
        status: Its `value` is "finished", "unfinished", "diverged" or "unreadable".
        summary: What its log shows, if that can be read.
        loss: The loss that the runs are judged by.
        rank: Its place, from 1. Only finished runs with a loss have one, and ties share theirs.
        tie: Whether another run shares its rank.
        reason: Why it is not ranked.
        settings: Its value of each setting in which the runs differ, other than the schedule, the
            length and the seed.
    """

    name: str
    path: Path | None
    status: RunStatus
    summary: RunSummary | None = field(default=None, repr=False)
    loss: LossSummary | None = field(default=None, repr=False)
    rank: int | None = None
    tie: bool = False
    reason: str | None = None
    settings: Mapping[str, Value] = field(default_factory=dict)

    @property
    def peak(self) -> float | None:
        """Its peak rate, if it logs a rate."""
        return self.summary.peak if self.summary and self.summary.schedule else None

    @property
    def final_loss(self) -> float:
        """The loss that it ends with. It is infinite if there is none."""
        if self.loss is None or math.isnan(self.loss.final):
            return math.inf
        return self.loss.final


@dataclass(frozen=True)
class Ranking:
    """The rows, best first."""

    rows: list[RankedRun]
    by_validation: bool
    notes: list[str]


def same(one: float, other: float) -> bool:
    """Whether two peaks, or two lengths, differ only by how they were logged."""
    return max(one, other) <= SAME_VALUE * min(one, other)


def ranked(found: Sequence[NamedRun], allow_validation: bool = True) -> Ranking:
    """Put runs in order.

    Args:
        found: The runs.
        allow_validation: Whether the validation loss is used if all runs have one.
    """
    runs = [run for _, _, run in found if isinstance(run, RunSummary)]
    # A run that diverged before its first evaluation must not change how the others are judged.
    judged = [run for run in runs if (run.training or run.validation) and not _own_divergence(run)]
    with_validation = [run for run in judged if run.validation]
    by_validation = allow_validation and bool(judged) and len(with_validation) == len(judged)

    rows = []
    settings = iter(differences([run.settings for run in runs]))
    for name, path, run in found:
        if isinstance(run, str):
            rows.append(RankedRun(name, path, RunStatus.UNREADABLE, reason=run))
            continue
        status, reason = _ending(run, runs)
        loss = run.validation if by_validation else run.training
        if loss is None:
            reason = reason or "Its log has no loss to compare."
        rows.append(
            RankedRun(name, path, status, run, loss, reason=reason, settings=next(settings))
        )
    rows = _with_ranks(_in_order(list(_beside_the_best(_in_order(rows)))))

    notes = list(_notes(rows, by_validation))
    if allow_validation and with_validation and not by_validation:
        notes.append(
            f"Only {len(with_validation)} of the runs log a validation loss, so all are judged "
            "by their training loss."
        )
    return Ranking(rows, by_validation, notes)


def _in_order(rows: list[RankedRun]) -> list[RankedRun]:
    return sorted(rows, key=lambda row: (list(RunStatus).index(row.status), row.final_loss))


def _ending(run: RunSummary, runs: Sequence[RunSummary]) -> tuple[RunStatus, str | None]:
    if reason := _own_divergence(run):
        return RunStatus.DIVERGED, reason
    where = f"It stops at {run.unit} {run.reached:,.10g}"
    if not run.ends_near(run.planned):
        if run.plan_is_stated:
            return RunStatus.UNFINISHED, f"{where} of {run.planned:,.10g}."
        return RunStatus.UNFINISHED, f"{where}, and its decay would end at {run.planned:,.10g}."
    if length := _length_of_longer_runs(run, runs):
        return RunStatus.UNFINISHED, f"{where}, and the runs like it go on to {length:,.10g}."
    return RunStatus.FINISHED, None


def _own_divergence(run: RunSummary) -> str | None:
    """What shows that a run diverged, in its own log."""
    for loss in filter(None, (run.training, run.validation)):
        if not len(loss.steps):
            return "Its loss is never finite."
        if math.isnan(loss.final):
            return f"Its loss is not finite after {run.unit} {loss.last_step:,.10g}."
    # A validation loss that rises by itself is overfitting.
    if run.training and run.training.blew_up:
        lowest = run.training.smoothed.min()
        return f"Its training loss rose from {lowest:.4g} to {run.training.final:.4g}."
    return None


def _length_of_longer_runs(run: RunSummary, runs: Sequence[RunSummary]) -> float | None:
    """The length that a run was probably meant to have, if its own rates cannot show that.

    A run that is stopped before its decay looks like a finished one at a constant rate.
    """
    others = [other for other in runs if other is not run and other.unit == run.unit]
    if run.plan_is_stated or any(same(other.length, run.length) for other in others):
        return None
    longer = sorted((o for o in others if not run.ends_near(o.length)), key=lambda o: o.length)
    for first, last in zip(longer, longer[LONGER_RUNS - 1 :], strict=False):
        if same(first.length, last.length):
            their_end = max(_end_share(first), _end_share(last))
            return first.length if _end_share(run) > min(AT_PEAK, their_end + HIGHER_END) else None
    return None


def _end_share(run: RunSummary) -> float:
    """The last rate, as a share of the peak."""
    return float(run.rates[-1] / run.peak) if run.peak else 0.0


def _beside_the_best(rows: list[RankedRun]) -> Iterator[RankedRun]:
    """Marks runs that never trained, since their peak was too high. `rows` is in order."""
    finished = [
        (r, r.summary, r.loss)
        for r in rows
        if r.status is RunStatus.FINISHED and r.summary and r.loss
    ]
    for row in rows:
        if row.status is RunStatus.FINISHED and row.summary and row.loss:
            length = row.summary.length
            best, run, loss = next(
                each
                for each in finished
                if same(each[1].length, length) and each[0].settings == row.settings
            )
            half_way = (loss.first + loss.final) / 2
            trained_little = row.loss.final > half_way
            if (
                row.summary.peak > HIGHER_PEAK * run.peak > 0
                and trained_little
                and row.loss.final - loss.final > RISE_NOISES * loss.noise
                and far_above(row.loss.final, loss.final, loss.first)
            ):
                reason = f"It ends far above {best.name}, which has a lower peak."
                yield replace(row, status=RunStatus.DIVERGED, reason=reason)
                continue
        yield row


def _with_ranks(rows: list[RankedRun]) -> list[RankedRun]:
    """Each row ties with the last one that took a new rank, if it is within their noise of it."""
    losses = [row.loss for row in rows if row.status is RunStatus.FINISHED and row.loss]
    ranks: list[int] = []
    leader = 0
    for place, loss in enumerate(losses):
        leading = losses[leader]
        if loss.final - leading.final > TIE_NOISES * math.hypot(loss.noise, leading.noise):
            leader = place
        ranks.append(leader + 1)
    first = zip(rows, ranks, strict=False)
    with_ranks = [replace(row, rank=rank, tie=ranks.count(rank) > 1) for row, rank in first]
    return with_ranks + rows[len(ranks) :]


def _notes(rows: list[RankedRun], by_validation: bool) -> Iterator[str]:
    placed = [
        (row.name, row.summary, row.loss) for row in rows if row.rank and row.summary and row.loss
    ]
    lengths = [run.length for _, run, _ in placed]
    if len({run.unit for _, run, _ in placed}) > 1:
        yield "Some logs count steps and others epochs, so their lengths cannot be compared."
    elif lengths and not same(min(lengths), max(lengths)):
        yield "The runs differ in length, and the ranks favour the longer ones."
    if differing := dict.fromkeys(key for row in rows for key in row.settings):
        yield (
            f"The runs also differ in {names.listing(differing)}, so their ranks do not show the "
            "effect of the learning rate alone."
        )
    if parts := [loss.name for _, _, loss in placed if not names.is_plain_loss(loss.name)]:
        picking = spelled("loss=", "--loss-column")
        yield f"The loss is {names.listing(dict.fromkeys(parts))}. {picking} picks another."
    if len(placed) > 1 and not all(loss.noise_is_known for _, _, loss in placed):
        yield "Some logs are too short to show their noise, so more runs may tie than are marked."
    for name, run, loss in placed:
        if by_validation and loss.last_step < (1 - STALE_SHARE) * run.reached:
            yield (
                f"{name} was last validated at {run.unit} {loss.last_step:,.10g} of "
                f"{run.length:,.10g}, so its loss is not its final one."
            )
