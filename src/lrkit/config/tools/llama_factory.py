"""LLaMA-Factory: transformers' arguments, with defaults of its own for one type."""

from lrkit.config.tool import Data, Evidence, Tool, has_any
from lrkit.config.tools import transformers


def recognises(data: Data) -> Evidence:
    if transformers.recognises(data) and has_any(data, "finetuning_type", "stage"):
        return Evidence.OWN
    return Evidence.NONE


TOOL = Tool("LLaMA-Factory", ("training_args.yaml",), recognises, transformers.read_llama_factory)
