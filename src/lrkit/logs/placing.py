"""Place a log in its run: what the user gave, with the gaps filled from the log and the config."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lrkit.config import Config
from lrkit.errors import MissingArgument, ScheduleError, option
from lrkit.logs import positions
from lrkit.logs.compare import with_logged_peak
from lrkit.logs.fitting.rows import Grade, Rows
from lrkit.logs.intended import Intended
from lrkit.logs.log import Floats, Log
from lrkit.schedule import units
from lrkit.schedule.base import uses_unit
from lrkit.schedule.timeline import Amount, Timeline

# For a schedule with no peak. Any will do to begin with, if it lies above an absolute end.
_STAND_IN_PEAK = 1e3
_MOST_EPOCHS_TRIED = 30
_MOST_BATCHES_TRIED = 32  # per update; this bounds the time that trying each remainder takes


@dataclass(frozen=True)
class Given:
    """What the user said about the run.

    Attributes:
        run: The keywords of `Schedule.over` that describe the run, without those that are None.
        peak: The peak, for a schedule that has none.
        batches_per_update: How many of the log's steps make one update.
    """

    run: Mapping[str, Amount]
    peak: float | None = None
    batches_per_update: int = 1


@dataclass(frozen=True)
class Placed:
    """A log whose rows have been given their updates.

    Attributes:
        log: The log. If it was in fractional epochs, it now counts steps.
        run: The run's length and units.
        batches: How many of the log's steps make one update.
        shift: With several batches, what to add to a step for the batches before its own.
        spare_batches: The batches of an epoch, less `batches` for each of its updates.
        first_epoch: The number that the log gives to the run's first epoch.
        notes: What was assumed.
    """

    log: Log
    run: Timeline
    batches: int = 1
    shift: float = 0
    notes: tuple[str, ...] = ()
    spare_batches: int = 0
    first_epoch: int = 0

    @property
    def updates_per_row_unit(self) -> float:
        if self.log.unit == "epoch":
            return float(self.run.updates_per.get(units.EPOCHS.name, 1))
        return 1 / self.batches

    @property
    def counts_epochs(self) -> bool:
        """Whether an epoch stands for an update, because the updates in one are not known."""
        return self.log.unit == "epoch" and self.updates_per_row_unit == 1

    @property
    def epoch(self) -> float | None:
        """The updates in an epoch, if the log shows it."""
        steps = positions.epoch_length(self.log)
        return steps and steps / self.batches

    def rows(self, log: Log | None = None) -> Rows:
        """The rows in updates, of this log or of the same one with another column of rates."""
        rows = self.all_rows(log or self.log)
        if self.batches > 1:  # of several rows in one update, the last counts
            return rows[np.append(np.diff(rows.steps) > 0, True)]
        return rows

    def all_rows(self, log: Log) -> Rows:
        """The same with every row kept, so that several may share an update."""
        rows = Rows.of(log)
        if self.batches > 1:
            shift: float | Floats = self.shift
            if self.spare_batches and log.epochs is not None:
                shift = self.shift - (log.epochs - self.first_epoch) * self.spare_batches
            return positions.rows_in_batches(rows, self.batches, shift)
        if self.updates_per_row_unit != 1:
            return positions.rows_in_epochs(rows, self.updates_per_row_unit)
        return rows

    def intended(self, config: Config, peak: float | None) -> tuple[Intended, bool]:
        """A config's schedule in this run, and whether its peak is known."""
        intended = Intended(config.schedule, self.run, peak)
        try:
            intended.curve  # noqa: B018 (raises if the run lacks something)
        except MissingArgument as error:
            if error.argument != "peak":
                raise
            stand_in = _STAND_IN_PEAK if self.log.rates.any() else 1.0
            return Intended(config.schedule, self.run, stand_in), False
        return intended, True


def place(log: Log, given: Given, config: Config | None) -> Placed:
    """The log in its run. Where there are several ways to count, a schedule that fits decides."""
    ways = _ways(log, given, config)
    first = next(ways)
    others = list(ways)
    if config is None or not others:
        return first
    best, best_grade = first, math.inf
    for placed in (first, *others):
        grade = _grade(placed, config, given.peak)
        if grade is not None and grade < best_grade:
            best, best_grade = placed, grade
        if grade is Grade.EXACT:
            break
    if best_grade == math.inf and first.batches > 1:
        # The peak may be wrong, and the way of counting should not become a second finding.
        ways_at_any_peak = (
            placed
            for placed in (first, *others)
            if _grade(placed, config, given.peak, any_peak=True) is Grade.EXACT
        )
        return next(ways_at_any_peak, first)
    # A curve on another clock can come near by chance, which must not outweigh what the log shows.
    if best_grade == Grade.NEAR and log.fractional_epochs and positions.interval_from_warmup(log):
        return first
    return best


def _grade(
    placed: Placed, config: Config, peak: float | None, any_peak: bool = False
) -> Grade | None:
    rows = placed.rows().sample
    try:
        intended, has_peak = placed.intended(config, peak)
        fitted = intended if has_peak and not any_peak else with_logged_peak(rows, intended)
    except ScheduleError:
        return None
    match = fitted and rows.match(fitted.rate)
    return match.grade if match else None


