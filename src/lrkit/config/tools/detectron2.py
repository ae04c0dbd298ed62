"""detectron2's `SOLVER`, with `_BASE_` followed: `WarmupMultiStepLR`, `WarmupCosineLR`,
`WarmupStepWithFixedGammaLR` or `WarmupPolyLR`.

The decay spans the whole run, and the warmup rises to where the decay is by then.
"""

# Source: detectron2 0.6, `solver/build.py` with fvcore's schedulers, and DeepLab's.

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from lrkit.config.settings import Settings, percent
from lrkit.config.tool import Confidence, Data, Tool, has_any, has_only
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import multistep
from lrkit.schedule.primitives import chain, hold, ramp

_IN = "SOLVER."
_TYPES = ("WarmupMultiStepLR", "WarmupCosineLR", "WarmupStepWithFixedGammaLR", "WarmupPolyLR")
# fvcore adds this share of the run to each position before it compares it with a boundary.
_EPSILON = Fraction(1, 10**6)
_MAX_DECAYS = 1000

_OWN_KEYS = (
    *("MODEL.WEIGHTS", "MODEL.RESNETS.OUT_FEATURES", "MODEL.PIXEL_STD", "MODEL.ROI_HEADS.NAME"),
    *("SOLVER.LR_SCHEDULER_NAME", "SOLVER.BASE_LR_END", "SOLVER.REFERENCE_WORLD_SIZE", "VERSION"),
)
# maskrcnn-benchmark, Detectron, fast-reid and others have a SOLVER too, with other meanings.
_OTHER_TOOLS_KEYS = (
    *("MODEL.WEIGHT", "SOLVER.MAX_EPOCH", "SOLVER.MAX_EPOCHS", "SOLVER.LR_POLICY", "SOLVER.SCHED"),
    *("SOLVER.WARMUP_EPOCHS", "SOLVER.SCHEDULE", "SOLVER.USE_COSINE", "SOLVER.LR_SCHEDULER"),
)


def recognises(data: Data) -> Confidence:
    """A `SOLVER` that counts iterations, alone or beside one of detectron2's own keys."""
    if not has_any(data, _IN + "BASE_LR", _IN + "MAX_ITER") or has_any(data, *_OTHER_TOOLS_KEYS):
        return Confidence.NONE
    if has_any(data, *_OWN_KEYS) or has_only(data, "SOLVER"):
        return Confidence.OWN
    return Confidence.WEAK if has_any(data, _IN + "MAX_ITER") else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The decay spans the whole run, and the warmup rises to where the decay is when it ends."""
    if "_BASE_" in settings.data:
        raise ScheduleError("_BASE_ names a file that holds more settings. Load the config's file.")
    kind = settings.choice(_IN + "LR_SCHEDULER_NAME", _TYPES, "WarmupMultiStepLR")
    peak = settings.get(_IN + "BASE_LR", units.positive, 0.001)
    total = settings.count(_IN + "MAX_ITER", 40_000, least=1)
    settings.note_length(steps=total)
    settings.note_caveat(
        _IN + "REFERENCE_WORLD_SIZE", "the rate and the lengths change with another number of GPUs"
    )
    warmup = settings.count(_IN + "WARMUP_ITERS", 1000)
    start = settings.number(_IN + "WARMUP_FACTOR", 0.001)
    rises = settings.choice(_IN + "WARMUP_METHOD", ("linear", "constant"), "linear") == "linear"
    if kind == "WarmupPolyLR":
        factor = ramp(warmup, start=start, end=1) if rises else hold(warmup, level=start)
        return _polynomial(settings, peak, total, factor, warmup)

    warmup = min(warmup, total)
    # The decay starts with the run, unless it is fitted in after the warmup.
    decay_start = warmup if settings.flag(_IN + "RESCALE_INTERVAL") else 0
    decay = _decay(settings, kind, total, max(total - decay_start, 1))
    if not warmup:
        return chain(decay, peak=peak)
    top = decay.over(peak=peak)(warmup - decay_start) if rises else percent(start)
    handover = max(math.floor(warmup - _EPSILON * total) + 1, 0)
    if kind != "WarmupCosineLR" and top == peak and handover == warmup and not decay_start:
        # The usual case, which one preset says more plainly.
        drops = _drops(settings, kind, total, total)
        return multistep(peak=peak, warmup=warmup, start=percent(start), **drops).until(total)
    rise = ramp(warmup, start=percent(start), end="100%" if top == peak else top)
    if handover != warmup:  # in a run of a million iterations or more
        rise = rise.until(handover)
    return chain(rise, decay.shift(handover - decay_start), peak=peak)


def _decay(settings: Settings, kind: str, total: int, length: int) -> Schedule:
    """The decay of a run of `total` iterations, fitted to `length`."""
    if kind == "WarmupCosineLR":
        return ramp(
            length, start="100%", end=settings.number(_IN + "BASE_LR_END", 0), shape="cosine"
        )
    return multistep(**_drops(settings, kind, total, length)).until(length)


def _drops(settings: Settings, kind: str, total: int, length: int) -> dict[str, Any]:
    """The milestones and the factor of a decay in steps, fitted to `length`."""
    if kind == "WarmupMultiStepLR":
        steps = settings.get(_IN + "STEPS", _milestones, (30_000,))
        if any(step > total for step in steps):
            settings.note_caveat(_IN + "STEPS", "the drops after MAX_ITER never come")
        shares = [Fraction(step, total) for step in steps]
    else:
        drops = settings.count(_IN + "NUM_DECAYS", 3, least=1)
        if drops > _MAX_DECAYS:
            raise ScheduleError(f"NUM_DECAYS={drops} is above the limit of {_MAX_DECAYS}.")
        shares = [Fraction(drop + 1, drops + 1) for drop in range(drops)]
    milestones = [max(math.ceil((share - _EPSILON) * length), 0) for share in shares if share < 1]
    return {"milestones": milestones, "factor": settings.number(_IN + "GAMMA", 0.1)}


def _polynomial(
    settings: Settings, peak: float, total: int, warmup_factor: Schedule, warmup: int
) -> Schedule:
    """Here the warmup is a factor on the decay. The floor holds only once the warmup is over."""
    power = settings.get(_IN + "POLY_LR_POWER", units.positive, 0.9)
    fall = chain(ramp(total, start="100%", end=0, shape="polynomial", power=power), peak=peak)
    schedule = fall * chain(warmup_factor, hold(1, level=1))
    floor = settings.share(_IN + "POLY_LR_CONSTANT_ENDING", 0)
    if not floor or warmup >= total:
        return schedule
    return chain(schedule.until(warmup), fall.clip(low=percent(floor)).shift(warmup))


def _milestones(name: str, value: Any) -> tuple[int, ...]:
    """A list, or a Python tuple as text: `(60000, 80000)`."""
    if isinstance(value, str) and (match := re.fullmatch(r"[(\[](.*)[)\]]", value.strip())):
        value = [item for item in match[1].split(",") if item.strip()]
    if isinstance(value, str | Mapping) or not hasattr(value, "__iter__"):
        raise ScheduleError(
            f"{name}={shown(value)} is not a list. Write one such as (60000, 80000)."
        )
    steps = tuple(units.whole(name, step) for step in value)
    if list(steps) != sorted(set(steps)):
        raise ScheduleError(f"{name}={shown(value)} must increase, or detectron2 stops. Sort it.")
    return steps


TOOL = Tool("detectron2", ("config.yaml",), recognises, read)
