"""`identify`: the simplest preset that explains a log."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Literal

import numpy as np

from lrkit.logs import findings
from lrkit.logs.align.epochs import epoch_length, planned_length
from lrkit.logs.align.fractions import with_best_guess
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Grade, Rows, without_negative
from lrkit.logs.log import Floats, Log
from lrkit.logs.presets import knots
from lrkit.logs.presets.fit import RunLength
from lrkit.logs.presets.search import Found, Loosened, approximate_preset, preset_of
from lrkit.logs.presets.unsettled import unsettled
from lrkit.logs.reading import read
from lrkit.schedule.base import Schedule
from lrkit.schedule.kinds import from_dict


@dataclass(frozen=True)
class Identified:
    """What `identify` found. `schedule.over(steps)` is the curve.

    Args:
        schedule: A preset with its peak, an expression built on one, or knots if no preset fits.
        steps: Where the decay ends or, for a schedule with no end, how long the run is.
        max_error: The largest difference from a logged rate, as a share of the peak.
        notes: How the log was read, and what it cannot settle.
        preset: The name of the preset that `schedule` is built on, or None if none fits.
        unit: What `steps` and the schedule's lengths count.
        length_is_known: Whether the log states the run's planned length, or its decay shows it.
        fitted: The schedule's rate for each of the log's rows.
        log: The log, with its rows at their updates.
    """

    schedule: Schedule
    steps: int
    max_error: float
    notes: tuple[str, ...]
    # Older pickles lack the fields below, and find these plain defaults on the class.
    preset: str | None = field(default=None, repr=False, compare=False)
    unit: Literal["step", "epoch"] = field(default="step", repr=False, compare=False)
    length_is_known: bool = field(default=False, repr=False, compare=False)
    fitted: Floats | None = field(default=None, repr=False, compare=False)
    log: Log | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """What `lrkit identify --json` prints."""
        found = {"schedule": self.schedule.to_dict(), "steps": self.steps}
        return found | {"max_error": self.max_error, "notes": list(self.notes)}

    def _repr_html_(self) -> str:
        from lrkit.report.results import notebook_html

        return notebook_html(self)


def identify(log: Log | str | PathLike[str]) -> Identified:
    """The simplest preset that explains a log, with round numbers where they fit as well.

    A curve that no preset draws alone, such as a cosine that is stepped once an epoch, comes out as
    an expression around one. If no preset comes within 2% of the peak after the warmup, the answer
    is `knots` that trace the log. Rates may be rounded or cut, and the log may be a run's tail.
    The notes say what it cannot settle.

    Args:
        log: A log, or the file or folder of one.
    """
    log, are_updates_known = with_best_guess(log if isinstance(log, Log) else read(log))
    rows = without_negative(Rows.of(log))
    length = RunLength.of(rows, planned_length(log), epoch_length(log))
    found = preset_of(rows, length) or approximate_preset(rows, length)
    identified = described(log, Rows.of(log), length, found)
    return identified if are_updates_known else _in_shares(identified)


def described(log: Log, rows: Rows, length: RunLength, found: Found | None) -> Identified:
    """The result for what was found in a log's rows, or for knots through them if nothing was."""
    fit = found.fit if found else knots.traced(without_negative(rows), length.steps)
    offset = rows.best_offset(fit.curve)
    if found and found.match.grade is Grade.EXACT and not found.loosened:
        offset = found.match.offset
    fitted = rows.predicted(fit.curve, offset)
    if found and found.match.warmup_is_ahead:
        ahead = rows.predicted(fit.curve, offset + 1)
        fitted = np.where(rows.steps + offset < fit.warmup, ahead, fitted)
    error = np.abs(fitted - rows.rates).max() / (fit.curve.peak or rows.top or 1)
    notes = [*log.notes, *_about_log(log, rows)]
    if found is None:
        notes.append("No preset fits, so these knots trace the log. `lrkit check` may tell why.")
    else:
        # A near match forgives a drift of a row or two, and that is much where rows are epochs.
        is_rough = rows.by_epoch and error > tuning.LOOSE_CURVE and not found.odd_steps
        notes += [*_about_fit(found, is_rough), *_about_alignment(found, log, offset)]
        notes += unsettled(fit, without_negative(rows), length)
    return Identified(
        fit.schedule,
        fit.steps,
        float(f"{error:.3g}"),
        tuple(notes),
        fit.preset,
        log.unit,
        length_is_known=length.is_stated or fit.decay_end is not None,
        fitted=fitted,
        log=log,
    )


def _in_shares(identified: Identified) -> Identified:
    """Where the number of updates is a guess, lengths hold only as shares of the run."""
    written = identified.schedule.to_dict()
    if not identified.length_is_known:
        return identified
    for name in ("warmup", "decay"):
        if isinstance(written.get(name), int):
            # Rounded down, since a share of the run is rounded up to whole updates.
            written[name] = f"{math.floor(1e4 * written[name] / identified.steps) / 100:g}%"
    return replace(identified, schedule=from_dict(written))


def _about_log(log: Log, rows: Rows) -> Iterator[str]:
    if log.unit == "epoch":
        yield "The log has a row for each epoch, so the lengths here count epochs."
    if log.is_multiplier:
        yield "The log holds a factor on the rate, so the peak here is that factor's."
    if (is_negative := rows.rates < -rows.slack).any():
        step = rows.steps[is_negative.argmax()]
        yield f"The rate is negative from step {step:.12g} on. That is a fault, and is not fitted."


def _about_fit(found: Found, is_rough: bool) -> Iterator[str]:
    fit, match = found.fit, found.match
    if found.loosened is Loosened.WARMUP:
        yield "No preset has this log's warmup, so the schedule only sketches that. The rest fits."
    elif found.loosened is Loosened.EVERYWHERE or (match.grade is Grade.NEAR and is_rough):
        yield "No preset fits the log. This one is only a sketch of it."
    elif match.grade is Grade.NEAR:
        yield "No preset gives the logged rates to their last digit; this one comes close."
    elif match.skipped:
        yield (
            f"The log falls {len(match.skipped)} behind this schedule, as when fp16 training skips "
            "updates. That accounts for the error."
        )
    if found.odd_steps:
        yield findings.odd_rows_note(found.odd_steps)
    if fit.step_every:
        yield f"The rate changes only once in {fit.step_every} updates, as with one step per epoch."
    if fit.rises_again:
        yield f"The cosine ends at {fit.decay_end}, and then rises again."


def _about_alignment(found: Found, log: Log, offset: float) -> Iterator[str]:
    """Say so wherever the line, read at a row's own step, does not give that row's rate."""
    fit = found.fit
    if found.loosened or (fit.preset == "constant" and not fit.warmup):
        return
    if offset % 1:
        yield "Each row holds the rate at the middle of its epoch: the schedule, shifted by half."
    elif offset:
        sign = "+" if offset > 0 else "-"
        yield (
            f"The log's {log.unit} s is this schedule's {log.unit} s {sign} {abs(offset):g}, since "
            f"trainers count and log differently. To number them alike, add .shift({offset:g})."
        )
    if found.match.warmup_is_ahead:
        yield "The log's warmup is shifted one step ahead of the schedule's, as if counted from 1."
