"""The rules that read what only a live run knows. `--fail-fast` acts on what they call certain."""

from dataclasses import replace

import numpy as np
import pytest
from support.observations import PEAK, certain, codes, cosine, logged, said, scripted

import lrkit
from lrkit.logs.diagnose import diagnose
from lrkit.logs.observation import Observation


def over(steps, warmup=0):
    return lambda t: cosine(t, steps, warmup)


def noam(t):
    return 512**-0.5 * np.minimum((t + 1) ** -0.5, (t + 1) * 100**-1.5)


def swinging(steps):
    return lambda t: PEAK * (1 + np.cos(np.pi * t / steps)) / 2


COSINE_CLASS = {"rises_past_end": True}
IDLE = {"calls": 0, "steps": 0, "moves": []}
SKIPS = {"moves": [(u, u + min(u // 5, 4)) for u in range(1, 41)], "steps": 44} | COSINE_CLASS

# What is certain after 40 updates.
EARLY = {
    "stepped for each micro-batch": (["too-fast"], over(400), {"pace": 4, "steps": 400}),
    "sized in micro-batches": ([], over(1600), {"pace": 4, "steps": 400}),
    "perhaps sized in micro-batches": ([], over(1600), {"pace": 4}),
    "stepped per epoch": (["per-epoch"], over(400), {"pace": 1 / 8, "steps": 400}),
    "sized in epochs": ([], over(50), {"pace": 1 / 8, "steps": 400}),
    "as many epochs as updates so far": ([], over(40), {"pace": 1 / 8}),
    "in its last epoch": ([], over(3), {"pace": 1 / 14, "steps": 42}),
    "2,000 epochs": ([], over(2000), {"pace": 1 / 8}),
    "too long": (["too-slow"], over(520), {"steps": 400}),
    "a little too long": ([], over(480), {"steps": 400}),
    "past its end": (["rebound"], swinging(300), {"steps": 400, "scheduler": COSINE_CLASS}),
    "with early skips": ([], swinging(400), {"steps": 400, "scheduler": SKIPS}),
    "a long warmup": (["endless-warmup"], lambda t: PEAK * np.minimum(t / 2500, 1), {"steps": 400}),
    "rates for factors": (["wrong-peak"], lambda t: cosine(t) / 1000, {}),
    "the tail of a curve": ([], lambda t: cosine(t + 330), {}),
    "a warmup in long stairs": ([], lambda t: PEAK * (1 + t // 1100) / 20, {}),
    "Noam's formula": ([], noam, {"base_rates": [1.0]}),
    "a peak of its own": ([], lambda t: cosine(t) / 10, {"scheduler": {"own_peak": PEAK / 10}}),
    "still warming up": ([], over(2900, 1000), {}),
    "a pause before the warmup": ([], lambda t: cosine(np.maximum(t - 100, 0)), {}),
    "never stepped": (["stuck"], over(400), {"pace": 0, "steps": 400, "scheduler": IDLE}),
    "due at the epoch's end": ([], over(10), {"pace": 0, "steps": 400, "scheduler": IDLE}),
    "a warmup by epochs from 0": ([], over(10, 3), {"pace": 0, "steps": 400, "scheduler": IDLE}),
    "a resume at the old end": (["at-zero"], lambda t: 1e-12 + 0 * t, {"start": 200}),
}


@pytest.mark.parametrize("name", EARLY)
def test_what_is_certain_early(name):
    expected, curve, facts = EARLY[name]
    assert certain(scripted(curve, 40, **facts))[:1] == expected


def test_the_length_that_is_advised_counts_the_step_that_is_due():
    due = {"steps": 39, "calls": 39}
    assert "length of 150." in said(scripted(over(600), 40, steps=150, scheduler=due))
    assert "T_max=500" in said(scripted(swinging(99), 40, steps=500, scheduler=due | COSINE_CLASS))


def test_a_metric_for_a_position_gives_no_pace():
    def given(*losses, back):
        moves = list(zip((20, 40, 60), losses, strict=True))
        told = {"moves": moves, "steps": losses[-1], "backward_calls": back}
        return certain(scripted(over(10), 64, 1 / 20, 200, told))

    assert (given(0.5, 0.6, 0.9, back=0), given(0.8, 0.3, 0.4, back=1)) == ([], ["stuck"])


def test_a_hold_at_a_useful_rate_is_only_a_note():
    held = scripted(lambda t: PEAK * np.maximum(1 - 0.9 * t / 40, 0.1), steps=400)
    assert codes(held) == [] and "10% of its peak" in said(held)


def test_a_crash_is_foreseen_only_within_the_run():
    future = [(t, [PEAK * (1 - t / 301)]) for t in range(301)]
    facts = {"future_rates": future, "future_error": "ValueError"}
    assert "crashes" in certain(scripted(over(300), 40, steps=301, scheduler=facts))
    assert "crashes" not in certain(scripted(over(300), 40, steps=300, scheduler=facts))


@pytest.mark.parametrize(
    ("loaded", "used", "expected"),
    [(5 * PEAK, 5 * PEAK, ["wrong-peak"]), (PEAK, PEAK, []), (5 * PEAK, PEAK, [])],
)
def test_a_checkpoint_must_not_override_an_edited_rate(loaded, used, expected):
    load = {"rates_before_load": [PEAK], "rates_after_load": [loaded], "base_rates": [used]}
    assert codes(scripted(lambda t: cosine(t) * used / PEAK, **load)) == expected


def test_a_script_may_set_a_lower_peak_but_no_factor_that_compounds():
    def by_hand(rate):
        scheduler = {"is_contradicted": True}
        return scripted(over(400), 30, rate=rate, scheduler=scheduler, overwrites=(0, 8, 9))

    compounding = by_hand(lambda t: PEAK * np.cumprod(np.minimum((t + 1) / 10, 1)))
    assert "wrong-peak" in certain(compounding)
    lower = by_hand(lambda t: cosine(t) / 10)
    assert codes(lower) == ["overwritten"] and "never gets above" in said(lower)


def test_a_scheduler_that_was_moved_must_set_its_rate():
    def from_epoch_12(first):
        return lambda t: np.where(t, cosine(t + 12, 20, 0, PEAK / 10), first)

    facts = {"updates": 8, "pace": 1 / 2, "scheduler": {"start": 12}}
    assert codes(scripted(from_epoch_12(PEAK), **facts)) == ["first-rate"]
    assert codes(scripted(from_epoch_12(cosine(12, 20, 0, PEAK / 10)), **facts)) == []


@pytest.mark.parametrize(
    ("mode", "metrics", "is_noted"),
    [
        ("min", np.linspace(0.3, 0.9, 20), True),
        ("max", np.linspace(2, 1, 20), True),
        ("min", np.abs(np.arange(20.0) - 2), False),  # it overfits after the third epoch
        ("min", np.ones(20), False),
    ],
)
def test_a_metric_that_only_goes_the_wrong_way_is_a_note(mode, metrics, is_noted):
    rule = {"metric_mode": mode, "metrics": list(enumerate(metrics)), "future_rates": []}
    observation = scripted(lambda t: PEAK / 2 ** (t // 4), pace=1 / 20, scheduler=rule)
    assert certain(observation) == codes(observation) == []
    assert any("pass mode=" in note for note in diagnose(observation).notes) == is_noted


def test_advice_fits_what_is_known():
    def vanishing(pace):
        return said(scripted(lambda t: PEAK * 0.1 ** np.minimum(t, 99), pace=pace))

    assert "once an epoch" in vanishing(1) and "once an epoch" not in vanishing(1 / 10)
    meant = lrkit.cosine(peak=PEAK, warmup=20)
    slow = logged(over(1600, 20), meant=meant, steps=400)
    assert "batches_per_update" in said(slow)
    assert "batches_per_update" not in said(replace(slow, live=scripted(cosine).live))


def test_counts_come_before_the_schedule_and_one_cause_is_reported():
    fast = scripted(cosine, pace=4, steps=400)
    intended = logged(cosine, meant=lrkit.cosine(peak=PEAK / 8, warmup=20), steps=400).intended
    diagnosis = diagnose(replace(fast, intended=intended))
    assert [each.code for each in diagnosis.findings] == ["too-fast", "wrong-peak"]
    assert "LambdaLR is stepped 4 times" in diagnosis.findings[0].evidence


def test_a_record_and_a_config_speak_with_no_rates():
    observation = Observation({}, recorded_faults=["It cut."], ignored_settings=["No warmup."])
    assert (codes(observation), certain(observation)) == (
        ["noted-in-run", "no-effect"],
        ["noted-in-run"],
    )
