"""What a log says, whatever file it came from."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrkit import legacy

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Series:
    """One logged quantity, such as the rate of one parameter group.

    Args:
        name: Its name in the log.
        steps: The positions at which it was logged, strictly increasing, in the log's unit.
        values: Its value at each of them.
        resolution: For a rate, the absolute rounding error that each value may carry.
    """

    name: str
    steps: Floats = field(repr=False)
    values: Floats = field(repr=False)
    resolution: Floats | None = field(default=None, repr=False)

    def since(self, step: float) -> "Series":
        """The same, without the values before a position.

        Args:
            step: The position.
        """
        first = int(np.searchsorted(self.steps, step))
        resolution = None if self.resolution is None else self.resolution[first:]
        return Series(self.name, self.steps[first:], self.values[first:], resolution)


@dataclass(frozen=True)
class Conventions:
    """How the program that wrote a log is known to log its rate.

    Args:
        trainer: The program's name, for messages. Empty if it was not recognised.
        offsets: The plausible k, likeliest first, if row s holds the rate of update s + k.
            Empty if the program's timing is not known.
        schedule_column: The rate that holds the schedule itself, where others are scaled copies.
        bias_columns: Rates of which one may warm up downwards, as that of the biases does in YOLO.
        logs_mean_rate: Whether the logged rate is the mean over the parameter groups, and so
            lies below the configured one when groups are scaled.
        may_replace_peak: Whether the program may choose its own peak, whatever its config says.
    """

    trainer: str = ""
    offsets: tuple[int, ...] = ()
    schedule_column: str | None = None
    bias_columns: tuple[str, ...] = ()
    logs_mean_rate: bool = False
    may_replace_peak: bool = False


class RoutineNote(str):
    """A note that says only which file, format or column was used. A short report hides it."""


class TextGap(NamedTuple):
    """Much text between two rows of a console log, where the run may have been started again.

    Args:
        step: The position of the row after it.
        path: The file.
        lines: The numbers of the lines before and after it.
    """

    step: float
    path: Path
    lines: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Log:
    """The rates and losses of one run.

    Args:
        steps: The positions of the rows that hold a rate, strictly increasing.
        rates: The learning rate of each of those rows.
        loss_steps: The positions of the rows that hold a loss; empty if there is none.
        losses: The loss of each of those rows. A logged NaN is kept, and so is one that
            transformers logs as 0.
        columns: The column used for each of "step", "lr" and, if there is one, "loss".
        source: A short name for the kind of log, for messages.
        unit: What the positions count.
        offsets: The plausible k, likeliest first, if row s holds the rate of update s + k.
        resolution: The absolute rounding error that each rate may carry.
        total_steps: The run's planned length in steps, where the log states it.
        epochs: The epoch of each row in `steps`, where it is logged.
        resumes: The positions to which the log went back; later rows replaced earlier ones there.
        notes: Sentences for the user about how the file was read.
        other_rates: The log's other rate columns, such as those of other parameter groups.
        validation: The validation loss, where one is logged.
        fractional_epochs: Whether `steps` holds epochs with a fraction, many rows to an epoch.
            A row at 1.5 then follows the update that completes one and a half epochs.
        position_error: How far a position may lie from the true one, in the log's unit. It is
            above 0 where epochs were rounded, or where the length of an epoch was estimated.
        total_epochs: The run's planned length in epochs, where the log states it.
        steps_per_epoch: The steps in an epoch, where the log states it or its counter shows it.
        skipped: For each row in `steps`, how many updates the trainer says it has skipped so far.
        is_multiplier: Whether `rates` holds a factor on the peak instead of the rate itself.
        habits: How the program that wrote the log is known to log its rate.
        files: The files that the rows came from, oldest first. Empty for standard input.
        launches: How often the run was started from the beginning. The rows are the last start's.
        head: In console text, what that start printed before its first row, such as its settings.
        folder: The folder that was given as the run, if it was not a file.
        text_gaps: In console text, the longest stretches of other text, in their order.
        run: The run's name, where its file is of a kind that holds several.
        settings: The config that a tracker stored with the run, as plain data.
        other_ranks: Where several ranks print into one file, the rates of those after the first.
        may_count_log_calls: Whether `steps` may count the calls of a tracker's `log`. How many
            updates lie between two rows is then unknown.
        first_not_finite: The first position at which the rate is NaN or infinite. Such rows are
            not in `steps`.
    """

    steps: Floats
    rates: Floats
    loss_steps: Floats
    losses: Floats
    columns: dict[str, str]
    source: str
    unit: Literal["step", "epoch"]
    offsets: tuple[int, ...]
    resolution: Floats = field(repr=False)
    total_steps: int | None = None
    epochs: Floats | None = field(default=None, repr=False)
    resumes: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    # Older pickles lack the fields below, and find these plain defaults on the class.
    other_rates: tuple[Series, ...] = ()
    validation: Series | None = None
    fractional_epochs: bool = False
    position_error: float = 0.0
    total_epochs: float | None = None
    steps_per_epoch: float | None = None
    skipped: Floats | None = field(default=None, repr=False)
    is_multiplier: bool = False
    habits: Conventions = Conventions()
    files: tuple[Path, ...] = ()
    launches: int = 1
    head: str = field(default="", repr=False)
    folder: Path | None = None
    text_gaps: tuple[TextGap, ...] = field(default=(), repr=False)
    run: str = ""
    settings: dict[str, Any] | None = field(default=None, repr=False)
    other_ranks: tuple[Series, ...] = ()
    may_count_log_calls: bool = False
    first_not_finite: float | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"pauses": "text_gaps"}  # since version 0.1
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def _repr_html_(self) -> str:
        from lrkit.report.results import notebook_html

        return notebook_html(self)

    def since(self, step: float) -> "Log":
        """The same log, without the rates before a position.

        Args:
            step: The position.
        """
        first = int(np.searchsorted(self.steps, step))
        return replace(
            self,
            steps=self.steps[first:],
            rates=self.rates[first:],
            resolution=self.resolution[first:],
            epochs=None if self.epochs is None else self.epochs[first:],
            skipped=None if self.skipped is None else self.skipped[first:],
            other_rates=_since(self.other_rates, step),
            other_ranks=_since(self.other_ranks, step),
        )

    def with_rate(self, other: Series) -> "Log":
        """The same log, with another of its rate columns as `rates`.

        Args:
            other: One of `other_rates`.
        """
        own = Series(self.columns["lr"], self.steps, self.rates, self.resolution)
        resolution = other.resolution
        if resolution is None:
            resolution = np.zeros_like(other.values)
        nearest_rows = np.searchsorted(self.steps, other.steps).clip(max=len(self.steps) - 1)
        return replace(
            self,
            steps=other.steps,
            rates=other.values,
            resolution=resolution,
            columns=self.columns | {"lr": other.name},
            epochs=None if self.epochs is None else self.epochs[nearest_rows],
            skipped=None if self.skipped is None else self.skipped[nearest_rows],
            other_rates=(own, *(rest for rest in self.other_rates if rest is not other)),
            other_ranks=(),
        )


def _since(every: tuple[Series, ...], step: float) -> tuple[Series, ...]:
    return tuple(each.since(step) for each in every if each.steps[-1] >= step)


__getattr__ = legacy.moved_from(__name__)
