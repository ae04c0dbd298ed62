"""Pick the rate, the position and the loss among a log's columns, and say what else there was."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from lrkit import names
from lrkit.errors import ScheduleError, spelled
from lrkit.logs.formats import numbers
from lrkit.logs.formats.base import NotALogError
from lrkit.logs.log import Conventions, Floats, Indices, RoutineNote
from lrkit.logs.reading.table import Column, Table
from lrkit.names import RateRank, StepRank

_MOST_JUNK_STEPS = 100  # rows of totals or units; more are a fault of the column
_NAMES_SEARCHED = 2000  # for one that is spelled like the name that was asked for
_NAMES_SHOWN = 20
_OTHER_LOSSES_SHOWN = 5
_FEWEST_FOR_NOISE = 8  # changes of value, before they can show that a column is no schedule
_NOISY_TURNS = 0.4  # a measurement turns round at two rows in three, a schedule hardly ever
_STEADILY = 0.8  # the same, where the name is weak evidence
_MOSTLY = 0.6  # of the changes of a count go up; of those of a measurement, half do

Columns = dict[str, Column]


@dataclass(frozen=True)
class PositionColumns:
    """The columns that give a row's position. `step` may count epochs, if nothing is finer."""

    step: str
    epoch: str | None = None


def naming(role: str, column: str = "") -> str:
    """How the user names the column of "step", "lr" or "loss": by a keyword, or by a flag."""
    keyword = f"{role}={column!r}" if column else f"{role}="
    word = column if column.isidentifier() or not column else repr(column)
    return spelled(f"read(..., {keyword})", f"--{role}-column {word}".strip())


def asked_column(table: Table, columns: Columns, asked: str, role: str) -> str:
    """The column that the user named for a role."""
    if asked in columns:
        return asked
    found = [name for name in columns if names.same(name, asked)] or [
        name for name in columns if name.endswith(names.RUN_SEPARATOR + asked)
    ]
    if len(found) == 1:
        return found[0]
    given = naming(role, asked)
    if found:
        raise ScheduleError(f"{given} may be any of {names.listing(found)}. Pick one.")
    if any(names.same(name, asked) for name in table.seen):
        raise NotALogError(f"the column of {given} is empty.")
    every = list(table.seen)
    nearest_first = dict.fromkeys([*get_close_matches(asked, every[:_NAMES_SEARCHED]), *every])
    raise NotALogError(f"{given} is none of its columns: {names.listing(nearest_first)}.")


def rates(table: Table, columns: Columns, conventions: Conventions) -> list[str]:
    """The rate that is used, and then those of the other groups."""
    ranks = {name: rank for name in columns if (rank := names.rate_rank(name)) is not None}
    if table.request.lr is not None:
        chosen = asked_column(table, columns, table.request.lr, "lr")
        peers = [name for name in columns if name in ranks]
        peers = [name for name in peers if ranks[name] == ranks.get(chosen)]
        return _distinct(columns, chosen, peers)
    if not ranks:
        raise NotALogError(_why_no_rates(table))
    best = min(ranks.values())
    found = [name for name in ranks if ranks[name] == best]
    found = [name for name in found if len(columns[name].rows)] or found
    schedule = conventions.schedule_column
    if schedule in columns and _holds_the_schedule(columns[schedule], columns[found[0]]):
        chosen, reason = str(schedule), f"the one that holds {conventions.trainer}'s schedule"
        found = [chosen, *found]
    else:
        chosen, reason = _main_rate(columns, found, conventions)
    every = _distinct(columns, chosen, found)
    if len(every) > 1:
        table.notes.append(
            RoutineNote(
                f"Of {len(every)} rates {reason}, {chosen!r}, is used. "
                f"{naming('lr')} picks another: {names.listing(every[1:])}."
            )
        )
    return every


def _holds_the_schedule(column: Column, group: Column) -> bool:
    """A setting of the same name would stand still while the group's rate moves."""
    is_logged_as_often = len(column.rows) >= len(group.rows) / 2
    return is_logged_as_often and (varies(column.values) or not varies(group.values))


