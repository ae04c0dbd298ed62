"""Schedules that count something other than updates, put on the clock of updates."""

from lrkit.schedule.base import Schedule


def by_epoch(schedule: Schedule, epoch_length: float) -> Schedule:
    """A schedule whose positions are epochs, and whose value changes only between epochs.

    Args:
        schedule: It must have a length, or be the same for any length.
        epoch_length: The updates in an epoch. If it is no whole number, some epochs have one more.
    """
    if epoch_length == 1:
        return schedule
    if epoch_length == int(epoch_length):
        epoch_length = int(epoch_length)
    return schedule.stepwise(1).stretch(epoch_length)
