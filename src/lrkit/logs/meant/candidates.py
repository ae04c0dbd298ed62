"""From settings to the schedules that a run may have been meant to follow, the likeliest first."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lrkit import config
from lrkit.config import Config, FollowsMetric, NotAConfig
from lrkit.errors import ScheduleError
from lrkit.logs.folder import RECORD, TRAINING_ARGS, FileRole, absolute, file_role
from lrkit.logs.log import Log
from lrkit.logs.meant.records import RunRecord, run_record
from lrkit.logs.meant.sources import FoundSettings, Origin, Surroundings
from lrkit.logs.reading import read
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.timeline import Amount

MAX_CANDIDATES = 20  # different schedules; each is held against the rows
TRAINER_STATE = "trainer_state.json"
# The transformers adapter sets this attribute on the arguments whose schedule it replaces.
_ATTACHED = "lrkit_attached"
# Two copies of one run's rates differ by no more than printing with three digits makes them.
_SAME_RATE = 0.006


@dataclass(frozen=True, eq=False)
class StatedSchedule:
    """What one source says that the run was meant to follow.

    Args:
        source: Where it says so.
        is_own: Whether the run itself saved or printed it. Otherwise it merely lies near the log.
        configs: The schedule, with the run's sizes. A run record has one for each different group
            and optimizer. There is none if the source gives no curve.
        problem: Why the schedule that it states cannot be checked.
        remark: Why it states no curve, where the tool follows a metric.
        record: The run record, if the source is one.
    """

    source: FoundSettings
    is_own: bool
    configs: tuple[tuple[Config, dict[str, Amount]], ...] = ()
    problem: str | None = None
    remark: str | None = None
    record: RunRecord | None = None

    @property
    def config(self) -> Config:
        """That of the main group."""
        return self.configs[0][0]

    @property
    def is_training_args(self) -> bool:
        """Whether it comes from a `training_args.bin` that could be read."""
        return self.source.is_named(TRAINING_ARGS) and not self.source.problem


@dataclass
class Statements:
    """All that is stated of a run's schedule, in and around its log.

    Args:
        surroundings: Where that was looked for.
        candidates: The schedules, each once. If the run saved one itself, no other is among them.
        refused: The run's own sources that give no curve, the likeliest first.
        sources: All the settings that were read, less those of an older run's checkpoints.
        unknown: The settings that are no known tool's, or cannot be read.
        total_steps: The run's length, if the log or one of its checkpoints states it.
    """

    surroundings: Surroundings
    candidates: list[StatedSchedule] = field(default_factory=list)
    refused: list[StatedSchedule] = field(default_factory=list)
    sources: list[FoundSettings] = field(default_factory=list)
    unknown: list[FoundSettings] = field(default_factory=list)
    total_steps: int | None = None

    @property
    def record(self) -> RunRecord | None:
        """The run's own record."""
        first = (each for each in (*self.candidates[:1], *self.refused[:1]) if each.is_own)
        return next((each.record for each in first if each.record), None)


def statements(log: Log) -> Statements:
    """Look for what was meant, in a log and in the files around it."""
    result = Statements(Surroundings(log))
    states = _TrainerStates(log)

    def listed(sources: Iterable[FoundSettings]) -> Iterable[StatedSchedule]:
        for source in sources:
            same_run = states.is_of_this_run(source)
            if same_run is False:
                continue
            result.sources.append(source)
            if candidate := _candidate(source, bool(same_run), log):
                yield candidate
            else:
                result.unknown.append(source)

    found = list(listed(result.surroundings.saved()))
    if not any(each.is_own and each.configs for each in found):
        found += listed(result.surroundings.others())
    found = sorted(_current(found), key=_rank)
    own = [each for each in found if each.is_own]
    result.refused = [each for each in own if not each.configs]
    result.total_steps = states.total_steps
    # What the run's record or saved arguments say is the last word, even if it gives no curve.
    if own and not own[0].configs and (own[0].record or own[0].is_training_args or own[0].remark):
        return result
    distinct: dict[
        Schedule, StatedSchedule
    ] = {}  # most runs leave several copies of their settings
    for each in [each for each in own if each.configs] or [each for each in found if each.configs]:
        distinct.setdefault(each.config.schedule, each)
    result.candidates = list(distinct.values())[:MAX_CANDIDATES]
    return result


def _rank(candidate: StatedSchedule) -> tuple[bool, ...]:
    """The run record, then all else that the run saved, then the rest, each the nearest first."""
    is_typed = candidate.source.is_command_line
    return not candidate.is_own, not candidate.record, not candidate.is_training_args, is_typed