def _main_rate(columns: Columns, found: list[str], conventions: Conventions) -> tuple[str, str]:
    """The likeliest schedule among rates, and the reason in words."""
    if len(found) == 1:
        return found[0], "the only one"
    reason = "the largest"
    largest = max(found, key=lambda name: _peak(columns[name]))
    rises_at_first = any(_first_change(columns[name]) > 0 for name in found)

    def is_not_of_biases(name: str) -> bool:
        warms_down = rises_at_first and _first_change(columns[name]) < 0
        return not (name in conventions.bias_columns and warms_down)

    # Each test narrows the choice, unless no rate would pass it.
    for test, words in (
        (lambda name: len(columns[name].rows) > 1, "the largest that is logged more than once"),
        (lambda name: not _is_noisy(columns[name].values), "the largest that is smooth"),
        (lambda name: varies(columns[name].values), "the largest that varies"),
        (is_not_of_biases, "the largest that is not the biases'"),
        (names.is_plain_rate, "the one with the plain name"),
    ):
        found = [name for name in found if test(name)] or found
        if largest not in found:
            largest, reason = max(found, key=lambda name: _peak(columns[name])), words
    return largest, reason


def _distinct(columns: Columns, chosen: str, found: list[str]) -> list[str]:
    """The chosen rate, and the others that are schedules and repeat no earlier one."""
    kept = {columns[chosen].values.tobytes() if len(found) > 1 else b"": chosen}
    for name in found:
        values = columns[name].values
        if name != chosen and len(values) > 1 and not _is_noisy(values):
            kept.setdefault(values.tobytes(), name)
    return list(kept.values())


def _peak(column: Column) -> float:
    return float(column.values[np.isfinite(column.values)].max(initial=-np.inf))


def _first_change(column: Column) -> float:
    return float(column.values[1] - column.values[0]) if len(column.values) > 1 else 0.0


def _changes(values: Floats) -> Floats:
    changes = np.diff(values[np.isfinite(values)])
    return np.asarray(changes[changes != 0])


def varies(values: Floats) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() < finite.max())


def mostly_rises(values: Floats) -> bool:
    changes = _changes(values)
    return bool(len(changes) and np.mean(changes > 0) >= _MOSTLY)


def _is_noisy(values: Floats) -> bool:
    signs = np.sign(_changes(values))
    return len(signs) >= _FEWEST_FOR_NOISE and bool(np.mean(np.diff(signs) != 0) > _NOISY_TURNS)


def step(table: Table, columns: Columns, rate: str) -> str:
    """The column that gives the position of each rate."""
    rows, asked = columns[rate].rows, table.request.step
    if asked is not None:
        found = [asked_column(table, columns, asked, "step")]
    else:
        found = [name for name in columns if names.step_rank(name) is not None]
        found.sort(key=lambda name: names.step_rank(name) or 0)
    if found and (asked or names.is_position(found[0])):
        _refuse_text(table, found[0], columns[found[0]], rows)
    ranked = best_first({name: columns[name].at(rows) for name in found}, asked is not None)
    if not ranked:
        lack = f"{asked!r} is empty" if asked else "there is no step or epoch"
        raise NotALogError(
            f"{lack} on the rows of {rate!r}. Name the column that counts steps with "
            f"{naming('step')}, or count the rows with {naming('step', names.ROW)}. "
            f"The columns are {names.listing(table.seen)}."
        )
    if counts_log_calls(table, ranked[0]):
        # Where the rate is logged once an epoch, that says more than a count of calls.
        for name in filter(names.is_epoch, ranked):
            if (np.diff(columns[name].at(rows)) >= 1).all():
                return name
    return ranked[0]


def counts_log_calls(table: Table, step: str) -> bool:
    """Whether the column is a tracker's own step, and nothing shows that a step was passed."""
    if table.request.step is not None:  # the user says that it counts steps
        return False
    columns = table.columns
    is_a_chart = step == "Step" and any(map(names.run_of, columns))  # as W&B exports it
    if step not in columns or (names.step_rank(step) is not StepRank.LOG_CALLS and not is_a_chart):
        return False
    changes = _changes(columns[step].values)
    return bool(len(changes) and np.median(changes) == 1)


