"""The curve of a list of mmengine's schedulers.

Each entry changes the current rate at every tick of its range, where a tick is an epoch or an
iteration. Most multiply it, so the curve is the base rate times one factor for each entry. A decay
to a floor takes the rate as it finds it, so its factor depends on the others.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from lrkit.config.curves import one_cycle
from lrkit.config.curves.clocks import by_epoch
from lrkit.config.settings import Settings, is_list
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import endless
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, knots, ramp

# A decay to a floor is worked out tick by tick for as long as another entry moves too.
_LONGEST_OVERLAP = 5000


class RunnerLength(NamedTuple):
    """The run's length in iterations, and in epochs if its loop counts them."""

    iterations: int
    epochs: int | None


class Entry(NamedTuple):
    """One scheduler, whose ticks count from the start of the run.

    Args:
        key: Where it is in the config.
        kind: Its type, without the ending "LR".
        begin: Its first tick. Its own steps count from there.
        end: The tick after its last.
        tick_length: The iterations in a tick.
        scale: The ticks in each epoch of its arguments, if they are converted to iterations.
        is_by_epoch: Whether it is stepped after an epoch, and so after those that count iterations.
    """

    key: str
    kind: str
    begin: int
    end: int
    tick_length: float
    scale: float
    is_by_epoch: bool

    def iteration(self, step: int) -> int:
        """The first iteration that has the rate of one of its steps."""
        return math.ceil((self.begin + step) * units.exact(self.tick_length))

    def steps_in(self, run: RunnerLength) -> int:
        """How many steps it takes within the run."""
        ticks = math.ceil(run.iterations / units.exact(self.tick_length))
        return min(self.end, ticks) - self.begin


class _Factor(NamedTuple):
    """An entry's factor on the clock of iterations, and the range in which it changes."""

    entry: Entry
    schedule: Schedule
    first_change: int
    last_change: int


def curve(
    settings: Settings, entries: list[Entry], run: RunnerLength, peak: float | None
) -> Schedule:
    """The rate of each iteration under all of the entries, from the base rate `peak`."""
    if [entry.kind for entry in entries] == ["OneCycle"]:
        return _one_cycle(settings, entries[0], run)
    factors = _factors(settings, entries, run, peak)
    base = chain(hold(run.iterations), peak=peak)
    return reduce(mul, (factor.schedule for factor in factors), base)


def _factors(
    settings: Settings, entries: list[Entry], run: RunnerLength, peak: float | None
) -> list[_Factor]:
    """The factors of the entries that step within the run."""
    for entry in entries:
        if entry.kind not in _MULTIPLIERS and entry.kind not in _DECAYS:
            raise ScheduleError(f"{entry.kind}LR beside another scheduler is not modelled.")
    factors = []
    for entry in entries:
        if entry.kind in _MULTIPLIERS:
            factors.append(_placed(entry, _MULTIPLIERS[entry.kind](settings, entry), run))
    decays = [entry for entry in entries if entry.kind in _DECAYS]
    for entry in sorted(decays, key=lambda entry: entry.iteration(0)):
        others = _Others(entry, entries, factors, run, peak)
        factors.append(_placed(entry, _DECAYS[entry.kind](settings, entry, others), run))
    return [factor for factor in factors if factor.entry.steps_in(run) > 0]


def _placed(entry: Entry, steps: Schedule, run: RunnerLength) -> _Factor:
    """An entry's factor: 1 before it begins, then its `steps`, and then the last of them."""
    last_step = max(entry.steps_in(run), 1) - 1
    if not last_step:
        schedule = hold(1, level=steps.until(1).over(peak=1, name="factor")(0))
    elif steps._kind == "ramp" and steps._args["length"] == last_step:
        schedule = steps
    else:
        schedule = steps.until(last_step)
    if entry.begin:
        schedule = chain(hold(entry.begin, level=1), schedule)
    schedule = by_epoch(schedule, entry.tick_length)
    return _Factor(entry, schedule, entry.iteration(0), entry.iteration(last_step))


def _linear(settings: Settings, entry: Entry) -> Schedule:
    start = settings.get(f"{entry.key}.start_factor", units.positive, 1 / 3)
    end = settings.share(f"{entry.key}.end_factor", 1)
    return ramp(entry.end - entry.begin - 1, start=start, end=end)


def _constant(settings: Settings, entry: Entry) -> Schedule:
    """The factor is taken back at the last tick, unless that is the first one too."""
    level = settings.get(f"{entry.key}.factor", units.positive, 1 / 3)
    return chain(hold(max(entry.end - entry.begin - 1, 1), level=level), hold(1, level=1))


