"""`Schedule`: a record of what the user wrote, and the plan that makes a curve of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from fractions import Fraction
from typing import Any, NoReturn

from lrkit.errors import ScheduleError, shown, warn
from lrkit.schedule import units
from lrkit.schedule.curve import Curve
from lrkit.schedule.frame import Frame, Slip
from lrkit.schedule.nodes import Node, Warp
from lrkit.schedule.timeline import Amount, Timeline

# Every preset, primitive and operator by name. `kinds.py` fills it.
KINDS: dict[str, Any] = {}


@dataclass(frozen=True)
class Plan:
    """How a schedule becomes numbers, once its frame is known.

    Attributes:
        build: Makes its node.
        size: Gives its length. Without one, it takes the room that it is given.
        peak: Gives its peak. Without one, it takes the peak that it is given.
        weight: How many parts `build` makes, which is limited.
        units: The names of the units that its lengths are written in, defaults included.
        is_cut: Whether it is the start of a longer schedule, and so has a level to hand on to the
            next part of a chain even if its length is 0.
    """

    build: Callable[[Frame], Node]
    size: Callable[[Frame], Fraction] | None = None
    peak: Callable[[Frame], float] | None = None
    weight: int = 1
    units: frozenset[str] = frozenset()
    is_cut: bool = False

    def enter(self, frame: Frame) -> Frame:
        """The frame with this schedule's own peak, if it has one."""
        return frame if self.peak is None else frame.but(peak=self.peak(frame))


class Schedule:
    """What you wrote: an immutable value whose lengths and levels may be relative.

    Presets such as `lrkit.cosine`, primitives such as `lrkit.ramp`, and `lrkit.load` make one.
    """

    __slots__ = ("_args", "_depth", "_kind", "_plan")
    __array_ufunc__ = None  # so that a NumPy number times a schedule reaches `__rmul__`

    _plan: Plan
    _kind: str
    _args: Mapping[str, Any]
    _depth: int

    def __init__(
        self, plan: Plan, kind: str = "", args: Mapping[str, Any] | None = None, depth: int = 0
    ) -> None:
        for name, value in ("_plan", plan), ("_kind", kind), ("_args", args), ("_depth", depth):
            object.__setattr__(self, name, value)

    def over(
        self,
        steps: Amount | None = None,
        *,
        peak: Amount | None = None,
        steps_per_epoch: Amount | None = None,
        epochs: Amount | None = None,
        tokens_per_step: Amount | None = None,
        samples_per_step: Amount | None = None,
        tokens: Amount | None = None,
        samples: Amount | None = None,
        duration: str | timedelta | None = None,
        seconds_per_step: Amount | None = None,
        name: str = "lr",
    ) -> Curve:
        """Fix this schedule to one run. Counts may be written as 100000, 1e5 or "100k".

        Args:
            steps: The run's length in updates.
            peak: The peak, for a schedule that has none of its own.
            steps_per_epoch: The updates in an epoch, for lengths such as "3 epochs".
            epochs: The run's length in epochs.
            tokens_per_step: The tokens in an update, for lengths such as "2B tokens".
            samples_per_step: The samples in an update, for lengths such as "1M samples".
            tokens: The run's length in tokens. Positions then count tokens.
            samples: The run's length in samples. Positions then count samples.
            duration: The run's length as a time, such as "4 h". Positions then count seconds.
            seconds_per_step: The time that an update takes, to relate times and updates.
            name: What is scheduled. Only "lr" is held to what suits a learning rate: other values
                may be negative, and may end above the peak.
        """
        run = Timeline.of(
            steps=steps,
            epochs=epochs,
            tokens=tokens,
            samples=samples,
            steps_per_epoch=steps_per_epoch,
            tokens_per_step=tokens_per_step,
            samples_per_step=samples_per_step,
            duration=duration,
            seconds_per_step=seconds_per_step,
        )
        given = None if peak is None else float(units.not_negative("peak", peak))
        curve, warnings = resolve(self, run, given, name)
        for message in warnings:
            warn(message)
        return curve

    def to_dict(self) -> dict[str, Any]:
        """What was written and no more, as plain data that `lrkit.load` reads."""
        return {"type": self._kind} | {name: _data(value) for name, value in self._args.items()}

    def clip(self, low: Amount | None = None, high: Amount | None = None) -> Schedule:
        """Keep the value between two levels.

        Args:
            low: The lowest value: a number, or a share of the peak such as "10%".
            high: The highest value, written the same way.
        """
        return _make("clip", self, low, high)

    def shift(self, by: Amount) -> Schedule:
        """Run ahead: the value at `t` is this schedule's at `t + by`.

        Args:
            by: A length. 1 gives the curve of a scheduler that counts updates from 1. A negative
                length delays the schedule, which holds its first value until then.
        """
        return _make("shift", self, by)

    def until(self, position: Amount) -> Schedule:
        """The same values up to `position`, where it ends. A chain can go on from there.

        Args:
            position: Updates (2000), a share of the run ("80%"), or a length such as "3 epochs".
        """
        return _make("until", self, position)

    def stretch(self, factor: float) -> Schedule:
        """The same curve over a longer or a shorter time. Nothing is rounded.

        Args:
            factor: How many times as long it is. The value at `t` is the one at `t / factor`.
        """
        return _make("stretch", self, factor)

    def stepwise(self, every: Amount) -> Schedule:
        """Change the value only now and then, as a scheduler that steps once an epoch does.

        Args:
            every: How long each value is held, such as 100 or "1 epoch".
        """
        return _make("stepwise", self, every)

    def __mul__(self, other: Schedule | float) -> Schedule:
        return _make("product", self, other)

    def __rmul__(self, other: float) -> Schedule:
        return _make("product", self, other)

    def __add__(self, other: Schedule | float) -> Schedule:
        return _make("sum", self, other)

    def __radd__(self, other: float) -> Schedule:
        return _make("sum", self, other)

    def __repr__(self) -> str:
        return str(KINDS[self._kind].code(self._args))

    def _identity(self) -> tuple[Any, ...]:
        return self._kind, *(KINDS[self._kind].defaults | self._args).values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._kind, dict(self._args))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A schedule is immutable. Make a new one.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)


