"""Find the rows of training among the lines of free text, and give each its position.

A table has a row for each step. Console text also has settings, validation and summaries, which
use the same names, and it may print the position, the rate and the loss on separate lines. Here
it is reduced to the columns that a table would have.
"""

from dataclasses import dataclass, replace

import numpy as np

from lrkit import names
from lrkit.logs.formats.base import NotALogError
from lrkit.logs.log import Floats, Indices, RoutineNote
from lrkit.logs.reading import choose
from lrkit.logs.reading.choose import Columns, PositionColumns
from lrkit.logs.reading.console import counters
from lrkit.logs.reading.console.kinds import (
    LineReport,
    is_alike,
    is_settings,
    stands_under_a_heading,
)
from lrkit.logs.reading.console.neighbours import (
    FEWEST_APART,
    advances,
    advancing_share,
    from_above,
    from_neighbours,
)
from lrkit.logs.reading.console.refusals import refuse_part, why_no_position, why_no_rates
from lrkit.logs.reading.table import Column, Table
from lrkit.names import RateRank

_MOST_TRIED = 12  # kinds of line with a rate
_MOST_RANKS = 64
_AS_OFTEN = 0.9  # what happens this share of the times that another thing does, keeps up with it
_RARE_LINES = 2  # a layout that occurs no more often than this may be a damaged line
_SPIKE = 10  # times the highest rate of the common layouts; a lost exponent gives more
_LARGEST_RATE = 1000  # plain SGD on language models uses 30


@dataclass(frozen=True)
class TrainingRows:
    """Free text as a table.

    Args:
        columns: Its columns.
        position: Those that give the position.
        other_ranks: The rates of the ranks after the first.
        names: Those of the columns, and of all other numbers on the rows of the rate.
    """

    columns: Columns
    position: PositionColumns
    other_ranks: Columns
    names: set[str]


def training_rows(table: Table, columns: Columns, lines: Column) -> TrainingRows:
    for kind in table.line_kinds:
        for name in kind.names:
            table.seen.setdefault(name, False)
    for name, column in columns.items():
        if names.is_rate(name) and not len(column.rows):  # a pattern has caught something else
            choose.refuse_junk(table, name, column.junk)
    return _RowFinder(table, _split_groups(columns), lines).training_rows()


def _split_groups(columns: Columns) -> Columns:
    """Lines such as "Group 1 lr: 0.1" give each group a column."""
    groups = columns.pop(names.GROUP, None)
    if groups is None or not choose.varies(groups.values):
        return columns
    for name in [name for name in columns if names.is_rate(name)]:
        group_of_row = groups.at(columns[name].rows)
        if np.isfinite(group_of_row).mean() > 0.5:
            column = columns.pop(name)
            for group in np.unique(group_of_row[np.isfinite(group_of_row)])[:_MOST_TRIED]:
                columns[f"group {group:g}/{name}"] = column.only(group_of_row == group)
    return columns


def _is_count(name: str) -> bool:
    return names.step_rank(name) is not None or names.is_counter(name)


