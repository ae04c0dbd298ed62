"""torchtitan's TOML files, or the JSON that `debug.save_config_file` saves.

Warmup counts from 1, and is 200 steps by default. `sqrt` is `1 - √p`.
"""

# Source: `lr_scheduler.py` in `torchtitan/components`. Since 0.2 its configs are Python.

from collections.abc import Mapping

from lrkit.config.settings import Settings, percent
from lrkit.config.tool import Confidence, Data, Tool, has_any, has_only
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import chain, hold, ramp

_SHAPES = {"linear": "linear", "sqrt": "1-sqrt", "cosine": "cosine"}
_GROUPS = "optimizer.param_groups"
_OWN_KEYS = ("decay_type", "decay_ratio", "min_lr_factor")


def recognises(data: Data) -> Confidence:
    """Two of `job`, `lr_scheduler` and `training.steps`."""
    has_section = isinstance(data.get("lr_scheduler"), Mapping)
    if has_any(data, "lr_scheduler.scheduler"):
        return Confidence.NONE
    has_steps, has_job = has_any(data, "training.steps"), "job" in data
    if (has_section and (has_job or has_steps)) or (has_job and has_steps):
        return Confidence.FAMILY
    if has_section and has_only(data, "lr_scheduler", "optimizer"):
        return Confidence.FAMILY if has_any(data["lr_scheduler"], *_OWN_KEYS) else Confidence.WEAK
    if has_steps and has_any(data, "training.warmup_steps"):
        return Confidence.WEAK
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """A warmup, the peak, and a decay over the last `decay_ratio` of the run."""
    peak = _peak(settings)
    steps = settings.count("training.steps", 10_000, least=1)
    settings.note_length(steps=steps)
    if settings.raw("training.warmup_steps") is not None:
        return _before_0_1(settings, peak, steps)
    total = settings.count("lr_scheduler.total_steps", steps, least=1)
    warmup = min(int(settings.number("lr_scheduler.warmup_steps", 200)), total)
    decay = min(round(total * settings.number("lr_scheduler.decay_ratio", 1)), total - warmup)
    shape = _SHAPES[settings.choice("lr_scheduler.decay_type", _SHAPES, "linear")]
    # `lr_min` is the older name, and is a factor too.
    end = settings.number("lr_scheduler.min_lr_factor", settings.number("lr_scheduler.lr_min", 0))
    settings.drop_defaults("lr_scheduler.total_steps", "lr_scheduler.lr_min")
    settings.refuse_unread_in("lr_scheduler")
    rise = ramp(warmup, start=0, end="100%").shift(1)
    fall = ramp(decay, end=percent(end), shape=shape)
    schedule = chain(rise, hold(), fall, peak=peak, length=total)
    return schedule if steps == total else schedule.until(steps)


def _peak(settings: Settings) -> float:
    """The rate of the last group, which takes the parameters that the others leave."""
    groups = settings.entries(_GROUPS)
    if not groups:
        return float(settings.number("optimizer.lr", 8e-4))
    *others, main = (f"{group}.optimizer_kwargs.lr" for group in groups)
    peak = settings.number(main)
    for key in others:
        if settings.number(key) != peak:
            settings.note_caveat(key, "that group follows the same curve from its own peak")
    return float(peak)


def _before_0_1(settings: Settings, peak: float, steps: int) -> Schedule:
    """There was no section for the scheduler, and warmup took one update more to reach the peak."""
    if settings.section("lr_scheduler"):
        raise ScheduleError(
            "training.warmup_steps and [lr_scheduler] belong to different versions of torchtitan. "
            "Keep the one that your version reads."
        )
    rise = ramp(settings.count("training.warmup_steps") + 1, start=0, end="100%").shift(1)
    return chain(rise, ramp(end=0), peak=peak, length=steps)


TOOL = Tool("torchtitan", ("*.toml", "config.json"), recognises, read)
