"""What looks wrong in a log when nobody says what was meant."""

import math

import numpy as np

from lrkit.logs.compare import Verdict
from lrkit.logs.faults import levels, resumes
from lrkit.logs.faults import words as findings
from lrkit.logs.faults.case import Case, is_noticeable
from lrkit.logs.faults.search import causes
from lrkit.logs.findings import Finding
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.roundness import roundest
from lrkit.logs.fitting.rows import Grade, Rate, Rows
from lrkit.logs.identify import unsettled
from lrkit.logs.intended import Intended
from lrkit.logs.log import Floats
from lrkit.logs.presets.fit import Fit, RunLength
from lrkit.logs.presets.search import Found, preset_of
from lrkit.schedule.timeline import Timeline

# The presets whose decay is meant to end with the run.
_ENDING_WITH_RUN = ("linear", "cosine", "wsd", "polynomial", "one_cycle")
_FEWEST_ROWS = 3  # one or two rows at 0 prove nothing
_FINEST_USUAL_ROUNDING = 1e-6  # a 0 that is rounded more coarsely may be a real, small rate
_ROUNDING_STAIR = 3  # rounding errors; a stair that rounding makes is two of them high
_ROUNDING_ERROR = 1e-9  # of floats, as a share
_HIGH_FLOOR = 0.5  # of the peak; a line that stops above this was more likely cut short
_HALF_WAVES = 3  # down, up and down again: from here on, waves look like cycles


def unaided(
    rows: Rows, length: RunLength, found: Found | None, peak: float | None, unit: str = "step"
) -> Verdict:
    """The faults that need no schedule to be seen.

    Args:
        rows: What was logged.
        length: How long the run seems to be.
        found: The preset that the rows follow, if any.
        peak: The peak that was meant, if that much is known.
        unit: What the positions count, for the notes.
    """
    spikes = patterns.spikes(rows)
    spikes[0] = spikes[0] and rows.rates[0] > rows.rates[1]  # a low first row is a warmup
    rows = rows[~spikes] if spikes.any() else rows
    if not rows.top and rows.last > 1 and rows.slack.max() < _FINEST_USUAL_ROUNDING:
        return Verdict([findings.stuck(0.0)])
    finding = _per_epoch(rows, length)
    if found is None:
        finding = finding or _after_first_valley(rows)
    else:
        finding = finding or _swinging(rows, found.fit) or _wrong_length(rows, found.fit, length)
    finding = finding or at_zero(rows)
    wrong_peak = _wrong_peak(rows, found, peak) if peak else None
    notes = _notes(rows, length, found, unit)
    return Verdict([each for each in (finding, wrong_peak) if each], notes)


def _notes(rows: Rows, length: RunLength, found: Found | None, unit: str) -> list[str]:
    if found is None:
        if (valley := patterns.first_valley(rows)) is None:
            return ["No preset fits the log. `lrkit identify` shows what comes closest."]
        return [f"The rate falls, and rises again after {unit} {rows.steps[valley]:.12g}."]
    notes = [f"The log follows {found.fit.schedule!r} over {found.fit.steps} {unit}s."]
    if found.match.skipped:  # this is no finding, since other numbers may fit as well
        notes.append("It lags a little behind that, as when fp16 training skips updates.")
    if found.odd_steps:
        notes.append(findings.odd_rows_note(found.odd_steps))
    if np.ptp(rows.rates) == 0 and len(rows) > 1:
        notes.append(
            "The rate never changes. Unless that is meant, or a plateau rule has yet to act, the "
            "scheduler is stuck."
        )
    return [*notes, *unsettled(found.fit, rows, length)]


def at_zero(rows: Rows, intended: Intended | None = None) -> Finding | None:
    """A run that goes on long after its rate has reached 0 for good."""
    live = np.flatnonzero(rows.rates)
    if not len(live) or len(rows) - 1 - live[-1] < _FEWEST_ROWS:
        return None
    idle = rows[live[-1] + 1 :]
    if intended is not None:
        idle = idle[idle.predicted(intended.rate, 0) == 0]
    elif idle.rounding.max() > tuning.IDLE_FLOOR * rows.top:
        return None  # a low rate may only print as 0
    elif rows.rates[live[-1]] <= 2 * idle.rounding.max():
        return None  # it has faded below the last digit
    if len(idle) < _FEWEST_ROWS or idle.last - idle.steps[0] <= tuning.IDLE_SHARE * rows.last:
        return None
    before = rows.steps[rows.steps.searchsorted(idle.steps[0]) - 1]
    return findings.at_zero(roundest(before, idle.steps[0]), rows.last)


