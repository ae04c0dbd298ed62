"""The configs of TiTok, RAR and MaskGen, which have open-muse's layout.

The scripts multiply both lengths by the processes, and Accelerate steps once for each of them. So
in updates the curve is the same for any number of processes.
"""

# Source: `utils/lr_schedulers.py` of bytedance/1d-tokenizer at 942a96f.

from lrkit.config.curves.clocks import lasting
from lrkit.config.settings import Settings, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.config.tools import open_muse
from lrkit.config.tools.open_muse import PARAMS, RATE, TYPE
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets.decays import cosine
from lrkit.schedule.presets.endless import constant


def read(settings: Settings) -> Schedule:
    """A warmup, and then a cosine or a constant."""
    kind = settings.choice(TYPE, ("cosine", "constant"))
    peak, warmup = settings.number(RATE), settings.count(f"{PARAMS}.warmup_steps")
    steps = open_muse.run_length(settings)
    open_muse.note_unread_params(settings, "learning_rate", "warmup_steps", "end_lr")
    if kind == "constant":  # unlike open-muse's, it warms up
        settings.note_ignored(f"{PARAMS}.end_lr", "the constant schedule has no decay")
        return lasting(constant(peak=peak, **without_zeros(warmup=warmup)), steps)
    # The scheduler's own rate sets no peak. It only turns `end_lr` into a share of the peak.
    base = settings.get(f"{PARAMS}.learning_rate", units.positive, None) or peak
    end = settings.number(f"{PARAMS}.end_lr")
    if base != peak:
        settings.note_caveat(
            f"{PARAMS}.learning_rate",
            f"the peak is still {RATE}, and end_lr is scaled by their ratio",
        )
        end *= peak / base
    return cosine(peak=peak, **without_zeros(warmup=warmup, end=end, length=steps))


def recognises(data: Data) -> Confidence:
    """By open-muse's layout with an `end_lr`, which only TiTok reads."""
    if not open_muse.has_layout(data) or open_muse.is_maskbits_type(data):
        return Confidence.NONE
    if has_any(data, f"{PARAMS}.end_lr") and not has_any(data, "training.batch_size"):
        return Confidence.OWN
    return Confidence.NONE


TOOL = Tool("TiTok", ("config.yaml",), recognises, read)