class _RowFinder:
    def __init__(self, table: Table, columns: Columns, lines: Column) -> None:
        self.table, self.columns, self.lines = table, columns, lines
        self.kinds = table.line_kinds
        self.request = table.request

    def training_rows(self) -> TrainingRows:
        reports = self._rate_reports()
        refusals: list[tuple[bool, int, NotALogError]] = []
        for report in reports[:_MOST_TRIED]:
            try:
                position, counts = self._position(report)
            except NotALogError as refusal:
                # Lines with a loss are the likelier rows, so their refusal has the true reason.
                has_loss = any(map(names.loss_rank, report.kind.names))
                refusals.append((not has_loss, len(refusals), refusal))
                continue
            refuse_part(self.table, report, reports)
            return self._as_table(report, reports, position, counts)
        raise min(refusals)[-1] if refusals else NotALogError(why_no_rates(self.table))

    # Which lines report a column.

    def _kinds_of(self, rows: Indices) -> Indices:
        return self.lines.at(rows).astype(np.intp)

    def _reports(self, name: str) -> list[LineReport]:
        """The families of alike lines that hold a column, largest first, without settings."""
        column = self.columns[name]
        kind_of_row = self._kinds_of(column.rows)
        sizes = np.bincount(kind_of_row)
        places = sorted(np.flatnonzero(sizes).tolist(), key=lambda place: -sizes[place])
        if self.request.pattern is None:
            places = [place for place in places if not is_settings(self.kinds[place])]
        reports: list[LineReport] = []
        while places and len(reports) < _MOST_TRIED:
            commonest = self.kinds[places[0]]
            is_member = np.zeros(len(sizes), bool)
            is_member[[p for p in places if is_alike(commonest, self.kinds[p])]] = True
            places = [place for place in places if not is_member[place]]
            members = is_member[kind_of_row]
            family = column if members.all() else column.only(members)
            reports.append(LineReport(name, family, commonest))
        return sorted(reports, key=lambda report: -len(report.column.rows))

    def _rate_reports(self) -> list[LineReport]:
        """The likeliest rows of training first: those of which there are most."""
        if self.request.lr is not None:
            asked = choose.asked_column(self.table, self.columns, self.request.lr, "lr")
            found = [asked]
        else:
            found = [name for name in self.columns if names.rate_rank(name) is not None]
        reports = [report for name in found for report in self._reports(name)]
        reports = [r for r in reports if not np.median(r.column.values) > _LARGEST_RATE]
        most = max((len(report.column.rows) for report in reports), default=0)

        def order(report: LineReport) -> tuple[object, ...]:
            size = len(report.column.rows)
            rank = names.rate_rank(report.name)
            has_step = any(
                names.is_position(n) and not names.is_epoch(n) for n in report.kind.names
            )
            has_position = any(map(names.is_position, report.kind.names))
            is_frequent = size >= most / 2
            return (
                rank is RateRank.POSSIBLE,
                report.kind.is_validation,
                not is_frequent,
                report.announces_cuts,
                not (is_frequent and has_step),
                not (is_frequent and has_position),  # "Changing lr to" announces the next one
                -size,
                rank or 0,
            )

        return sorted(reports, key=order)

    # The position of each rate.

    def _position(self, report: LineReport) -> tuple[PositionColumns, dict[str, Floats]]:
        """The position's columns, and the values of every count on the report's rows."""
        rows = report.column.rows
        own = [name for name in report.kind.names if name in self.columns and _is_count(name)]
        counts = {name: self.columns[name].at(rows) for name in own}
        for name, totals in self._totals(counts, rows).items():
            changes = np.count_nonzero(np.diff(totals))
            if changes >= max(FEWEST_APART, np.count_nonzero(np.diff(counts[name])) / 2):
                counts[names.total_of(name)] = totals  # no total, but the 120 of epoch/step 3/120
            elif names.is_counter(name) and np.array_equal(counts[name], totals):
                del counts[name]  # Keras's 359/359 says only that the epoch is over
        if self.request.step is not None or (self.request.pattern and not self._has_counts()):
            return self._asked_position(rows, counts)
        position = counters.position_among(counts, self._totals(counts, rows))
        if position is None or not self._is_a_log(report, position, counts):
            return self._position_from_other_lines(report)
        if position.epoch is None and not names.is_epoch(position.step):
            position = replace(position, epoch=self._epoch_from_other_lines(rows, counts))
        return position, counts

    def _has_counts(self) -> bool:
        return any(map(_is_count, self.columns))

    def _totals(self, counts: dict[str, Floats], rows: Indices) -> dict[str, Floats]:
        totals = {name: self.columns.get(names.total_of(name)) for name in counts}
        found = {name: column.at(rows) for name, column in totals.items() if column}
        return {name: values for name, values in found.items() if np.isfinite(values).any()}

    def _asked_position(
        self, rows: Indices, counts: dict[str, Floats]
    ) -> tuple[PositionColumns, dict[str, Floats]]:
        asked = self.request.step or names.ROW
        if asked == names.ROW and asked not in self.columns:
            self.columns[asked] = Column(rows, np.arange(len(rows), dtype=float))
        step = choose.asked_column(self.table, self.columns, asked, "step")
        counts[step] = self._on_or_near(step, rows)
        epoch = next(filter(names.is_epoch, counts), None) or counters.epoch_around(step, counts)
        return PositionColumns(step, epoch or self._epoch_from_other_lines(rows, counts)), counts

    def _is_a_log(
        self, report: LineReport, position: PositionColumns, counts: dict[str, Floats]
    ) -> bool:
        """Settings that are printed at each start hold a rate and an epoch too, but no loss."""
        steps = counts[position.step]
        if position.epoch and not choose.varies(steps):
            steps = counts[position.epoch]
        has_loss = any(map(names.loss_rank, report.kind.names))
        if has_loss or self.request.pattern is not None:
            return choose.varies(steps) or len(steps) == 1 or not self._has_other_counts(report)
        return choose.mostly_rises(steps) or advances(steps)

    def _has_other_counts(self, report: LineReport) -> bool:
        others = [name for name in self.columns if name not in report.kind.names]
        return any(choose.mostly_rises(self.columns[n].values) for n in filter(_is_count, others))

    def _count_reports(self) -> list[LineReport]:
        """For each count, the lines that report it during training."""
        found = []
        for name in filter(_is_count, self.columns):
            reports = [r for r in self._reports(name) if choose.varies(r.column.values)]
            reports.sort(key=lambda report: report.kind.is_validation)
            found += reports[:1]
        return found

    def _epoch_from_other_lines(self, rows: Indices, counts: dict[str, Floats]) -> str | None:
        """A line such as "Epoch 3/10" may stand above or below that epoch's steps."""
        step_restarts = np.zeros(len(rows) - 1, bool)
        for values in counts.values():
            step_restarts |= np.diff(values) < 0
        best, most_agreeing = None, 0
        for report in self._count_reports():
            if names.is_epoch(report.name):
                epochs = from_neighbours(report.column, rows, by_distance=False)
                agreeing = int(np.count_nonzero(step_restarts & (np.diff(epochs) > 0)))
                if best is None or agreeing > most_agreeing:
                    best, most_agreeing = (report.name, epochs), agreeing
        if best is None:
            return None
        counts[best[0]] = best[1]
        return best[0]

    def _position_from_other_lines(
        self, report: LineReport
    ) -> tuple[PositionColumns, dict[str, Floats]]:
        rows = report.column.rows
        reports = self._count_reports()
        counts = {each.name: from_neighbours(each.column, rows) for each in reports}
        if stands_under_a_heading(report.kind):
            counts |= {
                each.name: from_above(each.column, rows)
                for each in reports
                if each.column.rows[0] <= rows[0]
            }
        counts = {name: values for name, values in counts.items() if choose.varies(values)}
        named = [name for name in counts if names.is_position(name) or name == names.BAR]
        advancing = {name: counts[name] for name in named if advances(counts[name])}
        if len(rows) >= FEWEST_APART:
            # If there is one rate to an epoch, it is the epoch's, whichever step came last.
            shares = {name: advancing_share(counts[name]) for name in advancing}
            for name in filter(names.is_epoch, advancing):
                if shares[name] >= _AS_OFTEN * max(shares.values()):
                    return PositionColumns(name, name), counts
            position = counters.position_among(advancing, {})
            if position is not None:
                epoch = next(filter(names.is_epoch, counts), None)
                return PositionColumns(position.step, epoch), counts
            for each in reports:  # unnamed counts mean something only beside each other
                together = {n: counts[n] for n in each.kind.names if n in counts}
                position = counters.position_among(together, {})
                if position and advances(counts[position.step]):
                    return position, counts
        raise NotALogError(why_no_position(self.table, report))

    def _on_or_near(self, name: str, rows: Indices) -> Floats:
        own = self.columns[name].at(rows)
        if np.isfinite(own).mean() > 0.5:
            return own
        reports = sorted(self._reports(name), key=lambda report: report.kind.is_validation)
        return from_neighbours(reports[0].column, rows) if reports else own

    # The table.

    def _as_table(
        self,
        main: LineReport,
        reports: list[LineReport],
        position: PositionColumns,
        counts: dict[str, Floats],
    ) -> TrainingRows:
        rows = main.column.rows
        usable = np.isfinite(counts[position.step]) & ~self._damaged(main)
        rates, other_ranks = self._by_rank(
            main.column if usable.all() else main.column.only(usable)
        )
        found: Columns = {main.name: rates}
        is_apart = position.step not in main.kind.names
        found |= self._other_rates(main, reports, is_apart)
        found |= self._losses(found[main.name])
        # Validation with no step of its own is placed later, after the last row of training.
        other_rows = [
            column.rows
            for name, column in found.items()
            if not names.is_validation(name)
            or names.is_epoch(position.step)
            or np.isfinite(self.columns[position.step].at(column.rows)).all()
        ]
        for name in dict.fromkeys(filter(None, [position.step, position.epoch])):
            found[name] = self._count_on_all_rows(name, rows, counts[name], other_rows)
        for name, column in self.columns.items():
            describes_position = names.described_by(name) in (position.step, position.epoch)
            if names.described_by(name) in main.kind.names and name not in main.kind.names:
                # A total that only other lines have is that of another loop.
                describes_position = describes_position and name == names.rounding_of(position.step)
            if name not in found and (describes_position or _is_fact(name)):
                found[name] = column
        example = self.table.first_of(main.kind)
        if is_apart and position.step != names.ROW:
            self.table.notes.append(
                RoutineNote(
                    f"The rate has lines of its own, such as {example}. Each takes its "
                    f"{position.step!r} from the nearest line that has one."
                )
            )
        else:
            self.table.notes.append(RoutineNote(f"The rows are the lines like {example}."))
        if position.step == names.ROW:
            self.table.notes.append("The rows are counted from 0, as if each were one step.")
        return TrainingRows(found, position, other_ranks, {*found, *main.kind.names})

    def _by_rank(self, rates: Column) -> tuple[Column, Columns]:
        """The first rank's rates and those of each other, where all print their rows in turn."""
        if names.RANK not in self.columns or not len(rates.rows):
            return rates, {}
        rank_of_row = self.columns[names.RANK].at(rates.rows)
        ranks, sizes = np.unique(rank_of_row, return_counts=True)
        take_turns = np.count_nonzero(np.diff(rank_of_row)) > 2 * len(ranks)
        if np.isnan(ranks[-1]) or not take_turns or sizes[0] < _AS_OFTEN * sizes.max():
            return rates, {}
        others = {
            f"rank {rank:g}": rates.only(rank_of_row == rank) for rank in ranks[1:_MOST_RANKS]
        }
        return rates.only(rank_of_row == ranks[0]), others

    def _damaged(self, report: LineReport) -> np.ndarray:
        """Rows whose rate lost its exponent, as when two processes write into one line."""
        kind_of_row = self._kinds_of(report.column.rows)
        is_rare = np.bincount(kind_of_row)[kind_of_row] <= _RARE_LINES
        values = report.column.values
        if is_rare.mean() > 1 / _SPIKE:
            return np.zeros(len(values), bool)
        damaged = is_rare & (values >= 1) & (values > _SPIKE * values[~is_rare].max())
        if damaged.any():
            example = self.table.first_of(self.kinds[kind_of_row[damaged.argmax()]])
            self.table.notes.append(
                f"Lines that look damaged are left out: {damaged.sum()}, such as {example}."
            )
        return np.asarray(damaged)

    def _other_rates(self, main: LineReport, reports: list[LineReport], is_apart: bool) -> Columns:
        """The rates on the same lines, or on lines of their own that come as often."""
        found = {}
        for name in main.kind.names:
            if name != main.name and name in self.columns and names.rate_rank(name) is not None:
                column = self.columns[name]
                if not np.median(column.values) > _LARGEST_RATE:
                    found[name] = column.only(np.isin(column.rows, main.column.rows))
        for report in reports:
            comes_as_often = abs(len(report.column.rows) - len(main.column.rows)) <= 1
            has_own_lines = is_apart or report.name.startswith(names.GROUP)
            if report.name != main.name and comes_as_often and has_own_lines:
                found.setdefault(report.name, report.column)
        return found

    def _losses(self, rates: Column) -> Columns:
        """The losses on the rate's lines, if it has any, and those on lines of their own."""
        if self.request.loss is not None:
            asked = [choose.asked_column(self.table, self.columns, self.request.loss, "loss")]
        else:
            asked = []
        beside, apart = {}, {}
        for name in [*asked, *filter(names.loss_rank, self.columns)]:
            column = self.columns[name]
            if np.array_equal(column.rows, rates.rows):
                beside[name] = column
                continue
            on_rate_lines = np.isin(column.rows, rates.rows)
            if np.count_nonzero(on_rate_lines) > len(rates.rows) / 2:
                beside[name] = column.only(on_rate_lines)
            elif reports := self._reports(name):
                apart[name] = _whole_loss(reports, len(rates.rows)).column
        if any(not names.is_validation(name) for name in beside):
            apart = {n: c for n, c in apart.items() if names.is_validation(n) or n in asked}
        return beside | apart

    def _count_on_all_rows(
        self, name: str, rate_rows: Indices, at_rates: Floats, other_rows: list[Indices]
    ) -> Column:
        """A position's column, with a value for the losses and rates on other lines too."""
        rows, values = [rate_rows], [at_rates]
        for others in other_rows:
            if not np.array_equal(others, rate_rows):
                others = np.setdiff1d(others, np.concatenate(rows), assume_unique=True)
                if len(others):
                    rows.append(others)
                    values.append(self._on_or_near(name, others))
        column = replace(
            self.columns[name], rows=np.concatenate(rows), values=np.concatenate(values)
        )
        return column.only(np.argsort(column.rows)) if len(rows) > 1 else column


def _is_fact(name: str) -> bool:
    """Whether a column tells about the run's length or its skipped updates."""
    if names.described_by(name) in (names.BAR, names.STEPS_SO_FAR):
        return True
    return names.is_total(name) or names.is_total_epochs(name) or names.is_skipped(name)


def _whole_loss(reports: list[LineReport], rate_rows: int) -> LineReport:
    """Where a name comes beside each step and again below it, the latter is only a part."""
    for report in reports:
        is_same_phase = report.kind.is_validation == reports[0].kind.is_validation
        is_enough = len(report.column.rows) >= rate_rows - 1
        if is_same_phase and is_enough and any(map(names.is_position, report.kind.names)):
            return report
    return reports[0]
