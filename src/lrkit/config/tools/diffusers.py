"""The arguments of diffusers' training scripts.

The default type is `constant`, which ignores the warmup. `lr_num_cycles` reaches only
`cosine_with_restarts`, and `lr_power` only `polynomial`. With `scale_lr` the config gives no peak.
Some scripts wrongly multiply the lengths by the gradient accumulation, which the config does not
show.
"""

# Source: `examples/`, and `get_scheduler` in `optimization.py`.

from collections.abc import Mapping

from lrkit.config.curves import transformers as curves
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

_TYPES = (
    *("linear", "cosine", "cosine_with_restarts", "polynomial"),
    *("constant", "constant_with_warmup"),
)
_DEFAULT_WARMUP = 500  # in all but one of the scripts
_OWN_KEYS = (
    *("lr_num_cycles", "lr_power", "scale_lr", "instance_prompt", "instance_data_dir"),
    *("checkpointing_steps", "checkpoints_total_limit", "validation_prompt", "adam_weight_decay"),
)
# SimpleTuner has the same keys, but curves of its own under the same names.
_SIMPLETUNER_KEYS = ("model_family", "data_backend_config")


def recognises(data: Data) -> Confidence:
    """Its names for the warmup or the length, beside one of its own keys."""
    if "lr_scheduler_type" in data or isinstance(data.get("lr_scheduler"), Mapping):
        return Confidence.NONE
    own_keys = [key for key in _OWN_KEYS if key in data]
    has_names = has_any(data, "lr_warmup_steps", "lr_num_cycles", "lr_power", "max_train_steps")
    has_model = has_any(data, "pretrained_model_name_or_path", "pretrained_teacher_model")
    if own_keys and (has_names or has_model) and has_any(data, "learning_rate", "lr_scheduler"):
        return Confidence.WEAK if has_any(data, *_SIMPLETUNER_KEYS) else Confidence.FAMILY
    if "learning_rate" in data and has_any(data, "lr_warmup_steps", "lr_scheduler"):
        return Confidence.WEAK if has_names or has_model else Confidence.NONE
    is_about_images = has_all(data, "learning_rate", "resolution", "train_batch_size")
    return Confidence.WEAK if is_about_images or (has_model and has_names) else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """transformers' curves. The cycles and the power each reach only one type."""
    kind = settings.choice("lr_scheduler", _TYPES, "constant")
    steps = settings.count("max_train_steps", None) or None
    epochs = settings.raw("num_train_epochs") or settings.raw("num_epochs")
    settings.note_length(steps=steps, epochs=epochs)
    warmup = settings.count("lr_warmup_steps", _DEFAULT_WARMUP)
    basics = curves.Basics(_peak(settings), warmup, steps, settings.run_steps)
    cycles = settings.option_of("cosine_with_restarts", kind, "lr_num_cycles", units.positive, 1)
    power = settings.option_of("polynomial", kind, "lr_power", units.positive, 1)
    if kind == "constant":
        settings.note_ignored(
            "lr_warmup_steps", curves.NO_WARMUP, is_slip=warmup != _DEFAULT_WARMUP
        )
        return curves.constant(basics)
    if kind == "constant_with_warmup":
        return curves.constant_with_warmup(basics)
    if kind == "cosine_with_restarts":
        if cycles == 1:
            reason = "it never restarts unless lr_num_cycles is above 1"
            settings.note_ignored("lr_scheduler", reason, is_slip=True)
        return curves.cosine_with_restarts(basics, cycles)
    if kind == "polynomial":
        return curves.polynomial(basics, power)
    return curves.cosine(basics) if kind == "cosine" else curves.linear(basics)


def _peak(settings: Settings) -> float | None:
    """The rate, if the config settles it. Each script has a default of its own."""
    peak: float | None = settings.number("learning_rate", None)
    if settings.flag("scale_lr"):
        settings.note_caveat(
            "scale_lr",
            "the script multiplies learning_rate by the batch size of all processes together, "
            "so the config does not give the peak",
        )
        return None
    return peak


TOOL = Tool("diffusers", ("hparams.yml",), recognises, read)
