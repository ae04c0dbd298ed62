"""From a table of columns to a `Log`."""

from collections.abc import Callable

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.formats import names
from lrkit.logs.formats.names import RateRank, StepRank
from lrkit.logs.log import Floats, Indices, Log, Pause, Series
from lrkit.logs.reading import choose, free_text, order, rounding
from lrkit.logs.reading.choose import Columns
from lrkit.logs.reading.counters import Position
from lrkit.logs.reading.habits import Clues, Trainer, trainer_of
from lrkit.logs.reading.table import Column, Table
from lrkit.logs.reading.timeline import Placed, Timeline

_COARSE = 0.01  # of the highest rate; a larger rounding error deserves a note
_MOST_PAUSES = 8
_VALIDATED_SHARE = 0.3  # of the run; positions of validation that end sooner count something else


def assemble(table: Table, text_between: Callable[[int, int], str]) -> Log:
    """The log in a table. `text_between` gives the file's text between two rows."""
    columns, lines = table.take_columns(), table.take_lines()
    position = None
    names_in_rows = set(table.seen)
    if lines is not None:
        found = free_text.training_rows(table, columns, lines)
        columns, position, names_in_rows = found.columns, found.position, set(found.columns)
    trainer = trainer_of(Clues(table.formats[-1], names_in_rows))
    lr, *other_rates = choose.rates(table, columns, trainer.habits)
    if not len(columns[lr].rows):
        choose.refuse_junk(table, lr, columns[lr], list(columns[lr].junk))
    position = position or _position_in_table(table, columns, lr)
    loss = choose.loss(table, columns, lr)

    timeline = Timeline(table, columns, position, is_free_text=lines is not None)
    rate = _usable_rates(table, lr, columns[lr], timeline)
    placed = timeline.place(rate, columns[loss] if loss else None, trainer.steps_are_epochs)
    table.notes += placed.notes
    beside = _Beside(table, columns, timeline, rate, placed)
    losses = beside.loss(loss) if loss else Series("", np.empty(0), np.empty(0))
    validation = next(filter(names.is_validation, choose.losses(columns, lr)), None)
    skipped = next(filter(names.is_skipped, columns), None)

    used = {"step": position.step, "lr": lr} | ({"loss": loss} if loss else {})
    source = trainer.source.format(table.formats[-1].name)
    resolution = rounding.resolution(placed.rates, rate.zero, trainer.decimals)
    return Log(
        steps=placed.steps,
        rates=placed.rates,
        loss_steps=losses.steps,
        losses=losses.values,
        columns=used,
        source=source,
        unit=placed.unit,
        offsets=_offsets(trainer, position.step, placed),
        resolution=resolution,
        total_steps=placed.total_steps,
        epochs=placed.steps if placed.unit == "epoch" else timeline.epochs_at(placed.rows),
        resumes=tuple(map(int, placed.resumes)),
        other_rates=tuple(filter(None, map(beside.rate, other_rates))),
        validation=beside.validation(validation) if validation else None,
        fractional_epochs=placed.fractional_epochs,
        position_error=placed.position_error,
        total_epochs=placed.total_epochs,
        steps_per_epoch=placed.steps_per_epoch,
        skipped=_running_count(columns[skipped].at(placed.rows)) if skipped else None,
        is_multiplier=names.rate_rank(lr) is RateRank.MULTIPLIER,
        habits=trainer.habits,
        launches=placed.launches,
        head="\n\n".join(table.texts.values()) or text_between(*placed.launch_rows),
        pauses=_pauses(table, placed) if lines is not None else (),
        notes=(
            _summary(source, used, position, timeline),
            *table.notes,
            *_cautions(trainer, used, placed, resolution),
        ),
    )


