"""LLaMA-Factory's YAML, which has the Trainer's arguments.

By default, `warmup_stable_decay` holds for a third of what follows the warmup.
"""

# Source: LLaMA-Factory 0.9, `create_custom_scheduler`.

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool
from lrkit.config.tools import deepspeed, transformers
from lrkit.config.tools.transformers import KWARGS
from lrkit.schedule.base import Schedule

_STAGES = ("pt", "sft", "rm", "ppo", "dpo", "kto", "orpo")


def recognises(data: Data) -> Confidence:
    """transformers' keys, with `finetuning_type` or one of LLaMA-Factory's stages."""
    if transformers.recognises(data) and (
        "finetuning_type" in data or data.get("stage") in _STAGES
    ):
        return Confidence.OWN
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """By default, `warmup_stable_decay` holds for a third of what follows the warmup."""
    peak = settings.number("learning_rate", transformers.DEFAULT_RATE)
    basics = transformers.read_basics(settings, peak, transformers.read_warmup(settings))
    settings.note_caveat(
        "tensor_model_parallel_size", "Megatron's scheduler may run, and round differently"
    )
    if replaced := deepspeed.under_trainer(settings, basics, "lr_scheduler_type", KWARGS):
        return replaced
    kind = transformers.read_type(settings, "lr_scheduler_type", "linear")
    if kind != "warmup_stable_decay":
        return transformers.curve(settings, basics, kind)
    stable_key, decay_key = f"{KWARGS}.num_stable_steps", f"{KWARGS}.num_decay_steps"
    stable, decay = settings.count(stable_key, None), settings.count(decay_key, None)
    if stable is None or decay is None:
        rest = max(basics.total() - basics.warmup_steps(), 0)
        if stable is None:
            stable, settings.defaults[stable_key] = rest // 3, "a third of what follows warmup"
        if decay is None:
            decay, settings.defaults[decay_key] = rest - rest // 3, "the other two thirds"
    schedule = transformers.warmup_stable_decay(settings, basics, stable, decay)
    settings.refuse_unread_in(KWARGS)
    return schedule


TOOL = Tool("LLaMA-Factory", ("training_args.yaml",), recognises, read)
