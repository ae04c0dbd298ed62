"""SpeechBrain's `hyperparams.yaml`, if it has one scheduler.

`LinearScheduler` and `StepScheduler` count epochs, and the others updates. The recipes call a
scheduler only afterwards, so the first update has the optimizer's own rate, even before a warmup.
NewBob follows a metric, and has no curve.
"""

# Source: `speechbrain/nnet/schedulers.py`, and `recipes/` for when each is called.

import re
from collections.abc import Callable, Mapping
from typing import Any

from lrkit.config.curves import torch_classes
from lrkit.config.curves.clocks import over_epochs, starting_at
from lrkit.config.result import FollowsMetric, NotAConfig
from lrkit.config.settings import REQUIRED, Settings
from lrkit.config.tool import Confidence, Data, Tool
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import cyclic, decays, endless
from lrkit.schedule.primitives import chain, hold, ramp

_MODULE = "speechbrain.nnet.schedulers."
_BY_METRIC = ("NewBobScheduler", "ReduceLROnPlateau")
# The same classes also schedule a loss's weight, as `guided_attention_scheduler` does.
_RATE_KEY = re.compile(r"anneal|^lr_|^sch")


def recognises(data: Data) -> Confidence:
    """An object of SpeechBrain's."""
    is_speechbrains = any(name.startswith("speechbrain.") for name in _classes(data).values())
    return Confidence.OWN if is_speechbrains else Confidence.NONE


def _classes(data: Data) -> dict[str, str]:
    """The class of each object at the top, by its key."""
    objects = (key for key in data if isinstance(data[key], Mapping))
    return {str(key): str(data[key].get("_target_")) for key in objects}


def read(settings: Settings) -> Schedule:
    """The curve of the only scheduler."""
    settings.has_variables = True
    key = _scheduler_key(settings)
    kind = settings.choice(f"{key}._target_", [_MODULE + name for name in _BY_UPDATE | _BY_EPOCH])
    kind, epochs = kind.removeprefix(_MODULE), settings.limit("number_of_epochs")
    settings.note_length(epochs=epochs)
    if (switch := settings.limit("stage_one_epochs")) and epochs and switch < epochs:
        raise ScheduleError(
            f"After stage_one_epochs={switch} the script changes its optimizer, which is not "
            "modelled. Write the schedule with lrkit."
        )
    curve = (_BY_UPDATE | _BY_EPOCH)[kind](settings, key + ".")
    settings.refuse_unread_in(key)
    if (first := _optimizers_rate(settings)) is not None:
        curve = starting_at(first, curve)
    if kind in _BY_EPOCH:
        return over_epochs(settings, curve, settings.count("number_of_epochs", least=1))
    return curve


def _scheduler_key(settings: Settings) -> str:
    classes = _classes(settings.data)
    keys = [key for key in classes if _RATE_KEY.search(key) and "schedul" in classes[key]]
    for key in keys:
        if classes[key].endswith(_BY_METRIC):
            raise FollowsMetric.of(key, classes[key].rpartition(".")[2])
    if len(keys) == 1:
        return keys[0]
    found = f"several schedulers, {shown(keys)}" if keys else "no scheduler"
    raise NotAConfig(
        f"It has {found}, so only its script knows the curve. State that in words such as "
        '"cosine peak=3e-4 warmup=100".'
    )


def _optimizers_rate(settings: Settings) -> Any:
    classes = _classes(settings.data)
    key = next((key for key in classes if classes[key].startswith("torch.optim.")), None)
    if key is None:
        return None
    name = settings.remember(f"{key}._target_", classes[key])
    return settings.number(f"{key}.lr", torch_classes.default_rate(name) or REQUIRED)


# Each takes the config, and what the keys of the scheduler's arguments start with.


def _noam(settings: Settings, at: str) -> Schedule:
    peak, warmup = (
        settings.number(at + "lr_initial"),
        settings.count(at + "n_warmup_steps", least=1),
    )
    if width := settings.get(at + "model_size", units.positive, None):
        peak /= (width * warmup) ** 0.5
    return endless.inverse_sqrt(peak=peak, warmup=warmup)


def _linear_noam(settings: Settings, at: str) -> Schedule:
    warmup, kept = (
        settings.count(at + "n_warmup_steps", least=1),
        settings.count(at + "n_keep_steps"),
    )
    parts = ramp(warmup, start=0, end="100%"), hold(kept), endless.inverse_time(timescale=warmup)
    return chain(*parts, peak=settings.number(at + "lr_initial"))


def _warm_and_decay(settings: Settings, at: str) -> Schedule:
    """It counts a call only after it has set the rate, and decays on past `total_steps`."""
    warmup = settings.count(at + "n_warmup_steps")
    length = settings.count(at + "total_steps", least=warmup + 1) - warmup
    factor = settings.share(at + "decay_factor", 0.1) ** (1 / length)
    peak = settings.number(at + "lr")
    return endless.staircase(peak=peak, warmup=warmup, every=1, factor=factor).shift(-1)


def _linear_warmup(settings: Settings, at: str) -> Schedule:
    return decays.linear(
        peak=settings.number(at + "initial_value"),
        warmup=settings.count(at + "num_warmup_steps"),
        length=settings.count(at + "num_training_steps", least=1),
    )


def _cyclic(settings: Settings, at: str) -> Schedule:
    mode = settings.choice(at + "mode", ("triangular", "triangular2", "exp_range"), "triangular")
    return cyclic.triangular(
        peak=settings.number(at + "max_lr", 0.006),
        low=settings.number(at + "base_lr", 0.001),
        up=settings.count(at + "step_size", 2000, least=1),
        factor=0.5 if mode == "triangular2" else 1,
        gamma=settings.option_of("exp_range", mode, at + "gamma", units.positive, 1) or 1,
    )


def _linear(settings: Settings, at: str) -> Schedule:
    """The last of `epoch_count` epochs has the final value."""
    length = settings.count(at + "epoch_count", least=2) - 1
    peak, end = settings.number(at + "initial_value"), settings.number(at + "final_value")
    return decays.linear(peak=peak, end=end, length=length)


def _step(settings: Settings, at: str) -> Schedule:
    """Its first stair is one epoch short."""
    if half_life := settings.number(at + "half_life", None):
        every, factor = 1, 0.5 ** (1 / half_life)
    else:
        every = settings.count(at + "decay_drop", 2, least=1)
        factor = settings.number(at + "decay_factor", 0.5)
    peak = settings.number(at + "initial_value")
    return endless.staircase(peak=peak, every=every, factor=factor).shift(1)


_BY_UPDATE: dict[str, Callable[[Settings, str], Schedule]] = {
    "NoamScheduler": _noam,
    "LinearNoamScheduler": _linear_noam,
    "WarmAndExpDecayLRSchedule": _warm_and_decay,
    "LinearWarmupScheduler": _linear_warmup,
    "CyclicLRScheduler": _cyclic,
}
_BY_EPOCH = {"LinearScheduler": _linear, "StepScheduler": _step}

TOOL = Tool("SpeechBrain", ("hyperparams.yaml",), recognises, read)
