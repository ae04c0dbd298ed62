"""One rule for a run's length: the updates that are done, plus those that are left.

An adapter reports a `Progress` just before an update. `LengthTracker` holds what the trainer
promises against the updates that one optimizer really makes. Both are stored in checkpoints.
Here an update that a `GradScaler` skips counts like any other, so that it leaves the curve alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

# A pace that misses its promise by less than this share is taken for chance.
TOLERANCE = 0.05
# A loader that reads ahead, or accumulation that runs on, moves an update into the next epoch.
_SLACK = 1
# The pace is measured over this many updates at first, and then over twice as many each time.
_FIRST_WINDOW, _LONGEST_WINDOW = 8, 1024
# Until so many updates are done, a run whose pace was misjudged is not yet under way.
_OPENING = 32

_Value = TypeVar("_Value", "Progress", "LengthTracker")


def share(updates: int, size: Fraction | int) -> Fraction:
    """`updates / size`, in a third of the time. An adapter needs it for each update."""
    numerator, denominator = size.as_integer_ratio()
    return Fraction(updates * denominator, numerator)


@lru_cache(maxsize=64)
def exactly(number: int) -> Fraction:
    """The same object each time, so that a size which has not changed compares at once."""
    return Fraction(number)


def changed(value: _Value, **fields: object) -> _Value:
    """As `dataclasses.replace`, in a fifth of the time."""
    new = object.__new__(type(value))
    new.__dict__ = vars(value) | fields
    return new


# Nothing changes a Progress or a tracker. They are not frozen only because one of each is made for
# every update, and that would take four times as long.
@dataclass(kw_only=True)
class Progress:
    """What a trainer knows just before an update. The run ends at the first limit that it reaches.

    Args:
        max_epochs: The limit in epochs, if there is one.
        epoch: How many whole epochs are done.
        in_epoch: The share of the current epoch's batches that is done.
        epoch_size: The updates that an epoch should have, if its loader has a length. It has a
            fraction where accumulation runs on from one epoch into the next.
        is_size_stated: Whether the user has given that number, which is then never corrected.
        uncounted_epochs: The epochs that were trained, less the trainer's own count of them.
        max_steps: The limit in the trainer's steps, if there is one.
        step: How many of those are done.
        step_size: The updates that this optimizer should make in one of them.
        peers: How many other optimizers have begun to train beside this one.
    """

    max_epochs: Fraction | None = None
    epoch: int = 0
    in_epoch: Fraction = Fraction(0)
    epoch_size: Fraction | None = None
    is_size_stated: bool = False
    uncounted_epochs: Fraction = Fraction(0)
    max_steps: int | None = None
    step: int = 0
    step_size: Fraction = Fraction(1)
    peers: int = 0

    @property
    def limits(self) -> tuple[Fraction | None, int | None]:
        return self.max_epochs, self.max_steps

    @property
    def settings(self) -> tuple[object, ...]:
        """All that stays the same through a run that goes as planned."""
        sizes = self.epoch_size, self.is_size_stated, self.step_size
        return self.max_epochs, self.max_steps, sizes, self.peers


@dataclass(frozen=True)
class Window:
    """The counts from which the pace is being measured, and over how many updates."""

    updates: int
    epochs: Fraction
    step: int
    size: int = _FIRST_WINDOW


@dataclass(kw_only=True)
class LengthTracker:
    """What is known of one optimizer's run.

    Args:
        last: The latest progress.
        updates: The updates that were done by then.
        length: The run's length in updates, if it has one.
        epoch_size: The updates to expect of an epoch.
        step_size: The updates to expect of one of the trainer's steps.
        epoch_start: The updates before the current epoch, if all of that is being counted.
        is_counted: Whether a whole epoch has confirmed `epoch_size`.
        surplus: The updates that the epochs have had beyond it, since the length was worked out.
        window: The stretch over which the pace is being measured.
    """

    last: Progress
    updates: int
    length: int | None = None
    epoch_size: Fraction | None
    step_size: Fraction
    epoch_start: int | None = None
    is_counted: bool = False
    surplus: Fraction = Fraction(0)
    window: Window | None = None

    @staticmethod
    def first(now: Progress, updates: int = 0) -> LengthTracker:
        """The tracker that takes the trainer at its word."""
        return LengthTracker(
            last=now, updates=updates, epoch_size=now.epoch_size, step_size=now.step_size
        )._restarted()

    def after(self, now: Progress, updates: int) -> LengthTracker:
        """The tracker that knows `now` too, when so many `updates` are done."""
        last = self.last
        moves_on = now.epoch == last.epoch and _exceeds(now.in_epoch, last.in_epoch)
        if not moves_on and now == last:
            return self  # one more update of the same batch
        if not updates:
            return LengthTracker.first(now)  # so an optimizer that starts late gets what is left
        tracker = changed(self, last=now, updates=updates)
        is_next_epoch = now.epoch == last.epoch + 1 and now.in_epoch < 1 and now.peers == last.peers
        goes_on = moves_on or (now.epoch == last.epoch and not now.epoch_size)
        if is_next_epoch:
            tracker = tracker._after_epoch(last)
        if now.settings != last.settings or not (is_next_epoch or goes_on):
            tracker = tracker._with_promises(last)
            return tracker._fitted() if is_next_epoch else tracker._restarted()
        if tracker._is_window_full():
            tracker = tracker._with_pace()
        return tracker._fitted() if tracker._has_drifted() else tracker

    def keeps_curve_of(self, earlier: LengthTracker) -> bool:
        """Whether the rest of the `earlier` curve is to be spread over the updates that are left.

        Otherwise it is another run, which gets its own curve.
        """
        old, new = earlier.last.max_epochs, self.last.max_epochs
        if not self.updates or (old and new and round(new) > round(old)) or self.corrects(earlier):
            return False
        # A limit in steps has to change with the batch, to mean the same run.
        return self.last.limits == earlier.last.limits or self.epoch_size != earlier.epoch_size

    def corrects(self, earlier: LengthTracker) -> bool:
        """Whether the first few updates have shown another pace than the `earlier` one expected."""
        if self.updates > _OPENING or self.last.settings != earlier.last.settings:
            return False
        has_other_epoch = self.epoch_size != earlier.epoch_size and not self.is_counted
        return has_other_epoch or self.step_size != earlier.step_size

    def epochs_done(self, updates: int) -> Fraction:
        """How many epochs of data have been trained on, once so many `updates` are done."""
        since = Fraction(updates - self.updates) / self.epoch_size if self.epoch_size else 0
        return self._epochs() + since + self.last.uncounted_epochs

    def length_under(self, limits: Progress) -> int | None:
        """The run's length, if it had the limits of that progress."""
        left, size = [], self.epoch_size
        if limits.max_epochs is not None and size:
            end = limits.max_epochs * size
            if size == limits.epoch_size and size.denominator > 1 and not limits.is_size_stated:
                end = Fraction(math.floor(end))  # the batches left at the end make no update
            left.append(end - self._epochs() * size)
        if limits.max_steps is not None:
            left.append((limits.max_steps - self.last.step) * self.step_size)
        return self.updates + max(math.ceil(min(left)), 1) if left else None

    def _epochs(self) -> Fraction:
        if not self.epoch_size:
            return Fraction(self.last.epoch)
        done = self.last.in_epoch * self.epoch_size
        if self.epoch_start is not None and (self.is_counted or self.last.is_size_stated):
            done = Fraction(self.updates - self.epoch_start)
        # The coming update belongs to this epoch, however long that has become.
        return (
            self.last.epoch + min(done, Fraction(math.ceil(self.epoch_size) - 1)) / self.epoch_size
        )

    def _is_window_full(self) -> bool:
        """At first it is full too once its updates were due, so that a slow pace shows in time."""
        window, now = self.window, self.last
        if window is None or self.updates - window.updates >= window.size:
            return True
        if self.updates > _OPENING:
            return False
        in_epochs = (now.epoch + now.in_epoch - window.epochs) * (self.epoch_size or 0)
        in_steps = (now.step - window.step) * self.step_size if now.max_steps else 0
        return max(0 if self.is_counted else in_epochs, in_steps) >= window.size

    def _has_drifted(self) -> bool:
        """Whether small errors of the pace have added up to a share of what is left."""
        last = self.last
        is_exact = last.is_size_stated or (self.is_counted and last.max_steps is None)
        is_early = self.window is None or self.window.size == _FIRST_WINDOW
        if is_exact or is_early or self.length is None:
            return False
        allowed = max(_SLACK, int(TOLERANCE * (self.length - self.updates)))
        is_due = self.updates % allowed == 0  # looking more often would only cost time
        return is_due and abs((self.length_under(last) or 0) - self.length) > allowed

    def _fitted(self) -> LengthTracker:
        return changed(self, length=self.length_under(self.last), surplus=Fraction(0))

    def _new_window(self, size: int = _FIRST_WINDOW) -> Window:
        return Window(self.updates, self.last.epoch + self.last.in_epoch, self.last.step, size)

    def _restarted(self) -> LengthTracker:
        """Count anew from here, since the loop has jumped or its settings have changed."""
        is_at_start = self.last.in_epoch * (self.epoch_size or 0) < 1
        start = self.updates if is_at_start and (self.epoch_size or not self.updates) else None
        return changed(self, epoch_start=start, window=self._new_window())._fitted()

    def _with_promises(self, last: Progress) -> LengthTracker:
        """Take the trainer's new sizes. An epoch keeps the ratio to its promise that was seen."""
        now, size, step_size = self.last, self.epoch_size, self.step_size
        if now.is_size_stated or last.is_size_stated or not size:
            size = now.epoch_size
        elif now.epoch_size and last.epoch_size:
            size *= now.epoch_size / last.epoch_size
        if (now.step_size, now.peers) != (last.step_size, last.peers):
            step_size = now.step_size
        return changed(self, epoch_size=size, step_size=step_size, window=self._new_window())

    def _after_epoch(self, last: Progress) -> LengthTracker:
        """Expect the epochs that are left to be like the one that has just ended."""
        tracker = changed(self, epoch_start=self.updates)
        if last.is_size_stated or not (last.epoch_size or last.max_epochs):
            return tracker
        if last.in_epoch >= 1:  # it has outlasted its loader, as one that a resume began again
            return tracker._fitted()
        if self.epoch_start is None:
            return (tracker if self.is_counted else tracker._with_pace())._fitted()
        made = Fraction(self.updates - self.epoch_start)
        if self.epoch_size and (self.is_counted or self.epoch_size == last.epoch_size):
            surplus = self.surplus + made - self.epoch_size
            if abs(surplus) <= _SLACK:
                # An update too few may yet come. One too many is made, and would end the run at 0.
                length = tracker.length_under(self.last) if surplus >= 1 else self.length
                return changed(tracker, length=length, surplus=surplus, is_counted=True)
        return changed(tracker, epoch_size=made or self.epoch_size, is_counted=True)._fitted()

    def _with_pace(self) -> LengthTracker:
        """Correct the sizes by the window's updates, without waiting for a whole epoch."""
        now, window = self.last, self.window or self._new_window()
        made, epoch_size = self.updates - window.updates, self.epoch_size
        if epoch_size and now.epoch_size and not (now.is_size_stated or self.is_counted):
            epoch_size = _measured(epoch_size, made, now.epoch + now.in_epoch - window.epochs)
        step_size = _measured(self.step_size, made, now.step - window.step)
        size = min(2 * window.size, _LONGEST_WINDOW) if made >= window.size else window.size
        tracker = changed(self, window=self._new_window(size))
        if (epoch_size, step_size) == (self.epoch_size, self.step_size):
            return tracker
        return changed(tracker, epoch_size=epoch_size, step_size=step_size)._fitted()


def _exceeds(one: Fraction, other: Fraction) -> bool:
    (a, b), (c, d) = one.as_integer_ratio(), other.as_integer_ratio()
    return a * d > c * b


def _measured(size: Fraction, made: int, units: Fraction | int) -> Fraction:
    """The updates in a unit, after `made` in so many `units`: `size`, unless that is far off."""
    is_off = abs(made - size * units) > max(_SLACK, TOLERANCE * made)
    return Fraction(made) / units if is_off and made and units > 0 else size
