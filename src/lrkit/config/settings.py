"""Another tool's config, read key by key."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from lrkit import names
from lrkit.config import limits, parsers, references, stated
from lrkit.config.result import Remark
from lrkit.errors import MissingArgument, ScheduleError, option, shown, suggestion
from lrkit.schedule import units

REQUIRED: Any = object()  # in place of a default: the config must give the setting

# Names that speak of the schedule. One that a reader has not read would be lost in silence.
_ABOUT_THE_SCHEDULE = (
    r"lr$|(lr_?)?sched|(lr_|num_)?warm_?up|lr_(min|end|div|quadratic|noise)|min_l(r|earning)"
    r"|(lr_)?decay_(steps|ratio|type|style)|cosine_\w*_lr|jagged_restart_steps|relora_steps"
)
# The tools read YAML 1.1, in which `yes` and `on` are true.
_TRUE = ("true", "yes", "on", "1", "1.0")
_FALSE = ("false", "no", "off", "0", "0.0")
# How alike two names must be for one to count as a misspelling: a letter or two in a long name.
_MISSPELLING_SIMILARITY = 0.92
_FOLDERS_TO_ROOT = 5


class RunFacts(NamedTuple):
    """What a reader may need to know of the run, beyond its config.

    Args:
        steps: The run's length in updates.
        epoch_length: The updates in an epoch.
        batch: The samples in an update, of all processes together.
        peak: The peak that was given for a schedule that has none.
    """

    steps: int
    epoch_length: float | None = None
    batch: float | None = None
    peak: float | None = None


class RunNeeded(Exception):
    """The exact curve depends on facts about the run, which are not known yet.

    Args:
        epochs: The run's length in epochs, if the tool's schedule counts epochs.
    """

    def __init__(self, epochs: int | None) -> None:
        self.epochs = epochs


class Settings:
    """The values of a config by key, and a record of what a reader did with them.

    A key has dots between sections and list indices, as in "param_scheduler.0.type". A value that
    is null counts as absent.

    A reader may run again later on `used` alone, once the run's length is known. So whatever
    shapes the curve must be read with `get`, or with a method that calls it, and not with `raw`.

    Args:
        data: The config.
        run: The facts about the run, once the caller knows them.
        folder: Where the config's file is, for the files that it names.
    """

    def __init__(
        self, data: Mapping[Any, Any], run: RunFacts | None = None, folder: Path | None = None
    ) -> None:
        self.data = dict(data)
        self._folder = folder
        self.used: dict[str, Any] = {}  # every value that was read, with the defaults filled in
        self.defaults: dict[str, Any] = {}
        self.ignored: dict[str, Remark] = {}
        self.caveats: dict[str, Remark] = {}
        self.stated_steps: int | None = None
        self.stated_epochs: float | None = None
        self.batches_per_update = 1
        # Whether keys at the top may be variables that the sections refer to, and no settings.
        self.has_variables = False
        self.has_open_peak = False  # whether the peak came from the run, and not the config
        self._run = run
        self._read: set[str] = set()
        self._allowed: set[str] = set()

    # Reading values

    def raw(self, key: str) -> Any:
        """The value as it is written, or None. This does not count as reading it."""
        section, dot, name = key.rpartition(".")
        if not dot:
            return references.follow(self.data, key, self.data.get(key))
        inside = self.raw(section)
        if is_list(inside) and _is_index(name):
            value = inside[int(name)] if int(name) < len(inside) else None
        else:
            value = _as_section(section, inside).get(name)
        return references.follow(self.data, key, value)

    def section(self, key: str) -> Mapping[Any, Any]:
        """The keys and values of a section, which is empty if it is absent."""
        return _as_section(key, self.raw(key))

    def entries(self, key: str) -> list[str]:
        """The keys of a list's entries, such as "groups.0". A lone section is its only entry."""
        self._read.add(key)
        self.allow(key)
        value = self.raw(key)
        if is_list(value):
            return [f"{key}.{index}" for index in range(len(value))]
        inner = [str(name) for name in self.section(key)]
        if all(map(_is_index, inner)):  # a list, as a stored schedule holds it
            return [f"{key}.{name}" for name in sorted(inner, key=int)]
        return [key]

    def get(self, key: str, parse: Callable[[str, Any], Any], default: Any = REQUIRED) -> Any:
        """The value after `parse(key, value)`, or the tool's default if it is absent."""
        self._read.add(key)
        self.allow(key)
        self.refuse_auto(key)
        value = self.raw(key)
        if value is not None:
            value = parse(key, value)
        elif default is REQUIRED:
            raise ScheduleError(f"{key} is missing, and has no default. Add it.")
        else:
            value = default
            if default is not None and default is not False:
                self.defaults[key] = default
        if value is not None:
            self.used[key] = value
        return value

    def number(self, key: str, default: Any = REQUIRED) -> Any:
        """A number from 0 up."""
        return self.get(key, units.not_negative, default)

    def count(self, key: str, default: Any = REQUIRED, least: int = 0) -> Any:
        """A whole number from `least` up."""
        return self.get(key, lambda name, value: units.whole(name, value, least), default)

    def counts(self, key: str, default: Any = REQUIRED) -> Any:
        """A list of whole numbers from 0 up, as a tuple."""
        return self.get(key, _whole_numbers, default)

    def numbers(self, key: str, default: Any = REQUIRED) -> Any:
        """A list of numbers from 0 up, as a tuple. A lone number is a list of one."""

        def parse(name: str, value: Any) -> tuple[float, ...]:
            values = value if is_list(value) and value else [value]
            return tuple(units.not_negative(name, each) for each in values)

        return self.get(key, parse, default)

    def limit(self, key: str) -> int | None:
        """A count such as `max_steps`, for which 0 or -1 means that there is no limit."""
        limit = self.get(key, units.number, None)
        return units.whole(key, limit) if limit is not None and limit > 0 else None

    def share(self, key: str, default: Any = REQUIRED) -> Any:
        """A number from 0 to 1."""
        value = self.number(key, default)
        if value is not None and value > 1:
            raise ScheduleError(f"{key}={value} is above 1. Give a share, such as 0.1.")
        return value

    def choice(self, key: str, choices: Iterable[str], default: Any = REQUIRED) -> Any:
        """One of the choices, in any case."""
        spellings = {choice.lower(): choice for choice in choices}

        def parse(name: str, value: Any) -> str:
            if isinstance(value, str) and value.strip().lower() in spellings:
                return spellings[value.strip().lower()]
            raise ScheduleError(
                f"{name}={shown(value)} is not modelled by lrkit. "
                f"It reads: {', '.join(spellings.values())}."
            )

        return self.get(key, parse, default)

    def flag(self, key: str, default: bool = False) -> bool:
        """True or false."""
        return bool(self.get(key, _true_or_false, default))

    def option_of(
        self,
        users: str | tuple[str, ...],
        kind: str,
        key: str,
        parse: Callable[[str, Any], Any],
        default: Any = None,
    ) -> Any:
        """`get`, for a setting that only some types of scheduler use. The others get None.

        Args:
            users: The type that uses it, or several.
            kind: The config's type.
            key: The setting. If it is not used, any value but the default is noted as ignored.
            parse: As for `get`.
            default: As for `get`.
        """
        users = (users,) if isinstance(users, str) else users
        if kind in users:
            return self.get(key, parse, default)
        self.allow(key)
        if str(self.raw(key)).removesuffix(".0") != str(default):
            self.note_ignored(key, f"it applies only to {' and '.join(users)}")
        return None

    def remember(self, key: str, value: Any) -> Any:
        """A fact that a reader has worked out from the config, kept for when it runs again."""
        self.allow(key)
        if self.raw(key) is not None:
            value = self.raw(key)
        if value is not None:
            self.used[key] = value
        return value

    def named_file(self, name: str, *, from_root: bool = False) -> Any:
        """The data in a file that the config names, or None if there is no such file.

        Args:
            name: Its path from the config's folder.
            from_root: Whether the path may also start from the project's root, which is taken to
                be one of the folders above the config's, or the working directory.
        """
        folders = [] if self._folder is None else [self._folder.absolute()]
        if from_root:
            above = [parent for each in folders for parent in each.parents[:_FOLDERS_TO_ROOT]]
            folders += [*above, Path()]
        for folder in folders:
            if os.path.isfile(folder / name):  # noqa: PTH113  Path's raises for too long a name
                return parsers.read(folder / name)
        return None

    # The run

    def run_steps(self, epochs: int | None = None) -> int:
        """The run's length in updates. Ask only if no share such as "10%" gives the exact curve.

        If it is not known yet, the reader stops here, and runs again when it is.

        Args:
            epochs: The run's length in epochs, if the tool's schedule counts epochs.
        """
        if self._run is None:
            raise RunNeeded(epochs)
        return self._run.steps

    def epoch_length(self) -> float:
        """The updates in an epoch, for a config that counts epochs but does not say how many."""
        if self._run is None:
            raise RunNeeded(None)
        if self._run.epoch_length is None:
            raise MissingArgument(
                "steps_per_epoch",
                f"The config's scheduler counts epochs. Pass {option('steps_per_epoch')}.",
            )
        return self._run.epoch_length

    def peak_for_batch(self, rule: Callable[[float], float]) -> float:
        """The peak that was given for the run, or else what a rule makes of its batch size."""
        if self._run is None:
            raise RunNeeded(None)
        self.has_open_peak = True
        if self._run.peak is not None:
            return self._run.peak
        if self._run.batch is None:
            raise MissingArgument(
                "peak",
                "The config's rate depends on the batch size of all processes together. "
                f"Pass that as {option('samples_per_step')}, or the rate as {option('peak')}.",
            )
        return rule(self._run.batch)

    def note_length(self, *, steps: int | None = None, epochs: Any = None) -> None:
        """Record the run's length as the config states it. Epochs that are no number are left."""
        self.stated_steps, self.stated_epochs = steps, None
        if steps is None:
            try:
                self.stated_epochs = units.positive("epochs", epochs)
            except ScheduleError:
                return

    # What the user is told

    def note_ignored(self, key: str, reason: str, *, is_slip: bool = False) -> None:
        """Record that the tool ignores or overrides a setting, if the config sets it.

        Args:
            key: The setting.
            reason: A clause that says why.
            is_slip: As in `Remark`. A value that the tool writes by itself is never a slip.
        """
        self.allow(key)
        self.drop_defaults(key)
        if _is_set(self.raw(key)):
            self.ignored[key] = Remark(key, self.raw(key), reason, is_slip)

    def note_caveat(self, key: str, reason: str) -> None:
        """Record that the config does not settle a setting's effect, if it sets it."""
        self.allow(key)
        if _is_set(self.raw(key)):
            self.caveats[key] = Remark(key, self.raw(key), reason)

    def note(self, clause: str) -> None:
        """Record a caveat that belongs to no setting. It follows "In <tool>, "."""
        self.caveats[clause] = Remark("", None, clause)

    def drop_defaults(self, *keys: str) -> None:
        """Do not report these defaults, since they play no part in this curve."""
        for key in keys:
            self.defaults.pop(key, None)

    # What is refused

    def allow(self, *keys: str) -> None:
        """Accept keys that make no difference to the tool's learning rate."""
        self._allowed.update(keys)

    def refuse_auto(self, *keys: str) -> None:
        """Refuse "auto", which leaves a value to a trainer that is not part of this config."""
        found = [key for key in keys if is_auto(self.raw(key))]
        if found:
            raise ScheduleError(
                f'"auto" leaves {", ".join(found)} to the trainer, so the config alone does not '
                "determine the schedule. Write the numbers in its place."
            )

    def refuse_unread_in(self, section: str) -> None:
        """Refuse what has not been read of a section that holds nothing but the schedule."""
        for name, value in self.section(section).items():
            if value is not None and f"{section}.{name}" not in self._allowed:
                places = (key.rpartition(".") for key in sorted(self._allowed))
                choices = [known for place, _, known in places if place == section]
                hint = suggestion(name, choices) if choices else "Remove it."
                raise ScheduleError(f"{shown(name)} in {section} is not modelled by lrkit. {hint}")

    def refuse_overlooked(self) -> None:
        """Refuse a key that has not been read, but looks as if it was meant to be."""
        for key in sorted(self._read):
            if self.raw(key) is None:
                self._refuse_misspelling(key)
        if self.has_variables:
            return
        allowed = {key.partition(".")[0] for key in self._allowed}
        self._refuse_misplaced(allowed)
        for key, value in self.data.items():
            name = str(key)
            if name in allowed or not _is_set(value):
                continue
            if re.match(_ABOUT_THE_SCHEDULE, name.lower()):
                raise ScheduleError(
                    f"{shown(key)} is set to {shown(value)}, which lrkit does not model. "
                    "If it is a slip, correct or remove it. If not, write the schedule with lrkit."
                )

    def _refuse_misplaced(self, allowed: set[str]) -> None:
        """A default must not stand in for a setting that is in a section which was not read."""
        missing = [key for key in self.defaults if "." not in key]
        for section, inside in self.data.items():
            if not missing or section in allowed or not isinstance(inside, Mapping):
                continue
            for (name, value), key in product(stated.leaves(inside), missing):
                if _is_set(value) and (name == key or _are_rates(name, key)):
                    raise ScheduleError(
                        f"{key} is missing, and the tool does not read {shown(name)} "
                        f"in {shown(section)}. Put {key} at the top."
                    )

    def _refuse_misspelling(self, missing: str) -> None:
        """A default must not stand in for a key that is only spelled wrongly."""
        from difflib import get_close_matches

        section, dot, name = missing.rpartition(".")
        keys = map(str, self.section(section) if dot else self.data)
        unread = {key.lower(): key for key in keys if section + dot + key not in self._allowed}
        spellings = [name.lower(), "learning_rate"] if name == "lr" else [name.lower()]
        for spelling in spellings:
            for near in get_close_matches(spelling, unread, n=1, cutoff=_MISSPELLING_SIMILARITY):
                raise ScheduleError(f'{shown(unread[near])} is not read. Did you mean "{name}"?')


