"""The curve of the weights in Ultralytics and YOLOv5. A position is a batch."""

from lrkit.config.curves.clocks import by_epoch
from lrkit.config.settings import Settings, percent
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import chain, ramp

WARMUP_EPOCHS = 3  # the default


def long_warmup(settings: Settings, key: str, epoch_length: float, shortest: int) -> int:
    """The batches of a warmup that is set in epochs. The tool stretches one that is too short."""
    epochs = settings.used[key]
    asked: int = round(epochs * epoch_length)
    if asked < shortest:
        length = f"{shortest} batches, which here are {shortest / epoch_length:.3g} epochs"
        reason = f"this version warms up for at least {length}"
        settings.note_ignored(key, reason, is_slip=epochs != WARMUP_EPOCHS)
    return max(asked, shortest)


def curve(
    *,
    peak: float | None,
    end: float,
    is_cosine: bool,
    epochs: int,
    batches: int,
    warmup: int | None,
    lags: bool,
) -> Schedule:
    """A decay that moves once an epoch, times a warmup from 0 that moves with every batch.

    Args:
        peak: `lr0`, if it is known.
        end: `lrf`, the share of the peak that the epoch after the last would have.
        is_cosine: Whether the decay is a cosine, and not a straight line.
        epochs: The run's length in epochs.
        batches: The run's length in batches.
        warmup: The last batch of the warmup, or None if there is none.
        lags: Whether each epoch after the warmup has the rate of the epoch before it. That is so
            where the scheduler is set back by one at the start, and stepped after each epoch.
    """
    epoch_length = batches / epochs
    shape = "cosine" if is_cosine else "linear"
    decay = chain(ramp(epochs, start="100%", end=percent(end), shape=shape), peak=peak)
    schedule = by_epoch(decay, epoch_length)
    if warmup:
        schedule = schedule * ramp(warmup, start=0, end=1)
    # The first epoch that the warmup does not touch.
    epoch = 1 if warmup is None else warmup * epochs // batches + 1
    if not lags or epoch >= epochs:
        return schedule
    start = -(-epoch * batches // epochs)
    return chain(
        schedule.until(start), by_epoch(decay.shift(-1), epoch_length).until(batches).shift(start)
    )
