"""Choose the log of a folder's run among the files that may be one, by what they hold."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError, option
from lrkit.logs.folder import LogFiles, RunFolder, natural
from lrkit.logs.formats import mlflow
from lrkit.logs.formats.base import NotALogError, ReadRequest, RunChoiceError
from lrkit.logs.log import Log, RoutineNote
from lrkit.logs.reading.files import read_files

_MOST_RIVALS = 8  # different logs that are read to see whether they are parts of one run
_MOST_NAMED = 3  # of the files of one log
_MOST_NEWER = 8  # files that are read to see whether a later run has used the folder
# Seconds. A trainer writes its files side by side, and copying a folder takes less than this too.
_CLEARLY_LATER = 600
_FROM_THE_START = 1.5  # logging intervals; a log whose first row lies further on was resumed
_SAME_WITHIN = 0.02  # of the highest rate; two files of one run differ by a step and by rounding


@dataclass(frozen=True)
class _ReadLog:
    candidate: LogFiles
    log: Log
    remark: str = ""


def read_folder(folder: Path, request: ReadRequest) -> Log:
    return _LogChooser(folder, request).log()


def runs_in(folder: Path) -> list[Path]:
    """The runs in a folder, each a folder or a file that `read` takes. One run gives itself.

    A trainer's own file, such as an event file, makes a folder one run, unless the other logs in
    it contradict each other.
    """
    listing = RunFolder(folder)
    runs = listing.runs()
    if not (proof := listing.own_files()) or len(runs) == 1:
        return runs
    logs: list[Log] = []
    for run in [run for run in runs if run not in proof][:_MOST_RIVALS]:
        with suppress(ScheduleError, OSError):
            request = ReadRequest()
            logs.append(read_folder(run, request) if run.is_dir() else read_files([run], request))
        if not all(_agree(earlier, logs[-1]) for earlier in logs[:-1]):
            return runs
    return [folder]


class _LogChooser:
    def __init__(self, folder: Path, request: ReadRequest) -> None:
        self.folder, self.request = folder, request
        self.ranks = RunFolder(folder).ranked_logs()
        self.refusals: dict[str, NotALogError] = {}
        # A run is known by the name of its folder or its file, or else by one inside a file.
        named = [list(filter(self._has_runs_name, rivals)) for rivals in self.ranks]
        if any(named):
            self.ranks, self.request = named, replace(request, run=None)

    def _has_runs_name(self, candidate: LogFiles) -> bool:
        path = candidate.files[-1].relative_to(self.folder)
        return self.request.run in (*path.parts, path.stem, mlflow.run_name(candidate.files[-1]))

    def log(self) -> Log:
        for rivals in self.ranks:
            if found := self._among(rivals):
                found = self._of_a_later_run(found) or found
                used = names.listing(map(self._shown, found.log.files), _MOST_NAMED)
                kind = str if found.remark else RoutineNote
                note = kind(f"The log is {used}{found.remark}.")
                return replace(found.log, notes=(note, *found.log.notes), folder=self.folder)
        raise ScheduleError(f"it holds no log of learning rates. {self._why_none()}")

    def _why_none(self) -> str:
        if not self.refusals:
            return "Name a trainer_state.json, an event file, a table, or what the run printed."
        first, *others = self.refusals
        also = f" Also tried: {names.listing(others, _MOST_NAMED)}." if others else ""
        return f"In {first!r}, {self.refusals[first]}{also}"

    def _shown(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def _read(self, candidate: LogFiles) -> _ReadLog | None:
        name = self._shown(candidate.files[-1])
        try:
            return _ReadLog(candidate, read_files(list(candidate.files), self.request))
        except NotALogError as error:
            self.refusals[name] = error
            return None
        except RunChoiceError:
            raise
        except ScheduleError as error:
            raise ScheduleError(f"in {name!r}, {error}") from None

    def _with_rates(self, candidates: list[LogFiles]) -> Iterator[_ReadLog]:
        return filter(None, map(self._read, candidates))

    def _among(self, rivals: list[LogFiles]) -> _ReadLog | None:
        """The log among equally likely files. They may be starts of one run, or several runs."""
        series: dict[str, list[LogFiles]] = {}
        for candidate in rivals:
            series.setdefault(candidate.series(self.folder), []).append(candidate)
        found: list[_ReadLog] = []
        for members in series.values():
            if latest := self._latest(members):
                found.append(latest)
            if len(found) > _MOST_RIVALS:
                break
        if len(found) < 2:
            return next(iter(found), None)
        if len({each.candidate.files[-1].parent for each in found}) == 1:
            if all(_is_copy(found[0].log, each.log) for each in found[1:]):
                return max(found, key=lambda each: len(each.log.steps))
            found.sort(key=lambda each: float(each.log.steps[0]))
            if all(_continues(b.log, a.log) for a, b in pairwise(found)):
                return self._joined(found)
        offered = names.listing([self._shown(each.candidate.files[-1]) for each in found])
        more = ", and perhaps others" if len(found) > _MOST_RIVALS else ""
        runs = [each.log.run for each in found if each.log.run]
        by_name = f" Or pick one with {option('run')}: {names.listing(runs)}." if runs else ""
        raise ScheduleError(f"it holds several logs. Name one: {offered}{more}.{by_name}")

    def _latest(self, members: list[LogFiles]) -> _ReadLog | None:
        """The last start with rates, joined to the earlier ones that it resumed."""
        if members[0].name.is_joined:  # event files have their time in their name
            members = sorted(members, key=lambda each: natural(each.files[-1].name))
        newest_first = self._with_rates(members[::-1])
        latest = next(newest_first, None)
        if latest is None or len(members) == 1:
            return latest
        chain = [latest]
        if not latest.candidate.is_checkpoint:  # which holds the whole history
            while _is_resumed(chain[0].log) and (earlier := next(newest_first, None)):
                if _continues(chain[0].log, earlier.log):
                    chain.insert(0, earlier)
        if len(chain) > 1:
            return self._joined(chain)
        return replace(latest, remark=", the last of its series")

    def _joined(self, parts: list[_ReadLog]) -> _ReadLog:
        files = [path for part in parts for path in part.log.files]
        candidate = parts[-1].candidate._replace(files=tuple(files))
        return _ReadLog(candidate, read_files(files, self.request), ", joined as parts of one run")

    def _of_a_later_run(self, found: _ReadLog) -> _ReadLog | None:
        """In a folder that was used again, the likeliest file may be left from an older run."""
        written = found.candidate.modified
        others = [each for rivals in self.ranks for each in rivals]
        others = [each for each in others if each.files[-1] not in found.log.files]
        others = [each for each in others if each.home == found.candidate.home]

        def is_newer(other: LogFiles) -> bool:
            same_kind = other.files[-1].name == found.candidate.files[-1].name
            return other.modified > written + (0 if same_kind else _CLEARLY_LATER)

        newer = sorted(filter(is_newer, others), key=lambda each: -each.modified)
        for candidate in newer[:_MOST_NEWER]:
            try:
                later = self._read(candidate)
            except ScheduleError:
                continue
            if later is None:
                continue
            if _agree(found.log, later.log) and not _goes_beyond(later.log, found.log):
                return None
            older = self._shown(found.log.files[-1])
            return replace(later, remark=f", since {older!r} is left from an earlier start")
        return None


def _is_resumed(log: Log) -> bool:
    interval = np.median(np.diff(log.steps)) if len(log.steps) > 1 else 1
    return bool(log.steps[0] > _FROM_THE_START * interval)


def _continues(later: Log, earlier: Log) -> bool:
    same_kind = (later.unit, later.columns["lr"]) == (earlier.unit, earlier.columns["lr"])
    return same_kind and _is_resumed(later) and bool(earlier.steps[0] < later.steps[0])


def _is_copy(first: Log, second: Log) -> bool:
    """Whether two logs have the same rates, as the files of several ranks do."""
    shared = min(len(first.steps), len(second.steps))
    has_same_steps = np.array_equal(first.steps[:shared], second.steps[:shared])
    return has_same_steps and np.array_equal(first.rates[:shared], second.rates[:shared])


def _goes_beyond(later: Log, earlier: Log) -> bool:
    return later.source == earlier.source and bool(later.steps[-1] > earlier.steps[-1])


def _agree(first: Log, second: Log) -> bool:
    """Whether two logs may be of one run, as far as they overlap."""
    if first.unit != second.unit or first.is_multiplier != second.is_multiplier:
        return True
    if first.source == second.source and first.total_steps != second.total_steps:
        return False
    _, in_first, in_second = np.intersect1d(first.steps, second.steps, return_indices=True)
    if first.source == second.source and len(in_first):
        return bool(np.array_equal(first.rates[in_first], second.rates[in_second]))
    inside = (second.steps >= first.steps[0]) & (second.steps <= first.steps[-1])
    gaps = np.abs(np.interp(second.steps, first.steps, first.rates) - second.rates)
    room = _SAME_WITHIN * first.rates.max() + first.resolution.max() + second.resolution.max()
    return not inside.any() or bool(np.median(gaps[inside]) <= room)
