"""`watch`: the rates that a live optimizer uses, whoever sets them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lrkit.audit.probe.copies import is_optimizer
from lrkit.audit.probe.recorder import Recorder, updates_made
from lrkit.audit.probe.schedulers import describe
from lrkit.audit.probe.trainers import is_rank_zero
from lrkit.audit.rates import judged
from lrkit.audit.tracing import count
from lrkit.config import as_schedule
from lrkit.errors import MissingArgument, ScheduleError, shown, warn
from lrkit.logs import Report
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, resolve
from lrkit.schedule.curve import Curve
from lrkit.schedule.timeline import Amount, Timeline

# The rates are glanced at this often, in updates. Only if they look wrong does `check` run.
_GLANCE_EVERY = 16
_NEAR = 1e-3  # a difference below this share of the peak is not worth a `check`
_BACK_OFF = 1.5  # after a `check` that found nothing, the run grows this much before the next
_TRIAL_PEAK = 1e3  # for a schedule with no peak; it lies above any absolute floor
# With nothing to compare against, these are sure to be faults even in the middle of a run.
_SURE = ("negative", "not-finite", "stuck", "too-fast")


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
    path = None if record is None or not is_rank_zero() else writable_record(record)
    return Watch(optimizer, path, meant, run, first)


def writable_record(record: str | os.PathLike[str]) -> Path:
    """The record's full path, once it is sure that it can be written. Nothing in it is lost yet."""
    try:
        path = Path(record).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except (OSError, TypeError) as error:
        raise ScheduleError(f"{shown(str(record))} cannot be written: {describe(error)}") from None
    return path


def expected_curve(expect: Schedule, run: Timeline, peak: float | None) -> tuple[Curve, bool]:
    """The curve, and whether its peak is known. Raises if the run lacks a length that it needs."""
    try:
        return resolve(expect, run, peak, "lr")[0], True
    except MissingArgument as missing:
        if missing.argument != "peak":
            raise
    return resolve(expect, run, _TRIAL_PEAK, "lr")[0], False


class Watch:
    """What `watch` returns. It watches until its `with` block ends, or until `close()`."""

    def __init__(
        self,
        optimizer: Any,
        record: Path | None,
        expect: Schedule | None,
        run: Timeline,
        start: int | None,
    ) -> None:
        from lrkit.training import hooks, wrappers  # they need torch, and `lrkit run` does not

        if expect is not None:
            expected_curve(expect, run, None)
        self._record, self._expect, self._run, self._start = record, expect, run, start
        self._inner = wrappers.innermost(optimizer)
        self._recorder: Recorder | None = None
        self._peak: float | None = None
        self._next_glance: float = _GLANCE_EVERY
        self._curve: Curve | None = None
        self._scale: float | None = None  # of the rates to the curve, once it is known
        self._looked_wrong = self._has_warned = False
        self._report: Report | None = None
        self._failure: str | None = None
        self._subscription = hooks.hooks_of(optimizer).subscribe(after_update=self._note_update)
        _WATCHING.add(self)

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._stop()
        if error is None:
            self.close()

    @property
    def report(self) -> Report:
        """What `check` says about the updates so far."""
        report = self._report or self._judge()
        if self not in _WATCHING:
            self._report = report
        return report

    def close(self) -> None:
        """Stop watching, and warn of a fault that has not been warned of yet."""
        self._stop()
        self._warn_of(self.report)

    def _stop(self) -> None:
        if self in _WATCHING:
            _WATCHING.remove(self)
            self._subscription.cancel()
            if self._recorder is not None:
                self._recorder.close()

    def _note_update(self) -> None:
        report = None
        try:
            recorder = self._recorder or self._begin()
            recorder.note(*self._inner)
            if recorder.updates >= self._next_glance:
                report = self._glance(recorder)
        except Exception as error:  # a fault of ours must not end the training
            self._failure = f"Watching ended early. {describe(error)}"
            self._stop()
            warn(self._failure)
        if report is not None:
            self._warn_of(report)

    def _begin(self) -> Recorder:
        """Only at the first update is it sure that a checkpoint and a scheduler are in place."""
        start = self._start
        if start is None:
            start = max((updates_made(self._inner[0]) or 1) - 1, 0)
        self._peak = _scheduled_peak([g for each in self._inner for g in each.param_groups])
        if self._expect is not None:
            try:
                self._curve, has_peak = expected_curve(self._expect, self._run, self._peak)
            except ScheduleError:  # the schedule's floor lies above that rate, so it is no peak
                self._peak = None
                self._curve, has_peak = expected_curve(self._expect, self._run, None)
            self._scale = 1 if has_peak else None
        self._recorder = Recorder(start, None if self._record is None else str(self._record))
        return self._recorder

    def _glance(self, recorder: Recorder) -> Report | None:
        """`check`'s report, if the latest rates look wrong."""
        self._next_glance = recorder.updates + _GLANCE_EVERY
        row = recorder.latest
        if self._has_warned or row is None or self._looks_right(*row):
            self._looked_wrong = False
            return None
        if not self._looked_wrong:  # wait for more rows, since one odd row is no fault
            self._looked_wrong, self._next_glance = True, recorder.updates + _GLANCE_EVERY // 2
            return None
        self._next_glance = max(self._next_glance, _BACK_OFF * recorder.updates)
        report = self._judge()
        if self._expect is None:
            return replace(report, findings=[f for f in report.findings if f.code in _SURE])
        return report

    def _looks_right(self, position: int, rates: list[float]) -> bool:
        if not (all(rate >= 0 for rate in rates) and max(rates) < np.inf):
            return False
        if self._curve is None:
            return max(rates) > 0
        expected = [self._curve(max(position + offset, 0)) for offset in (0, 1, -1)]
        if self._scale is None and expected[0] > 0 and max(rates) > 0:
            self._scale = max(rates) / expected[0]
        scale = self._scale or 1
        tolerance = _NEAR * scale * (self._curve.peak or expected[0])
        return any(abs(rate - scale * each) <= tolerance for rate in rates for each in expected)

    def _judge(self) -> Report:
        rows = [] if self._recorder is None else self._recorder.rows()
        epoch = self._run.updates_per.get(units.EPOCHS.name)
        peak = None if self._expect is None or self._expect._plan.peak else self._peak
        report = judged(rows, self._expect, self._run.updates, peak, float(epoch or 0) or None)[1]
        return replace(report, notes=[*filter(None, [self._failure]), *report.notes])

    def _warn_of(self, report: Report) -> None:
        if not (report.ok or self._has_warned):
            self._has_warned = True
            warn(f"{report.findings[0].code}: {report.findings[0].message}")


# The optimizer's hooks hold their subscribers weakly, and a watch needs no name to go on.
_WATCHING: set[Watch] = set()


def _scheduled_peak(groups: list[dict[str, Any]]) -> float | None:
    """The rate that a scheduler found in the optimizer, unless that is plainly no peak."""
    if not all("initial_lr" in group for group in groups):
        return None
    # OneCycleLR keeps its peak apart, and a LambdaLR on a rate of 1 gives the rates themselves.
    peak = max(float(group.get("max_lr", group["initial_lr"])) for group in groups)
    return peak if 0 < peak < 1 else None
