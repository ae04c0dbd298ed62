"""Runs whose checkpoints hold all that an adapter stores. `make_samples.py` keeps one of each.

Each takes the folder of its checkpoint. It saves there, or with `resume` it goes on from there, and
returns the rates of each optimizer. The length has changed by then, and changes no more. Each is
saved within an epoch.
"""

from itertools import chain
from pathlib import Path

import lightning.pytorch as pl
import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.state import GradientState
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainingArguments

import lrkit
from lrkit.integrations.accelerate import prepare
from lrkit.integrations.lightning import Drive, configure
from lrkit.integrations.transformers import attach

PEAK = 0.1


def watched(parameters):
    """An optimizer, and the list of its updates' rates."""
    optimizer, used = torch.optim.SGD(parameters, lr=PEAK), []
    optimizer.register_step_post_hook(lambda it, *_: used.append(it.param_groups[0]["lr"]))
    return optimizer, used


def loader(batches):
    return DataLoader(torch.ones(batches, 1))


def fit(module, folder, resume, saves_at, *callbacks, **limits):
    """`saves_at` is an epoch and a batch."""

    class Saver(pl.Callback):
        def on_train_batch_end(self, trainer, pl_module, outputs, batch, index):
            if (trainer.current_epoch, index) == saves_at and not resume:
                trainer.save_checkpoint(path)

    path = Path(folder, "last.ckpt")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", callbacks=[*callbacks, Saver()], **quiet, **limits)
    trainer.fit(module, ckpt_path=path if resume else None)
    return module.used


class Growing(pl.LightningModule):
    """Epochs of 4 updates and then of 6, and a plateau on a metric of training."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def train_dataloader(self):
        return loader(6 if self.current_epoch else 4)

    def training_step(self, batch):
        self.log("flat", 1.0, on_step=False, on_epoch=True, batch_size=1)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        optimizer, used = watched(self.parameters())
        self.used, rule = [used], lrkit.Plateau(patience=0, factor=0.5)
        schedule = lrkit.linear(warmup="1 epoch")
        return configure(self.trainer, optimizer, schedule, plateau=rule, monitor="flat")


def lightning_plateau(folder, resume=False):
    limits = {"max_epochs": 4, "reload_dataloaders_every_n_epochs": 1}
    return fit(Growing(), folder, resume, (2, 1), **limits)


class Gan(pl.LightningModule):
    """The second optimizer starts in the second epoch, and steps in every other batch."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.layers = torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)])

    def train_dataloader(self):
        return loader(10)

    def training_step(self, batch, index):
        for which in (0, 1) if self.current_epoch and index % 2 == 0 else (0,):
            self.manual_backward(self.layers[which](batch).sum())
            self.optimizers()[which].step()

    def configure_optimizers(self):
        optimizers, self.used = zip(*(watched(it.parameters()) for it in self.layers), strict=True)
        return [configure(self.trainer, each, lrkit.linear()) for each in optimizers]


def lightning_gan(folder, resume=False):
    return fit(Gan(), folder, resume, (2, 3), max_epochs=4)


class Driven(pl.LightningModule):
    """With no scheduler of lrkit, `Drive` stores a state of its own."""

    def __init__(self):
        super().__init__()
        self.layer, self.gain, self.used = torch.nn.Linear(1, 1), PEAK, [[]]

    def train_dataloader(self):
        return loader(4)

    def training_step(self, batch):
        self.used[0].append(self.gain)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=PEAK)


def lightning_drive(folder, resume=False):
    return fit(Driven(), folder, resume, (1, 1), Drive("gain", lrkit.linear()), max_epochs=3)


class Cooling(Driven):
    """4 epochs of 4 updates, with a cool-down over 8 from update 4."""

    def training_step(self, batch):
        return self.layer(batch).sum()

    def on_train_batch_end(self, *_):
        if self.global_step == 4:
            self.lr_schedulers().cool_down(8, shape="linear")

    def configure_optimizers(self):
        optimizer, self.used[0] = watched(self.parameters())
        return configure(self.trainer, optimizer, lrkit.linear())


def lightning_cooled(folder, resume=False):
    return fit(Cooling(), folder, resume, (1, 1), max_epochs=4)


class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}


def transformers_run(folder, resume, save_only_model):
    """4 epochs of 4 updates, with a cool-down over 8 from update 4. It saves at update 6."""

    class Steer(TrainerCallback):
        def on_step_end(self, args, state, control, lr_scheduler, **_):
            if state.global_step == 4:
                lr_scheduler.cool_down(8, shape="linear")
            control.should_save = state.global_step == 6

    arguments = TrainingArguments(
        "." if resume else str(folder),
        num_train_epochs=4,
        per_device_train_batch_size=1,
        save_only_model=save_only_model,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    optimizer, used = watched((model := Net(1, 1)).parameters())
    rows = [{"x": torch.ones(1)}] * 4
    trainer = Trainer(model, arguments, train_dataset=rows, optimizers=(optimizer, None))
    trainer.add_callback(Steer())
    attach(trainer, lrkit.linear())
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-6" if resume else None)
    return [used]


def transformers_whole(folder, resume=False):
    return transformers_run(folder, resume, save_only_model=False)


def transformers_only_model(folder, resume=False):
    return transformers_run(folder, resume, save_only_model=True)


def accelerate_gan(folder, resume=False):
    """6 epochs of 10 batches and 4 from a second loader. One optimizer starts in the second."""
    GradientState._reset_state()
    accelerator = Accelerator(cpu=True)
    layers = [torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)]
    optimizers, used = zip(*(watched(each.parameters()) for each in layers), strict=True)
    optimizers = accelerator.prepare(*optimizers)
    main, second = accelerator.prepare(loader(10), loader(4))
    schedulers = [
        prepare(accelerator, each, lrkit.linear(), dataloader=main, epochs=6) for each in optimizers
    ]
    if resume:
        accelerator.load_state(folder)
    for epoch in range(4 if resume else 0, 6):
        first = skip_first_batches(main, 3) if resume and epoch == 4 else main
        for data in first, second:
            for index, batch in enumerate(data):
                for which in (0, 1) if epoch else (0,):
                    accelerator.backward(layers[which](batch).sum())
                    optimizers[which].step()
                    schedulers[which].step()
                if (epoch, index) == (4, 2) and data is main and not resume:
                    accelerator.save_state(folder)
    return used


def accelerate_cooled(folder, resume=False):
    """4 epochs of 4 updates, with a cool-down over 8 from update 4. It saves at update 6."""
    GradientState._reset_state()
    accelerator, layer = Accelerator(cpu=True), torch.nn.Linear(1, 1)
    optimizer, used = watched(layer.parameters())
    optimizer, data = accelerator.prepare(optimizer, loader(4))
    scheduler = prepare(accelerator, optimizer, lrkit.linear(), dataloader=data, epochs=4)
    passes = [data] * 4
    if resume:
        accelerator.load_state(folder)
        passes[:2] = [skip_first_batches(data, 2)]
    for batch in chain(*passes):
        accelerator.backward(layer(batch).sum())
        optimizer.step()
        scheduler.step()
        if scheduler.position == 4:
            scheduler.cool_down(8, shape="linear")
        if scheduler.position == 6:
            accelerator.save_state(folder)
        if scheduler.finished:
            break
    return [used]


RUNS = [
    lightning_plateau,
    lightning_gan,
    lightning_drive,
    lightning_cooled,
    transformers_whole,
    transformers_only_model,
    accelerate_gan,
    accelerate_cooled,
]
