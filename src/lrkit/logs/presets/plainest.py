"""The commonest schedules, read straight off the rows. Where one is exact, no fit is needed."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import digits, roundest, roundings
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.fitting.solve import Values
from lrkit.logs.presets import families, unknowns
from lrkit.logs.presets.family import Family
from lrkit.logs.presets.fit import Fit, RunLength, proposed
from lrkit.logs.presets.fitter import Fitter

_FEWEST_RATES = 20  # with fewer distinct ones, other numbers may fit as well
_MOST_DIGITS = 2
_TRIED_ROWS = 12


def candidates(rows: Rows, length: RunLength) -> Iterator[Proposal[Fit]]:
    """A round warmup from 0 to a round peak, perhaps a plateau, and a decay to the run's end."""
    first_top, last_top = rows.peak_rows
    if len(set(rows.sample.rates.tolist())) < _FEWEST_RATES or last_top + 1 == len(rows):
        return
    if first_top == 0 and rows.steps[0] > 1:
        return  # a warmup may lie before the first row
    warmups = _round_steps_around(rows, first_top) if first_top else [0]
    decays: list[tuple[Family, Values]] = [(families.LINEAR, {}), (families.COSINE, {})]
    for turn in _round_steps_around(rows, last_top) if first_top < last_top else []:
        decays += [(family, {"turn": turn}) for family in families.WSD[:3]]
    few, peaks = rows.thinned(_TRIED_ROWS), roundings(rows.top, _MOST_DIGITS)
    for (family, plateau), peak, warmup, floor in product(
        decays, peaks, warmups, unknowns.USUAL_FLOORS
    ):
        values = {"peak": peak, "warmup": warmup, "start": 0.0, **plateau, "steps": length.steps}
        values["end"] = float(f"{floor * peak:.14g}")
        # Writing an expression is slow, so the numbers are tried first as they are.
        if all(few.misses(partial(family.rates, values), each).any() for each in rows.offsets[:2]):
            continue
        fitter = Fitter.forgiving(family, few)
        if unknowns.are_allowed(values, fitter):
            yield from proposed(
                family.preset,
                partial(family.written, values),
                length.steps,
                unknowns.cost(values, fitter, length),
                warmup=warmup,
                decay_end=length.steps,
            )


def _round_steps_around(rows: Rows, row: int) -> list[int]:
    """The roundest step on each side of a row, if it is round enough to have been chosen."""
    before, own, after = rows.steps[[max(row - 1, 0), row, row + 1]]
    steps = {roundest(before, own), roundest(own, after - 1)}
    return sorted(step for step in steps if digits(step) <= _MOST_DIGITS)
