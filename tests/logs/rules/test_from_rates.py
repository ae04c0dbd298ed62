"""The rules that need only a log: each fault, and the healthy runs that come nearest to it."""

import numpy as np
import pytest
from support.observations import PEAK, certain, codes, cosine, logged, said

import lrkit
from lrkit.logs.diagnose import diagnose
from lrkit.logs.log import Series

T = np.arange(400.0)
COSINE = lrkit.cosine(peak=PEAK, warmup=20)


def by_epoch(*levels):
    return lambda t: PEAK * np.array(levels)[(t * len(levels) // 400).astype(int)]


def cosine_by_epoch(t, peak_epoch=None):
    return cosine(np.where(t // 20 == peak_epoch, 0, t // 20), 20, 0, PEAK / 10)


def resumed_into_cosine(t):
    return np.where(t < 150, PEAK, cosine(t, warmup=0))


def with_spikes(at):
    return lambda t: np.where(np.isin(t, at), 5 * PEAK, cosine(t))


FAULTY = {
    "a factor for each update": ("too-fast", lambda t: PEAK * 0.1 ** (t // 10)),
    "a low floor after a tenth": ("too-fast", lambda t: cosine(t, 40, 10, PEAK / 100)),
    "a drop right after the warmup": ("too-fast", lambda t: PEAK * np.where(t > 40, 0.1, t / 40)),
    "a decay from a far longer run": ("too-slow", lambda t: cosine(t, 600_000, 50, PEAK / 10)),
    "a warmup to the end": ("endless-warmup", lambda t: PEAK * t / 2500),
    "an epoch back at the peak": ("jump", lambda t: cosine_by_epoch(t, 12)),
    "a dip at a handover": ("jump", by_epoch(0.1, 0.4, 0.7, 1, 0.1, *[1] * 10, *[0.1] * 5)),
    "a spike in every epoch": ("spikes", with_spikes([100, 200, 300])),
    "a first epoch above the warmup": ("first-rate", by_epoch(1, *np.arange(1, 10) / 60)),
}
HEALTHY = {
    "stairs down to a hundred-thousandth": lambda t: PEAK * 0.1 ** (t // 70),
    "one early milestone": lambda t: PEAK * np.where(t < 60, 1, 0.1),
    "a plateau rule that reaches its floor": lambda t: PEAK * 0.5 ** np.minimum(t // 12, 5),
    "a high floor after a tenth": lambda t: cosine(t, 40, 10, PEAK / 3),
    "a cosine to nine tenths": lambda t: cosine(t, end=0.9 * PEAK),
    "a late, slight decay": lambda t: PEAK * np.minimum(1, 1 - (t - 300) / 1000),
    "a range test": lambda t: 1e-7 * 1.04**t,
    "the bottom of a cosine": by_epoch(*np.cos(np.pi * np.arange(23) / 40) ** 2),
    "two stages": by_epoch(1, 1, 0.1, 1, 1, 0.1),
    "odd rows at no rhythm": with_spikes([50, 190, 230]),
    "a phase at a high rate, then a warmup": by_epoch(1, 1, 1, 0.1, 0.2, 0.3, 0.4, 0.3, 0.2, 0.1),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named(name):
    code, rate = FAULTY[name]
    assert code in codes(logged(rate, steps=400))


@pytest.mark.parametrize("name", HEALTHY)
def test_a_run_that_only_resembles_a_fault_passes(name):
    assert codes(logged(HEALTHY[name], steps=400)) == []


def test_a_warmup_is_endless_only_in_a_run_that_is_over():
    def warmup(t):
        return PEAK * t / 2500

    assert codes(logged(warmup)) == codes(logged(warmup, steps=5000)) == []
    assert codes(logged(warmup, is_complete=True)) == ["endless-warmup"]


def test_a_schedule_whose_warmup_outlasts_the_run_is_followed_and_faulty():
    meant = lrkit.constant(peak=PEAK, warmup=2500)
    diagnosis = diagnose(logged(lambda t: PEAK * t / 2500, range(50), meant, steps=400))
    assert diagnosis.follows and [each.code for each in diagnosis.certain] == ["endless-warmup"]


def test_a_jump_counts_at_a_resume_unless_it_is_a_stair():
    assert codes(logged(resumed_into_cosine, resumes=[150])) == ["jump"]
    assert codes(logged(resumed_into_cosine, resumes=[100])) == []
    assert codes(logged(lambda t: PEAK * np.where(t < 150, 1, 0.3), resumes=[150])) == []


def test_spikes_fail_a_run_that_otherwise_follows_its_schedule():
    assert codes(logged(with_spikes([100, 200, 300]), meant=COSINE, steps=400)) == ["spikes"]


def test_a_lone_first_row_above_the_warmup_is_a_note():
    observation = logged(lambda t: np.where(t, cosine(t), PEAK), meant=COSINE, steps=400)
    assert codes(observation) == [] and "first update" in said(observation)


def test_a_restart_is_certain_midway_only_against_a_schedule():
    def restarted(t):
        return cosine(t % 150)

    with_none = logged(restarted, range(200), steps=400)
    assert (codes(with_none), certain(with_none)) == (["restarted"], [])
    assert certain(logged(restarted, range(200), COSINE, steps=400)) == ["restarted"]


def test_a_factor_that_compounds_is_named():
    rates = PEAK * np.cumprod(np.minimum((T + 1) / 10, 1))
    meant = lrkit.constant(peak=PEAK, warmup=10)
    assert codes(logged(lambda _: rates, meant=meant, steps=400)) == ["compounding"]


def test_a_step_for_each_epoch_is_named_where_step_0_counts_as_1():
    meant = lrkit.inverse_sqrt(peak=PEAK, warmup=200)
    observation = logged(lambda t: PEAK * np.maximum(t // 40, 1) / 200, meant=meant, steps=400)
    assert diagnose(observation).findings[0].detail == {"steps_per_epoch": 40}


def test_a_log_names_both_causes_of_a_fast_curve():
    observation = logged(lambda t: cosine(4 * t, warmup=0), meant=lrkit.cosine(), steps=400)
    assert "steps too often" in said(observation) and "too short" in said(observation)


def test_a_last_row_from_past_the_end_is_no_lag():
    def unclipped(t):
        return np.where(t < 19, PEAK * (t + 1) / 20, PEAK * np.cos(np.pi * (t - 19) / 760) ** 2)

    assert codes(logged(unclipped, range(1, 401), COSINE, steps=400)) == []


@pytest.mark.parametrize(
    ("bad", "expected"),
    [(T >= 30, ["nan-loss"]), ((T >= 30) & (T < 390), []), (T >= 398, []), (T >= 380, [])],
)
def test_a_loss_must_stay_nan(bad, expected):
    assert certain(logged(cosine, loss=Series("loss", T, np.where(bad, np.nan, 2)))) == expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [(cosine(T) / 2 ** (T // 100), ["ranks-differ"]), (cosine(T) / 10, []), (cosine(T), [])],
)
def test_ranks_must_keep_their_ratio(other, expected):
    assert codes(logged(cosine, ranks=[Series("rank 1", T, other)])) == expected


@pytest.mark.parametrize(("skipped", "expected"), [(370, ["skipped"]), (60, [])])
def test_most_updates_must_be_skipped(skipped, expected):
    assert codes(logged(cosine, skipped=skipped)) == expected


def test_cuts_while_the_validation_loss_improves_are_a_note():
    def halved(losses):
        return logged(lambda t: PEAK / 2 ** (t // 80), validation=Series("val", T[::40], losses))

    assert "mode" in said(halved(1 / (1 + T[::40]))) and not codes(halved(1 / (1 + T[::40])))
    assert "mode" not in said(halved(np.abs(T[::40] - 100)))


def test_it_says_what_it_could_not_rule_out():
    assert diagnose(logged(cosine, meant=COSINE, steps=400)).not_ruled_out == []
    assert "a wrong peak" in diagnose(logged(cosine, steps=400)).not_ruled_out
    assert any("length" in each for each in diagnose(logged(cosine)).not_ruled_out)
