"""What `check` can find, in words: the evidence, the usual reason and the fix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lrkit.errors import option
from lrkit.logs.findings import Alternative, Finding

HARMLESS = frozenset({"lagging"})
NOTHING_TO_COMPARE = (
    "There is no schedule to compare with, so only faults that show by themselves are found."
)

_STEP_ONCE = "Call scheduler.step() once after each optimizer.step()"
_GIVE_LENGTH = "Give the scheduler the number of optimizer updates"
_GPT_SOVITS_RATE = 0.002
_MOST_LISTED = 6


# Faults of speed


def too_fast(factor: float) -> Finding:
    return Finding(
        "too-fast",
        {"factor": _short(factor)},
        f"The schedule runs {factor:.4g} times too fast.",
        "Usually the scheduler steps after every micro-batch, or Accelerate steps it once for "
        "each process.",
        f"{_STEP_ONCE}; under Accelerate, multiply its lengths by the number of processes.",
    )


def too_short(factor: float) -> Finding:
    return Finding(
        "too-fast",
        {"factor": _short(factor)},
        f"The decay ends after {100 / factor:.3g}% of the run.",
        "Usually the scheduler's length counts epochs, or is that of a shorter run.",
        f"{_GIVE_LENGTH} in the whole run.",
    )


def short_epochs(taken: int, true: float) -> Finding:
    return Finding(
        "too-fast",
        {"factor": _short(true / taken), "steps_per_epoch": taken},
        f"The schedule takes an epoch to be {taken} updates, but it has {true:.12g}, so its epochs "
        f"pass {true / taken:.4g} times too fast.",
        "Usually steps_per_epoch was divided by the batch size, although len(loader) already "
        "counts batches.",
        "Give the scheduler steps_per_epoch=len(loader), divided only by the accumulation steps.",
    )


def too_slow(factor: float, warmup_stretched: bool | None) -> Finding:
    """`warmup_stretched` is None for a schedule with no warmup."""
    detail: dict[str, Any] = {"factor": _short(factor)}
    evidence = f"The schedule is {factor:.4g} times too long"
    if warmup_stretched is not None:
        detail["warmup_stretched"] = warmup_stretched
        evidence += ", and so is its warmup" if warmup_stretched else ", though its warmup is right"
    return Finding(
        "too-slow",
        detail,
        f"{evidence}.",
        "Usually its length counts batches, before gradient accumulation or before the data is "
        "split among processes.",
        f"{_GIVE_LENGTH}: batches divided by the accumulation steps and the processes. If it is "
        "the log's steps that count batches, nothing is wrong: "
        f"pass {option('batches_per_update')}.",
    )


def long_warmup(warmup: float, steps: float) -> Finding:
    return Finding(
        "too-slow",
        {"factor": _short(warmup / steps), "warmup_stretched": True},
        f"The warmup lasts {warmup:.12g} updates and the run {steps:.12g}, so the rate never "
        "reaches its peak.",
        "Usually the run was shortened, and the warmup was left as it was.",
        'Shorten the warmup, or write it as a share of the run such as "5%".',
    )


def per_epoch(steps_per_epoch: int, keeps_pace: bool = False) -> Finding:
    how = "catches up with the schedule" if keeps_pace else "moves one step along the schedule"
    return Finding(
        "per-epoch",
        {"steps_per_epoch": steps_per_epoch},
        f"The rate {how} only once in {steps_per_epoch} updates.",
        "Usually the scheduler steps once an epoch, which is Lightning's default.",
        f'{_STEP_ONCE}; in Lightning, return it with "interval": "step".',
    )


def lagging(skipped: Sequence[int]) -> Finding:
    count = "1 step" if len(skipped) == 1 else f"{len(skipped)} steps"
    return Finding(
        "lagging",
        {"skipped": list(skipped)},
        f"The schedule falls {count} behind, near update {listed(sorted(set(skipped)))}.",
        "Usually fp16 training skips an update when its gradients overflow.",
        "This is harmless.",
    )


# Faults of resuming


def restarted(places: Sequence[int]) -> Finding:
    return Finding(
        "restarted",
        {"at_step": places[0]},
        f"The schedule starts again from its beginning at update {listed(places)}.",
        "Usually the run was resumed without the scheduler's state, as from a checkpoint of the "
        "weights alone (save_only_model=True).",
        "Save scheduler.state_dict() with the checkpoint, and load it when you resume.",
    )


def length_changed(places: Sequence[int], lengths: Sequence[int]) -> Finding:
    """`lengths` has the run's length before the first of the `places`, and after each."""
    later = " and ".join(
        f"of {length} from step {place} on"
        for place, length in zip(places, lengths[1:], strict=True)
    )
    return Finding(
        "length-changed",
        {"at_step": places[0], "steps_before": lengths[0], "steps_after": lengths[1]},
        f"The rate jumps: it follows the curve of a run of {lengths[0]} steps, then that {later}.",
        "Usually the run was resumed with another length, batch size or number of processes.",
        "Resume with the same length. To train for longer without a jump, go on from the current "
        "rate: lrkit.chain(old.until(step), lrkit.ramp(end=0)).",
    )


