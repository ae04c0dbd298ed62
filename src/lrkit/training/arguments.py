"""What the code says of a run, checked, and what the run follows as a result."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Timeline
from lrkit.stored.control import as_path
from lrkit.stored.state import RATE, History
from lrkit.training.plateau import Plateau
from lrkit.training.values import ScheduledValue, ValueSpec
from lrkit.training.writers import KeyWriter, RateKeyWriter, Writer

_OF_THE_SCHEDULE = ("peak", "warmup", "end")


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What the code says.

    Attributes:
        specs: The scheduled values. The learning rate is the first.
        sizes: The keywords that give the run's length and units.
        run: The same, as a timeline.
        plateau: The plateau rule.
        guards: Whether the guards are on.
        timer: In a run with a duration, what it reads the time from.
        control: The control file.
        independent: Whether this rank trains a model of its own.
        in_trainer: Whether an adapter says how long the run is and where it stands.
    """

    specs: tuple[ValueSpec, ...]
    sizes: Mapping[str, Any]
    run: Timeline
    plateau: Plateau | None = None
    guards: bool = True
    timer: Callable[[], float] | None = None
    control: Path | None = None
    independent: bool = False
    in_trainer: bool = False

    @property
    def groups(self) -> int:
        """How many parameter groups are known."""
        return len(self.specs[0].names)

    def with_sizes(self, sizes: Mapping[str, Any]) -> Arguments:
        given = {name: size for name, size in sizes.items() if size is not None}
        return replace(self, sizes=given, run=Timeline.of(**given))


@dataclass(frozen=True)
class Resolved:
    """What the run follows.

    Attributes:
        values: The scheduled values, in the order of `Arguments.specs`.
        run: The run, with the length that its history leaves it.
        history: The history, with whatever a resume adds to it.
        factor: The factor of plateau cuts that only the loaded rates show, if any.
        warnings: Warnings that are due now.
        errors: Why the run cannot go on like this.
        open_questions: Why it cannot, unless a load or a seek comes before the next update.
    """

    values: tuple[ScheduledValue, ...]
    run: Timeline
    history: History
    factor: float | None = None
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()
    open_questions: Sequence[str] = ()

    @property
    def rates(self) -> ScheduledValue:
        return self.values[0]

    def is_made_of(self, specs: Sequence[ValueSpec], run: Timeline, history: History) -> bool:
        """Whether these would give the same values again."""
        return (run, history, list(specs)) == (
            self.run,
            self.history,
            [v.spec for v in self.values],
        )


def parsed(
    optimizer: Any,
    schedules: Mapping[str, Any],
    sizes: Mapping[str, Any],
    *,
    groups: Any,
    timer: Any,
    control: Any,
    plateau: Any,
    **flags: bool,
) -> tuple[Arguments, Writer]:
    """Check the arguments of `Scheduler`. `schedules` has the rate's, and then any further ones."""
    if not isinstance(plateau, Plateau | None):
        raise ScheduleError(f"plateau={shown(plateau)} is no rule. Pass lrkit.Plateau(...).")
    sizes = {name: size for name, size in sizes.items() if size is not None}
    timer, run = _checked_timer(timer, sizes), Timeline.of(**sizes)
    path = None if control is None else as_path(control)
    count, rate = len(optimizer.param_groups), RateKeyWriter(optimizer)
    specs, others = [first_spec(rate, *_assigned(RATE, schedules[RATE], count, groups))], []
    for name, schedule in schedules.items():
        if name != RATE:
            _check_keyword(name, schedule, optimizer)
            others.append(KeyWriter(optimizer, name))
            specs.append(first_spec(others[-1], *_assigned(name, schedule, count)))
    arguments = Arguments(
        specs=tuple(specs),
        sizes=sizes,
        run=run,
        plateau=plateau,
        timer=timer,
        control=path,
        **flags,
    )
    return arguments, Writer(rate, others)


def first_spec(
    writer: KeyWriter, schedule: Schedule, own: Mapping[int | str, Schedule]
) -> ValueSpec:
    """What the code says of a writer's value, as that stands now."""
    bases = writer.first_bases()
    return ValueSpec(
        name=writer.name,
        schedule=schedule,
        own=own,
        bases=bases,
        in_code=bases,
        names=writer.names(),
        first_groups=len(bases),
        default=writer.default(),
    )


def _assigned(
    name: str, written: Any, groups: int, by_name: Any = None
) -> tuple[Schedule, dict[int | str, Schedule]]:
    """From the arguments of `Scheduler`: the shared schedule, and those of single groups.

    Args:
        name: The argument's name.
        written: A schedule, or a list with one for each group.
        groups: How many groups there are.
        by_name: The argument `groups=`.
    """
    if not isinstance(by_name, Mapping | None):
        raise ScheduleError(f'groups={shown(by_name)} is no mapping. Write {{"name": schedule}}.')
    own: dict[int | str, Schedule] = {}
    for key, schedule in (by_name or {}).items():
        if not isinstance(key, str):
            raise ScheduleError(
                f'groups has {shown(key)}, which is no name. Give a parameter group a "name", '
                "or pass a list with one schedule for each group."
            )
        own[key] = as_schedule(f"groups[{shown(key)}]", schedule)
    if isinstance(written, str | os.PathLike) or not isinstance(written, Sequence):
        return as_schedule(name, written), own
    if own or len(written) != groups:
        raise ScheduleError(
            f"{name} lists {len(written)} schedules for {groups} parameter groups. "
            "Give one for each group and no groups=, or a single schedule."
        )
    first, *rest = (as_schedule(f"{name}[{i}]", each) for i, each in enumerate(written))
    return first, dict(enumerate(rest, 1))


def _checked_timer(timer: Any, sizes: Mapping[str, Any]) -> Callable[[], float] | None:
    """The timer of a run with a duration, or else None."""
    if units.SECONDS.length_keyword not in sizes:
        if timer is not None:
            raise ScheduleError('timer= does nothing without a duration. Add duration="4 h".')
        return None
    for keyword in sizes.keys() & set(units.LENGTH_KEYWORDS) - {units.SECONDS.length_keyword}:
        raise ScheduleError(f"duration= and {keyword}= both give the run's length. Pass only one.")
    if timer is None:
        return time.monotonic
    if not callable(timer):
        raise ScheduleError(f"timer={shown(timer)} is no function. Pass one such as time.time.")
    return timer  # type: ignore[no-any-return]


def _check_keyword(name: str, value: Any, optimizer: Any) -> None:
    """Refuse a further keyword that is a slip, and no key of the groups."""
    if name in _OF_THE_SCHEDULE:
        raise ScheduleError(f"{name}= belongs to the schedule, as in lrkit.cosine({name}=...).")
    if isinstance(value, int | float) and name not in optimizer.param_groups[0]:
        known = (*(each for each in units.RUN_KEYWORDS if each != name), "guards")
        raise ScheduleError(
            f"{name}={value} is no argument of Scheduler. {suggestion(name, known)}"
        )
