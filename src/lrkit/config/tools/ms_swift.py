"""The arguments of ms-swift 3 and 4, which are the Trainer's or Megatron's.

The default type is the cosine. The default rate is 1e-5 for full training, and else 1e-4.
"""

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.config.tools import megatron, transformers
from lrkit.schedule.base import Schedule

# What is tuned. The key has had three names.
_TUNER_KEYS = ("tuner_type", "train_type", "sft_type")
_OWN_KEYS = (
    "tuner_type",
    "swift_version",
    "rlhf_type",
    "split_dataset_ratio",
    "dataset_test_ratio",
)
_TRAINING_KEYS = (
    "learning_rate",
    "lr",
    "num_train_epochs",
    "max_steps",
    "train_iters",
    "warmup_ratio",
)
# Other scripts have these too, but not beside `model` and `dataset`.
_FAMILIAR_KEYS = ("train_type", "attn_impl", "save_safetensors", "dataset_num_proc")
_MEGATRON_KEYS = ("lr", "lr_decay_style", "lr_warmup_fraction", "micro_batch_size")
_FULL_RATE, _ADAPTER_RATE = 1e-5, 1e-4


def recognises(data: Data) -> Confidence:
    """One of its own keys, in a config that trains."""
    if not has_any(data, *_TRAINING_KEYS):
        return Confidence.NONE
    is_familiar = has_all(data, "model", "dataset") and has_any(data, *_FAMILIAR_KEYS)
    if has_any(data, *_OWN_KEYS) or is_familiar:
        return Confidence.OWN
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The curve of `swift sft` and its like, or of `megatron sft`, whose rate is named `lr`."""
    is_full = any(settings.raw(key) == "full" for key in _TUNER_KEYS)
    rate = _FULL_RATE if is_full else _ADAPTER_RATE
    if has_any(settings.data, *_MEGATRON_KEYS) and "learning_rate" not in settings.data:
        return megatron.read(settings, rate=rate, style="cosine")
    return transformers.read(settings, rate=rate, kind="cosine")


TOOL = Tool("ms-swift", ("args.json", "checkpoint-*/args.json", "sft_args.json"), recognises, read)