def _step(settings: Settings, entry: Entry) -> Schedule:
    every = round(settings.count(f"{entry.key}.step_size", least=1) * entry.scale)
    return endless.staircase(every=max(every, 1), factor=settings.number(f"{entry.key}.gamma", 0.1))


def _multi_step(settings: Settings, entry: Entry) -> Schedule:
    """The milestones count from `begin`."""
    milestones = [round(at * entry.scale) for at in settings.counts(f"{entry.key}.milestones")]
    factor = settings.number(f"{entry.key}.gamma", 0.1)
    drops = endless.multistep(milestones=milestones, factor=factor)
    return chain(drops, length=max(milestones, default=0) + 1)


def _exponential(settings: Settings, entry: Entry) -> Schedule:
    return endless.staircase(every=1, factor=settings.number(f"{entry.key}.gamma"))


class _Others:
    """What the other entries have made of the base rate, as one entry finds it at its steps."""

    def __init__(
        self,
        entry: Entry,
        entries: list[Entry],
        factors: list[_Factor],
        run: RunnerLength,
        peak: float | None,
    ) -> None:
        self.entry, self.run, self._peak = entry, run, peak
        self.last_step = max(entry.steps_in(run), 1) - 1
        self._factors = list(factors)
        # At one position, the entries that count iterations step first, and then in their order.
        order = sorted(entries, key=lambda each: each.is_by_epoch)
        self._earlier = set(order[: order.index(entry)])
        other_decays = [each for each in entries if each.kind in _DECAYS and each != entry]
        for other in other_decays:
            if entry.iteration(0) <= other.iteration(0) < entry.iteration(self.last_step):
                raise ScheduleError(
                    f"{entry.key} and {other.key} decay at the same time, which is not modelled."
                )

    def share(self, rate: float) -> float:
        """A rate as a share of the base rate."""
        if self._peak is None and rate:
            raise ScheduleError(
                "auto_scale_lr changes the base rate but not eta_min, so the config does not "
                "determine the curve. Turn it off, and write the scaled rate."
            )
        return rate / (self._peak or 1)

    def at(self, steps: list[int]) -> list[float]:
        """The product of their factors at each of the entry's steps."""
        positions = np.array([self.entry.iteration(step) for step in steps])
        product = np.ones(len(steps))
        for factor in self._factors:
            curve = factor.schedule.over(peak=1, name="factor")
            seen = positions if factor.entry in self._earlier else positions - 1
            product *= np.where(seen < 0, 1, curve(np.maximum(seen, 0)))
        if not product.all():
            raise ScheduleError(f"{self.entry.key} starts from a rate of 0, which is not modelled.")
        return [float(value) for value in product]

    def settled_step(self) -> int:
        """The first of the entry's steps from which on the others no longer change."""
        first, last = self.entry.iteration(1), self.entry.iteration(self.last_step)
        moving = [f for f in self._factors if f.first_change <= last and f.last_change >= first]
        if not moving:
            return 1
        position = min(max(factor.last_change for factor in moving) + 1, last)
        return max(math.ceil(position / self.entry.tick_length) - self.entry.begin, 1)

    def refuse_overlap(self) -> float:
        """Their product, which must be the same at all of the entry's steps."""
        first, last = self.entry.iteration(0), self.entry.iteration(self.last_step)
        if any(f.first_change <= last and f.last_change >= first for f in self._factors):
            raise ScheduleError(
                f"{self.entry.key} runs at the same time as another scheduler, which is not "
                "modelled for its type and range."
            )
        return self.at([0])[0]


def _to_floor(others: _Others, floor: float, length: int, **shape: Any) -> Schedule:
    """The factor of a decay that closes the gap to `floor`, a share of the base rate, in steps."""
    if not floor:
        return ramp(length, start=1, end=0, **shape)
    settled = min(others.settled_step(), length)
    if settled > _LONGEST_OVERLAP:
        raise ScheduleError(
            f"{others.entry.key} decays to eta_min while another scheduler runs, for more than "
            f"{_LONGEST_OVERLAP} steps. That is not modelled. Let it begin when the other ends."
        )
    if settled <= 1:
        return ramp(length, start=1, end=floor / others.at([1])[0], **shape)
    steps = list(range(settled + 1))
    gap_left = ramp(length, start=1, end=0, **shape).over()(steps)
    floors = [floor / product for product in others.at(steps)]
    values = [1.0]
    for step in steps[1:]:
        values.append(
            floors[step] + (values[-1] - floors[step]) * gap_left[step] / gap_left[step - 1]
        )
    head = knots(dict(enumerate(values)))
    if settled == length:
        return head
    # The rest is the end of a whole decay, which starts where it must to pass through this value.
    start = floors[-1] + (values[-1] - floors[-1]) / gap_left[-1]
    if start < 0:
        raise ScheduleError(f"{others.entry.key} starts below eta_min, which is not modelled.")
    return chain(head, ramp(length, start=start, end=floors[-1], **shape).shift(settled))


