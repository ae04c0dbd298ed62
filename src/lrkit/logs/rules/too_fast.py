"""The schedule runs out too early.

The scheduler is stepped several times for each update, or its length is shorter than the run. With
no schedule to compare with, this is a decay that leaves over a fifth of the run at almost no rate,
or four fifths of it at a floor of 2% of the peak or less. A higher floor may be meant, and counts
only in a finished run that dropped to it with no decay at all.

Example: `scheduler.step()` follows every micro-batch, with 4 accumulation steps. The cosine is at 0
after a quarter of the run.

Fix: step once after each `optimizer.step()`, and give the length in updates. Step a scheduler that
counts epochs once an epoch.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lrkit.logs.findings import GIVE_LENGTH, STEP_ONCE, Finding, measured, rounded
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.rows import Rate
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views import speeds
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import (
    Cause,
    Deviation,
    OpenCurve,
    Proposals,
    are_alike,
    factor_cost,
    filled_in,
    is_noticeable,
)
from lrkit.logs.views.schedulers import run_to_measure, scheduler_runs
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit

CODE = "too-fast"


_EARLY_ROWS = 8
_EARLY_FLOOR = 5  # a decay is over far too early if the run is this many times as long
_USELESS_FLOOR = 0.02  # of the peak; a higher floor may be the rate that the run is to train at
_LOW_FLOOR = 0.2  # a higher one is not worth a note


def _finding(factor: float, evidence: str, observation: Observation, is_length: bool) -> Finding:
    """`is_length` says that the rates rule out a wrong pace. So may a scheduler's counts."""
    run = run_to_measure(observation)
    if run and run.shape.decay_end is None and run.pace >= 1:
        reason = f"{run.scheduler.name} is stepped for each update, but seems to count epochs."
        fix = "Step it once an epoch, or multiply its lengths by the updates in an epoch."
    elif run or is_length:
        reason = "Usually the scheduler's length counts epochs, or is that of a shorter run."
        fix = f"{GIVE_LENGTH} in the whole run."
    else:
        reason = (
            "Either the scheduler steps too often (after every micro-batch, or under Accelerate "
            "once for each process), or its length is too short."
        )
        fix = (
            f"{STEP_ONCE}, and give it the run's length in updates; under Accelerate, multiply "
            "its lengths by the number of processes."
        )
    return Finding(CODE, {"factor": rounded(factor)}, evidence, reason, fix)


def from_facts(observation: Observation) -> Remarks:
    """Several steps for each update are right only for a scheduler that is sized in them."""
    for run in scheduler_runs(observation):
        if not run.is_fast:
            continue
        factor, end = measured(run.pace), run.shape.decay_end
        stepped = f"{run.scheduler.name} is stepped {factor:g} times for each update"
        if run.is_sized_for_its_pace:
            yield f"{stepped}, and its lengths count those steps."
        elif run.planned is None and not run.has_ended and end and end > run.steps:
            yield f"{stepped}. That is right only if its length of {end:,.0f} counts those steps."
        else:
            reason, fix = (
                "It is stepped after every micro-batch, or in two places.",
                f"{STEP_ONCE}.",
            )
            if run.is_paced_by_trainer:
                reason = "accelerator.prepare() steps a scheduler once for each process."
                fix = (
                    f"Multiply its lengths by {factor:g}, or use "
                    "lrkit.integrations.accelerate.prepare."
                )
            evidence = f"{stepped}, so its schedule runs {factor:g} times too fast."
            yield Finding(CODE, {"factor": factor}, evidence, reason, fix)


def _stepped_too_often(deviation: Deviation) -> Proposals:
    """The whole curve runs on a faster clock."""
    past_end = _past_end(deviation)

    def finding(factor: float) -> Finding:
        evidence = f"The schedule runs {factor:.4g} times too fast.{past_end}"
        return _finding(factor, evidence, deviation.observation, is_length=False)

    def offsets(factor: float) -> tuple[float, ...]:
        part = 1 / factor  # a row may be written between the scheduler's steps of one update
        return (*deviation.rows.offsets, -part, part, part - 1)

    for rate in _ways_to_end(deviation.intended):
        curve = speeds.at_speed(rate)
        for estimate in _estimates(deviation, curve):
            rate_for = partial(filled_in, curve)
            yield from speeds.with_round_factors(
                deviation, rate_for, estimate, finding, offsets_for=offsets
            )


