"""Find the preset that a log follows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Explanation, Hypothesis, explain
from lrkit.logs.fitting.rows import Grade, Match, Rows
from lrkit.logs.presets import cycles, families, plainest, smooth, stairs
from lrkit.logs.presets.fit import Fit, RunLength, proposed
from lrkit.schedule.kinds import from_dict


class Loosened(Enum):
    """Where the rows were given more room than `Rows.match` allows, for want of a better fit."""

    WARMUP = auto()
    EVERYWHERE = auto()


@dataclass(frozen=True)
class Found:
    """The preset that a log follows.

    Attributes:
        fit: The schedule.
        match: How it fits the rows, odd ones aside.
        odd_steps: The steps of lone rows that lie off its curve.
        loosened: Where it is only a sketch of the log, if anywhere.
    """

    fit: Fit
    match: Match
    odd_steps: tuple[float, ...] = ()
    loosened: Loosened | None = None


def hypotheses(rows: Rows, length: RunLength) -> Iterator[Hypothesis[Fit]]:
    """Every preset that the rows may follow."""
    if np.ptp(rows.rates) == 0:
        write = partial(from_dict, {"type": "constant", "peak": float(f"{rows.top:.7g}")})
        yield Hypothesis(partial(proposed, "constant", write, length.steps, 0))
        return
    yield from smooth.hypotheses(rows, length)
    yield from stairs.hypotheses(rows, length)
    yield from cycles.hypotheses(rows, length)


def preset_of(rows: Rows, length: RunLength) -> Found | None:
    """The likeliest preset that fits the rows, lone odd ones aside."""
    spikes = patterns.spikes(rows)
    # A first or last row that stands out may be all that the log shows of a warmup or a drop.
    inner = spikes.copy()
    inner[[0, -1]] = False
    best = _likeliest(rows[~inner] if inner.any() else rows, length)
    if (spikes != inner).any() and (best is None or best.match.grade is not Grade.EXACT):
        other = _likeliest(rows[~spikes], length)
        if other and (best is None or other.match.grade < best.match.grade):
            best = other
    if best is None:
        return None
    odd = rows[spikes]
    odd_steps = odd.steps[odd.far(best.rate)].tolist() if len(odd) else []
    return Found(best.value, best.match, tuple(sorted({*odd_steps, *best.match.odd_steps})))


def approximate_preset(rows: Rows, length: RunLength) -> Found | None:
    """For rows that no preset fits: one that fits all but the warmup, or all of them roughly."""
    spikes = patterns.spikes(rows)
    odd_steps = tuple(rows.steps[spikes].tolist())
    rows = replace(rows[~spikes], may_lag=False)
    warmup_rows = rows.peak_rows[0] + 1
    in_warmup = np.zeros(len(rows))
    in_warmup[:warmup_rows] = tuning.LOOSE_WARMUP * rows.top
    room = {Loosened.EVERYWHERE: np.full(len(rows), tuning.LOOSE_CURVE * rows.top)}
    if 1 < warmup_rows < len(rows) - tuning.FEWEST_ROWS_WITH_ODD_ONE:
        room = {Loosened.WARMUP: in_warmup, Loosened.EVERYWHERE: in_warmup + room.popitem()[1]}
    for loosened, extra in room.items():
        loose = replace(rows, slack=rows.slack + extra)
        # With so much room every family fits, so only the plain ones are worth their time.
        plain = [
            *smooth.hypotheses(loose, length, families.PLAIN),
            *cycles.hypotheses(loose, length),
        ]
        for best in explain(loose, plain)[:1]:
            return Found(best.value, best.match, odd_steps, loosened)
    return None


def _likeliest(rows: Rows, length: RunLength) -> Explanation[Fit] | None:
    plain = Hypothesis(partial(plainest.candidates, rows, length), worst_grade=Grade.EXACT)
    found = explain(rows, [plain]) or explain(rows, hypotheses(rows, length))
    return found[0] if found else None