def resolve(
    schedule: Schedule, run: Timeline, peak: float | None, name: str
) -> tuple[Curve, list[str]]:
    """What `Schedule.over` does, but it returns the warning that is due and does not issue it."""
    curve, warnings = lay_out(schedule, run, peak, name)
    return as_users_see(curve), warnings


def as_users_see(curve: Curve) -> Curve:
    """A curve from `lay_out`, with time in seconds and not in microseconds."""
    if curve.axis != units.SECONDS.name:
        return curve
    ticks = units.TICKS_PER_SECOND
    steps = None if curve.steps is None else math.ceil(Fraction(curve.steps, ticks))
    return replace(curve, _node=Warp(curve._node, stretch=(1, ticks)), steps=steps)


def lay_out(
    schedule: Schedule, run: Timeline, peak: float | None, name: str
) -> tuple[Curve, list[str]]:
    """The curve over the positions that `run` counts, and the warning that is due about it."""
    plan = schedule._plan
    frame = plan.enter(Frame(run, name, peak, whole=run.total, room=run.total))
    total = run.total
    if plan.size is not None:
        size = plan.size(frame)
        frame.check_fits(size)
        frame = frame.but(room=size)
        if total is None:
            total = size
    try:
        node = plan.build(frame)
    except OverflowError:
        raise ScheduleError(f"{shown(schedule)} overflows. Lower its levels or factors.") from None
    steps = None if total is None else math.ceil(total)
    slips: list[str] = [each for each in frame.warnings if isinstance(each, Slip)]
    return Curve(node, steps, frame.peak, run.axis, repr(schedule)), (slips or frame.warnings)[:1]


def uses_unit(schedule: Schedule, unit: units.Unit) -> bool:
    """Whether any length in the schedule is in `unit`, as it was written or by default."""
    return unit.name in schedule._plan.units


def _make(kind: str, *args: Any) -> Schedule:
    """Operators are written in terms of `Schedule`, so they are found by name, not imported."""
    schedule: Schedule = KINDS[kind](*args)
    return schedule


def _rebuild(kind: str, args: dict[str, Any]) -> Schedule:
    # Pickles name this function, so it stays where it is.
    schedule: Schedule = KINDS[kind].make(args)
    return schedule


def _data(value: Any) -> Any:
    if isinstance(value, Schedule):
        return value.to_dict()
    if isinstance(value, tuple):
        return [_data(item) for item in value]
    if callable(value):
        raise ScheduleError(
            "A custom schedule holds a Python function, so it cannot be serialised. "
            "Write it with lrkit.knots or the primitives, or keep it in code."
        )
    return value
