"""The schedule is too long, so the run ends before its decay does.

Its length counts batches, before gradient accumulation or before the data is split among processes,
or it is left over from a longer run. With no schedule to compare with, the run's length must be
known, and the decay over 1.25 times as long.

Example: `T_max=epochs * len(loader)`, with 4 accumulation steps. The run ends at 85% of its peak.

Fix: give the length in updates. If it is the log's steps that count batches, pass
`--batches-per-update` to `lrkit check`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lrkit.errors import option
from lrkit.logs.findings import (
    GIVE_LENGTH,
    Alternative,
    Finding,
    counted,
    measured,
    rounded,
    with_evidence,
)
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.rows import Rate
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views import speeds
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import Deviation, Proposals, filled_in
from lrkit.logs.views.schedulers import after_steps, foreseen_scheduler, run_to_measure

CODE = "too-slow"


_HIGH_FLOOR = 0.5  # of the peak; a decay that stops above this was more likely cut short
_FEWEST_FALLS = 6

_REASON = (
    "Usually its length counts batches, before gradient accumulation or before the data is split "
    "among processes, or is left over from a longer run."
)


def too_slow(observation: Observation, factor: float, warmup_stretched: bool | None) -> Finding:
    """`warmup_stretched` is None for a schedule with no warmup."""
    detail: dict[str, Any] = {"factor": rounded(factor)}
    evidence = f"The schedule is {factor:.4g} times too long"
    if warmup_stretched is not None:
        detail["warmup_stretched"] = warmup_stretched
        evidence += ", and so is its warmup" if warmup_stretched else ", though its warmup is right"
    fix = f"{GIVE_LENGTH}: batches divided by the accumulation steps and the processes."
    if observation.live is None:
        fix += (
            " If it is the log's steps that count batches, nothing is wrong: "
            f"pass {option('batches_per_update')}."
        )
    return Finding(CODE, detail, f"{evidence}.", _REASON, fix)


def from_facts(observation: Observation) -> Remarks:
    run, intended = run_to_measure(observation), observation.intended
    if run is None or run.shape.decay_end is None:
        return
    if run.shape.least_decay_end <= tuning.SPARE_LENGTH * run.steps:
        return
    if intended and max(intended.turns, default=0) > tuning.SPARE_LENGTH * (
        intended.steps or math.inf
    ):
        return  # the schedule that is meant outlasts the run too
    decay = f"The decay of {run.scheduler.name} ends {after_steps(run.shape.decay_end, run.shape)}"
    if run.planned is not None and run.planned >= run.updates:
        yield Finding(
            CODE,
            {"factor": measured(run.shape.least_decay_end / run.steps)},
            f"{decay}, but the run steps it only {counted(run.steps, 'time')}.",
            _REASON,
            f"Give the scheduler a length of {run.steps:,.0f}.",
        )
    elif run.has_ended:
        yield (
            f"{decay}, and the run stepped it {counted(run.steps, 'time')}. If it was not "
            f"meant to stop early, the schedule is too long. Pass {option('steps')} to have that "
            "judged."
        )


def _candidates(
    deviation: Deviation,
    rate_for: Callable[[float], Rate],
    estimate: float,
    is_warmup_stretched: Callable[[float], bool],
    prior: float = 0,
) -> Proposals:
    def finding(factor: float) -> Finding:
        is_stretched = is_warmup_stretched(factor) if deviation.intended.warmup else None
        return too_slow(deviation.observation, factor, is_stretched)

    first_top, last_top = deviation.rows.peak_rows
    held = [Alternative("mismatch", {}, "a schedule that holds its peak")]
    look_alikes = tuple(held if first_top < last_top == len(deviation.rows) - 1 else [])
    return speeds.with_round_factors(deviation, rate_for, estimate, finding, prior, look_alikes)


def _all_too_long(deviation: Deviation) -> Proposals:
    """Every length counts batches, or the log's steps do."""
    curve = speeds.inverted(speeds.at_speed(deviation.intended.rate))
    estimate = deviation.best_number(curve, speeds.FACTORS)
    yield from _candidates(deviation, partial(filled_in, curve), estimate, lambda _: True)