def _per_epoch(rows: Rows, length: RunLength) -> Finding | None:
    """Stairs of one epoch each, on a curve that makes sense only if it counts updates."""
    moves = patterns.changes(rows)
    epoch = patterns.period(rows, moves, length.epoch)
    if len(moves) == 1:
        epoch = roundest(*rows.steps[moves[0] - 1 : moves[0] + 1] + rows.offsets[0])
    if not epoch or epoch < 2 * rows.interval or len(moves) < rows.last // epoch - 1:
        return None
    if (
        moves[0] < 2
        or _ROUNDING_STAIR * rows.rounding[moves[0]] > np.abs(np.diff(rows.rates)).max()
    ):
        return None  # rounding makes stairs of any slope
    if rows.rates[-1] == rows.top:
        is_too_slow = _is_endless_warmup(rows, epoch, length)
    else:
        is_too_slow = len(moves) > 1 and _is_endless_decay(rows, epoch, length)
    return findings.per_epoch(epoch) if is_too_slow else None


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
            is_endless = end > max(1000, rows.last / tuning.SPARE_LENGTH)
            if (is_endless or _is_the_run(end, length)) and follows(curve):
                return True
    return False


def _is_the_run(epochs: float, length: RunLength) -> bool:
    """Whether a length in epochs is the number of updates that the log states for the run."""
    return length.is_stated and math.isclose(epochs, length.steps, rel_tol=tuning.NEGLIGIBLE)


def _swinging(rows: Rows, fit: Fit) -> Finding | None:
    if not fit.swings or fit.decay_end is None:
        return None
    if not fit.warmup and rows.last + rows.interval >= _HALF_WAVES * fit.decay_end:
        return None  # even waves with no warmup may well be meant as cycles
    if fit.warmup and abs(fit.curve(int(fit.warmup)) / (fit.curve.peak or 1) - 1) > _ROUNDING_ERROR:
        return findings.early_phase(round(fit.warmup), fit.decay_end)
    return findings.rebound(fit.decay_end)


def _wrong_length(rows: Rows, fit: Fit, length: RunLength) -> Finding | None:
    """A warmup or a decay that ends far from the end of the run."""
    is_over = length.is_stated and rows.last + 2 * rows.interval >= length.steps
    if is_over and fit.preset == "constant" and rows.rates[0] < rows.top / 2:
        # Its length is not settled, unless it is long enough to rule out a warmup that just ends.
        is_rising = fit.warmup > tuning.SPARE_LENGTH * length.steps
        return findings.long_warmup(fit.warmup, length.steps) if is_rising else None
    if fit.preset not in _ENDING_WITH_RUN or fit.decay_end is None or fit.swings:
        return None
    end: float = fit.decay_end
    floor = fit.curve(fit.decay_end) / (fit.curve.peak or 1)
    is_idle = floor + rows.rounding[-1] / rows.top < tuning.IDLE_FLOOR or not rows.rates[-1]
    if rows.last > tuning.SPARE_LENGTH * end and floor < tuning.IDLE_FLOOR and is_idle:
        evidence = f"The rate is all but 0 from update {end} on, while training goes on."
        return findings.with_evidence(findings.too_fast(length.steps / end), evidence)
    if fit.preset == "linear" and _HIGH_FLOOR < floor < 1:
        end += (end - fit.warmup) * floor / (1 - floor)  # where the line would reach 0
    has_fallen = rows.rates[-1] < (1 - tuning.NEGLIGIBLE) * rows.top
    if length.is_stated and end > tuning.SPARE_LENGTH * length.steps and has_fallen:
        evidence = f"The decay would end at update {end:.0f}, and the run at {length.steps}."
        return findings.with_evidence(findings.too_slow(end / length.steps, None), evidence)
    return None


def _after_first_valley(rows: Rows) -> Finding | None:
    """Take the schedule from the rows before the rate rises again, and explain the rest."""
    if (valley := patterns.first_valley(rows)) is None:
        return None
    head = rows[: max(valley, 1)]
    found = preset_of(head, RunLength.of(head))
    if found is None:
        return None
    intended = Intended(found.fit.schedule, Timeline.of(steps=found.fit.steps))
    faults = [levels.rebound, resumes.restarted, resumes.length_changed]
    explanations = causes(Case(rows, intended), faults=faults)
    return explanations[0].claim.finding if explanations else None


def _wrong_peak(rows: Rows, found: Found | None, peak: float) -> Finding | None:
    """A rate above the peak that was meant, or a whole curve that stays below it."""
    first_top, last_top = rows.summit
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
        return findings.wrong_peak(logged / peak, peak)
    return None
