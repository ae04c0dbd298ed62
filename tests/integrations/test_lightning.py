import copy
import csv
import warnings

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from support.toy import PEAK, Stream, Toy, line, record, rows, step_without_hooks
from support.with_lightning import loader, module, saver, trainer
from torch.optim.lr_scheduler import LambdaLR, StepLR
from torch.utils.data import DataLoader

import lrkit
from lrkit.integrations.lightning import Drive, configure

LINEAR = lrkit.linear()
HALVE = lrkit.Plateau(patience=1, factor=0.5)
HALVED = [0.1] * 6 + [0.05] * 4 + [0.025] * 2  # 6 epochs of 2 updates, and no improvement

both_packages = pytest.mark.parametrize("package", [pl, pytorch_lightning])


@pytest.mark.parametrize(
    ("arguments", "options", "updates", "length"),
    [
        ({"max_epochs": 2}, {}, 12, 12),
        ({"max_steps": 9}, {}, 9, 9),
        ({"max_steps": 9, "max_epochs": 1}, {}, 6, 6),
        ({"max_steps": 9, "max_epochs": 2}, {}, 9, 9),
        ({"max_epochs": 2, "limit_train_batches": 4}, {}, 8, 8),
        ({"max_epochs": 2, "limit_train_batches": 0.5, "accumulate_grad_batches": 2}, {}, 4, 4),
        ({"max_epochs": 2, "overfit_batches": 2}, {}, 4, 4),
        ({"fast_dev_run": 3}, {}, 3, 3),
        ({"max_epochs": 1}, {"steps": 50}, 6, 50),
        ({"max_epochs": 1}, {"epochs": 3}, 6, 18),
        ({"max_epochs": 1}, {"steps": "3 epochs"}, 6, 18),
        ({"max_epochs": 1}, {"steps": 40, "epochs": 4}, 6, 40),
        ({"max_epochs": 2}, {"steps_per_epoch": 7}, 12, 14),
        ({"max_epochs": 1}, {"tokens": 100, "tokens_per_step": 5}, 6, 20),
    ],
)
def test_the_length_is_the_trainers_unless_the_user_gives_one(arguments, options, updates, length):
    model = module(LINEAR, **options)
    trainer(**arguments).fit(model, loader(6))
    assert model.used == pytest.approx(line(length)[:updates])


@pytest.mark.parametrize("argument", ["max_epochs", "max_steps", "limit_train_batches"])
def test_a_run_of_no_updates_is_no_error(argument):
    trainer(**{"max_epochs": 1, argument: 0}).fit(model := module(LINEAR), loader(2))
    assert model.used == []


def test_epochs_have_a_length_under_max_steps_alone():
    model = module(lrkit.linear(warmup="2 epochs", start="10%"))
    trainer(max_steps=10).fit(model, loader(3))
    assert model.used == pytest.approx(line(10, warmup=6))


def test_accumulation_that_changes_between_epochs():
    def fit(model):
        plan = pl.callbacks.GradientAccumulationScheduler({0: 4, 1: 2, 2: 1})
        trainer(max_epochs=3, callbacks=[plan]).fit(model, loader(6))

    fit(model := module(LINEAR))
    assert model.used == pytest.approx(line(2 + 3 + 6))
    with pytest.raises(lrkit.ScheduleError, match="one accumulation throughout"):
        fit(module(lrkit.linear(warmup="1 epoch")))


@pytest.mark.parametrize(
    "schedule",
    [lrkit.cosine(warmup=2000), lrkit.wsd(warmup="2 epochs", decay=500), lrkit.one_cycle()],
)
def test_fast_dev_run_is_no_error(schedule):
    smoke = trainer(fast_dev_run=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Unless this is a smoke test")
        smoke.fit(module(schedule, plateau=HALVE), loader(6), loader(1))
    assert smoke.lr_scheduler_configs[0].scheduler.position == 1


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({"max_steps": 8}, {}),
        ({"max_epochs": 2}, {"steps": 8}),
        ({"max_epochs": 2}, {"steps_per_epoch": 4}),
        ({"max_epochs": 4, "limit_train_batches": 2}, {}),
    ],
)
def test_an_iterable_dataset_with_a_length_from_elsewhere(arguments, options):
    model = module(LINEAR, **options)
    trainer(**arguments).fit(model, DataLoader(Stream(4)))
    assert model.used == pytest.approx(line(8))


