"""mmengine's `param_scheduler`, as in MMDetection 3. A step is a batch.

Each entry acts on the rate as it finds it, and counts milestones from its own `begin`. `LinearLR`
starts at a third; it and `PolyLR` arrive one tick before `end`. With `auto_scale_lr.enable` the
config gives no peak.
"""

# Source: mmengine 0.10, `optim/scheduler/param_scheduler.py` and the `Runner`.

from typing import Any

from lrkit.config.curves.mmengine import KINDS, Entry, RunnerLength, curve
from lrkit.config.result import FollowsMetric, Remark
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

_RATE = "optim_wrapper.optimizer.lr"
_MAX_ENTRIES = 20  # each one nests the product deeper


def recognises(data: Data) -> Confidence:
    """`param_scheduler` or `optim_wrapper`."""
    if data.get("param_scheduler") or has_any(data, "optim_wrapper.optimizer"):
        return Confidence.OWN
    return Confidence.NONE


def base_rate(settings: Settings, key: str) -> float | None:
    """The optimizer's rate, or None if it is scaled by the number of processes."""
    rate: float = settings.get(key, units.positive)
    if not settings.flag("auto_scale_lr.enable"):
        return rate
    settings.note_caveat(
        "auto_scale_lr.enable",
        "the rate is scaled by the batch size of all processes together, "
        "so the config does not give the peak",
    )
    return None


def read(settings: Settings) -> Schedule:
    """The base rate for each iteration. Groups with an `lr_mult` have a multiple of it."""
    settings.has_variables = True
    hook = settings.raw("default_hooks.param_scheduler.type")
    if hook not in (None, "ParamSchedulerHook"):
        raise ScheduleError(
            f"The hook {shown(hook)} sets the rate in place of param_scheduler, which is not "
            "modelled. Write that schedule with lrkit."
        )
    if settings.raw("optim_wrapper.accumulative_counts") != 1:
        settings.note_caveat(
            "optim_wrapper.accumulative_counts", "a position is an iteration, and not an update"
        )
    peak = base_rate(settings, _RATE)
    keys = [key for key in settings.entries("param_scheduler") if _sets_the_rate(settings, key)]
    if len(keys) > _MAX_ENTRIES:
        raise ScheduleError(f"param_scheduler has more than {_MAX_ENTRIES} entries. Use fewer.")
    run = _run(settings)
    entries = [_entry(settings, key, run) for key in keys]
    schedule = curve(settings, entries, run, peak)
    for entry in entries:
        settings.refuse_unread_in(entry.key)
        if entry.kind == "OneCycle":
            settings.note_ignored(_RATE, "eta_max takes its place")
    return schedule


def _run(settings: Settings) -> RunnerLength:
    iterations = settings.count("train_cfg.max_iters", None, least=1)
    epochs = None if iterations else settings.count("train_cfg.max_epochs", None, least=1)
    if not iterations and not epochs:
        raise ScheduleError("train_cfg has no max_epochs or max_iters. Add the run's length.")
    settings.note_length(steps=iterations, epochs=epochs)
    return RunnerLength(iterations or settings.run_steps(epochs), epochs)


def _sets_the_rate(settings: Settings, key: str) -> bool:
    """Whether an entry is about the learning rate, and not the momentum or the weight decay."""
    kind = str(settings.raw(f"{key}.type"))
    if kind.endswith("ParamScheduler"):
        settings.allow(f"{key}.param_name")
        return bool(settings.raw(f"{key}.param_name") == "lr")
    return not kind.endswith("Momentum")


def _kind(name: str, value: Any) -> str:
    kind = str(value).rpartition(".")[2].removesuffix("LR").removesuffix("ParamScheduler")
    if kind == "ReduceOnPlateau":
        raise FollowsMetric.of(name, value)
    if kind not in KINDS:
        known = ", ".join(f"{kind}LR" for kind in KINDS)
        raise ScheduleError(f"{name}={shown(value)} is not modelled by lrkit. It reads: {known}.")
    return f"{kind}LR"


def _entry(settings: Settings, key: str, run: RunnerLength) -> Entry:
    kind = settings.get(f"{key}.type", _kind).removesuffix("LR")
    counts_epochs = settings.flag(f"{key}.by_epoch", default=True)
    is_converted = settings.flag(f"{key}.convert_to_iter_based")
    if is_converted and not counts_epochs:
        raise ScheduleError(f"{key} has convert_to_iter_based, which needs by_epoch=True.")
    settings.allow(f"{key}.verbose")
    begin, end = settings.number(f"{key}.begin", 0), settings.number(f"{key}.end", None)
    settings.drop_defaults(f"{key}.begin")
    if not counts_epochs:
        epoch_length = 1.0
    elif run.epochs:
        epoch_length = run.iterations / run.epochs
    elif is_converted:
        epoch_length = settings.epoch_length()
    else:  # a loop of iterations is one epoch long
        epoch_length = run.iterations
        settings.caveats[key] = Remark(
            f"{key}.by_epoch", True, "this scheduler never steps, since the loop counts iterations"
        )
    if end is None:
        end = (run.epochs or 1) if counts_epochs else run.iterations
    scale = epoch_length if is_converted else 1
    if not is_converted and (begin != int(begin) or end != int(end)):
        raise ScheduleError(f"{key} begins or ends between two ticks. Give whole numbers.")
    begin, end = int(begin * scale), int(end * scale)
    if end <= begin:
        raise ScheduleError(f"{key} ends at {end}, which is not after it begins. Correct it.")
    is_by_epoch = counts_epochs and not is_converted
    return Entry(key, kind, begin, end, epoch_length if is_by_epoch else 1, scale, is_by_epoch)


TOOL = Tool("mmengine", ("vis_data/config.py", "*/vis_data/config.py", "*.py"), recognises, read)
