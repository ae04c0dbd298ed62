"""DeepSpeed's `scheduler`: `WarmupLR`, `WarmupDecayLR`, `WarmupCosineLR`, `OneCycle` or
`LRRangeTest`.

Warmup is logarithmic by default, and runs one update behind its formula. `warmup_max_lr` replaces
the optimizer's rate, and `WarmupDecayLR` ends at `warmup_min_lr`. A file with "auto" is read only
through the Trainer's config that names it.
"""

# Source: DeepSpeed 0.20, `deepspeed/runtime/lr_schedules.py`. Its counter starts at -1.

from collections.abc import Mapping
from typing import Any

from lrkit.config import parsers
from lrkit.config.curves.transformers import Basics
from lrkit.config.settings import Settings, is_auto, is_list, percent, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import constant, inverse_time
from lrkit.schedule.primitives import chain, hold, ramp

_IN = "scheduler.params."
_OPTIMIZER_RATE = "optimizer.params.lr"
_MAY_REPLACE = "a scheduler in that file would replace this curve"
_FOR_EVER = 10**12  # updates: a length for a rise that has no end


def recognises(data: Data) -> Confidence:
    """One of its own schedulers, or its `zero_optimization`."""
    has_scheduler = has_any(data, "scheduler.params") or (
        has_any(data, "scheduler.type") and has_any(data, "train_batch_size", "optimizer")
    )
    if has_scheduler and str(data["scheduler"].get("type")).lower() in map(str.lower, _TYPES):
        return Confidence.OWN
    if "zero_optimization" in data:
        return Confidence.FAMILY
    return Confidence.WEAK if has_scheduler else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The curve of `scheduler`, whatever the training script would have made."""
    if not settings.section("scheduler"):
        raise ScheduleError(
            'This DeepSpeed config has no "scheduler", so the training script sets the schedule. '
            "Load the trainer's config."
        )
    kind = settings.choice("scheduler.type", _TYPES)
    keys = [_IN + name for name in settings.section(_IN[:-1]) if str(name).isidentifier()]
    settings.refuse_auto(*keys, *([_OPTIMIZER_RATE] if kind == "WarmupCosineLR" else []))
    if (counter := settings.get(_IN + "last_batch_iteration", units.number, -1)) != -1:
        raise ScheduleError(
            f"last_batch_iteration={counter} resumes a run. Remove it, and use Scheduler.seek."
        )
    settings.drop_defaults(_IN + "last_batch_iteration")
    schedule = _TYPES[kind](settings)
    settings.note_length(steps=settings.used.get(_IN + "total_num_steps"))
    if kind != "WarmupCosineLR" and settings.raw(_OPTIMIZER_RATE) not in settings.used.values():
        settings.note_ignored(_OPTIMIZER_RATE, "the scheduler has rates of its own")
    settings.refuse_unread_in(_IN[:-1])
    settings.allow(_IN[:-1])
    settings.refuse_unread_in("scheduler")
    return schedule


def under_trainer(settings: Settings, basics: Basics, *replaced: str) -> Schedule | None:
    """DeepSpeed's curve, if transformers' Trainer is given a DeepSpeed config with a scheduler.

    Args:
        settings: The Trainer's arguments. `deepspeed` holds that config, or names its file.
        basics: What the Trainer writes in place of each "auto".
        replaced: The Trainer's settings that DeepSpeed's scheduler then makes useless.
    """
    config = Settings(_config_of_trainer(settings))
    if not config.section("scheduler"):
        return None
    kind = settings.remember("deepspeed.scheduler.type", str(config.raw("scheduler.type")))
    written = config.section(_IN[:-1])
    for name, value in written.items():
        settings.remember(f"deepspeed.{_IN}{name}", tuple(value) if is_list(value) else value)
    for key in _OPTIMIZER_RATE, _IN + "warmup_max_lr":
        rate = config.raw(key)
        if rate is not None and not is_auto(rate) and _rate(key, rate) != basics.peak:
            raise ScheduleError(
                f"deepspeed.scheduler replaces the Trainer's, and its {key}={shown(rate)} differs "
                f'from learning_rate={basics.peak}, so the Trainer stops. Set it to "auto".'
            )
    in_place_of_auto = {
        "warmup_min_lr": lambda: 0,
        "warmup_max_lr": lambda: basics.peak,
        "warmup_num_steps": basics.warmup_steps,
        "total_num_steps": basics.total,
    }
    params = dict(written)
    for name, value in in_place_of_auto.items():
        if is_auto(params.get(name)):
            params[name] = value()
    filled = Settings(
        {
            "optimizer": {"params": {"lr": basics.peak}},
            "scheduler": {"type": kind, "params": params},
        }
    )
    schedule = read(filled)
    settings.defaults |= {f"deepspeed.{key}": value for key, value in filled.defaults.items()}
    reason = f"DeepSpeed's scheduler {kind} takes the place of the Trainer's"
    if not is_auto(written.get("warmup_num_steps")):
        replaced += ("warmup_steps", "warmup_ratio")
    for key in replaced:
        settings.note_ignored(key, reason)
    if not settings.ignored.keys() & set(replaced):
        settings.note_caveat("deepspeed.scheduler.type", reason)
    if basics.steps and filled.stated_steps != basics.steps:
        return schedule.until(basics.steps)
    return schedule


def _config_of_trainer(settings: Settings) -> Mapping[Any, Any]:
    """The DeepSpeed config that a trainer's holds or names. It is empty if there is none."""
    value = settings.raw("deepspeed")
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parsers.parse_json(value)
    elif isinstance(value, str) and value.lower().endswith(".json"):
        value = _named_file(settings, value)
    config = value if isinstance(value, Mapping) else {}
    settings.data["deepspeed"] = config
    return config


