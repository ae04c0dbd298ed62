"""One of lrkit's own schedules inside a larger config."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lrkit import names
from lrkit.config import native, references
from lrkit.config.settings import is_list
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import words
from lrkit.schedule.base import KINDS, Schedule

# The keys of scheduled values other than the learning rate.
_OTHER_VALUE_KEY = r"(?i)weight_decay|wd_|momentum|beta|noise|dropout|diffusion|ema|temperature"
_OUR_KEYS = ("schedule", "lrkit")
_RATE_ARGUMENTS = {"Scheduler": "lr", "ScheduleCallback": "schedule"}
# Keys that other tools use too: `scheduler: {type: cosine, warmup: 500}` may be anyone's.
_COMMON_KEYS = {"type", "warmup", "end", "start", "milestones", "factor", "gamma", "power", "decay"}


class _Entry(NamedTuple):
    key: str
    value: Any
    is_certain: bool  # whether it can only have been written for lrkit


def find(data: Mapping[Any, Any]) -> Schedule | None:
    """The rate's schedule, if some section of a config can only have been written for lrkit."""
    found: dict[Schedule, str] = {}
    for key, value, is_certain in _sections(data, ""):
        if is_certain:
            try:
                found.setdefault(_read(data, key, value), key)
            except ScheduleError as error:
                raise ScheduleError(f"In {shown(key)}: {error}") from None
    if len(found) > 1:
        raise ScheduleError(
            f"It holds several schedules, under {shown(list(found.values()))}. "
            "Load the section that you mean."
        )
    return next(iter(found), None)


def lookalike(data: Mapping[Any, Any]) -> str | None:
    """The key of a section that reads as lrkit's, but may be any program's."""
    return next((each.key for each in _sections(data, "") if not each.is_certain), None)


def _sections(value: Any, key: str) -> Iterator[_Entry]:
    name = key.rpartition(".")[2]
    if re.match(_OTHER_VALUE_KEY, name):
        return
    is_rate_key = _is_rate_key(name)
    if isinstance(value, str) and is_rate_key and _is_words(value):
        yield _Entry(key, value, is_certain=True)
    elif isinstance(value, Mapping):
        if _names_lrkit(value):
            yield _Entry(key, value, is_certain=True)
        elif (holder := value.get("_target_") or value.get("class_path")) and _is_ours(holder):
            yield from _in_our_class(value, key, str(holder))
        elif is_rate_key and _has_our_keys(value):
            yield _Entry(key, value, _is_particular(key, value))
        else:
            for inner in value:
                yield from _sections(value[inner], f"{key}.{inner}".lstrip("."))
    elif is_list(value):
        for index, item in enumerate(value):
            yield from _sections(item, f"{key}.{index}")


def _is_rate_key(name: str) -> bool:
    """Whether a key is one under which a rate's schedule is kept: lr, scheduler, lr_schedule."""
    subject = re.sub(r"(?i)[_-]?schedul\w+$", "", name)
    if name and subject.lower() in ("", "lrkit"):
        return True
    return names.may_mention_rate(subject) and names.words(subject) == ("lr",)


def _is_ours(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("lrkit.")


def _in_our_class(section: Mapping[Any, Any], key: str, name: str) -> Iterator[_Entry]:
    """The rate's schedule among the arguments of lrkit's scheduler or of a callback."""
    if isinstance(section.get("init_args"), Mapping):
        section, key = section["init_args"], f"{key}.init_args"
    argument = _RATE_ARGUMENTS.get(name.rpartition(".")[2])
    if argument is not None and section.get(argument) is not None:
        yield _Entry(f"{key}.{argument}", section[argument], is_certain=True)


def _is_words(text: str) -> bool:
    """Whether text is a preset with arguments. A lone "cosine" may be any tool's."""
    first, *rest = text.split(maxsplit=2) or [""]
    return words.normalised(first) in KINDS and bool(rest) and words.is_argument(rest[0])


def _names_lrkit(section: Mapping[Any, Any]) -> bool:
    module, _, name = str(section.get("_target_")).partition(".")
    return module == "lrkit" and name in KINDS


def _has_our_keys(section: Mapping[Any, Any]) -> bool:
    """Whether a section has a type of ours, and mostly its arguments. One may be misspelled."""
    kind = KINDS.get(str(section.get("type")).lower())
    if kind is None:
        return False
    keys = set(section) - {"type", "version"}
    return len(keys - set(kind.parameters)) <= max(len(keys & set(kind.parameters)), 1)


def _is_particular(key: str, section: Mapping[Any, Any]) -> bool:
    """Whether the key or the arguments of a section are lrkit's own."""
    arguments = set(section) & set(KINDS[str(section["type"]).lower()].parameters)
    # Deep in a model's settings, a bare `schedule: {type: cosine}` may well be about noise.
    if key in _OUR_KEYS or (key.rpartition(".")[2] in _OUR_KEYS and arguments):
        return True
    has_share = any(isinstance(each, str) and each.endswith("%") for each in section.values())
    return has_share or bool(arguments - _COMMON_KEYS)


def _read(root: Mapping[Any, Any], key: str, value: Any) -> Schedule:
    if isinstance(value, str):
        return words.from_text(references.follow(root, key, value))
    if not isinstance(value, Mapping):
        raise ScheduleError(f"{shown(value)} is not one schedule. Load the one that you mean.")
    return native.read(_with_references_followed(root, key, value))


def _with_references_followed(root: Mapping[Any, Any], key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {k: _with_references_followed(root, f"{key}.{k}", value[k]) for k in value}
    if is_list(value):
        return [_with_references_followed(root, f"{key}.{i}", v) for i, v in enumerate(value)]
    return references.follow(root, key, value)
