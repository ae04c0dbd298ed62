"""A factor is applied to the last rate, and not to the peak, so it compounds.

Most of torch's schedulers compute the next rate from the present one. A warmup that multiplies
`group["lr"]` in each update is therefore never undone, and the rate falls where it should rise.

Example: `group["lr"] *= min(1, step / 10)` beside `MultiStepLR`. From update 10 on, the rate is
0.04% of the one that is meant.

Fix: set the rate to the peak times the factor, or make the warmup a part of the scheduler.
"""

import numpy as np

from lrkit.logs.findings import Finding
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Proposal
from lrkit.logs.log import Floats
from lrkit.logs.rule import Role, Rule
from lrkit.logs.views.deviation import Cause, Deviation, Proposals

CODE = "compounding"


_MOST_UPDATES = 10_000  # by then, a factor that compounds has left nothing


def _compounded(deviation: Deviation) -> Proposals:
    intended = deviation.intended
    if not intended.peak or not deviation.rows.top:
        return
    factors = intended.rate(np.arange(1.0, _MOST_UPDATES + 1)) / intended.peak
    rates = intended.peak * np.cumprod(np.append(1, factors))
    finding = Finding(
        CODE,
        {},
        "Each rate is the one before it times the schedule's factor, so the factors compound.",
        'Usually the script does group["lr"] *= factor, or MultiplicativeLR stands for LambdaLR.',
        "Set the rate to the peak times the factor.",
    )

    def rate(updates: Floats) -> Floats:
        return np.asarray(rates[updates.clip(0, _MOST_UPDATES).astype(int)])

    yield Proposal(Cause(finding), rate, tuning.RARE_FAULT)


RULE = Rule(
    CODE,
    __doc__,
    Role.CAUSE,
    against_schedule=(_compounded,),
    alternative="a factor that compounds",
)
