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
    first, second = _Pair.of(build), _Pair.of(build)
    if first.optimizer is second.optimizer or first.scheduler is second.scheduler:
        raise ScheduleError("build() returned the same objects twice. Make new ones in each call.")
    reach = max(_LOOK_AHEAD_RUNS * length, _FEWEST_STEPS)
    unbroken, has_failed = first.tried(partial(_unbroken_run, reach), reach)
    table = _table(unbroken)[:length]
    checkpoints = second.tried(partial(_checkpoints, len(table)), length)

    # The step after the last update is made too, but no update uses the rate that it sets.
    has_crashed = len(_table(unbroken)) < length + has_failed
    stepping = Stepping(
        **static_facts(first.scheduler),
        calls=len(table),
        steps=len(table),
        stated_pace=1,
        error=unbroken.error if has_crashed else None,
        future_rates=_sampled(_table(unbroken)),
    )
    groups = first.optimizer.param_groups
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
    if follows_a_metric(first.scheduler):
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

    def tried(self, work: Callable[["_Pair"], T], steps: int) -> T:
        """What `work` makes of the pair, in a process of its own, as a resumed run would be."""
        try:
            if not hasattr(os, "fork"):  # the pair is ours, and only global state is at risk
                return work(self)
            result: T = apart(
                self.scheduler, self.optimizer, lambda: work(self), seconds_for(steps)
            )
        except CannotIsolate as reason:
            raise ScheduleError(
                f"{type(self.scheduler).__name__} cannot be tried out: {reason}. Use "
                "lrkit.audit.watch on the real loop."
            ) from None
        return result

    def stepper(self, position: int) -> Stepper:
        return Stepper(self.scheduler, self.optimizer, position)


def _unbroken_run(steps: int, pair: _Pair) -> tuple[Foreseen, bool]:
    """The rates, and whether it was a step that ended them."""
    stepper = pair.stepper(0)
    return collect(stepper.rates(), steps), stepper.has_failed


def _checkpoints(length: int, pair: _Pair) -> dict[int, bytes | str]:
    """The states at each cut, or the error with which they could not be saved."""
    stepper, saved = pair.stepper(0), dict[int, bytes | str]()
    parts = {name: part for name, part in pair._asdict().items() if hasattr(part, "state_dict")}
    cuts = {max(round(share * length), 1) for share in _CUTS}
    for cut in sorted(each for each in cuts if each < length):
        collect(stepper.rates(), cut - stepper.position)
        try:
            saved[cut] = pickle.dumps({name: part.state_dict() for name, part in parts.items()})
        except Exception as error:
            saved[cut] = describe(error)
    return saved


def _failed_resumes(
    build: Build, checkpoints: Mapping[int, bytes | str], unbroken: Floats
) -> Iterator[FailedResume]:
    """The first failure of the usual way to resume or, if it has none, of each other way."""
    for order in _ORDERS:
        tries = (_resumed(build, order, cut, each, unbroken) for cut, each in checkpoints.items())
        if failure := next(filter(None, tries), None):
            yield failure
            if order is None:
                return


def _resumed(
    build: Build, order: str | None, cut: int, checkpoint: bytes | str, unbroken: Floats
) -> FailedResume | None:
    if isinstance(checkpoint, str):
        return FailedResume(cut, cut, order, checkpoint)
    pair, expected = _Pair.of(build), unbroken[cut : cut + _COMPARED_UPDATES]

    def resume(pair: _Pair) -> Foreseen | str:
        try:
            saved = pickle.loads(checkpoint)  # it is ours, so it is safe to open
            for name in filter(saved.__contains__, _ORDERS[order]):
                getattr(pair, name).load_state_dict(saved[name])
            resumed = collect(pair.stepper(cut).rates(), len(expected))
        except Exception as error:
            return describe(error)
        return resumed.error or resumed

    resumed = pair.tried(resume, len(expected))
    if isinstance(resumed, str):
        return FailedResume(cut, cut, order, resumed)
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
