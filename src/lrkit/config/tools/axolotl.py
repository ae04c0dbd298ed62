"""axolotl's YAML, with transformers' types, `one_cycle`, and its own options for the cosine.

A share of warmup is rounded down. The default is 3% of the run, up to 100 updates, and a warmup of
1 becomes 2. `rex` and jagged restarts are refused.
"""

# Source: axolotl 0.21, `core/builders/base.py` and `core/trainers/mixins/scheduler.py`.

from lrkit.config.curves import one_cycle as torch_cycle
from lrkit.config.curves.transformers import Basics
from lrkit.config.settings import Settings, percent
from lrkit.config.tool import Confidence, Data, Tool, has_any, has_only
from lrkit.config.tools import deepspeed, diffusers, transformers
from lrkit.config.tools.transformers import KWARGS
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.cyclic import one_cycle
from lrkit.schedule.presets.decays import cosine
from lrkit.schedule.primitives import chain, hold, ramp

_DEFAULT_WARMUP_SHARE, _LONGEST_DEFAULT_WARMUP = 0.03, 100
_COSINE_KEYS = ("lr_quadratic_warmup", "cosine_min_lr_ratio", "cosine_constant_lr_ratio")
_OWN_KEYS = ("sequence_len", "sample_packing", "datasets", "pretraining_dataset", *_COSINE_KEYS)
_SAVED = "is_saved_by_trainer"
_OTHER_TYPE = "alternate_lr_scheduler_type"  # in the Trainer's arguments, for types that it lacks
_COMMON_KEYS = (
    *("base_model", "learning_rate", "lr_scheduler", KWARGS, "warmup_steps", "warmup_ratio"),
    *("max_steps", "num_epochs", "optimizer", "micro_batch_size", "gradient_accumulation_steps"),
    *("output_dir", "adapter", "deepspeed", "weight_decay"),
)


def recognises(data: Data) -> Confidence:
    """`base_model` and a rate, beside one of axolotl's own keys or with no other tool's."""
    if "lr_scheduler_type" in data:  # the Trainer's arguments, as a run of axolotl saves them
        return (
            Confidence.OWN if has_any(data, _OTHER_TYPE, "lr_quadratic_warmup") else Confidence.NONE
        )
    if "learning_rate" not in data:
        return Confidence.NONE
    if "base_model" in data and (has_any(data, *_OWN_KEYS) or has_only(data, *_COMMON_KEYS)):
        return Confidence.OWN
    if diffusers.recognises(data):
        return Confidence.NONE
    if has_any(data, "base_model", "micro_batch_size") or isinstance(data.get("lr_scheduler"), str):
        return Confidence.WEAK
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """transformers' curves with axolotl's warmup, and axolotl's own cosines and cycle."""
    peak = settings.number("learning_rate")
    if "lr_scheduler_type" in settings.data or settings.raw(_SAVED):
        settings.remember(_SAVED, True)
        kind = settings.data.pop(_OTHER_TYPE, None) or settings.raw("lr_scheduler_type")
        settings.data.setdefault("lr_scheduler", kind)
        settings.allow("lr_scheduler_type")
        basics = transformers.read_basics(settings, peak, transformers.read_warmup(settings))
    else:
        basics = transformers.read_basics(settings, peak, 0, "num_epochs")
        basics = basics._replace(warmup=_warmup(settings, basics))
    if replaced := deepspeed.under_trainer(settings, basics, "lr_scheduler", KWARGS, *_COSINE_KEYS):
        return replaced
    kind = transformers.read_type(settings, "lr_scheduler", "cosine", "one_cycle")
    is_quadratic = settings.flag("lr_quadratic_warmup")
    floor = settings.share("cosine_min_lr_ratio", 0)
    decay_share = settings.share("cosine_constant_lr_ratio", 0)
    settings.drop_defaults(*_COSINE_KEYS)
    if kind != "cosine":
        for key in _COSINE_KEYS:
            if settings.used.get(key):
                settings.note_ignored(key, 'it applies only to the type "cosine"', is_slip=True)
        if kind == "one_cycle":
            return _one_cycle(settings, basics)
        return transformers.curve(settings, basics, kind)
    if is_quadratic:
        settings.note_ignored("cosine_min_lr_ratio", "lr_quadratic_warmup takes its place")
        settings.note_ignored("cosine_constant_lr_ratio", "lr_quadratic_warmup takes its place")
        rise = ramp(basics.warmup_length(), start=0, end="100%", k=2)
        return chain(rise, ramp(end=0, shape="cosine"), peak=basics.peak, length=basics.steps)
    if not floor:
        settings.note_ignored("cosine_constant_lr_ratio", "it needs cosine_min_lr_ratio")
        return transformers.curve(settings, basics, kind)
    if not decay_share:
        return basics.preset(cosine, end=percent(floor))
    decay = int(basics.total() * decay_share) - basics.warmup_steps()
    if decay < 1:
        raise ScheduleError(
            f"cosine_constant_lr_ratio={decay_share} ends the decay before warmup does. Raise it."
        )
    return basics.after_warmup(ramp(decay, end=percent(floor), shape="cosine"), hold())


def _warmup(settings: Settings, basics: Basics) -> int:
    """Unlike transformers, axolotl rounds a share down, and warms up by default."""
    steps = settings.count("warmup_steps", None)
    ratio = settings.share("warmup_ratio", None)
    if steps and ratio:
        raise ScheduleError("warmup_steps and warmup_ratio are both set. axolotl takes only one.")
    if steps is not None:
        settings.note_ignored("warmup_ratio", "warmup_steps takes its place")
    elif ratio is not None:
        steps = int(ratio * basics.total())
    else:
        steps = min(int(_DEFAULT_WARMUP_SHARE * basics.total()), _LONGEST_DEFAULT_WARMUP)
        settings.defaults["warmup_steps"] = "3% of the run, up to 100"
    return 2 if steps == 1 else int(steps)


def _one_cycle(settings: Settings, basics: Basics) -> Schedule:
    start, end, shape = torch_cycle.levels_and_shape(settings, KWARGS)
    share = settings.share(f"{KWARGS}.pct_start", None)
    settings.refuse_unread_in(KWARGS)
    warmup = basics.warmup_length() if share is None else percent(share)
    if warmup in (0, "0%"):  # the fall then starts at update -1
        return basics.with_length(chain(ramp(end=end, shape=shape), peak=basics.peak).shift(1))
    return one_cycle(
        peak=basics.peak, warmup=warmup, shape=shape, start=start, end=end, length=basics.steps
    )


TOOL = Tool("axolotl", (), recognises, read)
