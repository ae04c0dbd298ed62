"""`TrainingArguments` of transformers 5 and TRL, with `lr_scheduler_kwargs`.

`constant` ignores the warmup. A share of warmup is rounded up as a float: 0.07 of 100 is 8. A
scheduler in the `deepspeed` config replaces the Trainer's. A missing `learning_rate` is 5e-5,
though TRL's trainers have their own.
"""

# Source: `optimization.py` and `training_args.py`.

from collections.abc import Callable

from lrkit.config import parsers
from lrkit.config.curves import transformers as curves
from lrkit.config.curves.transformers import Basics
from lrkit.config.result import FollowsMetric
from lrkit.config.settings import Settings, percent
from lrkit.config.tool import Confidence, Data, Tool, has_any, has_only
from lrkit.config.tools import deepspeed
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

KWARGS = "lr_scheduler_kwargs"
DEFAULT_RATE = 5e-5
_IN = KWARGS + "."
_TIMESCALE_WITHOUT_WARMUP = 10_000
_WARMUP_SHAPES = {"linear": "linear", "cosine": "cosine", "1-sqrt": "sqrt-remaining"}

_COMMON_KEYS = ("max_steps", "num_train_epochs", "warmup_steps", "output_dir")
_OWN_KEYS = ("per_device_train_batch_size", "save_strategy", "eval_strategy", "evaluation_strategy")
# Scripts with a loop of their own borrow `lr_scheduler_type`, and pass what they like with it.
_KEYS_OF_OTHER_SCRIPTS = (
    "num_warmup_steps",
    "max_train_steps",
    "lr_warmup_steps",
    "with_tracking",
    "checkpointing_steps",
)


def recognises(data: Data) -> Confidence:
    """`lr_scheduler_type`, or a rate or a warmup beside a key that only the Trainer has."""
    if "lr_scheduler_type" in data:
        return Confidence.WEAK if has_any(data, *_KEYS_OF_OTHER_SCRIPTS) else Confidence.FAMILY
    if "learning_rate" in data and isinstance(data.get("lr_scheduler"), str):
        return Confidence.NONE  # axolotl's name for the type, or diffusers'
    if "warmup_ratio" in data and has_only(data, "warmup_ratio", "learning_rate", *_COMMON_KEYS):
        return Confidence.FAMILY
    if "warmup_ratio" in data or ("learning_rate" in data and has_any(data, *_COMMON_KEYS)):
        is_trainers = has_any(data, *_OWN_KEYS) and not has_any(
            data, "base_model", *_KEYS_OF_OTHER_SCRIPTS
        )
        return Confidence.FAMILY if is_trainers else Confidence.WEAK
    return Confidence.NONE


def read(settings: Settings, rate: float = DEFAULT_RATE, kind: str = "linear") -> Schedule:
    """The Trainer's curve. A tool that is built on it passes its own default rate and type."""
    basics = read_basics(settings, settings.number("learning_rate", rate), read_warmup(settings))
    if replaced := deepspeed.under_trainer(settings, basics, "lr_scheduler_type", KWARGS):
        return replaced
    return curve(settings, basics, read_type(settings, "lr_scheduler_type", kind))


def read_warmup(settings: Settings) -> int | float:
    """A number of updates, or a share as a float. `warmup_steps` may be either."""
    steps, ratio = settings.number("warmup_steps", 0), settings.share("warmup_ratio", 0)
    settings.drop_defaults("warmup_ratio")
    if steps:
        if ratio != steps:  # transformers 5 copies the ratio into `warmup_steps`
            settings.note_ignored("warmup_ratio", "warmup_steps takes its place")
        return int(steps) if steps >= 1 else float(steps)
    if ratio:
        settings.drop_defaults("warmup_steps")
        return float(ratio)
    return 0


def read_basics(
    settings: Settings, peak: float, warmup: int | float, epochs_key: str = "num_train_epochs"
) -> Basics:
    """The run's length, with the peak and the warmup. A `max_steps` of -1 is no length."""
    if isinstance(text := settings.raw(KWARGS), str):
        try:
            settings.data[KWARGS] = parsers.parse_json(text or "{}")
        except ScheduleError:
            raise ScheduleError(f"{KWARGS}={shown(text)} is not a JSON object.") from None
    settings.allow(KWARGS)
    steps = settings.limit("max_steps")
    settings.note_length(steps=steps, epochs=settings.raw(epochs_key))
    return Basics(peak, warmup, steps, settings.run_steps)


