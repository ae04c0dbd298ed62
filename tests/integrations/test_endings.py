"""Runs that a deadline or a change of course ends, in every trainer."""

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from pytest import approx
from support import with_accelerate, with_lightning, with_transformers
from support.toy import PEAK, Stream, at_each_batch, line, ramp, rows, warnings_of_lrkit
from support.with_lightning import loader, saver
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import lrkit
from lrkit.cli import app

LINEAR, CONSTANT = lrkit.linear(), lrkit.constant()
ENDLESS = 10**6


class Clock:
    """Seconds that pass only in a batch: one each."""

    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    monotonic = __call__

    def tick(self, *_):
        self.now += 1


def in_lightning(folder, schedule, each_batch, limit=ENDLESS, resume=False, **options):
    model = with_lightning.module(schedule, **options)
    at_each_batch(model.toy, lambda: each_batch(model.lr_schedulers()))
    fitted = with_lightning.trainer(max_steps=limit, default_root_dir=folder)
    fitted.fit(model, loader(64), ckpt_path=next(folder.rglob("*.ckpt")) if resume else None)
    saved = [torch.load(path)["global_step"] for path in folder.rglob("*.ckpt")]
    return model.used, saved


def in_transformers(folder, schedule, each_batch, limit=ENDLESS, resume=False, **options):
    made = with_transformers.trainer(folder, max_steps=limit)
    at_each_batch(made.model, lambda: each_batch(made.lr_scheduler))
    checkpoint = next(folder.glob("checkpoint-*")) if resume else None
    used = with_transformers.trained(made, schedule, checkpoint, **options)
    return used, [int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*")]


def in_accelerate(folder, schedule, each_batch, limit=ENDLESS, **options):
    accelerator, model, *_, used = parts = with_accelerate.prepared(rows(min(limit, 500)))
    scheduler = with_accelerate.scheduled(parts, schedule, epochs=1, **options)
    at_each_batch(model, lambda: each_batch(scheduler))
    for _ in with_accelerate.updates(*parts[:4], scheduler):
        if accelerator.check_trigger():
            assert scheduler.finished
            return used, [len(used)]  # the loop, and so the saving, is the user's
    return used, []


every_trainer = pytest.mark.parametrize("run", [in_lightning, in_transformers, in_accelerate])


def assert_linear_in_time(used, seconds):
    assert 0.97 * seconds <= len(used) <= seconds
    assert used == approx(line(seconds)[: len(used)], abs=0.03 * PEAK)


@every_trainer
def test_a_duration_ends_the_run_on_the_curves_end_and_saves(tmp_path, run):
    clock = Clock()
    used, saved = run(tmp_path, LINEAR, clock.tick, duration="100 s", timer=clock)
    assert_linear_in_time(used, 100)
    assert saved == [len(used)]


@every_trainer
def test_a_limit_that_comes_before_the_duration_is_reported(tmp_path, run):
    clock = Clock()
    with warnings_of_lrkit() as said:
        run(tmp_path, LINEAR, clock.tick, limit=30, duration="100 s", timer=clock)
    assert len(said) == 1 and "will stop after 30 updates" in said[0]


@every_trainer
def test_a_cool_down_ends_the_run_and_saves(tmp_path, run):
    def cool(scheduler):
        if scheduler.position == 10:
            scheduler.cool_down(5, shape="linear")

    used, saved = run(tmp_path, CONSTANT, cool)
    assert used == approx([PEAK] * 10 + ramp(PEAK, 0, 5))
    assert saved == [15]


@every_trainer
def test_a_cool_down_that_outlasts_the_trainer_is_reported(tmp_path, run):
    with warnings_of_lrkit() as said:
        run(tmp_path, CONSTANT, lambda s: s.position == 10 and s.cool_down(50), limit=20)
    assert len(said) == 1 and "20 of its 60 updates" in said[0]


@every_trainer
def test_a_run_is_cooled_down_from_the_command_line(tmp_path, run):
    control = tmp_path / "control"

    def steer(scheduler):
        if scheduler.position == 10:
            words = ["steer", str(control), "--cool-down", "8", "--shape", "linear"]
            assert CliRunner().invoke(app, words).exit_code == 0

    used, saved = run(tmp_path, CONSTANT, steer, control=control)
    assert 18 <= len(used) <= 68
    assert used == approx([PEAK] * (len(used) - 8) + ramp(PEAK, 0, 8))
    assert saved == [len(used)]


@pytest.mark.parametrize("run", [in_lightning, in_transformers])
def test_a_finished_run_trains_no_more_when_it_is_requeued(tmp_path, run):
    clock = Clock()
    options = {"duration": "20 s", "timer": clock}
    _, saved = run(tmp_path, LINEAR, clock.tick, **options)
    assert run(tmp_path, LINEAR, clock.tick, resume=True, **options) == ([], saved)


def test_a_run_that_has_reached_max_steps_makes_no_further_update(tmp_path):
    for checkpoint, expected in (None, line(6)), (tmp_path / "checkpoint-6", []):
        made = with_transformers.trainer(tmp_path, max_steps=6, save_strategy="steps", save_steps=6)
        assert with_transformers.trained(made, LINEAR, checkpoint) == approx(expected)
        assert made.state.global_step == 6


def test_the_trainers_default_of_3_epochs_does_not_cut_a_timed_run_short(tmp_path):
    clock = Clock()
    at_each_batch((made := with_transformers.trainer(tmp_path)).model, clock.tick)
    assert_linear_in_time(with_transformers.trained(made, duration="50 s", timer=clock), 50)
    assert with_transformers.trained(made) == approx(line(12))


@pytest.mark.parametrize(
    ("when", "name"),
    [
        ({}, "step=15.ckpt"),
        ({"every_n_train_steps": 10}, "finished-step=15.ckpt"),
        ({"every_n_train_steps": 10, "save_last": True}, "last.ckpt"),
    ],
)
def test_lightning_saves_the_end_once_beside_its_other_checkpoints(tmp_path, when, name):
    model = with_lightning.module(CONSTANT)
    model.on_train_start = lambda: model.lr_schedulers().cool_down(15)
    with_lightning.trainer(max_epochs=9, callbacks=[saver(tmp_path, **when)]).fit(model, loader(64))
    at_the_end = [path.name for path in tmp_path.iterdir() if torch.load(path)["global_step"] == 15]
    assert at_the_end == [name]


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Fits under a `max_time` of 100 s, with Lightning's own clock replaced."""
    clock = Clock()

    def fit(schedule, data, package=pl, checkpoint=None, validation=None, **arguments):
        monkeypatch.setattr(package.callbacks.timer, "time", clock)
        model = with_lightning.module(schedule, package=package)
        model.toy.register_forward_hook(clock.tick)
        model.on_validation_batch_start = clock.tick
        fitted = with_lightning.trainer(
            package=package, max_time={"seconds": 100}, default_root_dir=tmp_path, **arguments
        )
        clock.now += 5000  # the wait in a queue
        fitted.fit(model, data, validation, ckpt_path=checkpoint)
        return model.used

    return fit


@pytest.mark.parametrize("package", [pl, pytorch_lightning])
@pytest.mark.parametrize("data", [loader(30), DataLoader(Stream(30))])
def test_max_time_is_the_duration_of_a_run_with_no_other_length(tmp_path, timed, package, data):
    used = timed(LINEAR, data, package)
    assert_linear_in_time(used, 100)
    assert [torch.load(path)["global_step"] for path in tmp_path.rglob("*.ckpt")] == [len(used)]


def test_a_run_under_max_time_resumes_where_it_was(tmp_path, timed):
    first = timed(LINEAR, loader(30), callbacks=[saver(tmp_path)])
    second = timed(LINEAR, loader(30), checkpoint=tmp_path / "step=60.ckpt")
    assert_linear_in_time(first[:60] + second, 100)


def test_the_validation_before_a_checkpoint_counts_towards_max_time(tmp_path, timed):
    timed(LINEAR, loader(30), validation=loader(20), callbacks=[saver(tmp_path)])
    used = timed(LINEAR, loader(30), checkpoint=tmp_path / "step=30.ckpt")
    assert used[1:] == approx(line(100)[51 : 50 + len(used)], abs=0.03 * PEAK)


def test_max_time_that_will_cut_the_run_short_is_reported_early(timed):
    with pytest.raises(lrkit.ScheduleWarning, match="about 100 of its 400 updates") as raised:
        timed(LINEAR, loader(30), max_steps=400)
    frames = [
        entry.locals["scheduler"] for entry in raised.traceback if "scheduler" in entry.locals
    ]
    assert frames[-1].position <= 10


@pytest.mark.parametrize(("schedule", "limit"), [(LINEAR, 90), (CONSTANT, 400), (CONSTANT, -1)])
def test_max_time_that_costs_the_curve_nothing_is_silent(timed, schedule, limit):
    used = timed(schedule, loader(30), max_steps=limit)
    assert used == approx(line(90) if schedule is LINEAR else [PEAK] * 100)
