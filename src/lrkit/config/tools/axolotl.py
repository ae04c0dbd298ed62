"""axolotl 0.21: `core/builders/base.py` and `core/trainers/mixins/scheduler.py`."""

from lrkit.config.settings import Settings, percent
from lrkit.config.tool import Data, Evidence, Tool
from lrkit.config.tools.transformers import KWARGS, Job, job_with, port, scheduler_type
from lrkit.errors import ScheduleError
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.cyclic import one_cycle
from lrkit.schedule.presets.decays import cosine
from lrkit.schedule.primitives import chain, hold, ramp


def read(settings: Settings) -> Schedule:
    job = job_with(settings, None, 0)
    kind = scheduler_type(settings, "lr_scheduler", "cosine", "one_cycle")
    job = job._replace(warmup=_warmup(job))
    quadratic = settings.flag("lr_quadratic_warmup")
    floor = settings.share("cosine_min_lr_ratio", 0)
    reached = settings.share("cosine_constant_lr_ratio", 0)
    if kind == "one_cycle":
        return _one_cycle(job)
    if kind != "cosine" or not (quadratic or floor):
        return port(job, kind)
    if quadratic:  # axolotl then drops the floor
        rise = ramp(job.rise(), start=0, end="100%", k=2)
        return chain(rise, ramp(end=0, shape="cosine"), peak=job.peak, length=job.max_steps)
    if not reached:
        return job.preset(cosine, end=percent(floor))
    warmup, total = job.counts()
    if (decay := int(total * reached) - warmup) < 1:
        raise ScheduleError(
            f"cosine_constant_lr_ratio={reached} ends the decay before warmup does. Raise it."
        )
    return job.warmed_up(ramp(decay, end=percent(floor), shape="cosine"), hold())


def _warmup(job: Job) -> int:
    """Unlike transformers, axolotl rounds a share down, and warms up by default."""
    steps = job.settings.count("warmup_steps", None)
    ratio = job.settings.share("warmup_ratio", None)
    if steps and ratio:
        raise ScheduleError("warmup_steps and warmup_ratio are both set. axolotl takes only one.")
    if steps is None:
        total = job.counts()[1]
        steps = min(int(0.03 * total), 100) if ratio is None else int(ratio * total)
    return 2 if steps == 1 else int(steps)


def _one_cycle(job: Job) -> Schedule:
    settings = job.settings
    start = 1 / settings.get(f"{KWARGS}.div_factor", units.positive, 25)
    end = percent(start / settings.get(f"{KWARGS}.final_div_factor", units.positive, 10_000))
    strategy = settings.choice(f"{KWARGS}.anneal_strategy", ("cos", "linear"), "cos")
    shape = "cosine" if strategy == "cos" else "linear"
    share = settings.share(f"{KWARGS}.pct_start", None)
    momentum = "cycle_momentum", "base_momentum", "max_momentum"
    settings.allow(*(f"{KWARGS}.{name}" for name in momentum))
    settings.refuse_unread_in(KWARGS)
    if not (job.warmup if share is None else share):  # the fall then starts at update -1
        return job.lasting(chain(ramp(end=end, shape=shape), peak=job.peak).shift(1))
    warmup = job.rise() if share is None else percent(share)
    levels = {"start": percent(start), "end": end}
    return one_cycle(peak=job.peak, warmup=warmup, shape=shape, **levels, length=job.max_steps)


def recognises(data: Data) -> Evidence:
    if "learning_rate" not in data or "lr_scheduler_type" in data:
        return Evidence.NONE
    if "base_model" in data:
        return Evidence.OWN
    if "micro_batch_size" in data or isinstance(data.get("lr_scheduler"), str):
        return Evidence.WEAK
    return Evidence.NONE


TOOL = Tool("axolotl", (), recognises, read)