def read_type(settings: Settings, key: str, default: str, *others: str) -> str:
    """The scheduler's type: one of transformers', or one of `others`."""
    if settings.raw(key) in ("reduce_lr_on_plateau", "greedy"):
        raise FollowsMetric.of(key, settings.raw(key))
    if settings.raw(key) == "lrkit":  # as the adapter tells a tracker
        raise ScheduleError("lrkit's `attach` replaced its schedule. Give the run's lrkit.json.")
    return str(settings.choice(key, [*_TYPES, *others], default))


def curve(settings: Settings, basics: Basics, kind: str) -> Schedule:
    """The curve of one type, with the keywords in `lr_scheduler_kwargs`."""
    schedule = _TYPES[kind](settings, basics)
    if kind == "constant":
        for key in "warmup_steps", "warmup_ratio":
            settings.note_ignored(key, curves.NO_WARMUP, is_slip=True)
    if kind == "cosine_with_restarts" and _IN + "num_cycles" in settings.defaults:
        key = "lr_scheduler_type" if "lr_scheduler_type" in settings.used else "lr_scheduler"
        reason = f"it never restarts unless {KWARGS} has a num_cycles above 1"
        settings.note_ignored(key, reason, is_slip=True)
    if kind in ("constant", "constant_with_warmup"):
        settings.note_ignored(KWARGS, f'the type "{kind}" takes no keywords')
    else:
        settings.refuse_unread_in(KWARGS)
    return schedule


def warmup_stable_decay(
    settings: Settings, basics: Basics, stable: int | None, decay: int
) -> Schedule:
    """That type with the given lengths, and the other keywords in `lr_scheduler_kwargs`."""
    low = settings.share(_IN + "min_lr_ratio", 0)
    rise = _WARMUP_SHAPES[settings.choice(_IN + "warmup_type", _WARMUP_SHAPES, "linear")]
    fall = settings.choice(_IN + "decay_type", _WARMUP_SHAPES, "cosine")
    cycles = _cycles(settings)
    return curves.warmup_stable_decay(
        basics, stable, decay, low=low, cycles=cycles, warmup_shape=rise, decay_shape=fall
    )


def _cycles(settings: Settings, default: float = curves.HALF_A_CYCLE) -> float:
    cycles = settings.get(_IN + "num_cycles", units.positive, default)
    if default == curves.HALF_A_CYCLE:  # that is what anyone means by a cosine
        settings.drop_defaults(_IN + "num_cycles")
    return float(cycles)


def _floor(settings: Settings) -> float | str:
    level, share = (settings.number(_IN + name, None) for name in ("min_lr", "min_lr_rate"))
    if (level is None) == (share is None):
        raise ScheduleError(f"{KWARGS} must have one of min_lr and min_lr_rate. Give just one.")
    return percent(share) if level is None else float(level)


def _cosine_from_one(settings: Settings, basics: Basics) -> Schedule:
    start = settings.number(_IN + "warmup_lr_rate", None)
    return curves.cosine_from_one(basics, _cycles(settings), start, _floor(settings))


def _polynomial(settings: Settings, basics: Basics) -> Schedule:
    power = settings.get(_IN + "power", units.positive, 1)
    return curves.polynomial(basics, power, settings.number(_IN + "lr_end", curves.POLYNOMIAL_END))


def _inverse_sqrt(settings: Settings, basics: Basics) -> Schedule:
    default = None if basics.warmup else _TIMESCALE_WITHOUT_WARMUP
    return curves.inverse_sqrt(basics, settings.count(_IN + "timescale", default, least=1))


def _warmup_stable_decay(settings: Settings, basics: Basics) -> Schedule:
    stable = settings.count(_IN + "num_stable_steps", None)
    return warmup_stable_decay(settings, basics, stable, settings.count(_IN + "num_decay_steps"))


_TYPES: dict[str, Callable[[Settings, Basics], Schedule]] = {
    "linear": lambda settings, basics: curves.linear(basics),
    "cosine": lambda settings, basics: curves.cosine(basics, _cycles(settings)),
    "cosine_with_restarts": lambda settings, basics: curves.cosine_with_restarts(
        basics, _cycles(settings, default=1)
    ),
    "polynomial": _polynomial,
    "constant": lambda settings, basics: curves.constant(basics),
    "constant_with_warmup": lambda settings, basics: curves.constant_with_warmup(basics),
    "inverse_sqrt": _inverse_sqrt,
    "cosine_with_min_lr": lambda settings, basics: curves.cosine(
        basics, _cycles(settings), _floor(settings)
    ),
    "cosine_warmup_with_min_lr": _cosine_from_one,
    "warmup_stable_decay": _warmup_stable_decay,
}

TOOL = Tool(
    "transformers", ("training_args.bin", "checkpoint-*/training_args.bin"), recognises, read
)
