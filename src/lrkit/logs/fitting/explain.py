"""Choose among hypotheses about a log. `identify` passes presets, and `check` passes faults."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Grade, Match, Rate, Rows

# What a candidate stands for, such as a schedule or a finding. `explain` only passes it on.
Value = TypeVar("Value")


@dataclass(frozen=True)
class Proposal(Generic[Value]):
    """A hypothesis with its numbers filled in.

    Attributes:
        value: What it stands for.
        rate: The curve that it predicts.
        cost: How unlikely its numbers are, from 0 up. See `tuning`.
        offsets: The alignments to try, if they are not the log's own.
    """

    value: Value
    rate: Rate
    cost: float = 0
    offsets: tuple[float, ...] = ()


@dataclass(frozen=True)
class Hypothesis(Generic[Value]):
    """A kind of curve that a log may follow.

    Attributes:
        propose: Looks at the log and gives the candidates that are worth trying. It is called only
            if the hypothesis could still win.
        prior: How unlikely this kind is, whatever its numbers. See `tuning`.
        best_grade: The best match that its candidates can be expected to reach.
        worst_grade: The worst match that counts.
        most_misfit: A near match counts only if `Rows.misfit` is at most this.
    """

    propose: Callable[[], Iterable[Proposal[Value]]]
    prior: float = 0
    best_grade: Grade = Grade.EXACT
    worst_grade: Grade = Grade.NEAR
    most_misfit: float = math.inf

    @property
    def least_cost(self) -> float:
        """No explanation from this hypothesis costs less."""
        return self.prior + _grade_cost(self.best_grade)


@dataclass(frozen=True)
class Explanation(Generic[Value]):
    """A candidate that fits.

    Attributes:
        value: What it stands for.
        rate: Its curve.
        match: How that fits the rows.
        cost: The sum of its prior, the cost of its numbers and that of the match.
    """

    value: Value
    rate: Rate
    match: Match
    cost: float


def explain(
    rows: Rows,
    hypotheses: Iterable[Hypothesis[Value]],
    margin: float = 0,
    ceiling: float = math.inf,
) -> list[Explanation[Value]]:
    """The likeliest explanations of the rows, at most one for each hypothesis, the best first.

    Args:
        rows: What was logged.
        hypotheses: What may have happened. Of two that cost the same, the earlier wins.
        margin: How much more than the best another may cost, and still be given.
        ceiling: Only explanations that cost less than this are of interest.
    """
    found: list[Explanation[Value]] = []
    with np.errstate(all="ignore"):  # trial numbers may overflow
        for hypothesis in sorted(hypotheses, key=lambda each: each.least_cost):
            if hypothesis.least_cost >= ceiling:
                break
            if explanation := _likeliest(rows, hypothesis, ceiling):
                found.append(explanation)
                ceiling = min(ceiling, explanation.cost + margin)
    found.sort(key=lambda each: each.cost)
    return [each for each in found if each.cost <= ceiling]


def match_cost(rows: Rows, rate: Rate, match: Match) -> float:
    """How much less likely a match is than an exact one."""
    cost = _grade_cost(match.grade) + tuning.SKIP_COST * len(match.skipped)
    if match.grade is Grade.NEAR:
        # Errors this far below a negligible one are all alike.
        finest = tuning.NEGLIGIBLE**2 * rows.top or 1
        cost += tuning.MISFIT_COST * math.log2(max(rows.misfit(rate) / finest, 1))
    return cost


def _grade_cost(grade: Grade) -> float:
    return {Grade.EXACT: 0, Grade.LAGGED: tuning.LAG_COST, Grade.NEAR: tuning.NEAR_COST}[grade]


def _likeliest(
    rows: Rows, hypothesis: Hypothesis[Value], ceiling: float
) -> Explanation[Value] | None:
    best = None
    for candidate in sorted(hypothesis.propose(), key=lambda each: each.cost):
        cost = hypothesis.prior + candidate.cost
        affordable = [grade for grade in Grade if cost + _grade_cost(grade) < ceiling]
        if not affordable:
            break
        aligned = rows.aligned(*candidate.offsets) if candidate.offsets else rows
        match = aligned.match(candidate.rate, min(max(affordable), hypothesis.worst_grade))
        if match is None:
            continue
        if match.grade is Grade.NEAR and aligned.misfit(candidate.rate) > hypothesis.most_misfit:
            continue
        cost += match_cost(aligned, candidate.rate, match)
        if cost < ceiling:
            best, ceiling = Explanation(candidate.value, candidate.rate, match, cost), cost
    return best
