"""Compare schedules under a fitted law: given ones, the presets' best, and cooldowns."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, typed
from lrkit.forecast.history import RateHistory
from lrkit.forecast.law import Floats, warmup_of
from lrkit.forecast.model import Model
from lrkit.forecast.runs import Run, as_length, as_rates, check_length
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.presets.decays import cosine, exponential, linear, polynomial, wsd
from lrkit.schedule.primitives import hold, ramp

TIE = 0.005  # twice the noise between runs of a language model; it shrinks with a loss below 1
FAR = 4  # a forecast more than this many times as long as the longest run is flagged
# A warmup is flagged if it differs from the runs' by half its length and by 1% of the longest run.
OTHER_WARMUP, OTHER_WARMUP_OF_RUN = 0.5, 0.01
COOLED = 0.001  # a run whose rate is below this share of its peak has nothing left to cool
MOST_CANDIDATES = 100

# What the search tries.
SHAPES = ("linear", "cosine", "1-sqrt")
DECAY_PERCENTS = (5, 10, 15, 20, 30, 40, 50, 60, 80)  # of the run
ENDS: tuple[int | str, ...] = (0, "1%", "3%", "10%", "30%")
POWERS = (0.5, 1.5, 2)
SAMPLES = 2000  # it looks at this many updates of each schedule


@dataclass(frozen=True, eq=False)
class Forecast:
    """A row of a comparison.

    Args:
        name: The candidate's name.
        rank: Its place, from 1. Schedules that tie share one; one with no forecast has none.
        loss: The forecast loss after the last update.
        error: Half the width of the 90% interval around it. It is infinite if none can be given.
        notes: How the schedule differs from what the fitted runs show.
        schedule: The candidate.
        rates: The rate of every update.
    """

    name: str
    rank: int | None
    loss: float
    error: float
    notes: tuple[str, ...]
    schedule: Schedule = field(repr=False)
    rates: Floats = field(repr=False)


class _Contender(NamedTuple):
    name: str
    schedule: Schedule
    rates: Floats


def rank(
    model: Model,
    candidates: Mapping[str, Schedule] | Iterable[Schedule],
    steps: int | str | None = None,
    **run: Any,
) -> list[Forecast]:
    """The candidates' final losses, best first.

    Args:
        model: What `fit` returned.
        candidates: Schedules, in a list or by name. One without a peak gets the fitted runs'.
        steps: The length of the run to forecast, in updates.
        **run: Other keywords of `Schedule.over`, such as `steps_per_epoch`.
    """
    if isinstance(candidates, Schedule):
        candidates = [candidates]
    if not isinstance(candidates, Mapping):
        candidates = {repr(each): each for each in candidates}
    if not 0 < len(candidates) <= MOST_CANDIDATES:
        raise ScheduleError(f"There are {len(candidates)} candidates. Give 1 to {MOST_CANDIDATES}.")
    resolved = []
    for name, written in candidates.items():
        schedule = as_schedule(name, written)
        curve = schedule.over(steps, **{"peak": model.peak, **run})
        resolved.append(_Contender(name, schedule, as_rates(curve, name)))
    return _ranked(model, resolved)


def search(model: Model, steps: int | str) -> list[Forecast]:
    """Each decay preset with the decay length and floor that is forecast to end lowest, best first.

    The peak and the warmup stay those of the fitted runs: a forecast cannot choose them.

    Args:
        model: What `fit` returned.
        steps: The length of the run to forecast, in updates.
    """
    steps = as_length(steps)
    check_length(steps)
    too_short = max(model.first_step, model.warmup + 1)
    if steps <= too_short:
        raise ScheduleError(
            f"{typed('steps', steps)} ends in the warmup or the first steps, for which no "
            f"loss is forecast. Ask for more than {too_short}."
        )
    peak = float(f"{model.peak:.3g}")
    best = [
        min(family, key=lambda schedule: _rough_loss(model, schedule.over(steps), steps))
        for family in _families(steps, peak=peak, warmup=model.warmup)
        if family
    ]
    return rank(model, best, steps)


def cool_down(model: Model, run: Run, steps: int | str) -> list[Forecast]:
    """What a run would reach by cooling down now, in each of three shapes, or by holding its rate.

    The best comes first. Holding comes last among those that it ties with. Each row's `schedule`
    is only the part that follows the run.

    Args:
        model: What `fit` returned.
        run: The run so far. It continues from its last logged loss.
        steps: How many more updates it gets.
    """
    steps = as_length(steps)
    check_length(steps)
    past = run.lr[: run.steps.max(initial=0) + 1]
    now = float(f"{past[-1]:.4g}")
    if now <= COOLED * past.max():
        raise ScheduleError(
            f"{run.name or 'The run'} has cooled down already: its last rate is {now:.2g}."
        )
    holding = hold(steps, level=now)
    tails = [*(ramp(steps, start=now, end=0, shape=shape) for shape in SHAPES), holding]
    candidates = [
        _Contender(repr(tail), tail, np.append(past, tail.over().values())) for tail in tails
    ]
    # The law tends to underrate a decay, so a tie is no reason to hold.
    return sorted(
        _ranked(model, candidates), key=lambda row: (row.rank or math.inf, row.schedule is holding)
    )


def _families(steps: int, **common: Any) -> Iterator[list[Schedule]]:
    """For each preset, or each shape of `wsd`, the variations that the search tries."""
    after_warmup = steps - common["warmup"]
    decays = [f"{percent}%" for percent in DECAY_PERCENTS if percent * steps < 100 * after_warmup]
    for shape in SHAPES:
        yield [
            wsd(**common, decay=decay, decay_shape=shape, end=end)
            for decay, end in product(decays, ENDS)
        ]
    yield [linear(**common, end=end) for end in ENDS]
    yield [cosine(**common, end=end) for end in ENDS]
    yield [polynomial(**common, power=power, end=end) for power, end in product(POWERS, ENDS)]
    yield [exponential(**common, end=end) for end in ENDS if end]


def _rough_loss(model: Model, curve: Curve, steps: int) -> float:
    """The final loss, from an even sample of the curve's updates."""
    count = min(steps, SAMPLES)
    shares = curve((np.arange(count) + 0.5) * steps // count) / model.peak
    return float(RateHistory(shares, np.array([count]), steps / count).loss(model.law)[0])


def _ranked(model: Model, candidates: list[_Contender]) -> list[Forecast]:
    """The forecasts, best first. Each ties with the last that took a new rank, if it is near it."""
    known, unknown = [], []
    for name, schedule, rates in candidates:
        history = RateHistory(rates / model.peak, np.array([len(rates)]))
        loss, uncertainty = float(history.loss(model.law)[0]), model._uncertainty(history)
        error = float(model._errors(rates, history.steps, uncertainty)[0])
        row = Forecast(name, None, loss, error, tuple(_notes(model, rates)), schedule, rates)
        if model._is_within_law(rates, history.steps)[0]:
            known.append((row, uncertainty))
        else:
            unknown.append(row)
    known.sort(key=lambda pair: pair[0].loss)
    rows, leader = [], 0
    for place, (row, uncertainty) in enumerate(known):
        leading, its_uncertainty = known[leader]
        margin = max(TIE * min(1, abs(leading.loss)), uncertainty.of_difference(its_uncertainty)[0])
        if row.loss - leading.loss > margin:
            leader = place
        rows.append(replace(row, rank=leader + 1))
    return rows + unknown


def _notes(model: Model, rates: Floats) -> Iterator[str]:
    warmup = warmup_of(rates)
    similar_warmup = max(OTHER_WARMUP * model.warmup, OTHER_WARMUP_OF_RUN * model.longest)
    if not model._has_own_peak(rates):
        yield model._other_peak_note(rates)
    if len(rates) <= max(model.first_step, warmup):
        yield "The run ends in the warmup or the first steps, for which no loss is forecast."
    elif abs(warmup - model.warmup) > similar_warmup:
        yield (
            f"The warmup is {warmup} steps, and that of the fitted runs {model.warmup}. "
            "The forecast does not know what a warmup is worth."
        )
    if reason := model._why_no_interval(len(rates) - 1):
        yield reason
    elif len(rates) > FAR * (model.longest + 1):
        yield (
            f"This is {len(rates) / model.longest:.1f} times as long as the longest fitted run. "
            "The forecast knows nothing of overfitting or of running out of data."
        )