# Faults of shape


def rebound(at_step: int) -> Finding:
    return Finding(
        "rebound",
        {"at_step": at_step},
        f"The cosine ends at update {at_step}, but training goes on and the rate rises again.",
        "The cosines of torch and transformers swing back up when a run outlasts them.",
        f"{_GIVE_LENGTH} in the whole run, or use one that holds its last value, as lrkit's do.",
    )


def early_phase(warmup: int, decay_end: int) -> Finding:
    return Finding(
        "wrong-phase",
        {"at_step": warmup},
        f"The decay is {warmup} updates ahead: the rate drops when the warmup ends, is lowest at "
        f"update {decay_end}, and a cosine then rises again.",
        "The decay's length leaves out the warmup, but its clock counts from 0, as in the "
        "WarmupCosineLrScheduler of EnCodec's trainers.",
        "Subtract the warmup from the step, as lrkit.compat.encodec does.",
    )


def decay_under_warmup(warmup: int) -> Finding:
    return Finding(
        "wrong-phase",
        {"at_step": warmup},
        f"The decay counts from update 0, and not from the end of the warmup at {warmup}.",
        "Some schedulers do that by design, such as timm's without warmup_prefix and detectron2's.",
        "Start the decay after the warmup. If the curve is meant, check against the line that "
        "`lrkit identify` prints.",
    )


def mismatch(at_step: int, evidence: str) -> Finding:
    return Finding(
        "mismatch",
        {"at_step": at_step},
        evidence,
        "None of the usual faults gives this curve, so the trainer probably had other settings.",
        "Compare them with the schedule and the length given here.",
    )


# Faults of level


def stuck(value: float, at_step: int | None = None, is_on_schedule: bool = True) -> Finding:
    """`is_on_schedule` says whether the schedule has this rate where the log stops moving."""
    value = float(f"{value:.7g}")
    detail: dict[str, Any] = {"value": value}
    evidence = f"The rate is {value:g} in every row"
    if at_step is not None:
        detail["at_step"] = at_step
        evidence = f"The rate is {value:g} from update {at_step} on"
    evidence += "." if value else ", so nothing is learned."
    if is_on_schedule:
        reason = "Usually scheduler.step() is not called, or it drives another optimizer."
        return Finding("stuck", detail, evidence, reason, f"{_STEP_ONCE}.")
    reason = (
        "Usually other code or a loaded checkpoint sets the rate, or the log shows a setting and "
        "not the live rate."
    )
    if value == _GPT_SOVITS_RATE:
        reason += " GPT-SoVITS's scheduler locks the rate at this value, whatever its config says."
    fix = 'Remove whatever writes group["lr"], and log optimizer.param_groups[0]["lr"].'
    return Finding("stuck", detail, evidence, reason, fix)


