"""The schedule began again in the middle of the run.

The run was resumed without the scheduler's state, or the script built the scheduler a second time.
The new schedule may be laid out for what is left of the run. With no schedule to compare with,
regular cycles are taken as meant, but not new schedulers that are each stepped only once.

Example: a job is resumed from a checkpoint that was saved with `save_only_model=True`, and warms up
again at update 4,000.

Fix: save `scheduler.state_dict()` with the checkpoint, and load it when you resume.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lrkit.logs.findings import Finding, counted, listed
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import digits
from lrkit.logs.fitting.rows import Rate, Rows
from lrkit.logs.intended import IntendedCurve
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views import peaks, speeds
from lrkit.logs.views.deviation import Cause, Deviation, Proposals
from lrkit.logs.views.schedulers import foreseen_scheduler, own_schedulers

CODE = "restarted"


# These bound the time that a search takes.
_MOST_RESTARTS = 50
_MOST_NEW_LENGTHS = 3
_PLACES_PER_ROUND = 300

_FEWEST_REBUILDS = 3
_ROWS_AFTER_RESTART = 6
_EARLIEST_RESUME = 100  # runs are seldom saved and resumed before this update
_SHORTEST_RISE = 30  # a rate that rises to its peak in fewer updates has jumped
_ABOUT_AS_WELL = 1.2  # times the error of the best place: among such places the roundest wins


def _finding(places: Sequence[int], observation: Observation) -> Finding:
    reason = (
        "Usually the run was resumed without the scheduler's state, as from a checkpoint of the "
        "weights alone (save_only_model=True)."
    )
    fix = "Save scheduler.state_dict() with the checkpoint, and load it when you resume."
    if observation.live and places[0] > observation.rows.steps[0] + 1:
        reason = "One process made these updates, so its scheduler has cycles, or was built again."
        fix = "Build one scheduler for the whole run, with the cycles that are meant."
    evidence = f"The schedule starts again from its beginning at update {listed(places)}."
    return Finding(CODE, {"at_step": places[0]}, evidence, reason, fix)


def from_facts(observation: Observation) -> Remarks:
    """Schedulers that follow each other, and none of which gets past its first step."""
    own = own_schedulers(observation)
    cut_short = [e for e in own[:-1] if e.calls == 1 and (e.shape.decay_end or e.metric_mode)]
    places = sorted({each.moves[0][0] for each in cut_short})
    if observation.live and len(places) >= _FEWEST_REBUILDS:
        yield Finding(
            CODE,
            {"at_step": observation.live.start + places[0]},
            f"{cut_short[0].name} was built {counted(len(own), 'time')}, and each was replaced "
            "after its first step.",
            "The script builds the scheduler inside its loop.",
            "Build it once, before the loop.",
        )


def _restarted(deviation: Deviation) -> Proposals:
    """The clock goes back to 0, once or more. The new schedule may be fitted to what is left."""
    rows, intended = deviation.rows, deviation.intended
    scheduler = foreseen_scheduler(deviation.observation)
    if scheduler and scheduler.shape.rises_again and deviation.observation.intended is None:
        return  # the scheduler was built to do this
    if deviation.peak_is_open:
        fixed, growing = next(peaks.peak_parts(intended))
        scale = peaks.peak_factors(rows[:_ROWS_AFTER_RESTART], fixed, growing)[0] or 1.0
        size = abs(scale)
        rows = replace(
            rows, rates=rows.rates / scale, slack=rows.slack / size, rounding=rows.rounding / size
        )
    # A later try leaves room for a few skipped updates, but not for the jump of a restart.
    slopes = np.minimum(patterns.slopes(rows), rows.top / max(intended.warmup, _SHORTEST_RISE))
    room = tuning.NEGLIGIBLE * rows.top + tuning.MOST_DRIFT * slopes
    loose = replace(rows, slack=rows.slack + room)
    strict = [(reading, False) for reading in rows.readings]
    for trial, is_refitted in [*strict, (loose, False), (loose, True)]:
        places = _restarts(trial, intended, is_refitted)
        if not places or places[0] <= 1:
            continue
        cost = tuning.LESS_USUAL_FAULT + tuning.OCCASIONAL_FAULT * len(places)
        if is_refitted:
            cost += tuning.SURPRISE
        if places[0] < rows.steps[0] < _EARLIEST_RESUME or places[0] <= tuning.EARLY_SKIPS:
            cost += tuning.ALTERNATIVE_MARGIN  # skipped updates are the likelier reason
        rate = _restarting(intended, places, is_refitted)
        yield Proposal(Cause(_finding(places, deviation.observation)), rate, cost)
        if trial is not loose:
            return


def _restarts(rows: Rows, intended: IntendedCurve, is_refitted: bool) -> list[int]:
    """Follow the log, and wherever it leaves the curve find the restart that explains it."""
    misses = {offset: rows.first_miss(intended.rate, offset) for offset in rows.offsets}
    offset = max(misses, key=lambda offset: misses[offset] or 0)
    row, places = misses[offset], [0]
    while row is not None and len(places) <= (_MOST_NEW_LENGTHS if is_refitted else _MOST_RESTARTS):
        earliest = max(_earliest_restart(rows, row, offset), places[-1] + 1)
        latest = rows.steps[row] + offset
        rate = _for_the_rest(intended, latest) if is_refitted else intended.rate
        place = _best_restart(rows[row:], rate, offset, earliest)
        if place is None:
            return []
        places.append(place)
        row = rows.first_miss(_restarting(intended, places[1:], is_refitted), offset, row + 1)
    return places[1:] if row is None else []


def _earliest_restart(rows: Rows, miss: int, offset: float) -> float:
    """The first rows after a restart may lie on the old curve by chance, so it can precede them."""
    rates = rows.rates
    if miss > 1 and 0 < rates[miss - 2] == rates[miss - 1] < rates[miss]:
        # If the rate was flat and then jumped up, the restart lies after the last flat row.
        return float(rows.steps[miss - 1] + offset + 1)
    return float(rows.steps[miss - 3] + offset) if miss > 2 else 0


def _best_restart(rest: Rows, rate: Rate, offset: float, low: float) -> int | None:
    """The update from `low` on at which `rate` must start, to give the first of these rows."""
    ahead, high = rest[:_ROWS_AFTER_RESTART], rest.steps[0] + offset
    if high < low:
        return None
    while True:
        places = np.unique(np.linspace(low, high, _PLACES_PER_ROUND).round())
        predicted = rate(np.maximum(ahead.steps + offset - places[:, None], 0))
        errors = (np.abs(predicted - ahead.rates) / ahead.slack).max(axis=1)
        best = int(errors.argmin())
        if high - low < _PLACES_PER_ROUND:
            break
        low, high = places[max(best - 1, 0)], places[min(best + 1, len(places) - 1)]
    fitting, errors = places[errors <= 1], errors[errors <= 1]
    if not len(fitting):
        return None
    # Later rows may pin it down, unless another restart comes first.
    later = rest.sample
    predicted = rate(np.maximum(later.steps + offset - fitting[:, None], 0))
    misses = (np.abs(predicted - later.rates) > later.slack).sum(axis=1)
    is_worse = errors > _ABOUT_AS_WELL * errors.min() + 1e-6
    ranks = zip(misses.tolist(), is_worse.tolist(), map(digits, fitting), fitting, strict=True)
    return int(min(ranks)[-1])


def _for_the_rest(intended: IntendedCurve, place: float) -> Rate:
    """The schedule, laid out for what is left of the run after `place`."""
    if not intended.steps:
        return intended.rate
    return intended.with_length(max(1 - place / intended.steps, 0)).rate


def _restarting(intended: IntendedCurve, places: list[int], is_refitted: bool) -> Rate:
    def from_place(place: int) -> Rate:
        rate = _for_the_rest(intended, place) if is_refitted else intended.rate
        return lambda updates: rate(updates - place)

    return speeds.one_after_another([intended.rate, *map(from_place, places)], places)


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    from_facts=from_facts,
    against_schedule=(_restarted,),
    alternative="a restart at update {at_step}",
    explains_a_rise=True,
)
