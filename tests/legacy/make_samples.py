"""Writes the samples of what one release stores: `python tests/legacy/make_samples.py FOLDER`.

Run it with the release whose format is to be kept. The tests beside it open what it wrote.
"""

import math
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch as pl
import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import GradientState
from transformers import Trainer, TrainingArguments

import lrkit
from lrkit import forecast, logs
from lrkit.audit import watch
from lrkit.integrations import accelerate, lightning, transformers

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from compat import cases
from legacy import runs

TESTS = Path(__file__).resolve().parents[1]
PROTOCOL = 2  # that of torch.save
STEPS, WARMUP, POSITION = 100, 10, 30


def sgd(*rates, **options):
    groups = [{"params": [torch.zeros(1)], "lr": rate} for rate in rates]
    return torch.optim.SGD(groups, lr=0.1, **options)


def trained(scheduler, updates=POSITION):
    for _ in range(updates):
        scheduler.optimizer.step()
        scheduler.step()
    return scheduler


def schedules():
    linear = lrkit.linear(warmup=WARMUP)
    composed = lrkit.chain(lrkit.ramp(10, end="100%"), lrkit.hold(10), lrkit.ramp(end=0))
    every_node = [
        composed,
        lrkit.cosine_restarts(cycle=25),
        lrkit.inverse_sqrt(warmup=WARMUP),
        lrkit.multistep(milestones=[50]),
        (linear * linear + 0.25).clip(high=0.75).shift(1).stretch(2).stepwise(5),
    ]
    settings = {"learning_rate": 0.1, "lr_scheduler_type": "linear", "warmup_ratio": 0.1}
    ported = lrkit.load({"type": "ported", "tool": "transformers", "settings": settings})
    yield "schedule", lrkit.cosine(peak=0.1, warmup="10%", end="10%")
    yield "schedule-ported", ported
    yield "curve", linear.over(STEPS, peak=0.1)
    yield (
        "curves-with-values",
        [
            (curve, curve.values().tolist())
            for curve in (each.over(STEPS, peak=1.0) for each in every_node)
        ],
    )


def schedulers():
    linear = lrkit.linear(warmup=WARMUP)
    yield "scheduler", trained(lrkit.Scheduler(sgd(0.1, 0.01), linear, steps=STEPS))

    cut = trained(lrkit.Scheduler(sgd(0.1), linear, steps=STEPS, plateau=lrkit.Plateau(patience=0)))
    cut.observe(1.0)
    cut.observe(2.0)
    yield "scheduler-plateau", cut

    owner = SimpleNamespace(temperature=2.0)
    driving = lrkit.Scheduler(
        sgd(0.1, weight_decay=0.5), linear, steps=STEPS, weight_decay=lrkit.linear()
    )
    driving.drive(owner, "temperature", lrkit.linear())
    yield "scheduler-driven", (trained(driving), owner)

    tensor = torch.optim.AdamW([torch.zeros(1)], lr=torch.tensor(0.125))
    yield "scheduler-tensor", trained(lrkit.Scheduler(tensor, linear, steps=STEPS))

    named = sgd(0.1, 0.01)
    named.param_groups[1]["name"] = "head"
    own = lrkit.Scheduler(
        named, linear, epochs=10, steps_per_epoch=10, groups={"head": lrkit.constant()}
    )
    yield "scheduler-groups", trained(own)

    on_tokens = lrkit.Scheduler(sgd(0.1), lrkit.linear(), tokens=10_000)
    on_tokens.step(tokens=2500)
    yield "scheduler-tokens", on_tokens

    resumed = lrkit.Scheduler(sgd(0.1, 0.01), linear, steps=STEPS)
    resumed.load_state_dict(
        trained(lrkit.Scheduler(sgd(0.1, 0.01), linear, steps=STEPS)).state_dict()
    )
    yield "scheduler-resumed", resumed

    optimizer = sgd(0.1)
    scheduler = trained(lrkit.Scheduler(optimizer, linear, steps=STEPS))
    optimizer.param_groups[0]["scheduler"] = scheduler
    yield "optimizer-in-a-cycle", optimizer

    for name, case in cases.CASES.items():
        yield f"recipe-{name}", cases.stepped(case.build(cases.sgd()), 4)


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return self.layer(batch).mean()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        return lightning.configure(
            self.trainer, optimizer, lrkit.linear(warmup=WARMUP), steps=STEPS
        )


