"""The YAML of LLaMA-Factory's v1 trainer. Its rate is constant."""

# Source: `v1/core/base_trainer.py`.

from lrkit.config.curves import transformers as curves
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

_PLUGIN = "lr_scheduler_config"
_OWN_KEYS = ("peft_config", "kernel_config", "dist_config", "cutoff_len", "micro_batch_size")
_OTHER_TOOLS_KEYS = ("lr_scheduler_type", "lr_scheduler", "warmup_ratio", "warmup_steps")


def recognises(data: Data) -> Confidence:
    """`model` and `train_dataset` as names, beside one of its own keys."""
    if not has_all(data, "model", "train_dataset") or has_any(data, *_OTHER_TOOLS_KEYS):
        return Confidence.NONE
    if isinstance(data["model"], str) and has_any(data, _PLUGIN, *_OWN_KEYS):
        return Confidence.OWN
    if isinstance(data["model"], str) and "learning_rate" in data:
        return Confidence.WEAK
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The constant rate. A plugin is refused, since LLaMA-Factory ships none."""
    if plugin := settings.raw(_PLUGIN):
        raise ScheduleError(
            f"{_PLUGIN}={shown(plugin)} names a plugin, whose code decides the curve. "
            "Write that schedule with lrkit."
        )
    max_steps = settings.get("max_steps", units.number, None)
    steps = units.whole("max_steps", max_steps) if max_steps and max_steps > 0 else None
    settings.note_length(steps=steps, epochs=settings.raw("num_train_epochs"))
    peak = settings.number("learning_rate", 1e-4)
    return curves.constant(curves.Basics(peak, 0, steps, settings.run_steps))


TOOL = Tool("LLaMA-Factory v1", (), recognises, read)