def _pauses(table: Table, placed: Placed) -> tuple[Pause, ...]:
    """The longest stretches of text between rows. That at the top of a later file is one."""
    gaps = np.diff(placed.rows)
    longer = np.flatnonzero(gaps > np.median(gaps)) if len(gaps) else gaps
    longest = longer[np.argsort(gaps[longer], kind="stable")[-_MOST_PAUSES:]]
    pauses = []
    for row in sorted(longest):
        (earlier, after), (index, before) = map(table.locate, placed.rows[row : row + 2].tolist())
        lines = after if earlier == index else 0, before
        pauses.append(Pause(float(placed.steps[row + 1]), table.files[index], lines))
    return tuple(pauses)


def _position_in_table(table: Table, columns: Columns, lr: str) -> Position:
    if table.request.step == names.ROW and names.ROW not in columns:
        rows = columns[lr].rows
        columns[names.ROW] = Column(rows, np.arange(len(rows), dtype=float))
        table.notes.append("The rows are counted from 0, as if each were one step.")
    return Position(choose.step(table, columns, lr), choose.epoch(columns, lr))


def _usable_rates(table: Table, name: str, column: Column, timeline: Timeline) -> Column:
    """The rates that are finite and have a position. A negative one is kept: it is a finding."""
    choose.refuse_junk(table, name, column, _junk_rows(column, timeline))
    is_logged = ~np.isnan(column.values)  # pandas writes NaN where a row has no rate
    has_position = np.isfinite(timeline.step.at(column.rows))
    if len(lost := column.rows[is_logged & ~has_position]):
        what = f"a rate but no number in {timeline.position.step!r}"
        table.notes.append(f"Left out are rows {_described(table, what, lost)}")
    if len(infinite := column.rows[np.isinf(column.values)]):
        table.notes.append(f"Left out are rows {_described(table, 'an infinite rate', infinite)}")
    usable = np.isfinite(column.values) & has_position
    if not usable.any():
        raise ScheduleError(
            f"every rate in {name!r} is NaN or infinite. Name another column with --lr-column."
        )
    if (column.values[usable] < 0).all():
        raise ScheduleError(
            f"every rate in {name!r} is negative ({column.values[usable][0]:g} at first). If it "
            "holds logarithms or something else, name another column with --lr-column."
        )
    return column if usable.all() else column.only(usable)


class _Beside:
    """Places the other columns on the positions of the rate."""

    def __init__(
        self, table: Table, columns: Columns, timeline: Timeline, rate: Column, placed: Placed
    ) -> None:
        self.table, self.columns, self.timeline = table, columns, timeline
        self.rate_rows, self.placed = rate.rows, placed

    def rate(self, name: str) -> Series | None:
        column = self.columns[name]
        steps, rates = self._arranged(column.only(np.isfinite(column.values)))
        if not len(steps):
            return None
        return Series(name, steps, rates, rounding.resolution(rates, column.zero))

    def loss(self, name: str) -> Series:
        column = self.columns[name]
        if junk := _junk_rows(column, self.timeline):
            what = f"text such as {column.junk[junk[0]]!r} in {name!r}"
            rows = _described(self.table, what, np.array(junk))
            self.table.notes.append(f"The loss is left out of rows {rows}")
        if names.is_validation(name):
            return self.validation(name)
        lacks_step = np.isnan(self.timeline.step.at(column.rows)) & ~np.isnan(column.values)
        if lacks_step.any() and not self.timeline.is_free_text:
            rows = _described(self.table, "a loss but no step", column.rows[lacks_step])
            self.table.notes.append(f"Left out are rows {rows}")
        return Series(name, *self._arranged(column))

    def validation(self, name: str) -> Series:
        """A row of validation may count its own batches, or epochs, under the step's name.

        Then it belongs to the last row of training above it.
        """
        column = self._of_last_launch(self.columns[name])
        own = self.timeline.at(column.rows)
        reaches_far = np.nanmax(own, initial=0) >= _VALIDATED_SHARE * self.placed.steps[-1]
        on_rate_rows = np.isin(column.rows, self.rate_rows).all()
        if on_rate_rows or (reaches_far and self.timeline.epoch_length is None):
            return Series(name, *self._arranged(column))
        by_row = np.argsort(self.placed.rows)
        above = np.searchsorted(self.placed.rows[by_row], column.rows, side="right") - 1
        steps = np.where(above >= 0, self.placed.steps[by_row][above], 0)
        keep = order.arrange(steps, in_time_order=True).keep
        return Series(name, steps[keep], column.values[keep])

    def _of_last_launch(self, column: Column) -> Column:
        if self.placed.launches == 1:
            return column
        is_later = column.rows > self.placed.launch_rows[0]
        return column.only(is_later) if is_later.any() and not is_later.all() else column

    def _arranged(self, column: Column) -> tuple[Floats, Floats]:
        placed = self.placed
        if np.array_equal(column.rows, self.rate_rows):
            return placed.steps, column.at(placed.rows)
        column = self._of_last_launch(column)
        steps = self.timeline.at(column.rows)
        if placed.position_error or self.timeline.is_free_text:  # the rate's are the better ones
            by_row = np.argsort(placed.rows)
            shared = Column(placed.rows[by_row], placed.steps[by_row]).at(column.rows)
            if np.isfinite(shared).mean() > 0.5:
                steps = shared
        known = np.isfinite(steps)
        keep = order.arrange(steps[known], in_time_order=self.timeline.is_free_text).keep
        return steps[known][keep], column.values[known][keep]