def best_first(positions: dict[str, Floats], was_asked: bool = False) -> list[str]:
    """Those of the named positions that are usable, given their values on the rows of a rate."""
    known = {name: values[np.isfinite(values)] for name, values in positions.items()}
    if not was_asked:
        known = {n: v for n, v in known.items() if names.is_position(n) or _counts_up(v)}
    most = max(map(len, known.values()), default=0)
    known = {name: values for name, values in known.items() if len(values) > most / 2}
    if len(known) < 2:
        return list(known)
    restarts = {name: _count_restarts(values) for name, values in known.items()}

    def order(name: str) -> tuple[object, ...]:
        rank, values = names.step_rank(name), known[name]
        # A count of the whole run is better than one that starts again with each epoch. W&B's
        # count of calls never starts again, but that is no merit.
        times = max(restarts.values()) if rank is StepRank.LOG_CALLS else restarts[name]
        has_fractions = bool((values != np.floor(values)).any())
        is_measured = _is_noisy(values) and not mostly_rises(values) and times > len(values) / 2
        return not varies(values), is_measured, names.is_epoch(name), has_fractions, times, rank

    return sorted(known, key=order)


def _counts_up(values: Floats) -> bool:
    changes = _changes(values)
    is_steady = bool(len(changes) and np.mean(changes > 0) >= _STEADILY)
    return is_steady and bool((values == np.floor(values)).all())


def _count_restarts(values: Floats) -> int:
    """How often a count falls back to where it started, or to under half of its value."""
    falls = values[1:] < values[:-1]
    return int(np.count_nonzero(falls & (values[1:] <= np.maximum(values[0], values[:-1] / 2))))


def epoch(columns: Columns) -> str | None:
    """Of several epoch columns, one that varies; a full name before an abbreviation."""
    found = [name for name in columns if names.is_epoch(name)]
    return max(
        found,
        key=lambda name: (varies(columns[name].values), names.words(name) != ("ep",)),
        default=None,
    )


def loss(table: Table, columns: Columns) -> str | None:
    if table.request.loss is not None:
        return asked_column(table, columns, table.request.loss, "loss")
    found = losses(columns)
    if not found:
        return None
    chosen = found[0]
    if others := [name for name in found[1:] if len(columns[name].rows) > 1]:
        kind = "a validation loss" if names.is_validation(chosen) else "the training loss"
        table.notes.append(
            RoutineNote(
                f"{chosen!r} is taken as {kind}. {naming('loss')} picks another: "
                f"{names.listing(others, _OTHER_LOSSES_SHOWN)}."
            )
        )
    elif names.is_validation(chosen):
        table.notes.append(f"The only loss, {chosen!r}, is a validation loss.")
    return chosen


def losses(columns: Columns) -> list[str]:
    """The losses, the likeliest training loss first."""
    sizes = {name: len(columns[name].rows) for name in columns}
    ranks = {name: rank for name in sizes if sizes[name] and (rank := names.loss_rank(name))}
    # The "train_loss" that closes a transformers log is one average, not a curve.
    return sorted(ranks, key=lambda name: (sizes[name] < 2, ranks[name], -sizes[name]))


def refuse_junk(table: Table, name: str, rows: Sequence[int]) -> None:
    """Refuse text in the place of a rate on those rows, if there are any."""
    if rows:
        raise ScheduleError(
            f"{table.where(rows[0])} has text in {name!r}, which is no "
            f"number. Mend or empty that cell, or name another column with {naming('lr')}."
        )


def _refuse_text(table: Table, name: str, column: Column, rows: Indices) -> None:
    """A row of totals may go without a step; most rows may not."""
    bad = np.intersect1d(rows, list(column.junk)).astype(int).tolist() if column.junk else []
    if len(bad) > min(len(rows) / 2, _MOST_JUNK_STEPS):
        raise ScheduleError(
            f"{table.where(bad[0])} has text in {name!r}, which is no "
            f"number. Write plain numbers, or name another column with {naming('step')}."
        )


def _why_no_rates(table: Table) -> str:
    seen = list(table.seen)
    if empty := [name for name in seen if names.rate_rank(name) is RateRank.RATE]:
        return f"there is no rate in {names.listing(empty)} yet. Wait for the first to be logged."
    if not seen:
        return "it has no rows yet."
    if not any(np.isnan(numbers.number_or_nan(name)) for name in seen):
        return "it has no header. Add a first line that names the columns, such as 'step,lr'."
    return (
        f"no column is named like a learning rate: {names.listing(seen, _NAMES_SHOWN)}. Name one "
        f"with {naming('lr')}, or log the rate (Lightning does with a LearningRateMonitor)."
    )
