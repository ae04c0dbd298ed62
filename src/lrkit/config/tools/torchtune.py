"""torchtune's YAML: its cosine over all epochs, or a constant rate if there is no `lr_scheduler`.

The config does not give the run's length, since `max_steps_per_epoch` is only a cap.
"""

# Source: torchtune 0.6, `training/lr_schedulers.py`, as its recipes call it.

from typing import Any

from lrkit.config.curves import transformers as curves
from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule

_COSINE = "get_cosine_schedule_with_warmup"


def recognises(data: Data) -> Confidence:
    """An optimizer or a scheduler that is named under `_component_`."""
    if has_any(data, "optimizer._component_", "lr_scheduler._component_"):
        return Confidence.OWN
    return Confidence.NONE


def read(settings: Settings) -> Schedule:
    """transformers' cosine over all epochs, or a constant rate if there is no scheduler."""
    settings.has_variables = bool(settings.section("lr_scheduler"))
    settings.note_length(epochs=settings.raw("epochs"))
    basics = curves.Basics(settings.number("optimizer.lr", None), 0, None, settings.run_steps)
    if not settings.section("lr_scheduler"):
        settings.note("the rate is constant, since the config has no lr_scheduler")
        return curves.constant(basics)
    settings.get("lr_scheduler._component_", _own_cosine)
    warmup = settings.count("lr_scheduler.num_warmup_steps")
    cycles = settings.get("lr_scheduler.num_cycles", units.positive, curves.HALF_A_CYCLE)
    settings.refuse_unread_in("lr_scheduler")
    return curves.cosine(basics._replace(warmup=warmup), cycles)


def _own_cosine(name: str, value: Any) -> str:
    """Its only scheduler, which has moved between modules."""
    path = str(value).split(".")
    if path[0] != "torchtune" or path[-1] != _COSINE:
        raise ScheduleError(f"{name}={shown(value)} is not modelled by lrkit. It reads {_COSINE}.")
    return str(value)


TOOL = Tool("torchtune", ("torchtune_config.yaml",), recognises, read)
