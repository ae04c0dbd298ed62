"""YOLOv5's `opt.yaml` or `hyp.yaml`, each read with the other beside it. A step is a batch.

The warmup lasts at least 100 batches. After it, each epoch has the rate of the epoch before.
"""

# Source: `train.py`.

from collections.abc import Mapping

from lrkit.config.curves import yolo
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule.base import Schedule

_OPTIONS, _RATES = "opt.yaml", "hyp.yaml"
# Until February 2022, and in YOLOv7, the decay was a cosine unless `linear_lr` was set, and the
# warmup was longer. The option `cos_lr` came with both changes.
_SHORTEST_WARMUP, _OLD_SHORTEST_WARMUP = 100, 1000
_FORKS_KEYS = ("loss_ota", "paste_in", "dfl")  # of YOLOv7 and YOLOv9
_FORKS_SCHEDULES = ("flat_cos_lr", "fixed_lr")


def recognises(data: Data) -> Confidence:
    """`opt.yaml` has `hyp`, and `hyp.yaml` has the weights of YOLOv5's losses."""
    if has_all(data, "hyp", "epochs") and has_any(data, "hyp.lr0", "noautoanchor"):
        return Confidence.OWN
    if has_all(data, "lr0", "lrf") and has_any(data, "obj", "anchor_t"):
        return Confidence.WEAK if has_any(data, *_FORKS_KEYS) else Confidence.OWN
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The rate of the weights for each batch. That of the biases differs during the warmup."""
    _join_both_files(settings)
    for key in _FORKS_SCHEDULES:
        if settings.raw(key):
            raise ScheduleError(f"{key} is set, which lrkit does not model. Write it with lrkit.")
    is_old = "noautoanchor" in settings.data and "cos_lr" not in settings.data
    if settings.remember("cosine_by_default", is_old):
        is_cosine, shortest = not settings.flag("linear_lr"), _OLD_SHORTEST_WARMUP
    else:
        is_cosine, shortest = settings.flag("cos_lr"), _SHORTEST_WARMUP
    peak, end = settings.number("hyp.lr0"), settings.number("hyp.lrf")
    settings.number("hyp.warmup_epochs")  # before the reader stops for the run's length
    epochs = settings.count("epochs", 100, least=1)
    settings.note_length(epochs=epochs)
    batches = settings.run_steps(epochs)
    return yolo.curve(
        peak=peak,
        end=end,
        is_cosine=is_cosine,
        epochs=epochs,
        batches=batches,
        warmup=yolo.long_warmup(settings, "hyp.warmup_epochs", batches / epochs, shortest),
        lags=True,
    )


def _join_both_files(settings: Settings) -> None:
    """Make the data that of a recent `opt.yaml`, which has the rates under `hyp`."""
    data = settings.data
    if "hyp" not in data:
        options = _beside(settings, _OPTIONS) or {}
        given = {key: data[key] for key in ("epochs", "cos_lr") if key in data}
        settings.data = {**options, **given, "hyp": data}
    elif not isinstance(data["hyp"], Mapping):
        rates = _beside(settings, _RATES)
        if rates is None:
            raise ScheduleError(
                f"hyp={shown(data['hyp'])} names the file with the rates. "
                f"Put it beside this one, as {_RATES}."
            )
        data["hyp"] = rates


def _beside(settings: Settings, name: str) -> Data | None:
    try:
        data = settings.named_file(name)
    except ScheduleError as error:
        raise ScheduleError(f"{name}, beside it: {error}") from None
    return data if isinstance(data, Mapping) else None


TOOL = Tool("YOLOv5", (_OPTIONS, _RATES), recognises, read)
