"""The configs of kohya's sd-scripts and GUI, with transformers' types or torch's classes.

The peak is `unet_lr`, if set. A float in `lr_warmup_steps` is a share, rounded down. A whole number
is divided by `num_processes`, which is 1 if absent. Adafactor with its own rate is refused.
"""

# Source: `get_scheduler_fix` in `library/train_util.py`, and the GUI's presets.

from collections.abc import Mapping
from typing import Any

from lrkit.config.curves import torch_classes
from lrkit.config.curves import transformers as curves
from lrkit.config.curves.transformers import Basics
from lrkit.config.settings import Settings, is_list, percent
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

_TYPES = (
    *("linear", "cosine", "cosine_with_restarts", "polynomial", "constant"),
    *("constant_with_warmup", "inverse_sqrt", "cosine_with_min_lr", "warmup_stable_decay"),
)
_TYPES_WITH_FLOOR = ("cosine_with_min_lr", "warmup_stable_decay")
_TYPES_WITH_CYCLES = ("cosine_with_restarts", *_TYPES_WITH_FLOOR)
_OWN_KEYS = (
    *("network_module", "network_dim", "unet_lr", "max_train_epochs", "save_model_as"),
    *("lr_scheduler_num_cycles", "lr_scheduler_power", "lr_scheduler_args", "enable_bucket"),
    *("lr_scheduler_min_lr_ratio", "lr_scheduler_timescale", "save_every_n_epochs", "output_name"),
)
_RATE_KEYS = ("learning_rate", "lr_scheduler", "unet_lr")
_OTHER_GROUPS = ("text_encoder_lr", "learning_rate_te", "learning_rate_te1", "learning_rate_te2")
_ARGUMENTS = "lr_scheduler_args"
_DEFAULT_RATE, _DEFAULT_STEPS = 2e-6, 1600
_TIMESCALE_WITHOUT_WARMUP = 10_000


def recognises(data: Data) -> Confidence:
    """A rate or a type, beside one of its own keys. Sections make no difference to it."""
    flat = _flattened(data)
    if not has_any(flat, *_RATE_KEYS) or isinstance(data.get("lr_scheduler"), Mapping):
        return Confidence.NONE
    has_own_optimizer_key = "optimizer_type" in flat and has_any(flat, "max_train_steps")
    own_keys = [key for key in _OWN_KEYS if key in flat]
    is_about_images = "pretrained_model_name_or_path" in flat or "train_data_dir" in flat
    if len(own_keys) > 1 or (has_own_optimizer_key and is_about_images):
        return Confidence.OWN
    if own_keys and own_keys != ["output_name"] and isinstance(flat.get("lr_scheduler"), str):
        return Confidence.OWN if "max_train_steps" in flat or is_about_images else Confidence.WEAK
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """transformers' curves, with a share of the run rounded down."""
    flat = _flattened(settings.data)
    if flat.get("lr_scheduler_num_cycles") == "":  # the GUI then makes a cycle of each epoch
        flat["lr_scheduler_num_cycles"] = flat.get("epoch")
        if flat.get("lr_scheduler") not in _TYPES_WITH_CYCLES:
            del flat["lr_scheduler_num_cycles"]
    settings.data = {key: value for key, value in flat.items() if value != ""}
    if "lr_warmup" in settings.data or has_all(settings.data, "epoch", "optimizer"):
        _translate_gui_keys(settings)
    _refuse_adafactors_own_rate(settings)
    steps = _steps(settings)
    basics = Basics(_peak(settings), 0, steps, settings.run_steps)
    if str(settings.raw("optimizer_type")).lower().endswith("schedulefree"):
        for key in [key for key in map(str, settings.data) if key.startswith("lr_")]:
            settings.note_ignored(key, "a schedule-free optimizer gets no scheduler")
        return curves.constant(basics)
    processes = settings.count("num_processes", None, least=1)
    if processes is None or processes == 1:
        schedule = _curve(settings, basics)
        if processes is None and _is_count(settings.raw("lr_warmup_steps")):
            settings.note_caveat(
                "lr_warmup_steps", "the warmup is that many updates divided by the number of GPUs"
            )
        return schedule
    # The scheduler steps once for each process. Its length is multiplied, but its warmup is not.
    total = basics.total()
    faster = _curve(settings, basics._replace(steps=total * processes))
    return faster.stretch(1 / processes)


