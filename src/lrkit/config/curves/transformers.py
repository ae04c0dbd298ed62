"""The curves of transformers' `optimization.py`. diffusers, kohya and torchtune use them too."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from lrkit.config.settings import percent, without_zeros
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.presets import decays, endless
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

HALF_A_CYCLE = 0.5  # `num_cycles` of the usual cosine, which only falls
POLYNOMIAL_END = 1e-7  # the default `lr_end`
MAX_CYCLES = 10**6
NO_WARMUP = 'the type "constant" has no warmup, unlike "constant_with_warmup"'
# A float this far above its decimal can push a product past a whole number.
_HALF_A_ROUNDING_STEP = Fraction(1, 2**54)


class Basics(NamedTuple):
    """What every type of scheduler is given.

    Args:
        peak: The optimizer's rate, if it is known.
        warmup: A number of updates, or a share of the run as a float, which is rounded up.
        steps: The run's length, if the config states it.
        run_steps: Gives the length where the config does not. See `Settings.run_steps`.
    """

    peak: float | None
    warmup: int | float
    steps: int | None
    run_steps: Callable[[], int]

    def total(self) -> int:
        """The run's length in updates."""
        return self.steps or self.run_steps()

    def warmup_steps(self) -> int:
        """The warmup's length in updates."""
        if isinstance(self.warmup, float):
            return math.ceil(self.total() * self.warmup)
        return self.warmup

    def warmup_length(self) -> int | str:
        """The warmup as an lrkit length: a share, if that is exact for every run."""
        # transformers rounds up a product of floats, so that its 0.07 of 100 is 8.
        rounds_past = Fraction(self.warmup) > units.exact(self.warmup) * (1 + _HALF_A_ROUNDING_STEP)
        if isinstance(self.warmup, float) and not self.steps and not rounds_past:
            return percent(self.warmup)
        return self.warmup_steps()

    def preset(self, make: Callable[..., Schedule], **options: Any) -> Schedule:
        """A preset that has an end, with this peak, warmup and length."""
        arguments = without_zeros(warmup=self.warmup_length(), **options, length=self.steps)
        return make(peak=self.peak, **arguments)

    def with_length(self, schedule: Schedule) -> Schedule:
        """A schedule that has no end, with the run's length if the config states it."""
        return chain(schedule, length=self.steps) if self.steps else schedule

    def after_warmup(self, *parts: Schedule) -> Schedule:
        """The linear warmup, and then the parts."""
        rise = ramp(self.warmup_length(), start=0, end="100%")
        return chain(rise, *parts, peak=self.peak, length=self.steps)


def constant(basics: Basics) -> Schedule:
    """The peak from the first update on."""
    return basics.with_length(endless.constant(peak=basics.peak))


def constant_with_warmup(basics: Basics) -> Schedule:
    """The warmup, and then the peak."""
    warmup = without_zeros(warmup=basics.warmup_length())
    return basics.with_length(endless.constant(peak=basics.peak, **warmup))


def linear(basics: Basics) -> Schedule:
    """The warmup, and a straight line to 0."""
    return basics.preset(decays.linear)


def cosine(basics: Basics, cycles: float = HALF_A_CYCLE, end: float | str = 0) -> Schedule:
    """The warmup, and `cycles` whole waves between the peak and `end`."""
    if cycles == HALF_A_CYCLE:
        return basics.preset(decays.cosine, end=end)
    return basics.after_warmup(_waves(basics.total() - basics.warmup_steps(), cycles, end))


def cosine_from_one(
    basics: Basics, cycles: float, start: float | None, end: float | str
) -> Schedule:
    """`cosine`, counted from 1. `start` is the first rate as a share of the peak, if it is set."""
    if start is None and cycles == HALF_A_CYCLE:
        arguments = without_zeros(warmup=basics.warmup_length(), end=end)
        return basics.with_length(decays.cosine(peak=basics.peak, **arguments).shift(1))
    total, warmup = basics.total(), basics.warmup_steps()
    if start is None:
        rise = ramp(warmup, start=0, end="100%").shift(1)
    else:
        rise = ramp(max(warmup - 1, 1), start=percent(start), end="100%")
    fall = _waves(total - warmup, cycles, end).shift(1)
    return chain(rise.until(warmup), fall, peak=basics.peak).until(total)


def cosine_with_restarts(basics: Basics, cycles: float) -> Schedule:
    """The warmup, and `cycles` cosine decays that each start at the peak."""
    if cycles == 1:
        return basics.preset(decays.cosine)
    _refuse_too_many(cycles)
    rest = max(basics.total() - basics.warmup_steps(), 0)
    decays_in_a_row = repeat(decays.cosine(length=1)).stretch(max(rest, 1) / cycles)
    if not rest:
        return basics.after_warmup(hold(level=0))
    # The last update is a ramp of its own, so that the rate is 0 after the run.
    return basics.after_warmup(decays_in_a_row.until(rest - 1), ramp(1, end=0, shape="step"))


def polynomial(basics: Basics, power: float, end: float = POLYNOMIAL_END) -> Schedule:
    """The warmup, and a power of the time that is left, down to `end`."""
    if basics.peak is not None and end >= basics.peak:
        raise ScheduleError(f"lr_end={end} is not below learning_rate={basics.peak}. Lower it.")
    return basics.preset(decays.polynomial, power=power, end=end)


def inverse_sqrt(basics: Basics, timescale: int | None) -> Schedule:
    """The warmup, and a decay as 1/√t. With no `timescale`, the warmup is the timescale."""
    arguments = without_zeros(warmup=basics.warmup_length(), timescale=timescale)
    return basics.with_length(endless.inverse_sqrt(peak=basics.peak, **arguments))


def warmup_stable_decay(
    basics: Basics,
    stable: int | None,
    decay: int,
    *,
    low: float = 0,
    cycles: float = HALF_A_CYCLE,
    warmup_shape: str = "linear",
    decay_shape: str = "cosine",
) -> Schedule:
    """A rise from the share `low`, `stable` updates at the peak, and `decay` updates back down."""
    floor = percent(low)
    if decay_shape == "cosine" and cycles != HALF_A_CYCLE:
        fall = _waves(decay, cycles, floor).until(decay)
    else:
        fall = ramp(decay, start="100%", end=floor, shape=decay_shape)
    if stable is None:
        stable = basics.total() - basics.warmup_steps() - decay
    middle = [hold(max(stable, 0), level="100%"), fall]
    if stable < 0:  # the run is too short, so the decay is under way when the warmup ends
        middle = [fall.shift(-stable)]
    rise = ramp(basics.warmup_length(), start=floor, end="100%", shape=warmup_shape)
    return chain(rise, *middle, hold(level=floor), peak=basics.peak, length=basics.steps)


def _waves(length: int, cycles: float, end: float | str) -> Schedule:
    """A cosine from the peak that makes `cycles` whole turns in `length`, and goes on."""
    _refuse_too_many(cycles)
    return wave("100%", end, max(length, 1) / (2 * cycles))


def _refuse_too_many(cycles: float) -> None:
    if cycles > MAX_CYCLES:
        raise ScheduleError(f"num_cycles={cycles} is above the limit of {MAX_CYCLES}.")
