"""fairseq's `optimization` and `lr_scheduler`, from a Hydra config, a log's head or flags.

`cosine` restarts at a tenth of its rate after `lr_period_updates`. `polynomial_decay` ends at
`total_num_update`, whatever `max_update` is. A list with a rate for each epoch is refused.
"""

# Source: `fairseq/optim/lr_scheduler/`.

from collections.abc import Callable
from typing import Any, NamedTuple

from lrkit.config.curves.clocks import lasting
from lrkit.config.result import FollowsMetric
from lrkit.config.settings import REQUIRED, Settings, percent, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.cycles import repeat
from lrkit.schedule.presets import decays, endless
from lrkit.schedule.primitives import chain, hold, ramp


class _Arguments(NamedTuple):
    """A scheduler's arguments: what their keys start with, the rate, and `max_update`."""

    settings: Settings
    prefix: str
    peak: float
    steps: int | None

    def count(self, name: str, default: Any = REQUIRED) -> Any:
        return self.settings.count(self.prefix + name, default)

    def number(self, name: str, default: Any = REQUIRED) -> Any:
        return self.settings.number(self.prefix + name, default)

    def start(self, default: float) -> float:
        """`warmup_init_lr`, for which -1 means the default."""
        start = self.settings.get(self.prefix + "warmup_init_lr", units.number, None)
        return default if start is None or start < 0 else float(start)

    def total(self) -> int:
        if self.steps is None:
            raise ScheduleError("max_update is missing, and this scheduler needs it. Add it.")
        return self.steps


def recognises(data: Data) -> Confidence:
    """A scheduler beside `optimization`, or beside `arch` and a flag of its own."""
    has_flags = has_all(data, "arch", "lr") and has_any(data, "max_update", "max_tokens")
    if has_any(data, "lr_scheduler") and (has_flags or has_any(data, "optimization.lr")):
        return Confidence.OWN if has_flags or has_any(data, *_HYDRA_KEYS) else Confidence.WEAK
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The scheduler's curve, up to `max_update`."""
    settings.has_variables = True
    run, prefix = (
        ("optimization.", "lr_scheduler.") if "optimization" in settings.data else ("", "")
    )
    key = "lr_scheduler" if isinstance(settings.raw("lr_scheduler"), str) else "lr_scheduler._name"
    if settings.raw(key) == "reduce_lr_on_plateau":
        raise FollowsMetric.of(key, settings.raw(key))
    kind = settings.choice(key, _TYPES, "fixed")
    if key == "lr_scheduler":
        prefix = ""
    rates = settings.numbers(prefix + "lr", None) or settings.numbers(run + "lr")
    # Before 1.0, `max_lr` was the cosine's peak, and `lr` its end.
    for name in "force_anneal", "max_lr":
        if settings.raw(prefix + name) is not None:
            raise ScheduleError(f"{prefix}{name} is not modelled. Write the schedule with lrkit.")
    if len(rates) > 1:
        raise ScheduleError(f"lr={shown(rates)} has a rate for each epoch. Write it with lrkit.")
    steps = settings.limit(run + "max_update")
    settings.note_length(steps=steps, epochs=settings.raw(run + "max_epoch"))
    schedule = _TYPES[kind](_Arguments(settings, prefix, rates[0], steps))
    if prefix:
        settings.allow(prefix + "max_update", prefix + "lr_shrink")
        settings.refuse_unread_in("lr_scheduler")
    return lasting(schedule, steps)


def _fixed(given: _Arguments) -> Schedule:
    if warmup := given.count("warmup_updates", 0):
        return endless.constant(peak=given.peak, warmup=warmup).shift(1)
    return endless.constant(peak=given.peak)


def _inverse_sqrt(given: _Arguments) -> Schedule:
    rise = without_zeros(warmup=given.count("warmup_updates", 4000), start=given.start(0))
    return endless.inverse_sqrt(peak=given.peak, **rise)


def _polynomial(given: _Arguments) -> Schedule:
    warmup, end = given.count("warmup_updates", 0), given.number("end_learning_rate", 0)
    length = given.count("total_num_update", None) or given.total()
    options = without_zeros(warmup=warmup, end=end, length=length)
    if (power := given.number("power", 1)) == 1:
        return decays.linear(peak=given.peak, **options)
    return decays.polynomial(peak=given.peak, power=power, **options)


def _cosine(given: _Arguments) -> Schedule:
    warmup, end = given.count("warmup_updates", 0), min(given.number("min_lr", 0), given.peak)
    start, period = given.start(end), given.settings.limit(given.prefix + "lr_period_updates")
    stretch, factor = given.number("t_mult", 1), given.number("lr_shrink", 0.1)
    if period is None or (given.steps and warmup + period >= given.steps):
        given.settings.drop_defaults(given.prefix + "t_mult", given.prefix + "lr_shrink")
        length = warmup + period if period else given.total()
        options = without_zeros(warmup=warmup, start=start if warmup else 0, end=end)
        return decays.cosine(peak=given.peak, length=length, **options)
    cycle = ramp(period, start="100%", end=end, shape="cosine")
    rise = ramp(warmup, start=start, end="100%")
    return chain(rise, repeat(cycle, stretch=stretch, factor=factor), peak=given.peak)


def _tri_stage(given: _Arguments) -> Schedule:
    lengths = [given.count(f"{phase}_steps", None) or 0 for phase in ("warmup", "hold", "decay")]
    if shares := given.settings.numbers(given.prefix + "phase_ratio", None):
        lengths = [int(given.total() * share) for share in shares]
    if len(lengths) != len(("warmup", "hold", "decay")) or not lengths[-1]:
        raise ScheduleError("tri_stage needs three phases with a decay. Give phase_ratio.")
    warmup, held, decay = lengths
    start, end = (percent(given.number(f"{at}_lr_scale", 0.01)) for at in ("init", "final"))
    fall = ramp(decay, start="100%", end=end, shape="exponential")
    return chain(ramp(warmup, start=start, end="100%"), hold(held), fall, peak=given.peak)


_HYDRA_KEYS = ("lr_scheduler._name", "task._name", "model._name", "criterion._name")
_TYPES: dict[str, Callable[[_Arguments], Schedule]] = {
    "fixed": _fixed,
    "inverse_sqrt": _inverse_sqrt,
    "polynomial_decay": _polynomial,
    "cosine": _cosine,
    "tri_stage": _tri_stage,
}

TOOL = Tool("fairseq", (), recognises, read)
