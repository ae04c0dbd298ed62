"""From a table of columns to a `Log`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError
from lrkit.logs.formats.base import NotALogError
from lrkit.logs.log import Floats, Indices, Log, RoutineNote, Series, TextGap
from lrkit.logs.reading import choose, console, not_finite, order, rounding
from lrkit.logs.reading.choose import Columns, PositionColumns, naming
from lrkit.logs.reading.conventions import Clues, KnownTrainer, trainer_of
from lrkit.logs.reading.step_index import OrderedRows, StepIndex
from lrkit.logs.reading.table import Column, Table
from lrkit.names import RateRank

_COARSE = 0.01  # of the highest rate; a larger rounding error deserves a note
_MOST_TEXT_GAPS = 8
_VALIDATED_SHARE = 0.3  # of the run; positions of validation that end sooner count something else


def assemble(table: Table, text_between: Callable[[int, int], str]) -> Log:
    """The log in a table. `text_between` gives the file's text between two rows."""
    columns, lines = table.columns, table.lines
    if table.request.is_by_loss:
        _let_loss_stand_in(table)
    position = None
    other_ranks: Columns = {}
    names_in_rows = set(table.seen)
    if lines is not None:
        found = console.training_rows(table, columns, lines)
        columns, position, names_in_rows = found.columns, found.position, found.names
        other_ranks = found.other_ranks
    trainer = trainer_of(Clues(table.formats[-1], names_in_rows))
    lr, *other_rates = choose.rates(table, columns, trainer.conventions)
    if not len(columns[lr].rows):
        choose.refuse_junk(table, lr, columns[lr].junk)
    position = position or _position_in_table(table, columns, lr)
    loss = choose.loss(table, columns)

    index = StepIndex(table, columns, position, is_free_text=lines is not None)
    rate = _usable_rates(table, lr, columns[lr], index)
    placed = index.place(rate, columns[loss] if loss else None, trainer.steps_are_epochs)
    table.notes += placed.notes
    ruined = not_finite.rate_rows(columns[lr], index, placed) if lr != loss else rate.rows[:0]
    if len(ruined):
        rows = _described(table, "a rate that is NaN or infinite", ruined)
        table.notes.append(f"It has rows {rows}")
    others = OtherColumns(table, columns, index, rate, placed)
    losses = others.loss(loss) if loss else Series("", np.empty(0), np.empty(0))
    losses = not_finite.with_nans_restored(losses)
    validation = next(filter(names.is_validation, choose.losses(columns)), None)
    skipped = next(filter(names.is_skipped, columns), None)

    used = {"step": position.step, "lr": lr} | ({"loss": loss} if loss else {})
    shown = {role: name for role, name in used.items() if role != "lr" or name != loss}
    source = trainer.source.format(table.formats[-1].name)
    resolution = rounding.resolution(placed.rates, rate.zero, trainer.decimals)
    may_count_calls = placed.unit == "step" and choose.counts_log_calls(table, position.step)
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
        epochs=placed.steps if placed.unit == "epoch" else index.epochs_at(placed.rows),
        resumes=tuple(map(int, placed.resumes)),
        other_rates=others.rates({name: columns[name] for name in other_rates}),
        other_ranks=others.rates(other_ranks),
        validation=others.validation(validation) if validation else None,
        fractional_epochs=placed.fractional_epochs,
        position_error=placed.position_error,
        total_epochs=placed.total_epochs,
        steps_per_epoch=placed.steps_per_epoch,
        skipped=_running_count(columns[skipped].at(placed.rows)) if skipped else None,
        is_multiplier=names.rate_rank(lr) is RateRank.MULTIPLIER,
        habits=trainer.conventions,
        launches=placed.launches,
        head="\n\n".join(table.texts.values()) or text_between(*placed.launch_rows),
        text_gaps=_text_gaps(table, placed) if lines is not None else (),
        may_count_log_calls=may_count_calls,
        run=table.run_name,
        settings=table.settings,
        first_not_finite=float(index.at(ruined)[0]) if len(ruined) else None,
        notes=(
            RoutineNote(_summary(source, shown, position, index)),
            *table.notes,
            *(() if lr == loss else _cautions(used, placed, resolution, may_count_calls)),
        ),
    )


