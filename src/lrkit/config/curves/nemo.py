"""The curves of NeMo's `core/optim/lr_scheduler.py`. WeNet has copied one of them."""

from collections.abc import Callable
from typing import NamedTuple

from lrkit.config.settings import Settings, percent, without_zeros
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import decays, endless
from lrkit.schedule.primitives import chain, hold, ramp


class Policy(NamedTuple):
    """What each of the schedulers is given.

    Args:
        settings: The config.
        section: The key of the scheduler's arguments.
        peak: The optimizer's rate.
        max_steps: Where the decay ends. With None, that is the end of the run.
    """

    settings: Settings
    section: str
    peak: float
    max_steps: int | None

    def total(self) -> int:
        return self.max_steps or self.settings.run_steps()

    def phase(self, name: str) -> int | None:
        """The length of a phase, from `<name>_steps` or `<name>_ratio`."""
        key = f"{self.section}.{name}"
        steps: int | None = self.settings.count(f"{key}_steps", None)
        ratio = self.settings.share(f"{key}_ratio", None)
        if steps is not None and ratio is not None:
            raise ScheduleError(f"{key}_steps and {key}_ratio are both set. Remove one.")
        return steps if ratio is None else int(ratio * self.total())

    def floor(self, default: float = 0) -> float:
        return float(self.settings.number(f"{self.section}.min_lr", default))

    def rise(self) -> tuple[int, str]:
        """The warmup's length and first level. Update `t` has `(t + 1) / (warmup + 1)`."""
        warmup = self.phase("warmup") or 0
        return warmup, percent(1 / (warmup + 1) if warmup else 0)

    def preset(self, make: Callable[..., Schedule], **options: float | None) -> Schedule:
        warmup, start = self.rise()
        return make(peak=self.peak, **without_zeros(warmup=warmup, start=start, **options))

    def after_warmup(self, *parts: Schedule) -> Schedule:
        warmup, start = self.rise()
        return chain(ramp(warmup, start=start, end="100%"), *parts, peak=self.peak)

    def then_floor(self, schedule: Schedule) -> Schedule:
        """A decay that has no end drops to `min_lr` after `max_steps`."""
        if self.max_steps in (None, self.settings.stated_steps):
            return schedule
        return chain(schedule.until(self.total() + 1), hold(level=self.floor()), peak=self.peak)


def _cosine(policy: Policy) -> Schedule:
    if resting := policy.phase("constant"):  # then the warmup starts at 0
        warmup, total = policy.phase("warmup") or 0, policy.total()
        length = max(total - resting, warmup + 1)
        curve = decays.cosine(peak=policy.peak, warmup=warmup, end=policy.floor(), length=length)
        return curve.until(total)
    return policy.preset(decays.cosine, end=policy.floor(), length=policy.max_steps)


def _power(policy: Policy) -> float:
    if policy.settings.flag(f"{policy.section}.cycle"):
        raise ScheduleError(f"{policy.section}.cycle is not modelled. Write it with lrkit.repeat.")
    return float(policy.settings.get(f"{policy.section}.power", units.positive, 1))


def _polynomial(policy: Policy) -> Schedule:
    power, end = _power(policy), policy.floor()
    return policy.preset(decays.polynomial, power=power, end=end, length=policy.max_steps)


def _polynomial_hold(policy: Policy) -> Schedule:
    (warmup, _), held = policy.rise(), policy.phase("hold")
    length = max(policy.total() - warmup - (held or 0), 1)
    fall = ramp(length, start="100%", end=policy.floor(), shape="polynomial", power=_power(policy))
    if held is None and warmup:  # the decay then counts from update 0, and not from the warmup
        return policy.after_warmup(hold(1), fall.shift(warmup + 1))
    return policy.after_warmup(hold(held or 0, level="100%"), fall)


def _square_root(policy: Policy) -> Schedule:
    """The decay counts from update 0, so the rate drops where the warmup ends."""
    fall = ramp(policy.total(), start="100%", end=0, shape="polynomial", power=0.5)
    fall, (warmup, _) = fall.clip(low=policy.floor()), policy.rise()
    return policy.after_warmup(hold(1, level="100%"), fall.shift(warmup + 1))


def _inverse_square_root(policy: Policy) -> Schedule:
    policy.floor()
    return policy.then_floor(policy.preset(endless.inverse_sqrt, timescale=policy.rise()[0] + 1))


def _noam(policy: Policy) -> Schedule:
    """The first two updates have the same rate, and `min_lr` holds only after the warmup."""
    width = policy.settings.get(f"{policy.section}.d_model", units.positive)
    warmup = policy.phase("warmup") or 0
    curve = endless.noam(d_model=width, warmup=warmup, scale=policy.peak)
    if floor := policy.floor():
        rise = max(warmup, 1)
        curve = chain(curve.until(rise), curve.clip(low=floor).shift(rise))
    return curve.shift(-1)


def noam_hold(policy: Policy) -> Schedule:
    """`NoamHoldAnnealing`. Unlike Noam's, its `lr` is the peak."""
    (warmup, _), held = policy.rise(), policy.phase("hold") or 0
    if not warmup:
        raise ScheduleError(f"{policy.section} has no warmup, which this scheduler needs. Add one.")
    power = policy.settings.get(f"{policy.section}.decay_rate", units.positive, 0.5)
    fall = endless.power_law(power=power, timescale=warmup).clip(low=policy.floor())
    return policy.then_floor(policy.after_warmup(hold(held), fall))


POLICIES: dict[str, Callable[[Policy], Schedule]] = {
    "CosineAnnealing": _cosine,
    "WarmupAnnealing": lambda policy: policy.preset(
        decays.linear, end=policy.floor(), length=policy.max_steps
    ),
    "PolynomialDecayAnnealing": _polynomial,
    "PolynomialHoldDecayAnnealing": _polynomial_hold,
    "SquareRootAnnealing": _square_root,
    "InverseSquareRootAnnealing": _inverse_square_root,
    "NoamAnnealing": _noam,
    "NoamHoldAnnealing": noam_hold,
}