def test_an_iterable_dataset_needs_a_length_only_if_the_schedule_does():
    with pytest.raises(lrkit.ScheduleError, match=r"Pass steps=.*max_steps"):
        trainer(max_epochs=2).fit(module(LINEAR), DataLoader(Stream(2)))
    with pytest.raises(lrkit.ScheduleError, match=r"Pass steps_per_epoch=.*iterable"):
        trainer(max_steps=9).fit(module(lrkit.linear(warmup="1 epoch")), DataLoader(Stream(2)))
    model = module(lrkit.constant(warmup=2, start="10%"))
    trainer(max_epochs=2).fit(model, DataLoader(Stream(2)))
    assert model.used == pytest.approx([0.01, 0.055, 0.1, 0.1])


@both_packages
def test_a_bare_scheduler_that_steps_once_per_epoch_is_stopped(package):
    model = module(package=package)
    optimizer = model.new_optimizer()
    scheduler = lrkit.Scheduler(optimizer, lrkit.linear(warmup=10), steps=100)
    model.configure_optimizers = lambda: ([optimizer], [scheduler])
    with pytest.raises(lrkit.ScheduleError, match=r"once per epoch.*lightning\.configure"):
        trainer(package=package, max_epochs=10).fit(model, loader(10))


def test_the_log_shows_the_rates_that_were_used(tmp_path):
    logger, model = pl.loggers.CSVLogger(tmp_path), module(LINEAR)
    monitor = pl.callbacks.LearningRateMonitor()
    trainer(max_epochs=2, logger=logger, log_every_n_steps=1, callbacks=[monitor]).fit(
        model, loader(3)
    )
    with (tmp_path / "lightning_logs/version_0/metrics.csv").open() as file:
        logged = {int(row["step"]): float(row["lr-AdamW"]) for row in csv.DictReader(file)}
    assert logged == pytest.approx(dict(enumerate(line(6))))


def test_further_keywords_reach_the_scheduler():
    model = module(LINEAR, weight_decay=lrkit.linear(peak=0.5, end=0.1))
    fitted = trainer(max_steps=4)
    fitted.fit(model, loader(4))
    assert fitted.optimizers[0].param_groups[0]["weight_decay"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("when", "step"),
    [
        ({}, 4),
        ({}, 6),
        ({"save_on_train_epoch_end": False}, 4),
        ({"save_on_train_epoch_end": False}, 6),
        ({"every_n_train_steps": 1}, 5),
        ({"every_n_train_steps": 1}, 7),
    ],
)
def test_a_plateau_observes_each_validation_and_resumes(tmp_path, when, step):
    first, second = (module(lrkit.constant(), plateau=HALVE) for _ in range(2))
    trainer(max_epochs=6, callbacks=[saver(tmp_path, **when)]).fit(first, loader(2), loader(1))
    checkpoint = tmp_path / f"step={step}.ckpt"
    trainer(max_epochs=6).fit(second, loader(2), loader(1), ckpt_path=checkpoint)
    assert first.used == HALVED
    assert second.used == HALVED[step:]


@both_packages
def test_a_plateau_with_several_validations_in_an_epoch(package):
    model = module(lrkit.constant(), package=package, plateau=HALVE)
    fitted = trainer(package=package, max_epochs=2, val_check_interval=2)
    fitted.fit(model, loader(6), loader(1))
    fitted.validate(model, loader(1), verbose=False)
    assert model.used == HALVED


def test_a_plateau_with_a_validation_every_other_epoch():
    model = module(lrkit.constant(), plateau=HALVE)
    trainer(max_epochs=12, check_val_every_n_epoch=2).fit(model, loader(1), loader(1))
    assert model.used == HALVED


