"""Runs in Lightning whose length, groups or peak change under the schedule."""

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from pytest import approx
from support.toy import (
    PEAK,
    Stream,
    Toy,
    line,
    ramp,
    record,
    rows,
    spread,
    warnings_of_lrkit,
)
from support.with_lightning import REPEATS_A_BATCH, loader, module, rate_finder, saver, trainer
from torch.utils.data import DataLoader

import lrkit
from lrkit.integrations.lightning import Drive, configure
from lrkit.stored import control

LINEAR = lrkit.linear()
HALVE = lrkit.Plateau(patience=1, factor=0.5)
HALVED = [0.1] * 6 + [0.05] * 4 + [0.025] * 2  # 6 epochs of 2 updates, and no improvement

both_packages = pytest.mark.parametrize("package", [pl, pytorch_lightning])


# The length


@both_packages
def test_a_batch_size_finder_sets_the_length(tmp_path, package):
    model = module(LINEAR, package=package)
    model.batch_size = 2
    model.train_dataloader = lambda: DataLoader(rows(64), model.batch_size)
    finder = package.callbacks.BatchSizeFinder(max_trials=3)
    model.val_dataloader = lambda: loader(1)
    fitted = trainer(package=package, max_epochs=2, callbacks=[finder], default_root_dir=tmp_path)
    fitted.fit(model)
    updates = fitted.global_step
    assert updates < 64
    assert model.used[-updates:] == approx(line(updates))


@pytest.mark.parametrize("validates", [False, True])
def test_the_curve_ends_with_a_run_whose_second_resume_leaves_out_an_epoch(tmp_path, validates):
    def fit(folder, checkpoint=None, **when):
        model = module(LINEAR)
        trainer(max_epochs=5, callbacks=[saver(tmp_path / folder, **when)]).fit(
            model,
            loader(8),
            loader(1) if validates else None,
            ckpt_path=checkpoint and tmp_path / checkpoint,
        )
        return model.used

    fit("a", every_n_train_steps=8)
    # Which updates Lightning repeats or leaves out depends on its version.
    with warnings_of_lrkit():
        fit("b", "a/step=8.ckpt")
        done = sorted(int(path.stem[len("step=") :]) for path in (tmp_path / "b").iterdir())[1]
        used = fit("c", f"b/step={done}.ckpt")
    assert used == approx(ramp(used[0], 0, len(used)))


def test_the_epoch_that_weight_averaging_adds_for_batch_norm_is_not_planned():
    model = module(LINEAR)
    model.norm = torch.nn.BatchNorm1d(1)
    averaging = pl.callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=3)
    trainer(max_epochs=4, callbacks=[averaging]).fit(model, loader(4))
    assert model.used[:8] == approx(line(16)[:8])


def growing(schedule, checkpoint=None, options=None, **arguments):
    """The rates of 4 epochs of 4, 8, 12 and 16 updates."""
    model = module(schedule, **options or {})
    model.train_dataloader = lambda: loader(4 * (model.current_epoch + 1))
    fitted = trainer(max_epochs=4, reload_dataloaders_every_n_epochs=1, **arguments)
    fitted.fit(model, ckpt_path=checkpoint)
    return model.used


def test_a_loader_that_grows_is_no_fault_with_the_final_length_or_with_steps_in_epochs():
    assert growing(LINEAR, options={"steps": 40}) == approx(line(40))
    stairs = lrkit.multistep(milestones=["2 epochs", "3 epochs"])
    assert growing(stairs) == approx([0.1] * 12 + [0.01] * 12 + [0.001] * 16)


@pytest.mark.parametrize(
    ("change", "expected", "topic"),
    [
        (lambda it: setattr(it, "accumulate_grad_batches", 2), spread(24, (12, 18)), "spread"),
        (lambda it: setattr(it.fit_loop, "max_epochs", 6), line(24)[:12] + line(36)[12:], "jumps"),
    ],
)
def test_a_setting_that_a_callback_changes(change, expected, topic):
    model = module(LINEAR)
    model.on_train_epoch_start = lambda: model.current_epoch == 2 and change(model.trainer)
    with pytest.warns(lrkit.ScheduleWarning, match=topic):
        trainer(max_epochs=4).fit(model, loader(6))
    assert model.used == approx(expected)


