"""`choose_peak`, on sweeps whose best peak and loss follow from a formula."""

import math
import random
import runpy
from pathlib import Path

import pytest
from pytest import approx

from lrkit import ScheduleError
from lrkit.forecast import choose_peak

PEAKS = (5e-4, 1e-3, 2e-3, 4e-3, 8e-3)


def best_peak(steps):
    return 2.4e-3 * (steps / 1000) ** -0.15


def loss_at(peak, steps):
    return 3 + 8 * steps**-0.4 + 0.02 * math.log(peak / best_peak(steps)) ** 2


def sweep(peaks=PEAKS, lengths=(1000, 2000)):
    return [(peak, steps, loss_at(peak, steps)) for peak in peaks for steps in lengths]


@pytest.mark.parametrize("lengths", [(5000, 10_000), (500, 1000, 12_000)])
def test_follows_the_best_peak_and_loss_to_a_longer_run(lengths):
    choice = choose_peak(sweep(lengths=lengths), "20k")
    assert choice.peak == approx(best_peak(20_000))
    assert choice.loss == approx(3 + 8 * 20_000**-0.4)
    assert choice.peak_range[0] < choice.peak < choice.peak_range[1]
    assert (choice.notes, choice.run_to_add, choice.steps) == ((), None, 20_000)


def test_the_error_and_the_range_grow_with_the_length():
    near, far = (choose_peak(sweep(), steps) for steps in (4000, 40_000))
    assert 0.01 < near.error < far.error < 0.1
    assert near.peak_range[1] / near.peak == approx(math.exp(math.hypot(0.5, 0.4 * math.log(2))))
    assert far.peak_range[1] / far.peak > near.peak_range[1] / near.peak


def test_a_sweeps_own_trend_moves_the_usual_one_only_part_of_the_way():
    runs = sweep(lengths=(5000, 10_000))
    flat = [(p, n, 3 + 8 * n**-0.4 + math.log(p / 2e-3) ** 2 / 50) for p, n, _ in runs]
    exponent = -0.15 * 1.5 / (1.5 + math.log(2) ** 2 / 2)
    assert choose_peak(flat, 100_000).peak == approx(2e-3 * 10**exponent)


@pytest.mark.parametrize(
    "runs",
    [
        sweep(lengths=(3000, 6000)),
        sweep(lengths=[10_000]),
        [(p, n, loss + n / 1000) for p, n, loss in sweep(lengths=(5000, 10_000))],
    ],
    ids=["short", "one length", "overfitting"],
)
def test_keeps_the_best_runs_peak_where_the_trend_cannot_be_followed(runs):
    assert choose_peak(runs, "1M").peak == 2e-3


def test_order_repeats_rounded_values_and_the_unit_of_the_loss_make_no_difference():
    runs = [(p, n, 100 * (loss + off)) for p, n, loss in sweep() for off in (-0.01, 0.01)]
    runs[0] = (runs[0][0] * 1.001, runs[0][1] - 1, runs[0][2])
    random.Random(0).shuffle(runs)
    plain, other = choose_peak(sweep(), 8000), choose_peak(iter(runs), 8000)
    assert (other.peak, other.loss / 100) == approx((plain.peak, plain.loss), rel=1e-3)


@pytest.mark.parametrize("loss", [math.nan, math.inf, -math.inf, None, 7.8])
def test_never_advises_above_the_last_peak_that_trained(loss):
    runs = [(1e-3, 1000, 3.5), (2e-3, 1000, 3.4), (4e-3, 1000, loss)]
    assert choose_peak(runs, 1000).peak == choose_peak(runs, 100).peak == 2e-3
    assert "0.004, diverged" in choose_peak(runs, 1000).notes[0]


@pytest.mark.parametrize(
    ("peaks", "side", "add"),
    [(PEAKS[:3], "highest", 4e-3), ((4e-3, 8e-3, 16e-3), "lowest", 2e-3), (PEAKS[:2], "", 2e-3)],
)
def test_names_the_run_to_add_at_an_edge(peaks, side, add):
    choice = choose_peak(sweep(peaks), 8000)
    assert (choice.run_to_add, choice.peak_range) == ((add, 2000), None)
    assert side in choice.notes[0]
    assert f"2,000 steps at a peak of {add}" in choice.notes[0]


def test_uneven_peaks_do_not_promise_a_loss_far_below_any_run():
    runs = [(p, n, loss - n / 1e4) for n in (1000, 2000) for p, loss in
            [(1e-5, 3.01), (1e-3, 3.0), (1.05e-3, 3.1)]]  # fmt: skip
    assert choose_peak(runs, 2001).loss == approx(2.8 - 0.1 / 2, abs=1e-3)


@pytest.mark.parametrize(
    ("runs", "steps", "reason"),
    [
        (sweep(lengths=[1000]), 8000, "one length"),
        (sweep(), 2000, "already has runs of 2,000"),
        ([(p, n, loss + n / 1000) for p, n, loss in sweep()], 8000, "overfitting"),
        ([(p, n, loss - 3.2) for p, n, loss in sweep()], 8000, "more than 15%"),
    ],
)
def test_says_why_it_gives_no_loss(runs, steps, reason):
    choice = choose_peak(runs, steps)
    assert (choice.loss, choice.error) == (None, None)
    assert reason in choice.notes[-1]
    assert choice.peak == 2e-3


@pytest.mark.parametrize(
    ("extra", "note"),
    [([(1e-3, 9000, 3.2)], "fewer than 3 peaks"), ([(p, 9000, None) for p in PEAKS], "diverged")],
)
def test_lengths_that_show_no_optimum_are_left_out(extra, note):
    choice = choose_peak(sweep(lengths=(5000, 10_000)) + extra, 20_000)
    assert choice.peak == approx(best_peak(20_000))
    assert note in choice.notes[0]


@pytest.mark.parametrize(
    ("runs", "steps", "message"),
    [
        ([], 10, "different peaks"),
        (sweep([1e-3]), 10, "different peaks"),
        ([(1e-3, 10, None), (1e-2, 10, math.nan)], 10, "well below 0.001"),
        ([(1e-3, 10)], 10, r"runs\[0\] is \(0.001, 10\)"),
        ([(1e-3, 10, "low")], 10, "three numbers"),
        ([(1000, 1e-3, 3.0)], 10, "at least 1 step"),
        ([(0, 10, 3.0)], 10, "a peak above 0"),
        (sweep(), 0, "steps=0"),
        ([(1e-3, 10, 3.0)] * 100_001, 10, "more than 100,000"),
    ],
)
def test_bad_input(runs, steps, message):
    with pytest.raises(ScheduleError, match=message):
        choose_peak(runs, steps)


@pytest.mark.parametrize(
    ("table", "most_excess"), [("optimizers-130m.csv", -0.001), ("vision-constant.csv", 0.0005)]
)
def test_on_public_sweeps_advice_does_not_lose_to_keeping_the_peak(shared, table, most_excess):
    bench = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "choose_peak.py"))
    found = bench["score"](bench["read"](shared / "data" / "peak-sweeps" / table))
    assert found[bench["ADVISED"]] - found[bench["KEPT"]] <= most_excess
    if table.startswith("optimizers"):
        assert found["loss error"] <= 0.025