@pytest.mark.parametrize("validation", [None, loader(1)])
def test_a_plateau_on_a_metric_of_training(validation):
    model = module(lrkit.constant(), plateau=HALVE, monitor="flat")
    model.on_train_batch_end = lambda *_: model.log("flat", 1.0, on_step=False, on_epoch=True)
    trainer(max_epochs=6).fit(model, loader(2), validation)
    assert model.used == HALVED


def test_a_monitor_that_is_not_logged_or_has_no_plateau_is_an_error():
    with pytest.raises(lrkit.ScheduleError, match='Did you mean "val_loss"'):
        model = module(LINEAR, plateau=HALVE, monitor="val/loss")
        trainer(max_epochs=2).fit(model, loader(2), loader(1))
    with pytest.raises(lrkit.ScheduleError, match="Pass plateau="):
        trainer(max_epochs=2).fit(module(LINEAR, monitor="val_loss"), loader(2))


def test_tokens_are_counted_in_lr_scheduler_step():
    with pytest.raises(lrkit.ScheduleError, match=r"lr_scheduler_step.*tokens_per_step="):
        trainer(max_steps=4).fit(module(LINEAR, tokens=100), loader(4))
    model, sizes = module(LINEAR, tokens=100), iter([10, 20, 40, 30])
    model.lr_scheduler_step = lambda scheduler, metric: scheduler.step(tokens=next(sizes))
    trainer(max_steps=4).fit(model, loader(4))
    assert model.used == pytest.approx([0.1, 0.09, 0.07, 0.03])


@pytest.mark.parametrize("old", ["per step", "per epoch", "none"])
def test_a_checkpoint_from_before_the_switch(tmp_path, old):
    before = module()
    optimizer = before.new_optimizer()
    schedulers = {
        "per step": lambda: [
            {"scheduler": LambdaLR(optimizer, lambda t: 1 - t / 9), "interval": "step"}
        ],
        "per epoch": lambda: [StepLR(optimizer, 1, 2 / 3)],
        "none": list,
    }[old]()
    before.configure_optimizers = lambda: ([optimizer], schedulers)
    trainer(max_epochs=1, callbacks=[saver(tmp_path)]).fit(before, loader(3))
    trainer(max_epochs=3).fit(
        after := module(LINEAR), loader(3), None, None, tmp_path / "step=3.ckpt"
    )
    assert after.used == pytest.approx(line(9)[3:])


def test_a_second_fit_goes_on_from_the_trainers_step():
    model, fitted = module(LINEAR, steps=8), trainer(max_epochs=1)
    fitted.fit(model, loader(4))
    fitted.fit_loop.max_epochs = 2
    fitted.fit(model, loader(4))
    assert model.used == pytest.approx(line(8))


def test_a_stateful_loader_is_still_restored(tmp_path):
    class Stateful(DataLoader):
        loaded = None

        def state_dict(self):
            return {"at": 7}

        def load_state_dict(self, state):
            self.loaded = state

    each_step = saver(tmp_path, every_n_train_steps=1)
    trainer(max_epochs=2, callbacks=[each_step]).fit(module(LINEAR), Stateful(rows(3)))
    data, model = Stateful(rows(3)), module(LINEAR)
    trainer(max_epochs=2).fit(model, data, ckpt_path=tmp_path / "step=2.ckpt")
    assert data.loaded == {"at": 7}
    assert model.used == pytest.approx(line(6)[2:])


def test_lightnings_rate_finder_and_weight_averaging_raise_no_alarm(tmp_path):
    model = module(LINEAR)
    averaging = pl.callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2, device=None)
    fitted = trainer(max_epochs=3, default_root_dir=tmp_path, callbacks=[averaging])
    pl.tuner.Tuner(fitted).lr_find(model, loader(25), num_training=25, update_attr=False)
    model.used.clear()
    fitted.fit(model, loader(25))
    assert model.used[:25] == pytest.approx(line(75)[:25])


def test_an_update_that_the_module_leaves_out_takes_no_rate():
    def optimizer_step(epoch, index, optimizer, closure):
        closure() if index == 2 else optimizer.step(closure=closure)

    model = module(LINEAR)
    model.optimizer_step = optimizer_step
    trainer(max_epochs=1).fit(model, loader(5))
    assert model.used == pytest.approx(line(5)[:4])


