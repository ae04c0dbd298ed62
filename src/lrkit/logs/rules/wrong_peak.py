"""The rate is a multiple of the one that was meant.

The script scales it by the number of processes, a checkpoint brings back an old one, or a
`LambdaLR` function returns rates in place of factors. With no stated peak, `run` and `vet` hold a
run to its optimizer's rate, unless the scheduler or the script sets its own, or that rate is 0.5 or
more, as for Noam's formula.

Example: `LambdaLR(optimizer, lambda t: 0.01 * decay(t))` with `lr=0.01` peaks at 0.0001.

Fix: return factors, and set an edited rate after `optimizer.load_state_dict`.
"""

import math
from functools import partial

from lrkit.logs.findings import Finding, listed, rounded
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import digits, roundings
from lrkit.logs.live import LiveRun
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views import peaks
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import (
    Cause,
    Deviation,
    Proposals,
    factor_cost,
    is_noticeable,
    scaled,
)
from lrkit.logs.views.schedulers import foreseen_scheduler, own_schedulers

CODE = "wrong-peak"


FAR_BELOW = 1 / 3  # of the optimizer's rate; a run that comes nearer gets only a note
_FAR_ABOVE = 2  # times the scheduler's own peak
_FEW_UPDATES = 20
_PEAK_DIGITS = 4
_DIVISOR_DIGITS = 2
_SMALLEST_FACTOR = 1e-300  # so that its inverse is finite


def wrong_peak(factor: float, peak: float) -> Finding:
    evidence = f"The rate is {factor:.4g} times the intended one: the peak is {factor * peak:.4g}."
    if math.isclose(factor, peak, rel_tol=0.02):
        reason = "That is the peak squared: a LambdaLR function returns rates, not multipliers."
        fix = "Divide what it returns by the peak."
    else:
        reason = (
            "Usually the script scales the rate by the world size or the batch size, or the "
            "optimizer was given another rate, or a checkpoint brought its old one back."
        )
        if factor < 1:
            reason += " A warmup that hands over before its end leaves a lower rate too."
        fix = "Check the rate that the optimizer is built with, and what changes it afterwards."
    return Finding(CODE, {"factor": rounded(factor)}, evidence, reason, fix)


def judged(factor: float, peak: float, observation: Observation) -> Finding | str:
    """Another peak is only a note where the trainer is known to log or to choose another."""
    conventions = observation.conventions
    trainer = conventions.trainer or "This trainer"
    if conventions.may_replace_peak:
        reason = f"{trainer} may choose its own, whatever its config says"
    elif conventions.logs_mean_rate and factor < 1:
        reason = f"{trainer} logs the mean over its groups, which layer-wise decay lowers"
    else:
        return wrong_peak(factor, peak)
    return f"The logged peak is {factor * peak:.4g}, and not {peak:.4g}. {reason}."


def from_facts(observation: Observation) -> Remarks:
    """With no stated peak, the script's own numbers say which one is meant."""
    live = observation.live
    if live and observation.columns and _stated_peak(observation) is None:
        yield from _brought_by_checkpoint(observation, live)
        yield from _below_base_rate(observation, live)
        yield from _beside_own_peak(observation, live)


def _brought_by_checkpoint(observation: Observation, live: LiveRun) -> Remarks:
    if not (live.rates_before_load and live.rates_after_load and observation.base_rates):
        return
    built, loaded = max(live.rates_before_load), max(live.rates_after_load)
    # A checkpoint with no initial_lr holds a rate that has decayed, and a later edit replaces it.
    if built > 0 and is_noticeable(loaded / built) and loaded == max(observation.base_rates):
        yield Finding(
            CODE,
            {"factor": rounded(loaded / built)},
            f"The optimizer was built with a rate of {built:g}, but a checkpoint replaced it by "
            f"{loaded:g}.",
            "optimizer.load_state_dict() brings back the rates that were saved.",
            "After the load, set each group's lr and initial_lr, and the scheduler's base_lrs. If "
            "the saved rate is meant, build the optimizer with it.",
        )


def _below_base_rate(observation: Observation, live: LiveRun) -> Remarks:
    is_resumed = live.start or live.rates_after_load or any(each.start for each in live.schedulers)
    if is_resumed or not live.peak_rates:
        return  # a resumed run may be past its peak
    base, rows = max(live.peak_rates), observation.rows
    scheduler = foreseen_scheduler(observation)
    future = [max(rates) for _, rates in scheduler.future_rates] if scheduler else []
    highest = max(*(each.top for each in observation.columns.values()), *future, 0)
    may_rise = math.isinf(scheduler.shape.warmup_end) if scheduler else rows.rates[-1] == rows.top
    if may_rise or not 0 < highest < (1 - tuning.NEGLIGIBLE_OF_RATE) * base:
        return
    evidence = f"The optimizer's rate is {base:g}, but the run never gets above {highest:.4g}."
    finding = partial(Finding, CODE, {"factor": rounded(highest / base)}, evidence)
    is_far_below = bool(observation.base_rates) and highest <= FAR_BELOW * base
    # A curve with no peak inside it may be the tail of a run, or a part of a warmup in stairs.
    has_own_top = bool(future) and max(future[0], future[-1]) < highest
    is_squared = bool(future) and math.isclose(highest, base**2, rel_tol=tuning.NEGLIGIBLE_OF_RATE)
    # A script that writes the rate may set its own peak, but none that is gone in a few updates.
    has_collapsed = rows.rates[:_FEW_UPDATES][-1] < tuning.NEGLIGIBLE_OF_RATE * highest
    if is_far_below and not live.overwrites and (has_own_top or is_squared):
        yield finding(
            "Usually a LambdaLR function returns rates, where it should return factors.",
            "Divide what it returns by the optimizer's rate.",
        )
    elif is_far_below and has_collapsed and (live.overwrites or not scheduler):
        yield finding(
            'Usually a warmup does group["lr"] *= factor in each update, which compounds.',
            "Set the rate to the peak times the factor, or warm up inside the scheduler.",
        )
    else:
        yield f"{evidence} Unless that is meant, a factor is too low, or a warmup ends early."


