"""The table, picture and JSON of a forecast."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrkit.forecast import Forecast, Model, Run
from lrkit.forecast.law import warmup_of
from lrkit.forecast.smoothing import smoothed
from lrkit.plot import Line, Panel, Picture
from lrkit.report.text import Block, Text, TextTable

MOST_DRAWN = 4  # forecasts; more lines cannot be told apart in a terminal
POINTS_DRAWN = 1000
HIDDEN_START = 0.25  # of a run; its loss is far above the rest, and would flatten the picture


@dataclass(frozen=True)
class ForecastTable:
    """What `lrkit forecast` found.

    Args:
        model: What was fitted to the runs.
        runs: The runs that were read.
        rows: The forecasts, best first.
        cooled: The run that the rows' schedules follow, if they are cooldowns.
    """

    model: Model
    runs: Sequence[Run]
    rows: Sequence[Forecast]
    cooled: Run | None = None

    @property
    def steps(self) -> int:
        """The length of the runs that were forecast."""
        return len(self.rows[0].rates)

    @property
    def leaders(self) -> list[str]:
        """The schedules in the first place, each as code to paste."""
        lines = [repr(row.schedule) for row in self.rows if row.rank == 1]
        if self.cooled is None:
            return lines
        return [f"lrkit.chain(schedule.until({len(self.cooled.lr)}), {line})" for line in lines]

    def ties(self, row: Forecast) -> bool:
        """Whether another row shares the rank of `row`."""
        others = (other for other in self.rows if other is not row)
        return row.rank is not None and any(other.rank == row.rank for other in others)


def data(found: ForecastTable, notes: Sequence[str]) -> dict[str, Any]:
    """What `--json` prints."""
    forecasts = [
        {
            "name": row.name,
            "schedule": row.schedule.to_dict(),
            "rank": row.rank,
            "tie": found.ties(row),
            "loss": row.loss if row.rank else None,
            "error": row.error if math.isfinite(row.error) else None,
            "notes": row.notes,
        }
        for row in found.rows
    ]
    return {
        "steps": found.steps,
        "peak": found.model.peak,
        "best": found.leaders[0] if len(found.leaders) == 1 else None,
        "leaders": found.leaders,
        "forecasts": forecasts,
        "notes": notes,
    }


def blocks(found: ForecastTable) -> Iterator[Block]:
    """The table with its footnotes, and the best schedule if one stands out."""
    footnotes = list(dict.fromkeys(note for row in found.rows for note in row.notes))
    headers = ["rank", "schedule", f"loss at {found.steps:,}", "90% error"]
    yield Text()
    yield TextTable(headers, [_cells(found, row, footnotes) for row in found.rows], left=2)
    for number, footnote in enumerate(footnotes, 1):
        yield Text(f"[{number}] {footnote}")
    if leaders := found.leaders:
        tie = f"These {len(leaders)} tie. The forecast cannot tell which is best:"
        yield Text()
        yield Text("Best:" if len(leaders) == 1 else tie)
        yield from (Text(line, "bold") for line in leaders)


def picture(found: ForecastTable) -> Picture:
    """The best forecasts and the observed losses, above the forecasts' rates."""
    model, losses, rates = found.model, [], []
    for row in [row for row in found.rows if row.rank][:MOST_DRAWN]:
        last = len(row.rates) - 1
        first = max(model.first_step, warmup_of(row.rates), HIDDEN_START * min(model.longest, last))
        steps = np.linspace(first, last, POINTS_DRAWN).astype(int)
        losses.append(Line(steps, model.predict(row.rates, steps), _short_name(row)))
        rates.append(Line(np.arange(last + 1), row.rates))
    for run in found.runs:
        observed = smoothed(run, max(int(HIDDEN_START * len(run.lr)), warmup_of(run.lr)))
        losses.append(Line(observed.steps, observed.loss, f"{run.name} (observed)", "dots"))
    return Picture([Panel(losses, "loss"), Panel(rates, "lr")])


def decimals_for(error: float) -> int:
    """The decimals that show two digits of an error."""
    return max(1 - math.floor(math.log10(error)), 0)


def _short_name(row: Forecast) -> str:
    return row.name.removeprefix("lrkit.")


def _cells(found: ForecastTable, row: Forecast, footnotes: list[str]) -> list[str]:
    marks = (f" [{number}]" for number, note in enumerate(footnotes, 1) if note in row.notes)
    name = _short_name(row) + "".join(marks)
    if row.rank is None:
        return ["-", name, "unknown", ""]
    errors = [other.error for other in found.rows if math.isfinite(other.error)]
    decimals = decimals_for(min(errors, default=found.model.scatter))
    error = f"±{row.error:.{decimals}f}" if math.isfinite(row.error) else "unknown"
    place = f"{row.rank} tie" if found.ties(row) else str(row.rank)
    return [place, name, f"{row.loss:.{decimals}f}", error]