@pytest.mark.skipif(REPEATS_A_BATCH, reason="this Lightning begins no epoch again")
def test_an_epoch_that_a_second_resume_begins_again_makes_the_run_longer(tmp_path):
    def fit(folder, checkpoint=None):
        model, callbacks = module(LINEAR), [saver(tmp_path / folder, every_n_train_steps=2)]
        trainer(max_epochs=4, callbacks=callbacks).fit(
            model, loader(10), ckpt_path=checkpoint and tmp_path / checkpoint
        )
        return model.used

    fit("a")
    assert fit("b", "a/step=10.ckpt") == approx(line(40)[10:])
    assert fit("c", "b/step=18.ckpt") == approx(spread(40, (18, 48))[18:])


def test_a_driven_attribute_follows_the_new_length_with_no_lrkit_scheduler():
    model, seen = module(), []
    model.configure_optimizers, model.gain = model.new_optimizer, PEAK
    model.train_dataloader = lambda: loader(4 * (model.current_epoch + 1))
    model.toy.register_forward_pre_hook(lambda *_: seen.append(model.gain))
    callbacks = [Drive("gain", LINEAR)]
    trainer(max_epochs=2, reload_dataloaders_every_n_epochs=1, callbacks=callbacks).fit(model)
    assert seen == approx(spread(8, (4, 12)))


def test_a_second_fit_keeps_the_plateaus_cuts():
    model, fitted = module(lrkit.constant(), plateau=HALVE), trainer(max_epochs=4)
    fitted.fit(model, loader(2), loader(1))
    fitted.fit_loop.max_epochs = 6
    fitted.fit(model, loader(2), loader(1))
    assert model.used == HALVED


def test_a_second_fit_with_another_loader():
    model, fitted = module(LINEAR, epochs=4), trainer(max_epochs=2)
    fitted.fit(model, loader(10))
    fitted.fit_loop.max_epochs = 4
    fitted.fit_loop._combined_loader = None  # or Lightning keeps the first loader
    fitted.fit(model, loader(5))
    assert model.used == approx(spread(40, (20, 30)))


def test_optimizers_that_are_built_again_go_on_with_the_curve():
    model = module(LINEAR)
    model.on_train_epoch_start = lambda: model.trainer.strategy.setup_optimizers(model.trainer)
    trainer(max_epochs=3).fit(model, loader(4))
    assert model.used == approx(line(12))


def test_short_epochs_are_no_fault_where_the_curve_does_not_depend_on_them():
    model = module(LINEAR)
    model.on_train_batch_start = lambda batch, index: -1 if index == 3 else None
    trainer(max_steps=12).fit(model, loader(10))
    assert model.used == approx(line(12))


class Gan(pl.LightningModule):
    """`turns(epoch, batch)` lists the optimizers that step. Usually 1 does five times as often."""

    def __init__(self, *options, turns=lambda epoch, batch: (1, 0) if batch % 5 == 4 else (1,)):
        super().__init__()
        self.turns = turns
        self.automatic_optimization = False
        self.toys, self.options = torch.nn.ModuleList([Toy(), Toy()]), options or ({}, {})

    def training_step(self, batch, index):
        for which in self.turns(self.current_epoch, index):
            self.manual_backward(self.toys[which](**batch)["loss"])
            self.optimizers()[which].step()

    def configure_optimizers(self):
        optimizers = [torch.optim.SGD(toy.parameters(), lr=PEAK) for toy in self.toys]
        self.used = [record(optimizer) for optimizer in optimizers]
        return [
            configure(self.trainer, optimizer, LINEAR, **options)
            for optimizer, options in zip(optimizers, self.options, strict=True)
        ]


def test_max_steps_is_shared_by_the_optimizers_paces():
    model = Gan({"steps_per_epoch": 2}, {"steps_per_epoch": 10})
    trainer(max_steps=36).fit(model, loader(10))
    assert model.used == [approx(line(6)), approx(line(30))]


