import sys

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.cli import LightningCLI
from pytest import approx
from support.toy import Toy, line, ramp, record
from support.with_lightning import loader, module, rate_finder, saver, trainer

import lrkit
from lrkit.integrations.lightning import Drive, ScheduleCallback

LINEAR = lrkit.linear()


def plain(package=pl):
    """A module whose `configure_optimizers` returns only an optimizer."""
    model = module(package=package)
    model.configure_optimizers = model.new_optimizer
    return model


@pytest.mark.parametrize("package", [pl, pytorch_lightning])
@pytest.mark.parametrize("step", [3, 4])
def test_it_schedules_a_bare_optimizer_and_resumes(tmp_path, package, step):
    def fit(*callbacks, checkpoint=None):
        model = plain(package)
        callbacks = [ScheduleCallback(lrkit.linear(warmup="1 epoch", start="10%")), *callbacks]
        fitted = trainer(
            package=package, max_steps=12, accumulate_grad_batches=2, callbacks=callbacks
        )
        fitted.fit(model, loader(8), ckpt_path=checkpoint)
        return model.used

    assert fit(saver(tmp_path, package=package, every_n_train_steps=1)) == approx(line(12, 4))
    assert fit(checkpoint=tmp_path / f"step={step}.ckpt") == approx(line(12, 4)[step:])


def test_it_joins_a_run_that_had_no_schedule(tmp_path):
    trainer(max_epochs=1, callbacks=[saver(tmp_path)]).fit(plain(), loader(4))
    fitted = trainer(max_epochs=2, callbacks=[ScheduleCallback(LINEAR)])
    fitted.fit(model := plain(), loader(4), ckpt_path=tmp_path / "step=4.ckpt")
    assert model.used == approx(line(8)[4:])


def test_it_serves_a_second_fit_and_optimizers_that_are_built_again():
    model, fitted = plain(), trainer(max_epochs=2, callbacks=[ScheduleCallback(LINEAR, epochs=3)])
    model.on_train_epoch_start = lambda: model.trainer.strategy.setup_optimizers(model.trainer)
    fitted.fit(model, loader(4))
    fitted.fit_loop.max_epochs = 3
    fitted.fit(model, loader(4))
    assert model.used == approx(line(12))


def test_a_driven_attribute_and_a_finder_work_with_it(tmp_path):
    model = module()
    model.lr, model.gain = 0.1, 2.0

    def configure_optimizers():
        record(optimizer := torch.optim.SGD(model.parameters(), lr=model.lr), used=model.used)
        return optimizer

    model.configure_optimizers = configure_optimizers
    callbacks = [Drive("gain", lrkit.linear(end="50%")), ScheduleCallback(LINEAR), rate_finder()]
    trainer(max_epochs=1, callbacks=callbacks, default_root_dir=tmp_path).fit(model, loader(25))
    assert model.used[-25:] == approx(ramp(model.lr, 0, 25))
    assert model.gain == approx(1.0)


def test_what_cannot_work_is_refused():
    with pytest.raises(lrkit.ScheduleError, match="cosine"):
        ScheduleCallback("cosin")
    with pytest.raises(lrkit.ScheduleError, match="patience"):
        ScheduleCallback(LINEAR, plateau={"patiense": 3})
    with pytest.raises(lrkit.ScheduleError, match="return only the optimizer"):
        trainer(max_epochs=1, callbacks=[ScheduleCallback(LINEAR)]).fit(module(LINEAR), loader(1))


class FromConfig(pl.LightningModule):
    """It has no `configure_optimizers`: LightningCLI builds the optimizer."""

    def __init__(self):
        super().__init__()
        self.toy, self.used = Toy(), []

    def on_train_start(self):
        record(self.trainer.optimizers[0], used=self.used)

    def train_dataloader(self):
        return loader(4)

    def training_step(self, batch):
        self.log("flat", 1.0, on_step=False, on_epoch=True, batch_size=1)
        return self.toy(**batch)["loss"]


CONFIG = """
seed_everything: false
optimizer:
  class_path: torch.optim.AdamW
  init_args: {lr: 0.1}
trainer:
  max_epochs: 3
  accelerator: cpu
  enable_progress_bar: false
  enable_model_summary: false
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args: {save_dir: logs}
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: {dirpath: saved, filename: "{step}", save_top_k: -1}
    - class_path: lrkit.integrations.lightning.ScheduleCallback
      init_args:
        schedule: SCHEDULE
        weight_decay: linear end=50%
        plateau: {patience: 0, factor: 0.5}
        monitor: flat
"""


@pytest.mark.parametrize(
    "schedule", ["linear warmup=2 start=10%", "{type: linear, warmup: 2, start: 10%}"]
)
def test_it_works_from_the_yaml_of_lightning_cli_and_resumes(tmp_path, monkeypatch, schedule):
    if pl.__version__ < "2.5":
        pytest.skip("the LightningCLI of this version needs an older jsonargparse")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    (tmp_path / "run.yaml").write_text(CONFIG.replace("SCHEDULE", schedule))
    first = LightningCLI(FromConfig, args=["fit", "--config", "run.yaml"])
    expected = line(12, warmup=2)[:8] + [rate / 2 for rate in line(12, warmup=2)[8:]]
    assert first.model.used == approx(expected)
    assert first.trainer.optimizers[0].param_groups[0]["weight_decay"] == approx(0.005)
    saved = "logs/lightning_logs/version_0/config.yaml"
    second = LightningCLI(FromConfig, args=["fit", "-c", saved, "--ckpt_path", "saved/step=4.ckpt"])
    assert second.model.used == approx(expected[4:])
