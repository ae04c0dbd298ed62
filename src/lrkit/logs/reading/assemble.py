"""From a table of columns to a `Log`."""

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.log import Floats, Indices, Log
from lrkit.logs.reading import names, order, rounding
from lrkit.logs.reading.choose import Chooser
from lrkit.logs.reading.table import Column, Table


def assemble(table: Table, step: str | None, lr: str | None, loss: str | None) -> Log:
    chooser = Chooser(table)
    columns = chooser.columns
    lr = chooser.rate(lr)
    if not len(columns[lr].rows):
        _refuse_junk(table, lr, columns[lr], list(columns[lr].junk))
    step = chooser.step(step, lr)
    loss = chooser.loss(loss, lr)
    epoch = chooser.epoch(lr)
    clock = _Clock(
        columns[step], columns[epoch] if epoch and epoch != step else None, columns[lr].rows
    )

    rows, labels, rates = _rates(table, lr, columns[lr], step, clock)
    arranged = order.arrange(labels)
    table.notes += arranged.notes
    steps, rates = labels[arranged.keep], rates[arranged.keep]
    loss_steps, losses = np.empty(0), np.empty(0)
    if loss:
        loss_steps, losses = _losses(table, loss, columns[loss], clock)
    if (total := chooser.total(lr)) and len(columns[total].values):
        # Where it grows, it is a count of the steps so far.
        totals = columns[total].values
        if len(np.unique(totals)) <= len(arranged.resumes) + 1:
            table.set_total(totals[-1])

    used = {"step": step, "lr": lr} | ({"loss": loss} if loss else {})
    source = _source(table, step, lr)
    by_epoch = _by_epoch(source, step, lr)
    resolution = rounding.resolution(rates, columns[lr].first_zero)
    summary = ", ".join(f"{role} from {name!r}" for role, name in used.items())
    return Log(
        steps=steps,
        rates=rates,
        loss_steps=loss_steps,
        losses=losses,
        columns=used,
        source=source,
        unit="epoch" if by_epoch else "step",
        offsets=_offsets(source, step, lr, steps),
        resolution=resolution,
        total_steps=table.total_steps,
        epochs=steps if by_epoch else clock.epochs(rows[arranged.keep]),
        resumes=tuple(map(int, arranged.resumes)),
        notes=(
            f"Read as {source}: {summary}.",
            *table.notes,
            *_cautions(used, steps, rates, resolution),
        ),
    )


