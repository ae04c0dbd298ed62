"""nanotron's `optimizer.learning_rate_scheduler`: `linear`, `cosine` or `1-sqrt`.

With no `min_decay_lr` nothing decays. With no `lr_decay_steps`, both the warmup and
`lr_decay_starting_step` are taken off the run.
"""

# Source: `lr_scheduler_builder` in `nanotron/helpers.py`.

from lrkit.config.settings import Settings
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.errors import ScheduleError
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import chain, hold, ramp

_IN = "optimizer.learning_rate_scheduler."


def recognises(data: Data) -> Confidence:
    """`learning_rate_scheduler` within `optimizer`."""
    return Confidence.OWN if has_any(data, _IN[:-1]) else Confidence.NONE


def read(settings: Settings) -> Schedule:
    """A warmup, the peak until the decay starts, and the decay."""
    peak = settings.number(_IN + "learning_rate")
    end = settings.number(_IN + "min_decay_lr", peak)
    warmup = settings.count(_IN + "lr_warmup_steps", 0)
    rises = settings.choice(_IN + "lr_warmup_style", ("linear", "constant"), "linear") == "linear"
    shape = settings.choice(_IN + "lr_decay_style", ("linear", "cosine", "1-sqrt"), "linear")
    begin = settings.count(_IN + "lr_decay_starting_step", None)
    decay = settings.count(_IN + "lr_decay_steps", None)
    settings.refuse_unread_in(_IN[:-1])
    steps = settings.count("tokens.train_steps", None, least=1)
    settings.note_length(steps=steps)
    total = steps or settings.run_steps()
    if decay is None:
        decay = total - warmup - (begin or 0)  # the warmup is taken off even after a later start
    if not warmup and not decay:
        raise ScheduleError(
            "With lr_warmup_steps and lr_decay_steps both 0, nanotron squares the learning rate. "
            "For a constant one, remove lr_decay_steps and min_decay_lr."
        )
    begin = warmup if begin is None else begin

    rise = ramp(max(warmup, 1), start=0 if rises else "100%", end="100%")
    fall = ramp(decay, end=end, shape=shape) if decay > 0 else hold(total + 1, level=end)
    if 0 < warmup <= begin and decay > 0:
        plain = chain(rise, hold(begin - warmup), fall, peak=peak)
        return plain if begin + decay == total else plain.until(total)
    # Warmup has the last word up to and including update `warmup`, even if that is update 0.
    head = rise.until(warmup + 1)
    rest = chain(hold(begin, level="100%"), fall).until(total + 1).shift(warmup + 1)
    return chain(head, rest, peak=peak).until(total)


TOOL = Tool("nanotron", ("config.yaml", "*/config.yaml"), recognises, read)
