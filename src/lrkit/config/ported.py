"""Other tools' configs as schedules.

A reader gives a plain schedule where one is exact for every run. Where the tool's rounding depends
on a length that the config lacks, the kind `ported` keeps the settings, and runs the reader in
`over`.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any

from lrkit.config.settings import LengthNeeded, Settings
from lrkit.errors import MissingArgument, ScheduleError, shown, suggestion
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Plan, Schedule
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import Kind
from lrkit.schedule.nodes import Node

# A stand-in for the run's length, so that bad settings are found when the config is loaded.
_TRIAL_STEPS = 10**9
_ONE_UPDATE = units.length("an update of the config", 1)


def read(tool: str, data: Mapping[Any, Any]) -> Schedule:
    try:
        return _run(tool, Settings(data))
    except LengthNeeded:
        settings = Settings(data, _TRIAL_STEPS)
        _run(tool, settings)
        schedule: Schedule = KINDS["ported"](tool, settings.used)
        return schedule


def for_run(schedule: Schedule, steps: int) -> Schedule:
    """The plain schedule that a `ported` one stands for in a run. Any other stays as it is."""
    if schedule._kind != "ported":
        return schedule
    return _run(schedule._args["tool"], Settings(dict(schedule._args["settings"]), steps))


def _run(tool: str, settings: Settings) -> Schedule:
    from lrkit.config.tools import READERS

    if tool not in READERS:
        raise ScheduleError(f"tool={shown(tool)} is not known. {suggestion(tool, READERS)}")
    try:
        schedule = READERS[tool](settings)
    except OverflowError:
        raise ScheduleError(f"The numbers of this {tool} config are too large.") from None
    settings.refuse_strays()
    return schedule


def _pairs(name: str, value: Any) -> tuple[tuple[str, Any], ...]:
    try:
        items = dict(value).items()
        pairs = sorted((key, tuple(item) if type(item) is list else item) for key, item in items)
        hash(tuple(pairs))
    except (TypeError, ValueError):
        raise ScheduleError(f"{name}={shown(value)} is not a mapping of plain values.") from None
    return tuple(pairs)


def ported(
    tool: Annotated[str, lambda name, value: str(value)],
    settings: Annotated[Any, _pairs],
) -> Plan:
    """The curve that `tool` makes of `settings`, worked out once the run's length is known."""
    data, epochs = dict(settings), None
    trial = _run(tool, Settings(data, _TRIAL_STEPS))._plan
    try:
        _run(tool, Settings(data))
    except LengthNeeded as needed:
        epochs = needed.epochs

    def size(frame: Frame) -> Fraction:
        if "epochs" in frame.run.updates_per:
            return frame.length(units.length("epochs", f"{epochs} epochs"))
        if frame.whole is None:
            raise MissingArgument(
                "steps_per_epoch",
                f"The {tool} config lasts {epochs} epochs. Pass steps_per_epoch= or steps=.",
            )
        return frame.whole

    def build(frame: Frame) -> Node:
        steps = max(math.ceil(frame.rest() / frame.length(_ONE_UPDATE)), 1)
        plan = _run(tool, Settings(data, steps))._plan
        return plan.build(frame.but(whole=frame.room, entry=None))

    return Plan(build, size if epochs else None, trial.peak, trial.weight)


class _Ported(Kind):
    def code(self, args: Mapping[str, Any]) -> str:
        data = {"type": self.name, "tool": args["tool"], "settings": dict(args["settings"])}
        return f"lrkit.load({data!r})"


KINDS["ported"] = _Ported(ported, "ported")
