"""One reader for each tool, and the keys by which its configs are known."""

from collections.abc import Callable, Mapping
from typing import Any

from lrkit.config.settings import Settings
from lrkit.config.tools import axolotl, deepspeed, nanotron, timm, torchtitan, transformers
from lrkit.schedule.base import Schedule

# Stored schedules name these, so a name stays once it is here.
READERS: dict[str, Callable[[Settings], Schedule]] = {
    "DeepSpeed": deepspeed.read,
    "torchtitan": torchtitan.read,
    "nanotron": nanotron.read,
    "transformers": transformers.read,
    "LLaMA-Factory": transformers.read_llama_factory,
    "axolotl": axolotl.read,
    "timm": timm.read,
}


def recognise(data: Mapping[Any, Any]) -> str | None:
    """The tool whose config this is."""

    def has(*keys: str, section: str | None = None) -> bool:
        inside = data if section is None else data.get(section)
        return isinstance(inside, Mapping) and any(key in inside for key in keys)

    if has("learning_rate_scheduler", section="optimizer"):
        return "nanotron"
    if has("sched"):
        return "timm"
    if has("params", section="scheduler") or has("zero_optimization"):
        return "DeepSpeed"
    if has("type", section="scheduler") and has("train_batch_size", "optimizer"):
        return "DeepSpeed"
    scheduled = isinstance(data.get("lr_scheduler"), Mapping)
    if scheduled and (has("job") or set(data) <= {"lr_scheduler", "optimizer"}):
        return "torchtitan"
    if has("steps", section="training") and (
        scheduled or has("job") or has("warmup_steps", section="training")
    ):
        return "torchtitan"
    own_names = has("base_model", "micro_batch_size") or isinstance(data.get("lr_scheduler"), str)
    if own_names and has("learning_rate") and not has("lr_scheduler_type"):
        return "axolotl"
    lengths = "max_steps", "num_train_epochs", "warmup_steps", "output_dir"
    if has("lr_scheduler_type", "warmup_ratio") or (has("learning_rate") and has(*lengths)):
        return "LLaMA-Factory" if has("finetuning_type", "stage") else "transformers"
    return None
