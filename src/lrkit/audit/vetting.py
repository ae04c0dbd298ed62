"""`vet`: what would go wrong with a scheduler, found before the run."""

import io
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lrkit.audit.probe.evidence import Row
from lrkit.audit.probe.kinds import follows_a_metric, is_scheduler, static_facts
from lrkit.audit.probe.objects import describe, is_optimizer
from lrkit.audit.probe.sample import Sample
from lrkit.audit.probe.sandbox import CannotIsolate
from lrkit.audit.probe.stepper import Foreseen, Stepper, apart, collect, seconds_for
from lrkit.audit.rates import observed
from lrkit.audit.tracing import count, expression
from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.logs import Report
from lrkit.logs.diagnose import diagnose
from lrkit.logs.live import FailedResume, LiveRun, Stepping
from lrkit.logs.log import Floats
from lrkit.plot import printable
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Amount

Build = Callable[[], tuple[Any, Any]]
T = TypeVar("T")

# Where a resume is tried, as shares of the run: in the warmup, in the middle and in the last decay.
# They are odd numbers, so as not to fall on the start of a cycle.
_CUTS = (0.013, 0.373, 0.871)
_COMPARED_UPDATES = 20_000  # after a resume, at most
_SAME_RATE = 1e-6  # as a share of the rate; this allows for float32
# Going on past the run's end shows where the decay would end.
_LOOK_AHEAD_RUNS, _FEWEST_STEPS = 2, 20_000

# The ways to resume: their words, and what is loaded in which order. The usual one needs no words.
_ORDERS = {
    None: ("optimizer", "scheduler"),
    "the scheduler's state before the optimizer's": ("scheduler", "optimizer"),
    "only the scheduler's state": ("scheduler",),
}


def vet(
    build: Build, steps: Amount, *, expect: Schedule | Mapping[str, Any] | str | None = None
) -> Report:
    """Try a scheduler out: its whole curve, and resumes. No weight is changed.

    It prints the lrkit expression for the same curve, and a line for each finding.

    Args:
        build: Returns a new `(optimizer, scheduler)` each time that it is called.
        steps: How many times the run steps the scheduler.
        expect: The schedule that is meant, to compare the curve with.

    Returns:
        What `check` would report after the run, and also the findings `crashes` and
        `resume-differs`. The notes tell of other orders of loading that would go wrong, and of a
        state that `torch.load` refuses by default.
    """
    if not callable(build):
        raise ScheduleError(
            f"build={shown(build)} is no function. Give one that returns (optimizer, scheduler)."
        )
    length = count(steps)
    meant = None if expect is None else as_schedule("expect", expect)
    pair = _Pair.of(build)
    if any(a is b for a, b in zip(pair, _Pair.of(build), strict=True)):
        raise ScheduleError("build() returned the same objects twice. Make new ones in each call.")
    reach = max(_LOOK_AHEAD_RUNS * length, _FEWEST_STEPS)
    run = _tried(pair, partial(_unbroken_run, pair, length, reach), reach)
    coming = _table(run.rates)
    table = coming[:length]
    checkpoints = {cut: each for cut, each in run.checkpoints.items() if cut < len(table)}

    # The step after the last update is made too, but no update uses the rate that it sets.
    has_crashed = len(coming) < length + run.has_failed
    stepping = Stepping(
        **static_facts(pair.scheduler),
        calls=len(table),
        steps=len(table),
        stated_pace=1,
        error=run.rates.error if has_crashed else None,
        future_rates=_sampled(coming),
    )
    groups = pair.optimizer.param_groups
    live = LiveRun(
        updates=len(table),
        has_ended=True,
        is_trial=True,
        schedulers=[stepping],
        base_rates=[float(group["initial_lr"]) for group in groups if "initial_lr" in group],
        failed_resumes=list(_failed_resumes(build, checkpoints, table)),
    )
    log, observation = observed(_sampled(table), meant, length, live=live)
    same_curve = list(expression(log))
    notes = [*same_curve, *_on_loading(checkpoints)]
    if follows_a_metric(pair.scheduler):
        notes.append(f"{stepping.name} follows a metric. These are its rates if that never stalls.")
    report = Report.of(observation, diagnose(observation), log, notes=notes)
    for line in [*same_curve, *(f"{each.code}: {each.evidence}" for each in report.findings)]:
        print(printable(line))
    return report


class _Pair(NamedTuple):
    """A new optimizer and its scheduler."""

    optimizer: Any
    scheduler: Any

    @staticmethod
    def of(build: Build) -> "_Pair":
        built: Any = build()
        is_pair = isinstance(built, tuple | list) and len(built) == 2
        if not (is_pair and is_optimizer(built[0])):
            raise ScheduleError(f"build() returned {shown(built)}. Return (optimizer, scheduler).")
        if not is_scheduler(built[1]):
            raise ScheduleError(
                f"{type(built[1]).__name__} has no step(). Give it one that does what your loop "
                "does after each update, or use lrkit.audit.watch on the real loop."
            )
        return _Pair(*built)


