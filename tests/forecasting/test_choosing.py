from dataclasses import replace

import numpy as np
import pytest
from forecasting.truth import PEAK, WARMUP, loss_of

import lrkit
from lrkit import ScheduleError
from lrkit.forecast import Run, cool_down, rank, search

COSINE = lrkit.cosine(warmup=WARMUP, end="10%")


def truth(rates):
    return loss_of(np.maximum(rates, 1e-12), [len(rates)])[0]


def test_ranks_as_the_true_losses_do(model):
    candidates = [lrkit.constant(warmup=WARMUP), COSINE, lrkit.wsd(warmup=WARMUP)]
    losses = {each: truth(each.over(10_000, peak=PEAK).values()) for each in candidates}
    rows = rank(model, candidates, "10k")
    assert [row.schedule for row in rows] == sorted(losses, key=losses.get)
    assert [row.rank for row in rows] == [1, 2, 3]
    assert [row.loss for row in rows] == pytest.approx(sorted(losses.values()), abs=0.002)
    assert not any(row.notes for row in rows)


def test_close_forecasts_tie(model):
    named = {d: lrkit.wsd(warmup=WARMUP, decay=d) for d in ("20%", "22%")}
    rows = rank(model, {"flat": lrkit.constant(warmup=WARMUP)} | named, 8000)
    assert [row.rank for row in rows] == [1, 1, 3]
    assert rows[2].name == "flat"


def test_another_peak_is_never_ranked(model):
    rows = rank(model, [lrkit.cosine(peak=3e-3, warmup=WARMUP), COSINE], 8000)
    assert [(row.rank, np.isfinite(row.error)) for row in rows] == [(1, True), (None, False)]
    assert "cannot compare peaks" in rows[1].notes[0]


@pytest.mark.parametrize(
    ("schedule", "steps", "note", "place"),
    [
        (lrkit.cosine(), 8000, "warmup is 0 steps, and that of the fitted runs 200", 1),
        (COSINE, 40_000, "10.0 times as long", 1),
        (COSINE, 80_000, "No interval is given for a run 20 times as long", 1),
        (COSINE, 300, "first steps", None),
    ],
)
def test_flags_what_the_runs_do_not_show(model, schedule, steps, note, place):
    [row] = rank(model, [schedule], steps)
    assert row.rank == place
    assert len(row.notes) == 1
    assert note in row.notes[0]


def test_the_search_finds_the_best_and_keeps_the_peak_and_warmup(model):
    rows = search(model, 12_000)
    assert {row.schedule.to_dict()["peak"] for row in rows} == {PEAK}
    assert {row.schedule.to_dict()["warmup"] for row in rows} == {WARMUP}
    rivals = [
        lrkit.wsd(peak=PEAK, warmup=WARMUP, decay=decay, decay_shape=shape, end=end)
        for decay in (0.07, 0.12, 0.25, 0.45, 0.9)
        for shape in ("linear", "1-sqrt")
        for end in (0, "5%")
    ]
    assert truth(rows[0].rates) < min(truth(each.over(12_000).values()) for each in rivals) + 0.001


def test_cools_down_from_the_last_logged_loss(model, runs):
    so_far = Run(runs[0].lr, runs[0].steps[:50], runs[0].loss[:50])
    rows = {row.schedule: row for row in cool_down(model, so_far, 500)}
    expected = np.append(runs[0].lr[:2001], PEAK * (1 - np.arange(500) / 500))
    linear = rows[lrkit.ramp(500, start=PEAK, end=0)]
    assert linear.rates == pytest.approx(expected)
    assert linear.loss == pytest.approx(truth(expected), abs=0.002)
    assert rows[lrkit.hold(500, level=PEAK)].rank == 4


def test_holding_comes_last_in_a_tie_and_first_only_if_it_clearly_wins(model, runs):
    held = lrkit.hold(500, level=PEAK)
    # Under a law in which a decay is worth nothing, holding gives the lowest loss.
    no_gain = replace(model, law=model.law._replace(gain=1e-6), variants=())
    unsure = cool_down(replace(no_gain, scatter=0.05), runs[0], 500)
    assert [row.rank for row in unsure] == [1, 1, 1, 1]
    assert unsure[-1].schedule == held == min(unsure, key=lambda row: row.loss).schedule
    sure = cool_down(replace(no_gain, scatter=1e-4), runs[0], 500)
    assert [row.schedule for row in sure if row.rank == 1] == [held]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, runs: rank(model, [], 1000), "0 candidates"),
        (lambda model, runs: rank(model, [COSINE], "1B"), "up to 10,000,000"),
        (lambda model, runs: search(model, 300), "more than 400"),
        (lambda model, runs: cool_down(model, runs[2], 100), "cooled down already"),
        (lambda model, runs: model.predict(COSINE, [5]), r"\.over\(steps"),
    ],
)
def test_bad_input(model, runs, call, message):
    with pytest.raises(ScheduleError, match=message):
        call(model, runs)
