"""Which of the candidates belongs to the run, and whether the log may be faulted by it.

What the run saved or printed itself is trusted. A config that merely lies near the log is taken
if the log follows it. The log is faulted by such a config only if nothing suggests that it is
another run's, because a false alarm costs more than a miss.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from lrkit.config import Config
from lrkit.errors import MissingArgument, ScheduleError, spelled, typed
from lrkit.logs.log import Floats, Log
from lrkit.logs.meant import places, sources, stated
from lrkit.logs.meant.candidates import Candidate, Reader
from lrkit.logs.meant.guesses import guesses
from lrkit.logs.meant.result import Meant
from lrkit.logs.meant.sources import Place, Source
from lrkit.logs.placing import Placed
from lrkit.plot import printable
from lrkit.schedule import units
from lrkit.schedule.base import KINDS, Schedule
from lrkit.schedule.presets.decays import linear
from lrkit.schedule.timeline import Amount

MAX_TRIED = 8  # different schedules; each takes a fit
# A log's highest row may miss the peak, but is within this share of it.
_SAME_PEAK = 0.05
# Any log at all can get these findings from another run's config.
_UNSPECIFIC_FAULTS = ("mismatch", "stuck")
# What `TrainingArguments` say if the script passes an optimizer and a scheduler of its own.
_TRAINER_DEFAULT = linear(peak=5e-5)

Run = Mapping[str, Amount]


class Verdict(Protocol):
    """What the search needs of the `Report` of one comparison."""

    @property
    def ok(self) -> bool: ...
    @property
    def findings(self) -> Sequence[Any]: ...
    @property
    def intended(self) -> Floats | None: ...


R = TypeVar("R", bound=Verdict)


@dataclass(frozen=True)
class Comparison(Generic[R]):
    """The check of a log against one config.

    Args:
        report: What it found.
        schedule: The config's schedule, as the log's rows see it.
        peak: Its peak. Where the config has none, the user or the log has supplied it.
        placed: The log in its run.
    """

    report: R
    schedule: Schedule
    peak: float | None
    placed: Placed


Compare = Callable[[Log, Config, Run], Comparison[R]]


@dataclass(frozen=True)
class Search(Generic[R]):
    """What the search found.

    Args:
        meant: The schedule that was meant, or None.
        report: The comparison of the log with it, or None.
        notes: Sentences about what was passed over, and why.
        stated: If nothing was found, a sentence with the settings that the run states.
    """

    meant: Meant | None
    report: R | None
    notes: list[str]
    stated: str | None = None


def search(log: Log, compare: Compare[R], run: Run) -> Search[R]:
    """Find the schedule that was meant, and compare the log with it.

    Args:
        log: The run's log.
        compare: Checks a log against a config, in a run that the keywords describe.
        run: The keywords that the user gave. They win over a config's.
    """
    seen, candidates, total_steps = _gather(log)
    trials = _Trials(log, compare, run, total_steps)
    found = trials.choose(candidates)
    of_known_tools = [candidate.source for candidate in candidates if not candidate.problem]
    unknown = (source for source in seen if not any(source is each for each in of_known_tools))
    settings = None if found.meant else stated.settings_note(unknown)
    notes = list(map(printable, found.notes))
    return replace(found, notes=notes, stated=settings and printable(settings))


def _gather(log: Log) -> tuple[list[Source], list[Candidate], int | None]:
    """The sources, their candidates with the best first, and the run's length if it is stated."""
    reader = Reader(log)
    files = sources.files_around(log)
    saved = [file for file in files if file.has_saved_name()]
    seen = [*sources.in_log(log), *(source for file in saved for source in sources.in_file(file))]
    candidates = list(filter(None, map(reader.candidate, seen)))
    if not any(each.is_own and each.config for each in candidates):
        others = [source for file in files if file not in saved for source in sources.in_file(file)]
        candidates += filter(None, map(reader.candidate, others))
        seen += others
    return seen, _ranked(_current(candidates)), reader.total_steps