class Pair(pl.LightningModule):
    """Two optimizers in manual optimization. The second makes `turns` updates in each batch."""

    def __init__(self, turns=1, steps_itself=False, overflows=(), **second):
        super().__init__()
        self.automatic_optimization = False
        self.toys, self.used, self.gain = torch.nn.ModuleList([Toy(), Toy(overflows)]), [], 2.0
        self.turns, self.steps_itself, self.second = turns, steps_itself, second

    def training_step(self, batch, index):
        for which in [0, *[1] * self.turns]:
            optimizer = self.optimizers()[which]
            optimizer.zero_grad()
            self.manual_backward(self.toys[which](**batch)["loss"])
            optimizer.step()
            if self.steps_itself:
                self.lr_schedulers()[which].step()

    def configure_optimizers(self):
        one, other = (torch.optim.AdamW(toy.parameters(), lr=PEAK) for toy in self.toys)
        self.used = [record(one), record(other)]
        return [
            configure(self.trainer, one, LINEAR),
            configure(self.trainer, other, LINEAR, **self.second),
        ]


@pytest.mark.parametrize("steps_itself", [False, True])
def test_each_of_several_optimizers_has_its_own_clock_and_resumes(tmp_path, steps_itself):
    first, second = (Pair(3, steps_itself, steps_per_epoch=12) for _ in range(2))
    trainer(max_epochs=2, callbacks=[saver(tmp_path)]).fit(first, loader(4))
    trainer(max_epochs=2).fit(second, loader(4), ckpt_path=tmp_path / "step=16.ckpt")
    assert first.used == [pytest.approx(line(8)), pytest.approx(line(24))]
    assert second.used == [first.used[0][4:], first.used[1][12:]]


@pytest.mark.parametrize("steps_itself", [False, True])
def test_a_skip_holds_only_its_own_optimizer(steps_itself):
    model = Pair(1, steps_itself, overflows=[0, 3])
    scaled = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    trainer(max_epochs=2, plugins=[scaled]).fit(model, loader(4))
    assert model.used == [pytest.approx(line(8)), pytest.approx(line(8)[:6])]


def test_max_steps_is_shared_among_the_optimizers():
    class Driving(Pair):
        def configure_optimizers(self):
            one, other = super().configure_optimizers()
            other["lr_scheduler"]["scheduler"].drive(self, "gain", rising)
            return one, other

    rising = lrkit.linear(start="50%", warmup=2, end="25%")
    model = Driving(weight_decay=rising)
    trainer(max_steps=12).fit(model, loader(4))
    assert model.used == [pytest.approx(line(6))] * 2
    assert model.gain == pytest.approx(2.0 / 4)
    assert model.optimizers()[1].param_groups[0]["weight_decay"] == pytest.approx(0.01 / 4)


def test_a_wrapper_that_steps_the_optimizer_inside_it():
    class Wrapper(torch.optim.Optimizer):  # as sharpness-aware minimisation is written
        def __init__(self, inner):
            super().__init__(inner.param_groups, inner.defaults)
            self.inner, self.param_groups = inner, inner.param_groups

    def training_step(batch, index=None):
        model.manual_backward(model.toy(**batch)["loss"])
        wrapper.inner.step()

    model = module()
    wrapper = Wrapper(model.new_optimizer())
    model.automatic_optimization, model.training_step = False, training_step
    model.configure_optimizers = lambda: configure(model.trainer, wrapper, LINEAR)
    trainer(max_epochs=1).fit(model, loader(5))
    assert model.used == pytest.approx(line(5))


@pytest.mark.parametrize("steps_itself", [False, True])
def test_a_compiled_step_in_manual_optimization(steps_itself):
    def training_step(batch, index=None):
        model.manual_backward(model.toy(**batch)["loss"])
        optimizer = model.optimizers(use_pl_optimizer=False)
        model.used.append(optimizer.param_groups[0]["lr"])
        step_without_hooks(optimizer)
        if steps_itself:
            model.lr_schedulers().step()

    model = module(LINEAR)
    model.automatic_optimization, model.training_step = False, training_step
    trainer(max_epochs=2).fit(model, loader(6))
    assert model.used == pytest.approx(line(12))


