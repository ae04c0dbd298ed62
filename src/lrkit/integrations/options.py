"""The keywords that a user gives an adapter. They win over what the trainer says."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from lrkit.errors import MissingArgument, ScheduleError, shown, suggestion
from lrkit.integrations.length import LengthTracker, Progress, changed
from lrkit.schedule import units
from lrkit.schedule.timeline import Timeline
from lrkit.training.plateau import Plateau


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that have a value. A config's `steps: null` leaves the length to the trainer."""
    return {name: value for name, value in options.items() if value is not None}


def has_length(given: Mapping[str, Any]) -> bool:
    """Whether the user has given the run a length, in any unit."""
    return any(keyword in given for keyword in units.LENGTH_KEYWORDS)


def exact_epochs(epochs: Any) -> Fraction:
    """Exactly, since a float's error would be rounded up to one more update."""
    return units.exact(units.positive("epochs", epochs))


class StatedLength:
    """What the user's keywords say of the run's length.

    Attributes:
        epoch_size: The updates in an epoch, if they are stated or implied.
        epochs: The run's length, if it is stated in epochs.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._sizes = {name: size for name, size in given.items() if name in units.RUN_KEYWORDS}
        self._has_length = has_length(given)
        epoch = Timeline.of(steps_per_epoch=given.get("steps_per_epoch"))
        self.epoch_size = epoch.updates_per.get(units.EPOCHS.name)
        self.epochs = exact_epochs(given["epochs"]) if "epochs" in given else None
        if "steps" in given:
            length = units.period("steps", given["steps"])
            if length.unit == units.EPOCHS.name:
                self.epochs = length.amount
            elif self.epochs:
                self.epoch_size, self.epochs = self.epoch_size or length.amount / self.epochs, None

    def overrule(self, progress: Progress) -> Progress:
        """The progress with the user's figures in place of the trainer's."""
        if self.epoch_size:
            progress = changed(progress, epoch_size=self.epoch_size, is_size_stated=True)
        if self._has_length:
            progress = changed(progress, max_epochs=self.epochs, max_steps=None)
        return progress

    def sizes(self, tracker: LengthTracker) -> dict[str, Any]:
        """The size keywords of `Scheduler`: the user's, and the tracker's for the rest."""
        sizes = dict(self._sizes)
        if size := self.epoch_size or tracker.epoch_size:
            sizes["steps_per_epoch"] = int(size) if size.denominator == 1 else float(size)
        if self.epochs and tracker.length:
            sizes.pop("epochs", None)
            sizes.pop("steps", None)
        if tracker.length and not has_length(sizes):
            sizes["steps"] = tracker.length
        return sizes


@contextmanager
def explaining(advice: str) -> Iterator[None]:
    """Add the trainer's own `advice` to an error that asks for the run's or an epoch's length."""
    try:
        yield
    except MissingArgument as error:
        if error.argument in ("steps", "steps_per_epoch"):
            raise ScheduleError(f"{error} {advice}") from None
        raise


def chosen_monitor(monitor: str | None, given: Mapping[str, Any], default: str) -> str | None:
    """The metric to observe, or None if there is no plateau."""
    if not isinstance(monitor, str | None):
        raise ScheduleError(f'monitor={shown(monitor)} is no name. Pass one such as "{default}".')
    if isinstance(given.get("plateau"), Plateau):
        return monitor or default
    if monitor is not None:
        raise ScheduleError(f"monitor={shown(monitor)} needs a rule. Pass plateau=lrkit.Plateau().")
    return None


def missing_monitor(monitor: str, reported: Iterable[str]) -> str:
    names = sorted(reported)
    hint = suggestion(monitor, names) if names else "Log it during validation."
    return f"The plateau's monitor={shown(monitor)} is not among the metrics. {hint}"
