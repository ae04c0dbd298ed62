"""NeMo's `optim.lr` and `optim.sched`, in a model's config or in `hparams.yaml`.

Under `NoamAnnealing`, `lr` is a factor and not the peak. `trainer.max_steps` replaces the
scheduler's own `max_steps`. If the scheduler's is -1 and the trainer has none, there is no
scheduler at all.
"""

# Source: `setup_optimization` in `core/classes/modelPT.py`, and `prepare_lr_scheduler`.

from lrkit.config.curves import nemo as curves
from lrkit.config.curves.clocks import lasting
from lrkit.config.result import FollowsMetric
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import endless

_PLACES = ("model.optim", "cfg.optim", "optim")
_NOT_FOR_THE_CURVE = ("monitor", "reduce_on_plateau", "last_epoch")


def recognises(data: Data) -> Confidence:
    """A section `optim` with a rate and a named `sched`."""
    is_nemos = any(has_all(data, f"{place}.lr", f"{place}.sched.name") for place in _PLACES)
    return Confidence.OWN if is_nemos else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The curve of `sched`. Only `ExponentialLR` is stepped once an epoch."""
    settings.has_variables = True
    optim = next((each for each in _PLACES if has_any(settings.data, f"{each}.sched")), "optim")
    sched = f"{optim}.sched"
    if settings.raw(f"{sched}.name") == "ReduceLROnPlateau":
        raise FollowsMetric.of(f"{sched}.name", "ReduceLROnPlateau")
    kind = settings.choice(f"{sched}.name", [*curves.POLICIES, "ExponentialLR"])
    peak, steps = settings.number(f"{optim}.lr"), settings.limit("trainer.max_steps")
    settings.note_length(steps=steps, epochs=settings.raw("trainer.max_epochs"))
    own_steps = settings.limit(f"{sched}.max_steps")
    if steps and own_steps not in (None, steps):
        settings.note_ignored(f"{sched}.max_steps", "trainer.max_steps takes its place")
    if not steps and settings.used.get(f"{sched}.max_steps") == -1 and "trainer" in settings.data:
        settings.note_ignored(f"{sched}.name", "max_steps=-1 turns the scheduler off", is_slip=True)
        return endless.constant(peak=peak)
    if kind == "ExponentialLR":
        factor = settings.number(f"{sched}.gamma")
        schedule = endless.staircase(peak=peak, every="1 epoch", factor=factor)
    else:
        schedule = curves.POLICIES[kind](curves.Policy(settings, sched, peak, steps or own_steps))
    # NeMo adds the names that start with t_ itself, to work out the run's length.
    added = (str(name) for name in settings.section(sched) if str(name).startswith("t_"))
    settings.allow(*(f"{sched}.{name}" for name in (*_NOT_FOR_THE_CURVE, *added)))
    settings.refuse_unread_in(sched)
    return lasting(schedule, steps)


TOOL = Tool("NeMo", ("hparams.yaml", "model_config.yaml"), recognises, read)