def test_rollouts_with_clipped_weights_between_the_updates_are_healthy():
    def training_step(batch, index=None):
        for _ in range(
            4 if model.trainer.fit_loop.batch_idx % 2 else 0
        ):  # every other batch only collects
            model.manual_backward(model.toy(**batch)["loss"])
            model.optimizers().step()
        with torch.no_grad():
            model.toy.weight.clamp_(-9, 9)

    model = module(LINEAR, steps=40)
    model.automatic_optimization, model.training_step = False, training_step
    trainer(max_epochs=1).fit(model, DataLoader(Stream(20)))
    assert model.used == pytest.approx(line(40))


def test_an_optimizer_that_calls_its_closure_many_times_makes_one_update():
    def training_step(batch, index=None):
        def closure():
            optimizer.zero_grad()
            model.manual_backward(loss := (model.toy.weight - 5).pow(4).sum())
            return loss

        model.optimizers().step(closure=closure)

    model = module()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=PEAK, max_iter=3)
    used = record(optimizer)
    model.automatic_optimization, model.training_step = False, training_step
    model.configure_optimizers = lambda: configure(model.trainer, optimizer, LINEAR)
    trainer(max_epochs=1).fit(model, loader(5))
    assert used == pytest.approx(line(5))


def driven(package, with_lrkit, buffer):
    """A module whose `seen` lists `toy.beta` at each batch."""
    model = module(LINEAR, package=package)
    if not with_lrkit:
        model.configure_optimizers = model.new_optimizer
    if buffer:
        model.toy.register_buffer("beta", torch.tensor(PEAK, dtype=torch.float64))
    else:
        model.toy.beta = PEAK
    model.seen = []
    model.toy.register_forward_pre_hook(lambda toy, _: model.seen.append(float(toy.beta)))
    return model


@both_packages
@pytest.mark.parametrize("with_lrkit", [False, True])
@pytest.mark.parametrize("buffer", [False, True])
def test_drive_schedules_an_attribute_and_resumes(tmp_path, package, with_lrkit, buffer):
    def fit(callbacks, checkpoint=None):
        model = driven(package, with_lrkit, buffer)
        callbacks.append(Drive("toy.beta", lrkit.linear(warmup="1 epoch", start="10%")))
        fitted = trainer(
            package=package, max_epochs=3, accumulate_grad_batches=2, callbacks=callbacks
        )
        fitted.fit(model, loader(4), ckpt_path=checkpoint)
        return model.seen

    expected = [value for value in line(6, warmup=2) for _ in range(2)]
    assert fit([saver(tmp_path, package=package, every_n_train_steps=1)]) == pytest.approx(expected)
    assert fit([], tmp_path / "step=3.ckpt") == pytest.approx(expected[6:])


@pytest.mark.parametrize("buffer", [False, True])
def test_drive_keeps_its_peak_for_another_fit_unless_that_is_edited(buffer):
    model, drive = driven(pl, with_lrkit=True, buffer=buffer), Drive("toy.beta", LINEAR)
    for callback in drive, drive, Drive("toy.beta", LINEAR):
        trainer(max_epochs=1, callbacks=[callback]).fit(model, loader(4))
    assert model.seen == pytest.approx(line(4) * 3)
    trainer(max_epochs=1, callbacks=[drive]).fit(copy.deepcopy(model), loader(1))
    assert model.seen.pop() == pytest.approx(PEAK)  # the copy has the same hook
    model.toy.beta += 0.4
    trainer(max_epochs=1, callbacks=[drive]).fit(model, loader(4))
    assert model.seen[12:] == pytest.approx([0.4, 0.3, 0.2, 0.1])


@pytest.mark.parametrize(("path", "name"), [("loss.beta", '"loss"'), ("toy.bta", '"bta"')])
def test_drive_names_what_it_cannot_find(path, name):
    with pytest.raises(lrkit.ScheduleError, match=name):
        trainer(max_epochs=1, callbacks=[Drive(path, LINEAR)]).fit(module(LINEAR), loader(1))