def _decay_too_long(deviation: Deviation) -> Proposals:
    """The warmup is right, but the scheduler was told of a longer run."""
    intended = deviation.intended
    if intended.warmup and intended.steps:
        for lay_out in (speeds.with_decay_for_length, speeds.with_turns_for_length):
            curve = lay_out(intended.rate, intended)
            estimate = deviation.best_number(curve, speeds.FACTORS)
            yield from _candidates(deviation, partial(filled_in, curve), estimate, lambda _: False)


def _laid_out_for_a_longer_run(deviation: Deviation) -> Proposals:
    """The scheduler was told another length, and some of its phases are shares of that."""
    intended = deviation.intended

    def rate_for(factor: float) -> Rate:
        return intended.with_length(factor).rate

    def is_stretched(factor: float) -> bool:
        return intended.with_length(factor).warmup > intended.warmup

    if speeds.has_phases_in_shares(intended):
        estimate = deviation.best_number(speeds.one_by_one(rate_for), speeds.FEW_FACTORS, rounds=3)
        prior = tuning.LESS_USUAL_FAULT / 2
        yield from _candidates(deviation, rate_for, estimate, is_stretched, prior)


def from_rates(column: RateColumn) -> Remarks:
    length = column.length
    if not length.is_stated or foreseen_scheduler(column.observation):
        return
    end = _end_of_preset(column) or _end_of_barely_begun_cosine(column)
    if end and end > tuning.SPARE_LENGTH * length.steps:
        evidence = f"The decay would end near update {end:.0f}, and the run at {length.steps}."
        yield with_evidence(too_slow(column.observation, end / length.steps, None), evidence)


def _end_of_preset(column: RateColumn) -> float | None:
    rows, fit = column.rows, column.preset and column.preset.fit
    if (
        not fit
        or fit.preset not in speeds.ENDING_WITH_RUN
        or fit.decay_end is None
        or fit.rises_again
    ):
        return None
    if rows.rates[-1] >= (1 - tuning.NEGLIGIBLE) * rows.top:
        return None
    end: float = fit.decay_end
    floor = fit.curve(fit.decay_end) / (fit.curve.peak or 1)
    if fit.preset == "linear" and _HIGH_FLOOR < floor < 1:
        end += (end - fit.warmup) * floor / (1 - floor)  # where the line would reach 0
    return end


def _end_of_barely_begun_cosine(column: RateColumn) -> float | None:
    """A finished run whose rate falls as the square of the time, too little to fit a preset to."""
    rows = column.rows[int(column.rows.rates.argmax()) :]
    moves = patterns.changes(rows)
    if not column.observation.is_over or len(moves) < _FEWEST_FALLS:
        return None
    times, falls = rows.steps[moves] - rows.steps[0], 1 - rows.rates[moves] / rows.top
    if (np.diff(falls) <= 0).any() or not 0 < falls[-1] < 1 - _HIGH_FLOOR:
        return None
    # Halfway, a line has made half of its fall and a cosine a quarter: more, if it began earlier.
    if not 1 / 5 < np.interp(times[-1] / 2, times, falls) / falls[-1] < 2 / 5:
        return None
    return float(rows.steps[0] + math.pi * times[-1] / math.acos(1 - 2 * falls[-1]))


def blind_spot(observation: Observation) -> str | None:
    is_open = observation.intended is None and observation.length is None
    return "a schedule that is too long for the run, whose length is not known" if is_open else None


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    from_facts=from_facts,
    against_schedule=(_all_too_long, _decay_too_long, _laid_out_for_a_longer_run),
    from_rates=from_rates,
    blind_spot=blind_spot,
    alternative="a schedule {factor:g} times too long",
)