def at_zero(at_step: int, last: float) -> Finding:
    return Finding(
        "at-zero",
        {"at_step": at_step},
        f"The rate is 0 from step {at_step} on, but training goes on to {last:.12g} and learns "
        "nothing.",
        "Usually the run is longer than the scheduler was told, as after a resume.",
        f"{_GIVE_LENGTH} in the whole run, or stop where the decay ends.",
    )


def negative(at_step: int, lowest: float) -> Finding:
    return Finding(
        "negative",
        {"at_step": at_step, "value": float(f"{lowest:.7g}")},
        f"The rate is negative from step {at_step} on, down to {lowest:.4g}, so updates there "
        "raise the loss.",
        "Usually a linear or polynomial decay goes on past its end with no floor.",
        f"{_GIVE_LENGTH} in the whole run, and clip the rate at 0.",
    )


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
        fix = "Check the rate that the optimizer is built with."
    return Finding("wrong-peak", {"factor": _short(factor)}, evidence, reason, fix)


# What the log cannot tell apart

ANOTHER_WARMUP = Alternative("mismatch", {}, "a warmup of another length")
HELD_PEAK = Alternative("mismatch", {}, "a schedule that holds its peak")
TOO_SLOW_TO_SHOW = Alternative("too-slow", {}, "a rate that has moved by less than its last digit")
EPOCH_NOT_OVER = Alternative("per-epoch", {}, "a step per epoch that has not shown yet")

_DESCRIPTIONS = {
    "too-fast": "a schedule {factor:g} times too fast",
    "too-slow": "a schedule {factor:g} times too long",
    "wrong-peak": "a peak {factor:g} times the intended one",
    "per-epoch": "one step for each epoch of {steps_per_epoch} updates",
    "restarted": "a restart at update {at_step}",
    "length-changed": "a length that changed at step {at_step}",
    "rebound": "a run that outlasts its cosine",
    "stuck": "a rate that is stuck",
    "lagging": "skipped updates",
}


def as_alternative(finding: Finding) -> Alternative:
    description = _DESCRIPTIONS.get(finding.code, "another fault").format_map(finding.detail)
    return Alternative(finding.code, finding.detail, description)


def larger_factor(finding: Finding) -> Alternative:
    return Alternative(finding.code, {}, "the same fault with a larger factor")


def with_alternatives(finding: Finding, alternatives: Sequence[Alternative]) -> Finding:
    if not alternatives:
        return finding
    causes = "another cause" if len(alternatives) == 1 else "other causes"
    named = "; ".join(f"{each.description} ({each.code})" for each in alternatives)
    finding = with_evidence(finding, f"The log so far fits {causes} equally well: {named}.")
    return replace(finding, alternatives=tuple(alternatives))


def with_evidence(finding: Finding, sentence: str) -> Finding:
    return replace(finding, evidence=f"{finding.evidence} {sentence}")


def in_column(finding: Finding, column: str) -> Finding:
    """The finding, as one about another rate column than the log's main one."""
    detail = {**finding.detail, "column": column}
    return replace(finding, detail=detail, evidence=f"In {column!r}: {finding.evidence}")


def odd_rows_note(steps: Sequence[float]) -> str:
    if len(steps) == 1:
        return f"The row at step {steps[0]:.12g} lies off the curve. One odd row is ignored."
    return f"{len(steps)} lone rows lie off the curve and are ignored, at step {listed(steps)}."


def listed(numbers: Sequence[float]) -> str:
    text = ", ".join(f"{number:.12g}" for number in numbers[:_MOST_LISTED])
    return f"{text}, ..." if len(numbers) > _MOST_LISTED else text


def _short(number: float) -> float:
    rounded = float(f"{number:.4g}")
    return rounded if rounded % 1 else int(rounded)
