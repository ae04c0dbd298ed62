"""Place a log's rows in the run: from the columns of steps and epochs to rising positions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError
from lrkit.logs.log import Floats, Indices
from lrkit.logs.reading import order, spacing
from lrkit.logs.reading.choose import Columns, PositionColumns, naming
from lrkit.logs.reading.table import Column, Table

_FEWEST_CYCLES = 3  # passes over one range in a table, before they are too many to be restarts
_LINES_OF_A_HEAD = 20  # between two rows of the first step: then they are not those of two ranks
_LARGEST_POSITION = 1e15  # a float holds every whole number up to here
_TIE_BREAK = 1e-12  # added to each further row of a rounded position, to keep them all
_COPIES_APART = 0.005  # epochs; one logger may round them to two decimals, and another not
_WHOLE_WITHIN = 0.2  # steps; a logging interval that is worked out from epochs must be so near one


@dataclass
class OrderedRows:
    """The rows of a rate that count, and what their positions mean. See `Log` for the fields."""

    rows: Indices
    steps: Floats
    rates: Floats
    unit: Literal["step", "epoch"]
    resumes: tuple[float, ...]
    launch_rows: tuple[int, int]  # the last row of the launch before, and the first of this one
    launches: int
    fractional_epochs: bool = False
    position_error: float = 0.0
    steps_per_epoch: float | None = None
    total_steps: int | None = None
    total_epochs: float | None = None
    notes: list[str] = field(default_factory=list)


class StepIndex:
    """Gives any row its position, as the rows of the rate show it to be counted."""

    def __init__(
        self, table: Table, columns: Columns, position: PositionColumns, is_free_text: bool
    ) -> None:
        self.table, self.columns, self.position = table, columns, position
        self.is_free_text = is_free_text
        self.step = columns[position.step]
        self.epoch = None
        if position.epoch is not None and position.epoch != position.step:
            self.epoch = columns[position.epoch]
        self.epoch_length: float | None = None  # where the steps count within the epoch
        self._epoch_doubt = 0.0
        self._scale: float | None = None  # steps to an epoch, once a progress bar has shown them

    def at(self, rows: Indices) -> Floats:
        """The position of each row; NaN where it has none."""
        steps = self.step.at(rows)
        for rollback in self.table.rollbacks:
            steps = np.where((rows < rollback.row) & (steps >= rollback.step), np.nan, steps)
        if self.epoch is None or self.epoch_length is None:
            return steps if self._scale is None else np.round(steps * self._scale)
        return steps + self._epochs_done(rows) * self.epoch_length

    def _epochs_done(self, rows: Indices) -> Floats:
        assert self.epoch is not None
        first_epoch = min(np.floor(np.nanmin(self.epoch.values)), 1)
        # A log that starts in mid-run shows a count from 0 by its end, as in [519/520][490/495].
        total = self.columns.get(names.total_of(str(self.position.epoch)))
        is_resumed = np.nanmin(self.epoch.values) > 1
        if is_resumed and total and np.nanmax(self.epoch.values) == total.values[-1] - 1:
            first_epoch = min(np.nanmin(self.step.values), 1)
        return np.asarray(np.floor(self.epoch.at(rows)) - first_epoch)

    def epochs_at(self, rows: Indices) -> Floats | None:
        """The epoch of each row. Lightning and TensorBoard keep it on another row of that step."""
        if self.epoch is None:
            return None
        own = self.epoch.at(rows)
        if np.isfinite(own).all():
            return own
        positions, epochs = self.at(self.epoch.rows), self.epoch.values
        known = np.isfinite(positions) & np.isfinite(epochs)
        if not known.any():
            return None
        keep = order.arrange(positions[known]).keep
        positions, epochs = positions[known][keep], epochs[known][keep]
        return epochs.take(np.searchsorted(positions, self.at(rows)), mode="clip")

    def place(self, rate: Column, loss: Column | None, steps_are_epochs: bool) -> OrderedRows:
        """Put the rate's rows in order. Each must have a position."""
        notes = self._count_through_epochs(rate)
        by_epoch = steps_are_epochs or names.is_epoch(self.position.step)
        raw = self.at(rate.rows)
        if not (is_placed := np.isfinite(raw)).all():
            rate, raw = rate.only(is_placed), raw[is_placed]
        if np.abs(raw).max(initial=0) > _LARGEST_POSITION:
            row = int(rate.rows[np.abs(raw).argmax()])
            raise ScheduleError(
                f"{self.table.where(row)} has {np.abs(raw).max():g} in {self.position.step!r}, "
                "which is no position in a run. Mend it, or name another with "
                f"{naming('step')}."
            )
        is_fractional = by_epoch and (self.step.has_point or bool((raw != np.floor(raw)).any()))
        is_rounded = is_fractional or names.rounding_of(self.position.step) in self.columns
        if is_rounded:
            rate = rate.only(_without_copies(rate, raw, loss))
            raw = self.at(rate.rows)
        else:
            notes += self._doubts(raw, rate.values)
        ordered = order.arrange(
            _with_ties_broken(raw) if is_rounded else raw, rate.values, self.is_free_text
        )
        starts = ordered.starts
        if self.is_free_text and not by_epoch and not is_rounded:
            starts = _with_single_rows(starts, rate.rows, raw)
        kept, positions = rate.only(ordered.keep), raw[ordered.keep]
        if self.is_free_text and (
            unseen := max(_unseen_launch(kept, positions), self._launch_by_epoch(kept, positions))
        ):
            starts = (*starts, int(ordered.keep[unseen]))
            note = f"Another launch begins at {raw[starts[-1]]:.12g}, and only that one is used."
            ordered = order.RowOrder(ordered.keep[unseen:], notes=(note,))
        first = starts[-1]
        placed = OrderedRows(
            rows=rate.rows[ordered.keep],
            steps=raw[ordered.keep],
            rates=rate.values[ordered.keep],
            unit="epoch" if by_epoch else "step",
            resumes=ordered.resumes,
            launch_rows=(int(rate.rows[first - 1]) if first else 0, int(rate.rows[first])),
            launches=len(starts),
            fractional_epochs=is_fractional,
            notes=[*notes, *ordered.notes],
        )
        if self.table.rollbacks and not placed.resumes:
            placed.resumes = tuple(each.step for each in self.table.rollbacks if each.row)
        self._find_lengths(placed)
        if is_rounded:
            self._undo_rounding(placed)
        return placed

    def _launch_by_epoch(self, rate: Column, positions: Floats) -> int:
        """The place of a launch that shows by its epoch, which starts again; else 0.

        A resumed run may count its epochs anew too, but its step lies beyond its first epoch.
        """
        epochs = self.epoch.at(rate.rows) if self.epoch else np.empty(0)
        falls = np.flatnonzero((np.diff(epochs) < 0) & (epochs[1:] <= 1)) + 1
        if not len(falls):
            return 0
        first = int(falls[-1])
        epochs_since, steps_since = epochs[-1] - epochs[first], positions[-1] - positions[first]
        is_in_first_epoch = 0 < positions[first] * epochs_since <= (1 + _WHOLE_WITHIN) * steps_since
        return first if is_in_first_epoch else 0

    # Steps that count within the epoch.

    def _count_through_epochs(self, rate: Column) -> list[str]:
        step_name = self.position.step
        steps = self.step.at(rate.rows)
        if self.epoch is None and self.is_free_text and not names.is_epoch(step_name):
            starts = order.pass_starts(steps)
            if len(starts) and order.passes_continue(starts, rate.values):
                passes = np.searchsorted(rate.rows[starts], self.step.rows, side="right")
                self.epoch = Column(self.step.rows, passes.astype(float))
        if self.epoch is None:
            return []
        epochs = self.epoch.at(rate.rows)
        known = np.isfinite(epochs) & np.isfinite(steps)
        if not known.any():
            return []
        steps, epochs, rows = steps[known], epochs[known], rate.rows[known]
        total = self._stated(names.total_of(step_name), rows[-1])
        if not order.starts_again_each_epoch(steps, epochs):
            # A log that stays within one epoch shows it by two totals: [3/40][120/390].
            has_totals = total and self._stated(names.total_of(str(self.position.epoch)), rows[-1])
            is_one_epoch = not (np.diff(epochs) > 0).any()
            counts_batches = names.words(names.described_by(step_name)) == ("batch",)
            if is_one_epoch and counts_batches and epochs.min() > 1 and not self.table.request.step:
                if not total:
                    raise ScheduleError(
                        f"it shows only batches of epoch {epochs[0]:g}, so their place in the run "
                        "is not known. Give a log with the end of an epoch in it, or take them as "
                        f"the run's steps with {naming('step', step_name)}."
                    )
            elif not (is_one_epoch and has_totals):
                return []
        so_far = self.columns.get(names.STEPS_SO_FAR)
        if not total and so_far and len(so_far.rows) > 1:
            total = float(so_far.values[-1] - so_far.values[-2])
        if total and total >= steps[-1]:
            self.epoch_length = total
            return [f"{step_name!r} counts within the epoch, which has {total:.12g} steps."]
        # Earlier launches may have had epochs of another length.
        last_launch = order.arrange(epochs * (steps.max() + 1) + steps).keep
        self.epoch_length, self._epoch_doubt = order.epoch_length(
            steps[last_launch], rate.values[known][last_launch]
        )
        return [
            f"{step_name!r} starts again with each epoch, so steps are counted on, at "
            f"{self.epoch_length:.12g} an epoch. That is as exact as the logging interval."
        ]

    def _doubts(self, positions: Floats, rates: Floats) -> list[str]:
        name = self.position.step
        starts = order.pass_starts(positions)
        if len(starts) + 1 >= _FEWEST_CYCLES and self._may_be_epochs(starts, rates):
            raise ScheduleError(
                f"{name!r} runs over the same range {len(starts) + 1} times, so most rows would "
                "be dropped. If these are epochs, add an 'epoch' column or name a count of the "
                f"whole run with {naming('step')}. If they are runs, keep one, or tell them "
                "apart by a 'run' column."
            )
        if name != names.BAR and order.hides_most_rates(positions, rates):
            raise ScheduleError(
                f"{name!r} stands still while the rate moves, so most rates would be dropped. Name "
                f"a finer count with {naming('step')}, or count with "
                f"{naming('step', names.ROW)}."
            )
        if name != names.BAR and order.repeats_differ(positions, rates):
            return [
                f"Rows with the same {name!r} hold different rates, and the last of each is used. "
                f"If another column counts more finely, name it with {naming('step')}."
            ]
        return []

    def _may_be_epochs(self, starts: Indices, rates: Floats) -> bool:
        """Whether passes over one range of steps may be epochs, and not only launches."""
        first, second = rates[: starts[0]], rates[starts[0] : starts[1]]
        if not self.is_free_text:
            return not np.array_equal(first, second)
        # Text is often appended to by new launches. A rate that moves within a pass tells which.
        is_steady = all(np.ptp(each) == 0 for each in np.split(rates, starts))
        return is_steady and self.epoch is None and not names.is_epoch(self.position.step)

    # The run's length.

    def _stated(self, name: str, row: int, since: int = 0) -> float | None:
        """A column's last value after row `since` and up to `row`, if it is above 0."""
        column = self.columns.get(name)
        if column is None:
            return None
        place = np.searchsorted(column.rows, row, side="right") - 1
        if place < 0 or column.rows[place] <= since or not 0 < column.values[place] < np.inf:
            return None
        return float(column.values[place])

    def _find_lengths(self, placed: OrderedRows) -> None:
        last, since = int(placed.rows.max()), placed.launch_rows[0]
        own_total = self._stated(names.total_of(self.position.step), last, since)
        epochs = self._stated(names.total_of(str(self.position.epoch)), last, since)
        if names.described_by(self.position.step) == self.position.epoch:  # as in epoch/step 3/120
            epochs = None
        epochs = self._as_count(epochs, self.epoch, placed)
        epochs = epochs or self._stated_once(filter(names.is_total_epochs, self.columns), placed)
        steps = self._stated_once(filter(names.is_total, self.columns), placed)
        if placed.unit == "epoch":
            epochs = self._as_count(own_total, self.step, placed) or epochs
        elif self.epoch_length is None:
            steps = own_total or steps
        else:
            placed.steps_per_epoch = self.epoch_length
            placed.position_error = self._epoch_doubt * float(self._epochs_done(placed.rows).max())
            steps = epochs * self.epoch_length if epochs and not self._epoch_doubt else None
        # A length that the log has left far behind is that of something else.
        if steps and placed.unit == "step" and self.is_free_text and placed.steps[-1] > steps + 1:
            steps = None
        placed.total_steps = round(steps) if steps else self.table.total_steps
        placed.total_epochs = epochs

    @staticmethod
    def _as_count(total: float | None, epoch: Column | None, placed: OrderedRows) -> float | None:
        """The number of epochs. Training that goes from 0/24 to 24/24 has had 25."""
        if total is None or epoch is None or placed.fractional_epochs:
            return total
        before = np.searchsorted(epoch.rows, placed.rows[[0, -1]], side="right") - 1
        first, last = epoch.values[before.clip(0)]
        return total + 1 if (first, last) == (0, total) else total

    def _stated_once(self, candidates: Iterable[str], placed: OrderedRows) -> float | None:
        """A total that stays the same; one that grows is a count of the steps so far."""
        for name in candidates:
            if name == self.position.step:
                continue
            on_rows = self.columns[name].at(placed.rows)
            # In free text, "max_steps: 1000" among the settings may well be overridden.
            is_announced = names.words(name)[0] in ("total", "num") and " " in name
            if self.is_free_text and np.isnan(on_rows).all() and not is_announced:
                continue
            values = self.columns[name].values
            if self.is_free_text:
                values = on_rows[np.isfinite(on_rows)]
            if len(np.unique(values)) <= len(placed.resumes) + 1:
                return self._stated(name, int(placed.rows.max()), placed.launch_rows[0])
        return None

    # Rounded positions.

    def _undo_rounding(self, placed: OrderedRows) -> None:
        rounded = placed.steps
        if placed.fractional_epochs:
            rounding = spacing.rounding_of_epochs(rounded)
        else:
            rounding = np.nan_to_num(
                self.columns[names.rounding_of(self.position.step)].at(placed.rows)
            )
        even = spacing.spaced(rounded, rounding)
        placed.steps, placed.position_error = even.positions, even.error
        if not placed.fractional_epochs:
            whole = np.round(even.positions)
            placed.steps = whole if (np.diff(whole) > 0).all() else even.positions
            placed.notes.append(
                f"{self.position.step!r} is rounded, so the rows are taken to be evenly spaced."
            )
            return
        steps = self._steps_by_bar(placed, rounded, rounding, even)
        if steps is not None:
            self._scale = scale = float(steps[-1] / even.positions[-1])
            self.epoch = self.step
            placed.resumes = tuple(round(each * scale) for each in placed.resumes)
            placed.steps, placed.unit, placed.position_error = steps, "step", 0.0
            placed.fractional_epochs = False
            placed.notes.append("The rows have only an epoch. The progress bar gives their steps.")

    def _steps_by_bar(
        self, placed: OrderedRows, epochs: Floats, rounding: Floats, even: spacing.Spaced
    ) -> Floats | None:
        """The step of each row, if the training's progress bar settles it."""
        bar, totals = self.columns.get(names.BAR), self.columns.get(names.total_of(names.BAR))
        if bar is None or totals is None or not np.array_equal(bar.rows, totals.rows):
            return None
        above = np.searchsorted(bar.rows, placed.rows, side="right") - 1
        if np.mean(above >= 0) <= 0.5:
            return None
        lengths, times = np.unique(totals.values[above[above >= 0]], return_counts=True)
        total = lengths[times.argmax()]
        if total < len(placed.rows):
            return None
        bar = bar.only((totals.values == total) & (bar.rows > placed.launch_rows[0]))
        if not len(bar.rows):
            return None
        steps = bar.values[(np.searchsorted(bar.rows, placed.rows, side="right") - 1).clip(0)]
        if (np.diff(steps) > 0).all() and steps[0] > 0:
            # The last step of an epoch may be a short one, so allow one step besides the rounding.
            each = even.positions[-1] / steps[-1]
            if (np.abs(steps * each - epochs) <= 2 * rounding.max() + each).all():
                placed.total_steps = placed.total_steps or round(total)
                return np.asarray(steps)
        # Where output is buffered, rows come in bursts, and the bar beside a row is not its own.
        # But a bar that has finished tells how many steps the last epoch in the log stands for.
        if bar.values[-1] != total or even.intervals is None or bar.rows[-1] < placed.rows[0]:
            return None
        last_epoch = max(self._last_epoch(placed), float(even.positions[-1]))
        interval = even.positions[-1] / even.intervals[-1] * total / last_epoch
        if round(interval) < 1 or abs(interval - round(interval)) > _WHOLE_WITHIN:
            return None
        if not 0 <= total - even.intervals[-1] * round(interval) < round(interval):
            return None
        placed.total_steps = placed.total_steps or round(total)
        return np.asarray(np.maximum(even.intervals * round(interval), 1))

    def _last_epoch(self, placed: OrderedRows) -> float:
        return float(np.nanmax(self.step.values[self.step.rows >= placed.rows[-1]]))