def _ways(log: Log, given: Given, config: Config | None) -> Iterator[Placed]:
    """The ways in which the log's positions may count, the likeliest first."""
    if log.fractional_epochs:
        for converted in _conversions(log, given, config):
            yield _placed(converted, replace(given, batches_per_update=1), config)
        return
    if log.unit == "epoch" and given.batches_per_update > 1:
        raise ScheduleError(
            f"{option('batches_per_update')} is for a log whose steps count batches, but this one "
            f"has a row for each epoch. Leave it out, and pass {option('steps_per_epoch')}."
        )
    placed = _placed(log, given, config)
    if placed.batches > 1:
        for counted in [placed, *_with_spare_batches(placed)]:
            for shift in dict.fromkeys([*log.offsets, -1, 0, 1]):
                yield replace(counted, shift=shift)
        return
    yield placed
    stated = positions.stated_steps_per_epoch(log)
    if log.unit == "epoch" and stated and placed.updates_per_row_unit == 1:
        other = _placed(log, replace(given, run={**given.run, "steps_per_epoch": stated}), config)
        note = f"An epoch is taken from the log: {stated:.12g} updates."
        yield replace(other, notes=(*other.notes, note))


def _with_spare_batches(placed: Placed) -> Iterator[Placed]:
    """The ways of a loop that starts to accumulate anew in each epoch.

    Some loops make no update of an epoch's last batches, or of its first. Others make an update
    of too few. The log seldom gives the epoch's exact length, so every remainder is tried.
    """
    epochs, batches = placed.log.epochs, placed.batches
    if epochs is None or batches > _MOST_BATCHES_TRIED:
        return
    if not np.isfinite(epochs).all() or (epochs % 1).any() or epochs[0] == epochs[-1]:
        return
    for first_epoch in range(min(int(epochs[0]), 1) + 1):
        for spare in [*range(1, batches + 1), *range(1 - batches, 0)]:
            yield replace(placed, spare_batches=spare, first_epoch=first_epoch)


def _conversions(log: Log, given: Given, config: Config | None) -> Iterator[Log]:
    """A log in fractional epochs, in updates by each length that its epochs may have."""
    run = Timeline.of(**given.run)
    steps = run.updates or log.total_steps or (config and config.steps)
    epochs = log.total_epochs or (config and config.epochs)
    if size := run.updates_per.get(units.EPOCHS.name):
        yield positions.noted(positions.in_updates(log, float(size)), "as given")
        return
    if size_in_log := positions.stated_steps_per_epoch(log):
        yield positions.noted(positions.in_updates(log, size_in_log), "as the log states")
        return
    log = replace(log, total_epochs=float(given.run.get("epochs") or epochs or 0) or None)
    if steps and log.total_epochs:
        source = f"since the run has {steps} updates in {log.total_epochs:g} epochs"
        yield positions.noted(positions.in_updates(log, steps / log.total_epochs), source)
    guessed, is_settled = positions.with_best_guess(log)
    if is_settled or not steps:
        yield guessed
    spacing, last = positions.epochs_per_row(log), float(log.steps[-1])
    sizes = [interval / spacing for interval in positions.USUAL_INTERVALS]
    if steps:
        fewest = max(math.ceil(last - spacing / 2), 1)
        source = f"assuming that the run ends with epoch {fewest}"
        yield positions.noted(positions.in_updates(log, steps / fewest), source)
        sizes += [steps / count for count in range(fewest + 1, fewest + _MOST_EPOCHS_TRIED)]
        sizes = [
            size
            for size in [steps / max(last, spacing), *sizes]
            if size * last <= steps + size * spacing
        ]
    source = "since the rates then follow the schedule; a wrong speed would look the same"
    for size_tried in sizes:
        if size_tried * spacing > 1 / 2:
            converted = positions.in_updates(log, size_tried)
            if not steps:
                converted = positions.roughly_as_long(converted, log)
            yield positions.noted(converted, source)


def _placed(log: Log, given: Given, config: Config | None) -> Placed:
    run, batches = dict(given.run), given.batches_per_update
    notes = []
    has_epoch = "steps_per_epoch" in run
    lengths = run.keys() & set(units.LENGTH_KEYWORDS)
    logged_epoch = positions.epoch_length(log)

    # The log's length in steps also settles the epoch, if the user gave the run in epochs.
    may_add_steps = not lengths or (lengths == {"epochs"} and not has_epoch and log.unit == "step")
    if may_add_steps and log.total_steps:
        run["steps"] = math.ceil(log.total_steps / batches)
        notes.append(f"The run's length is taken from the log: {run['steps']} steps.")
    elif not lengths and config and config.steps:
        run["steps"] = config.steps
    elif not lengths and (has_epoch or logged_epoch or log.unit == "epoch"):
        if config and config.epochs:
            run["epochs"] = config.epochs
        elif log.total_epochs:
            run["epochs"] = log.total_epochs
            notes.append(f"The run's length is taken from the log: {log.total_epochs:g} epochs.")

    needs_epoch = "epochs" in run or (
        config is not None and uses_unit(config.schedule, units.EPOCHS)
    )
    if not has_epoch and not run.keys() >= {"steps", "epochs"}:
        if log.unit == "epoch":
            run["steps_per_epoch"] = 1
        elif logged_epoch and needs_epoch:
            run["steps_per_epoch"] = max(round(logged_epoch / batches), 1)
            notes.append(f"An epoch is taken from the log: {run['steps_per_epoch']} updates.")
        elif (
            needs_epoch
            and "steps" in run
            and (epochs := (config and config.epochs) or log.total_epochs)
        ):
            run["epochs"] = epochs

    timeline = Timeline.of(**run)
    if timeline.axis not in timeline.updates_per:
        size_keyword = units.UNITS[timeline.axis].size_keyword or ""
        raise MissingArgument(
            size_keyword,
            f"A log counts updates, and the run {timeline.axis}. Pass {option(size_keyword)}.",
        )
    return Placed(log, timeline, batches, float(np.clip(log.offsets[0], -1, 1)), tuple(notes))
