"""One list of scenarios, in every trainer: runs that change, healthy runs, and faults."""

from typing import NamedTuple

import lightning.pytorch as pl
import pytest
import torch
from pytest import approx
from support import with_accelerate, with_lightning, with_transformers
from support.toy import PEAK, Stream, Toy, line, ramp, rows, spread, warnings_of_lrkit
from torch.utils.data import DataLoader

import lrkit
from lrkit import logs
from lrkit.stored import record

LINEAR = lrkit.linear()


class Boastful(Stream):
    def __len__(self):
        return 10


class Run(NamedTuple):
    """A run that saves after each epoch. `resume` is the epochs and the updates that are done."""

    batches: int = 10
    epochs: int = 4
    accumulation: int = 1
    real_batches: int | None = None  # where the loader promises 10
    shrinks_after: int | None = None  # epochs, to half
    overflows: range = range(0)
    resume: tuple[int, int] | None = None

    def data(self):
        return Boastful(self.real_batches) if self.real_batches else rows(self.batches)

    def shrink(self, data, epochs_done):
        if epochs_done == self.shrinks_after:
            del data[self.batches // 2 :]


def in_lightning(run, folder, schedule=LINEAR, **options):
    model, data = with_lightning.module(schedule, overflows=run.overflows, **options), run.data()
    model.train_dataloader = lambda: DataLoader(data)
    model.on_train_epoch_end = lambda: run.shrink(data, model.current_epoch + 1)
    scaled = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    with_lightning.trainer(
        max_epochs=run.epochs,
        accumulate_grad_batches=run.accumulation,
        reload_dataloaders_every_n_epochs=1,
        plugins=[scaled] if run.overflows else [],
        callbacks=[with_lightning.saver(folder)],
        default_root_dir=folder,
    ).fit(model, ckpt_path=run.resume and folder / f"step={run.resume[1]}.ckpt")
    return model.used


def in_transformers(run, folder, schedule=LINEAR, **options):
    data, limit = run.data(), {"num_train_epochs": run.epochs}
    size = -(-run.batches // run.accumulation)
    if run.resume and run.resume[1] != run.resume[0] * size:  # or it miscounts the epochs
        limit = {"max_steps": run.resume[1] + (run.epochs - run.resume[0]) * size}
    made = with_transformers.trainer(
        folder,
        given={"model": Toy(run.overflows), "train_dataset": data},
        gradient_accumulation_steps=run.accumulation,
        save_strategy="epoch",
        **limit,
    )
    if run.overflows:
        made.accelerator.scaler = torch.amp.GradScaler("cpu")
    shrink = with_transformers.calling("on_epoch_end", lambda it, _: run.shrink(data, it.epoch))
    made.add_callback(shrink)
    checkpoint = run.resume and folder / f"checkpoint-{run.resume[1]}"
    return with_transformers.trained(made, schedule, checkpoint, **options)


def in_accelerate(run, folder, schedule=LINEAR, **options):
    parts = with_accelerate.prepared(
        data := run.data(),
        overflows=run.overflows,
        gradient_accumulation_steps=run.accumulation,
        project_dir=str(folder),
    )
    scheduler = with_accelerate.scheduled(parts, schedule, epochs=run.epochs, **options)
    if run.resume:
        parts[0].load_state(folder / str(run.resume[0]))
    for epoch in range(run.resume[0] if run.resume else 0, run.epochs):
        with_accelerate.train(parts, scheduler)
        parts[0].save_state(folder / str(epoch + 1))
        run.shrink(data, epoch + 1)
    return parts[-1]


@pytest.fixture(params=[in_lightning, in_transformers, in_accelerate])
def train(request, tmp_path):
    return lambda run, *schedule, **options: request.param(run, tmp_path, *schedule, **options)


def checked(folder, used):
    rows = "".join(f"{update},{rate}\n" for update, rate in enumerate(used))
    (folder / "log.csv").write_text("step,lr\n" + rows)
    return logs.check(folder / "log.csv")


# The length changes.

HALFWAY = (2, 20)


@pytest.mark.parametrize(
    ("schedule", "change", "expected"),
    [
        (LINEAR, {"batches": 20}, ramp(0.05, 0, 40)),
        (LINEAR, {"accumulation": 2}, ramp(0.05, 0, 10)),
        (lrkit.multistep(milestones=["3 epochs"]), {"batches": 5}, [0.1] * 5 + [0.01] * 5),
        (lrkit.linear(warmup=25, start="10%"), {"batches": 20}, line(60, warmup=25)[20:]),
    ],
)
def test_a_resume_with_another_batch_goes_on_with_no_jump(train, schedule, change, expected):
    train(Run(), schedule)
    assert train(Run(resume=HALFWAY, **change), schedule) == approx(expected)


def test_a_resume_with_more_epochs_gets_the_longer_runs_curve(train):
    train(Run())
    with pytest.warns(lrkit.ScheduleWarning, match=r"jumps from 0\.05 to 0\.075"):
        assert train(Run(epochs=8, resume=HALFWAY)) == approx(line(80)[20:])


def test_epochs_that_are_shorter_than_the_loader_says(train, tmp_path):
    with pytest.warns(lrkit.ScheduleWarning, match="spread.*steps_per_epoch=5"):
        used = train(Run(real_batches=5))
    assert used == approx(spread(40, (5, 20)))
    assert checked(tmp_path, used).verdict == "as meant"
    assert train(Run(real_batches=5), steps_per_epoch=5) == approx(line(20))


def test_a_dataset_that_shrinks_and_a_resume_after_that(train):
    with pytest.warns(lrkit.ScheduleWarning, match="30 updates"):
        used = train(Run(shrinks_after=2))
    assert used == approx(spread(40, (20, 30)))
    assert train(Run(batches=5, resume=(3, 25))) == approx(used[25:])


# Healthy runs raise no alarm, since any warning fails a test.


def test_a_scaler_that_skips_many_updates_while_it_finds_its_scale(train, tmp_path):
    assert train(Run(overflows=range(20))) == approx(line(40)[:20])
    assert not record.read(tmp_path / "lrkit.json").faults


def test_a_smoke_test_of_a_long_schedule_is_not_stopped(train):
    schedule = lrkit.linear(warmup=2000, start="10%")
    with warnings_of_lrkit():  # that the warmup does not fit
        assert train(Run(batches=2, epochs=1), schedule) == approx(line(4000, 2000)[:2])


def test_a_schedule_that_ends_above_0_may_end_before_the_run(train):
    used = train(Run(), lrkit.linear(end="10%"), steps=10)
    assert used == approx(ramp(PEAK, 0.01, 10) + [0.01] * 30)


# Faults stop a run early, and are recorded late.


@pytest.mark.parametrize("steps", [10, 30])
def test_a_run_that_would_go_on_at_0_is_stopped(train, steps):
    with pytest.raises(lrkit.ScheduleError, match="rate of 0"):
        train(Run(), steps=steps)
    assert train(Run(), steps=steps, guards=False) == approx(line(steps))


def test_a_late_fault_is_recorded_and_fails_the_check(train, tmp_path):
    with warnings_of_lrkit() as said:
        used = train(Run(batches=120, epochs=1), steps=105)
    (fault,) = record.read(tmp_path / "lrkit.json").faults
    assert (fault.code, [fault.message]) == ("zero-rate", said) and 105 <= fault.update <= 111
    assert checked(tmp_path, used).verdict == "fault"


def test_a_scaler_that_skips_nearly_every_update_stops_the_run(train):
    with pytest.raises(lrkit.ScheduleError, match="GradScaler has skipped"):
        train(Run(batches=100, epochs=1, overflows=range(3, 100)))
