"""A tool's curve, put on the run's clock of updates and cut to its length."""

from lrkit.config.settings import Settings
from lrkit.schedule.base import Schedule
from lrkit.schedule.primitives import chain, hold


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


def over_epochs(settings: Settings, schedule: Schedule, epochs: int) -> Schedule:
    """`by_epoch`, for a run of this many epochs."""
    return by_epoch(schedule.until(epochs), settings.run_steps(epochs) / epochs)


def lasting(schedule: Schedule, steps: int | None) -> Schedule:
    """A schedule that ends with the run, if the run's length is known."""
    if steps is None or schedule._args.get("length") == steps:
        return schedule
    return chain(schedule, length=steps) if schedule._plan.size is None else schedule.until(steps)


def starting_at(first: float, schedule: Schedule) -> Schedule:
    """A schedule whose first update has another rate, since the tool sets it only afterwards."""
    curve = schedule.until(1).over()
    if first == curve(0):
        return schedule
    return chain(hold(1, level=first), schedule.shift(1), peak=curve.peak)
