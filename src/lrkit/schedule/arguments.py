"""The types of the arguments of presets and primitives, each with its parser.

A caller passes what the type lists. The function's body gets what the parser returns: for a length
or a level, a `Quantity`, which it may hand on to a primitive as it is.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, TypedDict

from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units, words
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import MAX_PARTS, from_dict
from lrkit.schedule.shapes import shape_name
from lrkit.schedule.units import Quantity

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack


def as_schedule(name: str, value: Any) -> Schedule:
    """A part of another schedule: a schedule, its mapping or its words."""
    if isinstance(value, Schedule):
        return value
    if isinstance(value, Mapping):
        return from_dict(value)
    if isinstance(value, str):
        return words.from_text(value)
    raise ScheduleError(
        f"{name}={shown(value)} is not a schedule. Give one such as lrkit.cosine(warmup=100)."
    )


def _schedule_or_number(name: str, value: Any) -> Schedule | float:
    if isinstance(value, Schedule | Mapping):
        return as_schedule(name, value)
    return units.not_negative("The operand", value)


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise ScheduleError(f"{name}={shown(value)} is not callable. Give a function of t.")
    return value


def _items(name: str, value: Any, example: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ScheduleError(f"{name}={shown(value)} is not a list. Write one such as {example}.")
    items = list(islice(value, MAX_PARTS + 1))
    if len(items) > MAX_PARTS:
        raise ScheduleError(f"{name} has more than {MAX_PARTS} entries. Use fewer.")
    return items


def _lengths(name: str, value: Any) -> tuple[Quantity, ...]:
    items = _items(name, value, '[3000, "80%"]')
    return tuple(units.length(f"{name}[{i}]", item) for i, item in enumerate(items))


def _points(name: str, value: Any) -> tuple[tuple[Quantity, Quantity], ...]:
    pairs = value.items() if isinstance(value, Mapping) else value
    points = []
    for i, item in enumerate(_items(name, pairs, '{0: 0, 1000: 3e-4, "100%": 0}')):
        pair = _items(f"{name}[{i}]", item, "[1000, 3e-4]")
        if len(pair) != 2:
            raise ScheduleError(
                f"{name}[{i}]={shown(item)} is not a pair. Write [position, level]."
            )
        points.append((units.length("position", pair[0]), units.level("level", pair[1])))
    if not points:
        raise ScheduleError(f"{name} is empty. Give at least one position and its level.")
    return tuple(points)


Length = Annotated[float | str | Quantity, units.length]
Period = Annotated[float | str | Quantity, units.period]
Offset = Annotated[float | str | Quantity, units.offset]
Level = Annotated[float | str | Quantity, units.level]
Peak = Annotated[float | str | Quantity, units.peak]
Lengths = Annotated[Sequence[float | str | Quantity], _lengths]
Points = Annotated[Mapping[Any, float | str] | Sequence[Sequence[float | str]], _points]
Number = Annotated[float, units.number]
Positive = Annotated[float, units.positive]
Factor = Annotated[float, units.not_negative]
Count = Annotated[int, units.whole]
ShapeName = Annotated[str, shape_name]
Part = Annotated[Schedule, as_schedule]
Operand = Annotated[Schedule | float, _schedule_or_number]
Function = Annotated[Callable[[Any], float], _function]


class Common(TypedDict, total=False):
    """The keywords of every preset. By default it has no warmup, and takes the run's peak."""

    peak: Peak | None
    warmup: Length
    warmup_shape: ShapeName
    start: Level


class Finite(Common, total=False):
    """The keywords of a preset that has an end. By default it lasts as long as the run."""

    length: Period | None
