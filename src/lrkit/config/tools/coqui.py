"""Coqui TTS's `config.json`, with `NoamLR` or one of torch's schedulers.

A GAN uses `lr_gen` and `lr_scheduler_gen`, and not `lr`. Unless `scheduler_after_epoch` is false,
the scheduler is stepped once an epoch, so NoamLR's `warmup_steps` are epochs.
"""

# Source: `trainer/trainer.py` and `trainer/torch.py` of coqui-ai/Trainer.

from lrkit.config.curves import torch_classes
from lrkit.config.curves.clocks import over_epochs
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import endless


def recognises(data: Data) -> Confidence:
    """A scheduler's `_params`, beside a key of its trainer."""
    has_scheduler = has_any(data, "lr_scheduler_params", "lr_scheduler_gen_params")
    is_coquis = has_scheduler and has_any(data, "scheduler_after_epoch", "print_step")
    return Confidence.OWN if is_coquis else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The scheduler's curve, or a constant rate if there is none."""
    settings.has_variables = True
    is_gan = settings.remember("is_gan", has_any(settings.data, "lr_gen"))
    key = "lr_scheduler_gen" if is_gan else "lr_scheduler"
    peak = _rate_of_gan(settings) if is_gan else settings.number("lr", 0.001)
    epochs = settings.count("epochs", 1000, least=1)
    settings.note_length(epochs=epochs)
    settings.batches_per_update = settings.count("grad_accum_steps", None, least=1) or 1
    if not settings.raw(key):
        settings.note(f"the rate is constant, since the config has no {key}")
        return endless.constant(peak=peak)
    is_by_epoch, section = settings.flag("scheduler_after_epoch", default=True), f"{key}_params"
    if str(settings.raw(key)).lower() == "noamlr":
        settings.choice(key, ["NoamLR"])
        warmup = settings.count(f"{section}.warmup_steps", least=1)
        settings.refuse_unread_in(section)
        if is_by_epoch and warmup > epochs:
            reason = f"with scheduler_after_epoch it counts epochs, and the run has only {epochs}"
            settings.note_ignored(f"{section}.warmup_steps", reason, is_slip=True)
        schedule = endless.inverse_sqrt(peak=peak, warmup=warmup).shift(1).shift(-1)
    else:
        kind = settings.get(key, torch_classes.class_name)
        schedule = torch_classes.curve(
            settings, kind, section, peak, epochs if is_by_epoch else None
        )
    return over_epochs(settings, schedule, epochs) if is_by_epoch else schedule


def _rate_of_gan(settings: Settings) -> float | None:
    """The rate, if both networks have the same. The vocoders swap their two schedulers."""
    for gen in "lr_scheduler_gen", "lr_scheduler_gen_params":
        disc = gen.replace("_gen", "_disc")
        if disc in settings.data and settings.raw(disc) != settings.raw(gen):
            raise ScheduleError(f"{gen} and {disc} differ. Write each schedule with lrkit.")
    rate = settings.number("lr_gen")
    if settings.number("lr_disc", None) in (None, rate):
        return float(rate)
    settings.note_caveat("lr_disc", "the two networks have different peaks")
    return None


TOOL = Tool("Coqui TTS", ("config.json",), recognises, read)
