"""`check`: did the run follow its schedule?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from lrkit import config as configs
from lrkit.config import Config
from lrkit.errors import option
from lrkit.logs import columns, findings, meant
from lrkit.logs.by_epoch import seen_by_epoch
from lrkit.logs.compare import Verdict
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.identify import described, percent, without_negative
from lrkit.logs.intended import Intended
from lrkit.logs.log import Log
from lrkit.logs.meant import Comparison, Search
from lrkit.logs.placing import Given, Placed, place
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import preset_of
from lrkit.logs.reading import read
from lrkit.logs.reading.files import text_of
from lrkit.logs.report import Report
from lrkit.logs.unaided import unaided
from lrkit.schedule import units
from lrkit.schedule.base import Schedule, uses_unit
from lrkit.schedule.timeline import Amount


def check(
    log: Log | str | PathLike[str],
    schedule: Schedule | Config | Mapping[str, Any] | str | PathLike[str] | None = None,
    steps: Amount | None = None,
    *,
    peak: Amount | None = None,
    steps_per_epoch: Amount | None = None,
    epochs: Amount | None = None,
    tokens_per_step: Amount | None = None,
    samples_per_step: Amount | None = None,
    tokens: Amount | None = None,
    samples: Amount | None = None,
    batches_per_update: Amount = 1,
    find_config: bool = True,
) -> Report:
    """Compare a log with the schedule that was meant, and name the cause of any difference.

    Args:
        log: A log, or the file or folder of one.
        schedule: What was meant: anything that `lrkit.load` takes. With none, it is looked for
            in the log and in the files around it. If it is not there either, this reports what
            looks wrong by itself.
        steps: The run's length in updates. The log or the config supplies it if it states one.
        peak: The peak, for a schedule that has none. It may be that of any of the log's rates.
            With no peak at all, only the shape is checked.
        steps_per_epoch: The updates in an epoch.
        epochs: The run's length in epochs.
        tokens_per_step: The tokens in an update.
        samples_per_step: The samples in an update.
        tokens: The run's length in tokens.
        samples: The run's length in samples.
        batches_per_update: If the log's steps count batches, how many of them make one update.
        find_config: Whether to look for the schedule if none is given.
    """
    run = {
        "steps": steps,
        "epochs": epochs,
        "tokens": tokens,
        "samples": samples,
        "steps_per_epoch": steps_per_epoch,
        "tokens_per_step": tokens_per_step,
        "samples_per_step": samples_per_step,
    }
    given = Given(
        {keyword: value for keyword, value in run.items() if value is not None},
        None if peak is None else float(units.positive("peak", peak)),
        units.whole("batches_per_update", batches_per_update),
    )
    log = log if isinstance(log, Log) else read(log)
    if schedule is not None:
        config = schedule if isinstance(schedule, Config) else configs.read(schedule)
        return _against(log, config, given).report
    return _against_found(log, given) if find_config else _without_schedule(log, given)


def _against_found(log: Log, given: Given) -> Report:
    """Compare the log with the schedule that the run left behind, if there is one."""

    def compare(log: Log, config: Config, run: Mapping[str, Amount]) -> Comparison[Report]:
        return _against(log, config, replace(given, run=run))

    found = meant.search(log, compare, given.run)
    if found.report and any(each.code == "mismatch" for each in found.report.findings):
        found = _since_relaunch(log, found, lambda tail: meant.search(tail, compare, given.run))
    report = found.report or _without_schedule(log, given)
    notes = [*report.notes, *found.notes]
    if found.stated:
        notes.append(
            f"{found.stated} lrkit does not know what this script makes of its settings, so "
            "compare them with the logged rates yourself, or give the schedule."
        )
    return replace(report, meant=found.meant, compared=found.meant, notes=notes, log=log)


def _since_relaunch(
    log: Log, first: Search[Report], search: Callable[[Log], Search[Report]]
) -> Search[Report]:
    """The result for the rows since the run was resumed with other settings; or else `first`."""
    for pause in reversed(log.pauses):
        tail = replace(log.since(pause.step), head=text_of(pause), files=())
        later = search(tail)
        if not (later.meant and later.report):
            continue
        if first.meant and later.meant.schedule == first.meant.schedule:
            break
        note = (
            f"The run was started again at {log.unit} {pause.step:.12g} with other settings. Only "
            "the rows since then are judged."
        )
        assert later.report.intended is not None
        intended = np.full(len(log.steps), np.nan)
        intended[-len(tail.steps) :] = later.report.intended
        report = replace(later.report, intended=intended)
        return replace(later, report=report, notes=[*later.notes, note])
    return first


@np.errstate(all="ignore")  # trial curves may overflow
def _against(log: Log, config: Config, given: Given) -> Comparison[Report]:
    if given.batches_per_update == 1 and log.unit == "step":
        given = replace(given, batches_per_update=config.batches_per_update)
    epoch_notes: list[str] = []
    if given.run.keys() <= {"epochs"}:
        config, epoch_notes = seen_by_epoch(log, config)
    placed = place(log, given, config)
    intended, has_peak = placed.intended(config, given.peak)
    doubts = intended.doubts
    has_peak = has_peak and not log.is_multiplier
    if has_peak:
        placed = columns.with_column_at_peak(placed, intended)
    rows = placed.rows()
    verdict = columns.against(rows, intended, has_peak, placed.epoch)
    intended = verdict.intended or intended
    notes = [*placed.log.notes, *config.notes(), *epoch_notes, *placed.notes, *doubts]
    if not has_peak:
        notes.append(_peak_from_log(log, intended))
    verdict = _with_other_columns(placed, _with_habits(verdict, log, intended.peak))
    if placed.counts_epochs and not uses_unit(config.schedule, units.EPOCHS) and not epoch_notes:
        notes.append(
            "The log has a row for each epoch, so the schedule's lengths are taken as epochs. "
            f"If they count updates, pass {option('steps_per_epoch')}."
        )
    notes += [
        *verdict.notes,
        *_about_epochs(placed, verdict),
        *_about_coverage(rows, verdict, intended),
    ]
    # The picture draws these beside the log's main column, at its own positions.
    main = placed.all_rows(_with_column(placed.log, log.columns["lr"]))
    rates = main.predicted(intended.rate, rows.best_offset(intended.rate))
    peak = None if log.is_multiplier else intended.given_peak
    return Comparison(
        Report(verdict.findings, notes, rates, log=log), config.schedule, peak, placed
    )


@np.errstate(all="ignore")
def _without_schedule(log: Log, given: Given) -> Report:
    placed = place(log, given, None)
    peak = None if log.is_multiplier else given.peak
    if peak:
        placed = columns.with_column_at_peak(placed, peak)
    all_rows = placed.rows()
    rows = without_negative(all_rows)
    length = RunLength.of(rows, placed.run.updates, placed.epoch)
    found = preset_of(rows, length)
    verdict = unaided(rows, length, found, peak, "epoch" if placed.counts_epochs else "step")
    verdict = replace(verdict, findings=[*columns.negative(all_rows), *verdict.findings])
    verdict = _with_other_columns(placed, _with_habits(verdict, log, peak or 0))
    notes = [
        *placed.log.notes,
        *placed.notes,
        *verdict.notes,
        *_about_epochs(placed, verdict),
    ]
    identified = None
    if found and placed.updates_per_row_unit == 1:
        identified = described(placed.log, all_rows, length, found)
    return Report(verdict.findings, notes, identified=identified, log=log)


def _with_column(log: Log, name: str) -> Log:
    return next((log.with_rate(each) for each in log.other_rates if each.name == name), log)


def _with_other_columns(placed: Placed, verdict: Verdict) -> Verdict:
    others = columns.others(placed, verdict)
    found = [*verdict.findings, *others.findings]
    found.sort(key=lambda finding: finding.code in findings.HARMLESS)
    return replace(verdict, findings=found, notes=[*verdict.notes, *others.notes])


def _with_habits(verdict: Verdict, log: Log, peak: float) -> Verdict:
    """Another peak is no fault where the trainer is known to log or to choose another."""
    wrong = next((each for each in verdict.findings if each.code == "wrong-peak"), None)
    if wrong is None:
        return verdict
    habits, factor = log.habits, wrong.detail["factor"]
    trainer = habits.trainer or "This trainer"
    if habits.may_replace_peak:
        reason = f"{trainer} may choose its own, whatever its config says"
    elif habits.logs_mean_rate and factor < 1:
        reason = f"{trainer} logs the mean over its groups, which layer-wise decay lowers"
    else:
        return verdict
    note = f"The logged peak is {factor * peak:.4g}, and not {peak:.4g}. {reason}."
    kept = [each for each in verdict.findings if each is not wrong]
    return replace(verdict, findings=kept, notes=[*verdict.notes, note])


def _peak_from_log(log: Log, intended: Intended) -> str:
    if log.is_multiplier:
        return "The log holds a factor on the rate, so the peak is not checked."
    return f"No peak was given, so it is taken from the log ({intended.peak:.4g}) and not checked."


def _about_epochs(placed: Placed, verdict: Verdict) -> Iterator[str]:
    if placed.counts_epochs and verdict.findings:
        yield "In the findings, a step or an update means an epoch of this log."


def _about_coverage(rows: Rows, verdict: Verdict, intended: Intended) -> Iterator[str]:
    """Notes on how much of the schedule the log has put to the test."""
    steps = intended.steps
    if verdict.findings or not steps:
        return
    if np.ptp(rows.rates) == 0 and np.ptp(rows.sample.predicted(intended.rate, 0)) > 0:
        yield "The logged rate has not moved yet, but it has too few digits to show if it should."
    if rows.last < intended.warmup:
        yield "The log ends inside the warmup, so it says nothing yet about the decay."
    elif rows.last + 2 * rows.interval < (1 - tuning.NEGLIGIBLE) * steps:
        yield f"The log covers the first {percent(rows.last / steps)} of the run."
    elif rows.last > (1 + tuning.NEGLIGIBLE) * steps + 1:
        yield f"The log goes on to {rows.last:.12g}, past the {steps:.12g} steps planned."
