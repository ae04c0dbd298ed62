"""`compare`, and its result."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from lrkit.comparing.advice import Advice, advise
from lrkit.comparing.ranking import RankedRun, Ranking, ranked
from lrkit.comparing.sources import RunSource, named, sources_of
from lrkit.comparing.summary import Summaries, summarise
from lrkit.errors import ScheduleError
from lrkit.files import PathLike
from lrkit.forecast.peak import PeakChoice
from lrkit.forecast.runs import as_length
from lrkit.logs.reading import LogSource, read_runs
from lrkit.names import is_validation


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. A notebook shows it as a page.

    Args:
        ranking: The runs in order, from which `runs` and `best` come.
        advice: The choice of a peak, and the runs that it rests on.
    """

    ranking: Ranking
    advice: Advice

    @property
    def runs(self) -> list[RankedRun]:
        """Every run, best first."""
        return self.ranking.rows

    @property
    def best(self) -> list[RankedRun]:
        """The runs in the first place: one, several that tie, or none if no run is ranked."""
        return [run for run in self.runs if run.rank == 1]

    @property
    def choice(self) -> PeakChoice | None:
        """The peak to use, if the runs differ in their peak."""
        return self.advice.choice

    @property
    def loss_kind(self) -> str:
        """Whether the runs are judged by their "validation" or their "training" loss."""
        return "validation" if self.ranking.by_validation else "training"

    @property
    def notes(self) -> list[str]:
        """Sentences about the comparison as a whole."""
        return self.ranking.notes + self.advice.notes

    def to_dict(self) -> dict[str, Any]:
        """What `lrkit compare --json` prints."""
        return {
            "runs": [_as_dict(run) for run in self.runs],
            "loss_kind": self.loss_kind,
            "choice": self.choice and asdict(self.choice),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        best, peak = [run.name for run in self.best], self.choice and self.choice.peak
        return f"<Comparison of {len(self.runs)} runs: best {best}, advised peak {peak}>"

    def _repr_html_(self) -> str:
        from lrkit.report.results import notebook_html

        return notebook_html(self)


def compare(
    runs: PathLike | Iterable[LogSource] | Mapping[str, LogSource],
    steps: int | str | None = None,
    **reading: Any,
) -> Comparison:
    """Rank runs by their final loss, check each, and choose the peak for a longer one.

    Args:
        runs: A log or a folder, or a list of them. A folder or a table may hold many runs.
            A mapping gives each run a name, and may hold anything that `lrkit.logs.read` takes.
        steps: The length of the run to choose a peak for. By default it is the longest run's.
        **reading: Keywords of `lrkit.logs.read`, such as `loss=` for the column to judge by.
    """
    length = None if steps is None else as_length(steps)
    sources = sources_of(runs)
    read = partial(read_runs, need_rate=False, **reading)
    summaries = [summarise(source.log, read) for source in sources]
    return comparison_of(sources, summaries, length, reading.get("loss"))


def comparison_of(
    sources: list[RunSource], summaries: Iterable[Summaries], steps: int | None, loss: str | None
) -> Comparison:
    """The comparison of what was read from each source. `loss` is the column that was asked for."""
    ranking = ranked(named(sources, summaries), loss is None or is_validation(loss))
    if not any(row.summary for row in ranking.rows):
        first = ranking.rows[0]
        raise ScheduleError(f"No run can be read. {first.path or first.name}: {first.reason}")
    return Comparison(ranking, advise(ranking, steps))


def _as_dict(row: RankedRun) -> dict[str, Any]:
    run = row.summary
    has_loss = math.isfinite(row.final_loss)
    return {
        "name": row.name,
        "path": row.path and str(row.path),
        "status": row.status.value,
        "reason": row.reason,
        "rank": row.rank,
        "tie": row.tie,
        "schedule": run and run.schedule and run.schedule.to_dict(),
        "peak": row.peak,
        "steps": run and run.length,
        "unit": run and run.unit,
        "verdict": run and run.verdict,
        "findings": [finding.to_dict() for finding in run.findings] if run else [],
        "loss": row.final_loss if has_loss else None,
        "noise": row.loss.noise if row.loss and has_loss else None,
        "settings": dict(row.settings),
        "notes": run.notes if run else [],
    }