def _let_loss_stand_in(table: Table) -> None:
    """The rows are placed by the rate's column, so a log with no rate names its loss as that."""
    loss = table.request.loss or next(iter(choose.losses(table.columns)), None)
    if loss is None:
        raise NotALogError("it has neither a rate nor a loss.")
    table.request = replace(table.request, lr=loss)


def _text_gaps(table: Table, placed: OrderedRows) -> tuple[TextGap, ...]:
    """The longest stretches of text between rows. That at the top of a later file is one."""
    sizes = np.diff(placed.rows)
    longer = np.flatnonzero(sizes > np.median(sizes)) if len(sizes) else sizes
    longest = longer[np.argsort(sizes[longer], kind="stable")[-_MOST_TEXT_GAPS:]]
    text_gaps = []
    for row in sorted(longest):
        (earlier, after), (index, before) = map(table.locate, placed.rows[row : row + 2].tolist())
        lines = after if earlier == index else 0, before
        text_gaps.append(TextGap(float(placed.steps[row + 1]), table.files[index], lines))
    return tuple(text_gaps)


def _position_in_table(table: Table, columns: Columns, lr: str) -> PositionColumns:
    if table.request.step == names.ROW and names.ROW not in columns:
        rows = columns[lr].rows
        columns[names.ROW] = Column(rows, np.arange(len(rows), dtype=float))
        table.notes.append("The rows are counted from 0, as if each were one step.")
    return PositionColumns(choose.step(table, columns, lr), choose.epoch(columns))


def _usable_rates(table: Table, name: str, column: Column, index: StepIndex) -> Column:
    """The rates that are finite and have a position. A negative one is kept: it is a finding."""
    choose.refuse_junk(table, name, _junk_rows(column, index))
    is_logged = ~np.isnan(column.values)  # pandas writes NaN where a row has no rate
    has_position = np.isfinite(index.step.at(column.rows))
    if len(lost := column.rows[is_logged & ~has_position]):
        what = f"a rate but no number in {index.position.step!r}"
        if len(lost) > np.count_nonzero(is_logged) / 2:
            raise ScheduleError(
                f"most of its rates have no position. It has rows {_described(table, what, lost)} "
                f"Name another column with {naming('step')}, or count with "
                f"{naming('step', names.ROW)}."
            )
        table.notes.append(f"Left out are rows {_described(table, what, lost)}")
    usable = np.isfinite(column.values) & has_position
    if not usable.any():
        raise ScheduleError(
            f"every rate in {name!r} is NaN or infinite. Name another column with {naming('lr')}."
        )
    if (column.values[usable] < 0).all() and not table.request.is_by_loss:
        raise ScheduleError(
            f"every rate in {name!r} is negative ({column.values[usable][0]:g} at first). If it "
            f"holds logarithms or something else, name another column with {naming('lr')}."
        )
    return column if usable.all() else column.only(usable)


