"""Schedules for PyTorch training: the curve you wrote is the curve you get."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lrkit import legacy
from lrkit.config import load
from lrkit.errors import ScheduleError, ScheduleWarning
from lrkit.schedule.base import Schedule
from lrkit.schedule.curve import Curve
from lrkit.schedule.cycles import repeat
from lrkit.schedule.presets.cyclic import (
    cosine_restarts,
    one_cycle,
    one_cycle_momentum,
    repeated_wsd,
    slanted_triangle,
    triangular,
)
from lrkit.schedule.presets.decays import (
    cosine,
    cubic,
    exponential,
    k_decay,
    linear,
    polynomial,
    rex,
    tanh,
    tri_stage,
    wsd,
)
from lrkit.schedule.presets.endless import (
    adam_warmup,
    constant,
    dptnet,
    eden,
    inverse_sqrt,
    inverse_time,
    multistep,
    noam,
    power_law,
    staircase,
    t5,
)
from lrkit.schedule.primitives import chain, custom, hold, knots, ramp

if TYPE_CHECKING:
    from lrkit.training.plateau import Plateau
    from lrkit.training.range_test import RangeTest, range_test
    from lrkit.training.scheduler import Scheduler

__all__ = [
    "Curve",
    "Plateau",
    "RangeTest",
    "Schedule",
    "ScheduleError",
    "ScheduleWarning",
    "Scheduler",
    "adam_warmup",
    "chain",
    "constant",
    "cosine",
    "cosine_restarts",
    "cubic",
    "custom",
    "dptnet",
    "eden",
    "exponential",
    "hold",
    "inverse_sqrt",
    "inverse_time",
    "k_decay",
    "knots",
    "linear",
    "load",
    "multistep",
    "noam",
    "one_cycle",
    "one_cycle_momentum",
    "polynomial",
    "power_law",
    "ramp",
    "range_test",
    "repeat",
    "repeated_wsd",
    "rex",
    "slanted_triangle",
    "staircase",
    "t5",
    "tanh",
    "tri_stage",
    "triangular",
    "wsd",
]

legacy.install()

_ON_FIRST_USE = {
    "RangeTest": "lrkit.training.range_test",
    "range_test": "lrkit.training.range_test",
    "Plateau": "lrkit.training.plateau",
    "Scheduler": "lrkit.training.scheduler",
}
_NEED_TORCH = ("RangeTest", "range_test", "Scheduler")


def __getattr__(name: str) -> Any:
    if name in ("audit", "compat", "forecast", "logs"):
        return import_module(f"lrkit.{name}")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'lrkit' has no attribute {name!r}")
    try:
        return getattr(import_module(_ON_FIRST_USE[name]), name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "torch":
            raise
        message = f'lrkit.{name} needs PyTorch. Run `pip install torch`, or install "lrkit[torch]".'
        raise ModuleNotFoundError(message, name="torch") from None


def __dir__() -> list[str]:
    return list(__all__)


# `help(lrkit)` and `from lrkit import *` read every name that is listed, so without torch they
# must not meet those that need it.
if find_spec("torch") is None:
    __all__ = [name for name in __all__ if name not in _NEED_TORCH]