def _decay_too_short(deviation: Deviation) -> Proposals:
    """The warmup is right, but the scheduler was told of a shorter run."""
    intended = deviation.intended
    if intended.warmup and intended.steps:
        finding = partial(_too_short, deviation, _past_end(deviation))
        for rate in _ways_to_end(intended):
            curve = speeds.inverted(speeds.with_decay_for_length(rate, intended))
            for estimate in _estimates(deviation, curve):
                rate_for = partial(filled_in, curve)
                yield from speeds.with_round_factors(
                    deviation, rate_for, estimate, finding, tuning.LESS_USUAL_FAULT
                )


def _laid_out_for_a_shorter_run(deviation: Deviation) -> Proposals:
    """The scheduler was told another length, and some of its phases are shares of that."""

    def rate_for(factor: float) -> Rate:
        return deviation.intended.with_length(1 / factor).rate

    if speeds.has_phases_in_shares(deviation.intended):
        estimate = deviation.best_number(speeds.one_by_one(rate_for), speeds.FEW_FACTORS, rounds=2)
        finding = partial(_too_short, deviation, _past_end(deviation))
        yield from speeds.with_round_factors(
            deviation, rate_for, estimate, finding, tuning.OCCASIONAL_FAULT
        )


def _too_short(deviation: Deviation, past_end: str, factor: float) -> Finding:
    evidence = f"The decay ends after {100 / factor:.3g}% of the run.{past_end}"
    return _finding(factor, evidence, deviation.observation, is_length=True)


