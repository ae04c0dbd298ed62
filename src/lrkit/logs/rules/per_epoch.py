"""A schedule that counts updates is stepped once an epoch.

`scheduler.step()` stands outside the loop over the batches, or Lightning steps it, which by default
it does once an epoch. The run then sees only the start of its curve. A decay that is sized in
epochs is no fault.

Example: `OneCycleLR(total_steps=10_000)` is returned from `configure_optimizers` with no interval.
After 10 epochs it has made 10 steps.

Fix: step once after each `optimizer.step()`. In Lightning, return the scheduler with
`"interval": "step"`.
"""

import math

import numpy as np

from lrkit.logs.findings import STEP_ONCE, Finding, measured
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import digits, roundest, roundings
from lrkit.logs.fitting.rows import Grade, Rate, Rows
from lrkit.logs.live import Stepping
from lrkit.logs.log import Floats
from lrkit.logs.observation import Observation
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.rules.too_slow import too_slow
from lrkit.logs.views import speeds
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import Cause, Deviation, OpenCurve, Proposals, filled_in
from lrkit.logs.views.schedulers import (
    SchedulerRun,
    after_steps,
    foreseen_scheduler,
    is_about,
    own_schedulers,
    run_to_measure,
)

CODE = "per-epoch"


# Nobody warms up for this many epochs, or plans a decay over that many: such lengths count updates.
MOST_WARMUP_EPOCHS, MOST_EPOCHS = 50, 1000
_BEYOND_DOUBT = 10  # times MOST_EPOCHS: enough to accuse a run that is still going on
# Stairs this short, if the rows do not show them, are more likely accumulation steps than epochs.
LONGEST_ACCUMULATION = 8
_EPOCH_ROOM = 0.03
_ROUNDING_STAIR = 3  # rounding errors; a stair that rounding makes is two of them high

_REASON = "Usually scheduler.step() is called once an epoch, which is Lightning's default."
_FIX = f'{STEP_ONCE}; in Lightning, return the scheduler with "interval": "step".'


def _finding(epoch: int, keeps_pace: bool = False) -> Finding:
    how = "catches up with the schedule" if keeps_pace else "moves one step along the schedule"
    evidence = f"The rate {how} only once in {epoch} updates."
    return Finding(CODE, {"steps_per_epoch": epoch}, evidence, _REASON, _FIX)


def from_facts(observation: Observation) -> Remarks:
    def finding(scheduler: Stepping, epoch: float | None, phase: str, end: float) -> Finding:
        often = "once an epoch" if epoch is None else f"once in {epoch:g} updates"
        evidence = (
            f"{scheduler.name} is stepped {often}, but it is sized in updates: its {phase} ends "
            f"{after_steps(end, scheduler.shape)}."
        )
        return Finding(CODE, {"steps_per_epoch": epoch}, evidence, _REASON, _FIX)

    live, own = observation.live, own_schedulers(observation)
    if run := run_to_measure(observation):
        if run.pace <= 1 / 2 and (phase := _phase_in_updates(run)):
            yield finding(run.scheduler, measured(1 / run.pace), *phase)
    elif live and observation.length and len(own) == 1 and own[0].is_per_epoch:
        # No epoch has ended yet, but only an epoch of one or two updates would suit this length.
        shape, left = own[0].shape, observation.length - live.start
        is_long = 2 * shape.least_decay_end >= left
        if own[0].is_foreseen and shape.decay_end and is_long and own[0].calls <= 1:
            yield finding(own[0], None, "decay", shape.decay_end)


def _phase_in_updates(run: SchedulerRun) -> tuple[str, float] | None:
    """The phase, with its end, that shows a scheduler to be sized in updates."""
    shape = run.shape
    end, far = shape.least_decay_end, tuning.SPARE_LENGTH * run.steps
    if shape.decay_end is not None and end > far:
        if run.planned:
            counts_updates = end >= run.planned / 2 or end > _BEYOND_DOUBT * MOST_EPOCHS
        elif run.has_ended:  # it may have been stopped early, so only the very number counts
            counts_updates = is_about(end, run.updates) or end > MOST_EPOCHS
        else:
            counts_updates = end > _BEYOND_DOUBT * MOST_EPOCHS
        if counts_updates:
            return "decay", shape.decay_end
    is_settled = run.planned or run.has_ended
    if shape.warmup_end >= max(far, MOST_WARMUP_EPOCHS * (1 if is_settled else _BEYOND_DOUBT)):
        return "warmup", shape.warmup_end
    return None


