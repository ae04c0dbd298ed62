"""The decay counts from update 0, and not from the end of the warmup.

Some schedulers do so by design, such as detectron2's, and timm's without `warmup_prefix`. Others
leave the warmup out of the decay's length but not out of its clock, so that the rate drops when the
warmup ends, and a cosine rises again before the run does.

Example: `cos(pi * step / (total - warmup))`.

Fix: subtract the warmup from the step. If the curve is meant, check against the line that
`lrkit identify` prints.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.fitting.rows import Rate
from lrkit.logs.log import Floats
from lrkit.logs.rule import Remarks, Role, Rule
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import Cause, Deviation, Proposals, scaled

CODE = "wrong-phase"


def _ahead(warmup: int, decay_end: int) -> Finding:
    return Finding(
        CODE,
        {"at_step": warmup},
        f"The decay is {warmup} updates ahead: the rate drops when the warmup ends, is lowest at "
        f"update {decay_end}, and a cosine then rises again.",
        "The decay's length leaves out the warmup, but its clock counts from 0, as in the "
        "WarmupCosineLrScheduler of EnCodec's trainers.",
        "Subtract the warmup from the step, as lrkit.compat.encodec does.",
    )


def _under_warmup(warmup: int) -> Finding:
    return Finding(
        CODE,
        {"at_step": warmup},
        f"The decay counts from update 0, and not from the end of the warmup at {warmup}.",
        "Some schedulers do that by design, such as timm's without warmup_prefix and detectron2's.",
        "Start the decay after the warmup. If the curve is meant, check against the line that "
        "`lrkit identify` prints.",
    )


def _counted_from_0(deviation: Deviation) -> Proposals:
    intended = deviation.intended
    rate, warmup = intended.rate, intended.warmup
    if not warmup or len(intended.turns) != 2 or deviation.rows.last <= warmup:
        return
    end = intended.turns[-1]

    def ahead(updates: Floats) -> Floats:
        return np.where(updates < warmup, rate(updates), intended.rate_past_end(updates + warmup))

    finding = _ahead(round(warmup), round(end - warmup))
    yield Proposal(Cause(finding), ahead, tuning.OCCASIONAL_FAULT)

    def from_0(updates: Floats) -> Floats:
        return rate(warmup + updates * (end - warmup) / end)

    def under(rise: Rate) -> Rate:
        return lambda updates: np.where(updates < warmup, rise(updates), from_0(updates))

    # The warmup rises to the peak, or to meet the decay, or is a factor on it.
    meeting = float(from_0(np.array([warmup]))[0]) / intended.peak
    rises = [rate, scaled(rate, meeting), lambda u: rate(u) * from_0(u) / intended.peak]
    cause = Cause(_under_warmup(round(warmup)))
    for rise in rises:
        yield Proposal(cause, under(rise), tuning.RARE_FAULT)


def from_rates(column: RateColumn) -> Remarks:
    fit = column.preset and column.preset.fit
    if fit and fit.rises_again and fit.decay_end and fit.drops_after_warmup:
        yield _ahead(round(fit.warmup), fit.decay_end)


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    against_schedule=(_counted_from_0,),
    from_rates=from_rates,
    alternative="a decay that counts from update 0",
)
