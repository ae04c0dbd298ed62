"""The wording of what an audit finds and a log cannot show."""

import math
from dataclasses import replace

from lrkit.logs import Finding

_NEARLY_WHOLE = 0.02  # a share of the ratio; skipped updates and a short last batch move it less
_EACH_UPDATE = "Call scheduler.step() once after each optimizer.step()."


def _plain(number: float) -> float:
    """A measured ratio, as a whole number if it is nearly one."""
    whole = round(number)
    return whole if abs(number - whole) <= _NEARLY_WHOLE * number else float(f"{number:.3g}")


def after_steps(end: float, seen: float) -> str:
    return f"after {end:,.0f} steps" if math.isfinite(end) else f"after more than {seen:,.0f} steps"


def never_stepped(name: str, method: str, updates: int, rate: float) -> Finding:
    return Finding(
        code="stuck",
        evidence=f"{name}.{method}() was never called in {updates:,} updates, so the rate stayed "
        f"at {rate:g}.",
        reason="The script builds a scheduler and does not step it. Lightning steps it only if "
        "configure_optimizers returns it, and never under manual optimization.",
        fix=f"Call scheduler.{method}() after each optimizer.step(), or after each epoch if its "
        "lengths count epochs.",
        detail={"value": rate},
    )


def given_a_metric(name: str, rate: float) -> Finding:
    return Finding(
        code="stuck",
        evidence=f"{name}.step() is given a number that does not count up, and takes it for its "
        "position.",
        reason="Only a plateau scheduler takes a metric, such as the validation loss.",
        fix="Call scheduler.step() with no argument.",
        detail={"value": rate},
    )


def swings(name: str, half_period: float, ticks: float, at_step: int) -> Finding:
    return Finding(
        code="rebound",
        evidence=f"{name} reaches its floor after {half_period:,.0f} steps, and then rises again. "
        f"The run steps it {ticks:,.0f} times.",
        reason="Its T_max is too short, as when it counts epochs and is stepped for each update.",
        fix=f"Pass T_max={ticks:.0f}, or use CosineAnnealingWarmRestarts if cycles are meant.",
        detail={"at_step": at_step},
    )


def vanishes(at_step: int, last: int, factor: float) -> Finding:
    return Finding(
        code="too-fast",
        evidence=f"From update {at_step:,} to update {last:,}, the rate is less than a millionth "
        "of its peak.",
        reason="The scheduler is sized in epochs, and is stepped for each update.",
        fix="Step it once an epoch, or give it its lengths in updates.",
        detail={"factor": _plain(factor)},
    )


def first_rate(rate: float, peak: float) -> Finding:
    return Finding(
        code="first-rate",
        evidence=f"The first update uses a rate of {rate:g}, which is {rate / peak:.3g} times the "
        "peak of all later ones.",
        reason="The scheduler sets no rate until it is first stepped, so the optimizer's is used.",
        fix="Step it before optimizer.step(), or build the optimizer with its first rate.",
        detail={"value": rate},
    )


def too_short(finding: Finding) -> Finding:
    """A `too-fast` from the rates, whose scheduler is known to be stepped at the right pace."""
    return replace(
        finding,
        reason="The scheduler's length is shorter than the run, as when it counts epochs.",
        fix="Give it the number of times that the run steps it.",
    )


def discarded_optimizer(name: str, rate: float) -> Finding:
    return Finding(
        code="stuck",
        evidence=f"{name} belongs to an optimizer that is no longer used. The one that makes the "
        f"updates has no scheduler, and its rate stays at {rate:g}.",
        reason="The optimizer was built again after the scheduler, as when layers are unfrozen.",
        fix="Build the scheduler after the optimizer that trains, or add the new layers to the "
        "old one with optimizer.add_param_group.",
        detail={"value": rate},
    )


def no_effect(name: str, calls: int, rate: float) -> Finding:
    return Finding(
        code="stuck",
        evidence=f"{name} was stepped {calls:,} times and should have moved the rate, but every "
        f"update used {rate:g}.",
        reason="Something sets the rate again after the scheduler, or a wrapper's groups are no "
        "longer those of the optimizer inside it.",
        fix="Remove the assignment to group['lr'], or give the scheduler the inner optimizer.",
        detail={"value": rate},
    )


