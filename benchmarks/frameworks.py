"""`lrkit run --fail-fast` on real frameworks, healthy and with a seeded fault.

    python benchmarks/frameworks.py [NAME...]

Each trains a tiny model for 400 updates. A framework that is not installed is left out. It takes
some ten seconds for each run.
"""

import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec, module_from_spec
from pathlib import Path

EPOCHS, BATCHES = 10, 40
UPDATES = EPOCHS * BATCHES


def parts(batches=BATCHES):
    import torch

    model = torch.nn.Linear(4, 1)
    loader = torch.utils.data.DataLoader(torch.randn(batches, 4))
    return model, torch.optim.AdamW(model.parameters(), lr=0.01), loader


def lightning(faulty):
    """The interval is left at its default, which is an epoch."""
    import lightning.pytorch as pl
    from torch.optim.lr_scheduler import OneCycleLR

    model, optimizer, loader = parts()

    class Module(pl.LightningModule):
        def training_step(self, batch):
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            config = {"scheduler": OneCycleLR(optimizer, 0.01, UPDATES)}
            return [optimizer], [config if faulty else config | {"interval": "step"}]

    module = Module()
    module.model = model
    pl.Trainer(max_epochs=EPOCHS, logger=False, enable_progress_bar=False).fit(module, loader)


def transformers(faulty):
    """The scheduler's length counts batches, two of which make an update."""
    import torch
    from transformers import Trainer, TrainingArguments, get_cosine_schedule_with_warmup

    class Net(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    model = Net(4, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = get_cosine_schedule_with_warmup(optimizer, 20, 2 * UPDATES) if faulty else None
    sizes = {"num_train_epochs": EPOCHS, "gradient_accumulation_steps": 2, "warmup_steps": 20}
    arguments = TrainingArguments("out", report_to=[], use_cpu=True, **sizes)
    data = [{"x": torch.ones(4)}] * 16 * BATCHES
    Trainer(model, arguments, train_dataset=data, optimizers=(optimizer, scheduler)).train()


def accelerate(faulty):
    """The scheduler is not prepared, and so is stepped for each micro-batch."""
    from accelerate import Accelerator
    from torch.optim.lr_scheduler import CosineAnnealingLR

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    model, optimizer, loader = parts(4 * BATCHES)
    scheduler = CosineAnnealingLR(optimizer, UPDATES)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    scheduler = scheduler if faulty else accelerator.prepare(scheduler)
    for _ in range(EPOCHS):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch).square().mean())
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()


def ignite(faulty):
    """The scheduler is attached to the start of an epoch."""
    from ignite.engine import Events, create_supervised_trainer
    from ignite.handlers import create_lr_scheduler_with_warmup
    from torch.nn.functional import mse_loss
    from torch.optim.lr_scheduler import CosineAnnealingLR

    model, optimizer, loader = parts()
    trainer = create_supervised_trainer(model, optimizer, mse_loss)
    decay = CosineAnnealingLR(optimizer, UPDATES - 50)
    scheduler = create_lr_scheduler_with_warmup(decay, 1e-4, 50, 0.01)
    event = Events.EPOCH_STARTED if faulty else Events.ITERATION_STARTED
    trainer.add_event_handler(event, scheduler)
    trainer.run([(x, x[:, :1]) for x in loader], EPOCHS)


def timm(faulty):
    """A scheduler that counts updates is given only `step(epoch)`, which it ignores."""
    # Its schedulers do without the rest of it, which needs torchvision.
    sys.modules["timm"] = module_from_spec(find_spec("timm"))
    from timm.scheduler import CosineLRScheduler

    model, optimizer, loader = parts()
    warmup = {"warmup_t": 40, "warmup_lr_init": 1e-5}
    scheduler = CosineLRScheduler(optimizer, UPDATES, t_in_epochs=False, **warmup)
    for epoch in range(EPOCHS):
        for i, batch in enumerate(loader):
            model(batch).square().mean().backward()
            optimizer.step()
            if not faulty:
                scheduler.step_update(epoch * BATCHES + i + 1)
        scheduler.step(epoch + 1)


