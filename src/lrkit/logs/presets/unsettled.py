"""What a log leaves open about the preset that fits it."""

from collections.abc import Iterator

from lrkit.logs.findings import percent
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.presets.fit import Fit, RunLength


def unsettled(fit: Fit, rows: Rows, length: RunLength) -> Iterator[str]:
    """Notes on the other numbers, or other presets, that would have left the same log."""
    if len(rows) == 1:
        yield "A single row settles nothing but its own rate."
    elif not rows.top:
        yield "The rate is 0 throughout, so nothing was trained. Is the scheduler ever stepped?"
    elif fit.preset == "constant" and rows.last <= fit.warmup + rows.interval / 2:
        yield (
            "The rate is still rising. The log settles the slope of the warmup, but not its "
            "length, the peak or what follows."
        )
    elif fit.preset != "constant" and rows.last <= fit.warmup + rows.interval:
        yield "The warmup lasts as long as the log. A longer one with a higher peak fits as well."
    else:
        yield from _unsettled_start(fit, rows)
        yield from _unsettled_end(fit, rows, length)


def _unsettled_start(fit: Fit, rows: Rows) -> Iterator[str]:
    first = rows.steps[0]
    rows_in_warmup = int((rows.steps < fit.warmup).sum())
    if rows_in_warmup == 1:
        yield "Only one row lies in the warmup, so its shape and its start are assumed."
    elif rows_in_warmup == 0 and first > 1:
        if rows.top < (1 - tuning.NEGLIGIBLE_OF_RATE) * (fit.curve.peak or 0):
            yield f"The log begins at {first:.12g}, so the warmup and the peak are extrapolated."
        else:
            yield f"The log begins at step {first:.12g}, too late for a shorter warmup to show."


def _unsettled_end(fit: Fit, rows: Rows, length: RunLength) -> Iterator[str]:
    is_over = length.is_stated and rows.last + rows.interval >= length.steps
    if fit.preset == "constant" and not is_over:
        yield "The rate is still on its plateau. If the run goes on, it may be wsd or multistep."
    if fit.preset == "multistep" and rows.interval > 1:
        yield f"Each milestone is the roundest number between two rows, {rows.interval:g} apart."
    end = fit.decay_end
    if end is None or fit.rises_again:
        return
    if length.is_stated and abs(end - length.steps) > 1 + rows.position_error:
        yield f"The decay ends at {end}, but the run has {length.steps} steps."
    elif rows.last > (1 + tuning.IDLE_SHARE) * end:
        yield f"The decay ends at {end}, and the log goes on to {rows.last:.12g} at its floor."
    elif not is_over and rows.last + 2 * rows.interval < end:
        what = "the end is" if length.is_stated else "the length and the end are"
        yield f"The log covers {percent(rows.last / end)} of the run, so {what} extrapolated."
    elif fit.preset in ("linear", "exponential") and fit.curve(end) and not length.is_stated:
        yield "The log does not state the run's length. A longer run with a lower end fits as well."