def _named_file(settings: Settings, name: str) -> Any:
    try:
        data = settings.named_file(name, from_root=True)
    except ScheduleError as error:
        cause = str(error).rstrip(".")
        settings.note_caveat("deepspeed", f"{_MAY_REPLACE}, but it is not read ({cause})")
        return None
    if data is None:
        settings.note_caveat("deepspeed", f"{_MAY_REPLACE}, but the file was not found")
    return data


def _rate(name: str, value: Any) -> float:
    """DeepSpeed also takes a list with one rate for each group."""
    rates = {units.not_negative(name, each) for each in (value if is_list(value) else [value])}
    if len(rates) != 1:
        raise ScheduleError(f"{name}={shown(value)} differs by group. Load each rate on its own.")
    return rates.pop()


def _warmup(settings: Settings) -> tuple[int, bool]:
    """The warmup's length, which DeepSpeed makes at least 2, and whether it is logarithmic."""
    steps = max(settings.count(_IN + "warmup_num_steps", 1000), 2)
    return steps, settings.choice(_IN + "warmup_type", ("log", "linear"), "log") == "log"


def _warmup_lr(settings: Settings) -> Schedule:
    low = settings.get(_IN + "warmup_min_lr", _rate, 0)
    peak = settings.get(_IN + "warmup_max_lr", _rate, None)
    if peak is None:
        peak = settings.number(_OPTIMIZER_RATE, None)
    steps, is_logarithmic = _warmup(settings)
    rise = without_zeros(warmup=steps, start=low)
    if is_logarithmic:  # it reaches the peak one update early
        rise = without_zeros(warmup=steps - 1, warmup_shape="logarithmic", start=low)
    return constant(peak=peak, **rise).shift(-1)


def _warmup_decay_lr(settings: Settings) -> Schedule:
    low = settings.get(_IN + "warmup_min_lr", _rate, 0)
    peak = settings.get(_IN + "warmup_max_lr", _rate, 0.001)
    total = settings.count(_IN + "total_num_steps", least=1)
    steps, is_logarithmic = _warmup(settings)
    rise = [ramp(steps, start=low, end="100%")]
    if is_logarithmic:
        rise = [ramp(steps - 1, start=low, end="100%", shape="logarithmic"), hold(1)]
    fall = ramp(max(total - steps, 0), end=low)
    return chain(chain(*rise, fall, hold(level=low)).shift(-1), peak=peak, length=total)


def _warmup_cosine_lr(settings: Settings) -> Schedule:
    start = percent(settings.number(_IN + "warmup_min_ratio", 0))
    end = percent(settings.number(_IN + "cos_min_ratio", 0.0001))
    total = settings.count(_IN + "total_num_steps", least=1)
    steps, is_logarithmic = _warmup(settings)
    fall = ramp(max(total - steps, 1), end=end, shape="cosine")
    if is_logarithmic:
        parts = ramp(steps - 1, start=start, end="100%", shape="logarithmic"), fall
    else:
        parts = ramp(steps, start=start, end="100%", shape="linear"), fall.shift(1)
    peak = settings.number(_OPTIMIZER_RATE, None)
    return chain(hold(1, level=0), *parts, peak=peak, length=total)


def _range_test(settings: Settings) -> Schedule:
    low = settings.get(_IN + "lr_range_test_min_lr", _rate, 0.001)
    size = settings.count(_IN + "lr_range_test_step_size", 2000, least=1)
    rate = settings.number(_IN + "lr_range_test_step_rate", 1)
    growth = ramp(_FOR_EVER, start=1, end=1 + rate * _FOR_EVER / size)
    if settings.flag(_IN + "lr_range_test_staircase"):
        growth = growth.stepwise(size)
    return constant(peak=low) * growth


def _one_cycle(settings: Settings) -> Schedule:
    low, peak = (settings.get(_IN + name, _rate) for name in ("cycle_min_lr", "cycle_max_lr"))
    up = settings.count(_IN + "cycle_first_step_size", 2000, least=1)
    down = settings.count(_IN + "cycle_second_step_size", up)
    stairs_up = settings.count(_IN + "cycle_first_stair_count", 0)
    stairs_down = settings.count(_IN + "cycle_second_stair_count", stairs_up)
    rate = settings.number(_IN + "decay_lr_rate", 0)
    size = settings.count(_IN + "decay_step_size", 0)
    momentum = "cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate"
    settings.allow(*(_IN + name for name in momentum))

    rise = ramp(stairs_up or up, start=low, end="100%")
    fall = ramp(stairs_down if stairs_down and down else down, start="100%", end=low)
    if stairs_up:
        rise = rise.stepwise(1).stretch(up / stairs_up)
    if stairs_down and down:
        # On the way down a stair is taken as soon as it is begun.
        fall = fall.stepwise(1).stretch(down).shift(down - 1).stretch(1 / stairs_down).until(down)
    after = hold(level=low)
    if rate and size:
        after = inverse_time(peak=low, timescale=size).stretch(1 / rate)
    return chain(rise, fall, after, peak=peak)


_TYPES = {
    "WarmupLR": _warmup_lr,
    "WarmupDecayLR": _warmup_decay_lr,
    "WarmupCosineLR": _warmup_cosine_lr,
    "OneCycle": _one_cycle,
    "LRRangeTest": _range_test,
}


TOOL = Tool("DeepSpeed", ("ds_config*.json",), recognises, read)
