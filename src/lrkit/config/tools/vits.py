"""The `config.json` of VITS and its forks, such as so-vits-svc.

`train.lr_decay` multiplies the rate after each epoch, so the curve needs the updates in an epoch. A
`warmup_epochs` above 0 is refused, since some forks use it and VITS itself does not.
"""

# Source: `train.py` of jaywalnut310/vits and of svc-develop-team/so-vits-svc.

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_all, has_any
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.endless import staircase


def recognises(data: Data) -> Confidence:
    """Its two rates, beside a setting of its losses or its audio."""
    has_rates = has_all(data, "train.learning_rate", "train.lr_decay")
    is_vits = has_rates and has_any(data, "train.c_mel", "train.segment_size")
    return Confidence.OWN if is_vits else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """The curve of both the generator and the discriminator."""
    if warmup := settings.number("train.warmup_epochs", None):
        raise ScheduleError(
            f"train.warmup_epochs={warmup:g} is used by so-vits-svc 4.1 and ignored by VITS, so "
            "the config does not determine the schedule. Write it with lrkit."
        )
    settings.note_length(epochs=settings.raw("train.epochs"))
    peak, factor = settings.number("train.learning_rate"), settings.number("train.lr_decay")
    return staircase(peak=peak, every="1 epoch", factor=factor)


TOOL = Tool("VITS", ("config.json",), recognises, read)