def _current(candidates: list[Candidate]) -> list[Candidate]:
    """The candidates, without those that the Trainer's saved arguments show to be outdated."""
    arguments = next((each for each in candidates if each.is_training_args and each.is_own), None)
    if arguments is None:
        return candidates
    if not arguments.was_replaced:  # then a record is that of an earlier run in this folder
        return [each for each in candidates if each.recorded_by != "transformers"]
    problem = "lrkit's `attach` replaced its schedule, and the run's lrkit.json is missing."
    records = [replace(each, is_own=True) for each in candidates if each.is_record]
    return records or [replace(arguments, config=None, problem=problem)]


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Our own record, then all else that the run saved, then the rest, each the nearest first."""
    return sorted(
        candidates,
        key=lambda each: (
            not each.is_own,
            not each.is_record,
            not each.is_training_args,
            each.source.is_command_line,
        ),
    )


@dataclass(frozen=True)
class _Trial(Generic[R]):
    """A candidate, and how the log compares with it."""

    candidate: Candidate
    meant: Meant
    report: R
    guess: Run = field(default_factory=dict)  # what had to be assumed about the run


@dataclass
class _Trials(Generic[R]):
    """Compares one log with one candidate after another."""

    log: Log
    compare: Compare[R]
    given: Run
    total_steps: int | None

    def choose(self, candidates: list[Candidate]) -> Search[R]:
        own = [each for each in candidates if each.is_own]
        if own and own[0].config is None and (own[0].is_record or own[0].is_training_args):
            return Search(None, None, [_cannot_check(own[0], own[0].problem)])
        usable = [each for each in own if each.config] or [c for c in candidates if c.config]
        problems = [_cannot_check(each, each.problem) for each in own if each.problem]
        failed: list[_Trial[R]] = []
        distinct = _distinct(usable)
        for candidate in distinct[:MAX_TRIED]:
            try:
                trial = self._tried(candidate)
            except ScheduleError as error:
                if candidate.is_record and candidate.is_own:
                    return Search(None, None, [_cannot_check(candidate, str(error))])
                problems.insert(0, _cannot_check(candidate, str(error)))
                continue
            if trial.report.ok:
                notes = [*_passed_over(trial, distinct), *_assumed(trial.guess)]
                return Search(trial.meant, trial.report, notes)
            failed.append(trial)
        if not failed:
            return Search(None, None, problems[:1])
        first = failed[0]
        if doubt := self._doubt(first, distinct):
            return Search(None, None, [f"The log does not follow {first.meant}. {doubt}"])
        notes = _passed_over(first, distinct)
        if not first.candidate.is_own:
            notes.append(
                f"{first.meant.source} was taken for this run's config because it lies with the "
                f"log. If it is not, pass {spelled('find_config=False', '--no-config')}."
            )
        return Search(first.meant, first.report, notes)

    def _tried(self, candidate: Candidate) -> _Trial[R]:
        try:
            return self._tried_with(candidate, {})
        except MissingArgument as missing:
            for guess in guesses(self.log, missing.argument, {**candidate.run, **self.given}):
                with suppress(ScheduleError):
                    trial = self._tried_with(candidate, guess)
                    if trial.report.ok:
                        return replace(trial, guess=guess)
            raise

    def _tried_with(self, candidate: Candidate, guess: Run) -> _Trial[R]:
        assert candidate.config is not None
        if len(candidate.courses) > 1:
            return self._tried_by_column(candidate, guess)
        return self._compared(self.log, candidate, candidate.config, {**candidate.run, **guess})

    def _tried_by_column(self, candidate: Candidate, guess: Run) -> _Trial[R]:
        """Where groups or optimizers differ, each logged rate has to follow one of them."""
        assert candidate.config is not None
        trials = []
        for column in (self.log, *map(self.log.with_rate, self.log.other_rates)):
            log = replace(column, other_rates=())
            options = []
            for course in candidate.courses:
                config = candidate.config._replace(schedule=course.schedule, steps=course.steps)
                options.append(self._compared(log, candidate, config, {**course.run, **guess}))
                if options[-1].report.ok:
                    break
            trials.append(min(options, key=lambda each: _misfit(log, each.report)))
        return next((trial for trial in trials if not trial.report.ok), trials[0])

    def _compared(self, log: Log, candidate: Candidate, config: Config, stated: Run) -> _Trial[R]:
        run = dict(stated)
        if config.steps:
            run["steps"] = config.steps
        elif self.total_steps and not (log.total_steps or stated):
            run["steps"] = self.total_steps
        if self.given.keys() & set(units.LENGTH_KEYWORDS):
            run = _without_length(run)
        run |= self.given
        config = config._replace(schedule=_without_own_length(config.schedule, config.steps))
        comparison = self.compare(log, config, run)
        return _Trial(candidate, _as_meant(candidate, config, comparison), comparison.report)

    def _doubt(self, trial: _Trial[R], candidates: list[Candidate]) -> str | None:
        """Why a config that the log does not follow may not be what the run was meant to do."""
        source, config = trial.candidate.source, trial.candidate.config
        assert config is not None
        code = trial.report.findings[0].code
        is_unspecific = code in _UNSPECIFIC_FAULTS
        if trial.meant.schedule == _TRAINER_DEFAULT and code in ("mismatch", "wrong-peak"):
            return "Those are the Trainer's defaults, so the script may have passed an optimizer."
        # The tool's own dump is complete. A partial one may be from a script that mimics the tool.
        is_partial = any(config.defaults.values()) or (source.is_command_line and config.defaults)
        if source.path is None and is_partial and code == "mismatch":
            return "The script may have defaults of its own, so that is not counted as a fault."
        if trial.candidate.is_own:
            return None
        signs_of_another_run = (
            len(candidates) > 1,
            source.path is None or source.place is Place.CHECKPOINT,
            source.path and places.is_shared(source.path.parent, self.log.files[-1]),
            len({config.steps, self.total_steps} - {None}) > 1,
            is_unspecific and self.log.rates.any() and not _has_same_peak(self.log, trial.report),
        )
        if any(signs_of_another_run):
            return "That may be another run's config. If it is this run's, give it as the schedule."
        return None


def _cannot_check(candidate: Candidate, problem: str | None) -> str:
    return f"The log cannot be checked against {candidate.source.name}: {problem}"


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    """The first candidate of each schedule. Most runs leave several copies of their settings."""
    found: dict[Schedule, Candidate] = {}
    for candidate in candidates:
        assert candidate.config is not None
        found.setdefault(candidate.config.schedule, candidate)
    return list(found.values())


def _passed_over(taken: _Trial[Any], candidates: list[Candidate]) -> list[str]:
    names = [each.source.name for each in candidates if each is not taken.candidate]
    others = list(dict.fromkeys(name for name in names if name != taken.meant.source))
    if not others or taken.candidate.is_record:
        return []
    listed = ", ".join(others[:MAX_TRIED])
    reason = "the log follows it" if taken.report.ok else "the run saved it itself"
    return [f"{taken.meant.source} was taken because {reason}. Other schedules are in: {listed}."]


def _assumed(guess: Run) -> list[str]:
    return [
        f"The run does not state its {keyword}. The log follows the schedule with "
        f"{typed(keyword, value)}, so that is assumed."
        for keyword, value in guess.items()
    ]


def _has_same_peak(log: Log, report: Verdict) -> bool:
    return report.intended is not None and math.isclose(
        log.rates.max(), report.intended.max(), rel_tol=_SAME_PEAK
    )


def _misfit(log: Log, report: Verdict) -> tuple[bool, bool, float]:
    """Sorts a log's comparisons: one that it follows, then a named fault, then the nearest peak."""
    top = 0.0 if report.intended is None else float(np.max(report.intended))
    is_unexplained = any(each.code == "mismatch" for each in report.findings)
    return not report.ok, is_unexplained, abs(top - float(log.rates.max()))


def _without_length(run: Run) -> dict[str, Amount]:
    return {name: size for name, size in run.items() if name not in units.LENGTH_KEYWORDS}


def _without_own_length(schedule: Schedule, steps: int | None) -> Schedule:
    """The same curve in a run of `steps`, written without the `length` that says so again."""
    arguments = dict(schedule._args)
    if steps is None or arguments.pop("length", None) != steps:
        return schedule
    if schedule._kind == "chain" and arguments.keys() == {"parts"} and len(arguments["parts"]) == 1:
        only_part: Schedule = arguments["parts"][0]
        return only_part
    if KINDS[schedule._kind].role != "preset":
        return schedule
    shorter: Schedule = KINDS[schedule._kind].make(arguments)
    return shorter


def _as_meant(candidate: Candidate, config: Config, comparison: Comparison[Any]) -> Meant:
    placed = comparison.placed
    meant = Meant.of(
        comparison.schedule,
        placed.run,
        comparison.peak,
        "epoch" if placed.counts_epochs else "step",
    )
    return replace(meant, source=printable(candidate.source.name), tool=config.tool)
