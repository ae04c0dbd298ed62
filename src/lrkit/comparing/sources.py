"""Which runs the arguments name, and what each is called."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lrkit.comparing.summary import RunSummary, Summaries
from lrkit.errors import ScheduleError
from lrkit.files import PathLike
from lrkit.logs.reading import LogSource
from lrkit.logs.reading.runs import runs_in

MOST_RUNS = 2000  # at a fraction of a second each

_ABSOLUTE = re.compile(r"[\\/]|[A-Za-z]:[\\/]")

NameParts = tuple[str, ...]


class RunSource(NamedTuple):
    """A file, a run's folder or data in memory, and the name that the user gave it, if any."""

    log: LogSource
    name: str = ""

    @property
    def path(self) -> Path | None:
        return Path(self.log) if isinstance(self.log, str | os.PathLike) else None


class NamedRun(NamedTuple):
    """A run's summary, or the reason why it has none."""

    name: str
    path: Path | None
    summary: RunSummary | str


def sources_of(runs: PathLike | Iterable[LogSource] | Mapping[str, LogSource]) -> list[RunSource]:
    """Each run or file of runs, once. A folder of runs gives all of them."""
    if isinstance(runs, Mapping):
        sources = [RunSource(log, str(name)) for name, log in runs.items()]
    else:
        is_one = isinstance(runs, str | os.PathLike) or hasattr(runs, "columns")  # a table, a Log
        found: dict[object, RunSource] = {}
        for number, log in enumerate([runs] if is_one else runs, 1):  # type: ignore[arg-type]
            if (path := RunSource(log).path) is None:
                found[number] = RunSource(log, "" if is_one else f"run {number}")
                continue
            path = path.expanduser()
            for run in runs_in(path) if path.is_dir() else [path]:
                found[run.absolute()] = RunSource(run)
        sources = list(found.values())
    if not sources:
        raise ScheduleError("There is no run to compare. Give logs, or a folder of runs.")
    if len(sources) > MOST_RUNS:
        raise ScheduleError(
            f"There are {len(sources):,} runs. Compare up to {MOST_RUNS:,} at a time."
        )
    return sources


def named(sources: Sequence[RunSource], summaries: Iterable[Summaries]) -> list[NamedRun]:
    """Every run of every source, under a name that tells it from the others."""
    runs = [
        (source, inner, summary)
        for source, found in zip(sources, summaries, strict=True)
        for inner, (_, summary) in zip(_inner_names(found), found, strict=True)
    ]
    names = iter(distinct_names([_place(each, inner) for each, inner, _ in runs if not each.name]))
    return [
        NamedRun(_given_name(source, inner) or next(names), source.path, summary)
        for source, inner, summary in runs
    ]


def _inner_names(found: Summaries) -> list[str]:
    """The names of the runs in one file. A tracker often names a run by its absolute path."""
    names = [name for name, _ in found]
    if not any(_ABSOLUTE.match(name) for name in names):
        return names
    return distinct_names([tuple(re.split(r"[\\/]", name)) for name in names])


def _given_name(source: RunSource, inner: str) -> str:
    return f"{source.name}/{inner}" if source.name and inner else source.name


def _place(source: RunSource, inner: str) -> NameParts:
    """The parts of a run's path, and its name within its file."""
    if source.path is None:
        return (inner or "the run",)
    # Links are not followed, since a link's own name is the one that the user knows.
    path = Path(os.path.abspath(source.path))  # noqa: PTH100
    return (*path.parts, inner) if inner else path.parts


def distinct_names(places: Sequence[NameParts]) -> list[str]:
    """Each path without the folders that all of them start with, or the parts that all end with.

    Paths that share no folder keep only as many last parts as tell them apart.

    >>> from lrkit.comparing.sources import distinct_names
    >>> distinct_names([("/", "sweep", "low", "log.csv"), ("/", "sweep", "high", "log.csv")])
    ['low', 'high']
    >>> distinct_names([("/", "home", "me", "low"), ("/", "scratch", "me", "high")])
    ['low', 'high']
    """
    share_a_folder = len({each[:2] for each in places}) == 1
    while _can_drop(places, 0):
        places = [each[1:] for each in places]
    while _can_drop(places, -1):
        places = [each[:-1] for each in places]
    kept = max(map(len, places), default=0)
    while not share_a_folder and kept > 1 and _differ([each[1 - kept :] for each in places]):
        kept -= 1
    return ["/".join(each[-kept:]) for each in places]


def _can_drop(places: Sequence[NameParts], end: int) -> bool:
    """Whether all paths have the same part at this end, and something besides."""
    return all(len(each) > 1 for each in places) and len({each[end] for each in places}) == 1


def _differ(places: Sequence[NameParts]) -> bool:
    return len(set(places)) == len(places)