def _flattened(data: Data) -> dict[Any, Any]:
    """The keys of all sections in one mapping, as sd-scripts reads a TOML file."""
    flat: dict[Any, Any] = {}
    for key, value in data.items():
        is_section = isinstance(value, Mapping) and key != _ARGUMENTS
        flat.update(value if is_section else {key: value})
    return flat


def _translate_gui_keys(settings: Settings) -> None:
    """Turn a preset of the GUI into the arguments that the GUI gives to the script."""
    data = settings.data
    warmup_percent = units.not_negative("lr_warmup", data.pop("lr_warmup", 0))
    warmup_steps = units.not_negative("lr_warmup_steps", data.get("lr_warmup_steps", 0))
    data["lr_warmup_steps"] = int(warmup_steps) if warmup_steps else warmup_percent / 100
    data.setdefault("optimizer_type", data.get("optimizer"))
    for key in "max_train_steps", "max_train_epochs":
        if key in data and not units.not_negative(key, data[key]):
            del data[key]
    if "max_train_steps" not in data:  # the GUI then counts the images
        data.setdefault("max_train_epochs", data.get("epoch", 1))


def _refuse_adafactors_own_rate(settings: Settings) -> None:
    is_adafactor = str(settings.raw("optimizer_type")).lower() == "adafactor"
    arguments = str(settings.raw("optimizer_args"))
    if is_adafactor and ("relative_step=False" not in arguments or "warmup_init=True" in arguments):
        raise ScheduleError(
            "Adafactor sets its own rate, and replaces lr_scheduler. To use the schedule, add "
            "relative_step=False to optimizer_args."
        )
    settings.allow("optimizer_args")


def _steps(settings: Settings) -> int | None:
    if epochs := settings.count("max_train_epochs", None):
        settings.note_ignored("max_train_steps", "max_train_epochs takes its place")
        settings.note_length(epochs=epochs)
        return None
    steps: int = settings.count("max_train_steps", _DEFAULT_STEPS, least=1)
    settings.note_length(steps=steps)
    return steps


def _peak(settings: Settings) -> float:
    """The rate of the U-Net, which is what most runs train."""
    rate = settings.number("learning_rate", _DEFAULT_RATE)
    peak = settings.number("unet_lr", None) or rate
    if peak != rate:
        settings.note_ignored("learning_rate", "the U-Net has unet_lr, which is the curve shown")
    for key in _OTHER_GROUPS:
        if str(settings.raw(key)) != str(peak):
            settings.note_caveat(key, "a text encoder follows the same curve from its own peak")
    return float(peak)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and value.isdigit())


def _count_or_share(name: str, value: Any) -> int | float:
    """An int counts updates, and a float is a share of the run."""
    if isinstance(value, str) and value.endswith("%"):
        return float(units.not_negative(name, value[:-1]) / 100)
    number = units.not_negative(name, value)
    if isinstance(number, float) and number > 1:
        raise ScheduleError(
            f"{name}={number} is a float, which kohya takes as a share of the run. "
            "Write a whole number without a point, or a share up to 1."
        )
    return number


def _length(settings: Settings, key: str, basics: Basics) -> int:
    length = settings.get(key, _count_or_share, 0)
    return int(length * basics.total()) if length and isinstance(length, float) else int(length)


