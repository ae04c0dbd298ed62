"""The `lrkit.json` that each adapter leaves in the run's folder."""

import lightning.pytorch as pl
import pytest
from pytest import approx
from support import with_accelerate, with_lightning, with_transformers
from support.toy import PEAK, at_each_batch, rows, warnings_of_lrkit
from support.with_lightning import loader

import lrkit
from lrkit import logs
from lrkit.stored import record

SCHEDULE = lrkit.cosine(warmup="1 epoch")


# Each makes 3 epochs of 4 updates and calls `each_batch(scheduler)`. It returns the rates that were
# used, and the run's folder.


def in_lightning(folder, schedule, each_batch):
    model = with_lightning.module(schedule)
    at_each_batch(model.toy, lambda: each_batch(model.lr_schedulers()))
    logger = pl.loggers.CSVLogger(folder, version=0)
    logging = {"log_every_n_steps": 1, "callbacks": [pl.callbacks.LearningRateMonitor()]}
    with_lightning.trainer(max_epochs=3, logger=logger, **logging).fit(model, loader(4))
    return model.used, folder / "lightning_logs/version_0"


def in_transformers(folder, schedule, each_batch):
    made = with_transformers.trainer(
        folder, num_train_epochs=3, logging_steps=1, save_strategy="epoch"
    )
    at_each_batch(made.model, lambda: each_batch(made.lr_scheduler))
    return with_transformers.trained(made, schedule), folder


def in_accelerate(folder, schedule, each_batch):
    parts = with_accelerate.prepared(rows(4), project_dir=str(folder))
    scheduler = with_accelerate.scheduled(parts, schedule, epochs=3)
    at_each_batch(parts[1], lambda: each_batch(scheduler))
    return with_accelerate.train(parts, scheduler, epochs=3), folder


every_trainer = pytest.mark.parametrize("run", [in_lightning, in_transformers, in_accelerate])


def stages_in(folder):
    (stages,) = record.read(folder / "lrkit.json").optimizers
    return stages


def rates_of(stages, updates):
    """Each update's rate, by the stage that held at the time."""
    rates = []
    for update in range(updates):
        stage = [each for each in stages if each.since <= update][-1]
        rates.append(stage.factor * stage.schedule.over(peak=stage.peak, **stage.run)(update))
    return rates


@every_trainer
def test_it_holds_the_schedule_its_peak_and_the_length(tmp_path, run):
    _, folder = run(tmp_path, SCHEDULE, lambda _: None)
    (stage,) = stages_in(folder)
    assert (stage.schedule, stage.peak, stage.since) == (SCHEDULE, PEAK, 0)
    assert stage.run == {"steps": 12, "steps_per_epoch": 4}


@every_trainer
def test_it_shows_a_change_of_course(tmp_path, run):
    schedule = lrkit.cosine(start="10%", warmup=2)
    used, folder = run(tmp_path, schedule, lambda s: s.position == 5 and s.cool_down(7))
    assert rates_of(stages_in(folder), 12) == approx(used)
    last = stages_in(folder)[-1]
    assert last.since == 5
    assert last.schedule.over(peak=last.peak, **last.run).values() == approx(used)


@every_trainer
def test_a_record_that_cannot_be_written_is_one_warning(tmp_path, run):
    for place in (tmp_path, tmp_path / "lightning_logs/version_0"):
        (place / "lrkit.json" / "in the way").mkdir(parents=True)
    with warnings_of_lrkit() as said:
        used, _ = run(tmp_path, lrkit.constant(), lambda s: s.position == 5 and s.cool_down(7))
    assert len(used) == 12
    assert len(said) == 1 and "cannot be written" in said[0]


@every_trainer
def test_a_users_own_file_of_that_name_is_left_alone(tmp_path, run):
    places = [tmp_path / "lrkit.json", tmp_path / "lightning_logs/version_0/lrkit.json"]
    places[1].parent.mkdir(parents=True)
    for path in places:
        path.write_text('{"type": "cosine"}')
    with pytest.warns(lrkit.ScheduleWarning, match="left as it is"):
        run(tmp_path, SCHEDULE, lambda _: None)
    assert {path.read_text() for path in tmp_path.rglob("lrkit.json")} == {'{"type": "cosine"}'}


def test_a_logger_with_no_folder_gets_it_in_its_config(tmp_path):
    class Remote(pl.loggers.Logger):
        name, version, config = "remote", 0, {}

        def log_hyperparams(self, params):
            self.config.update(params)

        def log_metrics(self, metrics, step=None):
            pass

    model = with_lightning.module(SCHEDULE)
    model.on_train_epoch_end = lambda: model.current_epoch or model.lr_schedulers().cool_down(8)
    fitted = with_lightning.trainer(max_epochs=3, logger=Remote(), default_root_dir=tmp_path)
    fitted.fit(model, loader(4))
    assert (tmp_path / "checkpoints/finished-step=12.ckpt").exists()
    (stages,) = record.from_tracker(Remote.config).optimizers
    assert rates_of(stages, 12)[1:] == approx(model.used)  # the first, at 0, moved no weight


def test_trackers_are_not_told_the_scheduler_that_attach_replaced(tmp_path):
    made, told = with_transformers.trainer(tmp_path, max_steps=2), {}
    made.add_callback(
        with_transformers.calling("on_train_begin", lambda *_: told.update(made.args.to_dict()))
    )
    with_transformers.trained(made, lrkit.constant())
    assert told["lr_scheduler_type"] == "lrkit"
    assert made.args.lr_scheduler_type.value == "linear"  # which the model card needs


def test_it_shows_a_new_length_and_a_plateaus_cuts(tmp_path):
    model = with_lightning.module(lrkit.linear(), plateau=lrkit.Plateau(patience=1, factor=0.5))
    model.train_dataloader = lambda: loader(4 if model.current_epoch < 2 else 6)
    fitted = with_lightning.trainer(
        max_epochs=5, reload_dataloaders_every_n_epochs=1, default_root_dir=tmp_path
    )
    model.val_dataloader = lambda: loader(1)
    with pytest.warns(lrkit.ScheduleWarning, match="26 updates"):
        fitted.fit(model)
    assert [stage.since for stage in stages_in(tmp_path)] == [0, 8, 14]
    assert rates_of(stages_in(tmp_path), 26) == approx(model.used)


@pytest.mark.parametrize("run", [in_lightning, in_transformers])
def test_check_passes_a_steered_run_from_its_folder_alone(tmp_path, run):
    _, folder = run(tmp_path, SCHEDULE, lambda s: s.position == 5 and s.cool_down(7))
    report = logs.check(folder)
    assert report.meant.source.endswith("lrkit.json") and not report.findings
    assert report.meant.steps == 12


def test_the_trainers_checkpoints_carry_it(tmp_path):
    made = with_transformers.trainer(tmp_path, max_steps=4, save_strategy="steps", save_steps=2)
    with_transformers.trained(made, SCHEDULE)
    assert stages_in(tmp_path / "checkpoint-2") == stages_in(tmp_path)