def _with_single_rows(starts: tuple[int, ...], rows: Indices, steps: Floats) -> tuple[int, ...]:
    """The starts of the launches, with those after a launch that got no further than one row."""
    last = starts[-1]
    repeats = int(np.argmax(np.append(steps[last:] != steps[last], True)))
    apart = np.flatnonzero(np.diff(rows[last : last + repeats]) > _LINES_OF_A_HEAD)
    return (*starts, *(last + apart + 1).tolist())


def _unseen_launch(rate: Column, positions: Floats) -> int:
    """The place of a launch whose first row lies beyond all of a short one before it; else 0.

    That row follows much text, lies one logging interval from 0, and breaks the rate's course.
    """
    sizes, moves = np.diff(rate.rows), np.sign(np.diff(rate.values))
    if len(sizes) < 3:
        return 0
    follows_text = sizes[1:-1] > max(_LINES_OF_A_HEAD, 3 * np.median(sizes))
    is_first = np.isclose(positions[2:-1], np.diff(positions)[2:], rtol=_WHOLE_WITHIN)
    jumps = (moves[1:-1] != 0) & (moves[1:-1] != moves[:-2]) & (moves[1:-1] != moves[2:])
    places = np.flatnonzero(follows_text & is_first & jumps)
    return int(places[-1]) + 2 if len(places) else 0


def _with_ties_broken(positions: Floats) -> Floats:
    places = np.arange(len(positions))
    first_of_tie = np.maximum.accumulate(np.where(np.diff(positions, prepend=np.nan), places, 0))
    return np.asarray(positions + (places - first_of_tie) * _TIE_BREAK * np.maximum(positions, 1))


def _without_copies(rate: Column, positions: Floats, loss: Column | None) -> np.ndarray:
    """Which rows are no copy of the row before. Several ranks or loggers may print each row."""
    every = np.ones(len(positions), bool)
    contents = [rate.values]
    if loss is not None:
        contents.append(np.nan_to_num(loss.at(rate.rows)))
    is_new = np.any([np.diff(values, prepend=np.nan) != 0 for values in contents], axis=0)
    copies = np.diff(np.flatnonzero(is_new))
    # Copies come equally often. Other repeats are a rate and a loss that stand still.
    if len(copies) < 2 or copies.min() < 2 or np.mean(copies == copies.min()) <= 0.5:
        return every
    return np.asarray(is_new | (np.abs(np.diff(positions, prepend=np.nan)) > _COPIES_APART))