def _candidate(source: FoundSettings, is_of_this_run: bool, log: Log) -> StatedSchedule | None:
    """None if the source is no config of a known tool, or is a stray one that is refused."""
    is_own = is_of_this_run or source.origin in (Origin.IN_LOG, Origin.TRACKER)
    if record := run_record(source):
        # Lightning has a folder for each run. The others log into folders below the record's.
        is_above = source.origin is Origin.NEARBY and record.trainer not in (None, "Lightning")
        is_own = is_own or is_above or source.origin is Origin.RUN_FOLDER
        configs = tuple(_in_its_run(*each) for each in record.configs)
        return StatedSchedule(source, is_own, configs, record.problem, record=record)
    if source.problem:
        is_certain = is_own and source.is_named(TRAINING_ARGS)
        return StatedSchedule(source, True, problem=source.problem) if is_certain else None
    file = source.path or next(reversed(log.files), None)
    is_in_folder = source.origin is Origin.RUN_FOLDER and source.path is not None
    try:
        found = config.read(source.settings, folder=file and file.parent)
    except NotAConfig:
        return None
    except ScheduleError as error:
        if not (is_own or (is_in_folder and _has_tools_name(source))):
            return None
        if isinstance(error, FollowsMetric):
            return StatedSchedule(source, True, remark=str(error))
        return StatedSchedule(source, True, problem=str(error))
    if is_in_folder and _has_tools_name(source, found):
        is_own = True
    return StatedSchedule(source, is_own, (_in_its_run(found, {}),))


def _has_tools_name(source: FoundSettings, found: Config | None = None) -> bool:
    """Whether the config's tool, or else any tool, saves its settings under this file's name."""
    path = source.path
    assert path is not None
    if path.name == TRAINING_ARGS:  # it is saved late, so it may be left from an older run
        return False
    if path.parent.name == ".hydra":
        return True
    if found:
        return found.is_saved_as(path)
    return any(path.match(name) for name in config.file_names() if "*" not in Path(name).name)


def _in_its_run(found: Config, sizes: dict[str, Amount]) -> tuple[Config, dict[str, Amount]]:
    """A config whose length is the run's, written without the `length` that says so again."""
    if found.steps is None:
        return found, sizes
    schedule, arguments = found.schedule, dict(found.schedule._args)
    if arguments.pop("length", None) == found.steps:
        parts = arguments.get("parts", ())
        if schedule._kind == "chain" and len(arguments) == len(parts) == 1:
            schedule = parts[0]
        elif KINDS[schedule._kind].role == "preset":
            schedule = KINDS[schedule._kind].make(arguments)
    return found._replace(schedule=schedule), sizes | {"steps": found.steps}


def _current(candidates: list[StatedSchedule]) -> list[StatedSchedule]:
    """The candidates, without those that the Trainer's saved arguments show to be outdated."""
    arguments = next((each for each in candidates if each.is_training_args and each.is_own), None)
    if arguments is None:
        return candidates
    if not arguments.source.settings.get(_ATTACHED):  # so a record is an earlier run's
        return [c for c in candidates if not (c.record and c.record.trainer == "transformers")]
    problem = f"lrkit's `attach` replaced its schedule, and the run's {RECORD} is missing."
    records = [replace(each, is_own=True) for each in candidates if each.record]
    return records or [replace(arguments, configs=(), problem=problem)]


class _TrainerStates:
    """Tells this run's checkpoints from an older run's, by the rates in the Trainer's state."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._agrees: dict[Path, bool | None] = {}
        self.total_steps = log.total_steps  # or else what a checkpoint of the same run states

    def is_of_this_run(self, source: FoundSettings) -> bool | None:
        """None if that is unknown, or if the Trainer does not save the file with its state."""
        if source.path is None or file_role(source.path) is not FileRole.SAVED:
            return None
        folder = source.path.parent
        if folder not in self._agrees:
            self._agrees[folder] = self._state_agrees(folder / TRAINER_STATE)
        return self._agrees[folder]

    def _state_agrees(self, path: Path) -> bool | None:
        log = self._log
        if path in map(absolute, log.files):
            return True
        if any(file.name == TRAINER_STATE for file in log.files) and any(self._agrees.values()):
            return False  # the log's own checkpoint has been found, so no other is needed
        try:
            state = read(path)
        except ScheduleError:
            return None
        _, ours, theirs = np.intersect1d(log.steps, state.steps, return_indices=True)
        if log.unit != state.unit or not len(ours):
            return None
        lengths = {log.total_steps, state.total_steps} - {None}
        gaps = np.abs(log.rates[ours] - state.rates[theirs]) - log.resolution[ours]
        if len(lengths) > 1 or (gaps > _SAME_RATE * np.abs(state.rates[theirs])).any():
            return False
        self.total_steps = self.total_steps or state.total_steps
        return True