class OtherColumns:
    """Places the other columns on the positions of the rate."""

    def __init__(
        self, table: Table, columns: Columns, index: StepIndex, rate: Column, placed: OrderedRows
    ) -> None:
        self.table, self.columns, self.index = table, columns, index
        self.rate_rows, self.placed = rate.rows, placed

    def rates(self, columns: Columns) -> tuple[Series, ...]:
        found = []
        for name, column in columns.items():
            steps, rates = self._arranged(column.only(np.isfinite(column.values)))
            if len(steps):
                found.append(Series(name, steps, rates, rounding.resolution(rates, column.zero)))
        return tuple(found)

    def loss(self, name: str) -> Series:
        column = self.columns[name]
        if junk := _junk_rows(column, self.index):
            rows = _described(self.table, f"text in {name!r}", np.array(junk))
            self.table.notes.append(f"The loss is left out of rows {rows}")
        if names.is_validation(name):
            return self.validation(name)
        lacks_step = np.isnan(self.index.step.at(column.rows)) & ~np.isnan(column.values)
        if lacks_step.any() and not self.index.is_free_text:
            rows = _described(self.table, "a loss but no step", column.rows[lacks_step])
            self.table.notes.append(f"Left out are rows {rows}")
        return Series(name, *self._arranged(column))

    def validation(self, name: str) -> Series:
        """A row of validation may count its own batches, or epochs, under the step's name.

        Then it belongs to the last row of training above it.
        """
        column = self._of_last_launch(self.columns[name])
        own = self.index.at(column.rows)
        reaches_far = np.nanmax(own, initial=0) >= _VALIDATED_SHARE * self.placed.steps[-1]
        on_rate_rows = np.isin(column.rows, self.rate_rows).all()
        if on_rate_rows or (reaches_far and self.index.epoch_length is None):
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
        steps = self.index.at(column.rows)
        if placed.position_error or self.index.is_free_text:  # the rate's are the better ones
            by_row = np.argsort(placed.rows)
            shared = Column(placed.rows[by_row], placed.steps[by_row]).at(column.rows)
            if np.isfinite(shared).mean() > 0.5:
                is_beyond = (column.rows > placed.rows.max()) & ~np.isfinite(column.values)
                steps = np.where(is_beyond & (steps > placed.steps[-1]), steps, shared)
        known = np.isfinite(steps)
        keep = order.arrange(steps[known], in_time_order=self.index.is_free_text).keep
        return steps[known][keep], column.values[known][keep]


def _running_count(counts: Floats) -> Floats | None:
    """The counts, if there is one on every row and they add up over the run."""
    return counts if np.isfinite(counts).all() and (np.diff(counts) >= 0).all() else None


def _junk_rows(column: Column, index: StepIndex) -> list[int]:
    """Rows with text in this column. With no step either they are units or totals, not data."""
    rows = np.array(list(column.junk), np.intp)
    return list(map(int, rows[np.isfinite(index.step.at(rows))]))


def _described(table: Table, what: str, rows: Indices) -> str:
    return f"with {what}: {len(rows)}, the first at {table.where(int(rows[0]))}."


def _offsets(trainer: KnownTrainer, step: str, placed: OrderedRows) -> tuple[int, ...]:
    if placed.unit == "epoch" and not placed.fractional_epochs:
        return 0, -1, 1
    if trainer.logs_interval_mean and len(placed.steps) > 1:
        middle = -int(np.median(np.diff(placed.steps)) // 2)
        return middle, middle + 1, middle - 1
    if trainer.conventions.offsets:
        return trainer.conventions.offsets
    # A count from 0 labels the update itself; a count from 1 labels the updates finished.
    return (0, 1, -1) if placed.steps[0] == 0 else (-1, 0, 1)


def _summary(source: str, used: dict[str, str], position: PositionColumns, index: StepIndex) -> str:
    roles = [f"{role} from {name!r}" for role, name in used.items()]
    if index.epoch_length is not None and position.epoch:
        roles.insert(0, f"epoch from {position.epoch!r}")
    summary = f"Read as {source}: {', '.join(roles)}."
    if position.step == names.BAR:
        return f"{summary} {names.BAR!r} is the count of the progress bar."
    if names.is_counter(position.step):
        return f"{summary} Counts with no name are numbered from the left."
    return summary


def _cautions(
    used: dict[str, str], placed: OrderedRows, resolution: Floats, may_count_calls: bool
) -> list[str]:
    notes = []
    step, lr = used["step"], used["lr"]
    if names.rate_rank(lr) in (RateRank.UNNAMED, RateRank.POSSIBLE):
        notes.append(f"The file does not say what {lr!r} is; it is taken as the rate.")
    if names.rate_rank(lr) is RateRank.MULTIPLIER:
        notes.append(f"{lr!r} is a factor on the learning rate; the rate itself is not logged.")
    if may_count_calls:
        notes.append(
            f"{step!r} counts the calls that log, unless they pass a step. If a call is not "
            "one update, log the trainer's own step too."
        )
    if resolution.max() > _COARSE * placed.rates.max():
        notes.append(f"The rates are rounded coarsely, by up to {resolution.max():.1g}.")
    return notes
