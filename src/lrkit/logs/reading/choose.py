"""Pick the step, rate and loss among a log's columns."""

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.log import Indices
from lrkit.logs.reading import names, numbers
from lrkit.logs.reading.table import Column, NotALogError, Table


class Chooser:
    """Each method returns a column's name, and tells the table's notes what else there was."""

    def __init__(self, table: Table) -> None:
        self.table, self.columns = table, table.columns()

    def rate(self, asked: str | None) -> str:
        if asked is not None:
            return self._asked(asked, "--lr-column", NotALogError)
        ranks = {name: names.rate_rank(name) for name in self.columns}
        best = min((rank for rank in ranks.values() if rank is not None), default=None)
        if best is None:
            raise NotALogError(self._no_rates())
        found = [name for name, rank in ranks.items() if rank == best]
        found = [name for name in found if len(self.columns[name].rows)] or found
        if len(runs := {names.run_of(name) for name in found}) > 1:
            raise ScheduleError(
                f"it holds {len(runs)} runs. Pick one with --lr-column: {names.listing(found)}."
            )
        # A single or constant value beside a varying one is the configuration, not a group.
        chosen = max(found, key=lambda name: _merit(self.columns[name]))
        if len(found) > 1:
            peaks = {name: _merit(self.columns[name])[-1] for name in found}
            which = "largest" if peaks[chosen] == max(peaks.values()) else "largest that varies"
            self.table.notes.append(
                f"Of {len(found)} rates the {which}, {chosen!r}, is used. --lr-column picks "
                f"another: {names.listing(name for name in found if name != chosen)}."
            )
        return chosen

    def step(self, asked: str | None, rate: str) -> str:
        rows = self.columns[rate].rows
        if asked is not None:
            found = [self._asked(asked, "--step-column")]
        else:
            found = [name for name in self._of_run(rate) if names.step_rank(name) is not None]
            found.sort(key=lambda name: names.step_rank(name) or 0)
        if found:
            self._refuse_text(found[0], rows)
        labels = {name: self.columns[name].at(rows) for name in found}
        labels = {name: values[np.isfinite(values)] for name, values in labels.items()}
        most = max(map(len, labels.values()), default=0)
        if not most:
            offered = f"{asked!r} is empty" if asked else "there is no step or epoch"
            raise NotALogError(
                f"{offered} on the rows of {rate!r}. Name the column that counts steps with "
                f"--step-column. The columns are {names.listing(self.table.seen)}."
            )
        found = [name for name in found if len(labels[name]) > most / 2]
        return next((name for name in found if np.ptp(labels[name])), found[0])

    def loss(self, asked: str | None, rate: str) -> str | None:
        if asked is not None:
            return self._asked(asked, "--loss-column")
        sizes = {name: len(self.columns[name].rows) for name in self._of_run(rate)}
        ranks = {name: rank for name in sizes if sizes[name] and (rank := names.loss_rank(name))}
        if not ranks:
            return None
        # The "train_loss" that closes a transformers log is one average, not a curve.
        chosen, *others = sorted(ranks, key=lambda n: (sizes[n] < 2, ranks[n], -sizes[n]))
        if others := [name for name in others if sizes[name] > 1]:
            kind = "a validation loss" if names.is_validation(chosen) else "the training loss"
            self.table.notes.append(
                f"{chosen!r} is taken as {kind}. --loss-column picks another: "
                f"{names.listing(others, 5)}."
            )
        elif names.is_validation(chosen):
            self.table.notes.append(f"The only loss, {chosen!r}, is a validation loss.")
        return chosen

    def epoch(self, rate: str) -> str | None:
        return next(filter(names.is_epoch, self._of_run(rate)), None)

    def total(self, rate: str) -> str | None:
        return next(filter(names.is_total, self._of_run(rate)), None)

    def _refuse_text(self, step: str, rows: Indices) -> None:
        """A row of totals may go without a step; most rows may not."""
        junk = self.columns[step].junk
        bad = np.intersect1d(rows, list(junk)).astype(int).tolist() if junk else []
        if len(bad) > min(len(rows) / 2, 100):
            raise ScheduleError(
                f"{self.table.row_name} {bad[0]} has {junk[bad[0]]!r} in {step!r}, which is no "
                "number. Write plain numbers, or name another column with --step-column."
            )

    def _of_run(self, rate: str) -> list[str]:
        return [name for name in self.columns if names.run_of(name) in ("", names.run_of(rate))]

    def _asked(self, asked: str, flag: str, error: type[ScheduleError] = ScheduleError) -> str:
        if asked in self.columns:
            return asked
        found = [name for name in self.columns if names.same(name, asked)] or [
            name for name in self.columns if name.endswith(names.RUN_SEPARATOR + asked)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise ScheduleError(f"{flag} {asked!r} may be any of {names.listing(found)}. Pick one.")
        if any(names.same(name, asked) for name in self.table.seen):
            raise error(f"the column {asked!r}, named by {flag}, is empty.")
        raise error(f"{flag} {asked!r} is none of its columns: {self._nearest(asked)}.")

    def _nearest(self, asked: str) -> str:
        from difflib import get_close_matches

        every = list(self.table.seen)
        return names.listing(dict.fromkeys([*get_close_matches(asked, every[:2000]), *every]))

    def _no_rates(self) -> str:
        seen = list(self.table.seen)
        if empty := [name for name in seen if names.rate_rank(name) == 0]:
            return (
                f"there is no rate in {names.listing(empty)} yet. Wait for the first to be logged."
            )
        if not seen:
            return "it has no rows yet."
        if not any(np.isnan(numbers.number_or_nan(name)) for name in seen):
            return "it has no header. Add a first line that names the columns, such as 'step,lr'."
        return (
            f"no column is named like a learning rate: {names.listing(seen, 20)}. Name one with "
            "--lr-column, or log the rate (Lightning does with a LearningRateMonitor)."
        )


def _merit(column: Column) -> tuple[bool, bool, float]:
    values = column.values[np.isfinite(column.values)]
    peak = float(values.max(initial=-np.inf))
    return len(values) > 1, peak > float(values.min(initial=np.inf)), peak