def _floor(settings: Settings, entry: Entry, others: _Others) -> float:
    """`eta_min` or `eta_min_ratio`, as a share of the base rate."""
    ratio = settings.number(f"{entry.key}.eta_min_ratio", None)
    if ratio is not None:
        return float(ratio)
    return others.share(settings.number(f"{entry.key}.eta_min", 0))


def _polynomial(settings: Settings, entry: Entry, others: _Others) -> Schedule:
    floor = others.share(settings.number(f"{entry.key}.eta_min", 0))
    power = settings.get(f"{entry.key}.power", units.positive, 1)
    length = max(entry.end - entry.begin - 1, 1)
    return _to_floor(others, floor, length, shape="polynomial", power=power)


def _cosine(settings: Settings, entry: Entry, others: _Others) -> Schedule:
    floor = _floor(settings, entry, others)
    length = settings.number(f"{entry.key}.T_max", None)
    length = length * entry.scale if length else entry.end - entry.begin
    if not math.isclose(length, round(length)) and entry.scale == int(entry.scale):
        raise ScheduleError(f"{entry.key}.T_max is no whole number of steps. Round it.")
    length = max(round(length), 1)
    fall = _to_floor(others, floor, length, shape="cosine")
    if others.last_step <= length:
        return fall
    # After `T_max` it rises again, to the base rate.
    if others.settled_step() > length:
        others.refuse_overlap()
    product = others.at([length])[0]
    waves = wave(1 / product, floor / product, length).until(others.last_step + 1)
    return chain(fall, waves.shift(length))


def _cosine_restarts(settings: Settings, entry: Entry, others: _Others) -> Schedule:
    """Each period starts at a multiple of the base rate, whatever the rate was."""
    periods = [round(each * entry.scale) for each in settings.counts(f"{entry.key}.periods")]
    weights = settings.get(f"{entry.key}.restart_weights", _weights, (1,))
    if len(weights) != len(periods) or not all(periods) or not periods:
        raise ScheduleError(f"{entry.key} needs periods above 0, and a restart weight for each.")
    product, floor = others.refuse_overlap(), _floor(settings, entry, others)
    decays = [
        ramp(period, start=weight / product, end=floor / product, shape="cosine")
        for period, weight in zip(periods, weights, strict=True)
    ]
    last = decays[-1].over()(periods[-1] - 1)  # it stays there after the last period
    return chain(*decays, hold(1, level=last))


def _weights(name: str, value: Any) -> tuple[float, ...]:
    if not is_list(value):
        raise ScheduleError(f"{name}={shown(value)} is not a list. Write one such as [1, 0.5].")
    return tuple(units.not_negative(name, each) for each in value)


def _quadratic_warmup(settings: Settings, entry: Entry, others: _Others) -> Schedule:
    """MMDetection's, which sets the rate whatever it was."""
    top = 1 / others.refuse_overlap()
    return ramp(entry.end - entry.begin, start=0, end=top, k=2).shift(1)


def _one_cycle(settings: Settings, entry: Entry, run: RunnerLength) -> Schedule:
    if entry.begin:
        raise ScheduleError(f"{entry.key}.begin is not modelled for OneCycleLR. Remove it.")
    stated = settings.count(f"{entry.key}.total_steps", None, least=1)
    total = round(stated * entry.scale) if stated else entry.end
    if entry.steps_in(run) > total:
        raise ScheduleError(f"{entry.key}.total_steps ends before the scheduler does. Raise it.")
    cycle = one_cycle.curve(settings, entry.key, settings.number(f"{entry.key}.eta_max"), total)
    return _placed(entry, cycle, run).schedule.until(run.iterations)


_MULTIPLIERS: dict[str, Callable[[Settings, Entry], Schedule]] = {
    "Linear": _linear,
    "Constant": _constant,
    "Step": _step,
    "MultiStep": _multi_step,
    "Exponential": _exponential,
}
# The types whose factor depends on the rate that they find.
_DECAYS: dict[str, Callable[[Settings, Entry, _Others], Schedule]] = {
    "CosineAnnealing": _cosine,
    "Poly": _polynomial,
    "CosineRestart": _cosine_restarts,
    "QuadraticWarmup": _quadratic_warmup,
}
KINDS = (*_MULTIPLIERS, *_DECAYS, "OneCycle")
