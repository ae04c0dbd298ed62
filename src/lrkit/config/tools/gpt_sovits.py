"""The config of GPT-SoVITS's first stage, which has SoundStorm's keys.

The schedule is the curve that the config describes, and not the constant that the project then
writes over it. So `check` reports that constant as a fault.
"""

# Source: `AR/modules/lr_schedulers.py` of RVC-Boss/GPT-SoVITS at 48b1a01.

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.config.tools import soundstorm
from lrkit.schedule.base import Schedule

_KEYS_THAT_SOUNDSTORM_LACKS = ("pretrained_s1", "model.random_bert", "train.if_save_latest")


def read(settings: Settings) -> Schedule:
    """SoundStorm's curve, and a note on the constant."""
    settings.note(soundstorm.LOCK)
    return soundstorm.curve(settings)


def recognises(data: Data) -> Confidence:
    """By SoundStorm's keys, and one that it lacks."""
    keys = [place + key for place in soundstorm.PLACES for key in _KEYS_THAT_SOUNDSTORM_LACKS]
    if soundstorm.recognises(data) and has_any(data, *keys):
        return Confidence.OWN
    return Confidence.NONE


TOOL = Tool("GPT-SoVITS", soundstorm.FILE_NAMES, recognises, read)
