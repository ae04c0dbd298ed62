"""What the adapters and `watch` of each release stored opens, and resumes whole."""

import pickle
import shutil
from pathlib import Path

import pytest
import torch
from legacy import runs
from pytest import approx

import lrkit
from lrkit import logs


# Version 1 stored nothing of an adapter's.
@pytest.fixture(params=["version-2", "version-3"])
def samples(request):
    return Path(__file__).parent / request.param


def line(start, stop):
    """The rates from update `start` on, of a linear decay over `stop` updates."""
    return [runs.PEAK * (1 - t / stop) for t in range(start, stop)]


def share(t):
    """Of the peak, under the samples' linear(warmup=10) over 100 steps."""
    return min(t / 10, (100 - t) / 90)


COOLED = [[0.075 * (12 - t) / 8 for t in range(6, 12)]]
EXPECTED = {
    "lightning_plateau": [[(0.05 if t < 16 else 0.025) * (22 - t) / 18 for t in range(12, 22)]],
    "lightning_gan": [line(24, 40), line(7, 15)],
    "lightning_drive": [line(6, 12)],
    "lightning_cooled": COOLED,
    "accelerate_cooled": COOLED,
    "transformers_whole": COOLED,
    "transformers_only_model": COOLED,
    "accelerate_gan": [line(59, 84), line(45, 70)],
}
# Since version 3 the rest of a curve is spread, here when each optimizer had seen one whole epoch.
SPREAD = {
    "accelerate_gan": [
        [runs.PEAK * (planned - at) / planned * left / (real - at) for left in range(25, 0, -1)]
        for at, planned, real in ((14, 60, 84), (28, 54, 70))
    ]
}


@pytest.mark.parametrize("run", runs.RUNS, ids=lambda run: run.__name__)
def test_a_checkpoint_resumes(run, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(samples / run.__name__, "saved")
    expected = (EXPECTED if samples.name == "version-2" else EXPECTED | SPREAD)[run.__name__]
    assert list(run("saved", resume=True)) == [approx(each) for each in expected]


def test_the_trainers_arguments_say_that_a_schedule_replaced_theirs(samples):
    path = samples / "transformers_whole/checkpoint-6/training_args.bin"
    assert torch.load(path, weights_only=False).lrkit_attached


def test_a_run_record_gives_the_whole_curve(samples):
    curve = lrkit.load(samples / "transformers_whole/lrkit.json").over(12)
    assert curve.values() == approx(line(0, 16)[:4] + [0.075, 0.075 * 7 / 8] + COOLED[0])
    assert logs.check(samples / "checked").meant.schedule == lrkit.linear(peak=0.1, warmup=10)


def test_a_rate_log(samples):
    log = logs.read(samples / "rates.jsonl")
    assert log.rates == approx([0.1 * share(t) for t in range(30)])
    assert log.other_rates[0].values == approx([0.01 * share(t) for t in range(30)])


@pytest.fixture(params=["as stored", "pickled again"])
def opened(request, samples):
    def open_sample(name):
        value = pickle.loads((samples / f"{name}.pickle").read_bytes())
        return value if request.param == "as stored" else pickle.loads(pickle.dumps(value))

    return open_sample


def test_the_scheduler_of_a_trainer_goes_on(opened):
    scheduler = opened("adapter-transformers")
    for _ in range(25):
        scheduler.optimizer.step()
        scheduler.step()
    assert scheduler.get_last_lr() == approx([0.1 * share(55)])


def test_the_parts_of_a_report(opened):
    meant, alternative = opened("meant"), opened("alternative")
    assert isinstance(meant, logs.Meant) and meant.schedule == lrkit.linear(peak=0.1, warmup=10)
    assert (meant.to_dict()["steps"], meant.source, meant.tool) == (100, "lrkit.json", "lrkit")
    assert isinstance(alternative, logs.Alternative)
    assert (alternative.code, alternative.to_dict()["factor"]) == ("too-fast", 2.0)


def test_the_parts_of_a_log(opened):
    (series,) = opened("log-with-groups").other_rates
    assert series.since(10).values == approx([0.01 * share(t) for t in range(10, 30)])
    (gap,) = opened("log-with-a-pause").text_gaps
    assert (gap.step, gap.path.name) == (50, "train.log")
