"""`watch`: the rates that a live optimizer uses, whoever sets them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from lrkit.audit.probe.objects import describe, is_optimizer
from lrkit.audit.probe.rate_log import LogInUse, RateLog, is_rate_log
from lrkit.audit.probe.recorder import Recorder
from lrkit.audit.probe.trainers import rank
from lrkit.audit.rates import observed
from lrkit.audit.tracing import count
from lrkit.config import as_schedule
from lrkit.errors import ScheduleError, shown, warn
from lrkit.files import FileKind, Output
from lrkit.logs import Finding, Report
from lrkit.logs.diagnose import diagnose, is_harmless
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.live import LiveRun
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Amount, Timeline

RATE_LOG = FileKind("a rate log", is_rate_log)

# The rates are glanced at this often, in updates. Only if they look wrong are they diagnosed.
_GLANCE_EVERY = 16
_NEAR = 1e-3  # a difference below this share of the peak is not worth a diagnosis
_BACK_OFF = 1.5  # after a diagnosis that found nothing, the run grows this much before the next


def watch(
    optimizer: Any,
    *,
    record: str | os.PathLike[str] | None = None,
    expect: Schedule | Mapping[str, Any] | str | None = None,
    steps: Amount | None = None,
    steps_per_epoch: Amount | None = None,
    start: int | None = None,
) -> Watch:
    """Note the rate that each update uses, and warn once if the rates go wrong.

    Args:
        optimizer: The optimizer, or a wrapper of it.
        record: A file for every update's rates, which `lrkit check` reads. Only rank 0 writes it.
            A resumed run adds to it, and a new run first moves its lines to `NAME.1.old`.
        expect: The schedule that is meant. With no peak of its own, it takes the optimizer's
            `initial_lr`; with neither, only its shape is checked.
        steps: The run's length in updates.
        steps_per_epoch: The updates in an epoch, if `expect` has lengths in epochs.
        start: The updates made before, if the run is resumed. By default it is the count in the
            optimizer's state, which SGD does not keep.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    >>> with watch(optimizer, expect=lrkit.constant(peak=0.1)) as watching:
    ...     for _ in range(10):
    ...         optimizer.step()
    >>> watching.report.ok
    True
    """
    if not is_optimizer(optimizer):
        raise ScheduleError(f"optimizer={shown(optimizer)} is no optimizer. Give one of torch's.")
    meant = None if expect is None else as_schedule("expect", expect)
    length = None if steps is None else count(steps)
    run = Timeline.of(steps=length, steps_per_epoch=steps_per_epoch)
    first = None if start is None else units.whole("start", start, least=0)
    if meant is not None:
        IntendedCurve.of(meant, run)  # it raises if the run lacks a length that it needs
    log = None if record is None or rank() else open_rate_log(record)
    return Watch(optimizer, log, meant, run, first)


def open_rate_log(record: str | os.PathLike[str]) -> RateLog:
    """Refuse a file of another kind, and one that another run is writing."""
    if not isinstance(record, str | os.PathLike):
        raise ScheduleError(f"record={shown(record)} is no path. Name a file.")
    try:
        return RateLog(Output(record, RATE_LOG).path.absolute())
    except LogInUse as error:
        raise ScheduleError(f"{error}. Give each run its own, or end that one first.") from None


class Watch:
    """What `watch` returns. It watches until its `with` block ends, or until `close()`."""

    def __init__(
        self,
        optimizer: Any,
        log: RateLog | None,
        expect: Schedule | None,
        run: Timeline,
        start: int | None,
    ) -> None:
        from lrkit.training import updates, wrappers  # they need torch, and `lrkit run` does not

        self._log, self._expect, self._run, self._start = log, expect, run, start
        self._all_groups = partial(updates.all_groups, optimizer)
        self._updates_made = partial(updates.updates_in_state, optimizer)
        self._inner, *self._more_inner = wrappers.innermost(optimizer)
        self._recorder: Recorder | None = None
        self._base_rates: list[float] = []
        self._peak: float | None = None
        self._next_glance: float = _GLANCE_EVERY
        self._curve: Curve | None = None
        self._scale: float | None = None  # of the rates to the curve, once it is known
        self._looked_wrong = self._has_warned = False
        self._report: Report | None = None
        self._failure: str | None = None
        self._subscription = updates.on_updates(optimizer, after=self._note_update)
        _WATCHING.add(self)

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._stop()
        if error is None:
            self.close()

    @property
    def report(self) -> Report:
        """The verdict on the updates so far."""
        report = self._report or self._judge()[0]
        if self not in _WATCHING:
            self._report = report
        return report

    def close(self) -> None:
        """Stop watching, and warn of a fault that has not been warned of yet."""
        self._stop()
        self._warn_of([each for each in self.report.findings if not is_harmless(each)])

    def _stop(self) -> None:
        if self in _WATCHING:
            _WATCHING.remove(self)
            self._subscription.cancel()
            if self._recorder is not None:
                self._recorder.close()
            elif self._log is not None:
                self._log.close()

    def _note_update(self) -> None:
        faults = None
        try:
            recorder, inner = self._recorder or self._begin(), self._inner
            groups = self._all_groups() if self._more_inner else inner.param_groups
            recorder.note(groups, getattr(inner, "found_inf", None))
            if recorder.updates >= self._next_glance:
                faults = self._glance(recorder)
        except Exception as error:  # a fault of ours must not end the training
            self._failure = f"Watching ended early. {describe(error)}"
            self._stop()
            warn(self._failure)
        if faults:
            self._warn_of(faults)

    def _begin(self) -> Recorder:
        """Only at the first update is it sure that a checkpoint and a scheduler are in place."""
        start = self._start
        if start is None:
            start = max((self._updates_made() or 1) - 1, 0)
        self._base_rates = _scheduled_peaks(self._all_groups())
        if self._expect is not None:
            self._peak = None if self._expect._plan.peak else max([0, *self._base_rates]) or None
            try:
                intended = IntendedCurve.of(self._expect, self._run, self._peak)
            except ScheduleError:  # the schedule's floor lies above that rate, so it is no peak
                self._peak, intended = None, IntendedCurve.of(self._expect, self._run)
            self._curve, self._scale = intended.curve, 1 if intended.has_peak else None
        self._recorder = Recorder(start, self._log)
        return self._recorder

    def _glance(self, recorder: Recorder) -> list[Finding]:
        """The faults that are certain, if the latest rates look wrong."""
        self._next_glance = recorder.updates + _GLANCE_EVERY
        row = recorder.latest
        if self._has_warned or row is None or self._looks_right(*row):
            self._looked_wrong = False
            return []
        if not self._looked_wrong:  # wait for more rows, since one odd row is no fault
            self._looked_wrong, self._next_glance = True, recorder.updates + _GLANCE_EVERY // 2
            return []
        self._next_glance = max(self._next_glance, _BACK_OFF * recorder.updates)
        return self._judge(only_certain=True)[1]

    def _looks_right(self, position: int, rates: list[float]) -> bool:
        if not (all(rate >= 0 for rate in rates) and max(rates) < math.inf):
            return False
        if self._curve is None:
            return max(rates) > 0
        expected = [self._curve(max(position + offset, 0)) for offset in (0, 1, -1)]
        if self._scale is None and expected[0] > 0 and max(rates) > 0:
            self._scale = max(rates) / expected[0]
        scale = self._scale or 1
        tolerance = _NEAR * scale * (self._curve.peak or expected[0])
        return any(abs(rate - scale * each) <= tolerance for rate in rates for each in expected)

    def _judge(self, only_certain: bool = False) -> tuple[Report, list[Finding]]:
        """The report so far, and those of its faults that no later update can take back."""
        recorder = self._recorder or Recorder(0, None)
        log, observation = observed(
            recorder.rows(),
            self._expect,
            self._run.updates,
            self._peak,
            float(self._run.updates_per.get(units.EPOCHS.name, 0)) or None,
            skipped=recorder.skipped,
            live=LiveRun(
                recorder.start,
                recorder.updates,
                has_ended=self not in _WATCHING,
                base_rates=self._base_rates,
            ),
        )
        diagnosis = diagnose(observation, only_certain=only_certain)
        unchecked = self._failure
        if self._expect is not None and recorder.updates and diagnosis.follows is None:
            unchecked = unchecked or "The updates are too few to compare with the schedule."
        return Report.of(observation, diagnosis, log, unchecked=unchecked), diagnosis.certain

    def _warn_of(self, faults: list[Finding]) -> None:
        if faults and not self._has_warned:
            self._has_warned = True
            warn(f"{faults[0].code}: {faults[0].message}")


# The optimizer's hooks hold their subscribers weakly, and a watch needs no name to go on.
_WATCHING: set[Watch] = set()


def _scheduled_peaks(groups: list[dict[str, Any]]) -> list[float]:
    """The rates that a scheduler found in the optimizer. OneCycleLR keeps its peaks apart."""
    if not all("initial_lr" in group for group in groups):
        return []
    return [float(group.get("max_lr", group["initial_lr"])) for group in groups]