def adapters():
    linear = lrkit.linear(warmup=WARMUP)
    trainer = pl.Trainer(max_steps=POSITION, logger=False, enable_checkpointing=False)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(POSITION, 1)))
    yield "adapter-lightning", trainer.lr_scheduler_configs[0].scheduler

    arguments = TrainingArguments(
        "output", max_steps=POSITION, save_strategy="no", report_to="none", use_cpu=True
    )
    model = runs.Net(1, 1)
    optimizers = torch.optim.SGD(model.parameters(), lr=0.1), None
    trainer = Trainer(model, arguments, train_dataset=[{"x": torch.ones(1)}], optimizers=optimizers)
    transformers.attach(trainer, linear, steps=STEPS)
    # Not after train(): the optimizer that the Trainer has wrapped by then has no pickle.
    yield "adapter-transformers", trained(trainer.create_scheduler(STEPS))

    GradientState._reset_state()  # a loader that was left early keeps it from being pickled
    accelerator = Accelerator(cpu=True)
    optimizer = accelerator.prepare(sgd(0.1))
    yield (
        "adapter-accelerate",
        trained(accelerate.prepare(accelerator, optimizer, linear, steps=STEPS)),
    )


def results():
    path = Path("log.csv")
    rows = [
        f"{t},{0.1 * (1 + math.cos(math.pi * t / STEPS)) / 2},{5 - t / STEPS}\n"
        for t in range(STEPS)
    ]
    path.write_text("step,lr,loss\n" + "".join(rows))
    yield "log", logs.read(path)
    yield "report", logs.check(path, lrkit.cosine(peak=0.05), STEPS)
    yield "identified", logs.identify(path)
    yield "meant", logs.check("checked").meant
    yield "alternative", logs.Alternative("too-fast", {"factor": 2.0}, "stepped twice as often")
    yield "log-with-groups", logs.read("rates.jsonl")  # it holds a Series for each
    lines = [f"step {t} lr {0.1 - t / 1000:.4f} loss 1.0\n" for t in range(STEPS)]
    Path("train.log").write_text("".join([*lines[:50], *["loading\n"] * 200, *lines[50:]]))
    yield "log-with-a-pause", logs.read("train.log")

    model = forecast.Model.load(TESTS / "forecasting/model-v1.json")
    yield "model", model
    yield "forecasts", forecast.rank(model, [lrkit.cosine(warmup=model.warmup)], model.longest)
    yield (
        "forecast-run",
        forecast.Run(np.full(STEPS, 0.1), np.arange(STEPS), np.linspace(5, 4, STEPS)),
    )

    rates = np.geomspace(1e-4, 1, 30)
    yield "range-test", lrkit.RangeTest(0.01, False, rates, np.linspace(5, 4, 30))
    yield "plateau", lrkit.Plateau(patience=3)


def files():
    """Write the samples that are no pickles into the working directory, and give their names."""
    for run in runs.RUNS:
        run(run.__name__)
        yield run.__name__
    for pattern in "rng_state*", "random_states*":  # large, and nothing of ours
        for path in Path().rglob(pattern):
            path.unlink()
    scheduler = lrkit.Scheduler(sgd(0.1, 0.01), lrkit.linear(warmup=WARMUP), steps=STEPS)
    with watch(scheduler.optimizer, record="rates.jsonl"):
        trained(scheduler)
    yield "rates.jsonl"
    logger = pl.loggers.CSVLogger("", name="", version="checked")
    quiet = {"log_every_n_steps": 1, "enable_checkpointing": False}
    trainer = pl.Trainer(
        max_steps=POSITION, logger=logger, callbacks=[pl.callbacks.LearningRateMonitor()], **quiet
    )
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(POSITION, 1)))
    yield "checked"


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # logs and checkpoints remember their paths
        for name in list(files()):
            (shutil.copytree if Path(name).is_dir() else shutil.copy)(name, target / name)
        for samples in schedules(), schedulers(), adapters(), results():
            for name, value in samples:
                (target / f"{name}.pickle").write_bytes(pickle.dumps(value, PROTOCOL))
