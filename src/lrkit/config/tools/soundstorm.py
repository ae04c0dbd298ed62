"""SoundStorm's first stage: `s1/AR/modules/lr_schedulers.py` of yangdongchao/SoundStorm at da29b72.

GPT-SoVITS took over the scheduler and the layout of the config.
"""

from lrkit.config.settings import Settings, without_zeros
from lrkit.config.tool import Data, Evidence, Tool, has_all
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.decays import cosine

# A config has the settings at its top. Lightning's hparams.yaml holds the config under "config".
PLACES = ("", "config.")
FILE_NAMES = ("hparams.yaml", "*/version_*/hparams.yaml")
LOCK = (
    "overwrites this curve with a constant 0.002, unless its scheduler is replaced with "
    "lrkit.compat.soundstorm's"
)


def read(settings: Settings) -> Schedule:
    schedule = curve(settings)
    # Some of its configs have no key that SoundStorm's lack.
    settings.note_caveat(f"{section(settings)}.lr", f"note that GPT-SoVITS {LOCK}")
    return schedule


def section(settings: Settings) -> str:
    """The key of the section that holds the schedule."""
    return next(f"{place}optimizer" for place in PLACES if _has_schedule(settings.data, place))


def curve(settings: Settings) -> Schedule:
    """The curve that the config describes. It keeps its length, however long the run is."""
    key = section(settings)
    peak, start, end = (settings.number(f"{key}.{name}") for name in ("lr", "lr_init", "lr_end"))
    warmup = settings.count(f"{key}.warmup_steps")
    total = settings.count(f"{key}.decay_steps", least=1)
    rise = without_zeros(warmup=warmup, start=start) if warmup else {}
    # The scheduler writes the curve's first value after the first update, so it is one behind.
    return cosine(peak=peak, **rise, **without_zeros(end=end), length=total).shift(-1)


def _has_schedule(data: Data, place: str) -> bool:
    return has_all(data, f"{place}optimizer.lr_init", f"{place}optimizer.decay_steps")


def recognises(data: Data) -> Evidence:
    if any(_has_schedule(data, place) for place in PLACES):
        return Evidence.FAMILY
    return Evidence.NONE


TOOL = Tool("SoundStorm", FILE_NAMES, recognises, read)
