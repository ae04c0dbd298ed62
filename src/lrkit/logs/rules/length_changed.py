"""The run was resumed with another length, so the rate jumps to that length's curve.

A schedule that is a function of the run's length moves as a whole when the length does. Another
batch size or number of processes changes the length too.

Example: a cosine over 1,200 updates is resumed at 900 with `max_steps=2000`. The rate jumps from
17% of its peak to 62%.

Fix: resume with the same length. To train for longer, go on from the current rate:
`lrkit.chain(old.until(step), lrkit.ramp(end=0))`.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.roundness import roundest, whole_roundings
from lrkit.logs.fitting.rows import Grade, Rows
from lrkit.logs.rule import Role, Rule
from lrkit.logs.views import speeds
from lrkit.logs.views.deviation import Cause, Deviation, OpenCurve, Proposals, filled_in

CODE = "length-changed"


_MOST_NEW_LENGTHS = 3  # bounds the time that a search takes
_FEWEST_ROWS = 3  # fewer fit a curve of almost any length
_LENGTH_FACTORS = np.sort([*np.geomspace(1 / 30, 30, 120), 1])
_LENGTH_ROOM = 0.1  # the share by which a round length may differ from the fitted one


def _finding(places: Sequence[int], lengths: Sequence[int]) -> Finding:
    """`lengths` has the run's length before the first of the `places`, and after each."""
    later = " and ".join(
        f"of {length} from step {place} on"
        for place, length in zip(places, lengths[1:], strict=True)
    )
    return Finding(
        CODE,
        {"at_step": places[0], "steps_before": lengths[0], "steps_after": lengths[1]},
        f"The rate jumps: it follows the curve of a run of {lengths[0]} steps, then that {later}.",
        "Usually the run was resumed with another length, batch size or number of processes.",
        "Resume with the same length. To train for longer without a jump, go on from the current "
        "rate: lrkit.chain(old.until(step), lrkit.ramp(end=0)).",
    )


def _length_changed(deviation: Deviation) -> Proposals:
    rows, intended = deviation.rows, deviation.intended
    if not intended.steps or deviation.peak_is_open:
        return
    if deviation.observation.live:
        return  # one process made every update
    jumps = patterns.jumps(rows, _MOST_NEW_LENGTHS + 1)
    jumps = jumps[rows.steps[jumps] > intended.warmup + 2 * rows.interval][:_MOST_NEW_LENGTHS]
    for count in range(1, len(jumps) + 1):
        for lay_out in (speeds.with_decay_for_length, speeds.with_turns_for_length):
            curve = lay_out(intended.rate, intended)
            yield from _with_lengths(
                deviation, curve, sorted(jumps[:count].tolist()), intended.steps
            )


def _with_lengths(
    deviation: Deviation, curve: OpenCurve, jumps: list[int], steps: float
) -> Proposals:
    rows = deviation.rows
    stretches = [rows[start:stop] for start, stop in pairwise([0, *jumps, len(rows)])]
    if min(map(len, stretches)) < _FEWEST_ROWS:
        return
    if deviation.observation.intended is None and not np.ptp(stretches[0].rates[1:]):
        return  # stairs alone tell no length
    lengths = [next(_lengths(deviation, curve, stretch, steps)) for stretch in stretches]
    if steps not in (lengths[0], lengths[-1]) or len(set(lengths)) < len(lengths):
        return  # the length that was meant is the first or the last
    if min(lengths) <= deviation.intended.warmup:
        return  # no run is that short, and its floor fits any flat stretch
    offset = stretches[0].best_offset(filled_in(curve, lengths[0] / steps))
    places = [
        roundest(rows.steps[jump - 1] + offset + 1, rows.steps[jump] + offset) for jump in jumps
    ]
    rate = speeds.one_after_another(
        [filled_in(curve, length / steps) for length in lengths], places
    )
    finding = _finding(places, list(map(round, lengths)))
    yield Proposal(Cause(finding), rate, tuning.OCCASIONAL_FAULT * (1 + len(places)))


def _lengths(
    deviation: Deviation, curve: OpenCurve, stretch: Rows, steps: float
) -> Iterator[float]:
    """The lengths of the run that a stretch of rows may follow, the likeliest first."""
    estimate = steps * deviation.best_number(curve, _LENGTH_FACTORS, stretch.thinned(32))
    close = [n for n in (steps, *whole_roundings(estimate)) if abs(n / estimate - 1) < _LENGTH_ROOM]
    for grade in (Grade.LAGGED, Grade.NEAR):
        yield from (n for n in close if stretch.sample.match(filled_in(curve, n / steps), grade))
    yield round(estimate)


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    against_schedule=(_length_changed,),
    alternative="a length that changed at step {at_step}",
    explains_a_rise=True,
)
