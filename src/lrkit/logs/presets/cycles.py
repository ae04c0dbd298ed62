"""The hypothesis that a log repeats: the first cycle is identified, and the rest read off."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Hypothesis, Proposal, explain
from lrkit.logs.fitting.roundness import roundest, roundings
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.presets import families, smooth
from lrkit.logs.presets.fit import Fit, RunLength, proposed
from lrkit.schedule.kinds import from_dict

Written = dict[str, Any]  # a schedule as `lrkit.load` takes it

_FEWEST_ROWS = 3  # in the first cycle
_USUAL_STRETCHES = (1, 2, 1.5, 3, 4)


def hypotheses(rows: Rows, length: RunLength) -> Iterator[Hypothesis[Fit]]:
    """One for `cosine_restarts`, `triangular` and `repeated_wsd` together."""
    yield Hypothesis(partial(_cycles, rows, length))


def _cycles(rows: Rows, length: RunLength) -> Iterator[Proposal[Fit]]:
    valley = patterns.first_valley(rows)
    if valley is None or valley < _FEWEST_ROWS:
        return
    # The lowest row may already belong to the next cycle, and is left out if it can be spared.
    head = rows[:valley] if valley > tuning.FEWEST_ROWS_WITH_ODD_ONE else rows[: valley + 1]
    lowest, after = rows.steps[valley : valley + 2]
    ends = [roundest(lowest + 1, after + 1), roundest(lowest - rows.interval, after + 1)]
    shapes = [families.LINEAR, families.COSINE, *families.WSD]
    for end in dict.fromkeys(ends):
        first_length = RunLength(end, epoch=length.epoch)
        for first in explain(head, smooth.hypotheses(head, first_length, shapes))[:1]:
            for written, steps in _repetitions(first.value, rows[valley + 1 :].top, length):
                cost = min(first.cost, tuning.UNUSUAL_PRESET)
                write, warmup = partial(from_dict, written), first.value.warmup
                yield from proposed(written["type"], write, steps, cost, warmup=warmup)


def _repetitions(first: Fit, next_top: float, length: RunLength) -> Iterator[tuple[Written, int]]:
    """The ways to repeat a first cycle, each with the run's length, the plainest first."""
    arguments = first.schedule.to_dict()
    if arguments.pop("type") != first.preset:
        return
    warmup = arguments.get("warmup", 0)
    cycle = first.steps - warmup
    factors = dict.fromkeys([1.0, *roundings(next_top / arguments["peak"], 2), 0.5])
    if first.preset == "linear" and warmup:
        for factor in factors:
            yield _triangular(arguments, cycle) | _unless_one(factor=factor), length.steps
    elif first.preset == "cosine":
        forms = list(_restart_forms(arguments, cycle, length))
        for factor, stretch, form in product(factors, _USUAL_STRETCHES, forms):
            changes = _unless_one(stretch=stretch, factor=factor)
            yield {"type": "cosine_restarts", **form, **changes}, length.steps
    elif first.preset == "wsd":
        begun = (length.steps - warmup) / cycle
        count = max(int(np.ceil(round(begun, 1))), 2)
        for steps in (length.steps, warmup + count * cycle):
            yield {"type": "repeated_wsd", **arguments, "cycles": count}, steps


def _triangular(linear: Written, down: int) -> Written:
    written = {"type": "triangular", "peak": linear["peak"], "up": linear["warmup"]}
    if down != linear["warmup"]:
        written["down"] = down
    if "end" in linear:
        written["low"] = linear["end"]
    return written


def _restart_forms(cosine: Written, cycle: int, length: RunLength) -> Iterator[Written]:
    warmup = cosine.get("warmup", 0)
    yield cosine | {"cycle": cycle}
    # transformers shares the run among its cycles, which need not be whole numbers of updates.
    if (count := round((length.steps - warmup) / cycle)) > 1:
        yield cosine | {"cycles": count}
    if warmup:
        levels = {name: cosine[name] for name in ("peak", "end") if name in cosine}
        yield levels | {"cycle": warmup + cycle, "cycle_warmup": warmup}


def _unless_one(**numbers: float) -> Written:
    return {name: value for name, value in numbers.items() if value != 1}
