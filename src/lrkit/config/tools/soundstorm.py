"""`optimizer.lr_init`, `lr` and `lr_end` in the config of SoundStorm's first stage.

Its log counts batches, and not updates. GPT-SoVITS took over the scheduler and the layout.
"""

# Source: `s1/AR/modules/lr_schedulers.py` of yangdongchao/SoundStorm at da29b72.

from lrkit.config.settings import Settings, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_all
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.decays import cosine

# A config has the settings at its top. Lightning's hparams.yaml holds the config under "config".
PLACES = ("", "config.")
FILE_NAMES = ("hparams.yaml", "*/version_*/hparams.yaml")
LOCK = (
    "this curve is overwritten with a constant 0.002, unless the scheduler is replaced with "
    "lrkit.compat.soundstorm's"
)
# The training step has this number in its code, whatever `gradient_accumulation` says.
_BATCHES_PER_UPDATE = 4


def read(settings: Settings) -> Schedule:
    """The curve. Some configs of GPT-SoVITS have no key of their own, so its lock is mentioned."""
    settings.note(f"the curve applies. If the config is GPT-SoVITS's, {LOCK}")
    return curve(settings)


def _section(settings: Settings) -> str:
    """The key of the section that holds the schedule."""
    return next(f"{place}optimizer" for place in PLACES if _has_schedule(settings.data, place))


def curve(settings: Settings) -> Schedule:
    """The curve that the config describes. It keeps its length, however long the run is."""
    settings.batches_per_update = _BATCHES_PER_UPDATE
    key = _section(settings)
    peak, start, end = (settings.number(f"{key}.{name}") for name in ("lr", "lr_init", "lr_end"))
    warmup = settings.count(f"{key}.warmup_steps")
    total = settings.count(f"{key}.decay_steps", least=1)
    rise = without_zeros(warmup=warmup, start=start) if warmup else {}
    # The scheduler writes the curve's first value after the first update, so it is one behind.
    return cosine(peak=peak, **rise, **without_zeros(end=end), length=total).shift(-1)


def _has_schedule(data: Data, place: str) -> bool:
    return has_all(data, f"{place}optimizer.lr_init", f"{place}optimizer.decay_steps")


def recognises(data: Data) -> Confidence:
    """By two keys of the optimizer, which GPT-SoVITS has too."""
    if any(_has_schedule(data, place) for place in PLACES):
        return Confidence.FAMILY
    return Confidence.NONE


TOOL = Tool("SoundStorm", FILE_NAMES, recognises, read)
