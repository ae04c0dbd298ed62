"""The warmup outlasts the run, so the rate never reaches its peak.

The run was shortened and the warmup left as it was, or the warmup came from a recipe for far more
data. The run's length must be known. A rate that grows exponentially is taken for a range test.

Example: Noam's schedule with `warmup_steps=25000`, on a data set that gives 6,000 updates in all.

Fix: shorten the warmup, or write it as a share of the run, such as `warmup="5%"`.
"""

import math

import numpy as np

from lrkit.logs.findings import Finding, counted
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.schedulers import SchedulerRun, after_steps, run_to_measure

CODE = "endless-warmup"


_FEWEST_RISES = 3
_LEAST_AT_HALF = 0.2  # of the last rate: a square has 0.25 there, and a range test far less


def from_rates(column: RateColumn) -> Remarks:
    observation, rows = column.observation, column.rows
    intended, length = observation.intended, observation.length
    if not length or not column.length.is_stated:
        return
    if intended:
        # A warmup that multiplies a decay turns the curve down before it has ended itself.
        is_low = rows.top < (1 - tuning.NEGLIGIBLE_OF_RATE) * intended.peak
        is_cut_short = intended.warmup >= length and is_low
        if len(rows) > _FEWEST_RISES and (intended.warmup > length or is_cut_short):
            yield _finding(
                f"The schedule's warmup outlasts the run's {counted(length, 'update')}", rows
            )
    elif not _is_warming_up(rows):
        return
    elif run := run_to_measure(observation):
        if min(run.shape.warmup_end, run.shape.seen) > run.steps and _is_no_range_test(run):
            end = after_steps(run.shape.warmup_end, run.shape)
            yield _finding(
                f"The warmup of {run.scheduler.name} ends {end}, and the run steps it "
                f"{counted(run.steps, 'time')}",
                rows,
            )
    elif observation.is_over and rows.peak_rows[0] == len(rows) - 1:
        halfway = np.interp(rows.last / 2, rows.steps, rows.rates)
        if rows.rates[0] < rows.top / 2 and halfway > _LEAST_AT_HALF * rows.top:
            yield _finding(f"The rate is still warming up when the run ends at {length:,.0f}", rows)


def _is_warming_up(rows: Rows) -> bool:
    changes = np.diff(rows.rates)
    return bool((changes >= 0).all() and (changes > 0).sum() >= _FEWEST_RISES)


def _is_no_range_test(run: SchedulerRun) -> bool:
    steps, rates = zip(
        *((step, max(each)) for step, each in run.scheduler.future_rates), strict=True
    )
    halfway, last = np.interp([run.steps / 2, run.steps], steps, rates)
    return bool(halfway > _LEAST_AT_HALF * last and last < (run.scheduler.own_peak or math.inf))


def _finding(evidence: str, rows: Rows) -> Finding:
    return Finding(
        CODE,
        {"value": float(f"{rows.top:.7g}")},
        f"{evidence}, so the rate never reaches its peak.",
        "Usually the run was shortened, and the warmup was left as it was.",
        'Shorten the warmup, or write it as a share of the run such as "5%".',
    )


RULE = Rule(CODE, __doc__, Role.SYMPTOM, from_rates=from_rates, is_certain_midway=True)
