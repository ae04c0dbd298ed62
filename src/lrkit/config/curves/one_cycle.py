"""The curve of torch's `OneCycleLR`, which axolotl and mmengine have too."""

from lrkit.config.settings import Settings, percent
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.cyclic import one_cycle
from lrkit.schedule.primitives import chain, ramp

MOMENTUM_KEYS = ("cycle_momentum", "base_momentum", "max_momentum")


def levels_and_shape(settings: Settings, section: str) -> tuple[str, str, str]:
    """The first rate and the last, as shares of the peak, and the shape between them."""
    start = 1 / settings.get(f"{section}.div_factor", units.positive, 25)
    end = start / settings.get(f"{section}.final_div_factor", units.positive, 10_000)
    strategy = settings.choice(f"{section}.anneal_strategy", ("cos", "linear"), "cos")
    settings.allow(*(f"{section}.{name}" for name in MOMENTUM_KEYS))
    return percent(start), percent(end), {"cos": "cosine", "linear": "linear"}[strategy]


def curve(settings: Settings, section: str, peak: float, total: int) -> Schedule:
    """The cycle over `total` steps of the scheduler, from the arguments in a section."""
    start, end, shape = levels_and_shape(settings, section)
    share = settings.share(f"{section}.pct_start", 0.3)
    if settings.flag(f"{section}.three_phase"):
        raise ScheduleError(f"{section}.three_phase is not modelled. Write it with lrkit.knots.")
    if not share:  # the fall then starts at step -1
        return chain(ramp(total, end=end, shape=shape), peak=peak).shift(1).until(total)
    if share * total <= 1:
        raise ScheduleError(
            f"{section}.pct_start={share} leaves the rise one step or less of {total}, which is "
            "not modelled. Raise it."
        )
    rise = percent(share)
    return one_cycle(peak=peak, warmup=rise, shape=shape, start=start, end=end, length=total)
