"""The settings that speak of the schedule in any program's config. They are shown, never judged."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lrkit import names

MAX_SHOWN = 10

_SCHEDULER = r"(lr_?)?sched(ule|uler)?"
_KIND_OF_SCHEDULER = ("name", "_name", "type", "_target_", "class_path", "mode", "policy")
_PEAK_WORDS = {"base", "max", "peak", "init", "initial", "start", "0"}
_SHAPE = re.compile(rf"{_SCHEDULER}(_type|_name)?|lr_(policy|mode|method|decay_style)")
_WARMUP = re.compile(
    r"(\w+_)?warm_?up(_?(steps?|iter\w*|updates|epochs?|ratio|frac\w*|lr|prop\w*))?"
)
_LENGTH = re.compile(
    r"((max|num|total|n)_?)?((num|train|training)_)?(epochs|steps|iters|iterations|updates)"
    r"|(max|total)_(num_)?(epoch|step|iter|update)"
)
_OTHERS = ("eta_min", "milestones", "power")
# A config with no rate's name in it may still hold a scheduler, or inherit one.
_OTHER_HINTS = re.compile(r"(?i)sched|warm_?up|peak|_base_|lrkit")


def may_hold_schedule(text: str) -> bool:
    """Whether a file's text may be a config: a quick look, since parsing is slow."""
    return names.may_mention_rate(text) or bool(_OTHER_HINTS.search(text))


def stated_settings(data: Mapping[Any, Any]) -> dict[str, Any]:
    """The settings worth showing, by their last names. Nothing, if no rate is among them."""
    ranked = [(_rank(name), name, value) for name, value in leaves(data) if _is_shown(value)]
    chosen: dict[str, Any] = {}
    for _, name, value in sorted((each for each in ranked if each[0]), key=lambda each: each[0]):
        chosen.setdefault(name, value)
    if not any(map(names.may_mention_rate, chosen)):
        return {}
    return dict(list(chosen.items())[:MAX_SHOWN])


def leaves(data: Mapping[Any, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    """Each value at any depth, with its last name. A scheduler's type has its section's name."""
    for key, value in data.items():
        name = str(key).rpartition(".")[2].replace("-", "_")
        if isinstance(value, Mapping):
            yield from leaves(value, name)
        elif name.lower() in _KIND_OF_SCHEDULER and re.match(_SCHEDULER, section.lower()):
            yield section, value
        else:
            yield name, value


def _rank(name: str) -> int:
    """The place in the list: the peak, the shape, the warmup, the length, the rest. 0 is none."""
    words = set(names.words(name)) if names.may_mention_rate(name) else set()
    tests = (
        words - _PEAK_WORDS == {"lr"},
        _SHAPE.fullmatch(name.lower()),
        _WARMUP.fullmatch(name.lower()),
        _LENGTH.fullmatch(name.lower()),
        "lr" in words and "current" not in words,
        name.lower() in _OTHERS,
    )
    return next((place for place, holds in enumerate(tests, 1) if holds), 0)


def _is_shown(value: Any) -> bool:
    """Whether a value is a number, a list or a word, and not a switch or a sentence."""
    if isinstance(value, str):
        return len(value.split()) == 1
    return isinstance(value, int | float | list) and not isinstance(value, bool)
