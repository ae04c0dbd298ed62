"""The settings of a script that lrkit does not know. They are shown, and never judged."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lrkit.errors import shown
from lrkit.logs.meant.sources import Place, Source, has_settings_name

MAX_SHOWN = 10

# Names in the order in which they are shown: the peak, the shape, the warmup, the length, the rest.
_KINDS = (
    re.compile(r"((base|max|peak|init|initial|start)_?)?(lr0?|learning_?rate)(_init\w*|_max)?"),
    re.compile(r"(lr_?)?sched(ule|uler)?(_type|_name)?|lr_(policy|mode|method|decay_style)"),
    re.compile(r"(\w+_)?warm_?up(_?(steps?|iter\w*|updates|epochs?|ratio|frac\w*|lr|prop\w*))?"),
    re.compile(
        r"((max|num|total|n)_?)?((num|train|training)_)?(epochs|steps|iters|iterations|updates)"
        r"|(max|total)_(num_)?(epoch|step|iter|update)"
    ),
    re.compile(r"(?!.*current)([a-z_]+_)?(lr|learning_rate)(_[a-z_]+)?"),
    re.compile(r"eta_min|milestones|power"),
)
_SCHEDULER_SECTION = re.compile(r"(lr_?)?sched\w*")
_KIND_OF_SCHEDULER = ("name", "_name", "type", "_target_", "class_path", "mode", "policy")


def settings_note(sources: Iterable[Source]) -> str | None:
    """A sentence with the settings that speak of the schedule, from the best of the sources."""
    options = [(source, _about_schedule(source.settings)) for source in sources if _is_own(source)]
    if not options:
        return None
    source, settings = max(options, key=lambda option: len(option[1]))
    if not settings:
        return None
    listed = ", ".join(f"{name}={shown(value)}" for name, value in settings.items())
    return f"From {source.name}: {listed}."


def _is_own(source: Source) -> bool:
    """Whether these are this run's settings, and not those of some other script."""
    if source.place is Place.IN_LOG or source.is_tracked:
        return True
    path = source.path
    is_data = path is not None and path.suffix != ".py" and has_settings_name(path)
    return is_data and source.place is Place.RUN_FOLDER


def _is_setting(value: Any) -> bool:
    """Whether a value is a number, a list or a word, and not a switch or a sentence."""
    if isinstance(value, str):
        return len(value.split()) == 1
    return isinstance(value, int | float | list) and not isinstance(value, bool)


def _about_schedule(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """The settings worth showing, by their last names. Nothing, if no rate is among them."""
    ranked = []
    for name, value in _leaves(settings, section=""):
        kind = next((i for i, kind in enumerate(_KINDS) if kind.fullmatch(name.lower())), None)
        if kind is not None:
            ranked.append((kind, name, value))
    if not any(re.search(r"(?i)lr|learning", name) for _, name, _ in ranked):
        return {}
    chosen: dict[str, Any] = {}
    for _, name, value in sorted(ranked, key=lambda entry: entry[0]):
        chosen.setdefault(name, value)
    return dict(list(chosen.items())[:MAX_SHOWN])


def _leaves(settings: Mapping[Any, Any], section: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        name = str(key).rpartition(".")[2].replace("-", "_")
        if isinstance(value, Mapping):
            yield from _leaves(value, name)
        elif name.lower() in _KIND_OF_SCHEDULER and _SCHEDULER_SECTION.fullmatch(section.lower()):
            yield section, value
        elif _is_setting(value):
            yield name, value
