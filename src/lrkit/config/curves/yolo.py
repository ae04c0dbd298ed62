"""The curve of the weights in Ultralytics and YOLOv5. A position is a batch."""

from lrkit.config.curves.clocks import by_epoch
from lrkit.config.settings import percent
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import chain, ramp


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
