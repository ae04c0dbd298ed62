"""torchtitan 0.1 and 0.2: `torchtitan/components/lr_scheduler.py`. Its warmup counts from 1."""

from collections.abc import Mapping

from lrkit.config.settings import Settings, percent
from lrkit.config.tool import Data, Evidence, Tool, has_any
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import chain, hold, ramp

_SHAPES = {"linear": "linear", "sqrt": "1-sqrt", "cosine": "cosine"}


def read(settings: Settings) -> Schedule:
    peak = settings.number("optimizer.lr", 8e-4)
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
    settings.refuse_unread_in("lr_scheduler")
    rise = ramp(warmup, start=0, end="100%").shift(1)
    fall = ramp(decay, end=percent(end), shape=shape)
    schedule = chain(rise, hold(), fall, peak=peak, length=total)
    return schedule if steps == total else schedule.until(steps)


def _before_0_1(settings: Settings, peak: float, steps: int) -> Schedule:
    """There was no section for the scheduler, and warmup took one update more to reach the peak."""
    if settings.section("lr_scheduler"):
        raise ScheduleError(
            "training.warmup_steps and [lr_scheduler] belong to different versions of torchtitan. "
            "Keep the one that your version reads."
        )
    rise = ramp(settings.count("training.warmup_steps") + 1, start=0, end="100%").shift(1)
    return chain(rise, ramp(end=0), peak=peak, length=steps)


def recognises(data: Data) -> Evidence:
    has_section = isinstance(data.get("lr_scheduler"), Mapping)
    if has_section and ("job" in data or set(data) <= {"lr_scheduler", "optimizer"}):
        return Evidence.OWN
    if has_any(data, "training.steps") and (
        has_section or has_any(data, "job", "training.warmup_steps")
    ):
        return Evidence.OWN
    return Evidence.NONE


TOOL = Tool("torchtitan", ("*.toml", "config.json"), recognises, read)
