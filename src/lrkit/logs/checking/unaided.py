"""What looks wrong in a log when nobody says what was meant."""

import numpy as np

from lrkit.logs.checking import findings
from lrkit.logs.checking.causes import rebound, restarted
from lrkit.logs.checking.compare import Verdict
from lrkit.logs.checking.findings import Finding
from lrkit.logs.checking.intent import Intent
from lrkit.logs.checking.judge import Judge
from lrkit.logs.identifying.answer import Answer
from lrkit.logs.identifying.identify import preset_of, unsettled
from lrkit.logs.identifying.jumps import first_climb
from lrkit.logs.identifying.snapping import Length
from lrkit.logs.roundness import roundest
from lrkit.logs.rows import Rows
from lrkit.schedule.frame import Timeline

# A run may well go on a little after its decay, or stop a little before its end.
_SPARE = 1.25


def unaided(rows: Rows, length: Length, epoch: float | None) -> Verdict:
    if not rows.top and rows.last > 1 and rows.slack.max() < 1e-6:
        return Verdict([findings.stuck(0.0)])
    if finding := _idle_epoch(rows, epoch):
        return Verdict([finding])
    if answer := preset_of(rows, length):
        finding = _wrong_length(rows, answer, length)
        notes = [f"The log follows {answer.schedule!r} over {answer.steps} steps."]
        if answer.match and answer.match.skipped:  # a guess, since other numbers may fit as well
            notes.append("It lags a little behind that, as when fp16 training skips updates.")
        if np.ptp(rows.rates) == 0 and len(rows) > 1:
            notes.append("The rate never changes. If it should, the scheduler is stuck.")
        return Verdict([finding] if finding else [], [*notes, *unsettled(answer, rows, length)])
    if (valley := first_climb(rows)) is None:
        return Verdict(notes=["No preset fits the log. `lrkit identify` traces it with knots."])
    if finding := _climb(rows, valley):
        return Verdict([finding])
    return Verdict(notes=[f"The rate falls, and rises again after step {rows.steps[valley]:.12g}."])


def _idle_epoch(rows: Rows, epoch: float | None) -> Finding | None:
    """A warmup in equal stairs whose first is at 0. Nobody means to waste an epoch."""
    moves = np.flatnonzero(np.diff(rows.rates)) + 1
    if not len(moves) or moves[0] < 2 or rows.rates[0]:
        return None
    lengths = np.diff(rows.steps[moves], prepend=0)
    is_rounding = rows.rates[moves[0]] < 3 * rows.slack[moves[0]]
    if is_rounding or np.ptp(lengths) > 2 * rows.interval or lengths.min() < 2 * rows.interval:
        return None
    if epoch is None or abs(epoch - lengths.mean()) > rows.interval:
        before, after = rows.steps[moves[-1] - 1 : moves[-1] + 1] + rows.offsets[0]
        epoch = roundest(before / len(moves), after / len(moves))
    return findings.per_epoch(round(epoch))


def _wrong_length(rows: Rows, answer: Answer, length: Length) -> Finding | None:
    args = answer.schedule.to_dict()
    if args["type"] not in ("linear", "cosine", "wsd", "polynomial", "one_cycle"):
        return None
    floor = answer.curve(answer.steps) / (answer.curve.peak or 1)
    if rows.last > _SPARE * answer.steps and floor < 1e-3:
        evidence = f"The rate is all but 0 from update {answer.steps} on, while training goes on."
        return findings.adding(findings.too_fast(length.steps / answer.steps), evidence)
    steps = answer.steps
    if args["type"] == "linear" and 0.5 < floor < 1:
        steps += (steps - args.get("warmup", 0)) * floor / (1 - floor)
    if length.stated and steps > _SPARE * length.steps and rows.rates[-1] < 0.99 * rows.top:
        evidence = f"The decay would end at update {steps:.0f}, and the run at {length.steps}."
        return findings.adding(findings.too_slow(steps / length.steps, None), evidence)
    return None


def _climb(rows: Rows, valley: int) -> Finding | None:
    """Take the schedule from the rows before the valley, and see what explains the rest."""
    head = rows[: max(valley, 1)]
    answer = preset_of(head, Length.of(head, None))
    if answer is None:
        return None
    judge = Judge(rows, Intent(answer.schedule, Timeline.of(steps=answer.steps)))
    cause = next(filter(None, [*rebound(judge), *restarted(judge)]), None)
    return cause.finding if cause else None
