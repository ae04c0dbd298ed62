"""A preset whose numbers are open: its curve for any numbers, and its expression for round ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from lrkit.logs.fitting.solve import Values
from lrkit.logs.log import Floats
from lrkit.logs.presets.fit import written_level
from lrkit.schedule.base import Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.nodes import Ramp
from lrkit.schedule.primitives import chain, ramp
from lrkit.schedule.shapes import SHAPES

# The names of the open numbers. "turn" is where a plateau ends, and "steps" where the decay does.
POSITIONS = ("warmup", "turn", "steps")
LENGTHS = (*POSITIONS, "timescale", "epoch_timescale", "hold")
LEVELS = ("peak", "start", "end")

# From the numbers, the updates since the decay's clock started, and that start, to the rates.
Decay = Callable[[Values, Floats, float], Floats]

_TINY = 1e-30  # stands in for a length or a level of 0 where one is divided by


class WarmupJoint(Enum):
    """How a warmup is joined to the decay."""

    BEFORE = auto()  # the decay starts where the warmup ends
    OVER = auto()  # the decay counts from 0, and the warmup rises to the peak in its place (timm)
    MEETING = auto()  # the same, but the warmup rises to the decay's value (detectron2)
    FACTOR = auto()  # the decay counts from 0, and the warmup multiplies it (mmcv, YOLO)


class Rise(NamedTuple):
    """The shape of a warmup, with the power to which its progress is raised."""

    shape: str = "linear"
    k: int = 1


@dataclass(frozen=True)
class Family:
    """A preset with its shapes chosen and its numbers open.

    Attributes:
        preset: The preset's name.
        numbers: The open numbers, besides "peak", "warmup" and "start".
        decay: The curve after the warmup.
        fall: The shape of the decay, if that has an end.
        given: The preset's other arguments.
        rise: The shape of the warmup.
        joint: How the warmup is joined to the decay.
        rises_again: Whether a cosine goes on past its end, and so rises again.
        step_every: If the decay is read only once in so many updates, that number.
        warmup_in_stairs: Whether the warmup is read as seldom.
    """

    preset: str
    numbers: tuple[str, ...]
    decay: Decay
    fall: str = ""
    given: Mapping[str, Any] = field(default_factory=dict)
    rise: Rise = field(default_factory=Rise)
    joint: WarmupJoint = WarmupJoint.BEFORE
    rises_again: bool = False
    step_every: int | None = None
    warmup_in_stairs: bool = False

    @property
    def fits_any_offset(self) -> bool:
        """Whether the curve, moved by a step, is still of this family if its start may be any."""
        has_free_end = bool(self.fall) or self.preset == "constant"
        is_plain = self.joint is WarmupJoint.BEFORE and self.rise == Rise() and not self.step_every
        return has_free_end and is_plain

    def rates(self, values: Values, updates: Floats) -> Floats:
        """The curve, for numbers that need not be whole or even allowed."""
        if self.preset == "one_cycle":  # torch turns one update early, both times
            values = values | {"warmup": values["warmup"] - 1, "steps": values["steps"] - 1}
        if self.warmup_in_stairs:
            updates = self._on_stairs(updates)
        warmup, peak = max(values["warmup"], 0), values["peak"]
        origin = warmup if self.joint is WarmupJoint.BEFORE else 0
        since = np.maximum(updates - origin, 0)
        if not self.warmup_in_stairs:
            since = self._on_stairs(since)
        decayed = self.decay(values, since, origin)
        if not warmup:
            return decayed
        risen = along(
            self.rise.shape,
            values["start"],
            self._warmup_top(values),
            updates,
            warmup,
            k=self.rise.k,
        )
        if self.joint is WarmupJoint.FACTOR:
            risen = risen * decayed / peak
        if self.joint is WarmupJoint.OVER:
            # The jump lies halfway between two readings, where a nearly right length moves no row.
            warmup -= (self.step_every or 1) / 2 if self.warmup_in_stairs else 1 / 2
        return np.where(updates < warmup, risen, decayed)

    def _on_stairs(self, updates: Floats) -> Floats:
        return updates // self.step_every * self.step_every if self.step_every else updates

    def _warmup_top(self, values: Values) -> float:
        if self.joint is WarmupJoint.MEETING:
            return float(self.decay(values, np.array([values["warmup"]]), 0)[0])
        return values["peak"]

    def written(self, values: Values) -> Schedule:
        """The expression for numbers that are allowed."""
        has_own_warmup = (
            self.joint is WarmupJoint.BEFORE and self.rise.k == 1 and not self.rises_again
        )
        if self.step_every and not self.warmup_in_stairs:
            has_own_warmup = False
        if self.preset == "eden" or has_own_warmup or not (values["warmup"] or self.rises_again):
            schedule = self._preset(values, peak=values["peak"], **self._warmup_arguments(values))
            return schedule.stepwise(self.step_every) if self.step_every else schedule
        schedule = self._composed(values)
        return (
            schedule.stepwise(self.step_every)
            if self.step_every and self.warmup_in_stairs
            else schedule
        )

    def _composed(self, values: Values) -> Schedule:
        peak, warmup = values["peak"], int(values["warmup"])
        if self.joint is WarmupJoint.FACTOR:
            return self._read_seldom(self._preset(values, peak=peak)) * _warmup_factor(values)
        decay = self._read_seldom(self._decay_alone(values))
        if not warmup:
            return chain(decay, peak=peak)
        if self.joint is not WarmupJoint.BEFORE:
            decay = decay.shift(warmup)
        top: float | str = "100%"
        if self.joint is WarmupJoint.MEETING:
            top = float(f"{self._warmup_top(values):.8g}")
        options: dict[str, Any] = {
            name: value for name, value in self.rise._asdict().items() if value not in Rise()
        }
        rise = ramp(warmup, start=written_level(values["start"], peak), end=top, **options)
        return chain(rise, decay, peak=peak)

    def _decay_alone(self, values: Values) -> Schedule:
        if self.joint is WarmupJoint.BEFORE and not self.rises_again:
            return self._preset(values)
        length = int(values["steps"])
        if self.joint is WarmupJoint.BEFORE:
            length -= int(values["warmup"])
        decay = self._preset(values, length=length)
        if self.rises_again:
            return repeat(chain(decay, ramp(length, end="100%", shape="cosine")))
        return decay

    def _read_seldom(self, decay: Schedule) -> Schedule:
        return (
            decay.stepwise(self.step_every)
            if self.step_every and not self.warmup_in_stairs
            else decay
        )

    def _warmup_arguments(self, values: Values) -> dict[str, Any]:
        warmup = values["warmup"]
        if self.preset == "eden":  # its warmup has a default, and always starts at half the peak
            return {"warmup": int(warmup)}
        if not warmup:
            return {}
        arguments: dict[str, Any] = {"warmup": int(warmup)}
        if warmup % 1:
            arguments["warmup"] = f"{100 * warmup / values['steps']:.10g}%"
        if self.rise.shape != "linear" and self.preset != "one_cycle":
            arguments["warmup_shape"] = self.rise.shape
        if values["start"] or self.preset == "one_cycle":
            arguments["start"] = written_level(values["start"], values["peak"])
        return arguments

    def _preset(self, values: Values, **arguments: Any) -> Schedule:
        for name in self.numbers:
            value = values[name]
            if name == "turn":
                arguments["decay"] = int(values["steps"] - value)
            elif name == "end":
                if value or self.preset == "one_cycle":
                    arguments["end"] = written_level(value, values["peak"])
            elif name != "steps":
                arguments[name] = value if value % 1 else int(value)
        return from_dict({"type": self.preset, **arguments, **self.given})


def _warmup_factor(values: Values) -> Schedule:
    """A rise to 1. Lengths are whole, so one that ends within an epoch is written as a stretch."""
    warmup = values["warmup"]
    written: dict[str, Any] = {"type": "constant", "warmup": 1 if warmup % 1 else int(warmup)}
    if values["start"]:
        written["start"] = f"{100 * values['start'] / values['peak']:.10g}%"
    return from_dict(written).stretch(warmup) if warmup % 1 else from_dict(written)


def along(
    shape: str, start: float, end: float, since: Floats, length: float, **options: Any
) -> Floats:
    """A ramp of one of lrkit's shapes at some positions, and its end past its length."""
    length = max(length, _TINY)
    if shape == "exponential":
        start, end = abs(start) + _TINY, abs(end) + _TINY
    values = Ramp(length, start, end, SHAPES[shape], **options).at(np.minimum(since, length), np)
    return np.where(since < length, values, end)
