import runpy
from pathlib import Path

import numpy as np
import pytest
from forecasting.truth import cool, drop, flat, loss_of, rates, restarts, run

from lrkit import ScheduleError, ScheduleWarning
from lrkit.forecast import Run, fit

LONG = run(cool, 10_000, every=1000)


def miss(model, truth=LONG):
    return np.abs(model.predict(truth.lr, truth.steps) - truth.loss).max()


@pytest.mark.parametrize("shape", [flat, drop, cool, restarts])
def test_forecasts_a_longer_run_of_another_shape(model, shape):
    assert miss(model, run(shape, 10_000, every=500)) < 0.002


def test_two_runs_are_enough(runs):
    assert miss(fit(runs[:2])) < 0.004


@pytest.mark.parametrize(
    "options",
    [{"warmup": 0}, {"warmup": 1000}, {"peak": 0.1}, {"peak": 1e-5}, {"every": 400}],
    ids=str,
)
def test_other_warmups_peaks_and_intervals(options):
    model = fit(run(shape, **options) for shape in (flat, drop, cool))
    assert miss(model, run(cool, 10_000, **{**options, "every": 2000})) < 0.008


@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_the_unit_of_the_loss_makes_no_difference(runs, model, unit):
    scaled = fit([Run(r.lr, r.steps, r.loss * unit) for r in runs])
    for method in ("predict", "error"):
        got, expected = (getattr(m, method)(LONG.lr, LONG.steps) for m in (scaled, model))
        assert got / unit == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("fault", [np.nan, np.inf, 0.0, 4.5, 1e30])
def test_spikes_and_nans_are_ignored(runs, fault):
    loss = runs[1].loss.copy()
    loss[[10, 30, 31, 32, 33, 61, -1]] = fault
    assert miss(fit([runs[0], Run(runs[1].lr, runs[1].steps, loss), runs[2]])) < 0.003


def test_a_noisy_training_loss_gives_a_wider_error_that_covers_the_truth(runs, model):
    steps, covered = np.arange(4000), []
    for seed in range(5):
        random = np.random.default_rng(seed)
        spike = np.where(steps > 2000, 2 * np.exp(-np.abs(steps - 2000) / 15), 0)
        noisy = fit(
            Run(r.lr, steps, np.interp(steps, r.steps, r.loss) + random.normal(spike, 0.15))
            for r in runs
        )
        error = noisy.error(LONG.lr, 10_000)
        assert model.error(LONG.lr, 10_000) < error < 0.12
        covered.append(abs(noisy.predict(LONG.lr, 10_000) - LONG.loss[-1]) < error)
    assert sum(covered) >= 4


def test_the_warmup_and_first_steps_are_left_out(runs):
    assert miss(fit(Run(r.lr, r.steps, r.loss + 3 * (r.steps < 400)) for r in runs)) < 0.002


def test_takes_lists_in_any_order(runs):
    assert miss(fit(Run(list(r.lr), list(r.steps[::-1]), list(r.loss[::-1])) for r in runs)) < 0.002


def test_refuses_runs_with_no_decay_and_names_one_to_add(runs):
    cut_short = Run(runs[1].lr, runs[1].steps[:50], runs[1].loss[:50])
    with pytest.raises(ScheduleError, match=r"multistep\(peak=0.001, warmup=200, .* 4000 steps"):
        fit([runs[0], cut_short])


def test_flags_a_single_run(runs):
    with pytest.warns(ScheduleWarning, match="One run"):
        fit(runs[1:2])


def test_a_run_at_another_peak_is_left_out(runs, model):
    with pytest.warns(ScheduleWarning, match=r"runs\[3\] peaks at 0.0005.*left out.*choose_peak"):
        assert fit([*runs, run(flat, peak=5e-4)]).law == model.law


@pytest.mark.parametrize("shapes", [[cool], [flat, cool]])
def test_a_sweep_of_peaks_is_sent_to_compare(shapes):
    with pytest.raises(ScheduleError, match=r"from 0.001 to 0.004.*lrkit compare"):
        fit(run(shape, 400, peak=peak) for peak in (1e-3, 2e-3, 4e-3) for shape in shapes)


def test_an_irregular_start_is_left_out_and_widens_the_error(runs, model):
    bumped = [Run(r.lr, r.steps, r.loss + np.maximum(1100 - r.steps, 0) ** 0.5 / 50) for r in runs]
    with pytest.warns(ScheduleWarning, match="fitted from step 1[26]00 on"):
        later = fit(bumped)
    assert miss(later, run(cool, 10_000, every=2000)) < 0.01
    assert later.error(LONG.lr, 10_000) > model.error(LONG.lr, 10_000)


def test_says_which_run_the_law_does_not_fit(runs):
    steps = runs[0].steps
    overfitted = Run(runs[0].lr, steps, runs[0].loss + np.maximum(steps - 2500, 0) / 4000, "big")
    with pytest.warns(ScheduleWarning, match="does not fit big"):
        assert len(fit([*runs, overfitted]).notes) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: 6 - r.loss, "does not fall"),
        (lambda r: np.full(100, 3.0), "does not fall"),
        (lambda r: 2.5 + 20 * r.steps**-0.45 - 50 * r.lr[r.steps - 1], "a lower rate"),
    ],
)
def test_flags_losses_that_go_the_wrong_way(runs, change, cause):
    with pytest.warns(ScheduleWarning) as caught:
        fit(Run(r.lr, r.steps, change(r)) for r in runs)
    assert cause in str(caught[-1].message)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Run([1, 1], [0, 1], [3]), "one loss for each step"),
        (lambda: Run([1, 1], [0, 128], [3, 2]), "steps holds 128.* every update"),
        (lambda: Run([1, 1], [0.5], [3]), "steps holds 0.5"),
        (lambda: Run([1, 1], [-1], [3]), "steps holds -1"),
        (lambda: Run([1, np.nan], [0], [3]), r"lr\[1\] is nan"),
        (lambda: Run([0, 0], [0], [3]), "0 at every update"),
        (lambda: Run(3e-4, [0], [3]), "one rate for each update"),
        (lambda: Run([1], [0], ["low"]), "loss must be an array of numbers"),
        (lambda: fit([]), "list of 1 to 100"),
        (lambda: fit(["log.csv"]), r"Run\(lr="),
        (lambda: fit([run(cool, every=1000)]), "4 usable losses"),
        (lambda: fit([LONG, Run([1e-3, 1e-3], [1], [None], "x.csv")]), "x.csv has no finite loss"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ScheduleError, match=message):
        make()


def test_a_drop_to_zero_stops_the_loss(model):
    lr = rates(5000, lambda x: x < 0.5)
    assert model.predict(lr, [2600, 4999]) == pytest.approx(loss_of(lr[:2500], [2499])[0], abs=1e-3)


@pytest.mark.parametrize(("size", "most"), [("25M", 0.0037), ("100M", 0.0030), ("400M", 0.0035)])
def test_the_published_split(shared, size, most):
    bench = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "forecast.py"))
    folder = shared / "data" / "loss-curves" / size
    seen, unseen = ([bench["read"](folder, n) for n in bench[split]] for split in ("FIT", "TEST"))
    assert bench["score"](fit(seen), unseen)[0] <= most


def test_flags_a_run_that_ends_in_nans(runs):
    diverged = Run(runs[0].lr, runs[0].steps, np.where(runs[0].steps > 3000, np.nan, runs[0].loss))
    with pytest.warns(ScheduleWarning, match="no finite loss after step 3000"):
        fit([diverged, *runs[1:]])
