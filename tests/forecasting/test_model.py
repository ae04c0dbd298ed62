import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from forecasting.truth import PEAK, cool, drop, flat, loss_of, rates, restarts
from hypothesis import given, settings
from hypothesis import strategies as st

from lrkit import ScheduleError, ScheduleWarning
from lrkit.forecast import Model

SAMPLE = Path(__file__).with_name("model-v1.json")  # holds the parameters of truth.loss_of
EXACT = Model.load(SAMPLE)


@settings(max_examples=40)
@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=8), st.booleans())
def test_merged_drops_stay_close_to_the_sum_over_every_drop(levels, sudden):
    knots = np.array([1, *levels])
    place = np.linspace(0, len(levels), 3000)
    lr = PEAK * (
        knots[place.round().astype(int)] if sudden else np.interp(place, range(len(knots)), knots)
    )
    steps = np.arange(300, 3000, 97)
    assert EXACT.predict(lr, steps) == pytest.approx(loss_of(lr, steps), abs=3e-4)


@pytest.mark.parametrize("shape", [drop, cool, restarts])
def test_every_step_agrees_with_the_sum_over_every_drop(shape):
    lr = rates(50_000, shape)
    steps = np.r_[5000:50_000:3001, 19_998:20_003, 29_998:30_010, 30_100, 49_999]
    assert EXACT.predict(lr)[steps] == pytest.approx(loss_of(lr, steps), abs=3e-4)


def test_a_step_sees_the_rates_up_to_and_including_its_own():
    lr = rates(1000, drop)
    same, lower = EXACT.predict(lr, [599, 600]) - EXACT.predict(rates(1000, flat), [599, 600])
    assert same == 0
    assert lower < -0.001


def test_the_last_update_may_be_labelled_with_the_length():
    last, labelled = EXACT.predict(rates(1000, cool), [999, 1000])
    assert last == labelled
    with pytest.raises(ScheduleError, match="steps holds 1001"):
        EXACT.predict(rates(1000, cool), [1001])


@pytest.mark.parametrize("steps", [500, [], [900, 500, 900], [[500], [600]], range(0, 1000, 100)])
def test_the_result_has_the_shape_of_the_steps(steps):
    lr = rates(1000, cool)
    expected = EXACT.predict(lr)[np.array(steps, dtype=int)]
    assert np.shape(EXACT.predict(lr, steps)) == expected.shape
    np.testing.assert_allclose(EXACT.predict(lr, steps), expected)


def test_another_peak_is_flagged_and_has_no_error_estimate(model):
    lr = rates(4000, cool, peak=2e-3)
    with pytest.warns(ScheduleWarning, match="peak is 0.002.*fitted.* 0.001"):
        model.predict(lr, [4000])
    assert model.error(lr, 4000) == np.inf


def test_the_error_is_unknown_at_first_and_grows_with_the_length(model):
    errors = model.error(rates(40_000, flat), [100, 399, 4000, 12_000, 40_000])
    assert np.isinf(errors[:2]).all()
    assert 0.002 < errors[2] < errors[3] < errors[4] < 0.12


def test_the_error_grows_by_the_fitted_runs_scatter_for_each_factor_of_e():
    rough = replace(EXACT, scatter=1.0, variants=(), longest=1000)
    errors = rough.error(rates(8000, flat), [1000, 2718, 7389])
    assert errors == pytest.approx(1.645 * np.hypot(1.5, [0, 7, 14]), rel=1e-3)


def test_short_runs_leave_a_share_of_the_loss_in_doubt_however_well_they_fit():
    level = EXACT.law._replace(floor=2, scale=1e-6)
    exact = replace(EXACT, law=level, scatter=1e-9, variants=(), longest=1000)
    assert exact.error(rates(3000, flat), 2718) == pytest.approx(1.645 * 0.015 * 2, rel=1e-3)


def test_no_interval_is_given_far_beyond_the_fitted_length(model):
    with pytest.warns(ScheduleWarning, match="25 times as long.* at least 8,335 steps"):
        near, far = model.error(rates(100_000, flat), [40_000, 100_000])
    assert near < far == np.inf


def test_no_interval_is_given_if_the_loss_does_not_fall(model):
    backwards = replace(model, law=model.law._replace(scale=-1))
    with pytest.warns(ScheduleWarning, match="No interval .* does not fall"):
        assert backwards.error(rates(4000, cool), 4000) == np.inf


def test_a_million_steps_fit_in_memory(model):
    lr = rates(1_000_000, restarts)
    tracemalloc.start()
    loss = model.predict(lr)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(loss).all()
    assert most < 300e6


def test_saves_as_small_json(model, tmp_path):
    model.save(tmp_path / "law.json")
    assert Model.load(tmp_path / "law.json") == model
    assert (tmp_path / "law.json").stat().st_size < 3000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "format is 2"),
        ('{"type": "cosine"}', "lacks 'format'"),
        ("step,lr,loss", "no forecast model"),
        pytest.param("[" * 100_000, "no forecast model", id="nested"),
        (json.dumps({**json.loads(SAMPLE.read_text()), "peak": 0}), "out of range"),
        (json.dumps({**json.loads(SAMPLE.read_text()), "variants": [[1]]}), "no forecast model"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "law.json").write_text(text)
    with pytest.raises(ScheduleError, match=message):
        Model.load(tmp_path / "law.json")
