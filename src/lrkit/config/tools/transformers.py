"""`TrainingArguments`, as in TRL and LLaMA-Factory: transformers 5, `optimization.py`."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from lrkit.config import files
from lrkit.config.settings import Settings, percent, without_zeros
from lrkit.config.tool import Data, Evidence, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.presets import decays, endless
from lrkit.schedule.presets.parts import wave
from lrkit.schedule.primitives import chain, hold, ramp

KWARGS = "lr_scheduler_kwargs"
_IN = KWARGS + "."
_MAX_CYCLES = 10**6
_WARMUP_SHAPES = {"linear": "linear", "cosine": "cosine", "1-sqrt": "sqrt-remaining"}


class Job(NamedTuple):
    """What every scheduler type is given. `warmup` is a count, or a share as a float."""

    settings: Settings
    peak: float
    warmup: int | float
    max_steps: int | None

    def counts(self) -> tuple[int, int]:
        """The warmup and the run, in updates."""
        total = self.max_steps or self.settings.run_steps()
        is_share = isinstance(self.warmup, float)
        return math.ceil(total * self.warmup if is_share else self.warmup), total

    def rise(self) -> int | str:
        """The warmup as a length: a share, if that is exact for every run."""
        # transformers rounds up a product of floats, so that its 0.07 of 100 is 8.
        overshoots = Fraction(self.warmup) > units.exact(self.warmup) * (1 + Fraction(1, 2**54))
        if self.max_steps or overshoots:
            return self.counts()[0]
        return percent(self.warmup) if isinstance(self.warmup, float) else self.warmup

    def preset(self, make: Callable[..., Schedule], **options: Any) -> Schedule:
        return make(
            peak=self.peak, **without_zeros(warmup=self.rise(), **options, length=self.max_steps)
        )

    def lasting(self, schedule: Schedule) -> Schedule:
        """A schedule that has no length, with the config's if it gives one."""
        return chain(schedule, length=self.max_steps) if self.max_steps else schedule

    def warmed_up(self, *parts: Schedule) -> Schedule:
        rise = ramp(self.rise(), start=0, end="100%")
        return chain(rise, *parts, peak=self.peak, length=self.max_steps)


def read(settings: Settings) -> Schedule:
    return port(_job(settings), scheduler_type(settings, "lr_scheduler_type", "linear"))


def read_llama_factory(settings: Settings) -> Schedule:
    """LLaMA-Factory adds defaults to one type: a third of what follows warmup is stable."""
    job, kind = _job(settings), scheduler_type(settings, "lr_scheduler_type", "linear")
    if kind != "warmup_stable_decay":
        return port(job, kind)
    stable, decay = (settings.count(f"{_IN}num_{name}_steps", None) for name in ("stable", "decay"))
    if stable is None or decay is None:
        warmup, total = job.counts()
        rest = max(total - warmup, 0)
        stable = rest // 3 if stable is None else stable
        decay = rest - rest // 3 if decay is None else decay
    schedule = _wsd(job, stable, decay)
    settings.refuse_unread_in(KWARGS)
    return schedule


def _job(settings: Settings) -> Job:
    steps, ratio = settings.number("warmup_steps", 0), settings.share("warmup_ratio", 0)
    share = steps or ratio
    return job_with(settings, 5e-5, int(steps) if steps >= 1 or not share else float(share))


def job_with(settings: Settings, default_rate: float | None, warmup: int | float) -> Job:
    if isinstance(inline := settings.raw("deepspeed"), Mapping) and inline.get("scheduler"):
        raise ScheduleError("deepspeed.scheduler replaces the trainer's. Load that config instead.")
    if isinstance(text := settings.raw(KWARGS), str):
        try:
            settings.data[KWARGS] = files.parse_json(text or "{}")
        except ScheduleError:
            raise ScheduleError(f"{KWARGS}={shown(text)} is not a JSON object.") from None
    settings.allow(KWARGS)
    peak = settings.number("learning_rate", *([] if default_rate is None else [default_rate]))
    steps = settings.get("max_steps", units.number, None)
    max_steps = units.whole("max_steps", steps) if steps and steps > 0 else None
    epochs = settings.raw("num_train_epochs") or settings.raw("num_epochs")
    settings.note_length(steps=max_steps, epochs=epochs)
    return Job(settings, peak, warmup, max_steps)


def scheduler_type(settings: Settings, key: str, default: str, *others: str) -> str:
    if settings.raw(key) in ("reduce_lr_on_plateau", "greedy"):
        raise ScheduleError(
            f"{key}={shown(settings.raw(key))} follows a metric, so it has no curve. "
            "See lrkit.Plateau."
        )
    return str(settings.choice(key, [*_TYPES, *others], default))


def port(job: Job, kind: str) -> Schedule:
    schedule = _TYPES[kind](job)
    if kind == "constant":
        for key in "warmup_steps", "warmup_ratio":
            job.settings.note_ignored(key, "the constant schedule has no warmup")
    if not kind.startswith("constant"):  # transformers hands these two no keywords
        job.settings.refuse_unread_in(KWARGS)
    return schedule


def _waves(length: int, cycles: float, end: float | str) -> Schedule:
    """A cosine from the peak that makes `cycles` whole turns in `length`, and goes on."""
    return wave("100%", end, max(length, 1) / (2 * cycles))