def _stepped_per_epoch(deviation: Deviation) -> Proposals:
    """The curve moves on by one update in each epoch."""
    rate = deviation.intended.rate
    yield from _epochs(deviation, lambda epoch, updates: rate(updates // epoch))
    # Noam's formula, for one, counts its steps from 1, or takes step 0 for step 1.
    yield from _epochs(deviation, lambda epoch, updates: rate(updates // epoch + 1))
    if deviation.intended.warmup and deviation.rows.rates[0]:
        yield from _epochs(deviation, lambda epoch, updates: rate(np.maximum(updates // epoch, 1)))


def _read_per_epoch(deviation: Deviation) -> Proposals:
    """The curve keeps its speed, but the optimizer is given its rate only once an epoch."""
    rows, rate = deviation.rows, deviation.intended.rate
    if rows.sample.far(rate).any() and (np.diff(rows.rates) == 0).any():
        yield from _epochs(deviation, lambda epoch, updates: rate(updates // epoch * epoch), True)


def _epochs(deviation: Deviation, curve: OpenCurve, keeps_pace: bool = False) -> Proposals:
    rows, logged = deviation.rows, round(deviation.observation.epoch or 0)
    moves = patterns.changes(rows)
    if not len(moves):
        return
    guesses = [
        deviation.best_number(curve, np.geomspace(2, max(rows.last, 3), 200), rounds=3),
        rows.steps[moves[-1] - 1] / len(moves),
        rows.steps[moves[0] - 1],
        rows.steps[moves[-1] - 1] / (len(moves) + 1),
        logged,
    ]
    around = [_lengths_around(guess, rows.interval) for guess in guesses]
    grid = np.unique(np.rint([*np.concatenate(around), *guesses]).clip(2))
    best = round(deviation.best_number(curve, grid, rows.sample, rounds=3))
    for epoch in {*range(best - 2, best + 3), *map(round, roundings(best, 3)), logged}:
        if epoch < 2:
            continue
        rate, finding = filled_in(curve, epoch), _finding(epoch, keeps_pace)
        if epoch == logged:
            yield Proposal(Cause(finding), rate, tuning.LESS_USUAL_FAULT)
            continue
        cause = Cause(finding)
        if epoch <= min(LONGEST_ACCUMULATION, rows.interval) and not keeps_pace:
            slow = too_slow(
                deviation.observation, epoch, True if deviation.intended.warmup else None
            )
            cause = Cause(
                slow,
                relatives=((finding.as_alternative(RULE.alternative), rate),),
                look_alikes=deviation.other_warmups,
            )
        # Of lengths that fit equally well, the roundest wins, and then the nearest.
        cost = tuning.OCCASIONAL_FAULT + speeds.TIE * digits(epoch) + abs(epoch - best) / best
        if keeps_pace:
            cost += tuning.SURPRISE  # with a free length of the epoch, this can move any drop
        yield Proposal(cause, rate, cost)


def _lengths_around(guess: float, interval: float) -> Floats:
    """A guess from the rows may be short by their distance, and a little off either way."""
    room = _EPOCH_ROOM * guess + 2
    return np.linspace(guess - room, guess + room + min(interval, guess), 80)


def from_rates(column: RateColumn) -> Remarks:
    """Stairs of one epoch each, on a curve that makes sense only if it counts updates."""
    if foreseen_scheduler(column.observation):
        return
    rows, length = column.rows, column.length
    moves = patterns.changes(rows)
    epoch = patterns.period(rows, moves, length.epoch)
    if len(moves) == 1:
        epoch = roundest(*rows.steps[moves[0] - 1 : moves[0] + 1] + rows.offsets[0])
    if not epoch or epoch < 2 * rows.interval or len(moves) < rows.last // epoch - 1:
        return
    if (
        moves[0] < 2
        or _ROUNDING_STAIR * rows.rounding[moves[0]] > np.abs(np.diff(rows.rates)).max()
    ):
        return  # rounding makes stairs of any slope
    if rows.rates[-1] == rows.top:
        is_too_slow = _is_endless_warmup(rows, epoch, length)
    else:
        is_too_slow = len(moves) > 1 and _is_endless_decay(rows, epoch, length)
    if is_too_slow:
        yield _finding(epoch)


def _is_endless_warmup(rows: Rows, epoch: int, length: RunLength) -> bool:
    """Whether the rate still rises, and has wasted an epoch at 0 or has no time left to fall."""
    moves = patterns.changes(rows)
    if (np.diff(rows.rates) < 0).any():
        return False
    is_run_over = length.is_stated and rows.last + epoch > length.steps
    starts_at_0 = rows.rates[0] == 0 and (
        rows.rounding[0] < tuning.IDLE_FLOOR * rows.rates[moves[0]] or len(moves) > tuning.FEW_DROPS
    )
    return bool(starts_at_0 or (is_run_over and len(moves) > 1))


def _is_endless_decay(rows: Rows, epoch: int, length: RunLength) -> bool:
    """Whether the stairs follow a cosine or a line that would last as many epochs as updates."""
    top, left = rows.top, rows.rates[-1] / rows.top
    for offset in rows.offsets:
        passed = (rows.last + offset) // epoch
        if not passed or not 0 < left < 1:
            continue
        by_cosine = math.pi * passed / math.acos(2 * left - 1)
        by_line = passed / (1 - left)

        def follows(rate: Rate, offset: float = offset) -> bool:
            per_epoch = rows.aligned(offset).match(lambda u: rate(u // epoch), Grade.EXACT)
            return per_epoch is not None

        def cosine(epochs: Floats, end: float = by_cosine) -> Floats:
            return np.asarray(top * (1 + np.cos(np.pi * epochs / end)) / 2)

        def line(epochs: Floats, end: float = by_line) -> Floats:
            return np.asarray(top * (1 - epochs / end))

        def geometric(epochs: Floats, passed: float = passed) -> Floats:
            return np.asarray(top * left ** (epochs / passed))

        # A factor such as 0.999 per epoch is often meant, and a line may look the same at first.
        if follows(geometric) and not _is_the_run(by_line, length):
            return False
        for curve, end in (cosine, by_cosine), (line, by_line):
            is_endless = end > max(MOST_EPOCHS, rows.last / tuning.SPARE_LENGTH)
            if (is_endless or _is_the_run(end, length)) and follows(curve):
                return True
    return False


def _is_the_run(epochs: float, length: RunLength) -> bool:
    """Whether a length in epochs is the number of updates that the log states for the run."""
    return length.is_stated and math.isclose(epochs, length.steps, rel_tol=tuning.NEGLIGIBLE)


RULE: Rule = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    from_facts=from_facts,
    against_schedule=(_stepped_per_epoch, _read_per_epoch),
    from_rates=from_rates,
    alternative="one step for each epoch of {steps_per_epoch} updates",
)
