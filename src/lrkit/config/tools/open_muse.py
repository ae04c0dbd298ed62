"""open-muse's `lr_scheduler`, a layout that TiTok and maskbit took over.

None of the scripts passes on `num_cycles`, `power` or `minimum_rate`, so those always have their
defaults.
"""

# Source: `muse/lr_schedulers.py` of huggingface/open-muse at 64e1afe.

from collections.abc import Callable, Mapping
from functools import partial

from lrkit.config.curves.clocks import lasting
from lrkit.config.settings import Settings, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_all
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.decays import cosine, linear
from lrkit.schedule.presets.endless import constant

RATE = "optimizer.params.learning_rate"
TYPE = "lr_scheduler.scheduler"
PARAMS = "lr_scheduler.params"
_STEPS = "training.max_train_steps"
_LEFT_OPEN = "???"  # OmegaConf's mark for a value that the command line must give

DECAYS: dict[str, Callable[..., Schedule]] = {
    "linear": linear,
    "cosine": cosine,
    "cosine_with_restarts": cosine,  # with one cycle
    "polynomial": partial(linear, end=1e-7),  # with a power of 1
}


def read(settings: Settings, decays: Mapping[str, Callable[..., Schedule]] = DECAYS) -> Schedule:
    """A constant, or a warmup and then one of the `decays`."""
    kind = settings.choice(TYPE, [*decays, "constant", "constant_with_warmup"])
    peak, steps = _peak(settings), run_length(settings)
    note_unread_params(settings, "learning_rate", "warmup_steps")
    if kind == "constant":
        settings.note_ignored(f"{PARAMS}.warmup_steps", "the constant schedule has no warmup")
        return lasting(constant(**without_zeros(peak=peak)), steps)
    warmup = settings.count(f"{PARAMS}.warmup_steps")
    if kind == "constant_with_warmup":
        return lasting(constant(**without_zeros(peak=peak, warmup=warmup)), steps)
    return decays[kind](**without_zeros(peak=peak, warmup=warmup, length=steps))


def _peak(settings: Settings) -> float | None:
    """The optimizer's rate, or None if the config does not settle it."""
    if settings.raw(RATE) == _LEFT_OPEN:
        return None
    rate = float(settings.get(RATE, units.positive))
    if _as_number(settings.raw(f"{PARAMS}.learning_rate")) != rate:
        settings.note_ignored(f"{PARAMS}.learning_rate", f"the peak is {RATE}")
    if not settings.flag("optimizer.params.scale_lr"):
        return rate
    settings.note_caveat(
        "optimizer.params.scale_lr",
        f"the peak is {rate:g} times the batch size, the accumulation steps and the number of "
        "processes, which the config does not give",
    )
    return None


def _as_number(value: object) -> float | None:
    try:
        return units.number("value", value)
    except ScheduleError:
        return None


def run_length(settings: Settings) -> int | None:
    """The run's updates, if the config gives them."""
    if settings.raw(_STEPS) == _LEFT_OPEN:
        return None
    steps: int | None = settings.count(_STEPS, None, least=1)
    settings.note_length(steps=steps)
    return steps


def note_unread_params(settings: Settings, *read: str) -> None:
    """Report the scheduler's settings other than `read`, which the training scripts pass on."""
    for name in settings.section(PARAMS):
        if name not in read:
            settings.note_ignored(f"{PARAMS}.{name}", "the training script does not pass it on")


def has_layout(data: Data) -> bool:
    """Whether the config is open-muse's, or that of a project that was built on it."""
    return has_all(data, TYPE, RATE)


def is_maskbits_type(data: Data) -> bool:
    """Whether a config with open-muse's layout names the type that only maskbit has."""
    return bool(data["lr_scheduler"]["scheduler"] == "cosine_with_minimum")


def recognises(data: Data) -> Confidence:
    """By its layout, unless TiTok or maskbit finds keys of its own."""
    return Confidence.FAMILY if has_layout(data) else Confidence.NONE


TOOL = Tool("open-muse", ("config.yaml",), recognises, read)