def is_list(value: Any) -> bool:
    """Whether a value is a list of any library, and not text."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def is_auto(value: Any) -> bool:
    """Whether a value is the word "auto"."""
    return isinstance(value, str) and value.lower() == "auto"


def _are_rates(*keys: str) -> bool:
    return all(names.may_mention_rate(key) and names.is_plain_rate(key) for key in keys)


def _is_index(name: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", name) is not None


def _is_set(value: Any) -> bool:
    """Null, 0, false and empty text or lists all mean that a setting is off."""
    if isinstance(value, str | int | float | list | tuple | dict):
        return bool(value)
    return value is not None


def _as_section(key: str, value: Any) -> Mapping[Any, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ScheduleError(f"{key}={shown(value)} is not a section. Give its keys and values.")
    return value


def _true_or_false(name: str, value: Any) -> bool:
    word = str(value).lower()
    if word not in _TRUE + _FALSE:
        raise ScheduleError(f"{name}={shown(value)} is neither true nor false.")
    return word in _TRUE


def _whole_numbers(name: str, value: Any) -> tuple[int, ...]:
    if not is_list(value):
        raise ScheduleError(f"{name}={shown(value)} is not a list. Write one such as [30, 60].")
    return tuple(units.whole(name, each, least=0) for each in value)


def with_sections(data: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """The data with each key such as "optimizer.lr" moved into its section.

    Command lines and stored schedules write settings that way.
    """
    dotted = [key for key in data if isinstance(key, str) and "." in key]
    if not dotted:
        return data
    result = {key: data[key] for key in data if not (isinstance(key, str) and "." in key)}
    own = {id(result)}  # the sections that are ours to change
    for key in dotted:
        *path, last = key.split(".", limits.MAX_NESTING)
        section = result
        for name in path:
            inner = section.get(name)
            if id(inner) not in own:
                section[name] = dict(inner) if isinstance(inner, Mapping) else {}
                own.add(id(section[name]))
            section = section[name]
        section[last] = data[key]
    return result


def percent(share: float) -> str:
    """A share as lrkit writes it: 0.07 is "7%"."""
    return f"{(Decimal(repr(share)) * 100).normalize():f}%"


def without_zeros(**keywords: Any) -> dict[str, Any]:
    """The keywords that are not 0 or None. Presets default to those, so the `repr` is shorter."""
    return {name: value for name, value in keywords.items() if value not in (0, "0%", None)}
