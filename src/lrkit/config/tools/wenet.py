"""WeNet's `train.yaml`, which has ESPnet's keys: `warmuplr` or `NoamHoldAnnealing`.

The first two updates have the same rate, so the curve runs one update behind ESPnet's. With a list
of rates for single modules, the curve is that of the last, which the rest of the model has.
"""

# Source: `wenet/utils/scheduler.py`, and `train_utils.py`, which sets the counter back to -1.

from lrkit.config.curves import nemo
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.config.tools import espnet
from lrkit.schedule.base import Schedule


def recognises(data: Data) -> Confidence:
    """ESPnet's keys, beside a `dataset_conf` of its own."""
    is_wenets = has_any(data, "dataset_conf.batch_conf", "dataset_conf.filter_conf", "collate_conf")
    if is_wenets and has_all(data, "optim_conf", "scheduler"):
        return Confidence.OWN
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The scheduler's curve, one update late."""
    peak = settings.numbers("optim_conf.lr", (0.001,))[-1]
    settings.note_length(epochs=settings.raw("max_epoch"))
    settings.batches_per_update = settings.count("accum_grad", None, least=1) or 1
    if settings.raw("train_engine") == "deepspeed":
        settings.note_caveat("train_engine", "a scheduler in DeepSpeed's config replaces this one")
    if settings.choice("scheduler", ("warmuplr", "NoamHoldAnnealing")) == "warmuplr":
        schedule = espnet.warmup_lr(settings, peak)
    else:
        steps = settings.count(f"{espnet.SECTION}.max_steps", least=1)
        schedule = nemo.noam_hold(nemo.Policy(settings, espnet.SECTION, peak, steps))
    settings.refuse_unread_in(espnet.SECTION)
    return schedule.shift(-1)


TOOL = Tool("WeNet", ("train.yaml",), recognises, read)
