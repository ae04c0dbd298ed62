"""`Rule`: one kind of finding. Each file of `rules/` defines one, as `RULE`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from lrkit.logs.findings import Finding
from lrkit.logs.observation import Observation
from lrkit.logs.views.column import RateColumn
from lrkit.logs.views.deviation import Fault

# What a rule has to say: findings, and notes on what is odd but may be meant.
Remarks = Iterator[Finding | str]


class Role(IntEnum):
    """What a finding is to the others. A report lists them in this order."""

    FAILURE = 0  # the run is broken, whatever the cause
    CAUSE = 1  # it explains the curve, so only the best supported one is reported
    SYMPTOM = 2  # one is reported if no cause is known
    SEPARATE = 3  # a fault of its own, beside any other
    HARMLESS = 4


@dataclass(frozen=True)
class Rule:
    """One kind of finding, and the ways to see it.

    Attributes:
        code: Its name in reports, and for `lrkit explain`.
        page: Its page of the manual: a one-line summary, the cause, an example and the fix.
        role: What it is to other findings.
        from_facts: Looks at what is known beside the rates, such as a scheduler's counts. It
            gives only findings that are certain in the middle of a run.
        against_schedule: Each gives the curves that this fault would have made of the intended
            one. The likeliest curve that fits the rows is reported.
        from_rates: Looks at one column of rates. For a cause, it runs only if no curve is intended.
        blind_spot: Names the fault, if the observation could not have shown it.
        alternative: A few words for it as another finding's alternative, with fields of `detail`.
        is_certain_midway: Whether what `from_rates` finds holds however the run goes on.
        explains_a_rise: Whether, with no intended curve, `against_schedule` is tried on the curve
            that the rows follow until they rise again.
        is_specific: Whether it tells that the intended curve is this run's. Any log may be stuck.
        keeps_shape: Whether a run with this finding still has the intended curve's shape.
    """

    code: str
    page: str
    role: Role
    from_facts: Callable[[Observation], Remarks] = lambda _: iter(())
    against_schedule: Sequence[Fault] = ()
    from_rates: Callable[[RateColumn], Remarks] = lambda _: iter(())
    blind_spot: Callable[[Observation], str | None] = lambda _: None
    alternative: str = "another fault"
    is_certain_midway: bool = False
    explains_a_rise: bool = False
    is_specific: bool = True
    keeps_shape: bool = False

    @property
    def summary(self) -> str:
        """The first line of its page."""
        return self.page.partition("\n")[0]
