"""`vet`: what would go wrong with a scheduler, found before the run."""

import math
import numbers
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from lrkit.audit import findings, pacing
from lrkit.audit.outlook import outlook
from lrkit.audit.probe.copies import attributes, is_optimizer
from lrkit.audit.probe.evidence import Row
from lrkit.audit.probe.sample import Sample
from lrkit.audit.probe.schedulers import FEWEST_TICKS, describe, optimizers_within
from lrkit.audit.probe.stepping import Stepper, Takes, as_floats, quietly, takes
from lrkit.audit.rates import judged
from lrkit.audit.tracing import collected, count, expression
from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown
from lrkit.logs import Finding, Report
from lrkit.logs.log import Floats
from lrkit.plot import printable
from lrkit.schedule.base import Schedule
from lrkit.schedule.timeline import Amount

Build = Callable[[], tuple[Any, Any]]

# Where a resume is tried, as shares of the run: in the warmup, in the middle and in the last decay.
# They are odd numbers, so as not to fall on the start of a cycle.
_CUTS = (0.013, 0.373, 0.871)
_COMPARED_UPDATES = 20_000  # after a resume, at most
_SHORTEST_WARMUP = 3  # a shorter one may be over after the first update
_LOOK_AHEAD_RUNS = 2  # the scheduler is stepped for this many times the run's length
_SAME_RATE = 1e-6  # as a share of the rate; this allows for float32


class Order(NamedTuple):
    """A way to resume: what is loaded into the two new objects, in that order."""

    words: str
    parts: tuple[str, ...]


_USUAL_ORDER = Order("both states", ("optimizer", "scheduler"))
_OTHER_ORDERS = (
    Order("the scheduler's state before the optimizer's", ("scheduler", "optimizer")),
    Order("only the scheduler's state", ("scheduler",)),
)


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
        `resume-differs`. Other orders of loading that would go wrong are among the notes.
    """
    if not callable(build):
        raise ScheduleError(
            f"build={shown(build)} is no function. Give one that returns (optimizer, scheduler)."
        )
    length = count(steps)
    meant = None if expect is None else as_schedule("expect", expect)
    with quietly():
        run = _Trial(build)
        # Going on past the end shows where the decay would end.
        rates, error = collected(run.rates(), max(_LOOK_AHEAD_RUNS * length, FEWEST_TICKS))
        if isinstance(error, ScheduleError) and not len(rates):
            raise error
        table = rates[:length]
        resumes = list(_resumes(build, table, run))
    found = []
    # The step after the last update is made too, but no update uses the rate that it sets.
    has_failed = run.has_failed and len(rates) == length
    if error is not None and (len(rates) < length or has_failed):
        found.append(findings.crashes(run.name, len(table), describe(error)))
    log, report = judged(_sampled(table), meant, length)
    found += [
        each for each in report.findings if meant or each.code not in ("too-slow", "per-epoch")
    ]
    # It is not known whether the loop steps this scheduler before the update or after it.
    doubtful = [each for each in found if each.code == "first-rate"]
    found = [each for each in found if each not in doubtful]
    if meant is None:
        found += filter(None, [_wrong_length(run, rates, length, found), _locked(run, table)])
    found += [each for each in resumes if isinstance(each, Finding)]
    same_curve = list(expression(log))
    notes = [*same_curve, *(each for each in resumes if isinstance(each, str)), *report.notes]
    notes += [each.message for each in doubtful]
    if takes(run.scheduler) is Takes.METRIC:
        notes.append(f"{run.name} follows a metric, which was made to keep improving.")
    for line in [*same_curve, *(f"{each.code}: {each.evidence}" for each in found)]:
        print(printable(line))
    return replace(report, findings=found, notes=notes)


class _Trial:
    """A new optimizer and scheduler, whose updates are only pretended."""

    def __init__(self, build: Build) -> None:
        built: Any = build()
        is_pair = isinstance(built, tuple | list) and len(built) == 2
        if not (is_pair and is_optimizer(built[0])):
            raise ScheduleError(f"build() returned {shown(built)}. Return (optimizer, scheduler).")
        if not hasattr(built[1], "step"):
            raise ScheduleError(
                f"{type(built[1]).__name__} has no step(). Give it one that does what your loop "
                "does after each update, or use lrkit.audit.watch on the real loop."
            )
        self.optimizer, self.scheduler = built
        self.name = type(self.scheduler).__name__
        self.stepper = Stepper(self.scheduler, 0)
        self.has_failed = False  # whether a step has raised
        self._used: list[Any] | None = None
        for each in optimizers_within(self.optimizer):
            each.step = self._pretend_update  # for a scheduler that makes the update itself

    def _pretend_update(self, *args: Any, **keywords: Any) -> None:
        self._used = self._held()

    def _held(self) -> list[float]:
        return as_floats(group["lr"] for group in self.optimizer.param_groups)

    def rates(self) -> Iterator[list[float]]:
        """Each update's rates. When one is given, the scheduler has been stepped past it."""
        while True:
            held = self._held()
            try:
                self.stepper.step()
            except Exception:
                self.has_failed = True
                yield held
                raise
            yield self._used or held

    def states(self) -> bytes:
        """A checkpoint. It is ours, so it is safe to open."""
        parts = {"optimizer": self.optimizer, "scheduler": self.scheduler}
        return pickle.dumps(
            {name: part.state_dict() for name, part in parts.items() if hasattr(part, "state_dict")}
        )

    def load(self, states: bytes, order: Order, position: int) -> None:
        saved = pickle.loads(states)
        for name in order.parts:
            if name in saved:
                getattr(self, name).load_state_dict(saved[name])
        self.stepper.position = position