def locked(name: str, warmup: float, rate: float) -> Finding:
    return Finding(
        code="stuck",
        evidence=f"{name} is given a warmup of {warmup:g}, but it holds the rate at {rate:g}.",
        reason="Its step() sets a fixed rate in place of the one that it works out.",
        fix="Remove the fixed rate from its step().",
        detail={"value": rate},
    )


def too_fast(name: str, pace: float, is_accelerates: bool) -> Finding:
    factor = _plain(pace)
    reason = "It is stepped after every micro-batch, or in two places."
    fix = _EACH_UPDATE
    if is_accelerates:
        reason = "accelerator.prepare() steps a scheduler once for each process."
        fix = f"Multiply its lengths by {factor:g}, or use lrkit.integrations.accelerate.prepare."
    return Finding(
        code="too-fast",
        evidence=f"{name} is stepped {factor:g} times for each update, so its schedule runs "
        f"{factor:g} times too fast.",
        reason=reason,
        fix=fix,
        detail={"factor": factor},
    )


def per_epoch(name: str, pace: float | None, length: str) -> Finding:
    epoch = None if pace is None else _plain(1 / pace)
    often = "once an epoch" if epoch is None else f"once in {epoch:g} updates"
    return Finding(
        code="per-epoch",
        evidence=f"{name} is stepped {often}, but it is sized in updates: {length}.",
        reason="scheduler.step() stands outside the loop over the batches. Lightning steps once "
        "an epoch by default.",
        fix=f'{_EACH_UPDATE} In Lightning, return the scheduler with "interval": "step".',
        detail={"steps_per_epoch": epoch},
    )


def too_slow(name: str, end: float, seen: float, planned: float) -> Finding:
    factor = _plain(min(end, seen) / planned)
    return Finding(
        code="too-slow",
        evidence=f"The decay of {name} ends {after_steps(end, seen)}, but the run steps it only "
        f"{planned:,.0f} times.",
        reason="Its length was not divided by the accumulation or the number of processes, or it "
        "is left over from a longer run.",
        fix=f"Give the scheduler a length of {planned:,.0f}.",
        detail={"factor": factor},
    )


def crashes(name: str, at_step: int, error: str) -> Finding:
    return Finding(
        code="crashes",
        evidence=f"{name} fails after {at_step:,} updates. {error}",
        reason="Most often the run is longer than the length that the scheduler was given.",
        fix="Give the scheduler the run's true length in updates.",
        detail={"at_step": at_step},
    )


def not_finite(at_step: int) -> Finding:
    return Finding(
        code="not-finite",
        evidence=f"The rate of update {at_step:,} is not a finite number.",
        reason="The schedule divides by 0, or takes a root of a negative number past its end.",
        fix="Hold the schedule at its last value once it has ended.",
        detail={"at_step": at_step},
    )


def resume_differs(cut: int, at_step: int, resumed: float, unbroken: float) -> Finding:
    return Finding(
        code="resume-differs",
        evidence=f"After a resume at update {cut:,}, update {at_step:,} uses a rate of "
        f"{resumed:.6g}, where the unbroken run uses {unbroken:.6g}.",
        reason="Its state lacks something that the rate depends on, or holds a scheduler that "
        "still points to the old optimizer.",
        fix="Mend its state_dict(), or use lrkit.Scheduler, whose position is all it needs.",
        detail={"at_step": at_step, "resumed_at": cut},
    )


def resume_fails(cut: int, error: str) -> Finding:
    return Finding(
        code="resume-differs",
        evidence=f"A resume at update {cut:,} fails. {error}",
        reason="The scheduler's state cannot be saved, or it cannot go on from what it saved.",
        fix="Keep only plain numbers in its state_dict(), or use lrkit.Scheduler.",
        detail={"at_step": cut, "resumed_at": cut},
    )
