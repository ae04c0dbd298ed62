"""LightningCLI's `config.yaml`, with one of torch's schedulers under `lr_scheduler`.

The scheduler steps once an epoch, even `OneCycleLR`. `CosineAnnealingLR` rises again after `T_max`.
"""

import math
from collections.abc import Mapping

from lrkit.config.curves import torch_classes
from lrkit.config.curves.clocks import by_epoch, lasting, over_epochs
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any, has_only
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import endless

_ARGUMENTS = "lr_scheduler.init_args"
_SECTIONS = ("optimizer", "lr_scheduler", "model", "data", "ckpt_path")
_DEFAULT_EPOCHS = 1000


def recognises(data: Data) -> Confidence:
    """An optimizer or a scheduler with a `class_path`, beside `trainer` or with no other key.

    Other programs that use jsonargparse, such as LitGPT, name their optimizer in the same way.
    """
    data = _of_fit(data)
    if not has_any(data, "optimizer.class_path", "lr_scheduler.class_path"):
        return Confidence.NONE
    if has_any(data, "trainer", "seed_everything") or has_only(data, *_SECTIONS):
        return Confidence.OWN
    return Confidence.NONE


def _of_fit(data: Data) -> Data:
    section = data.get("fit")
    return section if isinstance(section, Mapping) else data


def read(settings: Settings) -> Schedule:
    """The scheduler's curve over the epochs, or a constant rate if there is no scheduler."""
    settings.data = dict(_of_fit(settings.data))
    if "StochasticWeightAveraging" in str(settings.raw("trainer.callbacks")):
        raise ScheduleError(
            "The callback StochasticWeightAveraging replaces the scheduler during the run, which "
            "is not modelled. Write the schedule with lrkit."
        )
    steps, epochs = (settings.limit(f"trainer.max_{unit}") for unit in ("steps", "epochs"))
    if steps is None and settings.raw("trainer.max_epochs") is None:
        epochs = settings.count("trainer.max_epochs", _DEFAULT_EPOCHS)
    settings.note_length(steps=None if epochs else steps, epochs=epochs)
    peak = _peak(settings)
    if not settings.section("lr_scheduler"):
        settings.note("the rate is constant, since the config has no lr_scheduler")
        return lasting(endless.constant(peak=peak), steps)
    kind = settings.get("lr_scheduler.class_path", torch_classes.class_name)
    schedule = torch_classes.curve(settings, kind, _ARGUMENTS, peak, None if steps else epochs)
    if kind in torch_classes.WITH_OWN_PEAK:
        settings.note_ignored("optimizer.init_args.lr", f"{kind} has rates of its own")
        settings.note(f"the lengths of {kind} count epochs, since it is stepped once an epoch")
    settings.allow(_ARGUMENTS)
    settings.refuse_unread_in("lr_scheduler")
    if epochs and not steps:
        return over_epochs(settings, schedule, epochs)
    epoch_length = settings.epoch_length()
    total = steps or settings.run_steps()
    if epochs:  # the run ends at whichever limit comes first
        total = min(total, round(epochs * epoch_length))
    return by_epoch(schedule.until(math.ceil(total / epoch_length)), epoch_length).until(total)


def _peak(settings: Settings) -> float | None:
    if settings.raw("optimizer.class_path") is None and settings.raw("optimizer.init_args") is None:
        return None
    default = torch_classes.default_rate(settings.raw("optimizer.class_path"))
    peak: float | None = settings.number("optimizer.init_args.lr", default)
    return peak


TOOL = Tool("LightningCLI", ("config.yaml", "version_*/config.yaml"), recognises, read)
