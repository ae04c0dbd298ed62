"""Ultralytics' `args.yaml`. A step is a batch.

The warmup moves with each batch, and the decay with each epoch. `optimizer: auto` ignores `lr0`, so
the config gives no peak. Older versions, told by their keys, warm up for at least 100 batches.
`time` is refused.
"""

# Source: Ultralytics 8, `engine/trainer.py`. 8.4.120 and 8.4.150 leave a warmup that ends within an
# epoch one batch short of the peak, which is not modelled.

from lrkit.config.curves import yolo
from lrkit.config.settings import Settings, is_auto
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any, has_only
from lrkit.errors import ScheduleError, shown
from lrkit.schedule.base import Schedule

_OWN_KEYS = ("nbs", "close_mosaic", "dfl", "overlap_mask")
_SCHEDULE_KEYS = ("lr0", "lrf", "cos_lr", "warmup_epochs", "epochs", "optimizer", "warmup_bias_lr")
_YOLOV5_KEYS = ("obj", "anchor_t", "hyp")

# A run's `args.yaml` has every setting, so its keys tell which version wrote it.
_KEYS_OF_A_SAVED_RUN = ("save_period", "plots", "overlap_mask", "deterministic")
_SINCE_8_1_47 = "bgr"  # by then the scheduler stepped before each epoch, and no longer after it
_SINCE_8_4_120 = "channels_last"  # by then the warmup no longer lasted at least 100 batches
_OLD_SHORTEST_WARMUP = 100


def recognises(data: Data) -> Confidence:
    """`lr0` or `lrf`, beside one of its own keys or with no other tool's."""
    if not has_any(data, "lr0", "lrf") or has_any(data, *_YOLOV5_KEYS):
        return Confidence.NONE
    if has_any(data, *_OWN_KEYS) or has_all(data, "task", "mode"):
        return Confidence.OWN
    if not has_all(data, "lr0", "lrf"):
        return Confidence.NONE
    if has_only(data, *_SCHEDULE_KEYS) or has_any(data, "cos_lr", "imgsz"):
        return Confidence.FAMILY
    return Confidence.WEAK


def read(settings: Settings) -> Schedule:
    """The rate of the weights for each batch. That of the biases differs during the warmup."""
    if hours := settings.raw("time"):
        raise ScheduleError(
            f"time={shown(hours)} makes Ultralytics work out the number of epochs as it runs, so "
            "the config does not determine the schedule. Set epochs in its place."
        )
    is_saved = has_all(settings.data, *_KEYS_OF_A_SAVED_RUN)
    lags = settings.remember("steps_after_epoch", is_saved and _SINCE_8_1_47 not in settings.data)
    is_old = settings.remember("long_warmup", is_saved and _SINCE_8_4_120 not in settings.data)
    peak = _peak(settings)
    epochs = settings.count("epochs", 100, least=1)
    settings.note_length(epochs=epochs)
    settings.allow("warmup_momentum", "warmup_bias_lr")
    end, is_cosine = settings.number("lrf", 0.01), settings.flag("cos_lr")
    warmup_epochs = settings.number("warmup_epochs", yolo.WARMUP_EPOCHS)
    batches = settings.run_steps(epochs)
    if not warmup_epochs:
        warmup = None
    elif is_old:
        warmup = yolo.long_warmup(settings, "warmup_epochs", batches / epochs, _OLD_SHORTEST_WARMUP)
    else:
        warmup = round(min(warmup_epochs, epochs - 1) * (batches / epochs))
    return yolo.curve(
        peak=peak,
        end=end,
        is_cosine=is_cosine,
        epochs=epochs,
        batches=batches,
        warmup=warmup,
        lags=lags,
    )


def _peak(settings: Settings) -> float | None:
    optimizer = str(settings.raw("optimizer") or "auto")
    if not settings.remember("picks_its_own_rate", is_auto(optimizer)):
        return float(settings.number("lr0", 0.01))
    if settings.raw("optimizer") is None:
        settings.defaults["optimizer"] = "auto"
    settings.note_ignored(
        "lr0", 'optimizer="auto" picks the rate from the number of classes and of updates'
    )
    return None


TOOL = Tool("Ultralytics", ("args.yaml",), recognises, read)
