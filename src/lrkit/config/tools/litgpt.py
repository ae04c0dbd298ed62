"""LitGPT's configs and its saved `hyperparameters.yaml`: a warmup and a cosine.

Fine-tuning decays to 0, whatever `train.min_lr` is. Pretraining counts batches, so its curve needs
numbers for `devices` and `train.max_seq_length`. The step in a CSV log counts batches too.
"""

# Source: `litgpt/pretrain.py`, `litgpt/finetune/lora.py` and `litgpt/args.py`.

from lrkit.config.curves import torch_classes
from lrkit.config.settings import REQUIRED, Settings, is_auto, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_all
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.decays import cosine

_DEFAULT_END = 6e-5


def recognises(data: Data) -> Confidence:
    """Its warmup and its two batch sizes, in the section `train`."""
    keys = "train.lr_warmup_steps", "train.global_batch_size", "train.micro_batch_size"
    return Confidence.OWN if has_all(data, *keys) else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The curve of pretraining if the config has `max_tokens`, and else that of fine-tuning."""
    peak, warmup = _peak(settings), settings.count("train.lr_warmup_steps", None) or 0
    if settings.raw("train.max_tokens") is not None:
        return _pretraining(settings, peak, warmup)
    if not is_auto(settings.raw("devices")):
        settings.batches_per_update = _batches_per_update(settings, _processes(settings))
    is_slip = settings.number("train.min_lr", None) != _DEFAULT_END
    settings.note_ignored("train.min_lr", "fine-tuning decays to 0", is_slip=is_slip)
    # The run ends at whichever limit comes first, and the cosine with it.
    epochs = settings.raw("train.epochs")
    steps = None if epochs else settings.limit("train.max_steps")
    settings.note_length(steps=steps, epochs=None if settings.raw("train.max_steps") else epochs)
    return cosine(peak=peak, **without_zeros(warmup=warmup, length=steps))


def _peak(settings: Settings) -> float:
    name = settings.raw("optimizer") or "AdamW"
    if isinstance(name, str):
        settings.data["optimizer"] = {"class_path": name}
    default = torch_classes.default_rate(settings.raw("optimizer.class_path"))
    return float(settings.number("optimizer.init_args.lr", default or REQUIRED))


def _processes(settings: Settings) -> int:
    return int(settings.count("devices", 1, least=1) * (settings.limit("num_nodes") or 1))


def _batches_per_update(settings: Settings, processes: int) -> int:
    size = settings.count("train.global_batch_size", least=1) // processes
    return int(max(size // settings.count("train.micro_batch_size", least=1), 1))


def _pretraining(settings: Settings, peak: float, warmup: int) -> Schedule:
    """The rate is set for each batch, so an update has that of its last one."""
    if settings.raw("train.lr_warmup_fraction"):
        raise ScheduleError(
            "train.lr_warmup_fraction is a share of the data. Give lr_warmup_steps."
        )
    if settings.raw("devices") is None:
        settings.data["devices"] = "auto"
    processes = _processes(settings)
    each = settings.batches_per_update = _batches_per_update(settings, processes)
    context = settings.limit("train.max_seq_length") or settings.limit("model_config.block_size")
    if context is None:
        raise ScheduleError("train.max_seq_length is missing. Set it to the model's block_size.")
    tokens = settings.count("train.max_tokens", least=1) // processes
    batches = max(tokens // (settings.count("train.micro_batch_size") * context), each)
    settings.note_length(steps=batches // each)
    end = settings.number("train.min_lr", _DEFAULT_END)
    curve = cosine(peak=peak, warmup=min(warmup * each, batches), end=end, length=batches)
    return curve if each == 1 else curve.shift(each - 1).stretch(1 / each).until(batches // each)


TOOL = Tool("LitGPT", ("hyperparameters.yaml", "final/hyperparameters.yaml"), recognises, read)