def _epochs_too_short(deviation: Deviation) -> Proposals:
    """The scheduler was told too few updates per epoch, as when they are divided by the batch."""
    intended = deviation.intended
    if not uses_unit(intended.schedule, units.EPOCHS):
        return
    epoch = float(intended.run.updates_per.get(units.EPOCHS.name, 0))
    if epoch < 2:
        return

    def with_epoch(updates: float) -> Rate:
        return intended.with_epoch(max(round(updates), 1)).rate

    grid = np.unique(np.maximum(epoch // np.union1d(speeds.FEW_FACTORS, np.arange(2, 33)), 1))
    best = round(deviation.best_number(speeds.one_by_one(with_epoch), grid, rounds=3))
    divided = int(epoch // round(epoch / best))
    for taken in dict.fromkeys([divided, best, best - 1, best + 1]):
        if 0 < taken < epoch and is_noticeable(epoch / taken):
            factor = round(epoch / taken) if taken == divided else epoch / taken
            cost = tuning.LESS_USUAL_FAULT + factor_cost(factor)
            yield Proposal(Cause(_short_epochs(taken, epoch)), with_epoch(taken), cost)


def _short_epochs(taken: int, true: float) -> Finding:
    return Finding(
        CODE,
        {"factor": rounded(true / taken), "steps_per_epoch": taken},
        f"The schedule takes an epoch to be {taken} updates, but it has {true:.12g}, so its epochs "
        f"pass {true / taken:.4g} times too fast.",
        "Usually steps_per_epoch was divided by the batch size, although len(loader) already "
        "counts batches.",
        "Give the scheduler steps_per_epoch=len(loader), divided only by the accumulation steps.",
    )


def _ways_to_end(intended: IntendedCurve) -> list[Rate]:
    """A scheduler that has run out holds its last rate, or goes on with its formula."""
    if intended.steps and not are_alike(intended.rate, intended.rate_past_end, 3 * intended.steps):
        return [intended.rate, intended.rate_past_end]
    return [intended.rate]


def _estimates(deviation: Deviation, curve: OpenCurve) -> Iterator[float]:
    overall = deviation.best_number(curve, speeds.FACTORS)
    yield overall
    if len(deviation.rows) > _EARLY_ROWS:
        # A curve that swings many times can only be caught at its start.
        grid = np.geomspace(1, 10_000, 600)
        early = deviation.best_number(curve, grid, deviation.rows[:_EARLY_ROWS], 5)
        if not math.isclose(early, overall, rel_tol=1e-3):
            yield early


def _past_end(deviation: Deviation) -> str:
    """A sentence to add, if the rows rise again and the intended curve does not."""
    sample = deviation.rows.sample
    as_meant = replace(sample, rates=sample.predicted(deviation.intended.rate, 0))
    rises = patterns.first_valley(sample) and not patterns.first_valley(as_meant)
    return " Past its end the rate rises again." if rises else ""


def from_rates(column: RateColumn) -> Remarks:
    yield from _vanished(column)
    rows, fit = column.rows, column.preset and column.preset.fit
    if fit and fit.preset in speeds.ENDING_WITH_RUN and fit.decay_end and not fit.rises_again:
        end: float = fit.decay_end
        floor = fit.curve(fit.decay_end) / (fit.curve.peak or 1)
        is_idle = floor + rows.rounding[-1] / rows.top < tuning.IDLE_FLOOR or not rows.rates[-1]
        if rows.last > tuning.SPARE_LENGTH * end and floor < tuning.IDLE_FLOOR and is_idle:
            evidence = f"The rate is all but 0 from update {end} on, while training goes on."
            yield _finding(column.length.steps / end, evidence, column.observation, is_length=False)
    yield from _early_floor(column)


def _vanished(column: RateColumn) -> Remarks:
    """A rate that is as good as 0, since a factor was applied too often."""
    rows, observation = column.rows, column.observation
    alive = np.flatnonzero(rows.rates + rows.rounding > tuning.DEAD_RATE * rows.top)
    if not len(alive) or alive[-1] + 1 == len(rows) or rows.rates[alive[-1] + 1] <= 0:
        return
    at_step = rows.steps[alive[-1] + 1]
    if rows.last <= tuning.SPARE_LENGTH * at_step:
        return
    evidence = (
        f"From update {at_step:,.0f} to {rows.last:,.0f}, the rate is below a millionth of its "
        "peak."
    )
    finding = _finding(rows.last / at_step, evidence, observation, is_length=False)
    run = run_to_measure(observation)
    if run is None or run.pace < 1:
        finding = replace(
            finding,
            reason="A factor is applied too often: by a plateau rule, by the script, or by a "
            "scheduler that counts epochs and is stepped for each update.",
            fix="Cut the rate less often or by less, or give it a floor.",
        )
    yield finding


def _early_floor(column: RateColumn) -> Remarks:
    """A fall with no stairs in it, straight from the peak to a floor that lasts."""
    rows, length = column.rows, column.length.steps
    moves, first_top = patterns.changes(rows), rows.peak_rows[0]
    if not len(moves) or not 0 < rows.rates[-1] + rows.rounding[-1] <= _LOW_FLOOR * rows.top:
        return
    bottom = int(moves[-1])
    end, falls = rows.steps[bottom], int((moves > first_top).sum())
    # Rounding hides the first and the last moves of a cosine. Milestones hide nearly all.
    is_unbroken = 2 * falls > bottom - first_top and (first_top > 1 or falls > tuning.FEW_DROPS)
    has_lasted = rows.last > 2 * end and len(rows) - bottom > tuning.FEWEST_ROWS_WITH_ODD_ONE
    is_falling = (np.diff(rows.rates[first_top:]) <= 0).all()
    if is_unbroken and is_falling and has_lasted and 0 < _EARLY_FLOOR * end < length:
        evidence = (
            f"The decay is over by update {end:,.0f} of {length:,}, and the rate stays at "
            f"{100 * rows.rates[-1] / rows.top:.2g}% of its peak."
        )
        observation, live = column.observation, column.observation.live
        is_midway = not observation.is_over or (live and live.is_foreseen and live.updates)
        if rows.rates[-1] <= _USELESS_FLOOR * rows.top or (falls == 1 and not is_midway):
            yield _finding(length / end, evidence, observation, is_length=False)
        else:
            yield f"{evidence} Unless that is meant, the decay is too short."


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    from_facts=from_facts,
    against_schedule=(
        _stepped_too_often,
        _decay_too_short,
        _laid_out_for_a_shorter_run,
        _epochs_too_short,
    ),
    from_rates=from_rates,
    alternative="a schedule {factor:g} times too fast",
    is_certain_midway=True,
)
