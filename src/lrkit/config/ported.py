"""Other tools' configs as schedules.

A reader gives a plain schedule where one is exact for every run. Where the tool's rounding depends
on a length that the config lacks, the kind `ported` keeps the settings, and runs the reader again
in `over`.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from lrkit.config.result import Config
from lrkit.config.settings import RunFacts, RunNeeded, Settings, with_sections
from lrkit.config.tool import Tool
from lrkit.errors import MissingArgument, ScheduleError, option, shown
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Plan, Schedule
from lrkit.schedule.frame import Frame
from lrkit.schedule.kinds import Kind
from lrkit.schedule.nodes import Node

# A stand-in for the run, so that bad settings are found when the config is loaded.
_TRIAL_RUN = RunFacts(steps=10**9, epoch_length=1000, batch=256)
_ONE_UPDATE = units.length("an update of the config", 1)


def read(tool: Tool, data: Mapping[Any, Any], folder: Path | None) -> Config:
    """What a tool makes of a config.

    Args:
        tool: The tool.
        data: The config.
        folder: Where its file is, if it has one.
    """
    settings = Settings(data, folder=folder)
    try:
        schedule = _run_reader(tool.name, settings)
    except RunNeeded:
        settings = Settings(data, _TRIAL_RUN, folder)
        _run_reader(tool.name, settings)
        schedule = KINDS["ported"](tool.name, settings.used)
    return Config(
        schedule,
        tool.name,
        steps=settings.stated_steps,
        epochs=settings.stated_epochs,
        defaults=settings.defaults,
        ignored=tuple(settings.ignored.values()),
        caveats=tuple(settings.caveats.values()),
        batches_per_update=settings.batches_per_update,
        file_names=tool.file_names,
    )


def in_run(config: Config, steps: int) -> Config:
    """A config in a run of some updates: its plain schedule, and what is ignored at that length."""
    if config.schedule._kind != "ported":
        return config
    arguments = config.schedule._args
    settings = Settings(with_sections(dict(arguments["settings"])), RunFacts(steps))
    try:
        schedule = _run_reader(arguments["tool"], settings)
    except MissingArgument:  # the length alone does not settle it
        return config
    known = {each.key for each in config.ignored} | config.defaults.keys()
    new = (each for each in settings.ignored.values() if each.key not in known)
    return config._replace(schedule=schedule, ignored=(*config.ignored, *new))


def for_run(schedule: Schedule, steps: int) -> Schedule:
    """The plain schedule that a `ported` one stands for in a run. Any other stays as it is."""
    return in_run(Config(schedule), steps).schedule


def _run_reader(tool: str, settings: Settings) -> Schedule:
    from lrkit.config import tools  # late, to keep `import lrkit` quick

    try:
        schedule = tools.named(tool).read(settings)
    except OverflowError:
        raise ScheduleError(f"The numbers of this {tool} config are too large.") from None
    settings.refuse_overlooked()
    return schedule


def _sorted_pairs(name: str, value: Any) -> tuple[tuple[str, Any], ...]:
    """Settings in a form that can be compared and hashed, as a schedule's arguments must be."""
    try:
        items = dict(value).items()
        pairs = sorted((key, tuple(item) if type(item) is list else item) for key, item in items)
        hash(tuple(pairs))
    except (TypeError, ValueError):
        raise ScheduleError(f"{name}={shown(value)} is not a mapping of plain values.") from None
    return tuple(pairs)


def ported(
    tool: Annotated[str, lambda name, value: str(value)],
    settings: Annotated[Any, _sorted_pairs],
) -> Plan:
    """The curve that a tool makes of its settings, worked out once the run's length is known.

    Args:
        tool: The tool's name.
        settings: The values that its reader uses, by their dotted keys.
    """
    data = with_sections(dict(settings))
    tried = Settings(data, _TRIAL_RUN)
    trial = _run_reader(tool, tried)._plan
    epochs = None
    try:
        _run_reader(tool, Settings(data))
    except RunNeeded as needed:
        epochs = needed.epochs

    def size_in_epochs(frame: Frame) -> Fraction:
        if units.EPOCHS.name in frame.run.updates_per:
            return frame.length(units.length("epochs", f"{epochs} epochs"))
        if frame.whole is None:
            raise MissingArgument(
                "steps_per_epoch",
                f"The {tool} config lasts {epochs} epochs. "
                f"Pass {option('steps_per_epoch')} or {option('steps')}.",
            )
        return frame.whole

    def build(frame: Frame) -> Node:
        plan = _run_reader(tool, Settings(data, _facts(frame)))._plan
        return plan.build(frame.but(whole=frame.room, entry=None))

    peak = None if tried.has_open_peak else trial.peak
    if epochs:
        return Plan(build, size_in_epochs, peak, trial.weight, trial.units | {units.EPOCHS.name})
    size = trial.size if tried.stated_steps else None
    return Plan(build, size, peak, trial.weight, trial.units)


def _facts(frame: Frame) -> RunFacts:
    per_epoch = frame.run.updates_per.get(units.EPOCHS.name)
    per_sample = frame.run.updates_per.get(units.SAMPLES.name)
    return RunFacts(
        steps=max(math.ceil(frame.rest() / frame.length(_ONE_UPDATE)), 1),
        epoch_length=float(per_epoch) if per_epoch else None,
        batch=float(1 / per_sample) if per_sample else None,
        peak=frame.peak,
    )


class ToolSchedule(Kind):
    """The kind of a schedule that holds a tool's settings. Stored schedules call it "ported"."""

    def code(self, args: Mapping[str, Any]) -> str:
        data = {"type": self.name, "tool": args["tool"], "settings": dict(args["settings"])}
        return f"lrkit.load({data!r})"


KINDS["ported"] = ToolSchedule(ported, "ported")
