"""lrkit's own mappings: those of `Schedule.to_dict`, and Hydra's spelling of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from lrkit.config import references
from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.kinds import from_dict
from lrkit.schedule.presets.endless import adam_warmup

VERSION = 1  # of the format, and what a file with no `version` is

# These tell Hydra how to call a target, and make no difference to a schedule.
_HYDRA_OPTIONS = ("_convert_", "_recursive_", "_partial_")


def is_schedule(data: Mapping[Any, Any]) -> bool:
    """Whether a mapping as a whole is written as one of lrkit's schedules."""
    return "_target_" in data or str(data.get("type")).lower() in KINDS


def read(data: Mapping[Any, Any]) -> Schedule:
    """The schedule that a mapping spells."""
    data = dict(data)
    version = data.pop("version", VERSION)
    if str(version) not in (f"{VERSION}", f"{VERSION}.0"):
        raise ScheduleError(
            f"version={shown(version)} is not a format that this lrkit reads, which is {VERSION}. "
            "Upgrade lrkit."
        )
    built = _built(data)
    if isinstance(built, Schedule):
        return built
    return from_dict(built if isinstance(built, Mapping) else data)


def _built(value: Any) -> Any:
    """Plain data, with each `_target_` called. Only lrkit's own are, and nothing is imported."""
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_built(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    for key in value:
        references.refuse_repeated(key, value[key])
    given = {key: _built(value[key]) for key in value if key not in _HYDRA_OPTIONS}
    if "_target_" not in given:
        return given
    target, args = given.pop("_target_"), given.pop("_args_", [])
    if not isinstance(args, list):
        raise ScheduleError(f"_args_={shown(args)} is not a list. Put the arguments in one.")
    keywords = {str(key): item for key, item in given.items()}
    gives_only_beta2 = len(args) + len(given) <= 1 and given.keys() <= {"beta2"}
    if target == "lrkit.adam_warmup" and gives_only_beta2:
        return adam_warmup(*args, **keywords)
    targets = {
        f"lrkit.{name}": kind
        for name, kind in KINDS.items()
        if kind.role in ("preset", "primitive") and name != "custom"
    }
    if not isinstance(target, str) or target not in targets:
        hint = "`lrkit presets` lists those."
        if str(target).startswith("lrkit."):
            hint = suggestion(target, targets)
        raise ScheduleError(f"_target_={shown(target)} is not one of lrkit's schedules. {hint}")
    kind = targets[target]
    schedule: Schedule = kind(*args, **keywords) if args else kind.make(keywords)
    return schedule
