"""Compare schedules under a fitted law: given ones, the presets' best, and cooldowns."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError
from lrkit.forecast.law import Course, Floats, warmup_of
from lrkit.forecast.model import NINETY_PERCENT, Model
from lrkit.forecast.runs import Run, as_rates, check_length
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.presets.decays import cosine, exponential, linear, polynomial, wsd
from lrkit.schedule.primitives import hold, ramp

TIE = 0.005  # twice the noise between runs of a language model
FAR = 4  # a forecast more than this many times as long as the longest run is flagged
MOST_CANDIDATES = 100

SHAPES = ("linear", "cosine", "1-sqrt")
DECAYS = (5, 10, 15, 20, 30, 40, 50, 60, 80)  # in percent of the run
ENDS: tuple[int | str, ...] = (0, "1%", "3%", "10%", "30%")
SAMPLES = 2000  # the search looks at this many updates of each schedule


@dataclass(frozen=True, eq=False)
class Forecast:
    """A row of a comparison. Schedules that tie share a `rank`; one outside the law has none."""

    name: str
    rank: int | None
    loss: float  # after the last update
    error: float
    notes: tuple[str, ...]  # how the schedule differs from what the fitted runs show
    schedule: Schedule = field(repr=False)
    rates: Floats = field(repr=False)


def rank(
    model: Model,
    candidates: Mapping[str, Schedule] | Iterable[Schedule],
    steps: int | str | None = None,
    **run: Any,
) -> list[Forecast]:
    """The candidates' final losses after `steps` updates, best first.

    A candidate without a peak gets that of the fitted runs. `run` goes to `Schedule.over`.
    """
    given = [candidates] if isinstance(candidates, Schedule) else candidates
    named = dict(given) if isinstance(given, Mapping) else {repr(each): each for each in given}
    if not 0 < len(named) <= MOST_CANDIDATES:
        raise ScheduleError(f"There are {len(named)} candidates. Give 1 to {MOST_CANDIDATES}.")
    rows = []
    for name, written in named.items():
        schedule = as_schedule(name, written)
        curve = schedule.over(steps, **{"peak": model.peak, **run})
        rows.append((name, schedule, as_rates(curve, name)))
    return _ranked(model, rows)


def search(model: Model, steps: int | str) -> list[Forecast]:
    """Each decay preset with the decay length and floor that the law likes best, best first.

    The peak and the warmup stay those of the fitted runs: the law cannot choose them.
    """
    steps = units.whole("steps", steps)
    check_length(steps)
    if steps <= max(model.first_step, model.warmup + 1):
        raise ScheduleError(
            f"steps={steps} ends in the warmup or the first steps, which are outside the law. "
            f"Ask for more than {max(model.first_step, model.warmup + 1)}."
        )
    peak = float(f"{model.peak:.3g}")
    best = [
        min(family, key=lambda schedule: _rough_loss(model, schedule.over(steps), steps))
        for family in _families(steps, peak=peak, warmup=model.warmup)
        if family
    ]
    return rank(model, best, steps)


def cool_down(model: Model, run: Run, steps: int | str) -> list[Forecast]:
    """What `steps` more updates after the last loss of `run` would give, best first.

    The rate falls to 0 in each of three shapes, or is held. Each row's `schedule` is that part.
    """
    steps = units.whole("steps", steps)
    check_length(steps)
    past = run.lr[: run.steps.max(initial=0) + 1]
    now = float(f"{past[-1]:.4g}")
    if now <= past.max() / 1000:
        raise ScheduleError(
            f"{run.name or 'The run'} has cooled down already: its last rate is {now:.2g}."
        )
    tails = [*(ramp(steps, start=now, end=0, shape=s) for s in SHAPES), hold(steps, level=now)]
    return _ranked(model, [(repr(t), t, np.append(past, t.over().values())) for t in tails])


def _families(steps: int, **common: Any) -> Iterator[list[Schedule]]:
    decays = [f"{share}%" for share in DECAYS if share * steps < 100 * (steps - common["warmup"])]
    for shape in SHAPES:
        yield [
            wsd(**common, decay=decay, decay_shape=shape, end=end)
            for decay, end in product(decays, ENDS)
        ]
    yield [linear(**common, end=end) for end in ENDS]
    yield [cosine(**common, end=end) for end in ENDS]
    yield [polynomial(**common, power=p, end=end) for p, end in product((0.5, 1.5, 2), ENDS)]
    yield [exponential(**common, end=end) for end in ENDS[1:]]


def _rough_loss(model: Model, curve: Curve, steps: int) -> float:
    count = min(steps, SAMPLES)
    shares = curve((np.arange(count) + 0.5) * steps // count) / model.peak
    return float(Course(shares, np.array([count]), steps / count).loss(model.law)[0])


def _ranked(model: Model, candidates: list[tuple[str, Schedule, Floats]]) -> list[Forecast]:
    known, unknown = [], []
    for name, schedule, rates in candidates:
        course = Course(rates / model.peak, np.array([len(rates)]))
        loss, deviations = float(course.loss(model.law)[0]), model._deviations(course)
        error = float(model._errors(rates, course, deviations)[0])
        row = Forecast(name, None, loss, error, tuple(_limits(model, rates)), schedule, rates)
        if math.isfinite(error):
            known.append((row, deviations))
        else:
            unknown.append(row)
    known.sort(key=lambda pair: pair[0].loss)
    rows, leader = [], 0
    for place, (row, deviations) in enumerate(known):
        best, its_deviations = known[leader]
        # Errors that two forecasts share cancel in their difference.
        variance = ((deviations - its_deviations) ** 2).sum() + 2 * model.scatter**2
        least = TIE * min(1, abs(best.loss))  # losses far below 1 differ by less
        if row.loss - best.loss > max(least, NINETY_PERCENT * math.sqrt(variance)):
            leader = place
        rows.append(replace(row, rank=leader + 1))
    return rows + unknown


def _limits(model: Model, rates: Floats) -> Iterator[str]:
    warmup = warmup_of(rates)
    if note := model._other_peak(rates):
        yield note
    if len(rates) <= max(model.first_step, warmup):
        yield "The run ends in the warmup or the first steps, which are outside the law."
    elif abs(warmup - model.warmup) > max(model.warmup, model.longest / 50) / 2:
        yield (
            f"The warmup is {warmup} steps, and that of the fitted runs {model.warmup}. "
            "The law does not know what a warmup is worth."
        )
    if len(rates) > FAR * (model.longest + 1):
        yield (
            f"This is {len(rates) / model.longest:.1f} times as long as the longest fitted run. "
            "The law knows nothing of overfitting or of running out of data."
        )
