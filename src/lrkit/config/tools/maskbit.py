"""maskbit's config, which has open-muse's layout and adds to its types."""

# Source: `utils/lr_schedulers.py` of markweberdev/maskbit at 5ea3d73.

from functools import partial

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.config.tools import open_muse
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.decays import cosine

_DECAYS = open_muse.DECAYS | {"cosine_with_minimum": partial(cosine, end="10%")}


def read(settings: Settings) -> Schedule:
    """open-muse's curves, and a cosine that ends at a tenth of the peak."""
    return open_muse.read(settings, _DECAYS)


def recognises(data: Data) -> Confidence:
    """By open-muse's layout with maskbit's own type, or its name for the batch size."""
    if not open_muse.has_layout(data):
        return Confidence.NONE
    # TiTok has this name for the batch size too, but it cannot run without an `end_lr`.
    per_gpu = has_any(data, "training.per_gpu_batch_size")
    if open_muse.is_maskbits_type(data) or (
        per_gpu and not has_any(data, "lr_scheduler.params.end_lr")
    ):
        return Confidence.OWN
    return Confidence.NONE


TOOL = Tool("maskbit", ("config.yaml",), recognises, read)