def _torch_class(settings: Settings, basics: Basics) -> Schedule:
    """A class of torch, which is stepped with every update."""
    name = settings.get("lr_scheduler_type", torch_classes.class_name)
    if basics.warmup:
        raise ScheduleError(
            "lr_scheduler_type takes no warmup, and kohya stops with an error. Set it to 0."
        )
    settings.note_ignored("lr_scheduler", "lr_scheduler_type takes its place")
    settings.allow(*(key for key in map(str, settings.data) if key.startswith("lr_")))
    settings.data[_ARGUMENTS] = _keywords(settings.raw(_ARGUMENTS))
    total = basics.total()
    return torch_classes.curve(settings, name, _ARGUMENTS, basics.peak, total).until(total)


def _keywords(value: Any) -> Mapping[Any, Any]:
    """Keywords from a list such as ["T_max=100"], or from the same words in one string."""
    if isinstance(value, Mapping):
        return value
    words = value.split() if isinstance(value, str) else value or []
    if not is_list(words):
        raise ScheduleError(f'{_ARGUMENTS}={shown(value)} is not a list such as ["T_max=100"].')
    keywords: dict[str, Any] = {}
    for word in words:
        name, _, text = str(word).partition("=")
        is_several = text.startswith(("[", "("))
        keywords[name] = text.strip("[](),").split(",") if is_several else text.strip("'\"")
    return keywords


def _curve(settings: Settings, basics: Basics) -> Schedule:
    basics = basics._replace(warmup=_length(settings, "lr_warmup_steps", basics))
    if settings.raw("lr_scheduler_type"):
        return _torch_class(settings, basics)
    if arguments := settings.raw(_ARGUMENTS):
        raise ScheduleError(
            f"{_ARGUMENTS}={shown(arguments)} is modelled only for one of torch's classes in "
            "lr_scheduler_type. Remove it, or write the schedule with lrkit."
        )
    kind = settings.choice("lr_scheduler", _TYPES, "constant")
    cycles = settings.option_of(
        _TYPES_WITH_CYCLES, kind, "lr_scheduler_num_cycles", units.positive, 1
    )
    power = settings.option_of("polynomial", kind, "lr_scheduler_power", units.positive, 1)
    floor = settings.option_of(
        _TYPES_WITH_FLOOR, kind, "lr_scheduler_min_lr_ratio", units.not_negative
    )
    timescale = settings.option_of("inverse_sqrt", kind, "lr_scheduler_timescale", units.whole)
    settings.option_of("warmup_stable_decay", kind, "lr_decay_steps", _count_or_share, 0)
    if kind == "constant" and basics.warmup:
        raise ScheduleError(
            'lr_scheduler="constant" takes no warmup, and kohya stops with an error. '
            'Use "constant_with_warmup", or set the warmup to 0.'
        )
    if kind in ("constant", "constant_with_warmup"):
        return curves.constant_with_warmup(basics)
    if kind == "inverse_sqrt":
        default = None if basics.warmup else _TIMESCALE_WITHOUT_WARMUP
        return curves.inverse_sqrt(basics, timescale or default)
    if kind == "cosine_with_restarts":
        return curves.cosine_with_restarts(basics, cycles)
    if kind == "polynomial":  # its end is a factor that is worked out for `learning_rate`
        rate = settings.number("learning_rate", _DEFAULT_RATE)
        if not rate:
            raise ScheduleError('lr_scheduler="polynomial" needs a learning_rate above 0. Set one.')
        return curves.polynomial(basics, power, curves.POLYNOMIAL_END * (_peak(settings) / rate))
    if kind == "cosine_with_min_lr":
        if floor is None:
            raise ScheduleError("cosine_with_min_lr needs lr_scheduler_min_lr_ratio. Add it.")
        return curves.cosine(basics, cycles / 2, percent(floor))
    if kind == "warmup_stable_decay":
        decay = _length(settings, "lr_decay_steps", basics)
        return curves.warmup_stable_decay(basics, None, decay, low=floor or 0, cycles=cycles / 2)
    return curves.cosine(basics) if kind == "cosine" else curves.linear(basics)


TOOL = Tool("kohya", ("config_lora-*.toml", "config_dreambooth-*.toml"), recognises, read)