class _Clock:
    """Gives each row its label."""

    def __init__(self, step: Column, epoch: Column | None, rate_rows: Indices) -> None:
        self.step, self.epoch = step, epoch
        self.epoch_length = None
        if epoch is not None:
            labels, epochs = step.at(rate_rows), epoch.at(rate_rows)
            known = np.isfinite(epochs) & np.isfinite(labels)
            self.epoch_length = order.epoch_length(labels[known], epochs[known])

    def labels(self, rows: Indices) -> Floats:
        labels = self.step.at(rows)
        if self.epoch is None or self.epoch_length is None:
            return labels
        first = min(float(np.nanmin(self.epoch.values)) // 1, 1)
        return labels + (np.floor(self.epoch.at(rows)) - first) * self.epoch_length

    def epochs(self, rows: Indices) -> Floats | None:
        """The epoch of each row. Lightning and TensorBoard keep it on another row of that step."""
        if self.epoch is None:
            return None
        own = self.epoch.at(rows)
        if np.isfinite(own).all():
            return own
        labels, values = self.labels(self.epoch.rows), self.epoch.values
        known = np.isfinite(labels) & np.isfinite(values)
        if not known.any():
            return None
        keep = order.arrange(labels[known]).keep
        labels, values = labels[known][keep], values[known][keep]
        return values.take(np.searchsorted(labels, self.labels(rows)), mode="clip")


def _rates(
    table: Table, name: str, column: Column, step: str, clock: _Clock
) -> tuple[Indices, Floats, Floats]:
    """The rows that hold a rate, their labels and the rates, in the file's order."""
    _refuse_junk(table, name, column, _junk_rows(column, clock))
    labels = clock.labels(column.rows)
    # pandas writes NaN where a row has no rate.
    logged = ~np.isnan(column.values)
    if len(lost := column.rows[logged & ~np.isfinite(labels)]):
        table.notes.append(_left_out(table, f"a rate but no number in {step!r}", lost.tolist()))
    usable = logged & np.isfinite(labels)
    rows, labels, rates = column.rows[usable], labels[usable], column.values[usable]
    if not len(rows):
        raise ScheduleError(f"every rate in {name!r} is NaN. Name another column with --lr-column.")
    if (wrong := np.isinf(rates) | (rates < 0)).any():
        first = int(wrong.argmax())
        what = f"a negative or infinite rate ({rates[first]:g} at first)"
        if wrong.all():
            raise ScheduleError(f"{name!r} has {what}. Name another column with --lr-column.")
        table.notes.append(_left_out(table, what, rows[wrong].tolist()))
        rows, labels, rates = rows[~wrong], labels[~wrong], rates[~wrong]
    if clock.epoch_length:
        table.notes.append(
            f"{step!r} starts again with each epoch, so steps are counted on, at "
            f"{clock.epoch_length:.12g} an epoch. That is as exact as the logging interval."
        )
    if count := order.cycles(labels, rates):
        raise ScheduleError(
            f"{step!r} runs over the same range {count} times, with other rates each time. If "
            "these are epochs, add an 'epoch' column or name a count of the whole run with "
            "--step-column. If they are runs, keep one, or tell them apart by a 'run' column."
        )
    if order.repeats_differ(labels, rates):
        table.notes.append(
            f"Rows with the same {step!r} hold different rates, and the last of each is used. "
            "If another column counts more finely, name it with --step-column."
        )
    return rows, labels, rates


def _losses(table: Table, name: str, column: Column, clock: _Clock) -> tuple[Floats, Floats]:
    if junk := _junk_rows(column, clock):
        what = f"text such as {column.junk[junk[0]]!r} in {name!r}"
        table.notes.append(_left_out(table, what, junk, "The loss is left out of rows"))
    labels = clock.labels(column.rows)
    known = np.isfinite(labels)
    if len(lost := column.rows[~known & ~np.isnan(column.values)]):
        table.notes.append(_left_out(table, "a loss but no step", lost.tolist()))
    labels, losses = labels[known], column.values[known]
    keep = order.arrange(labels).keep
    return labels[keep], losses[keep]


def _junk_rows(column: Column, clock: _Clock) -> list[int]:
    """Rows with text in this column. With no step either they are units or totals, not data."""
    rows = np.array(list(column.junk), np.intp)
    return list(map(int, rows[np.isfinite(clock.labels(rows))]))


def _refuse_junk(table: Table, name: str, column: Column, rows: list[int]) -> None:
    if rows:
        raise ScheduleError(
            f"{table.row_name} {rows[0]} has {column.junk[rows[0]]!r} in {name!r}, which is no "
            "number. Mend or empty that cell, or name another column with --lr-column."
        )


def _left_out(table: Table, what: str, rows: list[int], lead: str = "Left out are rows") -> str:
    return f"{lead} with {what}: {len(rows)}, the first at {table.row_name} {rows[0]}."


def _source(table: Table, step: str, lr: str) -> str:
    if step == "current_steps":
        return "LLaMA-Factory"
    if names.is_monitored(lr) and names.same(step, "step"):
        return f"Lightning {table.source}"
    if "_step" in table.seen or (names.run_of(lr) and lr in table.seen):
        return "Weights & Biases"
    return table.source


def _by_epoch(source: str, step: str, lr: str) -> bool:
    # Keras writes "epoch_learning_rate" with the epoch in the place of the step.
    return names.is_epoch(step) or (source == "TensorBoard" and lr.startswith("epoch_"))


def _offsets(source: str, step: str, lr: str, steps: Floats) -> tuple[int, ...]:
    if _by_epoch(source, step, lr):
        return 0, -1, 1
    if names.is_monitored(lr) and names.step_rank(step) in (0, 1):
        return (0,)
    if source in ("transformers", "LLaMA-Factory"):
        return -1, 0
    # A count from 0 labels the update itself; a count from 1 labels the updates finished.
    return (0, 1, -1) if steps[0] == 0 else (-1, 0, 1)


def _cautions(used: dict[str, str], steps: Floats, rates: Floats, resolution: Floats) -> list[str]:
    notes = []
    if names.is_value(used["lr"]):
        notes.append(f"The file does not say what {used['lr']!r} is; it is taken as the rate.")
    counts_calls = used["step"] == "_step" or (used["step"] == "Step" and names.run_of(used["lr"]))
    if counts_calls and len(steps) > 1 and np.median(np.diff(steps)) == 1:
        notes.append(
            f"{used['step']!r} counts calls of wandb.log unless they pass a step. If a call is "
            "not one update, export the trainer's own step too."
        )
    if resolution.max() > 0.01 * rates.max():
        notes.append(f"The rates are rounded coarsely, by up to {resolution.max():.1g}.")
    return notes