def ends_its_decay(used):
    """Whether the later rates only fall, and end within two of their steps from 0."""
    used = used[len(used) // 2 :]
    return used == sorted(set(used), reverse=True) and used[-1] < 2.01 * (used[-2] - used[-1])


def from_batch(start, batches):
    return lambda epoch, batch: (0, 1) if epoch * batches + batch >= start else (0,)


@pytest.mark.parametrize(
    ("turns", "data", "limit", "updates"),
    [
        (None, loader(10), {"max_epochs": 8}, [16, 80]),
        (None, loader(10), {"max_steps": 96}, [16, 80]),
        (None, loader(200), {"max_epochs": 1}, [40, 200]),
        (None, DataLoader(Stream(200)), {"max_steps": 240}, [40, 200]),
        (lambda *_: (1, 1, 1, 1, 1, 0), loader(10), {"max_epochs": 3}, [30, 150]),
        (lambda _, batch: (0, 1) * (batch % 4 == 3), loader(42), {"max_epochs": 3}, [30, 30]),
        (from_batch(20, 10), loader(10), {"max_steps": 60}, [40, 20]),
        (from_batch(30, 200), DataLoader(Stream(200)), {"max_steps": 90}, [60, 30]),
    ],
)
def test_each_optimizers_decay_ends_with_its_real_updates(turns, data, limit, updates):
    model = Gan(turns=turns) if turns else Gan()
    with warnings_of_lrkit():
        trainer(**limit).fit(model, data)
    assert [len(used) for used in model.used] == approx(updates, abs=1)  # the last may be at 0
    assert all(map(ends_its_decay, model.used))


@pytest.mark.parametrize(
    ("turns", "limit", "updates", "known_at"),
    [
        (lambda _, batch: (1, 0) if batch % 5 == 0 else (1,), {"max_epochs": 2}, 20, 2),
        (lambda _, batch: (1, 0) if batch % 5 == 0 else (1,), {"max_steps": 120}, 20, 4),
        (lambda *_: (0, 0, 0, 0, 0, 1), {"max_epochs": 1}, 250, 10),
    ],
)
def test_a_pace_that_shows_in_the_first_updates_gives_the_right_runs_curve(
    turns, limit, updates, known_at
):
    with warnings_of_lrkit():
        trainer(**limit).fit(model := Gan(turns=turns), loader(50))
    assert model.used[0][known_at:] == approx(line(updates)[known_at:], abs=1e-12)


def test_a_run_from_another_runs_optimizer_starts_anew_by_a_seek_as_training_starts():
    def new_optimizer():
        optimizer = type(model).new_optimizer(model)
        optimizer.load_state_dict(earlier.optimizers[0].state_dict())
        return optimizer

    (earlier := trainer(max_epochs=1)).fit(module(LINEAR), loader(4))
    (model := module(lrkit.linear(peak=PEAK))).new_optimizer = new_optimizer
    with pytest.raises(lrkit.ScheduleError, match=r"seek\(0\)"):
        trainer(max_epochs=2).fit(model, loader(4))
    model.on_train_start = lambda: model.lr_schedulers().seek(0)
    trainer(max_epochs=2).fit(model, loader(4))
    assert model.used == approx(line(8))


def test_a_measured_pace_resumes(tmp_path):
    with pytest.warns(lrkit.ScheduleWarning, match="Optimizer 0.*steps_per_epoch=2"):
        trainer(max_epochs=8, callbacks=[saver(tmp_path)]).fit(first := Gan(), loader(10))
    trainer(max_epochs=8).fit(second := Gan(), loader(10), ckpt_path=tmp_path / "step=60.ckpt")
    assert second.used == [first.used[0][10:], first.used[1][50:]]


@pytest.mark.parametrize(("start", "batches"), [(20, 10), (25, 10), (25, 30)])
def test_an_optimizer_that_starts_late_gets_the_whole_curve(start, batches):
    model = Gan(turns=from_batch(start, batches))
    trainer(max_epochs=60 // batches).fit(model, loader(batches))
    assert model.used == [approx(line(60)), approx(line(60 - start))]


def test_a_critic_that_is_kept_out_of_global_step():
    def turns(epoch, batch):
        critic = model.optimizers()[1]
        critic._on_before_step = critic._on_after_step = lambda: None  # users' remedy
        return 0, 1

    with pytest.warns(lrkit.ScheduleWarning, match="100 updates"):
        trainer(max_steps=100).fit(model := Gan(turns=turns), loader(200))
    assert all(map(ends_its_decay, model.used))


def test_optimizers_that_take_turns_under_max_steps_are_healthy():
    trainer(max_steps=100).fit(model := Gan(turns=lambda _, batch: (batch % 2,)), loader(30))
    assert model.used == [approx(line(50))] * 2


@pytest.mark.parametrize("start", [1, 19])
def test_a_late_start_at_either_end_of_the_first_epoch_is_not_taken_for_a_pace(start):
    model = Gan(turns=lambda epoch, batch: (0, 1) if epoch or batch >= start else (0,))
    trainer(max_epochs=3).fit(model, loader(20))
    assert model.used[1][20 - start :] == approx(line(60 - start)[20 - start :])


@pytest.mark.parametrize(("every", "before"), [(1, 26), (5, 6)])
def test_a_cool_down_from_the_control_file_ends_all_optimizers_together(tmp_path, every, before):
    def turns(epoch, batch):
        if batch == 6:
            control.write(tmp_path / "control", control.cool_down(10, "linear"))
        return (0,) if batch % every else (0, 1)

    options = [{"control": tmp_path / "control", "steps_per_epoch": n} for n in (50, 50 // every)]
    trainer(max_epochs=2, default_root_dir=tmp_path).fit(
        model := Gan(*options, turns=turns), loader(50)
    )
    for used, pace, done in zip(model.used, (1, every), (26, before), strict=True):
        curve = line(100 // pace)
        assert used == approx(curve[:done] + ramp(curve[done], 0, 10 // pace))


# Groups and peaks


def two_parts(schedule, package=pl, **options):
    """A module whose `last` lists the rate of the last group at each update."""
    model = module(package=package)
    model.backbone, model.lr, model.last = torch.nn.Linear(1, 1), PEAK, []

    def configure_optimizers():
        optimizer = torch.optim.SGD(model.toy.parameters(), lr=model.lr)
        optimizer.register_step_post_hook(
            lambda *_: model.last.append(float(optimizer.param_groups[-1]["lr"]))
        )
        return configure(model.trainer, optimizer, schedule, **options)

    model.configure_optimizers = configure_optimizers
    return model


def unfreezing(epoch, lr=None, package=pl):
    class Unfreeze(package.callbacks.BaseFinetuning):
        def freeze_before_training(self, model):
            self.freeze(model.backbone)

        def finetune_function(self, model, current, optimizer):
            if current == epoch:
                self.unfreeze_and_add_param_group(model.backbone, optimizer, lr=lr)

    return Unfreeze()


@both_packages
@pytest.mark.parametrize("epoch", [0, 1, 3])  # at a rate of 0, in the warmup and in the decay
@pytest.mark.parametrize(("lr", "peak"), [(None, 0.01), (0.05, 0.05), (0.4, 0.4)])
def test_an_unfrozen_group_follows_the_curve_from_its_first_update(package, epoch, lr, peak):
    model = two_parts(lrkit.linear(warmup=6), package)
    callbacks = [unfreezing(epoch, lr, package)]
    trainer(package=package, max_epochs=4, callbacks=callbacks).fit(model, loader(4))
    shares = ramp(0, 1, 6) + ramp(1, 0, 10)
    peaks = [PEAK] * 4 * epoch + [peak] * (16 - 4 * epoch)
    assert model.last == approx([each * share for each, share in zip(peaks, shares, strict=True)])


@pytest.mark.parametrize("step", [4, 12])
def test_a_run_with_an_unfrozen_group_resumes(tmp_path, step):
    first, second = two_parts(LINEAR), two_parts(LINEAR)
    trainer(max_epochs=4, callbacks=[unfreezing(2), saver(tmp_path)]).fit(first, loader(4))
    trainer(max_epochs=4, callbacks=[unfreezing(2)]).fit(
        second, loader(4), ckpt_path=tmp_path / f"step={step}.ckpt"
    )
    assert second.last == approx(first.last[step:])


def test_backbone_finetuning_raises_the_backbones_peak_until_it_is_the_heads():
    model = two_parts(LINEAR)
    trainer(max_epochs=7, callbacks=[pl.callbacks.BackboneFinetuning(1)]).fit(model, loader(2))
    peaks = [0.1, 0.01, 0.02, 0.04, 0.08, 0.1, 0.1]
    assert model.last == approx([peaks[t // 2] * (1 - t / 14) for t in range(14)])


@both_packages
def test_the_rate_that_a_finder_sets_is_the_peak(tmp_path, package):
    model = two_parts(lrkit.linear(warmup=5), package)
    callbacks = [rate_finder(package)]
    fitted = trainer(package=package, max_epochs=1, callbacks=callbacks, default_root_dir=tmp_path)
    fitted.fit(model, loader(25))
    assert model.lr != PEAK
    assert model.last[-25:] == approx(ramp(0, model.lr, 5) + ramp(model.lr, 0, 20))


def test_a_finder_cannot_move_a_peak_that_the_schedule_states(tmp_path):
    model = two_parts(lrkit.linear(peak=PEAK))
    with warnings_of_lrkit() as said:
        fitted = trainer(max_epochs=1, callbacks=[rate_finder()], default_root_dir=tmp_path)
        fitted.fit(model, loader(25))
    assert model.last[-25:] == approx(line(25))
    assert len(said) == 1 and "peak=" in said[0]


def test_the_tuner_sets_the_peak_of_the_next_fit(tmp_path):
    model, fitted = two_parts(LINEAR), trainer(max_epochs=1, default_root_dir=tmp_path)
    pl.tuner.Tuner(fitted).lr_find(model, loader(25), num_training=20, early_stop_threshold=None)
    model.lr *= 3  # as people do after a look at the plot
    fitted.fit(model, loader(25))
    assert model.last[-25:] == approx(ramp(model.lr, 0, 25))


# Plateaus


@both_packages
@pytest.mark.parametrize("step", [4, 6])
@pytest.mark.parametrize(("epochs", "interval"), [(6, 1.0), (2, 2)])
def test_a_checkpoint_between_an_update_and_its_validation(
    tmp_path, package, step, epochs, interval
):
    def fit(checkpoint=None, **arguments):
        model = module(lrkit.constant(), package=package, plateau=HALVE)
        fitted = trainer(
            package=package, max_epochs=epochs, val_check_interval=interval, **arguments
        )
        fitted.fit(model, loader(12 // epochs), loader(1), ckpt_path=checkpoint)
        return model.used

    assert fit(callbacks=[saver(tmp_path, package=package, every_n_train_steps=1)]) == HALVED
    assert fit(tmp_path / f"step={step}.ckpt") == HALVED[step:]


@pytest.mark.skipif(not REPEATS_A_BATCH, reason="this Lightning repeats no batch")
def test_a_batch_that_is_repeated_on_resume_brings_its_validation_with_it(tmp_path):
    first, second = (module(lrkit.constant(), plateau=HALVE) for _ in range(2))
    callbacks = [saver(tmp_path, every_n_train_steps=1)]
    trainer(max_epochs=6, callbacks=callbacks).fit(first, loader(2), loader(1))
    second.on_load_checkpoint = lambda _: None
    trainer(max_epochs=6).fit(second, loader(2), loader(1), ckpt_path=tmp_path / "step=4.ckpt")
    assert second.used == HALVED[3:]


@pytest.mark.parametrize("step", [4, 6])
def test_a_plateau_on_a_metric_that_the_module_logs_as_the_epoch_ends(tmp_path, step):
    def fit(checkpoint=None, **arguments):
        model = module(lrkit.constant(), plateau=HALVE, monitor="flat")
        model.on_train_epoch_end = lambda: model.log("flat", -1.0)
        trainer(max_epochs=6, **arguments).fit(model, loader(2), ckpt_path=checkpoint)
        return model.used

    assert fit(callbacks=[saver(tmp_path)]) == HALVED
    assert fit(tmp_path / f"step={step}.ckpt") == HALVED[step:]


def test_a_metric_of_training_that_a_checkpoint_lost_is_reported(tmp_path):
    def fit(checkpoint=None, **arguments):
        model = module(lrkit.constant(), plateau=HALVE, monitor="flat")
        model.on_train_batch_end = lambda *_: model.log("flat", 1.0, on_step=False, on_epoch=True)
        trainer(max_epochs=6, **arguments).fit(model, loader(2), ckpt_path=checkpoint)
        return model.used

    fit(callbacks=[saver(tmp_path, every_n_train_steps=1)])
    with warnings_of_lrkit() as said:
        fit(tmp_path / "step=4.ckpt")
    assert len(said) == 1 and "every_n_train_steps" in said[0]


class Remembering(pl.LightningModule):
    def __init__(self, schedule, plateau):
        super().__init__()
        self.save_hyperparameters()
        self.toy = Toy()

    def training_step(self, batch):
        return self.toy(**batch)["loss"]

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=PEAK)
        self.used = record(optimizer)
        return configure(self.trainer, optimizer, self.hparams.schedule)


def test_a_schedule_among_the_hyperparameters_resumes(tmp_path):
    schedule = lrkit.linear(warmup=2, start="10%")
    logger = pl.loggers.CSVLogger(tmp_path)
    trainer(max_epochs=2, logger=logger, callbacks=[saver(tmp_path)]).fit(
        Remembering(schedule, HALVE), loader(4)
    )
    path = tmp_path / "step=4.ckpt"
    saved = torch.load(path, weights_only=True)["hyper_parameters"]
    assert saved == {"schedule": schedule, "plateau": HALVE}
    model = Remembering.load_from_checkpoint(path)
    trainer(max_epochs=2).fit(model, loader(4), ckpt_path=path)
    assert model.used == approx(line(8, warmup=2)[4:])
