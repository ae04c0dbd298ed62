"""Schedules from mappings and files."""

import os
from collections.abc import Mapping
from typing import Any

from lrkit.config import limits, native, ported
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.arguments import as_schedule
from lrkit.schedule.base import KINDS, Schedule

__all__ = ["as_schedule", "load"]


def load(
    source: Schedule | Mapping[Any, Any] | str | os.PathLike[str], steps: int | None = None
) -> Schedule:
    """The schedule in a mapping, or in a JSON, YAML or TOML file: lrkit's own, or another tool's.

    `steps` is never needed. Where another tool's curve depends on the run's length, it gives the
    plain lrkit expression for a whole run of that length. Other schedules ignore it.

    >>> load({"type": "cosine", "warmup": 2000, "end": "10%"})
    lrkit.cosine(warmup=2000, end="10%")
    """
    schedule = _from_source(source)
    return schedule if steps is None else ported.for_run(schedule, units.whole("steps", steps))


def _from_source(source: Any) -> Schedule:
    if isinstance(source, Schedule):
        return source
    if not isinstance(source, Mapping | str | os.PathLike):
        raise ScheduleError(
            f"{shown(source)} is not a schedule. Give one such as lrkit.cosine(warmup=100), "
            "its mapping, or the path of a config file."
        )
    try:
        if isinstance(source, Mapping):
            return _from_mapping(source)
        from lrkit.config import files  # late, to keep `import lrkit` quick

        return _from_mapping(files.read(source))
    except ScheduleError as error:
        from lrkit.plot import printable

        place = "" if isinstance(source, Mapping) else f"{os.fspath(source)[-300:]}: "
        raise ScheduleError(printable(f"{place}{error}")) from None


def _from_mapping(data: Any) -> Schedule:
    if not isinstance(data, Mapping):
        found = "nothing" if data is None else shown(data)
        raise ScheduleError(f"It holds {found}. A config has keys, such as type: cosine.")
    try:
        limits.check(data, limits.contents)
        return _recognised(data)
    except Exception as error:
        if not type(error).__module__.startswith("omegaconf"):
            raise
        # A value that is `???`, or an interpolation that leads nowhere.
        cause = str(error).partition("\n")[0]
        key = shown(getattr(error, "full_key", None))
        raise ScheduleError(f"OmegaConf has no value for {key}: {cause}") from None


def _recognised(data: Mapping[Any, Any]) -> Schedule:
    if "_target_" in data or str(data.get("type")).lower() in KINDS:
        return native.read(data)
    from lrkit.config import tools

    if tool := tools.recognise(data):
        try:
            return ported.read(tool, data)
        except ScheduleError as error:
            raise ScheduleError(f"{error} (Read as a config of {tool}.)") from None
    if "type" in data:
        return native.read(data)
    raise ScheduleError(
        f'The mapping with the keys {shown(list(data))} has no "type", and is not a config of '
        f"{', '.join(tools.READERS)}. Add a type, such as type: cosine, or give just the part "
        "that is the schedule."
    )
