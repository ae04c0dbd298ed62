"""Another tool's config, read key by key."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule import units

_REQUIRED: Any = object()
# Names that speak of the schedule. One that a reader has not read would be lost in silence.
_ABOUT_THE_SCHEDULE = (
    r"lr$|(lr_?)?sched|(lr_|num_)?warm_?up|lr_(min|end|div|quadratic|noise)|min_l(r|earning)"
    r"|(lr_)?decay_(steps|ratio|type|style)|cosine_\w*_lr|jagged_restart_steps|relora_steps"
)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class LengthNeeded(Exception):
    """The exact curve depends on the run's length, which the config lacks or has in `epochs`."""

    def __init__(self, epochs: int | None) -> None:
        self.epochs = epochs


class Settings:
    """Values by dotted key. `used` keeps those that were read, with their defaults filled in."""

    def __init__(self, data: Mapping[Any, Any], steps: int | None = None) -> None:
        self.data, self._steps = dict(data), steps
        self.used: dict[str, Any] = {}
        self._known: set[str] = set()

    def steps(self, epochs: int | None = None) -> int:
        """The length of the run. Ask only where no share would give the tool's own curve."""
        if self._steps is None:
            raise LengthNeeded(epochs)
        return self._steps

    def raw(self, key: str) -> Any:
        if key in self.data or "." not in key:
            return self.data.get(key)
        section, _, name = key.rpartition(".")
        return self.section(section).get(name)

    def section(self, key: str) -> Mapping[Any, Any]:
        value = self.raw(key)
        if value is not None and not isinstance(value, Mapping):
            raise ScheduleError(f"{key}={shown(value)} is not a section. Give its keys and values.")
        return value or {}

    def get(self, key: str, parse: Callable[[str, Any], Any], default: Any = _REQUIRED) -> Any:
        self.ignore(key)
        self.refuse_auto(key)
        value = self.raw(key)
        if value is None and default is _REQUIRED:
            raise ScheduleError(f"{key} is missing, and has no default. Add it.")
        value = default if value is None else parse(key, value)
        if value is not None:
            self.used[key] = value
        return value

    def number(self, key: str, default: Any = _REQUIRED) -> Any:
        return self.get(key, units.not_negative, default)

    def count(self, key: str, default: Any = _REQUIRED, least: int = 0) -> Any:
        return self.get(key, lambda name, value: units.whole(name, value, least), default)

    def share(self, key: str, default: Any = _REQUIRED) -> Any:
        value = self.number(key, default)
        if value is not None and value > 1:
            raise ScheduleError(f"{key}={value} is above 1. Give a share, such as 0.1.")
        return value

    def choice(self, key: str, choices: Iterable[str], default: Any = _REQUIRED) -> Any:
        spellings = {choice.lower(): choice for choice in choices}

        def parse(name: str, value: Any) -> str:
            word = value.strip().lower() if isinstance(value, str) else None
            if word is None or word not in spellings:
                hint = f"It reads: {', '.join(spellings.values())}."
                raise ScheduleError(f"{name}={shown(value)} is not modelled by lrkit. {hint}")
            return spellings[word]

        return self.get(key, parse, default)

    def flag(self, key: str) -> bool:
        """Off by default. The tools read YAML 1.1, in which `yes` and `on` are true."""

        def parse(name: str, value: Any) -> bool:
            if (word := str(value).lower()) not in _FLAGS and value not in (0, 1):
                raise ScheduleError(f"{name}={shown(value)} is neither true nor false.")
            return _FLAGS.get(word, value == 1)

        return bool(self.get(key, parse, False))

    def ignore(self, *keys: str) -> None:
        """Accept keys that make no difference to the tool's learning rate."""
        self._known.update(keys)

    def refuse_auto(self, *keys: str) -> None:
        found = [key for key in keys if isinstance(v := self.raw(key), str) and v.lower() == "auto"]
        if found:
            raise ScheduleError(
                f'"auto" leaves {", ".join(found)} to the trainer, so the config alone does not '
                "determine the schedule. Write the numbers in its place."
            )

    def refuse_rest(self, section: str) -> None:
        """Refuse what has not been read of a section that holds nothing but the schedule."""
        for name, value in self.section(section).items():
            if value is not None and f"{section}.{name}" not in self._known:
                places = (key.rpartition(".") for key in sorted(self._known))
                names = [known for place, _, known in places if place == section]
                hint = suggestion(name, names) if names else "Remove it."
                raise ScheduleError(f"{shown(name)} in {section} is not modelled by lrkit. {hint}")

    def refuse_strays(self) -> None:
        """Refuse a key that has not been read, but looks as if it was meant to be."""
        for key in sorted(self._known):
            if self.raw(key) is None:
                self._refuse_misspelling(key)
        known = {key.partition(".")[0] for key in self._known}
        for key, value in self.data.items():
            unset = value is None or (isinstance(value, str | int | float) and not value)
            name = str(key).partition(".")[0]
            if not unset and name not in known and re.match(_ABOUT_THE_SCHEDULE, name.lower()):
                raise ScheduleError(
                    f"{shown(key)} is set to {shown(value)}, which lrkit does not model. "
                    "Correct or remove it, or write the schedule with lrkit."
                )

    def _refuse_misspelling(self, missing: str) -> None:
        """A default must not stand in for a key that is only spelled wrongly."""
        from difflib import get_close_matches

        section, dot, name = missing.rpartition(".")
        keys = map(str, self.section(section) if dot else self.data)
        unread = {key.lower(): key for key in keys if section + dot + key not in self._known}
        for meant in (name, "learning_rate") if name == "lr" else (name,):
            for near in get_close_matches(meant, unread, n=1, cutoff=0.92):
                raise ScheduleError(f'{shown(unread[near])} is not read. Did you mean "{name}"?')


def percent(share: float) -> str:
    """A share as lrkit writes it: 0.07 is "7%"."""
    return f"{(Decimal(repr(share)) * 100).normalize():f}%"


def given(**keywords: Any) -> dict[str, Any]:
    """The keywords that are not 0, for a preset whose defaults these are: a shorter `repr`."""
    return {name: value for name, value in keywords.items() if value not in (0, "0%", None)}
