"""The settings that icefall prints at its log's head, for Eden or for Noam.

Eden falls with both the updates and the epochs, so it needs the updates in an epoch. Its warmup is
fixed in each recipe's script, and fine-tuning recipes, whose warmups differ, are refused.
"""

# Source: each recipe's `optim.py` and `train.py`.

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import endless
from lrkit.schedule.primitives import chain, hold, ramp

_EDEN_KEYS, _NOAM_KEYS = ("lr_batches", "lr_epochs"), ("lr_factor", "warm_step", "attention_dim")
_FINE_TUNING_KEYS = ("do_finetune", "finetune_ckpt", "pretrained_dir")
_WARMUP = 500
_NEVER = 10**15  # a timescale that switches one of Eden's two decays off


def recognises(data: Data) -> Confidence:
    """The keys of Eden or of Noam, beside one that every recipe prints."""
    has_rates = has_all(data, *_EDEN_KEYS) or has_all(data, *_NOAM_KEYS)
    is_icefalls = has_rates and has_any(data, "batch_idx_train", "env_info", "exp_dir")
    return Confidence.OWN if is_icefalls else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The rate of each update. The scheduler has counted it by then."""
    settings.has_variables = True
    settings.note_length(epochs=settings.raw("num_epochs"))
    if not has_all(settings.data, *_EDEN_KEYS):
        return endless.noam(
            d_model=settings.get("attention_dim", units.positive),
            warmup=settings.count("warm_step", least=1),
            scale=settings.number("lr_factor"),
        )
    if has_any(settings.data, *_FINE_TUNING_KEYS, "lr_hours"):
        raise ScheduleError(
            "This recipe's script sets Eden's warmup or clock, so the settings do not determine "
            "the schedule. Write it with lrkit.eden."
        )
    has_warmup = "base_lr" in settings.data  # the first Eden had `initial_lr`, and no warmup
    peak = settings.number("base_lr" if has_warmup else "initial_lr")
    batches, epochs = (settings.get(key, units.positive) for key in _EDEN_KEYS)
    by_update = endless.eden(
        peak=peak, timescale=batches, epoch=_NEVER, epoch_timescale=1, warmup=0
    )
    if has_warmup:
        by_update *= chain(ramp(_WARMUP, start=_warmup_start(settings), end=1), hold())
    return by_update.shift(1) * _by_epoch(epochs)


def _by_epoch(timescale: float) -> Schedule:
    """Eden's other decay. On a slower clock, a timescale such as 3.5 epochs is not rounded."""
    scale, each = (f"{n} epochs" for n in units.exact(timescale).as_integer_ratio())
    decay = endless.eden(peak=1, timescale=_NEVER, epoch_timescale=scale, epoch=each, warmup=0)
    return decay.stretch(1 / units.exact(timescale).denominator)


def _warmup_start(settings: Settings) -> float:
    """LibriSpeech's Zipformer has started lower since January 2025."""
    is_zipformer = has_all(settings.data, "full_libri", "use_cr_ctc")
    is_older = "2024" in str(settings.raw("env_info.icefall-git-date"))
    return 0.1 if is_zipformer and not is_older else 0.5


TOOL = Tool("icefall", (), recognises, read)