class _UnbrokenRun(NamedTuple):
    """A run with no resume.

    Attributes:
        rates: Its rates.
        has_failed: Whether it was a step that ended them.
        checkpoints: The states at each cut, or the error with which they could not be saved.
    """

    rates: Foreseen
    has_failed: bool
    checkpoints: dict[int, bytes | str]


def _tried(pair: _Pair, work: Callable[[], T], steps: int) -> T:
    """What `work` gives in a process of its own, whose global state is new, as after a resume."""
    try:
        if not hasattr(os, "fork"):  # the objects are ours, so only global state is at risk
            return work()
        result: T = apart(pair.scheduler, pair.optimizer, work, seconds_for(steps))
    except CannotIsolate as reason:
        raise ScheduleError(
            f"{type(pair.scheduler).__name__} cannot be tried out: {reason}. Use "
            "lrkit.audit.watch on the real loop."
        ) from None
    return result


def _unbroken_run(pair: _Pair, length: int, reach: int) -> _UnbrokenRun:
    stepper = Stepper(pair.scheduler, pair.optimizer, 0)
    cuts = {max(round(share * length), 1) for share in _CUTS}
    parts = {name: part for name, part in pair._asdict().items() if hasattr(part, "state_dict")}
    saved: dict[int, bytes | str] = {}

    def rates() -> Iterator[list[float]]:
        for each in stepper.rates():
            if (cut := stepper.position) in cuts:
                try:
                    saved[cut] = pickle.dumps({name: parts[name].state_dict() for name in parts})
                except Exception as error:
                    saved[cut] = describe(error)
            yield each

    return _UnbrokenRun(collect(rates(), reach), stepper.has_failed, saved)


def _failed_resumes(
    build: Build, checkpoints: Mapping[int, bytes | str], unbroken: Floats
) -> Iterator[FailedResume]:
    """The first failure of the usual way to resume or, if it has none, of each other way."""

    def first_failure(order: str | None, pairs: list[_Pair]) -> FailedResume | None:
        failures = (
            _resumed(pair, order, cut, checkpoints[cut], unbroken[cut : cut + _COMPARED_UPDATES])
            for pair, cut in zip(pairs, checkpoints, strict=True)
        )
        return next(filter(None, failures), None)

    for order in _ORDERS if checkpoints else ():
        pairs = [_Pair.of(build) for _ in checkpoints]
        if failure := _tried(pairs[0], partial(first_failure, order, pairs), len(unbroken)):
            yield failure
            if order is None:
                return


def _resumed(
    pair: _Pair, order: str | None, cut: int, checkpoint: bytes | str, expected: Floats
) -> FailedResume | None:
    if isinstance(checkpoint, str):
        return FailedResume(cut, cut, order, checkpoint)
    try:
        saved = pickle.loads(checkpoint)  # it is ours, so it is safe to open
        for name in _ORDERS[order]:
            if name in saved:
                getattr(pair, name).load_state_dict(saved[name])
        resumed = collect(Stepper(pair.scheduler, pair.optimizer, cut).rates(), len(expected))
    except Exception as error:
        return FailedResume(cut, cut, order, describe(error))
    if resumed.error:
        return FailedResume(cut, cut, order, resumed.error)
    table = _table(resumed)
    differs = ~np.isclose(table, expected, rtol=_SAME_RATE, atol=0, equal_nan=True)
    if not differs.any():
        return None
    row, group = np.argwhere(differs)[0].tolist()
    return FailedResume(cut, cut + row, order, None, table[row, group], expected[row, group])


def _on_loading(checkpoints: Mapping[int, bytes | str]) -> Iterator[str]:
    """A note if a checkpoint needs more than the defaults of torch.load."""
    import torch

    file = io.BytesIO()
    torch.save(
        [pickle.loads(each) for each in checkpoints.values() if isinstance(each, bytes)], file
    )
    file.seek(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.load(file, weights_only=True)
    except pickle.UnpicklingError:
        yield (
            "torch.load refuses these states under weights_only=True, its default since torch "
            "2.6. They hold more than tensors and plain data, such as NumPy's numbers."
        )


def _table(foreseen: Foreseen) -> Floats:
    """A row for each update, and a column for each group."""
    return np.asarray(foreseen.rates).reshape(-1, foreseen.groups)


def _sampled(table: Floats) -> list[Row]:
    sample = Sample()
    for position, rates in enumerate(table):
        sample.add(position, rates.tolist())
    return sample.rows()