def _cycles(job: Job, default: float = 0.5) -> float:
    cycles = job.settings.get(_IN + "num_cycles", units.positive, default)
    if cycles > _MAX_CYCLES:
        raise ScheduleError(f"num_cycles={cycles} is above the limit of {_MAX_CYCLES}.")
    return float(cycles)


def _cosine(job: Job, end: float | str = 0) -> Schedule:
    if (cycles := _cycles(job)) == 0.5:
        return job.preset(decays.cosine, end=end)
    warmup, total = job.counts()
    return job.warmed_up(_waves(total - warmup, cycles, end))


def _floor(job: Job) -> float | str:
    level, rate = (job.settings.number(_IN + name, None) for name in ("min_lr", "min_lr_rate"))
    if (level is None) == (rate is None):
        raise ScheduleError(f"{KWARGS} must have one of min_lr and min_lr_rate. Give just one.")
    return percent(rate) if level is None else float(level)


def _cosine_from_one(job: Job) -> Schedule:
    """`cosine_warmup_with_min_lr`, which counts from 1."""
    start, end = job.settings.number(_IN + "warmup_lr_rate", None), _floor(job)
    if start is None and _cycles(job) == 0.5:
        once = decays.cosine(peak=job.peak, **without_zeros(warmup=job.rise(), end=end))
        return job.lasting(once.shift(1))
    warmup, total = job.counts()
    rise = ramp(warmup, start=0, end="100%").shift(1)
    if start is not None:
        rise = ramp(max(warmup - 1, 1), start=percent(start), end="100%")
    fall = _waves(total - warmup, _cycles(job), end).shift(1)
    return chain(rise.until(warmup), fall, peak=job.peak).until(total)


def _restarts(job: Job) -> Schedule:
    if (cycles := _cycles(job, 1)) == 1:
        return job.preset(decays.cosine)
    warmup, total = job.counts()
    rest = max(total - warmup, 0)
    waves = repeat(decays.cosine(length=1)).stretch(max(rest, 1) / cycles)
    return job.warmed_up(waves.until(rest), hold(level=0))


def _polynomial(job: Job) -> Schedule:
    power = job.settings.get(_IN + "power", units.positive, 1)
    end = job.settings.number(_IN + "lr_end", 1e-7)
    if end >= job.peak:
        raise ScheduleError(f"lr_end={end} is not below learning_rate={job.peak}. Lower it.")
    return job.preset(decays.polynomial, power=power, end=end)


def _inverse_sqrt(job: Job) -> Schedule:
    timescale = job.settings.count(_IN + "timescale", None if job.warmup else 10_000, least=1)
    options = without_zeros(warmup=job.rise(), timescale=timescale)
    return job.lasting(endless.inverse_sqrt(peak=job.peak, **options))


def _warmup_stable_decay(job: Job) -> Schedule:
    count = job.settings.count
    return _wsd(job, count(_IN + "num_stable_steps", None), count(_IN + "num_decay_steps"))


def _wsd(job: Job, stable: int | None, decay: int) -> Schedule:
    settings = job.settings
    low = percent(settings.share(_IN + "min_lr_ratio", 0))
    up = _WARMUP_SHAPES[settings.choice(_IN + "warmup_type", _WARMUP_SHAPES, "linear")]
    down, cycles = settings.choice(_IN + "decay_type", _WARMUP_SHAPES, "cosine"), _cycles(job)
    fall = ramp(decay, start="100%", end=low, shape=down)
    if down == "cosine" and cycles != 0.5:
        fall = _waves(decay, cycles, low).until(decay)
    if stable is None:
        warmup, total = job.counts()
        stable = total - warmup - decay
    # In a run that is too short for it, the decay is already under way when warmup ends.
    middle = (hold(stable, level="100%"), fall) if stable >= 0 else (fall.shift(-stable),)
    rise = ramp(job.rise(), start=low, end="100%", shape=up)
    return chain(rise, *middle, hold(level=low), peak=job.peak, length=job.max_steps)


_TYPES: dict[str, Callable[[Job], Schedule]] = {
    "linear": lambda job: job.preset(decays.linear),
    "cosine": _cosine,
    "cosine_with_restarts": _restarts,
    "polynomial": _polynomial,
    "constant": lambda job: job.lasting(endless.constant(peak=job.peak)),
    "constant_with_warmup": lambda job: job.lasting(
        endless.constant(peak=job.peak, **without_zeros(warmup=job.rise()))
    ),
    "inverse_sqrt": _inverse_sqrt,
    "cosine_with_min_lr": lambda job: _cosine(job, _floor(job)),
    "cosine_warmup_with_min_lr": _cosine_from_one,
    "warmup_stable_decay": _warmup_stable_decay,
}


def recognises(data: Data) -> Evidence:
    if has_any(data, "lr_scheduler_type", "warmup_ratio"):
        return Evidence.FAMILY
    lengths = "max_steps", "num_train_epochs", "warmup_steps", "output_dir"
    if "learning_rate" in data and has_any(data, *lengths):
        return Evidence.WEAK
    return Evidence.NONE


TOOL = Tool(
    "transformers", ("training_args.bin", "checkpoint-*/training_args.bin"), recognises, read
)
