"""Find the faults that explain why a log does not follow its schedule."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lrkit.errors import ScheduleError
from lrkit.logs.faults.case import FAULTS, Case, Cause, Fault, Proposals, best_scale, scaled
from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.explain import Candidate, Explanation, Hypothesis, explain
from lrkit.logs.fitting.roundness import roundings

# Importing these enters their faults. Of two that cost the same, the earlier wins.
from lrkit.logs.faults import levels, clocks, resumes  # noqa: F401  # isort: skip

_PEAK_DIGITS = 3
_PEAK_ROOM = 0.05  # a round peak further than this share from the fitted one is not worth a try
_EXTRA_DIGIT = 0.25  # enough to let the roundest peak win, and too little to change the cause


def causes(
    case: Case, ceiling: float = math.inf, faults: Iterable[Fault] = FAULTS
) -> list[Explanation[Cause]]:
    """The likeliest cause, and after it those that are nearly as likely.

    Args:
        case: The log and its schedule.
        ceiling: Only causes that cost less than this are of interest.
        faults: The faults to try.
    """
    most_misfit = tuning.MOST_UNEXPLAINED * _to_explain(case)
    hypotheses = [
        Hypothesis(partial(_proposals, fault, case), most_misfit=most_misfit) for fault in faults
    ]
    return explain(case.rows, hypotheses, tuning.ALTERNATIVE_MARGIN, ceiling)


def _to_explain(case: Case) -> float:
    """How far the log is from the intended curve or, if that is less, how much it moves."""
    sample = case.rows.sample
    after_warmup = sample.rates[sample.steps > case.intended.warmup + 1]
    movement = float(np.std(after_warmup)) if len(after_warmup) else 0
    return min(sample.misfit(case.intended.rate), movement or math.inf)


def _proposals(fault: Fault, case: Case) -> Proposals:
    with suppress(ScheduleError):  # a schedule need not make sense in a run that never was
        for candidate in fault(case):
            if case.peak_is_open:
                yield from _with_fitted_peaks(candidate, case)
            else:
                yield candidate


def _with_fitted_peaks(candidate: Candidate[Cause], case: Case) -> Proposals:
    """The candidate, scaled to the round peaks with which it comes closest."""
    rows, peak = case.search_rows, case.intended.peak
    offsets = candidate.offsets or rows.offsets
    predicted = np.array([rows.predicted(candidate.rate, offset) for offset in offsets])
    scales = best_scale(predicted, rows.rates)
    best = float(scales[((predicted * scales[:, None] - rows.rates) ** 2).sum(axis=1).argmin()])
    if not 0 < best < math.inf or rows.is_hopeless(scaled(candidate.rate, best)):
        return
    factors = [*(other / peak for other in roundings(best * peak, _PEAK_DIGITS)), best]
    for extra_digits, factor in enumerate(dict.fromkeys(factors)):
        if math.isclose(factor, best, rel_tol=_PEAK_ROOM):
            yield replace(
                candidate,
                claim=replace(candidate.claim, peak_factor=factor),
                rate=scaled(candidate.rate, factor),
                cost=candidate.cost + extra_digits * _EXTRA_DIGIT,
            )