def mmengine(faulty):
    """A warmup of 100 iterations is left at `by_epoch=True`."""
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    layer, _, loader = parts()

    class Model(BaseModel):
        def forward(self, x, mode):
            return {"loss": self.layer(x).square().mean()}

    model = Model()
    model.layer = layer
    Runner(
        model,
        "out",
        train_dataloader=type(loader)([{"x": x} for x in loader.dataset]),
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01, "momentum": 0.9}},
        param_scheduler=[
            {"type": "LinearLR", "start_factor": 0.001, "end": 100, "by_epoch": faulty},
            {"type": "MultiStepLR", "milestones": [7, 9]},
        ],
        train_cfg={"by_epoch": True, "max_epochs": EPOCHS},
    ).train()


def skorch(faulty):
    """`step_every` is left at its default, which is an epoch."""
    import torch
    from skorch import NeuralNetRegressor
    from skorch.callbacks import LRScheduler

    every = "epoch" if faulty else "batch"
    callback = LRScheduler(
        torch.optim.lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=UPDATES, step_every=every
    )
    sizes = {"max_epochs": EPOCHS, "batch_size": 1, "train_split": None}
    net = NeuralNetRegressor(torch.nn.Linear(4, 1), callbacks=[callback], **sizes)
    net.fit(torch.randn(BATCHES, 4), torch.randn(BATCHES, 1))


def speechbrain(faulty):
    """Noam's scheduler is called at the end of an epoch."""
    from functools import partial

    import torch
    from speechbrain import Brain
    from speechbrain.nnet.schedulers import NoamScheduler

    model, _, loader = parts()
    noam = NoamScheduler(0.01, 100)

    class Recipe(Brain):
        def compute_forward(self, batch, stage):
            return self.modules.model(batch)

        def compute_objectives(self, predictions, batch, stage):
            return predictions.square().mean()

        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            if should_step and not faulty:
                noam(self.optimizer)

        def on_stage_end(self, stage, stage_loss, epoch):
            if faulty:
                noam(self.optimizer)

    # As in the recipes, the optimizer is built with the peak.
    brain = Recipe({"model": model}, partial(torch.optim.Adam, lr=0.01), run_opts={"device": "cpu"})
    brain.fit(range(EPOCHS), loader, progressbar=False)


def pytorch_tabnet(faulty):
    """`is_batch_level` is left out, so the scheduler is stepped once an epoch."""
    import numpy as np
    from pytorch_tabnet.tab_model import TabNetRegressor
    from torch.optim.lr_scheduler import OneCycleLR

    settings = {"max_lr": 0.02, "total_steps": UPDATES, "is_batch_level": not faulty}
    net = TabNetRegressor(n_steps=1, scheduler_fn=OneCycleLR, scheduler_params=settings)
    x = np.random.default_rng(0).normal(size=(4 * BATCHES, 4))
    net.fit(x, x[:, :1], max_epochs=EPOCHS, batch_size=4, virtual_batch_size=4)


FRAMEWORKS = [lightning, transformers, accelerate, ignite, timm]
FRAMEWORKS += [mmengine, skorch, speechbrain, pytorch_tabnet]


def measure(name, state):
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "lrkit", "run", "--fail-fast", "--report", "report.json"]
        line += [sys.executable, str(Path(__file__).resolve()), "--train", name, state]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        report = json.loads(Path(folder, "report.json").read_text())
    codes = [each["code"] for each in report["findings"]]
    stopped = ", stopped" if "ending the job" in done.stderr else ""
    print(f"{name}, {state}: {report['verdict']} {codes}{stopped}. {report['notes'][0]}")
    if report["verdict"] != ("fault" if state == "faulty" else "no fault seen"):
        print(done.stderr[-1500:])


if __name__ == "__main__":
    by_name = {each.__name__: each for each in FRAMEWORKS}
    if sys.argv[1:2] == ["--train"]:
        by_name[sys.argv[2]](sys.argv[3] == "faulty")
    else:
        for name in filter(find_spec, sys.argv[1:] or by_name):
            for state in "healthy", "faulty":
                measure(name, state)