def _sampled(table: Floats) -> list[Row]:
    sample = Sample()
    for position, rates in enumerate(table):
        sample.add(position, rates.tolist())
    return sample.rows()


def _wrong_length(run: _Trial, rates: Floats, steps: int, found: list[Finding]) -> Finding | None:
    ahead = outlook(_sampled(rates))
    if not found and (swing := pacing.swinging(run.name, ahead, steps, pace=1)):
        return swing
    if ahead.decay_end is None or ahead.least_decay_end < pacing.FAR_BEYOND * steps:
        return None
    return findings.too_slow(run.name, ahead.decay_end, ahead.seen, steps)


def _locked(run: _Trial, table: Floats) -> Finding | None:
    """A constant rate is no fault, unless the scheduler was told to warm up."""
    rates = table[1:]  # the first may be the optimizer's own
    if not len(rates) or np.ptp(rates, axis=0).any():
        return None
    for name, value in attributes(run.scheduler).items():
        if (
            "warmup" in name.lower()
            and isinstance(value, numbers.Real)
            and _SHORTEST_WARMUP <= float(value) < math.inf
        ):
            return findings.locked(run.name, float(value), float(rates.max()))
    return None


def _resumes(build: Build, unbroken: Floats, first: _Trial) -> Iterator[Finding | str]:
    """A finding if the usual way to resume goes wrong, or else a note on any other that does."""
    cuts = sorted({max(round(share * len(unbroken)), 1) for share in _CUTS} - {len(unbroken)})
    run, checkpoints = _Trial(build), {}
    if run.optimizer is first.optimizer or run.scheduler is first.scheduler:
        raise ScheduleError("build() returned the same objects twice. Make new ones in each call.")
    rates = run.rates()
    for cut in cuts if len(unbroken) > 1 else ():
        for _ in islice(rates, cut - run.stepper.position):
            pass
        try:
            checkpoints[cut] = run.states()
        except Exception as error:
            yield findings.resume_fails(cut, describe(error))
            return

    def first_fault(order: Order) -> Finding | None:
        faults = (
            _resumed(build, order, cut, states, unbroken) for cut, states in checkpoints.items()
        )
        return next(filter(None, faults), None)

    if fault := first_fault(_USUAL_ORDER):
        yield fault
        return
    for order in _OTHER_ORDERS:
        if fault := first_fault(order):
            yield f"Loading {order.words} would go wrong. {fault.evidence}"


def _resumed(
    build: Build, order: Order, cut: int, states: bytes, unbroken: Floats
) -> Finding | None:
    run = _Trial(build)
    expected = unbroken[cut : cut + _COMPARED_UPDATES]
    try:
        run.load(states, order, cut)
    except Exception as failure:
        return findings.resume_fails(cut, describe(failure))
    table, error = collected(run.rates(), len(expected))
    if error is not None:
        return findings.resume_fails(cut, describe(error))
    differs = ~np.isclose(table, expected, rtol=_SAME_RATE, atol=0, equal_nan=True)
    if not differs.any():
        return None
    row, group = np.argwhere(differs)[0]
    return findings.resume_differs(cut, cut + int(row), table[row, group], expected[row, group])