def _beside_own_peak(observation: Observation, live: LiveRun) -> Remarks:
    own = own_schedulers(observation)
    if len(own) != 1 or not (peak := own[0].own_peak):
        return
    tops = [rows.top for rows in observation.columns.values()]
    lowest = min(float(rows.rates[1:].max(initial=0)) for rows in observation.columns.values())
    if lowest > _FAR_ABOVE * peak and observation.rows.rates[0] < lowest:
        yield Finding(
            CODE,
            {"factor": rounded(lowest / peak)},
            f"{own[0].name} was given a peak of {peak:g}, but the rate climbs to {lowest:.4g}.",
            "Its formula is wrong, or other code scales its rates.",
            "Compare the formula with the curve that is meant.",
        )
    if len(set(live.built_rates)) > 1 and len(tops) > 1 and len(set(tops)) == 1:
        yield (
            f"The groups were built with different rates ({listed(live.built_rates)}), but "
            f"{own[0].name} gives them all the same. To keep them apart, give it a peak for each."
        )


def _scaled(deviation: Deviation) -> Proposals:
    peak = deviation.intended.peak
    if deviation.peak_is_open or not peak or not deviation.rows.top:
        return
    for fixed, growing in peaks.peak_parts(deviation.intended):
        estimates = peaks.peak_factors(deviation.search_rows, fixed, growing)
        best = max(estimates[0], _SMALLEST_FACTOR)
        factors = [
            *estimates,
            *roundings(best, _PEAK_DIGITS),
            *(other_peak / peak for other_peak in roundings(best * peak, _PEAK_DIGITS)),
            *(1 / inverse for inverse in roundings(1 / best, _DIVISOR_DIGITS)),
            peak,  # a LambdaLR function that returns rates squares the peak
        ]
        for factor in filter(is_noticeable, dict.fromkeys(factors)):
            cause = Cause(None, factor, look_alikes=deviation.other_warmups)
            yield Proposal(
                cause, peaks.added(fixed, scaled(growing, factor)), _peak_cost(factor, peak)
            )


def _peak_cost(factor: float, peak: float) -> float:
    if factor == peak:
        return 0
    as_another_peak = digits(factor * peak) + tuning.LESS_USUAL_FAULT
    return tuning.LESS_USUAL_FAULT + min(factor_cost(factor), as_another_peak)


def from_rates(column: RateColumn) -> Remarks:
    """A rate above the peak that was meant, or a whole curve that stays below it."""
    if column.observation.intended or not (peak := column.observation.peak):
        return
    rows, found = column.rows, column.preset
    first_top, last_top = rows.peak_rows
    logged = rows.top
    is_settled = first_top < last_top or 0 < first_top < len(rows) - 1 or rows.steps[0] <= 1
    if found is not None:
        fit = found.fit
        is_settled = rows.last > fit.warmup + rows.interval and (
            is_settled or fit.curve.peak == peak
        )
        is_settled = is_settled or rows.steps[0] <= rows.interval <= rows.last - fit.warmup - 1
        if is_settled and fit.curve.peak:
            logged = fit.curve.peak
    is_off = abs(logged - peak) > rows.slack[first_top] and is_noticeable(logged / peak)
    if found is None and logged < peak:  # the peak may lie between two rows
        is_off = logged < (1 - tuning.NEGLIGIBLE_OF_RATE) * peak
    if is_off and (is_settled or rows.top > peak):
        yield judged(logged / peak, peak, column.observation)


def _stated_peak(observation: Observation) -> float | None:
    intended = observation.intended
    return intended.peak if intended and intended.has_peak else observation.peak


def blind_spot(observation: Observation) -> str | None:
    is_open = _stated_peak(observation) is None and not observation.base_rates
    return "a wrong peak" if is_open else None


RULE = Rule(
    CODE,
    __doc__,
    Role.SEPARATE,
    from_facts=from_facts,
    against_schedule=(_scaled,),
    from_rates=from_rates,
    blind_spot=blind_spot,
    alternative="a peak {factor:g} times the intended one",
    keeps_shape=True,
)
