"""Writes the sample pickles of one release: `python tests/legacy/make_samples.py FOLDER`.

Run it with the release whose format is to be kept. `test_samples.py` opens what it wrote.
"""

import math
import os
import pickle
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch as pl
import numpy as np
import torch
from accelerate import Accelerator

import lrkit
from lrkit import forecast, logs
from lrkit.integrations import accelerate, lightning

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from compat import cases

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

    # The scheduler of transformers' adapter holds its trainer weakly, and has no pickle.
    accelerator = Accelerator(cpu=True)
    optimizer = accelerator.prepare(sgd(0.1))
    yield (
        "adapter-accelerate",
        trained(accelerate.prepare(accelerator, optimizer, linear, steps=STEPS)),
    )


def results(folder):
    os.chdir(folder)  # a log remembers its path
    path = Path("log.csv")
    rows = [
        f"{t},{0.1 * (1 + math.cos(math.pi * t / STEPS)) / 2},{5 - t / STEPS}\n"
        for t in range(STEPS)
    ]
    path.write_text("step,lr,loss\n" + "".join(rows))
    yield "log", logs.read(path)
    yield "report", logs.check(path, lrkit.cosine(peak=0.05), STEPS)
    yield "identified", logs.identify(path)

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


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for samples in schedules(), schedulers(), adapters(), results(scratch):
            for name, value in samples:
                (target / f"{name}.pickle").write_bytes(pickle.dumps(value, PROTOCOL))
