"""Curves that run at another speed, and the search for the factor."""

import math
from collections.abc import Callable

import numpy as np

from lrkit.logs.findings import Alternative, Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import roundings
from lrkit.logs.fitting.rows import Rate
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.log import Floats
from lrkit.logs.views.deviation import (
    Cause,
    Deviation,
    OpenCurve,
    Proposals,
    are_alike,
    factor_cost,
    filled_in,
    is_noticeable,
)

FACTORS = np.array(
    sorted({*np.geomspace(1, 10_000, 120), *np.arange(1.25, 4, 0.25), *range(4, 33)})
)
# Where each trial resolves the schedule anew, the grid has to be coarser.
FEW_FACTORS = np.array(sorted({*np.geomspace(1, 64, 13), 1.2, 3, 5, 6, 10}))
TIE = 0.1  # a cost that only decides between candidates that are otherwise equal
# The presets whose decay is meant to end with the run.
ENDING_WITH_RUN = ("linear", "cosine", "wsd", "polynomial", "one_cycle")

_FACTOR_DIGITS = 4
_NOTICEABLY_LARGER = 1.2
_FLAT = 1e-3  # a rate that has moved by less than this share of the peak is still at it


def at_speed(rate: Rate) -> OpenCurve:
    """The whole curve on a clock that runs at another speed."""
    # Rounded, so that 3 * (500 / 3) is on the right side of a jump.
    return lambda speed, updates: rate(np.round(updates * speed, 7))


def with_decay_for_length(rate: Rate, intended: IntendedCurve) -> OpenCurve:
    """The right warmup, and the rest fitted into a run that is some factor as long."""
    warmup, steps = intended.warmup, intended.steps or 1

    def curve(factor: Floats, updates: Floats) -> Floats:
        speed = max(steps - warmup, 0) / np.maximum(steps * factor - warmup, 1e-3)
        return rate(np.where(updates < warmup, updates, warmup + (updates - warmup) * speed))

    return curve


def with_turns_for_length(rate: Rate, intended: IntendedCurve) -> OpenCurve:
    """The right warmup, and every later turn at its share of a run that is some factor as long."""

    def curve(factor: Floats, updates: Floats) -> Floats:
        later = np.maximum(np.round(updates / factor, 7), intended.warmup)
        return rate(np.where(updates < intended.warmup, updates, later))

    return curve


def inverted(curve: OpenCurve) -> OpenCurve:
    return lambda factor, updates: curve(1 / factor, updates)


def one_by_one(rate_for: Callable[[float], Rate]) -> OpenCurve:
    return lambda numbers, updates: np.array(
        [rate_for(n)(updates) for n in numbers.ravel().tolist()]
    )


def has_phases_in_shares(intended: IntendedCurve) -> bool:
    """Whether another length gives a curve that no change of speed does. That search is slow."""
    if not intended.steps:
        return False
    doubled = intended.with_length(2).rate
    simpler = [with_decay_for_length(intended.rate, intended), inverted(at_speed(intended.rate))]
    covered = [intended.rate, *(filled_in(curve, 2) for curve in simpler)]
    return not any(are_alike(doubled, rate, 2 * intended.steps) for rate in covered)


def one_after_another(rates: list[Rate], places: list[int]) -> Rate:
    """The first curve up to the first place, the second from there to the next, and so on."""

    def rate(updates: Floats) -> Floats:
        stretches = np.searchsorted(places, updates, "right")
        values = np.empty(updates.shape)
        for stretch in np.unique(stretches).tolist():
            inside = stretches == stretch
            values[inside] = rates[stretch](updates[inside])
        return values

    return rate


def with_round_factors(
    deviation: Deviation,
    rate_for: Callable[[float], Rate],
    estimate: float,
    finding_for: Callable[[float], Finding],
    prior: float = 0,
    look_alikes: tuple[Alternative, ...] = (),
    offsets_for: Callable[[float], tuple[float, ...]] = lambda _: (),
) -> Proposals:
    """A candidate for each round factor that an estimate may stand for."""
    rows = deviation.rows.sample
    after_warmup = rows.rates[rows.steps > deviation.intended.warmup + 1]
    holds_peak = len(after_warmup) > 1 and np.ptp(after_warmup) < _FLAT * rows.top
    holds_peak = holds_peak and after_warmup.max() == rows.top
    for factor in {2, 4, 8, round(estimate), *roundings(estimate, _FACTOR_DIGITS), estimate}:
        if factor < 1 or not is_noticeable(factor):
            continue
        if holds_peak and factor > tuning.LONGEST_PLATEAU:
            continue
        # Of equally round factors, the one nearest to the estimate wins.
        cost = prior + factor_cost(factor) + TIE * abs(math.log(factor / estimate))
        if factor > tuning.LARGEST_USUAL_FACTOR:
            cost += tuning.OCCASIONAL_FAULT
        finding = finding_for(factor)
        larger = Alternative(finding.code, {}, "the same fault with a larger factor")
        cause = Cause(
            finding,
            relatives=((larger, rate_for(_NOTICEABLY_LARGER * factor)),),
            look_alikes=deviation.other_warmups or look_alikes,
        )
        yield Proposal(cause, rate_for(factor), cost, offsets_for(factor))