def _running_count(counts: Floats) -> Floats | None:
    """The counts, if there is one on every row and they add up over the run."""
    return counts if np.isfinite(counts).all() and (np.diff(counts) >= 0).all() else None


def _junk_rows(column: Column, timeline: Timeline) -> list[int]:
    """Rows with text in this column. With no step either they are units or totals, not data."""
    rows = np.array(list(column.junk), np.intp)
    return list(map(int, rows[np.isfinite(timeline.step.at(rows))]))


def _described(table: Table, what: str, rows: Indices) -> str:
    return f"with {what}: {len(rows)}, the first at {table.where(int(rows[0]))}."


def _offsets(trainer: Trainer, step: str, placed: Placed) -> tuple[int, ...]:
    if placed.unit == "epoch" and not placed.fractional_epochs:
        return 0, -1, 1
    if trainer.habits.offsets:
        return trainer.habits.offsets
    # A count from 0 labels the update itself; a count from 1 labels the updates finished.
    return (0, 1, -1) if placed.steps[0] == 0 else (-1, 0, 1)


def _summary(source: str, used: dict[str, str], position: Position, timeline: Timeline) -> str:
    roles = [f"{role} from {name!r}" for role, name in used.items()]
    if timeline.epoch_length is not None and position.epoch:
        roles.insert(0, f"epoch from {position.epoch!r}")
    summary = f"Read as {source}: {', '.join(roles)}."
    if position.step == names.BAR:
        return f"{summary} {names.BAR!r} is the count of the progress bar."
    if names.is_counter(position.step):
        return f"{summary} Counts with no name are numbered from the left."
    return summary


def _cautions(
    trainer: Trainer, used: dict[str, str], placed: Placed, resolution: Floats
) -> list[str]:
    notes = []
    step, lr = used["step"], used["lr"]
    if names.rate_rank(lr) in (RateRank.UNNAMED, RateRank.POSSIBLE):
        notes.append(f"The file does not say what {lr!r} is; it is taken as the rate.")
    if names.rate_rank(lr) is RateRank.MULTIPLIER:
        notes.append(f"{lr!r} is a factor on the learning rate; the rate itself is not logged.")
    is_own_count = names.step_rank(step) is StepRank.LOG_CALLS or step == "Step"
    may_count_calls = trainer.counts_log_calls and is_own_count and len(placed.steps) > 1
    if may_count_calls and np.median(np.diff(placed.steps)) == 1:
        notes.append(
            f"{step!r} counts calls of wandb.log unless they pass a step. If a call is not "
            "one update, export the trainer's own step too."
        )
    if resolution.max() > _COARSE * placed.rates.max():
        notes.append(f"The rates are rounded coarsely, by up to {resolution.max():.1g}.")
    return notes
