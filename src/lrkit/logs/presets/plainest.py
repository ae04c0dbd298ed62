"""The commonest schedules, read straight off the rows. Where one is exact, no fit is needed."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from lrkit.logs.fitting.explain import Candidate
from lrkit.logs.fitting.roundness import digits, roundest, roundings
from lrkit.logs.fitting.rows import Rows
from lrkit.logs.presets import families, unknowns
from lrkit.logs.presets.fit import Fit, RunLength, proposed
from lrkit.logs.presets.fitter import Fitter

_FEWEST_RATES = 30  # with fewer distinct ones, other numbers may fit as well
_MOST_DIGITS = 2
_TRIED_ROWS = 12


def candidates(rows: Rows, length: RunLength) -> Iterator[Candidate[Fit]]:
    """A round warmup from 0 to a round peak, then a line or a cosine to the end of the run."""
    if len(set(rows.sample.rates.tolist())) < _FEWEST_RATES or rows.summit[0] + 1 == len(rows):
        return
    top, few = rows.summit[0], rows.thinned(_TRIED_ROWS)
    if top == 0 and rows.steps[0] > 1:
        return  # a warmup may lie before the first row
    around = (rows.steps[top - 1], rows.steps[top], rows.steps[top + 1])
    warmups = {roundest(*around[:2]), roundest(around[1], around[2] - 1)} if top else {0}
    for family, peak, warmup in product(
        (families.LINEAR, families.COSINE), roundings(rows.top, _MOST_DIGITS), sorted(warmups)
    ):
        if digits(warmup) > _MOST_DIGITS or warmup >= length.steps:
            continue
        for share in unknowns.USUAL_FLOORS:
            values = {"peak": peak, "warmup": warmup, "start": 0.0, "steps": length.steps}
            values["end"] = float(f"{share * peak:.14g}")
            # Writing an expression is slow, so the numbers are tried first as they are.
            rate = partial(family.rates, values)
            if any(not few.misses(rate, offset).any() for offset in rows.offsets[:2]):
                cost = unknowns.cost(values, Fitter.forgiving(family, few), length)
                yield from proposed(
                    family.preset,
                    partial(family.written, values),
                    length.steps,
                    cost,
                    warmup=warmup,
                    decay_end=length.steps,
                )
