"""The picture of `lrkit compare`: rates and losses over time, and the loss over the peak."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lrkit.comparing import Comparison
from lrkit.comparing.advice import Advice
from lrkit.comparing.losses import LossSummary
from lrkit.comparing.ranking import RunStatus, same
from lrkit.forecast.peak import SweepRun
from lrkit.plot import Line, Panel, Picture
from lrkit.report.sharing import without_folders

# As many runs are drawn as there are marks in a terminal, and colours in a file.
MOST_IN_TERMINAL, MOST_IN_FILE = 6, 10
MARGIN = 0.1  # of the final losses' range; diverged runs are marked this far above it
WIDE_PEAKS = 10  # the factor between peaks that a linear scale can show
HIDDEN_START = 0.1  # of a run; its loss is far above the rest, and would flatten the picture


def picture(comparison: Comparison, most_runs: int) -> Picture:
    """The best `most_runs` runs over time and, if a peak was chosen, the sweep beneath them."""
    readable = [(row, row.summary) for row in comparison.runs if row.summary]
    # A diverged loss is cut off where it leaves the range of the others.
    trained = [row.loss for row, _ in readable if row.loss and row.status is not RunStatus.DIVERGED]
    highest = max((loss.smoothed[_after_the_start(loss)].max() for loss in trained), default=np.inf)
    rates, losses = [], []
    for row, run in readable[:most_runs]:
        rates.append(Line(run.rate_steps, run.rates))
        # Every run gets a line in both panels, so that it has the same colour in both.
        line = Line([], [], without_folders(row.name))
        if row.loss:
            shown = _after_the_start(row.loss)
            if row.status is RunStatus.DIVERGED:
                shown &= row.loss.smoothed <= highest
            line = replace(line, x=row.loss.steps[shown], y=row.loss.smoothed[shown])
        losses.append(line)

    panels = []
    if any(row.loss for row, _ in readable):
        panels.append(Panel(losses, f"{comparison.loss_kind} loss"))
    else:
        rates = [replace(rate, label=loss.label) for rate, loss in zip(rates, losses, strict=True)]
    if any(run.schedule for _, run in readable):
        panels.append(_rates_panel(rates))
    title = f"The best {most_runs} of {len(readable)} runs" if len(readable) > most_runs else ""
    over_time = Picture(panels, " or ".join(dict.fromkeys(run.unit for _, run in readable)), title)
    advice = comparison.advice
    return replace(over_time, below=_over_the_peak(advice)) if advice.choice else over_time


def _rates_panel(lines: list[Line]) -> Panel:
    """The rates, on a log scale if the highest peak would flatten the others."""
    peaks = [peak for line in lines if (peak := np.max(line.y, initial=0))]
    if not peaks or max(peaks) <= WIDE_PEAKS * min(peaks):
        return Panel(lines, "lr")
    return Panel(lines, "lr", log_y=True, lowest=min(peaks) / WIDE_PEAKS)


def _after_the_start(loss: LossSummary) -> NDArray[np.bool_]:
    return loss.steps >= HIDDEN_START * float(loss.steps.max(initial=0))


def _over_the_peak(advice: Advice) -> Picture:
    """A line for each length, through the final losses of the runs that did not diverge."""
    by_length: dict[float, list[SweepRun]] = {}
    for trial in sorted(advice.trials):
        length = next((known for known in by_length if same(known, trial.steps)), trial.steps)
        by_length.setdefault(length, []).append(trial)
    lines = []
    for length, trials in sorted(by_length.items()):
        peaks, _, finals = zip(*trials, strict=True)
        lines.append(Line(peaks, finals, f"{length:,.10g} {advice.unit}s", "marked"))
    losses = [trial.loss for trial in advice.trials if np.isfinite(trial.loss)]
    margin = MARGIN * (np.ptp(losses) or abs(losses[0]) or 1)
    ends = [min(losses) - margin, max(losses) + margin]
    if diverged := [trial.peak for trial in advice.trials if np.isnan(trial.loss)]:
        lines.append(Line(diverged, [ends[1]] * len(diverged), "diverged", "dots"))
    if advice.choice:
        label = f"advised for {advice.choice.steps:,} {advice.unit}s"
        lines.append(Line([advice.choice.peak] * len(ends), ends, label, "dashed"))
    return Picture([Panel(lines, "final loss")], "peak", "The final loss at each peak", log_x=True)
