"""Real runs of the Trainer and of Lightning, checked from their folders alone."""

import shutil
from itertools import chain

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import (
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from support import with_accelerate
from support.toy import PEAK, Toy, rows
from support.with_transformers import trainer
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback

import lrkit
from lrkit.integrations.lightning import configure
from lrkit.integrations.transformers import attach
from lrkit.logs import check

COSINE = {"lr_scheduler_type": "cosine", "warmup_steps": 6}
SAVING = {"max_steps": 40, "logging_steps": 2, "save_strategy": "steps", "save_steps": 20}


def outcome(path):
    report = check(path)
    return report.meant and report.meant.source, [finding.code for finding in report.findings]


class StepsTwice(TrainerCallback):
    def on_step_end(self, args, state, control, lr_scheduler, **kwargs):
        lr_scheduler.step()


class CountsBatches(Trainer):
    def create_scheduler(self, num_training_steps, optimizer=None):
        return super().create_scheduler(4 * num_training_steps, optimizer)


def test_a_healthy_trainer(tmp_path):
    trainer(tmp_path, **COSINE, **SAVING).train()
    report = check(tmp_path)
    assert report.findings == []
    assert str(report.meant) == (
        "cosine(peak=0.1, warmup=6) over 40 steps, "
        "from checkpoint-40/training_args.bin (transformers)"
    )


def test_a_trainer_that_counts_batches(tmp_path):
    trainer(tmp_path, kind=CountsBatches, **COSINE, **SAVING).train()
    assert outcome(tmp_path) == ("checkpoint-40/training_args.bin", ["too-slow"])


@pytest.mark.parametrize(("only_model", "codes"), [(False, []), (True, ["restarted"])])
def test_a_resumed_trainer(tmp_path, only_model, codes):
    arguments = COSINE | SAVING | {"save_only_model": only_model}
    trainer(tmp_path, **arguments).train()
    shutil.rmtree(tmp_path / "checkpoint-40")
    trainer(tmp_path, **arguments).train(resume_from_checkpoint=True)
    assert outcome(tmp_path) == ("checkpoint-40/training_args.bin", codes)


@pytest.mark.parametrize(("callbacks", "codes"), [([], []), ([StepsTwice], ["too-fast"])])
def test_a_trainer_that_left_only_tensorboards_events(tmp_path, callbacks, codes):
    arguments = {"num_train_epochs": 10, "logging_steps": 2, "report_to": "tensorboard"}
    trainer(tmp_path, given={"callbacks": callbacks}, **COSINE, **arguments).train()
    assert outcome(tmp_path) == ("the arguments in the log", codes)
    assert check(tmp_path).meant.steps == 40


def test_a_folder_that_is_used_with_the_adapter_and_then_without(tmp_path):
    first = trainer(tmp_path, **SAVING | {"max_steps": 60, "report_to": "tensorboard"})
    attach(first, lrkit.wsd(warmup="1 epoch", decay="20%"))
    first.train()
    report = check(tmp_path)
    assert report.findings == [] and report.meant.source.endswith("lrkit.json")
    assert report.meant.schedule == lrkit.wsd(peak=PEAK, warmup=4, decay="20%")
    assert outcome(tmp_path / "runs") == ("../lrkit.json", [])

    trainer(tmp_path, kind=CountsBatches, **COSINE, **SAVING).train()
    assert outcome(tmp_path) == ("checkpoint-40/training_args.bin", ["too-slow"])


def test_the_adapters_plateau_cuts_are_no_fault(tmp_path):
    made = trainer(tmp_path, eval_strategy="steps", eval_steps=5, **SAVING)
    attach(made, lrkit.cosine(warmup=4), plateau=lrkit.Plateau(patience=1, factor=0.5))
    made.train()
    assert made.used[20] < lrkit.cosine(warmup=4).over(40, peak=PEAK)(20) / 1.9
    assert outcome(tmp_path) == ("checkpoint-40/lrkit.json", [])


def test_a_resume_into_another_folder_keeps_the_cuts_so_far(tmp_path):
    for folder, checkpoint in ("a", None), ("b", str(tmp_path / "a" / "checkpoint-20")):
        made = trainer(tmp_path / folder, eval_strategy="steps", eval_steps=5, **SAVING)
        attach(made, lrkit.cosine(warmup=4), plateau=lrkit.Plateau(patience=0, factor=0.5))
        made.train(checkpoint)
    assert outcome(tmp_path / "b") == ("checkpoint-40/lrkit.json", [])


def test_the_rows_from_before_a_switch_to_the_adapter_are_not_judged(tmp_path):
    trainer(tmp_path / "a", **SAVING).train()
    attach(made := trainer(tmp_path / "b", **SAVING), lrkit.cosine())
    made.train(str(tmp_path / "a" / "checkpoint-20"))  # halfway down, the two curves meet
    assert_not_checked(tmp_path / "b", "begins at update 20")


def assert_not_checked(folder, words):
    report = check(folder)
    assert report.verdict == "not checked" and words in report.reason


@pytest.mark.parametrize(
    ("accumulation", "by_batch"), [(2, False), (2, True), (3, True), (8, True)]
)
def test_accelerate_whose_log_counts_updates_or_batches(tmp_path, accumulation, by_batch):
    accelerator, model, optimizer, loader, _ = parts = with_accelerate.prepared(
        rows(10), gradient_accumulation_steps=accumulation, project_dir=str(tmp_path)
    )
    scheduler = with_accelerate.scheduled(parts, lrkit.cosine(warmup=4), epochs=4)
    lines = ["step,lr"]
    for batch in chain.from_iterable([loader] * 4):
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            scheduler.step()
        if by_batch or accelerator.sync_gradients:
            lines.append(f"{len(lines)},{scheduler.get_last_lr()[0]}")
    (tmp_path / "metrics.csv").write_text("\n".join(lines) + "\n")
    assert outcome(tmp_path) == ("lrkit.json", [])
    assert check(tmp_path).meant.steps == len(lines) - 1


class Module(lightning.LightningModule):
    def __init__(self, overwrite_from: int | None = None):
        super().__init__()
        self.toy, self.overwrite_from = Toy(), overwrite_from

    def training_step(self, batch, index):
        loss = self.toy(**batch)["loss"]
        self.log("loss", loss)
        return loss

    def train_dataloader(self):
        return DataLoader(rows(2))

    def lr_scheduler_step(self, scheduler, metric):
        scheduler.step()
        if self.overwrite_from is not None and self.global_step >= self.overwrite_from:
            scheduler.optimizer.param_groups[0]["lr"] = 0.07


class Configured(Module):
    def configure_optimizers(self):
        groups = [{"params": self.parameters()}, {"params": [torch.zeros(1)], "lr": PEAK / 10}]
        schedule = lrkit.cosine(warmup="3 epochs", end="10%")
        return configure(
            self.trainer,
            torch.optim.SGD(groups, lr=PEAK),
            schedule,
            guards=self.overwrite_from is None,
        )


QUIET = {
    "accelerator": "cpu",
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "log_every_n_steps": 1,
}


def fit(folder, module, logger=CSVLogger, checkpoint=None, more=(), **options):
    saving = ModelCheckpoint(folder / "saved", "{step}", every_n_epochs=10, save_top_k=-1)
    callbacks = [LearningRateMonitor("step"), saving, *more]
    options = QUIET | {"max_epochs": 20} | options
    made = lightning.Trainer(logger=logger(folder), callbacks=callbacks, **options)
    made.fit(module, ckpt_path=checkpoint)


@pytest.mark.parametrize("logger", [CSVLogger, TensorBoardLogger])
def test_lightning_with_the_adapter(tmp_path, logger):
    fit(tmp_path, Configured(), logger)
    report = check(tmp_path)
    assert report.findings == []
    assert str(report.meant) == (
        'cosine(peak=0.1, warmup=6, end="10%") over 40 steps, '
        "from lightning_logs/version_0/lrkit.json (lrkit)"
    )


def test_lightning_resumed_into_a_new_version(tmp_path):
    fit(tmp_path, Configured())
    fit(tmp_path, Configured(), checkpoint=tmp_path / "saved" / "step=20.ckpt")
    assert outcome(tmp_path) == ("lightning_logs/version_1/lrkit.json", [])


def test_lightning_whose_rate_weight_averaging_takes_over(tmp_path):
    fit(tmp_path, Configured(), more=[StochasticWeightAveraging(0.01, swa_epoch_start=11)])
    assert_not_checked(tmp_path, "took the rate over at update 20")


class Gan(Module):
    """Its second optimizer steps in every `every`-th batch, from the epoch `start` on."""

    def __init__(self, every=1, start=0):
        super().__init__()
        self.automatic_optimization, self.every, self.start = False, every, start

    def train_dataloader(self):
        return DataLoader(rows(10))

    def training_step(self, batch, index):
        has_turn = self.current_epoch >= self.start and index % self.every == 0
        for optimizer in self.optimizers()[: 2 if has_turn else 1]:
            self.manual_backward(self.toy(**batch)["loss"])
            optimizer.step()

    def configure_optimizers(self):
        schedule = lrkit.cosine(warmup=4)
        return [
            configure(
                self.trainer, torch.optim.SGD(self.parameters(), lr), schedule, steps_per_epoch=size
            )
            for lr, size in ((PEAK, 10), (2 * PEAK, 10 // self.every))
        ]


@pytest.mark.parametrize("turns", [{"start": 3}])
def test_lightning_whose_optimizers_do_not_keep_step_with_the_log(tmp_path, turns):
    fit(tmp_path, Gan(**turns), max_epochs=6)
    assert_not_checked(tmp_path, "which update a row belongs to")


@pytest.mark.filterwarnings("ignore::lrkit.ScheduleWarning")  # the run itself warns too
def test_lightning_whose_rate_is_overwritten(tmp_path):
    fit(tmp_path, Configured(overwrite_from=20))
    assert outcome(tmp_path) == ("lightning_logs/version_0/lrkit.json", ["stuck"])


@pytest.mark.filterwarnings("ignore:LightningCLI's args parameter")
@pytest.mark.parametrize(("overwrite_from", "codes"), [(None, []), (20, ["stuck"])])
def test_lightning_cli(tmp_path, overwrite_from, codes):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": str(tmp_path)}}
    monitor = {"class_path": "LearningRateMonitor", "init_args": {"logging_interval": "step"}}
    options = {"max_epochs": 20, "enable_checkpointing": False, "default_root_dir": str(tmp_path)}
    arguments = {
        "seed_everything": False,
        "model": {"overwrite_from": overwrite_from},
        "optimizer": {"class_path": "SGD", "init_args": {"lr": PEAK}},
        "lr_scheduler": {"class_path": "CosineAnnealingLR", "init_args": {"T_max": 20}},
        "trainer": QUIET | options | {"logger": logger, "callbacks": [monitor]},
    }
    LightningCLI(Module, args={"subcommand": "fit", "fit": arguments})
    assert outcome(tmp_path) == ("lightning_logs/version_0/config.yaml", codes)
