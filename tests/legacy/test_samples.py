"""What each release pickled opens, and goes on with the right values. See `make_samples.py`."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from compat import cases
from pytest import approx

import lrkit
from lrkit import forecast, logs

VERSIONS = sorted(Path(__file__).parent.glob("version-*"))


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def samples(request):
    return request.param


@pytest.fixture(params=["as stored", "pickled again"])
def opened(request, samples):
    def open_sample(name):
        value = pickle.loads((samples / f"{name}.pickle").read_bytes())
        return value if request.param == "as stored" else pickle.loads(pickle.dumps(value))

    return open_sample


def share(t):
    """Of the peak, under the samples' linear(warmup=10) over 100 steps."""
    return min(t / 10, (100 - t) / 90)


def train(scheduler, updates):
    for _ in range(updates):
        scheduler.optimizer.step()
        scheduler.step()
    return cases.rates(scheduler)


def test_schedules(opened):
    assert opened("schedule") == lrkit.cosine(peak=0.1, warmup="10%", end="10%")
    assert opened("schedule-ported").over(100)(55) == approx(0.1 * share(55))
    assert opened("plateau") == lrkit.Plateau(patience=3)


def test_curves(opened):
    curve = opened("curve")
    assert curve == lrkit.linear(warmup=10).over(100, peak=0.1)
    assert curve.values() == approx([0.1 * share(t) for t in range(100)])
    assert [phase[1:] for phase in curve.phases] == [(0, 10), (10, 100)]
    for curve, values in opened("curves-with-values"):
        assert curve.values() == approx(values)
        assert curve.phases[0].start == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("scheduler", [0.1 * share(55), 0.01 * share(55)]),
        ("scheduler-resumed", [0.1 * share(55), 0.01 * share(55)]),
        ("scheduler-plateau", [0.1 * 0.1 * share(55)]),
        ("scheduler-tensor", [0.125 * share(55)]),
        ("scheduler-groups", [0.1 * share(55), 0.01]),
        ("adapter-lightning", [0.1 * share(55)]),
    ],
)
def test_a_scheduler_goes_on(opened, name, expected):
    scheduler = opened(name)
    assert isinstance(scheduler, lrkit.Scheduler) and scheduler.position == 30
    assert train(scheduler, 25) == approx(expected)


def test_accelerates_scheduler_goes_on(opened):
    from accelerate import Accelerator

    Accelerator(cpu=True)  # its optimizer needs one in the process
    assert train(opened("adapter-accelerate"), 25) == approx([0.1 * share(55)])


def test_a_tensor_rate_stays_the_groups_tensor(opened):
    scheduler = opened("scheduler-tensor")
    rate = scheduler.optimizer.param_groups[0]["lr"]
    train(scheduler, 25)
    assert torch.is_tensor(rate) and scheduler.optimizer.param_groups[0]["lr"] is rate


def test_other_values_go_on(opened):
    scheduler, owner = opened("scheduler-driven")
    train(scheduler, 25)
    assert owner.temperature == approx(2.0 * 0.45)
    assert scheduler.optimizer.param_groups[0]["weight_decay"] == approx(0.5 * 0.45)


def test_tokens_go_on(opened):
    scheduler = opened("scheduler-tokens")
    scheduler.step(tokens=2500)
    assert scheduler.get_last_lr() == approx([0.05])


def test_an_optimizer_that_holds_its_scheduler(opened):
    optimizer = opened("optimizer-in-a-cycle")
    assert train(optimizer.param_groups[0]["scheduler"], 25) == approx([0.1 * share(55)])


@pytest.mark.parametrize("name", cases.CASES)
def test_a_recipe_goes_on(opened, name):
    scheduler = cases.stepped(opened(f"recipe-{name}"), 3)
    assert cases.rates(scheduler) == cases.close(cases.CASES[name].expected(7))


def test_results_of_logs(opened):
    rates = [0.1 * (1 + math.cos(math.pi * t / 100)) / 2 for t in range(100)]
    log, report, found = opened("log"), opened("report"), opened("identified")
    assert isinstance(log, logs.Log) and log.rates == approx(rates)
    assert logs.check(log, lrkit.cosine(peak=0.1), 100).ok
    assert logs.identify(log).schedule.to_dict()["type"] == "cosine"
    assert isinstance(report, logs.Report) and not report.ok
    assert report.to_dict()["findings"][0]["code"] == "wrong-peak" and repr(report)
    assert isinstance(found, logs.Identified) and found.to_dict()["schedule"]["type"] == "cosine"
    # Version 1 answered with a warmup of one update, and so is one update late.
    assert found.schedule.over(found.steps).values()[-100:] == approx(rates)


def test_forecasts(opened):
    stored = forecast.Model.load(Path(__file__).parents[1] / "forecasting/model-v1.json")
    model, (row,) = opened("model"), opened("forecasts")
    assert model.law == stored.law and model.peak == stored.peak
    assert model.predict(row.rates)[-1] == approx(row.loss)
    assert model.error(row.rates)[-1] == stored.error(row.rates)[-1]
    assert opened("forecast-run").loss == approx(np.linspace(5, 4, 100))


def test_a_range_test(opened):
    result = opened("range-test")
    assert isinstance(result, lrkit.RangeTest) and result.suggestion == 0.01
